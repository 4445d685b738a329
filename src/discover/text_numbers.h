// Shows that a buffer holds the very numbers of a text, with no step after the parsing.
#pragma once

#include "discover/observe.h"

// Whether its sample, as floats or doubles, is a part of the numbers of a named text, in order.
bool text_holds_buffer(Observation *observation, const DataFile *buffer, bool *holds, Error *error);
