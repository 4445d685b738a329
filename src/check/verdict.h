// Everything that stands between a recovered model and "verified".
#pragma once

#include "check/check.h"

// The model is verified if the list stays empty. Needs a named graph.
bool verdict_find_problems(const Recording *recording, const Checks *checks, Problems *problems,
                           Error *error);
const char *problem_kind_name(ProblemKind kind);
