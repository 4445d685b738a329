// Finds the stretches of a file that look like arrays of trained float32 numbers.
#pragma once

#include <stdint.h>

#include "support/list.h"

typedef struct {
    uint64_t offset, size;
} FileRange;

typedef LIST(FileRange) FileRanges;

// It samples, so it reads little of a large file. FileRanges may hold short headers between arrays,
// and their ends are right to within 256 bytes. False when memory runs out.
bool weight_regions_find(const uint8_t *bytes, size_t size, FileRanges *regions);
