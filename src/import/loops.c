#include "import/loops.h"

// The results of the turns so far, for an output that stacks them.
typedef struct {
    Tensor **items;
    size_t count, room;
} Pile;

static Call new_turn(const Call *call, const Onnx__GraphProto *graph) {
    Arena *arena = &call->importer->arena;
    return (Call){.importer = call->importer,
                  .input_count = graph->n_input,
                  .output_count = graph->n_output,
                  .inputs = arena_array(arena, Tensor *, graph->n_input),
                  .outputs = arena_array(arena, Tensor *, graph->n_output)};
}

static void pile_up(const Call *call, Pile *pile, Tensor *item) {
    if (item->items)
        call_fail(call, "a sequence cannot be stacked");
    if (pile->count == pile->room) {
        pile->room = 2 * pile->room + 8;
        Tensor **items = arena_array(&call->importer->arena, Tensor *, pile->room);
        for (size_t i = 0; i < pile->count; i++)
            items[i] = pile->items[i];
        pile->items = items;
    }
    pile->items[pile->count++] = item;
}

static Tensor *stack(const Call *call, Pile *pile, int64_t axis, bool is_reversed) {
    if (pile->count == 0)
        call_fail(call, "it makes no turn");
    for (size_t low = 0, high = pile->count - 1; is_reversed && low < high; low++, high--) {
        Tensor *item = pile->items[low];
        pile->items[low] = pile->items[high];
        pile->items[high] = item;
    }
    return tensor_stack(pile->items, pile->count, axis);
}

static bool goes_on(const Call *call, const Tensor *condition) {
    if (!tensor_is_constant(condition) || tensor_size(condition) != 1)
        call_fail(call, "its condition depends on the model's input, which is not supported");
    return tensor_real(condition, 0) != 0;
}

// The body takes the turn's number, the condition and the states. It gives the condition, the
// states and what is to be stacked.
void loops_unroll_loop(Call *call, const LoopBody *body) {
    Importer *importer = call->importer;
    Call turn = new_turn(call, body->graph);
    if (call->input_count < 2 || turn.input_count != call->input_count ||
        turn.output_count != call->output_count + 1 || call->output_count + 2 < call->input_count)
        call_fail(call, "its inputs and outputs do not suit its body");
    size_t states = call->input_count - 2;
    Pile *piles = arena_array(&importer->arena, Pile, call->output_count);
    int64_t most = call_optional(call, 0) ? tensor_integer(call_scalar(call, 0), 0) : INT64_MAX;
    Tensor *always = tensor_new(importer, TYPE_BOOL, (Shape){0});
    tensor_set_integer(always, 0, true);
    turn.inputs[1] = call_optional(call, 1) ? call_input(call, 1) : always;
    for (size_t i = 0; i < states; i++)
        turn.inputs[i + 2] = call->inputs[i + 2] ? call->inputs[i + 2] : call_input(call, i + 2);
    for (int64_t number = 0; number < most && goes_on(call, turn.inputs[1]); number++) {
        turn.inputs[0] = tensor_new(importer, TYPE_INT64, (Shape){0});
        tensor_set_integer(turn.inputs[0], 0, number);
        body->run(body->context, body->graph, &turn);
        turn.inputs[1] = call_optional(call, 1) ? turn.outputs[0] : always;
        for (size_t i = 0; i < call->output_count; i++) {
            if (i < states)
                turn.inputs[i + 2] = turn.outputs[i + 1];
            else
                pile_up(call, &piles[i], turn.outputs[i + 1]);
        }
    }
    for (size_t i = 0; i < call->output_count; i++)
        call->outputs[i] = i < states ? turn.inputs[i + 2] : stack(call, &piles[i], 0, false);
}

// 0 if the list is left out.
static int64_t listed(const Call *call, const char *name, size_t index) {
    Integers list = call_integers(call, name, NO_SLOT);
    return index < list.count ? list.items[index] : 0;
}

static int scanned_axis(const Call *call, size_t states, size_t index) {
    return tensor_axis(call->importer, listed(call, "scan_input_axes", index),
                       call_input(call, states + index)->shape.rank);
}

// The body takes the states and a slice of each scanned input. It gives the states and what is to
// be stacked.
void loops_unroll_scan(Call *call, const LoopBody *body) {
    Call turn = new_turn(call, body->graph);
    int64_t scanned = call_required_int(call, "num_scan_inputs");
    size_t states = call->input_count - (size_t)scanned;
    if (call->opset < 9 || scanned < 1 || (size_t)scanned > call->input_count ||
        states > call->output_count || turn.input_count != call->input_count ||
        turn.output_count != call->output_count)
        call_fail(call, "its inputs and outputs do not suit its body");
    Pile *piles = arena_array(&call->importer->arena, Pile, call->output_count);
    int64_t length = call_input(call, states)->shape.dims[scanned_axis(call, states, 0)];
    for (size_t i = 0; i < states; i++)
        turn.inputs[i] = call_input(call, i);
    for (int64_t number = 0; number < length; number++) {
        for (size_t i = 0; i < (size_t)scanned; i++) {
            Tensor *x = call_input(call, states + i);
            int axis = scanned_axis(call, states, i);
            if (x->shape.dims[axis] != length)
                call_fail(call, "the scanned inputs differ in length");
            int64_t at = listed(call, "scan_input_directions", i) ? length - 1 - number : number;
            turn.inputs[states + i] = tensor_unstack(x, axis, at);
        }
        body->run(body->context, body->graph, &turn);
        for (size_t i = 0; i < call->output_count; i++) {
            if (i < states)
                turn.inputs[i] = turn.outputs[i];
            else
                pile_up(call, &piles[i], turn.outputs[i]);
        }
    }
    for (size_t i = 0; i < call->output_count; i++)
        call->outputs[i] =
            i < states ? turn.inputs[i]
                       : stack(call, &piles[i], listed(call, "scan_output_axes", i - states),
                               listed(call, "scan_output_directions", i - states));
}
