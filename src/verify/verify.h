// Compares a recovered model with the ONNX file that it is said to come from.
#pragma once

#include "check/verdict.h"
#include "import/import.h"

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

typedef struct {
    Difference first;   // in the order of the file's nodes
    LIST(Doubt) doubts; // why the models may differ although no difference was found
    // The source's layers of weights, and how those of the program agree with them.
    size_t layers, identical_layers, folded_layers;
    Comparison outputs; // the source against native runs
} Verification;

// `source` has been opened but not built. `result` starts zeroed, and points into `source`. The
// caller frees its doubts.
bool verify_model(SourceModel *source, const Subject *subject, const Recording *recording,
                  const Problems *problems, Verification *result, Error *error);

// Weights that a compiler has folded may be off by this share of their size.
static const double FOLDING_BOUND = 2e-6;
