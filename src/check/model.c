// The check of the whole model: fresh input files in, the program's own outputs out.
#include <math.h>

#include "check/cells.h"
#include "check/inputs.h"
#include "process/sinks.h"

// See start_fresh_run.
static const float SCALES[] = {0, 1, 16};

static bool has_written_outputs(const Run *run, const Recording *recording) {
    for (size_t i = 0; i < recording->output_runs.count; i++) {
        const OutputRun *piece = &recording->output_runs.items[i];
        float last;
        if (!sinks_read(tracee_sinks(run->tracee), piece->sink,
                        piece->offset + 4 * (piece->count - 1), &last, sizeof last))
            return false;
    }
    return true;
}

// These return false, with no error, if the program does not produce its outputs.
static bool read_written_outputs(Run *run, const Recording *recording, Observed *outputs,
                                 Error *error) {
    Stop stop;
    do {
        if (!tracee_run(run->tracee, &stop, error))
            return false;
    } while (stop.kind != STOP_EXITED &&
             (recording->ending == ENDING_EXIT || !has_written_outputs(run, recording)));
    const OutputRun *piece = recording->output_runs.items;
    uint64_t used = 0; // of that piece
    for (size_t i = 0; i < recording->graph.outputs.count; i++) {
        uint64_t size =
            (uint64_t)shape_size(&graph_value(&recording->graph, outputs[i].value)->shape);
        for (uint64_t done = 0, count; done < size; done += count, used += count) {
            if (used == piece->count) {
                piece++;
                used = 0;
            }
            count = piece->count - used < size - done ? piece->count - used : size - done;
            if (!sinks_read(tracee_sinks(run->tracee), piece->sink, piece->offset + 4 * used,
                            outputs[i].numbers + done, 4 * count))
                return false;
        }
        free(outputs[i].is_seen);
        outputs[i].is_seen = NULL;
    }
    return true;
}

static bool read_output_buffers(const Run *run, const Recording *recording, size_t region,
                                const Observed *outputs) {
    for (size_t i = 0; i < recording->output_buffers.count; i++) {
        const OutputBuffer *buffer = &recording->output_buffers.items[i];
        const Observed *output = &outputs[buffer->output];
        if (buffer->region != region)
            continue;
        if (!tracee_read(run->thread, buffer->cells.place, output->numbers,
                         buffer->cells.count * sizeof(float)))
            return false;
        for (uint32_t k = 0; output->is_seen && k < buffer->cells.count; k++)
            output->is_seen[k] = true;
    }
    return true;
}

static bool read_outputs_in_memory(Run *run, const Recording *recording, const Observed *outputs,
                                   Error *error) {
    Observed *by_tensor = calloc(recording->tensors.all.count, sizeof *by_tensor);
    if (!by_tensor)
        return error_no_memory(error);
    for (size_t t = 0; t < recording->tensors.all.count; t++)
        for (size_t i = 0; i < recording->graph.outputs.count; i++)
            if (graph_representative(&recording->graph, recording->tensors.all.items[t].value) ==
                outputs[i].value)
                by_tensor[t] = outputs[i];
    bool ok = true;
    for (size_t i = 0; ok && i < recording->model_regions; i++)
        ok = cells_run_to(run, &recording->regions.items[i], error) &&
             cells_read(run, recording, &recording->regions.items[i], by_tensor, error) &&
             read_output_buffers(run, recording, i, outputs);
    free(by_tensor);
    return ok;
}

static bool compare_outputs(Run *run, const Recording *recording, Evaluator *evaluator,
                            bool is_strict, Comparison *worst, Error *error) {
    const Graph *graph = &recording->graph;
    Observed *outputs = calloc(graph->outputs.count + 1, sizeof *outputs);
    bool ok = outputs || error_no_memory(error);
    for (size_t i = 0; ok && i < graph->outputs.count; i++) {
        ValueId id = graph->outputs.items[i];
        ok = observed_allocate(&outputs[i], id, (size_t)shape_size(&graph_value(graph, id)->shape),
                               error);
    }
    Error problem = {0};
    if (ok && !(recording->output_runs.count > 0
                    ? read_written_outputs(run, recording, outputs, &problem)
                    : read_outputs_in_memory(run, recording, outputs, &problem)))
        *worst = (Comparison){.was_made = true, .error = INFINITY, .noise = NAN};
    else
        ok = ok && compare_values(evaluator, graph, outputs, graph->outputs.count, is_strict, true,
                                  worst, error);
    for (size_t i = 0; outputs && i < graph->outputs.count; i++)
        observed_free(&outputs[i]);
    free(outputs);
    return ok;
}

bool check_model(const Subject *subject, const Recording *recording, Checks *checks, Error *error) {
    const Graph *graph = &recording->graph;
    Evaluator *evaluator = evaluator_new(graph, error);
    Random random = {1ULL << 40};
    checks->model = (Comparison){0};
    checks->model_inputs = 0;
    bool ok = evaluator;
    for (size_t round = 0; ok && round < COUNT_OF(SCALES); round++) {
        Run run;
        ok = start_fresh_run(&run, subject, graph, evaluator, &random, SCALES[round], error);
        bool is_whole = ok;
        for (size_t i = 0; is_whole && i < graph->outputs.count; i++)
            is_whole = evaluator_can_get(evaluator, graph->outputs.items[i]);
        if (is_whole)
            ok = compare_outputs(&run, recording, evaluator, SCALES[round] == 0, &checks->model,
                                 error);
        checks->model_inputs += is_whole;
        run_end(&run);
        if (!is_whole)
            break;
    }
    evaluator_free(evaluator);
    return ok;
}
