#pragma once

#include "cli/options.h"

bool inspect(const Options *options, Error *error);
