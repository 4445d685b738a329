// The short way through a convolutional network: one term stands for a whole plane of a map, so the
// cost grows with the weights and not with the pixels.
//
// Operators that treat all pixels alike work on such terms as they are. Whatever moves pixels is an
// atom of its own, such as "this plane, as tap 4 of that window sees it". Two graphs that match in
// this way are equal. If they do not, nothing follows, and they are compared element by element.
#include "graph/kernels/indexing.h"
#include "match/terms.h"

// A plane is the last two axes.
static int64_t area_of(const Shape *shape) {
    return shape_span(shape, shape->rank > 2 ? shape->rank - 2 : 0, shape->rank);
}

static Shape without_planes(Shape shape) {
    for (int axis = shape.rank > 2 ? shape.rank - 2 : 0; axis < shape.rank; axis++)
        shape.dims[axis] = 1;
    return shape;
}

int64_t planes_count(const Shape *shape) {
    return shape_size(shape) / area_of(shape);
}

static uint64_t hash_of_plane(const Shape *shape) {
    return hash_mix((uint64_t)area_of(shape), (uint64_t)shape->dims[shape->rank - 1]);
}

// A linear function of a plane, which `code` identifies.
static Term map_plane(Algebra *algebra, Term plane, uint64_t code) {
    Term factor = term_factor(algebra, plane);
    if (term_is_zero(factor))
        return factor;
    Term operand = factor.atom ? term_of_atom(factor.atom, 1) : factor;
    Term mapped = term_operator_of(algebra, OP_CONV, code, &operand, 1);
    return factor.atom ? term_scale(algebra, mapped, factor.scale) : mapped;
}

// Identifies the plane of `count` pixels that are taken from these places.
static uint64_t hash_of_places(const Shape *from, const int32_t *places, int64_t count) {
    uint64_t hash = hash_of_plane(from);
    for (int64_t i = 0; i < count; i++)
        hash = hash_mix(hash, (uint64_t)(places[i] < 0 ? TAP_IN_PAD : places[i]));
    return hash;
}

void planes_to_elements(Algebra *algebra, const Term *planes, const Shape *shape, Term *elements) {
    int64_t area = area_of(shape);
    for (int64_t i = 0; i < shape_size(shape); i++) {
        int32_t place = (int32_t)(i % area);
        Term plane = planes[i / area];
        elements[i] =
            plane.atom ? map_plane(algebra, plane, hash_of_places(shape, &place, 1)) : plane;
    }
}

static bool keeps_planes(const Shape *from, const Shape *to) {
    return to->rank > 2 && area_of(from) == area_of(to) &&
           from->dims[from->rank - 1] == to->dims[to->rank - 1];
}

static bool is_mean_of_planes(const Node *node, int rank) {
    return (node->op == OP_GLOBAL_AVERAGE_POOL && rank == 4) ||
           (node->op == OP_REDUCE_MEAN && node->attributes.axes == 3U << (rank - 2));
}

static bool suits_planes(const Node *node, const Shape *from, const Shape *to) {
    const Attributes *own = &node->attributes;
    int rows = from->rank - 2;
    switch (node->op) {
    case OP_CONV:
    case OP_MAX_POOL:
    case OP_AVERAGE_POOL:
    case OP_BATCH_NORM:
    case OP_LRN: return from->rank == 4;
    case OP_CONCAT:
    case OP_SPLIT:
    case OP_SOFTMAX:
    case OP_LOG_SOFTMAX: return own->axis < rows;
    case OP_TRANSPOSE: return own->perm[rows] == rows && own->perm[rows + 1] == rows + 1;
    case OP_SLICE:
        return keeps_planes(from, to) && own->slice.step[rows] == 1 &&
               own->slice.step[rows + 1] == 1;
    case OP_RESHAPE: return keeps_planes(from, to);
    case OP_RESIZE:
        return from->rank == 4 && from->dims[0] == to->dims[0] && from->dims[1] == to->dims[1];
    default: return op_is_elementwise(node->op) || is_mean_of_planes(node, from->rank);
    }
}

bool planes_suit(const Lowering *lowering) {
    const Node *node = lowering->node;
    bool are_alike = op_is_elementwise(node->op) || node->op == OP_CONCAT;
    bool has_planes = false;
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        const Elements *operand = &lowering->operands[slot];
        has_planes |= operand->is_planar;
        if (are_alike ? !operand->is_planar && area_of(&operand->value->shape) > 1
                      : slot > 0 && (operand->is_planar || !elements_are_constant(operand)))
            return false;
    }
    return has_planes && !type_is_short_float(lowering->type) &&
           suits_planes(node, &lowering->operands[0].value->shape, lowering->shape);
}

// The node on tensors whose planes have one pixel each.
static void lower_on_single_pixels(const Lowering *lowering, Node node, Elements *operands) {
    Shape shape = without_planes(*lowering->shape);
    for (size_t slot = 0; slot < node.inputs.count; slot++) {
        if (!operands[slot].is_planar)
            continue;
        Value *value = scratch_array(lowering, Value, 1);
        *value = (Value){.type = operands[slot].value->type,
                         .shape = without_planes(operands[slot].value->shape)};
        operands[slot].value = value;
    }
    Lowering pixels = *lowering;
    pixels.node = &node;
    pixels.operands = operands;
    pixels.shape = &shape;
    lower_node(&pixels);
}

// Lays each channel's taps side by side, so that they are one window for the same weights.
static void gather_taps(const Lowering *lowering, Node *node, Elements *operand) {
    const Shape *from = &operand->value->shape, *to = lowering->shape;
    Window *window = &node->attributes.window;
    int64_t taps = window_tap_count(window), area = area_of(to), planes = planes_count(from);
    const int32_t *places = lowering_list_taps(lowering);
    Term *terms = scratch_array(lowering, Term, planes * taps);
    for (int64_t tap = 0; tap < taps; tap++) {
        bool is_idle = keeps_planes(from, to);
        for (int64_t i = 0; is_idle && i < area; i++)
            is_idle = places[tap * area + i] == i;
        uint64_t code = hash_of_places(from, places + tap * area, area);
        code = area > 1 ? hash_mix(code, hash_of_plane(to)) : code;
        for (int64_t plane = 0; plane < planes; plane++)
            terms[plane * taps + tap] =
                is_idle ? operand->terms[plane]
                        : map_plane(lowering->algebra, operand->terms[plane], code);
    }
    Value *value = scratch_array(lowering, Value, 1);
    value->shape = SHAPE(from->dims[0], from->dims[1], window->kernel[0], window->kernel[1]);
    *operand = (Elements){value, terms, false};
    *window = (Window){2, {window->kernel[0], window->kernel[1]}, {1, 1}, {1, 1}, {0}, {0}};
}

// Identifies what a pool, a mean or a Resize does to a plane.
static uint64_t hash_of_node(const Lowering *lowering) {
    const Node *node = lowering->node;
    const Attributes *own = &node->attributes;
    const Shape *from = &lowering->operands[0].value->shape, *to = lowering->shape;
    if (is_mean_of_planes(node, from->rank))
        return hash_mix(hash_of_plane(from), OP_REDUCE_MEAN);
    uint64_t hash = hash_mix(hash_mix(hash_of_plane(from), hash_of_plane(to)), node->op);
    if (node->op == OP_RESIZE)
        return hash_mix(hash_mix(hash, own->resampling.grid), own->resampling.sample);
    const int32_t *places = lowering_list_taps(lowering);
    bool counts_padding = node->op == OP_AVERAGE_POOL && own->count_include_pad;
    for (int64_t i = 0; i < window_tap_count(&own->window) * area_of(to); i++)
        hash =
            hash_mix(hash, (uint64_t)(places[i] >= 0 || counts_padding ? places[i] : TAP_PAST_PAD));
    return hash;
}

// A rising or falling curve is taken out of the pool, since a compiler may apply it afterwards.
static Term pool_maxima(Algebra *algebra, Term plane, uint64_t code) {
    if (!plane.atom)
        return plane;
    Curve curve;
    double sign = term_as_monotonic_curve(algebra, plane, &curve);
    Term maxima =
        term_operator_of(algebra, OP_MAX_POOL, code, (Term[]){term_of_atom(curve.base, sign)}, 1);
    return term_apply(algebra, &curve, term_scale(algebra, maxima, sign));
}

void lower_planes(const Lowering *lowering) {
    Node node = *lowering->node;
    const Shape *from = &lowering->operands[0].value->shape;
    if (op_info(node.op)->family == FAMILY_POOL || node.op == OP_RESIZE ||
        is_mean_of_planes(&node, from->rank)) {
        uint64_t code = hash_of_node(lowering);
        for (int64_t i = 0; i < planes_count(from); i++)
            lowering->results[i] = (node.op == OP_MAX_POOL ? pool_maxima : map_plane)(
                lowering->algebra, lowering->operands[0].terms[i], code);
        return;
    }
    Elements *operands = scratch_array(lowering, Elements, node.inputs.count);
    for (size_t slot = 0; slot < node.inputs.count; slot++)
        operands[slot] = lowering->operands[slot];
    if (op_is_contraction(node.op))
        gather_taps(lowering, &node, operands);
    lower_on_single_pixels(lowering, node, operands);
}

bool planes_are_results(const Lowering *lowering) {
    return !is_mean_of_planes(lowering->node, lowering->operands[0].value->shape.rank) &&
           area_of(lowering->shape) > 1;
}
