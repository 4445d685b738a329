// A model that begins at a buffer leaves out how the program fills it. It must still be the only
// way from the file that is decoded to the outputs. A buffer that was taken too late, when the
// first layer had begun, is not: the results so far would count as constants.
#pragma once

#include "check/check.h"

// Makes `changed` a copy of the file with other bytes after the first `kept`, and sets
// `fills_buffer` if those give another buffer. That is never so for weights. The caller frees the
// copy's bytes in any case.
bool decoded_change_file(const Study *study, const DataFile *file, size_t kept, DataFile *changed,
                         bool *fills_buffer, Error *error);
