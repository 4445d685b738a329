// Branches that refuse bad data, as in `if (isnan(x)) { puts("bad input"); exit(1); }`, or an id
// outside a table. The program gives no result on their other side, so the model need not have one
// either.
#include <errno.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "expr/ids.h"
#include "expr/nans.h"
#include "expr/signs.h"
#include "shadow/trials/trial.h"
#include "support/text.h"

// Enough for an engine to log a message, hand it to its caller, and exit. A side
// that takes longer, or computes on, counts as an ordinary branch.
enum { STEPS_IN_LEG = 1 << 14, MAX_LEGS = 64, MAX_SUMS = 256 };

static bool is_time_zone(Machine *machine, uint64_t address) {
    char path[32] = "";
    memory_read_code(&machine->memory, address, (uint8_t *)path, sizeof path - 1);
    return strcmp(path, "/etc/localtime") == 0 || text_starts_with(path, "/usr/share/zoneinfo/");
}

// Gives the system call a result without making it. False unless it only serves a message or abort.
static bool pretend_system_call(Machine *machine) {
    Cpu *cpu = &machine->cpu;
    Syscall call = syscall_of(cpu->general);
    uint64_t result = 0;
    switch (call.number) {
    case SYS_write:
        if (call.arguments[0] != STDOUT_FILENO && call.arguments[0] != STDERR_FILENO)
            return false;
        result = call.arguments[2];
        break;
    case SYS_openat:
        if (!is_time_zone(machine, call.arguments[1]))
            return false;
        result = (uint64_t)-ENOENT;
        break;
    case SYS_brk:
    case SYS_mmap: result = (uint64_t)-ENOMEM; break;
    case SYS_fstat:
    case SYS_newfstatat:
    case SYS_ioctl:
    case SYS_lseek: result = (uint64_t)-EBADF; break;
    case SYS_munmap:
    case SYS_futex:
    case SYS_rt_sigprocmask:
    case SYS_gettid:
    case SYS_getpid: break;
    default: return false;
    }
    set_general(cpu, SYSCALL_RESULT, 8, result, 0);
    return true;
}

bool guard_skips_call(Machine *machine, uint64_t target) {
    enum { ARGUMENT_REGISTERS = 8 };
    Cpu *cpu = &machine->cpu;
    const Module *module = modules_find(machine->modules, machine->memory.thread, target);
    Mapping mapping;
    // A log asks for the time, which lies in a page that only the process itself can read.
    if (!module && mappings_find(machine->memory.thread, target, &mapping) &&
        strcmp(mapping.path, "[vdso]") == 0) {
        set_general(cpu, RETURNED_INTEGER, 8, 0, 0);
        return true;
    }
    if (!module || !module->is_system_library)
        return false;
    // An empty backtrace spares the search of all symbols for each caller's name.
    if (target == module->backtrace_function) {
        set_general(cpu, RETURNED_INTEGER, 8, 0, 0);
        return true;
    }
    // An engine takes long to free its memory, and the status is settled by then.
    if (target == module->exit_function && !(cpu->general_tags[FIRST_ARGUMENT] & DYNAMIC_IN_PAIR)) {
        set_general(cpu, SYSCALL_NUMBER, 8, SYS_exit_group, 0);
        machine->requests |= WANTS_SYSCALL;
        return true;
    }
    // The message may show the bad number. Unlike the sample's, that is no trouble to format.
    for (int i = 0; i < ARGUMENT_REGISTERS; i++)
        half_set_concrete(&cpu->vectors[i].halves[0], _mm_set1_epi32(-1));
    const int integers[] = {SECOND_ARGUMENT, THIRD_ARGUMENT, FOURTH_ARGUMENT};
    for (size_t i = 0; i < COUNT_OF(integers); i++)
        cpu->general_tags[integers[i]] = 0;
    return false;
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
    bool was_probed = machine->formula.is_probed;
    machine->trials->follows_guard = machine->formula.is_probed = true;
    cpu->rip = start;
    bool fails = false;
    for (int i = 0; i < MAX_LEGS && machine->formula.sum_work - trial.sum_work < MAX_SUMS; i++) {
        int steps;
        machine->requests = 0;
        trial_run(machine, (Position){0}, STEPS_IN_LEG, NULL, &steps);
        if (steps == STEPS_IN_LEG && !(machine->requests & WANTS_SYSCALL))
            continue;
        // What the C library works out with instructions that we lack, such as x87, is for its
        // text.
        if ((machine->requests & WANTS_STEP) &&
            machine_in_system_library(machine, machine->current->address))
            continue;
        if (!(machine->requests & WANTS_SYSCALL))
            break;
        Syscall call = syscall_of(cpu->general);
        fails = call.number == SYS_tgkill ||
                (call.number == SYS_exit_group && (uint8_t)call.arguments[0] != 0);
        if (fails || !pretend_system_call(machine))
            break;
    }
    trial_erase(machine, &trial);
    trial_end(machine, &trial);
    machine->trials->follows_guard = false;
    machine->formula.is_probed = was_probed;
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

// The id from which on the test gives `outcome` for all that a table could have, or INT32_MAX. One
// that is refused in the middle of a table does not end it.
static int64_t end_of_accepted_ids(const Piecewise *test, bool outcome) {
    enum { PAST_ANY_TABLE = 1 << 24 };
    int64_t end = INT32_MAX;
    for (const Piece *piece = piecewise_piece_at(test, PAST_ANY_TABLE);
         piece && piece->first > 0 && (piece_value(piece, piece->first) != 0) == outcome;
         piece = piecewise_piece_at(test, end - 1))
        end = piece->first;
    return end;
}

// Whether the test gives `outcome` for neither of the ids 0 and 1.
static bool is_for_stray_ids(Formula *formula, Tag test, bool outcome, Tag *id, int64_t *limit) {
    IdFunction function = ids_read(formula, &(Word){{.tag = test}}, 4);
    const Piece *piece = function.id && piecewise_is_steps(&function.values)
                             ? piecewise_piece_at(&function.values, 0)
                             : NULL;
    if (!piece || (piece_value(piece, 0) != 0) == outcome)
        return false;
    *id = function.id;
    *limit = end_of_accepted_ids(&function.values, outcome);
    return piecewise_piece_last(&function.values, piece) > 0 && ids_sample(formula, *id) < *limit;
}

bool guard_refuses_other_side(Machine *machine, Instruction *branch, Condition condition,
                              bool taken) {
    Formula *formula = &machine->formula;
    bool outcome = taken == condition.negated;
    Tag id = TAG_ZERO;
    int64_t limit = 0;
    if ((branch->is_judged_as_guard && !branch->is_guard) ||
        !(is_for_bad_data(formula, condition.test, outcome) ||
          (ids_exist(formula) && is_for_stray_ids(formula, condition.test, outcome, &id, &limit))))
        return false;
    if (!branch->is_judged_as_guard) {
        branch->is_judged_as_guard = true;
        branch->is_guard = ends_in_failure(machine, branch_destination(branch, !taken));
    }
    if (branch->is_guard && id)
        ids_note_limit(formula, id, limit);
    return branch->is_guard;
}
