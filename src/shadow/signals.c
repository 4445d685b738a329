#include "shadow/signals.h"

#include "support/bits.h"
#include "support/text.h"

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

// The first stem that begins the mnemonic counts. Anything else has a mixed result.
static const struct {
    const char *stem;
    Watch watch;
} STEMS[] = {
    {"movmsk", WATCH_RESULT},    {"movzx", WATCH_RESULT},      {"mov", WATCH_NOTHING},
    {"cmov", WATCH_NOTHING},     {"push", WATCH_NOTHING},      {"pop", WATCH_NOTHING},
    {"blendv", WATCH_SIGNS},     {"blend", WATCH_NOTHING},     {"shuf", WATCH_NOTHING},
    {"unpck", WATCH_NOTHING},    {"broadcast", WATCH_NOTHING}, {"insert", WATCH_NOTHING},
    {"extract", WATCH_NOTHING},  {"adds", WATCH_NOTHING},      {"addp", WATCH_NOTHING},
    {"subs", WATCH_NOTHING},     {"subp", WATCH_NOTHING},      {"muls", WATCH_NOTHING},
    {"mulp", WATCH_NOTHING},     {"fmadd", WATCH_NOTHING},     {"fmsub", WATCH_NOTHING},
    {"fnm", WATCH_NOTHING},      {"cvtss2sd", WATCH_NOTHING},  {"cvtsd2ss", WATCH_NOTHING},
    {"cvtps2pd", WATCH_NOTHING}, {"cvtpd2ps", WATCH_NOTHING},  {"divs", WATCH_LAST},
    {"divp", WATCH_LAST},        {"sqrt", WATCH_LAST},         {"rsqrt", WATCH_LAST},
    {"rcp", WATCH_LAST},         {"cmp", WATCH_COMPARISON},    {"pcmp", WATCH_COMPARISON},
    {"comi", WATCH_COMPARISON},  {"ucomi", WATCH_COMPARISON},  {"min", WATCH_COMPARISON},
    {"max", WATCH_COMPARISON},   {"pmin", WATCH_COMPARISON},   {"pmax", WATCH_COMPARISON},
    {"test", WATCH_COMMON_BITS}, {"ptest", WATCH_COMMON_BITS}, {"or", WATCH_MERGE},
    {"por", WATCH_MERGE},        {"xor", WATCH_MERGE},         {"pxor", WATCH_MERGE},
    {"and", WATCH_RESULT},       {"pand", WATCH_RESULT},       {"add", WATCH_RESULT},
    {"padd", WATCH_RESULT},      {"sub", WATCH_RESULT},        {"psub", WATCH_RESULT},
    {"lea", WATCH_RESULT},       {"sh", WATCH_RESULT},         {"sar", WATCH_RESULT},
    {"psl", WATCH_RESULT},       {"psr", WATCH_RESULT},        {"cvt", WATCH_RESULT},
    {"round", WATCH_RESULT},     {"cdqe", WATCH_NOTHING},
};

typedef struct {
    Decoded decoded;
    Watch watch;
    bool is_bitwise; // its mnemonic does not tell the size of its elements
    bool loads;
} Watched;

typedef struct {
    int count, bits;
    bool are_floats;
    uint64_t items[MAX_ELEMENTS];
} Elements;

void signal_probe_free(SignalProbe *probe) {
    for (size_t i = 0; i < probe->decoded.capacity; i++)
        if (probe->decoded.entries[i].used)
            free(probe->decoded.entries[i].value.pointer);
    map_free(&probe->decoded);
}

static void describe(const Instruction *instruction, Watched *watched) {
    instruction_decode(instruction, &watched->decoded);
    const ZydisDecodedInstruction *info = &watched->decoded.info;
    const char *name = decode_base_name(&watched->decoded);
    size_t i = 0;
    while (i < COUNT_OF(STEMS) && !text_starts_with(name, STEMS[i].stem))
        i++;
    watched->watch = i < COUNT_OF(STEMS) ? STEMS[i].watch : WATCH_MIXED_RESULT;
    if (info->mnemonic == ZYDIS_MNEMONIC_POPCNT)
        watched->watch = WATCH_MIXED_RESULT;
    if (info->operand_count_visible == 0 || info->meta.branch_type != ZYDIS_BRANCH_TYPE_NONE)
        watched->watch = WATCH_NOTHING;
    watched->is_bitwise = info->meta.category == ZYDIS_CATEGORY_LOGICAL ||
                          info->meta.category == ZYDIS_CATEGORY_LOGICAL_FP;
    for (int k = 0; k < info->operand_count_visible; k++)
        watched->loads |= watched->decoded.operands[k].type == ZYDIS_OPERAND_TYPE_MEMORY &&
                          watched->decoded.operands[k].mem.type == ZYDIS_MEMOP_TYPE_MEM;
}

static const Watched *watched_for(Machine *machine, const Instruction *instruction) {
    MapValue *known = map_insert(&machine->signal_probe->decoded, instruction->address);
    if (known && !known->pointer && (known->pointer = calloc(1, sizeof(Watched))))
        describe(instruction, known->pointer);
    if (!known || !known->pointer)
        machine_abandon(machine);
    return known->pointer;
}

static void read_bytes(Machine *machine, const Instruction *instruction,
                       const ZydisDecodedOperand *operand, uint32_t words[MAX_ELEMENTS / 4]) {
    const Cpu *cpu = &machine->cpu;
    uint64_t number = operand->imm.value.u;
    if (operand->type == ZYDIS_OPERAND_TYPE_MEMORY) {
        if (operand->mem.type == ZYDIS_MEMOP_TYPE_MEM)
            memory_read_code(&machine->memory, effective_address(cpu, instruction),
                             (uint8_t *)words, operand->size / 8);
        return;
    }
    if (operand->type == ZYDIS_OPERAND_TYPE_REGISTER) {
        int vector = decode_wide_number(operand->reg.value);
        for (int i = 0; vector >= 0 && i < operand->size / 32; i++) {
            int piece = slot_of_piece(vector + i / VECTOR_LANES * WIDE_COUNT);
            words[i] =
                cpu->vectors[piece].halves[i / HALF_WORDS % 2].words[PLANE_BITS][i % HALF_WORDS];
        }
        if (vector >= 0)
            return;
        int general = decode_general_number(operand->reg.value);
        int mask = decode_mask_number(operand->reg.value);
        number = general >= 0 ? cpu->general[general] : mask >= 0 ? cpu->masks[mask].bits : 0;
        number >>= decode_is_high_byte(operand->reg.value) ? 8 : 0;
    }
    memcpy(words, &number, sizeof number);
}

static void read_elements(Machine *machine, const Instruction *instruction, const Watched *watched,
                          int index, Elements *elements) {
    const Decoded *decoded = &watched->decoded;
    const ZydisDecodedOperand *operand = &decoded->operands[index];
    uint32_t words[MAX_ELEMENTS / 4] = {0};
    int size =
        operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE ? decoded->operands[0].size : operand->size;
    elements->bits = operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE ? size : operand->element_size;
    elements->are_floats = operand->element_type == ZYDIS_ELEMENT_TYPE_FLOAT32 ||
                           operand->element_type == ZYDIS_ELEMENT_TYPE_FLOAT64;
    if (size > 64 && (watched->is_bitwise || elements->bits > 64))
        elements->bits = machine->signal_probe->takes_doubles ||
                                 operand->element_type == ZYDIS_ELEMENT_TYPE_FLOAT64
                             ? 64
                             : 32;
    bool is_readable = elements->bits >= 8 && elements->bits <= 64 && size <= 8 * MAX_ELEMENTS;
    elements->count = is_readable ? size / elements->bits : 0;
    if (is_readable)
        read_bytes(machine, instruction, operand, words);
    for (int i = 0, bytes = elements->bits / 8; i < elements->count; i++) {
        elements->items[i] = 0;
        memcpy(&elements->items[i], (const uint8_t *)words + i * bytes, (size_t)bytes);
    }
}

static void note(Machine *machine, SignalKind kind, uint64_t value) {
    Signal signal = {value, machine->current->address, kind};
    if (!list_push(&machine->signal_probe->trace->signals, signal))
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
static SignalKind note_sources(Machine *machine, const Instruction *instruction,
                               const Watched *watched) {
    const Decoded *decoded = &watched->decoded;
    Elements sources[2];
    int count = 0;
    for (int i = 0; i < decoded->info.operand_count_visible; i++) {
        const ZydisDecodedOperand *operand = &decoded->operands[i];
        // A vector instruction's immediate is no number, and a mask register only picks lanes.
        bool is_number = operand->type == ZYDIS_OPERAND_TYPE_IMMEDIATE
                             ? count == 1
                             : operand->encoding != ZYDIS_OPERAND_ENCODING_MASK;
        if (!(operand->actions & ZYDIS_OPERAND_ACTION_MASK_READ) || !is_number)
            continue;
        Elements *source = &sources[count++ % 2];
        read_elements(machine, instruction, watched, i, source);
        note_signs(machine, source);
    }
    if (watched->watch == WATCH_LAST && count > 0)
        note_numbers(machine, &sources[(count - 1) % 2]);
    bool overlap = count >= 2 && note_pair(machine, watched->watch, &sources[0], &sources[1]);
    return watched->watch == WATCH_MIXED_RESULT || (watched->watch == WATCH_MERGE && overlap)
               ? SIGNAL_MIXED
               : SIGNAL_INTEGER;
}

void signals_run(Machine *machine, Instruction *instruction) {
    const Watched *watched = watched_for(machine, instruction);
    const ZydisAccessedFlags *flags = watched->decoded.info.cpu_flags;
    Trace *trace = machine->signal_probe->trace;
    trace->path = hash_mix(trace->path, instruction->address);
    if (watched->loads)
        note(machine, SIGNAL_ADDRESS, effective_address(&machine->cpu, instruction));
    if (flags && flags->tested)
        note(machine, SIGNAL_CHOICE, machine->cpu.status_flags & flags->tested);
    SignalKind kind = watched->watch == WATCH_NOTHING ? SIGNAL_INTEGER
                                                      : note_sources(machine, instruction, watched);
    instruction->run(machine, instruction);
    if (watched->watch < WATCH_RESULT || watched->watch > WATCH_MERGE)
        return;
    // A product or a quotient has results that the instruction does not name.
    for (int i = 0; i < watched->decoded.info.operand_count; i++) {
        const ZydisDecodedOperand *operand = &watched->decoded.operands[i];
        if (!(operand->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
            continue;
        Elements result;
        read_elements(machine, instruction, watched, i, &result);
        note_signs(machine, &result);
        for (int k = 0; k < result.count; k++)
            note(machine, kind, result.items[k]);
    }
}
