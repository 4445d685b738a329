// A ConvTranspose with a stride uses only some of a kernel's taps for each output, so it looks like
// several small convolutions. Where the program stores their results shows that they interleave.
#include "lift/filter_fit.h"
#include "lift/sum_check.h"

// Each view of the input that may fit needs a search through the views of the output, so only the
// first few are tried.
enum { MAX_SEARCHES = 16 };

typedef struct {
    Contraction *contraction;
    Placing *placing; // of the example; its taps then serve for all the weights
    const Filter *example;
    bool has_siblings;
    uint32_t buffer, buffer_size;
    MapView input, output;
    Geometry geometry;               // of the example, as a Conv
    int64_t steps[MAX_SPATIAL_RANK]; // in the buffer, from one of its outputs to the next
    int searches_left;
    Attributes attributes;
    MapPoint *outputs;     // by sum
    uint32_t weight_count; // of all the filters
} Transposed;

static bool is_stored(const Transposed *layer, uint32_t sum) {
    return layer->contraction->sums->places[sum].buffer == layer->buffer;
}

#define FOR_EACH_STORED_SUM(layer, filter, sum) \
    FOR_EACH_SUM (filter, sum)                  \
        if (is_stored(layer, sum))

static bool is_member(const Transposed *layer, const Filter *filter) {
    FOR_EACH_STORED_SUM (layer, filter, sum)
        return !filter->is_done;
    return false;
}

static bool locate_outputs(Transposed *layer, const Filter *filter) {
    const Sums *sums = layer->contraction->sums;
    MapLocator locator = {.view = &layer->output};
    if (!map_locator_enter(&locator, 1, layer->buffer_size))
        return false;
    Tag channel = TAG_ZERO;
    FOR_EACH_STORED_SUM (layer, filter, sum) {
        map_locate(&locator, 1 + sums->places[sum].index, &layer->outputs[sum]);
        if (channel && channel != layer->outputs[sum].channel)
            return false;
        channel = layer->outputs[sum].channel;
    }
    return true;
}

// The stride is how far the example's outputs move when its window moves by one.
static bool find_stride(Transposed *layer, int axis) {
    Progression origins = {0};
    Progression outputs = {0};
    FOR_EACH_STORED_SUM (layer, layer->example, sum) {
        progression_add(&origins, layer->placing->origins[sum].at[axis]);
        progression_add(&outputs, layer->outputs[sum].at[axis]);
    }
    layer->attributes.window.stride[axis] = max_of(outputs.step, 1);
    return progression_count(&origins) == progression_count(&outputs);
}

// Gives each weight its input channel, its output channel in `batch`, and its tap less the pad.
static bool place_weights(Transposed *layer, const Filter *filter, Progression *along) {
    const Contraction *contraction = layer->contraction;
    const Sums *sums = contraction->sums;
    MapPoint *taps = layer->placing->taps;
    MapLocator locator = {.tensors = contraction->lifter->tensors, .view = &layer->input};
    FOR_EACH_SUM (filter, sum)
        FOR_EACH_PRODUCT (sums, sum, i)
            taps[i].channel = TAG_ZERO;
    FOR_EACH_STORED_SUM (layer, filter, sum) {
        const MapPoint *output = &layer->outputs[sum];
        FOR_EACH_PRODUCT (sums, sum, i) {
            MapPoint tap;
            if (!map_locate(&locator, sums->products[i].x, &tap) || tap.batch != output->batch)
                return false;
            tap.batch = (int32_t)output->channel;
            for (int axis = 0; axis < layer->input.rank; axis++) {
                tap.at[axis] = output->at[axis] -
                               (int32_t)layer->attributes.window.stride[axis] * tap.at[axis];
                progression_add(&along[axis], tap.at[axis]);
            }
            MapPoint *known = &taps[first_use_of(contraction, i)];
            if (known->channel != TAG_ZERO && memcmp(known, &tap, sizeof tap) != 0)
                return false;
            layer->weight_count += known->channel == TAG_ZERO;
            *known = tap;
        }
    }
    return true;
}

static bool close_axis(Transposed *layer, int axis, const Progression *taps) {
    Window *window = &layer->attributes.window;
    window->kernel[axis] = progression_count(taps);
    window->dilation[axis] = max_of(taps->step, 1);
    int64_t pad = window->pad_begin[axis] = -taps->low;
    int64_t cut = window->stride[axis] * (layer->input.size[axis] - 1) + taps->high + 1 -
                  layer->output.size[axis];
    window->pad_end[axis] = cut <= pad && pad - cut < window->stride[axis] ? pad : cut;
    layer->attributes.output_padding[axis] = window->pad_end[axis] - cut;
    return pad >= 0 && window->pad_end[axis] >= 0;
}

// A Conv whose channels are stored inside one of its spatial axes fits too, with them as a stride.
static bool is_plain_conv(const Window *window) {
    bool slides_alike = true;
    bool is_square = window->rank > 1 && window->stride[0] > 1;
    for (int axis = 0; axis < window->rank; axis++) {
        slides_alike &= window->kernel[axis] % window->stride[axis] == 0 &&
                        window->pad_begin[axis] % window->stride[axis] == 0;
        is_square &= window->stride[axis] == window->stride[0];
    }
    return slides_alike && !is_square;
}

// Whether the example's outputs span the view, a stride apart.
static bool suits_steps(const Transposed *layer, const MapView *view) {
    int64_t unit = view->block == CHANNELS_LAST ? layer->buffer_size / view->batch / map_area(view)
                                                : view->block;
    for (int axis = view->rank - 1; axis >= 0; unit *= view->size[axis--]) {
        int64_t outputs = layer->geometry.outputs[axis];
        int64_t stride = layer->steps[axis] / unit;
        if (outputs > 1 &&
            (layer->steps[axis] % unit != 0 || view->size[axis] <= (outputs - 1) * stride ||
             view->size[axis] >= (outputs + 1) * stride))
            return false;
    }
    return true;
}

static double fit_output(void *context, const MapView *view) {
    Transposed *layer = context;
    const Contraction *contraction = layer->contraction;
    if (view->rank != layer->input.rank || view->batch != layer->input.batch ||
        !suits_steps(layer, view))
        return DOES_NOT_FIT;
    layer->output = *view;
    layer->attributes = (Attributes){.window.rank = view->rank};
    layer->weight_count = 0;
    bool fits = locate_outputs(layer, layer->example);
    for (int axis = 0; fits && axis < view->rank; axis++)
        fits = find_stride(layer, axis);
    Progression taps[MAX_SPATIAL_RANK] = {0};
    for (size_t i = 0; fits && i < contraction->filter_count; i++) {
        const Filter *filter = &contraction->filters[i];
        fits = !is_member(layer, filter) ||
               (locate_outputs(layer, filter) && place_weights(layer, filter, taps));
    }
    const Window *window = &layer->attributes.window;
    int64_t volume = layer->buffer_size / view->batch / map_area(view);
    for (int axis = 0; fits && axis < view->rank; axis++) {
        fits = close_axis(layer, axis, &taps[axis]);
        volume *= window->kernel[axis];
    }
    if (!fits || layer->weight_count % volume != 0 || is_plain_conv(window))
        return DOES_NOT_FIT;
    // Where channels come last, some of them can always pass for further taps. So a larger stride
    // along the last axis costs more, though always less than PENALTY_FOR_UNEVEN.
    const double penalty_for_stride = 1.5;
    return window_penalty(window, view, view->size) + penalty_for_stride -
           penalty_for_stride / (double)window->stride[view->rank - 1];
}

// Rules out most views at a glance: a step of the window is always the same step in memory.
static bool steps_are_even(Transposed *layer) {
    const Geometry *geometry = &layer->geometry;
    const Place *places = layer->contraction->sums->places;
    const MapPoint *origins = layer->placing->origins;
    int rank = layer->input.rank;
    int64_t corners[MAX_SPATIAL_RANK + 1] = {0}; // one step along each axis, and then none
    for (int checking = 0; checking < 2; checking++) {
        FOR_EACH_STORED_SUM (layer, layer->example, sum) {
            if (origins[sum].batch != 0)
                continue;
            int64_t expected = corners[rank];
            int64_t distance = 0;
            int along = rank;
            for (int axis = 0; axis < rank; axis++) {
                int64_t steps = origins[sum].at[axis] - geometry->start[axis];
                expected += steps * (corners[axis] - corners[rank]);
                distance += llabs(steps);
                along = steps ? axis : along;
            }
            if (checking && expected != places[sum].index)
                return false;
            if (distance <= 1)
                corners[along] = places[sum].index;
        }
    }
    // Unless the rows leave room for others, only a sibling can lie between the outputs.
    bool has_gaps = false;
    for (int axis = rank - 1; axis >= 0; axis--) {
        layer->steps[axis] = corners[axis] - corners[rank];
        has_gaps |= axis + 1 < rank &&
                    layer->steps[axis] > geometry->outputs[axis + 1] * layer->steps[axis + 1];
    }
    return has_gaps || layer->has_siblings;
}

static double fit_input(void *context, const MapView *view) {
    Transposed *layer = context;
    layer->input = *view;
    if (view->rank == 0 || layer->searches_left == 0 ||
        !filter_fit(layer->placing, layer->example, view, &layer->geometry) ||
        !steps_are_even(layer))
        return DOES_NOT_FIT;
    layer->searches_left--;
    Tensor buffer = {.is_buffer = true, .size = layer->buffer_size};
    MapView output;
    return map_search(layer->contraction->lifter, &buffer, false, fit_output, layer, &output)
               ? fit_output(layer, &output) + PENALTY_FOR_LAYOUT * (view->block != CHANNELS_FIRST)
               : DOES_NOT_FIT;
}

typedef struct {
    Keyed *by_tag; // `item` is the channel's number
    Tag *by_number;
    size_t count;
} Channels;

// `weights` are products, keyed by their channel. The numbers follow the weights' order in memory.
static Channels number_channels(const Transposed *layer, Keyed *weights, bool by_weights) {
    Lifter *lifter = layer->contraction->lifter;
    const Product *products = layer->contraction->sums->products;
    Channels channels = {scratch(lifter, Keyed, layer->weight_count),
                         scratch(lifter, Tag, layer->weight_count), 0};
    FOR_EACH_GROUP (lifter, group, weights, layer->weight_count) {
        int64_t rank = INT64_MAX;
        for (size_t i = 0; by_weights && i < group.count; i++)
            rank = min_of(rank,
                          (int64_t)constant_rank(lifter->formula, products[group.items[i].item].w));
        channels.by_tag[channels.count++] = (Keyed){(uint64_t)rank, (Tag)group.items[0].key};
    }
    sort_keyed(lifter, channels.by_tag, channels.count);
    for (uint32_t i = 0; i < channels.count; i++)
        channels.by_tag[i] = (Keyed){channels.by_number[i] = channels.by_tag[i].item, i};
    sort_keyed(lifter, channels.by_tag, channels.count);
    return channels;
}

static int64_t channel_number(const Channels *channels, Tag channel) {
    return channels->by_tag[keyed_search(channels->by_tag, channels->count, channel)].item;
}

static Keyed *list_weights(const Transposed *layer) {
    const Contraction *contraction = layer->contraction;
    Keyed *weights = scratch(contraction->lifter, Keyed, layer->weight_count);
    size_t count = 0;
    for (size_t k = 0; k < contraction->filter_count; k++)
        if (is_member(layer, &contraction->filters[k]))
            FOR_EACH_SUM (&contraction->filters[k], sum)
                FOR_EACH_PRODUCT (contraction->sums, sum, i)
                    if (layer->placing->taps[i].channel != TAG_ZERO)
                        weights[count++] = (Keyed){layer->placing->taps[i].channel, i};
    return weights;
}

// NO_VALUE unless each tap of each pair of channels in a group has one weight. `hashes` gets
// theirs, by output channel, tap and input channel.
static ValueId build_weights(Transposed *layer, const Keyed *weights, const Channels *inputs,
                             const Channels *outputs, uint32_t *hashes) {
    static const char *const AXES[] = {"IO", "IOW", "IOHW", "IODHW"};
    Lifter *lifter = layer->contraction->lifter;
    const Window *window = &layer->attributes.window;
    Shape shape = map_shape((int64_t)inputs->count, 1, window->rank, window->kernel);
    int64_t width = shape.dims[1] = layer->weight_count / shape_size(&shape);
    if (width == 0 || shape_size(&shape) != layer->weight_count ||
        (int64_t)outputs->count % width != 0)
        return NO_VALUE;
    int64_t groups = layer->attributes.group = (int64_t)outputs->count / width;
    if (shape.dims[0] % groups != 0)
        return NO_VALUE;
    int64_t depth = shape.dims[0] / groups;
    int64_t taps = shape_span(&shape, 2, shape.rank);
    Tag *table = scratch(lifter, Tag, layer->weight_count);
    for (uint32_t i = 0; i < layer->weight_count; i++) {
        const MapPoint *tap = &layer->placing->taps[weights[i].item];
        int64_t input = channel_number(inputs, tap->channel);
        int64_t output = channel_number(outputs, (Tag)tap->batch);
        int64_t slot = input * width + output % width;
        for (int axis = 0; axis < window->rank; axis++)
            slot = slot * window->kernel[axis] +
                   (tap->at[axis] + window->pad_begin[axis]) / window->dilation[axis];
        if (table[slot] != TAG_ZERO || input / depth != output / width)
            return NO_VALUE;
        table[slot] = layer->contraction->sums->products[weights[i].item].w;
        hashes[(output * taps + slot % taps) * depth + input % depth] =
            DIGEST_OF_TAG(lifter->formula->seed, table[slot]);
    }
    return contraction_weights(lifter, table, shape, AXES[window->rank]);
}

// The taps that bring something to an output at `at`. They are evenly spaced.
static Reach reach_back(const Transposed *layer, int axis, int64_t at) {
    const Window *window = &layer->attributes.window;
    int64_t stride = window->stride[axis];
    int64_t common = gcd_of(stride, window->dilation[axis]);
    Reach reach = {.kernel = window->kernel[axis],
                   .tap_step = stride / common,
                   .at_step = -window->dilation[axis] / common};
    for (int64_t k = window->kernel[axis]; k-- > 0;) {
        int64_t from = at + window->pad_begin[axis] - k * window->dilation[axis];
        if (from < 0 || from % stride != 0 || from / stride >= layer->input.size[axis])
            continue;
        reach.count++;
        reach.tap = k;
        reach.at = from / stride;
    }
    return reach;
}

// What the layer's sums are compared with.
typedef struct {
    Channels outputs;
    OperandHashes operand;
    uint32_t *weights; // hashes, by output channel, tap and input channel
    Tag first;         // of the results
} Expected;

static Tag result_of(const Transposed *layer, const Expected *expected, uint32_t sum) {
    const Contraction *contraction = layer->contraction;
    if (!is_stored(layer, sum))
        return unlifted(UNLIFTED_UNFINISHED);
    const MapPoint *output = &layer->outputs[sum];
    int64_t filters = (int64_t)expected->outputs.count;
    int64_t filter = channel_number(&expected->outputs, output->channel);
    int64_t index = output->batch * filters + filter;
    int64_t products = expected->operand.channels;
    Reach reach[MAX_SPATIAL_RANK];
    for (int axis = 0; axis < layer->input.rank; axis++) {
        reach[axis] = reach_back(layer, axis, output->at[axis]);
        products *= reach[axis].count;
        index = index * layer->output.size[axis] + output->at[axis];
    }
    if (products != contraction->sums->totals[sum])
        return unlifted(UNLIFTED_UNFINISHED);
    uint32_t digest = window_digest(&expected->operand, output->batch,
                                    filter / (filters / layer->attributes.group), reach,
                                    expected->weights + filter * (layer->weight_count / filters));
    return digest == sum_digest(contraction->lifter, contraction->sums, sum)
               ? expected->first + (Tag)index
               : unlifted(UNLIFTED_STRAY);
}

static bool emit(Transposed *layer) {
    Contraction *contraction = layer->contraction;
    Lifter *lifter = contraction->lifter;
    Keyed *weights = list_weights(layer);
    Channels inputs = number_channels(layer, weights, true);
    for (uint32_t i = 0; i < layer->weight_count; i++)
        weights[i].key = (Tag)layer->placing->taps[weights[i].item].batch;
    Expected expected = {.outputs = number_channels(layer, weights, false),
                         .weights = scratch(lifter, uint32_t, layer->weight_count)};
    ValueId kernel = build_weights(layer, weights, &inputs, &expected.outputs, expected.weights);
    if (kernel == NO_VALUE)
        return false;
    const MapView *view = &layer->input;
    int64_t count = (int64_t)inputs.count, groups = layer->attributes.group;
    ValueId x = map_build_channels(lifter, view, inputs.by_number, count);
    expected.operand = operand_hashes_new(lifter, contraction->sums->factors, view,
                                          inputs.by_number, groups, count / groups);
    expected.first = lifter_elements(
        lifter, lifter_add(lifter, OP_CONV_TRANSPOSE, &layer->attributes, x, kernel), true);
    for (size_t k = 0; k < contraction->filter_count; k++) {
        if (!is_member(layer, &contraction->filters[k]))
            continue;
        contraction->filters[k].is_done = true;
        FOR_EACH_SUM (&contraction->filters[k], sum)
            contraction->results[sum] = result_of(layer, &expected, sum);
    }
    return true;
}

// A Conv's filter fills a plane of its buffer evenly. Without siblings, nothing else can be meant.
static bool may_interleave(Transposed *layer) {
    const Filter *example = layer->example;
    const Place *places = layer->contraction->sums->places;
    layer->buffer = example->place.buffer;
    layer->buffer_size = example->place.buffer_size;
    Progression indices = {0};
    int64_t stored = 0;
    FOR_EACH_STORED_SUM (layer, example, sum) {
        progression_add(&indices, places[sum].index);
        stored++;
    }
    return layer->buffer_size > 0 &&
           (progression_count(&indices) > stored || (indices.step > 1 && layer->has_siblings));
}

bool transposed_lift(Contraction *contraction, Placing *placing, const Filter *example,
                     bool has_siblings) {
    Lifter *lifter = contraction->lifter;
    Transposed layer = {contraction, placing, example, has_siblings, .searches_left = MAX_SEARCHES};
    if (!may_interleave(&layer))
        return false;
    SCRATCH_SCOPE(&lifter->arena);
    layer.outputs = scratch(lifter, MapPoint, contraction->sums->count);
    Tensor tensor = *filter_source(contraction, example);
    MapView view;
    bool is_found = map_search(lifter, &tensor, tensor.shape_is_known, fit_input, &layer, &view);
    layer.searches_left = 1;
    return is_found && fit_input(&layer, &view) < DOES_NOT_FIT && emit(&layer);
}
