// Makes one LSTM, GRU or RNN node of a chain of steps that have the same weights. It is exact but
// for the order of the sums.
#include <string.h>

#include "graph/rules/cell.h"
#include "graph/rules/rules.h"

// A shorter chain reads well enough unrolled, and its source may have been so too.
enum { LEAST_STEPS = 8, LARGEST_STATE = 1 << 16 };

// The steps go from the last to the first.
typedef struct {
    Rewriter *rewriter;
    Graph *graph;
    Cell cell;
    CellStep *steps;
    int64_t count, room;
} Chain;

static int64_t state_size(const Chain *chain) {
    return chain->cell.batch * chain->cell.hidden;
}

static bool are_one(const Element *a, const Element *b, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (!elements_are_one(a[i], b[i]))
            return false;
    return true;
}

static bool extend(Chain *chain, Map *rows) {
    const CellStep *later = &chain->steps[chain->count - 1];
    CellStep *step = &chain->steps[chain->count];
    for (int guess = CELL_HAS_NO_STATE;
         later->previous && chain->count < chain->room && guess < CELL_GUESSES; guess++) {
        step->state = later->previous;
        if (cell_read_step(chain->rewriter, rows, &chain->cell, guess, step) &&
            (!step->memory || are_one(step->memory, later->remembered, state_size(chain))))
            return ++chain->count;
    }
    return false;
}

static bool follow_back(Chain *chain, const Cell *kind, const Element *last) {
    Map rows = {0};
    chain->count = 0;
    for (int guess = 0; guess < CELL_GUESSES && chain->count < LEAST_STEPS; guess++) {
        chain->cell = *kind;
        chain->steps[0].state = last;
        chain->count = cell_read_step(chain->rewriter, &rows, &chain->cell, guess, chain->steps);
        while (chain->count > 0 && extend(chain, &rows))
            continue;
    }
    map_free(&rows);
    return chain->count >= LEAST_STEPS;
}

// Whether the node gives the last state of a chain, for one sample or for one in each row.
static bool find_chain(Chain *chain, const Node *node) {
    const Shape *shape = graph_shape(chain->graph, node->output);
    int64_t size = shape_size(shape);
    bool is_plain = node->op == OP_TANH || node->op == OP_RELU;
    if ((!is_plain && node->op != OP_MUL && node->op != OP_ADD) || size > LARGEST_STATE ||
        shape->rank == 0 || graph_type(chain->graph, node->output) != TYPE_FLOAT32)
        return false;
    Element *last = arena_array(&chain->rewriter->arena, Element, size);
    for (int64_t i = 0; i < size; i++)
        last[i] = (Element){i, node->output};
    Cell kind = {is_plain             ? OP_RNN
                 : node->op == OP_MUL ? OP_LSTM
                                      : OP_GRU,
                 .attributes.is_rectified = node->op == OP_RELU};
    for (int axis = 0; axis < shape->rank; axis++) {
        kind.hidden = shape_span(shape, axis, shape->rank);
        kind.batch = size / kind.hidden;
        if (shape->dims[axis] > 1 && follow_back(chain, &kind, last))
            return true;
    }
    return false;
}

// By value: for each of its elements, which of the chain's states it is, plus one. NULL for a value
// that has none.
static int64_t **number_states(const Chain *chain, bool is_reversed) {
    Arena *arena = &chain->rewriter->arena;
    int64_t **numbers = arena_array(arena, int64_t *, chain->graph->values.count);
    for (int64_t i = 0; i < chain->count * state_size(chain); i++) {
        int64_t time = i / state_size(chain);
        Element state =
            chain->steps[is_reversed ? time : chain->count - 1 - time].state[i % state_size(chain)];
        if (!numbers[state.value])
            numbers[state.value] =
                arena_array(arena, int64_t, graph_size(chain->graph, state.value));
        numbers[state.value][state.index] = i + 1;
    }
    return numbers;
}

static bool any_is_marked(const bool *marks, const Element *elements, int64_t count) {
    for (int64_t i = 0; elements && i < count; i++)
        if (marks[elements[i].value])
            return true;
    return false;
}

// It cannot if a tensor is only partly its states, or if an input comes from an earlier state, as
// in a decoder.
static bool can_be_one_node(const Chain *chain, int64_t *const *numbers) {
    const Graph *graph = chain->graph;
    bool *follows = arena_array(&chain->rewriter->arena, bool, graph->values.count);
    FOR_EACH_NODE (node, graph, &chain->rewriter->order) {
        const int64_t *own = numbers[node->output];
        for (int64_t i = own ? graph_size(graph, node->output) : 0; i-- > 0;)
            if (own[i] == 0)
                return false;
        follows[node->output] = own;
        FOR_EACH (const ValueId *, input, &node->inputs)
            follows[node->output] |= follows[*input];
    }
    const CellStep *first = &chain->steps[chain->count - 1];
    bool can = !any_is_marked(follows, first->previous, state_size(chain)) &&
               !any_is_marked(follows, first->remembered, state_size(chain));
    for (const CellStep *step = chain->steps; can && step <= first; step++)
        can = !any_is_marked(follows, step->inputs, chain->cell.batch * chain->cell.features);
    return can;
}

static ValueId add_parameters(Graph *graph, const float *numbers, Shape shape) {
    ValueId id = graph_add_constant(graph, TYPE_FLOAT32, shape);
    if (id != NO_VALUE)
        memcpy(graph_value(graph, id)->data, numbers, (size_t)shape_size(&shape) * sizeof *numbers);
    return id;
}

// Returns how many it has.
static size_t add_operands(const Chain *chain, bool is_reversed, ValueId *inputs) {
    const Cell *cell = &chain->cell;
    Arena *arena = &chain->rewriter->arena;
    int64_t size = cell->batch * cell->features, rows = op_gate_count(cell->op) * cell->hidden;
    Element *sequence = arena_array(arena, Element, chain->count * size);
    for (int64_t time = 0; time < chain->count; time++)
        memcpy(sequence + time * size,
               chain->steps[is_reversed ? time : chain->count - 1 - time].inputs,
               (size_t)size * sizeof *sequence);
    size_t count = 0;
    inputs[count++] = elements_add_view(chain->graph, arena, sequence,
                                        SHAPE(chain->count, cell->batch, cell->features));
    inputs[count++] = add_parameters(chain->graph, cell->weights, SHAPE(1, rows, cell->features));
    inputs[count++] = add_parameters(chain->graph, cell->recurrence, SHAPE(1, rows, cell->hidden));
    inputs[count++] = add_parameters(chain->graph, cell->biases, SHAPE(1, 2 * rows));
    const CellStep *first = &chain->steps[chain->count - 1];
    const Element *states[] = {first->previous, first->remembered};
    for (size_t i = 0; i < COUNT_OF(states) && states[i]; i++)
        inputs[count++] =
            elements_add_view(chain->graph, arena, states[i], SHAPE(1, cell->batch, cell->hidden));
    return count;
}

// `numbers` says which element of `source` each of the value's is, plus one.
static void replace(const Chain *chain, ValueId id, const int64_t *numbers, ValueId source) {
    Rewriter *rewriter = chain->rewriter;
    int64_t size = graph_size(chain->graph, id);
    Element *elements = arena_array(&rewriter->arena, Element, size);
    for (int64_t i = 0; i < size; i++)
        elements[i] = (Element){numbers[i] - 1, source};
    NodeId node = graph_value(chain->graph, id)->producer;
    rewriter_prepare(rewriter, node);
    rewriter_replace(
        rewriter, node,
        elements_add_view(chain->graph, &rewriter->arena, elements, SHAPE(1, 1, size)));
}

// The last cell state is a further result, if it is a tensor of its own that something else takes.
static void replace_memory(const Chain *chain, const Node *layer) {
    Graph *graph = chain->graph;
    const Element *memory = chain->steps[0].memory;
    int64_t size = state_size(chain);
    if (!memory || graph_size(graph, memory->value) != size ||
        rewriter_uses(chain->rewriter, memory->value) == 0)
        return;
    int64_t *numbers = arena_array(&chain->rewriter->arena, int64_t, size);
    for (int64_t i = 0; i < size; i++) {
        if (memory[i].value != memory->value)
            return;
        numbers[memory[i].index] = i + 1;
    }
    Node twin = *layer;
    twin.attributes.gives_cell_state = true;
    graph->region = twin.region;
    replace(chain, memory->value, numbers,
            graph_add_node(graph, twin.op, twin.inputs.items, twin.inputs.count, &twin.attributes));
}

static bool roll_up(Chain *chain) {
    Graph *graph = chain->graph;
    Element first = *chain->steps[chain->count - 1].inputs, last = *chain->steps[0].inputs;
    Attributes *attributes = &chain->cell.attributes;
    attributes->is_reversed = first.value == last.value && first.index > last.index;
    attributes->size = chain->cell.hidden;
    int64_t *const *numbers = number_states(chain, attributes->is_reversed);
    size_t value_count = graph->values.count;
    if (!can_be_one_node(chain, numbers))
        return false;
    int first_region =
        graph_producer(graph, chain->steps[chain->count - 1].state->value)->first_region;
    graph->region = graph_producer(graph, chain->steps[0].state->value)->region;
    ValueId inputs[6];
    size_t count = add_operands(chain, attributes->is_reversed, inputs);
    ValueId states = graph_add_node(graph, chain->cell.op, inputs, count, attributes);
    rewriter_require(chain->rewriter, states != NO_VALUE);
    graph_producer(graph, states)->first_region = first_region;
    // From the first on, while the later steps still keep each alive.
    FOR_EACH_NODE (node, graph, &chain->rewriter->order)
        if ((size_t)node->output < value_count && numbers[node->output])
            replace(chain, node->output, numbers[node->output], states);
    replace_memory(chain, graph_producer(graph, states));
    return true;
}

// The nodes at which chains end, from the last on. Returns how many.
static size_t find_ends(Chain *chain, NodeId *ends) {
    Rewriter *rewriter = chain->rewriter;
    bool *is_state = arena_array(&rewriter->arena, bool, chain->graph->values.count);
    size_t count = 0;
    for (size_t i = rewriter->order.count; i-- > 0;) {
        SCRATCH_SCOPE(&rewriter->arena);
        const Node *node = graph_node(chain->graph, rewriter->order.items[i]);
        if (is_state[node->output] || !find_chain(chain, node))
            continue;
        ends[count++] = rewriter->order.items[i];
        for (int64_t k = 0; k < chain->count; k++)
            is_state[chain->steps[k].state->value] = true;
    }
    return count;
}

// A Concat of the steps of recurrent layers -> their results, perhaps transposed or joined. Exact.
ValueId rule_stack_steps(Rewriter *rewriter, const Node *node) {
    Graph *graph = rewriter->graph;
    const Node *layer =
        graph_producer(graph, elements_origin(graph, (Element){0, node->output}).value);
    if (!layer || !op_gate_count(layer->op) || node->inputs.count < LEAST_STEPS)
        return NO_VALUE;
    const int64_t *dims = graph_shape(graph, layer->output)->dims;
    int64_t size = graph_size(graph, node->output), steps = dims[0], batch = dims[2];
    if (layer->attributes.gives_cell_state || size % (steps * batch) != 0)
        return NO_VALUE;
    Element *table = arena_array(&rewriter->arena, Element, size);
    for (int64_t i = 0; i < size; i++)
        table[i] = elements_origin(graph, (Element){i, node->output});
    int64_t width = size / (steps * batch);
    const Shape shapes[] = {SHAPE(steps, batch, width), SHAPE(batch, steps, width),
                            SHAPE(batch, width, steps)};
    for (size_t i = 0; i < COUNT_OF(shapes); i++)
        if (elements_are_plain_view(table, shapes[i]))
            return elements_add_view(graph, &rewriter->arena, table, shapes[i]);
    return NO_VALUE;
}

// The states that a program writes one after the other get their axes back.
static void stack_outputs(Rewriter *rewriter) {
    Graph *graph = rewriter->graph;
    FOR_EACH (ValueId *, output, &graph->outputs) {
        const Node *concat = match_root_op(graph, *output, OP_CONCAT);
        if (!concat)
            continue;
        NodeId id = graph_value(graph, concat->output)->producer;
        rewriter_prepare(rewriter, id);
        ValueId stack = rule_stack_steps(rewriter, graph_node(graph, id));
        if (stack != NO_VALUE)
            *output = graph_value(graph, *output)->same_as = stack;
    }
}

int pass_recurrent(Rewriter *rewriter) {
    Chain chain = {rewriter, rewriter->graph, .room = 1};
    FOR_EACH_NODE (node, chain.graph, &rewriter->order)
        chain.room += node->op == OP_GEMM || node->op == OP_MATMUL;
    if (chain.room < LEAST_STEPS)
        return 0;
    chain.steps = arena_array(&rewriter->arena, CellStep, chain.room + 1);
    NodeId *ends = arena_array(&rewriter->arena, NodeId, rewriter->order.count);
    int rolled = 0;
    // An earlier layer goes first, so that the next finds its inputs in one tensor.
    for (size_t i = find_ends(&chain, ends); i-- > 0;) {
        SCRATCH_SCOPE(&rewriter->arena);
        rolled += find_chain(&chain, graph_node(chain.graph, ends[i])) && roll_up(&chain);
        rewriter_survey(rewriter);
    }
    if (rolled > 0)
        stack_outputs(rewriter);
    return rolled;
}
