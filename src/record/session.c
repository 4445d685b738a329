#include "record/session.h"

#include <string.h>

static bool tag_input(Session *session, const Transfer *transfer, Error *error) {
    int input = run_input_number(&session->run, transfer->file);
    uint64_t offset = transfer->offset;
    for (int i = 0; input >= 0 && i < transfer->piece_count; offset += transfer->pieces[i++].size) {
        // Only whole words count.
        uint64_t size = session->subject->inputs[input]->size;
        uint64_t end =
            offset + transfer->pieces[i].size < size ? offset + transfer->pieces[i].size : size;
        uint64_t skip = (4 - offset % 4) % 4;
        MemoryRange range = {transfer->pieces[i].address + skip,
                             end > offset + skip ? end - offset - skip : 0};
        if (!machine_tag_range(session->machine, range,
                               session->input_tags[input] + (Tag)((offset + skip) / 4), error))
            return false;
    }
    return true;
}

static Activity total_activity(const Session *session) {
    const Formula *formula = session->formula;
    return (Activity){formula->dynamic_work, formula->sum_work, formula->static_work,
                      machine_moves(session->machine)};
}

bool session_start(Session *session, const Subject *subject, const Tag *input_tags,
                   Modules *modules, Error *error) {
    *session = (Session){.subject = subject};
    memcpy(session->input_tags, input_tags, subject->input_count * sizeof *input_tags);
    if (!run_start(&session->run, subject, NULL, error))
        return false;
    session->machine = machine_new(session->run.tracee, session->run.thread, modules, error);
    if (!session->machine)
        return false;
    session->formula = machine_formula(session->machine);
    return tag_input(session, &session->run.first_read, error);
}

bool session_next(Session *session, Error *error) {
    Pause *pause = &session->pause;
    if (pause->thread == session->run.thread)
        session->previous_address = pause->address;
    Activity before = total_activity(session);
    if (!machine_run(session->machine, pause, error))
        return false;
    Activity after = total_activity(session);
    session->activity = (Activity){after.dynamic - before.dynamic, after.sums - before.sums,
                                   after.constant - before.constant, after.moves - before.moves};
    session->has_transfer = (pause->happened & HAPPENED_SYSCALL) &&
                            transfer_describe(pause->thread, &pause->syscall, &session->transfer);
    return !session->has_transfer || !session->transfer.is_read ||
           tag_input(session, &session->transfer, error);
}

bool session_follow(Session *session, Error *error) {
    return call_stack_update(&session->stack, &session->pause) || error_no_memory(error);
}

void session_end(Session *session) {
    machine_free(session->machine);
    run_end(&session->run);
    list_free(&session->stack.frames);
}
