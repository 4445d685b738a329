// The common integer instructions, for operands that hold no tensor data. With such data they go to
// run_generic, as do all the rarer ones.
#include "expr/bytes.h"
#include "expr/signs.h"
#include "isa/x86/alu.h"
#include "shadow/core/addresses.h"
#include "shadow/handlers/handlers.h"

// An immediate counts as the zero register plus a constant.
typedef enum { REGISTER_REGISTER, REGISTER_MEMORY, MEMORY_REGISTER, FORM_COUNT } Form;

#define FOR_SIZES(X, ...) X(__VA_ARGS__, 1) X(__VA_ARGS__, 2) X(__VA_ARGS__, 4) X(__VA_ARGS__, 8)
#define FOR_FORMS(X, ...)                        \
    FOR_SIZES(X, __VA_ARGS__, REGISTER_REGISTER) \
    FOR_SIZES(X, __VA_ARGS__, REGISTER_MEMORY)   \
    FOR_SIZES(X, __VA_ARGS__, MEMORY_REGISTER)
#define FOR_OPERATIONS(X)         \
    FOR_FORMS(X, EFFECT_ADD)      \
    FOR_FORMS(X, EFFECT_SUBTRACT) \
    FOR_FORMS(X, EFFECT_AND)      \
    FOR_FORMS(X, EFFECT_OR)       \
    FOR_FORMS(X, EFFECT_XOR) FOR_FORMS(X, EFFECT_COMPARE_FLAGS) FOR_FORMS(X, EFFECT_TEST_FLAGS)

ALWAYS_INLINE uint64_t compute(Cpu *cpu, EffectOp op, bool is_signed, size_t size, uint64_t a,
                               uint64_t b) {
    cpu->flags_origin = FLAGS_CONCRETE;
    return alu_compute(op, is_signed, size, a, b, &cpu->status_flags);
}

ALWAYS_INLINE uint64_t read_source(Machine *machine, const Instruction *instruction, Form form,
                                   size_t size, uint64_t *tags) {
    const Cpu *cpu = &machine->cpu;
    if (form == REGISTER_MEMORY)
        return load_integer(machine, effective_address(cpu, instruction), size, tags);
    *tags = general_tags(cpu, instruction->right, size);
    return cpu->general[instruction->right] + (uint64_t)instruction->immediate;
}

ALWAYS_INLINE bool has_tainted_address(const Machine *machine, const Instruction *instruction,
                                       Form form) {
    return form != REGISTER_REGISTER && address_is_dynamic(&machine->cpu, instruction);
}

// stdio compares the first byte of each buffer with EOF, which no byte can equal.
static bool compares_byte_with_eof(const Machine *machine, const Instruction *instruction) {
    Byte bytes[WORD_BYTES];
    bytes_of_tag(&machine->formula, (Tag)machine->cpu.general_tags[instruction->left], bytes);
    return instruction->right == ZERO_REGISTER && (int32_t)instruction->immediate == -1 &&
           byte_is(bytes[WORD_BYTES - 1], 0);
}

static void note_mask_test(Machine *machine, const Instruction *instruction, Tag mask,
                           bool tests_itself, size_t size) {
    Cpu *cpu = &machine->cpu;
    if (!signs_are(&machine->formula, mask) || size == 8 ||
        (instruction->right != ZERO_REGISTER && !tests_itself))
        return;
    uint64_t bits =
        (tests_itself ? UINT64_MAX : (uint64_t)instruction->immediate) & size_mask(size);
    set_flags_origin(cpu, FLAGS_MASK_TESTED, mask,
                     formula_literal(&machine->formula, (uint32_t)bits));
    cpu->tested_sign = 1U << (8 * size - 1);
}

// That all lanes are set is tested by a comparison with a constant.
static void note_full_mask_test(Machine *machine, const Instruction *instruction, Tag mask) {
    uint32_t all = (uint32_t)instruction->immediate;
    Tag inverse = instruction->right == ZERO_REGISTER ? signs_invert(&machine->formula, mask, all)
                                                      : TAG_UNNAMED;
    if (inverse == TAG_UNNAMED)
        return;
    set_flags_origin(&machine->cpu, FLAGS_MASK_TESTED, inverse,
                     formula_literal(&machine->formula, all));
    machine->cpu.tested_sign = 0;
}

// `tags` are those of a number that has been tested against itself or compared with zero.
static void note_sign_test(Cpu *cpu, uint64_t tags, size_t size) {
    Tag top = (Tag)(tags >> (size == 8 ? 32 : 0));
    if (cpu->flags_origin == FLAGS_OPAQUE && size >= 4 && tag_is_dynamic(top))
        set_flags_origin(cpu, FLAGS_SIGN_TESTED, top, TAG_ZERO);
}

ALWAYS_INLINE void arithmetic(Machine *machine, Instruction *instruction, EffectOp operation,
                              Form form, size_t size) {
    Cpu *cpu = &machine->cpu;
    uint64_t address = effective_address(cpu, instruction);
    uint64_t right_tags;
    uint64_t right = read_source(machine, instruction, form, size, &right_tags);
    uint64_t left_tags = general_tags(cpu, instruction->left, size);
    uint64_t left = form == MEMORY_REGISTER ? load_integer(machine, address, size, &left_tags)
                                            : cpu->general[instruction->left];
    if (((left_tags | right_tags) & DYNAMIC_IN_PAIR) ||
        has_tainted_address(machine, instruction, form)) {
        run_generic(machine, instruction);
        if (operation == EFFECT_COMPARE_FLAGS && size == 4 && form == REGISTER_REGISTER &&
            tag_is_dynamic((Tag)left_tags) && compares_byte_with_eof(machine, instruction))
            keep_dynamic_flags(cpu, FLAG_PARITY | FLAG_ADJUST);
        bool tests_itself = operation == EFFECT_TEST_FLAGS && form == REGISTER_REGISTER &&
                            instruction->left == instruction->right;
        if (operation == EFFECT_TEST_FLAGS && form == REGISTER_REGISTER)
            note_mask_test(machine, instruction, (Tag)cpu->general_tags[instruction->left],
                           tests_itself, size);
        if (operation == EFFECT_TEST_FLAGS && form == MEMORY_REGISTER && size == 4 &&
            !has_tainted_address(machine, instruction, form))
            note_mask_test(machine, instruction, (Tag)left_tags, false, size);
        if (operation == EFFECT_COMPARE_FLAGS && form == REGISTER_REGISTER && size == 4)
            note_full_mask_test(machine, instruction, (Tag)left_tags);
        bool compares_with_zero =
            operation == EFFECT_COMPARE_FLAGS && right == 0 && !(right_tags & DYNAMIC_IN_PAIR);
        if ((tests_itself || compares_with_zero) &&
            !has_tainted_address(machine, instruction, form))
            note_sign_test(cpu, left_tags, size);
        return;
    }
    uint64_t result = compute(cpu, operation, true, size, left, right);
    if (operation == EFFECT_COMPARE_FLAGS || operation == EFFECT_TEST_FLAGS)
        return;
    if (form == MEMORY_REGISTER)
        store_integer(machine, address, size, result, 0);
    else
        set_general(cpu, instruction->target, size, result, 0);
}

ALWAYS_INLINE void move(Machine *machine, Instruction *instruction, Form form, size_t size) {
    uint64_t tags;
    uint64_t value = read_source(machine, instruction, form, size, &tags);
    bool is_piece = size < 4 && form != MEMORY_REGISTER;
    if (has_tainted_address(machine, instruction, form) || (is_piece && tag_is_dynamic((Tag)tags)))
        run_generic(machine, instruction);
    else if (form == MEMORY_REGISTER)
        store_integer(machine, effective_address(&machine->cpu, instruction), size, value, tags);
    else
        set_general(&machine->cpu, instruction->target, size, value, is_piece ? 0 : tags);
}

#define DEFINE_ARITHMETIC(operation, form, size)                                                \
    static void run_##operation##_##form##_##size(Machine *machine, Instruction *instruction) { \
        arithmetic(machine, instruction, operation, form, size);                                \
    }
#define DEFINE_MOVE(name, form, size)                                                      \
    static void run_##name##_##form##_##size(Machine *machine, Instruction *instruction) { \
        move(machine, instruction, form, size);                                            \
    }
#define LIST_ARITHMETIC(operation, form, size) \
    [operation][form][size] = run_##operation##_##form##_##size,
#define LIST_MOVE(name, form, size) [form][size] = run_##name##_##form##_##size,

FOR_OPERATIONS(DEFINE_ARITHMETIC)
FOR_FORMS(DEFINE_MOVE, MOV)

static Handler *const ARITHMETIC[EFFECT_TEST_FLAGS + 1][FORM_COUNT][9] = {
    FOR_OPERATIONS(LIST_ARITHMETIC)};
static Handler *const MOVES[FORM_COUNT][9] = {FOR_FORMS(LIST_MOVE, MOV)};

// The handlers below are rare enough to read the size and the form from the instruction.
uint64_t instruction_read_source(Machine *machine, Instruction *instruction, size_t size,
                                 uint64_t *tags) {
    return instruction->source_in_memory
               ? load_operand_integer(machine, instruction, size, tags)
               : read_source(machine, instruction, REGISTER_REGISTER, size, tags);
}

static int64_t sign_extend(uint64_t value, size_t size) {
    return (int64_t)(value << (64 - 8 * size)) >> (64 - 8 * size);
}

ALWAYS_INLINE void extend(Machine *machine, Instruction *instruction, bool with_sign) {
    uint64_t tags;
    uint64_t value = instruction_read_source(machine, instruction, instruction->source_size, &tags);
    Word word = word_of((uint32_t)value, (Tag)tags);
    value = with_sign ? (uint64_t)sign_extend(value, instruction->source_size)
                      : value & size_mask(instruction->source_size);
    bool is_narrow = instruction->source_size < 4 && tags > TAG_UNNAMED;
    bool needs_upper_word = (with_sign && instruction->size == 8) || !is_narrow;
    if ((tags & DYNAMIC_IN_PAIR) &&
        (needs_upper_word || address_is_dynamic(&machine->cpu, instruction))) {
        run_generic(machine, instruction);
        return;
    }
    // A load has extended by zeros already.
    if (is_narrow && (with_sign || !instruction->source_in_memory))
        tags = bytes_extend(&machine->formula, &word, instruction->source_size, with_sign,
                            machine_site(machine, instruction))
                   .tag;
    set_general(&machine->cpu, instruction->target, instruction->size, value, is_narrow ? tags : 0);
}

static void run_zero_extend(Machine *machine, Instruction *instruction) {
    extend(machine, instruction, false);
}

static void run_sign_extend(Machine *machine, Instruction *instruction) {
    extend(machine, instruction, true);
}

static uint64_t tags_of_address(Machine *machine, Instruction *instruction, uint64_t value) {
    const uint64_t *tags = machine->cpu.general_tags;
    if (instruction->size == 4 && instruction->shift == 0 && instruction->displacement == 0) {
        Tag signs = signs_join(&machine->formula, (Tag)tags[instruction->base],
                               (Tag)tags[instruction->index]);
        if (signs != TAG_UNNAMED)
            return signs;
    }
    Tag step = address_as_bit_step(machine, instruction);
    if (step != TAG_UNNAMED)
        return step;
    Address address;
    address_of_operand(machine, instruction, instruction->size, &address);
    return address_tags(machine, &address, value, instruction->size);
}

static void run_load_address(Machine *machine, Instruction *instruction) {
    Cpu *cpu = &machine->cpu;
    uint64_t tags = 0;
    uint64_t value = effective_address(cpu, instruction);
    if (address_is_dynamic(cpu, instruction))
        tags = tags_of_address(machine, instruction, value);
    set_general(cpu, instruction->target, instruction->size, value, tags);
}

// inc and dec, which keep the carry flag.
static void run_count(Machine *machine, Instruction *instruction) {
    Cpu *cpu = &machine->cpu;
    if ((cpu->general_tags[instruction->target] & DYNAMIC_IN_PAIR)) {
        run_generic(machine, instruction);
        return;
    }
    uint32_t carry = cpu->status_flags & FLAG_CARRY;
    uint32_t dynamic_carry = dynamic_flags(cpu) & FLAG_CARRY;
    uint64_t value = cpu->general[instruction->target];
    size_t size = instruction->size == 8 ? 8 : 4;
    value = instruction->immediate > 0 ? compute(cpu, EFFECT_ADD, true, size, value, 1)
                                       : compute(cpu, EFFECT_SUBTRACT, true, size, value, 1);
    cpu->status_flags = (cpu->status_flags & ~FLAG_CARRY) | carry;
    keep_dynamic_flags(cpu, dynamic_carry);
    set_general(cpu, instruction->target, instruction->size, value, 0);
}

ALWAYS_INLINE void shift(Machine *machine, Instruction *instruction, EffectOp op) {
    Cpu *cpu = &machine->cpu;
    size_t size = instruction->size == 8 ? 8 : 4;
    if (cpu->general_tags[instruction->target] & DYNAMIC_IN_PAIR)
        run_generic(machine, instruction);
    else
        set_general(cpu, instruction->target, size,
                    compute(cpu, op, instruction->is_signed, size,
                            cpu->general[instruction->target], (uint64_t)instruction->immediate),
                    0);
}

static void run_shift_left(Machine *machine, Instruction *instruction) {
    shift(machine, instruction, EFFECT_SHIFT_LEFT);
}

static void run_shift_right(Machine *machine, Instruction *instruction) {
    shift(machine, instruction, EFFECT_SHIFT_RIGHT);
}

static void run_multiply(Machine *machine, Instruction *instruction) {
    Cpu *cpu = &machine->cpu;
    uint64_t tags;
    uint64_t value = instruction_read_source(machine, instruction, instruction->size, &tags);
    uint64_t factor = cpu->general[instruction->left] + (uint64_t)instruction->factor;
    if ((tags | cpu->general_tags[instruction->left]) & DYNAMIC_IN_PAIR) {
        run_generic(machine, instruction);
        return;
    }
    value = compute(cpu, EFFECT_MULTIPLY, true, instruction->size, value, factor);
    set_general(cpu, instruction->target, instruction->size, value, 0);
}

// Functions of an id for the quotient and the remainder, if the divisor is a positive constant.
static void divide_id(Machine *machine, const Instruction *instruction, uint64_t divisor,
                      IdFunction results[2]) {
    const Cpu *cpu = &machine->cpu;
    size_t size = instruction->size;
    IdFunction low = machine_id_function(machine, cpu->general[instruction->target],
                                         cpu->general_tags[instruction->target], size);
    IdFunction high = machine_id_function(machine, cpu->general[instruction->left],
                                          cpu->general_tags[instruction->left], size);
    ids_unite(&machine->formula, &low, &high);
    int bits = 8 * (int)size;
    Piecewise dividend =
        piecewise_add(piecewise_multiply(piecewise_wrap(high.values, bits, instruction->is_signed),
                                         piecewise_constant((Wide)1 << bits)),
                      piecewise_wrap(low.values, bits, false));
    Piecewise towards_zero = piecewise_multiply(piecewise_less(dividend, piecewise_constant(0)),
                                                piecewise_constant(divisor - 1));
    results[0] = results[1] = low;
    results[0].values = piecewise_divide(piecewise_add(dividend, towards_zero), divisor);
    results[1].values = piecewise_subtract(
        dividend, piecewise_multiply(results[0].values, piecewise_constant(divisor)));
}

// Not left to a stub, which a bad divisor would crash. The dividend is left:target, and those two
// get the remainder and the quotient.
static void run_divide(Machine *machine, Instruction *instruction) {
    Cpu *cpu = &machine->cpu;
    size_t size = instruction->size;
    uint64_t tags;
    uint64_t divisor = instruction_read_source(machine, instruction, size, &tags) & size_mask(size);
    const uint8_t halves[] = {instruction->target, instruction->left};
    uint64_t values[2];
    if (!alu_divide(instruction->is_signed, size, cpu->general[halves[1]], cpu->general[halves[0]],
                    divisor, &values[0], &values[1]))
        machine_abandon(machine);
    Tag taint = machine_taint(machine, TAG_ZERO, tags);
    for (int i = 0; i < 2; i++)
        taint = machine_taint(machine, taint, general_tags(cpu, halves[i], size));
    uint64_t result_tags[] = {tag_pair(taint), tag_pair(taint)};
    bool is_negative = instruction->is_signed && sign_extend(divisor, size) < 0;
    if (tag_is_dynamic(taint) && !(tags & DYNAMIC_IN_PAIR) && !is_negative) {
        IdFunction results[2];
        divide_id(machine, instruction, divisor, results);
        for (int i = 0; i < 2; i++)
            result_tags[i] = machine_id_tags(machine, &results[i], values[i], size, taint);
    }
    for (int i = 0; i < 2; i++)
        set_general(cpu, halves[i], size, values[i], result_tags[i]);
    cpu->flags_origin = FLAGS_CONCRETE;
}

static uint64_t select_tags(Machine *machine, Condition condition, size_t size, uint64_t values[2],
                            uint64_t tags[2]) {
    uint64_t selected = 0;
    for (size_t half = 0; half < size / 4; half++) {
        Tag sides[2];
        for (int i = 0; i < 2; i++) {
            Word word = word_of_pair(values[i], tags[i], (int)half);
            sides[i] = word_settle(&machine->formula, &word);
        }
        selected |= (uint64_t)algebra_select(&machine->formula, condition, sides[1], sides[0])
                    << 32 * half;
    }
    return selected;
}

static void run_conditional_move(Machine *machine, Instruction *instruction) {
    Cpu *cpu = &machine->cpu;
    size_t size = instruction->size;
    uint64_t values[2] = {cpu->general[instruction->target]};
    uint64_t tags[2] = {cpu->general_tags[instruction->target]};
    values[1] = instruction_read_source(machine, instruction, size, &tags[1]);
    bool holds = condition_holds(cpu, instruction);
    uint64_t chosen = tags[holds];
    if (cpu->flags_origin != FLAGS_CONCRETE) {
        Condition condition = machine_condition(machine, instruction);
        if (tag_is_dynamic(condition.test))
            chosen = select_tags(machine, condition, size, values, tags);
    }
    set_general(cpu, instruction->target, size, values[holds], chosen);
}

// 1 or 0, as the condition holds. TAG_ZERO unless that depends on tensor data.
static Tag byte_of_condition(Machine *machine, Instruction *instruction) {
    if (machine->cpu.flags_origin == FLAGS_CONCRETE)
        return TAG_ZERO;
    Condition condition = machine_condition(machine, instruction);
    return tag_is_dynamic(condition.test)
               ? algebra_select(&machine->formula, condition, formula_literal(&machine->formula, 1),
                                TAG_ZERO)
               : TAG_ZERO;
}

static void run_set_if(Machine *machine, Instruction *instruction) {
    Cpu *cpu = &machine->cpu;
    Tag tag = byte_of_condition(machine, instruction);
    if (tag != TAG_ZERO) {
        Word old = cpu_general_word(cpu, instruction->target, 0);
        Word byte = word_of(condition_holds(cpu, instruction), tag);
        tag = bytes_replace(&machine->formula, &old, &byte, 1, machine_site(machine, instruction))
                  .tag;
    }
    set_general(cpu, instruction->target, 1, condition_holds(cpu, instruction), tag);
}

static void run_set_memory_if(Machine *machine, Instruction *instruction) {
    Cpu *cpu = &machine->cpu;
    if (address_is_dynamic(cpu, instruction))
        run_generic(machine, instruction);
    else
        store_integer_slowly(machine, effective_address(cpu, instruction), 1,
                             condition_holds(cpu, instruction),
                             byte_of_condition(machine, instruction));
}

void instruction_set_source(Instruction *instruction, const Effect *effect, int operand) {
    const EffectOperand *source = &effect->operands[operand];
    instruction->right = source->kind == OPERAND_GENERAL ? source->number : ZERO_REGISTER;
    instruction->immediate = source->kind == OPERAND_IMMEDIATE ? effect->immediate : 0;
    instruction->source_in_memory = source->kind == OPERAND_MEMORY;
    instruction->source_size = (uint8_t)source->size;
}

static Handler *divide_handler(const Effect *effect, Instruction *instruction) {
    if (instruction->size < 4)
        return NULL;
    instruction_set_source(instruction, effect, effect->sources[1]);
    instruction->target = effect->operands[effect->target].number;
    instruction->left = effect->operands[effect->second_target].number;
    return run_divide;
}

// For a register of 4 or 8 bytes as the target.
static Handler *whole_register_handler(const Effect *effect, Instruction *instruction) {
    switch (effect->op) {
    case EFFECT_ADDRESS: return run_load_address;
    case EFFECT_CONVERT: return instruction->is_signed ? run_sign_extend : run_zero_extend;
    case EFFECT_SELECT_IF: return run_conditional_move;
    case EFFECT_SHIFT_LEFT:
        return effect->flags_written && !effect->flags_kept ? run_shift_left : NULL;
    case EFFECT_SHIFT_RIGHT:
        return effect->flags_written && !effect->flags_kept ? run_shift_right : NULL;
    case EFFECT_ADD:
    case EFFECT_SUBTRACT:
        instruction->immediate = effect->op == EFFECT_ADD ? 1 : -1;
        return effect->flags_kept == FLAG_CARRY ? run_count : NULL;
    case EFFECT_MULTIPLY:
        if (effect->has_immediate) {
            instruction->left = ZERO_REGISTER;
            instruction->factor = (int32_t)effect->immediate;
        }
        return effect->second_target == NO_OPERAND ? run_multiply : NULL;
    default: return NULL;
    }
}

Handler *integer_handler(const Effect *effect, Instruction *instruction) {
    const EffectOperand *first = &effect->operands[0];
    bool in_register = first->kind == OPERAND_GENERAL;
    if (!effect_is_general(effect) || (!in_register && effect->memory != 0) || first->size > 8 ||
        first->offset || effect->operands[1].offset)
        return NULL;
    instruction->size = (uint8_t)first->size;
    instruction->left = instruction->target = in_register ? first->number : ZERO_REGISTER;
    instruction->is_signed = TYPE_INFO[effect->type].kind == NUMBER_SIGNED;
    if (effect->op == EFFECT_SET_IF)
        return in_register ? run_set_if : run_set_memory_if;
    if (effect->op == EFFECT_DIVIDE)
        return divide_handler(effect, instruction);
    instruction_set_source(instruction, effect, 1);
    Form form = !in_register                    ? MEMORY_REGISTER
                : instruction->source_in_memory ? REGISTER_MEMORY
                                                : REGISTER_REGISTER;
    if (effect->op == EFFECT_MOVE)
        return MOVES[form][first->size];
    bool sets_flags_anew = !effect->flags_read && !effect->flags_kept;
    if (sets_flags_anew && effect->op <= EFFECT_TEST_FLAGS &&
        ARITHMETIC[effect->op][form][first->size]) {
        if (effect_is_constant(effect))
            instruction->left = instruction->right = ZERO_REGISTER;
        return ARITHMETIC[effect->op][form][first->size];
    }
    return in_register && first->size >= 4 ? whole_register_handler(effect, instruction) : NULL;
}
