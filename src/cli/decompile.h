#pragma once

#include "cli/options.h"

// `is_verified` is false for a partial result, which is written all the same.
bool decompile(const Options *options, bool *is_verified, Error *error);
