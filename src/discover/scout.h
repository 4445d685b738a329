// Interprets a program up to its first layer, to see where that layer's operands come
// from. This finds an input that the program makes itself, decodes or gets from another process.
#pragma once

#include "discover/observe.h"
#include "discover/precursors.h"

typedef enum { FACTOR_IN_IMAGE, FACTOR_UNWRITTEN, FACTOR_IN_FILE, FACTOR_IN_BUFFER } FactorOrigin;

typedef struct {
    FactorOrigin kind;
    uint32_t made_at; // on the same clock for both operands
    DataFile *file;
    // A buffer is floats that lie side by side, in parts that different loops made. They are all
    // there at `start`, and have not been used yet. An array of the image may have one part, within
    // which it lies.
    MemoryRanges parts;
    uint64_t seed; // an address that the layer read
    Start start;
    Start shared_start; // one that suits the known inputs too; without an address if there is none
    Precursors precursors;
} Factor;

typedef struct {
    bool has_found;
    Factor operands[2];
} FirstLayer;

typedef struct {
    // If given, the program runs natively until it reads this file, and what it has made by then
    // counts as a part of its image.
    const DataFile *anchor;
    const DataFile *parsed; // if given, what the program copies from this file counts as made
    bool is_brief;          // only what comes before the layers of the known inputs is searched
} ScoutOptions;

// Layers that work on the inputs of `known` do not count, and it may have none. first_layer_free is
// due after a failure too.
bool scout(Observation *observation, const Subject *known, ScoutOptions options, FirstLayer *layer,
           Error *error);
void first_layer_free(FirstLayer *layer);
