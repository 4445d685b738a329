#include "expr/bit_fields.h"

#include "expr/carry.h"
#include "expr/ids.h"
#include "expr/trees.h"

enum { MAX_DEPTH = 8 };

static uint32_t dynamic_bits(const Formula *formula, Tag tag, int depth);

static uint32_t of_packed(const Formula *formula, Tag tag, int depth) {
    Byte bytes[WORD_BYTES];
    bytes_of_tag(formula, tag, bytes);
    uint32_t bits = 0;
    for (int i = 0; i < WORD_BYTES; i++) {
        uint32_t whole = dynamic_bits(formula, bytes[i].tag, depth + 1);
        bool is_plain = !bytes[i].is_sign && bytes[i].index < WORD_BYTES;
        bits |= (is_plain ? whole >> 8 * bytes[i].index & UINT8_MAX
                 : whole  ? UINT8_MAX
                          : 0)
                << 8 * i;
    }
    return bits;
}

static uint32_t dynamic_bits(const Formula *formula, Tag tag, int depth) {
    if (!tag_is_dynamic(tag))
        return 0;
    if (depth == MAX_DEPTH)
        return UINT32_MAX;
    if (bytes_are_packed(formula, tag))
        return of_packed(formula, tag, depth);
    if (!tag_is_node(tag))
        return carry_dynamic_bits(formula, tag);
    // A field that lies where a float had its sign is a choice between constants.
    if (tree_is(formula, tag))
        return tree_varying_bits(formula, tag);
    ExprOp op = formula_op(formula, tag);
    Expr node = formula_expr(formula, tag);
    if (op == EXPR_INTEGER)
        return ~*ids_constant_bits(formula, node);
    if ((op != EXPR_INT_AND && op != EXPR_INT_OR) || tag_is_dynamic(node.a & node.b))
        return UINT32_MAX;
    uint32_t constant = formula_bits(formula, tag_is_dynamic(node.a) ? node.b : node.a);
    return dynamic_bits(formula, tag_is_dynamic(node.a) ? node.a : node.b, depth + 1) &
           (op == EXPR_INT_AND ? constant : ~constant);
}

uint32_t fields_dynamic_bits(const Formula *formula, Tag tag) {
    return dynamic_bits(formula, tag, 0);
}

// The constant bits are part of the node, so that two sides of a branch that differ in them do not
// seem to agree.
Tag fields_join(Formula *formula, Tag opaque, uint32_t dynamic, uint32_t bits, uint32_t site) {
    Tag kept = formula_node(formula, EXPR_INT_AND, opaque, formula_literal(formula, dynamic), site);
    return formula_node(formula, EXPR_INT_OR, kept, formula_literal(formula, bits & ~dynamic),
                        site);
}
