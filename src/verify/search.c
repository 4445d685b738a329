// Chooses the inputs that may show a difference. Random ones show most. A trigger needs one at
// which a node without a match changes its behaviour, so such inputs are solved for.
#include <string.h>

#include "check/random.h"
#include "support/phrase.h"
#include "verify/diagnose.h"

typedef struct {
    Verifier *verifier;
    Trial *trial;
    Random random;
    InputTensors inputs;
} Search;

static const float LARGEST_SCALE = 1e9F;

static const Graph *program_graph(const Search *search) {
    return search->verifier->sides[PROGRAM].graph;
}

static const Value *input_at(const Search *search, size_t index) {
    return graph_value(program_graph(search), program_graph(search)->inputs.items[index]);
}

static bool draw(Search *search, InputTensors *inputs, float scale) {
    inputs_free(inputs);
    return inputs_draw(inputs, search->verifier->subject, program_graph(search), &search->random,
                       scale, search->verifier->error);
}

static bool try_random(Search *search, float scale, TrialKind kind) {
    return draw(search, &search->inputs, scale) &&
           (scale == 0 ? trial_try(search->trial, &search->inputs, kind,
                                   "random numbers in the range of the sample")
                       : trial_try(search->trial, &search->inputs, kind,
                                   "random numbers of size %g", scale));
}

static bool try_scales(Search *search, const float *scales, size_t count) {
    bool ok = true;
    for (size_t i = 0; ok && i < count && trial_budget(search->trial); i++)
        ok = try_random(search, scales[i], TRY_GRAPHS_FIRST);
    return ok;
}

// Ways of rounding differ only at whole numbers and halves.
static bool try_halves(Search *search, float scale) {
    if (!draw(search, &search->inputs, scale))
        return false;
    for (size_t i = 0; i < program_graph(search)->inputs.count; i++) {
        ElementType type = input_at(search, i)->type;
        void *numbers = search->inputs.numbers[i];
        for (int64_t k = type_is_float(type) ? shape_size(&input_at(search, i)->shape) : 0;
             k-- > 0;)
            element_set(type, numbers, k, rint(2 * element_get(type, numbers, k)) / 2);
    }
    return trial_try(search->trial, &search->inputs, TRY_GRAPHS_FIRST,
                     "random multiples of a half, of size %g", scale);
}

// A critical point, or a number beside it: the next one, a near one or a far one, on either side.
enum { PERTURBATIONS = 7 };

static double perturb(double at, int how, ElementType type) {
    double sign = how % 2 ? 1 : -1;
    if (how == 0)
        return type_is_float(type) ? at : nearbyint(at);
    if (!type_is_float(type))
        return (sign > 0 ? floor(at) : ceil(at)) + sign * ((how + 1) >> 1);
    if (how <= 2)
        return type == TYPE_FLOAT64 ? nextafter(at, sign * INFINITY)
                                    : nextafterf((float)at, (float)sign * INFINITY);
    return at + sign * (fabs(at) + 1) * (how <= 4 ? 1e-3 : 1);
}

static NumberText set_element(Search *search, CriticalPoint point, int how) {
    size_t input = 0;
    while (point.element >= shape_size(&input_at(search, input)->shape))
        point.element -= shape_size(&input_at(search, input++)->shape);
    ElementType type = input_at(search, input)->type;
    element_set(type, search->inputs.numbers[input], point.element, perturb(point.at, how, type));
    return number_text(type, perturb(point.at, how, type));
}

static bool try_critical_point(Search *search, CriticalPoint point) {
    if (!draw(search, &search->inputs, 1))
        return false;
    NumberText number = set_element(search, point, 0);
    return trial_try(search->trial, &search->inputs, TRY_GRAPHS_FIRST,
                     "random numbers, with %s at element %lld", number.text,
                     (long long)point.element);
}

// A trigger may test several elements. In round 0 each gets its last critical point, in round 1 its
// first, and later any. Each is perturbed as `how` says, or at random if that is negative.
static bool try_all_critical_points(Search *search, int round, int how) {
    const CriticalPoint *points = search->verifier->match.critical_points.items;
    size_t count = search->verifier->match.critical_points.count, elements = 0;
    if (!draw(search, &search->inputs, 1))
        return false;
    for (size_t first = 0, end; first < count; first = end, elements++) {
        for (end = first; end < count && points[end].element == points[first].element;)
            end++;
        size_t any = first + (size_t)(random_uniform(&search->random) * (float)(end - first));
        int any_perturbation = (int)(random_uniform(&search->random) * PERTURBATIONS);
        set_element(search,
                    points[round == 0   ? end - 1
                           : round == 1 ? first
                                        : any],
                    how < 0 ? any_perturbation : how);
    }
    return trial_try(search->trial, &search->inputs, TRY_GRAPHS_FIRST,
                     "random numbers, with chosen ones at %zu of its elements", elements);
}

// One at a time while there are few, as that makes the simplest counterexample.
static bool try_critical_points(Search *search) {
    enum { FEW = 32, ROUNDS = 2, RANDOM_ROUNDS = 48 };
    const CriticalPoint *points = search->verifier->match.critical_points.items;
    size_t count = search->verifier->match.critical_points.count;
    int64_t reserve = trial_budget(search->trial) / 2;
    bool ok = true;
    for (size_t i = 0;
         ok && count <= FEW && i < count && trial_budget(search->trial) > 3 * reserve / 2; i++)
        ok = try_critical_point(search, points[i]);
    for (int i = 0; ok && count > 0 && i < ROUNDS * PERTURBATIONS + RANDOM_ROUNDS &&
                    trial_budget(search->trial) > reserve;
         i++)
        ok = i < ROUNDS * PERTURBATIONS ? try_all_critical_points(search, i % ROUNDS, i / ROUNDS)
                                        : try_all_critical_points(search, ROUNDS, -1);
    return ok;
}

// A node changes its behaviour where its first operand meets the second, or else `level`.
typedef struct {
    Side *side;
    const Node *node;
    bool has_second;
    double level;
} Guard;

// Returns how many the node has.
static int list_guards(Side *side, const Node *node, Guard guards[2]) {
    OpFamily family = op_info(node->op)->family;
    bool compares = family == FAMILY_COMPARE || node->op == OP_MAX || node->op == OP_MIN;
    // A bump is highest where what is squared is 0.
    bool is_square = node->op == OP_POW ||
                     (node->op == OP_MUL && graph_producer(side->graph, node->inputs.items[0]) &&
                      graph_producer(side->graph, node->inputs.items[1]));
    bool is_clip = node->op == OP_CLIP;
    guards[0] = (Guard){side, node, compares, is_clip ? node->attributes.alpha : 0};
    guards[1] = (Guard){side, node, false, node->attributes.beta};
    if (!compares && !is_square &&
        (family != FAMILY_UNARY || node->op == OP_NEG || node->op == OP_CAST))
        return 0;
    return 1 + is_clip;
}

// By how much the operand exceeds what it is to meet, for each of the node's results.
static bool measure_excess(Search *search, const Guard *guard, const InputTensors *inputs,
                           double *excess) {
    const Shape *shape = side_shape(guard->side, guard->node->output);
    const ValueId *operands = guard->node->inputs.items;
    Error refusal = {0};
    if (!trial_give(search->trial, inputs))
        return false;
    bool is_valid = evaluator_compute(guard->side->evaluator, operands, 1 + guard->has_second,
                                      PRECISION_OWN, &refusal);
    for (int64_t i = 0; i < shape_size(shape); i++)
        excess[i] = is_valid ? -guard->level : NAN;
    for (int slot = 0; is_valid && slot <= guard->has_second; slot++) {
        const void *numbers =
            evaluator_get(guard->side->evaluator, operands[slot], PRECISION_OWN, &refusal);
        const Shape *own = side_shape(guard->side, operands[slot]);
        for (int64_t i = 0; numbers && i < shape_size(shape); i++)
            excess[i] +=
                (slot ? -1 : 1) * element_get(graph_type(guard->side->graph, operands[slot]),
                                              numbers, shape_broadcast_index(own, shape, i));
    }
    return true;
}

// Two inputs, between which one result's excess changes its sign.
typedef struct {
    InputTensors ends[2];
    double *excess[2];
    int64_t element;
} Segment;

// Integers stay as they are at the first end.
static void interpolate(Search *search, const Segment *segment, double share) {
    for (size_t i = 0; i < program_graph(search)->inputs.count; i++) {
        const Value *input = input_at(search, i);
        const void *from = segment->ends[0].numbers[i], *to = segment->ends[1].numbers[i];
        memcpy(search->inputs.numbers[i], from, shape_size(&input->shape) * type_size(input->type));
        for (int64_t k = type_is_float(input->type) ? shape_size(&input->shape) : 0; k-- > 0;) {
            double first = element_get(input->type, from, k);
            element_set(input->type, search->inputs.numbers[i], k,
                        first + share * (element_get(input->type, to, k) - first));
        }
    }
}

static bool try_at(Search *search, const Guard *guard, const Segment *segment, double share,
                   TrialKind kind) {
    interpolate(search, segment, share);
    return trial_try(search->trial, &search->inputs, kind,
                     "numbers that are solved for the %s's %s",
                     guard->side == &search->verifier->sides[SOURCE] ? "model" : "binary",
                     op_info(guard->node->op)->name);
}

// Narrows the segment down to the crossing, by the secant and by halving in turn.
static bool try_crossing(Search *search, const Guard *guard, Segment *segment) {
    enum { MOST_STEPS = 80, NEIGHBOURS = 12 };
    static const double FINEST_SHARE = 0x1p-27;
    double shares[2] = {0, 1}, *scratch = segment->excess[1];
    double excess[2] = {segment->excess[0][segment->element], scratch[segment->element]};
    for (int step = 0; step < MOST_STEPS && shares[1] - shares[0] > FINEST_SHARE &&
                       excess[1] != 0 && trial_budget(search->trial);
         step++) {
        double part = step % 2 ? 0.5 : excess[0] / (excess[0] - excess[1]);
        double share = shares[0] + part * (shares[1] - shares[0]);
        interpolate(search, segment, share);
        if (!measure_excess(search, guard, &search->inputs, scratch))
            return false;
        int end = !(scratch[segment->element] * excess[0] > 0);
        shares[end] = share;
        excess[end] = scratch[segment->element];
    }
    // The program rounds in its own way, and so meets an exact number a little way off.
    bool is_exact = guard->node->op == OP_EQUAL && guard->side == &search->verifier->sides[PROGRAM];
    bool ok = try_at(search, guard, segment, shares[1], is_exact ? TRY_PROGRAM : TRY_GRAPHS_FIRST);
    for (int i = 0; ok && i < (is_exact ? NEIGHBOURS : 2) && trial_budget(search->trial); i++)
        ok = is_exact
                 ? try_at(search, guard, segment,
                          shares[1] + (i % 2 ? 4 : -4) * (1 + (i >> 1)) * FINEST_SHARE, TRY_PROGRAM)
                 : try_at(search, guard, segment, i, TRY_GRAPHS_FIRST);
    return ok;
}

static bool try_segment(Search *search, const Guard *guard, float scale, Segment *segment) {
    int64_t size = side_size(guard->side, guard->node->output);
    if (!draw(search, &segment->ends[0], fminf(scale, 1)) ||
        !measure_excess(search, guard, &segment->ends[0], segment->excess[0]))
        return false;
    // A bound such as 1e12 is out of reach of any usual size.
    double distance = fabs(segment->excess[0][0]);
    if (!draw(search, &segment->ends[1],
              distance > LARGEST_SCALE && distance < 1e30 ? 10 * (float)distance : scale))
        return false;
    interpolate(search, segment, 1);
    if (!measure_excess(search, guard, &search->inputs, segment->excess[1]))
        return false;
    int64_t first = (int64_t)(random_uniform(&search->random) * (double)size);
    for (int64_t i = 0; i < size; i++) {
        segment->element = (first + i) % size;
        double product =
            segment->excess[0][segment->element] * segment->excess[1][segment->element];
        if (product < 0 && isfinite(product))
            return try_crossing(search, guard, segment);
    }
    return true;
}

static bool try_guard(Search *search, const Guard *guard, float scale) {
    size_t size = (size_t)side_size(guard->side, guard->node->output);
    AUTO_FREE double *excess = array_new(double, 2 * size);
    if (!excess)
        return error_no_memory(search->verifier->error);
    Segment segment = {.excess = {excess, excess + size}};
    bool ok = try_segment(search, guard, scale, &segment);
    inputs_free(&segment.ends[0]);
    inputs_free(&segment.ends[1]);
    return ok;
}

// A trigger begins where the graphs part, so the first guards of each path are enough.
static bool try_guards(Search *search, const Diagnosis *diagnosis, float scale) {
    enum { MOST_GUARDS = 4 };
    bool ok = true;
    for (int side = SIDES; side-- > 0;) {
        const MismatchPath *path = &diagnosis->paths[side];
        for (size_t i = 0, tried = 0; i < path->nodes.count && tried < MOST_GUARDS; i++) {
            Guard guards[2];
            int count = list_guards(&search->verifier->sides[side], path->nodes.items[i], guards);
            for (int k = 0; ok && k < count && trial_budget(search->trial); k++, tried++)
                ok = try_guard(search, &guards[k], scale);
        }
    }
    return ok;
}

static bool search_widely(Search *search, const Diagnosis *diagnosis) {
    enum { GUARD_ROUNDS = 40 };
    static const float SCALES[] = {1, 0, 30, 1e3F, 0.03F, 1e5F};
    const float later_scales[] = {1, 1e-3F, 5, 200, 1e4F, 1e7F, LARGEST_SCALE, 1e-6F};
    static const float GUARD_SCALES[] = {1, 3, 1, 30, 1, 3, 1e3F, 1e5F};
    bool ok = try_scales(search, SCALES, COUNT_OF(SCALES)) && try_critical_points(search) &&
              try_guards(search, diagnosis, 3) &&
              try_scales(search, later_scales, COUNT_OF(later_scales));
    for (int i = 0; ok && i < 2 && trial_budget(search->trial); i++)
        ok = try_halves(search, i ? 300 : 3);
    for (size_t i = 0; ok && i < GUARD_ROUNDS && trial_budget(search->trial); i++)
        ok = try_guards(search, diagnosis, GUARD_SCALES[i % COUNT_OF(GUARD_SCALES)]) &&
             try_scales(search, &SCALES[i % COUNT_OF(SCALES)], 1);
    return ok;
}

bool search_counterexample(Verifier *verifier, const Diagnosis *diagnosis) {
    static const float NATIVE_SCALES[] = {0, 1, 16};
    // No run of the program begins or ends where steps have been left out, or shows its state.
    const Steps *ours = &verifier->recording->left_out, *theirs = &verifier->result->left_out;
    if (ours->before.count + ours->after.count + theirs->after.count > 0 ||
        verifier->recording->state_count > 0)
        return true;
    // What the program does around the recovered part is unknown, unless both its ends are files.
    bool is_exact =
        verifier->result->doubts.count == 0 ||
        (verifier->recording->output_runs.count > 0 && !verifier->subject->start.address);
    if (!is_exact && (!diagnosis || verifier->is_unreliable))
        return true;
    Search search = {verifier, trial_new(verifier), random_stream(100), {{0}}};
    // A graph that has passed its checks stands for the program.
    size_t runs = verifier->result->doubts.count == 0 ? 1 : COUNT_OF(NATIVE_SCALES);
    bool ok = search.trial;
    for (size_t i = 0; ok && i < runs && trial_budget(search.trial); i++)
        ok = try_random(&search, NATIVE_SCALES[i], TRY_PROGRAM);
    ok = ok && (!diagnosis || search_widely(&search, diagnosis));
    inputs_free(&search.inputs);
    trial_free(search.trial);
    return ok;
}
