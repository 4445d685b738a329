// The state of a verification. docs/verify.md explains the method.
#pragma once

#include "check/random.h"
#include "graph/evaluate.h"
#include "verify/verify.h"

enum { SOURCE, PROGRAM, SIDES };

// What both graphs need to know of each value.
typedef struct {
    int uses; // outputs count too
    const Node *last_user;
    struct Layer *layer;       // that has it as its node's result
    int anchor;                // the last pair of layers before it, from 1; 0 if there is none
    bool is_given;             // in the current round
    bool is_settled;           // a constant that its layer's comparison has covered
    bool was_seen, has_varied; // the results of a node that chooses
    double first_result;
} Facts;

// A contraction with constant weights, and the scaling and shifting of its filters that follows:
// end = scale * (weights . input) + shift.
typedef struct Layer {
    const Node *node;
    ValueId end;
    const float *weights;
    int64_t filters, width, taps; // a filter has `width` weights, `taps` for each input channel
    double *scale, *shift, *shift_terms; // the last sums the sizes of what went into the shift
    const Node *scaler, *shifter;        // the last such nodes, or NULL
    double input_size;                   // its root mean square on an ordinary input
    struct Pair *pair;
} Layer;

typedef struct Pair {
    Layer *layers[SIDES];
    bool gives_same_results; // at the layers' ends, if the geometry and the inputs are the same
    bool differs, takes_other_input; // the latter is scaled, or in another order
    bool has_disagreed[2];           // in any round: at the layers' ends, and at their own nodes
    Difference suspicion;            // the likely reason, should the results differ
} Pair;

typedef struct {
    const Graph *graph;
    NodeList order;
    Facts *facts; // by ValueId
    LIST(Layer) layers;
    Evaluator *evaluator;
    // In an order in which they hold the same numbers as the other side's, one after the other.
    ValueList inputs, outputs;
} Side;

typedef struct {
    SourceModel *model;
    const Subject *subject;
    const Recording *recording;
    Side sides[SIDES];
    LIST(Pair) pairs; // in the source's order
    // A check has failed or a branch was not followed, so the graph may misstate the program.
    bool is_unreliable;
    bool have_same_output_size;  // in all
    bool are_outputs_comparable; // with those of a native run
    Verification *result;
    Error *error;
} Verifier;

static inline const Node *side_node(const Side *side, size_t position) {
    return graph_node(side->graph, side->order.items[position]);
}

// NULL unless the value is computed.
static inline const Node *side_producer(const Side *side, ValueId id) {
    const Value *value = graph_value(side->graph, id);
    return value->kind == VALUE_COMPUTED ? graph_node(side->graph, value->producer) : NULL;
}

static inline const Shape *side_shape(const Side *side, ValueId id) {
    return &graph_value(side->graph, id)->shape;
}

static inline int64_t side_size(const Side *side, ValueId id) {
    return shape_size(side_shape(side, id));
}

// NULL unless the value is a constant of floats.
static inline const float *side_floats(const Side *side, ValueId id) {
    const Value *value = graph_value(side->graph, id);
    return value->kind == VALUE_CONSTANT && value->type == TYPE_FLOAT ? value->data : NULL;
}

// verify.c: keeps the difference if it is the first so far
void verifier_note(Verifier *verifier, const Difference *difference);
bool verifier_is_past_first(const Verifier *verifier, const Node *source_node);
__attribute__((format(printf, 2, 3))) bool verifier_doubt(Verifier *verifier, const char *format,
                                                          ...);

// ends.c: builds the source for the program's inputs, unless they differ
bool ends_match_inputs(Verifier *verifier);
// Gives both sides the same fresh inputs, and forgets all else.
bool ends_set_inputs(Verifier *verifier, Random *random, float scale);
// Needs inputs to be set.
bool ends_match_outputs(Verifier *verifier);
bool ends_compare_with_program(Verifier *verifier, int rounds);

// layers.c
bool layers_find(Side *side, Error *error);
void layers_free(Side *side);
float layer_weight(const Layer *layer, int64_t filter, int64_t index);
// Whether the node multiplies or divides by a constant.
bool node_scales(const Side *side, const Node *node);

// pairs.c: needs inputs to be set
bool pairs_find(Verifier *verifier);
// Notes a layer that only one side has. For when all results have agreed.
void pairs_check_leftovers(Verifier *verifier);

// weights.c: notes a difference, or fills in the pair. Clears `are_alike` if it is none after all.
bool weights_compare(Verifier *verifier, Pair *pair, bool *are_alike);

// constants.c: the other constants, as far as the compiler has kept them
bool constants_compare(Verifier *verifier);
// Whether the layer's weights are numbers that the source multiplies by, as in a rotary embedding.
bool constants_have_as_factors(const Side *source, const Layer *layer);
Deviation constants_deviation(const float *expected, const float *found, int64_t count);

// numbers.c
typedef struct {
    const double *numbers;
    int64_t count;
} Numbers;

// Empty, with no error, if a placeholder is in the way.
bool numbers_of(Side *side, ValueId id, Numbers *numbers, Error *error);
double numbers_largest(Numbers numbers);
// Counts those that differ by more than `tolerance`, if both are finite.
Deviation numbers_deviation(Numbers a, Numbers b, double tolerance);
// Whether one seems to be the other in another order.
bool numbers_are_shuffled(Numbers a, Numbers b);
// Results count as equal within this share of the largest.
static const double RESULT_TOLERANCE = 1e-5;

// rounds.c: runs both graphs from layer to layer on fresh numbers
bool rounds_compare(Verifier *verifier);

// switches.c: the nodes that choose between two ways
bool switches_watch(Side *side, Error *error);
bool switches_compare(Verifier *verifier);

// diagnose.c: notes why two values differ in the current round
bool diagnose(Verifier *verifier, const ValueId values[SIDES]);

// differences.c: nodes may be NULL
__attribute__((format(printf, 4, 5))) Difference difference_of(DifferenceKind kind,
                                                               const Node *source,
                                                               const Node *program,
                                                               const char *format, ...);
// `how` ends the message.
Difference difference_of_tensor(const Verifier *verifier, const Node *source, ValueId tensor,
                                const Node *program, Deviation deviation, const char *how);
// Its kind is DIFFERENCE_NONE if the nodes, of one operator, have the same attributes.
Difference difference_of_attributes(const Verifier *verifier, const Node *source,
                                    const Node *program);

typedef struct {
    char text[200];
} NodeText;

// "Clip (min 0, max 6)"
NodeText node_text(const Side *side, const Node *node);
