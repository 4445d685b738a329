#pragma once

#include "cli/options.h"
#include "report/verification.h"

bool decompile(const Options *options, bool *is_verified, Error *error);
bool verify(const Options *given, Verdict *verdict, Error *error);
bool inspect(const Options *options, Error *error);
