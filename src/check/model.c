#include "check/model.h"

#include <math.h>
#include <string.h>

#include "check/cells.h"
#include "target/sinks.h"

// See randomise.
static const float SCALES[MODEL_ROUNDS] = {0, 1, 16, 1e3F};

static bool has_written_outputs(const Run *run, const Recording *recording) {
    FOR_EACH (const OutputRun *, piece, &recording->output_runs) {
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

bool model_round_draw_inputs(const ModelRound *round, const Study *study, InputTensors *inputs,
                             Error *error) {
    Random random = random_stream(2 * round->number + 1);
    return inputs_draw(inputs, study->subject, &study->recording->graph, &random,
                       SCALES[round->number], error);
}

// Gives the evaluator the round's inputs.
static bool set_inputs(const ModelRound *round, const Study *study, Evaluator *evaluator,
                       Error *error) {
    const Graph *graph = &study->recording->graph;
    if (round->inputs)
        return inputs_give(round->inputs, graph, evaluator, error);
    InputTensors inputs;
    bool ok = model_round_draw_inputs(round, study, &inputs, error) &&
              inputs_give(&inputs, graph, evaluator, error);
    inputs_free(&inputs);
    return ok;
}

bool model_is_whole(const Study *study, Evaluator *evaluator, bool *is_whole, Error *error) {
    if (!set_inputs(&(ModelRound){0}, study, evaluator, error))
        return false;
    *is_whole = true;
    FOR_EACH (const ValueId *, output, &study->recording->graph.outputs)
        *is_whole = *is_whole && evaluator_can_get(evaluator, *output);
    return true;
}

// Whether the program has written just as many bytes as its outputs take.
static bool has_written_only(const Run *run, const Observed *outputs, size_t count) {
    const Sinks *sinks = target_sinks(run->target);
    uint64_t written = 0, expected = 0;
    for (size_t i = 0; i < sinks->files.count; i++)
        written += sinks_length(sinks, (int)i);
    for (size_t i = 0; i < count; i++)
        expected += outputs[i].size * type_size(outputs[i].type);
    return written == expected;
}

// This run hides AVX-512. That changes only the system's libraries, unless other code has asked for
// it. The first input is left to a run from outside, which covers those libraries too.
static bool keep_transcript(ModelRound *round, Run *run) {
    if (!round->study || round->study->subject->state_count > 0 || round->number == 0 ||
        round->number >= MODEL_ROUNDS_ALWAYS || round->study->observation->was_cut_short ||
        target_may_ask_for_avx512(run->target))
        return true;
    transcript_free(&round->transcript);
    bool ok = transcript_finish(&round->transcript, round->study, run);
    round->has_transcript =
        ok && !round->transcript.has_failed && !target_may_ask_for_avx512(run->target);
    return ok;
}

// The first input goes to a launch, which shows whatever a snapshot would freeze, such as weights
// drawn at random. Outputs in a file are found at any addresses, so then nothing need be hidden.
static RunKind kind_of_run(const ModelRound *round, const Subject *subject, bool are_written) {
    bool is_first = round->study && round->number == 0;
    if (are_written && !subject->start.address && subject->state_count == 0 &&
        (is_first || !subject_restarts_faithfully(subject)))
        return RUN_PLAIN;
    return is_first ? RUN_FRESH : RUN_REPEATABLE;
}

static bool holds_anywhere(TargetThread *thread, const Observed *output) {
    enum { STEP = 1 << 20 };
    size_t size = output->size * type_size(output->type);
    char *bytes = malloc(STEP + size);
    bool is_found = false;
    Mappings *maps = mappings_open(thread);
    for (Mapping mapping; bytes && !is_found && mappings_next_any(maps, &mapping);) {
        for (uint64_t at = mapping.begin; mapping.access[1] == 'w' && !is_found && at < mapping.end;
             at += STEP) {
            size_t length = mapping.end - at < STEP + size ? mapping.end - at : STEP + size;
            is_found = target_read(thread, at, bytes, length) &&
                       memmem(bytes, length, output->numbers, size);
        }
    }
    mappings_close(maps);
    free(bytes);
    return is_found;
}

bool model_round_run_on(ModelRound *round, const InputTensors *inputs, const Subject *subject,
                        const Recording *recording, Error *error) {
    const Graph *graph = &recording->graph;
    observed_outputs_free(round->theirs, graph);
    if (!(round->theirs = observed_outputs(graph, error)))
        return false;
    bool are_written = recording->output_runs.count > 0;
    Subject as_run = *subject;
    as_run.run_kind = kind_of_run(round, subject, are_written);
    Run run;
    Error problem = {0};
    bool ok = run_start(&run, &as_run, inputs->numbers, error);
    round->was_lost =
        ok &&
        !(are_written ? read_written_outputs(&run, recording, round->theirs, &problem)
                      : cells_transfer_outputs(&run, recording, round->theirs, false, &problem));
    for (size_t i = 0; ok && round->sought && i < graph->outputs.count; i++)
        round->was_lost = round->was_lost || !holds_anywhere(run.thread, &round->sought[i]);
    round->has_written_nothing_else = ok && are_written && recording->ending == ENDING_EXIT &&
                                      has_written_only(&run, round->theirs, graph->outputs.count);
    if (ok && !round->was_lost && !are_written)
        ok = keep_transcript(round, &run) || error_no_memory(error);
    run_end(&run);
    return ok;
}

bool model_round_run(ModelRound *round, const Study *study, Error *error) {
    InputTensors inputs;
    bool ok = model_round_draw_inputs(round, study, &inputs, error) &&
              model_round_run_on(round, &inputs, study->subject, study->recording, error);
    inputs_free(&inputs);
    return ok;
}

// A program that places its own memory at random has its outputs elsewhere in a launch. Those of a
// restart take their place if the launch holds the same numbers. Otherwise the round stays as it
// is.
static bool follow_moved_outputs(ModelRound *round, bool *have_moved, Error *error) {
    const Recording *recording = round->study->recording;
    ModelRound restart = {0}, launch = {.study = round->study};
    bool ok = model_round_run(&restart, round->study, error);
    bool differs = round->was_lost;
    for (size_t i = 0; ok && i < recording->graph.outputs.count; i++)
        differs |= memcmp(restart.theirs[i].numbers, round->theirs[i].numbers,
                          round->theirs[i].size * type_size(round->theirs[i].type)) != 0;
    launch.sought = restart.theirs;
    differs &= ok && !restart.was_lost;
    ok = ok && (!differs || model_round_run(&launch, round->study, error));
    *have_moved = ok && differs && !launch.was_lost;
    if (*have_moved) {
        restart.theirs = round->theirs;
        round->theirs = launch.sought;
        round->was_lost = false;
    }
    model_round_free(&restart, &recording->graph);
    model_round_free(&launch, &recording->graph);
    return ok;
}

bool model_round_evaluate(ModelRound *round, const Study *study, Evaluator *evaluator,
                          Precision precision, Error *error) {
    const ValueList *outputs = &study->recording->graph.outputs;
    size_t size = (size_t)recording_output_size(study->recording);
    double *numbers = round->ours[precision] = malloc((size + 1) * sizeof *numbers);
    return (numbers || error_no_memory(error)) && set_inputs(round, study, evaluator, error) &&
           evaluator_list(evaluator, outputs->items, outputs->count, precision, numbers, error);
}

static void note_sizes(double *sizes, size_t count, const ModelRound *round) {
    const double *ours = round->ours[PRECISION_OWN];
    for (size_t i = 0; ours && i < count; i++)
        sizes[i] = isfinite(ours[i]) ? fmax(sizes[i], fabs(ours[i])) : sizes[i];
}

static bool judge(ModelRound *round, const Study *study, Evaluator *evaluator, Comparison *result,
                  Error *error) {
    const Graph *graph = &study->recording->graph;
    *result = comparison_of_lost_run();
    allowance_free(&round->allowance);
    round->allowance = (Allowance){.theirs = round->theirs,
                                   .count = graph->outputs.count,
                                   .ours = round->ours[PRECISION_OWN],
                                   .exact = round->ours[PRECISION_FLOAT64],
                                   .sizes = round->sizes};
    return round->was_lost || (set_inputs(round, study, evaluator, error) &&
                               allowance_judge(&round->allowance, graph, evaluator,
                                               SCALES[round->number] == 0, result, error));
}

bool model_rounds_judge(ModelRound *rounds, int count, const Study *study, Evaluator *evaluator,
                        Comparison *worst, Error *error) {
    size_t size = (size_t)recording_output_size(study->recording);
    for (ModelRound *round = rounds; round < rounds + count && !comparison_failed(worst); round++) {
        if (!(round->sizes = array_new(double, size)))
            return error_no_memory(error);
        for (int i = 0; i < count; i++)
            if (i < MODEL_ROUNDS_ALWAYS || &rounds[i] == round)
                note_sizes(round->sizes, size, &rounds[i]);
        Comparison result;
        bool have_moved = false;
        bool may_move =
            round == rounds && round->study && round->study->recording->output_runs.count == 0;
        // An output whose address is not mapped in the launch would go unseen, and so pass.
        for (size_t i = 0;
             may_move && !rounds[1].was_lost && i < study->recording->graph.outputs.count; i++)
            round->was_lost |= memcmp(round->theirs[i].is_seen, rounds[1].theirs[i].is_seen,
                                      round->theirs[i].size) != 0;
        if (!judge(round, study, evaluator, &result, error) ||
            (may_move && comparison_failed(&result) &&
             !follow_moved_outputs(round, &have_moved, error)) ||
            (have_moved && !judge(round, study, evaluator, &result, error)))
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
