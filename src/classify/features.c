#include "classify/features.h"

#include "classify/flow.h"
#include "support/bits.h"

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
        if (walk.decoded.info.meta.category == ZYDIS_CATEGORY_COND_BR &&
            walk_target(&walk, &target) && target >= function->begin && target < walk.next &&
            !list_push(&reader->loops, (Loop){target, walk.next}))
            return false;
    if (reader->loops.count > 1)
        qsort(reader->loops.items, reader->loops.count, sizeof(Loop), by_beginning);
    return true;
}

static uint64_t form_of(const Decoded *decoded) {
    uint64_t form = 0;
    for (int i = 0; i < decoded->info.operand_count_visible; i++) {
        const ZydisDecodedOperand *operand = &decoded->operands[i];
        uint64_t kind = operand->type == ZYDIS_OPERAND_TYPE_REGISTER ? operand->size
                        : operand->type != ZYDIS_OPERAND_TYPE_MEMORY ? 1
                        : operand->mem.base == ZYDIS_REGISTER_RIP    ? 2
                        : operand->mem.base == ZYDIS_REGISTER_RSP    ? 3
                        : operand->mem.index == ZYDIS_REGISTER_NONE  ? 4
                                                                     : 5;
        form = hash_mix(form, kind);
    }
    return form;
}

// A wrapper compares the number of its arguments, their ranks and their sizes with constants.
static void note_comparison(Reader *reader, const Decoded *decoded, int64_t number) {
    const ZydisDecodedOperand *subject = &decoded->operands[0];
    int64_t offset = subject->type == ZYDIS_OPERAND_TYPE_MEMORY ? subject->mem.disp.value : -8;
    if (offset < -8 || offset >= 8 * (COMPARED_FIELDS - 1))
        return;
    uint64_t field = hash_mix((uint64_t)offset, subject->size);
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

static void note_immediate(Reader *reader, const Decoded *decoded) {
    const ZydisDecodedOperand *operand = &decoded->operands[1];
    if (decoded->info.operand_count_visible != 2 || operand->type != ZYDIS_OPERAND_TYPE_IMMEDIATE)
        return;
    uint32_t bits = (uint32_t)operand->imm.value.u;
    uint32_t exponent = bits >> 23 & 0xff;
    if (decoded->info.mnemonic == ZYDIS_MNEMONIC_CMP)
        note_comparison(reader, decoded, operand->imm.value.s);
    else if (decoded->info.mnemonic == ZYDIS_MNEMONIC_MOV &&
             (bits == 0 || exponent == 0xfe || (exponent > 112 && exponent < 136)))
        tally_add(reader->tally, "sets", flow_constant_class(bits),
                  decoded->operands[0].type == ZYDIS_OPERAND_TYPE_MEMORY);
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
    const Decoded *decoded = &walk->decoded;
    uint64_t mnemonic = hash_word(decode_base_name(decoded));
    tally_add(reader->tally, "form", mnemonic, form_of(decoded));
    tally_add(reader->tally, "in role", mnemonic, role == ROLE_LEADER);
    tally_add(reader->tally, "pair", reader->last_mnemonic, mnemonic);
    if (depth > 0)
        tally_add(reader->tally, "in loops", mnemonic, depth);
    reader->last_mnemonic = mnemonic;
    reader->instructions++;
    reader->extensions |= extension_of(decoded);
    note_immediate(reader, decoded);
    uint64_t operation = flow_step(&reader->flow, walk);
    if (operation)
        note_operation(reader, operation, depth);
    if (decoded->info.meta.category == ZYDIS_CATEGORY_COND_BR ||
        decoded->info.meta.category == ZYDIS_CATEGORY_RET)
        end_block(reader, depth);
}

static void read_function(Reader *reader, const Function *function, Role role) {
    uint64_t ends[MAX_LOOP_DEPTH];
    uint64_t depth = 0;
    size_t next = 0;
    flow_start(&reader->flow, reader->flow.layout, reader->tally);
    for (Walk walk = walk_start(function->extent, function->begin, function->end);
         walk_step(&walk);) {
        uint64_t address = walk.decoded.address;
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
        if (walk.decoded.info.mnemonic != ZYDIS_MNEMONIC_NOP &&
            walk.decoded.info.mnemonic != ZYDIS_MNEMONIC_INT3)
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
