#include "expr/trees.h"

#include "expr/bytes.h"

// One test for each byte.
enum { MAX_TREE_DEPTH = 4 };

static bool is_tree(const Formula *formula, Tag tag, int depth) {
    if (!tag_is_dynamic(tag))
        return tag != TAG_UNNAMED;
    return depth < MAX_TREE_DEPTH && formula_op(formula, tag) == EXPR_SELECT &&
           is_tree(formula, formula_expr(formula, tag).b, depth + 1) &&
           is_tree(formula, formula_expr(formula, tag).c, depth + 1);
}

bool tree_is(const Formula *formula, Tag tag) {
    return tag_is_node(tag) && is_tree(formula, tag, 0);
}

typedef struct {
    uint32_t always, ever; // the bits that are set
    uint32_t other_bytes;  // those that are not always 0, 1 or 255
} Leaves;

static void survey_leaves(const Formula *formula, Tag tree, Leaves *leaves) {
    if (tag_is_dynamic(tree)) {
        survey_leaves(formula, formula_expr(formula, tree).b, leaves);
        survey_leaves(formula, formula_expr(formula, tree).c, leaves);
        return;
    }
    uint32_t bits = formula_bits(formula, tree);
    leaves->always &= bits;
    leaves->ever |= bits;
    for (int shift = 0; shift < 32; shift += 8)
        if ((uint8_t)((bits >> shift) + 1) > 2)
            leaves->other_bytes |= 0xffU << shift;
}

bool tree_holds_booleans(const Formula *formula, Tag tag) {
    if (!tree_is(formula, tag))
        return false;
    Leaves leaves = {.always = UINT32_MAX};
    survey_leaves(formula, tag, &leaves);
    return ((leaves.always ^ leaves.ever) & leaves.other_bytes) == 0;
}

static bool has_only(const Formula *formula, Tag tree, const uint32_t values[2]) {
    if (!tag_is_dynamic(tree))
        return formula_bits(formula, tree) == values[0] || formula_bits(formula, tree) == values[1];
    return has_only(formula, formula_expr(formula, tree).b, values) &&
           has_only(formula, formula_expr(formula, tree).c, values);
}

bool tree_has_two_values(const Formula *formula, Tag tree, uint32_t values[2]) {
    Leaves leaves = {.always = UINT32_MAX};
    survey_leaves(formula, tree, &leaves);
    values[0] = leaves.ever;
    values[1] = leaves.always;
    return has_only(formula, tree, values);
}

Tag tree_map(Formula *formula, Tag tree, LeafFunction *function, const void *context) {
    if (!tag_is_dynamic(tree))
        return formula_literal(formula, function(formula_bits(formula, tree), context));
    Expr select = formula_expr(formula, tree);
    Tag yes = tree_map(formula, select.b, function, context);
    return algebra_select_by(formula, select.a, yes,
                             tree_map(formula, select.c, function, context));
}

Tag tree_combine(Formula *formula, const Tag *trees, int count, LeavesFunction *function,
                 const void *context) {
    int open = 0;
    while (open < count && !tag_is_dynamic(trees[open]))
        open++;
    if (open >= count)
        return function(trees, context);
    Tag test = formula_expr(formula, trees[open]).a;
    Tag sides[2];
    for (int outcome = 0; outcome < 2; outcome++) {
        Tag known[MAX_COMBINED_TREES];
        for (int i = 0; i < count; i++)
            known[i] = algebra_given(formula, trees[i], test, outcome);
        sides[outcome] = tree_combine(formula, known, count, function, context);
        if (sides[outcome] == TAG_UNNAMED)
            return TAG_UNNAMED;
    }
    return algebra_select_by(formula, test, sides[1], sides[0]);
}

typedef struct {
    size_t from, to; // in bytes
    uint32_t kept;
} Move;

static uint32_t move_bytes(uint32_t leaf, const void *context) {
    const Move *move = context;
    return (leaf >> 8 * move->from << 8 * move->to) & move->kept;
}

Tag tree_splice(Formula *formula, Tag into, size_t at, Tag from, size_t skip, size_t count) {
    if (!is_tree(formula, into, 0) || !is_tree(formula, from, 0))
        return TAG_UNNAMED;
    uint32_t replaced = UINT32_MAX >> (32 - 8 * count) << 8 * at;
    Tag rest = tree_map(formula, into, move_bytes, &(Move){0, 0, ~replaced});
    Tag piece = tree_map(formula, from, move_bytes, &(Move){skip, at, replaced});
    Tag joined = algebra_bitwise(formula, BITWISE_OR, rest, piece, 0);
    return is_tree(formula, joined, 0) ? joined : TAG_UNNAMED;
}

Tag tree_known_part(Formula *formula, Tag tag, uint32_t *unknown) {
    *unknown = tree_is(formula, tag) ? 0 : UINT32_MAX;
    if (!bytes_are_packed(formula, tag))
        return *unknown ? TAG_ZERO : tag;
    Byte bytes[WORD_BYTES];
    bytes_of_tag(formula, tag, bytes);
    for (int i = 0; i < WORD_BYTES; i++) {
        if (tag_is_dynamic(bytes[i].tag) && !tree_is(formula, bytes[i].tag))
            bytes[i] = byte_constant(0);
        else
            *unknown &= ~(0xffU << 8 * i);
    }
    Word known = bytes_join(formula, bytes, 0);
    // Together, the trees of its bytes may be too deep.
    if (!bytes_are_packed(formula, known.tag))
        return word_settle(formula, &known);
    *unknown = UINT32_MAX;
    return TAG_ZERO;
}

static uint32_t mask_of_bit(uint32_t leaf, const void *bit) {
    return leaf >> *(const int *)bit & 1 ? UINT32_MAX : 0;
}

Tag tree_bit(Formula *formula, Tag tree, int bit) {
    return tree_map(formula, tree, mask_of_bit, &bit);
}

uint32_t tree_varying_bits(const Formula *formula, Tag tree) {
    Leaves leaves = {.always = UINT32_MAX};
    survey_leaves(formula, tree, &leaves);
    return leaves.ever & ~leaves.always;
}
