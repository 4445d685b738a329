// Pad and CenterCropPad.
#include <math.h>

#include "import/call.h"
#include "support/bits.h"

enum { PAD_WRAP = PAD_REFLECT + 1 };

static Tensor *pad_with(Tensor *x, int axis, int64_t begin, int64_t end, Tensor *filler) {
    Shape before = x->shape, after = x->shape;
    before.dims[axis] = begin;
    after.dims[axis] = end;
    return tensor_concat(
        (Tensor *[]){tensor_expand(filler, before), x, tensor_expand(filler, after)}, 3, axis);
}

static Tensor *pad_from_itself(Tensor *x, int axis, int64_t begin, int64_t end, int mode) {
    int64_t length = x->shape.dims[axis];
    if (length == 0)
        importer_fail(x->importer, "an empty axis has no elements to repeat");
    int64_t period = mode == PAD_WRAP ? length : max_of(2 * (length - 1), 1);
    Tensor *sources = tensor_new(x->importer, TYPE_INT64, SHAPE(begin + length + end));
    for (int64_t i = 0; i < tensor_size(sources); i++) {
        int64_t at = ((i - begin) % period + period) % period;
        tensor_set_integer(sources, i,
                           mode == PAD_EDGE ? op_pad_source(PAD_EDGE, i - begin, length)
                                            : op_pad_source(PAD_REFLECT, at, length));
    }
    return tensor_gather(x, sources, axis);
}

// Negative pads are cut off `x`, and the others are returned.
static Padding read_pads(const Call *call, Tensor **x) {
    Integers pads = call_integers(call, "pads", 1);
    Axes axes = call_axes(call, call_integers(call, NULL, 3), (*x)->shape.rank);
    if (!pads.items || pads.count != 2 * (size_t)axes.count)
        call_fail(call, "it does not have two pads for each axis");
    Padding padding = {0};
    for (int i = 0; i < axes.count; i++) {
        int axis = axes.items[i];
        int64_t begin = pads.items[i], end = pads.items[axes.count + i];
        int64_t length = (*x)->shape.dims[axis];
        if (min_of(begin, end) < -length || max_of(begin, end) > MAX_ELEMENTS ||
            min_of(begin, 0) + min_of(end, 0) < -length)
            call_fail(call, "a pad is out of range");
        *x = tensor_slice_axis(*x, axis, -min_of(begin, 0),
                               length + min_of(begin, 0) + min_of(end, 0));
        padding.begin[axis] = max_of(begin, 0);
        padding.end[axis] = max_of(end, 0);
    }
    return padding;
}

Tensor *import_pad(Call *call) {
    Tensor *x = call_input(call, 0), *filler = call_optional(call, 2);
    int mode = call_choice(call, "mode", "constant edge reflect wrap");
    Padding padding = read_pads(call, &x);
    if (!filler || tensor_size(filler) == 0)
        filler = tensor_scalar(x, call_float(call, "value", 0));
    filler = tensor_reshape(filler, (Shape){0});
    // The graph's Pad holds its constant as a double, and reflects only once.
    bool is_node = !tensor_is_constant(x) && mode != PAD_WRAP && tensor_is_constant(filler) &&
                   (type_is_float(x->type) || fabs(tensor_real(filler, 0)) < 0x1p53);
    int64_t widest = 0;
    for (int axis = 0; axis < x->shape.rank; axis++) {
        int64_t width = max_of(padding.begin[axis], padding.end[axis]);
        is_node &= mode != PAD_REFLECT || width < x->shape.dims[axis];
        widest = max_of(widest, width);
    }
    if (is_node && widest) {
        padding.mode = (PadMode)mode;
        return tensor_add_node(OP_PAD, &x, 1,
                               &(Attributes){.padding = padding, .alpha = tensor_real(filler, 0)});
    }
    for (int axis = 0; axis < x->shape.rank; axis++) {
        int64_t begin = padding.begin[axis], end = padding.end[axis];
        if (begin || end)
            x = mode == PAD_CONSTANT ? pad_with(x, axis, begin, end, filler)
                                     : pad_from_itself(x, axis, begin, end, mode);
    }
    return x;
}

static Tensor *center_crop_pad(Call *call) {
    Tensor *x = call_input(call, 0);
    Axes axes = call_axes(call, call_integers(call, "axes", NO_SLOT), x->shape.rank);
    Shape target = call_shape(call, NULL, 1);
    if (target.rank != axes.count)
        call_fail(call, "it does not have one length for each axis");
    tensor_checked_size(call->importer, &target);
    for (int i = 0; i < axes.count; i++) {
        int axis = axes.items[i];
        int64_t more = target.dims[i] - x->shape.dims[axis];
        x = more <= 0 ? tensor_slice_axis(x, axis, -more / 2, target.dims[i])
                      : pad_with(x, axis, more / 2, more - more / 2, tensor_scalar(x, 0));
    }
    return x;
}

const Operator IMPORT_PADS[] = {
    {"CenterCropPad", center_crop_pad, 2, "axes", 0},
    {0},
};
