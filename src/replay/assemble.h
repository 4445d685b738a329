// Adds a recipe's operations to the graph, for all the words of an output at once.
#pragma once

#include "replay/recipe.h"

// Whether the elements are those of whole tensors, each at least once.
bool assemble_covers_tensors(Lifter *lifter, const Tag *table, size_t count);
// `tables` has, for each step that is no operation, every word's operand; NULL for a scalar.
bool assemble(Lifter *lifter, const Recipe *recipe, Tag *const *tables, size_t count, Tag *results);
