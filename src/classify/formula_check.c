#include "classify/formula_check.h"

enum {
    ADDS = 1 << 0,
    MULTIPLIES = 1 << 1, // or divides, which a compiler may turn into that
    SLIDES_FILTER = 1 << 2,
    SPREADS_FILTER = 1 << 3,
    MULTIPLIES_MATRICES = 1 << 4,
    SUMS = 1 << 5,
    TAKES_MAX = 1 << 6,
    TAKES_MIN = 1 << 7,
    FINDS_MAX = 1 << 8, // of many elements
    SELECTS = 1 << 9,
    TAKES_EXP = 1 << 10,
    TAKES_POWER = 1 << 11,
    BENDS = 1 << 12, // any other function
    LOOKS_UP = 1 << 13,
    RESAMPLES = 1 << 14,
    UNKNOWN = 1 << 15,
    CONTRACTS = SLIDES_FILTER | SPREADS_FILTER | MULTIPLIES_MATRICES,
};

// A label needs one of these. One with none, such as a move's, cannot be ruled out.
static const Arithmetic NEEDS[LABEL_COUNT] = {
    // A filter of one tap is a product, and one that covers its whole map is a matrix product.
    [LABEL_CONV] = CONTRACTS | MULTIPLIES,
    [LABEL_CONV_TRANSPOSE] = CONTRACTS,
    [LABEL_DENSE] = CONTRACTS | MULTIPLIES,
    [LABEL_EMBEDDING] = LOOKS_UP,
    [LABEL_MAX_POOL] = FINDS_MAX | TAKES_MAX,
    [LABEL_REDUCE] = SUMS | ADDS | FINDS_MAX | TAKES_MAX,
    [LABEL_LRN] = TAKES_POWER,
    [LABEL_LAYER_NORM] = TAKES_POWER,
    [LABEL_SOFTMAX] = TAKES_EXP,
    [LABEL_MUL] = MULTIPLIES | CONTRACTS,
    [LABEL_ADD] = ADDS,
    [LABEL_SUB] = ADDS,
    [LABEL_DIV] = MULTIPLIES,
    [LABEL_NEG] = ADDS | MULTIPLIES,
    [LABEL_SQRT] = TAKES_POWER,
    [LABEL_POW] = TAKES_POWER | MULTIPLIES,
    [LABEL_EXP] = TAKES_EXP,
    [LABEL_ERF] = BENDS,
    [LABEL_RELU] = TAKES_MAX | SELECTS,
    [LABEL_LEAKY_RELU] = TAKES_MAX | SELECTS,
    [LABEL_CLIP] = TAKES_MAX | TAKES_MIN | SELECTS, // each bound may have a kernel of its own
    [LABEL_SIGMOID] = TAKES_EXP | BENDS,
    [LABEL_TANH] = TAKES_EXP | BENDS | TAKES_MIN,
};

Arithmetic formula_arithmetic(const Node *lifted) {
    static const Arithmetic OF_OP[OP_COUNT] = {
        [OP_CONV] = SLIDES_FILTER,
        [OP_CONV_TRANSPOSE] = SPREADS_FILTER,
        [OP_GEMM] = MULTIPLIES_MATRICES,
        [OP_MATMUL] = MULTIPLIES_MATRICES,
        [OP_MAX_POOL] = FINDS_MAX,
        [OP_REDUCE_MAX] = FINDS_MAX,
        [OP_SUM_POOL] = SUMS,
        [OP_REDUCE_SUM] = SUMS,
        [OP_AVERAGE_POOL] = SUMS | MULTIPLIES,
        [OP_ADD] = ADDS,
        [OP_SUB] = ADDS,
        [OP_NEG] = ADDS,
        [OP_MUL] = MULTIPLIES,
        [OP_DIV] = MULTIPLIES,
        [OP_MAX] = TAKES_MAX,
        [OP_RELU] = TAKES_MAX,
        [OP_MIN] = TAKES_MIN,
        [OP_CLIP] = TAKES_MAX | TAKES_MIN,
        [OP_WHERE] = SELECTS,
        [OP_EXP] = TAKES_EXP,
        [OP_SQRT] = TAKES_POWER,
        [OP_POW] = TAKES_POWER,
        [OP_GATHER] = LOOKS_UP,
        [OP_RESIZE] = RESAMPLES,
        [OP_PLACEHOLDER] = UNKNOWN,
    };
    return OF_OP[lifted->op] || op_info(lifted->op)->family == FAMILY_MOVE ? OF_OP[lifted->op]
                                                                           : BENDS;
}

// A move proves nothing, nor does a lookup: its node is made in the call that uses the result.
Labels formula_proves(const Graph *graph, const Node *rewritten) {
    static const Labels OF_OP[OP_COUNT] = {
        [OP_MAX_POOL] = LABEL_BIT(MAX_POOL),
        [OP_AVERAGE_POOL] = LABEL_BIT(AVG_POOL),
        [OP_GLOBAL_AVERAGE_POOL] = LABEL_BIT(AVG_POOL),
        [OP_LRN] = LABEL_BIT(LRN),
        [OP_SOFTMAX] = LABEL_BIT(SOFTMAX),
        [OP_LOG_SOFTMAX] = LABEL_BIT(SOFTMAX),
        [OP_ERF] = LABEL_BIT(ERF),
        [OP_RELU] = LABEL_BIT(RELU),
        [OP_LEAKY_RELU] = LABEL_BIT(LEAKY_RELU),
        [OP_PRELU] = LABEL_BIT(LEAKY_RELU),
        [OP_CLIP] = LABEL_BIT(CLIP),
        [OP_HARD_SIGMOID] = LABEL_BIT(CLIP),
        [OP_HARD_SWISH] = LABEL_BIT(CLIP),
        [OP_SIGMOID] = LABEL_BIT(SIGMOID),
        [OP_TANH] = LABEL_BIT(TANH),
    };
    const ValueId *inputs = rewritten->inputs.items;
    if (rewritten->op != OP_ADD && rewritten->op != OP_MUL)
        return OF_OP[rewritten->op];
    // With a constant, rewriting may have made either of something else.
    bool has_constant = graph_value(graph, inputs[0])->kind == VALUE_CONSTANT ||
                        graph_value(graph, inputs[1])->kind == VALUE_CONSTANT;
    return has_constant || inputs[0] == inputs[1] ? 0
           : rewritten->op == OP_ADD              ? LABEL_BIT(ADD)
                                                  : LABEL_BIT(MUL);
}

bool formula_is_whole(Arithmetic arithmetic) {
    return !(arithmetic & UNKNOWN);
}

Labels formula_correct(Labels predicted, Arithmetic arithmetic, Labels proven) {
    const Labels contractions = LABEL_BIT(CONV) | LABEL_BIT(CONV_TRANSPOSE) | LABEL_BIT(DENSE);
    // Sums with fixed coefficients, which the formula cannot tell from weights.
    const Labels alike = LABEL_BIT(AVG_POOL) | LABEL_BIT(RESIZE) | LABEL_BIT(LAYER_NORM);
    Labels labels = predicted;
    for (Label label = 0; label < LABEL_COUNT; label++)
        if (NEEDS[label] && !(arithmetic & NEEDS[label]))
            labels &= ~((Labels)1 << label);
    labels |= proven;
    if ((arithmetic & CONTRACTS) && !(labels & (contractions | alike)))
        labels |= arithmetic & SLIDES_FILTER    ? LABEL_BIT(CONV)
                  : arithmetic & SPREADS_FILTER ? LABEL_BIT(CONV_TRANSPOSE)
                                                : LABEL_BIT(DENSE);
    // A Clip's lower bound is no ReLU, and a pool is no reduction of its own.
    if (proven & LABEL_BIT(CLIP))
        labels &= ~LABEL_BIT(RELU) | proven;
    if ((proven & LABEL_BIT(RELU)) && !(arithmetic & (TAKES_MIN | SELECTS)))
        labels &= ~LABEL_BIT(CLIP);
    if (proven & (LABEL_BIT(MAX_POOL) | LABEL_BIT(AVG_POOL)))
        labels &= ~LABEL_BIT(REDUCE);
    const Labels fillers = LABEL_BIT(RESHAPE) | LABEL_BIT(FILL);
    return labels & ~fillers ? labels & ~fillers : labels;
}
