#include "check/compare.h"

#include <math.h>

static const double RELATIVE_TOLERANCE = 1e-4;
static const double NOISE_FACTOR = 10;

static bool measure(Evaluator *evaluator, const Graph *graph, const Observed *observed,
                    bool is_strict, bool with_noise, Comparison *result, Error *error) {
    const float *ours = evaluator_get(evaluator, observed->value, PRECISION_FLOAT32, error);
    const double *exact = ours && with_noise
                              ? evaluator_get(evaluator, observed->value, PRECISION_FLOAT64, error)
                              : NULL;
    if (!ours || (with_noise && !exact))
        return false;
    for (int64_t i = 0, size = shape_size(&graph_value(graph, observed->value)->shape); i < size;
         i++) {
        float theirs = observed->numbers[i];
        if (observed->is_seen && !observed->is_seen[i])
            continue;
        if (!isfinite(theirs) || !isfinite(ours[i])) {
            if (is_strict && isfinite(theirs) != isfinite(ours[i])) {
                result->error = INFINITY;
                result->was_made = true;
            }
            continue;
        }
        result->was_made = true;
        double difference = fabs((double)theirs - ours[i]);
        result->error = difference > result->error ? difference : result->error;
        result->largest = fabsf(theirs) > result->largest ? fabsf(theirs) : result->largest;
        if (exact && isfinite(exact[i]) && fabs(exact[i] - ours[i]) > result->noise)
            result->noise = fabs(exact[i] - ours[i]);
    }
    return true;
}

static double share_used(const Comparison *comparison) {
    return comparison->error == 0 ? 0 : comparison->error / comparison->tolerance;
}

bool compare_values(Evaluator *evaluator, const Graph *graph, const Observed *observed,
                    size_t count, bool is_strict, bool needs_noise, Comparison *worst,
                    Error *error) {
    Comparison result = {.noise = needs_noise ? 0 : NAN};
    for (size_t i = 0; i < count; i++)
        if (!measure(evaluator, graph, &observed[i], is_strict, needs_noise, &result, error))
            return false;
    result.tolerance = fmax(RELATIVE_TOLERANCE * result.largest, NOISE_FACTOR * result.noise);
    if (!needs_noise && comparison_failed(&result))
        return compare_values(evaluator, graph, observed, count, is_strict, true, worst, error);
    if (result.was_made && (!worst->was_made || share_used(&result) > share_used(worst)))
        *worst = result;
    return true;
}

float random_uniform(Random *random) {
    return (float)(hash_mix(++random->state, 1) >> 40) * 0x1p-24F;
}

float random_normal(Random *random) {
    uint64_t bits = hash_mix(++random->state, 1);
    uint64_t sum = (bits & 0xffff) + (bits >> 16 & 0xffff) + (bits >> 32 & 0xffff) + (bits >> 48);
    return ((float)sum * 0x1p-16F - 2) * 1.7320508F;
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
    *checks = (Checks){0};
}
