// Linear Resize. Compilers write it in many ways, so each result is expanded into a weighted sum of
// elements, and the order of the results in memory says which position each is.
#include <math.h>

#include "lift/region_nodes.h"
#include "lift/resample.h"

// A result is expanded up to MAX_VISITS nodes, which is enough for three axes. An activation after
// it may add MAX_EPILOGUE levels.
enum { MAX_VISITS = 64, MAX_EPILOGUE = 6, PROBES = 12 };
// For the weights of a candidate. resample.c then holds each against the exact one.
static const double ROUGHLY = 1e-4;

typedef struct {
    const Lifter *lifter;
    Mix *mix;
    int visits;
    uint8_t *flags; // if given, the nodes on the way are no longer needed
} Expansion;

static bool add_element(Expansion *expansion, Tag element, double weight) {
    const Tensors *tensors = expansion->lifter->tensors;
    Mix *mix = expansion->mix;
    int k = 0;
    while (k < mix->count && mix->elements[k] != element)
        k++;
    if (k == MAX_MIXED || (mix->count > 0 && !tensors_share(tensors, element, mix->elements[0])))
        return false;
    mix->weights[k] = k == mix->count ? weight : mix->weights[k] + weight;
    mix->elements[k] = element;
    mix->count += k == mix->count;
    return true;
}

static bool expand(Expansion *expansion, Tag tag, double weight);

static bool expand_product(Expansion *expansion, Expr product, double weight) {
    Tag factor = tag_is_dynamic(product.b) ? product.a : product.b;
    return !tag_is_dynamic(factor) &&
           expand(expansion, factor == product.a ? product.b : product.a,
                  weight * constant_float(expansion->lifter->formula, factor));
}

static bool expand(Expansion *expansion, Tag tag, double weight) {
    const Formula *formula = expansion->lifter->formula;
    if (!tag_is_dynamic(tag))
        return constant_float(formula, tag) == 0;
    if (!tag_is_node(tag))
        return add_element(expansion, tag, weight);
    if (++expansion->visits > MAX_VISITS)
        return false;
    if (expansion->flags)
        expansion->flags[tag - FIRST_NODE] &= ~NODE_IS_NEEDED;
    Expr node = formula_expr(formula, tag);
    switch (formula_op(formula, tag)) {
    case EXPR_TERM:
    case EXPR_SAMPLE:
        return expand_product(expansion, node, weight) && expand(expansion, node.c, weight);
    case EXPR_MUL: return expand_product(expansion, node, weight);
    case EXPR_ADD: return expand(expansion, node.a, weight) && expand(expansion, node.b, weight);
    case EXPR_SUB: return expand(expansion, node.a, weight) && expand(expansion, node.b, -weight);
    default: return false;
    }
}

static bool is_convex(const Lifter *lifter, Tag node, Mix *mix) {
    mix->count = 0;
    if (!expand(&(Expansion){.lifter = lifter, .mix = mix}, node, 1))
        return false;
    double total = 0;
    double size = 0;
    for (int k = 0; k < mix->count; k++) {
        total += mix->weights[k];
        size += fabs(mix->weights[k]);
    }
    return fabs(total - 1) < ROUGHLY && size < 1 + ROUGHLY;
}

// The convex mix that a result is, or that it applies an activation to. TAG_ZERO if there is none.
static Tag find_mix(const Lifter *lifter, Tag node, int depth, Mix *mix) {
    if (!tag_is_node(node) || depth > MAX_EPILOGUE)
        return TAG_ZERO;
    if (is_convex(lifter, node, mix))
        return node;
    Tag operands[3];
    int count = formula_operands(lifter->formula, node, operands);
    Tag found = TAG_ZERO;
    for (int k = 0; k < count && found == TAG_ZERO; k++)
        found = find_mix(lifter, operands[k], depth + 1, mix);
    return found;
}

// A few results tell nearly every other kernel apart. Even weights that shrink a map are a pool.
static bool looks_interpolated(const Lifter *lifter, const Result *results, size_t count) {
    bool interpolates = false;
    for (uint64_t probe = 0; probe < PROBES; probe++) {
        Mix mix;
        if (!find_mix(lifter, *results[hash_mix(probe, count) % count].tag, 0, &mix))
            return false;
        interpolates |= count > tensor_of(lifter->tensors, mix.elements[0])->size;
        for (int k = 1; k < mix.count; k++)
            interpolates |= fabs(mix.weights[k] - mix.weights[0]) > ROUGHLY;
    }
    return interpolates;
}

typedef struct {
    const Lifter *lifter;
    Tag *nodes;
} Buffer;

static void read_mix(const void *context, size_t index, Mix *mix) {
    const Buffer *buffer = context;
    (void)is_convex(buffer->lifter, buffer->nodes[index], mix);
}

static bool lift_buffer(RegionNodes *nodes, const Result *results, size_t count) {
    enum { FEWEST_RESULTS = 4 }; // fewer are rather scalars on the stack
    Lifter *lifter = nodes->lifter;
    if (results->is_leftover || count < FEWEST_RESULTS ||
        !looks_interpolated(lifter, results, count))
        return false;
    SCRATCH_SCOPE(&lifter->arena);
    Buffer buffer = {lifter, scratch(lifter, Tag, count)};
    Mixes mixes = {.count = count, .read = read_mix, .context = &buffer, .interpolates = true};
    Mix mix;
    for (size_t i = 0; i < count; i++) {
        buffer.nodes[i] = find_mix(lifter, *results[i].tag, 0, &mix);
        if (i == 0 && buffer.nodes[i])
            mixes.tensor = *tensor_of(lifter->tensors, mix.elements[0]);
        if (!buffer.nodes[i] || mix.elements[0] - mixes.tensor.first >= mixes.tensor.size)
            return false;
    }
    Tag *elements = scratch(lifter, Tag, count);
    if (!resample_lift(lifter, &mixes, elements))
        return false;
    for (size_t i = 0; i < count; i++) {
        mix.count = 0;
        (void)expand(&(Expansion){lifter, &mix, 0, nodes->flags}, buffer.nodes[i], 1);
        nodes->flags[buffer.nodes[i] - FIRST_NODE] |= NODE_IS_OPERAND;
        nodes->states[buffer.nodes[i] - FIRST_NODE] = elements[i];
        // At a border, several results can be one node.
        if (*results[i].tag == buffer.nodes[i])
            *results[i].tag = elements[i];
    }
    return true;
}

// Rows of one length may be a map that is written into the padding of the next layer.
void interpolations_lift(RegionNodes *nodes, const LiveOut *live_out) {
    const Result *results = live_out->results.items;
    for (size_t begin = 0, end; begin < live_out->results.count; begin = end) {
        size_t length = results_run_end(live_out, begin) - begin;
        end = begin + length;
        while (end < live_out->results.count && results_run_end(live_out, end) == end + length &&
               results[end].is_leftover == results[begin].is_leftover)
            end += length;
        if (end > begin + length && lift_buffer(nodes, results + begin, end - begin))
            continue;
        for (size_t row = begin; row < end; row += length)
            lift_buffer(nodes, results + row, length);
    }
}
