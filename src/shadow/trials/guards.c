// Branches that refuse bad data, as in `if (isnan(x)) { puts("bad input"); exit(1); }`. The program
// gives no result on their other side, so the model need not have one either.
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "expr/nans.h"
#include "expr/signs.h"
#include "shadow/trials/trial.h"

// Enough to format a message and exit. A side that takes longer counts as an ordinary branch.
enum { MAX_STEPS = 20000, MAX_SYSTEM_CALLS = 32 };

// Gives the system call a result without making it. False unless it only serves a message or abort.
static bool pretend_system_call(Cpu *cpu) {
    Syscall call = syscall_of(cpu->general);
    uint64_t result = 0;
    switch (call.number) {
    case SYS_write:
        if (call.arguments[0] != STDOUT_FILENO && call.arguments[0] != STDERR_FILENO)
            return false;
        result = call.arguments[2];
        break;
    case SYS_brk:
    case SYS_mmap: result = (uint64_t)-ENOMEM; break;
    case SYS_fstat:
    case SYS_newfstatat:
    case SYS_ioctl:
    case SYS_lseek: result = (uint64_t)-EBADF; break;
    case SYS_munmap:
    case SYS_rt_sigprocmask:
    case SYS_gettid:
    case SYS_getpid: break;
    default: return false;
    }
    set_general(cpu, SYSCALL_RESULT, 8, result, 0);
    return true;
}

// The message may show the bad number. Unlike the sample's, that is no trouble to format.
void guard_note_call(Machine *machine, uint64_t target) {
    enum { ARGUMENT_REGISTERS = 8 };
    for (int i = 0; i < ARGUMENT_REGISTERS && machine_in_system_library(machine, target); i++)
        half_set_concrete(&machine->cpu.vectors[i].halves[0], _mm_set1_epi32(-1));
}

// Whether the program's own code has chosen by tensor data since branch number `first`. Other data
// could then escape the failure.
static bool has_had_choice(Machine *machine, size_t first) {
    bool has_had = false;
    for (size_t i = first; i < machine->trials->probed_branches.count; i++)
        has_had |=
            !machine_in_system_library(machine, machine->trials->probed_branches.items[i]->address);
    (void)machine_take_coverage(machine, first);
    return has_had;
}

static bool ends_in_failure(Machine *machine, uint64_t start) {
    Cpu *cpu = &machine->cpu;
    Trial trial;
    trial_begin(machine, &trial, MODE_PROBE);
    size_t first_branch = machine->trials->probed_branches.count;
    machine->trials->follows_guard = true;
    cpu->rip = start;
    bool fails = false;
    for (int i = 0; i < MAX_SYSTEM_CALLS; i++) {
        int steps;
        machine->requests = 0;
        trial_run(machine, (Position){0}, MAX_STEPS, NULL, &steps);
        if (!(machine->requests & WANTS_SYSCALL))
            break;
        Syscall call = syscall_of(cpu->general);
        fails = call.number == SYS_tgkill ||
                (call.number == SYS_exit_group && (uint8_t)call.arguments[0] != 0);
        if (fails || !pretend_system_call(cpu))
            break;
    }
    trial_erase(machine, &trial);
    trial_end(machine, &trial);
    machine->trials->follows_guard = false;
    return !has_had_choice(machine, first_branch) && fails;
}

// Whether the test gives `outcome` for NaNs or infinities alone. Vector code tests many at once.
static bool is_for_bad_data(Formula *formula, Tag test, bool outcome) {
    bool bad_outcome;
    if (!signs_are(formula, test))
        return nans_tested_value(formula, test, &bad_outcome) != TAG_ZERO && outcome == bad_outcome;
    for (; outcome && test != TAG_ZERO; test = formula_expr(formula, test).b) {
        Tag word = formula_expr(formula, test).a;
        if (!tag_is_dynamic(word))
            continue;
        Condition lane =
            algebra_is_mask(formula, word) ? algebra_sign(formula, word) : (Condition){0};
        if (!is_for_bad_data(formula, lane.test, !lane.negated))
            return false;
    }
    return outcome;
}

bool guard_refuses_other_side(Machine *machine, Instruction *branch, Condition condition,
                              bool taken) {
    if (!is_for_bad_data(&machine->formula, condition.test, taken == condition.negated))
        return false;
    if (!branch->is_judged_as_guard) {
        branch->is_judged_as_guard = true;
        branch->is_guard = ends_in_failure(machine, branch_destination(branch, !taken));
    }
    return branch->is_guard;
}
