// Finds the pool or reduction that the extents of a nest's windows and one sample of them show.
#pragma once

#include "probe/outputs.h"
#include "probe/recipe.h"

// Adds it to the graph and gives each word its element. False if the windows fit none.
bool window_lift(Lifter *lifter, const Output *output, const Recipe *recipe, Op op, Tag *results);
