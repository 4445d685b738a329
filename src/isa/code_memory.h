// Memory for machine code that we make at run time. It is never writable and executable at once:
// the code is a read-only mapping of a file in memory, and changes only by writes to that file.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint8_t *data;       // writable, and just before the code, so that relative addresses reach it
    const uint8_t *code; // executable
    size_t data_size, code_size;
    int file; // -1 where the system gives us none; each write then lifts the protection for a
              // moment
} CodeMemory;

// The sizes are multiples of a page; pages cost nothing until used. False if memory runs out.
bool code_memory_open(CodeMemory *memory, size_t data_size, size_t code_size);
// Costs one system call, of about a microsecond. No other thread may be running this code.
bool code_memory_write(CodeMemory *memory, size_t offset, const void *bytes, size_t size);
// Does nothing for one that is zeroed, or that has failed to open.
void code_memory_close(CodeMemory *memory);
