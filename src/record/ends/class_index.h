// A compiler may fuse the last layer with the search for the best class. The scores then never
// reach memory, and the only result of that code is an integer, which is no output of a model.
#pragma once

#include "recording/recording.h"

// Puts the scores in the place of such an integer among the outputs, or of no output at all.
// Adds a branch unless the integer follows from their order alone. False when memory runs out.
bool class_index_replace_by_scores(Recording *recording);
