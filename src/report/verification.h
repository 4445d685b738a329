// The verdict of `verify`, for scripts and for people.
#pragma once

#include "report/report.h"
#include "verify/verify.h"

typedef enum { VERDICT_SAME, VERDICT_DIFFERENT, VERDICT_INCONCLUSIVE } Verdict;

typedef struct {
    const char *model_path;
    const SourceModel *model;
    const Verification *verification;
    Report recovery;
} VerificationReport;

Verdict verification_verdict(const Verification *verification);
// docs/verify.md describes the fields.
bool verification_write_json(const VerificationReport *report, FILE *out, Error *error);
void verification_print(const VerificationReport *report, bool is_brief, FILE *out);
