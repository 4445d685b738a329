#include "expr/bytes.h"

#include "expr/carry.h"
#include "expr/digest.h"
#include "expr/signs.h"
#include "expr/trees.h"

// Field b of EXPR_BYTES has a byte for each of the result's: 0, or its index with these flags.
enum { INDEX_BITS = 7, IS_SIGN = 8, IS_TAKEN = 16 };

bool bytes_are_packed(const Formula *formula, Tag tag) {
    ExprOp op = formula_node_op(formula, tag);
    return op == EXPR_BYTES || op == EXPR_JOINED ||
           carry_bytes(formula, digest_original(formula, tag));
}

static void constant_bytes(const Formula *formula, Tag tag, uint32_t bits, Byte *bytes) {
    // Under the tag of a float that is held as a double, a word has other bits than the tag.
    bool is_named = formula_address(formula, tag) && formula_bits(formula, tag) == bits;
    ConstantView view = formula_viewed(formula, tag);
    for (unsigned i = 0; i < WORD_BYTES; i++) {
        unsigned at = view.offset + i;
        bytes[i] = byte_constant((uint8_t)(bits >> 8 * i));
        if (is_named && i < type_size(view.type))
            bytes[i] = (Byte){view.word + at / 4, at % 4, false, bytes[i].value};
        else if (is_named && TYPE_INFO[view.type].kind == NUMBER_SIGNED)
            bytes[i] = byte_sign(bytes[i - 1]);
    }
}

void bytes_of_tag(const Formula *formula, Tag tag, Byte bytes[WORD_BYTES]) {
    tag = digest_original(formula, tag);
    const Byte *carried = carry_bytes(formula, tag);
    ExprOp op = formula_op(formula, tag);
    if (!tag_is_dynamic(tag) || op == EXPR_JOINED) {
        Tag rest = tag_is_dynamic(tag) ? formula_expr(formula, tag).b : tag;
        if (tag_is_dynamic(rest))
            bytes_of_tag(formula, rest, bytes);
        else
            constant_bytes(formula, rest, formula_bits(formula, rest), bytes);
    } else {
        for (int i = 0; i < WORD_BYTES; i++)
            bytes[i] = carried            ? carried[i]
                       : op == EXPR_BYTES ? byte_constant(0)
                                          : (Byte){tag, .index = (uint8_t)i};
    }
    if (op != EXPR_BYTES && op != EXPR_JOINED)
        return;
    Expr part = formula_expr(formula, op == EXPR_JOINED ? formula_expr(formula, tag).a : tag);
    for (int i = 0; i < WORD_BYTES; i++, part.b >>= 8)
        if (part.b & IS_TAKEN)
            bytes[i] = (Byte){part.a, part.b & INDEX_BITS, part.b & IS_SIGN, 0};
}

void bytes_split(Formula *formula, const Word *words, size_t size, Byte *bytes) {
    for (size_t done = 0; done < size; done += WORD_BYTES, words++) {
        Byte all[WORD_BYTES];
        if (word_is_dynamic(words))
            bytes_of_tag(formula, carry_revive(formula, word_settle(formula, words)), all);
        else
            constant_bytes(formula, words->count ? TAG_UNNAMED : words->tag, words->bits, all);
        for (size_t i = 0; i < WORD_BYTES && done + i < size; i++) {
            bytes[done + i] = all[i];
            bytes[done + i].value = (uint8_t)(words->bits >> 8 * i);
        }
    }
}

size_t bytes_run(const Formula *formula, const Byte *bytes, size_t size) {
    // Only the words of an input and of a page are known to lie one after the other.
    bool may_span = tag_is_dynamic(bytes->tag) ? carry_traits(formula, bytes->tag) & IS_INPUT_WORDS
                                               : bytes->tag != TAG_UNNAMED;
    size_t count = 1;
    for (const Byte *next = bytes + 1; count < size && !next->is_sign; next++, count++)
        if (bytes->is_sign || (next->tag != bytes->tag && !may_span) ||
            4 * ((int64_t)next->tag - bytes->tag) + next->index - bytes->index != (int64_t)count)
            break;
    return count;
}

bool bytes_are_integer(const Formula *formula, const Byte *bytes, size_t size, bool is_signed,
                       ElementType *type) {
    size_t width = bytes_run(formula, bytes, size);
    bool has_zeros = true;
    bool has_signs = is_signed;
    for (size_t i = width; i < size; i++) {
        has_zeros &= bytes[i].tag == TAG_UNNAMED && bytes[i].value == 0;
        has_signs &= bytes[i].is_sign && bytes[i].tag == bytes[width - 1].tag &&
                     bytes[i].index == bytes[width - 1].index;
    }
    *type = (has_signs ? TYPE_INT8 : TYPE_UINT8) + __builtin_ctzll(width);
    return !bytes->is_sign && bytes->tag != TAG_UNNAMED && (width & (width - 1)) == 0 &&
           (has_zeros || has_signs);
}

// Booleans and sign bits stay in their own forms, on which the processor can be asked what an
// instruction does. TAG_UNNAMED if there is other tensor data among the bytes.
static Tag join_booleans(Formula *formula, const Byte *bytes, Tag constants) {
    Tag joined = constants;
    for (size_t at = 0, count; at < WORD_BYTES && joined != TAG_UNNAMED; at += count) {
        Byte byte = bytes[at];
        count = bytes_run(formula, bytes + at, WORD_BYTES - at);
        if (tree_is(formula, byte.tag))
            joined = tree_splice(formula, joined, at,
                                 byte.is_sign ? tree_bit(formula, byte.tag, 8 * byte.index + 7)
                                              : byte.tag,
                                 byte.index, count);
        else if (tag_is_dynamic(byte.tag))
            joined = byte.is_sign ? TAG_UNNAMED
                                  : signs_splice(formula, joined, at, byte.tag, byte.index, count);
    }
    return joined;
}

static Tag pack(Formula *formula, const Byte *bytes, Tag constants, uint32_t site) {
    Tag packed = constants;
    for (unsigned first = 0, done = 0; first < WORD_BYTES; first++) {
        if (!tag_is_dynamic(bytes[first].tag) || done >> first & 1)
            continue;
        uint32_t places = 0;
        for (unsigned i = first; i < WORD_BYTES; i++) {
            if (bytes[i].tag != bytes[first].tag)
                continue;
            places |= (uint32_t)(IS_TAKEN | (bytes[i].is_sign ? IS_SIGN : 0) | bytes[i].index)
                      << 8 * i;
            done |= 1U << i;
        }
        Tag part = formula_node(formula, EXPR_BYTES, bytes[first].tag, places, site);
        packed = packed == TAG_ZERO ? part : formula_node(formula, EXPR_JOINED, part, packed, site);
    }
    return packed;
}

Word bytes_join(Formula *formula, const Byte bytes[WORD_BYTES], uint32_t site) {
    uint32_t bits = 0;
    uint32_t constants = 0;
    Tag any = 0;
    for (int i = 0; i < WORD_BYTES; i++) {
        bits |= (uint32_t)bytes[i].value << 8 * i;
        constants |= tag_is_dynamic(bytes[i].tag) ? 0 : (uint32_t)bytes[i].value << 8 * i;
        any |= bytes[i].tag;
    }
    ElementType type;
    bool is_integer = bytes_are_integer(formula, bytes, WORD_BYTES, true, &type);
    if (is_integer && type == TYPE_INT32 && bytes->index == 0)
        return word_of(bits, bytes->tag);
    if (!tag_is_dynamic(any))
        return is_integer && type != TYPE_INT32
                   ? word_of(bits,
                             formula_view(formula, (ConstantView){bytes->tag, bytes->index, type}))
                   : word_concrete(bits);
    Tag literal = formula_literal(formula, constants);
    Tag tag = join_booleans(formula, bytes, literal);
    if (tag == TAG_UNNAMED)
        tag = pack(formula, bytes, literal, site);
    return tag_is_dynamic(tag) ? word_of(bits, tag) : word_concrete(bits);
}

Word bytes_replace(Formula *formula, const Word *word, const Word *part, size_t size,
                   uint32_t site) {
    Byte bytes[WORD_BYTES];
    bytes_split(formula, word, WORD_BYTES, bytes);
    bytes_split(formula, part, size, bytes);
    return bytes_join(formula, bytes, site);
}

Word bytes_extend(Formula *formula, const Word *word, size_t size, bool has_sign, uint32_t site) {
    Byte bytes[WORD_BYTES];
    bytes_split(formula, word, size, bytes);
    for (size_t i = size; i < WORD_BYTES; i++)
        bytes[i] = has_sign ? byte_sign(bytes[size - 1]) : byte_constant(0);
    return bytes_join(formula, bytes, site);
}

Word bytes_gather(Formula *formula, const Word *words, const uint8_t places[WORD_BYTES],
                  uint32_t site) {
    Byte bytes[WORD_BYTES];
    for (int i = 0; i < WORD_BYTES; i++) {
        Byte all[WORD_BYTES];
        if (places[i])
            bytes_split(formula, &words[(places[i] - 1) / 4], WORD_BYTES, all);
        bytes[i] = places[i] ? all[(places[i] - 1) % 4] : byte_constant(0);
    }
    return bytes_join(formula, bytes, site);
}

Tag bytes_bitwise(Formula *formula, Bitwise op, Tag a, Tag b, uint32_t site) {
    Byte left[WORD_BYTES];
    Byte right[WORD_BYTES];
    bytes_of_tag(formula, a, left);
    bytes_of_tag(formula, b, right);
    uint8_t neutral = op == BITWISE_AND || op == BITWISE_AND_NOT ? UINT8_MAX : 0;
    for (int i = 0; i < WORD_BYTES; i++) {
        bool is_inverted = op == BITWISE_AND_NOT;
        if (is_inverted && !tag_is_dynamic(left[i].tag))
            left[i] = byte_constant((uint8_t)~left[i].value);
        if (byte_is(left[i], neutral) ||
            (op != BITWISE_XOR && byte_is(right[i], (uint8_t)~neutral)))
            left[i] = right[i];
        else if ((is_inverted || !byte_is(right[i], neutral)) &&
                 (op == BITWISE_XOR || !byte_is(left[i], (uint8_t)~neutral)))
            return TAG_UNNAMED;
    }
    Word word = bytes_join(formula, left, site);
    return word_settle(formula, &word);
}
