// Masks, booleans and flags are words that can have only a few values. Each is a small tree of
// selects with constant leaves, and anything can be done to it leaf by leaf.
#pragma once

#include "expr/algebra.h"

// Whether the tag is dynamic and such a tree.
bool tree_is(const Formula *formula, Tag tag);
// The bits in which its leaves differ.
uint32_t tree_varying_bits(const Formula *formula, Tag tree);
// Whether it is a tree in which each byte that varies is 0, 1 or 255, as no useful float's is.
bool tree_holds_booleans(const Formula *formula, Tag tag);

// Whether it has only two values, of which the first has all the bits of the second.
bool tree_has_two_values(const Formula *formula, Tag tree, uint32_t values[2]);

typedef uint32_t LeafFunction(uint32_t leaf, const void *context);
Tag tree_map(Formula *formula, Tag tree, LeafFunction *function, const void *context);

// The same for a function of several trees or constants, which gets one leaf of each. TAG_UNNAMED
// if the function gives that for any leaves.
enum { MAX_COMBINED_TREES = 4 };
typedef Tag LeavesFunction(const Tag *leaves, const void *context);
Tag tree_combine(Formula *formula, const Tag *trees, int count, LeavesFunction *function,
                 const void *context);

// All ones where this bit of the tree is set.
Tag tree_bit(Formula *formula, Tag tree, int bit);

// `into`, with `count` bytes from byte `at` on replaced by those of `from` from byte `skip` on.
// Both are trees or constants. TAG_UNNAMED if either is not, or if the result would be too deep.
Tag tree_splice(Formula *formula, Tag into, size_t at, Tag from, size_t skip, size_t count);

// Widening a mask mixes its bytes with whatever a register held, and then shifts those out.
// The tree or the constant that a word is, but for the `unknown` bytes, which are zero in it.
Tag tree_known_part(Formula *formula, Tag tag, uint32_t *unknown);
