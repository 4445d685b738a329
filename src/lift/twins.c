// A kernel that takes several filters at a time may fill its last batch with copies of one, and
// store each copy's sums over those before. The first uses of that filter's weights are then in
// sums that nothing needs, though the others cannot be placed without them.
#include "lift/region_nodes.h"

enum { IS_LISTED = 1, IS_SAMPLED = 2 }; // of a weight, in the sums that are needed
enum { HAS_LOST_WEIGHT = 1, SHARES_WEIGHT = 2, GOES_ON = 4 }; // of a chain that is not

static bool is_in_use(const RegionNodes *nodes, size_t index) {
    return nodes->flags[index] & (NODE_IS_NEEDED | NODE_IS_LINK);
}

// TAG_ZERO unless the node is a product with a constant.
static Tag weight_of(const Formula *formula, size_t index) {
    Tag weight = formula->nodes.items[index].b;
    return op_is_product(formula->node_ops.items[index] & NODE_OP_MASK) && !tag_is_dynamic(weight)
               ? weight
               : TAG_ZERO;
}

static bool is_listing(const Formula *formula, size_t index) {
    return (formula->node_ops.items[index] & NODE_OP_MASK) == EXPR_TERM;
}

bool twins_keep(RegionNodes *nodes) {
    Lifter *lifter = nodes->lifter;
    const Formula *formula = lifter->formula;
    size_t first = 0;
    while (first < nodes->count && (is_in_use(nodes, first) || !weight_of(formula, first)))
        first++;
    if (first == nodes->count)
        return false;
    SCRATCH_SCOPE(&lifter->arena);
    uint8_t *weights = scratch(lifter, uint8_t, formula->constants.count * TAG_BLOCK);
    uint8_t *chains = scratch(lifter, uint8_t, nodes->count);
    for (size_t i = 0; i < nodes->count; i++)
        if (is_in_use(nodes, i))
            weights[weight_of(formula, i)] |= is_listing(formula, i) ? IS_LISTED : IS_SAMPLED;
    // A weight is lost if another sum lists it and the needed ones only sample it. Where first uses
    // are kept as runs, which have samples at their ends, it is one that the needed sums lack.
    for (size_t i = first; i < nodes->count; i++) {
        ExprOp op = formula->node_ops.items[i] & NODE_OP_MASK;
        if (is_in_use(nodes, i) || !op_is_sum(op))
            continue;
        Tag weight = weight_of(formula, i), fields[3];
        bool is_lost =
            !weights[weight] || (weights[weight] == IS_SAMPLED && is_listing(formula, i));
        chains[i] =
            weight ? is_lost * HAS_LOST_WEIGHT | (weights[weight] == IS_SAMPLED) * SHARES_WEIGHT
                   : 0;
        fields_of(formula, i, fields);
        for (int field = 0; field < 3; field++) {
            if (!continues_chain(formula, op, field, fields[field]))
                continue;
            chains[i] |= chains[fields[field] - FIRST_NODE] & ~GOES_ON;
            chains[fields[field] - FIRST_NODE] |= GOES_ON;
        }
    }
    bool has_lost = false;
    for (size_t i = first; i < nodes->count; i++) {
        if (chains[i] == (HAS_LOST_WEIGHT | SHARES_WEIGHT)) {
            nodes->flags[i] |= NODE_IS_NEEDED;
            has_lost = true;
        }
    }
    return has_lost;
}
