#include "record/split_inputs.h"

#include <string.h>
#include <sys/syscall.h>

#include "record/session.h"

bool input_may_be_int64(const Input *input) {
    for (uint64_t at = 0; at + 8 <= input->size; at += 8) {
        int64_t number;
        memcpy(&number, input->file->bytes.items + input->offset + at, sizeof number);
        if (number != (int32_t)number)
            return false;
    }
    return input->size % 8 == 0;
}

static bool fill_with_shapes(const DataFile *file, uint64_t offset, const Shape *shapes,
                             size_t count, Input *inputs) {
    uint64_t end = file->size / 4 * 4;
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

bool split_by_shapes(Subject *subject, const Shape *shapes, size_t count) {
    Input inputs[MAX_INPUTS];
    if (subject->input_count != 1 ||
        !fill_with_shapes(subject->inputs[0].file, 0, shapes, count, inputs))
        return false;
    memcpy(subject->inputs, inputs, count * sizeof *inputs);
    subject->input_count = count;
    return true;
}

// What the C and C++ libraries ask for when they fill a stream's buffer.
enum { STREAM_BUFFER = 4096, FILEBUF_BUFFER = 8191 };

typedef struct {
    Session session;
    LIST(MemoryRange) stream_buffers;
    ElementRuns runs;
    int descriptor;  // of the latest read
    uint64_t unread; // bytes
} Tracer;

static bool note_read(Tracer *tracer, const Transfer *transfer) {
    if (!transfer->is_read || !run_input_file(&tracer->session.run, transfer->file))
        return true;
    tracer->descriptor = transfer->fd;
    for (int i = 0; i < transfer->piece_count; i++)
        tracer->unread -=
            transfer->pieces[i].size < tracer->unread ? transfer->pieces[i].size : tracer->unread;
    MemoryRange buffer = {transfer->pieces[0].address, transfer->requested};
    const MemoryRange *last = list_last_or_null(&tracer->stream_buffers);
    return (buffer.size != STREAM_BUFFER && buffer.size != FILEBUF_BUFFER) ||
           (last && last->address == buffer.address) || list_push(&tracer->stream_buffers, buffer);
}

// Until the program has closed its input or begun to compute, after which copies are the model's.
static bool follow_reading(Tracer *tracer, Error *error) {
    Session *session = &tracer->session;
    const Pause *pause = &session->pause;
    bool ok = note_read(tracer, &session->run.first_read);
    for (bool is_done = false; ok && !is_done;) {
        if (!session_next(session, error))
            return false;
        ok = !session->has_transfer || note_read(tracer, &session->transfer);
        bool closes = (pause->happened & HAPPENED_SYSCALL) && pause->syscall.number == SYS_close &&
                      (int)pause->syscall.arguments[0] == tracer->descriptor;
        is_done = (closes && tracer->unread == 0) || session->activity.sums > 0 ||
                  (pause->happened & HAPPENED_EXIT);
    }
    return ok ? machine_find_element_runs(session->machine, &tracer->runs, error)
              : error_no_memory(error);
}

static bool is_in_stream_buffer(const Tracer *tracer, const ElementRun *run) {
    for (size_t i = 0; i < tracer->stream_buffers.count; i++) {
        MemoryRange buffer = tracer->stream_buffers.items[i];
        if (run->address >= buffer.address &&
            run->address + 4 * (uint64_t)run->count <= buffer.address + buffer.size)
            return true;
    }
    return false;
}

// In bytes; 0 if no run begins with the element.
static uint64_t longest_run_from(const Tracer *tracer, Tag first) {
    uint32_t longest = 0;
    for (size_t i = 0; i < tracer->runs.count; i++) {
        const ElementRun *run = &tracer->runs.items[i];
        if (run->first == first && run->count > longest && !is_in_stream_buffer(tracer, run))
            longest = run->count;
    }
    return 4 * (uint64_t)longest;
}

// Returns how many parts there are. With more than `room`, they are rows of one tensor.
static size_t split_file(const Tracer *tracer, const Input *whole, Tag first, Input *parts,
                         size_t room) {
    size_t count = 0;
    uint64_t offset = 0;
    for (; offset < whole->size && count < room; offset += parts[count++].size) {
        uint64_t size = longest_run_from(tracer, first + (Tag)(offset / 4));
        parts[count] = (Input){whole->file, offset, size ? size : whole->size - offset,
                               size == 0 && offset > 0};
    }
    if (offset == whole->size)
        return count;
    parts[0] = *whole;
    return 1;
}

bool split_by_destination(Subject *subject, Error *error) {
    Subject whole = *subject;
    Tracer tracer = {0};
    Modules modules = {0};
    Tag tags[MAX_INPUTS];
    uint64_t next_tag = FIRST_ELEMENT;
    for (size_t i = 0; i < whole.input_count; i++) {
        tags[i] = (Tag)next_tag;
        next_tag += whole.inputs[i].size / 4 + 1; // so that no run spans two files
        tracer.unread += whole.inputs[i].size;
    }
    if (next_tag > FIRST_NODE)
        return true;
    bool ok = session_start(&tracer.session, &whole, tags, &modules, error) &&
              follow_reading(&tracer, error);
    session_end(&tracer.session);
    subject->input_count = 0;
    for (size_t i = 0; ok && i < whole.input_count; i++)
        subject->input_count +=
            split_file(&tracer, &whole.inputs[i], tags[i], subject->inputs + subject->input_count,
                       MAX_INPUTS - subject->input_count - (whole.input_count - 1 - i));
    list_free(&tracer.stream_buffers);
    list_free(&tracer.runs);
    list_free(&modules);
    return ok;
}
