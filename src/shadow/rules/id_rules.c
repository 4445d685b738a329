// What integer instructions make of functions of an id. They run after the instruction's own rule,
// and replace its opaque results.
#include "expr/bit_formulas.h"
#include "expr/ids.h"
#include "shadow/rules/generic.h"

// Those that only set the flags count as the operation that they try.
static EffectOp operation_of(const Effect *effect) {
    return effect->op == EFFECT_COMPARE_FLAGS ? EFFECT_SUBTRACT
           : effect->op == EFFECT_TEST_FLAGS  ? EFFECT_AND
                                              : effect->op;
}

// For these the low bytes of the result, and the flags, follow from the low bytes of the sources.
static bool is_simple(const Effect *effect) {
    EffectOp op = operation_of(effect);
    return op == EFFECT_ADD || op == EFFECT_SUBTRACT || (op >= EFFECT_AND && op <= EFFECT_XOR);
}

static bool is_unsigned(const Effect *effect) {
    return !is_simple(effect) && TYPE_INFO[effect->source_type].kind == NUMBER_UNSIGNED;
}

bool id_rules_apply_to(const Effect *effect) {
    if (uses_high_byte(effect) || effect->flags_read || effect->is_pairwise)
        return false;
    if (effect_is_bitwise(effect))
        return true;
    bool is_vector = effect->vector_size > 0;
    if (!type_is_integer(effect->type) || !type_is_integer(effect->source_type) ||
        (is_vector && type_size(effect->source_type) < 4))
        return false;
    switch (effect->op) {
    case EFFECT_ADD:
    case EFFECT_SUBTRACT:
    case EFFECT_MULTIPLY:
    case EFFECT_MINIMUM:
    case EFFECT_MAXIMUM:
    case EFFECT_NEGATE:
    case EFFECT_SPREAD_SIGN:
    case EFFECT_COMPARE:
    case EFFECT_COMPARE_FLAGS: return true;
    case EFFECT_CONVERT:
        return !effect_moves_words(effect) &&
               type_size(effect->type) >= type_size(effect->source_type);
    case EFFECT_TEST_FLAGS: return !is_vector;
    case EFFECT_SHIFT_LEFT:
    case EFFECT_SHIFT_RIGHT: return !is_vector || effect->has_immediate;
    default: return false;
    }
}

static Piecewise shift(const Effect *effect, Piecewise a, const Piecewise *count, int bits) {
    Wide places = count->pieces[0].offset & (effect->vector_size ? 0xff : bits == 64 ? 63 : 31);
    if (count->count != 1 || count->pieces[0].slope != 0 || !piecewise_is_total(count) ||
        places >= bits)
        a.count = 0;
    Wide factor = (Wide)1 << (places % bits);
    return effect->op == EFFECT_SHIFT_LEFT ? piecewise_multiply(a, piecewise_constant(factor))
                                           : piecewise_divide(a, factor);
}

// The result before it is cut to the register's width.
static Piecewise compute(const Effect *effect, Piecewise a, Piecewise b, int bits) {
    switch (operation_of(effect)) {
    case EFFECT_ADD: return piecewise_add(a, b);
    case EFFECT_SUBTRACT: return piecewise_subtract(a, b);
    case EFFECT_AND: return piecewise_and(a, b);
    case EFFECT_OR: return piecewise_subtract(piecewise_add(a, b), piecewise_and(a, b));
    case EFFECT_XOR:
        return piecewise_subtract(piecewise_add(a, b),
                                  piecewise_multiply(piecewise_and(a, b), piecewise_constant(2)));
    case EFFECT_AND_NOT: return piecewise_subtract(b, piecewise_and(a, b));
    case EFFECT_MULTIPLY: return piecewise_multiply(a, b);
    case EFFECT_SHIFT_LEFT:
    case EFFECT_SHIFT_RIGHT: return shift(effect, a, &b, bits);
    case EFFECT_MAXIMUM: return piecewise_select(piecewise_less(a, b), b, a);
    case EFFECT_MINIMUM: return piecewise_select(piecewise_less(a, b), a, b);
    case EFFECT_COMPARE:
        return effect->relation == WHEN_EQUAL ? piecewise_equals(a, b) : piecewise_less(b, a);
    case EFFECT_SPREAD_SIGN: return piecewise_divide(a, (Wide)1 << bits);
    case EFFECT_NOT: return piecewise_subtract(piecewise_constant(-1), a);
    case EFFECT_NEGATE: return piecewise_subtract(piecewise_constant(0), a);
    default: return a;
    }
}

static Piecewise with_flag(Piecewise flags, int flag, Piecewise is_set) {
    return piecewise_add(flags, piecewise_multiply(is_set, piecewise_constant(flag)));
}

static Piecewise flags_of(EffectOp operation, Piecewise a, Piecewise b, Piecewise exact, int bits) {
    Piecewise zero = piecewise_constant(0);
    Piecewise result = piecewise_wrap(exact, bits, true);
    Piecewise flags = with_flag(zero, FLAG_ZERO, piecewise_equals(result, zero));
    flags = with_flag(flags, FLAG_SIGN, piecewise_less(result, zero));
    if (operation != EFFECT_ADD && operation != EFFECT_SUBTRACT)
        return flags;
    flags = with_flag(flags, FLAG_OVERFLOW,
                      piecewise_subtract(piecewise_constant(1), piecewise_equals(result, exact)));
    return with_flag(
        flags, FLAG_CARRY,
        piecewise_less(piecewise_wrap(operation == EFFECT_ADD ? result : a, bits, false),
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

// A lane of source a or b; zero if there is none.
static IdFunction read_source(Execution *execution, int index, int lane, size_t size) {
    const Effect *effect = execution->effect;
    IdFunction source = id_function_constant(index < effect->source_count ? effect->immediate : 0);
    if (index < effect->source_count && effect_source(effect, index)->kind != OPERAND_IMMEDIATE) {
        size = !effect->vector_size        ? effect_source(effect, index)->size
               : effect_is_bitwise(effect) ? size
                                           : type_size(effect->source_type);
        int word = effect->op == EFFECT_CONVERT ? lane / 2 : lane;
        source = ids_read(execution->formula, &execution_source(execution, index)[word], size);
    }
    source.values = piecewise_wrap(source.values, 8 * (int)size, !is_unsigned(effect));
    return source;
}

// Another rule may have given the result a meaning that suits floats too.
static bool is_wanted(const Execution *execution, int operand, int lane, size_t size) {
    const EffectOperand *target = &execution->effect->operands[operand];
    for (size_t i = 0; target->writes && i < (size + 3) / 4; i++) {
        const Word *word = &execution->out[operand][lane + (int)i];
        if (word->count == 0 && op_is_unexplained(formula_op(execution->formula, word->tag)))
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
    const EffectOperand *target = &execution->effect->operands[operand];
    if (target->kind != OPERAND_GENERAL || !is_simple(execution->effect))
        return;
    int bits = 8 * target->size;
    IdFunction old = ids_read(execution->formula, execution->in[operand], 4);
    ids_unite(execution->formula, &result, &old);
    Piecewise rest = piecewise_subtract(old.values, piecewise_wrap(old.values, bits, false));
    result.values = piecewise_add(rest, piecewise_wrap(result.values, bits, false));
    ids_write(execution->formula, &result, 4, execution->out[operand], site);
}

static void refine_lane(Execution *execution, int low, int lane, size_t size) {
    Formula *formula = execution->formula;
    const Effect *effect = execution->effect;
    int8_t high = effect->second_target;
    bool sets_flags =
        is_simple(effect) && !effect->flags_kept && execution->flags_origin == FLAGS_OPAQUE;
    bool sets_result = is_wanted(execution, low, lane, size);
    if (!sets_flags && !sets_result)
        return;
    IdFunction a = read_source(execution, 0, lane, size);
    if (!id_function_is_known(&a))
        return;
    IdFunction b = read_source(execution, 1, lane, size);
    ids_unite(formula, &a, &b);
    if (!a.id || !id_function_is_known(&b))
        return;
    uint32_t site = execution_site(execution);
    int bits = 8 * (int)size;
    IdFunction result = {a.id, a.is_wide, compute(effect, a.values, b.values, bits)};
    if (effect->op == EFFECT_COMPARE)
        write_mask(execution, &result, lane, size, site);
    else if (sets_result && size < 4)
        write_low_bytes(execution, result, low, site);
    else if (sets_result)
        ids_write(formula, &result, size, &execution->out[low][lane], site);
    if (sets_flags)
        write_flags(
            execution,
            (IdFunction){a.id, a.is_wide,
                         flags_of(operation_of(effect), a.values, b.values, result.values, bits)},
            site);
    if (high != NO_OPERAND && size >= 4) {
        result.values = bits == 64 && is_unsigned(effect)
                            ? piecewise_multiply_high(a.values, b.values)
                            : piecewise_divide(result.values, (Wide)1 << bits);
        ids_write(formula, &result, size, execution->out[high], site);
        // A register that is named for both halves gets the high one.
        if (execution->effect->operands[low].number == execution->effect->operands[high].number)
            memcpy(execution->out[low], execution->out[high], 2 * sizeof(Word));
    }
}

void id_rules_refine(Execution *execution) {
    const Effect *effect = execution->effect;
    int low = effect->target == NO_OPERAND ? 0 : effect->target;
    size_t whole = effect->operands[low].size;
    size_t size = !effect->vector_size        ? whole
                  : effect_is_bitwise(effect) ? 4
                                              : type_size(effect->type);
    for (size_t done = 0; done < whole; done += size)
        refine_lane(execution, low, (int)done / 4, size);
    // A 64-bit comparison may be put together from three of 32 bits.
    uint32_t site = execution_site(execution);
    for (size_t lane = 0; effect->operands[0].writes && lane < whole / 4; lane++) {
        Word *word = &execution->out[0][lane];
        word->tag = word->count ? word->tag : ids_join_tests(execution->formula, word->tag, site);
    }
}
