// Patterns of nodes, by which a rule says what it looks for. This is x * c + x, in any order:
//
//     enum { X, C };
//     NODE(OP_ADD, NODE(OP_MUL, ANY(X), FLOATS(C)), ANY(X))
//
// X and C are slots. Their first use binds them to a value, and later ones must meet an equal one.
#pragma once

#include "graph/rules/elements.h"
#include "graph/rules/match.h"

typedef struct Pattern {
    enum {
        IS_NODE,
        IS_ANY,
        IS_FLOATS,
        IS_NUMBER,
        IS_EXACTLY,
        IS_EITHER,
        IS_VIEWED,
        IS_REPEATED
    } kind;
    int which; // an operator or a slot
    const struct Pattern *operands[3];
    double number;
} Pattern;

#define PATTERN(...) (&(const Pattern){.kind = __VA_ARGS__})
// The operands of an operator that commutes may come in either order. A reduction must cover just
// the match's span.
#define NODE(op, ...) PATTERN(IS_NODE, op, {__VA_ARGS__})
#define ANY(slot) PATTERN(IS_ANY, slot)
#define CALLED(slot, pattern) PATTERN(IS_ANY, slot, {pattern})
#define FLOATS(slot) PATTERN(IS_FLOATS, slot) // a constant
#define NUMBER(slot) PATTERN(IS_NUMBER, slot) // a constant with one number throughout
#define EXACTLY(value) PATTERN(IS_EXACTLY, .number = (value)) // a NUMBER of this value
#define EITHER(...) PATTERN(IS_EITHER, 0, {__VA_ARGS__})
// Looks through Reshapes in all of the pattern. The rule must see to it that elements line up.
#define VIEWED(pattern) PATTERN(IS_VIEWED, 0, {pattern})
// An operand that its node broadcasts along the match's span. The first of these sets the span.
#define REPEATED(pattern) PATTERN(IS_REPEATED, 0, {pattern})

#define INVERSE(x) NODE(OP_DIV, EXACTLY(1), x)
#define NEGATED(x) \
    EITHER(NODE(OP_NEG, x), NODE(OP_SUB, EXACTLY(0), x), NODE(OP_MUL, x, EXACTLY(-1)))

enum { MAX_SLOTS = 10 };

typedef struct {
    ValueId at[MAX_SLOTS]; // NO_VALUE for a slot that was not bound
    Span span;
} Match;

// Fills `match` with the first way in which the value fits, or else leaves every slot unbound.
// `id` may be NO_VALUE.
bool pattern_match(const Graph *graph, ValueId id, const Pattern *pattern, Match *match);
// The value that slot 0 is bound to; NO_VALUE if the pattern does not fit.
ValueId pattern_find(const Graph *graph, ValueId id, const Pattern *pattern);

typedef struct {
    Element at[MAX_SLOTS];
} ElementMatch;

// The same for one element, which is followed through all moves. The pattern may have elementwise
// NODEs, ANY, CALLED, EXACTLY and EITHER.
bool pattern_match_element(const Graph *graph, Element element, const Pattern *pattern,
                           ElementMatch *match);
