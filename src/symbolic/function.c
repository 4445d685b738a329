// Calls of exp, tanh and their like. Their insides are tables and bit tricks, so a function is
// recognised by its results on probes and then stands for itself in the formula.
#include <math.h>

#include "support/bits.h"
#include "symbolic/trial.h"

enum { MAX_FUNCTION_STEPS = 600, RED_ZONE = 128, GRID_POINTS = 2200, RETURN_MARK = 0x10 };

static const ExprOp FUNCTIONS[] = {EXPR_EXP, EXPR_LOG, EXPR_TANH,  EXPR_ERF,  EXPR_POW,  EXPR_SQRT,
                                   EXPR_MAX, EXPR_MIN, EXPR_FLOOR, EXPR_CEIL, EXPR_ROUND};

typedef struct {
    float a, b;
} Arguments;

typedef struct {
    float result;
    bool is_opaque; // some probe so far has met a step that has no formula
} Outcome;

static const Arguments FIRST_PROBES[] = {{0.7F, 1.3F}, {2.6F, 0.4F}, {1.2F, 2.5F}};

// The argument counts as tensor data, so that the branches on it can be told from the others.
static void set_argument(Cpu *cpu, int number, float argument, bool is_double) {
    double wide = argument;
    uint32_t words[2] = {bits_of_float(argument)};
    if (is_double)
        memcpy(words, &wide, sizeof wide);
    cpu->vectors[number] = (Vector){0};
    for (int lane = 0; lane <= is_double; lane++)
        vector_set_word(&cpu->vectors[number], lane,
                        &(Word){{.bits = words[lane], .tag = FIRST_ELEMENT + (Tag)number}});
}

static float get_number(const Cpu *cpu, int number, bool is_double) {
    const uint32_t *words = cpu->vectors[number].halves[0].words[PLANE_BITS];
    double wide;
    memcpy(&wide, words, sizeof wide);
    return is_double ? (float)wide : float_of_bits(words[0]);
}

// Setting errno is no side effect that matters.
static bool has_side_effects(const Machine *machine, const Trial *trial) {
    const Journal *journal = &machine->memory.journal;
    uint64_t thread_data = machine->cpu.general[FS_REGISTER];
    for (size_t i = trial->journal_mark; i < journal->count; i++) {
        uint64_t address = journal->items[i].address;
        if (trial->cpu.general[RSP] - address > 1 << 16 && thread_data - address > 1 << 16)
            return true;
    }
    return false;
}

static bool call(Machine *machine, const Block *block, bool is_double, Arguments arguments,
                 Outcome *outcome) {
    Cpu *cpu = &machine->cpu;
    uint64_t stack = (cpu->general[RSP] - RED_ZONE) & ~(uint64_t)15;
    require_mapped(machine, stack - 8, 8);
    Trial trial;
    trial_begin(machine, &trial, MODE_PROBE);
    set_argument(cpu, 0, arguments.a, is_double);
    set_argument(cpu, 1, arguments.b, is_double);
    store_integer(machine, stack - 8, 8, RETURN_MARK, 0);
    cpu->general[RSP] = stack - 8;
    cpu->rip = block->address;
    int steps;
    bool ok =
        trial_run(machine, (Position){RETURN_MARK, stack}, MAX_FUNCTION_STEPS, NULL, &steps) &&
        !has_side_effects(machine, &trial);
    outcome->result = get_number(cpu, 0, is_double);
    for (size_t i = trial.node_mark; i < machine->formula.nodes.count; i++)
        outcome->is_opaque |= op_is_opaque(formula_op(&machine->formula, FIRST_NODE + (Tag)i));
    trial_erase(machine, &trial);
    trial_end(machine, &trial);
    return ok;
}

static bool agrees(ExprOp op, Arguments arguments, float result) {
    float expected = algebra_evaluate(op, arguments.a, arguments.b);
    return result == expected || isnan(expected) || isnan(arguments.a) ||
           fabsf(result - expected) <= 1e-6F * fabsf(expected) + 1e-37F;
}

static Arguments wide_probe(int index) {
    static const float SPECIAL[] = {0, INFINITY, NAN, 3e38F, 1e-42F};
    static const float EXPONENTS[] = {2, 0.75F, -0.5F, 3};
    int i = index / 2;
    float magnitude = i < (int)COUNT_OF(SPECIAL) ? SPECIAL[i]
                      : i < 200                  ? ldexpf(1.37F, i - 100)
                                                 : (float)(i - 199) / 8;
    return (Arguments){index % 2 ? -magnitude : magnitude, EXPONENTS[i % COUNT_OF(EXPONENTS)]};
}

static ExprOp guess(Machine *machine, const Block *block, bool is_double) {
    Outcome outcomes[COUNT_OF(FIRST_PROBES)] = {0};
    for (size_t i = 0; i < COUNT_OF(FIRST_PROBES); i++)
        if (!call(machine, block, is_double, FIRST_PROBES[i], &outcomes[i]))
            return EXPR_WORD;
    for (size_t k = 0; k < COUNT_OF(FUNCTIONS); k++) {
        bool fits = true;
        for (size_t i = 0; i < COUNT_OF(FIRST_PROBES); i++)
            fits &= agrees(FUNCTIONS[k], FIRST_PROBES[i], outcomes[i].result);
        if (fits)
            return FUNCTIONS[k];
    }
    return EXPR_WORD;
}

// Probes never hit a trigger value. So code that is not the system's own is interpreted if it can
// be, and otherwise the probes must have taken every branch on the argument both ways.
static ExprOp identify(Machine *machine, const Block *block, bool is_double) {
    ExprOp op = guess(machine, block, is_double);
    Outcome outcome = {0};
    for (int i = 0; op != EXPR_WORD && i < GRID_POINTS; i++)
        if (!call(machine, block, is_double, wide_probe(i), &outcome) ||
            !agrees(op, wide_probe(i), outcome.result))
            op = EXPR_WORD;
    if ((machine_take_coverage(machine) && outcome.is_opaque) || op == EXPR_WORD)
        return op;
    const Module *module = modules_find(machine->modules, machine->memory.thread, block->address);
    return module && module->is_system_library ? op : EXPR_WORD;
}

static Tag argument_tag(Machine *machine, int number, bool is_double) {
    Word word = vector_word(&machine->cpu.vectors[number], 0);
    if (is_double && !word_is_dynamic(&word))
        word = word_concrete(bits_of_float(get_number(&machine->cpu, number, true)));
    return word_settle(&machine->formula, &word);
}

bool function_apply(Machine *machine, uint64_t target) {
    Cpu *cpu = &machine->cpu;
    Word first = vector_word(&cpu->vectors[0], 0);
    Word second = vector_word(&cpu->vectors[1], 0);
    if (machine->mode == MODE_PROBE || (!word_is_dynamic(&first) && !word_is_dynamic(&second)))
        return false;
    Block *block = translate_block(machine, target);
    for (int is_double = 0; !block->is_probed; is_double++) {
        block->function = identify(machine, block, is_double);
        block->takes_doubles = is_double;
        block->is_probed = is_double || block->function != EXPR_WORD;
    }
    ExprOp op = block->function;
    if (op == EXPR_WORD)
        return false;
    bool is_double = block->takes_doubles;
    bool is_binary = op == EXPR_POW || op == EXPR_MAX || op == EXPR_MIN;
    Tag tag = algebra_apply(&machine->formula, op, argument_tag(machine, 0, is_double),
                            is_binary ? argument_tag(machine, 1, is_double) : TAG_ZERO);
    float result =
        algebra_evaluate(op, get_number(cpu, 0, is_double), get_number(cpu, 1, is_double));
    cpu_clear_vectors(cpu);
    set_argument(cpu, 0, result, is_double);
    for (int lane = 0; lane <= is_double; lane++)
        cpu->vectors[0].halves[0].words[PLANE_TAG][lane] = tag;
    return true;
}
