#include "classify/provenance.h"

#include <stdarg.h>
#include <string.h>

// One function in many thousands of an ordinary program passes for a kernel.
enum { FUNCTIONS_PER_MISTAKE = 500, ENOUGH_KERNELS = 8 };
// A kernel votes only for a compiler to which the network gives this probability.
static const float SURE = 0.98F;

typedef struct {
    size_t sure[MAKER_COUNT]; // TVM's are under MAKER_TVM_O0
    size_t sure_with_arithmetic[MAKER_COUNT];
    size_t groups, with_arithmetic;
    double lean_to_o3;
} Votes;

static Maker compiler_of(Maker maker) {
    return maker == MAKER_TVM_O3 ? MAKER_TVM_O0 : maker;
}

static float probability_of(const Prediction *prediction, Maker compiler) {
    const float *makers = prediction->probabilities.makers;
    return makers[compiler] + (compiler == MAKER_TVM_O0 ? makers[MAKER_TVM_O3] : 0);
}

static Votes count_votes(const Predictions *predictions) {
    Votes votes = {0};
    FOR_EACH (const Prediction *, prediction, predictions) {
        if (prediction->role != ROLE_LEADER)
            continue;
        votes.groups++;
        votes.with_arithmetic += prediction->has_arithmetic;
        for (Maker maker = MAKER_NONE + 1; maker < MAKER_COUNT; maker++) {
            bool is_sure = maker == compiler_of(maker) && probability_of(prediction, maker) > SURE;
            votes.sure[maker] += is_sure;
            votes.sure_with_arithmetic[maker] += is_sure && prediction->has_arithmetic;
        }
        // Many kernels are the same at both levels, and those should hardly count.
        double lean = prediction->probabilities.makers[MAKER_TVM_O3] -
                      prediction->probabilities.makers[MAKER_TVM_O0];
        votes.lean_to_o3 += lean * lean * lean;
    }
    return votes;
}

static Maker maker_of_graph(const EmbeddedGraph *graph) {
    return !graph->kind                         ? MAKER_NONE
           : strcmp(graph->kind, "glow-config") ? MAKER_TVM_O0
                                                : MAKER_GLOW;
}

static bool has_signature(const Contents *contents, Maker compiler) {
    for (size_t i = 0; i < contents->signatures.count; i++)
        if (contents->signatures.items[i]->maker == compiler)
            return true;
    return maker_of_graph(&contents->graph) == compiler;
}

// One vote is enough beside a telling string. Otherwise the votes must be most of the arithmetic,
// or more than mistakes would give.
static bool is_proven(const Votes *votes, const Contents *contents, Maker compiler) {
    size_t sure = votes->sure[compiler];
    return sure > 0 &&
           (has_signature(contents, compiler) ||
            2 * votes->sure_with_arithmetic[compiler] > votes->with_arithmetic ||
            sure >= ENOUGH_KERNELS || sure >= 3 + votes->groups / FUNCTIONS_PER_MISTAKE);
}

__attribute__((format(printf, 2, 3))) static void add_evidence(Provenance *provenance,
                                                               const char *format, ...) {
    va_list values;
    va_start(values, format);
    if (provenance->evidence_count < MAX_EVIDENCE)
        vsnprintf(provenance->evidence[provenance->evidence_count++],
                  sizeof provenance->evidence[0], format, values);
    va_end(values);
}

static void explain_kernels(Provenance *provenance, const Predictions *predictions) {
    static const char *const NAMES[MAKER_COUNT] = {
        [MAKER_TVM_O0] = "TVM", [MAKER_GLOW] = "Glow", [MAKER_NNFUSION] = "NNFusion"};
    Maker compiler = compiler_of(provenance->maker);
    size_t kernels = 0;
    size_t alike = 0;
    size_t fused = 0;
    size_t at_level = 0;
    FOR_EACH (const Prediction *, prediction, predictions) {
        kernels += prediction->labels != 0;
        alike += prediction->labels && probability_of(prediction, compiler) > 0.5F;
        at_level +=
            prediction->labels && prediction->probabilities.makers[provenance->maker] > 0.5F;
        fused += __builtin_popcount(prediction->labels) > 1;
    }
    add_evidence(provenance, "the code of %zu of %zu kernels is like %s's", alike, kernels,
                 NAMES[compiler]);
    if (compiler == MAKER_TVM_O0)
        add_evidence(provenance, "%zu are most like those of -%s, and %zu fuse several operators",
                     at_level, MAKERS[provenance->maker].opt_level, fused);
}

Provenance provenance_decide(Predictions *predictions, const Contents *contents) {
    Votes votes = count_votes(predictions);
    Maker compiler = MAKER_NONE;
    for (Maker maker = MAKER_NONE + 1; maker < MAKER_COUNT; maker++)
        if (votes.sure[maker] > votes.sure[compiler] && is_proven(&votes, contents, maker))
            compiler = maker;
    Provenance provenance = {
        .maker = compiler == MAKER_TVM_O0 && votes.lean_to_o3 > 0 ? MAKER_TVM_O3 : compiler};
    predictions_label(predictions, provenance.maker);
    if (compiler == MAKER_NONE)
        return provenance;
    explain_kernels(&provenance, predictions);
    for (size_t i = 0; i < contents->signatures.count; i++)
        if (contents->signatures.items[i]->maker == compiler)
            add_evidence(&provenance, "it holds \"%s\", %s", contents->signatures.items[i]->text,
                         contents->signatures.items[i]->meaning);
    if (maker_of_graph(&contents->graph) == compiler)
        add_evidence(&provenance, "it holds the compiler's description of a model (%s)",
                     contents->graph.kind);
    return provenance;
}
