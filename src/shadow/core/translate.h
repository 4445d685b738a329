// Turns machine code into basic blocks of instructions, each with its handler, and keeps them.
#pragma once

#include "shadow/core/interpreter.h"
#include "shadow/nests.h"

typedef struct Block Block;
typedef struct MathFunction MathFunction;

// Straight-line code. Blocks may overlap.
struct Block {
    uint64_t address, end; // the address is 0 once the code has been unmapped
    Block *successors[2];  // the latest that it jumped to, and the one that follows it
    uint64_t total_hits, hits_before_region;
    uint32_t region;
    bool is_known; // it has run
    NestPlace place;
    bool is_watched; // it lies in a nest, or an alarm may wait here
    bool is_muted;   // see machine_mute_nest
    // What calls/ has found out about a function that begins here.
    bool is_probed, takes_doubles, is_sincos;
    uint8_t function_lanes;
    bool copies;                  // it begins a memcpy
    uint32_t errno_offset;        // below the thread's data, if the function sets errno; else 0
    uint64_t copied_size;         // for which that was probed; 0 before
    const MathFunction *function; // that begins here, or NULL
    size_t count;
    Instruction instructions[];
};

typedef struct CodeCache {
    Map blocks_by_address;
    LIST(Block *) blocks;
    Map visited; // instructions that have run
    Nests nests;
    uint64_t mark; // see machine_mark; a block begins there
    bool reports_nests, tracks_upper_pieces;
} CodeCache;

Block *translate_block(Machine *machine, uint64_t address);
// Its handler may be NULL.
Instruction translate_part(Machine *machine, const Part *part);
void translate_forget(Machine *machine, uint64_t address, uint64_t size);
// True if the instruction had not run before.
bool translate_visit(Machine *machine, const Instruction *instruction);
void translate_free(Machine *machine);
// This must come before any of the function is translated, since blocks end where loops begin.
void translate_find_nests(Machine *machine, uint64_t function);
// A VEX instruction also clears the upper piece of its target. That costs time, so it is left out
// until this is called, when some thread first has the extended state.
void translate_track_upper_pieces(Machine *machine);

// Due before the running thread's extended state is used.
static inline void machine_extend(Machine *machine) {
    if (!machine->cpu.is_extended) {
        cpu_extend(&machine->cpu);
        translate_track_upper_pieces(machine);
    }
}
