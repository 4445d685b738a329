#include "target/ptrace/guard.h"

#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support/bits.h"
#include "support/text.h"
#include "target/proc_files.h"
#include "target/ptrace/tracer.h"
#include "target/transfer.h"

enum { SYSCALL_FCHMODAT2 = 452, FIRST_X32_SYSCALL = 0x40000000 };

static const GuardVerdict ALLOW = {.action = GUARD_ALLOW}, CHANGE = {.action = GUARD_CHANGE};

// These appear to succeed and do nothing.
static const long FILE_CHANGES[] = {
    SYS_unlink,    SYS_unlinkat,    SYS_mkdir,        SYS_mkdirat,      SYS_rmdir,
    SYS_link,      SYS_linkat,      SYS_symlink,      SYS_symlinkat,    SYS_mknod,
    SYS_mknodat,   SYS_truncate,    SYS_chmod,        SYS_fchmod,       SYS_fchmodat,
    SYS_chown,     SYS_fchown,      SYS_lchown,       SYS_fchownat,     SYS_utime,
    SYS_utimes,    SYS_utimensat,   SYS_futimesat,    SYS_setxattr,     SYS_lsetxattr,
    SYS_fsetxattr, SYS_removexattr, SYS_lremovexattr, SYS_fremovexattr, SYSCALL_FCHMODAT2,
};

// These open or copy files without our seeing it. Programs fall back to plain calls.
static const long UNAVAILABLE[] = {SYS_openat2, SYS_open_by_handle_at, SYS_io_uring_setup,
                                   SYS_copy_file_range};

static bool is_among(long number, const long *numbers, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (numbers[i] == number)
            return true;
    return false;
}

static GuardVerdict answer(int64_t result) {
    return (GuardVerdict){GUARD_ANSWER, result, false};
}

static bool read_string(const TargetThread *thread, uint64_t address, char text[PATH_MAX]) {
    for (size_t length = 0; length < PATH_MAX;) {
        // An aligned piece cannot run into an unmapped page.
        size_t piece = 256 - (address + length) % 256;
        if (piece > PATH_MAX - length)
            piece = PATH_MAX - length;
        if (!target_read(thread, address + length, text + length, piece))
            return false;
        if (memchr(text + length, '\0', piece))
            return true;
        length += piece;
    }
    return false;
}

static bool absolute_path(const TargetThread *thread, int folder_fd, uint64_t address,
                          char path[PATH_MAX]) {
    char given[PATH_MAX];
    char folder[PATH_MAX] = "";
    if (!read_string(thread, address, given) ||
        (given[0] != '/' && !target_file_path(thread, folder_fd, folder)))
        return false;
    return snprintf(path, PATH_MAX, "%s%s%s", folder, folder[0] ? "/" : "", given) < PATH_MAX;
}

// These name the program's own descriptors, which we would confuse with ours.
static bool is_own_stream(const char *path) {
    return strcmp(path, "/dev/stdin") == 0 || strcmp(path, "/dev/stdout") == 0 ||
           strcmp(path, "/dev/stderr") == 0 || text_starts_with(path, "/dev/fd/") ||
           text_starts_with(path, "/proc/self/fd/");
}

static int substitute_for(const Feed *feed, const struct stat *status) {
    for (size_t i = 0; i < feed->substitute_count; i++)
        if (file_id_equal(feed->substitutes[i].original, (FileId){status->st_dev, status->st_ino}))
            return feed->substitutes[i].fd;
    return -1;
}

static GuardVerdict hand_over(int fd, int flags) {
    return fd < 0 ? answer(-errno) : (GuardVerdict){GUARD_HAND_OVER, fd, flags & O_CLOEXEC};
}

static bool is_out_of_reach(const Guard *guard, const char *path, char real[PATH_MAX]) {
    // To us, /proc/self would lead to our own files.
    return guard->sandbox->is_on && !text_starts_with(path, "/proc/") && realpath(path, real) &&
           !text_starts_with(real, "/proc/") && !readable_covers(&guard->sandbox->readable, real);
}

// Programs look for much in the system's folders that they can do without.
static void note_refusal(char noted[REFUSED_PATH_BYTES], const char *real) {
    static const char *const FOLDERS[] = {"/etc/", "/sys/", "/dev/", "/run/", NULL};
    if (text_starts_with_any(real, FOLDERS))
        return;
    snprintf(noted, REFUSED_PATH_BYTES, "%.255s", real);
    text_make_printable(noted);
}

// Libraries lie wherever a program's search path or its dlopen says. Returns -1 for another file.
static int open_library(const char *path) {
    Elf64_Ehdr header;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0 || (pread(fd, &header, sizeof header, 0) == sizeof header &&
                   memcmp(header.e_ident, ELFMAG, SELFMAG) == 0 &&
                   (header.e_type == ET_DYN || header.e_type == ET_EXEC)))
        return fd;
    close(fd);
    return -1;
}

static bool has_code_from(const TargetThread *thread, const char *folder) {
    Mappings *maps = mappings_open(thread);
    size_t length = strlen(folder);
    bool has = false;
    for (Mapping mapping; maps && !has && mappings_next(maps, &mapping);)
        has = mapping.access[2] == 'x' && strncmp(mapping.path, folder, length) == 0 &&
              strrchr(mapping.path, '/') == mapping.path + length;
    mappings_close(maps);
    return has;
}

// An engine looks for its plug-ins beside its library. Returns -1 for another folder.
static int open_folder(Guard *guard, const TargetThread *thread, const char *real) {
    if (has_code_from(thread, real))
        return open(real, O_RDONLY | O_CLOEXEC | O_DIRECTORY);
    note_refusal(guard->refusals.folder, real);
    return -1;
}

static GuardVerdict guard_open(Guard *guard, const TargetThread *thread, Syscall *call) {
    Sinks *sinks = &guard->sinks;
    bool relative = call->number == SYS_openat;
    int folder_fd = relative ? (int)call->arguments[0] : AT_FDCWD;
    uint64_t path_address = call->arguments[relative];
    int flags = call->number == SYS_creat ? O_WRONLY | O_CREAT | O_TRUNC
                                          : (int)call->arguments[relative + 1];
    bool writes = (flags & O_ACCMODE) != O_RDONLY || (flags & (O_CREAT | O_TRUNC));
    char path[PATH_MAX];
    if (!absolute_path(thread, folder_fd, path_address, path))
        return writes ? answer(-ENOENT) : ALLOW;
    // What the program writes to /dev/null may still be its output.
    if (is_own_stream(path) || (strcmp(path, "/dev/null") == 0 && (flags & O_ACCMODE) != O_WRONLY))
        return ALLOW;
    int shown = guard->sandbox->is_on && !writes ? proc_files_open(thread->id, path) : -1;
    if (shown >= 0)
        return hand_over(shown, flags);

    int sink = sinks_find_path(sinks, path);
    struct stat status;
    bool exists = stat(path, &status) == 0;
    guard->randomness.has_opened_device |= exists && S_ISCHR(status.st_mode);
    bool wants_contents = (flags & O_ACCMODE) != O_WRONLY && !(flags & O_TRUNC);
    if (sink == NO_SINK && exists && wants_contents && (!writes || S_ISREG(status.st_mode))) {
        int read_only = flags & ~(O_ACCMODE | O_CREAT | O_EXCL);
        int substitute = substitute_for(&guard->feed, &status);
        if (substitute >= 0)
            return hand_over(file_reopen(substitute, read_only), read_only);
        char real[PATH_MAX];
        if (S_ISREG(status.st_mode) && is_out_of_reach(guard, path, real)) {
            int library = open_library(real);
            if (library >= 0)
                return hand_over(library, read_only);
            // An empty file only marks something, as /.dockerenv does.
            if (status.st_size > 0)
                note_refusal(guard->refusals.path, real);
        }
        if (S_ISDIR(status.st_mode) && !(flags & O_PATH) && is_out_of_reach(guard, path, real)) {
            int folder = open_folder(guard, thread, real);
            if (folder >= 0)
                return hand_over(folder, read_only);
        }
        *call = (Syscall){SYS_openat, {(uint64_t)folder_fd, path_address, (uint64_t)read_only}, 0};
        return writes ? CHANGE : ALLOW;
    }
    if (sink == NO_SINK && !writes)
        return ALLOW;
    if (sink == NO_SINK && !exists && !(flags & O_CREAT))
        return answer(-ENOENT);
    if (sink == NO_SINK)
        sink = sinks_add(sinks, path);
    if (sink == NO_SINK)
        return answer(-EMFILE);
    return hand_over(file_reopen(sinks->files.items[sink].fd, flags), flags);
}

// Only the files in memory change their names.
static GuardVerdict guard_rename(Guard *guard, const TargetThread *thread, const Syscall *call) {
    const uint64_t *arguments = call->arguments;
    bool relative = call->number != SYS_rename;
    char from[PATH_MAX];
    char to[PATH_MAX];
    if (!absolute_path(thread, relative ? (int)arguments[0] : AT_FDCWD, arguments[relative],
                       from) ||
        !absolute_path(thread, relative ? (int)arguments[2] : AT_FDCWD, arguments[relative ? 3 : 1],
                       to))
        return answer(-ENOENT);
    return answer(sinks_rename(&guard->sinks, from, to) ? 0 : -ENOMEM);
}

static GuardVerdict make_scratch(Guard *guard, const Syscall *call) {
    int number = sinks_add(&guard->scratch, "");
    return hand_over(
        number == NO_SINK ? -1 : fcntl(guard->scratch.files.items[number].fd, F_DUPFD_CLOEXEC, 0),
        call->arguments[1] & MFD_CLOEXEC ? O_CLOEXEC : 0);
}

// The sandbox will refuse these. The user may need to know why the program then fails.
static void note_refused_call(Guard *guard, const TargetThread *thread, const Syscall *call) {
    char path[PATH_MAX];
    char real[PATH_MAX];
    if (call->number == SYS_socket && guard->sandbox->is_on)
        guard->refusals.wanted_network |=
            call->arguments[0] == AF_INET || call->arguments[0] == AF_INET6;
    if (call->number == SYS_execve && absolute_path(thread, AT_FDCWD, call->arguments[0], path) &&
        is_out_of_reach(guard, path, real))
        note_refusal(guard->refusals.path, real);
}

// To the program, the channel's number is no open descriptor, and cannot become one.
static GuardVerdict guard_channel(uint32_t channel, Syscall *call) {
    uint32_t first = (uint32_t)call->arguments[0], second = (uint32_t)call->arguments[1];
    switch (call->number) {
    case SYS_close:
    case SYS_fcntl:
    case SYS_ioctl: return first == channel ? answer(-EBADF) : ALLOW;
    case SYS_dup2:
    case SYS_dup3: return second == channel ? answer(-EBADF) : ALLOW;
    case SYS_close_range:
        call->arguments[1] = channel - 1;
        return first > channel || second < channel ? ALLOW : first < channel ? CHANGE : answer(0);
    default: return ALLOW;
    }
}

// A copy remembers the number that it had before, as the C library does for pthread_kill.
static GuardVerdict guard_aim(pid_t former, pid_t present, Syscall *call) {
    for (int i = 0; i <= (call->number == SYS_tgkill); i++) {
        pid_t aim = (pid_t)call->arguments[i];
        call->arguments[i] = (uint64_t)(aim == former ? present : aim == -former ? -present : aim);
    }
    return CHANGE;
}

GuardVerdict guard_syscall(Guard *guard, const TargetThread *thread, Syscall *call) {
    OpenFile file;
    if (guard->feed.stops_before_input && target_file(thread, transfer_source(call), &file) &&
        feed_find_copy(&guard->feed, file.id) >= 0) {
        guard->feed.stops_before_input = false;
        return (GuardVerdict){.action = GUARD_POSTPONE};
    }
    if (guard->former_id && syscall_is_aimed(call->number))
        return guard_aim(guard->former_id, thread->target->first->id, call);
    if (call->number == SYS_open || call->number == SYS_openat || call->number == SYS_creat)
        return guard_open(guard, thread, call);
    if (call->number == SYS_rename || call->number == SYS_renameat || call->number == SYS_renameat2)
        return guard_rename(guard, thread, call);
    if (call->number == SYS_memfd_create && guard->sandbox->is_on)
        return make_scratch(guard, call);
    note_refused_call(guard, thread, call);
    if (is_among(call->number, FILE_CHANGES, COUNT_OF(FILE_CHANGES)))
        return answer(0);
    if (is_among(call->number, UNAVAILABLE, COUNT_OF(UNAVAILABLE)) ||
        call->number >= FIRST_X32_SYSCALL)
        return answer(-ENOSYS);
    return guard_channel((uint32_t)guard->channel.number, call);
}

static void repeat_randomness(Guard *guard, TargetThread *thread, const Syscall *call) {
    OpenFile file;
    bool reads = call->number == SYS_read && guard->randomness.has_opened_device &&
                 target_file(thread, (int)call->arguments[0], &file) && file.is_random;
    if (guard->feed.kind != RUN_REPEATABLE || (!reads && call->number != SYS_getrandom))
        return;
    uint64_t words[512];
    for (int64_t done = 0, size; done < call->result; done += size) {
        size = min_of(call->result - done, sizeof words);
        for (int64_t i = 0; 8 * i < size; i++)
            words[i] = hash_mix(++guard->randomness.count, 1);
        target_write(thread, call->arguments[reads] + (uint64_t)done, words, (size_t)size);
    }
}

// As taskset would. The files in /sys stay true, since programs rely on their agreeing.
static void show_one_processor(TargetThread *thread, const Syscall *call) {
    uint8_t mask[sizeof(cpu_set_t)];
    size_t size = (size_t)min_of(call->result, sizeof mask);
    if (!target_read(thread, call->arguments[2], mask, size))
        return;
    bool has_one = false;
    for (size_t i = 0; i < size; i++) {
        mask[i] &= has_one ? 0 : -mask[i];
        has_one |= mask[i] != 0;
    }
    target_write(thread, call->arguments[2], mask, size);
}

void guard_change_answer(Guard *guard, TargetThread *thread, const Syscall *call) {
    repeat_randomness(guard, thread, call);
    if (guard->feed.kind != RUN_PLAIN && call->number == SYS_sched_getaffinity && call->result > 0)
        show_one_processor(thread, call);
}

void guard_free(Guard *guard) {
    sinks_free(&guard->sinks);
    sinks_free(&guard->scratch);
    channel_close(&guard->channel);
}
