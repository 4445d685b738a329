// Every input begins as 32-bit words that count as floats. Where the program reads them as numbers
// of another type, those become a tensor of their own, made by a placeholder. If in the end nothing
// needs the words as floats, that tensor takes the place of the input.
#pragma once

#include "lift/lifter.h"

// The element that an EXPR_VIEW node is, or why it is none.
Tag typed_inputs_lift_view(Lifter *lifter, Expr view);

// The words of an input as ids of 4 or 8 bytes: the first of its elements, or TAG_ZERO if its ids
// cannot have that size. `size` is 0 if the code reads only the low word; it is then set.
Tag typed_inputs_ids(Lifter *lifter, Tag word, size_t *size);

// `order` has the nodes that the outputs need.
void typed_inputs_finish(Lifter *lifter, const NodeList *order);
