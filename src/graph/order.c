// The order of the needed nodes, and the check of the whole graph.
#include "graph/graph.h"
#include "graph/infer.h"
#include "support/bits.h"

typedef enum { UNSEEN, OPEN, PLACED } Mark;

typedef struct {
    NodeId node;
    size_t next_input;
} Visit;

typedef struct {
    const Graph *graph;
    Mark *marks;
    Visit *stack; // room for every node
    NodeList *order;
} Search;

static bool find_producer(const Graph *graph, ValueId id, NodeId *producer, Error *error) {
    if (id < 0 || (size_t)id >= graph->values.count)
        return error_set(error, ERROR_INTERNAL, "the graph uses a value that does not exist");
    const Value *value = graph_value(graph, id);
    *producer = NO_NODE;
    if (value->kind != VALUE_COMPUTED)
        return true;
    *producer = value->producer;
    if (*producer < 0 || (size_t)*producer >= graph->nodes.count ||
        graph_node(graph, *producer)->output != id)
        return error_set(error, ERROR_INTERNAL, "value %d has no producer", id);
    return true;
}

// Appends `last`, after whatever it needs that is not placed yet.
static bool place(Search *search, NodeId last, Error *error) {
    if (last == NO_NODE || search->marks[last] == PLACED)
        return true;
    size_t depth = 0;
    search->stack[depth++] = (Visit){last, 0};
    search->marks[last] = OPEN;
    while (depth) {
        Visit *visit = &search->stack[depth - 1];
        const ValueList *inputs = &graph_node(search->graph, visit->node)->inputs;
        if (visit->next_input == inputs->count) {
            search->marks[visit->node] = PLACED;
            if (!list_push(search->order, visit->node))
                return error_no_memory(error);
            depth--;
            continue;
        }
        NodeId producer;
        if (!find_producer(search->graph, inputs->items[visit->next_input++], &producer, error))
            return false;
        if (producer == NO_NODE || search->marks[producer] == PLACED)
            continue;
        if (search->marks[producer] == OPEN)
            return error_set(error, ERROR_INTERNAL, "the graph has a cycle");
        search->marks[producer] = OPEN;
        search->stack[depth++] = (Visit){producer, 0};
    }
    return true;
}

typedef struct {
    int region;
    NodeId node;
} Rank;

static int compare_ranks(const void *left, const void *right) {
    const Rank *a = left, *b = right;
    return a->region != b->region ? ORDER_OF(a->region, b->region) : ORDER_OF(a->node, b->node);
}

static bool place_again_by_region(Search *search, Error *error) {
    size_t count = search->order->count;
    AUTO_FREE Rank *ranks = array_new(Rank, count);
    if (!ranks)
        return error_no_memory(error);
    for (size_t i = 0; i < count; i++) {
        NodeId id = search->order->items[i];
        ranks[i] = (Rank){graph_node(search->graph, id)->region, id};
        search->marks[id] = UNSEEN;
    }
    qsort(ranks, count, sizeof *ranks, compare_ranks);
    search->order->count = 0;
    bool ok = true;
    for (size_t i = 0; ok && i < count; i++)
        ok = place(search, ranks[i].node, error);
    return ok;
}

bool graph_order(const Graph *graph, NodeList *order, Error *error) {
    AUTO_FREE Mark *marks = array_new(Mark, graph->nodes.count);
    AUTO_FREE Visit *stack = array_new(Visit, graph->nodes.count);
    Search search = {graph, marks, stack, order};
    bool ok = (marks && stack) || error_no_memory(error);
    order->count = 0;
    for (size_t i = 0; ok && i < graph->outputs.count; i++) {
        NodeId producer;
        ok = find_producer(graph, graph->outputs.items[i], &producer, error) &&
             place(&search, producer, error);
    }
    return ok && place_again_by_region(&search, error);
}

static bool constants_have_data(const Graph *graph, const ValueList *ids, Error *error) {
    for (size_t i = 0; i < ids->count; i++) {
        const Value *value = graph_value(graph, ids->items[i]);
        if (value->kind == VALUE_CONSTANT && !value->data)
            return error_set(error, ERROR_INTERNAL, "constant %d has no data", ids->items[i]);
    }
    return true;
}

bool graph_verify(const Graph *graph, Error *error) {
    AUTO_FREE NodeList order = {0};
    if (!graph_order(graph, &order, error) || !constants_have_data(graph, &graph->outputs, error))
        return false;
    FOR_EACH_NODE (node, graph, &order)
        if (!infer_check(graph, node, error) || !constants_have_data(graph, &node->inputs, error))
            return false;
    return true;
}
