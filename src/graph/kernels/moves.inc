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
    } else if (call->op == OP_SPLIT) {
        memcpy(walk.strides[0], strides, source->rank * sizeof *strides);
        for (int part = 0; part < call->attributes->split.part; part++)
            walk.offsets[0] +=
                strides[call->attributes->axis] * call->attributes->split.lengths[part];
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

VECTORISED static void copy_elements(Real *to, const Operand *from, int64_t first, int64_t count) {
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

static void run_pad(const Call *call) {
    const Padding *padding = &call->attributes->padding;
    const Shape *shape = call->operands[0].shape;
    const Real *source = call->operands[0].numbers;
    for (int64_t i = 0; i < shape_size(call->shape); i++) {
        int64_t rest = i, offset = 0, stride = 1, at = 0;
        for (int axis = shape->rank - 1; axis >= 0 && at >= 0; axis--) {
            at = op_pad_source(padding->mode, rest % call->shape->dims[axis] - padding->begin[axis],
                               shape->dims[axis]);
            offset += at * stride;
            stride *= shape->dims[axis];
            rest /= call->shape->dims[axis];
        }
        call->result[i] = at < 0 ? call->attributes->alpha : source[offset];
    }
}

// An index that a float may have rounded is out of range.
static int64_t gather_index(const Operand *indices, int64_t i) {
    if (indices->indices)
        return indices->indices[i];
    Real number = ((const Real *)indices->numbers)[i];
    return fabs(number) < EXACT_INTEGERS ? (int64_t)number : INT64_MAX;
}

static bool run_gather(const Call *call) {
    const Operand *table = &call->operands[0];
    int axis = call->attributes->axis;
    int64_t blocks = shape_span(table->shape, 0, axis), length = table->shape->dims[axis];
    int64_t size = shape_span(table->shape, axis + 1, table->shape->rank);
    int64_t count = shape_size(call->operands[1].shape);
    for (int64_t i = 0; i < count; i++) {
        int64_t index = gather_index(&call->operands[1], i);
        index += index < 0 ? length : 0;
        if (index < 0 || index >= length)
            return error_set(call->error, ERROR_MISFIT, "an index of Gather is out of range");
        for (int64_t block = 0; block < blocks; block++)
            copy_elements(call->result + (block * count + i) * size, table,
                          (block * length + index) * size, size);
    }
    return true;
}
