// Finds where each node's value ends up in memory. Most operators need not know, but only the order
// of its outputs tells a ConvTranspose from a few separate convolutions.
#include "lift/region_nodes.h"

size_t results_run_end(const LiveOut *live_out, size_t begin) {
    const Result *results = live_out->results.items;
    size_t end = begin + 1;
    while (end < live_out->results.count &&
           results[end].place == results[end - 1].place + results[end].size)
        end++;
    return end;
}

static Place *list_places(Lifter *lifter, const LiveOut *live_out) {
    const Result *results = live_out->results.items;
    Place *places = scratch(lifter, Place, live_out->results.count);
    for (size_t begin = 0, end; begin < live_out->results.count; begin = end) {
        end = results_run_end(live_out, begin);
        for (size_t i = begin; i < end; i++)
            if (!results[i].is_leftover)
                places[i] =
                    (Place){(uint32_t)(i - begin), (uint32_t)(end - begin), (uint32_t)begin + 1};
    }
    return places;
}

// By result: how likely its buffer is the one that a layer computes into. A smaller one is rather
// scratch, and one that holds a node twice is an upsampled or padded copy.
static uint32_t *rank_places(Lifter *lifter, const LiveOut *live_out, const Place *places) {
    uint32_t *ranks = scratch(lifter, uint32_t, live_out->results.count);
    SCRATCH_SCOPE(&lifter->arena);
    uint32_t *seen_in = scratch(lifter, uint32_t, lifter->formula->nodes.count);
    for (size_t begin = 0, end; begin < live_out->results.count; begin = end) {
        bool has_copies = false;
        for (end = begin;
             end < live_out->results.count && places[end].buffer == places[begin].buffer; end++) {
            Tag tag = *live_out->results.items[end].tag;
            if (!tag_is_node(tag))
                continue;
            has_copies |= seen_in[tag - FIRST_NODE] == places[begin].buffer;
            seen_in[tag - FIRST_NODE] = places[begin].buffer;
        }
        for (size_t i = begin; i < end && !has_copies; i++)
            ranks[i] = places[i].buffer_size;
    }
    return ranks;
}

static void offer(const uint32_t *ranks, uint32_t *held, uint32_t number) {
    if (*held == 0 || ranks[number - 1] >= ranks[*held - 1])
        *held = number;
}

void places_find(RegionNodes *nodes, const LiveOut *live_out) {
    Lifter *lifter = nodes->lifter;
    const Formula *formula = lifter->formula;
    const Place *places = nodes->places = list_places(lifter, live_out);
    const uint32_t *ranks = rank_places(lifter, live_out, places);
    uint32_t *numbers = scratch(lifter, uint32_t, nodes->count);
    nodes->result_numbers = numbers;
    for (size_t i = 0; i < live_out->results.count; i++)
        if (places[i].buffer_size > 0 && tag_is_node(*live_out->results.items[i].tag))
            offer(ranks, &numbers[*live_out->results.items[i].tag - FIRST_NODE], (uint32_t)i + 1);
    for (size_t i = nodes->count; i-- > 0;) {
        Tag operands[3];
        int count = numbers[i] ? formula_operands(formula, FIRST_NODE + (Tag)i, operands) : 0;
        ExprOp op = formula->node_ops.items[i] & NODE_OP_MASK;
        for (int k = 0; k < count; k++)
            if (tag_is_node(operands[k]) && !(op_is_product(op) && k == 2))
                offer(ranks, &numbers[operands[k] - FIRST_NODE], numbers[i]);
    }
}
