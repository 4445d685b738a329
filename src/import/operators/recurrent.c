// RNN, GRU and LSTM, unrolled. The two biases stay apart, each with its own product.
#include "import/call.h"

enum { SLOT_X, SLOT_W, SLOT_R, SLOT_B, SLOT_LENGTHS, SLOT_H, SLOT_C, SLOT_PEEPHOLES };
enum { MOST_ACTIVATIONS = 3, MOST_GATES = 4 };

typedef struct {
    Op op;
    float alpha, beta;
} Activation;

// One direction of a layer.
typedef struct {
    const Call *call;
    int64_t hidden;
    Activation activations[MOST_ACTIVATIONS];
    Tensor *weights, *bias, *recurrence, *recurrence_bias; // the biases may be NULL
    Tensor *peepholes[3];                                  // LSTM; may be NULL
    Tensor *candidate_recurrence, *candidate_bias;         // GRU, if it resets before the product
    Tensor *h, *c;
    bool h_is_zero;
} Cell;

typedef struct {
    int gates, activation_count;
    Op activations[MOST_ACTIVATIONS];
    void (*prepare)(Cell *cell, int direction); // may be NULL
    void (*step)(Cell *cell, Tensor *projected);
} CellKind;

static Tensor *add(Tensor *a, Tensor *b) {
    return tensor_binary(OP_ADD, a, b);
}

static Tensor *multiply(Tensor *a, Tensor *b) {
    return tensor_binary(OP_MUL, a, b);
}

static Tensor *complement(Tensor *gate) {
    return tensor_binary(OP_SUB, tensor_scalar(gate, 1), gate);
}

static Tensor *dense(Tensor *x, Tensor *weights, Tensor *bias) {
    return tensor_apply(OP_GEMM, (Tensor *[]){x, weights, bias}, bias ? 3 : 2, NULL);
}

// With no state yet, the result is the bias itself, which so keeps its name.
static Tensor *recur(const Cell *cell) {
    if (!cell->h_is_zero || !cell->recurrence_bias)
        return dense(cell->h, cell->recurrence, cell->recurrence_bias);
    return tensor_reshape(cell->recurrence_bias, SHAPE(1, tensor_size(cell->recurrence_bias)));
}

static Tensor *activate_unclipped(const Cell *cell, int which, Tensor *x) {
    const Activation *activation = &cell->activations[which];
    return tensor_apply(activation->op, &x, 1,
                        &(Attributes){.alpha = activation->alpha, .beta = activation->beta});
}

static Tensor *activate(const Cell *cell, int which, Tensor *x) {
    float limit = call_float(cell->call, "clip", 0);
    if (limit > 0)
        x = tensor_apply(OP_CLIP, &x, 1, &(Attributes){.alpha = -limit, .beta = limit});
    return activate_unclipped(cell, which, x);
}

static void split_gates(const Cell *cell, Tensor *x, Tensor *gates[MOST_GATES]) {
    int64_t lengths[MOST_GATES] = {cell->hidden, cell->hidden, cell->hidden, cell->hidden};
    tensor_split(x, 1, lengths, x->shape.dims[1] / cell->hidden, gates);
}

static void rnn_step(Cell *cell, Tensor *projected) {
    cell->h = activate(cell, 0, add(projected, recur(cell)));
}

static void gru_prepare(Cell *cell, int direction) {
    (void)direction;
    if (call_int(cell->call, "linear_before_reset", 0))
        return;
    int64_t first = 2 * cell->hidden;
    cell->candidate_recurrence = tensor_slice_axis(cell->recurrence, 0, first, cell->hidden);
    cell->recurrence = tensor_slice_axis(cell->recurrence, 0, 0, first);
    if (cell->recurrence_bias) {
        cell->candidate_bias = tensor_slice_axis(cell->recurrence_bias, 0, first, cell->hidden);
        cell->recurrence_bias = tensor_slice_axis(cell->recurrence_bias, 0, 0, first);
    }
}

static void gru_step(Cell *cell, Tensor *projected) {
    Tensor *from_x[MOST_GATES], *from_h[MOST_GATES];
    split_gates(cell, projected, from_x);
    split_gates(cell, recur(cell), from_h);
    Tensor *update = activate(cell, 0, add(from_x[0], from_h[0]));
    Tensor *reset = activate(cell, 0, add(from_x[1], from_h[1]));
    Tensor *memory =
        cell->candidate_recurrence
            ? dense(multiply(reset, cell->h), cell->candidate_recurrence, cell->candidate_bias)
            : multiply(reset, from_h[2]);
    Tensor *candidate = activate(cell, 1, add(from_x[2], memory));
    Tensor *fresh = multiply(complement(update), candidate);
    cell->h = add(fresh, multiply(update, cell->h));
}

static int64_t direction_count(const Call *call) {
    return call_choice(call, "direction", "forward reverse bidirectional") == 2 ? 2 : 1;
}

// One direction's part, of this shape, of an input that has the directions on `axis`.
static Tensor *part_of(const Call *call, size_t slot, int axis, int direction, Shape shape) {
    Tensor *input = call_input(call, slot);
    Shape expected = shape_with_axis(&shape, axis);
    expected.dims[axis] = direction_count(call);
    if (!shape_equal(&input->shape, &expected))
        call_fail(call, "input %zu is %s and not %s", slot + 1, shape_text(&input->shape).text,
                  shape_text(&expected).text);
    return tensor_unstack(input, axis, direction);
}

static Tensor *initial_state(const Call *call, size_t slot, int direction, Shape shape) {
    if (!call_optional(call, slot))
        return tensor_new(call->importer, call_input(call, SLOT_X)->type, shape);
    return part_of(call, slot, call_int(call, "layout", 0) != 0, direction, shape);
}

static void lstm_prepare(Cell *cell, int direction) {
    cell->c = initial_state(cell->call, SLOT_C, direction, cell->h->shape);
    if (!call_optional(cell->call, SLOT_PEEPHOLES))
        return;
    Tensor *all = part_of(cell->call, SLOT_PEEPHOLES, 0, direction, SHAPE(3 * cell->hidden));
    for (int gate = 0; gate < 3; gate++)
        cell->peepholes[gate] = tensor_slice_axis(all, 0, gate * cell->hidden, cell->hidden);
}

static Tensor *lstm_gate(const Cell *cell, Tensor *const *sums, int gate) {
    Tensor *peephole = cell->peepholes[gate];
    return activate(cell, 0, peephole ? add(sums[gate], multiply(cell->c, peephole)) : sums[gate]);
}

static void lstm_step(Cell *cell, Tensor *projected) {
    enum { INPUT, OUTPUT, FORGET, CANDIDATE };
    Tensor *sums[MOST_GATES];
    split_gates(cell, add(projected, recur(cell)), sums);
    Tensor *input = lstm_gate(cell, sums, INPUT);
    Tensor *forget =
        call_int(cell->call, "input_forget", 0) ? complement(input) : lstm_gate(cell, sums, FORGET);
    Tensor *kept = multiply(forget, cell->c);
    cell->c = add(kept, multiply(input, activate(cell, 1, sums[CANDIDATE])));
    Tensor *output = lstm_gate(cell, sums, OUTPUT);
    cell->h = multiply(output, activate_unclipped(cell, 2, cell->c));
}

// The activations that take an alpha or a beta use up these lists in turn.
static float next_parameter(const Call *call, const char *name, size_t *used, float otherwise) {
    const Onnx__AttributeProto *list = call_attribute(call, name, ATTRIBUTE_OF(FLOATS));
    return list && *used < list->n_floats ? list->floats[(*used)++] : otherwise;
}

static void read_activations(Cell *cell, const CellKind *kind, int direction) {
    static const Op OPS[] = {OP_RELU,     OP_TANH,       OP_SIGMOID,
                             OP_SOFTPLUS, OP_LEAKY_RELU, OP_HARD_SIGMOID};
    const Call *call = cell->call;
    const Onnx__AttributeProto *names = call_attribute(call, "activations", ATTRIBUTE_OF(STRINGS));
    size_t count = (size_t)(direction + 1) * kind->activation_count, alphas = 0, betas = 0;
    if (names && names->n_strings && names->n_strings < count)
        call_fail(call, "it has too few activations");
    for (size_t i = 0; i < count; i++) {
        Activation *activation = &cell->activations[i % kind->activation_count];
        *activation = (Activation){.op = kind->activations[i % kind->activation_count]};
        if (!names || !names->n_strings)
            continue;
        int index = call_word_index("Relu Tanh Sigmoid Softplus LeakyRelu HardSigmoid",
                                    names->strings[i].data, names->strings[i].len);
        if (index < 0)
            call_fail(call, "activation %zu is not supported", i + 1);
        activation->op = OPS[index];
        if (activation->op == OP_LEAKY_RELU)
            activation->alpha = next_parameter(call, "activation_alpha", &alphas, 0.01f);
        if (activation->op == OP_HARD_SIGMOID) {
            activation->alpha = next_parameter(call, "activation_alpha", &alphas, 0.2f);
            activation->beta = next_parameter(call, "activation_beta", &betas, 0.5f);
        }
    }
}

static Cell make_cell(const Call *call, const CellKind *kind, int direction, int64_t batch) {
    const Shape *recurrence = &call_input(call, SLOT_R)->shape;
    int64_t hidden = recurrence->rank == 3 ? recurrence->dims[2] : 0, rows = kind->gates * hidden;
    if (hidden == 0 || call_int(call, "hidden_size", hidden) != hidden)
        call_fail(call, "hidden_size does not suit the weights");
    Cell cell = {.call = call, .hidden = hidden, .h_is_zero = !call_optional(call, SLOT_H)};
    read_activations(&cell, kind, direction);
    int64_t features = call_input(call, SLOT_X)->shape.dims[2];
    cell.weights = part_of(call, SLOT_W, 0, direction, SHAPE(rows, features));
    cell.recurrence = part_of(call, SLOT_R, 0, direction, SHAPE(rows, hidden));
    if (call_optional(call, SLOT_B)) {
        Tensor *both = part_of(call, SLOT_B, 0, direction, SHAPE(2 * rows));
        cell.bias = tensor_slice_axis(both, 0, 0, rows);
        cell.recurrence_bias = tensor_slice_axis(both, 0, rows, rows);
    }
    cell.h = initial_state(call, SLOT_H, direction, SHAPE(batch, hidden));
    if (kind->prepare)
        kind->prepare(&cell, direction);
    return cell;
}

static Tensor *unroll(Call *call, const CellKind *kind) {
    Tensor *x = call_input(call, SLOT_X);
    if (x->shape.rank != 3 || tensor_size(x) == 0)
        call_fail(call, "the input is not a batch of sequences");
    int time_axis = call_int(call, "layout", 0) != 0;
    int64_t steps = x->shape.dims[time_axis], batch = x->shape.dims[!time_axis];
    Integers lengths = call_integers(call, NULL, SLOT_LENGTHS);
    for (size_t i = 0; i < lengths.count; i++)
        if (lengths.items[i] != steps)
            call_fail(call, "sequences of different lengths are not supported");
    importer_count_steps(call->importer, steps);
    Tensor **states = arena_array(&call->importer->arena, Tensor *, steps), *results[3][2] = {0};
    int64_t directions = direction_count(call);
    for (int direction = 0; direction < directions; direction++) {
        Cell cell = make_cell(call, kind, direction, batch);
        bool is_reversed =
            direction || call_choice(call, "direction", "forward reverse bidirectional") == 1;
        for (int64_t i = 0; i < steps; i++) {
            int64_t time = is_reversed ? steps - 1 - i : i;
            kind->step(&cell, dense(tensor_unstack(x, time_axis, time), cell.weights, cell.bias));
            cell.h_is_zero = false;
            states[time] = cell.h;
        }
        results[0][direction] = call_wants(call, 0) ? tensor_stack(states, steps, time_axis) : NULL;
        results[1][direction] = cell.h;
        results[2][direction] = cell.c;
    }
    for (size_t output = 0; output < 3; output++)
        if (call_wants(call, output) && results[output][0])
            call->outputs[output] =
                tensor_stack(results[output], directions, time_axis + (output == 0));
    return call->outputs[0];
}

Tensor *import_rnn(Call *call) {
    return unroll(call, &(CellKind){1, 1, {OP_TANH}, NULL, rnn_step});
}

Tensor *import_gru(Call *call) {
    return unroll(call, &(CellKind){3, 2, {OP_SIGMOID, OP_TANH}, gru_prepare, gru_step});
}

Tensor *import_lstm(Call *call) {
    return unroll(call, &(CellKind){4, 3, {OP_SIGMOID, OP_TANH, OP_TANH}, lstm_prepare, lstm_step});
}
