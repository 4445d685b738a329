#include "expr/transforms.h"

static bool is_coefficient(const Formula *formula, Tag tag) {
    return !tag_is_dynamic(tag) && transform_is_coefficient(formula_bits(formula, tag));
}

static bool is_linear(ExprOp op) {
    return op_is_sum(op) || op == EXPR_SUB || op == EXPR_NEG;
}

bool transform_is_linear(const Formula *formula, Tag tag) {
    return is_linear(formula_node_op(formula, tag));
}

bool transform_may_go_on(const Formula *formula, Tag sum, Tag factor, Tag weight) {
    enum { MOST_PRODUCTS = 4 };
    if (!is_coefficient(formula, weight))
        return false;
    if (tag_is_node(factor))
        return transform_is_linear(formula, factor);
    for (int count = 0; count < MOST_PRODUCTS; count++) {
        if (formula_node_op(formula, sum) != EXPR_TERM)
            return !op_is_tally(formula_node_op(formula, sum));
        if (!is_coefficient(formula, formula_expr(formula, sum).b))
            return false;
        sum = formula_expr(formula, sum).c;
    }
    return false;
}

// What a node is, as far as its operators show.
enum {
    IS_OTHER,
    IS_COMBINATION, // of elements
    IS_DIFFERENCE,  // a combination with one subtraction
    IS_TRANSFORMED, // and with two, as along both axes of a tile
    IS_WEIGHTED,    // it has a product of a combination
};

static int kind_of(const uint8_t *kinds, Tag tag) {
    return tag_is_node(tag) ? kinds[tag - FIRST_NODE] : IS_COMBINATION;
}

static bool subtracts(const Formula *formula) {
    uint8_t has_any = 0;
    for (size_t i = 0; i < formula->node_ops.count; i++)
        has_any |= (formula->node_ops.items[i] & NODE_OP_MASK) == EXPR_SUB;
    return has_any;
}

TransformStage transform_stage(const Formula *formula) {
    AUTO_FREE uint8_t *kinds = subtracts(formula) ? array_new(uint8_t, formula->nodes.count) : NULL;
    bool has_begun = false;
    for (size_t i = 0; kinds && i < formula->nodes.count; i++) {
        ExprOp op = formula->node_ops.items[i] & NODE_OP_MASK;
        Expr node = formula->nodes.items[i];
        if (op_is_tally(op)) {
            kinds[i] = kind_of(kinds, node.c) == IS_WEIGHTED ? IS_WEIGHTED : IS_OTHER;
            continue;
        }
        int a = kind_of(kinds, node.a), b = kind_of(kinds, node.b);
        bool multiplies = op_is_product(op) || op == EXPR_MUL;
        if (op == EXPR_SUB && a == IS_WEIGHTED && b == IS_WEIGHTED && has_begun)
            return TRANSFORM_FINISHED;
        // Whatever it was, it has come to an activation.
        if (!multiplies && !is_linear(op) && !op_is_opaque(op) && has_begun &&
            max_of(a, b) >= IS_TRANSFORMED)
            return TRANSFORM_NONE;
        if (multiplies ? tag_is_dynamic(node.a & node.b) : !is_linear(op))
            continue;
        if (multiplies && !is_coefficient(formula, tag_is_dynamic(node.a) ? node.b : node.a) &&
            min_of(a, b) != IS_OTHER)
            a = tag_is_node(node.a) || tag_is_node(node.b) ? IS_WEIGHTED : IS_OTHER;
        int c = op_is_product(op) ? kind_of(kinds, node.c) : IS_COMBINATION;
        int most = (int)max_of(a, max_of(b, c));
        kinds[i] = min_of(a, min_of(b, c)) == IS_OTHER
                       ? IS_OTHER
                       : (uint8_t)(most + (op == EXPR_SUB && most < IS_TRANSFORMED));
        has_begun |= kinds[i] == IS_TRANSFORMED;
    }
    return has_begun ? TRANSFORM_BEGUN : TRANSFORM_NONE;
}
