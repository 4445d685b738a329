#include "lift/resample.h"

#include <float.h>
#include <math.h>

#include "graph/kernels/indexing.h"

// One loop of those that list the results. A blocked axis has several.
typedef struct {
    int axis;
    int64_t size, spacing;
} Loop;

typedef struct {
    const Mixes *mixes;
    Shape shape; // of the tensor
    bool is_guess;
    int loop_count;
    Loop loops[MAX_DIGITS]; // the fastest first
    Op op;
    Attributes attributes; // `shape` is the result's, for Pad too
} Fit;

// Where a result lies in the tensor. `index` does not count the constants.
static void locate(const Fit *fit, int64_t index, double place[MAX_RANK]) {
    const Mixes *mixes = fit->mixes;
    Mix mix;
    mixes->read(mixes->context, mixes->positions ? mixes->positions[index] : (size_t)index, &mix);
    memset(place, 0, MAX_RANK * sizeof *place);
    double total = 0;
    for (int k = 0; k < mix.count; k++)
        total += mix.weights[k];
    for (int k = 0; k < mix.count; k++) {
        int64_t at[MAX_RANK];
        split_index(mix.elements[k] - mixes->tensor.first, fit->shape.dims, fit->shape.rank, at);
        for (int axis = 0; axis < fit->shape.rank; axis++)
            place[axis] += mix.weights[k] / total * (double)at[axis];
    }
}

// The axes on which two results lie apart.
static unsigned differing_axes(const Fit *fit, int64_t a, int64_t b) {
    const double least_step = 1e-3; // above rounding, and below the step of a thousandfold Resize
    double first[MAX_RANK], second[MAX_RANK];
    locate(fit, a, first);
    locate(fit, b, second);
    unsigned axes = 0;
    for (int axis = 0; axis < fit->shape.rank; axis++)
        axes |= (unsigned)(fabs(first[axis] - second[axis]) > least_step) << axis;
    return axes;
}

static bool has_period(const Fit *fit, int64_t spacing, int64_t period, int64_t count) {
    for (int64_t i = period; i < count; i++)
        if (differing_axes(fit, i * spacing, (i - period) * spacing))
            return false;
    return true;
}

// A loop moves along one axis, and ends where it starts again or another axis moves.
static bool find_loop(const Fit *fit, int64_t spacing, int64_t left, Loop *loop) {
    unsigned moved = 0;
    int64_t reach = 1;
    for (; reach < left; reach++) {
        unsigned axes = moved | differing_axes(fit, 0, reach * spacing);
        if (axes & (axes - 1))
            break;
        moved = axes;
    }
    if (!moved)
        return false;
    *loop = (Loop){__builtin_ctz(moved), 2, spacing};
    while (reach % loop->size != 0 || !has_period(fit, spacing, loop->size, reach))
        loop->size++;
    return left % loop->size == 0;
}

static void measure_result(Fit *fit) {
    Shape *result = &fit->attributes.shape;
    result->rank = fit->shape.rank;
    for (int axis = 0; axis < result->rank; axis++)
        result->dims[axis] = 1;
    for (int i = 0; i < fit->loop_count; i++)
        result->dims[fit->loops[i].axis] *= fit->loops[i].size;
}

static bool find_loops(Fit *fit) {
    const Mixes *mixes = fit->mixes;
    int64_t count = mixes->positions ? mixes->tensor.size : (int64_t)mixes->count;
    for (int64_t spacing = 1; 0 < spacing && spacing < count;
         spacing *= fit->loops[fit->loop_count++].size)
        if (fit->loop_count == MAX_DIGITS ||
            !find_loop(fit, spacing, count / spacing, &fit->loops[fit->loop_count]))
            return false;
    measure_result(fit);
    return true;
}

static void result_coordinates(const Fit *fit, int64_t index, int64_t at[MAX_RANK]) {
    memset(at, 0, MAX_RANK * sizeof *at);
    for (int i = fit->loop_count - 1; i >= 0; i--) {
        const Loop *loop = &fit->loops[i];
        at[loop->axis] = at[loop->axis] * loop->size + index / loop->spacing % loop->size;
    }
}

static ResizeTap tap_of(const Fit *fit, int axis, int64_t at) {
    const Attributes *attributes = &fit->attributes;
    int64_t length = fit->shape.dims[axis];
    if (fit->op == OP_RESIZE)
        return op_resize_tap(attributes->resampling, at, length, attributes->shape.dims[axis]);
    at = op_pad_source(attributes->padding.mode, at - attributes->padding.begin[axis], length);
    return (ResizeTap){at, at, 0};
}

static bool explains_result(const Fit *fit, int64_t index) {
    Mix mix;
    fit->mixes->read(fit->mixes->context, (size_t)index, &mix);
    int64_t at[MAX_RANK];
    result_coordinates(fit, index, at);
    ResizeTap taps[MAX_RANK];
    // The program rounds its weights, and the float32 coordinates from which it computes them.
    const double weight_error = 1e-6, coordinate_error = 4 * FLT_EPSILON;
    double tolerance = weight_error;
    for (int axis = 0; axis < fit->shape.rank; axis++) {
        taps[axis] = tap_of(fit, axis, at[axis]);
        if (taps[axis].low < 0)
            return mix.count == 0;
        if (fit->attributes.shape.dims[axis] != fit->shape.dims[axis])
            tolerance += coordinate_error * (double)(taps[axis].high + 1);
    }
    double explained = 0;
    for (int k = 0; k < mix.count; k++) {
        split_index(mix.elements[k] - fit->mixes->tensor.first, fit->shape.dims, fit->shape.rank,
                    at);
        double weight = 1;
        for (int axis = 0; axis < fit->shape.rank; axis++)
            weight *= at[axis] == taps[axis].low    ? 1 - taps[axis].weight
                      : at[axis] == taps[axis].high ? taps[axis].weight
                                                    : 0;
        if (fabs(weight - mix.weights[k]) > tolerance)
            return false;
        explained += weight;
    }
    return explained > 1 - MAX_MIXED * tolerance;
}

// A guessed shape must have rows that each grow. A stale copy of a tensor's end, as in the buffer
// of a file, would otherwise pass for a row of padding.
static bool changes_only_maps(const Fit *fit) {
    const int64_t *before = fit->shape.dims;
    const int64_t *after = fit->attributes.shape.dims;
    int last = fit->shape.rank - 1;
    for (int axis = 0; axis <= last; axis++)
        if (after[axis] != before[axis] && (axis < 2 || before[axis] == 1))
            return false;
    return !fit->is_guess ||
           (after[last] != before[last] && before[last] < fit->mixes->tensor.size);
}

// One turn of each loop comes first, since that rejects nearly every wrong guess.
static bool explains_all(const Fit *fit) {
    if (fit->mixes->only_maps && !changes_only_maps(fit))
        return false;
    for (int i = 0; i < fit->loop_count; i++)
        for (int64_t k = 0; k < fit->loops[i].size; k++)
            if (!explains_result(fit, k * fit->loops[i].spacing))
                return false;
    for (size_t i = 0; i < fit->mixes->count; i++)
        if (!explains_result(fit, (int64_t)i))
            return false;
    return true;
}

static bool fit_resize(Fit *fit) {
    int changed = 0;
    for (int axis = 0; axis < fit->shape.rank; axis++) {
        bool changes = fit->attributes.shape.dims[axis] != fit->shape.dims[axis];
        if (changes && axis < 2)
            return false;
        changed += changes;
    }
    // Copies along one axis of a guessed shape are rather an Expand.
    bool interpolates = fit->mixes->interpolates;
    if (changed < (fit->is_guess && !interpolates ? 2 : 1))
        return false;
    fit->op = OP_RESIZE;
    for (ResizeSample sample = 0; sample <= SAMPLE_LINEAR; sample++) {
        for (ResizeGrid grid = 0; grid < GRID_COUNT; grid++) {
            fit->attributes.resampling = (Resampling){grid, sample};
            if ((sample == SAMPLE_LINEAR) == interpolates && explains_all(fit))
                return true;
        }
    }
    return false;
}

static bool set_pads(Fit *fit, const int64_t begins[MAX_RANK]) {
    Padding *padding = &fit->attributes.padding;
    for (int axis = 0; axis < fit->shape.rank; axis++) {
        int64_t length = fit->shape.dims[axis];
        padding->begin[axis] = begins[axis];
        padding->end[axis] = fit->attributes.shape.dims[axis] - length - begins[axis];
        if (padding->end[axis] < 0 ||
            (padding->mode == PAD_REFLECT && padding->end[axis] >= length))
            return false;
    }
    return true;
}

// With no constant, the results before the first element's own place are copies.
static bool fit_copied_pads(Fit *fit, PadMode mode) {
    fit->op = OP_PAD;
    fit->attributes.padding = (Padding){.mode = mode};
    int64_t begins[MAX_RANK] = {0};
    double first[MAX_RANK];
    locate(fit, 0, first);
    for (int i = 0; i < fit->loop_count; i++) {
        const Loop *loop = &fit->loops[i];
        int64_t *begin = &begins[loop->axis];
        if (mode == PAD_REFLECT)
            *begin = (int64_t)first[loop->axis];
        while (mode == PAD_EDGE && *begin + 1 < loop->size &&
               !differing_axes(fit, 0, (*begin + 1) * loop->spacing))
            ++*begin;
    }
    return set_pads(fit, begins) && explains_all(fit);
}

// The loops were found without the constants. Their spacing with them gives the padded sizes.
static bool fit_constant_pads(Fit *fit) {
    const Mixes *mixes = fit->mixes;
    int64_t outer_spacing = (int64_t)mixes->count;
    for (int i = fit->loop_count - 1; i >= 0; i--) {
        Loop *loop = &fit->loops[i];
        loop->spacing = mixes->positions[loop->spacing] - mixes->positions[0];
        if (outer_spacing % loop->spacing != 0)
            return false;
        loop->size = outer_spacing / loop->spacing;
        outer_spacing = loop->spacing;
    }
    measure_result(fit);
    fit->op = OP_PAD;
    fit->attributes.alpha = mixes->constant;
    int64_t begins[MAX_RANK];
    result_coordinates(fit, mixes->positions[0], begins);
    return set_pads(fit, begins) && outer_spacing == 1 && explains_all(fit);
}

static bool fit_shape(const Mixes *mixes, Shape shape, bool is_guess, Fit *fit) {
    *fit = (Fit){.mixes = mixes, .shape = shape, .is_guess = is_guess};
    if (!find_loops(fit))
        return false;
    if (mixes->positions)
        return fit_constant_pads(fit);
    return fit_resize(fit) || (!mixes->interpolates && (fit_copied_pads(fit, PAD_EDGE) ||
                                                        fit_copied_pads(fit, PAD_REFLECT)));
}

// Whole factors fit with any height, so those nearest to the width come first.
static bool guess_height(const Mixes *mixes, int64_t width, Fit *fit) {
    int64_t rows = mixes->tensor.size / width;
    for (int64_t lower = min_of(width, rows), higher = lower + 1; lower >= 2 || higher <= rows;) {
        bool goes_down = lower >= 2 && (higher > rows || lower * higher >= width * width);
        int64_t height = goes_down ? lower-- : higher++;
        if (rows % height == 0 &&
            fit_shape(mixes, SHAPE(1, rows / height, height, width), true, fit))
            return true;
    }
    return false;
}

// Tries rows of each width, and then maps.
static bool guess_shape(const Mixes *mixes, Fit *fit) {
    int64_t size = mixes->tensor.size;
    for (int64_t width = 2; width <= size; width++)
        if (size % width == 0 && fit_shape(mixes, SHAPE(1, size / width, width), true, fit))
            return true;
    for (int64_t width = 2; width <= size / 2; width++)
        if (size % width == 0 && guess_height(mixes, width, fit))
            return true;
    return false;
}

bool resample_lift(Lifter *lifter, const Mixes *mixes, Tag *results) {
    Fit fit;
    if (!fit_shape(mixes, lifter_shape(lifter, mixes->tensor.value), false, &fit) &&
        (mixes->tensor.shape_is_known || !guess_shape(mixes, &fit)))
        return false;
    ValueId value = lifter_add(lifter, fit.op, &fit.attributes,
                               lifter_reshape(lifter, mixes->tensor.value, fit.shape));
    Tag first = lifter_elements(lifter, value, mixes->tensor.shape_is_known);
    for (size_t i = 0; i < mixes->count; i++) {
        int64_t at[MAX_RANK];
        result_coordinates(&fit, (int64_t)i, at);
        int64_t index = 0;
        for (int axis = 0; axis < fit.shape.rank; axis++)
            index = index * fit.attributes.shape.dims[axis] + at[axis];
        results[i] = first + (Tag)index;
    }
    return true;
}

static void read_copy(const void *table, size_t index, Mix *mix) {
    mix->elements[0] = ((const Tag *)table)[index];
    mix->weights[0] = 1;
    mix->count = tag_is_dynamic(mix->elements[0]);
}

static bool has_each_once(Lifter *lifter, const Tensor *tensor, const Tag *table) {
    SCRATCH_SCOPE(&lifter->arena);
    bool *is_seen = scratch(lifter, bool, tensor->size);
    for (size_t i = 0; i < tensor->size; i++) {
        Tag index = table[i] - tensor->first;
        if (index >= tensor->size || is_seen[index])
            return false;
        is_seen[index] = true;
    }
    return true;
}

// A tensor that lies beside its own repacked copy is neither resized nor padded.
static bool holds_two_copies(Lifter *lifter, const Tensor *tensor, const Tag *table, size_t count) {
    return count == 2 * (size_t)tensor->size && has_each_once(lifter, tensor, table) &&
           has_each_once(lifter, tensor, table + tensor->size);
}

bool resample_copies(Lifter *lifter, const Tag *table, size_t count, bool only_maps, Tag *results) {
    uint32_t *positions = scratch(lifter, uint32_t, count);
    size_t elements = 0;
    uint32_t bits = 0;
    for (size_t i = 0; i < count; i++) {
        if (tag_is_dynamic(table[i]))
            positions[elements++] = (uint32_t)i;
        else if (elements == i)
            bits = formula_bits(lifter->formula, table[i]);
        else if (formula_bits(lifter->formula, table[i]) != bits)
            return false;
    }
    Mixes mixes = {*tensor_of(lifter->tensors, table[positions[0]]),
                   count,
                   read_copy,
                   table,
                   .only_maps = only_maps,
                   .positions = elements < count ? positions : NULL,
                   .constant = float_of_bits(bits)};
    return (elements == count || elements == mixes.tensor.size) &&
           !(only_maps && holds_two_copies(lifter, &mixes.tensor, table, count)) &&
           resample_lift(lifter, &mixes, results);
}
