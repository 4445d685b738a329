#include "graph/network.h"

// By value.
typedef struct {
    bool is_data;       // it depends on an input
    bool follows_layer; // or is a layer's result
    // Steps lead to it from this value alone: an input, a layer's result, or a join of several.
    ValueId source;
    // The last value before it on all ways from its source, and how many such there are.
    ValueId dominator;
    int depth;
    bool is_kept;
} Place;

static bool has_weights(const Graph *graph, const Place *places, const Node *node) {
    return op_is_contraction(node->op) || op_gate_count(node->op) > 0 ||
           node->op == OP_PLACEHOLDER || node->op == OP_LAYER_NORM ||
           (node->op == OP_GATHER && !places[node->inputs.items[0]].is_data &&
            graph_shape(graph, node->inputs.items[0])->rank > 1);
}

// These are layers only after one with weights. Before it they scale or shrink a picture.
static bool completes_layer(const Graph *graph, const Place *places, const Node *node) {
    ValueId operand = node->inputs.items[0];
    const Node *layer = graph_producer(graph, operand);
    bool is_direct = places[operand].source == operand;
    switch (node->op) {
    case OP_ADD: return layer && layer->op == OP_MATMUL && !places[node->inputs.items[1]].is_data;
    case OP_RELU:
    case OP_LEAKY_RELU:
    case OP_PRELU: return is_direct;
    case OP_BATCH_NORM:
    case OP_GLOBAL_AVERAGE_POOL:
    case OP_GLOBAL_MAX_POOL: return true;
    default: return op_info(node->op)->family == FAMILY_POOL;
    }
}

static ValueId common_dominator(const Place *places, ValueId a, ValueId b) {
    while (a != NO_VALUE && a != b) {
        if (places[a].depth > places[b].depth)
            a = places[a].dominator;
        else
            b = places[b].dominator;
    }
    return b;
}

static void find_place(const Graph *graph, Place *places, const Node *node) {
    Place place = {.source = NO_VALUE, .dominator = NO_VALUE};
    bool is_join = false;
    FOR_EACH (const ValueId *, input, &node->inputs) {
        if (!places[*input].is_data)
            continue;
        is_join |= place.is_data && place.source != places[*input].source;
        place.is_data = true;
        place.follows_layer |= places[*input].follows_layer;
        place.source = places[*input].source;
        place.dominator = is_join ? NO_VALUE : common_dominator(places, place.dominator, *input);
    }
    bool is_layer =
        place.is_data && (has_weights(graph, places, node) ||
                          (place.follows_layer && completes_layer(graph, places, node)));
    place.follows_layer |= is_layer;
    if (is_layer || is_join)
        place.source = node->output;
    else if (place.is_data)
        place.depth = places[place.dominator].depth + 1;
    places[node->output] = place;
}

// The value through which all of an input's data go on.
static ValueId find_beginning(const Graph *graph, const NodeList *order, const Place *places,
                              ValueId input) {
    ValueId last = NO_VALUE;
    FOR_EACH_NODE (node, graph, order)
        FOR_EACH (const ValueId *, operand, &node->inputs)
            if (places[*operand].is_data && places[*operand].source == input &&
                places[node->output].source != input)
                last = common_dominator(places, last, *operand);
    FOR_EACH (const ValueId *, output, &graph->outputs)
        if (places[*output].is_data && places[*output].source == input)
            last = input;
    // Padding and flattening belong to the layer.
    for (const Node *node;
         (node = graph_producer(graph, last)) && (node->op == OP_PAD || op_is_view(node->op));)
        last = node->inputs.items[0];
    return last == NO_VALUE ? input : last;
}

static ValueId find_end(const Graph *graph, const Place *places, ValueId output) {
    if (!places[output].follows_layer)
        return output;
    ValueId end = output;
    for (ValueId id = output; id != places[id].source; id = places[id].dominator)
        end = op_is_view(graph_producer(graph, id)->op) ? end : places[id].dominator;
    return end;
}

static void replace_ends(Graph *graph, const NodeList *order, const Place *places,
                         size_t state_count) {
    for (size_t i = 0; i + state_count < graph->inputs.count; i++) {
        const Value *input = graph_value(graph, graph->inputs.items[i]);
        graph->inputs.items[i] = find_beginning(graph, order, places, graph->inputs.items[i]);
        Value *beginning = graph_value(graph, graph->inputs.items[i]);
        beginning->kind = VALUE_INPUT;
        beginning->id_limit = type_is_integer(beginning->type) ? input->id_limit : 0;
        beginning->id_limit_is_inferred = input->id_limit_is_inferred;
    }
    size_t kept = 0;
    for (size_t i = 0; i < graph->outputs.count; i++) {
        bool is_state = i + state_count >= graph->outputs.count;
        ValueId end =
            is_state ? graph->outputs.items[i] : find_end(graph, places, graph->outputs.items[i]);
        bool is_new = true;
        for (size_t k = 0; k < kept && !is_state; k++)
            is_new &= graph->outputs.items[k] != end;
        if (i < graph->output_names.count)
            graph->output_names.items[kept] = graph->output_names.items[i];
        graph->outputs.items[kept] = end;
        kept += is_new;
    }
    graph->outputs.count = kept;
}

bool graph_keep_network(Graph *graph, size_t state_count, Steps *steps, Error *error) {
    AUTO_FREE NodeList order = {0}, kept = {0};
    AUTO_FREE Place *places = array_new(Place, graph->values.count);
    if (!(places || error_no_memory(error)) || !graph_order(graph, &order, error))
        return false;
    FOR_EACH (const ValueId *, input, &graph->inputs)
        places[*input] = (Place){true, .source = *input, .dominator = NO_VALUE};
    FOR_EACH_NODE (node, graph, &order)
        find_place(graph, places, node);
    replace_ends(graph, &order, places, state_count);
    if (!graph_order(graph, &kept, error))
        return false;
    FOR_EACH_NODE (node, graph, &kept)
        places[node->output].is_kept = true;
    FOR_EACH (const NodeId *, id, &order) {
        const Place *place = &places[graph_node(graph, *id)->output];
        NodeList *side = place->follows_layer ? &steps->after : &steps->before;
        if (place->is_data && !place->is_kept && !list_push(side, *id))
            return error_no_memory(error);
    }
    return true;
}

void steps_free(Steps *steps) {
    list_free(&steps->before);
    list_free(&steps->after);
}
