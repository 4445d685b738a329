#pragma once

#include "match/terms.h"

// Neighbouring elements of a value that have consecutive atoms, and one scale and shift.
typedef struct {
    Term first;
    ValueId value;
    uint32_t count;
} TermRun;

typedef LIST(TermRun) TermRuns;

Digest digest_of(const Term *terms, size_t count);
void runs_add(Algebra *algebra, TermRuns *runs, ValueId value, const Term *terms, size_t count);
// Fills in the counts of each side's digests, once both graphs are done.
void digests_count_unmatched(Algebra *algebra, const TermRuns runs[SIDES], Digest *const *digests);
