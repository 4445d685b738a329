// Reductions, and the normalisations that are made of them.
#include <math.h>

#include "import/call.h"

// The axes that a node reduces. With none, the reduction is of each element alone.
typedef struct {
    unsigned axes;
    bool keep_dims;
} Extent;

// Combines slices with a binary operator, which is exact for integers and takes empty tensors.
static Tensor *combine_slices(Op op, Tensor *x, Extent extent, double if_empty) {
    Shape shape = shape_reduced(&x->shape, extent.axes, extent.keep_dims);
    if (tensor_size(x) == 0)
        return tensor_expand(tensor_scalar(x, if_empty), shape);
    for (int axis = 0; axis < x->shape.rank; axis++) {
        if (!(extent.axes >> axis & 1))
            continue;
        Tensor *total = tensor_slice_axis(x, axis, 0, 1);
        for (int64_t i = 1; i < x->shape.dims[axis]; i++)
            total = tensor_binary(op, total, tensor_slice_axis(x, axis, i, 1));
        x = total;
    }
    return tensor_reshape(x, shape);
}

static double extreme(ElementType type, bool is_lowest) {
    if (type_is_float(type))
        return is_lowest ? -INFINITY : INFINITY;
    return is_lowest ? TYPE_INFO[type].lowest : TYPE_INFO[type].highest;
}

static Tensor *reduce(Op op, Tensor *x, Extent extent) {
    if (!extent.axes)
        return x;
    if (!tensor_is_constant(x) || (type_is_float(x->type) && tensor_size(x)))
        return tensor_apply(op, &x, 1,
                            &(Attributes){.axes = extent.axes, .keep_dims = extent.keep_dims});
    if (op == OP_REDUCE_MAX || op == OP_REDUCE_MIN)
        return combine_slices(op == OP_REDUCE_MAX ? OP_MAX : OP_MIN, x, extent,
                              extreme(x->type, op == OP_REDUCE_MAX));
    Tensor *sum = combine_slices(OP_ADD, x, extent, 0);
    if (op == OP_REDUCE_SUM || tensor_size(sum) == 0)
        return sum;
    int64_t terms = tensor_size(x) / tensor_size(sum);
    return tensor_with(OP_DIV, sum, (double)terms);
}

static Extent read_extent(const Call *call) {
    Integers given = call_integers(call, "axes", 1);
    Extent extent = {.keep_dims = call_int(call, "keepdims", 1)};
    if (given.count || !call_int(call, "noop_with_empty_axes", 0))
        extent.axes = call_axes(call, given, call_input(call, 0)->shape.rank).mask;
    return extent;
}

static Tensor *squared(Tensor *x) {
    return tensor_binary(OP_MUL, x, x);
}

static Tensor *norm(Tensor *x, int64_t order, Extent extent) {
    if (order == 1)
        return reduce(OP_REDUCE_SUM, tensor_unary(OP_ABS, x), extent);
    return tensor_unary(OP_SQRT, reduce(OP_REDUCE_SUM, squared(x), extent));
}

Tensor *import_reduce(Call *call) {
    return reduce(call->op, call_input(call, 0), read_extent(call));
}

static Tensor *product(Call *call) {
    return combine_slices(OP_MUL, call_input(call, 0), read_extent(call), 1);
}

static Tensor *l1(Call *call) {
    return norm(call_input(call, 0), 1, read_extent(call));
}

static Tensor *l2(Call *call) {
    return norm(call_input(call, 0), 2, read_extent(call));
}

static Tensor *sum_square(Call *call) {
    return reduce(OP_REDUCE_SUM, squared(call_input(call, 0)), read_extent(call));
}

static Tensor *log_sum(Call *call) {
    return tensor_unary(OP_LOG, reduce(OP_REDUCE_SUM, call_input(call, 0), read_extent(call)));
}

static Tensor *log_sum_exp(Call *call) {
    Tensor *x = call_input(call, 0);
    Extent extent = read_extent(call), kept = {extent.axes, true};
    // The shift keeps exp from overflowing. An infinite one would make NaNs.
    Tensor *shift = reduce(OP_REDUCE_MAX, x, kept);
    double most = TYPE_INFO[x->type].highest;
    shift = tensor_apply(OP_CLIP, &shift, 1, &(Attributes){.alpha = -most, .beta = most});
    Tensor *sum =
        reduce(OP_REDUCE_SUM, tensor_unary(OP_EXP, tensor_binary(OP_SUB, x, shift)), kept);
    return tensor_reshape(tensor_binary(OP_ADD, tensor_unary(OP_LOG, sum), shift),
                          shape_reduced(&x->shape, extent.axes, extent.keep_dims));
}

// ArgMin, whose entry has OP_NEG, is the ArgMax of the negated numbers.
Tensor *import_arg_max(Call *call) {
    Tensor *x = call_input(call, 0);
    Attributes attributes = {.axis = call_axis(call, x, 0),
                             .keep_dims = call_int(call, "keepdims", 1),
                             .picks_last = call_int(call, "select_last_index", 0)};
    if (call->op == OP_NEG)
        x = tensor_unary(OP_NEG, tensor_cast(x, type_is_float(x->type) ? x->type : TYPE_INT64));
    return tensor_apply(OP_ARG_MAX, &x, 1, &attributes);
}

// CumSum or CumProd, one slice at a time.
static Tensor *cumulative(Call *call) {
    Tensor *x = call_input(call, 0);
    int axis = tensor_axis(call->importer, tensor_integer(call_scalar(call, 1), 0), x->shape.rank);
    int64_t length = x->shape.dims[axis];
    bool is_exclusive = call_int(call, "exclusive", 0), is_reversed = call_int(call, "reverse", 0);
    if (tensor_size(x) == 0)
        return x;
    importer_count_steps(call->importer, (size_t)length);
    Tensor **parts = arena_array(&call->importer->arena, Tensor *, (size_t)length), *total = NULL;
    for (int64_t i = 0; i < length; i++) {
        int64_t at = is_reversed ? length - 1 - i : i;
        Tensor *slice = tensor_slice_axis(x, axis, at, 1), *before = total;
        total = before ? tensor_binary(call->op, before, slice) : slice;
        if (is_exclusive && !before)
            before = tensor_expand(tensor_scalar(x, call->op == OP_MUL), slice->shape);
        parts[at] = is_exclusive ? before : total;
    }
    return tensor_concat(parts, (size_t)length, axis);
}

// The axes from `first` on.
static Extent last_axes(const Tensor *x, int first) {
    return (Extent){(1u << x->shape.rank) - (1u << first), true};
}

// Sqrt(mean(x * x) + epsilon)
static Tensor *root_mean_square(const Call *call, Tensor *x, Extent extent) {
    Tensor *power = reduce(OP_REDUCE_MEAN, squared(x), extent);
    return tensor_unary(OP_SQRT, tensor_with(OP_ADD, power, call_float(call, "epsilon", 1e-5f)));
}

static Tensor *rms_normalization(Call *call) {
    Tensor *x = call_input(call, 0), *scale = call_input(call, 1);
    Tensor *root = root_mean_square(call, x, last_axes(x, call_axis(call, x, -1)));
    return tensor_binary(OP_MUL, tensor_cast(tensor_binary(OP_DIV, x, root), scale->type), scale);
}

static Tensor *mean_variance_normalization(Call *call) {
    static const int64_t USUAL_AXES[] = {0, 2, 3};
    Tensor *x = call_input(call, 0);
    Integers given = call_integers(call, "axes", NO_SLOT);
    given = given.items ? given : (Integers){USUAL_AXES, COUNT_OF(USUAL_AXES)};
    Extent extent = {call_axes(call, given, x->shape.rank).mask, true};
    Tensor *centred = tensor_binary(OP_SUB, x, reduce(OP_REDUCE_MEAN, x, extent));
    Tensor *deviation = tensor_unary(OP_SQRT, reduce(OP_REDUCE_MEAN, squared(centred), extent));
    return tensor_binary(OP_DIV, centred,
                         tensor_with(OP_ADD, deviation, call_float(call, "epsilon", 1e-9f)));
}

static Tensor *lp_normalization(Call *call) {
    Tensor *x = call_input(call, 0);
    int64_t order = call_int(call, "p", 2);
    if (order != 1 && order != 2)
        call_fail(call, "p is neither 1 nor 2");
    Tensor *length = norm(x, order, (Extent){1u << call_axis(call, x, -1), true});
    // A vector of zeros stays as it is.
    Tensor *is_zero = tensor_with(OP_EQUAL, length, 0);
    return tensor_binary(OP_DIV, x, tensor_where(is_zero, tensor_scalar(x, 1), length));
}

typedef struct {
    Tensor *result, *mean, *deviation;
} Standardised;

// Over the axes from `first` on.
static Standardised standardise(const Call *call, Tensor *x, int first) {
    Extent extent = last_axes(x, first);
    Tensor *mean = reduce(OP_REDUCE_MEAN, x, extent), *centred = tensor_binary(OP_SUB, x, mean);
    Tensor *deviation = root_mean_square(call, centred, extent);
    return (Standardised){tensor_binary(OP_DIV, centred, deviation), mean, deviation};
}

Tensor *import_layer_norm(Call *call) {
    Tensor *x = call_input(call, 0), *bias = call_optional(call, 2);
    Standardised parts = standardise(call, x, call_axis(call, x, -1));
    if (call_wants(call, 1))
        call->outputs[1] = parts.mean;
    if (call_wants(call, 2))
        call->outputs[2] = tensor_binary(OP_DIV, tensor_scalar(x, 1), parts.deviation);
    Tensor *scaled = tensor_binary(OP_MUL, parts.result, call_input(call, 1));
    return bias ? tensor_binary(OP_ADD, scaled, bias) : scaled;
}

// Applies the scale and the bias along axis 1.
static Tensor *scale_channels(const Call *call, Tensor *x) {
    Shape shape = shape_along_axis(x->shape.dims[1], 1, x->shape.rank);
    x = tensor_binary(OP_MUL, x, tensor_reshape(call_input(call, 1), shape));
    return tensor_binary(OP_ADD, x, tensor_reshape(call_input(call, 2), shape));
}

static Tensor *instance_normalization(Call *call) {
    Tensor *x = call_input(call, 0);
    if (x->shape.rank < 3)
        call_fail(call, "the input has no spatial axis");
    return scale_channels(call, standardise(call, x, 2).result);
}

static Tensor *group_normalization(Call *call) {
    Tensor *x = call_input(call, 0);
    Shape shape = x->shape;
    int64_t groups = call_required_int(call, "num_groups");
    if (shape.rank < 2 || groups < 1 || shape.dims[1] % groups != 0)
        call_fail(call, "the groups do not divide the channels");
    x = tensor_reshape(x, SHAPE(shape.dims[0], groups, shape_span(&shape, 1, shape.rank) / groups));
    x = standardise(call, x, 2).result;
    // Opset 18 has a scale for each group, and opset 21 one for each channel.
    if (tensor_size(call_input(call, 1)) != shape.dims[1])
        return tensor_reshape(scale_channels(call, x), shape);
    return scale_channels(call, tensor_reshape(x, shape));
}

Tensor *import_batch_norm(Call *call) {
    if (call_int(call, "training_mode", 0))
        call_fail(call, "training mode is not supported");
    Tensor *inputs[5];
    for (size_t slot = 0; slot < 5; slot++)
        inputs[slot] = tensor_cast(call_input(call, slot), call_input(call, 0)->type);
    return tensor_apply(OP_BATCH_NORM, inputs, 5,
                        &(Attributes){.alpha = call_float(call, "epsilon", 1e-5f)});
}

Tensor *import_lrn(Call *call) {
    Tensor *x = call_input(call, 0);
    Attributes attributes = {.size = call_required_int(call, "size"),
                             .alpha = call_float(call, "alpha", 1e-4f),
                             .beta = call_float(call, "beta", 0.75f),
                             .bias = call_float(call, "bias", 1)};
    return tensor_apply(OP_LRN, &x, 1, &attributes);
}

#define REDUCTION 2, "axes keepdims noop_with_empty_axes"

const Operator IMPORT_REDUCTIONS[] = {
    {"ReduceProd", product, REDUCTION, 0},
    {"ReduceL1", l1, REDUCTION, 0},
    {"ReduceL2", l2, REDUCTION, 0},
    {"ReduceSumSquare", sum_square, REDUCTION, 0},
    {"ReduceLogSum", log_sum, REDUCTION, 0},
    {"ReduceLogSumExp", log_sum_exp, REDUCTION, 0},
    {"ArgMin", import_arg_max, 1, "axis keepdims select_last_index", OP_NEG},
    {"CumSum", cumulative, 2, "exclusive reverse", OP_ADD},
    {"CumProd", cumulative, 2, "exclusive reverse", OP_MUL},
    {"RMSNormalization", rms_normalization, 2, "axis epsilon stash_type", 0},
    {"MeanVarianceNormalization", mean_variance_normalization, 1, "axes epsilon", 0},
    {"LpNormalization", lp_normalization, 1, "axis p", 0},
    {"InstanceNormalization", instance_normalization, 3, "epsilon", 0},
    {"GroupNormalization", group_normalization, 3, "epsilon num_groups stash_type", 0},
    {0},
};
