#include "graph/ops.h"

#include <math.h>
#include <stddef.h>

#define TENSOR_ROW(op, name, family, fewest, most, infer, run, import, torch, ...) \
    [op] = {name, family, fewest, most, .traits = __VA_ARGS__},
#define UNARY_ROW(op, value, name, function, curve, ...) \
    [op] = {name, FAMILY_UNARY, 1, 1, .torch = (function), .trend = (curve), .traits = __VA_ARGS__},
#define BINARY_FAMILY(traits) (OP_GIVES_BOOLEANS & (traits) ? FAMILY_COMPARE : FAMILY_BINARY)
#define BINARY_ROW(op, value, name, function, flags, ...) \
    [op] = {name, BINARY_FAMILY(flags), 2, 2, .traits = (flags), .torch = (function), __VA_ARGS__},
#define NAME_ROW(id, name) [id] = (name),

static const OpInfo OPS[] = {TENSOR_OPS(TENSOR_ROW) UNARY_OPS(UNARY_ROW) BINARY_OPS(BINARY_ROW)};

const char *attribute_name(AttributeId id) {
    static const char *const NAMES[] = {ONNX_ATTRIBUTES(NAME_ROW) ONNX_INPUTS(NAME_ROW)};
    return NAMES[id];
}

const OpInfo *op_info(Op op) {
    return &OPS[op];
}

bool op_is_elementwise(Op op) {
    OpFamily family = OPS[op].family;
    return family == FAMILY_UNARY || family == FAMILY_BINARY || family == FAMILY_COMPARE ||
           op == OP_WHERE;
}

bool op_is_view(Op op) {
    return op == OP_RESHAPE || op == OP_FLATTEN;
}

int op_parameter_count(Op op) {
    int count = 0;
    while (count < MAX_PARAMETERS && OPS[op].parameters[count].name)
        count++;
    return count;
}

Bounds op_bounds(Op op, const Attributes *attributes, Bounds operands) {
    const OpInfo *info = &OPS[op];
    const Bounds everything = {-INFINITY, INFINITY};
    if (info->traits & OP_GIVES_BOOLEANS)
        return (Bounds){0, 1};
    if (info->trend == TREND_PERIODIC)
        return info->amplitude ? (Bounds){-info->amplitude, info->amplitude} : everything;
    Bounds domain = info->domain.low < info->domain.high ? info->domain : everything;
    double low = fmax(operands.low, domain.low), high = fmin(operands.high, domain.high);
    double first = op_evaluate(op, attributes, low, 0), last = op_evaluate(op, attributes, high, 0);
    double turn = op_evaluate(op, attributes, fmin(fmax(info->turn, low), high), 0);
    if (isnan(first) || isnan(last))
        return everything;
    return (Bounds){fmin(fmin(first, last), turn), fmax(fmax(first, last), turn)};
}

static int64_t clamp(int64_t at, int64_t length) {
    return at < 0 ? 0 : at < length ? at : length - 1;
}

int64_t op_pad_source(PadMode mode, int64_t at, int64_t length) {
    if (at >= 0 && at < length)
        return at;
    if (mode == PAD_REFLECT)
        return at < 0 ? -at : 2 * (length - 1) - at;
    return mode == PAD_EDGE ? clamp(at, length) : -1;
}

ResizeTap op_resize_tap(Resampling resampling, int64_t at, int64_t old_length, int64_t new_length) {
    // The place in the source, as a fraction, so that ties are exact.
    int64_t above = at * old_length, below = new_length;
    if (resampling.grid == GRID_HALF_PIXEL) {
        above = (2 * at + 1) * old_length - new_length;
        below = 2 * new_length;
    } else if (resampling.grid == GRID_ALIGN_CORNERS && new_length > 1) {
        above = at * (old_length - 1);
        below = new_length - 1;
    }
    above = above < 0 ? 0 : above;
    int64_t low = above / below, rest = above % below;
    if (resampling.sample == SAMPLE_LINEAR && rest && low + 1 < old_length)
        return (ResizeTap){low, low + 1, (double)rest / (double)below};
    low += (resampling.sample == SAMPLE_ROUND_DOWN && 2 * rest > below) ||
           (resampling.sample == SAMPLE_ROUND_UP && 2 * rest >= below) ||
           (resampling.sample == SAMPLE_CEIL && rest);
    return (ResizeTap){clamp(low, old_length), clamp(low, old_length), 0};
}
