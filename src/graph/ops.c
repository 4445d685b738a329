#include "graph/ops.h"

static const OpInfo OPS[OP_COUNT] = {
#define X(op, name, family, fewest, most) [op] = {name, family, fewest, most},
    GRAPH_OPS(X)
#undef X
};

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

bool op_takes_integers(Op op) {
    switch (op) {
    case OP_ADD:
    case OP_SUB:
    case OP_MUL:
    case OP_MOD:
    case OP_MAX:
    case OP_MIN:
    case OP_NEG:
    case OP_ABS:
    case OP_CLIP:
    case OP_WHERE: return true;
    default: return OPS[op].family == FAMILY_COMPARE;
    }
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
