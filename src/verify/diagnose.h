// Finds the cause of a mismatch, from the digests of the match that got furthest.
#pragma once

#include "verify/verifier.h"

// One graph's backward slice from a mismatch: the nodes from where the graphs diverge to the next
// layer that both have.
typedef struct {
    const Side *side;
    bool *leads_to_mismatch;  // by ValueId: it has no counterpart, and the mismatch depends on it
    LIST(const Node *) nodes; // that compute those values, in order and without views
} MismatchPath;

typedef struct Diagnosis {
    MismatchPath paths[SIDES];
    Difference cause;
    // The cause is a constant or an attribute that differs, and needs no input to show it.
    bool is_evidence;
} Diagnosis;

// diagnosis_free is due in any case.
bool diagnose(const Verifier *verifier, const ValueId outputs[SIDES], Diagnosis *diagnosis);
void diagnosis_free(Diagnosis *diagnosis);

static inline bool is_unshared(const Side *side, ValueId id) {
    return side->digests[id].unshared > 0;
}

static inline const Pair *pair_of(const Side *side, const Node *node) {
    const Layer *layer = side->facts[node->output].layer;
    return layer ? layer->pair : NULL;
}

static inline const Node *first_node(const MismatchPath *path) {
    return path->nodes.count ? path->nodes.items[0] : NULL;
}

// paths.c
// How the other graph must have a tensor's elements, for it to have a counterpart.
typedef enum { ANYWHERE, IN_ONE_TENSOR, IN_ORDER } Strictness;
bool have_same_elements(const Verifier *verifier, const ValueId values[SIDES], bool in_order);
bool has_counterpart(const Verifier *verifier, int side, ValueId id, Strictness strictness);
void trace_paths(const Verifier *verifier, const ValueId goals[SIDES], Strictness strictness,
                 MismatchPath paths[SIDES]);
bool is_constant(const Side *side, ValueId id);
// Whether the other graph has most of the node's results, so that the node as such is right.
bool is_mostly_shared(const Side *side, const Node *node);
bool has_op_from(const MismatchPath *path, size_t first, Op op);
// Whether the path makes atoms of its own by an operator that the other has nowhere.
bool has_own_operator(const MismatchPath *path, const MismatchPath *other);
// Whether it has a constant that a compiler may have folded with others.
bool scales_or_shifts(const Side *side, const Node *node);
// Drops the first nodes whose atoms the other graph has, at another scale or shift that they have
// no part in.
void skip_shared_nodes(MismatchPath *path);

// counterparts.c
// Looks for the node's counterpart in the binary: one with the same operator and the same operand
// elements, which differs only in a constant or an attribute.
bool find_changed_counterpart(const Verifier *verifier, const Node *source, Diagnosis *diagnosis);

// structure.c
// `place` is the node that computes the source's goal, or that uses it if it is an input.
Difference describe_structure(const Verifier *verifier, const MismatchPath paths[SIDES],
                              const Node *place);
