// LSTM, GRU and RNN, in one direction.

// sums += bias + vectors * rows of a matrix, for each sample. The operands' slots are ONNX's.
static bool add_rows(const KernelCall *call, Matrix vectors, size_t slot, Range rows, Real *sums) {
    const Shape *matrix = call->operands[slot].shape;
    int64_t batch = call->operands[0].shape->dims[1], height = matrix->dims[1];
    const Real *bias = (const Real *)call->operands[3].numbers + (slot - 1) * height;
    for (int64_t i = 0; i < batch * rows.count; i++)
        sums[i / rows.count * height + rows.first + i % rows.count] +=
            bias[rows.first + i % rows.count];
    return multiply(call, &(Product){.left = vectors,
                                     .right = {&call->operands[slot], rows.first * matrix->dims[2],
                                               matrix->dims[2]},
                                     .right_is_transposed = true,
                                     .rows = batch,
                                     .columns = rows.count,
                                     .depth = matrix->dims[2],
                                     .result = sums + rows.first,
                                     .result_stride = height});
}

static Real logistic(Real x) {
    return 1 / (1 + exp(-x));
}

// `sums` has the inputs' part of each gate, and `own` is room for as many numbers again.
static bool run_step(const KernelCall *call, Real *sums, Real *own, Real *state, Real *cell) {
    int64_t hidden = call->attributes->size, height = op_gate_count(call->op) * hidden;
    int64_t size = call->operands[0].shape->dims[1] * hidden;
    bool resets_state = call->op == OP_GRU && !call->attributes->linear_before_reset;
    Operand vectors = {.type = call->type, .numbers = state};
    fill(own, size / hidden * height, 0);
    if (!add_rows(call, (Matrix){&vectors, 0, hidden}, 2,
                  (Range){0, resets_state ? 2 * hidden : height}, own))
        return false;
    for (int64_t i = 0, at; resets_state && i < size; i++) {
        at = i / hidden * height + hidden + i % hidden;
        cell[i] = logistic(sums[at] + own[at]) * state[i];
    }
    vectors.numbers = cell;
    if (resets_state &&
        !add_rows(call, (Matrix){&vectors, 0, hidden}, 2, (Range){2 * hidden, hidden}, own))
        return false;
    for (int64_t i = 0; i < size; i++) {
        int64_t at = i / hidden * height + i % hidden;
        Real gates[4] = {0};
        for (int gate = 0; gate * hidden < height; gate++)
            gates[gate] = sums[at + gate * hidden] + own[at + gate * hidden];
        if (call->op == OP_LSTM) {
            cell[i] = logistic(gates[2]) * cell[i] + logistic(gates[0]) * tanh(gates[3]);
            state[i] = logistic(gates[1]) * tanh(cell[i]);
        } else if (call->op == OP_GRU) {
            if (!resets_state)
                gates[2] = sums[at + 2 * hidden] + logistic(gates[1]) * own[at + 2 * hidden];
            state[i] = (1 - logistic(gates[0])) * tanh(gates[2]) + logistic(gates[0]) * state[i];
        } else {
            state[i] = call->attributes->is_rectified ? maximum(gates[0], 0) : tanh(gates[0]);
        }
    }
    return true;
}

static bool run_recurrent(const KernelCall *call) {
    const Shape *sequence = call->operands[0].shape;
    int64_t steps = sequence->dims[0], size = sequence->dims[1] * call->attributes->size;
    int64_t gates = op_gate_count(call->op) * size;
    Real *state = recycler_take(call->recycler, 2 * (size + gates) * sizeof *state);
    if (!state)
        return error_no_memory(call->error);
    Real *cell = state + size, *sums = cell + size;
    fill(state, 2 * size, 0);
    for (size_t slot = 4; slot < call->operand_count; slot++)
        copy_elements(state + (slot - 4) * size, &call->operands[slot], 0, size);
    bool ok = true;
    for (int64_t i = 0; ok && i < steps; i++) {
        int64_t time = call->attributes->is_reversed ? steps - 1 - i : i;
        Matrix inputs = {call->operands, time * shape_stride(sequence, 0), sequence->dims[2]};
        fill(sums, gates, 0);
        ok = add_rows(call, inputs, 1, (Range){0, call->operands[1].shape->dims[1]}, sums) &&
             run_step(call, sums, sums + gates, state, cell);
        bool is_cell = call->attributes->gives_cell_state;
        memcpy(results(call) + (is_cell ? 0 : time * size), is_cell ? cell : state,
               size * sizeof *state);
    }
    recycler_give(call->recycler, state);
    return ok;
}
