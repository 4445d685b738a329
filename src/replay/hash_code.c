// Makes the code of the hashing replays from that of the passes, by putting arithmetic modulo 2^32
// in the place of each operation.
//
// A sum adds keys, and a product with a weight multiplies them, so that a layer's sum gets its
// digest. Any other operation adds its operands with factors of its own. A result is then linear in
// its operands' keys, with coefficients that depend on its formula. With uniform keys,
// those operations also scramble their results, which shows how the operands are grouped. The code
// that gives sizes only adds and multiplies floats.
#include "replay/hashing.h"
#include "replay/recoder.h"

enum { MAX_SITE_STEPS = 12, SITE_ROOM = 256, ALL_BUT_FIRST_LANE = 0xe };
enum { FIRST_SPARE = 2 }; // arithmetic.c borrows the registers below

// Rows of the context's `hash_constants`.
enum {
    ONE,
    ONE_FLOAT,
    NEUTRAL,
    SUBTRAHEND,
    INVERSE,
    FIRST_OPERAND,
    CROSS_TERM,
    SHUFFLE,
    FIRST_OPERATION
};

// The value so far, combined with an operand.
typedef struct {
    VectorOpcode opcode;
    Rm operand;
} HashStep;

typedef struct {
    Rm start;
    int count;
    HashStep steps[MAX_SITE_STEPS];
} Plan;

static Rm constant(size_t row) {
    return in_context(offsetof(Context, hash_constants) + row * sizeof(uint32_t[VECTOR_LANES]));
}

static void then(Plan *plan, VectorOpcode opcode, Rm operand) {
    plan->steps[plan->count++] = (HashStep){opcode, operand};
}

static bool is_constant_row(Rm rm) {
    return rm.where == IN_CONTEXT && rm.displacement >= constant(0).displacement &&
           rm.displacement < constant(HASH_CONSTANTS).displacement;
}

static uint32_t constant_in(const Formula *formula, size_t row, uint32_t lane, bool scrambles) {
    switch (row) {
    case ONE: return 1;
    case ONE_FLOAT: return bits_of_float(1);
    case NEUTRAL: return KEY_OF_NEUTRAL;
    case INVERSE: return inverse_of_odd(constant_in(formula, SUBTRAHEND, lane, scrambles));
    case CROSS_TERM: return scrambles ? 2 : 0;
    case SHUFFLE: return (scrambles ? 0x01000302U : 0x03020100U) + lane % 4 * 0x04040404U;
    default: return hashing_draw(formula, DRAW_OPERATION, row);
    }
}

void hash_code_set_constants(const Formula *formula, const Hashing *hashing, Context *context) {
    for (size_t row = 0; row < HASH_CONSTANTS; row++)
        for (uint32_t lane = 0; lane < VECTOR_LANES; lane++)
            context->hash_constants[row][lane] =
                constant_in(formula, row, lane, hashing->is_uniform);
}

typedef struct {
    const Recoder *recoder;
    const Hashing *hashing;
    Code *code;
    size_t identity_count;
    uint32_t identities[HASH_CONSTANTS - FIRST_OPERATION];
    bool has_too_many;
} Writer;

static Rm factor_of(Writer *writer, uint32_t identity) {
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

// The trace may have noted any bits, such as those of two tags.
static bool is_constant(const Formula *formula, Tag tag) {
    return tag / TAG_BLOCK < formula->constants.count &&
           (!formula->constants.items[tag / TAG_BLOCK].expressions ||
            tag < formula->next_expression);
}

// Whether it is a weight, padding, or the 1 by which a matrix product scales its blocks. A wrong
// guess here can only make the check fail.
static bool is_linear_factor(const Formula *formula, const Hashing *hashing, Tag tag) {
    if (tag == TAG_ZERO || (!tag_is_dynamic(tag) && !is_constant(formula, tag)))
        return tag == TAG_ZERO;
    uint64_t ordinal = ordinal_of(formula, tag);
    return ordinals_hold(hashing->weights, ordinal) ||
           (!tag_is_dynamic(tag) && formula_bits(formula, tag) == bits_of_float(1) &&
            hashing_role_of(hashing, ordinal) < 0);
}

static bool is_linear_product(const Recoder *recoder, const Hashing *hashing, size_t site) {
    const Tag *tags = recoder->context->site_operands[site];
    return is_linear_factor(recoder->formula, hashing, tags[0]) ||
           is_linear_factor(recoder->formula, hashing, tags[1]);
}

static void close_operation(Plan *plan, Rm factor) {
    then(plan, VPMULLD, factor);
    then(plan, VPADDD, factor);
    then(plan, VPSHUFB, constant(SHUFFLE));
}

static Plan plan_pair(VectorOpcode opcode, Rm a, Rm b) {
    bool swaps = b.where == IN_WINDOW;
    Plan plan = {.start = swaps ? b : a};
    then(&plan, opcode, swaps ? a : b);
    return plan;
}

// 0 for what the nest has only moved, 1 for a sum, and 2 for any other result.
static int kind_of_operand(Tag tag) {
    return tag < FIRST_MARKER ? 0 : tag & MARKS_SUM ? 1 : 2;
}

// Compilers put the operands in either order. So their kinds say which counts as the first, and
// (x + b) * s differs from x * (b + s).
static Plan plan_commutative(Rm a, Rm b, const Tag operands[2], Rm factor) {
    int order = kind_of_operand(operands[0]) - kind_of_operand(operands[1]);
    Rm first = order > 0 ? a : b;
    Rm second = order > 0 ? b : a;
    Plan plan = {.start = second};
    then(&plan, VPMULLD, constant(CROSS_TERM));
    then(&plan, VPADDD, constant(order == 0 ? ONE : FIRST_OPERAND));
    then(&plan, VPMULLD, first);
    then(&plan, VPADDD, second);
    close_operation(&plan, factor);
    return plan;
}

// A subtrahend has a factor other than -1, since (d + 1) - d is not 1 in floats.
static Plan plan_sum_or_product(Writer *writer, size_t site) {
    enum { PRODUCT_IDENTITY = 0 };
    const Arithmetic *arithmetic = &writer->recoder->sites.items[site].arithmetic;
    const Operator *how = &arithmetic->how;
    const Rm *sources = arithmetic->sources;
    Plan plan = {.start = sources[0]};
    if (how->multiplies)
        plan = is_linear_product(writer->recoder, writer->hashing, site)
                   ? plan_pair(VPMULLD, sources[0], sources[1])
                   : plan_commutative(sources[0], sources[1],
                                      writer->recoder->context->site_operands[site],
                                      factor_of(writer, PRODUCT_IDENTITY));
    if (arithmetic->effect == MULTIPLIES)
        return plan;
    Rm addend = sources[arithmetic->source_count - 1];
    if (how->negates[0])
        then(&plan, VPMULLD, constant(SUBTRAHEND));
    // a + k * b is worked out as k * (a / k + b).
    if (how->negates[1])
        then(&plan, VPMULLD, constant(INVERSE));
    if (plan.count == 0)
        plan = plan_pair(VPADDD, sources[0], addend);
    else
        then(&plan, VPADDD, addend);
    if (how->negates[1])
        then(&plan, VPMULLD, constant(SUBTRAHEND));
    // In a pool it is the maximum that adds keys.
    if (writer->hashing->pool)
        close_operation(&plan, constant(FIRST_OPERAND));
    return plan;
}

static Plan plan_size(const Writer *writer, size_t site) {
    const Arithmetic *arithmetic = &writer->recoder->sites.items[site].arithmetic;
    const Rm *sources = arithmetic->sources;
    bool multiplies =
        arithmetic->how.multiplies && is_linear_product(writer->recoder, writer->hashing, site);
    if (arithmetic->source_count == 1) {
        Plan plan = {.start = sources[0]};
        then(&plan, VPMAXUD, constant(ONE_FLOAT));
        return plan;
    }
    Plan plan = plan_pair(multiplies ? VMULPS : VADDPS, sources[0], sources[1]);
    if (arithmetic->source_count == 3)
        then(&plan, VADDPS, sources[2]);
    return plan;
}

static Plan plan_site(Writer *writer, size_t site) {
    if (writer->hashing->gives_sizes)
        return plan_size(writer, site);
    const Arithmetic *arithmetic = &writer->recoder->sites.items[site].arithmetic;
    const Operator *how = &arithmetic->how;
    const Rm *sources = arithmetic->sources;
    if (arithmetic->effect != CHOOSES)
        return plan_sum_or_product(writer, site);
    if (how->op && how->op == writer->hashing->pool) {
        Plan plan = plan_pair(VPADDD, sources[0], sources[1]);
        then(&plan, VPSUBD, constant(NEUTRAL));
        return plan;
    }
    Rm factor = factor_of(writer, how->identity);
    if (how->commutes)
        return plan_commutative(sources[0], sources[1],
                                writer->recoder->context->site_operands[site], factor);
    Plan plan = {.start = sources[0]};
    for (int i = 1; i < arithmetic->source_count; i++) {
        then(&plan, VPMULLD, constant(FIRST_OPERAND));
        then(&plan, VPSHUFB, constant(SHUFFLE));
        then(&plan, VPADDD, sources[i]);
    }
    close_operation(&plan, factor);
    return plan;
}

// The steps work on whole vectors in the register `work`. An operand that is a single float in
// memory, or is in that register, waits in the context instead.
static void stage_operands(Code *code, const Arithmetic *arithmetic, int work, Plan *plan,
                           Rm *kept) {
    bool needs_work = rm_is_register(*kept, work);
    const Rm *single = NULL;
    for (int i = 0; i < plan->count; i++)
        if (arithmetic->is_scalar && plan->steps[i].operand.where != IN_REGISTER &&
            !is_constant_row(plan->steps[i].operand))
            single = &plan->steps[i].operand;
    bool loads_first = single || plan->start.where != IN_REGISTER;
    for (int i = loads_first ? 0 : 1; i < plan->count; i++)
        needs_work |= rm_is_register(plan->steps[i].operand, work);
    needs_work |= single && rm_is_register(plan->start, work);
    if (needs_work)
        encode_vector(code, VMOVUPS_STORE, arithmetic->is_wide, work, 0, CONTEXT(staged[0]));
    if (single) {
        encode_vector(code, VBROADCASTSS, false, work, 0, *single);
        encode_vector(code, VMOVUPS_STORE, false, work, 0, CONTEXT(staged[1]));
    }
    for (int i = 0; i < plan->count; i++) {
        Rm *operand = &plan->steps[i].operand;
        if (needs_work && rm_is_register(*operand, work))
            *operand = CONTEXT(staged[0]);
        else if (single && operand->where != IN_REGISTER && !is_constant_row(*operand))
            *operand = CONTEXT(staged[1]);
    }
    if (single && rm_is_register(plan->start, work))
        plan->start = CONTEXT(staged[0]);
    if (rm_is_register(*kept, work))
        *kept = CONTEXT(staged[0]);
}

static void write_site(Writer *writer, size_t site) {
    Code *code = writer->code;
    const Arithmetic *arithmetic = &writer->recoder->sites.items[site].arithmetic;
    bool is_wide = arithmetic->is_wide;
    unsigned spares = (uint16_t)~writer->recoder->used_vectors >> FIRST_SPARE << FIRST_SPARE;
    int work = spares ? __builtin_ctz(spares) : arithmetic->target;
    Plan plan = plan_site(writer, site);
    Rm kept = in_register(arithmetic->is_scalar ? arithmetic->kept : NO_REGISTER);
    stage_operands(code, arithmetic, work, &plan, &kept);
    int from = plan.start.where == IN_REGISTER ? plan.start.number : work;
    if (plan.start.where != IN_REGISTER)
        encode_vector(code, arithmetic->is_scalar ? VBROADCASTSS : VMOVUPS_LOAD, is_wide, work, 0,
                      plan.start);
    for (int i = 0; i < plan.count; i++, from = work) {
        bool is_last = i + 1 == plan.count && !arithmetic->is_scalar;
        encode_vector(code, plan.steps[i].opcode, is_wide, is_last ? arithmetic->target : work,
                      from, plan.steps[i].operand);
    }
    if (arithmetic->is_scalar) {
        encode_vector(code, VPBLENDD, false, arithmetic->target, work, kept);
        encode_bytes(code, &(uint8_t){ALL_BUT_FIRST_LANE}, 1);
    }
}

size_t hash_code_place(const Recoder *recoder, const Hashing *hashing, size_t place) {
    const ArithmeticSite *sites = recoder->sites.items;
    size_t before = 0;
    for (size_t high = place < CODE_BYTES / 2 ? recoder->sites.count : 0; before < high;) {
        size_t middle = (before + high) / 2;
        if (sites[middle].end <= place)
            before = middle + 1;
        else
            high = middle;
    }
    return before
               ? sites[before - 1].hash_ends[hashing->gives_sizes] + (place - sites[before - 1].end)
               : place;
}

bool hash_code_write(Recoder *recoder, const Hashing *hashing, uint8_t *bytes) {
    const Code *passes = &recoder->codes[PASS_CODE];
    Code code = {bytes, 0};
    Writer writer = {.recoder = recoder, .hashing = hashing, .code = &code};
    size_t copied = 0;
    for (size_t i = 0; i < recoder->sites.count; i++) {
        ArithmeticSite *site = &recoder->sites.items[i];
        if (code.length + (passes->length - copied) + SITE_ROOM > CODE_BYTES / 2)
            return false;
        encode_bytes(&code, passes->bytes + copied, site->begin - copied);
        write_site(&writer, i);
        copied = site->end;
        site->hash_ends[hashing->gives_sizes] = code.length;
    }
    encode_bytes(&code, passes->bytes + copied, passes->length - copied);
    memcpy(bytes + CODE_BYTES / 2, passes->bytes + CODE_BYTES / 2,
           recoder->exits.count * EXIT_BYTES);
    for (size_t i = 0; i < recoder->exits.count; i++) {
        size_t jump = recoder->exits.items[i].sites[PASS_CODE];
        if (jump)
            encode_aim(&code, hash_code_place(recoder, hashing, jump),
                       hash_code_place(recoder, hashing, encode_target(passes, jump)));
    }
    return !writer.has_too_many;
}
