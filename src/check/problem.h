#pragma once

#include "target/modules.h"

typedef enum {
    PROBLEM_UNLIFTED,
    PROBLEM_BRANCH,
    PROBLEM_CALL_DIFFERS,
    PROBLEM_MODEL_DIFFERS,
    PROBLEM_INPUT,
    PROBLEM_OUTPUT,
    PROBLEM_STATE,
    PROBLEM_NETWORK,
    PROBLEM_TIME_LIMIT,
} ProblemKind;

typedef struct {
    ProblemKind kind;
    int region;       // NO_REGION for the whole model
    CodeAddress code; // where the cause lies, or else of the region
    char message[400];
} Problem;

typedef LIST(Problem) Problems;

// False when memory runs out.
__attribute__((format(printf, 5, 6))) bool problems_add(Problems *problems, ProblemKind kind,
                                                        int region, CodeAddress code,
                                                        const char *format, ...);
