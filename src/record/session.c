#include "record/session.h"

#include <string.h>

#include "expr/carry.h"
#include "lift/bit_functions.h"
#include "shadow/history.h"
#include "support/bits.h"

size_t input_spare_bytes(const Input *input) {
    uint64_t rest = input->file->size - input->offset - input->size / 4 * 4;
    return rest < 4 ? rest : 0;
}

// `piece` holds the file's bytes from `offset` on.
static bool tag_piece(Session *session, size_t number, uint64_t offset, MemoryRange piece,
                      Error *error) {
    const Input *input = &session->subject->inputs[number];
    int64_t shift = (int64_t)offset - (int64_t)input->offset;
    int64_t begin = max_of(shift, 0);
    int64_t end = min_of(shift + (int64_t)piece.size,
                         (int64_t)(input->size / 4 * 4 + input_spare_bytes(input)));
    MemoryRange range = {piece.address + (uint64_t)(begin - shift), (uint64_t)(end - begin)};
    InputBytes bytes = {session->input_tags[number], input->size / 4, (uint64_t)begin};
    return end <= begin || machine_tag_input(session->machine, range, bytes, error);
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

static bool tag_padded_buffer(Session *session, size_t number, Error *error) {
    const DataFile *buffer = session->subject->inputs[number].file;
    bool ok = true;
    for (uint64_t pixel = 0; ok && pixel < buffer->size / 3; pixel++)
        ok = tag_piece(session, number, 3 * pixel, (MemoryRange){buffer->address + 4 * pixel, 3},
                       error);
    return ok;
}

// `hits` are those of the buffer's start since it was first there.
static bool tag_buffer(Session *session, size_t number, uint64_t hits, Error *error) {
    const DataFile *buffer = session->subject->inputs[number].file;
    uint64_t offset = 0;
    FOR_EACH (const Delivery *, piece, &buffer->deliveries) {
        // A native run is at the last delivery when it begins to count.
        if (piece->hits == hits && piece == list_last(&buffer->deliveries))
            machine_restart_hits(session->machine);
        if (piece->hits == hits)
            return tag_piece(session, number, offset, piece->range, error);
        offset += piece->range.size;
    }
    if (hits > 0)
        return true;
    return buffer->is_padded
               ? tag_padded_buffer(session, number, error)
               : tag_piece(session, number, 0, (MemoryRange){buffer->address, buffer->size}, error);
}

static bool tag_buffers(Session *session, bool has_just_started, Error *error) {
    const Pause *pause = &session->pause;
    for (size_t i = 0; i < session->subject->input_count; i++) {
        const DataFile *buffer = session->subject->inputs[i].file;
        uint64_t first = session->starts_early ? buffer->start.hits : 0;
        if (!buffer->address || buffer->is_state ||
            (!has_just_started &&
             (pause->thread != session->run.thread || pause->happened == HAPPENED_TICK ||
              pause->address != buffer->start.address || pause->total_hits < first ||
              pause->total_hits == 0)))
            continue;
        session->has_tagged_buffer = true;
        if (!tag_buffer(session, i, has_just_started ? 0 : pause->total_hits - first, error))
            return false;
    }
    return true;
}

// A program that is followed through several frames gets the same state for each, as in the checks.
static bool tag_state(Session *session, Error *error) {
    const Subject *subject = session->subject;
    if (subject->state_count == 0 || !(session->pause.happened & HAPPENED_MARK))
        return true;
    // A native run is at the first frame when it begins to count.
    if (session->frames++ == 0)
        machine_restart_hits(session->machine);
    session->is_past_first_frame = session->frames > 1 && !subject->is_followed_to_exit;
    bool ok = true;
    for (size_t i = subject->input_count - subject->state_count;
         ok && !session->is_past_first_frame && i < subject->input_count; i++)
        ok = tag_buffer(session, i, 0, error);
    return ok;
}

// At the moment of the last, no region can end either.
bool session_awaits_input(const Session *session) {
    const DataFile *buffer = session->subject->inputs[0].file;
    const Pause *pause = &session->pause;
    if (session->subject->state_count > 0)
        return session->frames <= ((pause->happened & HAPPENED_MARK) != 0);
    return buffer->deliveries.count > 0 &&
           machine_total_hits(session->machine, buffer->start.address) <
               list_last(&buffer->deliveries)->hits + (pause->address == buffer->start.address);
}

static bool take_over(Session *session, const Tag *input_tags, Modules *modules, Error *error) {
    memcpy(session->input_tags, input_tags, session->subject->input_count * sizeof *input_tags);
    session->machine = machine_new(session->run.target, session->run.thread, modules, error);
    if (!session->machine)
        return false;
    if (session->subject->may_not_exit)
        machine_refuse_waits(session->machine);
    if (session->subject->is_interpreter)
        machine_ignore_status(session->machine);
    if (session->subject->state_count > 0)
        machine_mark(session->machine, subject_frame_start(session->subject)->address);
    session->formula = machine_formula(session->machine);
    session->formula->namer = bit_functions_name;
    for (size_t i = 0; i < session->subject->input_count; i++)
        carry_note_tensor(session->formula, input_tags[i],
                          input_tags[i] % TAG_BLOCK + session->subject->inputs[i].size / 4,
                          IS_INPUT_WORDS);
    return true;
}

bool session_start(Session *session, const Subject *subject, const Tag *input_tags,
                   Modules *modules, Error *error) {
    *session = (Session){.subject = subject, .previous_address = subject->start.address};
    return run_start_and_keep(&session->run, subject, error) &&
           take_over(session, input_tags, modules, error) &&
           tag_input(session, &session->run.first_read, error) && tag_buffers(session, true, error);
}

bool session_start_early(Session *session, const Subject *subject, const DataFile *anchor,
                         const Tag *input_tags, Modules *modules, Error *error) {
    *session = (Session){.subject = subject, .starts_early = true, .has_transfer = anchor};
    if (!run_start_early(&session->run, subject, anchor, error))
        return false;
    session->transfer = session->run.first_read;
    return take_over(session, input_tags, modules, error) &&
           tag_input(session, &session->transfer, error);
}

bool session_number_inputs(const Subject *subject, Tag *tags, Error *error) {
    uint64_t next = FIRST_ELEMENT;
    for (size_t i = 0; i < subject->input_count; i++) {
        tags[i] = (Tag)next;
        next += subject->inputs[i].size / 4 + 1; // so that no run of elements spans two inputs
        if (next > FIRST_NODE)
            return error_set(error, ERROR_RESOURCE, "%s is too large to be an input",
                             subject->inputs[i].file->path);
    }
    return true;
}

bool session_next(Session *session, Error *error) {
    Pause *pause = &session->pause;
    if (pause->thread == session->run.thread && pause->happened != HAPPENED_TICK)
        session->previous_address = pause->address;
    Activity before = total_activity(session);
    if (!machine_run(session->machine, pause, error))
        return false;
    for (size_t i = 0; i < pause->idle_call_count; i++)
        if (!list_push(&session->stack.frames, pause->idle_calls[i]))
            return error_no_memory(error);
    Activity after = total_activity(session);
    session->activity = (Activity){after.dynamic - before.dynamic, after.sums - before.sums,
                                   after.constant - before.constant, after.moves - before.moves};
    if (session->subject->must_not_parse && after.sums == 0 &&
        machine_open_live_out(session->machine)->tainted_uses.count > 0)
        return error_set(error, ERROR_PARSED, "the program parses its input");
    session->has_transfer = (pause->happened & HAPPENED_SYSCALL) &&
                            transfer_describe(pause->thread, &pause->syscall, &session->transfer);
    return tag_buffers(session, false, error) && tag_state(session, error) &&
           (!session->has_transfer || !session->transfer.is_read ||
            tag_input(session, &session->transfer, error));
}

bool session_follow(Session *session, Error *error) {
    return call_stack_update(&session->stack, &session->pause) || error_no_memory(error);
}

void session_end(Session *session) {
    machine_free(session->machine);
    run_end(&session->run);
    list_free(&session->stack.frames);
}

bool session_start_numbered(Session *session, const Subject *subject, Modules *modules,
                            Error *error) {
    Tag tags[MAX_INPUTS] = {0};
    *session = (Session){.run.other_input = -1};
    return session_number_inputs(subject, tags, error) &&
           session_start(session, subject, tags, modules, error);
}
