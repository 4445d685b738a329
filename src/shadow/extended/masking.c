// Takes a result to its target, through the instruction's mask.
#include "expr/bytes.h"
#include "expr/trees.h"
#include "shadow/core/access.h"
#include "shadow/extended/extended.h"

Selection selection_of(Machine *machine, const Extended *form) {
    Selection selection = {&machine->cpu.masks[form->effect.mask.number], UINT64_MAX, 0};
    int size = form->element_size;
    uint64_t lanes = low_bits(form->effect.lanes);
    if (!form->effect.is_masked)
        return selection;
    // The processor has applied this mask, and stores only as many elements as it has lanes.
    if (effect_moves_by_mask(&form->effect)) {
        if (form->effect.operands[0].kind == OPERAND_MEMORY)
            selection.bytes = low_bits(__builtin_popcountll(selection.mask->bits & lanes) * size);
        return selection;
    }
    for (int lane = 0; lane < form->effect.lanes; lane++) {
        if (!(selection.mask->bits >> lane & 1))
            selection.bytes &= ~(low_bits(size) << size * lane);
        if (selection.mask->dynamic >> lane & 1)
            selection.dynamic |= (size == 8 ? 3U : 1U) << size * lane / 4;
    }
    return selection;
}

// For elements of less than a word. `bits` are those of the result.
static Word choose_bytes(Machine *machine, const Extended *form, const Mask *mask, int lane,
                         const Tag choices[2], uint32_t bits) {
    Formula *formula = &machine->formula;
    Byte bytes[WORD_BYTES];
    for (int at = 0; at < WORD_BYTES; at++) {
        int element = (4 * lane + at) / form->element_size;
        Word test =
            element < form->effect.lanes ? mask_word(mask, element) : word_concrete(UINT32_MAX);
        Word chosen = word_of(
            bits, algebra_blend(formula, settled_tag(formula, test), choices[1], choices[0]));
        Byte all[WORD_BYTES];
        bytes_split(formula, &chosen, WORD_BYTES, all);
        bytes[at] = all[at];
    }
    return bytes_join(formula, bytes, machine_site(machine, machine->current));
}

static Word choose(Machine *machine, const Extended *form, const Selection *selection, int lane,
                   Word old) {
    Formula *formula = &machine->formula;
    Word fresh = cpu_vector_word(&machine->cpu, RESULT, lane);
    unsigned bytes = selection_bytes(selection, lane);
    if (!(selection->dynamic >> lane & 1) && (bytes == 0 || bytes == 15))
        return bytes ? fresh : old;
    uint32_t taken = 0;
    for (int i = 0; i < 4; i++)
        taken |= bytes >> i & 1 ? 0xffU << 8 * i : 0;
    uint32_t bits = (fresh.bits & taken) | (old.bits & ~taken);
    Tag choices[] = {settled_tag(formula, old), settled_tag(formula, fresh)};
    if (form->element_size < 4)
        return choose_bytes(machine, form, selection->mask, lane, choices, bits);
    Word test = mask_word(selection->mask, 4 * lane / form->element_size);
    return word_of(bits,
                   algebra_blend(formula, settled_tag(formula, test), choices[1], choices[0]));
}

void masking_write_vector(Machine *machine, const Extended *form, const Selection *selection) {
    Cpu *cpu = &machine->cpu;
    const EffectOperand *target = &form->effect.operands[0];
    const EffectOperand *kept =
        form->effect.op == EFFECT_BLEND ? effect_source(&form->effect, 0) : target;
    bool is_whole = selection->bytes == UINT64_MAX && selection->dynamic == 0;
    for (int lane = 0; !is_whole && 4 * lane < target->register_size; lane++) {
        Word old =
            form->effect.zeroes ? word_concrete(0) : cpu_vector_word(cpu, kept->number, lane);
        cpu_set_vector_word(cpu, RESULT, lane, choose(machine, form, selection, lane, old));
    }
    cpu_copy_vector(cpu, target->number, RESULT, target->register_size);
}

static void note_tainted_uses(Machine *machine, Instruction *instruction) {
    const Extended *form = instruction->extended;
    const Mask *mask = &machine->cpu.masks[form->effect.mask.number];
    uint64_t dynamic = form->effect.is_masked ? mask->dynamic & low_bits(form->effect.lanes) : 0;
    machine_note_store_address(machine, instruction, machine_address_taint(machine, instruction));
    if (dynamic && (effect_moves_by_mask(&form->effect) || form->element_size < 4))
        machine_note_access_mask(machine, instruction, mask->tags[__builtin_ctzll(dynamic)]);
}

void masking_write_memory(Machine *machine, Instruction *instruction, const Selection *selection) {
    const Extended *form = instruction->extended;
    uint64_t address = effective_address(&machine->cpu, instruction);
    uint64_t bytes = selection->bytes & low_bits(form->effect.operands[0].size);
    unsigned chosen = form->element_size >= 4 ? selection->dynamic : 0;
    note_tainted_uses(machine, instruction);
    for (uint64_t rest = bytes; address % PAGE_BYTES > PAGE_BYTES - EXTENDED_BYTES && rest;
         rest &= rest - 1)
        require_mapped(machine, address + (uint64_t)__builtin_ctzll(rest), 1);
    Word words[EXTENDED_LANES];
    unsigned lanes = 0;
    for (int lane = 0; lane < EXTENDED_LANES; lane++) {
        words[lane] = chosen >> lane & 1 ? choose(machine, form, selection, lane,
                                                  load_operand_word(machine, instruction, lane))
                                         : cpu_vector_word(&machine->cpu, RESULT, lane);
        lanes |= (unsigned)((bytes >> 4 * lane & 15) == 15) << lane;
    }
    lanes |= chosen;
    store_words(machine, address, words, lanes);
    for (; bytes; bytes &= bytes - 1) {
        int at = __builtin_ctzll(bytes);
        if (lanes >> at / 4 & 1)
            continue;
        Word byte = bytes_gather(&machine->formula, words, (uint8_t[WORD_BYTES]){(uint8_t)(at + 1)},
                                 machine_site(machine, instruction));
        store_integer_slowly(machine, address + (uint64_t)at, 1, byte.bits, byte.tag);
    }
}

void masking_take_signs(Machine *machine, const Extended *form, Mask *result) {
    Formula *formula = &machine->formula;
    for (int lane = 0; lane < form->effect.lanes; lane++) {
        int last = (lane + 1) * form->element_size - 1;
        int bit = last % 4 * 8 + 7;
        Word word = cpu_vector_word(&machine->cpu, RESULT, last / 4);
        Word sign =
            word_concrete((word.bits >> bit & 1) != form->lowering.inverts ? UINT32_MAX : 0);
        Byte bytes[WORD_BYTES];
        if (word_is_dynamic(&word))
            bytes_split(formula, &word, WORD_BYTES, bytes);
        if (word_is_dynamic(&word) && tag_is_dynamic(bytes[last % 4].tag)) {
            Tag tag = settled_tag(formula, word);
            if (bit != 31)
                tag = tree_is(formula, tag) ? tree_bit(formula, tag, bit)
                                            : machine_taint(machine, TAG_UNNAMED, tag);
            Condition condition = algebra_sign(formula, tag);
            condition.negated ^= form->lowering.inverts;
            sign.tag = algebra_mask(formula, condition);
        }
        mask_set_word(result, lane, &sign);
    }
}

void masking_write_mask(Machine *machine, const Extended *form, Mask *result) {
    Mask *masks = machine->cpu.masks;
    if (form->effect.is_masked)
        masks_combine(machine, BITWISE_AND, result, result, &masks[form->effect.mask.number],
                      form->effect.lanes);
    masks[form->effect.operands[0].number] = *result;
}
