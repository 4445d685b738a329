// What `inspect` has found, for scripts and for people. docs/inspect.md describes the fields.
#pragma once

#include <jansson.h>

#include "classify/inspection.h"

bool inspection_write_json(const Inspection *inspection, FILE *out, Error *error);
void inspection_print(const Inspection *inspection, FILE *out);

// These are part of the report of `decompile` too.
json_t *json_labels(Labels labels);
json_t *json_provenance(const Provenance *provenance);
json_t *json_confidence(float confidence);
