// Compares a recovered model with the ONNX file that it is said to come from.
#pragma once

#include "check/inputs.h"
#include "check/verdict.h"
#include "import/import.h"
#include "match/match.h"

// How far a weight that is derived from a transform may be off, as a share of its kernel's largest.
static const double DERIVED_BOUND = 1e-5;

typedef enum {
    DIFFERENCE_NONE,
    DIFFERENCE_INTERFACE, // the number or sizes of the inputs or outputs
    DIFFERENCE_ATTRIBUTE,
    DIFFERENCE_WEIGHTS,
    DIFFERENCE_OPERATOR,
    DIFFERENCE_EXTRA, // the program has it and the source has not
    DIFFERENCE_MISSING,
    DIFFERENCE_VALUES, // a node's results, for no reason that can be named
    DIFFERENCE_OUTPUTS,
} DifferenceKind;

// How the numbers of two tensors differ.
typedef struct {
    int64_t count, total;
    // Of those counted: the ones that differ by more than FOLDING_BOUND, and that the program has
    // as 0.
    int64_t far, zeroed;
    double largest;
} Deviation;

typedef struct {
    DifferenceKind kind;
    int node;   // of the file, or NO_REGION
    int region; // of the program, or NO_REGION
    const char *tensor;
    Deviation deviation;
    bool is_folded; // so the deviation is from the source's numbers after folding
    NamedAttribute expected, found;
    char message[600];
} Difference;

typedef struct {
    char text[400];
} Doubt;

// A node that has no counterpart in the other graph.
typedef struct {
    int side;
    int node; // of the file, or of the program's graph
} Unmatched;

// An input on which the program itself gives another result than the source.
typedef struct {
    bool is_found;
    InputTensors inputs;
    char description[200]; // "random numbers of size 1000"
    size_t output;         // of the source
    int64_t element;
    double expected, found;
} Counterexample;

typedef struct {
    Difference first; // in the order of the file's nodes
    Counterexample counterexample;
    LIST(Doubt) doubts;        // why the models may differ although no difference was found
    LIST(Unmatched) unmatched; // where the graphs first part
    // The source's layers of weights, and how those of the program agree with them.
    size_t layers, identical_layers, folded_layers;
    size_t derived_layers; // of the folded ones, which are equal within DERIVED_BOUND
    Steps left_out;        // of the source, by --network-only
    Comparison outputs;    // the source against native runs
} Verification;

// `source` has been opened but not built. `result` starts zeroed, and points into `source`.
// verification_free is due in any case.
bool verify_model(SourceModel *source, const Subject *subject, const Recording *recording,
                  const Problems *problems, Verification *result, Error *error);
void verification_free(Verification *result);
