// A compiler that computes with channels last, or in blocks of channels, reorders the columns of a
// dense layer to match.
#include <string.h>

#include "graph/rules/rules.h"

// Whether the Conv that a map comes from has its input channels innermost in its stored weights.
static bool is_computed_channels_last(const Graph *graph, ValueId map) {
    for (const Node *node; (node = graph_producer(graph, map)) && node->inputs.count > 0;
         map = match_data_input(graph, node))
        if (node->op == OP_CONV)
            return strstr(graph_value(graph, match_input(node, 1))->layout, "WI");
    return false;
}

// A Transpose from [blocks, channels, places] to [blocks, places, channels].
typedef struct {
    int64_t blocks, channels, places;
} Blocking;

static bool parse_blocking(const Graph *graph, const Node *transpose, Blocking *blocking) {
    const Shape *shape = match_input_shape(graph, transpose, 0);
    int axes[MAX_RANK];
    int count = 0;
    for (int i = 0; i < shape->rank; i++)
        if (shape->dims[transpose->attributes.perm[i]] > 1)
            axes[count++] = transpose->attributes.perm[i];
    for (int i = 1; i + 1 < count; i++)
        if (axes[i] < axes[i - 1])
            return false;
    if (count < 2)
        return false;
    int moved = axes[count - 1];
    *blocking =
        (Blocking){shape_span(shape, 0, moved), shape->dims[moved], shape_stride(shape, moved)};
    return blocking->places > 1;
}

static void reorder_columns(Arena *arena, Value *weights, const Blocking *blocking) {
    int64_t channels = blocking->channels, places = blocking->places, width = channels * places;
    size_t size = type_size(weights->type);
    char *old = arena_allocate(arena, width, size), *row = weights->data;
    for (int64_t done = 0; done < shape_size(&weights->shape); done += width, row += width * size) {
        memcpy(old, row, width * size);
        for (int64_t channel = 0; channel < channels; channel++)
            for (int64_t place = 0; place < places; place++)
                element_copy(row, channel * places + place, old, place * channels + channel, size);
    }
}

// Gemm(Transpose(map), W), where the program has the map with channels last or in blocks ->
// Gemm(map, W'). Exact but for the order of the sum.
ValueId rule_channels_last(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    const Node *transpose = match_root_op(graph, match_input(node, 0), OP_TRANSPOSE);
    Blocking blocking;
    if (!transpose || !parse_blocking(graph, transpose, &blocking))
        return NO_VALUE;
    ValueId map = match_root(graph, match_input(transpose, 0));
    const Shape *shape = graph_shape(graph, map);
    bool is_blocked = blocking.blocks > 1 && shape->rank > 2 &&
                      shape->dims[1] == blocking.blocks * blocking.channels;
    if (!is_blocked && !(blocking.blocks == 1 && is_computed_channels_last(graph, map)))
        return NO_VALUE;
    Value *old = graph_value(graph, match_input(node, 1));
    const Shape *row = match_input_shape(graph, node, 0);
    if (old->kind != VALUE_CONSTANT || rewriter_uses(rewriter, match_input(node, 1)) != 1 ||
        row->dims[0] != 1)
        return NO_VALUE;
    ValueId inputs[] = {graph_add_reshape(graph, match_input(transpose, 0), *row),
                        graph_add_constant(graph, old->type, old->shape),
                        node->inputs.count > 2 ? match_input(node, 2) : NO_VALUE};
    rewriter_require(rewriter, inputs[1] != NO_VALUE);
    reorder_columns(&rewriter->arena, old, &blocking);
    // The old weights have no other user, and a copy could take hundreds of megabytes.
    Value *weights = graph_value(graph, inputs[1]);
    void *unused = weights->data;
    weights->data = old->data;
    old->data = unused;
    snprintf(weights->layout, sizeof weights->layout, "%s",
             is_blocked                       ? "irregular"
             : strcmp(old->layout, "OI") == 0 ? "OHWI"
             : strcmp(old->layout, "IO") == 0 ? "HWIO"
                                              : "irregular");
    return graph_add_node(graph, OP_GEMM, inputs, node->inputs.count, &node->attributes);
}
