// A dense layer on each token also fits as a convolution whose windows tile a map: one window wide
// for each head of an attention, or pointwise. Where its operand comes from tells the two apart.
#include "lift/conv_layer.h"

enum { MOST_VISITS = 40 }; // enough to pass the primitives of a layer norm or a GELU

static bool tiles_the_map(const Sliding *sliding) {
    const Window *window = &sliding->window;
    for (int axis = 0; axis < window->rank; axis++)
        if (window->pad_begin[axis] || window->pad_end[axis] || window->dilation[axis] != 1 ||
            window->kernel[axis] * sliding->geometry.outputs[axis] != sliding->view.size[axis] ||
            (sliding->geometry.outputs[axis] > 1 && window->stride[axis] != window->kernel[axis]))
            return false;
    return true;
}

// Whether an attention has made it, or it has been normalised token by token.
static bool holds_tokens(const Graph *graph, ValueId id, int64_t tokens, int *visits) {
    const Node *node = graph_producer(graph, id);
    if (!node || ++*visits > MOST_VISITS)
        return false;
    if (node->op == OP_MATMUL)
        return true;
    if (node->op == OP_REDUCE_SUM)
        return shape_size(&graph_value(graph, id)->shape) == tokens;
    if (!op_is_elementwise(node->op) && op_info(node->op)->family != FAMILY_MOVE)
        return false;
    for (size_t i = node->inputs.count; i-- > 0;)
        if (holds_tokens(graph, node->inputs.items[i], tokens, visits))
            return true;
    return false;
}

bool token_layer_suits(const Sliding *sliding, const ConvLayer *layer) {
    const Lifter *lifter = sliding->lifter;
    int64_t tokens = map_volume(&sliding->view, sliding->geometry.outputs);
    // Only for a picture does the order of the results tell, as keys are stored transposed.
    bool is_sequence = sliding->view.rank == 1 && sliding->geometry.kernel[0] == 1;
    return layer->groups == 1 && (layer->stores_rows || is_sequence) && tokens > 1 &&
           tiles_the_map(sliding) &&
           holds_tokens(lifter->graph, tensor_of(lifter->tensors, layer->channels[0])->value,
                        sliding->view.batch * tokens, &(int){0});
}

static Tag element_at(const Sliding *sliding, MapPoint point, int64_t token, int64_t tap) {
    const Geometry *geometry = &sliding->geometry;
    for (int axis = sliding->view.rank; axis-- > 0;) {
        int64_t kernel = geometry->kernel[axis];
        point.at[axis] = (int32_t)(token % geometry->outputs[axis] * kernel + tap % kernel);
        token /= geometry->outputs[axis];
        tap /= kernel;
    }
    return map_element(sliding->lifter->tensors, &sliding->view, point);
}

ConvOutput token_layer_emit(const Sliding *sliding, const ConvLayer *layer) {
    Lifter *lifter = sliding->lifter;
    int64_t tokens = map_volume(&sliding->view, sliding->geometry.outputs);
    int64_t taps = layer->weight_count / sliding->geometry.channels;
    Shape shape = SHAPE(sliding->view.batch, tokens, layer->weight_count);
    Tag *table = scratch(lifter, Tag, (size_t)shape_size(&shape));
    Tag *entry = table;
    for (int64_t row = 0; row < sliding->view.batch * tokens; row++)
        for (int64_t k = 0; k < layer->weight_count; k++) {
            MapPoint point = {layer->channels[k / taps], (int32_t)(row / tokens), {0}};
            *entry++ = element_at(sliding, point, row % tokens, k % taps);
        }
    ValueId product = conv_layer_matmul(lifter, view_build(lifter, table, shape, NULL), layer);
    uint32_t count = (uint32_t)layer->count;
    return (ConvOutput){lifter_elements(lifter, product, true), (uint32_t)tokens * count, 1, count};
}
