#include "graph/rules/pattern.h"

#include <string.h>

// A value that has yet to be matched, and then the others. Keeping those in a list lets a late
// failure undo any earlier choice.
typedef struct Goal {
    const Pattern *pattern;
    ValueId id;
    bool is_viewed;
    ValueId user; // the result of the node that takes it
    const struct Goal *next;
} Goal;

static bool solve(const Graph *graph, const Goal *goal, Match so_far, Match *match);

static bool solve_node(const Graph *graph, const Goal *goal, ValueId id, const Match *so_far,
                       Match *match) {
    const Node *node = match_op(graph, id, goal->pattern->which);
    if (!node ||
        (op_info(node->op)->family == FAMILY_REDUCE && !match_reduces(graph, node, &so_far->span)))
        return false;
    for (size_t swap = 0; swap <= op_has(node->op, OP_COMMUTES); swap++) {
        Goal goals[COUNT_OF(goal->pattern->operands)];
        const Goal *next = goal->next;
        for (size_t k = node->inputs.count; k-- > 0; next = &goals[k])
            goals[k] = (Goal){goal->pattern->operands[k], match_input(node, k ^ swap),
                              goal->is_viewed, id, next};
        if (solve(graph, next, *so_far, match))
            return true;
    }
    return false;
}

// A compiler may keep two copies of a constant, and in different shapes.
static bool bind(const Graph *graph, ValueId *slot, ValueId id, bool is_viewed) {
    *slot = *slot == NO_VALUE ? id : *slot;
    const Value *old = match_floats(graph, *slot), *other = match_floats(graph, id);
    return match_equal(graph, *slot, id) ||
           (is_viewed && old && other && old->type == other->type &&
            graph_size(graph, *slot) == graph_size(graph, id) &&
            memcmp(old->data, other->data, graph_size(graph, id) * type_size(old->type)) == 0);
}

static bool is_repeated(const Graph *graph, const Goal *goal, Span *span) {
    const Shape *result = graph_shape(graph, goal->user);
    Span own;
    if (!match_span(result, match_repeated_axes(graph_shape(graph, goal->id), result), &own))
        return false;
    *span = span->length ? *span : own;
    return match_same_span(span, &own);
}

static bool solve(const Graph *graph, const Goal *goal, Match so_far, Match *match) {
    if (!goal) {
        *match = so_far;
        return true;
    }
    const Pattern *pattern = goal->pattern;
    ValueId id = goal->is_viewed ? match_root(graph, goal->id) : goal->id;
    Goal inner = *goal;
    bool fits = true;
    double number;
    switch (pattern->kind) {
    case IS_NODE: return solve_node(graph, goal, id, &so_far, match);
    case IS_ANY:
    case IS_FLOATS:
    case IS_NUMBER:
        fits = (pattern->kind != IS_FLOATS || match_floats(graph, id)) &&
               (pattern->kind != IS_NUMBER || match_number(graph, id, &number)) &&
               bind(graph, &so_far.at[pattern->which], id, goal->is_viewed);
        break;
    case IS_EXACTLY: fits = match_is(graph, id, pattern->number); break;
    case IS_VIEWED: inner.is_viewed = true; break;
    case IS_REPEATED: fits = is_repeated(graph, goal, &so_far.span); break;
    case IS_EITHER: break;
    }
    for (size_t k = 0; fits && k < COUNT_OF(pattern->operands) && pattern->operands[k]; k++) {
        inner.pattern = pattern->operands[k];
        if (solve(graph, &inner, so_far, match))
            return true;
    }
    return fits && !pattern->operands[0] && solve(graph, goal->next, so_far, match);
}

bool pattern_match(const Graph *graph, ValueId id, const Pattern *pattern, Match *match) {
    *match = (Match){0};
    for (int slot = 0; slot < MAX_SLOTS; slot++)
        match->at[slot] = NO_VALUE;
    return id != NO_VALUE && solve(graph, &(Goal){pattern, .id = id}, *match, match);
}

ValueId pattern_find(const Graph *graph, ValueId id, const Pattern *pattern) {
    Match match;
    return pattern_match(graph, id, pattern, &match) ? match.at[0] : NO_VALUE;
}

typedef struct ElementGoal {
    const Pattern *pattern;
    Element element;
    const struct ElementGoal *next;
} ElementGoal;

static bool solve_element(const Graph *graph, const ElementGoal *goal, ElementMatch *match) {
    if (!goal)
        return true;
    const Pattern *pattern = goal->pattern;
    const Value *value = graph_value(graph, goal->element.value);
    if (pattern->kind == IS_EXACTLY)
        return value->data &&
               graph_constant_element(value, goal->element.index) == pattern->number &&
               solve_element(graph, goal->next, match);
    const Node *node =
        pattern->kind == IS_NODE ? match_op(graph, goal->element.value, pattern->which) : NULL;
    for (size_t swap = 0; node && swap <= op_has(node->op, OP_COMMUTES); swap++) {
        ElementGoal goals[COUNT_OF(pattern->operands)];
        const ElementGoal *next = goal->next;
        for (size_t k = node->inputs.count; k-- > 0; next = &goals[k])
            goals[k] = (ElementGoal){pattern->operands[k],
                                     elements_operand(graph, goal->element, k ^ swap), next};
        if (solve_element(graph, next, match))
            return true;
    }
    if (pattern->kind == IS_NODE)
        return false;
    Element *slot = pattern->kind == IS_ANY ? &match->at[pattern->which] : &(Element){0, NO_VALUE};
    Element before = *slot;
    if (before.value != NO_VALUE && !elements_are_one(before, goal->element))
        return false;
    *slot = goal->element;
    bool fits = !pattern->operands[0] && solve_element(graph, goal->next, match);
    for (size_t k = 0; !fits && k < COUNT_OF(pattern->operands) && pattern->operands[k]; k++)
        fits = solve_element(graph, &(ElementGoal){pattern->operands[k], goal->element, goal->next},
                             match);
    *slot = fits ? *slot : before;
    return fits;
}

bool pattern_match_element(const Graph *graph, Element element, const Pattern *pattern,
                           ElementMatch *match) {
    for (int slot = 0; slot < MAX_SLOTS; slot++)
        match->at[slot] = (Element){0, NO_VALUE};
    return solve_element(graph, &(ElementGoal){pattern, .element = element}, match);
}
