#include "shadow/generic.h"

#include "expr/carry.h"

static void describe_operands(Generic *generic, const Instruction *instruction,
                              const Decoded *decoded) {
    for (int i = 0; i < decoded->info.operand_count && generic->operand_count < MAX_OPERANDS; i++) {
        const ZydisDecodedOperand *given = &decoded->operands[i];
        Operand operand = {.kind = OPERAND_MEMORY,
                           .number = IN_MEMORY,
                           .slot = IN_MEMORY,
                           .size = (uint8_t)(given->size / 8)};
        operand.writes = given->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE;
        operand.reads =
            given->actions & (ZYDIS_OPERAND_ACTION_MASK_READ | ZYDIS_OPERAND_ACTION_CONDWRITE);
        if (given->type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
            generic->has_constant = true;
            generic->constant = given->imm.value.s;
            generic->immediate = (uint8_t)given->imm.value.u;
            continue;
        }
        if (given->type == ZYDIS_OPERAND_TYPE_REGISTER) {
            int general = decode_general_number(given->reg.value);
            int vector = decode_vector_number(given->reg.value);
            if (general < 0 && vector < 0)
                continue;
            operand.kind = general >= 0 ? OPERAND_GENERAL : OPERAND_VECTOR;
            operand.number = (uint8_t)(general >= 0 ? general : vector);
            operand.slot = general >= 0 ? 0 : vector_slot(instruction, given);
            // The decoder gives the size of the part that these read, which is not the low part.
            if (operand.size < HALF_BYTES && strstr(decode_base_name(decoded), "unpckh"))
                operand.size = HALF_BYTES;
        }
        generic->operands[generic->operand_count++] = operand;
        generic->visible_count += i < decoded->info.operand_count_visible;
    }
}

// A shift by zero changes no flag.
static bool may_shift_by_zero(const Decoded *decoded) {
    ZydisInstructionCategory category = decoded->info.meta.category;
    if (category != ZYDIS_CATEGORY_SHIFT && category != ZYDIS_CATEGORY_ROTATE)
        return false;
    const ZydisDecodedOperand *count = &decoded->operands[decoded->info.operand_count_visible - 1];
    return count->type != ZYDIS_OPERAND_TYPE_IMMEDIATE ||
           count->imm.value.u % (decoded->info.operand_width == 64 ? 64 : 32) == 0;
}

static void describe_flags(Generic *generic, const Decoded *decoded) {
    const ZydisAccessedFlags *flags = decoded->info.cpu_flags;
    if (flags) {
        generic->tested_flags = flags->tested & STATUS_FLAGS;
        generic->written_flags =
            (flags->modified | flags->set_0 | flags->set_1 | flags->undefined) & STATUS_FLAGS;
    }
    generic->kept_flags = STATUS_FLAGS & ~(may_shift_by_zero(decoded) ? 0 : generic->written_flags);
}

Generic *generic_prepare(Machine *machine, Instruction *instruction, const Decoded *decoded) {
    Stub *stub = stub_build(machine->stubs, instruction->bytes, decoded);
    Generic *generic = stub ? calloc(1, sizeof *generic) : NULL;
    if (!generic)
        return NULL;
    generic->stub = stub;
    generic->is_wide = instruction->clears_upper;
    describe_operands(generic, instruction, decoded);
    describe_flags(generic, decoded);
    snprintf(generic->name, sizeof generic->name, "%s", decode_base_name(decoded));
    generic->blends_words = decoded->info.mnemonic == ZYDIS_MNEMONIC_VBLENDVPS;
    generic->compares_integers = decoded->info.mnemonic == ZYDIS_MNEMONIC_VPCMPEQD ||
                                 decoded->info.mnemonic == ZYDIS_MNEMONIC_VPCMPGTD;
    rules_choose(generic, decoded);
    masks_choose(generic, decoded);
    generic->bit_trick = bit_tricks_choose(generic, decoded);
    generic->id_rule = id_rules_choose(generic, decoded);
    return instruction->generic = generic;
}

static void read_memory(Execution *execution, const Operand *operand, uint64_t address, Tag taint,
                        Word words[VECTOR_LANES]) {
    Machine *machine = execution->machine;
    uint32_t site = machine_site(machine, machine->current);
    if (tag_is_dynamic(taint) && operand->size >= 4) {
        Address source;
        address_of_operand(machine, machine->current, 8, &source);
        for (uint64_t offset = 0; offset < operand->size; offset += 4)
            words[offset / 4] = address_load(machine, &source, offset, address + offset);
        return;
    }
    for (int lane = 0; lane < operand_words(operand); lane++) {
        uint64_t at = address + 4 * (uint64_t)lane;
        if (operand->size < 4) {
            words[lane] = memory_load_part(&machine->memory, at, operand->size, site);
        } else {
            if (execution->generic->operands[0].kind == OPERAND_VECTOR)
                memory_name_word(&machine->memory, at);
            words[lane] = memory_load_word(&machine->memory, at, site);
        }
        // Which word was read is itself tensor data.
        if (tag_is_dynamic(taint))
            words[lane] =
                word_of(words[lane].bits, execution_taint(execution, taint, &words[lane]));
    }
}

static void read_operands(Execution *execution, uint64_t address, Tag address_taint) {
    const Cpu *cpu = &execution->machine->cpu;
    StubFrame *frame = stub_frame(execution->machine->stubs);
    for (int i = 0; i < execution->generic->operand_count; i++) {
        const Operand *operand = &execution->generic->operands[i];
        Word *words = execution->in[i];
        if (operand->kind == OPERAND_GENERAL) {
            words[0] = cpu_general_word(cpu, operand->number, 0);
            words[1] = cpu_general_word(cpu, operand->number, 1);
            frame->general[operand->number] = cpu->general[operand->number];
            continue;
        }
        uint32_t *bits = frame->vectors[operand->number];
        if (operand->kind == OPERAND_VECTOR) {
            for (int k = 0; k < 2; k++) {
                const Half *half = &cpu->vectors[operand->slot].halves[k];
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
    for (int i = 0; i < execution->generic->operand_count; i++)
        for (int lane = 0; lane < words_in_frame(&execution->generic->operands[i]); lane++)
            execution->in[i][lane].tag =
                carry_revive(execution->formula, execution->in[i][lane].tag);
}

// Words that the instruction cannot reach keep their tags.
static void collect_results(Execution *execution, const StubFrame *frame) {
    const Generic *generic = execution->generic;
    for (int i = 0; i < generic->operand_count; i++) {
        const Operand *operand = &generic->operands[i];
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
                              load_lanes(&frame->vectors[operand->number][lane], HALF_BYTES));
            if (lane > 0 && operand->kind == OPERAND_VECTOR && !generic->is_wide)
                memcpy(&execution->out[i][lane], &execution->in[i][lane], sizeof(Word[HALF_WORDS]));
            else
                half_get_words(&concrete, &execution->out[i][lane]);
        }
    }
}

static void write_memory(Machine *machine, const Operand *operand, uint64_t address,
                         const Word *words) {
    if (operand->size < 4)
        store_integer_slowly(machine, address, operand->size, words[0].bits, words[0].tag);
    else
        store_words(machine, address, words, first_lanes(operand->size / 4));
}

static void write_results(Execution *execution, uint64_t address) {
    Machine *machine = execution->machine;
    for (int i = 0; i < execution->generic->operand_count; i++) {
        const Operand *operand = &execution->generic->operands[i];
        const Word *words = execution->out[i];
        if (!operand->writes)
            continue;
        if (operand->kind == OPERAND_MEMORY) {
            write_memory(machine, operand, address, words);
        } else if (operand->kind == OPERAND_VECTOR) {
            for (int k = 0; k < 2; k++)
                half_set_words(&machine->cpu.vectors[operand->slot].halves[k],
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
    uint32_t kept = dynamic_flags(cpu) & execution->generic->kept_flags;
    if (execution->flags_origin == FLAGS_CONCRETE) {
        keep_dynamic_flags(cpu, kept);
        return;
    }
    // Only comparisons, which keep no flag, have a second operand.
    Tag second = kept ? machine_flags_taint(machine) : execution->flags_operands[1];
    cpu->flags_origin =
        kept && execution->flags_origin == FLAGS_TABULATED ? FLAGS_OPAQUE : execution->flags_origin;
    cpu->flags_operands[0] = execution->flags_operands[0];
    cpu->flags_operands[1] = second;
}

static const Generic *prepared(Machine *machine, Instruction *instruction) {
    if (instruction->generic)
        return instruction->generic;
    Decoded decoded;
    instruction_decode(instruction, &decoded);
    if (!generic_prepare(machine, instruction, &decoded))
        machine_abandon(machine);
    return instruction->generic;
}

static void refine(Execution *execution) {
    const Generic *generic = execution->generic;
    if (generic->passes_masks != MASKS_NEVER)
        masks_refine(execution);
    if (generic->bit_trick)
        bit_tricks_refine(execution);
    if (execution->machine->mode == MODE_PROBE)
        rules_note_choices(execution);
    else if (generic->id_rule && ids_exist(execution->formula))
        id_rules_refine(execution);
}

void run_generic(Machine *machine, Instruction *instruction) {
    const Generic *generic = prepared(machine, instruction);
    if (shortcuts_run(machine, generic))
        return;
    Cpu *cpu = &machine->cpu;
    uint64_t address = effective_address(cpu, instruction);
    Tag address_taint = machine_address_taint(machine, instruction);
    for (int i = 0; tag_is_dynamic(address_taint) && i < generic->operand_count; i++)
        if (generic->operands[i].kind == OPERAND_MEMORY && generic->operands[i].writes)
            machine_note_store_address(machine, instruction, address_taint);

    Execution execution;
    execution.machine = machine;
    execution.formula = &machine->formula;
    execution.generic = generic;
    execution.flags_origin = FLAGS_CONCRETE;
    execution.flags_operands[0] = execution.flags_operands[1] = TAG_ZERO;
    read_operands(&execution, address, address_taint);
    if (carry_has_trees(execution.formula))
        revive_operands(&execution);
    generic->stub();
    const StubFrame *frame = stub_frame(machine->stubs);
    execution.flags = frame->flags & STATUS_FLAGS;
    collect_results(&execution, frame);
    machine->formula.lane = 0;
    generic->rule(&execution);
    refine(&execution);
    write_results(&execution, address);
    cpu->status_flags = execution.flags;
    if (generic->written_flags)
        write_flags_origin(&execution);
}
