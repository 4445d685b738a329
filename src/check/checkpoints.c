#include "check/checkpoints.h"

#include "recording/patches.h"
#include "support/bits.h"

typedef struct {
    const Recording *recording;
    const Graph *graph;
    Checkpoint *points;
    size_t *first_edge; // by value, plus one
    uint32_t *marks;    // by value: the latest walk that reached it
    uint32_t walk;
    ValueList stack;
    bool is_recurrent; // the latest walk of the final graph has met such a layer
} Finder;

static void place_values(Finder *finder, const NodeList *order) {
    const Recording *recording = finder->recording;
    for (size_t i = 0; i < order->count; i++)
        finder->marks[graph_node(finder->graph, order->items[i])->output] = 1;
    for (size_t r = 0; r < recording->regions.count; r++) {
        const Region *region = &recording->regions.items[r];
        TagReader cells = tag_list_read(&region->cells);
        for (size_t i = 0;
             region->end_address != 0 && !region->has_doubles && i < region->cells.count;) {
            Patch patch = patch_next(&cells, &recording->tensors, region->cells.count - i);
            i += patch_size(&patch);
            ValueId own = recording->tensors.all.items[patch.tensor].value;
            ValueId id = finder->marks[own] ? own : graph_representative(finder->graph, own);
            Checkpoint *point = &finder->points[id];
            if (!finder->marks[id] || !type_is_float(graph_type(finder->graph, id)))
                continue;
            // A value that the program has twice cannot be replaced in just one place.
            if (point->region == NO_REGION)
                *point = (Checkpoint){(int)r, id == own, (int)r};
            else if (point->region != (int)r || id != own)
                point->may_change = false;
        }
    }
}

// What a region uses only for itself is seen in scratch space at best, beside the debris of spare
// vector lanes. It is checked through the results that it leads to.
static void drop_inner_values(Finder *finder, const NodeList *order) {
    const Graph *graph = finder->graph;
    uint32_t is_used_outside = ++finder->walk;
    for (size_t i = 0; i < graph->outputs.count; i++)
        finder->marks[graph->outputs.items[i]] = is_used_outside;
    for (size_t i = order->count; i-- > 0;) {
        const Node *node = graph_node(graph, order->items[i]);
        Checkpoint *point = &finder->points[node->output];
        bool leaves = finder->marks[node->output] == is_used_outside;
        bool passes_on = leaves && point->region == NO_REGION;
        if (!leaves && node->op != OP_PLACEHOLDER)
            *point = (Checkpoint){NO_REGION, false, NO_REGION};
        for (size_t k = 0; k < node->inputs.count; k++) {
            const Node *producer = graph_producer(graph, node->inputs.items[k]);
            if (passes_on || (producer && producer->region < node->region))
                finder->marks[node->inputs.items[k]] = is_used_outside;
        }
    }
}

static bool is_checkpoint(const Finder *finder, ValueId id) {
    return finder->points[id].region != NO_REGION;
}

static bool visit(Finder *finder, ValueId id) {
    if (finder->marks[id] == finder->walk)
        return true;
    finder->marks[id] = finder->walk;
    return list_push(&finder->stack, id);
}

// Marks the nearest checkpoints from which the final graph computes the value.
static bool walk_final_graph(Finder *finder, ValueId from) {
    finder->walk++;
    finder->is_recurrent = false;
    bool ok = visit(finder, from);
    while (ok && finder->stack.count > 0) {
        ValueId id = finder->stack.items[--finder->stack.count];
        const Node *node = graph_producer(finder->graph, id);
        // A recurrent layer takes all its inputs at once, though the program makes some later.
        bool is_later = finder->points[id].region > finder->points[from].region;
        finder->points[id].may_change &= !is_later;
        if (!node || (id != from && is_checkpoint(finder, id) && !is_later))
            continue;
        finder->is_recurrent |= op_gate_count(node->op) > 0;
        for (size_t k = 0; ok && k < node->inputs.count; k++)
            ok = visit(finder, node->inputs.items[k]);
    }
    return ok;
}

// Whether a walk since `first_walk` has reached what the checkpoint is a mere view of. The graph
// would then use both the replaced numbers and the old ones, where the program has only one copy.
static bool is_bypassed(const Finder *finder, ValueId id, uint32_t first_walk) {
    for (const Node *node; (node = graph_producer(finder->graph, id)) && node_only_moves(node);) {
        id = node->inputs.items[0];
        if (is_checkpoint(finder, id) || !graph_producer(finder->graph, id))
            break;
        if (finder->marks[id] >= first_walk)
            return true;
    }
    return false;
}

// A checkpoint that the program used for this value must stay as it is if the program had used it
// before we could replace it, or if a rewrite has made the graph go around it. A recurrent layer
// goes around its steps' products, even if a first step that stays outside it does not.
static bool pin_operands(Finder *finder, ValueId from) {
    if (!walk_final_graph(finder, from))
        return false;
    uint32_t in_final_graph = finder->walk++;
    const Edge *edges = finder->recording->edges.items;
    bool ok = visit(finder, from);
    while (ok && finder->stack.count > 0) {
        ValueId id = finder->stack.items[--finder->stack.count];
        for (size_t i = finder->first_edge[id] - 1;
             ok && i < finder->recording->edges.count && edges[i].value == id; i++) {
            Checkpoint *point = &finder->points[edges[i].operand];
            if (point->region == NO_REGION)
                ok = visit(finder, edges[i].operand);
            else if (edges[i].region <= point->region || finder->is_recurrent ||
                     finder->marks[edges[i].operand] != in_final_graph ||
                     is_bypassed(finder, edges[i].operand, in_final_graph))
                point->may_change = false;
        }
    }
    return ok;
}

static bool find(Finder *finder, const NodeList *order) {
    const Recording *recording = finder->recording;
    for (size_t i = 0; i < finder->graph->values.count; i++)
        finder->points[i] = (Checkpoint){NO_REGION, false, NO_REGION};
    for (size_t i = recording->edges.count; i-- > 0;)
        finder->first_edge[recording->edges.items[i].value] = i + 1;
    place_values(finder, order);
    finder->walk = 1;
    drop_inner_values(finder, order);
    for (size_t i = order->count; i-- > 0;) {
        const Node *node = graph_node(finder->graph, order->items[i]);
        const Checkpoint *point = &finder->points[node->output];
        int needed_at = point->region != NO_REGION ? point->region : point->last_use;
        for (size_t k = 0; k < node->inputs.count; k++) {
            Checkpoint *input = &finder->points[node->inputs.items[k]];
            input->last_use = (int)max_of(input->last_use, needed_at);
        }
        // What a placeholder stands for need not be floats.
        finder->points[node->output].may_change &= node->op != OP_PLACEHOLDER;
        if (point->region != NO_REGION && node->op != OP_PLACEHOLDER &&
            !pin_operands(finder, node->output))
            return false;
    }
    return true;
}

Checkpoint *checkpoints_find(const Recording *recording, Error *error) {
    size_t count = recording->graph.values.count;
    Checkpoint *points = array_new(Checkpoint, count);
    AUTO_FREE size_t *first_edge = array_new(size_t, count);
    AUTO_FREE uint32_t *marks = array_new(uint32_t, count);
    AUTO_FREE NodeList order = {0};
    Finder finder = {recording, &recording->graph, points, first_edge, .marks = marks};
    bool ok = points && first_edge && marks && graph_order(&recording->graph, &order, error) &&
              find(&finder, &order);
    list_free(&finder.stack);
    if (ok)
        return points;
    free(points);
    (void)error_no_memory(error);
    return NULL;
}

bool checkpoints_cover(const Graph *graph, const Checkpoint *points, bool *cover, Error *error) {
    AUTO_FREE NodeList order = {0};
    bool ok = graph_order(graph, &order, error);
    *cover = true;
    for (size_t i = 0; ok && i < order.count; i++) {
        const Node *node = graph_node(graph, order.items[i]);
        const Checkpoint *point = &points[node->output];
        *cover &=
            node_only_moves(node) || point->region != NO_REGION || point->last_use != NO_REGION;
    }
    return ok;
}
