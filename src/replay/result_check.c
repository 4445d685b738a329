// With all operands of one role keyed alike, and 0 for the weights, results of one formula come out
// equal. With a key for each operand, they are then one linear function of the keys of their sums
// and other operands. We do not know its coefficients, but one set of them must explain all the
// results.
//
// One replay does for a chain such as relu(sum + bias). The ranks have shown its operands, as it
// uses each once, so those can be keyed by role while the sums keep keys of their own.
//
// A further replay gives the size of each formula. Arithmetic modulo 2^32 is blind to a term that
// is doubled 32 times, or to the 32nd power of an even key, but their sizes are huge.
#include "replay/result_check.h"

#include "support/vectorised.h"

// The bits that are set anywhere in the column.
VECTORISED static uint32_t bits_in(const uint32_t *column, size_t count) {
    uint32_t bits = 0;
    for (size_t i = 0; i < count; i++)
        bits |= column[i];
    return bits;
}

// Takes from `column` the multiple of `pivot` that makes it zero in `row`, if there is one.
VECTORISED static void eliminate(uint32_t *restrict column, const uint32_t *restrict pivot,
                                 size_t row, size_t count) {
    int twos = __builtin_ctz(pivot[row]);
    uint32_t factor = (column[row] >> twos) * inverse_of_odd(pivot[row] >> twos);
    for (size_t i = 0; i < count; i++)
        column[i] -= factor * pivot[i];
}

VECTORISED static void subtract_first(uint32_t *column, size_t count) {
    uint32_t first = column[0];
    for (size_t i = 0; i < count; i++)
        column[i] -= first;
}

// Gaussian elimination modulo 2^32. The pivot is an entry with the fewest factors of 2, since that
// divides all others.
static bool is_linear_in(uint32_t *keys, uint32_t **columns, size_t left, size_t count) {
    subtract_first(keys, count);
    for (size_t i = 0; i < left; i++)
        subtract_first(columns[i], count);
    while (left > 0) {
        size_t best = 0;
        uint32_t lowest_bit = 0;
        for (size_t i = 0; i < left && lowest_bit != 1; i++) {
            uint32_t bits = bits_in(columns[i], count);
            if ((bits & -bits) - 1 < lowest_bit - 1) {
                lowest_bit = bits & -bits;
                best = i;
            }
        }
        if (lowest_bit == 0)
            break;
        const uint32_t *pivot = columns[best];
        columns[best] = columns[--left];
        size_t row = 0;
        while (!(pivot[row] & lowest_bit))
            row++;
        eliminate(keys, pivot, row, count);
        for (size_t i = 0; i < left; i++)
            eliminate(columns[i], pivot, row, count);
    }
    return bits_in(keys, count) == 0;
}

// A formula may use its sum many times, as an inlined exp does. The limit leaves room for that, and
// is still far below the 2^32 uses that would hide a term.
VECTORISED static bool are_small(const uint32_t *sizes, size_t count, size_t terms) {
    enum { MOST_USES = 256, OTHER_OPERANDS = 64 };
    uint32_t largest = 0;
    for (size_t i = 0; i < count; i++)
        largest = sizes[i] > largest ? sizes[i] : largest;
    size_t limit = (terms + OTHER_OPERANDS) * SIZE_OF_OPERAND * SIZE_OF_OPERAND * MOST_USES;
    return largest <= bits_of_float((float)limit);
}

// Adds the keys of what the step adds to its products. False if it does anything else.
static bool add_addends(const Lifter *lifter, const Recipe *recipe, int number,
                        const Hashing *hashing, uint32_t *key) {
    const Step *step = &recipe->steps[number];
    if (step->kind == STEP_OPERATION)
        return step->op == EXPR_ADD &&
               add_addends(lifter, recipe, step->operands[0], hashing, key) &&
               add_addends(lifter, recipe, step->operands[1], hashing, key);
    if (step->kind != STEP_PRODUCTS)
        *key += hashing_key(hashing, lifter->formula, step->tag);
    return true;
}

static const char TOO_LARGE[] = "its code is too large";

// One weight of the sample has the key 1, and the others 0. A plain sum then has the keys of its
// addends, and that of one element if it has had that product. A scalar that has been added since
// the sample was taken shows as another key, and so does a factor.
const char *results_find_plain_sums(Lifter *lifter, const Extension *job, const LayerFit *fit) {
    const Recipe *recipe = fit->recipe;
    Output *output = job->output;
    size_t count = output->words.count;
    uint32_t *weight_keys = scratch(lifter, uint32_t, fit->weights.end - fit->weights.begin);
    uint64_t marked = ordinal_of(lifter->formula, recipe->products[0].w);
    Hashing hashing = {.weights = fit->weights,
                       .weight_keys = weight_keys,
                       .is_uniform = true,
                       .element_key = hashing_random(lifter->formula, RANDOM_ELEMENT, 0)};
    uint32_t addends = 0;
    if (!ordinals_hold(fit->weights, marked) ||
        !add_addends(lifter, recipe, recipe->result, &hashing, &addends))
        return FINISHES_LATE;
    weight_keys[marked - fit->weights.begin] = 1;
    Pass pass = {{KEY_HASHED, .hashing = &hashing}, .keys = scratch(lifter, uint32_t, count)};
    if (!replay_to_first_nonlinear(job->replay, &output->words, &pass))
        return TOO_LARGE;
    if (pass.keys[fit->sample.word] != addends + hashing.element_key)
        return FINISHES_LATE;
    output->hold_plain_sums = malloc(count * sizeof *output->hold_plain_sums);
    lifter_require(lifter, output->hold_plain_sums);
    for (size_t i = 0; i < count; i++)
        output->hold_plain_sums[i] =
            pass.keys[i] == addends || pass.keys[i] == addends + hashing.element_key;
    return NULL;
}

// An unfinished sample shows nothing of what follows it, and a scalar or a factor that all results
// get alike would fit the linear function. So nothing but its further products may follow.
static bool ends_as_sampled(const Lifter *lifter, const Sample *sample, const Expectation *expected,
                            const Pass *pass) {
    uint32_t key = expected->columns[0][sample->word];
    return expected->is_chain &&
           add_addends(lifter, expected->recipe, expected->recipe->result, pass->keying.hashing,
                       &key) &&
           pass->keys[sample->word] == key;
}

// A role's column may set one result apart, as a bias does that is equal for all others. Its
// coefficient would then explain anything there, so the other columns must also fit without it.
static bool fits_by_role(Lifter *lifter, const Expectation *expected, uint32_t *keys,
                         size_t count) {
    size_t own = expected->column_count - expected->role_columns;
    uint32_t *columns[MAX_COLUMNS];
    for (size_t i = 0; i < own; i++)
        columns[i] = expected->role_columns == 0
                         ? expected->columns[i]
                         : scratch_copy(lifter, uint32_t, expected->columns[i], count);
    return is_linear_in(keys, columns, own, count);
}

const char *results_check(Lifter *lifter, const Extension *job, Expectation *expected) {
    enum { BY_ROLE, BY_OPERAND, UNIFORM, SIZES, KINDS };
    const Output *output = job->output;
    size_t count = output->words.count;
    // Any results would fit as many coefficients.
    if (count <= expected->column_count + 1)
        return "it has too few results to compare";
    bool runs[KINDS] = {[BY_ROLE] = expected->column_count > expected->role_columns,
                        [BY_OPERAND] = expected->role_columns > 0,
                        [UNIFORM] = expected->column_count == 0 || !expected->is_chain,
                        [SIZES] = true};
    Hashing hashings[KINDS];
    uint32_t *keys[KINDS] = {0};
    Pass passes[KINDS];
    size_t pass_count = 0;
    for (int kind = 0; kind < KINDS; kind++) {
        hashings[kind] = expected->hashing;
        hashings[kind].by_role = kind == BY_ROLE || kind == UNIFORM;
        hashings[kind].is_uniform = kind == UNIFORM;
        hashings[kind].weight_keys = kind == UNIFORM ? NULL : expected->hashing.weight_keys;
        hashings[kind].gives_sizes = kind == SIZES;
        if (runs[kind])
            passes[pass_count++] = (Pass){{KEY_HASHED, .hashing = &hashings[kind]},
                                          .keys = keys[kind] = scratch(lifter, uint32_t, count)};
    }
    if (!replay_passes(job->replay, &output->words, passes, pass_count))
        return TOO_LARGE;
    if (!output->finished.is_final && !ends_as_sampled(lifter, &output->finished, expected, passes))
        return FINISHES_LATE;
    if (keys[UNIFORM] && !is_linear_in(keys[UNIFORM], NULL, 0, count))
        return "its results do not all have the same formula";
    if ((keys[BY_ROLE] && !fits_by_role(lifter, expected, keys[BY_ROLE], count)) ||
        (keys[BY_OPERAND] &&
         !is_linear_in(keys[BY_OPERAND], expected->columns, expected->column_count, count)))
        return "its results do not all have operands and a formula like the sample's";
    return are_small(keys[SIZES], count, expected->terms) ? NULL
                                                          : "a result uses its operands too often";
}
