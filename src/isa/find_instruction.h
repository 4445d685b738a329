#pragma once

#include <stdint.h>

#include "support/list.h"

typedef LIST(uint64_t) FileOffsets;

// Adds the places where an ELF file's sections of code have these bytes as one instruction, and not
// as parts of others. A file that cannot be read has none. False if memory runs out.
bool find_instruction(const char *path, const uint8_t *bytes, size_t length, FileOffsets *offsets);
