// Gathers the filters that slide alike over the same channels into one Conv.
#include "lift/filter_fit.h"

// A view that leaves more of a filter's sums over than this has only found a part of it.
static const double MOST_UNEXPLAINED = 0.6;

// The filters that have one geometry under one view.
typedef struct {
    Contraction *contraction;
    Placing placing, spare_placing;
    const Filter *example;
    MapView view;
    Geometry geometry;
    Window window;
    int64_t crop_start[MAX_SPATIAL_RANK], crop_size[MAX_SPATIAL_RANK];
} Family;

static bool is_pointwise(const Family *family) {
    for (int axis = 0; axis < family->view.rank; axis++)
        if (family->geometry.kernel[axis] != 1 ||
            family->geometry.outputs[axis] != family->view.size[axis])
            return false;
    return true;
}

static bool has_one_position(const Family *family) {
    for (int axis = 0; axis < family->view.rank; axis++)
        if (family->geometry.outputs[axis] != 1 || family->geometry.dilation[axis] != 1)
            return false;
    return true;
}

// Returns how many edges of the map the window never reaches, which a Slice must cut off.
static int make_window(Family *family) {
    const Geometry *geometry = &family->geometry;
    Window *window = &family->window;
    *window = (Window){.rank = family->view.rank};
    int64_t usual_stride = 1;
    for (int axis = 0; axis < window->rank; axis++)
        usual_stride = max_of(usual_stride, geometry->stride[axis]);
    int cuts = 0;
    for (int axis = 0; axis < window->rank; axis++) {
        window->kernel[axis] = geometry->kernel[axis];
        window->dilation[axis] = geometry->dilation[axis];
        window->stride[axis] = geometry->stride[axis] ? geometry->stride[axis] : usual_stride;
        window->pad_begin[axis] = max_of(-geometry->start[axis], 0);
        family->crop_start[axis] = max_of(geometry->start[axis], 0);
        int64_t size = family->view.size[axis] - family->crop_start[axis];
        int64_t excess = window_close(window, axis, size, geometry->outputs[axis]);
        if (excess > 0 && geometry->outputs[axis] == 1) {
            window->stride[axis] = excess + 1;
            excess = 0;
        }
        family->crop_size[axis] = size - excess;
        cuts += (family->crop_start[axis] > 0) + (excess > 0);
    }
    return cuts;
}

static double fit(void *context, const MapView *view) {
    Family *family = context;
    if (!filter_fit(&family->placing, family->example, view, &family->geometry) ||
        family->placing.unexplained > MOST_UNEXPLAINED)
        return DOES_NOT_FIT;
    family->view = *view;
    double doubt = 3.0 * make_window(family) + 100 * family->placing.unexplained;
    // Rows that each go through a dense layer say nothing of a map.
    if (!view->is_own && view->block == CHANNELS_LAST && is_pointwise(family))
        return view->rank == 1 ? doubt : DOES_NOT_FIT;
    return window_oddness(&family->window, view, family->geometry.outputs) + doubt;
}

// Calls `body` with `use` set to the first use of each of the filter's weights.
#define FOR_EACH_WEIGHT(family, filter, use)                                                   \
    for (uint32_t member_ = 0; member_ < (filter)->sum_count; member_++)                       \
        for (uint32_t use = (family)->contraction->sums->starts[(filter)->sums[member_].item]; \
             (use) < (family)->contraction->sums->starts[(filter)->sums[member_].item + 1];    \
             (use)++)                                                                          \
            if ((family)->placing.taps[use].channel != TAG_ZERO)

static int64_t tap_number(const Family *family, uint32_t use) {
    int64_t tap = 0;
    for (int axis = 0; axis < family->view.rank; axis++) {
        int32_t at = family->placing.taps[use].at[axis];
        int32_t dilation = (int32_t)family->geometry.dilation[axis];
        tap = tap * family->geometry.kernel[axis] + (dilation == 1 ? at : at / dilation);
    }
    return tap;
}

// The channels in the order of their weights in memory, which is the source's.
static bool list_channels(const Family *family, const Filter *filter, Tag *channels) {
    Lifter *lifter = family->contraction->lifter;
    Keyed *order = scratch(lifter, Keyed, filter->weight_count);
    int64_t count = 0;
    FOR_EACH_WEIGHT(family, filter, use) {
        Tag weight = family->contraction->sums->products[use].w;
        Tag channel = family->placing.taps[use].channel;
        uint64_t address = formula_address(lifter->formula, weight);
        if (tap_number(family, use) == 0)
            order[count++] = (Keyed){address ? address : channel, channel};
    }
    sort_keyed(lifter, order, (size_t)count);
    for (int64_t i = 0; i < count && count == family->geometry.channels; i++)
        channels[i] = order[i].item;
    return count == family->geometry.channels;
}

// `by_tag` is the group's channels with their numbers, sorted.
static bool place_weights(const Family *family, const Filter *filter, const Keyed *by_tag,
                          Tag *weights) {
    int64_t channels = family->geometry.channels;
    int64_t taps = filter->weight_count / channels;
    int64_t low = 0;
    FOR_EACH_WEIGHT(family, filter, use) {
        Tag channel = family->placing.taps[use].channel;
        // Most often it is the channel of the weight before, or the next one.
        low += by_tag[low].key != channel && low + 1 < channels;
        if (by_tag[low].key != channel)
            low = (int64_t)keyed_search(by_tag, (size_t)channels, channel);
        Tag *slot = &weights[by_tag[low].item * taps + tap_number(family, use)];
        if (by_tag[low].key != channel || *slot != TAG_ZERO)
            return false;
        *slot = family->contraction->sums->products[use].w;
    }
    return true;
}

// The filters of one Conv, group by group.
typedef struct {
    const Keyed *filters; // `item` is the filter's number
    int64_t count, groups;
    Tag *channels, *weights;
} Layer;

static const Filter *filter_at(const Family *family, const Layer *layer, int64_t index) {
    return &family->contraction->filters[layer->filters[index].item];
}

static bool gather_layer(const Family *family, Layer *layer) {
    Lifter *lifter = family->contraction->lifter;
    int64_t channels = family->geometry.channels;
    int64_t group_size = layer->count / layer->groups;
    uint32_t weight_count = family->example->weight_count;
    layer->channels = scratch(lifter, Tag, (size_t)(layer->groups * channels));
    layer->weights = scratch(lifter, Tag, (size_t)layer->count * weight_count);
    Keyed *by_tag = scratch(lifter, Keyed, (size_t)channels);
    for (int64_t i = 0; i < layer->count; i++) {
        if (i % group_size == 0) {
            Tag *group_channels = layer->channels + i / group_size * channels;
            if (!list_channels(family, filter_at(family, layer, i), group_channels))
                return false;
            for (int64_t k = 0; k < channels; k++)
                by_tag[k] = (Keyed){group_channels[k], (uint32_t)k};
            sort_keyed(lifter, by_tag, (size_t)channels);
        }
        if (!place_weights(family, filter_at(family, layer, i), by_tag,
                           layer->weights + i * weight_count))
            return false;
    }
    return true;
}

// How far each position of the cropped map is from the corner of the whole one.
static void list_offsets(const Family *family, MapPoint corner, int64_t area, Tag *offsets) {
    const Tensors *tensors = family->contraction->lifter->tensors;
    Tag first = map_element(tensors, &family->view, corner);
    for (int64_t i = 0; i < area; i++) {
        MapPoint point = corner;
        for (int64_t axis = family->view.rank - 1, rest = i; axis >= 0;
             rest /= family->crop_size[axis--])
            point.at[axis] = (int32_t)(family->crop_start[axis] + rest % family->crop_size[axis]);
        offsets[i] = map_element(tensors, &family->view, point) - first;
    }
}

// With `rows`, the channel is the last axis rather than the second.
static ValueId build_operand(const Family *family, const Layer *layer, bool rows, Shape shape) {
    Lifter *lifter = family->contraction->lifter;
    const MapView *view = &family->view;
    int64_t channels = layer->groups * family->geometry.channels;
    int64_t area = shape_size(&shape) / view->batch / channels;
    Tag *table = scratch(lifter, Tag, (size_t)shape_size(&shape));
    Tag *offsets = scratch(lifter, Tag, (size_t)area);
    uint32_t source = 0;
    for (int64_t map = 0; map < view->batch * channels; map++) {
        MapPoint point = {layer->channels[map % channels], (int32_t)(map / channels), {0}};
        Tag first = map_element(lifter->tensors, view, point);
        if (map == 0 || tensor_number(lifter->tensors, first) != source) {
            source = tensor_number(lifter->tensors, first);
            list_offsets(family, point, area, offsets);
        }
        Tag *entries = table + (rows ? point.batch * area * channels + map % channels : map * area);
        for (int64_t i = 0; i < area; i++)
            entries[rows ? i * channels : i] = first + offsets[i];
    }
    Shape stored = map_stored_shape(view, tensor_of(lifter->tensors, layer->channels[0]));
    return view_build(lifter, table, shape, &stored);
}

// A dense layer on each map of the batch, or on each position of a map whose channels come last.
static ValueId emit_product(const Family *family, const Layer *layer, bool rows) {
    Lifter *lifter = family->contraction->lifter;
    int64_t width = family->example->weight_count;
    Shape shape = SHAPE(family->view.batch * (rows ? map_area(&family->view) : 1), width);
    bool keeps_axes = rows && family->view.is_own;
    if (keeps_axes) {
        shape = map_stored_shape(&family->view, tensor_of(lifter->tensors, layer->channels[0]));
        shape.dims[shape.rank - 1] = width;
    }
    ValueId inputs[2] = {build_operand(family, layer, rows, shape)};
    if (!keeps_axes) {
        inputs[1] = contraction_weights(lifter, layer->weights, SHAPE(layer->count, width), "OI");
        return lifter_node(lifter, OP_GEMM, inputs, 2, NULL);
    }
    Tag *transposed = scratch(lifter, Tag, (size_t)(layer->count * width));
    for (int64_t i = 0; i < layer->count * width; i++)
        transposed[i] = layer->weights[i % layer->count * width + i / layer->count];
    inputs[1] = contraction_weights(lifter, transposed, SHAPE(width, layer->count), "IO");
    return lifter_node(lifter, OP_MATMUL, inputs, 2, NULL);
}

static ValueId emit_conv(const Family *family, const Layer *layer) {
    static const char *const AXES[] = {"OI", "OIW", "OIHW", "OIDHW"};
    Lifter *lifter = family->contraction->lifter;
    const Geometry *geometry = &family->geometry;
    Attributes attributes = {.window = family->window, .group = layer->groups};
    int rank = family->view.rank;
    Shape shape =
        map_shape(family->view.batch, layer->groups * geometry->channels, rank, family->crop_size);
    ValueId inputs[2] = {build_operand(family, layer, false, shape)};
    inputs[1] = contraction_weights(
        lifter, layer->weights, map_shape(layer->count, geometry->channels, rank, geometry->kernel),
        AXES[rank]);
    return lifter_node(lifter, OP_CONV, inputs, 2, &attributes);
}

static void emit(Family *family, Layer layer) {
    Contraction *contraction = family->contraction;
    Lifter *lifter = contraction->lifter;
    ArenaMark mark = arena_mark(&lifter->arena);
    bool rows = layer.groups == 1 && family->view.block == CHANNELS_LAST && is_pointwise(family);
    bool is_whole = layer.groups == 1 && has_one_position(family);
    for (int axis = 0; is_whole && axis < family->view.rank; axis++)
        family->crop_size[axis] = family->geometry.kernel[axis];
    if (gather_layer(family, &layer)) {
        ValueId value =
            rows || is_whole ? emit_product(family, &layer, rows) : emit_conv(family, &layer);
        bool follows_known =
            family->view.is_own && tensor_of(lifter->tensors, layer.channels[0])->shape_is_known;
        Tag first =
            lifter_elements(lifter, value, !is_whole && (follows_known || !is_pointwise(family)));
        int64_t area = shape_size(&graph_value(lifter->graph, value)->shape) / family->view.batch /
                       layer.count;
        for (int64_t i = 0; i < layer.count; i++) {
            Filter *filter = &contraction->filters[layer.filters[i].item];
            filter->is_done = true;
            for (uint32_t m = 0; m < filter->sum_count; m++) {
                uint32_t sum = filter->sums[m].item;
                int64_t position =
                    filter_position(&family->placing, sum, &family->view, &family->geometry);
                int64_t batch = family->placing.origins[sum].batch;
                int64_t index = rows ? (batch * area + position) * layer.count + i
                                     : (batch * layer.count + i) * area + position;
                contraction->results[sum] =
                    position < 0 ? unlifted(UNLIFTED_UNFINISHED) : first + (Tag)index;
            }
        }
    }
    arena_release(&lifter->arena, mark);
}

static uint64_t channel_set_key(const Family *family, const Filter *filter) {
    uint64_t key = 0;
    FOR_EACH_WEIGHT(family, filter, use) {
        key += hash_mix(family->placing.taps[use].channel, 0);
    }
    return key;
}

static uint32_t source_of(const Family *family, uint32_t filter) {
    const Contraction *contraction = family->contraction;
    uint32_t sum = contraction->filters[filter].sums[0].item;
    return tensor_number(contraction->lifter->tensors,
                         contraction->sums->products[contraction->sums->starts[sum]].x);
}

// `members` are keyed by their set of channels. Sets with equally many filters are a Conv's groups.
static void emit_groups(Family *family, Keyed *members, size_t count) {
    Lifter *lifter = family->contraction->lifter;
    sort_keyed(lifter, members, count);
    size_t group_size = keyed_run_end(members, 0, count);
    size_t groups = 0;
    bool is_even = true;
    for (size_t begin = 0, end; begin < count; begin = end) {
        end = keyed_run_end(members, begin, count);
        is_even &= end - begin == group_size;
        groups++;
        for (size_t i = end; i-- > begin;)
            members[i].key = members[begin].item;
    }
    sort_keyed(lifter, members, count);

    // Two such sets in different tensors are more likely two layers.
    if (is_even && family->view.rank > 0 &&
        (groups != 2 ||
         source_of(family, members[0].item) == source_of(family, members[group_size].item))) {
        emit(family,
             (Layer){.filters = members, .count = (int64_t)count, .groups = (int64_t)groups});
        return;
    }
    for (size_t begin = 0, end; begin < count; begin = end) {
        end = keyed_run_end(members, begin, count);
        emit(family,
             (Layer){.filters = members + begin, .count = (int64_t)(end - begin), .groups = 1});
    }
}

// Takes the filters from `first` on that are like it. Those that fit nothing are not tried again.
static void lift_family(Family *family, size_t first, bool *is_tried, Keyed *members) {
    Contraction *contraction = family->contraction;
    const Filter *example = family->example = &contraction->filters[first];
    Tensor tensor = contraction->lifter->tensors->all.items[source_of(family, (uint32_t)first)];
    MapView view;
    bool found = map_search(contraction->lifter, &tensor, false, fit, family, &view) &&
                 fit(family, &view) < DOES_NOT_FIT;
    size_t count = 0;
    size_t open = 0;
    for (size_t i = first; i < contraction->filter_count; i++) {
        const Filter *filter = &contraction->filters[i];
        if (filter->is_done || is_tried[i] || filter->layer != example->layer)
            continue;
        open++;
        if (filter->weight_count != example->weight_count)
            continue;
        Geometry geometry;
        is_tried[i] = found ? filter_fit(&family->placing, filter, &view, &geometry) &&
                                  memcmp(&geometry, &family->geometry, sizeof geometry) == 0
                            : filter->is_dense == example->is_dense;
        if (found && is_tried[i])
            members[count++] = (Keyed){channel_set_key(family, filter), (uint32_t)i};
    }
    // The search for a ConvTranspose must not disturb what the fit has found.
    if (transposed_lift(contraction, &family->spare_placing, example, count < open))
        return;
    if (count > 0)
        emit_groups(family, members, count);
}

void convolution_lift(Contraction *contraction) {
    Lifter *lifter = contraction->lifter;
    Family family = {.contraction = contraction};
    bool *is_tried = scratch(lifter, bool, contraction->filter_count);
    Keyed *members = scratch(lifter, Keyed, contraction->filter_count);
    for (size_t i = 0; i < contraction->filter_count; i++) {
        if (contraction->filters[i].is_done || is_tried[i])
            continue;
        if (!family.placing.taps) {
            family.placing = placing_new(contraction);
            family.spare_placing = placing_new(contraction);
        }
        lift_family(&family, i, is_tried, members);
    }
}
