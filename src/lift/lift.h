// Turns what a region of the program computed into nodes of the graph.
#pragma once

#include "lift/tensors.h"
#include "shadow/machine.h"

typedef struct {
    Graph *graph;
    Tensors *tensors;
    Formula *formula;
    Modules *modules;
    pid_t thread;
    Machine *machine;   // for reading tables of which the run touched only some rows
    bool may_spell_out; // arithmetic that fits no operator, in place of a placeholder
} LiftTarget;

// Of one node that is spelled out.
enum { MAX_SPELLED_OPERANDS = 1 << 20 };

typedef struct {
    bool mirrors_tensor;     // a placeholder has one word for each element of a tensor
    bool has_unfitted_sums;  // a placeholder stands for sums or windows that fit no operator
    ValueList taint_sources; // the values on which the region's tainted uses depend
} LiftFindings;

// Replaces the tag of each result by an element. What cannot be lifted becomes a placeholder;
// `refusal`, if given, is the reason why nothing can.
bool lift_region(const LiftTarget *target, const LiveOut *live_out, const char *refusal,
                 LiftFindings *findings, Error *error);

// After lift_region, makes a tensor of each buffer in which constants take the place of elements,
// and of each resized or padded copy of a map that the region has computed.
bool lift_mixed_buffers(const LiftTarget *target, Error *error);

// The same for such copies of earlier maps.
bool lift_upsampled_maps(const LiftTarget *target, Error *error);

// Once the graph has its outputs: settles the sizes of tables, and which inputs are ids.
bool lift_finish(const LiftTarget *target, Error *error);

// After lift_region, numbers the words of the buffers that the region has stored, so that later
// windows can be fitted to those as well as to their tensors.
bool lift_buffers(const LiftTarget *target, Error *error);

// A value that holds these elements and constants, in the most natural shape.
bool lift_view(const LiftTarget *target, const Tag *table, size_t count, ValueId *value,
               Error *error);
