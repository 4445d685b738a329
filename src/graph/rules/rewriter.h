// What rules know about the graph, and how their results get into it.
#pragma once

#include "graph/ranges.h"
#include "support/arena.h"
#include "support/map.h"

enum { RULE_ROOM = 32 }; // see Rule in rules.h

typedef struct {
    int uses;         // by needed nodes and as an output
    bool is_constant; // depends on constants alone
    ValueRange range; // as of the last rewriter_find_ranges
    // These three are as of the last survey.
    bool is_used_whole; // by something other than Slices
    // How many elementwise steps lead to it from `base`, with only moves and few numbers beside.
    int depth;
    ValueId base;
} Facts;

typedef struct Approximations Approximations;

typedef struct {
    Graph *graph;
    Error *error;
    Arena arena;    // emptied after each rule; the functions below give up on it if they fail
    NodeList order; // as of the last survey
    LIST(Facts) facts;
    ValueList pending;              // has room for every value
    Map visited;                    // for rule_merge_duplicates; emptied by each survey
    ValueId first_fresh;            // values from here on were made by the current rule
    Approximations *approximations; // that have been found; owned, and NULL at first
} Rewriter;

void rewriter_free(Rewriter *rewriter);
// Gives up unless `ok`, as when memory has run out.
void rewriter_require(Rewriter *rewriter, bool ok);
// Finds the order and the facts anew.
void rewriter_survey(Rewriter *rewriter);
// Adds to the survey which values may be NaN, and which ones later operators magnify.
void rewriter_find_ranges(Rewriter *rewriter);
// Makes each entry name its representative.
void rewriter_resolve(const Graph *graph, ValueList *values);
// Comes before rules are tried on a node. Nodes must be visited in order.
void rewriter_prepare(Rewriter *rewriter, NodeId id);
// Lets `result` stand for the node's output. A node that the rule made takes over the output's id;
// any other value takes over its users.
void rewriter_replace(Rewriter *rewriter, NodeId id, ValueId result);
// Frees unneeded constants and disconnects unneeded nodes, whose inputs may have changed shape.
void rewriter_retire_unneeded(Rewriter *rewriter);
// A result of an earlier call that has other users is an operand of this one, and its check gives
// it numbers that the steps before it could never produce. So no name may take it in.
bool rewriter_is_operand_of_call(const Rewriter *rewriter, const Node *node, ValueId step,
                                 int own_uses);

static inline bool rewriter_is_constant(const Rewriter *rewriter, ValueId id) {
    return rewriter->facts.items[id].is_constant;
}
static inline bool rewriter_may_be_nan(const Rewriter *rewriter, ValueId id) {
    return rewriter->facts.items[id].range.may_be_nan;
}
static inline int rewriter_uses(const Rewriter *rewriter, ValueId id) {
    return rewriter->facts.items[id].uses;
}
