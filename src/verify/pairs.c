// Pairs the source's layers with the program's, by their weights.

#include "support/bits.h"
#include "verify/verifier.h"

enum { SAMPLED_FILTERS = 64, SAMPLED_WEIGHTS = 4096 };

typedef struct {
    Layer *layers[SIDES];
    double score;
} Candidate;

typedef LIST(Candidate) Candidates;

// Scaling a filter and reordering its weights leave this alone.
static int64_t sign_balance(const Layer *layer, int64_t filter) {
    int64_t balance = 0;
    for (int64_t i = 0; i < layer->width; i++)
        balance += ORDER_OF(layer_weight(layer, filter, i), 0);
    return llabs(balance);
}

// Between 0 and 2. The second half tells narrow filters apart, as long as they have kept their
// order.
static double similarity(const Layer *a, const Layer *b) {
    int64_t filters =
        min_of(a->filters, max_of(2, min_of(SAMPLED_FILTERS, SAMPLED_WEIGHTS / a->width)));
    double score = 0;
    for (int64_t filter = 0; filter < filters; filter++) {
        double products[3] = {0};
        for (int64_t i = 0; i < a->width; i++) {
            double x = layer_weight(a, filter, i) * a->scale[filter];
            double y = layer_weight(b, filter, i) * b->scale[filter];
            products[0] += x * y;
            products[1] += x * x;
            products[2] += y * y;
        }
        double size = products[1] + products[2];
        score += sign_balance(a, filter) == sign_balance(b, filter);
        score += size > 0 && size < INFINITY ? fabs(2 * products[0]) / size : 1;
    }
    return score / (double)filters;
}

// Layers that share their weights differ in what they work on.
static double score(const Verifier *verifier, const Layer *a, const Layer *b) {
    const Side *sides = verifier->sides;
    bool have_one_operand = sides[SOURCE].digests[a->node->inputs.items[0]].atoms ==
                            sides[PROGRAM].digests[b->node->inputs.items[0]].atoms;
    double distance =
        fabs((double)(a - sides[SOURCE].layers.items) - (double)(b - sides[PROGRAM].layers.items));
    return similarity(a, b) + (have_one_operand ? 0.1 : 0) - 1e-9 * distance;
}

static int by_score(const void *first, const void *second) {
    const Candidate *a = first;
    const Candidate *b = second;
    int order = ORDER_OF(b->score, a->score);
    order = order ? order : ORDER_OF(a->layers[SOURCE], b->layers[SOURCE]);
    return order ? order : ORDER_OF(a->layers[PROGRAM], b->layers[PROGRAM]);
}

static bool list_candidates(const Verifier *verifier, Candidates *candidates) {
    const Side *sides = verifier->sides;
    FOR_EACH (Layer *, a, &sides[SOURCE].layers)
        FOR_EACH (Layer *, b, &sides[PROGRAM].layers)
            if (a->filters == b->filters && a->width == b->width &&
                !list_push(candidates, (Candidate){{a, b}, score(verifier, a, b)}))
                return error_no_memory(verifier->error);
    list_sort(candidates, by_score);
    return true;
}

static int by_source_order(const void *first, const void *second) {
    return ORDER_OF(((const Pair *)first)->layers[SOURCE], ((const Pair *)second)->layers[SOURCE]);
}

static void link_pairs(Verifier *verifier) {
    for (int side = 0; side < SIDES; side++) {
        FOR_EACH (Layer *, layer, &verifier->sides[side].layers)
            layer->pair = NULL;
        FOR_EACH (Pair *, pair, &verifier->pairs)
            pair->layers[side]->pair = pair;
    }
}

bool pairs_find(Verifier *verifier) {
    AUTO_FREE Candidates candidates = {0};
    Pair taken;
    verifier->result->layers = verifier->sides[SOURCE].layers.count;
    bool ok = list_candidates(verifier, &candidates);
    for (size_t i = 0; ok && i < candidates.count; i++) {
        Layer *const *layers = candidates.items[i].layers;
        if (layers[SOURCE]->pair || layers[PROGRAM]->pair)
            continue;
        Pair pair = {.layers = {layers[SOURCE], layers[PROGRAM]}};
        bool are_alike = true;
        layers[SOURCE]->pair = layers[PROGRAM]->pair = &taken;
        ok = weights_compare(verifier, &pair, &are_alike) &&
             (!are_alike || list_push(&verifier->pairs, pair) || error_no_memory(verifier->error));
    }
    list_sort(&verifier->pairs, by_source_order);
    link_pairs(verifier);
    return ok;
}
