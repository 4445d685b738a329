// Finds the pool or reduction that the extents of a nest's windows and one sample of them show.
#pragma once

#include "replay/outputs.h"
#include "replay/recipe.h"

// Adds it to the graph and gives each word its element. False if the windows fit none.
// `digests` gets what a hashing replay should make of each word's window.
bool window_lift(Lifter *lifter, const Output *output, const Recipe *recipe, Op op, Tag *results,
                 uint32_t *digests);
// Gives a column for each element of the sample's window, with the key of that tap in each word's
// window. False unless all windows are as wide.
bool window_keys_by_tap(Lifter *lifter, const Output *output, const Recipe *recipe,
                        uint32_t **columns);
