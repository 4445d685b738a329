#include "check/model.h"

#include <math.h>
#include <string.h>

#include "check/cells.h"
#include "target/sinks.h"

// See randomise.
static const float SCALES[MODEL_ROUNDS] = {0, 1, 16, 1e3F};

static bool has_written_outputs(const Run *run, const Recording *recording) {
    for (size_t i = 0; i < recording->output_runs.count; i++) {
        const OutputRun *piece = &recording->output_runs.items[i];
        uint64_t end = piece->offset + piece->size * piece->count;
        if (!sinks_read(target_sinks(run->target), piece->sink, end - 1, &(char){0}, 1))
            return false;
    }
    return true;
}

// Returns false, with no error, if the program does not produce its outputs.
static bool read_written_outputs(Run *run, const Recording *recording, Observed *outputs,
                                 Error *error) {
    Stop stop;
    do {
        if (!target_run(run->target, &stop, error))
            return false;
    } while (stop.kind != STOP_EXITED &&
             (recording->ending == ENDING_EXIT || !has_written_outputs(run, recording)));
    const OutputRun *piece = recording->output_runs.items;
    uint64_t used = 0; // of that piece
    for (size_t i = 0; i < recording->graph.outputs.count; i++) {
        uint64_t size = outputs[i].size, width = type_size(outputs[i].type);
        for (uint64_t done = 0, count; done < size; done += count, used += count) {
            if (used == piece->count) {
                piece++;
                used = 0;
            }
            count = piece->count - used < size - done ? piece->count - used : size - done;
            if (!sinks_read(target_sinks(run->target), piece->sink, piece->offset + width * used,
                            (char *)outputs[i].numbers + width * done, width * count))
                return false;
        }
        memset(outputs[i].is_seen, true, size);
    }
    return true;
}

bool model_round_draw_inputs(const ModelRound *round, const Subject *subject, const Graph *graph,
                             InputTensors *inputs, Error *error) {
    Random random = random_stream(2 * round->number + 1);
    return inputs_draw(inputs, subject, graph, &random, SCALES[round->number], error);
}

bool model_is_whole(const Subject *subject, const Graph *graph, Evaluator *evaluator,
                    bool *is_whole, Error *error) {
    if (!model_round_set_inputs(&(ModelRound){0}, subject, graph, evaluator, error))
        return false;
    *is_whole = true;
    for (size_t i = 0; *is_whole && i < graph->outputs.count; i++)
        *is_whole = evaluator_can_get(evaluator, graph->outputs.items[i]);
    return true;
}

// In elements, or else in bytes.
static size_t total_size(const Graph *graph, bool in_bytes) {
    size_t total = 0;
    for (size_t i = 0; i < graph->outputs.count; i++) {
        const Value *output = graph_value(graph, graph->outputs.items[i]);
        total += (size_t)shape_size(&output->shape) * (in_bytes ? type_size(output->type) : 1);
    }
    return total;
}

static uint64_t written_bytes(const Run *run) {
    const Sinks *sinks = target_sinks(run->target);
    uint64_t bytes = 0;
    for (size_t i = 0; i < sinks->files.count; i++)
        bytes += sinks_length(sinks, (int)i);
    return bytes;
}

// This run hides AVX-512. That changes only the system's libraries, unless other code has asked for
// it. The first input is left to a run from outside, which covers those libraries too.
static bool keep_transcript(ModelRound *round, const Run *run) {
    if (!round->study || round->number == 0 || round->number >= MODEL_ROUNDS_ALWAYS ||
        round->study->observation->was_cut_short || target_may_ask_for_avx512(run->target))
        return true;
    transcript_free(&round->transcript);
    bool ok = transcript_finish(&round->transcript, round->study, run);
    round->has_transcript =
        ok && !round->transcript.has_failed && !target_may_ask_for_avx512(run->target);
    return ok;
}

bool model_round_run_on(ModelRound *round, const InputTensors *inputs, const Subject *subject,
                        const Recording *recording, Error *error) {
    const Graph *graph = &recording->graph;
    observed_outputs_free(round->theirs, graph);
    if (!(round->theirs = observed_outputs(graph, error)))
        return false;
    // Outputs in a file are found wherever the program's code and data lie, so nothing is hidden.
    bool are_written = recording->output_runs.count > 0;
    Program program = *subject->program;
    program.conditions.sees_whole_processor = are_written && !subject->start.address;
    Subject as_run = *subject;
    as_run.program = &program;
    Run run;
    Error problem = {0};
    bool ok = run_start(&run, &as_run, inputs->numbers, error);
    round->was_lost =
        ok &&
        !(are_written ? read_written_outputs(&run, recording, round->theirs, &problem)
                      : cells_transfer_outputs(&run, recording, round->theirs, false, &problem));
    round->has_written_nothing_else = ok && are_written && recording->ending == ENDING_EXIT &&
                                      written_bytes(&run) == total_size(graph, true);
    if (ok && !round->was_lost && !are_written)
        ok = keep_transcript(round, &run) || error_no_memory(error);
    run_end(&run);
    return ok;
}

bool model_round_run(ModelRound *round, const Subject *subject, const Recording *recording,
                     Error *error) {
    InputTensors inputs;
    bool ok = model_round_draw_inputs(round, subject, &recording->graph, &inputs, error) &&
              model_round_run_on(round, &inputs, subject, recording, error);
    inputs_free(&inputs);
    return ok;
}

bool model_round_set_inputs(const ModelRound *round, const Subject *subject, const Graph *graph,
                            Evaluator *evaluator, Error *error) {
    if (round->inputs)
        return inputs_give(round->inputs, graph, evaluator, error);
    InputTensors inputs;
    bool ok = model_round_draw_inputs(round, subject, graph, &inputs, error) &&
              inputs_give(&inputs, graph, evaluator, error);
    inputs_free(&inputs);
    return ok;
}

bool model_round_evaluate(ModelRound *round, const Subject *subject, const Graph *graph,
                          Evaluator *evaluator, Precision precision, Error *error) {
    double *numbers = round->ours[precision] =
        malloc((total_size(graph, false) + 1) * sizeof *numbers);
    return (numbers || error_no_memory(error)) &&
           model_round_set_inputs(round, subject, graph, evaluator, error) &&
           evaluator_list(evaluator, graph->outputs.items, graph->outputs.count, precision, numbers,
                          error);
}

static void note_sizes(double *sizes, size_t count, const ModelRound *round) {
    const double *ours = round->ours[PRECISION_OWN];
    for (size_t i = 0; ours && i < count; i++)
        sizes[i] = isfinite(ours[i]) ? fmax(sizes[i], fabs(ours[i])) : sizes[i];
}

bool model_rounds_judge(ModelRound *rounds, int count, const Subject *subject, const Graph *graph,
                        Evaluator *evaluator, Comparison *worst, Error *error) {
    size_t size = total_size(graph, false);
    for (ModelRound *round = rounds; round < rounds + count && !comparison_failed(worst); round++) {
        Comparison result = comparison_of_lost_run();
        if (!(round->sizes = calloc(size + 1, sizeof *round->sizes)))
            return error_no_memory(error);
        for (int i = 0; i < count; i++)
            if (i < MODEL_ROUNDS_ALWAYS || &rounds[i] == round)
                note_sizes(round->sizes, size, &rounds[i]);
        round->allowance = (Allowance){.theirs = round->theirs,
                                       .count = graph->outputs.count,
                                       .ours = round->ours[PRECISION_OWN],
                                       .exact = round->ours[PRECISION_FLOAT64],
                                       .sizes = round->sizes};
        if (!round->was_lost && (!model_round_set_inputs(round, subject, graph, evaluator, error) ||
                                 !allowance_judge(&round->allowance, graph, evaluator,
                                                  SCALES[round->number] == 0, &result, error)))
            return false;
        comparison_keep_worst(worst, &result);
    }
    return true;
}

void model_round_free(ModelRound *round, const Graph *graph) {
    observed_outputs_free(round->theirs, graph);
    free(round->ours[PRECISION_OWN]);
    free(round->ours[PRECISION_FLOAT64]);
    free(round->sizes);
    transcript_free(&round->transcript);
    allowance_free(&round->allowance);
}
