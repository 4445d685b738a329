// Finds the tensors that lie one after the other in a file.
#pragma once

#include "graph/shape.h"
#include "target/subject.h"

// These replace the subject's inputs, each a whole file, by their parts.

// Each place in memory to which the program reads a part is an input of its own. Places
// that touch each other are one input, and `finer` has them apart if separate calls fill them.
bool split_by_destination(Subject *subject, Subject *finer, Error *error);
// False, with no change, unless there is one file and the shapes fill it.
bool split_by_shapes(Subject *subject, const Shape *shapes, size_t count);
