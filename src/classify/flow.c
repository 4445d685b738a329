#include "classify/flow.h"

#include <ctype.h>
#include <float.h>
#include <math.h>

#include "support/bits.h"

enum { MAX_SOURCES = 4, MAX_OPERATION = 24 };

static Formula leaf(uint64_t name) {
    Formula formula;
    for (int depth = 0; depth < FLOW_DEPTH; depth++)
        formula.at_depth[depth] = name;
    return formula;
}

void flow_start(Flow *flow, const Layout *layout, Tally *tally) {
    flow->layout = layout;
    flow->tally = tally;
    for (int i = 0; i < FLOW_REGISTERS; i++)
        flow->registers[i] = leaf(hash_word("unknown"));
    for (int i = 0; i < FLOW_SLOTS; i++)
        flow->slots[i].offset = INT64_MIN;
}

uint64_t flow_constant_class(uint32_t bits) {
    float number = float_of_bits(bits);
    if (bits == 0)
        return hash_word("zero");
    if (number == 0 || isnan(number) || number == 1 || number == -1 || number == 0.5F)
        return hash_mix(hash_word("exactly"), isnan(number) ? bits >> 31 : bits);
    if (fabsf(number) >= FLT_MAX / 2)
        return hash_word(number < 0 ? "lowest" : "highest");
    if (fabsf(number) < FLT_MIN)
        return hash_word("integer");
    if (number == floorf(number))
        return hash_word(number < 0 ? "negative whole" : "whole");
    if (number > 0 && number > 1e-4F && 1 / roundf(1 / number) == number)
        return hash_word("reciprocal");
    return hash_word(number < 0 ? "negative" : number <= 1e-3F ? "tiny" : "positive");
}

static int vector_number(const ZydisDecodedOperand *operand) {
    if (operand->type != ZYDIS_OPERAND_TYPE_REGISTER)
        return -1;
    ZydisRegisterClass class = ZydisRegisterGetClass(operand->reg.value);
    return class == ZYDIS_REGCLASS_XMM || class == ZYDIS_REGCLASS_YMM || class == ZYDIS_REGCLASS_ZMM
               ? ZydisRegisterGetId(operand->reg.value)
               : -1;
}

// -1 unless the operand is at a fixed place on the stack.
static int slot_of(const ZydisDecodedOperand *memory) {
    return memory->mem.base == ZYDIS_REGISTER_RSP && memory->mem.index == ZYDIS_REGISTER_NONE
               ? (int)((uint64_t)memory->mem.disp.value / 4 % (FLOW_SLOTS - 5))
               : -1;
}

static Formula read_memory(Flow *flow, const Walk *walk, const ZydisDecodedOperand *memory) {
    int slot = slot_of(memory);
    if (slot >= 0 && flow->slots[slot].offset == memory->mem.disp.value)
        return flow->slots[slot].formula;
    uint64_t address;
    uint32_t bits;
    if (!walk_address(walk, memory, &address) ||
        !layout_copy(flow->layout, address, &bits, sizeof bits) ||
        layout_extent_at(flow->layout, address)->is_code)
        return leaf(hash_word("load"));
    tally_add(flow->tally, "constant", bits, 0);
    return leaf(flow_constant_class(bits));
}

// The mnemonic without its width and its order of operands: "fmadd" for vfmadd231ps.
static void name_operation(const Decoded *decoded, char name[MAX_OPERATION]) {
    const char *mnemonic = ZydisMnemonicGetString(decoded->info.mnemonic);
    size_t length = 0;
    for (mnemonic += mnemonic[0] == 'v'; *mnemonic && length + 1 < MAX_OPERATION; mnemonic++)
        if (!isdigit((unsigned char)*mnemonic))
            name[length++] = *mnemonic;
    name[length] = '\0';
    if (length > 2 && (!strcmp(name + length - 2, "ps") || !strcmp(name + length - 2, "ss")))
        name[length - 2] = '\0';
}

static bool only_moves(const char *name) {
    static const char *const STEMS[] = {"mov",    "broadcast", "pbroadcast", "shuf",    "pshuf",
                                        "unpck",  "punpck",    "perm",       "insert",  "extract",
                                        "gather", "maskmov",   "palignr",    "pblendd", "pinsr"};
    for (size_t i = 0; i < COUNT_OF(STEMS); i++)
        if (name[0] == STEMS[i][0] && strncmp(name, STEMS[i], strlen(STEMS[i])) == 0)
            return true;
    return strcmp(name, "blend") == 0;
}

// The operands' order does not count.
static Formula combine(uint64_t operation, const Formula *sources, int count) {
    Formula formula = leaf(operation);
    for (int depth = 1; depth < FLOW_DEPTH; depth++) {
        uint64_t sum = 0;
        for (int i = 0; i < count; i++)
            sum += hash_mix(sources[i].at_depth[depth - 1], 1);
        formula.at_depth[depth] = hash_mix(operation, sum);
    }
    return formula;
}

static Formula compute(Flow *flow, const char *name, Formula *sources, int count) {
    uint64_t operation = hash_word(name);
    // A sum looks the same however many terms it has.
    for (int i = 0; i < count; i++)
        if (strcmp(name, "fmadd") == 0 && sources[i].at_depth[0] == operation)
            sources[i] = leaf(operation);
    Formula formula = combine(operation, sources, count);
    for (int i = 0; i < count; i++) {
        tally_add(flow->tally, "feeds", sources[i].at_depth[0], operation);
        tally_add(flow->tally, "feeds", sources[i].at_depth[1], operation + 1);
    }
    for (int depth = 1; depth < 3; depth++)
        tally_add(flow->tally, "formula", formula.at_depth[depth], (uint64_t)depth);
    return formula;
}

static uint64_t store(Flow *flow, const ZydisDecodedOperand *memory, Formula formula) {
    int slot = slot_of(memory);
    if (slot >= 0) {
        flow->slots[slot].offset = memory->mem.disp.value;
        flow->slots[slot].formula = formula;
        return 0;
    }
    for (int depth = 0; depth < FLOW_DEPTH; depth++)
        tally_add(flow->tally, "stores", formula.at_depth[depth], (uint64_t)depth);
    return hash_mix(hash_word("store"), formula.at_depth[0]);
}

static bool clears(const char *name, const ZydisDecodedOperand *operands, int count) {
    return strstr(name, "xor") && count >= 2 && vector_number(&operands[count - 1]) >= 0 &&
           vector_number(&operands[count - 1]) == vector_number(&operands[count - 2]);
}

// Of a shuffle's sources, the one that says most.
static Formula pick(const Formula *sources, int count) {
    for (int i = count - 1; i >= 0; i--)
        if (sources[i].at_depth[0] != sources[i].at_depth[1])
            return sources[i];
    return count > 0 ? sources[count - 1] : leaf(hash_word("general"));
}

uint64_t flow_step(Flow *flow, const Walk *walk) {
    const ZydisDecodedOperand *operands = walk->decoded.operands;
    int operand_count = walk->decoded.info.operand_count_visible;
    if (walk->decoded.info.meta.category == ZYDIS_CATEGORY_CALL) {
        flow->registers[0] = combine(hash_word("call"), &flow->registers[0], 1);
        return hash_word("call");
    }
    bool has_vector = false;
    for (int i = 0; i < operand_count; i++)
        has_vector |= vector_number(&operands[i]) >= 0;
    if (!has_vector)
        return 0;
    char name[MAX_OPERATION];
    name_operation(&walk->decoded, name);
    bool moves = only_moves(name);
    Formula sources[MAX_SOURCES];
    int count = 0;
    for (int i = 0; i < operand_count && count < MAX_SOURCES; i++) {
        bool is_read =
            i == 0 ? operands[i].actions & ZYDIS_OPERAND_ACTION_READ && strncmp(name, "mov", 3) != 0
                   : true;
        if (is_read && operands[i].type == ZYDIS_OPERAND_TYPE_MEMORY)
            sources[count++] = read_memory(flow, walk, &operands[i]);
        else if (is_read && vector_number(&operands[i]) >= 0)
            sources[count++] = flow->registers[vector_number(&operands[i])];
    }
    bool is_zero = clears(name, operands, operand_count);
    Formula result = is_zero ? leaf(flow_constant_class(0))
                     : moves ? pick(sources, count)
                             : compute(flow, name, sources, count);
    bool writes = operands[0].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE;
    if (writes && operands[0].type == ZYDIS_OPERAND_TYPE_MEMORY)
        return store(flow, &operands[0], result);
    if (writes && vector_number(&operands[0]) >= 0)
        flow->registers[vector_number(&operands[0])] = result;
    return is_zero || moves ? 0 : result.at_depth[0];
}
