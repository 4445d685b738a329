// A ConvTranspose with a stride uses only some of a kernel's taps for each output, so it looks like
// several small convolutions. Where the program stores their results shows that they interleave.
#include "lift/filter_fit.h"
#include "lift/spread.h"
#include "lift/sum_check.h"

// Each view of the input that may fit needs a search through the views of the output.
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

static bool is_member(const Transposed *layer, const Filter *filter) {
    for (uint32_t m = 0; !filter->is_done && m < filter->sum_count; m++)
        if (is_stored(layer, filter->sums[m].item))
            return true;
    return false;
}

static bool locate_outputs(Transposed *layer, const Filter *filter) {
    const Sums *sums = layer->contraction->sums;
    MapLocator locator = {.view = &layer->output};
    if (!map_locator_enter(&locator, 1, layer->buffer_size))
        return false;
    Tag channel = TAG_ZERO;
    for (uint32_t m = 0; m < filter->sum_count; m++) {
        uint32_t sum = filter->sums[m].item;
        if (!is_stored(layer, sum))
            continue;
        map_locate(&locator, 1 + sums->places[sum].index, &layer->outputs[sum]);
        if (channel && channel != layer->outputs[sum].channel)
            return false;
        channel = layer->outputs[sum].channel;
    }
    return true;
}

// The stride is how far the example's outputs move when its window moves by one.
static bool find_stride(Transposed *layer, int axis) {
    Spread origins = {0};
    Spread outputs = {0};
    for (uint32_t m = 0; m < layer->example->sum_count; m++) {
        uint32_t sum = layer->example->sums[m].item;
        if (!is_stored(layer, sum))
            continue;
        spread_add(&origins, layer->placing->origins[sum].at[axis]);
        spread_add(&outputs, layer->outputs[sum].at[axis]);
    }
    layer->attributes.window.stride[axis] = max_of(outputs.step, 1);
    return spread_count(&origins) == spread_count(&outputs);
}

// Gives each weight its input channel, its output channel in `batch`, and its tap less the pad.
static bool place_weights(Transposed *layer, const Filter *filter, Spread *spreads) {
    const Contraction *contraction = layer->contraction;
    const Sums *sums = contraction->sums;
    MapPoint *taps = layer->placing->taps;
    MapLocator locator = {.tensors = contraction->lifter->tensors, .view = &layer->input};
    for (uint32_t m = 0; m < filter->sum_count; m++)
        for (uint32_t i = sums->starts[filter->sums[m].item];
             i < sums->starts[filter->sums[m].item + 1]; i++)
            taps[i].channel = TAG_ZERO;
    for (uint32_t m = 0; m < filter->sum_count; m++) {
        uint32_t sum = filter->sums[m].item;
        const MapPoint *output = &layer->outputs[sum];
        for (uint32_t i = sums->starts[sum]; is_stored(layer, sum) && i < sums->starts[sum + 1];
             i++) {
            MapPoint tap;
            if (!map_locate(&locator, sums->products[i].x, &tap) || tap.batch != output->batch)
                return false;
            tap.batch = (int32_t)output->channel;
            for (int axis = 0; axis < layer->input.rank; axis++) {
                tap.at[axis] = output->at[axis] -
                               (int32_t)layer->attributes.window.stride[axis] * tap.at[axis];
                spread_add(&spreads[axis], tap.at[axis]);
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

static bool close_axis(Transposed *layer, int axis, const Spread *taps) {
    Window *window = &layer->attributes.window;
    window->kernel[axis] = spread_count(taps);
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
    Spread taps[MAX_SPATIAL_RANK] = {0};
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
    // Where channels come last, some of them can always pass for further taps.
    return window_oddness(window, view, view->size) + 1.5 -
           1.5 / (double)window->stride[view->rank - 1];
}

// Rules out most views at a glance: a step of the window is always the same step in memory.
static bool steps_are_even(Transposed *layer) {
    const Geometry *geometry = &layer->geometry;
    const Place *places = layer->contraction->sums->places;
    const MapPoint *origins = layer->placing->origins;
    int rank = layer->input.rank;
    int64_t corners[MAX_SPATIAL_RANK + 1] = {0}; // one step along each axis, and then none
    for (int checking = 0; checking < 2; checking++) {
        for (uint32_t m = 0; m < layer->example->sum_count; m++) {
            uint32_t sum = layer->example->sums[m].item;
            if (!is_stored(layer, sum) || origins[sum].batch != 0)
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
               ? fit_output(layer, &output) + 0.5 * (view->block != CHANNELS_FIRST)
               : DOES_NOT_FIT;
}

typedef struct {
    Keyed *by_tag; // `item` is the channel's number
    size_t count;
} Channels;

// `weights` are products, keyed by their channel. The numbers follow the weights' order in memory.
static Channels number_channels(const Transposed *layer, Keyed *weights, bool by_weights) {
    Lifter *lifter = layer->contraction->lifter;
    sort_keyed(lifter, weights, layer->weight_count);
    Channels channels = {scratch(lifter, Keyed, layer->weight_count), 0};
    Keyed *order = scratch(lifter, Keyed, layer->weight_count);
    for (size_t begin = 0, end; begin < layer->weight_count; begin = end) {
        end = keyed_run_end(weights, begin, layer->weight_count);
        int64_t rank = INT64_MAX;
        for (size_t i = begin; by_weights && i < end; i++)
            rank = min_of(
                rank, (int64_t)constant_rank(
                          lifter->formula, layer->contraction->sums->products[weights[i].item].w));
        order[channels.count] = (Keyed){(uint64_t)rank, (uint32_t)channels.count};
        channels.by_tag[channels.count++].key = weights[begin].key;
    }
    sort_keyed(lifter, order, channels.count);
    for (size_t i = 0; i < channels.count; i++)
        channels.by_tag[order[i].item].item = (uint32_t)i;
    return channels;
}

static int64_t channel_number(const Channels *channels, Tag channel) {
    return channels->by_tag[keyed_search(channels->by_tag, channels->count, channel)].item;
}

static Keyed *list_weights(const Transposed *layer) {
    const Contraction *contraction = layer->contraction;
    const uint32_t *starts = contraction->sums->starts;
    Keyed *weights = scratch(contraction->lifter, Keyed, layer->weight_count);
    size_t count = 0;
    for (const Filter *filter = contraction->filters;
         filter < contraction->filters + contraction->filter_count; filter++)
        for (uint32_t m = is_member(layer, filter) ? filter->sum_count : 0; m-- > 0;)
            for (uint32_t i = starts[filter->sums[m].item]; i < starts[filter->sums[m].item + 1];
                 i++)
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

static ValueId build_operand(const Transposed *layer, const Channels *channels) {
    Lifter *lifter = layer->contraction->lifter;
    const MapView *view = &layer->input;
    Shape shape = map_shape(view->batch, (int64_t)channels->count, view->rank, view->size);
    int64_t area = map_area(view);
    Tag *table = scratch(lifter, Tag, (size_t)shape_size(&shape));
    for (int64_t i = 0; i < shape_size(&shape); i++) {
        Keyed channel = channels->by_tag[i / area % shape.dims[1]];
        // The position is left flat, in the last axis.
        MapPoint point = {(Tag)channel.key, (int32_t)(i / area / shape.dims[1]), {0}};
        point.at[view->rank - 1] = (int32_t)(i % area);
        table[(point.batch * shape.dims[1] + channel.item) * area + i % area] =
            map_element(lifter->tensors, view, point);
    }
    Shape stored = map_stored_shape(view, tensor_of(lifter->tensors, table[0]));
    return view_build(lifter, table, shape, &stored);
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

static OperandHashes hash_operand(const Transposed *layer, const Channels *inputs) {
    Lifter *lifter = layer->contraction->lifter;
    Tag *channels = scratch(lifter, Tag, inputs->count);
    for (size_t i = 0; i < inputs->count; i++)
        channels[inputs->by_tag[i].item] = (Tag)inputs->by_tag[i].key;
    int64_t groups = layer->attributes.group;
    return operand_hashes_new(lifter, layer->contraction->sums->factors, &layer->input, channels,
                              groups, (int64_t)inputs->count / groups);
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
    ValueId operands[2] = {
        NO_VALUE, build_weights(layer, weights, &inputs, &expected.outputs, expected.weights)};
    if (operands[1] == NO_VALUE)
        return false;
    operands[0] = build_operand(layer, &inputs);
    expected.operand = hash_operand(layer, &inputs);
    expected.first = lifter_elements(
        lifter, lifter_node(lifter, OP_CONV_TRANSPOSE, operands, 2, &layer->attributes), true);
    for (Filter *filter = contraction->filters;
         filter < contraction->filters + contraction->filter_count; filter++) {
        if (!is_member(layer, filter))
            continue;
        filter->is_done = true;
        for (uint32_t m = 0; m < filter->sum_count; m++)
            contraction->results[filter->sums[m].item] =
                result_of(layer, &expected, filter->sums[m].item);
    }
    return true;
}

// A Conv's filter fills a plane of its buffer evenly. Without siblings, nothing else can be meant.
static bool may_interleave(Transposed *layer) {
    const Filter *example = layer->example;
    const Place *places = layer->contraction->sums->places;
    layer->buffer = example->place.buffer;
    layer->buffer_size = example->place.buffer_size;
    Spread indices = {0};
    int64_t stored = 0;
    for (uint32_t m = 0; m < example->sum_count; m++) {
        if (!is_stored(layer, example->sums[m].item))
            continue;
        spread_add(&indices, places[example->sums[m].item].index);
        stored++;
    }
    return layer->buffer_size > 0 &&
           (spread_count(&indices) > stored || (indices.step > 1 && layer->has_siblings));
}

bool transposed_lift(Contraction *contraction, Placing *placing, const Filter *example,
                     bool has_siblings) {
    Lifter *lifter = contraction->lifter;
    const Sums *sums = contraction->sums;
    Transposed layer = {.contraction = contraction,
                        .placing = placing,
                        .example = example,
                        .has_siblings = has_siblings,
                        .searches_left = MAX_SEARCHES};
    if (!may_interleave(&layer))
        return false;
    ArenaMark mark = arena_mark(&lifter->arena);
    layer.outputs = scratch(lifter, MapPoint, sums->count);
    Tensor tensor =
        *tensor_of(lifter->tensors, sums->products[sums->starts[example->sums[0].item]].x);
    MapView view;
    bool is_found = map_search(lifter, &tensor, tensor.shape_is_known, fit_input, &layer, &view);
    layer.searches_left = 1;
    bool is_lifted = is_found && fit_input(&layer, &view) < DOES_NOT_FIT && emit(&layer);
    arena_release(&lifter->arena, mark);
    return is_lifted;
}
