// Addresses that depend on tensor data. A constant at a function of an id is a lookup in a table;
// anything else that is read there is opaque.
#include "symbolic/interpreter.h"

IdFunction machine_id_function(Machine *machine, uint64_t value, uint64_t tags, size_t size) {
    Word words[] = {word_of((uint32_t)value, (Tag)tags),
                    word_of((uint32_t)(value >> 32), (Tag)(tags >> 32))};
    IdFunction function = ids_read(&machine->formula, words, size);
    if (machine->mode == MODE_PROBE)
        function.values.count = 0;
    return function;
}

uint64_t machine_id_tags(Machine *machine, const IdFunction *function, uint64_t value, size_t size,
                         Tag otherwise) {
    Word words[] = {word_of((uint32_t)value, otherwise),
                    word_of((uint32_t)(value >> 32), otherwise)};
    ids_write(&machine->formula, function, size, words, machine_site(machine, machine->current));
    return (uint64_t)words[1].tag << 32 | words[0].tag;
}

static IdFunction register_function(Machine *machine, int number, size_t size) {
    const Cpu *cpu = &machine->cpu;
    return machine_id_function(machine, cpu->general[number], cpu->general_tags[number], size);
}

void address_add(Machine *machine, Address *address, IdFunction index, int shift) {
    ids_unite(&machine->formula, &address->function, &index);
    address->function.values = piecewise_add(
        address->function.values, piecewise_multiply(index.values, piecewise_constant(1 << shift)));
}

void address_of_register(Machine *machine, int number, Address *address) {
    address->taint = machine_taint(machine, TAG_ZERO, machine->cpu.general_tags[number]);
    address->function = register_function(machine, number, 8);
}

void address_of_operand(Machine *machine, const Instruction *instruction, size_t size,
                        Address *address) {
    address->taint = machine_address_taint(machine, instruction);
    address->function = register_function(machine, instruction->base, size);
    address_add(machine, address, register_function(machine, instruction->index, size),
                instruction->shift);
    address_add(machine, address, id_function_constant(instruction->displacement), 0);
}

Word address_load(Machine *machine, const Address *address, uint64_t offset, uint64_t at) {
    Formula *formula = &machine->formula;
    memory_name_word(&machine->memory, at);
    Word word = memory_load_word(&machine->memory, at, machine_site(machine, machine->current));
    if (!tag_is_dynamic(address->taint))
        return word;
    Tag loaded = word_settle(formula, &word);
    IdFunction function = address->function;
    function.values =
        piecewise_wrap(piecewise_add(function.values, piecewise_constant(offset)), 64, true);
    Tag tag = TAG_UNNAMED;
    if (function.id && !tag_is_dynamic(loaded) && at % 4 == 0 &&
        ids_gives(formula, &function, at, 8))
        tag = ids_lookup(formula, &function, loaded);
    return word_of(word.bits,
                   tag_is_dynamic(tag) ? tag : machine_taint(machine, address->taint, loaded));
}

bool address_copy(Machine *machine, uint64_t to, int from_register, uint64_t size) {
    uint64_t from = machine->cpu.general[from_register];
    Address source;
    address_of_register(machine, from_register, &source);
    if (!id_function_is_known(&source.function) || (to | from | size) % 4 != 0 ||
        to - from < size || from - to < size)
        return false;
    require_mapped(machine, to, size);
    require_mapped(machine, from, size);
    for (uint64_t done = 0; done < size; done += 4) {
        Word word = address_load(machine, &source, done, from + done);
        memory_store_word(&machine->memory, to + done, &word, 0);
    }
    return true;
}
