#include "discover/warm_up.h"

#include "support/bits.h"

// So many inferences are always followed, and more of them while they stay this small in all.
enum { FEW_INFERENCES = 4, SMALL_WORK = 1 << 23, SMALL_REGIONS = 6000 };

static uint64_t affordable_inferences(const Recording *recording) {
    if (recording_has_probed(recording))
        return FEW_INFERENCES;
    return (uint64_t)max_of(FEW_INFERENCES,
                            min_of(SMALL_WORK / (int64_t)(recording->work + 1),
                                   SMALL_REGIONS / (int64_t)(recording->regions.count + 1)));
}

// Counts in a native run how often the program begins an inference.
static bool exits_soon(const Attempt *attempt) {
    const Recording *recording = &attempt->recording;
    Milestone end = recording->milestone;
    Run run;
    Stop stop;
    Error ignored = {0};
    bool exits =
        run_start(&run, &attempt->subject, NULL, &ignored) && end.address != 0 &&
        target_run_to(run.thread, end.address,
                      end.first + end.every * affordable_inferences(recording), &stop, &ignored) &&
        stop.kind == STOP_EXITED;
    run_end(&run);
    return exits;
}

// Printing or picking between the inferences would count as part of the model.
static bool shows_results_early(const Recording *recording) {
    for (size_t i = 0; i < recording->branches.count; i++) {
        const Branch *branch = &recording->branches.items[i];
        if (!branch->is_outside_model &&
            (branch->is_formatting || branch->code.is_system_library ||
             (size_t)branch->region < recording->networks.items[0].last_region))
            return true;
    }
    return false;
}

// A program that shows every result has more outputs then, and the first of them is the model.
// What cannot be lifted after the last layer is the user's to know, but a layer must not be lost.
static bool is_same_model(const Attempt *first, const Attempt *whole) {
    const Recording *recording = &whole->recording;
    if (whole->finding == FOUND_NOTHING || recording->ending != ENDING_EXIT ||
        recording->has_other_layers || shows_results_early(recording))
        return false;
    if (whole->finding == FOUND_PART)
        return first->finding == FOUND_WHOLE && whole->unfitted_results == 0;
    return first->recording.has_later_layers || first->finding == FOUND_PART ||
           attempt_output_size(whole) == attempt_output_size(first);
}

static bool follow_to_exit(Attempt *best, Networks *networks, Error *error) {
    Subject subject = best->subject;
    subject.is_followed_to_exit = true;
    Attempt whole = {0};
    Error problem = {0};
    bool ok = attempt_record_as_divided(&subject, best->options, &whole, &problem);
    if (ok && is_same_model(best, &whole)) {
        networks->items[0] = whole.recording.networks.items[0];
        attempt_replace(best, &whole);
    }
    recording_free(&whole.recording);
    // It may pass a limit on the way, such as that on calls. The first inference still stands.
    return ok || problem.kind == ERROR_PROGRAM ||
           error_set(error, problem.kind, "%s", problem.message);
}

// The model stays that of the first inference, and gets the branches that follow the last.
static bool adopt_tail(Recording *recording, const Recording *whole) {
    for (size_t i = 0; i < whole->branches.count; i++) {
        Branch branch = whole->branches.items[i];
        if ((size_t)branch.region < whole->tail_start)
            continue;
        branch.region = (int)recording->regions.count - 1;
        if (!list_push(&recording->branches, branch))
            return false;
    }
    recording->printing = whole->printing;
    return true;
}

// Makes the later frames copies of the first, so that the last gives the same results.
static bool repeat_first_frame(Subject *subject, DataFile *copy) {
    const Input *rest = &subject->inputs[subject->input_count - 1];
    const DataFile *file = rest->file;
    *copy = *file;
    if (!(copy->bytes.items = malloc(file->bytes.count)))
        return false;
    for (size_t i = 0; i < file->bytes.count; i++)
        copy->bytes.items[i] = file->bytes.items[i % rest->offset];
    for (size_t i = 0; i < subject->input_count; i++)
        subject->inputs[i].file = subject->inputs[i].file == file ? copy : subject->inputs[i].file;
    subject->standard_input = subject->standard_input == file ? copy : subject->standard_input;
    return true;
}

static bool follow_from_last_inference(Attempt *best, Error *error) {
    Recording *recording = &best->recording;
    Subject subject = best->subject;
    DataFile copy = {0};
    if (subject_may_read_frames(&subject)) {
        // One that shows each frame's result has done so in the recording.
        const Input *rest = &subject.inputs[subject.input_count - 1];
        if (recording->output_runs.count > 0 || recording->branches.count > 0 || !rest->is_spare ||
            rest->size % rest->offset != 0)
            return true;
        if (!repeat_first_frame(&subject, &copy))
            return error_no_memory(error);
    }
    RecordOptions options = best->options;
    options.benchmark_regions = recording->model_regions;
    options.on_region = NULL;
    options.probe.dump = NULL;
    Recording whole = {0};
    Error problem = {0};
    bool ok = record(&subject, &options, &whole, &problem);
    if (ok && whole.tail_start > 0 && whole.ending != ENDING_REPEAT) {
        ok = adopt_tail(recording, &whole) || error_no_memory(error);
    } else if (ok || problem.kind == ERROR_PROGRAM) {
        Branch branch = {recording->networks.items[0].code,
                         "loop of inferences whose end could not be followed",
                         .region = (int)recording->model_regions - 1};
        ok = list_push(&recording->branches, branch) || error_no_memory(error);
    } else {
        (void)error_set(error, problem.kind, "%s", problem.message);
    }
    recording_free(&whole);
    free(copy.bytes.items);
    return ok;
}

bool warm_up_follow(Attempt *best, Networks *networks, Error *error) {
    if (best->recording.ending != ENDING_REPEAT || best->subject.may_not_exit)
        return true;
    if (!subject_may_read_frames(&best->subject) &&
        (best->recording.has_later_layers || exits_soon(best)) &&
        !follow_to_exit(best, networks, error))
        return false;
    return best->recording.ending != ENDING_REPEAT || best->finding != FOUND_WHOLE ||
           best->recording.has_later_layers || follow_from_last_inference(best, error);
}
