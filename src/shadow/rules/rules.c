// How tags pass through the instructions that run_generic handles, operation by operation.
#include <float.h>
#include <math.h>

#include "expr/bit_formulas.h"
#include "expr/estimates.h"
#include "expr/ids.h"
#include "expr/nans.h"
#include "expr/trees.h"
#include "expr/types.h"
#include "shadow/rules/generic.h"
#include "support/bits.h"

static int words_written(const Execution *execution, int index) {
    const EffectOperand *operand = &execution->effect->operands[index];
    // Some instructions that name part of a vector write more of it.
    bool in_low_half = operand->kind == OPERAND_VECTOR && operand->size < HALF_BYTES;
    return in_low_half ? HALF_WORDS : operand_words(operand);
}

static Tag taint_of_flags(Execution *execution) {
    if (!(execution->effect->flags_read & dynamic_flags(&execution->machine->cpu)))
        return TAG_UNNAMED;
    if (execution->machine->mode == MODE_PROBE)
        machine_abandon(execution->machine);
    return machine_flags_taint(execution->machine);
}

static void spread_taint(Execution *execution, Tag taint) {
    if (!tag_is_dynamic(taint))
        return;
    for (int i = 0; i < execution->effect->operand_count; i++)
        for (int lane = 0;
             execution->effect->operands[i].writes && lane < words_written(execution, i); lane++)
            execution->out[i][lane].tag = taint;
    execution->flags_origin = FLAGS_OPAQUE;
    execution->flags_operands[0] = taint;
}

static Tag taint_of_operands(Execution *execution, Tag taint) {
    for (int i = 0; i < execution->effect->operand_count; i++) {
        const EffectOperand *operand = &execution->effect->operands[i];
        bool is_merged = operand->kind == OPERAND_VECTOR && operand->size < HALF_BYTES &&
                         !execution->effect->clears_upper && operand->writes;
        int count = is_merged ? HALF_WORDS : operand->reads ? operand_words(operand) : 0;
        taint = machine_taint_words(execution->machine, taint, execution->in[i], count);
    }
    return taint;
}

void rule_opaque(Execution *execution) {
    spread_taint(execution, taint_of_operands(execution, taint_of_flags(execution)));
}

// False if tensor data or an immediate, rather than a copy, decides the result.
static bool only_copies(const Execution *execution, uint32_t selector[VECTOR_LANES]) {
    const Effect *effect = execution->effect;
    if (effect->selector == NO_OPERAND)
        return effect_source(effect, 0)->kind != OPERAND_IMMEDIATE;
    const EffectOperand *operand = &effect->operands[effect->selector];
    for (int lane = 0; lane < VECTOR_LANES; lane++) {
        const Word *word = &execution->in[effect->selector][lane];
        selector[lane] = word->bits;
        if (lane < operand_words(operand) && word_is_dynamic(word))
            return false;
    }
    return !operand_is_register(effect_source(effect, 0), operand->kind, operand->number);
}

void rule_shuffle(Execution *execution) {
    const Effect *effect = execution->effect;
    uint32_t selector[VECTOR_LANES];
    if (!only_copies(execution, selector)) {
        rule_opaque(execution);
        return;
    }
    LaneMap map =
        stub_find_lane_map(execution->machine->stubs, effect, execution->generic->stub, selector);
    const EffectOperand *target = &effect->operands[0];
    bool keeps_upper = target->kind == OPERAND_VECTOR && !effect->clears_upper;
    for (int lane = 0; lane < (keeps_upper ? HALF_WORDS : stub_operand_words(target)); lane++) {
        Word *word = &execution->out[0][lane];
        if (map.from[lane].operand >= 0)
            *word = execution->in[map.from[lane].operand][map.from[lane].lane];
        else if (map.from[lane].operand == FROM_PIECES)
            *word = bytes_gather(execution->formula, execution->in[0], map.bytes + 4 * lane,
                                 execution_site(execution));
    }
    if (effect->flags_written) {
        execution->flags_operands[0] = taint_of_operands(execution, TAG_UNNAMED);
        execution->flags_origin =
            tag_is_dynamic(execution->flags_operands[0]) ? FLAGS_OPAQUE : FLAGS_CONCRETE;
    }
}

// For an operation on a register and itself, whose result does not depend on the register.
static void rule_constant(Execution *execution) {
    spread_taint(execution, taint_of_flags(execution));
}

// bsf, bsr and cmpxchg may leave a register as it was, and then do not even clear its upper half.
static void rule_conditional_write(Execution *execution) {
    const Effect *effect = execution->effect;
    bool found_no_bit = stub_frame(execution->machine->stubs)->flags & FLAG_ZERO;
    rule_opaque(execution);
    for (int i = 0; i < effect->operand_count; i++) {
        const Word *in = execution->in[i];
        Word *out = execution->out[i];
        if (effect->operands[i].kind != OPERAND_GENERAL || !effect->operands[i].writes)
            continue;
        if (execution->flags_origin == FLAGS_OPAQUE)
            out[1].tag = execution->flags_operands[0];
        else if ((found_no_bit || effect->op == EFFECT_EXCHANGE_IF) && out[0].bits == in[0].bits &&
                 out[1].bits == in[1].bits)
            memcpy(out, in, 2 * sizeof *out);
    }
}

static bool is_double(const Execution *execution) {
    return execution->effect->type == TYPE_FLOAT64;
}

// Arithmetic on constants is repeated in floats, which cannot follow a double that cancels, as in
// the reduction of an exp's argument. Such a result is a number of its own.
static Word checked_double(Execution *execution, int lane, Word word) {
    if (word_is_dynamic(&word) || (word.count == 0 && word.tag <= TAG_UNNAMED))
        return word;
    uint32_t halves[] = {execution->out[0][lane].bits, execution->out[0][lane + 1].bits};
    double real = element_get(TYPE_FLOAT64, halves, 0);
    Tag tag = word_settle(execution->formula, &word);
    double error = fabs(formula_float(execution->formula, tag) - real);
    return error <= 4 * FLT_EPSILON * fabs(real) ? word : word_of(0, TAG_UNNAMED);
}

static void set_result(Execution *execution, int lane, Word word) {
    if (is_double(execution))
        word = checked_double(execution, lane, word);
    for (int i = 0; i <= is_double(execution); i++) {
        word.bits = execution->out[0][lane + i].bits;
        execution->out[0][lane + i] = word;
    }
}

static void set_tag(Execution *execution, int lane, Tag tag) {
    set_result(execution, lane, word_of(0, tag));
}

// A double stands for the float that it came from, or that is nearest.
static Word number_at(Execution *execution, const Word *words, int lane, bool has_doubles) {
    if (!has_doubles)
        return words[lane];
    bool meets_data = false;
    for (int i = 0; i < execution->effect->operand_count; i++)
        meets_data |=
            execution->effect->operands[i].reads && word_is_dynamic(&execution->in[i][lane + 1]);
    return types_read_double(execution->formula, words + lane, meets_data && is_double(execution),
                             execution_site(execution));
}

static Word number(Execution *execution, const Word *words, int lane) {
    return number_at(execution, words, lane, is_double(execution));
}

// A lane of source a, b or c.
static Word source(Execution *execution, int index, int lane) {
    return number(execution, execution_source(execution, index), lane);
}

static int lane_step(const Execution *execution) {
    return is_double(execution) ? 2 : 1;
}

// Returns the end of the lanes to compute. A scalar instruction copies the rest.
static int begin_lanes(Execution *execution) {
    if (!execution->effect->is_scalar)
        return words_written(execution, 0);
    for (int lane = lane_step(execution); lane < HALF_WORDS; lane++)
        execution->out[0][lane] = execution->in[execution->effect->kept][lane];
    return lane_step(execution);
}

static Word apply(Execution *execution, ExprOp op, Word a, Word b) {
    Formula *formula = execution->formula;
    Word result = word_of(0, TAG_UNNAMED);
    if (op == EXPR_ADD)
        result = word_add(formula, &a, &b);
    else if (op == EXPR_MUL)
        result = word_multiply(formula, &a, &b);
    else if (a.count || b.count || a.tag > TAG_UNNAMED || b.tag > TAG_UNNAMED)
        result.tag = algebra_apply(formula, op, word_settle(formula, &a), word_settle(formula, &b));
    result.bits = bits_of_float(algebra_evaluate(op, float_of_bits(a.bits), float_of_bits(b.bits)));
    return result;
}

static Word apply_unary(Execution *execution, ExprOp op, Word a) {
    return apply(execution, op, a, word_concrete(0));
}

ExprOp expr_op_of(const Effect *effect) {
    static const ExprOp ROUNDINGS[] = {
        [ROUND_NEAREST] = EXPR_ROUND, [ROUND_DOWN] = EXPR_FLOOR, [ROUND_UP] = EXPR_CEIL, EXPR_WORD};
    switch (effect->op) {
    case EFFECT_ADD: return EXPR_ADD;
    case EFFECT_SUBTRACT: return EXPR_SUB;
    case EFFECT_MULTIPLY: return EXPR_MUL;
    case EFFECT_DIVIDE: return EXPR_DIV;
    case EFFECT_MINIMUM: return EXPR_MIN;
    case EFFECT_MAXIMUM: return EXPR_MAX;
    case EFFECT_SQUARE_ROOT:
    case EFFECT_RECIPROCAL_ROOT: return EXPR_SQRT;
    case EFFECT_ROUND: return ROUNDINGS[effect->rounding];
    default: return EXPR_WORD;
    }
}

static bool negates_addend(const Execution *execution, int lane) {
    return execution->effect->negated_addends &
           (lane / lane_step(execution) % 2 ? ODD_LANES : EVEN_LANES);
}

static void rule_binary(Execution *execution) {
    ExprOp op = expr_op_of(execution->effect);
    int step = lane_step(execution);
    bool is_pairwise = execution->effect->is_pairwise;
    for (int lane = 0, end = begin_lanes(execution); lane < end; lane += step) {
        Tag converted =
            step == 2 && !is_pairwise && (op == EXPR_ADD || op == EXPR_SUB) &&
                    ids_exist(execution->formula)
                ? ids_add_doubles(execution->formula, execution_source(execution, 0) + lane,
                                  execution_source(execution, 1) + lane,
                                  op == EXPR_SUB || negates_addend(execution, lane))
                : TAG_UNNAMED;
        if (converted != TAG_UNNAMED) {
            set_tag(execution, lane, converted);
            continue;
        }
        const Word *pairs = execution_source(execution, lane % HALF_WORDS >= 2);
        int first = lane / HALF_WORDS * HALF_WORDS + lane % 2 * 2;
        Word b = is_pairwise ? number(execution, pairs, first + step) : source(execution, 1, lane);
        Word a = is_pairwise ? number(execution, pairs, first) : source(execution, 0, lane);
        set_result(execution, lane,
                   apply(execution, negates_addend(execution, lane) ? EXPR_SUB : op, a, b));
    }
}

// Covers the square root, rounding, and the approximate reciprocals, which count as exact.
static void rule_unary(Execution *execution) {
    ExprOp op = expr_op_of(execution->effect);
    for (int lane = 0, end = begin_lanes(execution); lane < end; lane += lane_step(execution)) {
        Word word = source(execution, 0, lane);
        if (op != EXPR_WORD)
            word = apply_unary(execution, op, word);
        if (execution->effect->is_estimate)
            word = word_is_dynamic(&word)
                       ? word_of(0, estimate_reciprocal(execution->formula,
                                                        word_settle(execution->formula, &word)))
                       : apply(execution, EXPR_DIV, word_concrete(bits_of_float(1)), word);
        set_result(execution, lane, word);
    }
}

static void rule_truncate(Execution *execution) {
    Formula *formula = execution->formula;
    for (int lane = 0, end = begin_lanes(execution); lane < end; lane += lane_step(execution)) {
        Word word = source(execution, 0, lane);
        if (word_is_dynamic(&word))
            set_tag(execution, lane, algebra_truncate(formula, word_settle(formula, &word)));
    }
}

static void rule_fused(Execution *execution) {
    for (int lane = 0, end = begin_lanes(execution); lane < end; lane += lane_step(execution)) {
        Word words[3];
        for (int i = 0; i < 3; i++)
            words[i] = source(execution, i, lane);
        Word product = apply(execution, EXPR_MUL, words[0], words[1]);
        bool subtracts = negates_addend(execution, lane);
        Word result = !execution->effect->negates_product
                          ? apply(execution, subtracts ? EXPR_SUB : EXPR_ADD, product, words[2])
                      : subtracts ? apply_unary(execution, EXPR_NEG,
                                                apply(execution, EXPR_ADD, product, words[2]))
                                  : apply(execution, EXPR_SUB, words[2], product);
        set_result(execution, lane, result);
    }
}

// Each relation is one of never, equal, less and greater, with or without the NaNs, or its
// opposite.
static Condition compare(Formula *formula, unsigned outcomes, Tag a, Tag b) {
    enum { NEVER = 0, ORDERED = WHEN_LESS | WHEN_EQUAL | WHEN_GREATER };
    bool negated = __builtin_popcount(outcomes & ORDERED) > 1;
    outcomes = negated ? ~outcomes : outcomes;
    unsigned relation = outcomes & ORDERED;
    ExprOp op = relation == WHEN_EQUAL ? EXPR_EQUAL : EXPR_LESS;
    Tag left = relation == WHEN_GREATER ? b : a;
    Tag right = relation == WHEN_GREATER ? a : b;
    Condition condition = {TAG_ZERO, false};
    if (outcomes & WHEN_UNORDERED) {
        condition = relation == NEVER ? nans_unordered(formula, a, b)
                                      : nans_or_unordered(formula, op, left, right);
    } else if (relation == WHEN_EQUAL && a == b) {
        condition = nans_unordered(formula, a, b);
        condition.negated ^= true;
    } else if (relation != NEVER) {
        condition.test = algebra_apply(formula, op, left, right);
    }
    condition.negated ^= negated;
    return condition;
}

static void rule_compare(Execution *execution) {
    Formula *formula = execution->formula;
    int end = begin_lanes(execution);
    for (int lane = 0; lane < end; lane += lane_step(execution)) {
        Word a = source(execution, 0, lane);
        Word b = source(execution, 1, lane);
        if (!word_is_dynamic(&a) && !word_is_dynamic(&b))
            continue;
        if (execution->machine->mode == MODE_PROBE)
            machine_note_outcome(execution->machine, execution->machine->current,
                                 execution->out[0][lane].bits);
        Tag mask =
            algebra_mask(formula, compare(formula, execution->effect->relation,
                                          word_settle(formula, &a), word_settle(formula, &b)));
        if (tag_is_dynamic(mask))
            set_tag(execution, lane, mask);
    }
}

static void rule_compare_to_flags(Execution *execution) {
    Word a = source(execution, 0, 0);
    Word b = source(execution, 1, 0);
    if (!word_is_dynamic(&a) && !word_is_dynamic(&b))
        return;
    execution->flags_origin = FLAGS_COMPARED;
    execution->flags_operands[0] = word_settle(execution->formula, &a);
    execution->flags_operands[1] = word_settle(execution->formula, &b);
}

static void rule_blend(Execution *execution) {
    Formula *formula = execution->formula;
    const Word *clear = execution_source(execution, 0);
    const Word *set = execution_source(execution, 1);
    const Word *control = execution->in[execution->effect->selector];
    bool by_bytes = type_size(execution->effect->type) == 1;
    for (int lane = 0; lane < words_written(execution, 0); lane++) {
        const Word *chooser = &control[lane | is_double(execution)];
        Word *result = &execution->out[0][lane];
        uint32_t signs = chooser->bits & 0x80808080U;
        bool is_whole = !by_bytes || (signs == 0 || signs == 0x80808080U);
        if (!word_is_dynamic(chooser) && is_whole) {
            *result = chooser->bits >> 31 ? set[lane] : clear[lane];
        } else if (by_bytes) {
            Word words[] = {*chooser, set[lane], clear[lane]};
            result->tag =
                machine_taint_words(execution->machine, TAG_UNNAMED, words, COUNT_OF(words));
        } else {
            result->tag =
                algebra_blend(formula, word_settle(formula, chooser),
                              word_settle(formula, &set[lane]), word_settle(formula, &clear[lane]));
        }
    }
}

// An unfinished sum stays so under a mask that lets it through.
static const Word *passed_through(Bitwise op, const Word *mask, const Word *other) {
    uint32_t neutral = op == BITWISE_AND ? UINT32_MAX : 0;
    return !word_is_dynamic(mask) && mask->bits == neutral ? other : NULL;
}

// The bytes that are constant in both operands stay so, as for a string in an old buffer.
static void keep_constant_bytes(Execution *execution, const Word *a, const Word *b, Word *result) {
    Formula *formula = execution->formula;
    if (!op_is_unexplained(formula_op(formula, result->tag)) ||
        !(bytes_are_packed(formula, a->tag) || bytes_are_packed(formula, b->tag)))
        return;
    Byte left[WORD_BYTES], right[WORD_BYTES], bytes[WORD_BYTES];
    bytes_split(formula, a, WORD_BYTES, left);
    bytes_split(formula, b, WORD_BYTES, right);
    bytes_split(formula, result, WORD_BYTES, bytes);
    for (int i = 0; i < WORD_BYTES; i++)
        if (!tag_is_dynamic(left[i].tag | right[i].tag))
            bytes[i] = byte_constant(bytes[i].value);
    *result = bytes_join(formula, bytes, execution_site(execution));
}

static void rule_bitwise(Execution *execution) {
    Formula *formula = execution->formula;
    Bitwise op = bitwise_of(execution->effect->op);
    for (int lane = 0; lane < words_written(execution, 0); lane++) {
        const Word *a = &execution_source(execution, 0)[lane];
        const Word *b = &execution_source(execution, 1)[lane];
        const Word *same = passed_through(op, a, b);
        if (op != BITWISE_AND_NOT &&
            (!same || (!word_is_dynamic(b) && b->bits == a->bits && b->tag <= TAG_UNNAMED)))
            same = passed_through(op, b, a);
        bool flips_sign = op == BITWISE_XOR && (a->bits == 0x80000000U || b->bits == 0x80000000U);
        if (same) {
            execution->out[0][lane] = *same;
        } else if (word_is_dynamic(a) || word_is_dynamic(b) || flips_sign) {
            execution->out[0][lane].tag =
                algebra_bitwise(formula, op, word_settle(formula, a), word_settle(formula, b),
                                execution_site(execution));
            keep_constant_bytes(execution, a, b, &execution->out[0][lane]);
        }
    }
}

// Between floats and doubles.
static void rule_change_precision(Execution *execution) {
    bool widens = is_double(execution);
    begin_lanes(execution);
    for (int i = 0; i < execution->effect->lanes; i++) {
        Word word =
            number_at(execution, execution_source(execution, 0), widens ? i : 2 * i, !widens);
        set_result(execution, i * lane_step(execution),
                   widens ? word : types_narrow(execution->formula, word));
    }
}

static void rule_from_integer(Execution *execution) {
    begin_lanes(execution);
    Tag taint = machine_taint_words(execution->machine, TAG_UNNAMED, execution_source(execution, 0),
                                    operand_words(effect_source(execution->effect, 0)));
    if (tag_is_dynamic(taint))
        set_tag(execution, 0, taint);
}

void rule_opaque_by_word(Execution *execution) {
    const Effect *effect = execution->effect;
    for (int lane = 0; lane < words_written(execution, 0); lane++) {
        Tag taint = TAG_UNNAMED;
        for (int i = 0; i < effect->operand_count; i++)
            if (effect->operands[i].reads && word_is_dynamic(&execution->in[i][lane]))
                taint = machine_taint_word(execution->machine, taint, execution->in[i][lane]);
        if (tag_is_dynamic(taint))
            execution->out[0][lane].tag = taint;
    }
}

// As for movmskps, if the tensor data in the source are all booleans.
static bool take_signs_of_bytes(Execution *execution) {
    Formula *formula = execution->formula;
    const Word *words = execution->in[1];
    int count = operand_words(&execution->effect->operands[1]);
    bool has_tree = false;
    for (int lane = 0; lane < count; lane++) {
        bool is_tree = words[lane].count == 0 && tree_is(formula, words[lane].tag);
        if (!is_tree && word_is_dynamic(&words[lane]))
            return false;
        has_tree |= is_tree;
    }
    Tag signs = TAG_ZERO;
    for (int i = has_tree ? 4 * count : 0; i-- > 0;) {
        Tag mask = tree_bit(formula, word_settle(formula, &words[i / 4]), i % 4 * 8 + 7);
        execution->out[0][0].tag = signs =
            formula_node(formula, EXPR_SIGNS, mask, signs, execution_site(execution));
    }
    return has_tree;
}

// Whether a search through the mask ends before that bit, going by the instructions that follow.
// strlen seeks a set bit. strcmp and memcmp add 1 first, and so seek a clear one, and memcmp drops
// the bits past its length.
static bool is_past_end(Execution *execution, size_t bit) {
    enum { MAX_AHEAD = 4 };
    const Cpu *cpu = &execution->machine->cpu;
    uint32_t mask = execution->out[0][0].bits;
    int own = execution->effect->operands[0].number;
    Effect next = *execution->effect;
    for (int i = 0, inverts = false; i < MAX_AHEAD && effect_falls_through(&next); i++) {
        uint8_t bytes[MAX_INSTRUCTION_BYTES];
        uint64_t address = effect_end(&next);
        size_t size = memory_read_code(&execution->machine->memory, address, bytes, sizeof bytes);
        if (!effect_decode(bytes, size, address, &next))
            break;
        if (next.op == EFFECT_KEEP_LOW_BITS && i <= 1 &&
            operand_is_register(&next.operands[1], OPERAND_GENERAL, own)) {
            int length = next.operands[2].number;
            if (!(cpu->general_tags[length] & DYNAMIC_IN_PAIR) && length != own &&
                (i == 0 || inverts) && cpu->general[length] <= bit)
                return true;
        }
        if (inverts)
            break;
        if (!operand_is_register(next.operands, OPERAND_GENERAL, own))
            continue;
        inverts = next.op == EFFECT_NOT ||
                  (next.has_immediate &&
                   (next.op == EFFECT_ADD || next.op == EFFECT_SUBTRACT || next.op == EFFECT_XOR));
        if (!inverts)
            break;
        mask = ~mask;
    }
    return mask & ((1U << bit) - 1);
}

// String functions read past the end, into whatever tensor once lay there.
static void rule_byte_mask(Execution *execution) {
    size_t size = execution->effect->operands[1].size;
    Byte bytes[4 * VECTOR_LANES];
    for (size_t i = 0; i < size; i++) {
        if (!word_is_dynamic(&execution->in[1][i / 4]))
            continue;
        if (i % 4 == 0)
            bytes_split(execution->formula, &execution->in[1][i / 4], WORD_BYTES, bytes + i);
        if (!tag_is_dynamic(bytes[i].tag))
            continue;
        if (!is_past_end(execution, i) && !take_signs_of_bytes(execution))
            rule_opaque(execution);
        return;
    }
}

void rules_note_choices(Execution *execution) {
    const Effect *effect = execution->effect;
    bool compares = effect->op == EFFECT_COMPARE && !type_is_float(effect->type);
    bool blends = effect->op == EFFECT_BLEND;
    if (!compares && !blends && effect->op != EFFECT_MINIMUM && effect->op != EFFECT_MAXIMUM)
        return;
    const Word *other = blends ? execution->in[effect->selector] : execution_source(execution, 0);
    int step = lane_step(execution);
    int end = effect->is_scalar ? step : words_written(execution, 0);
    for (int lane = step - 1; lane < end; lane += step) {
        const Word *result = &execution->out[0][lane];
        bool outcome = compares ? result->bits != 0
                       : blends ? other[lane].bits >> 31
                                : result->bits == other[lane].bits;
        if (word_is_dynamic(blends ? &other[lane] : result))
            machine_note_outcome(execution->machine, execution->machine->current, outcome);
    }
}

// TAG_ZERO if the second operand is no tensor data.
static Tag signs_of_source(Execution *execution) {
    Formula *formula = execution->formula;
    int count = operand_words(&execution->effect->operands[1]);
    int step = lane_step(execution); // the sign is in the last word
    bool is_dynamic = false;
    for (int lane = step - 1; lane < count; lane += step)
        is_dynamic |= word_is_dynamic(&execution->in[1][lane]);
    Tag signs = TAG_ZERO;
    for (int lane = count - 1; is_dynamic && lane >= 0; lane -= step)
        signs = formula_node(formula, EXPR_SIGNS, word_settle(formula, &execution->in[1][lane]),
                             signs, execution_site(execution));
    return signs;
}

// Compilers branch on the bits of this mask one by one, as they would on single comparisons.
static void rule_sign_mask(Execution *execution) {
    Tag signs = signs_of_source(execution);
    if (signs != TAG_ZERO)
        execution->out[0][0].tag = signs;
}

// A mask is tested against itself to skip work when no lane is set.
static void rule_test_mask(Execution *execution) {
    const Effect *effect = execution->effect;
    bool is_mask =
        operand_is_register(&effect->operands[1], OPERAND_VECTOR, effect->operands[0].number);
    for (int lane = 0; is_mask && lane < operand_words(&effect->operands[0]); lane++)
        is_mask = execution->in[0][lane].count == 0 &&
                  algebra_is_mask(execution->formula, execution->in[0][lane].tag);
    Tag signs = is_mask ? signs_of_source(execution) : TAG_ZERO;
    if (signs == TAG_ZERO) {
        rule_opaque(execution);
        return;
    }
    execution->flags_origin = FLAGS_MASK_TESTED;
    execution->flags_operands[0] = signs;
    execution->flags_operands[1] = formula_literal(execution->formula, UINT32_MAX);
    execution->machine->cpu.tested_sign = 0;
}

static bool has_formulas(ElementType type) {
    return type == TYPE_FLOAT32 || type == TYPE_FLOAT64;
}

// NULL if none is made for the operation.
static Rule *float_rule(const Effect *effect) {
    switch (effect->op) {
    case EFFECT_ADD:
    case EFFECT_SUBTRACT:
    case EFFECT_MULTIPLY:
    case EFFECT_DIVIDE:
    case EFFECT_MINIMUM:
    case EFFECT_MAXIMUM: return rule_binary;
    case EFFECT_MULTIPLY_ADD: return rule_fused;
    case EFFECT_SQUARE_ROOT:
    case EFFECT_RECIPROCAL:
    case EFFECT_RECIPROCAL_ROOT: return rule_unary;
    case EFFECT_ROUND: return effect->rounding == ROUND_TOWARDS_ZERO ? rule_truncate : rule_unary;
    case EFFECT_COMPARE: return rule_compare;
    case EFFECT_COMPARE_FLAGS: return rule_compare_to_flags;
    case EFFECT_CONVERT:
        return has_formulas(effect->source_type) ? rule_change_precision
               : effect->is_scalar               ? rule_from_integer
                                                 : NULL;
    default: return NULL;
    }
}

// Whether each word of the result comes from the same word of the sources.
static bool keeps_to_words(const Effect *effect) {
    size_t size = type_size(effect->type);
    return effect->op >= EFFECT_ADD && effect->op <= EFFECT_DOT_PRODUCT && size <= 4 &&
           !effect->is_pairwise && !effect->is_scalar &&
           (effect->op != EFFECT_DOT_PRODUCT || type_size(effect->source_type) < size) &&
           (effect->op != EFFECT_CONVERT || type_size(effect->source_type) == size) &&
           (!effect->shares_count || effect->has_immediate);
}

static Rule *vector_rule(const Effect *effect) {
    switch (effect->op) {
    case EFFECT_AND:
    case EFFECT_AND_NOT:
    case EFFECT_OR:
    case EFFECT_XOR: return rule_bitwise;
    case EFFECT_BLEND: return rule_blend;
    case EFFECT_SIGNS: return type_size(effect->type) == 1 ? rule_byte_mask : rule_sign_mask;
    case EFFECT_TEST_FLAGS: return rule_test_mask;
    default: return keeps_to_words(effect) ? rule_opaque_by_word : rule_opaque;
    }
}

Rule *rules_choose(const Effect *effect) {
    if (only_moves_bytes(effect))
        return rule_shuffle;
    if (effect_is_constant(effect))
        return rule_constant;
    if (effect->op == EFFECT_FIND_BIT || effect->op == EFFECT_EXCHANGE_IF)
        return rule_conditional_write;
    if (effect->vector_size == 0)
        return rule_opaque;
    Rule *rule = has_formulas(effect->type) ? float_rule(effect) : NULL;
    return rule ? rule : vector_rule(effect);
}
