// What integer instructions make of functions of an id. They run after the instruction's own rule,
// and replace its opaque results.
#include "shadow/generic.h"

typedef enum {
    ID_ADD,
    ID_SUBTRACT,
    ID_AND,
    ID_OR,
    ID_XOR,
    ID_AND_NOT,
    ID_MULTIPLY,
    ID_MULTIPLY_HALVES,
    ID_SHIFT_LEFT,
    ID_SHIFT_RIGHT,
    ID_MAXIMUM,
    ID_MINIMUM,
    ID_GREATER,
    ID_EQUAL,
    ID_DIVIDE,
    // These have one source.
    ID_EXTEND,
    ID_SIGN,
    ID_NOT,
    ID_NEGATE,
    ID_INCREMENT,
    ID_DECREMENT,
} IdOperation;

struct IdRule {
    const char *name;
    IdOperation operation;
    uint8_t lane_size; // 0 for a scalar instruction
    bool is_unsigned;
};

static const IdRule RULES[] = {
    {"add", ID_ADD, 0, false},
    {"sub", ID_SUBTRACT, 0, false},
    {"cmp", ID_SUBTRACT, 0, false},
    {"and", ID_AND, 0, false},
    {"test", ID_AND, 0, false},
    {"or", ID_OR, 0, false},
    {"xor", ID_XOR, 0, false},
    {"andn", ID_AND_NOT, 0, false},
    {"imul", ID_MULTIPLY, 0, false},
    {"mul", ID_MULTIPLY, 0, true},
    {"mulx", ID_MULTIPLY, 0, true},
    {"div", ID_DIVIDE, 0, true},
    {"idiv", ID_DIVIDE, 0, false},
    {"shl", ID_SHIFT_LEFT, 0, false},
    {"shlx", ID_SHIFT_LEFT, 0, false},
    {"shr", ID_SHIFT_RIGHT, 0, true},
    {"shrx", ID_SHIFT_RIGHT, 0, true},
    {"sar", ID_SHIFT_RIGHT, 0, false},
    {"sarx", ID_SHIFT_RIGHT, 0, false},
    {"movsxd", ID_EXTEND, 0, false},
    {"movsx", ID_EXTEND, 0, false},
    {"movzx", ID_EXTEND, 0, true},
    {"cdqe", ID_EXTEND, 0, false},
    {"cdq", ID_SIGN, 0, false},
    {"cqo", ID_SIGN, 0, false},
    {"not", ID_NOT, 0, false},
    {"neg", ID_NEGATE, 0, false},
    {"inc", ID_INCREMENT, 0, false},
    {"dec", ID_DECREMENT, 0, false},
    {"paddd", ID_ADD, 4, false},
    {"paddq", ID_ADD, 8, false},
    {"psubd", ID_SUBTRACT, 4, false},
    {"psubq", ID_SUBTRACT, 8, false},
    {"pand", ID_AND, 4, false},
    {"andps", ID_AND, 4, false},
    {"por", ID_OR, 4, false},
    {"orps", ID_OR, 4, false},
    {"pxor", ID_XOR, 4, false},
    {"xorps", ID_XOR, 4, false},
    {"pandn", ID_AND_NOT, 4, false},
    {"andnps", ID_AND_NOT, 4, false},
    {"pmulld", ID_MULTIPLY, 4, false},
    {"pmuldq", ID_MULTIPLY_HALVES, 8, false},
    {"pmuludq", ID_MULTIPLY_HALVES, 8, true},
    {"pslld", ID_SHIFT_LEFT, 4, false},
    {"psllq", ID_SHIFT_LEFT, 8, false},
    {"psrld", ID_SHIFT_RIGHT, 4, true},
    {"psrlq", ID_SHIFT_RIGHT, 8, true},
    {"psrad", ID_SHIFT_RIGHT, 4, false},
    {"pmaxsd", ID_MAXIMUM, 4, false},
    {"pmaxud", ID_MAXIMUM, 4, true},
    {"pminsd", ID_MINIMUM, 4, false},
    {"pminud", ID_MINIMUM, 4, true},
    {"pcmpgtd", ID_GREATER, 4, false},
    {"pcmpgtq", ID_GREATER, 8, false},
    {"pcmpeqd", ID_EQUAL, 4, false},
    {"pcmpeqq", ID_EQUAL, 8, false},
    {"pmovsxdq", ID_EXTEND, 8, false},
};

const IdRule *id_rules_choose(const Generic *generic, const Decoded *decoded) {
    for (int i = 0; i < decoded->info.operand_count; i++)
        if (decoded->operands[i].type == ZYDIS_OPERAND_TYPE_REGISTER &&
            decode_is_high_byte(decoded->operands[i].reg.value))
            return NULL;
    for (const IdRule *rule = RULES; rule < RULES + COUNT_OF(RULES); rule++) {
        bool shifts = rule->operation == ID_SHIFT_LEFT || rule->operation == ID_SHIFT_RIGHT;
        // A vector's count is not taken lane by lane.
        if (strcmp(rule->name, generic->name) == 0)
            return shifts && rule->lane_size && !generic->has_constant ? NULL : rule;
    }
    return NULL;
}

// Which operands play which part.
typedef struct {
    int left, right; // NO_OPERAND for the immediate, or for none
    int low, high;   // of the result
} Roles;

static Roles roles_of(const Generic *generic) {
    const IdRule *rule = generic->id_rule;
    int last = generic->visible_count - 1;
    if (rule->operation >= ID_EXTEND)
        return (Roles){generic->visible_count ? last : 1, NO_OPERAND, 0, NO_OPERAND};
    if (strcmp(rule->name, "mulx") == 0)
        return (Roles){2, 3, 1, 0};
    if (generic->has_constant)
        return (Roles){last, NO_OPERAND, 0, NO_OPERAND};
    return last == 0 ? (Roles){0, 1, 1, 2} : (Roles){last - 1, last, 0, NO_OPERAND};
}

static Piecewise shift(const IdRule *rule, Piecewise a, const Piecewise *count, int bits) {
    Wide places = count->pieces[0].offset & (rule->lane_size ? 0xff : bits == 64 ? 63 : 31);
    if (count->count != 1 || count->pieces[0].slope != 0 || !piecewise_is_total(count) ||
        places >= bits)
        a.count = 0;
    Wide factor = (Wide)1 << (places % bits);
    return rule->operation == ID_SHIFT_LEFT ? piecewise_multiply(a, piecewise_constant(factor))
                                            : piecewise_divide(a, factor);
}

// The result before it is cut to the register's width.
static Piecewise compute(const IdRule *rule, Piecewise a, Piecewise b, int bits) {
    Piecewise one = piecewise_constant(1);
    switch (rule->operation) {
    case ID_ADD: return piecewise_add(a, b);
    case ID_SUBTRACT: return piecewise_subtract(a, b);
    case ID_AND: return piecewise_and(a, b);
    case ID_OR: return piecewise_subtract(piecewise_add(a, b), piecewise_and(a, b));
    case ID_XOR:
        return piecewise_subtract(piecewise_add(a, b),
                                  piecewise_multiply(piecewise_and(a, b), piecewise_constant(2)));
    case ID_AND_NOT: return piecewise_subtract(b, piecewise_and(a, b));
    case ID_MULTIPLY:
    case ID_MULTIPLY_HALVES: return piecewise_multiply(a, b);
    case ID_SHIFT_LEFT:
    case ID_SHIFT_RIGHT: return shift(rule, a, &b, bits);
    case ID_MAXIMUM: return piecewise_select(piecewise_less(a, b), b, a);
    case ID_MINIMUM: return piecewise_select(piecewise_less(a, b), a, b);
    case ID_GREATER: return piecewise_less(b, a);
    case ID_EQUAL: return piecewise_equals(a, b);
    case ID_SIGN: return piecewise_divide(a, (Wide)1 << bits);
    case ID_NOT: return piecewise_subtract(piecewise_constant(-1), a);
    case ID_NEGATE: return piecewise_subtract(piecewise_constant(0), a);
    case ID_INCREMENT: return piecewise_add(a, one);
    case ID_DECREMENT: return piecewise_subtract(a, one);
    default: return a;
    }
}

static Piecewise with_flag(Piecewise flags, int flag, Piecewise is_set) {
    return piecewise_add(flags, piecewise_multiply(is_set, piecewise_constant(flag)));
}

static Piecewise flags_of(IdOperation operation, Piecewise a, Piecewise b, Piecewise exact,
                          int bits) {
    Piecewise zero = piecewise_constant(0);
    Piecewise result = piecewise_wrap(exact, bits, true);
    Piecewise flags = with_flag(zero, FLAG_ZERO, piecewise_equals(result, zero));
    flags = with_flag(flags, FLAG_SIGN, piecewise_less(result, zero));
    if (operation != ID_ADD && operation != ID_SUBTRACT)
        return flags;
    flags = with_flag(flags, FLAG_OVERFLOW,
                      piecewise_subtract(piecewise_constant(1), piecewise_equals(result, exact)));
    return with_flag(flags, FLAG_CARRY,
                     piecewise_less(piecewise_wrap(operation == ID_ADD ? result : a, bits, false),
                                    piecewise_wrap(b, bits, false)));
}

static void write_flags(Execution *execution, IdFunction flags, uint32_t site) {
    uint32_t actual = execution->flags & (STATUS_FLAGS & ~(FLAG_PARITY | FLAG_ADJUST));
    if (!ids_gives(execution->formula, &flags, actual, 4))
        return;
    execution->flags_origin = FLAGS_TABULATED;
    execution->flags_operands[0] = ids_integer(execution->formula, &flags, site);
    execution->flags_operands[1] = flags.id; // on which the parity depends
}

static IdFunction read_source(Execution *execution, int operand, int lane, size_t size) {
    const Generic *generic = execution->generic;
    const IdRule *rule = generic->id_rule;
    IdFunction source;
    if (operand == NO_OPERAND) {
        source = id_function_constant(generic->constant);
    } else {
        bool takes_half = rule->operation == ID_MULTIPLY_HALVES || rule->operation == ID_EXTEND;
        size = !rule->lane_size ? generic->operands[operand].size : takes_half ? 4 : size;
        source =
            ids_read(execution->formula,
                     &execution->in[operand][rule->operation == ID_EXTEND ? lane / 2 : lane], size);
    }
    source.values = piecewise_wrap(source.values, 8 * (int)size, !rule->is_unsigned);
    return source;
}

// Another rule may have given the result a meaning that suits floats too.
static bool is_wanted(const Execution *execution, int operand, int lane, size_t size) {
    const Operand *target = &execution->generic->operands[operand];
    for (size_t i = 0; target->writes && i < (size + 3) / 4; i++) {
        const Word *word = &execution->out[operand][lane + (int)i];
        if (word->count == 0 && formula_op(execution->formula, word->tag) == EXPR_OPAQUE)
            return true;
    }
    return false;
}

static void write_mask(Execution *execution, const IdFunction *test, int lane, size_t size,
                       uint32_t site) {
    Formula *formula = execution->formula;
    Word *words = &execution->out[0][lane];
    if (!ids_gives(formula, test, words->bits != 0, 4))
        return;
    Tag mask = algebra_mask(formula, (Condition){ids_test(formula, test, site), false});
    for (size_t i = 0; i < size / 4; i++)
        words[i].tag = mask;
}

// The rest of the register stays.
static void write_low_bytes(Execution *execution, IdFunction result, int operand, uint32_t site) {
    const Operand *target = &execution->generic->operands[operand];
    if (target->kind != OPERAND_GENERAL || execution->generic->id_rule->operation > ID_AND_NOT)
        return;
    int bits = 8 * target->size;
    IdFunction old = ids_read(execution->formula, execution->in[operand], 4);
    ids_unite(execution->formula, &result, &old);
    Piecewise rest = piecewise_subtract(old.values, piecewise_wrap(old.values, bits, false));
    result.values = piecewise_add(rest, piecewise_wrap(result.values, bits, false));
    ids_write(execution->formula, &result, 4, execution->out[operand], site);
}

static void refine_lane(Execution *execution, Roles roles, int lane, size_t size) {
    Formula *formula = execution->formula;
    const IdRule *rule = execution->generic->id_rule;
    bool sets_flags = rule->operation <= ID_AND_NOT && execution->generic->written_flags &&
                      execution->flags_origin == FLAGS_OPAQUE;
    bool sets_result = is_wanted(execution, roles.low, lane, size);
    if (!sets_flags && !sets_result)
        return;
    IdFunction a = read_source(execution, roles.left, lane, size);
    if (!id_function_is_known(&a))
        return;
    IdFunction b = read_source(execution, roles.right, lane, size);
    ids_unite(formula, &a, &b);
    if (!a.id || !id_function_is_known(&b))
        return;
    uint32_t site = machine_site(execution->machine, execution->machine->current);
    int bits = 8 * (int)size;
    IdFunction result = {a.id, a.is_wide, compute(rule, a.values, b.values, bits)};
    if (rule->operation == ID_GREATER || rule->operation == ID_EQUAL)
        write_mask(execution, &result, lane, size, site);
    else if (sets_result && size < 4)
        write_low_bytes(execution, result, roles.low, site);
    else if (sets_result)
        ids_write(formula, &result, size, &execution->out[roles.low][lane], site);
    if (sets_flags)
        write_flags(
            execution,
            (IdFunction){a.id, a.is_wide,
                         flags_of(rule->operation, a.values, b.values, result.values, bits)},
            site);
    if (roles.high != NO_OPERAND && size >= 4) {
        result.values = bits == 64 && rule->is_unsigned
                            ? piecewise_multiply_high(a.values, b.values)
                            : piecewise_divide(result.values, (Wide)1 << bits);
        ids_write(formula, &result, size, execution->out[roles.high], site);
        // A register that is named for both halves gets the high one.
        if (execution->generic->operands[roles.low].number ==
            execution->generic->operands[roles.high].number)
            memcpy(execution->out[roles.low], execution->out[roles.high], 2 * sizeof(Word));
    }
}

// The operands are the divisor, and the halves of the dividend, which get quotient and remainder.
static void refine_division(Execution *execution) {
    enum { DIVISOR, LOW, HIGH };
    const Generic *generic = execution->generic;
    size_t size = generic->operands[DIVISOR].size;
    if (size < 4 || generic->operand_count <= HIGH || !is_wanted(execution, LOW, 0, size))
        return;
    IdFunction divisor = read_source(execution, DIVISOR, 0, size);
    IdFunction low = read_source(execution, LOW, 0, size);
    IdFunction high = read_source(execution, HIGH, 0, size);
    ids_unite(execution->formula, &low, &high);
    Piecewise zero = piecewise_constant(0);
    Piecewise is_negative = piecewise_less(low.values, zero);
    Piecewise extension = piecewise_subtract(zero, is_negative);
    if (divisor.id || !id_function_is_known(&divisor) || divisor.values.pieces[0].offset <= 0 ||
        !id_function_is_known(&low) || !piecewise_equal(&high.values, &extension))
        return;
    Wide by = divisor.values.pieces[0].offset;
    // The processor rounds towards zero.
    Piecewise raised =
        piecewise_add(low.values, piecewise_multiply(is_negative, piecewise_constant(by - 1)));
    Piecewise quotient = piecewise_divide(raised, by);
    high.values =
        piecewise_subtract(low.values, piecewise_multiply(quotient, piecewise_constant(by)));
    low.values = quotient;
    uint32_t site = machine_site(execution->machine, execution->machine->current);
    ids_write(execution->formula, &low, size, execution->out[LOW], site);
    ids_write(execution->formula, &high, size, execution->out[HIGH], site);
}

void id_rules_refine(Execution *execution) {
    const Generic *generic = execution->generic;
    if (generic->id_rule->operation == ID_DIVIDE) {
        refine_division(execution);
        return;
    }
    Roles roles = roles_of(generic);
    size_t whole = generic->operands[roles.low].size;
    size_t size = generic->id_rule->lane_size ? generic->id_rule->lane_size : whole;
    for (size_t done = 0; done < whole; done += size)
        refine_lane(execution, roles, (int)done / 4, size);
    // A 64-bit comparison may be put together from three of 32 bits.
    uint32_t site = machine_site(execution->machine, execution->machine->current);
    for (size_t lane = 0; generic->operands[0].writes && lane < whole / 4; lane++) {
        Word *word = &execution->out[0][lane];
        word->tag = word->count ? word->tag : ids_join_tests(execution->formula, word->tag, site);
    }
}
