#include "record/ending.h"

#include "expr/constant_log.h"
#include "expr/transforms.h"
#include "support/bits.h"

enum {
    KNOWN_PRODUCTS = 1 << 14, // of the first layer, that are remembered
    RELEASED_WEIGHTS = 64,    // see end_watch_release_weights
    REPEATED_WEIGHTS = 4,     // fewer may be the scales of a normalisation, or one shared literal
    SOURCE_STEPS = 128,       // how far a factor is followed back towards the input
    IDLE_PAUSES = 2000,       // ticks or system calls with no tensor work and no new memory
    MIN_LAYER_PRODUCTS = 16,  // of constants, to count as a layer on another input
    MAX_CONSTANT_PRODUCTS = 1 << 20, // in a row, after which that layer is not followed further
};
enum { WEIGHT_IS_KNOWN = 1, WEIGHT_IS_REPEATED };

// How a factor follows from the inputs.
typedef struct {
    const EndWatch *watch;
    int steps_left;
    bool is_later_data;
    bool is_deep; // it comes from a layer, so its product is no part of the first
} Trace;

static bool is_spare(const EndWatch *watch, ValueId id) {
    const Subject *subject = watch->session->subject;
    for (size_t i = 0; i < subject->input_count; i++)
        if (watch->graph->inputs.items[i] == id)
            return subject->inputs[i].is_spare;
    return false;
}

static uint64_t hash_value(Trace *trace, ValueId id) {
    const Graph *graph = trace->watch->graph;
    const Value *value = graph_value(graph, id);
    if (value->kind == VALUE_CONSTANT)
        return hash_mix((uint64_t)shape_size(&value->shape),
                        bits_of_float((float)graph_constant_element(value, 0)));
    trace->is_later_data |= is_spare(trace->watch, id);
    if (value->kind == VALUE_INPUT || --trace->steps_left < 0)
        return hash_mix((uint64_t)id, 1);
    const Node *node = graph_node(graph, value->producer);
    trace->is_deep |= op_is_contraction(node->op);
    // The lifter does not say which elements a placeholder uses.
    uint64_t hash = hash_mix(node->op, node->op == OP_PLACEHOLDER ? (uint64_t)id : 0);
    NamedAttribute attributes[MAX_ATTRIBUTES];
    for (int i = 0, count = graph_node_attributes(graph, node, attributes); i < count; i++)
        for (int k = 0; attributes[i].type == ATTRIBUTE_INTS && k < attributes[i].count; k++)
            hash = hash_mix(hash, (uint64_t)attributes[i].ints[k]);
    FOR_EACH (const ValueId *, input, &node->inputs)
        hash = hash_mix(hash, hash_value(trace, *input));
    return hash;
}

static uint64_t hash_factor(Trace *trace, Tag tag) {
    const Formula *formula = trace->watch->session->formula;
    if (!tag_is_dynamic(tag))
        return formula_bits(formula, tag);
    if (!tag_is_node(tag)) {
        const Tensor *tensor = tensor_of(trace->watch->tensors, tag);
        return hash_mix(hash_value(trace, tensor->value), tag - tensor->first);
    }
    if (--trace->steps_left < 0)
        return tag;
    Tag operands[3];
    ExprOp op = formula_op(formula, tag);
    Expr node = formula_expr(formula, tag);
    trace->is_deep |= op_is_product(op) && op_is_sum(formula_op(formula, node.c)) &&
                      !transform_may_go_on(formula, node.c, node.a, node.b);
    uint64_t hash = op;
    for (int i = 0, count = formula_operands(formula, tag, operands); i < count; i++)
        hash = hash_mix(hash, hash_factor(trace, operands[i]));
    return hash;
}

static MapValue *find_weight(const EndWatch *watch, Tag weight) {
    return weight >= watch->lowest_weight && weight <= watch->highest_weight
               ? map_find(&watch->weights, weight)
               : NULL;
}

static void note_repeat(EndWatch *watch, MapValue *weight) {
    watch->repeated_weights += weight->number == WEIGHT_IS_KNOWN;
    weight->number = WEIGHT_IS_REPEATED;
    if (watch->repeated_weights >= REPEATED_WEIGHTS &&
        !watch->session->subject->is_followed_to_exit && watch->session->subject->state_count == 0)
        watch->ending = ENDING_REPEAT;
}

static bool learn(EndWatch *watch, Tag weight, uint64_t product) {
    MapValue *entry = map_insert(&watch->weights, weight);
    if (!entry || !map_insert(&watch->products, product))
        return false;
    entry->number = WEIGHT_IS_KNOWN;
    watch->lowest_weight = (Tag)min_of(watch->lowest_weight, weight);
    watch->highest_weight = (Tag)max_of(watch->highest_weight, weight);
    watch->is_learning = watch->products.count < KNOWN_PRODUCTS;
    return watch->first_weights.count == RELEASED_WEIGHTS ||
           list_push(&watch->first_weights, weight);
}

// Threads may come to the products in another order. Then it is the samples that repeat.
static bool scan_nodes(EndWatch *watch) {
    const Formula *formula = watch->session->formula;
    size_t i = watch->next_node;
    watch->next_node = formula->nodes.count;
    for (; i < formula->nodes.count && (watch->is_learning || watch->has_finished_something); i++) {
        ExprOp op = formula->node_ops.items[i] & NODE_OP_MASK;
        Expr node = formula->nodes.items[i];
        // The tiles of a transform overlap, and so repeat its products within one layer.
        if ((op != EXPR_TERM && op != EXPR_SAMPLE) || tag_is_dynamic(node.b) ||
            transform_may_go_on(formula, node.c, node.a, node.b))
            continue;
        MapValue *weight = find_weight(watch, node.b);
        // A lone product may be a norm's scale, which a compiler applies anew for each user.
        bool is_of_layer = op == EXPR_TERM && op_is_sum(formula_op(formula, node.c));
        if (weight ? !watch->has_finished_something : !watch->is_learning || !is_of_layer)
            continue;
        Trace trace = {.watch = watch, .steps_left = SOURCE_STEPS};
        uint64_t product = hash_mix(hash_factor(&trace, node.a), node.b);
        if (trace.is_deep)
            watch->is_learning &= watch->products.count < REPEATED_WEIGHTS;
        else if (weight && (trace.is_later_data || map_find(&watch->products, product)))
            note_repeat(watch, weight);
        else if (!weight && !learn(watch, node.b, product))
            return false;
    }
    return true;
}

static bool has_zero_factor(const Formula *formula, Tag tag) {
    return formula_op(formula, tag) == EXPR_MUL &&
           (formula_float(formula, formula_expr(formula, tag).a) == 0 ||
            formula_float(formula, formula_expr(formula, tag).b) == 0);
}

static bool is_stored_product(const Formula *formula, Tag tag) {
    return formula_op(formula, tag) == EXPR_MUL &&
           (formula_address(formula, formula_expr(formula, tag).a) ||
            formula_address(formula, formula_expr(formula, tag).b));
}

// Whether it adds a product to a sum of products.
static bool continues_layer(const Formula *formula, Tag sum, Tag term) {
    if (formula_op(formula, sum) != EXPR_ADD || !is_stored_product(formula, term))
        return false;
    Expr before = formula_expr(formula, sum);
    Expr product = formula_expr(formula, term);
    return product.a != product.b &&
           (is_stored_product(formula, before.a) || is_stored_product(formula, before.b));
}

// An input that the program makes or reads anew is a constant to us.
static void scan_constants(EndWatch *watch) {
    const Formula *formula = watch->session->formula;
    bool may_repeat = watch->knows_dispatcher && watch->has_finished_something;
    for (Expr step; constant_log_next(formula, &watch->next_constant, &step) &&
                    watch->ending == ENDING_NONE;) {
        bool is_layer = step.c == EXPR_ADD && (continues_layer(formula, step.a, step.b) ||
                                               continues_layer(formula, step.b, step.a));
        watch->constant_products += is_layer;
        watch->has_other_data |=
            is_layer && !has_zero_factor(formula, step.a) && !has_zero_factor(formula, step.b);
        watch->recent_constant_products += is_layer;
        if (!may_repeat || step.c != EXPR_MUL)
            continue;
        MapValue *weight = find_weight(watch, step.a);
        weight = weight ? weight : find_weight(watch, step.b);
        if (weight)
            note_repeat(watch, weight);
    }
}

// Constants are far too slow and large for a whole network.
static void watch_for_other_layers(EndWatch *watch) {
    const Session *session = watch->session;
    if (session->activity.sums > 0)
        watch->recent_constant_products = 0;
    scan_constants(watch);
    if (watch->ending == ENDING_NONE && watch->recent_constant_products > MAX_CONSTANT_PRODUCTS &&
        (watch->span.has_work ? watch->has_left_dispatcher : session->subject->has_rivals))
        watch->ending = ENDING_OTHER;
}

bool end_watch_saw_other_layers(const EndWatch *watch) {
    uint64_t of_repeat = watch->ending == ENDING_REPEAT ? watch->recent_constant_products : 0;
    return watch->constant_products - of_repeat >= MIN_LAYER_PRODUCTS;
}

static void watch_for_idling(EndWatch *watch) {
    const Session *session = watch->session;
    const Activity *activity = &session->activity;
    uint64_t footprint = machine_footprint(session->machine);
    if (activity->dynamic + activity->moves > 0 || footprint != watch->footprint)
        watch->idle_pauses = 0;
    watch->footprint = footprint;
    watch->idle_pauses += (session->pause.happened & (HAPPENED_TICK | HAPPENED_SYSCALL)) != 0;
    if (watch->idle_pauses > IDLE_PAUSES || (session->pause.happened & HAPPENED_WAIT))
        watch->ending = ENDING_IDLE;
}

void end_watch_start(EndWatch *watch, const Session *session, const Graph *graph,
                     const Tensors *tensors) {
    *watch = (EndWatch){.session = session,
                        .graph = graph,
                        .tensors = tensors,
                        .lowest_weight = FIRST_ELEMENT,
                        .is_learning = true};
}

bool end_watch_update(EndWatch *watch, Error *error) {
    const Session *session = watch->session;
    if (!span_update(&watch->span, &session->stack, session->activity.sums > 0, 0))
        return error_no_memory(error);
    watch_for_other_layers(watch);
    if (watch->ending == ENDING_NONE && (session->pause.happened & HAPPENED_EXIT))
        watch->ending = ENDING_EXIT;
    uint64_t limit = session->subject->work_limit;
    if (watch->ending == ENDING_NONE && limit > 0 && session->formula->dynamic_work > limit)
        watch->ending = ENDING_IDLE;
    if (!watch->span.has_work || watch->ending != ENDING_NONE)
        return true;
    int depth = call_stack_depth(&session->stack);
    bool may_not_exit = session->subject->may_not_exit;
    watch->has_left_dispatcher |= watch->knows_dispatcher && depth < watch->dispatcher_depth;
    watch->has_finished_something |=
        session->has_transfer || watch->has_left_dispatcher ||
        session->subject->loops_over_frames ||
        (may_not_exit && (watch->knows_dispatcher || depth < watch->span.depth));
    if (may_not_exit)
        watch_for_idling(watch);
    return scan_nodes(watch) || error_no_memory(error);
}

bool end_watch_end_region(EndWatch *watch, Error *error) {
    bool ok = watch->ending != ENDING_NONE || scan_nodes(watch);
    watch->next_node = 0;
    return ok || error_no_memory(error);
}

void end_watch_note_dispatcher(EndWatch *watch) {
    if (watch->knows_dispatcher)
        return;
    watch->knows_dispatcher = true;
    watch->dispatcher_depth = watch->span.depth;
    watch->has_finished_something = watch->session->subject->loops_over_frames;
    watch->is_learning &= watch->products.count < REPEATED_WEIGHTS;
}

void end_watch_forget_steps(EndWatch *watch) {
    span_reset(&watch->span, &watch->session->stack);
    watch->has_finished_something = watch->session->subject->loops_over_frames;
}

void end_watch_release_weights(const EndWatch *watch) {
    for (size_t i = 0; watch->has_finished_something && i < watch->first_weights.count; i++)
        watch->session->formula->weight_marks[watch->first_weights.items[i]] = 0;
}

void end_watch_free(EndWatch *watch) {
    map_free(&watch->products);
    map_free(&watch->weights);
    list_free(&watch->first_weights);
    list_free(&watch->span.frames);
}
