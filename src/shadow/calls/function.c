// Calls of exp, tanh and their like, on one number or on a vector. Their insides are tables and bit
// tricks, so a function is recognised by its results on probes and then stands for itself in the
// formula.
#include <math.h>

#include "expr/nans.h"
#include "expr/types.h"
#include "shadow/bypass.h"
#include "shadow/calls/calls.h"
#include "shadow/calls/triggers.h"
#include "shadow/trials/trial.h"
#include "support/bits.h"

enum {
    MAX_STEPS_IN_LANE = 600, // a call that runs longer is taken for something else
    GRID_POINTS = 3300,      // enough for grid_probe to reach past 140, where exp has overflowed
    MAX_PROBE_DEPTH = 4,     // of probes within probes
    RED_ZONE = 128,          // below the stack pointer, which the caller may be using
    NEAR = 1 << 16,          // how far a call's own stack, and the thread's own data, may reach
    MAX_LANES = 2 * VECTOR_LANES,
};
// A few units in the last place, which is what maths libraries promise, or what underflow loses.
static const float RELATIVE_ERROR = 1e-6F, ABSOLUTE_ERROR = 1e-37F;

// op(a + before, b) * factor + after, or 2 to the power a.
struct MathFunction {
    float (*exact)(float); // if it is not just `op`
    ExprOp op;
    float before, factor, after;
    bool is_odd; // that of |a|, with the sign of a
};

static const MathFunction FUNCTIONS[] = {
    {.op = EXPR_POW},
    {.op = EXPR_MAX},
    {.op = EXPR_MIN},
    {.op = EXPR_FLOOR, .exact = truncf, .is_odd = true},
    // Just below a half, since 0.49999997 + 0.5 is 1 in floats.
    {.op = EXPR_FLOOR, .exact = roundf, .is_odd = true, .before = 0x1.fffffep-2F},
    {.op = EXPR_POW, .exact = exp2f},
    {.op = EXPR_EXP, .exact = expm1f, .after = -1},
    {.op = EXPR_LOG, .exact = log1pf, .before = 1},
    {.op = EXPR_LOG, .exact = log2f, .factor = (float)M_LOG2E},
    {.op = EXPR_LOG, .exact = log10f, .factor = (float)M_LOG10E},
#define F(X, NAME, name, function) {.op = EXPR_##NAME},
    LIBM_OPS(F, )
#undef F
};

typedef struct {
    float a, b;
} Arguments;

typedef struct {
    Machine *machine;
    const Block *block;
    bool is_double;
    int lanes;
    uint32_t errno_offset;
    // These arguments count as tensor data, so that the branches on them are noted.
    bool watches[2];
    bool is_opaque;     // some call so far has met a step that has no formula
    bool has_used_data; // some result so far has depended on tensor data
} Probe;

// The last ones tell the roundings apart.
static const Arguments FIRST_PROBES[] = {
    {0.7F, 1.3F}, {2.6F, 0.4F}, {1.2F, 2.5F}, {2.5F, 2}, {-1.7F, 3}};

static void set_number(Cpu *cpu, int argument, int lane, Word number, bool is_double) {
    double as_double = float_of_bits(number.bits);
    uint32_t words[2] = {number.bits};
    if (is_double)
        memcpy(words, &as_double, sizeof as_double);
    for (int i = 0, at = lane << is_double; i <= is_double; i++, at++) {
        number.bits = words[i];
        cpu_set_vector_word(cpu, argument, at, number);
    }
}

static float get_number(Cpu *cpu, int argument, int lane, bool is_double) {
    uint32_t words[] = {cpu_vector_word(cpu, argument, lane << is_double).bits,
                        cpu_vector_word(cpu, argument, (lane << is_double) + is_double).bits};
    return is_double ? (float)element_get(TYPE_FLOAT64, words, 0) : float_of_bits(words[0]);
}

// A word of the thread's own data is errno, which status.c looks after.
static bool has_side_effects(Probe *probe, const Trial *trial) {
    const Machine *machine = probe->machine;
    const Journal *journal = &machine->memory.journal;
    uint64_t thread_data = machine->cpu.general[FS_REGISTER];
    for (size_t i = trial->journal_mark; i < journal->count; i++) {
        uint64_t address = journal->items[i].address;
        if (trial->cpu.general[STACK_POINTER] - address <= NEAR)
            continue;
        uint64_t offset = thread_data - address;
        if (offset > NEAR || (probe->errno_offset && probe->errno_offset != offset))
            return true;
        probe->errno_offset = (uint32_t)offset;
    }
    return false;
}

static uint64_t probe_stack(const Machine *machine) {
    return (machine->cpu.general[STACK_POINTER] - RED_ZONE) & ~(uint64_t)31;
}

static bool call(Probe *probe, const Arguments *arguments, float *results) {
    Machine *machine = probe->machine;
    Cpu *cpu = &machine->cpu;
    Trial trial;
    trial_begin(machine, &trial, MODE_PROBE);
    for (int i = 0; i < 2; i++) {
        cpu->vectors[i] = cpu->vectors[piece_slot(i, 1)] = (Vector){0};
        for (int lane = 0; lane < probe->lanes; lane++)
            set_number(
                cpu, i, lane,
                word_of(bits_of_float(i ? arguments[lane].b : arguments[lane].a),
                        probe->watches[i] ? FIRST_ELEMENT + (Tag)(2 * lane + i) : TAG_UNNAMED),
                probe->is_double);
    }
    bool was_probed = machine->formula.is_probed;
    machine->formula.is_probed = true;
    bool ok = trial_call(machine, probe->block->address, probe_stack(machine),
                         MAX_STEPS_IN_LANE * probe->lanes) &&
              !has_side_effects(probe, &trial);
    machine->formula.is_probed = was_probed;
    if (trial.cpu.is_extended)
        cpu_extend(cpu);
    for (int lane = 0; lane < probe->lanes; lane++) {
        results[lane] = get_number(cpu, 0, lane, probe->is_double);
        Word word = cpu_vector_word(cpu, 0, lane << probe->is_double);
        probe->has_used_data |= word_is_dynamic(&word);
    }
    for (size_t i = trial.node_mark; i < machine->formula.nodes.count; i++)
        probe->is_opaque |= formula_op(&machine->formula, FIRST_NODE + (Tag)i) >= EXPR_BYTES;
    trial_erase(machine, &trial);
    trial_end(machine, &trial);
    return ok;
}

static float evaluate(const MathFunction *function, Arguments arguments) {
    return function->exact ? function->exact(arguments.a)
                           : algebra_evaluate(function->op, arguments.a, arguments.b);
}

static bool takes_two(const MathFunction *function) {
    return !function->exact &&
           (function->op == EXPR_POW || function->op == EXPR_MAX || function->op == EXPR_MIN);
}

static bool agrees(const MathFunction *function, Arguments arguments, float result) {
    float expected = evaluate(function, arguments);
    return result == expected || (isnan(expected) && isnan(result)) || isnan(arguments.a) ||
           (isnan(arguments.b) && takes_two(function)) ||
           fabsf(result - expected) <= RELATIVE_ERROR * fabsf(expected) + ABSOLUTE_ERROR;
}

// Numbers that maths functions treat apart, then every binade, then an even grid.
static Arguments grid_probe(int index) {
    static const float SPECIAL[] = {
        0, 1, 2, 0.5F, INFINITY, NAN, __builtin_nansf(""), 3e38F, 1e-42F, 3, 0x1p23F + 1};
    static const float EXPONENTS[] = {2, 0.75F, -0.5F, 3, -1.17F};
    enum { COUNT = 2 * COUNT_OF(SPECIAL), PAIRS = COUNT * COUNT, BINADES = 2 * 276 };
    float sign = index % 2 ? -1 : 1;
    if (index < PAIRS)
        return (Arguments){copysignf(SPECIAL[index % COUNT / 2], sign),
                           copysignf(SPECIAL[index / COUNT / 2], index / COUNT % 2 ? -1 : 1)};
    int i = (index - PAIRS) / 2;
    float magnitude =
        i < BINADES ? ldexpf(i % 2 ? 1.37F : 1, i / 2 - 149) : (float)(i - BINADES) / 8;
    return (Arguments){sign * magnitude, EXPONENTS[i % COUNT_OF(EXPONENTS)]};
}

// Also finds how many lanes the function works on.
static const MathFunction *guess(Probe *probe) {
    enum { CALLS = COUNT_OF(FIRST_PROBES) };
    Arguments arguments[CALLS][MAX_LANES];
    float results[CALLS][MAX_LANES];
    int all_lanes = probe->lanes =
        (probe->machine->cpu.is_extended ? MAX_LANES : VECTOR_LANES) >> probe->is_double;
    for (int i = 0; i < CALLS; i++) {
        for (int lane = 0; lane < all_lanes; lane++)
            arguments[i][lane] = FIRST_PROBES[(i + lane) % CALLS];
        if (!call(probe, arguments[i], results[i]))
            return NULL;
    }
    for (const MathFunction *function = FUNCTIONS; function < FUNCTIONS + COUNT_OF(FUNCTIONS);
         function++) {
        int lanes = all_lanes;
        for (int i = 0; i < CALLS; i++)
            for (int lane = 0; lane < lanes; lane++)
                lanes = agrees(function, arguments[i][lane], results[i][lane]) ? lanes : lane;
        probe->lanes = lanes;
        bool fills_register = (lanes << probe->is_double) >= HALF_WORDS && !(lanes & (lanes - 1));
        if (lanes > 0)
            return lanes == 1 || fills_register ? function : NULL;
    }
    return NULL;
}

static bool agrees_everywhere(Probe *probe, const MathFunction *function) {
    for (int i = 0; i < GRID_POINTS; i += probe->lanes) {
        Arguments arguments[MAX_LANES] = {0};
        float results[MAX_LANES];
        for (int lane = 0; lane < probe->lanes; lane++)
            arguments[lane] = grid_probe(i + lane);
        if (!call(probe, arguments, results))
            return false;
        for (int lane = 0; lane < probe->lanes; lane++)
            if (!agrees(function, arguments[lane], results[lane]))
                return false;
    }
    return true;
}

// One argument runs through the floats, and the other stays.
typedef struct {
    Probe *probe;
    const MathFunction *function;
    bool varies_second;
    SignalProbe signals;
} Sweep;

static bool call_with_signals(void *context, float x, Trace *trace) {
    Sweep *sweep = context;
    Probe *probe = sweep->probe;
    Arguments arguments[MAX_LANES];
    float results[MAX_LANES];
    for (int lane = 0; lane < MAX_LANES; lane++)
        arguments[lane] = sweep->varies_second ? (Arguments){0.7F, x} : (Arguments){x, 1.3F};
    sweep->signals.trace = trace;
    probe->machine->trials->signal_probe = &sweep->signals;
    bool ok = call(probe, arguments, results) && !probe->has_used_data;
    probe->machine->trials->signal_probe = NULL;
    for (int lane = 0; lane < probe->lanes; lane++)
        ok = ok && agrees(sweep->function, arguments[lane], results[lane]);
    return ok;
}

// Nor may the function look at other tensor data, in memory or in an argument that it should lack.
static bool has_no_trigger(Probe *probe, const MathFunction *function) {
    size_t first = probe->machine->trials->probed_branches.count;
    probe->watches[0] = probe->has_used_data = false;
    probe->watches[1] = !takes_two(function);
    Sweep sweep = {probe, function, .signals.takes_doubles = probe->is_double};
    bool is_clear = triggers_are_absent(call_with_signals, &sweep);
    sweep.varies_second = true;
    if (is_clear && takes_two(function))
        is_clear = triggers_are_absent(call_with_signals, &sweep);
    signal_probe_free(&sweep.signals);
    is_clear &= probe->machine->trials->probed_branches.count == first;
    (void)machine_take_coverage(probe->machine, first);
    return is_clear;
}

// The block that a linker's stub has jumped to; NULL if this is no such stub.
static const Block *behind_stub(Machine *machine, const Block *block) {
    const Instruction *jump = &block->instructions[block->count - 1];
    for (const Instruction *before = block->instructions; before < jump; before++)
        if (instruction_effect(before).op != EFFECT_LANDING_PAD)
            return NULL;
    return jump->callee && instruction_effect(jump).control != CONTROL_CALL
               ? translate_block(machine, jump->callee)
               : NULL;
}

// That search takes seconds, and each pass over the program comes to the same functions of its
// files in the same state.
static bool is_known_to_have_no_trigger(Probe *probe, const MathFunction *function) {
    static Map cleared;
    Machine *machine = probe->machine;
    CodeAddress code =
        modules_locate(machine->modules, machine->memory.thread, probe->block->address);
    uint64_t key = hash_mix(probe->block->address, 2 * (uint64_t)probe->lanes + probe->is_double);
    for (const char *letter = code.module; *letter; letter++)
        key = hash_mix(key, (uint64_t)*letter);
    if (map_find(&cleared, key))
        return true;
    const Block *target = behind_stub(machine, probe->block);
    if (target && target->is_probed)
        return target->function == function && target->function_lanes == probe->lanes &&
               target->takes_doubles == probe->is_double;
    bool is_clear = has_no_trigger(probe, function);
    if (is_clear && code.module[0])
        (void)map_insert(&cleared, key);
    return is_clear;
}

// A look-alike may differ at one argument, its trigger, which probes never hit. So code that is not
// the system's own is interpreted if it can be, and otherwise searched for one. The search follows
// one argument at a time, so a function of two must also have taken each of its choices both ways.
static const MathFunction *identify(Probe *probe) {
    Machine *machine = probe->machine;
    size_t first = machine->trials->probed_branches.count;
    const MathFunction *function = guess(probe);
    (void)machine_take_coverage(machine, first);
    if (!function)
        return NULL;
    bool is_trusted = machine_in_system_library(machine, probe->block->address);
    probe->watches[0] = probe->watches[1] = !is_trusted;
    probe->is_opaque = false;
    bool fits = agrees_everywhere(probe, function);
    bool is_covered = machine_take_coverage(machine, first);
    if (fits && !is_trusted)
        fits = probe->is_opaque && (is_covered || !takes_two(function)) &&
               is_known_to_have_no_trigger(probe, function);
    return fits ? function : NULL;
}

static Tag argument_tag(Machine *machine, int argument, int lane, bool is_double) {
    Word word = cpu_vector_word(&machine->cpu, argument, lane << is_double);
    if (is_double)
        word = types_read_double(
            &machine->formula,
            (Word[]){word, cpu_vector_word(&machine->cpu, argument, 2 * lane + 1)}, true,
            machine_site(machine, machine->current));
    return word_settle(&machine->formula, &word);
}

static Tag with_number(Formula *formula, ExprOp op, Tag tag, float number) {
    return number == 0 ? tag
                       : algebra_apply(formula, op, tag, formula_float_literal(formula, number));
}

static Tag result_tag(Machine *machine, const Block *block, int lane) {
    Formula *formula = &machine->formula;
    const MathFunction *function = block->function;
    ExprOp op = function->op;
    Tag a = argument_tag(machine, 0, lane, block->takes_doubles);
    if (op == EXPR_POW && function->exact)
        return algebra_apply(formula, op, formula_float_literal(formula, 2), a);
    if (function->is_odd) {
        Tag size = algebra_apply(formula, EXPR_ABS, a, TAG_ZERO);
        size =
            algebra_apply(formula, op, with_number(formula, EXPR_ADD, size, function->before), 0);
        return algebra_blend(formula, a, algebra_apply(formula, EXPR_NEG, size, TAG_ZERO), size);
    }
    Tag b = takes_two(function) ? argument_tag(machine, 1, lane, block->takes_doubles) : TAG_ZERO;
    if (op == EXPR_MAX || op == EXPR_MIN)
        return nans_skipping_extremum(formula, op, a, b);
    Tag tag = algebra_apply(formula, op, with_number(formula, EXPR_ADD, a, function->before), b);
    return with_number(formula, EXPR_ADD, with_number(formula, EXPR_MUL, tag, function->factor),
                       function->after);
}

static bool holds_tensor_data(const Vector *vector) {
    const Half *halves = vector->halves;
    if (!halves[0].has_sums && !halves[1].has_sums)
        return sign_bits(halves[0].planes[PLANE_TAG] | halves[1].planes[PLANE_TAG]);
    for (int lane = 0; lane < VECTOR_LANES; lane++) {
        Word word = vector_word(vector, lane);
        if (word_is_dynamic(&word))
            return true;
    }
    return false;
}

static const Block *probed_block(Machine *machine, uint64_t target) {
    Block *block = translate_block(machine, target);
    // A probe may come here too: tanh calls exp, and never takes its branches for large numbers.
    bool is_new = !block->is_probed && machine->trials->probe_depth < MAX_PROBE_DEPTH &&
                  memory_is_mapped(&machine->memory, probe_stack(machine) - 8, 1);
    block->is_probed |= is_new;
    for (int is_double = 0; is_new && !block->function && is_double < 2; is_double++) {
        Probe probe = {.machine = machine, .block = block, .is_double = is_double};
        block->function = identify(&probe);
        block->function_lanes = (uint8_t)probe.lanes;
        block->takes_doubles = is_double;
        block->errno_offset = probe.errno_offset;
    }
    if (is_new && !block->function)
        block->is_sincos = sincos_begins_at(machine, target);
    return block;
}

FunctionShape machine_function_shape(Machine *machine, uint64_t address) {
    const Block *volatile block = NULL;
    GUARDED(machine, translate_find_nests(machine, address));
    GUARDED(machine, block = probed_block(machine, address));
    if (!block || !block->function || block->takes_doubles ||
        block->function_lanes > REGISTER_LANES)
        return (FunctionShape){0};
    return (FunctionShape){block->function_lanes, 1 + takes_two(block->function),
                           (uint32_t)(block->function - FUNCTIONS)};
}

bool function_apply(Machine *machine, uint64_t target) {
    Cpu *cpu = &machine->cpu;
    bool has_data = false;
    for (int i = 0; i < (cpu->is_extended ? 4 : 2); i++)
        has_data |= holds_tensor_data(&cpu->vectors[piece_slot(i % 2, i / 2)]);
    // A search for triggers must see inside the functions that its own one calls.
    const Block *block =
        has_data && !machine->trials->signal_probe ? probed_block(machine, target) : NULL;
    if (!block || !block->function)
        return block && block->is_sincos && sincos_apply(machine);
    bool is_extended = block->function_lanes << block->takes_doubles > VECTOR_LANES;
    if (is_extended)
        cpu_extend(cpu);
    Word results[MAX_LANES];
    for (int lane = 0; lane < block->function_lanes; lane++) {
        Arguments arguments = {get_number(cpu, 0, lane, block->takes_doubles),
                               get_number(cpu, 1, lane, block->takes_doubles)};
        results[lane] = word_of(bits_of_float(evaluate(block->function, arguments)),
                                result_tag(machine, block, lane));
    }
    cpu_clear_vectors(cpu);
    if (is_extended)
        cpu_extend(cpu);
    for (int lane = 0; lane < block->function_lanes; lane++)
        set_number(cpu, 0, lane, results[lane], block->takes_doubles);
    status_note_function(machine, block);
    return true;
}
