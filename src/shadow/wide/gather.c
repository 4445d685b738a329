// Loads and stores with an address for each element.
#include "shadow/wide/wide.h"

static bool is_enabled(Machine *machine, Instruction *instruction, int element) {
    Word word = mask_word(&machine->cpu.masks[instruction->wide->effect.mask.number], element);
    machine_note_access_mask(machine, instruction, word.tag);
    return word.bits;
}

static void read_index(const Cpu *cpu, const Instruction *instruction, int element, Word index[2]) {
    int count = instruction->index_size / 4;
    index[0] = wide_word(cpu, instruction->indices, count * element);
    index[1] = count == 2 ? wide_word(cpu, instruction->indices, count * element + 1)
                          : word_concrete(-(index[0].bits >> 31));
}

void run_wide_gather(Machine *machine, Instruction *instruction) {
    wide_enter(machine);
    Cpu *cpu = &machine->cpu;
    const WideForm *wide = instruction->wide;
    int count = wide->element_size / 4;
    Word words[EXTENDED_LANES] = {0};
    for (int lane = 0; lane < count * wide->effect.lanes; lane++) {
        Word index[2];
        read_index(cpu, instruction, lane / count, index);
        words[lane] = is_enabled(machine, instruction, lane / count)
                          ? gather_word(machine, instruction, index, lane % count)
                          : wide_word(cpu, wide->effect.operands[0].number, lane);
    }
    for (int lane = 0; lane < EXTENDED_LANES; lane++)
        wide_set_word(cpu, wide->effect.operands[0].number, lane, words[lane]);
    cpu->masks[wide->effect.mask.number].bits = cpu->masks[wide->effect.mask.number].dynamic = 0;
}

void run_scatter(Machine *machine, Instruction *instruction) {
    wide_enter(machine);
    Cpu *cpu = &machine->cpu;
    const WideForm *wide = instruction->wide;
    int count = wide->element_size / 4;
    Tag taint = machine_address_taint(machine, instruction);
    uint64_t addresses[EXTENDED_LANES] = {0};
    unsigned enabled = 0;
    for (int element = 0; element < wide->effect.lanes; element++) {
        if (!is_enabled(machine, instruction, element))
            continue;
        Word index[2];
        read_index(cpu, instruction, element, index);
        taint = machine_taint_word(machine, machine_taint_word(machine, taint, index[0]), index[1]);
        addresses[element] =
            effective_address(cpu, instruction) +
            (((uint64_t)index[1].bits << 32 | index[0].bits) << instruction->shift);
        // Neighbours could then share a word, and a tag.
        if (addresses[element] % 4 != 0)
            machine_abandon(machine);
        if (!memory_cached_page(&machine->memory, addresses[element], wide->element_size))
            require_mapped(machine, addresses[element], wide->element_size);
        enabled |= 1U << element;
    }
    machine_note_store_address(machine, instruction, taint);
    for (; enabled; enabled &= enabled - 1) {
        int element = __builtin_ctz(enabled);
        Word words[2];
        for (int i = 0; i < count; i++)
            words[i] = wide_word(cpu, wide->effect.operands[1].number, count * element + i);
        store_words(machine, addresses[element], words, first_lanes((size_t)count));
    }
    cpu->masks[wide->effect.mask.number].bits = cpu->masks[wide->effect.mask.number].dynamic = 0;
}
