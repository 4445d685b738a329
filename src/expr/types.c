#include "expr/types.h"

#include "expr/carry.h"
#include "expr/digest.h"
#include "expr/nans.h"
#include "expr/trees.h"
#include "support/bits.h"

// Nested selects and changes of sign, on the way to a double's halves.
enum { MAX_DEPTH = 8 };

static ElementType known_type(const Formula *formula, Tag tag) {
    return tag_is_node(tag) ? formula->node_types.items[tag - FIRST_NODE]
           : tag_is_dynamic(tag)
               ? carry_traits(formula, digest_original(formula, tag)) >> TRAITS_TYPE_SHIFT
               : formula_viewed(formula, tag).type;
}

// For a comparison, the type in which it compares.
static ElementType type_of_node(const Formula *formula, Tag tag) {
    ExprOp op = formula_op(formula, tag);
    if (op == EXPR_VIEW || op == EXPR_CAST || op == EXPR_NUMBER)
        return formula_bits(formula, formula_expr(formula, tag).c);
    Tag operands[3];
    int count = op_is_opaque(op) ? 0 : formula_operands(formula, tag, operands);
    bool picks_constant =
        op == EXPR_SELECT && count == 3 && !tag_is_dynamic(operands[1] | operands[2]);
    for (int i = op == EXPR_SELECT; i < count; i++)
        if ((picks_constant || tag_is_dynamic(operands[i])) &&
            known_type(formula, operands[i]) == TYPE_FLOAT64)
            return TYPE_FLOAT64;
    return TYPE_FLOAT32;
}

// Types are worked out only when asked for, so float32 code does not pay for them.
ElementType types_of(Formula *formula, Tag tag) {
    if (!formula->has_other_types)
        return TYPE_FLOAT32;
    while (tag_is_node(tag) && formula->node_types.count <= tag - FIRST_NODE) {
        ElementType type = type_of_node(formula, FIRST_NODE + (Tag)formula->node_types.count);
        if (!list_push(&formula->node_types, (uint8_t)type)) {
            formula->exhausted = true;
            return TYPE_FLOAT32;
        }
    }
    return known_type(formula, tag);
}

Tag types_cast(Formula *formula, Tag number, ElementType type) {
    // A cast that has lost nothing need not be on the way.
    if (formula_node_op(formula, number) == EXPR_CAST &&
        type_holds(types_of(formula, number), types_of(formula, formula_expr(formula, number).a)))
        number = formula_expr(formula, number).a;
    if (types_of(formula, number) == type)
        return number;
    formula->has_other_types = true;
    return formula_node(formula, EXPR_CAST, number, 0, formula_literal(formula, type));
}

Tag types_view(Formula *formula, Byte first, ElementType type) {
    formula->has_other_types = true;
    return formula_node(formula, EXPR_VIEW, first.tag, formula_literal(formula, first.index),
                        formula_literal(formula, type));
}

static Tag constant_double(Formula *formula, Tag low, Tag high, uint64_t bits) {
    bool is_stored = high == low + 1 && formula_address(formula, low) &&
                     formula_address(formula, high) == formula_address(formula, low) + 4;
    Tag view =
        is_stored ? formula_view(formula, (ConstantView){low, 0, TYPE_FLOAT64}) : TAG_UNNAMED;
    return view != TAG_UNNAMED ? view : formula_double_literal(formula, bits);
}

// A branch, a blend or a change of sign works on each word by itself. TAG_UNNAMED if the results
// are not the halves of one number.
static Tag join_halves(Formula *formula, Tag low, Tag high, int depth) {
    ExprOp op = formula_op(formula, high);
    if (tag_is_dynamic(low) ? algebra_are_same(formula, low, high) : low == high)
        return low;
    if (depth == MAX_DEPTH)
        return TAG_UNNAMED;
    if (op == EXPR_NEG || op == EXPR_ABS) {
        Tag number = join_halves(formula, low, formula_expr(formula, high).a, depth + 1);
        return number == TAG_UNNAMED ? number : algebra_apply(formula, op, number, TAG_ZERO);
    }
    if (op == EXPR_SELECT || formula_op(formula, low) == EXPR_SELECT) {
        Tag test = formula_expr(formula, op == EXPR_SELECT ? high : low).a;
        // In `isnan(x) ? -inf : y` the upper word of -inf is itself a NaN, and so has left no
        // select.
        bool is_special;
        if (op != EXPR_SELECT && nans_tested_value(formula, test, &is_special) &&
            algebra_are_same(formula, algebra_given(formula, low, test, !is_special), high))
            return high;
        Tag sides[2];
        for (int outcome = 0; outcome < 2; outcome++) {
            sides[outcome] = join_halves(formula, algebra_given(formula, low, test, outcome),
                                         algebra_given(formula, high, test, outcome), depth + 1);
            if (sides[outcome] == TAG_UNNAMED)
                return TAG_UNNAMED;
        }
        return algebra_select_by(formula, test, sides[1], sides[0]);
    }
    if (op != EXPR_WORD || formula_op(formula, low) != EXPR_WORD || tag_is_dynamic(low ^ high))
        return TAG_UNNAMED;
    low = digest_original(formula, low);
    if (tag_is_dynamic(low))
        return digest_original(formula, high) == low + 1 &&
                       types_of(formula, low) == TYPE_FLOAT32 && !bytes_are_packed(formula, low)
                   ? types_view(formula, (Byte){.tag = low}, TYPE_FLOAT64)
                   : TAG_UNNAMED;
    return constant_double(formula, low, high,
                           (uint64_t)formula_bits(formula, high) << 32 |
                               formula_bits(formula, low));
}

Word types_read_double(Formula *formula, const Word words[2], bool names, uint32_t site) {
    uint64_t bits = (uint64_t)words[1].bits << 32 | words[0].bits;
    Word word = words[0];
    word.bits = bits_of_float((float)element_get(TYPE_FLOAT64, &bits, 0));
    bool is_one_tag = memcmp(words[0].planes + PLANE_TAG, words[1].planes + PLANE_TAG,
                             sizeof word.planes - sizeof word.bits) == 0;
    if (is_one_tag && (word.count != 0 || word.tag > TAG_UNNAMED))
        return word;
    if (!word_is_dynamic(&words[0]) && !word_is_dynamic(&words[1]))
        return names
                   ? word_of(word.bits, constant_double(formula, words[0].tag, words[1].tag, bits))
               : is_one_tag ? word_concrete(word.bits)
                            : word_of(word.bits, TAG_UNNAMED);
    Tag low = word_settle(formula, &words[0]);
    Tag high = word_settle(formula, &words[1]);
    Tag tag = join_halves(formula, low, high, 0);
    return word_of(word.bits, tag != TAG_UNNAMED ? tag : algebra_opaque(formula, low, high, site));
}

Word types_narrow(Formula *formula, Word number) {
    // A sum stays unfinished unless it needs the cast.
    Tag parts[] = {number.tag, number.count ? number.last_x : 0, number.count ? number.last_w : 0};
    for (size_t i = number.count == LONE_PRODUCT; i < COUNT_OF(parts); i++)
        if (tag_is_dynamic(parts[i]) && types_of(formula, parts[i]) == TYPE_FLOAT64)
            return word_of(number.bits,
                           types_cast(formula, word_settle(formula, &number), TYPE_FLOAT32));
    return number;
}

static bool may_be_half(Formula *formula, Tag tag) {
    if (!tag_is_node(tag))
        return false;
    // A Relu on an input chooses between its raw words.
    bool is_chosen = formula_op(formula, tag) == EXPR_SELECT && !tree_is(formula, tag) &&
                     types_of(formula, formula_expr(formula, tag).a) == TYPE_FLOAT64;
    return is_chosen || types_of(formula, tag) == TYPE_FLOAT64;
}

bool types_join_double(Formula *formula, Tag tags[2]) {
    if (!formula->has_other_types ||
        (!may_be_half(formula, tags[0]) && !may_be_half(formula, tags[1])))
        return false;
    Tag number = join_halves(formula, tags[0], tags[1], 0);
    if (!tag_is_node(number) || types_of(formula, number) != TYPE_FLOAT64)
        return false;
    tags[0] = tags[1] = number;
    return true;
}
