// Traces a buffer back to those that the program has made it from, as far as a decoder's results.
// Each is only a guess at where the model begins, until its numbers have been followed forward.
#pragma once

#include "shadow/traffic.h"
#include "target/subject.h"

typedef struct {
    MemoryRange range;
    // On the traffic's clock, it is complete at `from` and unused before `until`.
    uint32_t from, until;
    Start start; // the caller's to choose
    // Its bytes may be those of a file, from `offset` on. Else the file is NO_FILE.
    int file;
    uint64_t offset;
    // The program may have made it piece by piece from a buffer that it keeps filling, as a decoder
    // does with rows. The first of those pieces is there at `first_piece`.
    Deliveries pieces;
    Start first_piece;
} Precursor;

typedef LIST(Precursor) Precursors;

// The buffer holds the address `seed`, lies within `around`, and was complete at `made_at`. It
// comes last, and the earliest first. Sorts the flows. False when memory runs out.
bool precursors_find(Traffic *traffic, MemoryRange around, uint64_t seed, uint32_t made_at,
                     Precursors *found);
void precursors_free(Precursors *precursors);
