#include "target/subject.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/map.h"

static bool write_all(int fd, uint64_t offset, const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t written =
            pwrite(fd, (const char *)bytes + done, size - done, (off_t)(offset + done));
        if (written <= 0)
            return false;
        done += (size_t)written;
    }
    return true;
}

static bool copy_to_memory(const Subject *subject, const DataFile *file, void *const *contents,
                           int *fd, FileId *id, Error *error) {
    struct stat status;
    *fd = memfd_create("input", MFD_CLOEXEC);
    bool ok = *fd >= 0 && write_all(*fd, 0, file->bytes.items, file->bytes.count) &&
              fstat(*fd, &status) == 0;
    for (size_t i = 0; ok && contents && i < subject->input_count; i++) {
        const Input *input = &subject->inputs[i];
        ok = input->file != file || write_all(*fd, input->offset, contents[i], input->size);
    }
    if (!ok)
        return error_set(error, ERROR_RESOURCE, "cannot copy %s: %s", file->path, strerror(errno));
    *id = (FileId){status.st_dev, status.st_ino};
    return true;
}

const DataFile *run_input_file(const Run *run, FileId copy) {
    int number = feed_find_copy(&run->feed, copy);
    return number < 0 ? NULL : run->files[number];
}

static bool add_substitute(Run *run, const Subject *subject, const DataFile *file,
                           void *const *contents, Error *error) {
    Feed *feed = &run->feed;
    run->files[feed->substitute_count] = file;
    Substitute *substitute = &run->substitutes[feed->substitute_count++];
    substitute->original = file->id;
    if (!copy_to_memory(subject, file, contents, &substitute->fd, &substitute->copy, error))
        return false;
    if (file == subject->standard_input)
        feed->standard_input = substitute->fd;
    return true;
}

static bool prepare_feed(Run *run, const Subject *subject, void *const *contents, Error *error) {
    *run = (Run){.snapshots = subject->program->conditions.snapshots, .other_input = -1};
    Feed *feed = &run->feed;
    *feed = (Feed){-1, run->substitutes, .kind = subject->run_kind};
    for (size_t i = 0; i < subject->input_count; i++) {
        const DataFile *file = subject->inputs[i].file;
        if (file->address || (i > 0 && file == subject->inputs[i - 1].file))
            continue;
        if (!add_substitute(run, subject, file, contents, error))
            return false;
    }
    if (subject->first_read && !add_substitute(run, subject, subject->first_read, NULL, error))
        return false;
    if (subject->decoded && !add_substitute(run, subject, subject->decoded, NULL, error))
        return false;
    if (!subject->standard_input || feed->standard_input >= 0)
        return true;
    bool ok = copy_to_memory(subject, subject->standard_input, NULL, &run->other_input,
                             &(FileId){0}, error);
    feed->standard_input = run->other_input;
    return ok;
}

// A snapshot serves the subjects that have its start and its files. The program may already have
// asked for the files' sizes.
static uint64_t key_of(const Subject *subject) {
    uint64_t key =
        hash_mix(hash_mix(subject->start.address, subject->start.hits), subject->image.inode);
    key = hash_mix(key, subject->start.anchor ? subject->start.anchor->id.inode : 0);
    key = hash_mix(key, subject->first_read ? subject->first_read->id.inode : 0);
    for (size_t i = 0; i < subject->input_count; i++) {
        const DataFile *file = subject->inputs[i].file;
        if (!file->address && (i == 0 || file != subject->inputs[i - 1].file))
            key = hash_mix(hash_mix(key, file->bytes.count),
                           hash_mix(file->id.device, file->id.inode));
    }
    return key;
}

static Snapshot *find_snapshot(const Subject *subject) {
    const Snapshots *snapshots = subject->program->conditions.snapshots;
    for (size_t i = 0; snapshots && i < COUNT_OF(snapshots->kept); i++)
        if (snapshots->kept[i].snapshot && snapshots->kept[i].key == key_of(subject))
            return snapshots->kept[i].snapshot;
    return NULL;
}

void snapshots_keep_only(Snapshots *snapshots, const Subject *subject) {
    for (size_t i = 0; i < COUNT_OF(snapshots->kept); i++) {
        if (!subject || snapshots->kept[i].key != key_of(subject)) {
            snapshot_free(snapshots->kept[i].snapshot);
            snapshots->kept[i].snapshot = NULL;
        }
    }
}

bool subject_restarts_faithfully(const Subject *subject) {
    return find_snapshot(subject) && !subject->program->conditions.snapshots->may_ask_for_avx512;
}

static bool launch(Run *run, const Program *program, Error *error) {
    if (!(run->target = target_start(program, &run->feed, error)))
        return false;
    run->thread = target_first_thread(run->target);
    if (run->snapshots)
        run->snapshots->launches++;
    return true;
}

static bool restart(Run *run, const Program *program, Snapshot *snapshot) {
    if (!(run->target = snapshot_restart(snapshot, &program->conditions, &run->feed)))
        return false;
    run->thread = target_first_thread(run->target);
    run->snapshots->restarts++;
    return true;
}

// The run goes on in a copy of itself, if it can be copied.
static bool keep_snapshot(Run *run, const Subject *subject) {
    Snapshot *snapshot = target_freeze(run->target);
    if (!snapshot)
        return true;
    bool slot = run->snapshots->kept[0].snapshot;
    snapshot_free(run->snapshots->kept[slot].snapshot);
    run->snapshots->kept[slot].key = key_of(subject);
    run->snapshots->kept[slot].snapshot = snapshot;
    run->feed.stops_before_input = false;
    return restart(run, subject->program, snapshot);
}

static bool run_to_first_read(Run *run, const Subject *subject, Error *error) {
    for (Stop stop; target_run(run->target, &stop, error);) {
        run->thread = stop.thread;
        if (stop.kind == STOP_EXITED)
            return error_set(error, ERROR_PROGRAM,
                             "the program did not read its input when run again");
        if (stop.kind == STOP_BEFORE_INPUT && !keep_snapshot(run, subject))
            return false;
        if (stop.kind == STOP_SYSCALL &&
            transfer_describe(stop.thread, &stop.syscall, &run->first_read) &&
            run->first_read.is_read && run_input_file(run, run->first_read.file))
            return true;
    }
    return false;
}

static bool run_to_image(Run *run, FileId image, Error *error) {
    for (Stop stop; !file_id_equal(target_image(run->thread, NULL), image);
         run->thread = stop.thread) {
        do {
            if (!target_run(run->target, &stop, error))
                return false;
            if (stop.kind == STOP_EXITED)
                return error_set(error, ERROR_PROGRAM,
                                 "the program started other programs when run again");
        } while (!target_has_executed(&stop));
    }
    return true;
}

static bool is_read_of(const Run *run, const Transfer *transfer, const DataFile *file) {
    const DataFile *copied = run_input_file(run, transfer->file);
    return transfer->is_read &&
           (file->is_standard_input
                ? transfer->fd == STDIN_FILENO
                : file_id_equal(copied ? copied->id : transfer->file, file->id));
}

static bool run_to_anchor(Run *run, const DataFile *anchor, Error *error) {
    for (Stop stop; anchor && target_run(run->target, &stop, error);) {
        run->thread = stop.thread;
        if (stop.kind == STOP_EXITED)
            return error_set(error, ERROR_PROGRAM, "the program did not read %s when run again",
                             anchor->path);
        if (stop.kind == STOP_SYSCALL &&
            transfer_describe(stop.thread, &stop.syscall, &run->first_read) &&
            is_read_of(run, &run->first_read, anchor))
            return true;
    }
    return !anchor;
}

static bool transfer_padded(Run *run, uint64_t address, uint8_t *bytes, uint64_t size,
                            bool writes) {
    size_t pixels = size / 3;
    AUTO_FREE uint8_t *padded = array_new(uint8_t, 4 * pixels);
    bool ok = padded && target_read(run->thread, address, padded, 4 * pixels);
    for (size_t i = 0; ok && i < pixels; i++)
        memcpy(writes ? padded + 4 * i : bytes + 3 * i, writes ? bytes + 3 * i : padded + 4 * i, 3);
    return ok && (!writes || target_write(run->thread, address, padded, 4 * pixels));
}

static bool transfer_range(Run *run, MemoryRange range, uint8_t *bytes, bool writes) {
    return writes ? target_write(run->thread, range.address, bytes, range.size)
                  : target_read(run->thread, range.address, bytes, range.size);
}

bool run_transfer_buffer(Run *run, const DataFile *buffer, uint8_t *bytes, uint64_t size,
                         bool writes, Error *error) {
    bool ok = buffer->deliveries.count > 0 ||
              (buffer->is_padded
                   ? transfer_padded(run, buffer->address, bytes, size, writes)
                   : transfer_range(run, (MemoryRange){buffer->address, size}, bytes, writes));
    for (size_t i = 0; ok && i < buffer->deliveries.count; i++) {
        const Delivery *piece = &buffer->deliveries.items[i];
        Stop stop = {.kind = STOP_BREAKPOINT};
        if (i > 0 && !target_run_to(run->thread, buffer->start.address,
                                    piece->hits - piece[-1].hits, &stop, error))
            return false;
        MemoryRange range = {piece->range.address,
                             piece->range.size < size ? piece->range.size : size};
        ok = stop.kind == STOP_BREAKPOINT && transfer_range(run, range, bytes, writes);
        bytes += range.size;
        size -= range.size;
    }
    return ok ||
           error_set(error, ERROR_PROGRAM, "the program did not make its input when run again");
}

bool run_to_frame_start(Run *run, const Subject *subject, bool is_first, Error *error) {
    const Start *start = subject_frame_start(subject);
    Stop stop;
    return target_run_to(run->thread, start->address, is_first ? start->hits : 1, &stop, error) &&
           (stop.kind == STOP_BREAKPOINT ||
            error_set(error, ERROR_PROGRAM, "the program did not begin a frame when run again"));
}

bool run_put_state(Run *run, const Subject *subject, void *const *contents, Error *error) {
    bool ok = true;
    for (size_t i = subject->input_count - subject->state_count; ok && i < subject->input_count;
         i++)
        ok = run_transfer_buffer(run, subject->inputs[i].file, contents[i], subject->inputs[i].size,
                                 true, error);
    return ok;
}

static bool start(Run *run, const Subject *subject, void *const *contents, bool keeps,
                  Error *error) {
    Snapshot *snapshot = subject->run_kind == RUN_REPEATABLE ? find_snapshot(subject) : NULL;
    if (!prepare_feed(run, subject, contents, error))
        return false;
    keeps = run->feed.stops_before_input = keeps && !snapshot && run->snapshots;
    bool has_restarted = snapshot && restart(run, subject->program, snapshot);
    if (!has_restarted && !launch(run, subject->program, error))
        return false;
    if (!subject->inputs[0].file->address)
        return run_to_first_read(run, subject, error) &&
               (!contents || subject->state_count == 0 ||
                (run_to_frame_start(run, subject, true, error) &&
                 run_put_state(run, subject, contents, error)));
    Stop stop = {.kind = STOP_BREAKPOINT};
    if (!has_restarted &&
        (!run_to_image(run, subject->image, error) ||
         !run_to_anchor(run, subject->start.anchor, error) ||
         !target_run_to(run->thread, subject->start.address, subject->start.hits, &stop, error)))
        return false;
    if (stop.kind != STOP_BREAKPOINT)
        return error_set(error, ERROR_PROGRAM, "the program did not make its input when run again");
    run->first_read = (Transfer){0};
    bool ok = !keeps || keep_snapshot(run, subject);
    for (size_t i = 0; ok && contents && i < subject->input_count; i++)
        ok = run_transfer_buffer(run, subject->inputs[i].file, contents[i], subject->inputs[i].size,
                                 true, error);
    return ok;
}

bool run_start(Run *run, const Subject *subject, void *const *contents, Error *error) {
    return start(run, subject, contents, false, error);
}

bool run_start_and_keep(Run *run, const Subject *subject, Error *error) {
    bool ok = start(run, subject, NULL, true, error);
    if (ok || error->kind != ERROR_NONE)
        return ok;
    run_end(run); // it has become the snapshot, and no copy could be made
    return run_start(run, subject, NULL, error);
}

bool run_start_early(Run *run, const Subject *subject, const DataFile *anchor, Error *error) {
    return prepare_feed(run, subject, NULL, error) && launch(run, subject->program, error) &&
           run_to_image(run, subject->image, error) && run_to_anchor(run, anchor, error);
}

void run_end(Run *run) {
    if (run->target && run->snapshots && target_may_ask_for_avx512(run->target))
        run->snapshots->may_ask_for_avx512 = true;
    target_free(run->target);
    for (size_t i = 0; i < run->feed.substitute_count; i++)
        if (run->substitutes[i].fd >= 0)
            close(run->substitutes[i].fd);
    if (run->other_input >= 0)
        close(run->other_input);
    *run = (Run){.other_input = -1};
}
