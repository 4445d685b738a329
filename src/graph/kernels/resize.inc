// Resize.

// Interpolates along the axes from `axis` on, within the block of the source that starts at
// `block`.
static Real resample(const Real *block, const Shape *shape, const ResizeTap *taps, int axis) {
    if (axis == shape->rank)
        return *block;
    const ResizeTap *tap = &taps[axis];
    int64_t stride = shape_stride(shape, axis);
    Real low = resample(block + tap->low * stride, shape, taps, axis + 1);
    if (tap->high == tap->low)
        return low;
    Real high = resample(block + tap->high * stride, shape, taps, axis + 1);
    return (Real)(1 - tap->weight) * low + (Real)tap->weight * high;
}

static void run_resize(const KernelCall *call) {
    const Shape *source = call->operands[0].shape;
    for (int64_t i = 0; i < shape_size(call->shape); i++) {
        ResizeTap taps[MAX_RANK] = {0};
        int64_t at[MAX_RANK];
        split_index(i, call->shape->dims, source->rank, at);
        for (int axis = 0; axis < source->rank; axis++)
            taps[axis] = op_resize_tap(call->attributes->resampling, at[axis], source->dims[axis],
                                       call->shape->dims[axis]);
        results(call)[i] = resample(call->operands[0].numbers, source, taps, 0);
    }
}
