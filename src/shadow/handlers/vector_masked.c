// Vector instructions that no stub can run: those that touch memory lane by lane, and those that
// clear all registers.
#include "shadow/core/addresses.h"
#include "shadow/core/translate.h"
#include "shadow/handlers/handlers.h"

static void run_zero_upper(Machine *machine, Instruction *instruction) {
    (void)instruction;
    for (int i = 0; i < VECTOR_COUNT; i++)
        half_clear(&machine->cpu.vectors[i].halves[1]);
}

static void run_zero_all(Machine *machine, Instruction *instruction) {
    (void)instruction;
    for (int i = 0; i < VECTOR_COUNT; i++)
        piece_clear(&machine->cpu.vectors[i]);
}

static int words_in_element(const Instruction *instruction) {
    return instruction->element_size / 4;
}

// A word whose sign says whether this word of the operand is enabled.
static Word mask_of_lane(const Machine *machine, const Instruction *instruction, int lane) {
    int words = words_in_element(instruction);
    return instruction->has_mask_register
               ? mask_word(&machine->cpu.masks[instruction->mask], lane / words)
               : cpu_vector_word(&machine->cpu, instruction->mask, lane | (words - 1));
}

static Word blend(Machine *machine, const Word *mask, const Word *if_set, Word if_clear) {
    Formula *formula = &machine->formula;
    Tag tag = algebra_blend(formula, word_settle(formula, mask), word_settle(formula, if_set),
                            word_settle(formula, &if_clear));
    return word_of(mask->bits >> 31 ? if_set->bits : if_clear.bits, tag);
}

static bool lane_is_enabled(Machine *machine, Instruction *instruction, int lane) {
    Word mask = mask_of_lane(machine, instruction, lane);
    if (word_is_dynamic(&mask))
        machine_note_access_mask(machine, instruction, word_settle(&machine->formula, &mask));
    return mask.bits >> 31;
}

// Under a mask of tensor data every lane is touched, unless that would fault.
static bool lane_is_touched(Machine *machine, Instruction *instruction, int lane,
                            uint64_t address) {
    Word mask = mask_of_lane(machine, instruction, lane);
    if (word_is_dynamic(&mask) &&
        memory_is_mapped(&machine->memory, address + 4 * (uint64_t)lane, 4))
        return true;
    return lane_is_enabled(machine, instruction, lane);
}

static void run_masked_load(Machine *machine, Instruction *instruction) {
    uint64_t address = effective_address(&machine->cpu, instruction);
    Vector result = {0};
    for (int lane = 0; lane < instruction->size / 4; lane++) {
        Word mask = mask_of_lane(machine, instruction, lane);
        if (!lane_is_touched(machine, instruction, lane, address))
            continue;
        Word word = load_operand_word(machine, instruction, lane);
        if (word_is_dynamic(&mask))
            word = blend(machine, &mask, &word, word_concrete(0));
        vector_set_word(&result, lane, &word);
    }
    machine->cpu.vectors[instruction->target] = result;
}

static void run_masked_store(Machine *machine, Instruction *instruction) {
    uint64_t address = effective_address(&machine->cpu, instruction);
    machine_note_store_address(machine, instruction, machine_address_taint(machine, instruction));
    Word words[VECTOR_LANES];
    unsigned lanes = 0;
    for (int lane = 0; lane < instruction->size / 4; lane++) {
        if (!lane_is_touched(machine, instruction, lane, address))
            continue;
        words[lane] = vector_word(&machine->cpu.vectors[instruction->target], lane);
        Word mask = mask_of_lane(machine, instruction, lane);
        if (word_is_dynamic(&mask))
            words[lane] =
                blend(machine, &mask, &words[lane], load_operand_word(machine, instruction, lane));
        lanes |= 1U << lane;
    }
    store_words(machine, address, words, lanes);
}

// Of the element that this word belongs to, sign-extended. `tags` gets the dynamic ones.
static uint64_t read_index(Machine *machine, const Instruction *instruction, int lane,
                           uint64_t *tags) {
    int count = instruction->index_size / 4;
    uint64_t index = cpu_vector_integer(&machine->cpu, &machine->formula, instruction->indices,
                                        lane / words_in_element(instruction) * count, count, tags);
    return count == 1 ? (uint64_t)(int64_t)(int32_t)index : index;
}

static Word gather_lane(Machine *machine, const Instruction *instruction, int lane) {
    uint64_t tags;
    uint64_t index = read_index(machine, instruction, lane, &tags);
    uint64_t offset = 4 * (uint64_t)(lane % words_in_element(instruction));
    uint64_t at =
        effective_address(&machine->cpu, instruction) + (index << instruction->shift) + offset;
    if (tags == 0 && !address_is_dynamic(&machine->cpu, instruction))
        return load_word(machine, at);
    Address address;
    address_of_operand(machine, instruction, 8, &address);
    if (!tag_is_dynamic(address.taint) && instruction->index_size == 4 && (int32_t)index >= 0)
        address_note_entry(machine, &address, word_of((uint32_t)index, (Tag)tags),
                           instruction->shift);
    address.taint = machine_taint(machine, address.taint, tags);
    address_add(machine, &address,
                machine_id_function(machine, index, tags, instruction->index_size),
                instruction->shift);
    return address_load(machine, &address, offset, at);
}

static void run_gather(Machine *machine, Instruction *instruction) {
    Cpu *cpu = &machine->cpu;
    if (instruction->has_mask_register)
        machine_extend(machine);
    Word words[EXTENDED_LANES] = {0};
    for (int lane = 0; lane < instruction->size / 4; lane++)
        words[lane] = lane_is_enabled(machine, instruction, lane)
                          ? gather_lane(machine, instruction, lane)
                          : cpu_vector_word(cpu, instruction->target, lane);
    for (int lane = 0; lane < (cpu->is_extended ? EXTENDED_LANES : VECTOR_LANES); lane++)
        cpu_set_vector_word(cpu, instruction->target, lane, words[lane]);
    if (instruction->has_mask_register)
        cpu->masks[instruction->mask].bits = cpu->masks[instruction->mask].dynamic = 0;
    else
        piece_clear(&cpu->vectors[instruction->mask]);
}

static void run_scatter(Machine *machine, Instruction *instruction) {
    Cpu *cpu = &machine->cpu;
    machine_extend(machine);
    Tag taint = machine_address_taint(machine, instruction);
    uint64_t addresses[EXTENDED_LANES];
    unsigned enabled = 0;
    for (int lane = 0; lane < instruction->size / 4; lane++) {
        if (!lane_is_enabled(machine, instruction, lane))
            continue;
        uint64_t tags;
        addresses[lane] = effective_address(cpu, instruction) +
                          (read_index(machine, instruction, lane, &tags) << instruction->shift) +
                          4 * (uint64_t)(lane % words_in_element(instruction));
        taint = machine_taint(machine, taint, tags);
        // Neighbours could then share a word, and a tag.
        if (addresses[lane] % 4 != 0)
            machine_abandon(machine);
        if (!memory_cached_page(&machine->memory, addresses[lane], 4))
            require_mapped(machine, addresses[lane], 4);
        enabled |= 1U << lane;
    }
    machine_note_store_address(machine, instruction, taint);
    for (; enabled; enabled &= enabled - 1) {
        Word word = cpu_vector_word(cpu, instruction->target, __builtin_ctz(enabled));
        store_words(machine, addresses[__builtin_ctz(enabled)], &word, 1);
    }
    cpu->masks[instruction->mask].bits = cpu->masks[instruction->mask].dynamic = 0;
}

Handler *masked_handler(const Effect *effect, Instruction *instruction) {
    bool stores = effect->memory == 0;
    Handler *handler = effect->op == EFFECT_CLEAR_UPPER     ? run_zero_upper
                       : effect->op == EFFECT_CLEAR_VECTORS ? run_zero_all
                       : effect->op == EFFECT_GATHER        ? run_gather
                       : effect->op == EFFECT_SCATTER       ? run_scatter
                       : effect->op != EFFECT_MASKED_MOVE   ? NULL
                       : stores                             ? run_masked_store
                                                            : run_masked_load;
    if (!handler || !effect_is_available(effect))
        return NULL;
    if (effect->memory == NO_OPERAND)
        return handler;
    instruction->target = stores ? effect_source(effect, 0)->number : effect->operands[0].number;
    instruction->has_mask_register = effect->is_masked;
    instruction->mask =
        effect->is_masked ? effect->mask.number : effect->operands[effect->selector].number;
    instruction->indices = effect->addressing.index;
    instruction->index_size = effect->addressing.index_size;
    instruction->element_size = (uint8_t)type_size(effect->type);
    instruction->size = effect->lanes * instruction->element_size;
    return handler;
}
