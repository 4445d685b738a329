// Resize and Upsample. What the graph's Resize cannot express becomes weighted Gathers.
#include <math.h>

#include "graph/kernels/indexing.h"
#include "import/call.h"

typedef enum { NEAREST, LINEAR, CUBIC } Mode;
typedef enum {
    HALF_PIXEL,
    ASYMMETRIC,
    ALIGN_CORNERS,
    PYTORCH_HALF_PIXEL,
    HALF_PIXEL_SYMMETRIC,
    TF_HALF_PIXEL,
} Grid;

typedef struct {
    Mode mode;
    Grid grid;
    ResizeSample rounding[MAX_RANK];
    float scales[MAX_RANK];
    Shape shape;
    double cubic_a;
    bool excludes_outside;
} Plan;

static void set_scale(const Call *call, Plan *plan, int axis, float scale, bool rounds) {
    float length = scale * (float)plan->shape.dims[axis];
    if (!(length >= (rounds ? 0.5f : 1) && length < 0x1p31f))
        call_fail(call, "a scale is out of range");
    plan->scales[axis] = scale;
    if (scale != 1)
        plan->shape.dims[axis] = (int64_t)(rounds ? roundf(length) : length);
}

static void read_sizes(const Call *call, Plan *plan, const Axes *axes, Integers sizes) {
    enum { STRETCH, NOT_LARGER, NOT_SMALLER };
    int policy = call_choice(call, "keep_aspect_ratio_policy", "stretch not_larger not_smaller");
    float common = policy == NOT_LARGER ? INFINITY : 0;
    for (int i = 0; i < axes->count; i++) {
        int axis = axes->items[i];
        float scale = (float)sizes.items[i] / (float)plan->shape.dims[axis];
        common = policy == NOT_LARGER ? fminf(common, scale) : fmaxf(common, scale);
        if (policy == STRETCH) {
            plan->scales[axis] = scale;
            plan->shape.dims[axis] = sizes.items[i];
        }
    }
    for (int i = 0; policy != STRETCH && i < axes->count; i++)
        set_scale(call, plan, axes->items[i], common, true);
}

static void read_target(const Call *call, Plan *plan, size_t scales_slot) {
    Axes axes = call_axes(call, call_integers(call, "axes", NO_SLOT), plan->shape.rank);
    const Onnx__AttributeProto *old = call_attribute(call, "scales", ATTRIBUTE_OF(FLOATS));
    Tensor *scales = call_optional(call, scales_slot) ? call_constant(call, scales_slot) : NULL;
    size_t scale_count = old ? old->n_floats : scales ? (size_t)tensor_size(scales) : 0;
    Integers sizes = call_integers(call, NULL, 3);
    if ((scale_count && sizes.count) || scale_count + sizes.count != (size_t)axes.count)
        call_fail(call, "it needs either a scale or a size for each axis");
    if (sizes.count)
        read_sizes(call, plan, &axes, sizes);
    for (size_t i = 0; i < scale_count; i++)
        set_scale(call, plan, axes.items[i],
                  old ? old->floats[i] : (float)tensor_real(scales, (int64_t)i), false);
    if (tensor_checked_size(call->importer, &plan->shape) == 0)
        call_fail(call, "the result is empty");
}

// `is_old` is for Upsample and for opset 10's Resize, which have no choice of grid or rounding.
static Plan read_plan(const Call *call, bool is_old) {
    static const ResizeSample ROUNDINGS[] = {SAMPLE_ROUND_DOWN, SAMPLE_ROUND_UP, SAMPLE_FLOOR,
                                             SAMPLE_CEIL};
    int mode = call_choice(call, "mode", "nearest linear cubic bilinear");
    Plan plan = {.mode = mode > CUBIC ? LINEAR : (Mode)mode,
                 .grid = is_old ? ASYMMETRIC
                                : call_choice(call, "coordinate_transformation_mode",
                                              "half_pixel asymmetric align_corners "
                                              "pytorch_half_pixel half_pixel_symmetric "
                                              "tf_half_pixel_for_nn"),
                 .shape = call_input(call, 0)->shape,
                 .cubic_a = call_float(call, "cubic_coeff_a", -0.75f),
                 .excludes_outside = call_int(call, "exclude_outside", 0)};
    for (int axis = 0; axis < plan.shape.rank; axis++)
        plan.scales[axis] = 1;
    read_target(call, &plan, is_old ? 1 : 2);
    int rounding =
        call_choice(call, "nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil");
    for (int axis = 0; axis < plan.shape.rank; axis++) {
        bool shrinks = plan.scales[axis] < 1;
        plan.rounding[axis] = !is_old ? ROUNDINGS[rounding] : shrinks ? SAMPLE_CEIL : SAMPLE_FLOOR;
        if (shrinks && plan.mode != NEAREST && call_int(call, "antialias", 0))
            call_fail(call, "antialias is not supported");
    }
    return plan;
}

// The graph's Resize takes its scales from the lengths, and treats every axis alike.
static bool find_resampling(const Plan *plan, const Shape *source, Resampling *resampling) {
    *resampling = (Resampling){plan->grid == ASYMMETRIC      ? GRID_ASYMMETRIC
                               : plan->grid == ALIGN_CORNERS ? GRID_ALIGN_CORNERS
                                                             : GRID_HALF_PIXEL,
                               SAMPLE_LINEAR};
    bool is_first = true;
    for (int axis = 0; axis < source->rank; axis++) {
        int64_t length = plan->shape.dims[axis];
        if (plan->scales[axis] == 1)
            continue;
        if (plan->grid != ALIGN_CORNERS &&
            plan->scales[axis] != (float)length / (float)source->dims[axis])
            return false;
        if (plan->grid == PYTORCH_HALF_PIXEL && length == 1)
            return false;
        if (plan->mode == NEAREST && !is_first && resampling->sample != plan->rounding[axis])
            return false;
        if (plan->mode == NEAREST)
            resampling->sample = plan->rounding[axis];
        is_first = false;
    }
    return plan->mode != CUBIC && plan->grid != TF_HALF_PIXEL;
}

// Where element `at` of the result lies in the source. In floats, since runtimes break ties so.
static float source_place(const Plan *plan, int axis, float old_length, float at) {
    float scale = plan->scales[axis], length = (float)plan->shape.dims[axis];
    float centred = (at + 0.5f) / scale - 0.5f;
    switch (plan->grid) {
    case ASYMMETRIC: return at / scale;
    case ALIGN_CORNERS: return length > 1 ? at * (old_length - 1) / (length - 1) : 0;
    case PYTORCH_HALF_PIXEL: return length > 1 ? centred : 0;
    case HALF_PIXEL_SYMMETRIC:
        return old_length / 2 * (1 - length / (scale * old_length)) + centred;
    case TF_HALF_PIXEL: return (at + 0.5f) / scale;
    default: return centred;
    }
}

static double tap_weight(const Plan *plan, double distance) {
    double a = plan->cubic_a;
    if (plan->mode != CUBIC)
        return plan->mode == LINEAR ? 1 - distance : 1;
    if (distance <= 1)
        return ((a + 2) * distance - (a + 3)) * distance * distance + 1;
    return ((a * distance - 5 * a) * distance + 8 * a) * distance - 4 * a;
}

static Tensor *resample_axis(const Plan *plan, Tensor *x, int axis) {
    enum { MOST_TAPS = 4 };
    int taps = plan->mode == NEAREST ? 1 : plan->mode == LINEAR ? 2 : MOST_TAPS;
    int64_t old_length = x->shape.dims[axis], length = plan->shape.dims[axis];
    Shape column = shape_along_axis(length, axis, x->shape.rank);
    Tensor *sources[MOST_TAPS], *weights[MOST_TAPS];
    for (int tap = 0; tap < taps; tap++) {
        sources[tap] = tensor_new(x->importer, TYPE_INT64, SHAPE(length));
        weights[tap] = tensor_new(x->importer, x->type, column);
    }
    for (int64_t i = 0; i < length; i++) {
        double place = source_place(plan, axis, (float)old_length, (float)i);
        double shares[MOST_TAPS], total = 0;
        int64_t first = taps == 1 ? (int64_t)resize_round(plan->rounding[axis], place)
                                  : (int64_t)floor(place) + 1 - taps / 2;
        for (int tap = 0; tap < taps; tap++) {
            int64_t at = first + tap, inside = op_pad_source(PAD_EDGE, at, old_length);
            bool is_dropped = plan->mode == CUBIC && plan->excludes_outside && at != inside;
            shares[tap] = is_dropped ? 0 : tap_weight(plan, fabs(place - (double)at));
            total += shares[tap];
            tensor_set_integer(sources[tap], i, inside);
        }
        for (int tap = 0; tap < taps; tap++)
            tensor_set_real(weights[tap], i, shares[tap] / total);
    }
    if (taps == 1)
        return tensor_gather(x, sources[0], axis);
    Tensor *sum = NULL;
    for (int tap = 0; tap < taps; tap++) {
        Tensor *term = tensor_binary(OP_MUL, tensor_gather(x, sources[tap], axis), weights[tap]);
        sum = sum ? tensor_binary(OP_ADD, sum, term) : term;
    }
    return sum;
}

static Tensor *resample(const Call *call, bool is_old) {
    Tensor *x = call_input(call, 0);
    if (tensor_size(x) == 0)
        call_fail(call, "the input is empty");
    Plan plan = read_plan(call, is_old);
    Attributes attributes = {.shape = plan.shape};
    if (shape_equal(&plan.shape, &x->shape))
        return x;
    if (plan.mode != NEAREST && !type_is_float(x->type))
        call_fail(call, "interpolating integers is not supported");
    if (type_is_float(x->type) && find_resampling(&plan, &x->shape, &attributes.resampling))
        return tensor_apply(OP_RESIZE, &x, 1, &attributes);
    for (int axis = 0; axis < plan.shape.rank; axis++)
        if (plan.scales[axis] != 1 || plan.shape.dims[axis] != x->shape.dims[axis])
            x = resample_axis(&plan, x, axis);
    return x;
}

Tensor *import_resize(Call *call) {
    return resample(call, call->opset < 11);
}

static Tensor *upsample(Call *call) {
    return resample(call, true);
}

const Operator IMPORT_RESIZES[] = {
    {"Upsample", upsample, 2, "mode scales", 0},
    {0},
};
