// Lifts a convolution by a linear transform as one Conv. One result of each filter is multiplied
// out, which gives its weights. Each other result must then have the value that the Conv has at
// some position on the made-up maps.
#include <math.h>

#include "expr/transforms.h"
#include "lift/conv_layer.h"
#include "lift/transforms/linear.h"

// What the rounding of the transformed weights may leave, as a share of a filter's size.
static const double ROUNDING = 3e-5;

typedef struct {
    LinearFormula linear;
    Lifter *lifter;
    Keyed *results; // by filter
    size_t result_count, filter_count;
    Map forms;
    Response response;
    int64_t kernel[2];
    float *weights, *biases;
    MapPoint *origins; // by result: where its first tap lies. The channel is its filter, plus one.
    double deviation;
} Layer;

static bool adds_constant(const Formula *formula, Tag node) {
    Expr parts = formula_expr(formula, node);
    return formula_node_op(formula, node) == EXPR_ADD && !tag_is_dynamic(parts.a & parts.b);
}

// A result is as far as the linear part goes, before anything else uses it or the program keeps it.
static void find_results(Layer *layer, const LiveOut *live_out) {
    const Formula *formula = layer->lifter->formula;
    Linear *all = layer->linear.all;
    size_t count = formula->nodes.count;
    FOR_EACH (const Result *, result, &live_out->results)
        if (tag_is_node(*result->tag) && !result->is_leftover)
            all[*result->tag - FIRST_NODE].is_needed = true;
    for (size_t i = count; i-- > 0;) {
        Tag operands[3];
        // A constant that is added last may be another layer's bias, on its way to a residual sum.
        bool goes_on = all[i].is_linear &&
                       (all[i].has_linear_user || !adds_constant(formula, FIRST_NODE + (Tag)i));
        for (int k = all[i].is_needed ? formula_operands(formula, FIRST_NODE + (Tag)i, operands)
                                      : 0;
             k-- > 0;) {
            Linear *operand =
                tag_is_node(operands[k]) ? &all[operands[k] - FIRST_NODE] : &(Linear){0};
            operand->is_needed = true;
            operand->has_linear_user |= goes_on;
            operand->has_other_user |= !goes_on;
        }
    }
    layer->results = scratch(layer->lifter, Keyed, count);
    for (size_t i = 0; i < count; i++) {
        Linear *own = &all[i];
        Tag operands[3];
        for (int k = formula_operands(formula, FIRST_NODE + (Tag)i, operands); k-- > 0;)
            own->follows_result |=
                tag_is_node(operands[k]) && all[operands[k] - FIRST_NODE].follows_result;
        if (own->follows_result || !own->is_linear || !own->is_needed || !own->joins_sums ||
            (own->has_linear_user && !own->has_other_user))
            continue;
        own->follows_result = true;
        layer->results[layer->result_count++] =
            (Keyed){linear_filter_of(&layer->linear, own->weight), (uint32_t)i};
    }
}

// The box of the coefficients that are more than rounding.
static void find_support(const Layer *layer, Progression box[2]) {
    size_t channels = layer->linear.channel_count;
    double sizes[TILE_AREA] = {0}, largest = 0;
    for (size_t i = 0; i < TILE_AREA; i++) {
        for (size_t k = 0; k < channels; k++)
            sizes[i] += fabs(layer->response.coefficients[i * channels + k]);
        largest = fmax(largest, sizes[i]);
    }
    box[0] = box[1] = (Progression){0};
    for (int i = 0; i < TILE_AREA; i++) {
        if (sizes[i] > ROUNDING * largest) {
            progression_add(&box[0], i / TILE_SIDE);
            progression_add(&box[1], i % TILE_SIDE);
        }
    }
}

enum { MOST_TRIED = 48, STRIDE = 7919 };

// Multiplies out one of the filter's results, which are taken in a scattered order.
static bool respond(Layer *layer, Group filter, size_t turn, Progression box[2]) {
    Tag node = FIRST_NODE + filter.items[turn * STRIDE % filter.count].item;
    if (!linear_response(&layer->linear, &layer->forms, node, &layer->response))
        return false;
    find_support(layer, box);
    return true;
}

// A transform takes more products for each result than the kernel has taps, which the results of a
// tile then share. Anything else is rather two layers in a row.
static bool find_kernel(Layer *layer, Group filter) {
    int forms = 0;
    for (size_t turn = 0; turn < MOST_TRIED && turn < filter.count; turn++) {
        Progression box[2];
        if (!respond(layer, filter, turn, box))
            return false;
        for (int axis = 0; axis < 2; axis++)
            layer->kernel[axis] = max_of(layer->kernel[axis], box[axis].high - box[axis].low + 1);
        forms = (int)max_of(forms, layer->response.form_count);
    }
    return forms >= layer->kernel[0] * layer->kernel[1];
}

// A result at the edge of the map lacks some taps, so another is tried. `turn` has done before.
static bool derive_weights(Layer *layer, Group filter, size_t *turn, float *weights) {
    size_t channels = layer->linear.channel_count;
    int64_t height = layer->kernel[0], width = layer->kernel[1];
    for (size_t tried = 0; tried < MOST_TRIED; tried++, ++*turn) {
        Progression box[2];
        if (!respond(layer, filter, *turn, box))
            return false;
        if (box[0].high - box[0].low + 1 != height || box[1].high - box[1].low + 1 != width)
            continue;
        for (int64_t tap = 0; tap < height * width; tap++) {
            int64_t at = (box[0].low + tap / width) * TILE_SIDE + box[1].low + tap % width;
            for (size_t k = 0; k < channels; k++)
                weights[k * (size_t)(height * width) + (size_t)tap] =
                    (float)layer->response.coefficients[(size_t)at * channels + k];
        }
        return true;
    }
    return false;
}

// What the filter gives on the made-up maps, wherever it meets them.
typedef struct {
    MapPoint origin;
    double values[FIELDS];
} Expected;

static uint64_t key_of(double value, double size) {
    return (uint64_t)(fmin(fmax(value / size, -0x1p20), 0x1p20) * 0x1p30 + 0x1p51);
}

static void expect(const Layer *layer, const double *taps, Expected *expected) {
    const MapView *view = &layer->linear.view;
    for (int64_t tap = 0; tap < layer->kernel[0] * layer->kernel[1]; tap++) {
        MapPoint point = expected->origin;
        point.at[0] += (int32_t)(tap / layer->kernel[1]);
        point.at[1] += (int32_t)(tap % layer->kernel[1]);
        bool is_on_map = point.at[0] >= 0 && point.at[0] < view->size[0] && point.at[1] >= 0 &&
                         point.at[1] < view->size[1];
        for (int field = 0; is_on_map && field < FIELDS; field++)
            expected->values[field] += taps[tap] * linear_plane(field, &point);
    }
}

static void place_results(Layer *layer, Group filter, size_t number, const float *weights) {
    Lifter *lifter = layer->lifter;
    const LinearFormula *linear = &layer->linear;
    SCRATCH_SCOPE(&lifter->arena);
    size_t tap_count = (size_t)(layer->kernel[0] * layer->kernel[1]);
    double taps[TILE_AREA] = {0}, size = 0;
    for (size_t i = 0; i < linear->channel_count * tap_count; i++) {
        double term = weights[i] * linear->multiples[i / tap_count];
        taps[i % tap_count] += term;
        size += term * term;
    }
    size = sqrt(size);
    int64_t rows = linear->view.size[0] + layer->kernel[0] - 1;
    int64_t columns = linear->view.size[1] + layer->kernel[1] - 1;
    size_t count = (size_t)(linear->view.batch * rows * columns);
    Expected *expected = scratch(lifter, Expected, count);
    Keyed *order = scratch(lifter, Keyed, count);
    for (int64_t i = 0; i < (int64_t)count; i++) {
        expected[i].origin = (MapPoint){(Tag)number + 1,
                                        (int32_t)(i / (rows * columns)),
                                        {(int32_t)(i / columns % rows - layer->kernel[0] + 1),
                                         (int32_t)(i % columns - layer->kernel[1] + 1)}};
        expect(layer, taps, &expected[i]);
        order[i] = (Keyed){key_of(expected[i].values[0], size), (uint32_t)i};
    }
    sort_keyed(lifter, order, count);
    for (const Keyed *result = filter.items; result < filter.items + filter.count; result++) {
        const Linear *own = &linear->all[result->item];
        double nearest = ROUNDING * size;
        MapPoint *origin = &layer->origins[result - layer->results];
        for (size_t at = keyed_search(order, count, key_of(own->values[0] - nearest, size));
             own->offset == layer->biases[number] && at < count &&
             order[at].key <= key_of(own->values[0] + ROUNDING * size, size);
             at++) {
            const Expected *other = &expected[order[at].item];
            double distance = fmax(fabs(other->values[0] - own->values[0]),
                                   fabs(other->values[1] - own->values[1]));
            if (distance <= nearest) {
                nearest = distance;
                *origin = other->origin;
            }
        }
        layer->deviation = fmax(layer->deviation, origin->channel ? nearest / size : 0);
    }
}

static bool fit_filters(Layer *layer) {
    Lifter *lifter = layer->lifter;
    size_t channels = layer->linear.channel_count;
    layer->filter_count = keyed_count_groups(lifter, layer->results, layer->result_count);
    layer->response.coefficients = scratch(lifter, double, 2 * channels * TILE_AREA);
    if (layer->filter_count == 0 ||
        !find_kernel(layer, group_first(lifter, layer->results, layer->result_count)))
        return false;
    size_t filter_size = channels * (size_t)(layer->kernel[0] * layer->kernel[1]);
    layer->weights = scratch(lifter, float, layer->filter_count *filter_size);
    layer->biases = scratch(lifter, float, layer->filter_count);
    layer->origins = scratch(lifter, MapPoint, layer->result_count);
    size_t number = 0, turn = 0;
    FOR_EACH_GROUP (lifter, filter, layer->results, layer->result_count) {
        float *weights = layer->weights + number * filter_size;
        if (!derive_weights(layer, filter, &turn, weights))
            return false;
        layer->biases[number] = layer->linear.all[filter.items[0].item].offset;
        place_results(layer, filter, number++, weights);
    }
    return true;
}

// The filters are in the order in which their weights lie in memory.
static void order_filters(Layer *layer) {
    for (size_t i = 0; i < layer->result_count; i++)
        layer->results[i].key = constant_rank(layer->lifter->formula, (Tag)layer->results[i].key);
}

static ValueId add_constant(Lifter *lifter, const float *numbers, Shape shape) {
    ValueId id;
    memcpy(lifter_constant(lifter, TYPE_FLOAT32, shape, &id)->data, numbers,
           (size_t)shape_size(&shape) * sizeof *numbers);
    return id;
}

static Tag add_conv(const Layer *layer, const Sliding *sliding) {
    Lifter *lifter = layer->lifter;
    const MapView *view = &sliding->view;
    int64_t channels = (int64_t)layer->linear.channel_count, filters = (int64_t)layer->filter_count;
    const Tag *table = map_table(lifter, view, layer->linear.channels, channels,
                                 sliding->crop_start, sliding->crop_size);
    ValueId x =
        map_build(lifter, view, table, map_shape(view->batch, channels, 2, sliding->crop_size));
    ValueId weights =
        add_constant(lifter, layer->weights, map_shape(filters, channels, 2, layer->kernel));
    Value *derived = graph_value(lifter->graph, weights);
    snprintf(derived->layout, sizeof derived->layout, "derived");
    Attributes attributes = {
        .window = sliding->window, .group = 1, .deviation = (float)fmax(layer->deviation, 0x1p-24)};
    ValueId value = lifter_add(lifter, OP_CONV, &attributes, x, weights);
    bool has_bias = false;
    for (int64_t i = 0; i < filters; i++)
        has_bias |= layer->biases[i] != 0;
    if (has_bias)
        value = lifter_add(lifter, OP_ADD, NULL, value,
                           add_constant(lifter, layer->biases, SHAPE(1, filters, 1, 1)));
    return lifter_elements(lifter, value, true);
}

// A last tile may hang over the edge, and some of what it computes there may still lie in memory.
// The output has the rows and columns that most filters have.
static void find_extent(const Layer *layer, int axis, Geometry *geometry) {
    int64_t first = 1 - layer->kernel[axis], count = layer->linear.view.size[axis] - first;
    size_t *results = scratch(layer->lifter, size_t, (size_t)count), most = 0;
    for (const MapPoint *origin = layer->origins; origin < layer->origins + layer->result_count;
         origin++)
        if (origin->channel)
            most = (size_t)max_of((int64_t)most, (int64_t)++results[origin->at[axis] - first]);
    Progression origins = {0};
    for (int64_t i = 0; i < count; i++)
        if (2 * results[i] > most)
            progression_add(&origins, first + i);
    geometry->kernel[axis] = layer->kernel[axis];
    geometry->dilation[axis] = 1;
    geometry->start[axis] = origins.low;
    geometry->stride[axis] = max_of(origins.step, 1);
    geometry->outputs[axis] = progression_count(&origins);
}

// -1 if it is no output.
static int64_t index_of(const Layer *layer, const Geometry *geometry, const MapPoint *origin) {
    int64_t index = origin->batch * (int64_t)layer->filter_count + origin->channel - 1;
    for (int axis = 0; axis < 2; axis++) {
        int64_t distance = origin->at[axis] - geometry->start[axis];
        if (!origin->channel || distance < 0 || distance % geometry->stride[axis] != 0 ||
            distance / geometry->stride[axis] >= geometry->outputs[axis])
            return -1;
        index = index * geometry->outputs[axis] + distance / geometry->stride[axis];
    }
    return index;
}

static void give_results(Layer *layer) {
    RegionNodes *nodes = layer->linear.nodes;
    Sliding sliding = {layer->lifter, layer->linear.view,
                       .geometry.channels = (int64_t)layer->linear.channel_count};
    for (int axis = 0; axis < 2; axis++)
        find_extent(layer, axis, &sliding.geometry);
    (void)sliding_penalty(&sliding, 0);
    Tag first = add_conv(layer, &sliding);
    // The steps on the way are scratch, which would take long to lift and explain nothing.
    for (size_t i = 0; i < nodes->count; i++) {
        const Linear *own = &layer->linear.all[i];
        if (own->is_linear && !own->follows_result && !own->has_other_user) {
            nodes->states[i] = unlifted(UNLIFTED_TRANSFORM);
            nodes->flags[i] |= NODE_IS_OPERAND;
        }
    }
    for (size_t i = 0; i < layer->result_count; i++) {
        int64_t index = index_of(layer, &sliding.geometry, &layer->origins[i]);
        nodes->states[layer->results[i].item] =
            index < 0 ? unlifted(UNLIFTED_TRANSFORM) : first + (Tag)index;
        nodes->flags[layer->results[i].item] |= NODE_IS_OPERAND;
    }
}

void transforms_lift(RegionNodes *nodes, const LiveOut *live_out) {
    Lifter *lifter = nodes->lifter;
    if (transform_stage(lifter->formula) != TRANSFORM_FINISHED)
        return;
    SCRATCH_SCOPE(&lifter->arena);
    Layer layer = {.lifter = lifter};
    if (!linear_analyse(&layer.linear, nodes))
        return;
    find_results(&layer, live_out);
    order_filters(&layer);
    bool fits = fit_filters(&layer);
    map_free(&layer.forms);
    if (fits)
        give_results(&layer);
}
