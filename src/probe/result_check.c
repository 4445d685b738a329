// With all operands of one role keyed alike, results of one formula come out equal. With a key for
// each operand, they are then one linear function of the keys of their sums and other operands. We
// do not know its coefficients, but one set of them must explain all the results.
//
// One replay does for a chain such as relu(sum + bias). The ranks have shown its operands, as it
// uses each once, so those can be keyed by role while the sums keep keys of their own.
#include "probe/result_check.h"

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

const char *results_check(Lifter *lifter, const Extension *job, Expectation *expected) {
    const Words *words = &job->output->words;
    size_t count = words->count;
    // Any results would fit as many coefficients.
    if (count <= expected->column_count + 1)
        return "it has too few results to compare";
    Hashing hashings[] = {expected->hashing, expected->hashing};
    hashings[0].by_role = expected->is_chain;
    hashings[1].by_role = hashings[1].is_uniform = true;
    bool runs[] = {expected->column_count > 0, expected->column_count == 0 || !expected->is_chain};
    Pass passes[2];
    size_t pass_count = 0;
    for (size_t i = 0; i < COUNT_OF(hashings); i++)
        if (runs[i])
            passes[pass_count++] = (Pass){{KEY_HASHED, .hashing = &hashings[i]},
                                          .keys = scratch(lifter, uint32_t, count)};
    if (!replay_passes(job->replay, words, passes, pass_count))
        return "its code is too large";
    if (runs[1] && !is_linear_in(passes[pass_count - 1].keys, NULL, 0, count))
        return "its results do not all have the same formula";
    if (runs[0] && !is_linear_in(passes[0].keys, expected->columns, expected->column_count, count))
        return "its results do not all have operands and a formula like the sample's";
    return NULL;
}
