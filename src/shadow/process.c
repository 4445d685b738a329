// What the real process does for us: system calls, and the few instructions that we do not know.
#include <errno.h>
#include <linux/futex.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>

#include "shadow/core/scheduler.h"

// A step costs as much as some thousands of interpreted instructions.
enum { MAX_STEPS = 100000, WAITS_BEFORE_TIMEOUT = 1000 };

void process_import(Machine *machine, Cpu *cpu, const Registers *registers) {
    cpu_import(cpu, registers);
    if (cpu->is_extended)
        translate_track_upper_pieces(machine);
}

bool process_adopt_threads(Machine *machine, TargetThread *known, Error *error) {
    AUTO_FREE ThreadList ids = {0};
    bool ok = (list_push(&ids, known) || error_no_memory(error)) &&
              target_hold_threads(known, &ids, error);
    for (size_t i = 0; ok && i < ids.count; i++) {
        bool is_new = true;
        FOR_EACH (const Thread *, thread, &machine->scheduler->threads)
            is_new &= thread->id != ids.items[i];
        Registers registers;
        if (!is_new)
            continue;
        ok = target_get_registers(ids.items[i], &registers, error) &&
             (list_push(&machine->scheduler->threads, (Thread){.id = ids.items[i]}) ||
              error_no_memory(error));
        if (ok)
            process_import(machine, &list_last(&machine->scheduler->threads)->cpu, &registers);
    }
    return ok;
}

static bool run_for_real(Machine *machine, bool is_syscall, Stop *stop, Pause *pause,
                         Error *error) {
    Thread *thread = running_thread(machine);
    Registers registers;
    cpu_export(&machine->cpu, &registers);
    registers.rip = machine->current->address;
    memory_flush(&machine->memory);
    if (!target_set_registers(thread->id, &registers, error) ||
        !target_step(thread->id, is_syscall, stop, error))
        return false;
    memory_distrust(&machine->memory);
    if (stop->kind == STOP_EXITED || stop->kind == STOP_THREAD_ENDED) {
        thread->has_ended = true;
        machine->requests |= stop->kind == STOP_EXITED || machine->scheduler->running == 0
                                 ? HAPPENED_EXIT
                                 : WANTS_YIELD;
        pause->exit_status = stop->exit_status;
        return true;
    }
    if (!target_get_registers(thread->id, &registers, error))
        return false;
    process_import(machine, &machine->cpu, &registers);
    return true;
}

static Tag taint_of_operand(Machine *machine, const EffectOperand *operand, Tag taint) {
    const Cpu *cpu = &machine->cpu;
    if (operand->kind == OPERAND_GENERAL)
        return machine_taint(machine, taint, general_tags(cpu, operand->number, operand->size));
    if (operand->kind == OPERAND_MASK && cpu->is_extended)
        return machine_taint_lanes(machine, taint, &cpu->masks[operand->number], UINT64_MAX);
    for (int lane = 0; operand->kind == OPERAND_VECTOR && 4 * lane < operand->size; lane++)
        if (operand->number + lane / VECTOR_LANES * VECTOR_REGISTERS < cpu_piece_count(cpu))
            taint = machine_taint_word(machine, taint, cpu_vector_word(cpu, operand->number, lane));
    if (operand->kind != OPERAND_MEMORY)
        return taint;
    uint64_t address = operand->number == UNUSED_REGISTER ? effective_address(cpu, machine->current)
                                                          : cpu->general[operand->number];
    uint8_t bytes[64];
    size_t size = operand->size <= sizeof bytes ? operand->size : 0;
    size = memory_read_code(&machine->memory, address, bytes, size);
    for (size_t i = 0; i < size; i++)
        taint = machine_taint_word(machine, taint,
                                   memory_load_part(&machine->memory, address + i, 1,
                                                    machine_site(machine, machine->current)));
    return taint;
}

bool process_step(Machine *machine, Pause *pause, Error *error) {
    Instruction *instruction = machine->current;
    Effect effect = instruction_effect(instruction);
    Tag taint = effect.is_masked ? taint_of_operand(machine, &effect.mask, TAG_ZERO) : TAG_ZERO;
    for (int i = 0; i < effect.operand_count; i++)
        if (effect.operands[i].reads)
            taint = taint_of_operand(machine, &effect.operands[i], taint);
    if (effect.flags_read & dynamic_flags(&machine->cpu))
        taint = machine_taint(machine, taint, machine_flags_taint(machine));
    if (++machine->scheduler->steps > MAX_STEPS) {
        char extension[48];
        (void)effect_describe_extension(&effect, extension, sizeof extension);
        return error_set(
            error, ERROR_INPUT,
            "the program computes with %s instructions such as %s, which are not supported",
            extension, effect.name);
    }
    if (tag_is_dynamic(taint)) {
        char what[80];
        snprintf(what, sizeof what, "tensor data in an unsupported instruction (%s)", effect.name);
        machine_tainted_use(machine, instruction, what, taint);
    }
    if (effect.flags_written)
        keep_dynamic_flags(&machine->cpu, dynamic_flags(&machine->cpu) & ~effect.flags_written);
    Stop stop = {0};
    return run_for_real(machine, false, &stop, pause, error);
}

static bool is_sleep(const Syscall *call) {
    return call->number == SYS_nanosleep || call->number == SYS_clock_nanosleep;
}

static bool waits_for_event(const Syscall *call) {
    static const long WAITS[] = {SYS_poll,        SYS_ppoll,           SYS_select,
                                 SYS_pselect6,    SYS_pause,           SYS_epoll_wait,
                                 SYS_epoll_pwait, SYS_rt_sigtimedwait, SYS_rt_sigsuspend,
                                 SYS_accept,      SYS_accept4};
    for (size_t i = 0; i < COUNT_OF(WAITS); i++)
        if (call->number == WAITS[i])
            return true;
    return false;
}

static bool refuses_waits(const Machine *machine) {
    return machine->scheduler->refuses_waits && machine->scheduler->running == 0 &&
           machine->formula.sum_work > 0;
}

// A real wait would never end, since the thread that should end it runs only when we let it. So a
// wait returns at once, as waits may, and the next thread has its turn.
static bool answer_wait(Machine *machine, const Syscall *call, int64_t *result) {
    Thread *thread = running_thread(machine);
    *result = 0;
    if (call->number == SYS_sched_yield)
        return true;
    if (machine->scheduler->threads.count == 1 && !refuses_waits(machine))
        return false;
    if (is_sleep(call))
        return true;
    if (call->number != SYS_futex) {
        *result = -EINTR;
        return machine->scheduler->running != 0 && waits_for_event(call);
    }
    int command = (int)call->arguments[1] & FUTEX_CMD_MASK;
    if (command != FUTEX_WAIT && command != FUTEX_WAIT_BITSET)
        return command == FUTEX_WAKE || command == FUTEX_WAKE_BITSET;
    if (memory_load_word(&machine->memory, call->arguments[0], 0).bits !=
        (uint32_t)call->arguments[2]) {
        *result = -EAGAIN;
        thread->idle_waits = 0;
    } else if (call->arguments[3] != 0 && ++thread->idle_waits % WAITS_BEFORE_TIMEOUT == 0) {
        *result = -ETIMEDOUT;
    }
    return true;
}

static void forget_mapping(Machine *machine, uint64_t address, uint64_t size) {
    size = (size + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
    memory_forget(&machine->memory, address, size);
    translate_forget(machine, address, size);
}

static void forget_answer(Machine *machine, const Syscall *call) {
    static const struct {
        long number;
        int argument;
        size_t size; // 0 for as much as the call returns
    } ANSWERS[] = {
        {SYS_stat, 1, sizeof(struct stat)},
        {SYS_lstat, 1, sizeof(struct stat)},
        {SYS_fstat, 1, sizeof(struct stat)},
        {SYS_newfstatat, 2, sizeof(struct stat)},
        {SYS_statx, 4, sizeof(struct statx)},
        {SYS_clock_gettime, 1, sizeof(struct timespec)},
        {SYS_gettimeofday, 0, sizeof(struct timeval)},
        {SYS_getrusage, 1, sizeof(struct rusage)},
        {SYS_prlimit64, 3, sizeof(struct rlimit)},
        {SYS_sysinfo, 0, sizeof(struct sysinfo)},
        {SYS_sched_getaffinity, 2, 0},
        {SYS_getdents64, 1, 0},
        {SYS_getrandom, 0, 0},
        {SYS_wait4, 1, sizeof(int)},
        {SYS_waitid, 2, sizeof(siginfo_t)},
    };
    for (size_t i = 0; i < COUNT_OF(ANSWERS); i++)
        if (ANSWERS[i].number == call->number && call->arguments[ANSWERS[i].argument])
            memory_forget(&machine->memory, call->arguments[ANSWERS[i].argument],
                          ANSWERS[i].size ? ANSWERS[i].size : (size_t)call->result);
}

// Comparing pages finds most of what the kernel wrote, but not a zero written over a zero.
static void note_new_contents(Machine *machine, TargetThread *thread, const Syscall *call) {
    const uint64_t *arguments = call->arguments;
    uint64_t result = (uint64_t)call->result;
    Transfer transfer;
    if (call->result < 0)
        return;
    if (call->number == SYS_mmap) {
        forget_mapping(machine, result, arguments[1]);
    } else if (call->number == SYS_munmap ||
               (call->number == SYS_madvise && arguments[2] == MADV_DONTNEED)) {
        forget_mapping(machine, arguments[0], arguments[1]);
    } else if (call->number == SYS_mprotect && (arguments[2] & PROT_EXEC)) {
        translate_forget(machine, arguments[0], arguments[1]);
    } else if (call->number == SYS_mremap) {
        memory_remap(&machine->memory, arguments[0], result,
                     arguments[1] < arguments[2] ? arguments[1] : arguments[2]);
    } else if (call->number == SYS_brk) {
        uint64_t end = (result + PAGE_BYTES - 1) / PAGE_BYTES * PAGE_BYTES;
        if (end < machine->scheduler->program_break)
            forget_mapping(machine, end, machine->scheduler->program_break - end);
        machine->scheduler->program_break = end;
    } else if (transfer_describe(thread, call, &transfer) && transfer.is_read) {
        for (int i = 0; i < transfer.piece_count; i++)
            memory_forget(&machine->memory, transfer.pieces[i].address, transfer.pieces[i].size);
    } else {
        forget_answer(machine, call);
    }
}

bool process_syscall(Machine *machine, Pause *pause, Error *error) {
    Cpu *cpu = &machine->cpu;
    Syscall call = syscall_of(cpu->general);
    if (call.number == SYS_exit_group || call.number == SYS_execve) {
        machine->requests |= HAPPENED_EXIT;
        pause->exit_status = call.number == SYS_exit_group ? (int)(call.arguments[0] & 0xff) : 0;
        return true;
    }
    if (refuses_waits(machine) && waits_for_event(&call)) {
        machine->requests |= HAPPENED_WAIT;
        return true;
    }
    if (answer_wait(machine, &call, &call.result)) {
        set_general(cpu, SYSCALL_RESULT, 8, (uint64_t)call.result, 0);
        machine->requests |= WANTS_YIELD;
        return true;
    }
    TargetThread *thread = running_thread(machine)->id;
    bool is_spawn = leaks_is_spawn(machine, &call);
    Stop stop = {0};
    if (!run_for_real(machine, true, &stop, pause, error))
        return false;
    if (stop.kind != STOP_SYSCALL)
        return true;
    for (unsigned changed = CHANGED_BY_SYSCALL; changed; changed &= changed - 1)
        cpu->general_tags[__builtin_ctz(changed)] = 0;
    note_new_contents(machine, thread, &stop.syscall);
    leaks_follow_call(machine, &stop.syscall, is_spawn);
    pause->syscall = stop.syscall;
    machine->requests |= HAPPENED_SYSCALL;
    bool may_add_thread = call.number == SYS_clone || call.number == SYS_clone3;
    return !may_add_thread || process_adopt_threads(machine, thread, error);
}
