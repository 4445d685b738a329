// Branches, calls, the stack, and instructions that do nothing.
#include "shadow/calls/calls.h"
#include "shadow/handlers/handlers.h"
#include "shadow/trials/trial.h"

static void run_nothing(Machine *machine, Instruction *instruction) {
    (void)machine;
    (void)instruction;
}

static void run_pause(Machine *machine, Instruction *instruction) {
    (void)instruction;
    machine->requests |= WANTS_YIELD;
}

static void run_syscall(Machine *machine, Instruction *instruction) {
    (void)instruction;
    machine->requests |= WANTS_SYSCALL;
}

ALWAYS_INLINE void check_stack(Machine *machine, int pointer) {
    machine_require_static(machine, machine->cpu.general_tags[pointer],
                           "stack pointer that depends on tensor data");
}

static void push(Machine *machine, uint64_t value, uint64_t tags) {
    check_stack(machine, STACK_POINTER);
    store_integer(machine, machine->cpu.general[STACK_POINTER] - 8, 8, value, tags);
    set_general(&machine->cpu, STACK_POINTER, 8, machine->cpu.general[STACK_POINTER] - 8, 0);
}

static uint64_t pop(Machine *machine, uint64_t *tags) {
    check_stack(machine, STACK_POINTER);
    uint64_t value = load_integer(machine, machine->cpu.general[STACK_POINTER], 8, tags);
    set_general(&machine->cpu, STACK_POINTER, 8, machine->cpu.general[STACK_POINTER] + 8, 0);
    return value;
}

static void run_push(Machine *machine, Instruction *instruction) {
    uint64_t tags;
    uint64_t value = instruction_read_source(machine, instruction, 8, &tags);
    push(machine, value, tags);
}

static void run_pop(Machine *machine, Instruction *instruction) {
    uint64_t tags;
    uint64_t value = pop(machine, &tags);
    set_general(&machine->cpu, instruction->right, 8, value, tags);
}

static void run_leave(Machine *machine, Instruction *instruction) {
    (void)instruction;
    Cpu *cpu = &machine->cpu;
    check_stack(machine, FRAME_POINTER);
    uint64_t tags;
    uint64_t frame = load_integer(machine, cpu->general[FRAME_POINTER], 8, &tags);
    set_general(cpu, STACK_POINTER, 8, cpu->general[FRAME_POINTER] + 8, 0);
    set_general(cpu, FRAME_POINTER, 8, frame, tags);
}

static const char TAINTED_JUMP[] = "jump to an address that depends on tensor data";

static uint64_t read_destination(Machine *machine, Instruction *instruction) {
    uint64_t tags;
    uint64_t destination = instruction_read_source(machine, instruction, 8, &tags);
    machine_require_static(machine, tags, TAINTED_JUMP);
    return destination;
}

static void run_return(Machine *machine, Instruction *instruction) {
    (void)instruction;
    uint64_t tags;
    machine->cpu.rip = pop(machine, &tags);
    machine->requests |= HAPPENED_RETURN;
    machine_require_static(machine, tags, TAINTED_JUMP);
}

// True if the function need not be run.
static bool apply_call(Machine *machine, Instruction *instruction, uint64_t target) {
    if (machine->code->reports_nests && instruction->callee != target)
        translate_find_nests(machine, target);
    instruction->callee = target;
    if (((machine->cpu.general_tags[SECOND_ARGUMENT] & DYNAMIC_IN_PAIR) &&
         copy_call_apply(machine, target)) ||
        function_apply(machine, target))
        return true;
    return machine->trials->follows_guard && machine->trials->probe_depth == 0 &&
           guard_skips_call(machine, target);
}

static void run_call(Machine *machine, Instruction *instruction) {
    uint64_t destination = read_destination(machine, instruction);
    if (apply_call(machine, instruction, destination))
        return;
    push(machine, instruction->address + instruction->length, 0);
    machine->cpu.rip = destination;
    machine->requests |= HAPPENED_CALL;
}

static void run_jump(Machine *machine, Instruction *instruction) {
    machine->cpu.rip = (uint64_t)instruction->immediate;
}

// This is how a call reaches a shared library.
static void run_jump_through_memory(Machine *machine, Instruction *instruction) {
    uint64_t destination = read_destination(machine, instruction);
    if (apply_call(machine, instruction, destination))
        run_return(machine, instruction);
    else
        machine->cpu.rip = destination;
}

static void run_jump_through_register(Machine *machine, Instruction *instruction) {
    machine->cpu.rip = read_destination(machine, instruction);
    // This is how the loader goes on to a function that it has just looked up.
    if (machine->trials->follows_guard && machine->trials->probe_depth == 0 &&
        guard_skips_call(machine, machine->cpu.rip))
        run_return(machine, instruction);
}

// True if the machine has gone past the place where the two sides meet.
static bool follow_both_sides(Machine *machine, Instruction *instruction, bool taken) {
    Condition condition = machine_condition(machine, instruction);
    if (!tag_is_dynamic(condition.test) || machine->mode == MODE_SCOUT ||
        machine->mode == MODE_PROBE ||
        guard_refuses_other_side(machine, instruction, condition, taken))
        return false;
    if (!instruction->is_tainted_use && merge_branch(machine, instruction, condition, taken))
        return true;
    machine_tainted_use(machine, instruction, "branch on tensor data", condition.test);
    return false;
}

static void run_branch(Machine *machine, Instruction *instruction) {
    Cpu *cpu = &machine->cpu;
    bool taken = condition_holds(cpu, instruction);
    if (cpu->flags_origin != FLAGS_CONCRETE && follow_both_sides(machine, instruction, taken))
        return;
    cpu->rip = branch_destination(instruction, taken);
}

static uint64_t past_jump(Machine *machine, uint64_t address) {
    const Instruction *first = translate_block(machine, address)->instructions;
    return first->run == run_jump ? (uint64_t)first->immediate : address;
}

uint64_t control_identity(Machine *machine, const Instruction *instruction) {
    if (instruction->run != run_branch)
        return instruction->address;
    uint64_t ways[] = {past_jump(machine, instruction->address + instruction->length),
                       past_jump(machine, (uint64_t)instruction->immediate)};
    unsigned negated = instruction->condition & 1;
    return hash_mix(hash_mix(ways[negated], ways[!negated]), instruction->condition / 2);
}

uint64_t control_way_on(Machine *machine, const Cpu *cpu) {
    const Instruction *next = translate_block(machine, cpu->rip)->instructions;
    return next->run == run_branch && cpu->flags_origin == FLAGS_CONCRETE
               ? past_jump(machine, branch_destination(next, condition_holds(cpu, next)))
               : 0;
}

// In the order of the bits that condition_holds looks up.
static uint32_t condition_table(unsigned code) {
    uint32_t table = 0;
    for (unsigned flags = 0; flags < 32; flags++) {
        bool carry = flags & 1;
        bool parity = flags & 2;
        bool zero = flags & 4;
        bool sign = flags & 8;
        bool overflow = flags & 16;
        bool holds[] = {overflow,
                        carry,
                        zero,
                        carry || zero,
                        sign,
                        parity,
                        sign != overflow,
                        zero || sign != overflow};
        table |= (uint32_t)(holds[code / 2] != (code & 1)) << flags;
    }
    return table;
}

static Handler *transfer_handler(const Effect *effect) {
    switch (effect->control) {
    case CONTROL_SYSCALL: return run_syscall;
    case CONTROL_RETURN: return run_return;
    case CONTROL_CALL: return run_call;
    case CONTROL_BRANCH: return run_branch;
    default:
        return effect->has_immediate          ? run_jump
               : effect->memory != NO_OPERAND ? run_jump_through_memory
                                              : run_jump_through_register;
    }
}

Handler *control_handler(const Effect *effect, Instruction *instruction) {
    if (effect->op == EFFECT_SELECT_IF || effect->op == EFFECT_SET_IF ||
        (effect->op == EFFECT_TRANSFER && effect->control == CONTROL_BRANCH)) {
        instruction->condition = effect->condition;
        instruction->condition_table = condition_table(effect->condition);
    }
    instruction->ends_block = effect->op == EFFECT_TRANSFER || effect->op == EFFECT_SPIN;
    switch (effect->op) {
    case EFFECT_TRANSFER:
        instruction_set_source(instruction, effect, 0);
        instruction->immediate = (int64_t)effect->destination;
        return transfer_handler(effect);
    case EFFECT_PUSH: instruction_set_source(instruction, effect, 0); return run_push;
    case EFFECT_POP:
        instruction_set_source(instruction, effect, 0);
        return instruction->source_in_memory ? NULL : run_pop;
    case EFFECT_LEAVE: return run_leave;
    case EFFECT_SPIN: return run_pause;
    case EFFECT_NOTHING:
    case EFFECT_PADDING:
    case EFFECT_LANDING_PAD: return run_nothing;
    default: return NULL;
    }
}
