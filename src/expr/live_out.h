// What a region has computed: the words that hold its formulas when it ends.
#pragma once

#include "expr/formula.h"

// A word's place is its address, or one of these numbers below any address.
enum {
    PLACE_GENERAL = 0,   // + 8 * register + 4 * word
    PLACE_VECTOR = 128,  // + 32 * piece + 4 * word
    PLACE_OTHER = 3072,  // somewhere that a check cannot reach
    PLACE_MEMORY = 4096, // and up
};

// A word, or the two of a double, that holds a node at the end of a region.
typedef struct {
    uint64_t place;
    Tag *tag;         // the lifter replaces the node by an element
    bool is_leftover; // in a register or below the stack pointer, so probably dead
    uint8_t size;     // in bytes
} Result;

// Tensor data steered the program, and we could follow only the way that it took.
typedef struct {
    uint32_t site;
    Tag cause;
    bool was_taken;
} TaintedUse;

typedef struct {
    LIST(Result) results; // in order of address
    LIST(TaintedUse) tainted_uses;
} LiveOut;
