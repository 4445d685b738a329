#include "record/session.h"

#include <string.h>

#include "support/bits.h"

// Only whole words count.
static bool tag_piece(Session *session, size_t number, uint64_t offset, MemoryRange piece,
                      Error *error) {
    const Input *input = &session->subject->inputs[number];
    int64_t shift = (int64_t)offset - (int64_t)input->offset;
    int64_t begin = (max_of(shift, 0) + 3) / 4 * 4;
    int64_t end = min_of(shift + (int64_t)piece.size, (int64_t)input->size);
    MemoryRange range = {piece.address + (uint64_t)(begin - shift), (uint64_t)(end - begin)};
    return end <= begin || machine_tag_range(session->machine, range,
                                             session->input_tags[number] + (Tag)(begin / 4), error);
}

static bool tag_input(Session *session, const Transfer *transfer, Error *error) {
    const Subject *subject = session->subject;
    const DataFile *file = run_input_file(&session->run, transfer->file);
    uint64_t offset = transfer->offset;
    for (int i = 0; file && i < transfer->piece_count; offset += transfer->pieces[i++].size)
        for (size_t k = 0; k < subject->input_count; k++)
            if (subject->inputs[k].file == file &&
                !tag_piece(session, k, offset, transfer->pieces[i], error))
                return false;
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
    if (subject->may_not_exit)
        machine_refuse_waits(session->machine);
    session->formula = machine_formula(session->machine);
    return tag_input(session, &session->run.first_read, error);
}

bool session_next(Session *session, Error *error) {
    Pause *pause = &session->pause;
    if (pause->thread == session->run.thread && pause->happened != HAPPENED_TICK)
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
