// The outermost loops of the functions that a run calls, found from their code alone.
#pragma once

#include "shadow/memory.h"

typedef struct {
    uint32_t nest;     // from 1; 0 outside any
    bool starts_turn;  // a jump of the nest goes back to here
    bool starts_block; // the nest is entered here, or a turn starts
} NestPlace;

// A zeroed table is empty.
typedef struct {
    Map functions; // those that have been looked at, which the caller notes
    Map places;
    uint32_t count;
} Nests;

// False when memory runs out.
bool nests_add_function(Nests *nests, Memory *memory, uint64_t entry);
NestPlace nests_place(const Nests *nests, uint64_t address);
void nests_free(Nests *nests);
