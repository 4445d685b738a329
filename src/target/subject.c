#include "target/subject.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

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
    for (size_t i = 0; i < run->file_count; i++)
        if (file_id_equal(run->ids[i], copy))
            return run->files[i];
    return NULL;
}

static bool run_to_first_read(Run *run, Error *error) {
    for (;;) {
        Stop stop;
        if (!target_run(run->target, &stop, error))
            return false;
        if (stop.kind == STOP_EXITED)
            return error_set(error, ERROR_PROGRAM,
                             "the program did not read its input when run again");
        run->thread = stop.thread;
        if (transfer_describe(stop.thread, &stop.syscall, &run->first_read) &&
            run->first_read.is_read && run_input_file(run, run->first_read.file))
            return true;
    }
}

static bool run_to_image(Run *run, FileId image, Error *error) {
    run->thread = target_first_thread(run->target);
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

static bool run_to_buffers(Run *run, const Subject *subject, void *const *contents, Error *error) {
    const Start *start = &subject->start;
    Stop stop;
    if (!run_to_image(run, subject->image, error) ||
        !target_run_to(run->thread, start->address, start->hits, &stop, error))
        return false;
    bool ok = stop.kind == STOP_BREAKPOINT;
    for (size_t i = 0; ok && contents && i < subject->input_count; i++) {
        const Input *input = &subject->inputs[i];
        ok = target_write(run->thread, input->file->address + input->offset, contents[i],
                          input->size);
    }
    return ok ||
           error_set(error, ERROR_PROGRAM, "the program did not make its input when run again");
}

static bool launch(Run *run, const Subject *subject, void *const *contents, Error *error) {
    *run = (Run){.other_input = -1};
    Feed feed = {.standard_input = -1, .substitutes = run->substitutes};
    for (size_t i = 0; i < subject->input_count; i++) {
        const DataFile *file = subject->inputs[i].file;
        if (file->address || (i > 0 && file == subject->inputs[i - 1].file))
            continue;
        size_t number = run->file_count++;
        Substitute *substitute = &run->substitutes[number];
        run->files[number] = file;
        substitute->original = file->id;
        if (!copy_to_memory(subject, file, contents, &substitute->fd, &run->ids[number], error))
            return false;
        if (file == subject->standard_input)
            feed.standard_input = substitute->fd;
    }
    feed.substitute_count = run->file_count;
    if (subject->standard_input && feed.standard_input < 0) {
        FileId id;
        if (!copy_to_memory(subject, subject->standard_input, NULL, &run->other_input, &id, error))
            return false;
        feed.standard_input = run->other_input;
    }
    run->target = target_start(subject->program, &feed, error);
    return run->target;
}

bool run_start(Run *run, const Subject *subject, void *const *contents, Error *error) {
    return launch(run, subject, contents, error) &&
           (subject->inputs[0].file->address ? run_to_buffers(run, subject, contents, error)
                                             : run_to_first_read(run, error));
}

bool run_start_early(Run *run, const Subject *subject, Error *error) {
    return launch(run, subject, NULL, error) && run_to_image(run, subject->image, error);
}

void run_end(Run *run) {
    target_free(run->target);
    for (size_t i = 0; i < run->file_count; i++)
        if (run->substitutes[i].fd >= 0)
            close(run->substitutes[i].fd);
    if (run->other_input >= 0)
        close(run->other_input);
    *run = (Run){.other_input = -1};
}
