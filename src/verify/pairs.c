// Pairs the source's layers with the program's, by their weights.
#include <math.h>
#include <string.h>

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
static double likeness(const Layer *a, const Layer *b) {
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
static bool measure_inputs(Side *side, Error *error) {
    for (size_t i = 0; i < side->layers.count; i++) {
        Layer *layer = &side->layers.items[i];
        Numbers input;
        if (!numbers_of(side, layer->node->inputs.items[0], &input, error))
            return false;
        for (int64_t k = 0; k < input.count; k++)
            layer->input_size += input.numbers[k] * input.numbers[k];
        layer->input_size = sqrt(layer->input_size);
    }
    return true;
}

static double score(const Verifier *verifier, const Layer *a, const Layer *b) {
    const Side *sides = verifier->sides;
    double gap = fabs(a->input_size - b->input_size) / (a->input_size + b->input_size);
    double distance =
        fabs((double)(a - sides[SOURCE].layers.items) - (double)(b - sides[PROGRAM].layers.items));
    return likeness(a, b) + (gap < 1e-4 ? 0.1 : 0) - (gap < 1e-4 ? gap : 0) - 1e-9 * distance;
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
    for (size_t i = 0; i < sides[SOURCE].layers.count; i++) {
        for (size_t k = 0; k < sides[PROGRAM].layers.count; k++) {
            Layer *a = &sides[SOURCE].layers.items[i];
            Layer *b = &sides[PROGRAM].layers.items[k];
            if (a->filters == b->filters && a->width == b->width &&
                !list_push(candidates, (Candidate){{a, b}, score(verifier, a, b)}))
                return error_no_memory(verifier->error);
        }
    }
    if (candidates->count > 1)
        qsort(candidates->items, candidates->count, sizeof(Candidate), by_score);
    return true;
}

static int by_source_order(const void *first, const void *second) {
    return ORDER_OF(((const Pair *)first)->layers[SOURCE], ((const Pair *)second)->layers[SOURCE]);
}

static void link_pairs(Verifier *verifier) {
    for (int number = 0; number < SIDES; number++) {
        Side *side = &verifier->sides[number];
        for (size_t i = 0; i < side->layers.count; i++)
            side->layers.items[i].pair = NULL;
        for (size_t i = 0; i < verifier->pairs.count; i++)
            verifier->pairs.items[i].layers[number]->pair = &verifier->pairs.items[i];
        for (size_t i = 0; i < side->order.count; i++) {
            const Node *node = side_node(side, i);
            Facts *facts = &side->facts[node->output];
            for (size_t slot = 0; slot < node->inputs.count; slot++)
                facts->anchor =
                    (int)max_of(facts->anchor, side->facts[node->inputs.items[slot]].anchor);
            if (facts->layer && facts->layer->pair)
                facts->anchor = (int)(facts->layer->pair - verifier->pairs.items) + 1;
        }
    }
}

bool pairs_find(Verifier *verifier) {
    Side *sides = verifier->sides;
    Candidates candidates = {0};
    Pair taken;
    verifier->result->layers = sides[SOURCE].layers.count;
    bool ok = measure_inputs(&sides[SOURCE], verifier->error) &&
              measure_inputs(&sides[PROGRAM], verifier->error) &&
              list_candidates(verifier, &candidates);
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
    list_free(&candidates);
    if (verifier->pairs.count > 1)
        qsort(verifier->pairs.items, verifier->pairs.count, sizeof(Pair), by_source_order);
    link_pairs(verifier);
    return ok;
}

// A mean, an interpolation or a scaling may be recovered as a layer, with few weights to learn.
static bool has_learnt_weights(const Layer *layer) {
    enum { FEW = 8 };
    float seen[FEW];
    int count = 0;
    for (int64_t i = 0; layer->width > 1 && i < layer->filters * layer->width; i++) {
        int at = 0;
        while (at < count && seen[at] != layer->weights[i])
            at++;
        if (at == FEW)
            return true;
        seen[at] = layer->weights[i];
        count += at == count;
    }
    return false;
}

// A compiler may make one layer of several that share their weights.
static bool is_accounted_for(const Side *side, const Layer *layer) {
    for (size_t i = 0; i < side->layers.count; i++) {
        const Layer *other = &side->layers.items[i];
        if (other->pair && other->filters == layer->filters && other->width == layer->width &&
            (other->weights == layer->weights ||
             memcmp(other->weights, layer->weights,
                    (size_t)(layer->filters * layer->width) * sizeof(float)) == 0))
            return true;
    }
    return false;
}

static const Layer *first_leftover(const Side *sides, int number, bool needs_learnt_weights) {
    const Side *side = &sides[number];
    for (size_t i = 0; i < side->layers.count; i++) {
        const Layer *layer = &side->layers.items[i];
        if (!layer->pair && !is_accounted_for(side, layer) &&
            (!needs_learnt_weights || has_learnt_weights(layer)) &&
            (number == SOURCE || !constants_have_as_factors(&sides[SOURCE], layer)))
            return layer;
    }
    return NULL;
}

void pairs_check_leftovers(Verifier *verifier) {
    const Side *sides = verifier->sides;
    const Layer *extra =
        first_leftover(sides, SOURCE, false) ? NULL : first_leftover(sides, PROGRAM, true);
    const Layer *missing =
        first_leftover(sides, PROGRAM, false) ? NULL : first_leftover(sides, SOURCE, true);
    int anchor = extra ? sides[PROGRAM].facts[extra->node->output].anchor : 0;
    Difference difference = {0};
    if (extra)
        difference = difference_of(
            DIFFERENCE_EXTRA,
            anchor ? verifier->pairs.items[anchor - 1].layers[SOURCE]->node : NULL, extra->node,
            "the binary has an extra branch, with a %s, that no test input has woken",
            node_text(&sides[PROGRAM], extra->node).text);
    if (missing)
        difference = difference_of(DIFFERENCE_MISSING, missing->node, NULL,
                                   "this branch is missing from the binary");
    verifier_note(verifier, &difference);
}
