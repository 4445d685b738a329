#include "record/inner_dispatcher.h"

// A polynomial has fewer products in one sum than LONG_SUM.
enum { LARGE_WORK = 1 << 18, LONG_SUM = 12, MAX_VISITS = 32 };

// Whether a few steps lead to this tag from a long sum that was made from node `first` on, and that
// follows so many further ones in the same way.
static bool follows_long_sum(const Formula *formula, Tag tag, size_t first, int further,
                             int *visits) {
    if (!tag_is_node(tag) || tag - FIRST_NODE < first || tag - FIRST_NODE >= formula->nodes.count ||
        ++*visits > MAX_VISITS)
        return false;
    Expr node = formula_expr(formula, tag);
    if (op_is_tally(formula_node_op(formula, tag)) && node.a >= LONG_SUM)
        return further == 0 || follows_long_sum(formula, formula_expr(formula, node.c).a, 0,
                                                further - 1, &(int){0});
    Tag operands[3];
    bool follows = false;
    for (int i = formula_operands(formula, tag, operands); i-- > 0 && !follows;)
        follows = follows_long_sum(formula, operands[i], first, further, visits);
    return follows;
}

bool inner_dispatcher_update(InnerDispatcher *inner, const Session *session) {
    const Formula *formula = session->formula;
    size_t depth = session->stack.frames.count;
    if (session->activity.sums > 0) {
        if (inner->work >= LARGE_WORK && inner->depth_since_sum < depth &&
            follows_long_sum(formula, formula->elided.multiplied.last, inner->first_node,
                             inner->layers, &(int){0})) {
            if (inner->layers++ == 0 || inner->depth_since_sum < inner->depth) {
                inner->depth = inner->depth_since_sum;
                inner->site = inner->site_since_sum;
            }
            inner->first_node = formula->nodes.count;
            inner->work = 0;
        }
        inner->work += session->activity.sums;
        inner->depth_since_sum = SIZE_MAX;
    }
    if (depth < inner->depth_since_sum) {
        inner->depth_since_sum = depth;
        inner->site_since_sum = session->pause.address;
    }
    return inner->layers >= 2;
}
