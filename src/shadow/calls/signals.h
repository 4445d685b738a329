// The numbers inside one call of a maths function in which a trigger would have to show: whatever
// is not a move, a sum or a product of floats. triggers.h says what they are for.
#pragma once

#include "shadow/core/interpreter.h"

typedef enum {
    SIGNAL_CHOICE,  // a sign, a flag or the outcome of a comparison
    SIGNAL_ADDRESS, // of a load
    SIGNAL_INTEGER, // from a shift, a mask, a sum or a conversion
    SIGNAL_MIXED,   // from any other integer instruction, such as a product or an exclusive or
    SIGNAL_FLOAT,   // that is compared, divided by or under a root, as its place among the floats
} SignalKind;

typedef struct {
    uint64_t value;
    uint64_t instruction; // its address
    SignalKind kind;
} Signal;

// Calls that took the same path have their signals in the same places.
typedef struct {
    uint64_t path; // a hash of the instructions' addresses
    LIST(Signal) signals;
} Trace;

// Notes the signals of each instruction that the machine runs while it has this probe.
typedef struct SignalProbe {
    Trace *trace;
    bool takes_doubles;
    Map effects; // by address
} SignalProbe;

void signal_probe_free(SignalProbe *probe);
// Runs the instruction in place of its handler.
void signals_run(Machine *machine, Instruction *instruction);
