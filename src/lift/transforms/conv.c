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
    Group *filters;
    Map forms;
    Map positions; // by a result's form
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

// The box, on the map, of the coefficients that are more than rounding.
static void add_support(const Layer *layer, Progression box[2]) {
    size_t channels = layer->linear.channel_count;
    const int32_t *corner = layer->response.corner.at;
    double sizes[TILE_AREA] = {0}, largest = 0;
    for (size_t i = 0; i < TILE_AREA; i++) {
        for (size_t k = 0; k < channels; k++)
            sizes[i] += fabs(layer->response.coefficients[i * channels + k]);
        largest = fmax(largest, sizes[i]);
    }
    for (int i = 0; i < TILE_AREA; i++) {
        if (sizes[i] > ROUNDING * largest) {
            progression_add(&box[0], corner[0] + i / TILE_SIDE);
            progression_add(&box[1], corner[1] + i % TILE_SIDE);
        }
    }
}

static int64_t side_of(const Progression *along) {
    return along->high - along->low + 1;
}

static int64_t area_of(const Progression box[2]) {
    return side_of(&box[0]) * side_of(&box[1]);
}

// Multiplies out the filter's result at the position that `form` stands for, and widens the box.
static bool respond(Layer *layer, Group filter, uint64_t form, Progression box[2]) {
    for (const Keyed *result = filter.items; result < filter.items + filter.count; result++) {
        if (layer->linear.all[result->item].form != form)
            continue;
        if (!linear_response(&layer->linear, &layer->forms, FIRST_NODE + result->item,
                             &layer->response))
            return false;
        add_support(layer, box);
        return true;
    }
    return false;
}

// A result at the edge of the map lacks some taps, and a pruned filter does too. So several
// positions are tried, in a scattered order, each with a few filters.
static bool find_position(Layer *layer, uint64_t *form, Progression box[2]) {
    enum { POSITIONS = 32, FILTERS = 4, STRIDE = 7919 };
    Group first = layer->filters[0];
    int forms = 0;
    for (size_t turn = 0; turn < POSITIONS && turn < first.count; turn++) {
        uint64_t tried = layer->linear.all[first.items[turn * STRIDE % first.count].item].form;
        Progression own[2] = {0};
        bool is_shared = true;
        for (size_t i = 0; is_shared && i < FILTERS && i < layer->filter_count; i++)
            is_shared =
                respond(layer, layer->filters[i * STRIDE % layer->filter_count], tried, own);
        if (is_shared && (forms == 0 || area_of(own) > area_of(box))) {
            *form = tried;
            memcpy(box, own, sizeof own);
        }
        forms = is_shared ? (int)max_of(forms, layer->response.form_count) : forms;
    }
    // A transform takes more products for each result than the kernel has taps, which the results
    // of a tile then share. Anything else is rather two layers in a row.
    return forms >= area_of(box);
}

static void copy_weights(const Layer *layer, const Progression box[2], float *weights) {
    size_t channels = layer->linear.channel_count, taps = (size_t)area_of(box);
    const int32_t *corner = layer->response.corner.at;
    for (int64_t tap = 0; tap < (int64_t)taps; tap++) {
        int64_t row = box[0].low + tap / layer->kernel[1] - corner[0];
        int64_t column = box[1].low + tap % layer->kernel[1] - corner[1];
        const double *own = layer->response.coefficients + (row * TILE_SIDE + column) * channels;
        for (size_t k = 0; k < channels; k++)
            weights[k * taps + (size_t)tap] = (float)own[k];
    }
}

// The kernel is the box of all filters' taps, so it begins again when a filter widens that.
static bool derive_weights(Layer *layer) {
    uint64_t form = 0;
    Progression box[2] = {0};
    if (!find_position(layer, &form, box))
        return false;
    for (size_t number = 0; number < layer->filter_count;) {
        if (!respond(layer, layer->filters[number], form, box))
            return false;
        const int32_t *corner = layer->response.corner.at;
        for (int axis = 0; axis < 2; axis++)
            if (box[axis].low < corner[axis] || box[axis].high >= corner[axis] + TILE_SIDE)
                return false;
        size_t size = layer->linear.channel_count * (size_t)area_of(box);
        if (area_of(box) == layer->kernel[0] * layer->kernel[1]) {
            copy_weights(layer, box, layer->weights + number++ * size);
            continue;
        }
        layer->kernel[0] = side_of(&box[0]);
        layer->kernel[1] = side_of(&box[1]);
        layer->weights = scratch(layer->lifter, float, size * layer->filter_count);
        number = 0;
    }
    return true;
}

// What the filter gives on the made-up maps, wherever it meets them.
typedef struct {
    MapPoint origin;
    double values[FIELDS];
} Expected;

// The positions are all those at which the kernel meets the map.
static MapPoint origin_at(const Layer *layer, int64_t position, size_t filter) {
    int64_t rows = layer->linear.view.size[0] + layer->kernel[0] - 1;
    int64_t columns = layer->linear.view.size[1] + layer->kernel[1] - 1;
    return (MapPoint){(Tag)filter + 1,
                      (int32_t)(position / (rows * columns)),
                      {(int32_t)(position / columns % rows - layer->kernel[0] + 1),
                       (int32_t)(position % columns - layer->kernel[1] + 1)}};
}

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

// A filter's taps on the made-up planes. Returns their size.
static double add_up_channels(const Layer *layer, size_t number, double taps[TILE_AREA]) {
    size_t tap_count = (size_t)(layer->kernel[0] * layer->kernel[1]);
    size_t count = layer->linear.channel_count * tap_count;
    double size = 0;
    memset(taps, 0, TILE_AREA * sizeof *taps);
    for (size_t i = 0; i < count; i++) {
        double term = layer->weights[number * count + i] * layer->linear.multiples[i / tap_count];
        taps[i % tap_count] += term;
        size += term * term;
    }
    return sqrt(size);
}

static double distance_of(const Expected *expected, const Linear *result) {
    return fmax(fabs(expected->values[0] - result->values[0]),
                fabs(expected->values[1] - result->values[1]));
}

// Finds by their values where the results lie whose forms have no position yet. One whose taps
// all fall on the padding could lie anywhere there, and waits for another filter.
static void find_positions(Layer *layer, size_t number) {
    Lifter *lifter = layer->lifter;
    const LinearFormula *linear = &layer->linear;
    Group filter = layer->filters[number];
    const Keyed *result = filter.items, *end = result + filter.count;
    while (result < end && map_find(&layer->positions, linear->all[result->item].form))
        result++;
    double taps[TILE_AREA] = {0}, size = result < end ? add_up_channels(layer, number, taps) : 0;
    if (size == 0)
        return;
    SCRATCH_SCOPE(&lifter->arena);
    int64_t rows = linear->view.size[0] + layer->kernel[0] - 1;
    int64_t columns = linear->view.size[1] + layer->kernel[1] - 1;
    size_t count = (size_t)(linear->view.batch * rows * columns);
    Expected *expected = scratch(lifter, Expected, count);
    Keyed *order = scratch(lifter, Keyed, count);
    for (size_t i = 0; i < count; i++) {
        expected[i].origin = origin_at(layer, (int64_t)i, number);
        expect(layer, taps, &expected[i]);
        order[i] = (Keyed){key_of(expected[i].values[0], size), (uint32_t)i};
    }
    sort_keyed(lifter, order, count);
    for (; result < end; result++) {
        const Linear *own = &linear->all[result->item];
        double bound = ROUNDING * size;
        size_t matches = 0, position = 0;
        for (size_t at = keyed_search(order, count, key_of(own->values[0] - bound, size));
             at < count && order[at].key <= key_of(own->values[0] + bound, size); at++) {
            if (distance_of(&expected[order[at].item], own) <= bound) {
                position = order[at].item;
                matches++;
            }
        }
        MapValue *entry = matches == 1 ? map_insert(&layer->positions, own->form) : NULL;
        if (entry)
            entry->number = position;
    }
}

// Each result must have the value that the Conv has at its form's position.
static void place_results(Layer *layer, size_t number) {
    Group filter = layer->filters[number];
    double taps[TILE_AREA] = {0}, size = add_up_channels(layer, number, taps);
    layer->biases[number] = layer->linear.all[filter.items[0].item].offset;
    for (const Keyed *result = filter.items; result < filter.items + filter.count; result++) {
        const Linear *own = &layer->linear.all[result->item];
        const MapValue *position = map_find(&layer->positions, own->form);
        if (!position || own->offset != layer->biases[number])
            continue;
        Expected expected = {.origin = origin_at(layer, (int64_t)position->number, number)};
        expect(layer, taps, &expected);
        double distance = distance_of(&expected, own);
        if (distance <= ROUNDING * size) {
            layer->origins[result - layer->results] = expected.origin;
            layer->deviation = fmax(layer->deviation, size > 0 ? distance / size : 0);
        }
    }
}

static bool fit_filters(Layer *layer) {
    Lifter *lifter = layer->lifter;
    layer->filters =
        scratch(lifter, Group, keyed_count_groups(lifter, layer->results, layer->result_count));
    FOR_EACH_GROUP (lifter, filter, layer->results, layer->result_count)
        layer->filters[layer->filter_count++] = filter;
    layer->response.coefficients =
        scratch(lifter, double, 2 * layer->linear.channel_count * TILE_AREA);
    if (layer->filter_count == 0 || !derive_weights(layer))
        return false;
    layer->biases = scratch(lifter, float, layer->filter_count);
    layer->origins = scratch(lifter, MapPoint, layer->result_count);
    for (size_t number = 0; number < layer->filter_count; number++)
        find_positions(layer, number);
    for (size_t number = 0; number < layer->filter_count; number++)
        place_results(layer, number);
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
    map_free(&layer.positions);
    if (fits)
        give_results(&layer);
}
