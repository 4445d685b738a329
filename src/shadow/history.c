#include "shadow/history.h"

#include "expr/ids.h"
#include "expr/types.h"
#include "shadow/core/translate.h"

Tag machine_double_argument(Machine *machine, int number) {
    const Vector *vector = &machine->cpu.vectors[number];
    Word low = vector_word(vector, 0);
    Word high = vector_word(vector, 1);
    // A product or a sum, such as a percentage, has no tag until it is used.
    if (high.count != 0) {
        bool is_one_sum = low.count == high.count && low.last_x == high.last_x &&
                          low.last_w == high.last_w && low.bits != high.bits;
        Tag sum = is_one_sum ? word_settle(&machine->formula, &high) : TAG_ZERO;
        return tag_is_dynamic(sum) ? sum : TAG_ZERO;
    }
    // A broadcast float has the same tag in both words too, but also the same bits.
    bool is_double = low.tag == high.tag && (low.bits != high.bits || low.bits == 0);
    // A choice between doubles gives each word a tag of its own. But printf is told their number.
    uint64_t variadic = machine->cpu.general[VECTOR_ARGUMENT_COUNT];
    // Registers beyond that number hold what the caller has left there.
    if (number > 0 && (uint64_t)number >= variadic && variadic <= VECTOR_ARGUMENTS)
        return TAG_ZERO;
    is_double |=
        (uint64_t)number < variadic && variadic <= VECTOR_ARGUMENTS && tag_is_dynamic(low.tag);
    return is_double && tag_is_dynamic(high.tag) ? high.tag : TAG_ZERO;
}

bool machine_hold_argument(Machine *machine, int number) {
    Tag tag = machine_double_argument(machine, number);
    Half *half = &machine->cpu.vectors[number].halves[0];
    // The high word of a choice has half of a constant double, which is no number of its own.
    Word low = half_word(half, 0), high = half_word(half, 1);
    if (high.count == 0 && low.tag != high.tag)
        return false;
    for (int i = 0; tag != TAG_ZERO && i < 2; i++) {
        Word word = half_word(half, i);
        word = word_of(word.bits, formula_literal(&machine->formula, word.bits));
        half_set_word(half, i, &word);
        machine->formula.exhausted |= !list_push(&machine->held, tag);
    }
    return tag != TAG_ZERO;
}

bool machine_widen_held(Machine *machine) {
    bool are_new = false;
    FOR_EACH (const Tag *, tag, &machine->held)
        are_new |= tag_is_node(*tag) || types_of(&machine->formula, *tag) == TYPE_FLOAT64;
    for (size_t i = 0; are_new && i < machine->held.count; i += 2)
        machine->held.items[i] = machine->held.items[i + 1] =
            types_cast(&machine->formula, machine->held.items[i], TYPE_FLOAT64);
    return are_new;
}

Tag machine_held_tag(const Machine *machine, size_t number) {
    return machine->held.items[2 * number];
}

bool machine_holds_double(Machine *machine, uint64_t address) {
    uint32_t words[2];
    return memory_read_code(&machine->memory, address, (uint8_t *)words, sizeof words) ==
               sizeof words &&
           words[0] != words[1];
}

void machine_tag_constant(Machine *machine, uint64_t place, Tag tag) {
    uint32_t bits;
    size_t word = (place - PLACE_GENERAL) / 4;
    Tag *registers = (Tag *)machine->cpu.general_tags;
    if (place >= PLACE_MEMORY && machine_read_constants(machine, place, &bits, 1) == 1) {
        (void)machine_tag_range(machine, (MemoryRange){place, 4}, tag, &(Error){0});
    } else if (place < PLACE_VECTOR && !tag_is_dynamic(registers[word])) {
        registers[word] = tag;
        ids_note_input(&machine->formula, tag,
                       (uint32_t)(machine->cpu.general[word / 2] >> word % 2 * 32));
    }
}

uint64_t machine_total_hits(const Machine *machine, uint64_t address) {
    const MapValue *known = map_find(&machine->code->blocks_by_address, address);
    const Block *block = known ? known->pointer : NULL;
    return block && block->address == address ? block->total_hits : 0;
}

const LiveOut *machine_open_live_out(const Machine *machine) {
    return &machine->live_out;
}

bool machine_list_recent_code(const Machine *machine, size_t earlier, Map *addresses) {
    for (size_t i = 0; i < machine->code->blocks.count; i++) {
        const Block *block = machine->code->blocks.items[i];
        if (block->region + earlier < machine->region ||
            block->total_hits == block->hits_before_region)
            continue;
        for (size_t k = 0; k < block->count; k++)
            if (!map_insert(addresses, block->instructions[k].address))
                return false;
    }
    return true;
}

// Whether the flags that it sets tell how a number stands to a bound.
static bool sets_flags_of_test(const Effect *effect) {
    bool is_arithmetic = effect->op == EFFECT_ADD || effect->op == EFFECT_SUBTRACT ||
                         effect->op == EFFECT_AND || effect->op == EFFECT_TEST_FLAGS;
    return effect->op == EFFECT_COMPARE_FLAGS ||
           (is_arithmetic && effect_is_general(effect) && !effect->flags_read);
}

static bool add_tests(const Block *block, Map *addresses) {
    bool went_both_ways =
        block->successors[1]->address == block->end &&
        block->successors[0]->address == (uint64_t)block->instructions[block->count - 1].immediate;
    bool are_flags_used = false;
    for (size_t i = block->count; i-- > 0;) {
        Effect effect = instruction_effect(&block->instructions[i]);
        bool is_test = (are_flags_used && sets_flags_of_test(&effect)) ||
                       (effect.op == EFFECT_COMPARE && effect.is_scalar);
        MapValue *hits = is_test ? map_insert(addresses, effect.address) : NULL;
        if (is_test && !hits)
            return false;
        if (hits)
            hits->number += block->total_hits;
        are_flags_used &= !(effect.flags_written & FLAG_ZERO);
        are_flags_used |= effect.flags_read && !(went_both_ways && i + 1 == block->count);
    }
    return true;
}

bool machine_list_one_way_tests(Machine *machine, Map *addresses) {
    enum { MAX_HITS = 128 }; // a block that runs more often belongs to a layer's loops
    for (size_t i = 0; i < machine->code->blocks.count; i++) {
        const Block *block = machine->code->blocks.items[i];
        if (!block->address || block->total_hits == 0 || block->total_hits > MAX_HITS)
            continue;
        const Module *module =
            modules_find(machine->modules, machine->memory.thread, block->address);
        if (module && !module->is_system_library && !add_tests(block, addresses))
            return false;
    }
    return true;
}
