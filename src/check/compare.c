#include "check/compare.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "support/vectorised.h"

bool observed_allocate(Observed *observed, Recycler *recycler, ValueId value, size_t size,
                       Error *error) {
    float *numbers = recycler_take(recycler, size * (sizeof(float) + sizeof(bool)));
    if (!numbers)
        return error_no_memory(error);
    memset(numbers, 0, size * (sizeof(float) + sizeof(bool)));
    *observed = (Observed){value, size, numbers, (bool *)(numbers + size)};
    return true;
}

void observed_free(Observed *observed, Recycler *recycler) {
    recycler_give(recycler, observed->numbers);
    *observed = (Observed){0};
}

// Of elements that are all seen.
VECTORISED static void measure_error(Comparison *result, const float *theirs, const float *ours,
                                     size_t count, bool is_strict) {
    double error = 0;
    float largest = 0;
    int any_counts = 0, any_lopsided = 0;
#pragma omp simd reduction(max : error, largest) reduction(| : any_counts, any_lopsided)
    for (size_t i = 0; i < count; i++) {
        int theirs_is_finite = fabsf(theirs[i]) <= FLT_MAX,
            ours_is_finite = fabsf(ours[i]) <= FLT_MAX;
        int counts = theirs_is_finite & ours_is_finite;
        any_counts |= counts;
        any_lopsided |= theirs_is_finite ^ ours_is_finite;
        float a = counts ? theirs[i] : 0, b = counts ? ours[i] : 0;
        double difference = fabs((double)a - b);
        error = difference > error ? difference : error;
        largest = fabsf(a) > largest ? fabsf(a) : largest;
    }
    bool is_broken = is_strict && any_lopsided;
    result->was_made |= any_counts || is_broken;
    result->error = is_broken ? INFINITY : fmax(result->error, error);
    result->largest = fmax(result->largest, largest);
}

// The size if there is none.
static size_t next_with(const Observed *observed, size_t from, bool is_seen) {
    const bool *found = memchr(observed->is_seen + from, is_seen, observed->size - from);
    return found ? (size_t)(found - observed->is_seen) : observed->size;
}

static void measure_noise(Comparison *result, const Observed *observed, const float *ours,
                          const double *exact) {
    for (size_t i = 0; i < observed->size; i++)
        if (observed->is_seen[i] && isfinite(observed->numbers[i]) && isfinite(ours[i]) &&
            isfinite(exact[i]) && fabs(exact[i] - ours[i]) > result->noise)
            result->noise = fabs(exact[i] - ours[i]);
}

void comparison_add(Comparison *result, const Observed *observed, const float *ours,
                    const double *exact, bool is_strict) {
    for (size_t first, end = 0; (first = next_with(observed, end, true)) < observed->size;) {
        end = next_with(observed, first, false);
        measure_error(result, observed->numbers + first, ours + first, end - first, is_strict);
    }
    if (exact)
        measure_noise(result, observed, ours, exact);
    else
        result->noise = NAN;
    result->tolerance = fmax(RELATIVE_TOLERANCE * result->largest, NOISE_FACTOR * result->noise);
}

Comparison comparison_of_lost_run(void) {
    return (Comparison){.was_made = true, .error = INFINITY, .noise = NAN};
}

static double share_used(const Comparison *comparison) {
    return comparison->error == 0 ? 0 : comparison->error / comparison->tolerance;
}

void comparison_keep_worst(Comparison *worst, const Comparison *other) {
    if (other->was_made && (!worst->was_made || share_used(other) > share_used(worst) ||
                            (comparison_failed(other) && !comparison_failed(worst))))
        *worst = *other;
}

static void print_comparison(const Comparison *comparison, FILE *out) {
    fprintf(out, "error %.3g, tolerance %.3g, largest output %.3g: %s\n", comparison->error,
            comparison->tolerance, comparison->largest,
            comparison_failed(comparison) ? "FAILED" : "passed");
}

void checks_print(const Checks *checks, const Recording *recording, FILE *out) {
    for (size_t i = 0; i < recording->regions.count; i++) {
        if (!checks->calls[i].was_made)
            continue;
        fprintf(out, "call %zu at %s: ", i,
                code_address_text(&recording->regions.items[i].code).text);
        print_comparison(&checks->calls[i], out);
    }
    if (checks->model.was_made) {
        fputs("model: ", out);
        print_comparison(&checks->model, out);
    }
}

void checks_free(Checks *checks) {
    free(checks->calls);
    list_free(&checks->outside);
    *checks = (Checks){0};
}
