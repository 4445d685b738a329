#include "discover/observe.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/bits.h"
#include "support/clock.h"
#include "support/file.h"
#include "support/text.h"
#include "target/sinks.h"

// How long a program may go on without reading anything new, and how long while it has yet to read
// what it was given.
enum { PATIENCE_SECONDS = 2, LONG_PATIENCE_SECONDS = 30, MAX_PIPED_BYTES = 128 << 20 };
enum { MANY_SOFTWARE_READS = 100 };

// Also finds it in an argument such as --input=FILE.
static bool is_named(const Program *program, FileId id) {
    for (char *const *argument = program->arguments + 1; *argument; argument++) {
        const char *equals = strchr(*argument, '=');
        if (file_is_at(id, *argument) || (equals && file_is_at(id, equals + 1)))
            return true;
    }
    return false;
}

static bool may_be_input(const DataFile *file);

// Any program may read the kernel's and the C library's tables, and an interpreter reads thousands
// of installed files. Among those, only a file of numbers can be an input.
static bool belongs_to_system(DataFile file) {
    static const char *const TABLES[] = {"/proc/",
                                         "/sys/",
                                         "/etc/",
                                         "/memfd:",
                                         "/usr/lib/locale/",
                                         "/usr/share/locale/",
                                         "/usr/share/zoneinfo/",
                                         "/usr/share/terminfo/",
                                         "/usr/lib/terminfo/",
                                         NULL};
    static const char *const SOFTWARE[] = {
        "/lib/", "/lib64/", "/usr/lib/", "/usr/lib64/", "/usr/local/lib/", "/usr/bin/", NULL};
    if (text_starts_with_any(file.path, TABLES) || strstr(file.path, "/gconv/") ||
        strstr(file.path, "/__pycache__/"))
        return true;
    file.size = UINT64_MAX; // how much of it the program reads is not known yet
    return (text_starts_with_any(file.path, SOFTWARE) || strstr(file.path, "/lib/python")) &&
           !(may_be_input(&file) && observation_holds_numbers(&file));
}

// Standard input may be a pipe, which cannot be read twice.
static bool keep_bytes(DataFile *file, TargetThread *thread, const Transfer *transfer) {
    uint64_t offset = transfer->is_regular ? transfer->offset : file->size;
    for (int i = 0; i < transfer->piece_count; i++) {
        MemoryRange piece = transfer->pieces[i];
        if (file->is_standard_input) {
            if (!list_reserve(&file->bytes, offset + piece.size))
                return false;
            while (file->bytes.count < offset + piece.size)
                file->bytes.items[file->bytes.count++] = 0;
            target_read(thread, piece.address, file->bytes.items + offset, piece.size);
        }
        offset += piece.size;
    }
    file->size = offset > file->size ? offset : file->size;
    file->was_read_to_end |= transfer->is_at_end;
    return true;
}

static bool note_read(Observation *observation, const Program *program,
                      const FileId *standard_input, TargetThread *thread,
                      const Transfer *transfer) {
    FOR_EACH (DataFile *, known, &observation->files)
        if (file_id_equal(known->id, transfer->file))
            return keep_bytes(known, thread, transfer);
    DataFile file = {.id = transfer->file,
                     .order = observation->files.count,
                     .is_regular = transfer->is_regular,
                     .is_standard_input =
                         standard_input && file_id_equal(*standard_input, transfer->file)};
    file.is_named = file.is_standard_input || is_named(program, file.id);
    // A named file counts once it is open, since there are ways to its bytes that we do not see.
    if (transfer->piece_count == 0 && (!file.is_named || file.is_standard_input))
        return true;
    if (file.is_standard_input)
        snprintf(file.path, sizeof file.path, "standard input");
    else if (!transfer->is_regular || !target_file_path(thread, transfer->fd, file.path))
        return true;
    if (!file.is_named && belongs_to_system(file)) {
        observation->runs_interpreter |=
            !transfer->is_mapping && ++observation->software_reads > MANY_SOFTWARE_READS;
        return true;
    }
    return list_push(&observation->files, file) &&
           keep_bytes(list_last(&observation->files), thread, transfer);
}

static bool names_unread_file(const Program *program, const Observation *observation,
                              const Sinks *sinks) {
    for (char *const *argument = program->arguments + 1; *argument; argument++) {
        struct stat status;
        char path[PATH_MAX];
        bool is_unread = stat(*argument, &status) == 0 && S_ISREG(status.st_mode) &&
                         realpath(*argument, path) && sinks_find_path(sinks, path) == NO_SINK;
        for (size_t i = 0; is_unread && i < observation->files.count; i++)
            is_unread = observation->files.items[i].size == 0 ||
                        !file_is_at(observation->files.items[i].id, *argument);
        if (is_unread)
            return true;
    }
    return false;
}

// Files end, and a pipe need not, so only its first bytes count as progress.
static uint64_t reading_progress(const Observation *observation) {
    uint64_t amount = observation->files.count;
    FOR_EACH (const DataFile *, file, &observation->files)
        amount += file->is_regular ? file->size : 0;
    return amount;
}

static bool is_flooded(const Observation *observation) {
    FOR_EACH (const DataFile *, file, &observation->files)
        if (!file->is_regular && file->size > MAX_PIPED_BYTES)
            return true;
    return false;
}

static bool is_silent(int fd) {
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, 0) == 0;
}

typedef struct {
    uint64_t progress;
    double since, seconds;
} Patience;

static void renew(Patience *patience, Target *target, const Program *program,
                  const Observation *observation, bool awaits_input) {
    uint64_t progress = reading_progress(observation);
    double seconds = awaits_input || names_unread_file(program, observation, target_sinks(target))
                         ? LONG_PATIENCE_SECONDS
                         : PATIENCE_SECONDS;
    bool is_due = seconds != patience->seconds ||
                  (progress != patience->progress && clock_seconds() > patience->since + 0.1);
    if (is_due) {
        *patience = (Patience){progress, clock_seconds(), seconds};
        target_end_after(target, seconds);
    }
}

static void note_image(Observation *observation, TargetThread *thread) {
    char path[PATH_MAX];
    FileId image = target_image(thread, path);
    bool is_own =
        path[0] && !text_starts_with(path, "/usr/bin/") && !text_starts_with(path, "/bin/");
    if (is_own || !observation->has_own_image)
        observation->image = image;
    observation->has_own_image |= is_own;
}

static bool watch(Target *target, const Program *program, int standard_input,
                  Observation *observation, Error *error) {
    struct stat status = {0};
    bool has_input = standard_input >= 0 && fstat(standard_input, &status) == 0;
    FileId input = {status.st_dev, status.st_ino};
    // A pipe that is still empty may have a slow writer.
    bool awaits_input = has_input && S_ISFIFO(status.st_mode) && is_silent(standard_input);
    Patience patience = {0};
    note_image(observation, target_first_thread(target));
    renew(&patience, target, program, observation, awaits_input);
    for (Stop stop; target_run(target, &stop, error);) {
        observation->was_cut_short = target_was_ended(target) || is_flooded(observation);
        if (stop.kind == STOP_EXITED || observation->was_cut_short) {
            observation->exit_status = observation->was_cut_short ? 0 : stop.exit_status;
            sinks_last_complaint(target_sinks(target), observation->complaint,
                                 sizeof observation->complaint);
            return true;
        }
        if (target_has_executed(&stop))
            note_image(observation, stop.thread);
        Transfer transfer;
        if (!transfer_describe(stop.thread, &stop.syscall, &transfer) &&
            !transfer_describe_empty(stop.thread, &stop.syscall, &transfer))
            continue;
        observation->write_count +=
            transfer.is_mapping ? sinks_find_file(target_sinks(target), transfer.file) != NO_SINK
                                : !transfer.is_read && transfer.is_regular;
        if (transfer.is_read &&
            !note_read(observation, program, has_input ? &input : NULL, stop.thread, &transfer))
            return error_no_memory(error);
        awaits_input &= transfer.piece_count == 0 || !file_id_equal(transfer.file, input);
        renew(&patience, target, program, observation, awaits_input);
    }
    return false;
}

static ssize_t read_start(const DataFile *file, void *start, size_t room) {
    if (file->is_standard_input) {
        size_t size = file->bytes.count < room ? file->bytes.count : room;
        memcpy(start, file->bytes.items, size);
        return (ssize_t)size;
    }
    AUTO_CLOSE int fd = open(file->path, O_RDONLY | O_CLOEXEC);
    return read(fd, start, room);
}

bool observation_holds_numbers(const DataFile *file) {
    uint32_t words[4096];
    ssize_t count = read_start(file, words, sizeof words) / 4;
    ssize_t absurd[2] = {0}; // among the even words, and the odd ones
    for (ssize_t i = 0; i < count; i++) {
        uint32_t exponent = words[i] >> 23 & 0xff;
        absurd[i % 2] += words[i] + (1U << 24) > 1U << 25 && words[i] << 1 != 0 &&
                         (exponent < 127 - 40 || exponent > 127 + 40);
    }
    // The upper word of an ordinary double looks like an ordinary float.
    return absurd[0] + absurd[1] <= count / 4 || (file->size % 8 == 0 && absurd[1] == 0);
}

// The last byte of an ordinary float has one of a few values, and the other three have any.
bool observation_holds_floats(const DataFile *file) {
    enum { STRETCH = 256 };
    unsigned char start[1 << 17];
    ssize_t size = read_start(file, start, sizeof start), stretches = 0;
    for (ssize_t at = 0; at + STRETCH <= size; at += STRETCH) {
        int ordinary[4] = {0};
        for (int i = 0; i < STRETCH; i++)
            ordinary[i % 4] += (start[at + i] & 0x7f) >= 0x3a && (start[at + i] & 0x7f) <= 0x41;
        int lanes = 0;
        for (int i = 0; i < 4; i++)
            lanes += ordinary[i] > STRETCH / 8;
        stretches += lanes == 1;
    }
    return 4 * STRETCH * stretches > size;
}

bool observation_holds_digits(const DataFile *file) {
    unsigned char start[4096];
    ssize_t size = read_start(file, start, sizeof start), digits = 0;
    for (ssize_t i = 0; i < size; i++)
        digits += isdigit(start[i]) != 0;
    return 5 * digits > size;
}

// Code and text are no tensors.
static bool may_be_input(const DataFile *file) {
    unsigned char start[256];
    ssize_t size = read_start(file, start, sizeof start);
    if (file->size < 4 || size < 4 || memcmp(start, "\177ELF", 4) == 0)
        return false;
    bool is_text = size > 16;
    for (ssize_t i = 0; i < size; i++)
        is_text &= isprint(start[i]) || isspace(start[i]);
    return !is_text;
}

// An input is most often named in the arguments, and smaller than the weights.
static int by_likelihood(const void *first, const void *second) {
    const DataFile *a = first;
    const DataFile *b = second;
    int order = ORDER_OF(may_be_input(b), may_be_input(a));
    order = order ? order : ORDER_OF(b->is_named, a->is_named);
    order = order ? order : ORDER_OF(a->size, b->size);
    return order ? order : strcmp(a->path, b->path);
}

// A shell can open standard input for writing too. Returns -1 if there is no need.
static int reopen_for_reading(int fd) {
    struct stat status;
    if (fd < 0 || fstat(fd, &status) != 0 || !S_ISREG(status.st_mode) ||
        (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY)
        return -1;
    int copy = file_reopen(fd, O_RDONLY);
    if (copy < 0)
        return open("/dev/null", O_RDONLY | O_CLOEXEC);
    lseek(copy, lseek(fd, 0, SEEK_CUR), SEEK_SET);
    return copy;
}

bool observe(const Program *program, int standard_input, Observation *observation, Error *error) {
    AUTO_CLOSE int copy = reopen_for_reading(standard_input);
    standard_input = copy >= 0 ? copy : standard_input;
    Target *target = target_start(program, &(Feed){.standard_input = standard_input}, error);
    double start = clock_seconds();
    bool ok = target && watch(target, program, standard_input, observation, error);
    observation->seconds = clock_seconds() - start;
    if (target)
        observation->refusals = target_refusals(target);
    target_free(target);
    list_sort(&observation->files, by_likelihood);
    while (observation->candidate_count < observation->files.count &&
           may_be_input(&observation->files.items[observation->candidate_count]))
        observation->candidate_count++;
    return ok;
}

bool observation_load(DataFile *file, Error *error) {
    if (file->is_standard_input || file->bytes.count > 0)
        return true;
    AUTO_FCLOSE FILE *stream = fopen(file->path, "rbe");
    struct stat status;
    bool ok = stream && fstat(fileno(stream), &status) == 0 &&
              list_reserve(&file->bytes, (size_t)status.st_size);
    if (ok)
        file->bytes.count = fread(file->bytes.items, 1, (size_t)status.st_size, stream);
    return (ok && file->bytes.count >= file->size) ||
           error_set(error, ERROR_INPUT, "cannot read %s: %s", file->path,
                     ok ? "it has shrunk" : strerror(errno));
}

void observation_free(Observation *observation) {
    for (size_t i = 0; i < observation->files.count; i++)
        list_free(&observation->files.items[i].bytes);
    list_free(&observation->files);
    for (size_t i = 0; i < observation->buffers.count; i++) {
        list_free(&observation->buffers.items[i]->bytes);
        list_free(&observation->buffers.items[i]->deliveries);
        free(observation->buffers.items[i]);
    }
    list_free(&observation->buffers);
}
