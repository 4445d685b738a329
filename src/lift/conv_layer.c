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

double sliding_penalty(Sliding *sliding, double unexplained) {
    const MapView *view = &sliding->view;
    sliding->cuts = make_window(sliding);
    double penalty = PENALTY_FOR_WASTE * sliding->cuts + PENALTY_FOR_STRAYS * unexplained;
    // Rows that each go through a dense layer say nothing of a map.
    if (!view->is_own && view->block == CHANNELS_LAST && is_pointwise(sliding))
        return view->rank == 1 ? penalty : DOES_NOT_FIT;
    return window_penalty(&sliding->window, view, sliding->geometry.outputs) + penalty;
}

// With `rows`, the channel is the last axis rather than the second.
static ValueId build_operand(const Sliding *sliding, const ConvLayer *layer, bool rows,
                             Shape shape) {
    Lifter *lifter = sliding->lifter;
    const MapView *view = &sliding->view;
    int64_t channels = layer->groups * sliding->geometry.channels;
    const Tag *table =
        map_table(lifter, view, layer->channels, channels, sliding->crop_start, sliding->crop_size);
    if (rows)
        table = table_transposed(lifter, table, view->batch, channels,
                                 shape_size(&shape) / view->batch / channels);
    return map_build(lifter, view, table, shape);
}

ValueId conv_layer_matmul(Lifter *lifter, ValueId rows, const ConvLayer *layer) {
    const Tag *table =
        table_transposed(lifter, layer->weights, 1, layer->count, layer->weight_count);
    return lifter_add(
        lifter, OP_MATMUL, NULL, rows,
        contraction_weights(lifter, table, SHAPE(layer->weight_count, layer->count), "IO"));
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
    ValueId x = build_operand(sliding, layer, rows, shape);
    if (keeps_axes)
        return conv_layer_matmul(lifter, x, layer);
    return lifter_add(
        lifter, OP_GEMM, NULL, x,
        contraction_weights(lifter, layer->weights, SHAPE(layer->count, width), "OI"));
}

static ValueId emit_conv(const Sliding *sliding, const ConvLayer *layer) {
    static const char *const AXES[] = {"OI", "OIW", "OIHW", "OIDHW"};
    Lifter *lifter = sliding->lifter;
    const Geometry *geometry = &sliding->geometry;
    Attributes attributes = {.window = sliding->window, .group = layer->groups};
    int rank = sliding->view.rank;
    Shape shape = map_shape(sliding->view.batch, layer->groups * geometry->channels, rank,
                            sliding->crop_size);
    ValueId x = build_operand(sliding, layer, false, shape);
    shape = map_shape(layer->count, geometry->channels, rank, geometry->kernel);
    return lifter_add(lifter, OP_CONV, &attributes, x,
                      contraction_weights(lifter, layer->weights, shape, AXES[rank]));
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
