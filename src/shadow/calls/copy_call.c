// Calls of memcpy on a row of a table. It branches on where the source lies, in ways that change
// only its speed, so it is recognised by what it does on probes and then copies word by word.
#include "shadow/calls/calls.h"
#include "shadow/core/addresses.h"
#include "shadow/trials/trial.h"

// The system's memcpy is trusted at any size once it has copied a little. Other code is probed at
// the size of each call, in buffers that must fit below the stack.
enum { SYSTEM_PROBE_SIZE = 72, MAX_PROBE_SIZE = 4096, MAX_COPY_SIZE = 1 << 24 };
enum { STACK_GAP = 256, STEPS_BESIDE_COPYING = 200 };

typedef struct {
    Machine *machine;
    const Block *block;
    uint64_t size;
} Probe;

// Some bytes are zero, so that no string function passes.
static uint32_t pattern(uint64_t offset) {
    return (uint32_t)hash_mix(offset, 0) & 0xffff00ffU;
}

static bool has_only_copied(const Probe *probe, size_t journal_mark, uint64_t to, uint64_t stack) {
    Memory *memory = &probe->machine->memory;
    for (size_t i = journal_mark; i < memory->journal.count; i++) {
        uint64_t address = memory->journal.items[i].address;
        if (address - to >= probe->size && stack - address > PAGE_BYTES)
            return false;
    }
    for (uint64_t offset = 0; offset < probe->size; offset += 4)
        if (memory_load_word(memory, to + offset, 0).bits != pattern(offset))
            return false;
    return probe->machine->cpu.general[RETURNED_INTEGER] == to;
}

// Both buffers lie below the stack pointer, the source `distance` bytes past the destination.
static bool copies_at(const Probe *probe, int64_t distance) {
    Machine *machine = probe->machine;
    Cpu *cpu = &machine->cpu;
    uint64_t reach = probe->size + 2 * PAGE_BYTES;
    uint64_t to = (cpu->general[STACK_POINTER] - STACK_GAP - reach) & ~(uint64_t)63;
    uint64_t from = to + (uint64_t)distance;
    uint64_t stack = to - 2 * PAGE_BYTES;
    require_mapped(machine, stack - 8, cpu->general[STACK_POINTER] - stack);
    Trial trial;
    trial_begin(machine, &trial, MODE_PROBE);
    for (uint64_t offset = 0; offset < probe->size; offset += 4)
        store_integer(machine, from + offset, 4, pattern(offset), 0);
    size_t journal_mark = machine->memory.journal.count;
    set_general(cpu, FIRST_ARGUMENT, 8, to, 0);
    cpu->general[SECOND_ARGUMENT] = from;
    set_general(cpu, THIRD_ARGUMENT, 8, probe->size, 0);
    bool ok = trial_call(machine, probe->block->address, stack,
                         STEPS_BESIDE_COPYING + (int)probe->size) &&
              has_only_copied(probe, journal_mark, to, stack);
    trial_erase(machine, &trial);
    trial_end(machine, &trial);
    return ok;
}

// As with maths functions, code that is not the system's own is interpreted if it has no branch on
// the source, and otherwise the probes must have taken each such branch both ways.
static bool is_copy(Machine *machine, const Block *block, uint64_t size) {
    bool is_trusted = machine_in_system_library(machine, block->address);
    Probe probe = {machine, block, is_trusted ? SYSTEM_PROBE_SIZE : size};
    int64_t span = (int64_t)probe.size;
    const int64_t distances[] = {
        span + 4,
        -span - 4,
        PAGE_BYTES + 64,
        -PAGE_BYTES - 64,
        PAGE_BYTES + 2048,
        -PAGE_BYTES - 2048,
        0,
        4,
        -4,
        span / 8 * 4,
        -span / 8 * 4,
    };
    bool copies = probe.size <= MAX_PROBE_SIZE;
    for (size_t i = 0; copies && i < (is_trusted ? 2 : COUNT_OF(distances)); i++)
        copies = copies_at(&probe, distances[i]);
    bool has_branches = machine->trials->probed_branches.count > 0;
    bool is_covered = machine_take_coverage(machine, 0);
    return copies && (is_trusted || (has_branches && is_covered));
}

bool copy_call_apply(Machine *machine, uint64_t target) {
    Cpu *cpu = &machine->cpu;
    uint64_t size = cpu->general[THIRD_ARGUMENT];
    if (((cpu->general_tags[FIRST_ARGUMENT] | cpu->general_tags[THIRD_ARGUMENT]) &
         DYNAMIC_IN_PAIR) ||
        size == 0 || size % 4 != 0 || size > MAX_COPY_SIZE)
        return false;
    IdFunction source = machine_id_function(machine, cpu->general[SECOND_ARGUMENT],
                                            cpu->general_tags[SECOND_ARGUMENT], 8);
    if (!id_function_is_known(&source))
        return false;
    Block *block = translate_block(machine, target);
    if (block->copied_size != size)
        block->copies = is_copy(machine, block, size);
    block->copied_size = size;
    if (!block->copies ||
        !address_copy(machine, cpu->general[FIRST_ARGUMENT], SECOND_ARGUMENT, size))
        return false;
    cpu_clear_vectors(cpu);
    set_general(cpu, RETURNED_INTEGER, 8, cpu->general[FIRST_ARGUMENT], 0);
    return true;
}
