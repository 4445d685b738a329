#pragma once

#include "cli/options.h"
#include "report/verification.h"

bool verify(const Options *options, Verdict *verdict, Error *error);
