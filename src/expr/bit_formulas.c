#include "expr/bit_formulas.h"

#include <math.h>

#include "expr/carry.h"

static unsigned find_beneath(const Formula *formula, Tag node) {
    ExprOp op = formula_node_op(formula, node);
    Tag operands[3];
    int count = formula_operands(formula, node, operands);
    unsigned beneath = op_works_on_bits(op) ? RESTS_ON_BITS : 0;
    if (op == EXPR_POW && formula_has_bits(formula, operands[0], bits_of_float(2)))
        beneath = RESTS_ON_POWER;
    for (int i = 0; i < count; i++)
        beneath |= bits_beneath(formula, operands[i]);
    return beneath;
}

// Equal for the same step on other elements. 0 if no operand is open.
static uint64_t hash_of_step(const Formula *formula, Tag node) {
    Tag operands[3];
    ExprOp op = formula_node_op(formula, node);
    uint64_t hash = op == EXPR_SAMPLE ? EXPR_TERM : op;
    bool goes_on = false;
    for (int i = 0, count = formula_operands(formula, node, operands); i < count; i++) {
        Tag tag = operands[i];
        goes_on |= bits_beneath(formula, tag);
        hash = hash_mix(hash,
                        bits_beneath(formula, tag) ? formula->open_bits.items[tag - FIRST_NODE]
                        : tag_is_dynamic(tag) ? (uint64_t)(1 + formula_node_op(formula, tag)) << 32
                                              : formula_bits(formula, tag));
    }
    return goes_on ? hash : 0;
}

static void mark_open(Formula *formula, Tag node, uint64_t hash, unsigned beneath) {
    size_t index = node - FIRST_NODE;
    if (!list_reserve(&formula->open_bits, index + 1)) {
        formula->exhausted = true;
        return;
    }
    while (formula->open_bits.count <= index)
        formula->open_bits.items[formula->open_bits.count++] = 0;
    formula->open_bits.items[index] = (hash & ~(uint64_t)RESTS_ON_EITHER) | beneath;
}

// The namer reads the whole formula, so it is not asked again about a step that has had no name.
Tag bits_follow(Formula *formula, Tag node) {
    enum { MOST_REMEMBERED = 1 << 19 };
    unsigned beneath = formula->namer ? find_beneath(formula, node) : 0;
    if (!beneath)
        return node;
    uint64_t step = hash_of_step(formula, node), whole = 0;
    bool is_nameless = step && map_find(&formula->nameless, step);
    Tag named = is_nameless ? node : formula->namer(formula, node, &whole);
    if (named != node)
        return named == TAG_UNNAMED ? node : named;
    if (formula->nameless.count == MOST_REMEMBERED)
        map_free(&formula->nameless);
    if (step && !is_nameless)
        formula_remember(formula, &formula->nameless, step, 0);
    mark_open(formula, node, step ? step : whole, beneath);
    return node;
}

bool bits_may_be_float(const Formula *formula, Tag tag) {
    return !op_is_opaque(formula_node_op(formula, tag)) && !carry_bytes(formula, tag);
}

Tag bits_apply(Formula *formula, ExprOp op, Tag a, Tag b, uint32_t site) {
    if (!formula->namer || !tag_is_dynamic(a | b))
        return TAG_UNNAMED;
    // Most integer code has nothing to do with floats, and must not leave a node for each step.
    for (int i = 0; i < 2; i++) {
        Tag operand = i ? b : a;
        if (!bits_may_be_float(formula, operand) && !bits_are_open(formula, operand))
            return TAG_UNNAMED;
    }
    Tag result = formula_node(formula, op, a, b, site);
    return formula_node_op(formula, result) != op || bits_are_open(formula, result) ? result
                                                                                    : TAG_UNNAMED;
}

uint32_t bits_site(const Formula *formula, Tag open) {
    Tag operands[3];
    int count = op_works_on_bits(formula_node_op(formula, open))
                    ? 0
                    : formula_operands(formula, open, operands);
    for (int i = 0; i < count; i++)
        if (bits_are_open(formula, operands[i]))
            return bits_site(formula, operands[i]);
    return formula_expr(formula, open).c;
}

size_t bits_reach(const Formula *formula, Tag index) {
    ExprOp op = formula_node_op(formula, index);
    if (op != EXPR_INT_AND && op != EXPR_INT_SHIFT_RIGHT)
        return 0;
    Expr node = formula_expr(formula, index);
    Tag constant = tag_is_dynamic(node.b) ? node.a : node.b;
    if (tag_is_dynamic(constant))
        return 0;
    uint32_t bits = formula_bits(formula, constant);
    return 1 + (size_t)(op == EXPR_INT_AND ? bits : UINT32_MAX >> bits % 32);
}

static bool intern_table(Formula *formula, const uint32_t *entries, size_t count,
                         uint32_t *number) {
    size_t size = count * sizeof *entries;
    for (*number = (uint32_t)formula->tables.count; (*number)-- > 0;) {
        const BitTable *table = &formula->tables.items[*number];
        if (table->count == count && memcmp(table->entries, entries, size) == 0)
            return true;
    }
    enum { MAX_TABLES = 256 };
    *number = (uint32_t)formula->tables.count;
    uint32_t *copy = *number < MAX_TABLES ? malloc(size) : NULL;
    if (copy && list_push(&formula->tables, (BitTable){memcpy(copy, entries, size), count}))
        return true;
    free(copy);
    return false;
}

Tag bits_look_up(Formula *formula, Tag index, const uint32_t *entries, size_t count,
                 uint32_t site) {
    uint32_t number;
    return intern_table(formula, entries, count, &number)
               ? bits_apply(formula, EXPR_TABLE, index, formula_literal(formula, number), site)
               : TAG_UNNAMED;
}

const BitTable *bits_table(const Formula *formula, Expr node) {
    return &formula->tables.items[formula_bits(formula, node.b)];
}

// The approximation's number, from 1, goes into a spare field of the function's node.
Tag bits_name(Formula *formula, ExprOp function, Tag operand, Approximation approximation) {
    uint32_t number = 0;
    for (const Approximation *known = formula->approximations.items;
         number < formula->approximations.count &&
         (known[number].deviation != approximation.deviation ||
          !exp_limits_equal(known[number].limits, approximation.limits));)
        number++;
    if (number == formula->approximations.count &&
        !list_push(&formula->approximations, approximation)) {
        formula->exhausted = true;
        return TAG_ZERO;
    }
    return formula_node(formula, function, operand, TAG_ZERO, formula_literal(formula, number + 1));
}

Approximation bits_approximation(const Formula *formula, Tag node) {
    uint32_t number = formula_bits(formula, formula_expr(formula, node).c);
    return number ? formula->approximations.items[number - 1] : (Approximation){0};
}
