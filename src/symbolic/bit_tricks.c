// Integer instructions that code uses on floats: on the sign bit, and to put a power of two
// together from its exponent. They run after the instruction's own rule, and replace opaque
// results.
#include "support/bits.h"
#include "symbolic/generic.h"
#include "symbolic/whole.h"

struct BitTrick {
    const char *name;
    Tag (*word)(Execution *execution, int lane); // TAG_UNNAMED if the word has no meaning
    int variant;
};

static uint32_t site_of(Execution *execution) {
    return machine_site(execution->machine, execution->machine->current);
}

// `from_end` counts the sources, among which an immediate is the last.
static Tag source(Execution *execution, int from_end, int lane) {
    const Generic *generic = execution->generic;
    if (generic->has_constant && from_end == 0)
        return formula_literal(execution->formula,
                               (uint32_t)(generic->constant >> 32 * (lane % 2)));
    int operand = generic->visible_count - 1 - from_end + generic->has_constant;
    return word_settle(execution->formula, &execution->in[operand][lane]);
}

static Tag bitwise(Execution *execution, int lane) {
    return algebra_bitwise(execution->formula, execution->generic->bit_trick->variant,
                           source(execution, 1, lane), source(execution, 0, lane),
                           site_of(execution));
}

static Tag change_bit(Execution *execution, int lane) {
    const Generic *generic = execution->generic;
    if (!generic->has_constant)
        return TAG_UNNAMED;
    uint64_t bit = (uint64_t)1 << generic->immediate % (8 * generic->operands[0].size);
    return algebra_bitwise(execution->formula, generic->bit_trick->variant,
                           formula_literal(execution->formula, (uint32_t)(bit >> 32 * lane)),
                           source(execution, 1, lane), site_of(execution));
}

static bool has_wide_lanes(const Generic *generic) {
    return generic->operands[0].kind == OPERAND_VECTOR
               ? generic->name[strlen(generic->name) - 1] == 'q'
               : generic->operands[0].size == 8;
}

// The variant is 1 for a shift that copies the sign.
static Tag shift_right(Execution *execution, int lane) {
    const Generic *generic = execution->generic;
    Formula *formula = execution->formula;
    bool is_wide = has_wide_lanes(generic);
    bool is_signed = generic->bit_trick->variant;
    if (!generic->has_constant)
        return TAG_UNNAMED;
    if (generic->immediate == (is_wide ? 63 : 31)) {
        uint32_t if_set = is_signed ? UINT32_MAX : !is_wide || lane % 2 == 0;
        return algebra_blend(formula, source(execution, 1, lane | is_wide),
                             formula_literal(formula, if_set), TAG_ZERO);
    }
    return is_wide || !is_signed ? TAG_UNNAMED
                                 : whole_shift(formula, source(execution, 1, lane),
                                               -generic->immediate, site_of(execution));
}

static Tag shift_left(Execution *execution, int lane) {
    const Generic *generic = execution->generic;
    return !generic->has_constant || has_wide_lanes(generic)
               ? TAG_UNNAMED
               : whole_shift(execution->formula, source(execution, 1, lane), generic->immediate,
                             site_of(execution));
}

static Tag add_wholes(Execution *execution, int lane) {
    return has_wide_lanes(execution->generic)
               ? TAG_UNNAMED
               : whole_add(execution->formula, execution->generic->bit_trick->variant,
                           source(execution, 1, lane), source(execution, 0, lane),
                           site_of(execution));
}

// The variant is 1 for a conversion that truncates.
static Tag to_whole(Execution *execution, int lane) {
    return has_wide_lanes(execution->generic) && execution->generic->operands[0].size == 8
               ? TAG_UNNAMED
               : whole_from_float(execution->formula, source(execution, 0, lane),
                                  execution->generic->bit_trick->variant, site_of(execution));
}

static Tag from_whole(Execution *execution, int lane) {
    const Generic *generic = execution->generic;
    bool is_other_lane =
        generic->is_scalar && (lane > 0 || generic->operands[generic->visible_count - 1].size == 8);
    return is_other_lane ? TAG_UNNAMED
                         : whole_to_float(execution->formula, source(execution, 0, lane));
}

static const BitTrick TRICKS[] = {
    {"and", bitwise, BITWISE_AND},
    {"andn", bitwise, BITWISE_AND_NOT},
    {"or", bitwise, BITWISE_OR},
    {"xor", bitwise, BITWISE_XOR},
    {"btr", change_bit, BITWISE_AND_NOT},
    {"bts", change_bit, BITWISE_OR},
    {"btc", change_bit, BITWISE_XOR},
    {"shr", shift_right, 0},
    {"psrld", shift_right, 0},
    {"psrlq", shift_right, 0},
    {"sar", shift_right, 1},
    {"psrad", shift_right, 1},
    {"shl", shift_left, 0},
    {"pslld", shift_left, 0},
    {"add", add_wholes, EXPR_ADD},
    {"paddd", add_wholes, EXPR_ADD},
    {"sub", add_wholes, EXPR_SUB},
    {"psubd", add_wholes, EXPR_SUB},
    {"cvtps2dq", to_whole, 0},
    {"cvtss2si", to_whole, 0},
    {"cvttps2dq", to_whole, 1},
    {"cvttss2si", to_whole, 1},
    {"cvtdq2ps", from_whole, 0},
    {"cvtsi2ss", from_whole, 0},
};

const BitTrick *bit_tricks_choose(const Generic *generic) {
    for (size_t i = 0; i < COUNT_OF(TRICKS) && generic->operands[0].size >= 4; i++)
        if (strcmp(TRICKS[i].name, generic->name) == 0)
            return &TRICKS[i];
    return NULL;
}

void bit_tricks_refine(Execution *execution) {
    const Generic *generic = execution->generic;
    for (int lane = 0; lane < operand_words(&generic->operands[0]); lane++) {
        Word *result = &execution->out[0][lane];
        if (result->count != 0 || formula_op(execution->formula, result->tag) != EXPR_OPAQUE)
            continue;
        Tag tag = generic->bit_trick->word(execution, lane);
        if (tag != TAG_UNNAMED)
            result->tag = tag;
    }
}
