// Takes back the latest region: to run it again with another tactic, or because time has run out.
#include <sys/syscall.h>

#include "expr/constant_log.h"
#include "record/recorder.h"
#include "shadow/bypass.h"

void recorder_mark_region(Recorder *recorder) {
    const Recording *recording = recorder->recording;
    recorder->mark = (RegionMark){recording->graph.nodes.count,
                                  recording->graph.values.count,
                                  recording->regions.count,
                                  recording->branches.count,
                                  recording->tensors,
                                  recorder->mark.machine,
                                  false};
    if (recorder->options->review_region)
        machine_checkpoint(recorder->session.machine, &recorder->mark.machine);
}

void recorder_drop_region(Recorder *recorder) {
    const RegionMark *mark = &recorder->mark;
    Recording *recording = recorder->recording;
    Graph *graph = &recording->graph;
    for (; graph->nodes.count > mark->nodes; graph->nodes.count--)
        list_free(&list_last(&graph->nodes)->inputs);
    for (; graph->values.count > mark->values; graph->values.count--)
        free(list_last(&graph->values)->data);
    for (; recording->regions.count > mark->regions; recording->regions.count--)
        region_free(list_last(&recording->regions));
    recording->branches.count = mark->branches;
    tensors_truncate(&recording->tensors, &mark->tensors);
}

// The heap may grow, since brk takes the new end and not an amount.
void recorder_note_syscall(Recorder *recorder) {
    const Pause *pause = &recorder->session.pause;
    recorder->mark.has_called_kernel |=
        (pause->happened & (HAPPENED_EXIT | HAPPENED_WAIT)) ||
        ((pause->happened & HAPPENED_SYSCALL) && pause->syscall.number != SYS_brk);
}

// Code that is no longer new causes no pause. An alarm does, but holds up the other threads.
static bool needs_alarm(const Pause *end) {
    return !(end->happened & (HAPPENED_CALL | HAPPENED_RETURN));
}

bool recorder_can_rerun(const Recorder *recorder) {
    const Session *session = &recorder->session;
    const Argument *printed = list_last_or_null(&recorder->arguments);
    return !recorder->mark.has_called_kernel &&
           list_last(&recorder->recording->regions)->end_address &&
           !(printed && (size_t)printed->region == recorder->mark.regions) &&
           (!needs_alarm(&session->pause) || machine_thread_count(session->machine) == 1) &&
           machine_can_rewind(session->machine, recorder->mark.machine);
}

// The program does the same again, so what has been noted of its calls, its copies and its
// repetitions stands, and only the formulas are new.
bool recorder_rerun(Recorder *recorder, Error *error) {
    Session *session = &recorder->session;
    const Pause *pause = &session->pause;
    Pause end = *pause;
    size_t frames = session->stack.frames.count;
    machine_rewind(session->machine, recorder->mark.machine);
    recorder_drop_region(recorder);
    recorder->first_element = tensors_next_element(&recorder->recording->tensors);
    recorder->activity = (Activity){0};
    do {
        machine_set_alarm(session->machine, 0, needs_alarm(&end) ? end.address : 0);
        if (!session_next(session, error))
            return false;
        activity_add(&recorder->activity, &session->activity);
        recorder_note_syscall(recorder);
        if (recorder->mark.has_called_kernel)
            return error_set(error, ERROR_DIVERGED, "a call has ended elsewhere when run again");
    } while (pause->thread != end.thread || pause->address != end.address ||
             pause->total_hits != end.total_hits || pause->happened == HAPPENED_TICK);
    machine_set_alarm(session->machine, 0, 0);
    machine_take_lowest_move(session->machine);
    while (constant_log_next(session->formula, &recorder->watch.next_constant, &(Expr){0}))
        continue;
    session->pause = end;
    session->stack.frames.count = frames;
    return true;
}
