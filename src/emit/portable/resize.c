// Our Resize finds each place in the source exactly, and the runtimes do so in float32. From 14
// to 16 elements, number 8 lies at exactly 7, but onnxruntime finds 6.9999995 and rounds down.
// Where a runtime would go astray, each axis becomes Gathers with the exact places.
#include <math.h>

#include "emit/portable/spelling.h"
#include "graph/kernels/indexing.h"

// Of a linear weight. On a long axis, float32 has few digits left for the fraction.
static const double MOST_WEIGHT_ERROR = 4e-5;

static float place_in_onnxruntime(ResizeGrid grid, float at, float old_length, float new_length) {
    float scale = new_length / old_length;
    if (grid == GRID_ALIGN_CORNERS)
        return new_length > 1 ? at * (old_length - 1) / (new_length - 1) : 0;
    return grid == GRID_HALF_PIXEL ? (at + 0.5f) / scale - 0.5f : at / scale;
}

static float place_in_torch(ResizeGrid grid, float at, float old_length, float new_length) {
    float step = old_length / new_length;
    if (grid == GRID_ALIGN_CORNERS)
        return new_length > 1 ? (old_length - 1) / (new_length - 1) * at : 0;
    return grid == GRID_HALF_PIXEL ? step * (at + 0.5f) - 0.5f : step * at;
}

static bool axis_is_portable(Runtime runtime, Resampling ours, int64_t from, int64_t to) {
    Resampling theirs = ours;
    if (runtime == RUNTIME_TORCH && ours.sample != SAMPLE_LINEAR)
        theirs = (Resampling){GRID_ASYMMETRIC, SAMPLE_FLOOR}; // its only "nearest"
    else if (runtime == RUNTIME_TORCH && (ours.grid == GRID_ASYMMETRIC || to == 1))
        return false;
    for (int64_t at = 0; at < to; at++) {
        float place = (runtime == RUNTIME_TORCH ? place_in_torch : place_in_onnxruntime)(
            theirs.grid, (float)at, (float)from, (float)to);
        double found = fmin(fmax(resize_round(theirs.sample, place), 0), (double)from - 1);
        ResizeTap tap = op_resize_tap(ours, at, from, to);
        if (fabs((double)tap.low + tap.weight - found) > MOST_WEIGHT_ERROR)
            return false;
    }
    return true;
}

// Runtimes resize the axes after batch and channel.
static bool is_portable(Runtime runtime, Resampling how, const Shape *from, const Shape *to) {
    bool suits = from->rank > 2 && from->rank <= 2 + MAX_SPATIAL_RANK;
    for (int axis = 0; suits && axis < from->rank; axis++)
        suits = axis < 2 ? from->dims[axis] == to->dims[axis]
                         : axis_is_portable(runtime, how, from->dims[axis], to->dims[axis]);
    return suits;
}

// The lower or the higher neighbour of each place, times its weight if the Resize is linear.
static ValueId add_taps(Graph *graph, ValueId x, Resampling how, int axis, int64_t to,
                        bool is_high) {
    Shape shape = graph_value(graph, x)->shape;
    Shape column = shape_along_axis(to, axis, shape.rank);
    ValueId indices = graph_add_constant(graph, TYPE_INT64, SHAPE(to));
    ValueId weights = graph_add_constant(graph, graph_type(graph, x), column);
    for (int64_t at = 0; indices != NO_VALUE && weights != NO_VALUE && at < to; at++) {
        ResizeTap tap = op_resize_tap(how, at, shape.dims[axis], to);
        graph_set_constant_element(graph_value(graph, indices), at,
                                   (double)(is_high ? tap.high : tap.low));
        graph_set_constant_element(graph_value(graph, weights), at,
                                   is_high ? tap.weight : 1 - tap.weight);
    }
    x = graph_add_node(graph, OP_GATHER, (ValueId[]){x, indices}, 2, &(Attributes){.axis = axis});
    return how.sample == SAMPLE_LINEAR ? graph_add_binary(graph, OP_MUL, x, weights) : x;
}

ValueId spell_resize(const Speller *speller, const Node *node) {
    Graph *graph = speller->graph;
    if (node->op != OP_RESIZE)
        return NO_VALUE;
    Resampling how = node->attributes.resampling;
    ValueId x = node->inputs.items[0];
    Shape from = graph_value(graph, x)->shape, to = node->attributes.shape;
    // Runtimes multiply a NaN beside an exact place by 0, and keep it.
    bool spreads_nan = how.sample == SAMPLE_LINEAR && speller->ranges[x].may_be_nan;
    if (!spreads_nan && !lacks_float64(speller, node) &&
        is_portable(speller->runtime, how, &from, &to))
        return NO_VALUE;
    if (shape_equal(&from, &to))
        return graph_add_node(graph, OP_RESHAPE, &x, 1, &(Attributes){.shape = to});
    for (int axis = 0; axis < to.rank && x != NO_VALUE; axis++) {
        if (from.dims[axis] == to.dims[axis])
            continue;
        ValueId low = add_taps(graph, x, how, axis, to.dims[axis], false);
        x = how.sample != SAMPLE_LINEAR
                ? low
                : graph_add_binary(graph, OP_ADD, low,
                                   add_taps(graph, x, how, axis, to.dims[axis], true));
    }
    return x;
}
