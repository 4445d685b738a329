// All that can be said of a file without running it.
#pragma once

#include "classify/provenance.h"

// A zeroed Inspection is empty.
typedef struct {
    ModelFiles files; // those that were named, each followed by its members
    Predictions predictions;
    Contents contents;
    Provenance provenance;
    // Those that the kernels use, or all the code if there are no kernels.
    Extensions extensions;
} Inspection;

// Reads an ELF file, or an archive of them. inspection_free is due in any case.
bool inspection_add(Inspection *inspection, const char *path, const PredictOptions *options,
                    Error *error);
// Decides on the provenance, and so on the labels.
void inspection_conclude(Inspection *inspection);
void inspection_free(Inspection *inspection);
