// Everything that stands between a recovered model and "verified".
#pragma once

#include "check/check.h"

typedef enum {
    PROBLEM_UNLIFTED,
    PROBLEM_BRANCH,
    PROBLEM_CALL_DIFFERS,
    PROBLEM_MODEL_DIFFERS
} ProblemKind;

typedef struct {
    ProblemKind kind;
    int region;       // NO_REGION for the whole model
    CodeAddress code; // of the branch, or of the region
    char message[400];
} Problem;

typedef LIST(Problem) Problems;

// The model is verified if the list stays empty. Needs a named graph.
bool verdict_find_problems(const Recording *recording, const Checks *checks, Problems *problems,
                           Error *error);
const char *problem_kind_name(ProblemKind kind);
