// Walks through both graphs together. Where two layers are known or seen to give the same results,
// both get the same fresh numbers there. So whatever lies between layers is compared on its own, on
// operands of every size, and no branch stays dormant behind an earlier one.
#include <math.h>
#include <string.h>

#include "verify/verifier.h"

static const float SCALES[] = {1, 0x1p-6F, 100, 1e4F, 1e7F, 1e15F};

typedef struct {
    Verifier *verifier;
    Random random;
    float scale;
    bool has_failed;
} Round;

typedef enum { UNKNOWN, AGREE, SHUFFLED, DISAGREE } Agreement;

// How far the source's own float32 results are from these.
static bool measure_noise(Side *side, ValueId id, Numbers exact, double *noise, Error *error) {
    if (!evaluator_compute(side->evaluator, &id, 1, PRECISION_FLOAT32, error))
        return false;
    const float *rounded = evaluator_get(side->evaluator, id, PRECISION_FLOAT32, error);
    for (int64_t i = 0; rounded && i < exact.count; i++)
        if (isfinite(rounded[i] - exact.numbers[i]))
            *noise = fmax(*noise, fabs(rounded[i] - exact.numbers[i]));
    return rounded;
}

static bool judge(Round *round, ValueId source, Numbers expected, Numbers found,
                  Agreement *agreement) {
    Verifier *verifier = round->verifier;
    *agreement = !expected.numbers || !found.numbers ? UNKNOWN : DISAGREE;
    if (*agreement == UNKNOWN || expected.count != found.count)
        return true;
    // Among huge numbers, rounding can carry a few across the whole range of a bounded function.
    int64_t allowed = round->scale > 100 ? expected.count / 10000 : 0;
    double tolerance = RESULT_TOLERANCE * numbers_largest(expected);
    double noise = 0;
    bool agrees = numbers_deviation(expected, found, tolerance).count <= allowed;
    if (!agrees &&
        !measure_noise(&verifier->sides[SOURCE], source, expected, &noise, verifier->error))
        return false;
    agrees = agrees || numbers_deviation(expected, found, tolerance + 10 * noise).count <= allowed;
    *agreement = agrees ? AGREE : numbers_are_shuffled(expected, found) ? SHUFFLED : DISAGREE;
    return true;
}

static bool compare(Round *round, const ValueId values[SIDES], Agreement *agreement) {
    Verifier *verifier = round->verifier;
    Numbers numbers[SIDES];
    return numbers_of(&verifier->sides[SOURCE], values[SOURCE], &numbers[SOURCE],
                      verifier->error) &&
           numbers_of(&verifier->sides[PROGRAM], values[PROGRAM], &numbers[PROGRAM],
                      verifier->error) &&
           judge(round, values[SOURCE], numbers[SOURCE], numbers[PROGRAM], agreement);
}

static void forget_computed(Side *side) {
    for (size_t i = 0; i < side->order.count; i++)
        if (!side->facts[side_node(side, i)->output].is_given)
            evaluator_forget(side->evaluator, side_node(side, i)->output);
}

static bool give_fresh_numbers(Round *round, const ValueId values[SIDES]) {
    Verifier *verifier = round->verifier;
    size_t count = (size_t)side_size(&verifier->sides[SOURCE], values[SOURCE]);
    float *numbers = malloc(count * sizeof *numbers);
    if (!numbers)
        return error_no_memory(verifier->error);
    randomise(numbers, count, &round->random, round->scale);
    bool ok = true;
    for (int number = 0; ok && number < SIDES; number++) {
        Side *side = &verifier->sides[number];
        side->facts[values[number]].is_given = true;
        ok = evaluator_set(side->evaluator, values[number], numbers, verifier->error);
        forget_computed(side);
    }
    free(numbers);
    return ok;
}

// Whether both layers put the same weights on the same elements of their inputs.
static bool have_same_geometry(const Verifier *verifier, const Pair *pair) {
    const Shape *inputs[SIDES];
    const Shape *results[SIDES];
    bool are_dense = true;
    for (int number = 0; number < SIDES; number++) {
        const Layer *layer = pair->layers[number];
        const Window *window = &layer->node->attributes.window;
        inputs[number] = side_shape(&verifier->sides[number], layer->node->inputs.items[0]);
        results[number] = side_shape(&verifier->sides[number], layer->node->output);
        bool is_padded = false;
        for (int axis = 0; layer->node->op == OP_CONV && axis < window->rank; axis++)
            is_padded |= window->pad_begin[axis] || window->pad_end[axis];
        int64_t rows = shape_size(results[number]) / layer->filters;
        are_dense &= layer->node->op == OP_GEMM || layer->node->op == OP_MATMUL ||
                     (layer->node->op == OP_CONV && !is_padded && rows == inputs[number]->dims[0] &&
                      shape_size(inputs[number]) == rows * layer->width);
    }
    const Node *a = pair->layers[SOURCE]->node;
    const Node *b = pair->layers[PROGRAM]->node;
    if (are_dense)
        return shape_size(inputs[SOURCE]) == shape_size(inputs[PROGRAM]);
    bool is_same = a->op == b->op && a->attributes.group == b->attributes.group &&
                   shape_equal(inputs[SOURCE], inputs[PROGRAM]) &&
                   shape_equal(results[SOURCE], results[PROGRAM]);
    const Window *x = &a->attributes.window;
    const Window *y = &b->attributes.window;
    for (int axis = 0; is_same && axis < x->rank; axis++)
        is_same = x->kernel[axis] == y->kernel[axis] && x->stride[axis] == y->stride[axis] &&
                  x->dilation[axis] == y->dilation[axis] &&
                  x->pad_begin[axis] == y->pad_begin[axis];
    return is_same;
}

static bool fail(Round *round, const ValueId values[SIDES]) {
    round->has_failed = true;
    return diagnose(round->verifier, values);
}

// Results that differ are no failure yet, since a compiler may make up for them later.
static bool compare_results(Round *round, Pair *pair) {
    const Side *sides = round->verifier->sides;
    Layer *const *layers = pair->layers;
    ValueId ends[SIDES] = {layers[SOURCE]->end, layers[PROGRAM]->end};
    ValueId sums[SIDES] = {layers[SOURCE]->node->output, layers[PROGRAM]->node->output};
    Agreement agreement;
    if (side_size(&sides[SOURCE], ends[SOURCE]) != side_size(&sides[PROGRAM], ends[PROGRAM]))
        return true;
    // Among larger numbers a shift would go unseen here, and show further on.
    for (int place = 0; place < 2; place++) {
        const ValueId *values = place == 0 ? ends : sums;
        if (pair->has_disagreed[place])
            continue;
        if (!compare(round, values, &agreement))
            return false;
        if (agreement == AGREE || (agreement == UNKNOWN && pair->gives_same_results))
            return give_fresh_numbers(round, values);
        pair->has_disagreed[place] = true;
    }
    return true;
}

static bool compare_pair(Round *round, Pair *pair) {
    Verifier *verifier = round->verifier;
    ValueId inputs[SIDES] = {pair->layers[SOURCE]->node->inputs.items[0],
                             pair->layers[PROGRAM]->node->inputs.items[0]};
    ValueId ends[SIDES] = {pair->layers[SOURCE]->end, pair->layers[PROGRAM]->end};
    bool is_direct = !pair->takes_other_input && have_same_geometry(verifier, pair);
    // Weights that are known to differ must not hide what differs before them, nor blame it.
    if (pair->differs && !is_direct &&
        side_size(&verifier->sides[SOURCE], ends[SOURCE]) ==
            side_size(&verifier->sides[PROGRAM], ends[PROGRAM]))
        return give_fresh_numbers(round, ends);
    if (!is_direct || !(pair->gives_same_results || pair->differs))
        return compare_results(round, pair);
    Agreement agreement;
    if (!compare(round, inputs, &agreement))
        return false;
    // A layer that treats all places alike may get them in another order.
    if (agreement == SHUFFLED)
        return true;
    if (agreement != DISAGREE)
        return give_fresh_numbers(round, ends);
    if (verifier->subject->start.address &&
        verifier->sides[SOURCE].facts[inputs[SOURCE]].anchor == 0) {
        verifier->are_outputs_comparable = false;
        return verifier_doubt(verifier, "the program makes its own input, so what comes before its "
                                        "first layer was not recovered") &&
               give_fresh_numbers(round, ends);
    }
    return fail(round, inputs);
}

// One side may have as one output what the other has as several.
static bool compare_outputs(Round *round) {
    Verifier *verifier = round->verifier;
    Side *sides = verifier->sides;
    size_t next[SIDES] = {0};
    int64_t done[SIDES] = {0};
    while (next[SOURCE] < sides[SOURCE].outputs.count &&
           next[PROGRAM] < sides[PROGRAM].outputs.count) {
        ValueId values[SIDES];
        Numbers parts[SIDES];
        int64_t count = INT64_MAX;
        for (int side = 0; side < SIDES; side++) {
            values[side] = sides[side].outputs.items[next[side]];
            int64_t rest = side_size(&sides[side], values[side]) - done[side];
            count = rest < count ? rest : count;
            if (!numbers_of(&sides[side], values[side], &parts[side], verifier->error))
                return false;
        }
        if (!parts[SOURCE].numbers || !parts[PROGRAM].numbers)
            return true;
        // The source's output is compared whole, with its own numbers where this part does not
        // reach.
        double *found = malloc((size_t)parts[SOURCE].count * sizeof *found);
        if (!found)
            return error_no_memory(verifier->error);
        memcpy(found, parts[SOURCE].numbers, (size_t)parts[SOURCE].count * sizeof *found);
        memcpy(found + done[SOURCE], parts[PROGRAM].numbers + done[PROGRAM],
               (size_t)count * sizeof *found);
        Agreement agreement;
        bool ok = judge(round, values[SOURCE], parts[SOURCE], (Numbers){found, parts[SOURCE].count},
                        &agreement);
        free(found);
        if (!ok)
            return false;
        // An output that is only printed is recovered without a last operator that only copies.
        if (agreement == SHUFFLED && verifier->recording->output_runs.count == 0) {
            verifier->are_outputs_comparable = false;
            if (!verifier_doubt(verifier,
                                "the outputs have the model's numbers, but lie in memory in "
                                "another order; have the program write them to a file"))
                return false;
        } else if (agreement != AGREE || (!verifier->have_same_output_size &&
                                          parts[SOURCE].count != parts[PROGRAM].count)) {
            return fail(round, values);
        }
        for (int side = 0; side < SIDES; side++) {
            done[side] = (done[side] + count) % parts[side].count;
            next[side] += done[side] == 0;
        }
    }
    return true;
}

static bool run_round(Round *round) {
    Verifier *verifier = round->verifier;
    if (!ends_set_inputs(verifier, &round->random, round->scale))
        return false;
    for (size_t i = 0; i < verifier->pairs.count; i++) {
        Pair *pair = &verifier->pairs.items[i];
        if (!compare_pair(round, pair))
            return false;
        if (round->has_failed || verifier_is_past_first(verifier, pair->layers[SOURCE]->node))
            return true;
    }
    return compare_outputs(round) && switches_watch(&verifier->sides[SOURCE], verifier->error) &&
           switches_watch(&verifier->sides[PROGRAM], verifier->error);
}

bool rounds_compare(Verifier *verifier) {
    for (size_t i = 0; i < COUNT_OF(SCALES); i++) {
        Round round = {verifier, random_stream(101 + (unsigned)i), SCALES[i], false};
        if (!run_round(&round))
            return false;
    }
    return true;
}
