#include "discover/benchmark.h"

#include "support/bits.h"
#include "support/deadline.h"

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
bool benchmark_is_short(const Subject *subject, const Recording *recording) {
    Milestone end = recording->milestone;
    Run run;
    Stop stop;
    Error ignored = {0};
    bool exits =
        run_start(&run, subject, NULL, &ignored) && end.address != 0 &&
        target_run_to(run.thread, end.address,
                      end.first + end.every * affordable_inferences(recording), &stop, &ignored) &&
        stop.kind == STOP_EXITED;
    run_end(&run);
    return exits;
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
        copy->bytes.items[i] =
            file->bytes.items[i < file->header ? i
                                               : file->header + (i - file->header) %
                                                                    (rest->offset - file->header)];
    for (size_t i = 0; i < subject->input_count; i++)
        subject->inputs[i].file = subject->inputs[i].file == file ? copy : subject->inputs[i].file;
    subject->standard_input = subject->standard_input == file ? copy : subject->standard_input;
    return true;
}

bool benchmark_add_tail(Subject subject, RecordOptions options, Recording *recording,
                        Error *error) {
    DataFile copy = {0};
    if (subject_may_read_frames(&subject)) {
        // One that shows each frame's result has done so in the recording.
        const Input *rest = &subject.inputs[subject.input_count - 1];
        if (recording->output_runs.count > 0 || recording->branches.count > 0 || !rest->is_spare ||
            rest->size % (rest->offset - rest->file->header) != 0)
            return true;
        if (!repeat_first_frame(&subject, &copy))
            return error_no_memory(error);
    }
    options.benchmark_regions = recording->model_regions;
    options.review_region = NULL;
    options.probe.dump = NULL;
    Recording whole = {0};
    Error problem = {0};
    bool ok = (region_tactics_of(recording, NULL, 0, &options.region_tactics) ||
               error_no_memory(&problem)) &&
              record(&subject, &options, &whole, &problem);
    if (ok && whole.tail_start > 0 && whole.ending != ENDING_REPEAT) {
        ok = adopt_tail(recording, &whole) || error_no_memory(error);
    } else if (ok || problem.kind == ERROR_PROGRAM || deadline_excuses(&problem)) {
        // Rows that it decodes one by one are frames too, which need not give the same bits.
        bool shows_each_row = subject.start.anchor && (recording->output_runs.count > 0 ||
                                                       recording->printing.formatted_count > 0);
        ok = shows_each_row ||
             recording_add_branch(recording, recording->networks.items[0].code,
                                  recording->model_regions - 1,
                                  "loop of inferences whose end could not be followed") ||
             error_no_memory(error);
    } else {
        (void)error_set(error, problem.kind, "%s", problem.message);
    }
    recording_free(&whole);
    map_free(&options.region_tactics);
    free(copy.bytes.items);
    return ok;
}
