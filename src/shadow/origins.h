// Follows constants instead of tensor data: where and when the program made the floats that it
// later copies and multiplies. It gives them new names, so the run is good for nothing else.
#pragma once

#include "shadow/machine.h"

enum { NEVER = INT32_MAX, NO_FILE = -1 };

// Neighbouring words that one loop made, or that one call read. Times are the caller's.
typedef struct {
    uint64_t address, size;
    uint64_t maker;
    uint32_t made_at; // it was complete by then
    uint32_t used_at; // copying or multiplying had begun by then
    int file;
    bool is_staging; // a copy of it counts as made, since the words only pass through here
} Batch;

typedef enum { SOURCE_BATCH, SOURCE_IMAGE, SOURCE_UNWRITTEN, SOURCE_LAYER } SourceKind;

typedef struct {
    SourceKind kind;
    uint32_t batch;
    bool is_zero;
    uint64_t address; // in the image
} Source;

// One of the products of a sum.
typedef struct {
    Source factors[2];
} Product;

typedef struct Tracker Tracker;

// Zeroed, but for the machine and any staging, it is ready.
typedef struct {
    Machine *machine;
    const MemoryRange *staging;
    size_t staging_count;
    LIST(Batch) batches;
    LIST(Product) products; // the caller's to empty
    Tracker *tracker;
} Origins;

// Takes in the arithmetic since the last call.
bool origins_scan_arithmetic(Origins *origins, uint32_t time, Error *error);
// Takes in the stores since the last call. The arithmetic must have been scanned.
bool origins_scan_stores(Origins *origins, uint32_t time, uint64_t maker, Error *error);
// A system call has filled the range that `batch` describes.
bool origins_note_read(Origins *origins, Batch batch, Error *error);
void origins_free(Origins *origins);
