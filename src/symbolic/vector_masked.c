// Vector instructions that no stub can run: those that touch memory lane by lane, and vzeroupper.
#include "symbolic/interpreter.h"

static void run_zero_upper(Machine *machine, Instruction *instruction) {
    for (int i = 0; i < VECTOR_COUNT; i++)
        for (int half = instruction->left; half < 2; half++)
            half_clear(&machine->cpu.vectors[i].halves[half]);
}

// `size` is that of the vector, `right` that of an element, and `left` is the mask.
static int words_in_element(const Instruction *instruction) {
    return instruction->right / 4;
}

static bool lane_is_enabled(Machine *machine, Instruction *instruction, int lane) {
    int sign_lane = lane | (words_in_element(instruction) - 1);
    Word mask = vector_word(&machine->cpu.vectors[instruction->left], sign_lane);
    if (word_is_dynamic(&mask))
        machine_hazard(machine, instruction, "memory access under a mask of tensor data",
                       word_settle(&machine->formula, &mask));
    return mask.bits >> 31;
}

static Word load_lane(Machine *machine, uint64_t address, Tag address_taint) {
    Half half;
    load_half(machine, address, 4, &half);
    Word word = half_word(&half, 0);
    if (!tag_is_dynamic(address_taint))
        return word;
    return word_of(word.bits,
                   machine_taint(machine, address_taint, word_settle(&machine->formula, &word)));
}

static void run_masked_load(Machine *machine, Instruction *instruction) {
    uint64_t address = effective_address(&machine->cpu, instruction);
    Tag taint = machine_address_taint(machine, instruction);
    Vector result = {0};
    for (int lane = 0; lane < instruction->size / 4; lane++) {
        if (!lane_is_enabled(machine, instruction, lane))
            continue;
        Word word = load_lane(machine, address + 4 * (uint64_t)lane, taint);
        vector_set_word(&result, lane, &word);
    }
    machine->cpu.vectors[instruction->target] = result;
}

static void run_masked_store(Machine *machine, Instruction *instruction) {
    uint64_t address = effective_address(&machine->cpu, instruction);
    Tag taint = machine_address_taint(machine, instruction);
    if (tag_is_dynamic(taint))
        machine_hazard(machine, instruction, "store to an address that depends on tensor data",
                       taint);
    for (int lane = 0; lane < instruction->size / 4; lane++) {
        Word word = vector_word(&machine->cpu.vectors[instruction->target], lane);
        if (lane_is_enabled(machine, instruction, lane))
            memory_store_word(&machine->memory, address + 4 * (uint64_t)lane, &word,
                              machine_site(machine, instruction));
    }
}

// `third` holds the indices, and `immediate` is the size of one.
static void run_gather(Machine *machine, Instruction *instruction) {
    Cpu *cpu = &machine->cpu;
    const Vector *indices = &cpu->vectors[instruction->third];
    Vector result = {0};
    for (int lane = 0; lane < instruction->size / 4; lane++) {
        Word word = vector_word(&cpu->vectors[instruction->target], lane);
        if (lane_is_enabled(machine, instruction, lane)) {
            int element = lane / words_in_element(instruction);
            Word low = vector_word(indices, element * (int)instruction->immediate / 4);
            uint64_t index =
                instruction->immediate == 4
                    ? (uint64_t)(int64_t)(int32_t)low.bits
                    : (uint64_t)vector_word(indices, 2 * element + 1).bits << 32 | low.bits;
            Tag taint = machine_address_taint(machine, instruction);
            if (word_is_dynamic(&low))
                taint = machine_taint(machine, taint, word_settle(&machine->formula, &low));
            uint64_t within = 4 * (uint64_t)(lane % words_in_element(instruction));
            word = load_lane(machine,
                             effective_address(cpu, instruction) + (index << instruction->shift) +
                                 within,
                             taint);
        }
        vector_set_word(&result, lane, &word);
    }
    cpu->vectors[instruction->target] = result;
    cpu->vectors[instruction->left] = (Vector){0};
}

static uint8_t element_size(const char *name) {
    size_t length = strlen(name);
    return strcmp(name + length - 2, "pd") == 0 || name[length - 1] == 'q' ? 8 : 4;
}

static Handler *gather_handler(const Decoded *decoded, const char *name, Instruction *instruction) {
    ZydisRegister indices = decoded->operands[1].mem.index;
    instruction->target = vector_slot(&decoded->operands[0]);
    instruction->left = vector_slot(&decoded->operands[2]);
    instruction->third = (uint8_t)decode_vector_number(indices);
    instruction->right = element_size(name);
    instruction->immediate = strstr(name, "gatherq") ? 8 : 4;
    int by_indices = ZydisRegisterGetWidth(ZYDIS_MACHINE_MODE_LONG_64, indices) / 8 /
                     (int)instruction->immediate * instruction->right;
    int by_target =
        ZydisRegisterGetWidth(ZYDIS_MACHINE_MODE_LONG_64, decoded->operands[0].reg.value) / 8;
    instruction->size = (uint8_t)(by_indices < by_target ? by_indices : by_target);
    return run_gather;
}

Handler *masked_handler(const Decoded *decoded, Instruction *instruction) {
    const char *name = decode_base_name(decoded);
    if (strcmp(name, "zeroupper") == 0 || strcmp(name, "zeroall") == 0) {
        instruction->left = name[4] == 'u';
        return run_zero_upper;
    }
    if (decoded->info.meta.category == ZYDIS_CATEGORY_AVX2GATHER)
        return gather_handler(decoded, name, instruction);
    if (strncmp(name, "maskmovp", 8) != 0 && strncmp(name, "pmaskmov", 8) != 0)
        return NULL;
    bool stores = decoded->operands[0].type == ZYDIS_OPERAND_TYPE_MEMORY;
    instruction->target = vector_slot(&decoded->operands[stores ? 2 : 0]);
    instruction->left = vector_slot(&decoded->operands[1]);
    instruction->right = element_size(name);
    instruction->size = (uint8_t)(decoded->operands[1].size / 8);
    return stores ? run_masked_store : run_masked_load;
}
