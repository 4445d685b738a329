// Settles shapes across the graph, so that as few Reshapes as possible remain. Exact.
//
// Reshapes are looked through. Nodes that know their shapes offer them to their neighbours, the
// most trustworthy first. A node that has a form for an offer (forms.h) takes it and passes it on.
// Each value is settled once, so this takes linear time. Then Reshapes are put back wherever two
// neighbours still disagree.
#include "graph/rules/forms.h"
#include "graph/rules/rules.h"

typedef struct Use {
    const Node *node;
    size_t slot;
    const struct Use *next;
} Use;

typedef struct {
    bool is_settled;
    Form form;
    const Use *first_use;
} Choice;

typedef struct {
    Rewriter *rewriter;
    Graph *graph;
    NodeId *nodes; // those that compute on data, in order
    size_t node_count;
    Choice *choices; // by ValueId
    ValueId *queue;  // settled values; those from `queue_head` on have yet to make their offers
    size_t queue_head, queue_end;
} Settler;

static ValueId operand_root(const Settler *settler, const Node *node, size_t slot) {
    return match_root(settler->graph, match_input(node, slot));
}

static bool is_open(const Settler *settler, ValueId id) {
    return !settler->choices[id].is_settled && !rewriter_is_constant(settler->rewriter, id);
}

static void settle(Settler *settler, ValueId id, Form form) {
    if (!is_open(settler, id))
        return;
    settler->choices[id].is_settled = true;
    settler->choices[id].form = form;
    settler->queue[settler->queue_end++] = id;
}

static void keep_shape(Settler *settler, ValueId id) {
    settle(settler, id, (Form){.result = *graph_shape(settler->graph, id)});
}

static void offer_upstream(Settler *settler, ValueId id, const Shape *shape) {
    const Node *node = graph_producer(settler->graph, id);
    Form form = {.result = *shape};
    if (is_open(settler, id) &&
        (node ? form_for_result(settler->graph, node, shape, &form) : shape->rank >= 2))
        settle(settler, id, form);
}

static void offer_to_operands(Settler *settler, const Node *node, int lowest_rank) {
    const Choice *choice = &settler->choices[node->output];
    Form form = choice->is_settled ? choice->form : form_own(settler->graph, node);
    for (size_t slot = 0; slot < node->inputs.count && node->op != OP_PLACEHOLDER; slot++) {
        Shape shape = form_operand(settler->graph, node, &form, slot);
        if (shape.rank >= lowest_rank)
            offer_upstream(settler, operand_root(settler, node, slot), &shape);
    }
}

// Maps of different sizes that are flattened and joined must not take the shape of one of them.
static bool suits_all_parts(const Settler *settler, const Node *node, const Form *form) {
    if (node->op != OP_CONCAT ||
        form->result.rank <= graph_shape(settler->graph, node->output)->rank)
        return true;
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        ValueId part = operand_root(settler, node, slot);
        const Choice *choice = &settler->choices[part];
        const Node *source = graph_producer(settler->graph, part);
        bool is_known = choice->is_settled ||
                        (source && is_open(settler, part) && form_is_rigid(settler->graph, source));
        Shape shape = form_operand(settler->graph, node, form, slot);
        if (is_known && !shape_equal(&shape, &choice->form.result))
            return false;
    }
    return true;
}

static bool follows_operand(const Settler *settler, const Node *node, size_t slot, Form *form) {
    const Choice *operand = &settler->choices[operand_root(settler, node, slot)];
    return is_open(settler, node->output) && operand->is_settled &&
           form_for_operand(settler->graph, node, slot, &operand->form.result, form) &&
           suits_all_parts(settler, node, form);
}

// Lets the values that were settled last make their offers, in both directions.
static void spread(Settler *settler) {
    while (settler->queue_head < settler->queue_end) {
        ValueId id = settler->queue[settler->queue_head++];
        for (const Use *use = settler->choices[id].first_use; use; use = use->next) {
            Form form;
            if (follows_operand(settler, use->node, use->slot, &form))
                settle(settler, use->node->output, form);
        }
        const Node *node = graph_producer(settler->graph, id);
        if (node && !form_is_rigid(settler->graph, node))
            offer_to_operands(settler, node, 0);
    }
}

static bool is_windowed(const Node *node) {
    return op_info(node->op)->family == FAMILY_POOL || node->op == OP_CONV_TRANSPOSE ||
           (node->op == OP_CONV && !form_is_pointwise(node));
}

static bool is_layer(const Node *node) {
    return is_windowed(node) || node->op == OP_GEMM || node->op == OP_MATMUL ||
           node->op == OP_GLOBAL_AVERAGE_POOL || node->op == OP_GLOBAL_MAX_POOL;
}

// Shapes first travel only downstream, so that a layer's bias and activation stay with it.
static void follow_layers(Settler *settler) {
    FOR_EACH (const ValueId *, input, &settler->graph->inputs)
        if (graph_value(settler->graph, *input)->shape_is_fixed)
            keep_shape(settler, *input);
    for (size_t i = 0; i < settler->node_count; i++) {
        const Node *node = graph_node(settler->graph, settler->nodes[i]);
        Form best = {.result.rank = -1}, form;
        for (size_t slot = 0; slot < node->inputs.count; slot++)
            if (follows_operand(settler, node, slot, &form) && form.result.rank > best.result.rank)
                best = form;
        if (is_layer(node))
            keep_shape(settler, node->output);
        else if (best.result.rank >= 0)
            settle(settler, node->output, best);
    }
    settler->queue_head = settler->queue_end;
}

// Lets the offers so far spread, and returns node number `index`, or NULL after the last.
static const Node *next_turn(Settler *settler, size_t index) {
    spread(settler);
    return index < settler->node_count ? graph_node(settler->graph, settler->nodes[index]) : NULL;
}

// Whether it has taken its shape from a neighbour.
static bool is_follower(const Settler *settler, const Node *node) {
    return !form_is_rigid(settler->graph, node) && settler->choices[node->output].is_settled;
}

static void keep_input_shapes(Settler *settler, int lowest_rank) {
    FOR_EACH (const ValueId *, id, &settler->graph->inputs) {
        const Shape *shape = graph_shape(settler->graph, *id);
        if (shape->rank >= lowest_rank)
            settle(settler, *id,
                   (Form){.result = shape->rank < 2 ? shape_with_rank(shape, 2) : *shape});
        spread(settler);
    }
}

static void keep_node_shapes(Settler *settler, int lowest_rank) {
    const Node *node;
    for (size_t i = 0; (node = next_turn(settler, i)); i++)
        if (graph_shape(settler->graph, node->output)->rank >= lowest_rank)
            keep_shape(settler, node->output);
}

// A mask is given like its ids, and gets the axes for broadcasting afterwards.
static void squeeze_integer_inputs(Settler *settler) {
    FOR_EACH (const ValueId *, id, &settler->graph->inputs) {
        const Value *input = graph_value(settler->graph, *id);
        Shape *shape = &settler->choices[*id].form.result;
        if (type_is_integer(input->type) && !input->shape_is_fixed && shape->rank > 2 &&
            shape_span(shape, 1, shape->rank - 1) == 1)
            *shape = SHAPE(shape->dims[0], shape->dims[shape->rank - 1]);
    }
}

// From the most trustworthy offers to the least.
static void choose_shapes(Settler *settler) {
    const Node *node;
    follow_layers(settler);
    // What a Conv or pool reads is a real map, and so is a residual that is added to a map.
    for (size_t i = 0; (node = next_turn(settler, i)); i++)
        if (is_windowed(node))
            offer_to_operands(settler, node, 0);
    for (size_t i = 0; (node = next_turn(settler, i)); i++)
        if (is_follower(settler, node))
            offer_to_operands(settler, node, 3);
    // The height and width of a pointwise Conv are a guess, but it is a map.
    for (size_t i = 0; (node = next_turn(settler, i)); i++)
        if (form_is_pointwise(node))
            keep_shape(settler, node->output);
    for (size_t i = 0; (node = next_turn(settler, i)); i++) {
        if (form_is_rigid(settler->graph, node) && node->op != OP_GEMM) {
            keep_shape(settler, node->output);
            offer_to_operands(settler, node, 0);
        }
    }
    // Then any shape with spatial axes, before the flattening for a Gemm can spread into a map.
    for (int rank = MAX_RANK; rank > 2; rank--) {
        keep_input_shapes(settler, rank);
        keep_node_shapes(settler, rank);
    }
    for (size_t i = 0; (node = next_turn(settler, i)); i++)
        if (is_follower(settler, node) || node->op == OP_GEMM)
            offer_to_operands(settler, node, 0);
    FOR_EACH (const ValueId *, output, &settler->graph->outputs) {
        const Shape *shape = graph_shape(settler->graph, *output);
        if (*output != match_root(settler->graph, *output) && shape->rank >= 2)
            offer_upstream(settler, match_root(settler->graph, *output), shape);
        spread(settler);
    }
    keep_node_shapes(settler, 2);
    keep_input_shapes(settler, 0);
    keep_node_shapes(settler, 0);
    squeeze_integer_inputs(settler);
}

// `value`, or its root, or a new Reshape: whichever has `shape` once all is settled.
static ValueId view_as(Settler *settler, ValueId value, const Shape *shape) {
    Graph *graph = settler->graph;
    if (rewriter_is_constant(settler->rewriter, value))
        return graph_add_reshape(graph, value, *shape);
    ValueId root = match_root(graph, value);
    if (shape_equal(&settler->choices[root].form.result, shape))
        return root;
    if (value != root && shape_equal(graph_shape(graph, value), shape))
        return value;
    return graph_add_node(graph, OP_RESHAPE, &root, 1, &(Attributes){.shape = *shape});
}

// Needs the node's operands to have their old shapes still.
static void change_node(Settler *settler, NodeId id, int *hits) {
    Graph *graph = settler->graph;
    const Node old = *graph_node(graph, id);
    const Form *form = &settler->choices[old.output].form;
    Attributes attributes = form_attributes(graph, &old, form);
    graph->region = old.region;
    for (size_t slot = 0; slot < old.inputs.count; slot++) {
        Shape shape = form_operand(graph, &old, form, slot);
        ValueId *operand = &old.inputs.items[slot];
        ValueId view = old.op == OP_PLACEHOLDER ? match_root(graph, *operand)
                                                : view_as(settler, *operand, &shape);
        rewriter_require(settler->rewriter, view != NO_VALUE);
        *hits += view != *operand;
        *operand = view;
    }
    graph_node(graph, id)->attributes = attributes;
    graph_value(graph, old.output)->shape = form->result;
}

static void index_node(Settler *settler, NodeId id) {
    Node *node = graph_node(settler->graph, id);
    if (rewriter_is_constant(settler->rewriter, node->output))
        return;
    if (op_is_view(node->op)) {
        // The result of a Flatten would follow its input's shape.
        node->op = OP_RESHAPE;
        node->attributes.shape = *graph_shape(settler->graph, node->output);
        return;
    }
    Use *uses = arena_array(&settler->rewriter->arena, Use, node->inputs.count);
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        Choice *operand = &settler->choices[operand_root(settler, node, slot)];
        uses[slot] = (Use){node, slot, operand->first_use};
        operand->first_use = &uses[slot];
    }
    settler->nodes[settler->node_count++] = id;
}

int pass_settle_shapes(Rewriter *rewriter) {
    Graph *graph = rewriter->graph;
    Settler settler = {rewriter, graph,
                       arena_array(&rewriter->arena, NodeId, rewriter->order.count),
                       .choices = arena_array(&rewriter->arena, Choice, graph->values.count),
                       .queue = arena_array(&rewriter->arena, ValueId, graph->values.count)};
    for (ValueId id = 0; (size_t)id < graph->values.count; id++)
        settler.choices[id].form.result = *graph_shape(graph, id);
    for (size_t i = 0; i < rewriter->order.count; i++)
        index_node(&settler, rewriter->order.items[i]);
    choose_shapes(&settler);
    int hits = 0;
    for (size_t i = settler.node_count; i-- > 0;)
        change_node(&settler, settler.nodes[i], &hits);
    FOR_EACH (const ValueId *, id, &graph->inputs)
        graph_value(graph, *id)->shape = settler.choices[*id].form.result;
    return hits;
}
