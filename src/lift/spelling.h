// For a lifter that may spell out. Empty sums and windows get TAG_ZERO as their result.
#pragma once

#include "lift/lifter.h"

// Each weight may be a constant or an element. A sum with unknown products stays unlifted.
void spell_out_products(Lifter *lifter, const Sums *sums, Tag *results);
// The windows may hold elements of any tensors, in any order.
void spell_out_windows(Lifter *lifter, Op op, const Windows *windows, const Place *places,
                       Tag *results);
// As elementwise_lift, for the computations that `members` names.
void spell_out_elementwise(Lifter *lifter, Op op, int arity, const Tag *const *operands,
                           const Keyed *members, size_t count, Tag *results);
