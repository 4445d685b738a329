// The instructions on mask registers, which take each as one integer.
#include "expr/carry.h"
#include "expr/signs.h"
#include "expr/trees.h"
#include "shadow/core/access.h"
#include "shadow/core/translate.h"
#include "shadow/extended/extended.h"
#include "shadow/rules/generic.h"

void masks_combine(Machine *machine, Bitwise op, Mask *result, const Mask *a, const Mask *b,
                   int count) {
    Formula *formula = &machine->formula;
    Mask combined = {.bits = bitwise_evaluate(op, a->bits, b->bits) & low_bits(count)};
    for (uint64_t lanes = (a->dynamic | b->dynamic) & low_bits(count); lanes; lanes &= lanes - 1) {
        int lane = __builtin_ctzll(lanes);
        Word word = mask_word(&combined, lane);
        word.tag = algebra_bitwise(formula, op, settled_tag(formula, mask_word(a, lane)),
                                   settled_tag(formula, mask_word(b, lane)),
                                   machine_site(machine, machine->current));
        mask_set_word(&combined, lane, &word);
    }
    *result = combined;
}

// Lanes that would come from outside the mask are left alone.
static void copy_lanes(Mask *to, int first, int count, const Mask *from, int from_count, int skip) {
    for (int i = skip < 0 ? -skip : 0; i < count && skip + i < from_count; i++) {
        Word word = mask_word(from, skip + i);
        mask_set_word(to, first + i, &word);
    }
}

// As for movmskps.
static uint64_t tags_of_integer(Machine *machine, const Mask *mask, int count) {
    uint64_t tags = 0;
    for (int first = 0; first < count && first < MASK_LANES; first += WORD_BITS) {
        Tag words[WORD_BITS] = {0};
        if ((uint32_t)((mask->dynamic & low_bits(count)) >> first) == 0)
            continue;
        for (int i = 0; i < WORD_BITS && first + i < count; i++)
            words[i] = settled_tag(&machine->formula, mask_word(mask, first + i));
        tags |= (uint64_t)signs_put_together(&machine->formula, words,
                                             machine_site(machine, machine->current))
                << first;
    }
    return tags;
}

static Tag tag_of_bit(Machine *machine, Tag word, int bit) {
    Formula *formula = &machine->formula;
    Tag words[WORD_BITS];
    if (signs_take_apart(formula, word, words))
        return algebra_mask(formula, algebra_sign(formula, words[bit]));
    uint32_t unknown;
    Tag known = tree_known_part(formula, word, &unknown);
    return unknown >> bit & 1 ? machine_taint(machine, TAG_UNNAMED, word)
                              : tree_bit(formula, known, bit);
}

static Mask mask_of_integer(Machine *machine, uint64_t value, uint64_t tags, int count) {
    Mask mask = {.bits = value & low_bits(count)};
    for (int lane = 0; (tags & DYNAMIC_IN_PAIR) && lane < count; lane++) {
        Tag tag = (Tag)(tags >> lane / WORD_BITS * WORD_BITS);
        Word word = mask_word(&mask, lane);
        if (tag_is_dynamic(tag))
            word.tag = tag_of_bit(machine, carry_revive(&machine->formula, tag), lane % WORD_BITS);
        mask_set_word(&mask, lane, &word);
    }
    return mask;
}

static Mask read_source(Machine *machine, const Instruction *instruction, int count) {
    const Cpu *cpu = &machine->cpu;
    const EffectOperand *source = &instruction->extended->effect.operands[1];
    if (source->kind == OPERAND_MASK)
        return cpu->masks[source->number];
    if (source->kind == OPERAND_GENERAL)
        return mask_of_integer(machine, cpu->general[source->number],
                               cpu->general_tags[source->number], count);
    uint64_t tags;
    uint64_t value = load_operand_integer(machine, instruction, count / 8, &tags);
    return mask_of_integer(machine, value, tags, count);
}

static void move(Machine *machine, Instruction *instruction, int count) {
    Cpu *cpu = &machine->cpu;
    const EffectOperand *target = &instruction->extended->effect.operands[0];
    Mask mask = read_source(machine, instruction, count);
    mask.bits &= low_bits(count);
    mask.dynamic &= low_bits(count);
    if (target->kind == OPERAND_MASK) {
        cpu->masks[target->number] = mask;
    } else if (target->kind == OPERAND_GENERAL) {
        set_general(cpu, target->number, 8, mask.bits, tags_of_integer(machine, &mask, count));
    } else {
        machine_note_store_address(machine, instruction,
                                   machine_address_taint(machine, instruction));
        store_integer(machine, effective_address(cpu, instruction), count / 8, mask.bits,
                      tags_of_integer(machine, &mask, count));
    }
}

static Tag taint_of_both(Machine *machine, const Mask *a, const Mask *b, int count) {
    Tag taint = machine_taint_lanes(machine, TAG_ZERO, a, low_bits(count));
    return machine_taint_lanes(machine, taint, b, low_bits(count));
}

// Only the zero flag keeps a meaning.
static void test(Machine *machine, const Mask *a, const Mask *b, bool is_or, int count) {
    Cpu *cpu = &machine->cpu;
    Mask tested;
    masks_combine(machine, is_or ? BITWISE_OR : BITWISE_AND, &tested, a, b, count);
    bool carries = is_or ? tested.bits == low_bits(count) : !(~a->bits & b->bits & low_bits(count));
    cpu->status_flags = (tested.bits == 0 ? FLAG_ZERO : 0) | (carries ? FLAG_CARRY : 0);
    cpu->flags_origin = FLAGS_CONCRETE;
    if (!((a->dynamic | b->dynamic) & low_bits(count)))
        return;
    if (tested.dynamic && count <= WORD_BITS) {
        Tag signs = (Tag)tags_of_integer(machine, &tested, count);
        set_flags_origin(cpu, FLAGS_MASK_TESTED, signs,
                         formula_literal(&machine->formula, UINT32_MAX));
    } else {
        set_flags_origin(cpu, FLAGS_OPAQUE, taint_of_both(machine, a, b, count), TAG_ZERO);
    }
    cpu->tested_sign = 0;
}

static Mask compute(Machine *machine, const Effect *effect, const Mask *a, const Mask *b,
                    int count) {
    static const Mask FULL = {.bits = UINT64_MAX};
    Mask result = {0};
    if (effect_is_shift(effect)) {
        int places = (uint8_t)effect->immediate;
        copy_lanes(&result, 0, count, a, count, effect->op == EFFECT_SHIFT_LEFT ? -places : places);
    } else if (effect->op == EFFECT_CONCATENATE) {
        copy_lanes(&result, 0, count / 2, b, count, 0);
        copy_lanes(&result, count / 2, count / 2, a, count, 0);
    } else if (effect->op == EFFECT_ADD) {
        Tag taint = taint_of_both(machine, a, b, count);
        result = mask_of_integer(machine, a->bits + b->bits, tag_pair(taint), count);
    } else if (effect->op == EFFECT_NOT) {
        masks_combine(machine, BITWISE_XOR, &result, a, &FULL, count);
    } else if (!effect_is_constant(effect)) {
        masks_combine(machine, bitwise_of(effect->op), &result, a, b, count);
    }
    if (effect->inverts)
        masks_combine(machine, BITWISE_XOR, &result, &result, &FULL, count);
    return result;
}

void run_mask_instruction(Machine *machine, Instruction *instruction) {
    machine_extend(machine);
    const Effect *effect = &instruction->extended->effect;
    int count = 8 * (int)type_size(effect->type);
    if (effect->op == EFFECT_MOVE) {
        move(machine, instruction, count);
        return;
    }
    Mask *masks = machine->cpu.masks;
    const Mask *a = &masks[effect_source(effect, 0)->number];
    const Mask *b = &masks[effect->operands[instruction->extended->operand_count - 1].number];
    if (effect->flags_written)
        test(machine, a, b, effect->op == EFFECT_TEST_ANY, count);
    else
        masks[effect->operands[0].number] = compute(machine, effect, a, b, count);
}
