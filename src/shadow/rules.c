// How tags pass through the instructions that run_generic handles, family by family.
#include <float.h>
#include <math.h>

#include "expr/estimates.h"
#include "expr/nans.h"
#include "expr/trees.h"
#include "expr/types.h"
#include "shadow/generic.h"
#include "support/bits.h"

static uint32_t current_site(Execution *execution) {
    return machine_site(execution->machine, execution->machine->current);
}

Tag execution_taint(Execution *execution, Tag taint, const Word *word) {
    if (!word_is_dynamic(word))
        return taint;
    return algebra_opaque(execution->formula, taint, word_settle(execution->formula, word),
                          current_site(execution));
}

static int words_written(const Execution *execution, int index) {
    const Operand *operand = &execution->generic->operands[index];
    // Some instructions that name part of a vector write more of it.
    bool in_low_half = operand->kind == OPERAND_VECTOR && operand->size < HALF_BYTES;
    return in_low_half ? HALF_WORDS : operand_words(operand);
}

static Tag taint_of_flags(Execution *execution) {
    if (!(execution->generic->tested_flags & dynamic_flags(&execution->machine->cpu)))
        return TAG_UNNAMED;
    if (execution->machine->mode == MODE_PROBE)
        machine_abandon(execution->machine);
    return machine_flags_taint(execution->machine);
}

static void spread_taint(Execution *execution, Tag taint) {
    if (!tag_is_dynamic(taint))
        return;
    for (int i = 0; i < execution->generic->operand_count; i++)
        for (int lane = 0;
             execution->generic->operands[i].writes && lane < words_written(execution, i); lane++)
            execution->out[i][lane].tag = taint;
    execution->flags_origin = FLAGS_OPAQUE;
    execution->flags_operands[0] = taint;
}

void rule_opaque(Execution *execution) {
    Tag taint = taint_of_flags(execution);
    for (int i = 0; i < execution->generic->operand_count; i++) {
        const Operand *operand = &execution->generic->operands[i];
        bool is_merged = operand->kind == OPERAND_VECTOR && operand->size < HALF_BYTES &&
                         !execution->generic->is_wide && operand->writes;
        int count = is_merged ? HALF_WORDS : operand->reads ? operand_words(operand) : 0;
        for (int lane = 0; lane < count; lane++)
            taint = execution_taint(execution, taint, &execution->in[i][lane]);
    }
    spread_taint(execution, taint);
}

// For an operation on a register and itself, whose result does not depend on the register.
static void rule_idiom(Execution *execution) {
    spread_taint(execution, taint_of_flags(execution));
}

// bsf, bsr and cmpxchg may leave a register as it was, and then do not even clear its upper half.
static void rule_conditional_write(Execution *execution) {
    const Generic *generic = execution->generic;
    bool found_no_bit = stub_frame(execution->machine->stubs)->flags & FLAG_ZERO;
    rule_opaque(execution);
    for (int i = 0; i < generic->operand_count; i++) {
        const Word *in = execution->in[i];
        Word *out = execution->out[i];
        if (generic->operands[i].kind != OPERAND_GENERAL || !generic->operands[i].writes)
            continue;
        if (execution->flags_origin == FLAGS_OPAQUE)
            out[1].tag = execution->flags_operands[0];
        else if ((found_no_bit || generic->name[0] == 'c') && out[0].bits == in[0].bits &&
                 out[1].bits == in[1].bits)
            memcpy(out, in, 2 * sizeof *out);
    }
}

// The last two visible operands are the sources, in the SSE form and the AVX form alike.
static const Word *source(const Execution *execution, int from_end) {
    return execution->in[execution->generic->visible_count - 1 - from_end];
}

static double double_of(const Word *halves) {
    uint64_t bits = (uint64_t)halves[1].bits << 32 | halves[0].bits;
    double number;
    memcpy(&number, &bits, sizeof number);
    return number;
}

// Arithmetic on constants is repeated in floats, which cannot follow a double that cancels, as in
// the reduction of an exp's argument. Such a result is a number of its own.
static Word checked_double(Execution *execution, int lane, Word word) {
    if (word_is_dynamic(&word) || (word.count == 0 && word.tag <= TAG_UNNAMED))
        return word;
    double real = double_of(&execution->out[0][lane]);
    Tag tag = word_settle(execution->formula, &word);
    double error = fabs(float_of_bits(formula_bits(execution->formula, tag)) - real);
    return error <= 4 * FLT_EPSILON * fabs(real) ? word : word_of(0, TAG_UNNAMED);
}

static void set_result(Execution *execution, int lane, Word word) {
    if (execution->generic->is_double)
        word = checked_double(execution, lane, word);
    for (int i = 0; i <= execution->generic->is_double; i++) {
        word.bits = execution->out[0][lane + i].bits;
        execution->out[0][lane + i] = word;
    }
}

static void set_tag(Execution *execution, int lane, Tag tag) {
    set_result(execution, lane, word_of(0, tag));
}

// A double stands for the float that it came from, or that is nearest.
static Word number_at(Execution *execution, const Word *words, int lane, bool is_double) {
    if (!is_double)
        return words[lane];
    bool meets_data = false;
    for (int i = 0; i < execution->generic->operand_count; i++)
        meets_data |=
            execution->generic->operands[i].reads && word_is_dynamic(&execution->in[i][lane + 1]);
    return types_read_double(execution->formula, words + lane,
                             meets_data && execution->generic->is_double, current_site(execution));
}

static Word number(Execution *execution, const Word *words, int lane) {
    return number_at(execution, words, lane, execution->generic->is_double);
}

static int lane_step(const Execution *execution) {
    return execution->generic->is_double ? 2 : 1;
}

// Returns the end of the lanes to compute. A scalar instruction copies the rest from `kept`.
static int begin_lanes(Execution *execution, const Word *kept) {
    if (!execution->generic->is_scalar)
        return words_written(execution, 0);
    for (int lane = lane_step(execution); lane < HALF_WORDS; lane++)
        execution->out[0][lane] = kept[lane];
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

static void rule_binary(Execution *execution) {
    int end = begin_lanes(execution, source(execution, 1));
    for (int lane = 0; lane < end; lane += lane_step(execution))
        set_result(execution, lane,
                   apply(execution, execution->generic->variant,
                         number(execution, source(execution, 1), lane),
                         number(execution, source(execution, 0), lane)));
}

// Covers the square root, rounding, and the approximate reciprocals, which count as exact.
static void rule_unary(Execution *execution) {
    const Generic *generic = execution->generic;
    int end = begin_lanes(execution, source(execution, 1));
    for (int lane = 0; lane < end; lane += lane_step(execution)) {
        Word word = number(execution, source(execution, 0), lane);
        if (generic->variant != EXPR_WORD)
            word = apply_unary(execution, generic->variant, word);
        if (strncmp(generic->name, "rcp", 3) == 0 || strncmp(generic->name, "rsqrt", 5) == 0)
            word = word_is_dynamic(&word)
                       ? word_of(0, estimate_reciprocal(execution->formula,
                                                        word_settle(execution->formula, &word)))
                       : apply(execution, EXPR_DIV, word_concrete(bits_of_float(1)), word);
        set_result(execution, lane, word);
    }
}

static void rule_truncate(Execution *execution) {
    Formula *formula = execution->formula;
    int end = begin_lanes(execution, source(execution, 1));
    for (int lane = 0; lane < end; lane += lane_step(execution)) {
        Word word = number(execution, source(execution, 0), lane);
        if (!word_is_dynamic(&word))
            continue;
        Tag tag = word_settle(formula, &word);
        Tag up = algebra_apply(formula, EXPR_CEIL, tag, TAG_ZERO);
        Tag down = algebra_apply(formula, EXPR_FLOOR, tag, TAG_ZERO);
        set_tag(execution, lane, algebra_blend(formula, tag, up, down));
    }
}

// Names such as fnmsub231ps: the digits say which operands are the factors and the addend.
static void rule_fused(Execution *execution) {
    const char *name = execution->generic->name;
    const char *digits = name + strcspn(name, "123");
    int end = begin_lanes(execution, execution->in[0]);
    for (int lane = 0; lane < end; lane += lane_step(execution)) {
        Word words[3];
        for (int i = 0; i < 3; i++)
            words[i] = number(execution, execution->in[digits[i] - '1'], lane);
        Word product = apply(execution, EXPR_MUL, words[0], words[1]);
        // In fmaddsub and fmsubadd the last word is for the even lanes and the first for the odd.
        bool is_odd = lane / lane_step(execution) % 2;
        bool subtracts = (is_odd ? name + strcspn(name, "as") : digits - 3)[0] == 's';
        Word result =
            name[1] != 'n' ? apply(execution, subtracts ? EXPR_SUB : EXPR_ADD, product, words[2])
            : subtracts
                ? apply_unary(execution, EXPR_NEG, apply(execution, EXPR_ADD, product, words[2]))
                : apply(execution, EXPR_SUB, words[2], product);
        set_result(execution, lane, result);
    }
}

static void rule_add_subtract(Execution *execution) {
    for (int lane = 0; lane < words_written(execution, 0); lane += lane_step(execution))
        set_result(execution, lane,
                   apply(execution, lane / lane_step(execution) % 2 ? EXPR_ADD : EXPR_SUB,
                         number(execution, source(execution, 1), lane),
                         number(execution, source(execution, 0), lane)));
}

// In each half, the first source's pairs and then the second's.
static void rule_horizontal(Execution *execution) {
    int step = lane_step(execution);
    for (int lane = 0; lane < words_written(execution, 0); lane += step) {
        const Word *words = source(execution, lane % HALF_WORDS < 2);
        int first = lane / HALF_WORDS * HALF_WORDS + lane % 2 * 2;
        set_result(execution, lane,
                   apply(execution, execution->generic->variant, number(execution, words, first),
                         number(execution, words, first + step)));
    }
}

// Each predicate is one of these relations or its opposite.
static Condition compare(Formula *formula, unsigned predicate, Tag a, Tag b) {
    enum { NEVER = 0, EQUAL = 1, LESS = 2, GREATER = 3, OR_UNORDERED = 4, NOT = 8 };
    static const uint8_t MEANINGS[16] = {
        EQUAL,
        LESS,
        GREATER | OR_UNORDERED | NOT,
        NEVER | OR_UNORDERED,
        EQUAL | NOT,
        LESS | NOT,
        GREATER | OR_UNORDERED,
        NEVER | OR_UNORDERED | NOT,
        EQUAL | OR_UNORDERED,
        LESS | OR_UNORDERED,
        GREATER | NOT,
        NEVER,
        EQUAL | OR_UNORDERED | NOT,
        LESS | OR_UNORDERED | NOT,
        GREATER,
        NEVER | NOT,
    };
    unsigned meaning = MEANINGS[predicate % 16];
    unsigned relation = meaning % OR_UNORDERED;
    ExprOp op = relation == EQUAL ? EXPR_EQUAL : EXPR_LESS;
    Tag left = relation == GREATER ? b : a;
    Tag right = relation == GREATER ? a : b;
    Condition condition = {TAG_ZERO, false};
    if (meaning & OR_UNORDERED) {
        condition = relation == NEVER ? nans_unordered(formula, a, b)
                                      : nans_or_unordered(formula, op, left, right);
    } else if (relation == EQUAL && a == b) {
        condition = nans_unordered(formula, a, b);
        condition.negated ^= true;
    } else if (relation != NEVER) {
        condition.test = algebra_apply(formula, op, left, right);
    }
    condition.negated ^= meaning >= NOT;
    return condition;
}

static void rule_compare(Execution *execution) {
    Formula *formula = execution->formula;
    int end = begin_lanes(execution, source(execution, 1));
    for (int lane = 0; lane < end; lane += lane_step(execution)) {
        Word a = number(execution, source(execution, 1), lane);
        Word b = number(execution, source(execution, 0), lane);
        if (!word_is_dynamic(&a) && !word_is_dynamic(&b))
            continue;
        if (execution->machine->mode == MODE_PROBE)
            machine_note_outcome(execution->machine, execution->machine->current,
                                 execution->out[0][lane].bits);
        Tag mask =
            algebra_mask(formula, compare(formula, execution->generic->immediate,
                                          word_settle(formula, &a), word_settle(formula, &b)));
        if (tag_is_dynamic(mask))
            set_tag(execution, lane, mask);
    }
}

static void rule_compare_to_flags(Execution *execution) {
    Word a = number(execution, execution->in[0], 0);
    Word b = number(execution, execution->in[1], 0);
    if (!word_is_dynamic(&a) && !word_is_dynamic(&b))
        return;
    execution->flags_origin = FLAGS_COMPARED;
    execution->flags_operands[0] = word_settle(execution->formula, &a);
    execution->flags_operands[1] = word_settle(execution->formula, &b);
}

static void rule_blend(Execution *execution) {
    Formula *formula = execution->formula;
    const Generic *generic = execution->generic;
    const Word *clear = execution->in[generic->operand_count - 3];
    const Word *set = execution->in[generic->operand_count - 2];
    const Word *control = execution->in[generic->operand_count - 1];
    bool by_bytes = generic->name[0] == 'p';
    for (int lane = 0; lane < words_written(execution, 0); lane++) {
        const Word *chooser = &control[lane | generic->is_double];
        Word *result = &execution->out[0][lane];
        uint32_t signs = chooser->bits & 0x80808080U;
        bool is_whole = !by_bytes || (signs == 0 || signs == 0x80808080U);
        if (!word_is_dynamic(chooser) && is_whole) {
            *result = chooser->bits >> 31 ? set[lane] : clear[lane];
        } else if (by_bytes) {
            Tag taint = execution_taint(execution, TAG_UNNAMED, chooser);
            result->tag = execution_taint(execution, execution_taint(execution, taint, &set[lane]),
                                          &clear[lane]);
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

static void rule_bitwise(Execution *execution) {
    Formula *formula = execution->formula;
    Bitwise op = execution->generic->variant;
    for (int lane = 0; lane < words_written(execution, 0); lane++) {
        const Word *a = &source(execution, 1)[lane];
        const Word *b = &source(execution, 0)[lane];
        const Word *same = passed_through(op, a, b);
        if (op != BITWISE_AND_NOT &&
            (!same || (!word_is_dynamic(b) && b->bits == a->bits && b->tag <= TAG_UNNAMED)))
            same = passed_through(op, b, a);
        bool flips_sign = op == BITWISE_XOR && (a->bits == 0x80000000U || b->bits == 0x80000000U);
        if (same)
            execution->out[0][lane] = *same;
        else if (word_is_dynamic(a) || word_is_dynamic(b) || flips_sign)
            execution->out[0][lane].tag =
                algebra_bitwise(formula, op, word_settle(formula, a), word_settle(formula, b),
                                current_site(execution));
    }
}

// Between floats and doubles. `is_double` describes the result.
static void rule_change_precision(Execution *execution) {
    const Generic *generic = execution->generic;
    const Operand *from = &generic->operands[generic->visible_count - 1];
    begin_lanes(execution, source(execution, 1));
    int count = generic->is_scalar ? 1 : from->size / (generic->is_double ? 4 : 8);
    for (int i = 0; i < count; i++) {
        Word word = number_at(execution, source(execution, 0), generic->is_double ? i : 2 * i,
                              !generic->is_double);
        set_result(execution, i * lane_step(execution),
                   generic->is_double ? word : types_narrow(execution->formula, word));
    }
}

static void rule_from_integer(Execution *execution) {
    const Generic *generic = execution->generic;
    begin_lanes(execution, source(execution, 1));
    Tag taint = TAG_UNNAMED;
    for (int lane = 0; lane < operand_words(&generic->operands[generic->visible_count - 1]); lane++)
        taint = execution_taint(execution, taint, &source(execution, 0)[lane]);
    if (tag_is_dynamic(taint))
        set_tag(execution, 0, taint);
}

void rule_opaque_by_word(Execution *execution) {
    const Generic *generic = execution->generic;
    for (int lane = 0; lane < words_written(execution, 0); lane++) {
        Tag taint = TAG_UNNAMED;
        for (int i = 0; i < generic->operand_count; i++)
            if (generic->operands[i].reads)
                taint = execution_taint(execution, taint, &execution->in[i][lane]);
        if (tag_is_dynamic(taint))
            execution->out[0][lane].tag = taint;
    }
}

// As for movmskps, if the tensor data in the source are all booleans.
static bool take_signs_of_bytes(Execution *execution) {
    Formula *formula = execution->formula;
    const Word *words = execution->in[1];
    int count = operand_words(&execution->generic->operands[1]);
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
            formula_node(formula, EXPR_SIGNS, mask, signs, current_site(execution));
    }
    return has_tree;
}

// String functions read past the end, into whatever tensor once lay there, and then use only the
// first set bit of this mask.
static void rule_byte_mask(Execution *execution) {

    for (int lane = 0; lane < operand_words(&execution->generic->operands[1]); lane++) {
        if (word_is_dynamic(&execution->in[1][lane]) && !take_signs_of_bytes(execution))
            rule_opaque(execution);
        if (word_is_dynamic(&execution->in[1][lane]) ||
            (execution->out[0][0].bits >> 4 * lane & 15))
            return;
    }
}

void rules_note_choices(Execution *execution) {
    const Generic *generic = execution->generic;
    const char *name = generic->name;
    bool compares = strncmp(name, "pcmpeq", 6) == 0 || strncmp(name, "pcmpgt", 6) == 0;
    bool blends = generic->rule == rule_blend;
    if (!compares && !blends && !strstr(name, "min") && !strstr(name, "max"))
        return;
    const Word *control = execution->in[generic->operand_count - 1];
    int end = generic->is_scalar ? 1 : words_written(execution, 0);
    for (int lane = generic->is_double; lane < end + generic->is_double;
         lane += lane_step(execution)) {
        const Word *result = &execution->out[0][lane];
        bool outcome = compares ? result->bits != 0
                       : blends ? control[lane].bits >> 31
                                : result->bits == source(execution, 1)[lane].bits;
        if (word_is_dynamic(blends ? &control[lane] : result))
            machine_note_outcome(execution->machine, execution->machine->current, outcome);
    }
}

// TAG_ZERO if the second operand is no tensor data.
static Tag signs_of_source(Execution *execution) {
    Formula *formula = execution->formula;
    int count = operand_words(&execution->generic->operands[1]);
    int step = execution->generic->variant; // in words; the sign is in the last
    bool is_dynamic = false;
    for (int lane = step - 1; lane < count; lane += step)
        is_dynamic |= word_is_dynamic(&execution->in[1][lane]);
    Tag signs = TAG_ZERO;
    for (int lane = count - 1; is_dynamic && lane >= 0; lane -= step)
        signs = formula_node(formula, EXPR_SIGNS, word_settle(formula, &execution->in[1][lane]),
                             signs, current_site(execution));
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
    const Generic *generic = execution->generic;
    bool is_mask = generic->operands[0].number == generic->operands[1].number;
    for (int lane = 0; is_mask && lane < operand_words(&generic->operands[0]); lane++)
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

typedef struct {
    const char *stem;
    Rule *rule;
    int variant;
} Family;

// The stem is followed by ps, ss, pd or sd.
static const Family FLOAT_FAMILIES[] = {
    {"add", rule_binary, EXPR_ADD},
    {"sub", rule_binary, EXPR_SUB},
    {"mul", rule_binary, EXPR_MUL},
    {"div", rule_binary, EXPR_DIV},
    {"max", rule_binary, EXPR_MAX},
    {"min", rule_binary, EXPR_MIN},
    {"sqrt", rule_unary, EXPR_SQRT},
    {"rsqrt", rule_unary, EXPR_SQRT},
    {"rcp", rule_unary, EXPR_WORD},
    {"round", rule_unary, EXPR_ROUND},
    {"hadd", rule_horizontal, EXPR_ADD},
    {"hsub", rule_horizontal, EXPR_SUB},
    {"addsub", rule_add_subtract, 0},
    {"cmp", rule_compare, 0},
    {"comi", rule_compare_to_flags, 0},
    {"ucomi", rule_compare_to_flags, 0},
    {"blendv", rule_blend, 0},
    {"and", rule_bitwise, BITWISE_AND},
    {"andn", rule_bitwise, BITWISE_AND_NOT},
    {"or", rule_bitwise, BITWISE_OR},
    {"xor", rule_bitwise, BITWISE_XOR},
    {"cvtss2", rule_change_precision, 0},
    {"cvtsd2", rule_change_precision, 0},
    {"cvtps2", rule_change_precision, 0},
    {"cvtpd2", rule_change_precision, 0},
    {"cvtsi2", rule_from_integer, 0},
};

static const Family OTHER_FAMILIES[] = {
    {"pand", rule_bitwise, BITWISE_AND},
    {"pandn", rule_bitwise, BITWISE_AND_NOT},
    {"por", rule_bitwise, BITWISE_OR},
    {"pxor", rule_bitwise, BITWISE_XOR},
    {"pblendvb", rule_blend, 0},
    {"pmovmskb", rule_byte_mask, 0},
    {"movmskps", rule_sign_mask, 1},
    {"movmskpd", rule_sign_mask, 2},
    {"ptest", rule_test_mask, 1},
    {"testps", rule_test_mask, 1},
    {"testpd", rule_test_mask, 2},
    {"cvtps2dq", rule_opaque_by_word, 0},
    {"cvttps2dq", rule_opaque_by_word, 0},
    {"cvtdq2ps", rule_opaque_by_word, 0},
    {"pmulld", rule_opaque_by_word, 0},
    {"bsf", rule_conditional_write, 0},
    {"bsr", rule_conditional_write, 0},
    {"cmpxchg", rule_conditional_write, 0},
    {"cmpxchg8b", rule_conditional_write, 0},
};

// The stem is followed by a letter for 8-, 16- or 32-bit elements.
static const char *const BY_WORD_STEMS[] = {"padd",  "psub",  "pcmpeq", "pcmpgt", "pmins", "pminu",
                                            "pmaxs", "pmaxu", "pabs",   "psllv",  "psrlv", "psrav"};
static const char *const SHIFT_STEMS[] = {"psll", "psrl", "psra"};
static const char *const IDIOM_STEMS[] = {"psub", "pcmpeq", "pcmpgt", "sbb", "sub", "xor"};

static const Family *find_family(const Family *families, size_t count, const char *name,
                                 size_t length) {
    for (size_t i = 0; i < count; i++)
        if (strlen(families[i].stem) == length && strncmp(families[i].stem, name, length) == 0)
            return &families[i];
    return NULL;
}

static bool has_stem(const char *name, const char *const *stems, size_t count,
                     const char *letters) {
    for (size_t i = 0; i < count; i++) {
        size_t length = strlen(stems[i]);
        if (strncmp(name, stems[i], length) == 0 && strchr(letters, name[length]) &&
            strlen(name) <= length + 1)
            return true;
    }
    return false;
}

static bool has_same_sources(const Decoded *decoded) {
    int count = decoded->info.operand_count_visible;
    if (count < 2)
        return false;
    const ZydisDecodedOperand *last = &decoded->operands[count - 1];
    return last->type == ZYDIS_OPERAND_TYPE_REGISTER && last[-1].type == last->type &&
           last[-1].reg.value == last->reg.value;
}

static const Family *float_family(Generic *generic, const Decoded *decoded) {
    static const Family FUSED = {"", rule_fused, 0};
    size_t length = strlen(generic->name);
    if (length < 4 || generic->operands[0].kind != OPERAND_VECTOR)
        return NULL;
    const char *suffix = generic->name + length - 2;
    if (!strchr("ps", suffix[0]) || !strchr("sd", suffix[1]))
        return NULL;
    const Family *family =
        decoded->info.meta.category == ZYDIS_CATEGORY_VFMA
            ? &FUSED
            : find_family(FLOAT_FAMILIES, COUNT_OF(FLOAT_FAMILIES), generic->name, length - 2);
    generic->is_scalar = family && suffix[0] == 's';
    generic->is_double = family && suffix[1] == 'd';
    return family;
}

static Rule *integer_rule(const Generic *generic, const Decoded *decoded) {
    const char *name = generic->name;
    if (has_stem(name, IDIOM_STEMS, COUNT_OF(IDIOM_STEMS), "bwdq") && has_same_sources(decoded))
        return rule_idiom;
    bool shifts_by_constant = has_stem(name, SHIFT_STEMS, COUNT_OF(SHIFT_STEMS), "wd") &&
                              generic->visible_count < decoded->info.operand_count_visible;
    return shifts_by_constant || has_stem(name, BY_WORD_STEMS, COUNT_OF(BY_WORD_STEMS), "bwd")
               ? rule_opaque_by_word
               : rule_opaque;
}

void rules_choose(Generic *generic, const Decoded *decoded) {
    if (shuffle_recognise(generic)) {
        generic->rule = rule_shuffle;
        return;
    }
    const Family *family = float_family(generic, decoded);
    if (!family)
        family = find_family(OTHER_FAMILIES, COUNT_OF(OTHER_FAMILIES), generic->name,
                             strlen(generic->name));
    generic->rule = family ? family->rule : integer_rule(generic, decoded);
    generic->variant = family ? family->variant : 0;
    if (generic->rule == rule_unary && generic->variant == EXPR_ROUND &&
        !(generic->immediate & 4)) {
        static const ExprOp MODES[] = {EXPR_ROUND, EXPR_FLOOR, EXPR_CEIL, EXPR_WORD};
        generic->variant = MODES[generic->immediate % 4];
        if (generic->variant == EXPR_WORD)
            generic->rule = rule_truncate;
    }
    // The SSE form has only eight predicates.
    if (generic->rule == rule_compare && !generic->is_wide)
        generic->immediate %= 8;
}
