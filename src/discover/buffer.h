// Makes an input of a buffer that the scout has found.
#pragma once

#include "discover/scout.h"

// Leaves out the parts that the first layer does not multiply, and takes a sample. The observation
// owns the result, which is NULL if the layer uses none.
bool buffer_make_input(Observation *observation, const Subject *base, const Factor *operand,
                       DataFile **result, Error *error);
// A buffer that the observation owns, with no sample yet. NULL when memory runs out.
DataFile *buffer_new(Observation *observation, MemoryRange range, Start start, Error *error);
// The program with that one input.
Subject buffer_subject(const Subject *base, const DataFile *buffer);
bool buffer_take_sample(const Subject *subject, DataFile *buffer, Error *error);
// The same for a factor in the image that has a part. It is what the first layer reads of that.
bool buffer_make_array(Observation *observation, const Subject *base, const Factor *array,
                       DataFile **result, Error *error);
