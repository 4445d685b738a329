// Operators that only move elements.

static Walk walk_source(const Call *call) {
    Walk walk = {.shape = *call->shape};
    const Shape *source = call->operands[0].shape;
    int64_t strides[MAX_RANK];
    shape_strides(source, strides);
    if (call->op == OP_EXPAND) {
        walk_broadcast(&walk, 0, source);
    } else if (call->op == OP_TRANSPOSE) {
        for (int axis = 0; axis < source->rank; axis++)
            walk.strides[0][axis] = strides[call->attributes->perm[axis]];
    } else {
        for (int axis = 0; axis < source->rank; axis++) {
            walk.offsets[0] += strides[axis] * call->attributes->slice.start[axis];
            walk.strides[0][axis] = strides[axis] * call->attributes->slice.step[axis];
        }
    }
    walk_start(&walk);
    return walk;
}

static void run_strided_copy(const Call *call) {
    const Real *source = call->operands[0].numbers;
    Walk walk = walk_source(call);
    do {
        for (int64_t i = 0; i < walk.length; i++)
            call->result[walk.position + i] = source[walk.offsets[0] + i * walk.steps[0]];
    } while (walk_next(&walk));
}

static void copy_elements(Real *to, const Operand *from, int64_t first, int64_t count) {
    if (from->numbers)
        memcpy(to, (const Real *)from->numbers + first, count * sizeof *to);
    else
        for (int64_t i = 0; i < count; i++)
            to[i] = from->floats[first + i];
}

static void run_concat(const Call *call) {
    int64_t blocks = shape_span(call->shape, 0, call->attributes->axis);
    Real *next = call->result;
    for (int64_t block = 0; block < blocks; block++) {
        for (size_t slot = 0; slot < call->operand_count; slot++) {
            int64_t size = shape_size(call->operands[slot].shape) / blocks;
            copy_elements(next, &call->operands[slot], block * size, size);
            next += size;
        }
    }
}

static bool run_gather(const Call *call) {
    const Operand *table = &call->operands[0];
    const int64_t *indices = call->operands[1].numbers;
    int axis = call->attributes->axis;
    int64_t blocks = shape_span(table->shape, 0, axis), length = table->shape->dims[axis];
    int64_t size = shape_span(table->shape, axis + 1, table->shape->rank);
    int64_t count = shape_size(call->operands[1].shape);
    for (int64_t i = 0; i < count; i++) {
        int64_t index = indices[i] < 0 ? indices[i] + length : indices[i];
        if (index < 0 || index >= length)
            return error_set(call->error, ERROR_INTERNAL, "an index of Gather is out of range");
        for (int64_t block = 0; block < blocks; block++)
            copy_elements(call->result + (block * count + i) * size, table,
                          (block * length + index) * size, size);
    }
    return true;
}

static bool run_move(const Call *call) {
    if (call->op == OP_GATHER)
        return run_gather(call);
    if (op_is_view(call->op))
        copy_elements(call->result, &call->operands[0], 0, shape_size(call->shape));
    else if (call->op == OP_CONCAT)
        run_concat(call);
    else
        run_strided_copy(call);
    return true;
}
