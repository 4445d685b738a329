// Takes sums, maxima and minima apart, for the lifter and for the replays' recipes alike. However a
// compiler has grouped and ordered `bias + x0 * w0 + residual + x1 * w1`, its parts are the same:
// the products with constants, the products of two tensors, the constants, and the other operands.
#pragma once

#include "lift/region_nodes.h"

// List i is tags[starts[i]] up to tags[starts[i + 1]].
typedef struct {
    const uint32_t *starts;
    Tag *tags;
} TagLists;

// Each member has an entry for each chain.
typedef struct {
    Sums weighted, pairs; // without places
    Runs runs;            // further products of `weighted`
    TagLists constants, operands;
    Tag *failures; // why the chain has no parts, or TAG_ZERO
} Decomposition;

// Sets NODE_IS_LINK on the operands of a node that carry on its chain, and NODE_IS_OPERAND on the
// others. A chain ends at a link that something else has as an operand.
void decompose_mark_operands(const RegionNodes *nodes, size_t index);

// `ends` name the last nodes of chains of one kind. The parts are what their nodes have been lifted
// to, or the nodes themselves if there are no `states`. `as_stored` prefers the words of buffers.
Decomposition decompose(const RegionNodes *nodes, const Keyed *ends, size_t count, bool as_stored);

// Whether the products are a few elementwise multiplications rather than a contraction.
bool products_are_separate(const Tensors *tensors, const Sums *sums, size_t sum);
// A sum may start from a zero that lies in memory, which is no bias.
bool constant_is_stored_zero(const Formula *formula, Tag constant);

void operands_sort(Lifter *lifter, Tag *operands, size_t count);
// Of sorted operands, copies the next ones that share a tensor, and returns how many. A maximum or
// minimum needs each only once.
uint32_t operands_take_window(const Tensors *tensors, ExprOp kind, const Tag *operands,
                              uint32_t *cursor, uint32_t end, Tag *window);
