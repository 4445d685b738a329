// Operators that only move or pick elements, of any type.
#include "graph/kernels/indexing.h"
#include "support/bits.h"

static void copy_to_result(const KernelCall *call, int64_t at, const Operand *from, int64_t first,
                           int64_t count) {
    elements_cast(call->type, (char *)call->result + at * type_size(call->type), from->type,
                  (const char *)from->numbers + first * type_size(from->type), count);
}

void run_copy(const KernelCall *call) {
    copy_to_result(call, 0, call->operands, 0, shape_size(call->shape));
}

static Walk walk_source(const KernelCall *call) {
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

// Goes by strips of columns, so that a transposition stays in the cache.
void run_strided_copy(const KernelCall *call) {
    enum { STRIP = 64 };
    const Walk start = walk_source(call);
    const void *source = call->operands[0].numbers;
    size_t size = type_size(call->type);
    int64_t strip = llabs(start.steps[0]) > 1 ? STRIP : start.length;
    for (int64_t first = 0; first < start.length; first += strip) {
        Walk walk = start;
        do {
            int64_t at = walk.position, offset = walk.offsets[0], step = walk.steps[0];
            for (int64_t i = first, end = min_of(first + strip, walk.length); i < end; i++)
                element_copy(call->result, at + i, source, offset + i * step, size);
        } while (walk_next(&walk));
    }
}

void run_concat(const KernelCall *call) {
    int64_t blocks = shape_span(call->shape, 0, call->attributes->axis);
    for (int64_t block = 0, at = 0; block < blocks; block++) {
        for (size_t slot = 0; slot < call->operand_count; slot++) {
            int64_t size = shape_size(call->operands[slot].shape) / blocks;
            copy_to_result(call, at, &call->operands[slot], block * size, size);
            at += size;
        }
    }
}

void run_pad(const KernelCall *call) {
    const Padding *padding = &call->attributes->padding;
    const Shape *shape = call->operands[0].shape;
    for (int64_t i = 0, count = shape_size(call->shape); i < count; i++) {
        int64_t rest = i, offset = 0, stride = 1, at = 0;
        for (int axis = shape->rank - 1; axis >= 0 && at >= 0; axis--) {
            at = op_pad_source(padding->mode, rest % call->shape->dims[axis] - padding->begin[axis],
                               shape->dims[axis]);
            offset += at * stride;
            stride *= shape->dims[axis];
            rest /= call->shape->dims[axis];
        }
        if (at < 0)
            element_set(call->type, call->result, i, call->attributes->alpha);
        else
            element_copy(call->result, i, call->operands[0].numbers, offset, type_size(call->type));
    }
}

void run_gather(const KernelCall *call) {
    const Operand *table = &call->operands[0], *indices = &call->operands[1];
    int axis = call->attributes->axis;
    int64_t blocks = shape_span(table->shape, 0, axis), length = table->shape->dims[axis];
    int64_t size = shape_stride(table->shape, axis);
    for (int64_t i = 0, count = shape_size(indices->shape); i < count; i++) {
        int64_t given = element_get_integer(indices->type, indices->numbers, i);
        int64_t index = given < 0 ? given + length : given;
        if (index < 0 || index >= length) {
            error_record(call->error, ERROR_MISFIT, "index %lld is out of range", (long long)given);
            return;
        }
        for (int64_t block = 0; block < blocks; block++)
            copy_to_result(call, (block * count + i) * size, table, (block * length + index) * size,
                           size);
    }
}

void run_where(const KernelCall *call) {
    const bool *condition = call->operands[0].numbers;
    size_t size = type_size(call->type);
    Walk walk = walk_operands(call);
    do {
        for (int64_t i = 0; i < walk.length; i++) {
            int slot = condition[walk.offsets[0] + i * walk.steps[0]] ? 1 : 2;
            element_copy(call->result, walk.position + i, call->operands[slot].numbers,
                         walk.offsets[slot] + i * walk.steps[slot], size);
        }
    } while (walk_next(&walk));
}
