#include "shadow/calls/signals.h"

#include "shadow/trials/trial.h"
#include "support/bits.h"

enum { MAX_ELEMENTS = 64 };

typedef enum {
    WATCH_NOTHING,
    WATCH_SIGNS,      // of its sources
    WATCH_LAST,       // source: a divisor, or what is under a root
    WATCH_COMPARISON, // of its last two sources
    WATCH_RESULT,
    WATCH_MIXED_RESULT,
    WATCH_MERGE, // or, xor: as good as a sum while the operands have no bit in common
    WATCH_COMMON_BITS,
} Watch;

typedef struct {
    int count, bits;
    bool are_floats;
    uint64_t items[MAX_ELEMENTS];
} Elements;

void signal_probe_free(SignalProbe *probe) {
    for (size_t i = 0; i < probe->effects.capacity; i++)
        if (probe->effects.entries[i].used)
            free(probe->effects.entries[i].value.pointer);
    map_free(&probe->effects);
}

static Watch watch_of(const Effect *effect) {
    bool is_float = type_is_float(effect->type);
    if (effect->named_count == 0 || effect->control != CONTROL_NEXT)
        return WATCH_NOTHING;
    switch (effect->op) {
    case EFFECT_MOVE:
    case EFFECT_SELECT_IF:
    case EFFECT_PUSH:
    case EFFECT_POP:
    case EFFECT_MULTIPLY_ADD: return WATCH_NOTHING;
    case EFFECT_SHUFFLE:
    case EFFECT_INTERLEAVE: return is_float ? WATCH_NOTHING : WATCH_MIXED_RESULT;
    case EFFECT_BLEND: return is_float ? WATCH_SIGNS : WATCH_MIXED_RESULT;
    case EFFECT_ADD:
    case EFFECT_SUBTRACT:
        return is_float ? WATCH_NOTHING : effect->flags_read ? WATCH_MIXED_RESULT : WATCH_RESULT;
    case EFFECT_MULTIPLY: return is_float ? WATCH_NOTHING : WATCH_MIXED_RESULT;
    case EFFECT_DIVIDE:
    case EFFECT_SQUARE_ROOT:
    case EFFECT_RECIPROCAL:
    case EFFECT_RECIPROCAL_ROOT: return is_float ? WATCH_LAST : WATCH_MIXED_RESULT;
    case EFFECT_COMPARE:
    case EFFECT_COMPARE_FLAGS:
    case EFFECT_MINIMUM:
    case EFFECT_MAXIMUM: return WATCH_COMPARISON;
    case EFFECT_TEST:
    case EFFECT_TEST_FLAGS: return WATCH_COMMON_BITS;
    case EFFECT_OR:
    case EFFECT_XOR: return WATCH_MERGE;
    case EFFECT_CONVERT:
        return is_float && type_size(effect->type) + type_size(effect->source_type) == 4 + 8 &&
                       type_is_float(effect->source_type)
                   ? WATCH_NOTHING
                   : WATCH_RESULT;
    case EFFECT_AND:
    case EFFECT_AND_NOT:
    case EFFECT_SHIFT_LEFT:
    case EFFECT_SHIFT_RIGHT:
    case EFFECT_SIGNS:
    case EFFECT_ROUND:
    case EFFECT_ADDRESS: return WATCH_RESULT;
    default: return WATCH_MIXED_RESULT;
    }
}

static const Effect *effect_for(Machine *machine, const Instruction *instruction) {
    MapValue *known = map_insert(&machine->trials->signal_probe->effects, instruction->address);
    if (known && !known->pointer && (known->pointer = malloc(sizeof(Effect))))
        *(Effect *)known->pointer = instruction_effect(instruction);
    if (!known || !known->pointer)
        machine_abandon(machine);
    return known->pointer;
}

// Whether it names memory at an address that is one number, and does more than compute that.
static bool touches_memory(const Effect *effect) {
    return effect->memory != NO_OPERAND && effect->op != EFFECT_ADDRESS &&
           !effect->addressing.index_size;
}

static void read_bytes(Machine *machine, const Effect *effect, const EffectOperand *operand,
                       uint32_t words[MAX_ELEMENTS / 4]) {
    const Cpu *cpu = &machine->cpu;
    uint64_t number = operand->kind == OPERAND_IMMEDIATE ? (uint64_t)effect->immediate
                      : operand->kind == OPERAND_GENERAL
                          ? cpu->general[operand->number] >> 8 * operand->offset
                      : operand->kind == OPERAND_MASK ? cpu->masks[operand->number].bits
                                                      : 0;
    memcpy(words, &number, sizeof number);
    for (int i = 0; operand->kind == OPERAND_VECTOR && i < operand->size / 4; i++)
        words[i] = cpu_vector_word(cpu, operand->number, i).bits;
    if (operand->kind == OPERAND_MEMORY && touches_memory(effect))
        memory_read_code(&machine->memory, effective_address(cpu, machine->current),
                         (uint8_t *)words, operand->size);
}

static void read_elements(Machine *machine, const Effect *effect, int index, Elements *elements) {
    const EffectOperand *operand = &effect->operands[index];
    uint32_t words[MAX_ELEMENTS / 4] = {0};
    bool is_immediate = operand->kind == OPERAND_IMMEDIATE;
    int size = 8 * effect->operands[is_immediate ? 0 : index].size;
    elements->bits = is_immediate ? size : 8 * operand->element_size;
    elements->are_floats = operand->is_float;
    // The type of a bitwise instruction need not be that of its data.
    if (size > 64 &&
        (effect_is_bitwise(effect) || effect->op == EFFECT_TEST_FLAGS || elements->bits > 64))
        elements->bits = machine->trials->signal_probe->takes_doubles ||
                                 (operand->is_float && elements->bits == 64)
                             ? 64
                             : 32;
    bool is_readable = elements->bits >= 8 && elements->bits <= 64 && size <= 8 * MAX_ELEMENTS;
    elements->count = is_readable ? size / elements->bits : 0;
    if (is_readable)
        read_bytes(machine, effect, operand, words);
    for (int i = 0, bytes = elements->bits / 8; i < elements->count; i++) {
        elements->items[i] = 0;
        memcpy(&elements->items[i], (const uint8_t *)words + i * bytes, (size_t)bytes);
    }
}

static void note(Machine *machine, SignalKind kind, uint64_t value) {
    Signal signal = {value, machine->current->address, kind};
    if (!list_push(&machine->trials->signal_probe->trace->signals, signal))
        machine_abandon(machine);
}

static void note_signs(Machine *machine, const Elements *elements) {
    uint64_t signs = 0;
    for (int i = 0; i < elements->count; i++)
        signs = signs << 1 | elements->items[i] >> (elements->bits - 1);
    note(machine, SIGNAL_CHOICE, signs);
}

// Numbers floats in rising order, from the lowest NaN on.
static uint64_t rank_of(const Elements *elements, int i) {
    uint64_t bits = elements->items[i];
    uint64_t sign = (uint64_t)1 << (elements->bits - 1);
    return !elements->are_floats ? bits : bits & sign ? ~bits & (sign - 1) : bits | sign;
}

// A double counts in the steps of a float.
static void note_numbers(Machine *machine, const Elements *elements) {
    for (int i = 0; i < elements->count; i++)
        note(machine, elements->are_floats ? SIGNAL_FLOAT : SIGNAL_INTEGER,
             rank_of(elements, i) >> (elements->are_floats && elements->bits == 64 ? 52 - 23 : 0));
}

// Returns whether the two have a bit in common, other than the sign.
static bool note_pair(Machine *machine, Watch watch, const Elements *a, const Elements *b) {
    bool overlap = false;
    for (int i = 0; i < min_of(a->count, b->count); i++) {
        uint64_t common = a->items[i] & b->items[i];
        overlap |= common << (64 - a->bits) << 1 != 0 && a->items[i] != b->items[i];
        if (watch == WATCH_COMMON_BITS)
            note(machine, SIGNAL_MIXED, common);
        else if (watch == WATCH_COMPARISON)
            note(machine, SIGNAL_CHOICE, (uint64_t)ORDER_OF(rank_of(a, i), rank_of(b, i)));
    }
    if (watch == WATCH_COMPARISON) {
        note_numbers(machine, a);
        note_numbers(machine, b);
    }
    return overlap;
}

// Returns the kind of signal that the result is.
static SignalKind note_sources(Machine *machine, const Effect *effect, Watch watch) {
    Elements sources[2];
    int count = 0;
    for (int i = 0; i < effect->named_count; i++) {
        // An immediate after two sources is no number.
        if (effect->operands[i].kind == OPERAND_IMMEDIATE ? count != 1 : !effect->operands[i].reads)
            continue;
        Elements *source = &sources[count++ % 2];
        read_elements(machine, effect, i, source);
        note_signs(machine, source);
    }
    if (watch == WATCH_LAST && count > 0)
        note_numbers(machine, &sources[(count - 1) % 2]);
    bool overlap = count >= 2 && note_pair(machine, watch, &sources[0], &sources[1]);
    return watch == WATCH_MIXED_RESULT || (watch == WATCH_MERGE && overlap) ? SIGNAL_MIXED
                                                                            : SIGNAL_INTEGER;
}

void signals_run(Machine *machine, Instruction *instruction) {
    const Effect *effect = effect_for(machine, instruction);
    Watch watch = watch_of(effect);
    Trace *trace = machine->trials->signal_probe->trace;
    trace->path = hash_mix(trace->path, instruction->address);
    if (touches_memory(effect))
        note(machine, SIGNAL_ADDRESS, effective_address(&machine->cpu, instruction));
    if (effect->flags_read)
        note(machine, SIGNAL_CHOICE, machine->cpu.status_flags & effect->flags_read);
    SignalKind kind =
        watch == WATCH_NOTHING ? SIGNAL_INTEGER : note_sources(machine, effect, watch);
    instruction->run(machine, instruction);
    if (watch < WATCH_RESULT || watch > WATCH_MERGE)
        return;
    // A product or a quotient has results that the instruction does not name.
    for (int i = 0; i < effect->operand_count; i++) {
        if (!effect->operands[i].writes)
            continue;
        Elements result;
        read_elements(machine, effect, i, &result);
        note_signs(machine, &result);
        for (int k = 0; k < result.count; k++)
            note(machine, kind, result.items[k]);
    }
}
