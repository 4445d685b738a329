// The lifter's notes on each node of a region's formula.
#pragma once

#include "lift/sums.h"

enum {
    NODE_IS_ROOT = 1,    // the program still holds it
    NODE_IS_NEEDED = 2,  // it must become an element of a tensor
    NODE_IS_OPERAND = 4, // of something other than a longer chain of its own kind
    NODE_IS_LINK = 8,    // in such a chain
    NODE_HAS_PRODUCTS = 16,
    NODE_IS_VISITED = 32,
    NODE_TELLS_ZEROS = 64, // a test of a sign bit, where a negative zero matters
};

typedef struct {
    Lifter *lifter;
    size_t count;
    uint8_t *flags;
    Tag *states; // its level, which is static as a tag; then its element, or why it has none
    const uint32_t *result_numbers; // plus one: the result in memory that it goes into, or 0
    const Place *places;            // by result
    Expr *as_stored; // the nodes with words of buffers as operands; NULL if there are no buffers
} RegionNodes;

// Sums, maxima and minima are chains of nodes, which are lifted whole. EXPR_WORD for other nodes.
static inline ExprOp chain_kind(ExprOp op) {
    return op_is_sum(op) ? EXPR_ADD : op == EXPR_MAX || op == EXPR_MIN ? op : EXPR_WORD;
}

// Whether the operand, in field `field` of a node with this op, can be a link of the node's chain.
static inline bool continues_chain(const Formula *formula, ExprOp op, int field, Tag operand) {
    return chain_kind(op) != EXPR_WORD && tag_is_node(operand) &&
           (!op_is_product(op) || field == 2) &&
           chain_kind(formula_op(formula, operand)) == chain_kind(op);
}

// The operands of a node by field, with TAG_ZERO for a field that is no tag.
static inline void fields_of(const Formula *formula, size_t index, Tag fields[3]) {
    ExprOp op = formula->node_ops.items[index] & NODE_OP_MASK;
    Expr node = formula->nodes.items[index];
    fields[0] = op_is_tally(op) ? TAG_ZERO : node.a;
    fields[1] = op_is_tally(op) ? TAG_ZERO : node.b;
    fields[2] = op_is_opaque(op) ? TAG_ZERO : node.c;
}

// What an operand has been lifted to.
static inline Tag lifted_tag(const RegionNodes *nodes, Tag tag) {
    return tag_is_node(tag) ? nodes->states[tag - FIRST_NODE] : tag;
}

// chains.c: lifts the nodes of one level that end chains of this kind
void chains_lift(RegionNodes *nodes, ExprOp kind, const Keyed *members, size_t count);

// refinements.c: after the divisions or square roots of one level have been lifted
void refinements_note(const RegionNodes *nodes, const Keyed *members, size_t count);
// The same after functions of one number
void approximations_note(const RegionNodes *nodes, const Keyed *members, size_t count);
// Before those: if one operand goes through two versions of `op`, keys the members by version.
void approximations_set_apart(const RegionNodes *nodes, ExprOp op, Group group);

// twins.c: marks unused sums as needed, if they hold first uses of weights. False if there are
// none.
bool twins_keep(RegionNodes *nodes);

// unrolled.c: may add nodes to the formula
void unrolled_pools_restore(Lifter *lifter, const LiveOut *live_out);

// repeats.c: makes one node of the additions that a normalisation has repeated
void repeats_join(Lifter *lifter);

// interpolation.c: lifts the buffers of results that are a linear Resize
void interpolations_lift(RegionNodes *nodes, const LiveOut *live_out);

// transforms/conv.c: lifts the results of a convolution by a linear transform, such as Winograd's
void transforms_lift(RegionNodes *nodes, const LiveOut *live_out);

// places.c: where the run of neighbouring results that starts at `begin` ends
size_t results_run_end(const LiveOut *live_out, size_t begin);
// Fills in the nodes' `result_numbers` and `places`
void places_find(RegionNodes *nodes, const LiveOut *live_out);

// lookup.c: lifts the lookups of one level
void lookups_lift(RegionNodes *nodes, const Keyed *members, size_t count);
// op(ids, number), with a constant of their type.
ValueId ids_with_number(Lifter *lifter, Op op, ValueId ids, int64_t number);

// integers.c: lifts the conversions of one level
void integers_lift_numbers(RegionNodes *nodes, const Keyed *members, size_t count);
// For the selects that compare an integer, fills in the test and may swap the two choices.
void integers_lift_tests(Lifter *lifter, const Keyed *members, size_t count, Tag *const tables[3]);

// placeholder.c: gives the results that are still nodes the elements of placeholders
void placeholders_add(RegionNodes *nodes, const LiveOut *live_out, const char *refusal,
                      LiftFindings *findings);
