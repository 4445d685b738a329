#include "check/compare.h"

#include <float.h>
#include <math.h>
#include <string.h>

#include "support/vectorised.h"

bool observed_allocate(Observed *observed, Recycler *recycler, const Graph *graph, ValueId value,
                       Error *error) {
    ElementType type = graph_type(graph, value);
    size_t size = (size_t)shape_size(&graph_value(graph, value)->shape);
    char *numbers = recycler_take(recycler, size * (type_size(type) + sizeof(bool)));
    if (!numbers)
        return error_no_memory(error);
    memset(numbers, 0, size * (type_size(type) + sizeof(bool)));
    *observed = (Observed){value, type, size, numbers, (bool *)numbers + size * type_size(type)};
    return true;
}

void observed_free(Observed *observed, Recycler *recycler) {
    recycler_give(recycler, observed->numbers);
    *observed = (Observed){0};
}

Observed *observed_outputs(const Graph *graph, Error *error) {
    Observed *outputs = calloc(graph->outputs.count + 1, sizeof *outputs);
    bool ok = outputs || error_no_memory(error);
    for (size_t i = 0; ok && i < graph->outputs.count; i++)
        ok = observed_allocate(&outputs[i], NULL, graph, graph->outputs.items[i], error);
    if (!ok)
        observed_outputs_free(outputs, graph);
    return ok ? outputs : NULL;
}

void observed_outputs_free(Observed *outputs, const Graph *graph) {
    for (size_t i = 0; outputs && i < graph->outputs.count; i++)
        observed_free(&outputs[i], NULL);
    free(outputs);
}

// The quick way for float32 elements that are all seen.
VECTORISED static void measure_floats(Comparison *result, const float *theirs, const float *ours,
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

double observed_distance(const Observed *observed, ElementType type, const void *ours,
                         size_t index) {
    double distance =
        fabs(observed_number(observed, index) - element_get(type, ours, (int64_t)index));
    bool are_integers = type_is_integer(type) && type == observed->type;
    return distance == 0 && are_integers
               ? element_get_integer(type, observed->numbers, (int64_t)index) !=
                     element_get_integer(type, ours, (int64_t)index)
               : distance;
}

static void measure_elements(Comparison *result, const Observed *observed, ElementType type,
                             const void *ours, bool is_strict) {
    for (size_t i = 0; i < observed->size; i++) {
        double theirs = observed_number(observed, i);
        int finite = (isfinite(theirs) != 0) + (isfinite(element_get(type, ours, (int64_t)i)) != 0);
        if (!observed->is_seen[i] || finite < (is_strict ? 1 : 2))
            continue;
        result->was_made = true;
        result->error = finite == 1
                            ? INFINITY
                            : fmax(result->error, observed_distance(observed, type, ours, i));
        if (finite == 2 && type_is_float(observed->type))
            result->largest = fmax(result->largest, fabs(theirs));
    }
}

// The size if there is none.
static size_t next_with(const Observed *observed, size_t from, bool is_seen) {
    const bool *found = memchr(observed->is_seen + from, is_seen, observed->size - from);
    return found ? (size_t)(found - observed->is_seen) : observed->size;
}

void comparison_add(Comparison *result, const Observed *observed, ElementType type,
                    const void *ours, bool is_strict) {
    if (observed->type != TYPE_FLOAT32 || type != TYPE_FLOAT32)
        measure_elements(result, observed, type, ours, is_strict);
    else
        for (size_t first, end = 0; (first = next_with(observed, end, true)) < observed->size;) {
            end = next_with(observed, first, false);
            measure_floats(result, (const float *)observed->numbers + first,
                           (const float *)ours + first, end - first, is_strict);
        }
    result->noise = NAN;
    result->tolerance = RELATIVE_TOLERANCE * result->largest;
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
