#include "discover/split_inputs.h"

#include <string.h>
#include <sys/syscall.h>

#include "record/session.h"

static bool fill_with_shapes(const DataFile *file, uint64_t offset, const Shape *shapes,
                             size_t count, Input *inputs) {
    uint64_t end = file->size - (file->size - file->header) % 4;
    if (count == 0)
        return offset == end;
    for (uint64_t width = 4; width <= 8; width += 4) {
        *inputs =
            (Input){.file = file, .offset = offset, .size = width * (uint64_t)shape_size(shapes)};
        if (inputs->size <= end - offset && (width == 4 || input_may_be_int64(inputs)) &&
            fill_with_shapes(file, offset + inputs->size, shapes + 1, count - 1, inputs + 1))
            return true;
    }
    return false;
}

// False, with no change, unless there is one file and the shapes fill it.
static bool split_by_shapes(Subject *subject, const Shape *shapes, size_t count) {
    Input inputs[MAX_INPUTS];
    if (subject->input_count != 1 ||
        !fill_with_shapes(subject->inputs[0].file, subject->inputs[0].offset, shapes, count,
                          inputs))
        return false;
    memcpy(subject->inputs, inputs, count * sizeof *inputs);
    subject->input_count = count;
    return true;
}

enum { MAX_LOOKS = 4 * MAX_INPUTS, MAX_CONSTANT_WORK = 1 << 20 };

typedef struct {
    Session session;
    LIST(MemoryRange) stream_buffers;
    ElementRuns runs;
    // The element after each run, as it was whenever the outermost function that we have seen got
    // control back.
    LIST(Tag) call_ends;
    int outermost_depth, looks;
    bool has_news;
    int descriptor;  // of the latest read
    uint64_t unread; // bytes
} Tracer;

static bool note_read(Tracer *tracer, const Transfer *transfer) {
    if (!transfer->is_read || !run_input_file(&tracer->session.run, transfer->file))
        return true;
    tracer->descriptor = transfer->fd;
    tracer->has_news = true;
    for (int i = 0; i < transfer->piece_count; i++)
        tracer->unread -=
            transfer->pieces[i].size < tracer->unread ? transfer->pieces[i].size : tracer->unread;
    MemoryRange buffer = {transfer->pieces[0].address, transfer->requested};
    const MemoryRange *last = list_last_or_null(&tracer->stream_buffers);
    return !transfer_fills_stream_buffer(transfer) || (last && last->address == buffer.address) ||
           list_push(&tracer->stream_buffers, buffer);
}

static bool is_in_stream_buffer(const Tracer *tracer, const ElementRun *run) {
    FOR_EACH (const MemoryRange *, buffer, &tracer->stream_buffers)
        if (run->address >= buffer->address &&
            run->address + 4 * (uint64_t)run->count <= buffer->address + buffer->size)
            return true;
    return false;
}

static bool note_call_ends(Tracer *tracer, Error *error) {
    Session *session = &tracer->session;
    int depth = call_stack_depth(&session->stack);
    tracer->has_news |= session->activity.moves > 0;
    if (depth < tracer->outermost_depth) {
        tracer->outermost_depth = depth;
        tracer->call_ends.count = 0;
        tracer->looks = 0;
        tracer->has_news = true;
    }
    if (depth > tracer->outermost_depth || !tracer->has_news || ++tracer->looks > MAX_LOOKS)
        return true;
    tracer->has_news = false;
    bool ok = machine_find_element_runs(session->machine, &tracer->runs, error);
    for (size_t i = 0; ok && i < tracer->runs.count; i++) {
        const ElementRun *run = &tracer->runs.items[i];
        ok = is_in_stream_buffer(tracer, run) ||
             list_push(&tracer->call_ends, run->first + run->count) || error_no_memory(error);
    }
    tracer->runs.count = 0;
    return ok;
}

// Until the program has closed its input or begun to compute, after which copies are the model's.
static bool follow_reading(Tracer *tracer, Error *error) {
    Session *session = &tracer->session;
    const Pause *pause = &session->pause;
    bool ok = note_read(tracer, &session->run.first_read) || error_no_memory(error);
    bool closes = false;
    for (bool is_done = false; ok && !is_done;) {
        ok = session_next(session, error) && session_follow(session, error) &&
             (!session->has_transfer || note_read(tracer, &session->transfer) ||
              error_no_memory(error)) &&
             note_call_ends(tracer, error);
        closes = (pause->happened & HAPPENED_SYSCALL) && pause->syscall.number == SYS_close &&
                 (int)pause->syscall.arguments[0] == tracer->descriptor && tracer->unread == 0;
        is_done = closes || session->activity.sums > 0 || (pause->happened & HAPPENED_EXIT) ||
                  session->formula->static_work > MAX_CONSTANT_WORK;
    }
    if (!closes || tracer->looks > MAX_LOOKS)
        tracer->call_ends.count = 0;
    return ok && machine_find_element_runs(session->machine, &tracer->runs, error);
}

// In bytes; 0 if no run begins with the element.
static uint64_t longest_run_from(const Tracer *tracer, Tag first) {
    uint32_t longest = 0;
    FOR_EACH (const ElementRun *, run, &tracer->runs)
        if (run->first == first && run->count > longest && !is_in_stream_buffer(tracer, run))
            longest = run->count;
    return 4 * (uint64_t)longest;
}

// Returns how many parts there are. With more than `room`, they are rows of one tensor.
static size_t split_file(const Tracer *tracer, const Input *whole, Tag first, Input *parts,
                         size_t room) {
    size_t count = 0;
    uint64_t offset = 0;
    for (; offset < whole->size && count < room; offset += parts[count++].size) {
        uint64_t size = longest_run_from(tracer, first + (Tag)(offset / 4));
        parts[count] = (Input){whole->file, whole->offset + offset,
                               size ? size : whole->size - offset, size == 0 && offset > 0};
    }
    if (offset == whole->size)
        return count;
    parts[0] = *whole;
    return 1;
}

// Adds the parts into which calls divide the input. False if there are too many.
static bool split_by_calls(const Tracer *tracer, Input input, Tag first, Subject *finer) {
    while (input.size > 0 && finer->input_count < MAX_INPUTS) {
        Input *part = &finer->inputs[finer->input_count++];
        *part = input;
        for (size_t i = 0; i < tracer->call_ends.count; i++) {
            int64_t size = 4 * ((int64_t)tracer->call_ends.items[i] - first) -
                           (int64_t)(input.offset - input.file->header);
            part->size = size > 0 && (uint64_t)size < part->size ? (uint64_t)size : part->size;
        }
        input.offset += part->size;
        input.size -= part->size;
    }
    return input.size == 0;
}

static bool split_by_destination(Subject *subject, Subject *finer, Error *error) {
    Subject whole = *subject;
    Tracer tracer = {0};
    AUTO_FREE Modules modules = {0};
    Tag tags[MAX_INPUTS];
    if (!session_number_inputs(&whole, tags, error))
        return false;
    for (size_t i = 0; i < whole.input_count; i++)
        tracer.unread += whole.inputs[i].size;
    bool ok = session_start(&tracer.session, &whole, tags, &modules, error) &&
              follow_reading(&tracer, error);
    session_end(&tracer.session);
    *finer = whole;
    subject->input_count = finer->input_count = 0;
    bool fits = true;
    for (size_t i = 0; ok && i < whole.input_count; i++) {
        size_t room = MAX_INPUTS - subject->input_count - (whole.input_count - 1 - i);
        Input *parts = subject->inputs + subject->input_count;
        size_t count = split_file(&tracer, &whole.inputs[i], tags[i], parts, room);
        subject->input_count += count;
        for (size_t k = 0; k < count; k++)
            fits &= split_by_calls(&tracer, parts[k], tags[i], finer);
    }
    if (!fits)
        *finer = *subject;
    list_free(&tracer.stream_buffers);
    list_free(&tracer.call_ends);
    list_free(&tracer.runs);
    return ok;
}

static bool has_shape_for_each(const Subject *subject, size_t shapes) {
    return shapes == 0 || shapes == subject->input_count ||
           shapes == subject->input_count - subject->inputs[subject->input_count - 1].is_spare;
}

bool split_inputs(const Subject *whole, const RecordOptions *options, Divisions *divisions,
                  Error *error) {
    enum { BY_CALLS, BY_PLACES, UNDIVIDED, WAYS };
    Subject ways[WAYS] = {*whole, *whole, *whole};
    size_t shapes = options->interface ? 0 : options->shape_count;
    bool may_divide = !options->interface && !whole->inputs[0].file->address &&
                      (shapes < 2 || shapes != whole->input_count);
    *divisions = (Divisions){0};
    if (split_by_shapes(&ways[BY_PLACES], options->input_shapes, shapes))
        ways[BY_CALLS] = ways[UNDIVIDED] = ways[BY_PLACES];
    else if (may_divide && !split_by_destination(&ways[BY_PLACES], &ways[BY_CALLS], error))
        return false;
    for (int way = 0; way < WAYS; way++) {
        if (!has_shape_for_each(&ways[way], shapes) ||
            (way > 0 && ways[way].input_count == ways[way - 1].input_count) ||
            (way == UNDIVIDED && shapes > 0 && divisions->count > 0))
            continue;
        divisions->subjects[divisions->count++] = ways[way];
        divisions->ends_undivided = way == UNDIVIDED;
    }
    size_t count = ways[BY_CALLS].input_count;
    return divisions->count > 0 ||
           error_set(error, ERROR_INPUT, "%zu shape%s given for %zu input%s", shapes,
                     shapes == 1 ? " is" : "s are", count, count == 1 ? "" : "s");
}
