// The interpreted processor's state, and what it says about tensor data.
#include "expr/nans.h"
#include "expr/signs.h"
#include "expr/trees.h"
#include "shadow/interpreter.h"
#include "support/bits.h"

enum { NARROW_BYTES = offsetof(Cpu, vectors[NARROW_SLOTS]) };

void cpu_copy(Cpu *to, const Cpu *from) {
    memcpy(to, from, from->is_wide ? sizeof *to : NARROW_BYTES);
}

void cpu_widen(Cpu *cpu) {
    if (!cpu->is_wide)
        memset((char *)cpu + NARROW_BYTES, 0, sizeof *cpu - NARROW_BYTES);
    cpu->is_wide = true;
}

static bool are_wide(const Registers *registers) {
    uint64_t bits = 0;
    for (int i = 0; i < MASK_COUNT; i++)
        bits |= registers->mask[i];
    for (int i = VECTOR_COUNT; i < PIECE_COUNT; i++)
        for (int lane = 0; lane < VECTOR_LANES; lane++)
            bits |= registers->vector[i][lane];
    return bits != 0;
}

// A word that the process has left as it was keeps its tag.
void cpu_import(Machine *machine, Cpu *cpu, const Registers *registers) {
    for (int i = 0; i < GENERAL_COUNT; i++)
        if (cpu->general[i] != registers->general[i])
            set_general(cpu, i, 8, registers->general[i], 0);
    cpu->general[FS_REGISTER] = registers->fs_base;
    cpu->general[GS_REGISTER] = registers->gs_base;
    cpu->rip = registers->rip;
    cpu->status_flags = registers->flags & STATUS_FLAGS;
    cpu->other_flags = registers->flags & ~STATUS_FLAGS;
    if (are_wide(registers)) {
        cpu_widen(cpu);
        wide_notice(machine);
    }
    for (int i = 0; i < cpu_piece_count(cpu); i++) {
        Vector *vector = &cpu->vectors[slot_of_piece(i)];
        for (int lane = 0; lane < VECTOR_LANES; lane++) {
            Word word = word_concrete(registers->vector[i][lane]);
            if (vector_word(vector, lane).bits != word.bits)
                vector_set_word(vector, lane, &word);
        }
    }
    for (int i = 0; cpu->is_wide && i < MASK_COUNT; i++)
        if (cpu->masks[i].bits != registers->mask[i])
            cpu->masks[i] = (Mask){.bits = registers->mask[i]};
}

void cpu_export(const Cpu *cpu, Registers *registers) {
    *registers = (Registers){.rip = cpu->rip,
                             .flags = (cpu->status_flags & STATUS_FLAGS) | cpu->other_flags,
                             .fs_base = cpu->general[FS_REGISTER],
                             .gs_base = cpu->general[GS_REGISTER]};
    memcpy(registers->general, cpu->general, sizeof registers->general);
    for (int i = 0; i < cpu_piece_count(cpu); i++)
        for (int lane = 0; lane < VECTOR_LANES; lane++)
            registers->vector[i][lane] = vector_word(&cpu->vectors[slot_of_piece(i)], lane).bits;
    for (int i = 0; cpu->is_wide && i < MASK_COUNT; i++)
        registers->mask[i] = cpu->masks[i].bits;
}

Word mask_word(const Mask *mask, int lane) {
    uint32_t bits = mask->bits >> lane & 1 ? UINT32_MAX : 0;
    return mask->dynamic >> lane & 1 ? word_of(bits, mask->tags[lane]) : word_concrete(bits);
}

void mask_set_word(Mask *mask, int lane, const Word *word) {
    uint64_t bit = (uint64_t)1 << lane;
    mask->bits = (mask->bits & ~bit) | (word->bits ? bit : 0);
    mask->dynamic = (mask->dynamic & ~bit) | (tag_is_dynamic(word->tag) ? bit : 0);
    mask->tags[lane] = word->tag;
}

Word cpu_general_word(const Cpu *cpu, int number, int half) {
    uint32_t bits = (uint32_t)(cpu->general[number] >> 32 * half);
    Tag tag = (Tag)(cpu->general_tags[number] >> 32 * half);
    return tag == TAG_ZERO ? word_concrete(bits) : word_of(bits, tag);
}

void cpu_clear_vectors(Cpu *cpu) {
    for (int i = 0; i < 2 * VECTOR_COUNT; i++)
        half_clear(&cpu->vectors[i / 2].halves[i % 2]);
    cpu->is_wide = false;
}

// What an instruction shows of the elements that it works on, for the message about a placeholder.
// A later hint in this list is more telling.
static void hint_at_elements(const Effect *effect, Site *site) {
    static const char *const HINTS[] = {"unknown", "int32", "float16 or int16", "int8 or uint8",
                                        "float16"};
    EffectOp op = effect->op;
    bool is_arithmetic = op == EFFECT_CONVERT || op == EFFECT_MULTIPLY || op == EFFECT_DOT_PRODUCT;
    bool takes_one = op == EFFECT_SHUFFLE &&
                     (effect->operands[0].kind == OPERAND_GENERAL ||
                      effect_source(effect, effect->source_count - 1)->kind == OPERAND_GENERAL);
    size_t size =
        (size_t)min_of((int64_t)type_size(effect->type), (int64_t)type_size(effect->source_type));
    bool is_telling =
        effect->extension && (is_arithmetic || takes_one ||
                              (size == 1 && (op == EFFECT_PACK || op == EFFECT_INTERLEAVE)));
    if (!is_telling)
        size = effect->memory == NO_OPERAND ? 0 : effect->operands[effect->memory].size;
    site->element_rank = effect->type == TYPE_FLOAT16 || effect->source_type == TYPE_FLOAT16 ? 4
                         : size == 1                                                         ? 3
                         : size == 2
                             ? 2
                             : effect->extension && is_arithmetic && type_is_integer(effect->type);
    site->element_type = HINTS[site->element_rank];
}

uint32_t machine_site(Machine *machine, Instruction *instruction) {
    if (instruction->site == 0) {
        Effect effect = instruction_effect(instruction);
        instruction->site = 1 + formula_add_site(&machine->formula, effect.address, effect.name);
        if (!machine->formula.exhausted)
            hint_at_elements(&effect, &machine->formula.sites.items[instruction->site - 1]);
    }
    return instruction->site - 1;
}

void machine_tainted_use(Machine *machine, Instruction *instruction, const char *what, Tag cause) {
    if (machine->mode != MODE_NORMAL)
        machine_abandon(machine);
    if (!instruction->is_tainted_use) {
        instruction->is_tainted_use = true;
        instruction->site = 1 + formula_add_site(&machine->formula, instruction->address, what);
        // The module may be gone by the time that the tainted use is reported.
        modules_find(machine->modules, machine->memory.thread, instruction->address);
    }
    TaintedUse use = {instruction->site - 1, cause, condition_holds(&machine->cpu, instruction)};
    if (machine->live_out.tainted_uses.count > 0 &&
        list_last(&machine->live_out.tainted_uses)->site == use.site &&
        list_last(&machine->live_out.tainted_uses)->cause == cause)
        return;
    if (!list_push(&machine->live_out.tainted_uses, use))
        machine->formula.exhausted = true;
}

void machine_note_store_address(Machine *machine, Instruction *instruction, Tag taint) {
    if (tag_is_dynamic(taint))
        machine_tainted_use(machine, instruction, "store to an address that depends on tensor data",
                            taint);
}

void machine_note_access_mask(Machine *machine, Instruction *instruction, Tag mask) {
    if (tag_is_dynamic(mask))
        machine_tainted_use(machine, instruction, "memory access under a mask of tensor data",
                            mask);
}

Tag machine_taint(Machine *machine, Tag taint, uint64_t tags) {
    for (; tags & DYNAMIC_IN_PAIR; tags >>= 32)
        taint = algebra_opaque(&machine->formula, taint, (Tag)tags,
                               machine_site(machine, machine->current));
    return taint;
}

Tag machine_taint_word(Machine *machine, Tag taint, Word word) {
    return word_is_dynamic(&word)
               ? machine_taint(machine, taint, word_settle(&machine->formula, &word))
               : taint;
}

Tag machine_taint_lanes(Machine *machine, Tag taint, const Mask *mask, uint64_t lanes) {
    for (lanes &= mask->dynamic; lanes; lanes &= lanes - 1)
        taint = machine_taint(machine, taint, mask->tags[__builtin_ctzll(lanes)]);
    return taint;
}

Tag machine_address_taint(Machine *machine, const Instruction *instruction) {
    const uint64_t *tags = machine->cpu.general_tags;
    return machine_taint(machine, machine_taint(machine, TAG_ZERO, tags[instruction->base]),
                         tags[instruction->index]);
}

Tag machine_flags_taint(Machine *machine) {
    const Tag *operands = machine->cpu.flags_operands;
    return algebra_opaque(&machine->formula, operands[0], operands[1],
                          machine_site(machine, machine->current));
}

enum { WENT_ONE_WAY = 1, WENT_OTHER_WAY = 2, WENT_BOTH_WAYS = 3 };

void machine_note_outcome(Machine *machine, Instruction *instruction, bool outcome) {
    if (instruction->outcomes == 0 && !list_push(&machine->probed_branches, instruction))
        machine->formula.exhausted = true;
    instruction->outcomes |= outcome ? WENT_ONE_WAY : WENT_OTHER_WAY;
}

bool machine_take_coverage(Machine *machine, size_t first) {
    bool complete = true;
    for (size_t i = first; i < machine->probed_branches.count; i++) {
        complete &= machine->probed_branches.items[i]->outcomes == WENT_BOTH_WAYS;
        machine->probed_branches.items[i]->outcomes = 0;
    }
    machine->probed_branches.count = first;
    return complete;
}

bool machine_has_probed_branches(const Machine *machine) {
    return machine->probed_branches.count > 0;
}

static Condition float_condition(Formula *formula, const Tag operands[2], unsigned code) {
    Tag a = operands[0];
    Tag b = operands[1];
    Condition condition = {TAG_ZERO, false};
    switch (code & ~1U) {
    case IF_BELOW: condition = nans_or_unordered(formula, EXPR_LESS, a, b); break;
    case IF_BELOW_OR_EQUAL:
        condition = (Condition){algebra_apply(formula, EXPR_LESS, b, a), true};
        break;
    case IF_EQUAL:
    case IF_LESS_OR_EQUAL: // the sign and overflow flags are clear
        condition = nans_or_unordered(formula, EXPR_EQUAL, a, b);
        break;
    case IF_PARITY: condition = nans_unordered(formula, a, b); break;
    default: break;
    }
    condition.negated ^= code & 1;
    return condition;
}

static uint32_t flags_tested(unsigned code) {
    static const uint32_t TESTED[] = {
        FLAG_OVERFLOW,
        FLAG_CARRY,
        FLAG_ZERO,
        FLAG_CARRY | FLAG_ZERO,
        FLAG_SIGN,
        FLAG_PARITY,
        FLAG_SIGN | FLAG_OVERFLOW,
        FLAG_ZERO | FLAG_SIGN | FLAG_OVERFLOW,
    };
    return TESTED[code / 2];
}

static bool mask_condition(Machine *machine, unsigned code, Condition *condition) {
    const Cpu *cpu = &machine->cpu;
    uint32_t bits = formula_bits(&machine->formula, cpu->flags_operands[1]);
    bool asks_sign = (code & ~1U) == IF_NEGATIVE;
    if ((!asks_sign && (code & ~1U) != IF_EQUAL) ||
        !signs_test(&machine->formula, cpu->flags_operands[0],
                    asks_sign ? bits & cpu->tested_sign : bits, condition))
        return false;
    condition->negated ^= asks_sign == (code & 1);
    return true;
}

static uint32_t mask_of_flags(uint32_t flags, const void *instruction) {
    return condition_holds_for(flags, instruction) ? UINT32_MAX : 0;
}

static bool tabulated_condition(Machine *machine, Instruction *instruction, Condition *condition) {
    Formula *formula = &machine->formula;
    Tag flags = machine->cpu.flags_operands[0];
    if ((instruction->condition & ~1U) == IF_PARITY)
        return false;
    if (!tag_is_dynamic(flags) || tree_is(formula, flags)) {
        *condition = algebra_sign(formula, tree_map(formula, flags, mask_of_flags, instruction));
        return true;
    }
    IdFunction test = machine_id_function(machine, 0, flags, 4);
    if (!piecewise_is_steps(&test.values))
        return false;
    bool negated = instruction->condition & 1;
    for (Piece *piece = test.values.pieces; piece < test.values.pieces + test.values.count; piece++)
        piece->offset = condition_holds_for((uint32_t)piece->offset, instruction) != negated;
    // This joins the pieces that have become equal.
    test.values = piecewise_add(test.values, piecewise_constant(0));
    *condition = (Condition){ids_test(formula, &test, machine_site(machine, instruction)), negated};
    return true;
}

static bool sign_condition(Machine *machine, unsigned code, Condition *condition) {
    unsigned test = code & ~1U;
    if (machine->cpu.flags_origin == FLAGS_BIT_TESTED ? test != IF_BELOW
                                                      : test != IF_NEGATIVE && test != IF_LESS)
        return false;
    *condition = algebra_sign(&machine->formula, machine->cpu.flags_operands[0]);
    condition->negated ^= code & 1;
    return true;
}

static bool find_condition(Machine *machine, Instruction *instruction, Condition *condition) {
    const Cpu *cpu = &machine->cpu;
    switch (cpu->flags_origin) {
    case FLAGS_COMPARED:
        *condition =
            float_condition(&machine->formula, cpu->flags_operands, instruction->condition);
        return true;
    case FLAGS_MASK_TESTED: return mask_condition(machine, instruction->condition, condition);
    case FLAGS_BIT_TESTED:
    case FLAGS_SIGN_TESTED: return sign_condition(machine, instruction->condition, condition);
    case FLAGS_TABULATED: return tabulated_condition(machine, instruction, condition);
    default: return !(dynamic_flags(cpu) & flags_tested(instruction->condition));
    }
}

Condition machine_condition(Machine *machine, Instruction *instruction) {
    const Cpu *cpu = &machine->cpu;
    Condition condition = {TAG_ZERO, condition_holds(cpu, instruction)};
    if (!find_condition(machine, instruction, &condition))
        condition = (Condition){machine_flags_taint(machine), false};
    if (machine->mode == MODE_PROBE && tag_is_dynamic(condition.test))
        machine_note_outcome(machine, instruction, condition_holds(cpu, instruction));
    return condition;
}
