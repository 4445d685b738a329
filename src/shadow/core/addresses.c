#include "shadow/core/addresses.h"

#include "expr/bit_formulas.h"
#include "expr/carry.h"
#include "expr/trees.h"
#include "shadow/core/access.h"

IdFunction machine_id_function(Machine *machine, uint64_t value, uint64_t tags, size_t size) {
    Word words[] = {word_of_pair(value, tags, 0), word_of_pair(value, tags, 1)};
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
    address->is_choice = false;
    ids_unite(&machine->formula, &address->function, &index);
    address->function.values = piecewise_add(
        address->function.values, piecewise_multiply(index.values, piecewise_constant(1 << shift)));
}

void address_note_entry(Machine *machine, Address *address, Word index, int shift) {
    if (shift == 2 && bits_are_open(&machine->formula, index.tag))
        address->entry = index;
}

void address_of_register(Machine *machine, int number, Address *address) {
    address->taint = machine_taint(machine, TAG_ZERO, machine->cpu.general_tags[number]);
    address->function = register_function(machine, number, 8);
    address->entry = word_concrete(0);
    address->is_choice = false;
}

void address_of_operand(Machine *machine, const Instruction *instruction, size_t size,
                        Address *address) {
    address->taint = machine_address_taint(machine, instruction);
    address->function = register_function(machine, instruction->base, size);
    address_add(machine, address, register_function(machine, instruction->index, size),
                instruction->shift);
    address_add(machine, address, id_function_constant(instruction->displacement), 0);
    address->is_choice = machine->mode != MODE_PROBE;
    address->entry = word_concrete(0);
    const Cpu *cpu = &machine->cpu;
    Word upper = cpu_general_word(cpu, instruction->index, 1);
    if (!(cpu->general_tags[instruction->base] & DYNAMIC_IN_PAIR) && !word_is_dynamic(&upper) &&
        upper.bits == 0)
        address_note_entry(machine, address, cpu_general_word(cpu, instruction->index, 0),
                           instruction->shift);
    address->shift = instruction->shift;
    address->displacement = instruction->displacement;
    for (int i = 0; i < 4; i++) {
        Word word =
            cpu_general_word(&machine->cpu, i < 2 ? instruction->base : instruction->index, i % 2);
        bool is_tree = tree_is(&machine->formula, word.tag);
        address->parts[i] = is_tree ? word.tag : formula_literal(&machine->formula, word.bits);
        address->is_choice &= is_tree || !tag_is_dynamic(word.tag);
    }
}

typedef enum { LOW_WORD, HIGH_WORD, CONTENTS } Wanted;

typedef struct {
    Machine *machine;
    const Address *address;
    uint64_t offset;
    Wanted wanted;
} Choice;

static Tag tag_at(const Tag *parts, const void *context) {
    const Choice *choice = context;
    Formula *formula = &choice->machine->formula;
    Memory *memory = &choice->machine->memory;
    uint64_t at = (uint64_t)choice->address->displacement + choice->offset;
    for (int i = 0; i < 4; i++)
        at += (uint64_t)formula_bits(formula, parts[i])
              << (32 * (i % 2) + (i < 2 ? 0 : choice->address->shift));
    if (choice->wanted != CONTENTS)
        return formula_literal(formula, (uint32_t)(at >> 32 * choice->wanted));
    if (at % 4 != 0 || !memory_is_mapped(memory, at, 4))
        return TAG_UNNAMED;
    Word word = memory_load_named(memory, at, 0);
    return carry_revive(formula, word_settle(formula, &word));
}

// Selects among the addresses, or what they hold. TAG_UNNAMED if one of them cannot be read.
static Tag choose(Machine *machine, const Address *address, uint64_t offset, Wanted wanted) {
    return tree_combine(&machine->formula, address->parts, COUNT_OF(address->parts), tag_at,
                        &(Choice){machine, address, offset, wanted});
}

uint64_t address_tags(Machine *machine, const Address *address, uint64_t value, size_t size) {
    if (!address->is_choice)
        return machine_id_tags(machine, &address->function, value, size, address->taint);
    Tag low = choose(machine, address, 0, LOW_WORD);
    return (uint64_t)choose(machine, address, 0, HIGH_WORD) << 32 | low;
}

Tag address_as_bit_step(Machine *machine, Instruction *instruction) {
    Formula *formula = &machine->formula;
    Word base = cpu_general_word(&machine->cpu, instruction->base, 0);
    Word index = cpu_general_word(&machine->cpu, instruction->index, 0);
    if (instruction->size != 4 || machine->mode == MODE_PROBE ||
        (!bits_are_open(formula, base.tag) && !bits_are_open(formula, index.tag)))
        return TAG_UNNAMED;
    uint32_t site = machine_site(machine, instruction);
    uint32_t constant = (uint32_t)instruction->displacement;
    Tag sum = word_is_dynamic(&index) ? index.tag : TAG_ZERO;
    if (sum == TAG_ZERO)
        constant += index.bits << instruction->shift;
    else if (instruction->shift > 0)
        sum = bits_apply(formula, EXPR_INT_SHIFT_LEFT, sum,
                         formula_literal(formula, instruction->shift), site);
    if (!word_is_dynamic(&base))
        constant += base.bits;
    else if (sum != TAG_UNNAMED)
        sum = sum == TAG_ZERO ? base.tag : bits_apply(formula, EXPR_INT_ADD, base.tag, sum, site);
    return sum == TAG_UNNAMED || constant == 0
               ? sum
               : bits_apply(formula, EXPR_INT_ADD, sum, formula_literal(formula, constant), site);
}

// Where no mask bounds the index, the table is taken to end after some entries. A formula that can
// read past them gets no name.
static Tag look_up_entry(Machine *machine, Word index, uint64_t at) {
    enum { USUAL_ENTRIES = 64, MOST_ENTRIES = 2048 };
    size_t count = bits_reach(&machine->formula, index.tag);
    uint32_t entries[MOST_ENTRIES];
    uint64_t table = at - 4 * (uint64_t)index.bits;
    count = count == 0 || count > MOST_ENTRIES ? USUAL_ENTRIES : count;
    for (size_t i = 0; i < count; i++) {
        bool is_there = memory_is_mapped(&machine->memory, table + 4 * i, 4);
        Word entry = is_there ? memory_load_word(&machine->memory, table + 4 * i, 0) : (Word){0};
        if (!is_there || word_is_dynamic(&entry))
            count = i;
        else
            entries[i] = entry.bits;
    }
    return count == 0 ? TAG_UNNAMED
                      : bits_look_up(&machine->formula, index.tag, entries, count,
                                     machine_site(machine, machine->current));
}

Word address_load(Machine *machine, const Address *address, uint64_t offset, uint64_t at) {
    Formula *formula = &machine->formula;
    Word word = memory_load_named(&machine->memory, at, machine_site(machine, machine->current));
    if (!tag_is_dynamic(address->taint))
        return word;
    Tag chosen = address->is_choice ? choose(machine, address, offset, CONTENTS) : TAG_UNNAMED;
    if (chosen == TAG_UNNAMED && address->entry.tag != TAG_ZERO && at % 4 == 0)
        chosen = look_up_entry(machine, address->entry, at);
    if (chosen != TAG_UNNAMED)
        return word_of(word.bits, chosen);
    Tag loaded = word_settle(formula, &word);
    IdFunction function = address->function;
    function.values = piecewise_straighten(
        piecewise_wrap(piecewise_add(function.values, piecewise_constant(offset)), 64, true));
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
