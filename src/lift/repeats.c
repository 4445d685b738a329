// A fused normalisation may add up its operands anew in each of its loops, as for the mean of
// x + bias and then for x + bias - mean. Additions are never one node, so the first would dissolve
// in the mean's chain, and the mean would be of another tensor than the one that is centred.
#include "lift/region_nodes.h"

static bool is_addition(const Formula *formula, Tag tag) {
    return formula_node_op(formula, tag) == EXPR_ADD;
}

// Whether it is a sum less a share of a longer one.
static bool centres_a_sum(const Formula *formula, size_t index) {
    Expr node = formula->nodes.items[index];
    if ((formula->node_ops.items[index] & NODE_OP_MASK) != EXPR_SUB)
        return false;
    ExprOp mean = formula_node_op(formula, node.b);
    return is_addition(formula, node.a) && (mean == EXPR_DIV || mean == EXPR_MUL);
}

static Tag first_like(const Tag *firsts, Tag tag) {
    return tag_is_node(tag) && firsts[tag - FIRST_NODE] ? firsts[tag - FIRST_NODE] : tag;
}

// By node: the first addition of the same operands.
static Tag *find_firsts(Lifter *lifter) {
    const Formula *formula = lifter->formula;
    Tag *firsts = scratch(lifter, Tag, formula->nodes.count);
    Map known = {0};
    MapValue *entry = &(MapValue){0};
    for (size_t i = 0; entry && i < formula->nodes.count; i++) {
        Expr node = formula->nodes.items[i];
        if (!is_addition(formula, FIRST_NODE + (Tag)i))
            continue;
        Tag a = first_like(firsts, node.a), b = first_like(firsts, node.b);
        entry = map_insert(&known, (uint64_t)min_of(a, b) << 32 | (uint64_t)max_of(a, b));
        if (entry)
            entry->number = firsts[i] = entry->number ? (Tag)entry->number : FIRST_NODE + (Tag)i;
    }
    map_free(&known);
    lifter_require(lifter, entry);
    return firsts;
}

void repeats_join(Lifter *lifter) {
    Formula *formula = lifter->formula;
    size_t count = formula->nodes.count, first = 0;
    while (first < count && !centres_a_sum(formula, first))
        first++;
    if (first == count)
        return;
    SCRATCH_SCOPE(&lifter->arena);
    const Tag *firsts = find_firsts(lifter);
    bool *is_centred = scratch(lifter, bool, count);
    for (size_t i = first; i < count; i++)
        if (centres_a_sum(formula, i))
            is_centred[first_like(firsts, formula->nodes.items[i].a) - FIRST_NODE] = true;
    for (size_t i = 0; i < count; i++) {
        ExprOp op = formula->node_ops.items[i] & NODE_OP_MASK;
        Tag *operands[] = {&formula->nodes.items[i].a, &formula->nodes.items[i].b};
        for (int k = 0; k < 2 && (op == EXPR_ADD || op == EXPR_SUB); k++) {
            Tag like = first_like(firsts, *operands[k]);
            if (tag_is_node(like) && is_centred[like - FIRST_NODE])
                *operands[k] = like;
        }
    }
}
