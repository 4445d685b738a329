#include "classify/flow.h"

#include <float.h>
#include <math.h>

#include "isa/vocabulary.h"
#include "support/bits.h"

enum { MAX_SOURCES = 4 };

static FlowFormula leaf(uint64_t name) {
    FlowFormula formula;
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

// -1 unless the memory operand is at a fixed place on the stack.
static int slot_of(const Addressing *memory) {
    return memory->base == STACK_POINTER && memory->index == UNUSED_REGISTER
               ? (int)((uint64_t)memory->displacement / 4 % (FLOW_SLOTS - 5))
               : -1;
}

static FlowFormula read_memory(Flow *flow, const Walk *walk) {
    int slot = slot_of(&walk->effect.addressing);
    if (slot >= 0 && flow->slots[slot].offset == walk->effect.addressing.displacement)
        return flow->slots[slot].formula;
    uint64_t address;
    uint32_t bits;
    if (!walk_address(walk, &address) || !layout_copy(flow->layout, address, &bits, sizeof bits) ||
        layout_extent_at(flow->layout, address)->is_code)
        return leaf(hash_word("load"));
    tally_add(flow->tally, "constant", bits, 0);
    return leaf(flow_constant_class(bits));
}

// The operands' order does not count.
static FlowFormula combine(uint64_t operation, const FlowFormula *sources, int count) {
    FlowFormula formula = leaf(operation);
    for (int depth = 1; depth < FLOW_DEPTH; depth++) {
        uint64_t sum = 0;
        for (int i = 0; i < count; i++)
            sum += hash_mix(sources[i].at_depth[depth - 1], 1);
        formula.at_depth[depth] = hash_mix(operation, sum);
    }
    return formula;
}

static FlowFormula compute(Flow *flow, const char *word, FlowFormula *sources, int count) {
    uint64_t operation = hash_word(word);
    // A sum looks the same however many terms it has.
    for (int i = 0; i < count; i++)
        if (operation == hash_word("fmadd") && sources[i].at_depth[0] == operation)
            sources[i] = leaf(operation);
    FlowFormula formula = combine(operation, sources, count);
    for (int i = 0; i < count; i++) {
        tally_add(flow->tally, "feeds", sources[i].at_depth[0], operation);
        tally_add(flow->tally, "feeds", sources[i].at_depth[1], operation + 1);
    }
    for (int depth = 1; depth < 3; depth++)
        tally_add(flow->tally, "formula", formula.at_depth[depth], (uint64_t)depth);
    return formula;
}

static uint64_t store(Flow *flow, const Addressing *memory, FlowFormula formula) {
    int slot = slot_of(memory);
    if (slot >= 0) {
        flow->slots[slot].offset = memory->displacement;
        flow->slots[slot].formula = formula;
        return 0;
    }
    for (int depth = 0; depth < FLOW_DEPTH; depth++)
        tally_add(flow->tally, "stores", formula.at_depth[depth], (uint64_t)depth);
    return hash_mix(hash_word("store"), formula.at_depth[0]);
}

// Of a shuffle's sources, the one that says most.
static FlowFormula pick(const FlowFormula *sources, int count) {
    for (int i = count - 1; i >= 0; i--)
        if (sources[i].at_depth[0] != sources[i].at_depth[1])
            return sources[i];
    return count > 0 ? sources[count - 1] : leaf(hash_word("general"));
}

uint64_t flow_step(Flow *flow, const Walk *walk) {
    const Effect *effect = &walk->effect;
    const EffectOperand *operands = effect->operands;
    if (effect->control == CONTROL_CALL) {
        flow->registers[0] = combine(hash_word("call"), &flow->registers[0], 1);
        return hash_word("call");
    }
    bool has_vector = false;
    for (int i = 0; i < effect->named_count; i++)
        has_vector |= operands[i].kind == OPERAND_VECTOR;
    if (!has_vector)
        return 0;
    char word[MAX_WORD_LENGTH];
    vocabulary_operation(effect, word);
    bool moves = vocabulary_only_moves(word);
    FlowFormula sources[MAX_SOURCES];
    int count = 0;
    for (int i = !operands[0].reads || vocabulary_ignores_target(word);
         i < effect->named_count && count < MAX_SOURCES; i++) {
        if (operands[i].kind == OPERAND_MEMORY)
            sources[count++] = read_memory(flow, walk);
        else if (operands[i].kind == OPERAND_VECTOR)
            sources[count++] = flow->registers[operands[i].number];
    }
    bool is_zero = effect->op == EFFECT_XOR && effect_is_constant(effect);
    FlowFormula result = is_zero ? leaf(flow_constant_class(0))
                         : moves ? pick(sources, count)
                                 : compute(flow, word, sources, count);
    if (operands[0].writes && operands[0].kind == OPERAND_MEMORY)
        return store(flow, &effect->addressing, result);
    if (operands[0].writes && operands[0].kind == OPERAND_VECTOR)
        flow->registers[operands[0].number] = result;
    return is_zero || moves ? 0 : result.at_depth[0];
}
