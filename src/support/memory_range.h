#pragma once

#include <stdint.h>

#include "support/list.h"

// Bytes of the program under study. The address is never a pointer of ours.
typedef struct {
    uint64_t address, size;
} MemoryRange;

typedef LIST(MemoryRange) MemoryRanges;
