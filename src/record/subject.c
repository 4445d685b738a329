#include "record/subject.h"

#include <errno.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static bool write_all(int fd, const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        ssize_t written = pwrite(fd, (const char *)bytes + done, size - done, (off_t)done);
        if (written <= 0)
            return false;
        done += (size_t)written;
    }
    return true;
}

static bool copy_to_memory(const DataFile *file, const float *numbers, int *fd, FileId *id,
                           Error *error) {
    struct stat status;
    *fd = memfd_create("input", MFD_CLOEXEC);
    if (*fd < 0 || !write_all(*fd, file->bytes.items, file->bytes.count) ||
        (numbers && !write_all(*fd, numbers, file->size / 4 * 4)) || fstat(*fd, &status) != 0)
        return error_set(error, ERROR_RESOURCE, "cannot copy %s: %s", file->path, strerror(errno));
    *id = (FileId){status.st_dev, status.st_ino};
    return true;
}

int run_input_number(const Run *run, FileId file) {
    for (size_t i = 0; i < run->input_count; i++)
        if (file_id_equal(run->ids[i], file))
            return (int)i;
    return -1;
}

static bool run_to_first_read(Run *run, Error *error) {
    for (;;) {
        Stop stop;
        if (!tracee_run(run->tracee, &stop, error))
            return false;
        if (stop.kind == STOP_EXITED)
            return error_set(error, ERROR_PROGRAM,
                             "the program did not read its input when run again");
        run->thread = stop.thread;
        if (transfer_describe(stop.thread, &stop.syscall, &run->first_read) &&
            run->first_read.is_read && run_input_number(run, run->first_read.file) >= 0)
            return true;
    }
}

bool run_start(Run *run, const Subject *subject, const float *const *contents, Error *error) {
    *run = (Run){.other_input = -1};
    Feed feed = {.standard_input = -1,
                 .substitutes = run->substitutes,
                 .substitute_count = subject->input_count};
    for (size_t i = 0; i < subject->input_count; i++) {
        const DataFile *file = subject->inputs[i];
        Substitute *substitute = &run->substitutes[run->input_count++];
        substitute->original = file->id;
        if (!copy_to_memory(file, contents ? contents[i] : NULL, &substitute->fd, &run->ids[i],
                            error))
            return false;
        if (file == subject->standard_input)
            feed.standard_input = substitute->fd;
    }
    if (subject->standard_input && feed.standard_input < 0) {
        FileId id;
        if (!copy_to_memory(subject->standard_input, NULL, &run->other_input, &id, error))
            return false;
        feed.standard_input = run->other_input;
    }
    run->tracee = tracee_start(subject->program, &feed, error);
    return run->tracee && run_to_first_read(run, error);
}

void run_end(Run *run) {
    tracee_free(run->tracee);
    for (size_t i = 0; i < run->input_count; i++)
        if (run->substitutes[i].fd >= 0)
            close(run->substitutes[i].fd);
    if (run->other_input >= 0)
        close(run->other_input);
    *run = (Run){.other_input = -1};
}
