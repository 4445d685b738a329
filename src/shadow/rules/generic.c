#include "shadow/rules/generic.h"

#include "expr/carry.h"
#include "shadow/core/addresses.h"
#include "shadow/handlers/handlers.h"

Generic *generic_prepare(Machine *machine, Instruction *instruction, const Effect *effect) {
    Stub *stub = stub_build(machine->stubs, effect);
    Generic *generic = stub ? malloc(sizeof *generic) : NULL;
    if (!generic)
        return NULL;
    *generic = (Generic){*effect,
                         stub,
                         .rule = rules_choose(effect),
                         .bit_trick = bit_tricks_choose(effect),
                         .has_byte_rule = byte_rules_apply_to(effect),
                         .has_id_rule = id_rules_apply_to(effect),
                         .has_bit_step = bit_steps_apply_to(effect),
                         .has_field_rule = bit_fields_apply_to(effect)};
    for (int i = 0; i < effect->operand_count; i++) {
        generic->effect.operands[i].reads |= effect->operands[i].may_keep;
        generic->slots[i] = vector_slot(instruction, &effect->operands[i]);
    }
    masks_choose(generic);
    return instruction->generic = generic;
}

static void read_memory(Execution *execution, const EffectOperand *operand, uint64_t address,
                        Tag taint, Word words[VECTOR_LANES]) {
    Machine *machine = execution->machine;
    uint32_t site = machine_site(machine, machine->current);
    if (operand->size < 4) {
        words[0] = memory_load_part(&machine->memory, address, operand->size, site);
        // Which word was read is itself tensor data.
        if (tag_is_dynamic(taint))
            words[0] = word_of(words[0].bits, machine_taint_word(machine, taint, words[0]));
    } else if (tag_is_dynamic(taint)) {
        Address source;
        address_of_operand(machine, machine->current, 8, &source);
        for (uint64_t offset = 0; offset < operand->size; offset += 4)
            words[offset / 4] = address_load(machine, &source, offset, address + offset);
    } else {
        bool names = execution->effect->operands[0].kind == OPERAND_VECTOR;
        for (uint64_t offset = 0; offset < operand->size; offset += 4)
            words[offset / 4] = (names ? memory_load_named : memory_load_word)(
                &machine->memory, address + offset, site);
    }
}

static void read_operands(Execution *execution, uint64_t address, Tag address_taint) {
    const Cpu *cpu = &execution->machine->cpu;
    StubFrame *frame = stub_frame(execution->machine->stubs);
    for (int i = 0; i < execution->effect->operand_count; i++) {
        const EffectOperand *operand = &execution->effect->operands[i];
        Word *words = execution->in[i];
        if (operand->kind == OPERAND_IMMEDIATE)
            continue;
        if (operand->kind == OPERAND_GENERAL) {
            words[0] = cpu_general_word(cpu, operand->number, 0);
            words[1] = cpu_general_word(cpu, operand->number, 1);
            frame->general[operand->number] = cpu->general[operand->number];
            continue;
        }
        uint32_t *bits = stub_operand(frame, operand);
        if (operand->kind == OPERAND_VECTOR) {
            for (int k = 0; k < 2; k++) {
                const Half *half = &cpu->vectors[execution->generic->slots[i]].halves[k];
                half_get_words(half, words + k * HALF_WORDS);
                store_lanes(bits + k * HALF_WORDS, half->planes[PLANE_BITS], HALF_BYTES);
            }
            continue;
        }
        for (int lane = 0; lane < VECTOR_LANES; lane++)
            words[lane] = word_of(0, TAG_ZERO);
        read_memory(execution, operand, address, address_taint, words);
        for (int lane = 0; lane < VECTOR_LANES; lane++)
            bits[lane] = words[lane].bits;
    }
    frame->flags = execution->flags_before = cpu->status_flags & STATUS_FLAGS;
}

static void revive_operands(Execution *execution) {
    for (int i = 0; i < execution->effect->operand_count; i++)
        for (int lane = 0; lane < stub_operand_words(&execution->effect->operands[i]); lane++)
            execution->in[i][lane].tag =
                carry_revive(execution->formula, execution->in[i][lane].tag);
}

// Words that the instruction cannot reach keep their tags.
static void collect_results(Execution *execution, StubFrame *frame) {
    const Effect *effect = execution->effect;
    for (int i = 0; i < effect->operand_count; i++) {
        const EffectOperand *operand = &effect->operands[i];
        if (!operand->writes)
            continue;
        if (operand->kind == OPERAND_GENERAL) {
            execution->out[i][0] = word_concrete((uint32_t)frame->general[operand->number]);
            execution->out[i][1] = word_concrete((uint32_t)(frame->general[operand->number] >> 32));
            continue;
        }
        for (int lane = 0; lane < VECTOR_LANES; lane += HALF_WORDS) {
            Half concrete;
            half_set_concrete(&concrete,
                              load_lanes(stub_operand(frame, operand) + lane, HALF_BYTES));
            if (lane > 0 && operand->kind == OPERAND_VECTOR && !effect->clears_upper)
                memcpy(&execution->out[i][lane], &execution->in[i][lane], sizeof(Word[HALF_WORDS]));
            else
                half_get_words(&concrete, &execution->out[i][lane]);
        }
    }
}

static void write_results(Execution *execution, uint64_t address) {
    Machine *machine = execution->machine;
    for (int i = 0; i < execution->effect->operand_count; i++) {
        const EffectOperand *operand = &execution->effect->operands[i];
        const Word *words = execution->out[i];
        if (!operand->writes)
            continue;
        if (operand->kind == OPERAND_MEMORY && operand->size < 4) {
            store_integer_slowly(machine, address, operand->size, words[0].bits, words[0].tag);
        } else if (operand->kind == OPERAND_MEMORY) {
            store_words(machine, address, words, low_bits(operand->size / 4));
        } else if (operand->kind == OPERAND_VECTOR) {
            for (int k = 0; k < 2; k++)
                half_set_words(&machine->cpu.vectors[execution->generic->slots[i]].halves[k],
                               words + k * HALF_WORDS);
        } else {
            uint64_t tags = 0;
            for (int half = 0; half < 2; half++)
                tags |= (uint64_t)(words[half].count ? word_settle(execution->formula, &words[half])
                                                     : words[half].tag)
                        << 32 * half;
            set_general(&machine->cpu, operand->number, 8,
                        (uint64_t)words[1].bits << 32 | words[0].bits, tags);
        }
    }
}

static void write_flags_origin(const Execution *execution) {
    Machine *machine = execution->machine;
    Cpu *cpu = &machine->cpu;
    uint32_t kept = dynamic_flags(cpu) & execution->effect->flags_kept;
    if (execution->flags_origin == FLAGS_CONCRETE) {
        keep_dynamic_flags(cpu, kept);
        return;
    }
    // Only comparisons, which keep no flag, have a second operand.
    Tag second = kept ? machine_flags_taint(machine) : execution->flags_operands[1];
    FlagsOrigin origin =
        kept && execution->flags_origin == FLAGS_TABULATED ? FLAGS_OPAQUE : execution->flags_origin;
    set_flags_origin(cpu, origin, execution->flags_operands[0], second);
}

static const Generic *prepared(Machine *machine, Instruction *instruction) {
    if (instruction->generic)
        return instruction->generic;
    Effect effect = instruction_effect(instruction);
    if (!generic_prepare(machine, instruction, &effect))
        machine_abandon(machine);
    return instruction->generic;
}

static void refine(Execution *execution) {
    const Generic *generic = execution->generic;
    if (generic->has_byte_rule)
        byte_rules_refine(execution);
    if (generic->passes_masks != MASKS_NEVER)
        masks_refine(execution);
    if (generic->bit_trick)
        bit_tricks_refine(execution);
    if (execution->machine->mode == MODE_PROBE) {
        rules_note_choices(execution);
        return;
    }
    if (generic->has_id_rule && ids_exist(execution->formula))
        id_rules_refine(execution);
    if (generic->has_bit_step)
        bit_steps_refine(execution);
    if (generic->has_field_rule)
        bit_fields_refine(execution);
}

void run_generic(Machine *machine, Instruction *instruction) {
    const Generic *generic = prepared(machine, instruction);
    if (shortcuts_run(machine, generic))
        return;
    Cpu *cpu = &machine->cpu;
    uint64_t address = effective_address(cpu, instruction);
    Tag address_taint = machine_address_taint(machine, instruction);
    const Effect *effect = &generic->effect;
    if (effect->memory != NO_OPERAND && effect->operands[effect->memory].writes)
        machine_note_store_address(machine, instruction, address_taint);

    Execution execution;
    execution.machine = machine;
    execution.formula = &machine->formula;
    execution.generic = generic;
    execution.effect = effect;
    execution.flags_origin = FLAGS_CONCRETE;
    execution.flags_operands[0] = execution.flags_operands[1] = TAG_ZERO;
    read_operands(&execution, address, address_taint);
    if (carry_has_trees(execution.formula))
        revive_operands(&execution);
    generic->stub();
    StubFrame *frame = stub_frame(machine->stubs);
    execution.flags = frame->flags & STATUS_FLAGS;
    collect_results(&execution, frame);
    machine->formula.lane = 0;
    generic->rule(&execution);
    refine(&execution);
    write_results(&execution, address);
    cpu->status_flags = execution.flags;
    if (effect->flags_written)
        write_flags_origin(&execution);
}
