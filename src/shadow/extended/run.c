// Runs an instruction of the extended state: on its operands as they are, or by way of the spare
// registers.
#include "shadow/core/access.h"
#include "shadow/core/translate.h"
#include "shadow/extended/extended.h"

static void run_all_parts(Machine *machine, Instruction *instruction) {
    const Extended *form = instruction->extended;
    for (Instruction *part = form->parts.items; part < form->parts.items + form->parts.count;
         part++) {
        machine->current = part;
        part->run(machine, part);
    }
    machine->current = instruction;
}

static void run_parts(Machine *machine, Instruction *instruction) {
    machine_extend(machine);
    const Extended *form = instruction->extended;
    uint64_t address = effective_address(&machine->cpu, instruction);
    // The second part must not be the first to fault.
    if (address % PAGE_BYTES > PAGE_BYTES - EXTENDED_BYTES && form->effect.memory != NO_OPERAND)
        require_mapped(machine, address, form->effect.operands[form->effect.memory].size);
    run_all_parts(machine, instruction);
    const EffectOperand *target = &form->effect.operands[0];
    if (target->kind == OPERAND_VECTOR && target->register_size < EXTENDED_BYTES && target->writes)
        piece_clear(&machine->cpu.vectors[piece_slot(target->number, 1)]);
}

// The bytes of a memory operand that the instruction needs, or may need on other data.
static uint64_t bytes_to_load(const Machine *machine, const Extended *form,
                              const EffectOperand *operand) {
    const Mask *mask = &machine->cpu.masks[form->effect.mask.number];
    uint64_t lanes = (mask->bits | mask->dynamic) & low_bits(form->effect.lanes);
    if (effect_moves_by_mask(&form->effect))
        return low_bits(__builtin_popcountll(lanes) * form->element_size);
    if (!form->effect.mask_guards_memory)
        return low_bits(operand->size);
    int size = operand->element_size;
    if (operand->size != size * form->effect.lanes)
        return lanes ? low_bits(operand->size) : 0;
    uint64_t bytes = 0;
    for (; lanes; lanes &= lanes - 1)
        bytes |= low_bits(size) << size * __builtin_ctzll(lanes);
    return bytes;
}

static Word load_part_of_word(Machine *machine, const Instruction *instruction, size_t size) {
    uint64_t tags;
    uint32_t bits = (uint32_t)load_operand_integer(machine, instruction, size, &tags);
    return tag_is_dynamic((Tag)tags) ? word_of(bits, (Tag)tags) : word_concrete(bits);
}

static void stage_memory(Machine *machine, const Instruction *instruction, int index) {
    const Extended *form = instruction->extended;
    const EffectOperand *operand = &form->effect.operands[index];
    uint64_t bytes = bytes_to_load(machine, form, operand);
    for (int lane = 0; 4 * lane < operand->size; lane++) {
        if (!(bytes >> 4 * lane & 15))
            continue;
        Word word = operand->size < 4 ? load_part_of_word(machine, instruction, operand->size)
                                      : load_operand_word(machine, instruction, lane);
        int step = form->effect.broadcasts ? operand->size / 4 : EXTENDED_LANES;
        for (int at = lane; at < EXTENDED_LANES; at += step)
            cpu_set_vector_word(&machine->cpu, RESULT + index, at, word);
    }
}

static void stage(Machine *machine, const Instruction *instruction, int index) {
    Cpu *cpu = &machine->cpu;
    const EffectOperand *operand = &instruction->extended->effect.operands[index];
    bool reads_vector = operand->kind == OPERAND_VECTOR && operand->reads;
    cpu_copy_vector(cpu, RESULT + index, operand->number,
                    reads_vector ? operand->register_size : 0);
    if (operand->kind == OPERAND_MEMORY && index > 0)
        stage_memory(machine, instruction, index);
    for (int i = 0; operand->kind == OPERAND_GENERAL && index > 0 && 4 * i < operand->register_size;
         i++)
        cpu_set_vector_word(cpu, RESULT + index, i, cpu_general_word(cpu, operand->number, i));
}

// A product in a lane that is switched off would pass for the first use of its weight.
static void clear_unused_lanes(Cpu *cpu, const Extended *form, const Selection *selection) {
    for (int lane = 0; lane < EXTENDED_LANES; lane++) {
        if (selection_bytes(selection, lane) || (selection->dynamic >> lane & 1))
            continue;
        for (int i = 0; i < form->operand_count; i++)
            cpu_set_vector_word(cpu, RESULT + i, lane, word_concrete(0));
    }
}

static void compute_by_parts(Machine *machine, Instruction *instruction) {
    Extended *form = instruction->extended;
    uint32_t bits[EXTENDED_LANES];
    if (form->lowering.is_approximate)
        native_bits(machine, form, bits);
    run_all_parts(machine, instruction);
    for (int lane = 0;
         form->lowering.is_approximate && 4 * lane < form->effect.lanes * form->element_size;
         lane++) {
        Word word = cpu_vector_word(&machine->cpu, RESULT, lane);
        word.bits = bits[lane];
        cpu_set_vector_word(&machine->cpu, RESULT, lane,
                            word_is_dynamic(&word) ? word : word_concrete(word.bits));
    }
}

static void write_general(Machine *machine, const EffectOperand *target) {
    uint64_t tags;
    uint64_t value = cpu_vector_integer(&machine->cpu, &machine->formula, RESULT, 0,
                                        (target->register_size + 3) / 4, &tags);
    set_general(&machine->cpu, target->number, 8, value, tags);
}

static void run_staged(Machine *machine, Instruction *instruction) {
    machine_extend(machine);
    Extended *form = instruction->extended;
    for (int i = 0; i < form->operand_count; i++)
        stage(machine, instruction, i);
    Selection selection = selection_of(machine, form);
    if (effect_computes_floats(&form->effect) &&
        (form->effect.op == EFFECT_MULTIPLY || form->effect.op == EFFECT_MULTIPLY_ADD))
        clear_unused_lanes(&machine->cpu, form, &selection);
    Mask mask = {0};
    if (form->parts.count > 0)
        compute_by_parts(machine, instruction);
    else
        native_run(machine, form, &mask);
    switch (form->effect.operands[0].kind) {
    case OPERAND_GENERAL: write_general(machine, &form->effect.operands[0]); break;
    case OPERAND_VECTOR: masking_write_vector(machine, form, &selection); break;
    case OPERAND_MEMORY: masking_write_memory(machine, instruction, &selection); break;
    default:
        if (form->parts.count > 0)
            masking_take_signs(machine, form, &mask);
        masking_write_mask(machine, form, &mask);
        break;
    }
}

// False, and no parts, if there is no lowering or the interpreter cannot run one of its parts.
static bool translate_parts(Machine *machine, Extended *form) {
    Lowering *lowering = &form->lowering;
    bool ok = lowering_make(&form->effect, lowering);
    for (size_t i = 0; ok && i < lowering->parts.count; i++) {
        Instruction part = translate_part(machine, &lowering->parts.items[i]);
        ok = part.run && list_push(&form->parts, part);
        if (!ok)
            instruction_free(&part);
    }
    list_free(&lowering->parts);
    for (; !ok && form->parts.count > 0; form->parts.count--)
        instruction_free(list_last(&form->parts));
    return ok;
}

void extended_free(Extended *form) {
    if (!form)
        return;
    FOR_EACH (Instruction *, part, &form->parts)
        instruction_free(part);
    list_free(&form->parts);
    free(form);
}

Handler *extended_handler(Machine *machine, const Effect *effect, Instruction *instruction) {
    int count = effect->named_count - effect->has_immediate;
    Extended *form = count >= 2 && count <= EXTENDED_OPERANDS ? malloc(sizeof *form) : NULL;
    if (!form)
        return NULL;
    *form = (Extended){*effect, count, .element_size = (uint8_t)type_size(effect->type)};
    instruction->extended = form;
    if (effect->mask.kind == OPERAND_NONE && effect->vector_size == 0 && !effect->is_scalar)
        return run_mask_instruction;
    bool has_stub = stub_prepare_extended(effect, &form->stub);
    form->effect.operands[0].reads = form->stub.reads_target;
    if (!translate_parts(machine, form))
        return has_stub ? run_staged : NULL;
    // Its parts make all ones, which its source then masks.
    if (effect->op == EFFECT_SPREAD_MASK) {
        form->effect.mask = effect->operands[1];
        form->effect.is_masked = form->effect.zeroes = true;
    }
    return form->lowering.is_staged ? run_staged : run_parts;
}
