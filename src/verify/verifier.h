// The state of a verification. docs/verify.md explains the method.
#pragma once

#include <math.h>

#include "graph/evaluate.h"
#include "verify/verify.h"

// What both graphs need to know of each value.
typedef struct {
    int uses; // outputs count too
    const Node *last_user;
    struct Layer *layer; // that has it as its node's result
    bool is_compared;    // a constant that its layer's comparison has covered
} Facts;

// A contraction with constant weights, and the scaling and shifting of its filters that follows:
// end = scale * (weights . input) + shift.
typedef struct Layer {
    const Node *node;
    ValueId end;
    const Value *weights;
    int64_t filters, width, taps; // a filter has `width` weights, `taps` for each input channel
    double *scale, *shift, *shift_terms; // the last sums the sizes of what went into the shift
    const Node *scaler, *shifter;        // the last such nodes, or NULL
    struct Pair *pair;
    bool has_source_weights; // see derived.c
} Layer;

static inline bool layer_is_derived(const Layer *layer) {
    return layer->node->attributes.deviation > 0;
}

typedef struct Pair {
    Layer *layers[SIDES];
    bool is_folded; // so its bias is not the source's own either
    // The likely reason, should the layers' results not match. A compiler may be the cause too.
    Difference likely_cause;
} Pair;

typedef struct {
    const Graph *graph;
    NodeList order;
    Facts *facts; // by ValueId
    LIST(Layer) layers;
    Evaluator *evaluator;
    const Digest *digests; // by ValueId
    // In an order in which they hold the same numbers as the other side's, one after the other.
    ValueList inputs, outputs;
} Side;

typedef struct {
    SourceModel *model;
    const Subject *subject;
    const Recording *recording;
    Side sides[SIDES];
    Match match;
    LIST(Pair) pairs;         // in the source's order
    LIST(Difference) changes; // constants that are the source's but for a few of their numbers
    // A check has failed or a branch was not followed, so the graph may misstate the program.
    bool is_unreliable;
    bool is_incomplete; // the program has a call, a branch or an output that the graph lacks
    bool have_same_output_size; // in all
    Verification *result;
    Error *error;
} Verifier;

static inline bool verifier_lacks_beginning(const Verifier *verifier) {
    const Recording *recording = verifier->recording;
    return verifier->subject->start.address && !recording->begins_at_decoder &&
           !recording->is_network_only;
}

static inline const Node *side_node(const Side *side, size_t position) {
    return graph_node(side->graph, side->order.items[position]);
}

static inline const Shape *side_shape(const Side *side, ValueId id) {
    return graph_shape(side->graph, id);
}

static inline int64_t side_size(const Side *side, ValueId id) {
    return graph_size(side->graph, id);
}

// NULL unless the value is a constant of floats.
static inline const Value *side_floats(const Side *side, ValueId id) {
    const Value *value = graph_value(side->graph, id);
    return value->kind == VALUE_CONSTANT && type_is_float(value->type) ? value : NULL;
}

// Whether the program has the source's number, as nearly as `type` can hold it.
static inline bool numbers_are_same(ElementType type, double expected, double found) {
    return expected == found || (isnan(expected) && isnan(found)) ||
           element_round(type, expected) == element_round(type, found);
}

// verify.c
__attribute__((format(printf, 2, 3))) bool verifier_doubt(Verifier *verifier, const char *format,
                                                          ...);
bool verifier_note_change(Verifier *verifier, const Difference *change);

// inputs.c: builds the source for the program's inputs, unless they differ
bool inputs_match(Verifier *verifier);
// The same for a program of which only the network is left. It leaves out the source's steps too.
bool inputs_match_networks(Verifier *verifier);
// Where the program fills its own input buffer, begins the source at the same layer.
void inputs_skip_preparation(Verifier *verifier);

// outputs.c: puts the program's outputs into the source's order
bool outputs_align(Verifier *verifier);
// Sets `values` to the first outputs that have an element with no match, if there are any.
bool outputs_find_mismatch(const Verifier *verifier, ValueId values[SIDES]);
// Whether the other graph computes all elements of this side's outputs, as outputs or on the way.
bool outputs_are_in_other_graph(const Verifier *verifier, int side);
// Whether they would match in another order.
bool outputs_are_shuffled(const Verifier *verifier);

// layers.c
bool layers_find(Side *side, Error *error);
void layers_free(Side *side);
double layer_weight(const Layer *layer, int64_t filter, int64_t index);
// Whether the node multiplies or divides by a constant.
bool node_scales(const Side *side, const Node *node);

// derived.c: changes the program's derived weights to the source's, where they may be those
void derived_weights_adopt(Verifier *verifier);

// pairs.c
bool pairs_find(Verifier *verifier);

// weights.c: notes a change, or fills in the pair. Clears `are_alike` if it is none after all.
bool weights_compare(Verifier *verifier, Pair *pair, bool *are_alike);

// constants.c: notes changes in the other constants, as far as the compiler has kept them
bool constants_compare(Verifier *verifier);

// trial.c: tries inputs on the source and on the program
typedef struct Trial Trial;
Trial *trial_new(Verifier *verifier);
void trial_free(Trial *trial);
// How many more evaluations of a graph are worth their time. 0 once there is a counterexample.
int64_t trial_budget(const Trial *trial);
// Gives both evaluators the inputs, for one evaluation.
bool trial_give(Trial *trial, const InputTensors *inputs);
typedef enum {
    TRY_GRAPHS_FIRST, // the program is run only if the graphs differ
    TRY_PROGRAM,
} TrialKind;
// Keeps the inputs as the counterexample, if they are one.
__attribute__((format(printf, 4, 5))) bool trial_try(Trial *trial, const InputTensors *inputs,
                                                     TrialKind kind, const char *description, ...);

// search.c: looks for a counterexample. Without a diagnosis it tries ordinary inputs alone.
struct Diagnosis;
bool search_counterexample(Verifier *verifier, const struct Diagnosis *diagnosis);

// differences.c
// Counts the pair of numbers, which differ. `size` is what FOLDING_BOUND is a share of.
void deviation_add(Deviation *deviation, double expected, double found, double size);
// Nodes may be NULL.
__attribute__((format(printf, 4, 5))) Difference difference_of(DifferenceKind kind,
                                                               const Node *source,
                                                               const Node *program,
                                                               const char *format, ...);
// `how` ends the message.
Difference difference_of_tensor(const Verifier *verifier, const Node *source, ValueId tensor,
                                const Node *program, Deviation deviation, const char *how);
Difference difference_of_attribute(const Node *source, const Node *program,
                                   const NamedAttribute *expected, const NamedAttribute *found);
// Its kind is DIFFERENCE_NONE if the nodes, of one operator, have the same attributes.
Difference difference_of_attributes(const Verifier *verifier, const Node *source,
                                    const Node *program);

typedef struct {
    char text[200];
} NodeText, ShapesText;

void shapes_text_append(ShapesText *list, const Shape *shape, ElementType type);
// "1x3x32x32, 1x8 integers"
ShapesText shapes_text(const Graph *graph, const ValueList *values);

// "Clip (min 0, max 6)"
NodeText node_text(const Side *side, const Node *node);
