#include "shadow/core/cpu.h"

#include <string.h>

enum { BASIC_BYTES = offsetof(Cpu, vectors[BASIC_SLOTS]) };

void cpu_copy(Cpu *to, const Cpu *from) {
    memcpy(to, from, from->is_extended ? sizeof *to : BASIC_BYTES);
}

void cpu_extend(Cpu *cpu) {
    if (!cpu->is_extended)
        memset((char *)cpu + BASIC_BYTES, 0, sizeof *cpu - BASIC_BYTES);
    cpu->is_extended = true;
}

static bool use_extended_state(const Registers *registers) {
    uint64_t bits = 0;
    for (int i = 0; i < MASK_COUNT; i++)
        bits |= registers->mask[i];
    for (int i = VECTOR_COUNT; i < PIECE_COUNT; i++)
        for (int lane = 0; lane < VECTOR_LANES; lane++)
            bits |= registers->vector[i][lane];
    return bits != 0;
}

void cpu_import(Cpu *cpu, const Registers *registers) {
    for (int i = 0; i < GENERAL_COUNT; i++)
        if (cpu->general[i] != registers->general[i])
            set_general(cpu, i, 8, registers->general[i], 0);
    cpu->general[FS_REGISTER] = registers->fs_base;
    cpu->general[GS_REGISTER] = registers->gs_base;
    cpu->rip = registers->rip;
    cpu->status_flags = registers->flags & STATUS_FLAGS;
    cpu->other_flags = registers->flags & ~STATUS_FLAGS;
    if (use_extended_state(registers))
        cpu_extend(cpu);
    for (int i = 0; i < cpu_piece_count(cpu); i++) {
        Vector *vector = &cpu->vectors[slot_of_piece(i)];
        for (int lane = 0; lane < VECTOR_LANES; lane++) {
            Word word = word_concrete(registers->vector[i][lane]);
            if (vector_word(vector, lane).bits != word.bits)
                vector_set_word(vector, lane, &word);
        }
    }
    for (int i = 0; cpu->is_extended && i < MASK_COUNT; i++)
        if (cpu->masks[i].bits != registers->mask[i])
            cpu->masks[i] = (Mask){.bits = registers->mask[i]};
}

void cpu_export(const Cpu *cpu, Registers *registers) {
    *registers = (Registers){.rip = cpu->rip,
                             .flags = (cpu->status_flags & STATUS_FLAGS) | cpu->other_flags,
                             .fs_base = cpu->general[FS_REGISTER],
                             .gs_base = cpu->general[GS_REGISTER]};
    memcpy(registers->general, cpu->general, sizeof registers->general);
    for (int i = 0; i < cpu_piece_count(cpu); i++)
        for (int lane = 0; lane < VECTOR_LANES; lane++)
            registers->vector[i][lane] = vector_word(&cpu->vectors[slot_of_piece(i)], lane).bits;
    for (int i = 0; cpu->is_extended && i < MASK_COUNT; i++)
        registers->mask[i] = cpu->masks[i].bits;
}

Word mask_word(const Mask *mask, int lane) {
    uint32_t bits = mask->bits >> lane & 1 ? UINT32_MAX : 0;
    return mask->dynamic >> lane & 1 ? word_of(bits, mask->tags[lane]) : word_concrete(bits);
}

void mask_set_word(Mask *mask, int lane, const Word *word) {
    uint64_t bit = (uint64_t)1 << lane;
    mask->bits = (mask->bits & ~bit) | (word->bits ? bit : 0);
    mask->dynamic = (mask->dynamic & ~bit) | (tag_is_dynamic(word->tag) ? bit : 0);
    mask->tags[lane] = word->tag;
}

Word cpu_general_word(const Cpu *cpu, int number, int half) {
    return word_of_pair(cpu->general[number], cpu->general_tags[number], half);
}

uint64_t cpu_vector_integer(const Cpu *cpu, Formula *formula, int number, int lane, int words,
                            uint64_t *tags) {
    uint64_t value = 0;
    *tags = 0;
    for (int i = 0; i < words; i++) {
        Word word = cpu_vector_word(cpu, number, lane + i);
        value |= (uint64_t)word.bits << 32 * i;
        if (word_is_dynamic(&word))
            *tags |= (uint64_t)word_settle(formula, &word) << 32 * i;
    }
    return value;
}

void cpu_clear_vectors(Cpu *cpu) {
    for (int i = 0; i < VECTOR_COUNT; i++)
        piece_clear(&cpu->vectors[i]);
    cpu->is_extended = false;
}
