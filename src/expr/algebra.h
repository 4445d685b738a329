// Arithmetic on tags. nans.h says what becomes of tests for NaNs and infinities.
#pragma once

#include "expr/formula.h"

// A sum of products is far too long to keep whole. It keeps as nodes only the products that are a
// weight's first use in the region, which is enough to place every weight. Of the others it keeps
// the number, the first and the last, which is enough to place the sum, and their digest
// (digest.h), which shows whether they are all as its operator has them.
//
// While a sum grows, this summary travels with the word instead of being a node.
enum {
    PLANE_BITS,
    PLANE_TAG,   // the word itself, or the part of a sum that is nodes
    PLANE_COUNT, // the other products; 0 for a plain word
    PLANE_FIRST_X,
    PLANE_FIRST_W,
    PLANE_LAST_X,
    PLANE_LAST_W,
    PLANE_DIGEST, // 0 for a run or a lone product
    PLANE_TOTAL,
    PLAIN_PLANES = PLANE_COUNT,
};

// The count of a product that has not joined a sum. Its factors are last_x and last_w.
#define LONE_PRODUCT 0xffffffffU
// Added to the count while the products are first uses, evenly spaced from the first to the last.
// A dense layer uses each weight once, and would otherwise need a node for each.
#define IN_RUN 0x40000000U

// Words are made and copied in pieces of one size, since a load that spans several stores stalls.
typedef uint32_t WordPiece __attribute__((vector_size(16)));

typedef union {
    struct {
        uint32_t bits;
        Tag tag;
        uint32_t count;
        Tag first_x, first_w, last_x, last_w;
        uint32_t digest;
    };
    uint32_t planes[PLANE_TOTAL];
    WordPiece pieces[2];
} Word;

static inline Word word_of(uint32_t bits, Tag tag) {
    return (Word){.pieces = {{bits, tag}}};
}
// A word that does not depend on the input and comes from nowhere in particular.
static inline Word word_concrete(uint32_t bits) {
    return word_of(bits, bits ? TAG_UNNAMED : TAG_ZERO);
}
static inline bool word_is_dynamic(const Word *word) {
    return word->count ? tag_is_dynamic(word->last_x | word->last_w) : tag_is_dynamic(word->tag);
}

// One tag for the word, never TAG_UNNAMED.
Tag word_settle(Formula *formula, const Word *word);
// The caller fills in the bits of these results.
Word word_multiply(Formula *formula, const Word *a, const Word *b);
Word word_add(Formula *formula, const Word *a, const Word *b);

// A linear Resize and a transform have a few coefficients, which each result takes in another
// order. So all their products are kept, as if they were first uses.
bool sum_keeps_product(const Formula *formula, Tag sum, Tag factor, Tag weight);

// Two copies of an unfinished sum, or the two sides of a branch, may have made separate nodes.
// So may a repeated computation, once the table of recent nodes has lost the first.
bool algebra_are_same(const Formula *formula, Tag a, Tag b);
// Whether `tag` is a maximum or a minimum, of any kind, of these two in either order.
bool algebra_is_extremum_of(const Formula *formula, Tag tag, Tag a, Tag b);
// Any operator of one or two operands. An unused `b` is TAG_ZERO.
Tag algebra_apply(Formula *formula, ExprOp op, Tag a, Tag b);
// For a constant that a maximum, a minimum or a sum starts from and that cannot affect it.
bool algebra_is_neutral(const Formula *formula, ExprOp op, Tag tag);

typedef struct {
    Tag test; // static if the outcome is known
    bool negated;
} Condition;

Tag algebra_select(Formula *formula, Condition condition, Tag if_true, Tag if_false);
static inline Tag algebra_select_by(Formula *formula, Tag test, Tag if_true, Tag if_false) {
    return algebra_select(formula, (Condition){test, false}, if_true, if_false);
}
// What `tag` is once the outcome of `test` is known.
Tag algebra_given(const Formula *formula, Tag tag, Tag test, bool outcome);
// All ones where the condition holds.
Tag algebra_mask(Formula *formula, Condition condition);
// Whether the word is all ones or all zeros, by one condition.
bool algebra_is_mask(const Formula *formula, Tag tag);
// Whether the sign bit is set.
Condition algebra_sign(Formula *formula, Tag tag);
// Chooses by the sign bit of `control`.
Tag algebra_blend(Formula *formula, Tag control, Tag if_set, Tag if_clear);
// Rounds towards zero.
Tag algebra_truncate(Formula *formula, Tag number);

typedef enum { BITWISE_AND, BITWISE_AND_NOT, BITWISE_OR, BITWISE_XOR } Bitwise;

static inline uint64_t bitwise_evaluate(Bitwise op, uint64_t a, uint64_t b) {
    const uint64_t results[] = {a & b, ~a & b, a | b, a ^ b};
    return results[op];
}

// Understands masks and the sign bit. Anything else is opaque, at `site`.
Tag algebra_bitwise(Formula *formula, Bitwise op, Tag a, Tag b, uint32_t site);
Tag algebra_opaque(Formula *formula, Tag a, Tag b, uint32_t site);

// What an operator computes.
float algebra_evaluate(ExprOp op, float a, float b);
