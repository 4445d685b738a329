#include "shadow/leaks.h"

#include <linux/sched.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "shadow/core/scheduler.h"
#include "target/code.h"

enum { ANY_SHARED = 0 };

// Calls that set something which a later call can ask for. Other registers than their arguments
// hold stale tensor data as a rule.
static const struct {
    int number;
    uint8_t arguments;
    uint8_t pointer, size; // of a structure that the call reads, if it has a size
} SETTERS[] = {
    {SYS_read, 3, 0, 0},
    {SYS_pread64, 4, 0, 0},
    {SYS_write, 3, 0, 0},
    {SYS_pwrite64, 4, 0, 0},
    {SYS_lseek, 3, 0, 0},
    {SYS_ftruncate, 2, 0, 0},
    {SYS_fallocate, 4, 0, 0},
    {SYS_sendfile, 4, 2, 8},
    {SYS_close, 1, 0, 0},
    {SYS_dup, 1, 0, 0},
    {SYS_dup2, 2, 0, 0},
    {SYS_dup3, 3, 0, 0},
    {SYS_eventfd, 1, 0, 0},
    {SYS_eventfd2, 2, 0, 0},
    {SYS_umask, 1, 0, 0},
    {SYS_brk, 1, 0, 0},
    {SYS_mmap, 6, 0, 0},
    {SYS_mremap, 4, 0, 0},
    {SYS_munmap, 2, 0, 0},
    {SYS_mprotect, 3, 0, 0},
    {SYS_madvise, 3, 0, 0},
    {SYS_kill, 2, 0, 0},
    {SYS_tkill, 2, 0, 0},
    {SYS_tgkill, 3, 0, 0},
    {SYS_alarm, 1, 0, 0},
    {SYS_setitimer, 2, 1, 32},
    {SYS_timerfd_settime, 3, 2, 32},
    {SYS_timer_settime, 3, 2, 32},
    {SYS_setrlimit, 2, 1, 16},
    {SYS_prlimit64, 3, 2, 16},
    {SYS_rt_sigprocmask, 2, 1, 8},
    {SYS_rt_sigaction, 2, 1, 32},
    {SYS_arch_prctl, 2, 0, 0},
    {SYS_personality, 1, 0, 0},
};

static TargetThread *caller(const Machine *machine) {
    return running_thread(machine)->id;
}

// The nodes that went in may be gone, so it rests on the input. It counts as no arithmetic, or else
// the run would be cut at a fork's return, which the child comes to as well.
static Tag unknown_answer(Machine *machine, const char *what) {
    uint64_t work = machine->formula.dynamic_work;
    Tag answer = machine_unknown_data(machine, machine->current->address, what);
    machine->formula.dynamic_work = work;
    return answer;
}

// The program's own call that has led to this system call: the first word on the stack that follows
// a call outside the system's libraries.
static uint64_t own_call(Machine *machine) {
    enum { MOST_WORDS = 512 };
    uint64_t word;
    for (uint64_t i = 0, at = machine->cpu.general[STACK_POINTER];
         i < MOST_WORDS && target_read(caller(machine), at + 8 * i, &word, sizeof word); i++) {
        Effect call;
        for (uint64_t length = SHORTEST_CALL; length <= LONGEST_CALL; length++) {
            if (!target_decode(caller(machine), word - length, &call) ||
                call.control != CONTROL_CALL || call.length != length)
                continue;
            const Module *module = modules_find(machine->modules, caller(machine), word);
            if (module && !module->is_system_library)
                return call.address;
        }
    }
    return machine->current->address;
}

// For memory that may change behind our back. In the C library a use would pass for printing.
static void report(Machine *machine, const char *what) {
    TaintedUse use = {formula_add_site(&machine->formula, own_call(machine), what),
                      unknown_answer(machine, what), false};
    machine->formula.exhausted |= !list_push(&machine->live_out.tainted_uses, use);
}

static void check_arguments(Machine *machine, const Syscall *call) {
    Tag taint = TAG_ZERO;
    for (size_t i = 0; i < COUNT_OF(SETTERS); i++) {
        if (SETTERS[i].number != call->number)
            continue;
        for (int k = 0; k < SETTERS[i].arguments; k++)
            taint = machine_taint(machine, taint,
                                  machine->cpu.general_tags[syscall_argument_register(k)]);
        MemoryRange structure = {call->arguments[SETTERS[i].pointer], SETTERS[i].size};
        if (memory_holds_tensor_data(&machine->memory, structure.address, structure.size))
            report(machine, "tensor data in the settings of a system call");
    }
    Leaks *leaks = &machine->memory.leaks;
    if (call->number == SYS_lseek && leaks->has_sought)
        machine->cpu.general_tags[SYSCALL_RESULT] =
            tag_pair(unknown_answer(machine, "an offset that tensor data has set"));
    leaks->has_sought |= call->number == SYS_lseek && tag_is_dynamic(taint);
    if (tag_is_dynamic(taint))
        machine_tainted_use(machine, machine->current,
                            "tensor data in the arguments of a system call", taint);
}

static void note_file(Machine *machine, uint64_t inode, bool is_written) {
    MapValue *was_written = map_insert(&machine->memory.leaks.files, inode);
    if (was_written)
        was_written->number |= is_written;
    machine->formula.exhausted |= !was_written;
}

// A file that is mapped shared and writable gets whatever is stored there. Returns whether the
// given file is mapped at all, or for ANY_SHARED whether there is such a mapping.
static bool note_mappings(Machine *machine, uint64_t inode) {
    Mappings *maps = mappings_open(caller(machine));
    bool is_mapped = false;
    for (Mapping mapping; maps && mappings_next(maps, &mapping);) {
        bool is_shared = mapping.access[1] == 'w' && mapping.access[3] == 's';
        if (is_shared)
            note_file(machine, mapping.inode, false);
        is_mapped |= inode == ANY_SHARED ? is_shared : mapping.inode == inode;
    }
    if (maps)
        mappings_close(maps);
    machine->memory.leaks.has_seen_mappings = true;
    return is_mapped;
}

static void note_written(Machine *machine, const Transfer *transfer) {
    Leaks *leaks = &machine->memory.leaks;
    leaks->has_reached_stream |= !transfer->is_regular && !transfer->is_device;
    const MapValue *was_written = map_find(&leaks->files, transfer->file.inode);
    if (!transfer->is_regular || (was_written && was_written->number))
        return;
    note_file(machine, transfer->file.inode, true);
    if (note_mappings(machine, transfer->file.inode))
        report(machine, "tensor data is written to a file that the program has mapped");
}

static bool may_hold_tensor_data(Machine *machine, const Transfer *transfer) {
    const Leaks *leaks = &machine->memory.leaks;
    return !transfer->is_device &&
           (leaks->has_forked ||
            (transfer->is_regular ? map_find(&leaks->files, transfer->file.inode) != NULL
                                  : leaks->has_reached_stream));
}

static void follow_mapping(Machine *machine, const Syscall *call, const Transfer *transfer) {
    // A compiler at run time maps its code twice.
    if (may_hold_tensor_data(machine, transfer) && !(call->arguments[2] & PROT_EXEC))
        report(machine, "a file that may hold tensor data is mapped");
    if ((call->arguments[2] & PROT_WRITE) && (call->arguments[3] & MAP_SHARED))
        note_file(machine, transfer->file.inode, false);
}

static void follow_read(Machine *machine, const Transfer *transfer) {
    if (!machine->memory.leaks.has_seen_mappings)
        note_mappings(machine, ANY_SHARED);
    if (!may_hold_tensor_data(machine, transfer))
        return;
    Tag tag = unknown_answer(machine, "what a file or pipe gives back of tensor data");
    for (int i = 0; i < transfer->piece_count; i++)
        machine_taint_range(machine, transfer->pieces[i], tag);
    // The other end may answer by how much it sends.
    if (!transfer->is_regular)
        machine->cpu.general_tags[SYSCALL_RESULT] = tag_pair(tag);
}

// The calls on sockets, as those on files that do the same.
static Syscall as_file_call(Machine *machine, const Syscall *call) {
    Syscall plain = *call;
    struct msghdr message;
    if (call->number == SYS_sendto || call->number == SYS_recvfrom) {
        plain.number = call->number == SYS_sendto ? SYS_write : SYS_read;
    } else if ((call->number == SYS_sendmsg || call->number == SYS_recvmsg) &&
               target_read(caller(machine), call->arguments[1], &message, sizeof message)) {
        plain.number = call->number == SYS_sendmsg ? SYS_writev : SYS_readv;
        plain.arguments[1] = (uintptr_t)message.msg_iov;
        plain.arguments[2] = message.msg_iovlen;
    }
    return plain;
}

static void follow_transfer(Machine *machine, const Syscall *call) {
    TargetThread *thread = caller(machine);
    Transfer transfer;
    // These copy between files, and the source may be the input.
    if (call->number == SYS_sendfile || call->number == SYS_splice) {
        if (transfer_identify(thread, (int)call->arguments[call->number == SYS_splice ? 2 : 0],
                              &transfer))
            note_written(machine, &transfer);
        return;
    }
    if (!transfer_describe(thread, call, &transfer) &&
        !(transfer_describe_empty(thread, call, &transfer) && transfer.is_at_end))
        return;
    if (transfer.is_mapping) {
        follow_mapping(machine, call, &transfer);
    } else if (transfer.is_read) {
        follow_read(machine, &transfer);
    } else {
        bool has_data = transfer.piece_count == MAX_TRANSFER_PIECES;
        for (int i = 0; i < transfer.piece_count; i++)
            has_data |= memory_holds_tensor_data(&machine->memory, transfer.pieces[i].address,
                                                 transfer.pieces[i].size);
        if (has_data)
            note_written(machine, &transfer);
    }
}

// The child of posix_spawn, and so of system, runs only the C library's code before it becomes
// another program. That code's address is the first word on its stack.
bool leaks_is_spawn(Machine *machine, const Syscall *call) {
    uint64_t start;
    return call->number == SYS_clone && (call->arguments[0] & CLONE_VFORK) &&
           memory_read_code(&machine->memory, call->arguments[1], (uint8_t *)&start,
                            sizeof start) == sizeof start &&
           modules_locate(machine->modules, caller(machine), start).is_system_library;
}

static void follow_children(Machine *machine, const Syscall *call, bool is_spawn) {
    Leaks *leaks = &machine->memory.leaks;
    bool forks = call->number == SYS_fork || call->number == SYS_vfork ||
                 (call->number == SYS_clone && !(call->arguments[0] & CLONE_THREAD));
    if (forks && call->result > 0 && !is_spawn) {
        leaks->has_forked = true;
        if (call->number == SYS_vfork ||
            (call->number == SYS_clone && (call->arguments[0] & CLONE_VM)) ||
            note_mappings(machine, ANY_SHARED))
            report(machine, "a child process gets tensor data, and shares memory with the program");
        else
            machine_tainted_use(machine, machine->current,
                                "a child process gets a copy of tensor data",
                                unknown_answer(machine, "a fork"));
    }
    if ((call->number != SYS_wait4 && call->number != SYS_waitid) || call->result < 0 ||
        !(leaks->has_forked || leaks->has_reached_stream))
        return;
    MemoryRange status = call->number == SYS_wait4
                             ? (MemoryRange){call->arguments[1], sizeof(int)}
                             : (MemoryRange){call->arguments[2], sizeof(siginfo_t)};
    if (status.address)
        machine_taint_range(machine, status,
                            unknown_answer(machine, "the status of a child with tensor data"));
}

void leaks_follow_call(Machine *machine, const Syscall *call, bool is_spawn) {
    if (machine->memory.dynamic_stores == 0)
        return;
    check_arguments(machine, call);
    Syscall plain = as_file_call(machine, call);
    follow_transfer(machine, &plain);
    follow_children(machine, call, is_spawn);
}
