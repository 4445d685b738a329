// A snapshot is the program's own process, put to sleep for good, and a restart makes it fork. A
// fork inherits the memory, the confinement and the signal handlers; its descriptors, sinks and
// limits are made anew.
//
// Only the thread of ours that traces a process can work on it. So the sleeper is traced only while
// some thread has it fork. In between it waits in `pause` with all signals blocked, where nothing
// can wake it, and dies with its parent.
#include <dirent.h>
#include <fcntl.h>
#include <linux/rseq.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>

#include "support/text.h"
#include "target/ptrace/tracer.h"

// One of the program's, with a position that copies must not share.
typedef struct {
    int number, flags;
    uint64_t position;
    FileId file;
    int substitute; // its number in the feed, or -1
} Descriptor;

struct Snapshot {
    Target *sleeper;
    pthread_mutex_t lock;
    KernelRegisters registers;
    uint64_t blocked_signals;
    LIST(Descriptor) descriptors;
    MemoryRanges blocks; // see Target's `inherited`
};

// A fork loses timers, pending signals and some memory, and locks would stay with the sleeper. With
// prctl or a filter of its own, the program could keep our calls from putting it to sleep.
static bool prevents_snapshot(const Syscall *call) {
    switch (call->number) {
    case SYS_alarm:
    case SYS_setitimer:
    case SYS_timer_create:
    case SYS_kill:
    case SYS_tkill:
    case SYS_tgkill:
    case SYS_flock:
    case SYS_seccomp:
    case SYS_memfd_create: return true;
    case SYS_fcntl:
        return (int)call->arguments[1] > F_GETLK && (int)call->arguments[1] != F_DUPFD_CLOEXEC;
    case SYS_madvise:
        return (int)call->arguments[2] == MADV_DONTFORK ||
               (int)call->arguments[2] == MADV_WIPEONFORK;
    case SYS_prctl:
        return (int)call->arguments[0] != PR_SET_NAME && (int)call->arguments[0] != PR_CAPBSET_READ;
    default: return false;
    }
}

void tracer_note_call(Target *target, const Syscall *call) {
    target->cannot_be_copied |= prevents_snapshot(call);
    if (call->number == SYS_set_tid_address)
        target->exit_futex = call->arguments[0];
    // /proc/PID/mem would read on where the program no longer can.
    bool hides = (call->number == SYS_mmap || call->number == SYS_mprotect) &&
                 !(call->arguments[2] & PROT_READ);
    uint64_t begin = call->number == SYS_mmap ? (uint64_t)call->result : call->arguments[0];
    for (size_t i = 0; hides && i < target->inherited.count; i++) {
        MemoryRange *block = &target->inherited.items[i];
        if (begin < block->address + block->size && block->address < begin + call->arguments[1])
            block->size = 0;
    }
}

// False if copies would see each other's stores, or the sleeper's sinks and input in place of their
// own.
static bool list_blocks(Snapshot *snapshot, const TargetThread *thread) {
    enum { LARGE_BYTES = 1 << 20 };
    Mappings *maps = mappings_open(thread);
    bool ok = maps;
    for (Mapping mapping; ok && mappings_next_any(maps, &mapping);) {
        MemoryRange block = {mapping.begin, mapping.end - mapping.begin};
        ok = !text_starts_with(mapping.path, "/memfd:") &&
             (mapping.access[3] != 's' || !strstr(mapping.path, " (deleted)")) &&
             (mapping.access[0] != 'r' || block.size < LARGE_BYTES ||
              list_push(&snapshot->blocks, block));
    }
    mappings_close(maps);
    return ok;
}

// False for a pipe, a socket and the like, and for a file that is open twice: only kcmp, which
// containers refuse, could tell whether the two have one position.
static bool add_descriptor(Snapshot *snapshot, const TargetThread *thread, int number) {
    const Guard *guard = &thread->target->guard;
    OpenFile file;
    if (number == guard->channel.number)
        return true;
    bool ok = target_file(thread, number, &file);
    if (!ok || !file.is_regular)
        return ok && file.is_device;
    for (size_t i = 0; i < snapshot->descriptors.count; i++)
        ok &= !file_id_equal(snapshot->descriptors.items[i].file, file.id);
    int flags = (int)tracer_scan(tracer_path(thread, "fdinfo", number), "pos: %*u flags: %lo");
    return ok && !(flags & O_PATH) &&
           list_push(&snapshot->descriptors,
                     (Descriptor){number, flags, target_file_position(thread, number), file.id,
                                  feed_find_copy(&guard->feed, file.id)});
}

static bool list_descriptors(Snapshot *snapshot, const TargetThread *thread) {
    DIR *folder = opendir(tracer_path(thread, "fd", -1).text);
    bool ok = folder;
    for (const struct dirent *entry; ok && (entry = readdir(folder));)
        ok = entry->d_name[0] == '.' ||
             add_descriptor(snapshot, thread, (int)strtol(entry->d_name, NULL, 10));
    if (folder)
        closedir(folder);
    return ok;
}

// If it cannot be made to wait, it must not be let go.
static void put_to_sleep(TargetThread *thread) {
    KernelRegisters registers = tracer_registers(thread);
    kernel_prepare_call(&registers, thread->syscall_address, &(Syscall){.number = SYS_pause});
    if (ptrace(PTRACE_SETSIGMASK, thread->id, 8, &(uint64_t){UINT64_MAX}) != 0 ||
        !tracer_set_registers(thread, &registers) || ptrace(PTRACE_DETACH, thread->id, 0, 0) != 0)
        kill(thread->id, SIGKILL);
}

static bool await_stop(TargetThread *thread) {
    return tracer_next_event(thread->target, &(Event){0}, &(Stop){0}, &(Error){0}) &&
           !thread->has_ended;
}

// Takes the sleeper over, and has it reap the copies that have ended.
static bool wake(Target *sleeper) {
    TargetThread *thread = sleeper->first;
    bool ok = !thread->has_ended && ptrace(PTRACE_SEIZE, thread->id, 0, sleeper->options) == 0 &&
              ptrace(PTRACE_INTERRUPT, thread->id, 0, 0) == 0 && await_stop(thread);
    while (ok && INJECT(thread, SYS_wait4, UINT64_MAX, 0, WNOHANG, 0) > 0)
        continue;
    return ok;
}

// Whether the thread, once let go at its latest system call's instruction, is sure to make the
// call. Within a restartable sequence, the kernel would send it to code of its own instead.
static bool will_make_our_calls(const TargetThread *thread) {
    struct __ptrace_rseq_configuration rseq = {0};
    uint64_t sequence = 0;
    uint32_t code = 0;
    ptrace(PTRACE_GET_RSEQ_CONFIGURATION, thread->id, sizeof rseq, &rseq);
    return (!rseq.rseq_abi_pointer ||
            target_read(thread, rseq.rseq_abi_pointer + offsetof(struct rseq, rseq_cs), &sequence,
                        sizeof sequence)) &&
           sequence == 0 && target_read(thread, thread->syscall_address, &code, SYSCALL_LENGTH) &&
           code == SYSCALL_INSTRUCTION && !thread->signal && !thread->is_in_syscall;
}

Snapshot *target_freeze(Target *target) {
    TargetThread *thread = target->first;
    Snapshot *snapshot = calloc(1, sizeof *snapshot);
    if (!snapshot || target->newest != thread || target->cannot_be_copied ||
        target->planted.count > 0 || !will_make_our_calls(thread) ||
        !list_blocks(snapshot, thread) || !list_descriptors(snapshot, thread) ||
        ptrace(PTRACE_GETSIGMASK, thread->id, 8, &snapshot->blocked_signals) != 0 ||
        INJECT(thread, SYS_prctl, PR_SET_PDEATHSIG, SIGKILL) != 0) {
        snapshot_free(snapshot);
        return NULL;
    }
    snapshot->sleeper = target;
    snapshot->registers = tracer_registers(thread);
    pthread_mutex_init(&snapshot->lock, NULL);
    limits_stop(&target->limits);
    put_to_sleep(thread);
    return snapshot;
}

// Puts our `fd` in the place of the copy's descriptor, through the sleeper's channel, and closes
// it.
static bool replace_descriptor(const Snapshot *snapshot, TargetThread *thread, int fd, int number,
                               int flags) {
    if (fd < 0)
        return false;
    int64_t received = channel_hand_over(&snapshot->sleeper->guard.channel, thread, fd, false);
    close(fd);
    return received >= 0 && INJECT(thread, SYS_dup3, received, number, flags & O_CLOEXEC) >= 0 &&
           INJECT(thread, SYS_close, received) == 0;
}

// Only a sink is ever opened for writing.
static int reopen(const Snapshot *snapshot, const Guard *guard, const Descriptor *old) {
    const Target *sleeper = snapshot->sleeper;
    int sink = sinks_find_file(&sleeper->guard.sinks, old->file);
    int fd = sink != NO_SINK ? file_reopen(guard->sinks.files.items[sink].fd, old->flags)
             : old->substitute >= 0
                 ? file_reopen(guard->feed.substitutes[old->substitute].fd, O_RDONLY)
                 : open(tracer_path(sleeper->first, "fd", old->number).text, O_RDONLY | O_CLOEXEC);
    if (fd >= 0)
        lseek(fd, (off_t)old->position, SEEK_SET);
    return fd;
}

static bool fork_into(Target *copy, const Snapshot *snapshot) {
    const Target *sleeper = snapshot->sleeper;
    int64_t child = INJECT(sleeper->first, SYS_clone, SIGCHLD);
    TargetThread *thread = child > 0 ? tracer_add_thread(copy, (pid_t)child) : NULL;
    if (!thread || !await_stop(thread))
        return false;
    thread->syscall_address = sleeper->first->syscall_address;
    copy->memory = fopen(tracer_path(thread, "mem", -1).text, "re");
    for (size_t i = 0; copy->memory && i < snapshot->blocks.count; i++)
        (void)list_push(&copy->inherited, snapshot->blocks.items[i]);
    bool ok = INJECT(thread, SYS_setsid, 0) > 0 &&
              INJECT(thread, SYS_set_tid_address, copy->exit_futex) > 0;
    for (size_t i = 0; ok && i < snapshot->descriptors.count; i++) {
        const Descriptor *old = &snapshot->descriptors.items[i];
        ok = replace_descriptor(snapshot, thread, reopen(snapshot, &copy->guard, old), old->number,
                                old->flags);
    }
    const Channel *channel = &copy->guard.channel;
    return ok &&
           replace_descriptor(snapshot, thread, fcntl(channel->theirs, F_DUPFD_CLOEXEC, 0),
                              channel->number, 0) &&
           tracer_set_registers(thread, &snapshot->registers) &&
           ptrace(PTRACE_SETSIGMASK, thread->id, 8, &snapshot->blocked_signals) == 0;
}

Target *snapshot_restart(Snapshot *snapshot, const Conditions *conditions, const Feed *feed) {
    Target *sleeper = snapshot->sleeper, *copy = malloc(sizeof *copy);
    if (!copy)
        return NULL;
    pthread_mutex_lock(&snapshot->lock);
    const Guard *guard = &sleeper->guard;
    *copy =
        (Target){.options = sleeper->options,
                 .exit_futex = sleeper->exit_futex,
                 .may_ask_for_avx512 = sleeper->may_ask_for_avx512,
                 .guard = {.feed = *feed,
                           .sandbox = guard->sandbox,
                           .refusals = guard->refusals,
                           .former_id = guard->former_id ? guard->former_id : sleeper->first->id,
                           .randomness = guard->randomness}};
    bool is_awake = wake(sleeper);
    bool ok = is_awake && sinks_copy(&copy->guard.sinks, &guard->sinks) &&
              channel_open(&copy->guard.channel, &(Error){0}) && fork_into(copy, snapshot);
    if (is_awake)
        put_to_sleep(sleeper->first);
    pthread_mutex_unlock(&snapshot->lock);
    if (ok && limits_start(&copy->limits, conditions, &(Error){0}))
        return copy;
    target_free(copy);
    return NULL;
}

void snapshot_free(Snapshot *snapshot) {
    if (!snapshot)
        return;
    if (snapshot->sleeper) {
        wake(snapshot->sleeper);
        target_free(snapshot->sleeper);
        pthread_mutex_destroy(&snapshot->lock);
    }
    list_free(&snapshot->descriptors);
    list_free(&snapshot->blocks);
    free(snapshot);
}
