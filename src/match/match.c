// Takes the source and then the program through one algebra.

#include "graph/ranges.h"
#include "match/digests.h"

// Written-out sums take 24 bytes for each operand, and some tens of nanoseconds.
static const int64_t EXPANSION_BUDGET = 50000000;

// What is known of a value. Its terms are in the Match, until their last use.
typedef struct {
    size_t size; // of its terms
    bool is_planar, is_floor_of_exp;
    int uses;
} Lowered;

typedef struct {
    NodeList order;
    Term **terms;     // by ValueId
    Lowered *lowered; // likewise
    double largest_scale;
} SideState;

typedef struct {
    const MatchSide *sides;
    Match *match;
    Algebra algebra;
    Arena scratch;
    SideState states[SIDES];
    TermRuns runs[SIDES];
    AtomId first_input;
    int64_t input_size;
    ValueRange *source_ranges;
    bool has_source_guard; // see guards_softmax
} Matcher;

static void *allocate(Matcher *matcher, size_t count, size_t size) {
    void *memory = array_allocate(count, size);
    if (!memory)
        arena_give_up(&matcher->algebra.arena);
    return memory;
}

static void take_digest(Matcher *matcher, ValueId id) {
    int side = matcher->algebra.side;
    SideState *state = &matcher->states[side];
    const Term *terms = state->terms[id];
    size_t size = state->lowered[id].size;
    matcher->match->digests[side][id] = digest_of(terms, size);
    if (matcher->algebra.expansion != EXPAND_NOTHING)
        runs_add(&matcher->algebra, &matcher->runs[side], id, terms, size);
    for (size_t i = 0; i < size; i++)
        if (fabs(terms[i].scale) > state->largest_scale)
            state->largest_scale = fabs(terms[i].scale);
}

// A program's Exp may stop among the denormal numbers. Its Softmax loses that Max when it is named,
// but keeps it if it stays in pieces.
static void find_floors_of_exps(const Graph *graph, SideState *state) {
    FOR_EACH_NODE (node, graph, &state->order) {
        const Node *max = node->op == OP_EXP ? graph_producer(graph, node->inputs.items[0]) : NULL;
        if (!max || max->op != OP_MAX || state->lowered[max->output].uses > 1)
            continue;
        const Value *floor = graph_value(graph, max->inputs.items[1]);
        state->lowered[max->output].is_floor_of_exp =
            floor->data && shape_size(&floor->shape) == 1 &&
            exp(graph_constant_element(floor, 0)) < FLT_MIN;
    }
}

static void start_side(Matcher *matcher, int side) {
    const Graph *graph = matcher->sides[side].graph;
    SideState *state = &matcher->states[side];
    size_t count = matcher->match->counts[side] = graph->values.count;
    matcher->algebra.side = side;
    matcher->match->digests[side] = allocate(matcher, count, sizeof(Digest));
    state->terms = matcher->match->outputs[side] = allocate(matcher, count, sizeof(Term *));
    state->lowered = allocate(matcher, count, sizeof(Lowered));
    state->largest_scale = 1;
    FOR_EACH_NODE (node, graph, &state->order)
        FOR_EACH (const ValueId *, input, &node->inputs)
            state->lowered[*input].uses++;
    FOR_EACH (const ValueId *, output, &graph->outputs)
        state->lowered[*output].uses++;
    if (side == PROGRAM)
        find_floors_of_exps(graph, state);
}

// Makes room for the value's terms, in place of any that it has.
static Term *new_terms(Matcher *matcher, ValueId id, bool is_planar) {
    SideState *state = &matcher->states[matcher->algebra.side];
    const Shape *shape = graph_shape(matcher->sides[matcher->algebra.side].graph, id);
    Lowered *lowered = &state->lowered[id];
    lowered->is_planar = is_planar;
    lowered->size = (size_t)(is_planar ? planes_count(shape) : shape_size(shape));
    Term *terms = allocate(matcher, lowered->size, sizeof *terms);
    free(state->terms[id]);
    return state->terms[id] = terms;
}

// Whether both graphs take maps of one shape as that input.
static bool is_map(const Matcher *matcher, size_t index) {
    const Shape *shapes[SIDES];
    for (int side = 0; side < SIDES; side++) {
        const MatchSide *own = &matcher->sides[side];
        if (own->inputs->count != matcher->sides[!side].inputs->count ||
            index >= own->inputs->count)
            return false;
        shapes[side] = graph_shape(own->graph, own->inputs->items[index]);
    }
    return shapes[SOURCE]->rank == 4 && shape_equal(shapes[SOURCE], shapes[PROGRAM]) &&
           planes_count(shapes[SOURCE]) < shape_size(shapes[SOURCE]);
}

// An input that the other graph lacks has atoms of its own.
static void lower_inputs(Matcher *matcher, int side) {
    Algebra *algebra = &matcher->algebra;
    const Graph *graph = matcher->sides[side].graph;
    const ValueList *shared = matcher->sides[side].inputs;
    AtomId next = matcher->first_input;
    for (size_t i = 0; i < shared->count + graph->inputs.count; i++) {
        ValueId id = i < shared->count ? shared->items[i] : graph->inputs.items[i - shared->count];
        if (matcher->states[side].terms[id])
            continue;
        bool is_planar = algebra->expansion == EXPAND_NOTHING && is_map(matcher, i);
        Term *terms = new_terms(matcher, id, is_planar);
        size_t size = matcher->states[side].lowered[id].size;
        next = i < shared->count ? next : atoms_reserve(algebra, size);
        for (size_t k = 0; k < size; k++) {
            atom_at(algebra, next)->is_integer = !type_is_float(graph_type(graph, id));
            terms[k] = atom_use(algebra, next++, 1);
        }
        take_digest(matcher, id);
    }
}

static Elements elements_of(const Matcher *matcher, ValueId id) {
    const SideState *state = &matcher->states[matcher->algebra.side];
    return (Elements){graph_value(matcher->sides[matcher->algebra.side].graph, id),
                      state->terms[id], state->lowered[id].is_planar};
}

static Elements as_elements(Matcher *matcher, Elements elements) {
    if (!elements.is_planar)
        return elements;
    const Shape *shape = &elements.value->shape;
    Term *terms = arena_array(&matcher->scratch, Term, (size_t)shape_size(shape));
    planes_to_elements(&matcher->algebra, elements.terms, shape, terms);
    return (Elements){elements.value, terms, false};
}

// Whether it gives other numbers for a row of a Softmax that holds only -infinity, and so NaNs.
static bool guards_softmax(const Graph *graph, const Node *node) {
    if (node->op != OP_WHERE)
        return false;
    const Node *test = graph_producer(graph, node->inputs.items[0]);
    const Node *softmax = graph_producer(graph, node->inputs.items[2]);
    if (!test || test->op != OP_LESS || !softmax || softmax->op != OP_SOFTMAX)
        return false;
    const Node *maxima = graph_producer(graph, test->inputs.items[0]);
    const Value *bound = graph_value(graph, test->inputs.items[1]);
    return maxima && maxima->op == OP_REDUCE_MAX && maxima->attributes.keep_dims &&
           maxima->attributes.axes == 1U << softmax->attributes.axis &&
           maxima->inputs.items[0] == softmax->inputs.items[0] && bound->data &&
           shape_size(&bound->shape) == 1 && graph_constant_element(bound, 0) == -FLT_MAX &&
           shape_equal(graph_shape(graph, node->output), graph_shape(graph, softmax->output));
}

static void lower_step(Matcher *matcher, const Graph *graph, const Node *node) {
    SideState *state = &matcher->states[matcher->algebra.side];
    Elements *operands = arena_array(&matcher->scratch, Elements, node->inputs.count);
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        operands[slot] = elements_of(matcher, node->inputs.items[slot]);
    Lowering lowering = {&matcher->algebra,
                         &matcher->scratch,
                         node,
                         operands,
                         graph_shape(graph, node->output),
                         NULL,
                         graph_type(graph, node->output),
                         matcher->algebra.side == SOURCE &&
                             matcher->source_ranges[node->output].is_magnified,
                         state->lowered[node->output].is_floor_of_exp};
    bool is_guard = guards_softmax(graph, node);
    matcher->has_source_guard |= is_guard && matcher->algebra.side == SOURCE;
    bool takes_planes = !is_guard && !node->attributes.follows_overflow && planes_suit(&lowering);
    for (size_t slot = 0; !takes_planes && slot < node->inputs.count; slot++)
        operands[slot] = as_elements(matcher, operands[slot]);
    // The source has no result there, or has overflowed too, so the program may have any.
    if ((is_guard && !matcher->has_source_guard) || node->attributes.follows_overflow) {
        static const Node COPY = {.op = OP_RESHAPE};
        lowering.node = &COPY;
        lowering.operands = operands + 2;
    }
    lowering.results =
        new_terms(matcher, node->output, takes_planes && planes_are_results(&lowering));
    (takes_planes ? lower_planes : lower_node)(&lowering);
    arena_release(&matcher->scratch, NULL);
    take_digest(matcher, node->output);
    FOR_EACH (const ValueId *, input, &node->inputs) {
        if (--state->lowered[*input].uses == 0) {
            free(state->terms[*input]);
            state->terms[*input] = NULL;
        }
    }
}

// An output gets a term for each element, also if it is a constant or has planes.
static void finish_output(Matcher *matcher, ValueId id) {
    Elements elements = elements_of(matcher, id);
    if (elements.terms && !elements.is_planar)
        return;
    elements = as_elements(matcher, elements);
    Term *terms = new_terms(matcher, id, false);
    for (int64_t i = shape_size(&elements.value->shape); i-- > 0;)
        terms[i] = element_at(&elements, i);
    arena_release(&matcher->scratch, NULL);
    take_digest(matcher, id);
}

static void lower_side(Matcher *matcher, int side) {
    const Graph *graph = matcher->sides[side].graph;
    SideState *state = &matcher->states[side];
    start_side(matcher, side);
    lower_inputs(matcher, side);
    FOR_EACH_NODE (node, graph, &state->order)
        if (!state->terms[node->output])
            lower_step(matcher, graph, node);
    FOR_EACH (const ValueId *, output, &graph->outputs)
        finish_output(matcher, *output);
}

static void list_critical_points(Matcher *matcher) {
    Algebra *algebra = &matcher->algebra;
    for (int64_t element = 0; element < matcher->input_size; element++) {
        for (AtomId id = atom_at(algebra, matcher->first_input + (AtomId)element)->first_user; id;
             id = atom_at(algebra, id)->next) {
            const Atom *atom = atom_at(algebra, id);
            for (int i = 1; atom_is_unshared(atom) && i < atom->piece_count; i++)
                algebra_push(
                    algebra, &matcher->match->critical_points,
                    (CriticalPoint){element, algebra->pieces.items[atom->form + i].start.at});
            if (!atom_is_unshared(atom) || atom->kind != ATOM_FUNCTION)
                continue;
            Term operand = function_operand(algebra, id);
            algebra_push(algebra, &matcher->match->critical_points,
                         (CriticalPoint){element, -operand.shift / operand.scale});
        }
    }
}

// So that a large network does not use up the budget's time and memory before it is given up.
static double count_products(const Graph *graph, const NodeList *order) {
    double count = 0;
    FOR_EACH_NODE (node, graph, order) {
        if (node->op != OP_CONV && node->op != OP_GEMM)
            continue;
        const Shape *weights = graph_shape(graph, node->inputs.items[1]);
        count +=
            (double)graph_size(graph, node->output) * (double)shape_span(weights, 1, weights->rank);
    }
    return count;
}

static bool lower_both(Matcher *matcher, Error *error) {
    // x * 1e30 * 1e-30 is not x. Folding moves smaller factors than this.
    static const double LARGEST_EXTRA_SCALE = 1e12;
    Algebra *algebra = &matcher->algebra;
    if (setjmp(algebra->arena.exhausted))
        return (matcher->match->is_too_large = algebra->budget < 0) || error_no_memory(error);
    matcher->scratch.obeys_deadline = true;
    if (setjmp(matcher->scratch.exhausted))
        return error_no_memory(error);
    if (algebra->expansion >= EXPAND_LAYERS &&
        SIDES * count_products(matcher->sides[SOURCE].graph, &matcher->states[SOURCE].order) >
            (double)algebra->budget)
        return matcher->match->is_too_large = true;
    matcher->source_ranges =
        ranges_find(matcher->sides[SOURCE].graph, &matcher->states[SOURCE].order);
    if (!matcher->source_ranges)
        return error_no_memory(error);
    algebra_start(algebra);
    matcher->first_input = atoms_reserve(algebra, (size_t)matcher->input_size);
    for (int side = 0; side < SIDES; side++)
        lower_side(matcher, side);
    if (algebra->expansion != EXPAND_NOTHING) {
        digests_count_unmatched(algebra, matcher->runs, matcher->match->digests);
        list_critical_points(matcher);
    }
    matcher->match->may_overflow = algebra->has_dropped_atom ||
                                   matcher->states[PROGRAM].largest_scale >
                                       LARGEST_EXTRA_SCALE * matcher->states[SOURCE].largest_scale;
    return true;
}

bool match_graphs(const MatchSide sides[SIDES], Expansion expansion, Match *match, Error *error) {
    *match = (Match){0};
    AUTO_FREE Matcher *matcher = array_new(Matcher, 1);
    if (!matcher)
        return error_no_memory(error);
    matcher->sides = sides;
    matcher->match = match;
    matcher->algebra.expansion = expansion;
    matcher->algebra.budget = expansion < EXPAND_LAYERS ? UINT32_MAX : EXPANSION_BUDGET;
    matcher->input_size = graph_total_size(sides[SOURCE].graph, sides[SOURCE].inputs);
    bool ok = graph_order(sides[SOURCE].graph, &matcher->states[SOURCE].order, error) &&
              graph_order(sides[PROGRAM].graph, &matcher->states[PROGRAM].order, error) &&
              lower_both(matcher, error);
    for (int side = 0; side < SIDES; side++) {
        SideState *state = &matcher->states[side];
        list_free(&matcher->runs[side]);
        free(state->lowered);
        list_free(&state->order);
    }
    free(matcher->source_ranges);
    arena_release(&matcher->scratch, NULL);
    algebra_free(&matcher->algebra);
    return ok;
}

void match_free(Match *match) {
    for (int side = 0; side < SIDES; side++) {
        for (size_t id = 0; match->outputs[side] && id < match->counts[side]; id++)
            free(match->outputs[side][id]);
        free(match->outputs[side]);
        free(match->digests[side]);
    }
    list_free(&match->critical_points);
    *match = (Match){0};
}
