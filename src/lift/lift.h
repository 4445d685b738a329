// Turns what a region of the program computed into nodes of the graph.
#pragma once

#include "expr/live_out.h"
#include "lift/program_view.h"
#include "lift/tensors.h"
#include "support/memory_range.h"

typedef struct {
    Graph *graph;
    Tensors *tensors;
    Formula *formula;
    ProgramView program;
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

// Moves leave no node in the formula, so some tensors show only in what a region has stored.
typedef enum {
    ADOPT_MIXED_BUFFERS, // in which constants take the place of elements, as in a causal mask
    ADOPT_NEW_MAPS,      // resized or padded copies of a map that the open region has computed
    ADOPT_EARLIER_MAPS,  // such copies of any other map
    ADOPT_ALL_MAPS,
    NUMBER_BUFFERS, // so that later windows can be fitted to buffers as well as to their tensors
} BufferPass;

// After lift_region. `stored` are runs of elements, in order; with constants for the first pass.
bool lift_buffers(const LiftTarget *target, BufferPass pass, const MemoryRanges *stored,
                  Error *error);

// Once the graph has its outputs: settles the sizes of tables, and which inputs are ids.
bool lift_finish(const LiftTarget *target, Error *error);

// A value that holds these elements and constants, in the most natural shape.
bool lift_view(const LiftTarget *target, const Tag *table, size_t count, ValueId *value,
               Error *error);
