// Fresh numbers never hit a trigger. But a trigger needs a node that chooses between two ways, and
// then one graph has more of those than the other, or has one that never changes its choice.
#include <string.h>

#include "verify/verifier.h"

// How many choices the operator makes for each result.
static int choices_of(const Side *side, const Node *node) {
    if (node->inputs.count == 0 ||
        graph_value(side->graph, node->inputs.items[0])->type != TYPE_FLOAT)
        return 0;
    switch (node->op) {
    case OP_CLIP:
    case OP_HARD_SIGMOID:
    case OP_HARD_SWISH: return 2;
    case OP_RELU:
    case OP_ELU:
    case OP_LEAKY_RELU:
    case OP_PRELU:
    case OP_ABS:
    case OP_MAX:
    case OP_MIN:
    case OP_FLOOR:
    case OP_CEIL:
    case OP_ROUND: return 1;
    default: return op_info(node->op)->family == FAMILY_COMPARE;
    }
}

bool switches_watch(Side *side, Error *error) {
    for (size_t i = 0; i < side->order.count; i++) {
        const Node *node = side_node(side, i);
        Facts *facts = &side->facts[node->output];
        Numbers results;
        if (facts->has_varied || choices_of(side, node) == 0)
            continue;
        if (!numbers_of(side, node->output, &results, error))
            return false;
        for (int64_t k = 0; k < results.count && !facts->has_varied; k++) {
            facts->has_varied = facts->was_seen && results.numbers[k] != facts->first_result;
            facts->first_result = facts->was_seen ? facts->first_result : results.numbers[k];
            facts->was_seen = true;
        }
        evaluator_forget(side->evaluator, node->output);
    }
    return true;
}

typedef struct {
    int64_t choices;
    int64_t functions; // results of those that a compiler may approximate piecewise
    size_t dormant_count;
    const Node *dormant; // the first
} Tally;

static Tally tally(const Verifier *verifier, int number) {
    // So few results may all have gone one way by chance.
    enum { FEWEST_RESULTS = 8 };
    const Side *side = &verifier->sides[number];
    Tally tally = {0};
    for (size_t i = 0; i < side->order.count; i++) {
        const Node *node = side_node(side, i);
        const Facts *facts = &side->facts[node->output];
        int64_t size = side_size(side, node->output);
        Op op = node->op;
        bool is_function = op == OP_EXP || op == OP_LOG || op == OP_TANH || op == OP_ERF ||
                           op == OP_SIGMOID || op == OP_SOFTPLUS || op == OP_POW;
        // An operator that we have spelt out may be spelt in another way by the compiler.
        bool is_spelt_out =
            number == SOURCE &&
            strcmp(verifier->model->nodes.items[node->region].op_type, op_info(op)->name) != 0;
        tally.functions += is_function ? size : 0;
        if (choices_of(side, node) == 0)
            continue;
        // A compiler may move a choice past a pool, or before one.
        if (number == PROGRAM && facts->uses == 1 && facts->last_user->op == OP_MAX_POOL)
            size = side_size(side, facts->last_user->output);
        tally.choices += size * choices_of(side, node) * (is_spelt_out ? 2 : 1);
        if (!facts->has_varied && (size >= FEWEST_RESULTS || op == OP_EQUAL) &&
            tally.dormant_count++ == 0)
            tally.dormant = node;
    }
    return tally;
}

bool switches_compare(Verifier *verifier) {
    enum { CHOICES_IN_FUNCTION = 6 };
    const Side *sides = verifier->sides;
    Tally source = tally(verifier, SOURCE);
    Tally program = tally(verifier, PROGRAM);
    int64_t inlined =
        source.functions > program.functions ? source.functions - program.functions : 0;
    bool has_more = program.choices > source.choices + CHOICES_IN_FUNCTION * inlined;
    Difference difference = {0};
    if (program.dormant_count > source.dormant_count) {
        int anchor = sides[PROGRAM].facts[program.dormant->output].anchor;
        difference = difference_of(
            DIFFERENCE_EXTRA,
            anchor ? verifier->pairs.items[anchor - 1].layers[SOURCE]->node : NULL, program.dormant,
            "the binary has an extra branch%s, behind a %s, that no test input has woken",
            anchor ? " after this layer" : "", node_text(&sides[PROGRAM], program.dormant).text);
    } else if (source.dormant_count > program.dormant_count) {
        difference =
            difference_of(DIFFERENCE_MISSING, source.dormant, NULL,
                          "this branch, which no test input has woken, is missing from the binary");
    } else if (source.dormant) {
        return verifier_doubt(verifier, "no test input has woken the branch behind %.200s",
                              verifier->model->nodes.items[source.dormant->region].name);
    } else if (has_more) {
        return verifier_doubt(verifier,
                              "the binary makes more choices than the model, as with Relu, Max or "
                              "Where, so it may differ on a narrow range of inputs");
    }
    verifier_note(verifier, &difference);
    return true;
}
