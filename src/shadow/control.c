// Branches, calls, the stack, and instructions that do nothing.
#include "shadow/interpreter.h"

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
    uint64_t tags = machine->cpu.general_tags[pointer];
    if (tags & DYNAMIC_IN_PAIR)
        machine_tainted_use(machine, machine->current, "stack pointer that depends on tensor data",
                            machine_taint(machine, TAG_ZERO, tags));
}

static void push(Machine *machine, uint64_t value, uint64_t tags) {
    check_stack(machine, RSP);
    store_integer(machine, machine->cpu.general[RSP] - 8, 8, value, tags);
    set_general(&machine->cpu, RSP, 8, machine->cpu.general[RSP] - 8, 0);
}

static uint64_t pop(Machine *machine, uint64_t *tags) {
    check_stack(machine, RSP);
    uint64_t value = load_integer(machine, machine->cpu.general[RSP], 8, tags);
    set_general(&machine->cpu, RSP, 8, machine->cpu.general[RSP] + 8, 0);
    return value;
}

static uint64_t read_operand(Machine *machine, Instruction *instruction, uint64_t *tags) {
    Cpu *cpu = &machine->cpu;
    if (!instruction->source_in_memory) {
        *tags = cpu->general_tags[instruction->right];
        return cpu->general[instruction->right] + (uint64_t)instruction->immediate;
    }
    uint64_t value = load_integer(machine, effective_address(cpu, instruction), 8, tags);
    if (address_is_dynamic(cpu, instruction))
        *tags =
            tag_pair(machine_taint(machine, machine_address_taint(machine, instruction), *tags));
    return value;
}

static void run_push(Machine *machine, Instruction *instruction) {
    uint64_t tags;
    uint64_t value = read_operand(machine, instruction, &tags);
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
    check_stack(machine, RBP);
    uint64_t tags;
    uint64_t frame = load_integer(machine, cpu->general[RBP], 8, &tags);
    set_general(cpu, RSP, 8, cpu->general[RBP] + 8, 0);
    set_general(cpu, RBP, 8, frame, tags);
}

static void check_destination(Machine *machine, Instruction *instruction, uint64_t tags) {
    if (tags & DYNAMIC_IN_PAIR)
        machine_tainted_use(machine, instruction, "jump to an address that depends on tensor data",
                            machine_taint(machine, TAG_ZERO, tags));
}

static uint64_t read_destination(Machine *machine, Instruction *instruction) {
    uint64_t tags;
    uint64_t destination = read_operand(machine, instruction, &tags);
    check_destination(machine, instruction, tags);
    return destination;
}

static void run_return(Machine *machine, Instruction *instruction) {
    uint64_t tags;
    machine->cpu.rip = pop(machine, &tags);
    machine->requests |= HAPPENED_RETURN;
    check_destination(machine, instruction, tags);
}

void control_find_nests(Machine *machine, uint64_t function) {
    if (map_find(&machine->nests.functions, function))
        return;
    const Module *module = modules_find(machine->modules, machine->memory.thread, function);
    machine->formula.exhausted |=
        module && module->is_system_library
            ? !map_insert(&machine->nests.functions, function)
            : !nests_add_function(&machine->nests, &machine->memory, function);
}

// True if the function need not be run.
static bool apply_call(Machine *machine, Instruction *instruction, uint64_t target) {
    if (machine->reports_nests && instruction->callee != target)
        control_find_nests(machine, instruction->callee = target);
    if (((machine->cpu.general_tags[RSI] & DYNAMIC_IN_PAIR) && copy_call_apply(machine, target)) ||
        function_apply(machine, target))
        return true;
    if (machine->follows_guard && machine->probe_depth == 0)
        guard_note_call(machine, target);
    return false;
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
}

// True if the machine has gone past the place where the two sides meet.
static bool follow_both_sides(Machine *machine, Instruction *instruction, bool taken) {
    Condition condition = machine_condition(machine, instruction);
    if (!tag_is_dynamic(condition.test) || machine->mode == MODE_SCOUT ||
        machine->mode == MODE_PROBE)
        return false;
    if (guard_refuses_other_side(machine, instruction, condition, taken))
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
    cpu->rip =
        taken ? (uint64_t)instruction->immediate : instruction->address + instruction->length;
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

// For push, pop, call and jump.
static bool describe_operand(const Decoded *decoded, Instruction *instruction) {
    const ZydisDecodedOperand *operand = &decoded->operands[0];
    instruction->right = ZERO_REGISTER;
    if (decoded->info.operand_width != 64 ||
        decoded->info.meta.branch_type == ZYDIS_BRANCH_TYPE_FAR)
        return false;
    if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY) {
        instruction->source_in_memory = true;
    } else if (operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
        uint64_t origin = operand->imm.is_relative ? decoded->address + decoded->info.length : 0;
        instruction->immediate = (int64_t)(origin + operand->imm.value.u);
    } else {
        int number = decode_general_number(operand->reg.value);
        instruction->right = (uint8_t)number;
        return number >= 0;
    }
    return true;
}

static Handler *transfer_handler(const Decoded *decoded, Instruction *instruction) {
    ZydisOperandType type = decoded->operands[0].type;
    // AMD's processors make these 16 bits wide, and Intel's do not.
    if ((decoded->info.attributes & ZYDIS_ATTRIB_HAS_OPERANDSIZE) && !decoded->info.raw.rex.W)
        return NULL;
    switch (decoded->info.mnemonic) {
    case ZYDIS_MNEMONIC_SYSCALL: return run_syscall;
    case ZYDIS_MNEMONIC_PAUSE: return decoded->info.raw.rex.B ? NULL : run_pause; // or xchg
    case ZYDIS_MNEMONIC_RET: return decoded->info.opcode == 0xc3 ? run_return : NULL;
    case ZYDIS_MNEMONIC_CALL: return describe_operand(decoded, instruction) ? run_call : NULL;
    case ZYDIS_MNEMONIC_JMP:
        return !describe_operand(decoded, instruction) ? NULL
               : type == ZYDIS_OPERAND_TYPE_IMMEDIATE  ? run_jump
               : type == ZYDIS_OPERAND_TYPE_MEMORY     ? run_jump_through_memory
                                                       : run_jump_through_register;
    default: break;
    }
    uint8_t row = decoded->info.opcode & 0xf0;
    bool tests_flags =
        decoded->info.meta.category == ZYDIS_CATEGORY_COND_BR && (row == 0x70 || row == 0x80);
    return tests_flags && describe_operand(decoded, instruction) ? run_branch : NULL;
}

Handler *control_handler(const Decoded *decoded, Instruction *instruction) {
    ZydisInstructionCategory category = decoded->info.meta.category;
    // The decoder also knows the Xeon Phi's branches and prefetches.
    if (decoded->info.encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY)
        return NULL;
    if (category == ZYDIS_CATEGORY_COND_BR || category == ZYDIS_CATEGORY_CMOV ||
        category == ZYDIS_CATEGORY_SETCC) {
        instruction->condition = decoded->info.opcode & 0xf;
        instruction->condition_table = condition_table(instruction->condition);
    }
    Handler *handler = transfer_handler(decoded, instruction);
    instruction->ends_block = handler != NULL;
    if (handler)
        return handler;
    switch (decoded->info.mnemonic) {
    case ZYDIS_MNEMONIC_PUSH: return describe_operand(decoded, instruction) ? run_push : NULL;
    case ZYDIS_MNEMONIC_POP:
        return describe_operand(decoded, instruction) && !instruction->source_in_memory ? run_pop
                                                                                        : NULL;
    case ZYDIS_MNEMONIC_LEAVE: return decoded->info.operand_width == 64 ? run_leave : NULL;
    case ZYDIS_MNEMONIC_ENDBR64:
    case ZYDIS_MNEMONIC_LFENCE:
    case ZYDIS_MNEMONIC_MFENCE:
    case ZYDIS_MNEMONIC_SFENCE: return run_nothing;
    // AMD's processors refuse the register form of prefetchw, which counts as a nop.
    case ZYDIS_MNEMONIC_NOP: return decoded->info.opcode == 0x0d ? NULL : run_nothing;
    default: return category == ZYDIS_CATEGORY_PREFETCH ? run_nothing : NULL;
    }
}
