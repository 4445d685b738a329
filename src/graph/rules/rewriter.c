#include "graph/rules/rewriter.h"

#include <math.h>

#include "graph/rules/match.h"

void rewriter_free(Rewriter *rewriter) {
    list_free(&rewriter->order);
    list_free(&rewriter->facts);
    list_free(&rewriter->pending);
    map_free(&rewriter->visited);
    free(rewriter->approximations);
    arena_release(&rewriter->arena, NULL);
}

void rewriter_require(Rewriter *rewriter, bool ok) {
    if (!ok)
        arena_give_up(&rewriter->arena);
}

static bool computes_constant(const Rewriter *rewriter, const Node *node) {
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        if (!rewriter_is_constant(rewriter, node->inputs.items[slot]))
            return false;
    return node->op != OP_PLACEHOLDER;
}

// Starts the facts of the values that have none.
static void extend_facts(Rewriter *rewriter) {
    const ValueRange unknown = {
        -INFINITY, INFINITY, {-INFINITY, INFINITY}, .may_be_infinite = true};
    size_t count = rewriter->graph->values.count;
    rewriter_require(rewriter, list_reserve(&rewriter->facts, count) &&
                                   list_reserve(&rewriter->pending, count));
    for (ValueId id = (ValueId)rewriter->facts.count; (size_t)id < count; id++)
        rewriter->facts.items[id] = (Facts){
            0, graph_value(rewriter->graph, id)->kind == VALUE_CONSTANT, unknown, .base = id};
    rewriter->facts.count = count;
}

static void count_uses(Rewriter *rewriter, const ValueList *values) {
    for (size_t i = 0; i < values->count; i++)
        rewriter->facts.items[values->items[i]].uses++;
}

static void find_base(Rewriter *rewriter, const Node *node) {
    Facts *facts = rewriter->facts.items;
    ValueId base = NO_VALUE;
    int depth = 0;
    if (!op_is_elementwise(node->op) && op_info(node->op)->family != FAMILY_MOVE)
        return;
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        const Facts *input = &facts[match_input(node, slot)];
        double number;
        if (match_number(rewriter->graph, match_input(node, slot), &number) ||
            (op_is_elementwise(node->op) &&
             match_few_numbers(rewriter->graph, match_input(node, slot))))
            continue;
        if (input->is_constant || (base != NO_VALUE && base != input->base))
            return;
        base = input->base;
        depth = input->depth > depth ? input->depth : depth;
    }
    if (base != NO_VALUE) {
        facts[node->output].base = base;
        facts[node->output].depth = depth + op_is_elementwise(node->op);
    }
}

static void mark_used_whole(Rewriter *rewriter, const ValueList *values) {
    for (size_t i = 0; i < values->count; i++)
        rewriter->facts.items[match_root(rewriter->graph, values->items[i])].is_used_whole = true;
}

void rewriter_survey(Rewriter *rewriter) {
    const Graph *graph = rewriter->graph;
    rewriter->facts.count = 0;
    rewriter_require(rewriter, graph_order(graph, &rewriter->order, &rewriter->graph->error));
    extend_facts(rewriter);
    count_uses(rewriter, &graph->outputs);
    mark_used_whole(rewriter, &graph->outputs);
    FOR_EACH_NODE (node, graph, &rewriter->order) {
        count_uses(rewriter, &node->inputs);
        rewriter->facts.items[node->output].is_constant = computes_constant(rewriter, node);
        find_base(rewriter, node);
        if (node->op != OP_SLICE && !op_is_view(node->op))
            mark_used_whole(rewriter, &node->inputs);
    }
    map_free(&rewriter->visited);
}

void rewriter_find_ranges(Rewriter *rewriter) {
    ValueRange *ranges = ranges_find(rewriter->graph, &rewriter->order);
    rewriter_require(rewriter, ranges);
    for (size_t id = 0; id < rewriter->facts.count; id++)
        rewriter->facts.items[id].range = ranges[id];
    free(ranges);
}

void rewriter_resolve(const Graph *graph, ValueList *values) {
    for (size_t i = 0; i < values->count; i++)
        values->items[i] = graph_representative(graph, values->items[i]);
}

void rewriter_prepare(Rewriter *rewriter, NodeId id) {
    Graph *graph = rewriter->graph;
    size_t room = RULE_ROOM * (graph_node(graph, id)->inputs.count + 1);
    rewriter_require(rewriter, list_reserve(&graph->nodes, graph->nodes.count + room) &&
                                   list_reserve(&graph->values, graph->values.count + room));
    Node *node = graph_node(graph, id);
    rewriter_resolve(graph, &node->inputs);
    graph->region = node->region;
    rewriter->first_fresh = (ValueId)graph->values.count;
    extend_facts(rewriter);
}

static void free_data(Value *value) {
    free(value->data);
    value->data = NULL;
}

// Adds `change` (1 or -1) to the uses of each value, and notes those that come to life or die.
static void adjust_uses(Rewriter *rewriter, const ValueList *values, int change) {
    for (size_t i = 0; i < values->count; i++) {
        int *uses = &rewriter->facts.items[values->items[i]].uses;
        *uses += change;
        if (*uses == (change > 0 ? 1 : 0))
            rewriter->pending.items[rewriter->pending.count++] = values->items[i];
    }
}

static void retain(Rewriter *rewriter, const ValueList *values) {
    adjust_uses(rewriter, values, 1);
    while (rewriter->pending.count) {
        const Node *node =
            graph_producer(rewriter->graph, rewriter->pending.items[--rewriter->pending.count]);
        if (node)
            adjust_uses(rewriter, &node->inputs, 1);
    }
}

// Lowers `first_region` to that of any node on the data's path that is no longer needed.
static void release(Rewriter *rewriter, const ValueList *values, int *first_region) {
    adjust_uses(rewriter, values, -1);
    while (rewriter->pending.count) {
        ValueId id = rewriter->pending.items[--rewriter->pending.count];
        const Node *node = graph_producer(rewriter->graph, id);
        free_data(graph_value(rewriter->graph, id));
        if (!node)
            continue;
        adjust_uses(rewriter, &node->inputs, -1);
        if (!rewriter_is_constant(rewriter, id) && node->first_region != NO_REGION &&
            node->first_region < *first_region)
            *first_region = node->first_region;
    }
}

static Node *fresh_producer(const Rewriter *rewriter, ValueId id) {
    return id >= rewriter->first_fresh ? graph_producer(rewriter->graph, id) : NULL;
}

static void take_over_node(Rewriter *rewriter, Node *node, Node *fresh) {
    retain(rewriter, &fresh->inputs);
    release(rewriter, &node->inputs, &node->first_region);
    list_free(&node->inputs);
    node->op = fresh->op;
    node->attributes = fresh->attributes;
    node->inputs = fresh->inputs;
    fresh->inputs = (ValueList){0};
    for (ValueId id = rewriter->first_fresh; (size_t)id < rewriter->facts.count; id++) {
        Node *inner = fresh_producer(rewriter, id);
        if (!inner || rewriter_uses(rewriter, id) == 0)
            continue;
        inner->first_region = node->first_region;
        rewriter->facts.items[id].is_constant = computes_constant(rewriter, inner);
    }
}

static void take_over_users(Rewriter *rewriter, Node *node, ValueId result) {
    Facts *facts = rewriter->facts.items;
    retain(rewriter, &(ValueList){&result, 1, 1});
    facts[result].uses += facts[node->output].uses - 1;
    facts[node->output].uses = 0;
    graph_value(rewriter->graph, node->output)->same_as = result;
    release(rewriter, &node->inputs, &node->first_region);
}

void rewriter_replace(Rewriter *rewriter, NodeId id, ValueId result) {
    Graph *graph = rewriter->graph;
    result = graph_add_reshape(graph, result, *graph_shape(graph, graph_node(graph, id)->output));
    rewriter_require(rewriter, result != NO_VALUE);
    extend_facts(rewriter);
    Node *fresh = fresh_producer(rewriter, result);
    if (fresh)
        take_over_node(rewriter, graph_node(graph, id), fresh);
    else
        take_over_users(rewriter, graph_node(graph, id), result);
}

static void retire_node(Graph *graph, Node *node) {
    Value *output = graph_value(graph, node->output);
    if (output->same_as == NO_VALUE && op_is_view(node->op) && node->inputs.count)
        output->same_as = node->inputs.items[0];
    if (output->same_as == NO_VALUE) {
        list_free(&node->inputs);
        return;
    }
    node->op = OP_RESHAPE;
    node->attributes.shape = output->shape;
    node->inputs.items[0] = output->same_as;
    node->inputs.count = 1;
}

void rewriter_retire_unneeded(Rewriter *rewriter) {
    Graph *graph = rewriter->graph;
    rewriter_survey(rewriter);
    for (ValueId id = 0; (size_t)id < graph->values.count; id++) {
        if (rewriter_uses(rewriter, id))
            continue;
        free_data(graph_value(graph, id));
        if (graph_producer(graph, id))
            retire_node(graph, graph_producer(graph, id));
    }
}

bool rewriter_is_operand_of_call(const Rewriter *rewriter, const Node *node, ValueId step,
                                 int own_uses) {
    return graph_producer(rewriter->graph, step)->region != node->region &&
           rewriter_uses(rewriter, step) > own_uses;
}
