// Which compiler made a file. The kernels vote, and strings only lower the bar for them.
#pragma once

#include "classify/contents.h"
#include "classify/predictions.h"

enum { MAX_EVIDENCE = 8 };

typedef struct {
    Maker maker;
    size_t evidence_count;
    char evidence[MAX_EVIDENCE][160];
} Provenance;

// Also labels the predictions. `contents` may be empty.
Provenance provenance_decide(Predictions *predictions, const Contents *contents);
