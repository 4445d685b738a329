// Runs an instruction that has no parts in a stub. If it only moves words about, its lane map says
// where their tags go. Otherwise its results are opaque.
#include "expr/ids.h"
#include "shadow/extended/extended.h"

static void run_on_staged_bits(Machine *machine, Extended *form, ExtendedFrame *frame) {
    const Cpu *cpu = &machine->cpu;
    *frame = (ExtendedFrame){.mask = cpu->masks[form->effect.mask.number].bits};
    for (int i = 0; i < form->operand_count; i++) {
        for (int lane = 0; lane < EXTENDED_LANES; lane++)
            frame->words[i][lane] = cpu_vector_word(cpu, RESULT + i, lane).bits;
        if (form->effect.operands[i].kind == OPERAND_MASK)
            memcpy(frame->words[i], &cpu->masks[form->effect.operands[i].number].bits, 8);
    }
    if (!stub_run_extended(machine->stubs, &form->effect, &form->stub, frame))
        machine_abandon(machine);
}

void native_bits(Machine *machine, Extended *form, uint32_t bits[EXTENDED_LANES]) {
    ExtendedFrame frame;
    run_on_staged_bits(machine, form, &frame);
    memcpy(bits, frame.words[0], sizeof frame.words[0]);
}

static Tag taint_of_operand(Machine *machine, const Extended *form, int index, Tag taint) {
    const EffectOperand *operand = &form->effect.operands[index];
    if (operand->kind == OPERAND_MASK)
        return machine_taint_lanes(machine, taint, &machine->cpu.masks[operand->number],
                                   UINT64_MAX);
    bool gives_one_integer =
        form->effect.operands[0].kind == OPERAND_GENERAL && form->effect.op == EFFECT_CONVERT;
    for (int lane = 0;
         4 * lane < (gives_one_integer ? operand->element_size : operand_width(operand)); lane++)
        taint = machine_taint_word(machine, taint,
                                   cpu_vector_word(&machine->cpu, RESULT + index, lane));
    return taint;
}

static Tag taint_of_sources(Machine *machine, const Extended *form) {
    Tag taint = effect_moves_by_mask(&form->effect)
                    ? machine_taint_lanes(machine, TAG_UNNAMED,
                                          &machine->cpu.masks[form->effect.mask.number], UINT64_MAX)
                    : TAG_UNNAMED;
    for (int i = 0; i < form->operand_count; i++)
        if (form->effect.operands[i].reads)
            taint = taint_of_operand(machine, form, i, taint);
    return taint;
}

// False if tensor data decide what goes where, or if the instruction does more than copy.
static bool find_lane_map(Machine *machine, Extended *form) {
    const Effect *effect = &form->effect;
    const Mask *mask = &machine->cpu.masks[form->effect.mask.number];
    bool by_mask = effect->op == EFFECT_COMPRESS || effect->op == EFFECT_EXPAND;
    if (by_mask ? effect->is_masked && mask->dynamic
                : !effect_is_shuffle(effect) && effect->op != EFFECT_BLEND)
        return false;
    if (effect->selector != NO_OPERAND &&
        tag_is_dynamic(taint_of_operand(machine, form, effect->selector, TAG_UNNAMED)))
        return false;
    uint32_t selector[EXTENDED_LANES];
    for (int lane = 0; effect->selector != NO_OPERAND && lane < EXTENDED_LANES; lane++)
        selector[lane] = cpu_vector_word(&machine->cpu, RESULT + effect->selector, lane).bits;
    if (!form->has_lane_map)
        form->lane_map = stub_find_extended_lane_map(effect, &form->stub, selector, mask->bits);
    form->has_lane_map = !by_mask && effect->selector == NO_OPERAND;
    return true;
}

// Only AVX-512 turns a vector of 64-bit integers into floats.
static void name_converted_ids(Machine *machine, const Extended *form, Word *words) {
    if (form->effect.source_type != TYPE_INT64 || form->effect.type != TYPE_FLOAT32 ||
        machine->mode == MODE_PROBE || !ids_exist(&machine->formula))
        return;
    for (int lane = 0; lane < form->effect.lanes; lane++) {
        Word halves[] = {cpu_vector_word(&machine->cpu, RESULT + 1, 2 * lane),
                         cpu_vector_word(&machine->cpu, RESULT + 1, 2 * lane + 1)};
        Tag number = ids_number(&machine->formula, halves, sizeof(int64_t), TYPE_FLOAT32);
        if (!word_is_dynamic(&halves[0]) && !word_is_dynamic(&halves[1]))
            words[lane] = word_concrete(words[lane].bits);
        else if (number != TAG_UNNAMED)
            words[lane].tag = number;
    }
}

// The first source of a scalar conversion gives only the other lanes, and is often any register.
static void part_scalar_conversion(Machine *machine, const Extended *form, Word *words) {
    if (form->effect.op != EFFECT_CONVERT || form->effect.kept == NO_OPERAND)
        return;
    Tag taint = taint_of_operand(machine, form, 2, TAG_UNNAMED);
    for (int lane = 0; lane < HALF_WORDS; lane++)
        words[lane] = 4 * lane >= form->element_size
                          ? cpu_vector_word(&machine->cpu, RESULT + 1, lane)
                      : tag_is_dynamic(taint) ? word_of(words[lane].bits, taint)
                                              : word_concrete(words[lane].bits);
}

void native_run(Machine *machine, Extended *form, Mask *mask) {
    Cpu *cpu = &machine->cpu;
    ExtendedFrame frame;
    run_on_staged_bits(machine, form, &frame);
    bool copies = find_lane_map(machine, form);
    Tag taint = copies ? TAG_ZERO : taint_of_sources(machine, form);
    if (form->effect.operands[0].kind == OPERAND_MASK) {
        for (int lane = 0; lane < form->effect.lanes; lane++) {
            bool is_set = frame.words[0][lane / 32] >> lane % 32 & 1;
            mask_set_word(mask, lane, &(Word){{.bits = is_set, .tag = taint}});
        }
        return;
    }
    Word words[EXTENDED_LANES];
    for (int lane = 0; lane < EXTENDED_LANES; lane++) {
        bool is_written = 4 * lane < operand_width(&form->effect.operands[0]);
        int origin = !is_written ? FROM_ZERO
                     : copies    ? form->lane_map.from[lane].operand
                                 : FROM_PIECES;
        if (origin == FROM_PIECES && taint == TAG_ZERO)
            taint = taint_of_sources(machine, form);
        uint32_t bits = is_written ? frame.words[0][lane] : 0;
        words[lane] = origin >= 0
                          ? cpu_vector_word(cpu, RESULT + origin, form->lane_map.from[lane].lane)
                      : origin == FROM_PIECES && tag_is_dynamic(taint) ? word_of(bits, taint)
                                                                       : word_concrete(bits);
    }
    name_converted_ids(machine, form, words);
    part_scalar_conversion(machine, form, words);
    for (int lane = 0; lane < EXTENDED_LANES; lane++)
        cpu_set_vector_word(cpu, RESULT, lane, words[lane]);
}
