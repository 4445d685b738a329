// Settles shapes across the graph, so that as few Reshapes as possible remain. Exact.
//
// Reshapes are looked through. Nodes that know their shapes offer them to their neighbours, the
// most trustworthy first. A node that has a form for an offer (forms.h) takes it and passes it on.
// Each value is settled once, so this takes linear time. Then Reshapes are put back wherever two
// neighbours still disagree.
#include "graph/rules/forms.h"
#include "graph/rules/rules.h"

enum { NO_USE = -1 };

typedef struct {
    const Node *node;
    size_t slot;
    int next;
} Use;

typedef struct {
    bool is_settled;
    Form form;
    int first_use;
} Choice;

typedef struct {
    Rewriter *rewriter;
    Graph *graph;
    NodeList nodes;  // those that compute on data, in order
    Choice *choices; // by ValueId
    LIST(Use) uses;
    ValueId *queue; // settled values; those from `queue_head` on have yet to make their offers
    size_t queue_head, queue_end;
} Settler;

static const Node *node_at(const Settler *settler, size_t index) {
    return graph_node(settler->graph, settler->nodes.items[index]);
}

// NULL for an input.
static const Node *producer(const Settler *settler, ValueId id) {
    const Value *value = graph_value(settler->graph, id);
    return value->kind == VALUE_COMPUTED ? graph_node(settler->graph, value->producer) : NULL;
}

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
    settle(settler, id, (Form){.result = *match_shape(settler->graph, id)});
}

static void offer_upstream(Settler *settler, ValueId id, const Shape *shape) {
    const Node *node = producer(settler, id);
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
        form->result.rank <= match_shape(settler->graph, node->output)->rank)
        return true;
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        ValueId part = operand_root(settler, node, slot);
        const Choice *choice = &settler->choices[part];
        const Node *source = producer(settler, part);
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
        for (int i = settler->choices[id].first_use; i != NO_USE; i = settler->uses.items[i].next) {
            const Use *use = &settler->uses.items[i];
            Form form;
            if (follows_operand(settler, use->node, use->slot, &form))
                settle(settler, use->node->output, form);
        }
        const Node *node = producer(settler, id);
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
    const ValueList *inputs = &settler->graph->inputs;
    for (size_t i = 0; i < inputs->count; i++)
        if (graph_value(settler->graph, inputs->items[i])->shape_is_fixed)
            keep_shape(settler, inputs->items[i]);
    for (size_t i = 0; i < settler->nodes.count; i++) {
        const Node *node = node_at(settler, i);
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

// Who makes the next offers, from the most trustworthy to the least.
typedef enum {
    TURN_WINDOWS,   // what a Conv or pool reads is a real map
    TURN_FOLLOWERS, // the other operands of nodes that follow a map, such as a residual
    TURN_POINTWISE, // its height and width are a guess, but it is a map
    TURN_RIGID,     // Transposes and the like
    TURN_MATRICES,  // Gemms, and what the followers have not offered yet
} Turn;

static void take_turn(Settler *settler, Turn turn, const Node *node) {
    bool is_rigid = form_is_rigid(settler->graph, node);
    bool is_follower = !is_rigid && settler->choices[node->output].is_settled;
    switch (turn) {
    case TURN_WINDOWS:
        if (is_windowed(node))
            offer_to_operands(settler, node, 0);
        break;
    case TURN_FOLLOWERS:
        if (is_follower)
            offer_to_operands(settler, node, 3);
        break;
    case TURN_POINTWISE:
        if (form_is_pointwise(node))
            keep_shape(settler, node->output);
        break;
    case TURN_RIGID:
        if (is_rigid && node->op != OP_GEMM) {
            keep_shape(settler, node->output);
            offer_to_operands(settler, node, 0);
        }
        break;
    case TURN_MATRICES:
        if (is_follower || node->op == OP_GEMM)
            offer_to_operands(settler, node, 0);
        break;
    }
    spread(settler);
}

static void give_turn(Settler *settler, Turn turn) {
    for (size_t i = 0; i < settler->nodes.count; i++)
        take_turn(settler, turn, node_at(settler, i));
}

static void keep_input_shapes(Settler *settler, int lowest_rank) {
    for (size_t i = 0; i < settler->graph->inputs.count; i++) {
        ValueId id = settler->graph->inputs.items[i];
        const Shape *shape = match_shape(settler->graph, id);
        if (shape->rank >= lowest_rank)
            settle(settler, id,
                   (Form){.result = shape->rank < 2 ? shape_with_rank(shape, 2) : *shape});
        spread(settler);
    }
}

static void keep_node_shapes(Settler *settler, int lowest_rank) {
    for (size_t i = 0; i < settler->nodes.count; i++) {
        ValueId id = node_at(settler, i)->output;
        if (match_shape(settler->graph, id)->rank >= lowest_rank)
            keep_shape(settler, id);
        spread(settler);
    }
}

// A mask is given like its ids, and gets the axes for broadcasting afterwards.
static void squeeze_integer_inputs(Settler *settler) {
    for (size_t i = 0; i < settler->graph->inputs.count; i++) {
        ValueId id = settler->graph->inputs.items[i];
        const Value *input = graph_value(settler->graph, id);
        Shape *shape = &settler->choices[id].form.result;
        if (type_is_integer(input->type) && !input->shape_is_fixed && shape->rank > 2 &&
            shape_span(shape, 1, shape->rank - 1) == 1)
            *shape = SHAPE(shape->dims[0], shape->dims[shape->rank - 1]);
    }
}

static void choose_shapes(Settler *settler) {
    follow_layers(settler);
    give_turn(settler, TURN_WINDOWS);
    give_turn(settler, TURN_FOLLOWERS);
    give_turn(settler, TURN_POINTWISE);
    give_turn(settler, TURN_RIGID);
    // Then any shape with spatial axes, before the flattening for a Gemm can spread into a map.
    for (int rank = MAX_RANK; rank > 2; rank--) {
        keep_input_shapes(settler, rank);
        keep_node_shapes(settler, rank);
    }
    give_turn(settler, TURN_MATRICES);
    for (size_t i = 0; i < settler->graph->outputs.count; i++) {
        ValueId output = settler->graph->outputs.items[i];
        const Shape *shape = match_shape(settler->graph, output);
        if (output != match_root(settler->graph, output) && shape->rank >= 2)
            offer_upstream(settler, match_root(settler->graph, output), shape);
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
    if (value != root && shape_equal(match_shape(graph, value), shape))
        return value;
    return graph_add_node(graph, OP_RESHAPE, &root, 1, &(Attributes){.shape = *shape});
}

// Needs the node's operands to have their old shapes still.
static bool change_node(Settler *settler, NodeId id, int *hits) {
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
        if (view == NO_VALUE)
            return false;
        *hits += view != *operand;
        *operand = view;
    }
    graph_node(graph, id)->attributes = attributes;
    graph_value(graph, old.output)->shape = form->result;
    return true;
}

static bool apply_choices(Settler *settler, int *hits) {
    Graph *graph = settler->graph;
    for (size_t i = settler->nodes.count; i-- > 0;)
        if (!change_node(settler, settler->nodes.items[i], hits))
            return false;
    for (size_t i = 0; i < graph->inputs.count; i++) {
        ValueId id = graph->inputs.items[i];
        graph_value(graph, id)->shape = settler->choices[id].form.result;
    }
    return true;
}

static bool index_node(Settler *settler, NodeId id) {
    Node *node = graph_node(settler->graph, id);
    if (rewriter_is_constant(settler->rewriter, node->output))
        return true;
    if (op_is_view(node->op)) {
        // The result of a Flatten would follow its input's shape.
        node->op = OP_RESHAPE;
        node->attributes.shape = *match_shape(settler->graph, node->output);
        return true;
    }
    for (size_t slot = 0; slot < node->inputs.count; slot++) {
        Choice *operand = &settler->choices[operand_root(settler, node, slot)];
        if (!list_push(&settler->uses, (Use){node, slot, operand->first_use}))
            return false;
        operand->first_use = (int)settler->uses.count - 1;
    }
    return list_push(&settler->nodes, id);
}

bool pass_settle_shapes(Rewriter *rewriter, int *hits) {
    Graph *graph = rewriter->graph;
    Settler settler = {rewriter, graph, .choices = calloc(graph->values.count + 1, sizeof(Choice)),
                       .queue = calloc(graph->values.count + 1, sizeof(ValueId))};
    bool ok =
        settler.choices && settler.queue && list_reserve(&settler.uses, rewriter->order.count + 1);
    for (ValueId id = 0; ok && (size_t)id < graph->values.count; id++)
        settler.choices[id] = (Choice){.form.result = *match_shape(graph, id), .first_use = NO_USE};
    for (size_t i = 0; ok && i < rewriter->order.count; i++)
        ok = index_node(&settler, rewriter->order.items[i]);
    if (ok) {
        choose_shapes(&settler);
        ok = apply_choices(&settler, hits);
    } else {
        (void)error_no_memory(rewriter->error);
    }
    free(settler.choices);
    free(settler.queue);
    list_free(&settler.nodes);
    list_free(&settler.uses);
    return ok;
}
