// Runs an instruction that has no parts in a stub. If it only moves words about, its lane map says
// where their tags go. Otherwise its results are opaque.
#include "expr/bytes.h"
#include "shadow/extended/extended.h"
#include "shadow/rules/generic.h"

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
                : !only_moves_bytes(effect) && effect->op != EFFECT_BLEND)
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

// The first source of a scalar conversion gives only the other lanes, and is often any register.
static void convert_integers(Machine *machine, const Extended *form, const Word *staged,
                             Word *words) {
    const Effect *effect = &form->effect;
    for (int lane = 0; effect->kept != NO_OPERAND && lane < HALF_WORDS; lane++)
        if (4 * lane >= form->element_size)
            words[lane] = staged[effect->kept * EXTENDED_LANES + lane];
    int step = (int)type_size(effect->source_type) / 4;
    for (int lane = 0; 4 * lane < effect->lanes * form->element_size; lane++) {
        const Word *source =
            staged + effect->sources[0] * EXTENDED_LANES + 4 * lane / form->element_size * step;
        Tag taint = machine_taint_word(machine, machine_taint_word(machine, TAG_UNNAMED, source[0]),
                                       source[step - 1]);
        Tag number =
            tag_is_dynamic(taint)
                ? machine_convert_integer(machine, source, effect->source_type, effect->type)
                : TAG_UNNAMED;
        words[lane] = tag_is_dynamic(taint)
                          ? word_of(words[lane].bits, number != TAG_UNNAMED ? number : taint)
                          : word_concrete(words[lane].bits);
    }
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
    Word staged[EXTENDED_OPERANDS * EXTENDED_LANES];
    for (int i = 0; i < form->operand_count * EXTENDED_LANES; i++)
        staged[i] = cpu_vector_word(cpu, RESULT + i / EXTENDED_LANES, i % EXTENDED_LANES);
    Word words[EXTENDED_LANES];
    for (int lane = 0; lane < EXTENDED_LANES; lane++) {
        bool is_written = 4 * lane < operand_width(&form->effect.operands[0]);
        int origin = is_written && copies ? form->lane_map.from[lane].operand : FROM_ZERO;
        uint32_t bits = is_written ? frame.words[0][lane] : 0;
        words[lane] = origin >= 0 ? staged[origin * EXTENDED_LANES + form->lane_map.from[lane].lane]
                      : origin == FROM_PIECES
                          ? bytes_gather(&machine->formula, staged, form->lane_map.bytes + 4 * lane,
                                         machine_site(machine, machine->current))
                      : is_written && tag_is_dynamic(taint) ? word_of(bits, taint)
                                                            : word_concrete(bits);
    }
    if (form->effect.op == EFFECT_CONVERT && type_is_integer(form->effect.source_type) &&
        (form->effect.type == TYPE_FLOAT32 || form->effect.type == TYPE_FLOAT64))
        convert_integers(machine, form, staged, words);
    for (int lane = 0; lane < EXTENDED_LANES; lane++)
        cpu_set_vector_word(cpu, RESULT, lane, words[lane]);
}
