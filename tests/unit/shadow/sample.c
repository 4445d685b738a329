#include "sample.h"

#include "support/bits.h"

enum { ALWAYS_SET_FLAGS = 0x202, MAX_STRING_BYTES = 56 };

static uint32_t random_word(Random *random) {
    static const uint32_t EDGES[] = {
        0,          0,          1,          2,          31,         32,         64,
        0x7f,       0x80,       0xff,       0x7fff,     0x8000,     0xffff,     0x007fffff,
        0x00800000, 0x3f000000, 0x3f800000, 0x4f000000, 0x7f7fffff, 0x7f800000, 0x7f800001,
        0x7fc00000, 0x7ff00000, 0x7fffffff, 0x80000000, 0x80000001, 0xff800000, 0xffffffff,
    };
    switch (random_below(random, 3)) {
    case 0: return random_item(random, EDGES);
    case 1: return bits_of_float((float)random_below(random, 4096) / 64 - 32);
    default: return (uint32_t)random_bits(random);
    }
}

static uint64_t random_pair(Random *random) {
    static const uint64_t EDGES[] = {0,
                                     0,
                                     1,
                                     UINT64_MAX,
                                     UINT64_MAX,
                                     INT64_MAX,
                                     (uint64_t)INT64_MIN,
                                     0x7ff0000000000000,
                                     0x3ff0000000000000};
    if (one_in(random, 4))
        return random_item(random, EDGES);
    uint64_t low = random_word(random);
    return (uint64_t)random_word(random) << 32 | low;
}

static bool sample_has_word(const Sample *sample, int word) {
    return sample->is_extended || word < FIRST_EXTENDED_WORD || word >= FIRST_WINDOW_WORD;
}

void sample_draw(Sample *sample, const Form *form, Random *random) {
    *sample = (Sample){.state.window_address = MIDDLE_WINDOW};
    form_draw(form, random, &sample->encoding);
    sample->is_extended = sample->encoding.decoded.info.meta.isa_ext == ZYDIS_ISA_EXT_AVX512EVEX ||
                          sample->encoding.decoded.info.meta.isa_ext == ZYDIS_ISA_EXT_AVX512VEX ||
                          (rig_has_extended_state() && one_in(random, 8));
    for (int i = 0; i < STATE_WORDS; i += 2)
        if (sample_has_word(sample, i))
            memcpy(state_word(&sample->state, i), &(uint64_t){random_pair(random)}, 8);
    Registers *registers = &sample->state.registers;
    for (int i = 0; sample->is_extended && i < MASK_COUNT; i++)
        registers->mask[i] = one_in(random, 4) ? random_pair(random) : random_bits(random);
    registers->rip = CODE_ADDRESS;
    registers->flags = ALWAYS_SET_FLAGS | (random_bits(random) & STATUS_FLAGS);
    registers->fs_base = 0x1000;
    registers->gs_base = 0x3000;
}

uint64_t sample_random_address(Random *random) {
    static const unsigned ALIGNMENTS[] = {64, 64, 32, 16, 4, 1};
    unsigned alignment = random_item(random, ALIGNMENTS);
    unsigned offset = WINDOW_BYTES / 2 - 64 + random_below(random, 96);
    return MIDDLE_WINDOW + offset / alignment * alignment;
}

static void steer(Sample *sample, int number, uint64_t value) {
    sample->state.registers.general[number] = value;
    sample->steers[2 * number] = sample->steers[2 * number + 1] = true;
}

static void choose_gather_indices(Sample *sample, int number, Random *random) {
    const char *name = decode_base_name(&sample->encoding.decoded);
    bool are_long = strstr(name, "gatherq") || strstr(name, "scatterq");
    uint32_t index = 0;
    for (int lane = 0; lane < (sample->is_extended ? 2 : 1) * VECTOR_LANES; lane++) {
        index = are_long && lane % 2 ? -(index >> 31) : 4 * random_below(random, 5) - 8;
        *state_word(&sample->state, state_lane(number, lane)) = index;
        sample->steers[state_lane(number, lane)] = true;
    }
}

static void aim_operand(Sample *sample, const ZydisDecodedOperandMem *memory, Random *random) {
    Decoded *decoded = &sample->encoding.decoded;
    const Registers *registers = &sample->state.registers;
    int base = decode_general_number(memory->base);
    int index = decode_general_number(memory->index);
    uint64_t fixed = memory->segment == ZYDIS_REGISTER_FS   ? registers->fs_base
                     : memory->segment == ZYDIS_REGISTER_GS ? registers->gs_base
                                                            : 0;
    if (memory->base == ZYDIS_REGISTER_RIP)
        fixed += CODE_ADDRESS + decoded->info.length;
    if (memory->type == ZYDIS_MEMOP_TYPE_VSIB)
        choose_gather_indices(sample, decode_any_vector_number(memory->index), random);
    if (index >= 0 && index != base) {
        steer(sample, index, (uint64_t)random_below(random, 200) - 100);
        fixed += registers->general[index] * memory->scale;
    }
    int64_t rest = (int64_t)(sample->address - fixed);
    if (base >= 0) {
        int64_t factor = index == base ? 1 + memory->scale : 1;
        rest -= memory->disp.value;
        steer(sample, base, (uint64_t)(rest / factor));
        sample->address -= (uint64_t)(rest % factor);
        return;
    }
    uint8_t *bytes = sample->encoding.bytes;
    memcpy(bytes + decoded->info.raw.disp.offset, &rest, decoded->info.raw.disp.size / 8);
    assert_true(decode_instruction(bytes, sizeof sample->encoding.bytes, CODE_ADDRESS, decoded));
}

void sample_aim(Sample *sample, uint64_t address, Random *random) {
    const Decoded *decoded = &sample->encoding.decoded;
    sample->address = address;
    for (int i = decoded->info.operand_count_visible; i < decoded->info.operand_count; i++) {
        const ZydisDecodedOperand *operand = &decoded->operands[i];
        int base = operand->type == ZYDIS_OPERAND_TYPE_MEMORY
                       ? decode_general_number(operand->mem.base)
                       : -1;
        if (base >= 0)
            steer(sample, base, address + (base == RSI ? random_below(random, 64) - 32ULL : 0));
    }
    if (decoded->info.meta.category == ZYDIS_CATEGORY_STRINGOP) {
        steer(sample, RCX, random_below(random, 8 * MAX_STRING_BYTES / decoded->operands[0].size));
        sample->state.registers.flags |= one_in(random, 16) ? FLAG_DIRECTION : 0;
    }
    const ZydisDecodedOperand *operand = encoding_memory_operand(&sample->encoding);
    if (operand && operand->mem.type != ZYDIS_MEMOP_TYPE_AGEN)
        aim_operand(sample, &operand->mem, random);
}

bool sample_may_tag(const Sample *sample, int word) {
    ZydisMnemonic mnemonic = sample->encoding.decoded.info.mnemonic;
    bool is_argument = word >= FIRST_VECTOR_WORD && word < FIRST_WINDOW_WORD &&
                       (word - FIRST_VECTOR_WORD) / VECTOR_LANES % VECTOR_REGISTERS < 2;
    return sample_has_word(sample, word) &&
           ((mnemonic != ZYDIS_MNEMONIC_CALL && mnemonic != ZYDIS_MNEMONIC_JMP) || !is_argument);
}

uint32_t sample_defined_flags(const Sample *sample) {
    const ZydisAccessedFlags *flags = sample->encoding.decoded.info.cpu_flags;
    return STATUS_FLAGS & ~(flags ? flags->undefined : 0);
}

bool sample_is_misaligned(const Sample *sample) {
    const ZydisDecodedOperand *operand = encoding_memory_operand(&sample->encoding);
    return operand && operand->size >= 128 && sample->address % (operand->size / 8) != 0;
}
