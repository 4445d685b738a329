#include "check/next_state.h"

#include <string.h>

#include "check/allowance.h"
#include "check/transcript.h"
#include "support/bits.h"

// The first run begins with the program's own state, and is long. The others begin with fresh ones.
static const float SCALES[] = {1, 1, 16, 1e3F};
enum { MAX_FRAMES = 1024, MAX_WORK = 1 << 28, FEW_FRAMES = 3, KINDS_OF_FRAME = 7 };

typedef struct {
    const Study *study;
    Evaluator *evaluator;
    InputTensors inputs[KINDS_OF_FRAME];
    uint8_t order[MAX_FRAMES];
    size_t frames;
    bool keeps_own_state;
    size_t stray_frame; // the first whose state was not the model's, from 1; else 0
    size_t compared;    // frames
} Stepper;

// `ours` is the model's next state. It is replaced by the program's.
static bool compare_state(Stepper *stepper, Run *run, size_t number, void *ours, bool *is_equal,
                          Error *error) {
    const Subject *subject = stepper->study->subject;
    const Graph *graph = &stepper->study->recording->graph;
    const Input *input = &subject->inputs[subject->input_count - subject->state_count + number];
    ValueId id = graph->outputs.items[graph->outputs.count - subject->state_count + number];
    size_t size = (size_t)graph_size(graph, id);
    AUTO_FREE double *numbers = array_new(double, 2 * size);
    AUTO_FREE bool *is_seen = array_new(bool, size);
    if (!numbers || !is_seen)
        return error_no_memory(error);
    Observed theirs = {id, graph_type(graph, id), size, ours, memset(is_seen, true, size)};
    Allowance allowance = {&theirs, 1, .ours = numbers, .exact = numbers + size};
    Comparison result = {0};
    *is_equal = size * type_size(theirs.type) == input->size;
    bool ok =
        !*is_equal ||
        (run_transfer_buffer(run, input->file, ours, input->size, false, error) &&
         evaluator_list(stepper->evaluator, &id, 1, PRECISION_OWN, numbers, error) &&
         evaluator_list(stepper->evaluator, &id, 1, PRECISION_FLOAT64, numbers + size, error) &&
         allowance_judge(&allowance, graph, stepper->evaluator, false, &result, error));
    *is_equal &= !comparison_failed(&result);
    allowance_free(&allowance);
    return ok;
}

// An Intervention, which ends the run.
static bool step_through_frames(void *context, Run *run, Error *error) {
    Stepper *stepper = context;
    const Subject *subject = stepper->study->subject;
    size_t first = subject->input_count - subject->state_count;
    void **states = stepper->inputs[0].numbers + first;
    bool ok = run_to_frame_start(run, subject, true, error);
    for (size_t i = 0; ok && i < subject->state_count; i++)
        ok = run_transfer_buffer(run, subject->inputs[first + i].file, states[i],
                                 subject->inputs[first + i].size, !stepper->keeps_own_state, error);
    for (size_t frame = 0; ok && !stepper->stray_frame && frame + 1 < stepper->frames; frame++) {
        InputTensors now = stepper->inputs[stepper->order[frame]];
        memcpy(now.numbers + first, states, subject->state_count * sizeof *states);
        ok = inputs_give(&now, &stepper->study->recording->graph, stepper->evaluator, error) &&
             run_to_frame_start(run, subject, false, error);
        stepper->compared += ok;
        for (size_t i = 0; ok && i < subject->state_count; i++) {
            bool is_equal;
            ok = compare_state(stepper, run, i, states[i], &is_equal, error);
            stepper->stray_frame = ok && !is_equal ? frame + 1 : stepper->stray_frame;
        }
    }
    return false;
}

static bool run_frames(Stepper *stepper, size_t number, Error *error) {
    const Study *study = stepper->study;
    Random random = random_stream(50 + (unsigned)number);
    bool ok = true;
    for (int kind = 0; ok && kind < KINDS_OF_FRAME; kind++)
        ok = inputs_draw(&stepper->inputs[kind], study->subject, &study->recording->graph, &random,
                         SCALES[number], error);
    for (size_t frame = 0; frame < stepper->frames; frame++)
        stepper->order[frame] = (uint8_t)random_integer(&random, 0, KINDS_OF_FRAME - 1);
    Script script = {stepper->inputs, stepper->order, stepper->frames,
                     .intervention = {step_through_frames, stepper}, .lets_state_run = true};
    Transcript transcript = {0};
    ok = ok && transcript_take(&transcript, study, &script, error);
    transcript_free(&transcript);
    for (int kind = 0; kind < KINDS_OF_FRAME; kind++)
        inputs_free(&stepper->inputs[kind]);
    return ok;
}

bool next_state_check(const Study *study, Checks *checks, Error *error) {
    const Subject *subject = study->subject;
    const Recording *recording = study->recording;
    Stepper stepper = {study, .evaluator = evaluator_new(&recording->graph, error)};
    int64_t own = (int64_t)frame_layout(subject, &recording->graph, subject->inputs[0].file).count;
    int64_t affordable = min_of(MAX_WORK / (int64_t)(recording->work + 1), MAX_FRAMES);
    bool ok = stepper.evaluator, has_run = true;
    for (size_t i = 0; ok && has_run && !stepper.stray_frame && i < COUNT_OF(SCALES); i++) {
        stepper.keeps_own_state = i == 0;
        stepper.compared = 0;
        stepper.frames = (size_t)max_of(i == 0 ? affordable : 0, FEW_FRAMES);
        ok = run_frames(&stepper, i, error);
        // It may take only files of the sample's length.
        stepper.frames = (size_t)min_of(own, MAX_FRAMES);
        ok = ok && (stepper.compared > 0 || run_frames(&stepper, i, error));
        has_run = stepper.compared > 0;
    }
    evaluator_free(stepper.evaluator);
    CodeAddress code = subject->inputs[subject->input_count - 1].file->start.code;
    int region = (int)recording->model_regions - 1;
    return ok &&
           ((has_run && !stepper.stray_frame) ||
            (has_run ? problems_add(&checks->outside, PROBLEM_STATE, region, code,
                                    "the state that frame %zu leaves is not the model's",
                                    stepper.stray_frame)
                     : problems_add(&checks->outside, PROBLEM_STATE, region, code,
                                    "on fresh frames the program did not come to the second")) ||
            error_no_memory(error));
}
