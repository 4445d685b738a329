#include "classify/features.h"

#include "classify/flow.h"
#include "isa/vocabulary.h"
#include "support/bits.h"

// The weights were trained with these bounds.
enum { MAX_LOOP_DEPTH = 6, MAX_LOOP_OPERATIONS = 8, COMPARED_FIELDS = 8, SMALL_NUMBER = 8 };

typedef struct {
    uint64_t begin, end;
} Loop;

// The floating-point operations between two instructions that steer the code.
typedef struct {
    uint64_t operations[MAX_LOOP_OPERATIONS];
    int count;
} Block;

typedef struct {
    Tally *tally;
    Flow flow;
    LIST(Loop) loops; // by their beginnings
    uint64_t last_mnemonic, last_operations[2], last_block;
    Block block;
    int64_t compared[COMPARED_FIELDS];
    uint64_t small_numbers; // a hash of the sequence
    uint64_t instructions, loop_count, closures;
    uint64_t deepest;
    Extensions extensions;
} Reader;

static uint64_t magnitude(uint64_t number) {
    return number < 4 ? number : (uint64_t)(65 - __builtin_clzll(number));
}

static int by_beginning(const void *first, const void *second) {
    const Loop *a = first;
    const Loop *b = second;
    return a->begin != b->begin ? ORDER_OF(a->begin, b->begin) : ORDER_OF(b->end, a->end);
}

// A jump back that has no condition mostly returns from an error's handling, and is no loop.
static bool find_loops(Reader *reader, const Function *function) {
    reader->loops.count = 0;
    uint64_t target;
    for (Walk walk = walk_start(function->extent, function->begin, function->end);
         walk_step(&walk);)
        if (walk.effect.control == CONTROL_BRANCH && walk_target(&walk, &target) &&
            target >= function->begin && target < walk.next &&
            !list_push(&reader->loops, (Loop){target, walk.next}))
            return false;
    list_sort(&reader->loops, by_beginning);
    return true;
}

// The kinds and sizes of the operands, among which a mask is the second.
static uint64_t form_of(const Effect *effect) {
    const Addressing *memory = &effect->addressing;
    uint64_t form = 0;
    for (int i = 0; i < effect->named_count; i++) {
        const EffectOperand *operand = &effect->operands[i];
        uint64_t kind = operand->kind == OPERAND_IMMEDIATE ? 1
                        : operand->kind != OPERAND_MEMORY  ? vocabulary_register_bits(effect, i)
                        : memory->is_relative              ? 2
                        : memory->base == STACK_POINTER    ? 3
                        : memory->index == UNUSED_REGISTER ? 4
                                                           : 5;
        form = hash_mix(form, kind);
        if (i == 0 && effect->mask.kind == OPERAND_MASK)
            form = hash_mix(form, 8U * effect->mask.size);
    }
    return form;
}

// A wrapper compares the number of its arguments, their ranks and their sizes with constants.
static void note_comparison(Reader *reader, const Effect *effect) {
    const Addressing *memory = &effect->addressing;
    int64_t number = effect->immediate;
    int64_t offset =
        effect->memory == NO_OPERAND
            ? -8
            : memory->displacement - (memory->is_relative ? (int64_t)effect_end(effect) : 0);
    if (offset < -8 || offset >= 8 * (COMPARED_FIELDS - 1))
        return;
    uint64_t field = hash_mix((uint64_t)offset, 8U * effect->operands[0].size);
    int64_t *last = &reader->compared[offset / 8 + 1];
    tally_add(reader->tally, "order", field, (uint64_t)ORDER_OF(number, *last));
    if (*last > 0 && (number == 2 * *last || 2 * number == *last))
        tally_add(reader->tally, "twice", field, number > *last);
    *last = number;
    if (number < 0 || number > SMALL_NUMBER)
        return;
    tally_add(reader->tally, "compares", field, (uint64_t)number);
    reader->small_numbers =
        reader->small_numbers << 16 | (uint16_t)hash_mix(field, (uint64_t)number);
    tally_add(reader->tally, "compares two", (uint32_t)reader->small_numbers, 0);
}

static void note_immediate(Reader *reader, const Effect *effect) {
    if (effect->named_count != 2 || !effect->has_immediate)
        return;
    uint32_t bits = (uint32_t)effect->immediate;
    uint32_t exponent = bits >> 23 & 0xff;
    // Zero, the largest floats, and those from 2^-14 to 2^9 are likely to be meant as floats.
    bool is_float = bits == 0 || exponent == 0xfe || (exponent > 112 && exponent < 136);
    if (effect->op == EFFECT_COMPARE_FLAGS)
        note_comparison(reader, effect);
    else if (effect->op == EFFECT_MOVE && is_float)
        tally_add(reader->tally, "sets", flow_constant_class(bits), effect->memory == 0);
}

static void end_block(Reader *reader, uint64_t depth) {
    Block *block = &reader->block;
    uint64_t set = 0;
    for (int i = 0; i < block->count; i++)
        set += block->operations[i];
    if (block->count == 0)
        return;
    block->count = 0;
    tally_add(reader->tally, "block", set, 0);
    tally_add(reader->tally, "block in loops", set, depth);
    if (set != reader->last_block)
        tally_add(reader->tally, "blocks", reader->last_block, set);
    reader->last_block = set;
}

static void note_operation(Reader *reader, uint64_t operation, uint64_t depth) {
    Block *block = &reader->block;
    int known = 0;
    while (known < block->count && block->operations[known] != operation)
        known++;
    if (known == block->count && known < MAX_LOOP_OPERATIONS)
        block->operations[block->count++] = operation;
    tally_add(reader->tally, "does", operation, 0);
    tally_add(reader->tally, "does in loops", operation, depth);
    if (operation == reader->last_operations[0])
        return;
    tally_add(reader->tally, "does two", reader->last_operations[0], operation);
    tally_add(reader->tally, "does three",
              hash_mix(reader->last_operations[1], reader->last_operations[0]), operation);
    reader->last_operations[1] = reader->last_operations[0];
    reader->last_operations[0] = operation;
}

static void note_instruction(Reader *reader, const Walk *walk, Role role, uint64_t depth) {
    const Effect *effect = &walk->effect;
    uint64_t mnemonic = hash_word(vocabulary_mnemonic(effect));
    tally_add(reader->tally, "form", mnemonic, form_of(effect));
    tally_add(reader->tally, "in role", mnemonic, role == ROLE_LEADER);
    tally_add(reader->tally, "pair", reader->last_mnemonic, mnemonic);
    if (depth > 0)
        tally_add(reader->tally, "in loops", mnemonic, depth);
    reader->last_mnemonic = mnemonic;
    reader->instructions++;
    reader->extensions |= effect->extension;
    note_immediate(reader, effect);
    uint64_t operation = flow_step(&reader->flow, walk);
    if (operation)
        note_operation(reader, operation, depth);
    if (effect->control == CONTROL_BRANCH || effect->control == CONTROL_RETURN)
        end_block(reader, depth);
}

static void read_function(Reader *reader, const Function *function, Role role) {
    uint64_t ends[MAX_LOOP_DEPTH];
    uint64_t depth = 0;
    size_t next = 0;
    flow_start(&reader->flow, reader->flow.layout, reader->tally);
    for (Walk walk = walk_start(function->extent, function->begin, function->end);
         walk_step(&walk);) {
        uint64_t address = walk.effect.address;
        while (depth > 0 && ends[depth - 1] <= address)
            depth--;
        for (; next < reader->loops.count && reader->loops.items[next].begin <= address; next++) {
            const Loop *loop = &reader->loops.items[next];
            if (depth == MAX_LOOP_DEPTH || (next > 0 && loop->begin == loop[-1].begin))
                continue;
            end_block(reader, depth);
            ends[depth++] = loop->end;
            tally_add(reader->tally, "loop", depth, 0);
            reader->loop_count++;
            reader->deepest = depth > reader->deepest ? depth : reader->deepest;
        }
        if (walk.effect.op != EFFECT_PADDING)
            note_instruction(reader, &walk, role, depth);
    }
    end_block(reader, 0);
}

bool features_count(const Layout *layout, const Functions *functions, const Member *members,
                    size_t leader, Tally *tally, Extensions *extensions) {
    Reader reader = {.tally = tally, .flow.layout = layout};
    bool ok = true;
    for (ptrdiff_t at = (ptrdiff_t)leader; ok && at != NO_MEMBER; at = members[at].next) {
        const Function *function = &functions->list.items[at];
        uint64_t before = reader.instructions;
        ok = find_loops(&reader, function);
        read_function(&reader, function, members[at].role);
        reader.closures += members[at].role == ROLE_CLOSURE;
        tally_add(tally, "size", members[at].role, magnitude(reader.instructions - before));
    }
    tally_add(tally, "closures", reader.closures, 0);
    tally_add(tally, "loops", magnitude(reader.loop_count), reader.deepest);
    tally_add(tally, "deepest", reader.deepest, 0);
    tally_add(tally, "last block", reader.last_block, 0);
    tally_add(tally, "branches", functions->list.items[leader].branches / 4, 0);
    *extensions = reader.extensions;
    list_free(&reader.loops);
    return ok && !tally->is_out_of_memory;
}
