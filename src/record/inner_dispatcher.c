#include "record/inner_dispatcher.h"

// A polynomial has fewer products in one sum than LONG_SUM.
enum { LARGE_WORK = 1 << 18, LONG_SUM = 12, MAX_VISITS = 32 };

// Whether a few steps lead from a long sum, made from node `first` on, to this tag.
static bool follows_long_sum(const Formula *formula, Tag tag, size_t first, int *visits) {
    if (!tag_is_node(tag) || tag - FIRST_NODE < first || ++*visits > MAX_VISITS)
        return false;
    Tag operands[3];
    bool follows =
        op_is_tally(formula_node_op(formula, tag)) && formula_expr(formula, tag).a >= LONG_SUM;
    for (int i = formula_operands(formula, tag, operands); i-- > 0 && !follows;)
        follows = follows_long_sum(formula, operands[i], first, visits);
    return follows;
}

bool inner_dispatcher_update(InnerDispatcher *inner, const Session *session) {
    const Formula *formula = session->formula;
    size_t depth = session->stack.frames.count;
    if (session->activity.sums > 0) {
        if (inner->work >= LARGE_WORK && inner->depth_since_sum < depth &&
            follows_long_sum(formula, formula->elided.multiplied.last, inner->first_node,
                             &(int){0})) {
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
