#include "lift/transforms/linear.h"

#include <math.h>

#include "expr/transforms.h"
#include "expr/types.h"

// Forms are numbers modulo this prime, in which sums and products of floats are exact.
static const uint64_t PRIME = (UINT64_C(1) << 61) - 1;

static uint64_t times(uint64_t form, double factor) {
    int exponent;
    uint64_t digits = (uint64_t)ldexp(frexp(fabs(factor), &exponent), 24);
    unsigned __int128 scaled = (unsigned __int128)form * digits % PRIME;
    uint64_t product = (uint64_t)((scaled << (exponent - 24 + 61 * 8) % 61) % PRIME);
    return factor < 0 && product ? PRIME - product : product;
}

bool linear_step(const Formula *formula, Tag node, LinearStep *step) {
    ExprOp op = formula_node_op(formula, node);
    Expr parts = formula->nodes.items[node - FIRST_NODE];
    if (op == EXPR_ADD || op == EXPR_SUB)
        *step = (LinearStep){parts.b, TAG_ZERO, parts.a, op == EXPR_ADD ? 1 : -1};
    else if (op == EXPR_NEG)
        *step = (LinearStep){parts.a, TAG_ZERO, TAG_ZERO, -1};
    else if ((op == EXPR_MUL || op_is_product(op)) && !tag_is_dynamic(parts.a & parts.b)) {
        Tag weight = parts.a < parts.b ? parts.a : parts.b;
        *step = (LinearStep){parts.a ^ parts.b ^ weight, weight,
                             op == EXPR_MUL ? TAG_ZERO : parts.c, formula_float(formula, weight)};
    } else {
        return false;
    }
    return isfinite(step->factor);
}

static bool has_weight(const Formula *formula, const LinearStep *step) {
    return step->weight && !transform_is_coefficient(formula_bits(formula, step->weight));
}

// The view

enum { MOST_ELEMENTS = 4 * TILE_AREA };

typedef struct {
    const Lifter *lifter;
    Tag elements[MOST_ELEMENTS];
    int count;
    Tag neighbour; // the first element of the next factor in its sum; TAG_ZERO for one channel
} Example;

static bool list_elements(Example *example, Tag tag) {
    const Formula *formula = example->lifter->formula;
    LinearStep step;
    if (tag_is_node(tag))
        return linear_step(formula, tag, &step) && !has_weight(formula, &step) &&
               list_elements(example, step.a) && list_elements(example, step.b);
    if (tag_is_dynamic(tag) && example->count < MOST_ELEMENTS)
        example->elements[example->count++] = tag;
    return example->count < MOST_ELEMENTS;
}

static Tag lowest_element(const Example *example) {
    Tag lowest = example->elements[0];
    for (int i = 1; i < example->count; i++)
        lowest = example->elements[i] < lowest ? example->elements[i] : lowest;
    return lowest;
}

// Of the first products with weights, the one whose combination has the most elements.
static bool find_example(const Lifter *lifter, Example *best) {
    enum { MOST_TRIED = 4096, SKIPPED = 37 };
    const Formula *formula = lifter->formula;
    *best = (Example){.lifter = lifter};
    for (size_t i = 0, tried = 0; i < formula->nodes.count && tried < MOST_TRIED; i++) {
        LinearStep step, before;
        Example example, other;
        if (!linear_step(formula, FIRST_NODE + (Tag)i, &step) || !has_weight(formula, &step) ||
            !tag_is_node(step.a))
            continue;
        i += ++tried > MOST_TRIED / 4 ? SKIPPED : 0;
        example.lifter = other.lifter = lifter;
        example.count = other.count = 0;
        bool follows = op_is_product(formula_node_op(formula, step.b)) &&
                       linear_step(formula, step.b, &before) && list_elements(&other, before.a) &&
                       other.count > 0;
        example.neighbour = follows ? lowest_element(&other) : TAG_ZERO;
        if (list_elements(&example, step.a) && example.count > 0 &&
            (follows == (best->neighbour != TAG_ZERO) ? example.count > best->count : follows))
            *best = example;
    }
    return best->count > 0;
}

// A combination lies within a small box of one channel, and its neighbour at the same place in
// another. The maps are as large as that allows.
static double fit_view(void *context, const MapView *view) {
    const Example *example = context;
    MapLocator locator = {.tensors = example->lifter->tensors, .view = view};
    Progression along[2] = {0};
    MapPoint first, point;
    if (view->rank != 2 || !map_locate(&locator, lowest_element(example), &first))
        return DOES_NOT_FIT;
    for (int i = 0; i < example->count; i++) {
        if (!map_locate(&locator, example->elements[i], &point) || point.channel != first.channel ||
            point.batch != first.batch)
            return DOES_NOT_FIT;
        for (int axis = 0; axis < 2; axis++)
            progression_add(&along[axis], point.at[axis]);
    }
    if (example->neighbour &&
        (!map_locate(&locator, example->neighbour, &point) || point.channel == first.channel ||
         point.batch != first.batch || memcmp(point.at, first.at, sizeof point.at) != 0))
        return DOES_NOT_FIT;
    int64_t side = max_of(along[0].high - along[0].low, along[1].high - along[1].low);
    double channels = (double)locator.map_size / locator.area;
    return side >= TILE_SIDE ? DOES_NOT_FIT : view->is_own ? 0 : (double)side + log2(channels);
}

static bool find_view(LinearFormula *linear) {
    Lifter *lifter = linear->lifter;
    Example *example = scratch(lifter, Example, 1);
    if (!find_example(lifter, example))
        return false;
    linear->source = *tensor_of(lifter->tensors, example->elements[0]);
    if (linear->source.is_buffer || type_of_element(lifter, linear->source.first) != TYPE_FLOAT32 ||
        !map_search(lifter, &linear->source, false, fit_view, example, &linear->view))
        return false;
    linear->locator = (MapLocator){.tensors = lifter->tensors, .view = &linear->view};
    if (!map_locator_enter(&linear->locator, linear->source.first, linear->source.size))
        return false;
    linear->channel_count = linear->locator.map_size / linear->locator.area;
    linear->channels = scratch(lifter, Tag, linear->channel_count);
    linear->multiples = scratch(lifter, double, linear->channel_count);
    for (size_t i = 0, block = linear->locator.block; i < linear->channel_count; i++) {
        linear->channels[i] =
            linear->source.first + (Tag)(i / block * block * linear->locator.area + i % block);
        // No multiple is small, or its channel's weights would go unchecked.
        linear->multiples[i] = linear_plane(FIELDS + (int)i, &(MapPoint){0});
        linear->multiples[i] += copysign(1, linear->multiples[i]);
    }
    return linear->channel_count < UINT16_MAX;
}

// The nodes

static uint64_t hash_of_position(const MapPoint *point, uint64_t salt) {
    return hash_mix(
        (uint64_t)point->batch << 40 | (uint64_t)point->at[0] << 20 | (uint64_t)point->at[1], salt);
}

double linear_plane(int field, const MapPoint *point) {
    return (double)(int64_t)hash_of_position(point, (uint64_t)field) * 0x1p-63;
}

Linear linear_of(LinearFormula *linear, Tag tag) {
    const Formula *formula = linear->lifter->formula;
    MapPoint point;
    if (tag_is_node(tag))
        return linear->all[tag - FIRST_NODE];
    if (!tag_is_dynamic(tag))
        return (Linear){.offset = formula_float(formula, tag), .is_linear = true};
    if (tag - linear->source.first >= linear->source.size ||
        !map_locate(&linear->locator, tag, &point))
        return (Linear){0};
    size_t block = linear->locator.block, at = point.channel - linear->source.first;
    size_t channel = at / (block * linear->locator.area) * block + at % block;
    Linear element = {.form = hash_of_position(&point, formula->seed.first) % PRIME,
                      .channel = (uint16_t)(channel + 1),
                      .is_linear = true};
    for (int field = 0; field < FIELDS; field++)
        element.values[field] = linear->multiples[channel] * linear_plane(field, &point);
    return element;
}

Tag linear_filter_of(const LinearFormula *linear, Tag weight) {
    return union_root(linear->layer_parents, weight);
}

// The weight that lies first in memory stands for the others.
static void unite(const Formula *formula, Tag *parents, Tag a, Tag b) {
    a = union_root(parents, a);
    b = union_root(parents, b);
    if (a == b)
        return;
    bool is_later = constant_rank(formula, a) > constant_rank(formula, b);
    parents[is_later ? a : b] = is_later ? b : a;
}

// Whether it goes on with a sum over channels.
static bool continues_row(LinearFormula *linear, const LinearStep *step, LinearStep *before) {
    const Formula *formula = linear->lifter->formula;
    if (!step->weight || !op_is_product(formula_node_op(formula, step->b)) ||
        !linear_step(formula, step->b, before))
        return false;
    Linear own = linear_of(linear, step->a), other = linear_of(linear, before->a);
    return !own.weight && !other.weight && own.channel && other.channel &&
           own.channel != other.channel && own.form == other.form;
}

static Linear describe(LinearFormula *linear, Tag node) {
    Formula *formula = linear->lifter->formula;
    LinearStep step, before;
    if (formula_node_op(formula, node) == EXPR_ELIDED)
        return linear_of(linear, formula_expr(formula, node).c);
    if (!linear_step(formula, node, &step) || types_of(formula, node) != TYPE_FLOAT32)
        return (Linear){0};
    Linear a = linear_of(linear, step.a), b = linear_of(linear, step.b);
    bool is_weighted = has_weight(formula, &step);
    // A second weight is that of the next operator.
    if (!a.is_linear || !b.is_linear || (is_weighted && a.weight))
        return (Linear){0};
    // A constant is a bias, and comes once. Added and taken away again, it rounds.
    if ((a.offset != 0 && b.offset != 0) ||
        ((a.offset != 0 || b.offset != 0) && !is_weighted && !a.weight && !b.weight))
        return (Linear){0};
    if (continues_row(linear, &step, &before))
        unite(formula, linear->row_parents, step.weight, before.weight);
    if (is_weighted) {
        a.weight = step.weight;
        a.form = hash_mix(a.form, formula->seed.first) % PRIME;
    } else if (step.factor != 1) {
        a.form = times(a.form, step.factor);
    }
    if (a.weight && b.weight)
        unite(formula, linear->layer_parents, a.weight, b.weight);
    Linear sum = {.weight = a.weight ? a.weight : b.weight,
                  .offset = (float)(step.factor * a.offset + b.offset),
                  .channel = !tag_is_dynamic(step.a)                             ? b.channel
                             : !tag_is_dynamic(step.b) || a.channel == b.channel ? a.channel
                                                                                 : 0,
                  .is_linear = true,
                  .joins_sums =
                      a.joins_sums || b.joins_sums || (a.weight && b.weight && a.form != b.form)};
    sum.form =
        sum.weight && !sum.joins_sums ? a.weight ? a.form : b.form : (a.form + b.form) % PRIME;
    return sum;
}

// Twice over the products: to number the rows, and to fill them in.
static void list_rows(LinearFormula *linear, size_t constants) {
    const Formula *formula = linear->lifter->formula;
    uint64_t size = 0;
    linear->row_starts = scratch(linear->lifter, uint32_t, constants);
    for (int fills = 0; fills < 2; fills++) {
        linear->rows = scratch(linear->lifter, Tag, linear->row_size = size);
        for (size_t i = 0; i < formula->nodes.count; i++) {
            LinearStep steps[2];
            if (!linear->all[i].is_linear ||
                !op_is_product(formula_node_op(formula, FIRST_NODE + (Tag)i)) ||
                !linear_step(formula, FIRST_NODE + (Tag)i, steps) ||
                !continues_row(linear, steps, steps + 1))
                continue;
            uint32_t *start = &linear->row_starts[union_root(linear->row_parents, steps->weight)];
            if (*start == 0 && !fills && size + linear->channel_count < UINT32_MAX) {
                *start = (uint32_t)size + 1;
                size += linear->channel_count;
            }
            for (int k = 0; fills && *start && k < 2; k++)
                linear->rows[*start - 1 + linear_of(linear, steps[k].a).channel - 1] =
                    steps[k].weight;
        }
    }
}

bool linear_analyse(LinearFormula *linear, RegionNodes *nodes) {
    Lifter *lifter = nodes->lifter;
    *linear = (LinearFormula){.nodes = nodes, .lifter = lifter};
    if (!find_view(linear))
        return false;
    size_t constants = lifter->formula->constants.count * TAG_BLOCK;
    linear->all = scratch(lifter, Linear, nodes->count);
    linear->layer_parents = scratch(lifter, Tag, constants);
    linear->row_parents = scratch(lifter, Tag, constants);
    for (size_t i = 0; i < nodes->count; i++)
        linear->all[i] = describe(linear, FIRST_NODE + (Tag)i);
    list_rows(linear, constants);
    linear_evaluate(linear);
    return true;
}
