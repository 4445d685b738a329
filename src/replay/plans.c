// What stands in for each operation of a nest in the passes: the maximum of its keys, or for the
// hashing passes arithmetic modulo 2^32.
//
// A sum adds keys, and a product with a weight multiplies them, so that a layer's sum gets its
// digest. Any other operation adds its operands with factors of its own. A result is then linear in
// its operands' keys, with coefficients that depend on its formula. With uniform keys,
// those operations also scramble their results, which shows how the operands are grouped. The code
// that gives sizes only adds and multiplies floats.
#include "replay/hashing.h"
#include "replay/tracer.h"

// Rows of the context's `plan_constants`.
enum {
    ONE,
    ONE_FLOAT,
    NEUTRAL,
    SUBTRAHEND,
    INVERSE,
    FIRST_OPERAND,
    CROSS_TERM,
    NAN_TEST,
    SHUFFLE,
    FIRST_OPERATION
};

static Location constant(size_t row) {
    return CONTEXT(plan_constants[row]);
}

static void then(Plan *plan, PlanOp op, Location operand) {
    plan->steps[plan->count++] = (struct PlanStep){op, operand};
}

static uint32_t constant_in(const Formula *formula, size_t row, uint32_t lane, bool scrambles) {
    switch (row) {
    case ONE: return 1;
    case ONE_FLOAT: return bits_of_float(1);
    case NEUTRAL: return KEY_OF_NEUTRAL;
    case INVERSE: return inverse_of_odd(constant_in(formula, SUBTRAHEND, lane, scrambles));
    case CROSS_TERM: return scrambles ? 2 : 0;
    case SHUFFLE: return (scrambles ? 0x01000302U : 0x03020100U) + lane % 4 * 0x04040404U;
    default: return hashing_random(formula, RANDOM_OPERATION, row);
    }
}

void plans_set_constants(const Formula *formula, const Hashing *hashing, Context *context) {
    for (size_t row = 0; row < PLAN_CONSTANTS; row++)
        for (uint32_t lane = 0; lane < REGISTER_LANES; lane++)
            context->plan_constants[row][lane] =
                constant_in(formula, row, lane, hashing->is_uniform);
}

typedef struct {
    const Formula *formula;
    const Hashing *hashing;
    const Arithmetic *arithmetic;
    const Tag *operands; // that the trace has noted for it
    size_t identity_count;
    uint32_t identities[PLAN_CONSTANTS - FIRST_OPERATION];
    bool has_too_many;
} Writer;

static Location factor_of(Writer *writer, uint32_t identity) {
    size_t number = 0;
    while (number < writer->identity_count && writer->identities[number] != identity)
        number++;
    if (number == COUNT_OF(writer->identities)) {
        writer->has_too_many = true;
        return constant(FIRST_OPERATION);
    }
    writer->identities[number] = identity;
    writer->identity_count += number == writer->identity_count;
    return constant(FIRST_OPERATION + number);
}

// Whether it is a weight, padding, or the 1 by which a matrix product scales its blocks. A wrong
// guess here can only make the check fail.
static bool is_linear_factor(const Formula *formula, const Hashing *hashing, Tag tag) {
    if (tag == TAG_ZERO || (!tag_is_dynamic(tag) && !is_real_constant(formula, tag)))
        return tag == TAG_ZERO;
    uint64_t ordinal = ordinal_of(formula, tag);
    return ordinals_hold(hashing->weights, ordinal) ||
           (!tag_is_dynamic(tag) && formula_bits(formula, tag) == bits_of_float(1) &&
            hashing_role_of(hashing, ordinal) < 0);
}

static bool is_linear_product(const Writer *writer) {
    return is_linear_factor(writer->formula, writer->hashing, writer->operands[0]) ||
           is_linear_factor(writer->formula, writer->hashing, writer->operands[1]);
}

static void close_operation(Plan *plan, Location factor) {
    then(plan, PLAN_MULTIPLY, factor);
    then(plan, PLAN_ADD, factor);
    then(plan, PLAN_SHUFFLE_BYTES, constant(SHUFFLE));
}

static Plan plan_pair(PlanOp op, Location a, Location b) {
    bool swaps = b.where == IN_WINDOW;
    Plan plan = {.start = swaps ? b : a};
    then(&plan, op, swaps ? a : b);
    return plan;
}

// 0 for what the nest has only moved, 1 for a sum, and 2 for any other result.
static int kind_of_operand(Tag tag) {
    return tag < FIRST_MARKER ? 0 : tag & MARKS_SUM ? 1 : 2;
}

// Compilers put the operands in either order. So their kinds say which counts as the first, and
// (x + b) * s differs from x * (b + s).
static Plan plan_commutative(const Writer *writer, Location factor) {
    int order = kind_of_operand(writer->operands[0]) - kind_of_operand(writer->operands[1]);
    Location first = writer->arithmetic->sources[order <= 0];
    Location second = writer->arithmetic->sources[order > 0];
    Plan plan = {.start = second};
    then(&plan, PLAN_MULTIPLY, constant(CROSS_TERM));
    then(&plan, PLAN_ADD, constant(order == 0 ? ONE : FIRST_OPERAND));
    then(&plan, PLAN_MULTIPLY, first);
    then(&plan, PLAN_ADD, second);
    close_operation(&plan, factor);
    return plan;
}

// A subtrahend has a factor other than -1, since (d + 1) - d is not 1 in floats.
static Plan plan_sum_or_product(Writer *writer) {
    enum { PRODUCT_IDENTITY = 0 };
    const Arithmetic *arithmetic = writer->arithmetic;
    const Location *sources = arithmetic->sources;
    Plan plan = {.start = sources[0]};
    if (arithmetic->multiplies)
        plan = is_linear_product(writer)
                   ? plan_pair(PLAN_MULTIPLY, sources[0], sources[1])
                   : plan_commutative(writer, factor_of(writer, PRODUCT_IDENTITY));
    if (arithmetic->kind == MULTIPLIES)
        return plan;
    Location addend = sources[arithmetic->source_count - 1];
    if (arithmetic->negates[0])
        then(&plan, PLAN_MULTIPLY, constant(SUBTRAHEND));
    // a + k * b is worked out as k * (a / k + b).
    if (arithmetic->negates[1])
        then(&plan, PLAN_MULTIPLY, constant(INVERSE));
    if (plan.count == 0)
        plan = plan_pair(PLAN_ADD, sources[0], addend);
    else
        then(&plan, PLAN_ADD, addend);
    if (arithmetic->negates[1])
        then(&plan, PLAN_MULTIPLY, constant(SUBTRAHEND));
    // In a pool it is the maximum that adds keys.
    if (writer->hashing->pool)
        close_operation(&plan, constant(FIRST_OPERAND));
    return plan;
}

static Plan plan_size(const Writer *writer) {
    const Arithmetic *arithmetic = writer->arithmetic;
    const Location *sources = arithmetic->sources;
    bool multiplies = arithmetic->multiplies && is_linear_product(writer);
    if (arithmetic->source_count == 1) {
        Plan plan = {.start = sources[0]};
        then(&plan, PLAN_MAX, constant(ONE_FLOAT));
        return plan;
    }
    Plan plan =
        plan_pair(multiplies ? PLAN_MULTIPLY_FLOATS : PLAN_ADD_FLOATS, sources[0], sources[1]);
    if (arithmetic->source_count == 3)
        then(&plan, PLAN_ADD_FLOATS, sources[2]);
    return plan;
}

// It begins with the source that the result can take the place of.
static Plan plan_maximum(const Arithmetic *arithmetic) {
    int first = 0;
    for (int i = 1; i < arithmetic->source_count; i++)
        if (is_in_register(arithmetic->sources[i],
                           arithmetic->lanes == 1 ? arithmetic->kept : arithmetic->result))
            first = i;
    Plan plan = {.start = arithmetic->sources[first]};
    for (int i = 0; i < arithmetic->source_count; i++)
        if (i != first)
            then(&plan, PLAN_MAX, arithmetic->sources[i]);
    return plan;
}

// C's fmaxf is `isnan(a) ? b : max(a, b)`, and a compiler leaves out the test wherever it can. So
// that both forms get one key, the test keeps a's key, and a pool's blend adds a multiple of
// a + b - max(a, b) to the maximum. That is zero here, and no more than by chance in another blend.
static Plan plan_nan_guard(Writer *writer) {
    const Location *sources = writer->arithmetic->sources;
    Plan plan = {.start = sources[writer->arithmetic->source_count - 1]};
    if (writer->arithmetic->kind == TESTS_NAN) {
        then(&plan, PLAN_MULTIPLY, constant(SUBTRAHEND));
        then(&plan, PLAN_ADD, constant(NAN_TEST));
        return plan;
    }
    then(&plan, PLAN_SUBTRACT, constant(NAN_TEST));
    then(&plan, PLAN_MULTIPLY, constant(INVERSE));
    then(&plan, PLAN_ADD, sources[1]);
    then(&plan, PLAN_SUBTRACT, constant(NEUTRAL));
    then(&plan, PLAN_SUBTRACT, sources[0]);
    then(&plan, PLAN_MULTIPLY, factor_of(writer, writer->arithmetic->identity));
    then(&plan, PLAN_SHUFFLE_BYTES, constant(SHUFFLE));
    then(&plan, PLAN_ADD, sources[0]);
    return plan;
}

static Plan plan_hash(Writer *writer) {
    const Arithmetic *arithmetic = writer->arithmetic;
    const Location *sources = arithmetic->sources;
    if (arithmetic->kind == ADDS || arithmetic->kind == MULTIPLIES)
        return plan_sum_or_product(writer);
    ExprOp pool = writer->hashing->pool;
    if (arithmetic->kind == TESTS_NAN || (arithmetic->kind == BLENDS && pool))
        return plan_nan_guard(writer);
    if (pool && arithmetic->kind == (pool == EXPR_MAX ? TAKES_MAXIMUM : TAKES_MINIMUM)) {
        Plan plan = plan_pair(PLAN_ADD, sources[0], sources[1]);
        then(&plan, PLAN_SUBTRACT, constant(NEUTRAL));
        return plan;
    }
    Location factor = factor_of(writer, arithmetic->identity);
    if (arithmetic->commutes)
        return plan_commutative(writer, factor);
    Plan plan = {.start = sources[0]};
    for (int i = 1; i < arithmetic->source_count; i++) {
        then(&plan, PLAN_MULTIPLY, constant(FIRST_OPERAND));
        then(&plan, PLAN_SHUFFLE_BYTES, constant(SHUFFLE));
        then(&plan, PLAN_ADD, sources[i]);
    }
    close_operation(&plan, factor);
    return plan;
}

size_t plans_place(const Translator *translator, const PlannedCode *code, size_t place) {
    const Arithmetic *sites = translator->sites.items;
    size_t before = 0;
    for (size_t high = place < CODE_BYTES / 2 ? translator->sites.count : 0; before < high;) {
        size_t middle = (before + high) / 2;
        if (sites[middle].end <= place)
            before = middle + 1;
        else
            high = middle;
    }
    return before ? code->site_ends.items[before - 1] + (place - sites[before - 1].end) : place;
}

bool plans_write(const Translator *translator, const Hashing *hashing, size_t trap,
                 PlannedCode *code) {
    const Code *trace = &translator->code.draft;
    Code copy = {.bytes = code->runnable.draft.bytes};
    Writer writer = {.formula = translator->formula, .hashing = hashing};
    size_t copied = code->site_ends.count = 0;
    for (size_t i = 0; i < translator->sites.count; i++) {
        const Arithmetic *site = writer.arithmetic = &translator->sites.items[i];
        writer.operands = translator->context->site_operands[site->number];
        if (copy.length + (trace->length - copied) + CODE_ROOM > CODE_BYTES / 2)
            return false;
        code_append(&copy, trace->bytes + copied, site->begin - copied);
        if (site->source_count > 0) {
            Plan plan = !hashing               ? plan_maximum(site)
                        : hashing->gives_sizes ? plan_size(&writer)
                                               : plan_hash(&writer);
            emit_plan(&copy, site, plan, translator->used.vectors, translator->used.vector_bytes);
        }
        copied = site->end;
        if (!list_push(&code->site_ends, copy.length))
            return false;
    }
    code_append(&copy, trace->bytes + copied, trace->length - copied);
    FOR_EACH (const Exit *, exit, &translator->exits)
        if (exit->jump && exit->kind != EXIT_TO_WAIT)
            aim_jump(&copy, plans_place(translator, code, exit->jump),
                     plans_place(translator, code, jump_target(trace, exit->jump)));
    if (trap != SIZE_MAX)
        emit_trap(&(Code){copy.bytes, .length = plans_place(translator, code, trap)});
    return !copy.has_failed && !writer.has_too_many &&
           runnable_publish(&code->runnable, 0, copy.length, translator->exits.count);
}
