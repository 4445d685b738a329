#include "lift/conv_layer.h"

static bool is_pointwise(const Sliding *sliding) {
    for (int axis = 0; axis < sliding->view.rank; axis++)
        if (sliding->geometry.kernel[axis] != 1 ||
            sliding->geometry.outputs[axis] != sliding->view.size[axis])
            return false;
    return true;
}

static bool has_one_position(const Sliding *sliding) {
    for (int axis = 0; axis < sliding->view.rank; axis++)
        if (sliding->geometry.outputs[axis] != 1 || sliding->geometry.dilation[axis] != 1)
            return false;
    return true;
}

// Returns how many edges of the map the window never reaches, which a Slice must cut off.
static int make_window(Sliding *sliding) {
    const Geometry *geometry = &sliding->geometry;
    Window *window = &sliding->window;
    *window = (Window){.rank = sliding->view.rank};
    int64_t usual_stride = 1;
    for (int axis = 0; axis < window->rank; axis++)
        usual_stride = max_of(usual_stride, geometry->stride[axis]);
    int cuts = 0;
    for (int axis = 0; axis < window->rank; axis++) {
        window->kernel[axis] = geometry->kernel[axis];
        window->dilation[axis] = geometry->dilation[axis];
        window->stride[axis] = geometry->stride[axis] ? geometry->stride[axis] : usual_stride;
        window->pad_begin[axis] = max_of(-geometry->start[axis], 0);
        sliding->crop_start[axis] = max_of(geometry->start[axis], 0);
        int64_t size = sliding->view.size[axis] - sliding->crop_start[axis];
        int64_t excess = window_close(window, axis, size, geometry->outputs[axis]);
        if (excess > 0 && geometry->outputs[axis] == 1) {
            window->stride[axis] = excess + 1;
            excess = 0;
        }
        sliding->crop_size[axis] = size - excess;
        cuts += (sliding->crop_start[axis] > 0) + (excess > 0);
    }
    return cuts;
}

double sliding_oddness(Sliding *sliding, double unexplained) {
    const MapView *view = &sliding->view;
    sliding->cuts = make_window(sliding);
    double doubt = 3.0 * sliding->cuts + 100 * unexplained;
    // Rows that each go through a dense layer say nothing of a map.
    if (!view->is_own && view->block == CHANNELS_LAST && is_pointwise(sliding))
        return view->rank == 1 ? doubt : DOES_NOT_FIT;
    return window_oddness(&sliding->window, view, sliding->geometry.outputs) + doubt;
}

// How far each position of the cropped map is from the corner of the whole one.
static void list_offsets(const Sliding *sliding, MapPoint corner, int64_t area, Tag *offsets) {
    const Tensors *tensors = sliding->lifter->tensors;
    Tag first = map_element(tensors, &sliding->view, corner);
    for (int64_t i = 0; i < area; i++) {
        MapPoint point = corner;
        for (int64_t axis = sliding->view.rank - 1, rest = i; axis >= 0;
             rest /= sliding->crop_size[axis--])
            point.at[axis] = (int32_t)(sliding->crop_start[axis] + rest % sliding->crop_size[axis]);
        offsets[i] = map_element(tensors, &sliding->view, point) - first;
    }
}

// With `rows`, the channel is the last axis rather than the second.
static ValueId build_operand(const Sliding *sliding, const ConvLayer *layer, bool rows,
                             Shape shape) {
    Lifter *lifter = sliding->lifter;
    const MapView *view = &sliding->view;
    int64_t channels = layer->groups * sliding->geometry.channels;
    int64_t area = shape_size(&shape) / view->batch / channels;
    Tag *table = scratch(lifter, Tag, (size_t)shape_size(&shape));
    Tag *offsets = scratch(lifter, Tag, (size_t)area);
    uint32_t source = 0;
    for (int64_t map = 0; map < view->batch * channels; map++) {
        MapPoint point = {layer->channels[map % channels], (int32_t)(map / channels), {0}};
        Tag first = map_element(lifter->tensors, view, point);
        if (map == 0 || tensor_number(lifter->tensors, first) != source) {
            source = tensor_number(lifter->tensors, first);
            list_offsets(sliding, point, area, offsets);
        }
        Tag *entries = table + (rows ? point.batch * area * channels + map % channels : map * area);
        for (int64_t i = 0; i < area; i++)
            entries[rows ? i * channels : i] = first + offsets[i];
    }
    Shape stored = map_stored_shape(view, tensor_of(lifter->tensors, layer->channels[0]));
    return view_build(lifter, table, shape, &stored);
}

ValueId conv_layer_matmul(Lifter *lifter, ValueId rows, const ConvLayer *layer) {
    int64_t width = layer->weight_count;
    Tag *transposed = scratch(lifter, Tag, (size_t)(layer->count * width));
    for (int64_t filter = 0; filter < layer->count; filter++)
        for (int64_t k = 0; k < width; k++)
            transposed[k * layer->count + filter] = layer->weights[filter * width + k];
    ValueId inputs[] = {rows,
                        contraction_weights(lifter, transposed, SHAPE(width, layer->count), "IO")};
    return lifter_node(lifter, OP_MATMUL, inputs, 2, NULL);
}

// A dense layer on each map of the batch, or on each position of a map whose channels come last.
static ValueId emit_product(const Sliding *sliding, const ConvLayer *layer, bool rows) {
    Lifter *lifter = sliding->lifter;
    int64_t width = layer->weight_count;
    Shape shape = SHAPE(sliding->view.batch * (rows ? map_area(&sliding->view) : 1), width);
    bool keeps_axes = rows && sliding->view.is_own;
    if (keeps_axes) {
        shape = map_stored_shape(&sliding->view, tensor_of(lifter->tensors, layer->channels[0]));
        shape.dims[shape.rank - 1] = width;
    }
    ValueId inputs[2] = {build_operand(sliding, layer, rows, shape)};
    if (!keeps_axes) {
        inputs[1] = contraction_weights(lifter, layer->weights, SHAPE(layer->count, width), "OI");
        return lifter_node(lifter, OP_GEMM, inputs, 2, NULL);
    }
    return conv_layer_matmul(lifter, inputs[0], layer);
}

static ValueId emit_conv(const Sliding *sliding, const ConvLayer *layer) {
    static const char *const AXES[] = {"OI", "OIW", "OIHW", "OIDHW"};
    Lifter *lifter = sliding->lifter;
    const Geometry *geometry = &sliding->geometry;
    Attributes attributes = {.window = sliding->window, .group = layer->groups};
    int rank = sliding->view.rank;
    Shape shape = map_shape(sliding->view.batch, layer->groups * geometry->channels, rank,
                            sliding->crop_size);
    ValueId inputs[2] = {build_operand(sliding, layer, false, shape)};
    inputs[1] = contraction_weights(
        lifter, layer->weights, map_shape(layer->count, geometry->channels, rank, geometry->kernel),
        AXES[rank]);
    return lifter_node(lifter, OP_CONV, inputs, 2, &attributes);
}

static void keep_taps_on_map(const Sliding *sliding, ConvLayer *layer) {
    Tag *weights = scratch(sliding->lifter, Tag, (size_t)(layer->count * layer->weight_count));
    const int64_t *kernel = sliding->window.kernel;
    int64_t kept = 0;
    for (int64_t i = 0; i < layer->count * layer->weight_count; i++) {
        bool is_on_map = true;
        for (int64_t axis = sliding->view.rank - 1, rest = i; axis >= 0; rest /= kernel[axis--]) {
            int64_t at = rest % kernel[axis] - sliding->window.pad_begin[axis];
            is_on_map &= at >= 0 && at < sliding->crop_size[axis];
        }
        if (is_on_map)
            weights[kept++] = layer->weights[i];
    }
    layer->weights = weights;
    layer->weight_count = kept / layer->count;
}

// A window with one position is a dense layer on the part of the map that it covers. A spare vector
// lane may have given it taps beyond the map, which are left out.
static ValueId emit_whole(Sliding sliding, ConvLayer layer, bool rows) {
    bool overhangs = false;
    for (int axis = 0; axis < sliding.view.rank; axis++) {
        sliding.crop_size[axis] =
            min_of(sliding.geometry.kernel[axis] - sliding.window.pad_begin[axis],
                   sliding.view.size[axis] - sliding.crop_start[axis]);
        overhangs |= sliding.crop_size[axis] < sliding.geometry.kernel[axis];
    }
    if (overhangs)
        keep_taps_on_map(&sliding, &layer);
    return emit_product(&sliding, &layer, rows);
}

ConvOutput conv_layer_emit(Sliding sliding, const ConvLayer *layer) {
    Lifter *lifter = sliding.lifter;
    const MapView *view = &sliding.view;
    bool rows = layer->groups == 1 && view->block == CHANNELS_LAST && is_pointwise(&sliding);
    if (!rows && token_layer_suits(&sliding, layer))
        return token_layer_emit(&sliding, layer);
    bool is_whole = layer->groups == 1 && has_one_position(&sliding);
    ValueId value = is_whole ? emit_whole(sliding, *layer, rows)
                    : rows   ? emit_product(&sliding, layer, rows)
                             : emit_conv(&sliding, layer);
    bool follows_known =
        view->is_own && tensor_of(lifter->tensors, layer->channels[0])->shape_is_known;
    Tag first =
        lifter_elements(lifter, value, !is_whole && (follows_known || !is_pointwise(&sliding)));
    uint32_t map_size = tensor_of(lifter->tensors, first)->size / (uint32_t)view->batch;
    uint32_t count = (uint32_t)layer->count;
    return (ConvOutput){first, map_size, rows ? 1 : map_size / count, rows ? count : 1};
}
