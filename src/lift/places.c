// Finds where each node's value ends up in memory. Most operators need not know, but only the order
// of its outputs tells a ConvTranspose from a few separate convolutions.
#include "lift/region_nodes.h"

static Place *list_places(Lifter *lifter, const Harvest *harvest) {
    const Result *results = harvest->results.items;
    size_t count = harvest->results.count;
    Place *places = scratch(lifter, Place, count);
    for (size_t begin = 0, end; begin < count; begin = end) {
        for (end = begin + 1; end < count && results[end].place == results[end - 1].place + 4;)
            end++;
        for (size_t i = begin; i < end; i++)
            if (!results[i].is_leftover)
                places[i] =
                    (Place){(uint32_t)(i - begin), (uint32_t)(end - begin), (uint32_t)begin + 1};
    }
    return places;
}

// A smaller buffer is rather scratch.
static void offer(const Place *places, uint32_t *held, uint32_t number) {
    if (*held == 0 || places[number - 1].buffer_size >= places[*held - 1].buffer_size)
        *held = number;
}

void places_find(RegionNodes *nodes, const Harvest *harvest) {
    Lifter *lifter = nodes->lifter;
    const Formula *formula = lifter->formula;
    const Place *places = nodes->places = list_places(lifter, harvest);
    uint32_t *numbers = scratch(lifter, uint32_t, nodes->count);
    nodes->result_numbers = numbers;
    for (size_t i = 0; i < harvest->results.count; i++)
        if (places[i].buffer_size > 0 && tag_is_node(*harvest->results.items[i].tag))
            offer(places, &numbers[*harvest->results.items[i].tag - FIRST_NODE], (uint32_t)i + 1);
    for (size_t i = nodes->count; i-- > 0;) {
        Tag operands[3];
        int count = numbers[i] ? formula_operands(formula, FIRST_NODE + (Tag)i, operands) : 0;
        ExprOp op = formula->node_ops.items[i] & NODE_OP_MASK;
        for (int k = 0; k < count; k++)
            if (tag_is_node(operands[k]) && !(op_is_product(op) && k == 2))
                offer(places, &numbers[operands[k] - FIRST_NODE], numbers[i]);
    }
}
