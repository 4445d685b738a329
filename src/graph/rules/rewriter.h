// What rules know about the graph, and how their results get into it.
#pragma once

#include "graph/rules/curve.h"

enum { RULE_ROOM = 32 };

typedef struct {
    int uses;                              // by needed nodes and as an output
    bool is_constant;                      // depends on constants alone
    bool is_magnified, may_be_nan;         // see ValueRange; as of the last rewriter_find_ranges
    bool is_never_zero, is_never_infinite; // likewise
    float least, most;                     // see ValueRange's within_call; likewise
    // These three are as of the last survey.
    bool is_used_whole; // by something other than Slices
    // How many elementwise steps lead to it from `base`, with only moves and single numbers beside.
    int depth;
    ValueId base;
} Facts;

typedef struct Approximations Approximations;

typedef struct {
    Graph *graph;
    Error *error;
    NodeList order; // as of the last survey
    LIST(Facts) facts;
    ValueList pending;   // has room for every value, and rules may use it as scratch
    NodeList visited;    // a hash table for rule_merge_duplicates, emptied by each survey
    ValueId first_fresh; // values from here on were made by the current rule
    Approximations *approximations; // that have been found; owned, and NULL at first
} Rewriter;

void rewriter_free(Rewriter *rewriter);
// Finds the order and the facts anew.
bool rewriter_survey(Rewriter *rewriter);
// Adds to the survey which values may be NaN, and which ones later operators magnify.
bool rewriter_find_ranges(Rewriter *rewriter);
// Makes each entry name its representative.
void rewriter_resolve(const Graph *graph, ValueList *values);
// Comes before rules are tried on a node. Nodes must be visited in order.
bool rewriter_prepare(Rewriter *rewriter, NodeId id);
// Lets `result` stand for the node's output. A node that the rule made takes over the output's id;
// any other value takes over its users.
bool rewriter_replace(Rewriter *rewriter, NodeId id, ValueId result);
// Frees unneeded constants and disconnects unneeded nodes, whose inputs may have changed shape.
void rewriter_retire_unneeded(Rewriter *rewriter);
// A result of an earlier call that has other users is an operand of this one, and its check gives
// it numbers that the steps before it could never produce. So no name may take it in.
bool rewriter_is_operand_of_call(const Rewriter *rewriter, const Node *node, ValueId step,
                                 int own_uses);
// Whether that holds for a step of the node's curve.
bool rewriter_skips_an_operand(const Rewriter *rewriter, const Node *node, const Curve *curve);
// A compiler drops the steps for numbers that cannot occur. This narrows the curve to one side of
// zero, if the node's own call keeps the variable there.
void rewriter_bound_variable(const Rewriter *rewriter, const Node *node, ValueId variable,
                             Curve *curve);

static inline bool rewriter_is_constant(const Rewriter *rewriter, ValueId id) {
    return rewriter->facts.items[id].is_constant;
}
static inline bool rewriter_may_be_nan(const Rewriter *rewriter, ValueId id) {
    return rewriter->facts.items[id].may_be_nan;
}
static inline int rewriter_uses(const Rewriter *rewriter, ValueId id) {
    return rewriter->facts.items[id].uses;
}
