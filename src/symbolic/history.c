#include "symbolic/history.h"

#include "symbolic/interpreter.h"

Tag machine_double_argument(const Machine *machine, int number) {
    const Vector *vector = &machine->cpu.vectors[number];
    Word low = vector_word(vector, 0);
    Word high = vector_word(vector, 1);
    // A broadcast float has the same tag in both words too, but also the same bits.
    bool is_double = low.tag == high.tag && (low.bits != high.bits || low.bits == 0);
    // A choice between doubles gives each word a tag of its own. But printf is told their number.
    uint64_t variadic = machine->cpu.general[RAX];
    is_double |=
        (uint64_t)number < variadic && variadic <= VECTOR_ARGUMENTS && tag_is_dynamic(low.tag);
    return is_double && high.count == 0 && tag_is_dynamic(high.tag) ? high.tag : TAG_ZERO;
}

bool machine_holds_double(Machine *machine, uint64_t address) {
    uint32_t words[2];
    return memory_read_code(&machine->memory, address, (uint8_t *)words, sizeof words) ==
               sizeof words &&
           words[0] != words[1];
}

const Harvest *machine_open_harvest(const Machine *machine) {
    return &machine->harvest;
}

bool machine_list_recent_code(const Machine *machine, size_t earlier, Map *addresses) {
    for (size_t i = 0; i < machine->blocks.count; i++) {
        const Block *block = machine->blocks.items[i];
        if (block->region + earlier < machine->region ||
            block->total_hits == block->hits_before_region)
            continue;
        for (size_t k = 0; k < block->count; k++)
            if (!map_insert(addresses, block->instructions[k].address))
                return false;
    }
    return true;
}
