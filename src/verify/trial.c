// Tries one input at a time. It is a counterexample only if the program itself, run natively, gives
// another result than the source. The recovered graph just saves the runs that would show nothing.
#include <stdarg.h>
#include <string.h>

#include "check/model.h"
#include "support/bits.h"
#include "verify/verifier.h"

// The arrays have one number for each element of the outputs.
struct Trial {
    Verifier *verifier;
    size_t size;
    int64_t budget; // of evaluations
    double *source, *program, *sizes;
    double *exact;      // the source in float64
    Observed *observed; // `program`, by output of the source
};

// Up to a few seconds for a large network.
static int64_t count_affordable_evaluations(const Side *source) {
    enum { FEWEST = 48, MOST = 6000, COST_OF_ELEMENT = 100 };
    double products = 1;
    FOR_EACH_NODE (node, source->graph, &source->order) {
        const Layer *layer = source->facts[node->output].layer;
        products += (double)side_size(source, node->output) *
                    (double)(COST_OF_ELEMENT + (layer ? layer->width : 0));
    }
    return (int64_t)fmax(FEWEST, fmin(MOST, 1e11 / products));
}

Trial *trial_new(Verifier *verifier) {
    const Side *source = &verifier->sides[SOURCE];
    size_t size = (size_t)graph_total_size(source->graph, &source->outputs);
    Trial *trial = malloc(sizeof *trial);
    if (trial)
        *trial = (Trial){verifier, size, count_affordable_evaluations(source),
                         .source = calloc(size, 4 * sizeof(double) + sizeof(bool)),
                         .observed = calloc(source->outputs.count, sizeof(Observed))};
    if (!trial || !trial->source || !trial->observed) {
        trial_free(trial);
        (void)error_no_memory(verifier->error);
        return NULL;
    }
    trial->program = trial->source + size;
    trial->sizes = trial->program + size;
    trial->exact = trial->sizes + size;
    bool *is_seen = memset(trial->exact + size, true, size);
    for (size_t i = 0, done = 0; i < source->outputs.count; done += trial->observed[i++].size) {
        ValueId id = source->outputs.items[i];
        trial->observed[i] = (Observed){id, TYPE_FLOAT64, (size_t)side_size(source, id),
                                        trial->program + done, is_seen};
    }
    return trial;
}

void trial_free(Trial *trial) {
    if (trial) {
        free(trial->source);
        free(trial->observed);
    }
    free(trial);
}

int64_t trial_budget(const Trial *trial) {
    return trial->verifier->result->counterexample.is_found ? 0 : max_of(trial->budget, 0);
}

// The source may have the same elements in other tensors, and ids in another type.
static bool give_to_source(Verifier *verifier, const InputTensors *inputs, void *scratch) {
    const Side *source = &verifier->sides[SOURCE], *program = &verifier->sides[PROGRAM];
    size_t from = 0;
    int64_t used = 0; // of the program's input number `from`
    evaluator_forget_all(source->evaluator);
    for (size_t i = 0; i < source->inputs.count; i++) {
        const Value *value = graph_value(source->graph, source->inputs.items[i]);
        for (int64_t done = 0, count; done < shape_size(&value->shape); done += count) {
            const Value *given = graph_value(program->graph, program->inputs.items[from]);
            count = min_of(shape_size(&value->shape) - done, shape_size(&given->shape) - used);
            elements_cast(value->type, (char *)scratch + done * type_size(value->type), given->type,
                          (char *)inputs->numbers[from] + used * type_size(given->type), count);
            used = (used + count) % shape_size(&given->shape);
            from += used == 0;
        }
        if (!evaluator_set(source->evaluator, source->inputs.items[i], scratch, verifier->error))
            return false;
    }
    return true;
}

bool trial_give(Trial *trial, const InputTensors *inputs) {
    Verifier *verifier = trial->verifier;
    const Side *program = &verifier->sides[PROGRAM];
    void *scratch =
        malloc(((size_t)graph_total_size(program->graph, &program->inputs) + 1) * sizeof(double));
    trial->budget--;
    bool ok = (scratch || error_no_memory(verifier->error)) &&
              inputs_give(inputs, program->graph, program->evaluator, verifier->error) &&
              give_to_source(verifier, inputs, scratch);
    free(scratch);
    return ok;
}

// False if the graph does not take the input, as for an id that its table lacks.
static bool evaluate(Side *side, Precision precision, double *outputs) {
    return evaluator_list(side->evaluator, side->outputs.items, side->outputs.count, precision,
                          outputs, &(Error){0});
}

// Sets `worst` to the element that is furthest beyond its allowance, or to the size if none is. A
// result that overflows where the source's does not is as far off as can be.
static bool find_worst(Trial *trial, bool minds_small_outputs, Comparison *comparison,
                       size_t *worst) {
    const Side *source = &trial->verifier->sides[SOURCE];
    for (size_t i = 0; i < trial->size; i++)
        trial->sizes[i] = fabs(trial->source[i]);
    Allowance allowance = {trial->observed,
                           source->outputs.count,
                           trial->source,
                           trial->exact,
                           .sizes = minds_small_outputs ? trial->sizes : NULL,
                           .minds_ties = true};
    bool ok = allowance_judge(&allowance, source->graph, source->evaluator, false, comparison,
                              trial->verifier->error);
    double worst_share = 1;
    *worst = trial->size;
    for (size_t i = 0; ok && i < trial->size; i++) {
        if (!isfinite(trial->source[i]) || !isfinite(trial->exact[i]))
            continue;
        double share = isfinite(trial->program[i]) ? fabs(trial->program[i] - trial->source[i]) /
                                                         allowance_of(&allowance, i)
                                                   : INFINITY;
        *worst = share > worst_share ? i : *worst;
        worst_share = fmax(worst_share, share);
    }
    trial->budget -= 2 * allowance.evaluations;
    allowance_free(&allowance);
    return ok;
}

// Sets `has_run` if the program gave its outputs. Those that it did not show count as the source's.
static bool run_program(Trial *trial, const InputTensors *inputs, bool *has_run) {
    enum { COST_OF_RUN = 8 };
    Verifier *verifier = trial->verifier;
    const Side *program = &verifier->sides[PROGRAM];
    ModelRound round = {0};
    trial->budget -= COST_OF_RUN;
    bool ok =
        model_round_run_on(&round, inputs, verifier->subject, verifier->recording, verifier->error);
    *has_run = ok && !round.was_lost;
    for (size_t i = 0, done = 0; *has_run && i < program->outputs.count; i++) {
        const Observed *theirs = round.theirs;
        while (theirs->value != program->outputs.items[i])
            theirs++;
        for (size_t k = 0; k < theirs->size; k++, done++)
            trial->program[done] = theirs->is_seen[k]
                                       ? element_get(theirs->type, theirs->numbers, (int64_t)k)
                                       : trial->source[done];
    }
    model_round_free(&round, program->graph);
    return ok;
}

static bool keep_counterexample(Trial *trial, const InputTensors *inputs, size_t worst) {
    Verifier *verifier = trial->verifier;
    const Side *source = &verifier->sides[SOURCE], *program = &verifier->sides[PROGRAM];
    Counterexample *example = &verifier->result->counterexample;
    *example = (Counterexample){true, .element = (int64_t)worst, .expected = trial->source[worst],
                                .found = trial->program[worst]};
    while (example->element >= side_size(source, source->outputs.items[example->output]))
        example->element -= side_size(source, source->outputs.items[example->output++]);
    for (size_t i = 0; i < program->inputs.count; i++) {
        size_t bytes = (size_t)side_size(program, program->inputs.items[i]) *
                       type_size(graph_type(program->graph, program->inputs.items[i]));
        if (!(example->inputs.numbers[i] = malloc(bytes)))
            return error_no_memory(verifier->error);
        memcpy(example->inputs.numbers[i], inputs->numbers[i], bytes);
    }
    return true;
}

// Runtimes differ in what a Relu or a Max makes of a NaN, so such an input shows nothing.
static bool meets_nan(Side *source) {
    FOR_EACH_NODE (node, source->graph, &source->order) {
        ValueId id = node->output;
        Op op = node->op;
        Error refusal = {0};
        Bounds domain = op_info(op)->domain;
        if (domain.low == domain.high && op != OP_POW && op != OP_DIV)
            continue;
        const void *numbers = evaluator_get(source->evaluator, id, PRECISION_OWN, &refusal);
        for (int64_t k = 0; numbers && k < side_size(source, id); k++)
            if (isnan(element_get(graph_type(source->graph, id), numbers, k)))
                return true;
    }
    return false;
}

// Leaves `worst` as it is if the input shows nothing.
static bool judge(Trial *trial, const InputTensors *inputs, TrialKind kind, size_t *worst) {
    Verifier *verifier = trial->verifier;
    Side *source = &verifier->sides[SOURCE];
    Comparison comparison;
    size_t suspect = 0;
    bool has_run = false;
    if (!evaluate(source, PRECISION_OWN, trial->source) ||
        !evaluate(source, PRECISION_FLOAT64, trial->exact))
        return true;
    trial->budget -= 3;
    if (kind == TRY_GRAPHS_FIRST &&
        evaluate(&verifier->sides[PROGRAM], PRECISION_OWN, trial->program) &&
        !find_worst(trial, true, &comparison, &suspect))
        return false;
    if (suspect < trial->size && !meets_nan(source) && !run_program(trial, inputs, &has_run))
        return false;
    if (!has_run)
        return true;
    bool ok = find_worst(trial, kind == TRY_GRAPHS_FIRST, &comparison, worst);
    comparison_keep_worst(&verifier->result->outputs, &comparison);
    return ok;
}

bool trial_try(Trial *trial, const InputTensors *inputs, TrialKind kind, const char *description,
               ...) {
    size_t worst = trial->size;
    bool ok = trial_give(trial, inputs) && judge(trial, inputs, kind, &worst);
    if (!ok || worst == trial->size)
        return ok;
    ok = keep_counterexample(trial, inputs, worst);
    Counterexample *example = &trial->verifier->result->counterexample;
    va_list arguments;
    va_start(arguments, description);
    vsnprintf(example->description, sizeof example->description, description, arguments);
    va_end(arguments);
    return ok;
}
