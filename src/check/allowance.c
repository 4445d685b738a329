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
    FOR_EACH (const Node *, node, &graph->nodes) {
        bool steps =
            op_has(node->op, OP_GIVES_BOOLEANS) || op_info(node->op)->trend == TREND_STEPPED;
        for (size_t slot = 0; steps && slot < node->inputs.count; slot++)
            if (node->inputs.items[slot] == id)
                return true;
    }
    return false;
}

// The error that a result has however small it is. An exponential ends at or just above zero.
static double least_error(const Node *node, ElementType type, ErrorSize size) {
    if (op_has(node->op, OP_HAS_ABSOLUTE_ERROR))
        return fmax(type_epsilon(type), size == ERRORS_COARSE ? node->attributes.deviation : 0);
    return node->op == OP_EXP || node->op == OP_SOFTMAX ? 2 * FLT_MIN : 0;
}

// A convolution by a transform rounds the whole of a tile together, so even a result near zero has
// an error in proportion to its neighbours.
static double error_of_transform(const Node *node, const double *map, int64_t area) {
    double squares = 0;
    for (int64_t i = 0; i < area; i++)
        squares += map[i] * map[i];
    return node->attributes.deviation * sqrt(squares / (double)area);
}

static void add_errors(void *context, ValueId id, bool is_given, double *numbers) {
    const Errors *errors = context;
    const Value *value = graph_value(errors->graph, id);
    const Node *node = is_given ? NULL : graph_node(errors->graph, value->producer);
    if (node ? op_has(node->op, OP_IS_EXACT) : errors->minds_ties && is_tested(errors->graph, id))
        return;
    double relative =
        errors->size == ERRORS_FINE ? type_epsilon(value->type) : RELATIVE_TOLERANCE / NOISE_FACTOR;
    double least = node ? least_error(node, value->type, errors->size) : 0;
    uint64_t key = hash_mix((uint64_t)id, (uint64_t)errors->pair);
    bool is_transform = node && node->op == OP_CONV && node->attributes.deviation > 0 &&
                        errors->size == ERRORS_COARSE;
    int64_t area = is_transform ? shape_span(&value->shape, 2, value->shape.rank) : 0;
    for (int64_t i = 0, count = shape_size(&value->shape); i < count; i++) {
        if (is_transform && i % area == 0)
            least = error_of_transform(node, numbers + i, area);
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

static bool note_movement(Allowance *allowance, Evaluator *evaluator, double *moved, Error *error) {
    size_t count = element_count(allowance);
    AUTO_FREE ValueId *values = array_new(ValueId, allowance->count);
    double *numbers = malloc((count + 1) * sizeof *numbers);
    for (size_t i = 0; values && i < allowance->count; i++)
        values[i] = allowance->theirs[i].value;
    bool ok =
        ((values && numbers) || error_no_memory(error)) &&
        evaluator_list(evaluator, values, allowance->count, PRECISION_FLOAT64, numbers, error);
    for (size_t i = 0; ok && i < count; i++) {
        double distance = fabs(numbers[i] - allowance->exact[i]);
        moved[i] = isfinite(distance) ? fmax(moved[i], distance) : moved[i];
    }
    free(numbers);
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
    double **moved = &allowance->moved[errors.size];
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
    double rounding = NOISE_FACTOR * fabs(allowance->exact[element] - allowance->ours[element]);
    if (allowance->is_integer && allowance->is_integer[element])
        return fmax(rounding, noise);
    if (!allowance->sizes)
        return fmax(allowance->shared, noise);
    double own = fmax(RELATIVE_TOLERANCE * allowance->sizes[element], rounding);
    own = fmax(own, noise_of(allowance, ERRORS_COARSE, element));
    return fmax(fmin(allowance->shared, own), noise);
}

// The figures become those of the element that takes most of its allowance, if that is not the
// largest difference within the shared tolerance.
static Comparison compare_elements(const Allowance *allowance, const Graph *graph,
                                   Evaluator *evaluator, Comparison whole) {
    Comparison worst = whole;
    double worst_share = 0;
    for (size_t i = 0, first = 0; i < allowance->count; first += allowance->theirs[i++].size) {
        const Observed *theirs = &allowance->theirs[i];
        // A double cannot hold every integer of 64 bits.
        ElementType type = graph_type(graph, theirs->value);
        const void *integers =
            type_is_integer(type) && type == theirs->type
                ? evaluator_get(evaluator, theirs->value, PRECISION_OWN, &(Error){0})
                : NULL;
        for (size_t k = 0; k < theirs->size; k++) {
            double difference =
                integers ? observed_distance(theirs, type, integers, k)
                         : observed_distance(theirs, TYPE_FLOAT64, allowance->ours + first, k);
            if (!theirs->is_seen[k] || !isfinite(difference) || difference == 0)
                continue;
            double allowed = allowance_of(allowance, first + k);
            if (difference > worst_share * allowed) {
                worst_share = difference / allowed;
                worst.error = difference;
                worst.tolerance = allowed;
            }
        }
    }
    return worst_share <= 1 && !comparison_failed(&whole) ? whole : worst;
}

// Compares the values as a whole, and marks their integers.
static bool measure(Allowance *allowance, const Graph *graph, bool is_strict, Comparison *whole) {
    double noise = 0;
    for (size_t i = 0, first = 0; i < allowance->count; first += allowance->theirs[i++].size) {
        const Observed *theirs = &allowance->theirs[i];
        bool is_float = type_is_float(graph_type(graph, theirs->value));
        if (!is_float && !allowance->is_integer &&
            !(allowance->is_integer = calloc(element_count(allowance), sizeof(bool))))
            return false;
        comparison_add(whole, theirs, TYPE_FLOAT64, allowance->ours + first, is_strict);
        for (size_t k = 0; k < theirs->size; k++) {
            double rounding = fabs(allowance->exact[first + k] - allowance->ours[first + k]);
            if (!is_float)
                allowance->is_integer[first + k] = true;
            else if (rounding > noise && isfinite(rounding) && theirs->is_seen[k] &&
                     isfinite(observed_number(theirs, k)))
                noise = rounding;
        }
    }
    whole->noise = noise;
    allowance->shared = whole->tolerance = fmax(whole->tolerance, NOISE_FACTOR * noise);
    return true;
}

bool allowance_judge(Allowance *allowance, const Graph *graph, Evaluator *evaluator, bool is_strict,
                     Comparison *result, Error *error) {
    Comparison whole = {0};
    if (!measure(allowance, graph, is_strict, &whole))
        return error_no_memory(error);
    *result = whole;
    while (!isinf(whole.error)) {
        *result = compare_elements(allowance, graph, evaluator, whole);
        if (!comparison_failed(result) || allowance_is_final(allowance))
            break;
        if (!allowance_widen(allowance, graph, evaluator, error))
            return false;
    }
    return true;
}

void allowance_free(Allowance *allowance) {
    for (int size = 0; size < ERROR_SIZES; size++)
        free(allowance->moved[size]);
    free(allowance->is_integer);
    *allowance = (Allowance){0};
}
