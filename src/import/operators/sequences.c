// Sequences of tensors, as exporters write for split, chunk and unbind. Their lengths and positions
// are known before the model runs, so nothing of them reaches the graph.
#include <inttypes.h>

#include "import/call.h"
#include "support/bits.h"

static Tensor *new_sequence(const Call *call, size_t count) {
    importer_count_steps(call->importer, count);
    Tensor *sequence = tensor_of_storage(call->importer, TYPE_FLOAT32, (Shape){0}, NULL);
    sequence->items = arena_array(&call->importer->arena, Tensor *, count + 1);
    sequence->item_count = count;
    return sequence;
}

static Tensor *sequence_input(const Call *call) {
    if (call->input_count == 0 || !call->inputs[0] || !call->inputs[0]->items)
        call_fail(call, "input 1 is not a sequence");
    return call->inputs[0];
}

// An item's position, or with `is_gap` the position of a new one. By default it is the last.
static size_t read_position(const Call *call, size_t slot, bool is_gap) {
    int64_t count = (int64_t)sequence_input(call)->item_count, last = count - !is_gap;
    int64_t position =
        call_optional(call, slot) ? tensor_integer(call_scalar(call, slot), 0) : last;
    if (position < -count || position > last || last < 0)
        call_fail(call, "position %" PRId64 " is out of range", position);
    return (size_t)(position < 0 ? position + count : position);
}

static Tensor *construct(Call *call) {
    Tensor *sequence = new_sequence(call, call->input_count);
    for (size_t slot = 0; slot < call->input_count; slot++)
        sequence->items[slot] = call_input(call, slot);
    return sequence;
}

static Tensor *at(Call *call) {
    return sequence_input(call)->items[read_position(call, 1, false)];
}

static Tensor *insert(Call *call) {
    const Tensor *old = sequence_input(call);
    size_t position = read_position(call, 2, true);
    Tensor *sequence = new_sequence(call, old->item_count + 1);
    for (size_t i = 0; i < old->item_count; i++)
        sequence->items[i + (i >= position)] = old->items[i];
    sequence->items[position] = call_input(call, 1);
    return sequence;
}

static Tensor *length(Call *call) {
    Tensor *count = tensor_new(call->importer, TYPE_INT64, (Shape){0});
    tensor_set_integer(count, 0, (int64_t)sequence_input(call)->item_count);
    return count;
}

static Tensor *split(Call *call) {
    Tensor *x = call_input(call, 0), *given = call_optional(call, 1);
    int axis = call_axis(call, x, 0);
    Integers sizes = call_integers(call, NULL, 1);
    bool is_list = given && given->shape.rank > 0;
    int64_t rest = x->shape.dims[axis], each = given && !is_list ? sizes.items[0] : 1;
    if (each < 1)
        call_fail(call, "the parts are empty");
    Tensor *sequence =
        new_sequence(call, is_list ? sizes.count : (size_t)(rest / each + (rest % each > 0)));
    for (size_t i = 0; i < sequence->item_count; i++) {
        int64_t size = is_list ? sizes.items[i] : min_of(each, rest);
        if (size < 0 || size > rest)
            call_fail(call, "the parts do not fit the axis");
        sequence->items[i] = !given && !call_int(call, "keepdims", 1)
                                 ? tensor_unstack(x, axis, (int64_t)i)
                                 : tensor_slice_axis(x, axis, x->shape.dims[axis] - rest, size);
        rest -= size;
    }
    if (rest)
        call_fail(call, "the parts do not fill the axis");
    return sequence;
}

static Tensor *concat(Call *call) {
    const Tensor *sequence = sequence_input(call);
    if (sequence->item_count == 0)
        call_fail(call, "the sequence is empty");
    if (call_int(call, "new_axis", 0))
        return tensor_stack(sequence->items, sequence->item_count, call_required_int(call, "axis"));
    return tensor_concat(sequence->items, sequence->item_count,
                         call_axis(call, sequence->items[0], 0));
}

const Operator IMPORT_SEQUENCES[] = {
    {"SequenceEmpty", construct, 0, "dtype", 0},
    {"SequenceConstruct", construct, ANY_COUNT, "", 0},
    {"SequenceAt", at, 2, "", 0},
    {"SequenceInsert", insert, 3, "", 0},
    {"SequenceLength", length, 1, "", 0},
    {"SplitToSequence", split, 2, "axis keepdims", 0},
    {"ConcatFromSequence", concat, 1, "axis new_axis", 0},
    {0},
};
