#include "check/allowance.h"

#include <float.h>
#include <math.h>

#include "support/map.h"

// Errors of one rounding show the noise. Errors of a tenth of the relative tolerance show an
// element's own scale, which for a sum is that of its terms, however much of them cancels.
typedef enum { ERRORS_FINE, ERRORS_COARSE, ERROR_SIZES } ErrorSize;

// Evaluations come in pairs with opposite errors, since a Relu lets only one sign through.
enum { PAIRS = 2, MAX_EVALUATIONS = 2 * PAIRS * ERROR_SIZES };

typedef struct {
    const Graph *graph;
    ErrorSize size;
    int pair;
    double sign;
    bool minds_ties;
} Errors;

static bool is_tested(const Graph *graph, ValueId id) {
    for (const Node *node = graph->nodes.items; node < graph->nodes.items + graph->nodes.count;
         node++) {
        bool steps =
            op_has(node->op, OP_GIVES_BOOLEANS) || op_info(node->op)->trend == TREND_STEPPED;
        for (size_t slot = 0; steps && slot < node->inputs.count; slot++)
            if (node->inputs.items[slot] == id)
                return true;
    }
    return false;
}

// The error that a result has however small it is. An exponential ends at or just above zero.
static double least_error(const Node *node, ErrorSize size) {
    if (op_has(node->op, OP_HAS_ABSOLUTE_ERROR))
        return fmaxf(FLT_EPSILON, size == ERRORS_COARSE ? node->attributes.deviation : 0);
    return node->op == OP_EXP || node->op == OP_SOFTMAX ? 2 * FLT_MIN : 0;
}

static void add_errors(void *context, ValueId id, bool is_given, double *numbers) {
    const Errors *errors = context;
    const Value *value = graph_value(errors->graph, id);
    const Node *node = is_given ? NULL : graph_node(errors->graph, value->producer);
    if (value->type != TYPE_FLOAT32 ||
        (node ? op_has(node->op, OP_IS_EXACT) : errors->minds_ties && is_tested(errors->graph, id)))
        return;
    double relative = errors->size == ERRORS_FINE ? FLT_EPSILON : RELATIVE_TOLERANCE / NOISE_FACTOR;
    double least = node ? least_error(node, errors->size) : 0;
    uint64_t key = hash_mix((uint64_t)id, (uint64_t)errors->pair);
    for (int64_t i = 0, count = shape_size(&value->shape); i < count; i++) {
        uint64_t bits = hash_mix(key, (uint64_t)i);
        double share = (0.5 + (double)(bits >> 48) * 0x1p-17) * (bits & 1 ? 1 : -1);
        numbers[i] += errors->sign * share * fmax(relative * fabs(numbers[i]), least);
    }
}

static size_t element_count(const Allowance *allowance) {
    size_t count = 0;
    for (size_t i = 0; i < allowance->count; i++)
        count += allowance->theirs[i].size;
    return count;
}

static bool note_movement(Allowance *allowance, Evaluator *evaluator, float *moved, Error *error) {
    ValueId *values = malloc((allowance->count + 1) * sizeof *values);
    for (size_t i = 0; values && i < allowance->count; i++)
        values[i] = allowance->theirs[i].value;
    bool ok = (values || error_no_memory(error)) &&
              evaluator_compute(evaluator, values, allowance->count, PRECISION_FLOAT64, error);
    for (size_t i = 0, element = 0; ok && i < allowance->count; i++) {
        const double *numbers = evaluator_get(evaluator, values[i], PRECISION_FLOAT64, error);
        ok = numbers;
        for (size_t k = 0; ok && k < allowance->theirs[i].size; k++, element++) {
            float distance = (float)fabs(numbers[k] - allowance->exact[element]);
            moved[element] = isfinite(distance) ? fmaxf(moved[element], distance) : moved[element];
        }
    }
    free(values);
    return ok;
}

bool allowance_is_final(const Allowance *allowance) {
    return allowance->evaluations == (allowance->sizes ? MAX_EVALUATIONS : 2 * PAIRS);
}

bool allowance_widen(Allowance *allowance, const Graph *graph, Evaluator *evaluator, Error *error) {
    int sizes = allowance->sizes ? ERROR_SIZES : 1;
    int number = allowance->evaluations++;
    Errors errors = {graph, (ErrorSize)(sizes - 1 - number % sizes), number / sizes / 2,
                     number / sizes % 2 ? -1 : 1, allowance->minds_ties};
    float **moved = &allowance->moved[errors.size];
    if (!*moved && !(*moved = calloc(element_count(allowance) + 1, sizeof **moved)))
        return error_no_memory(error);
    evaluator_disturb(evaluator, (Disturbance){add_errors, &errors});
    bool ok = note_movement(allowance, evaluator, *moved, error);
    evaluator_disturb(evaluator, (Disturbance){0});
    return ok;
}

static double noise_of(const Allowance *allowance, ErrorSize size, size_t element) {
    return allowance->moved[size] ? NOISE_FACTOR * allowance->moved[size][element] : 0;
}

double allowance_of(const Allowance *allowance, size_t element) {
    double noise = fmax(noise_of(allowance, ERRORS_FINE, element), FLT_MIN);
    if (!allowance->sizes)
        return fmax(allowance->shared, noise);
    double own = fmax(RELATIVE_TOLERANCE * allowance->sizes[element],
                      NOISE_FACTOR * fabs(allowance->exact[element] - allowance->ours[element]));
    own = fmax(own, noise_of(allowance, ERRORS_COARSE, element));
    return fmax(fmin(allowance->shared, own), noise);
}

// The figures become those of the element that takes most of its allowance, if that is not the
// largest difference within the shared tolerance.
static Comparison compare_elements(const Allowance *allowance, Comparison whole) {
    Comparison worst = whole;
    double worst_share = 0;
    for (size_t i = 0, element = 0; i < allowance->count; i++) {
        const Observed *theirs = &allowance->theirs[i];
        for (size_t k = 0; k < theirs->size; k++, element++) {
            double difference = fabs((double)theirs->numbers[k] - allowance->ours[element]);
            if (!theirs->is_seen[k] || !isfinite(difference) || difference == 0)
                continue;
            double allowed = allowance_of(allowance, element);
            if (difference > worst_share * allowed) {
                worst_share = difference / allowed;
                worst.error = difference;
                worst.tolerance = allowed;
            }
        }
    }
    return worst_share <= 1 && !comparison_failed(&whole) ? whole : worst;
}

bool allowance_judge(Allowance *allowance, const Graph *graph, Evaluator *evaluator, bool is_strict,
                     Comparison *result, Error *error) {
    Comparison whole = {0};
    for (size_t i = 0, done = 0; i < allowance->count; done += allowance->theirs[i++].size)
        comparison_add(&whole, &allowance->theirs[i], allowance->ours + done,
                       allowance->exact + done, is_strict);
    allowance->shared = whole.tolerance;
    *result = whole;
    if (isinf(whole.error))
        return true;
    for (;;) {
        *result = compare_elements(allowance, whole);
        if (!comparison_failed(result) || allowance_is_final(allowance))
            return true;
        if (!allowance_widen(allowance, graph, evaluator, error))
            return false;
    }
}

void allowance_free(Allowance *allowance) {
    for (int size = 0; size < ERROR_SIZES; size++)
        free(allowance->moved[size]);
    *allowance = (Allowance){0};
}
