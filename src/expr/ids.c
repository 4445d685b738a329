#include "expr/ids.h"

#include <float.h>

#include <string.h>

#include "expr/carry.h"
#include "expr/trees.h"
#include "expr/zeros.h"

// As floats, these would be subnormal or not numbers.
enum { MAX_SAMPLE_ID = 1 << 23 };
enum { MAX_DEPTH = 6, MAX_STORED_PIECES = 1 << 22 };

// Every id goes through the same arithmetic, so a function is kept once, apart from its id.
typedef struct {
    size_t first_piece;
    int count;
    int64_t last;
    bool is_wide;
    uint32_t constant_bits;
} Stored;

struct Ids {
    Map samples;  // by element
    Map limits;   // likewise
    Map elements; // the id and, above it, the literal of the function's number
    Map numbers;  // by hash
    LIST(Stored) functions;
    LIST(Piece) pieces;
};

Ids *ids_new(void) {
    return calloc(1, sizeof(Ids));
}

void ids_free(Ids *ids) {
    if (!ids)
        return;
    map_free(&ids->samples);
    map_free(&ids->limits);
    map_free(&ids->elements);
    map_free(&ids->numbers);
    list_free(&ids->functions);
    list_free(&ids->pieces);
    free(ids);
}

void ids_note_input(Formula *formula, Tag element, uint32_t bits) {
    if (bits + MAX_SAMPLE_ID < 2 * MAX_SAMPLE_ID)
        formula_remember(formula, &formula->ids->samples, element, bits);
}

bool ids_exist(const Formula *formula) {
    return formula->ids->samples.count > 0;
}

bool ids_is_small(const Formula *formula, Tag element) {
    return map_find(&formula->ids->samples, element);
}

bool ids_knows(const Formula *formula, Tag element) {
    return ids_is_small(formula, element) || map_find(&formula->ids->elements, element);
}

int32_t ids_sample(const Formula *formula, Tag id) {
    const MapValue *sample = map_find(&formula->ids->samples, id);
    return sample ? (int32_t)sample->number : 0;
}

int64_t ids_limit(const Formula *formula, Tag id) {
    const MapValue *limit = map_find(&formula->ids->limits, id);
    return limit ? (int64_t)limit->number : INT32_MAX;
}

void ids_note_limit(Formula *formula, Tag id, int64_t limit) {
    if (limit < ids_limit(formula, id))
        formula_remember(formula, &formula->ids->limits, id, (uint64_t)limit);
}

void ids_note_element(Formula *formula, Tag element, Expr integer) {
    formula_remember(formula, &formula->ids->elements, element,
                     (uint64_t)integer.b << 32 | integer.a);
}

static IdFunction unknown(void) {
    IdFunction function = id_function_constant(0);
    function.values.count = 0;
    return function;
}

static IdFunction stored_function(const Ids *ids, Tag id, size_t number) {
    const Stored *stored = &ids->functions.items[number];
    IdFunction function;
    function.id = id;
    function.is_wide = stored->is_wide;
    function.values.count = stored->count;
    function.values.last = stored->last;
    memcpy(function.values.pieces, ids->pieces.items + stored->first_piece,
           (size_t)stored->count * sizeof(Piece));
    return function;
}

IdFunction ids_function_of_node(const Formula *formula, Expr node) {
    return stored_function(formula->ids, node.a, formula_bits(formula, node.b));
}

uint32_t *ids_constant_bits(const Formula *formula, Expr node) {
    return &formula->ids->functions.items[formula_bits(formula, node.b)].constant_bits;
}

// The literal of the function's number.
static Tag store(Formula *formula, const IdFunction *function) {
    Ids *ids = formula->ids;
    const Piecewise *values = &function->values;
    uint64_t hash = hash_mix((uint64_t)values->last, function->is_wide);
    for (const Piece *piece = values->pieces; piece < values->pieces + values->count; piece++)
        hash = hash_mix(
            hash_mix(hash + (uint32_t)(piece->first ^ piece->shift), (uint64_t)piece->slope),
            (uint64_t)(piece->offset + piece->base));
    const MapValue *known = map_find(&ids->numbers, hash);
    if (known) {
        IdFunction twin = stored_function(ids, function->id, known->number);
        if (twin.is_wide == function->is_wide && piecewise_equal(&twin.values, values))
            return formula_literal(formula, (uint32_t)known->number);
    }
    Stored stored = {ids->pieces.count, values->count, values->last, function->is_wide, 0};
    if (ids->pieces.count > MAX_STORED_PIECES ||
        !list_reserve(&ids->pieces, ids->pieces.count + (size_t)values->count) ||
        !list_push(&ids->functions, stored))
        return TAG_UNNAMED;
    for (int i = 0; i < values->count; i++)
        ids->pieces.items[ids->pieces.count++] = values->pieces[i];
    formula_remember(formula, &ids->numbers, hash, ids->functions.count - 1);
    return formula_literal(formula, (uint32_t)ids->functions.count - 1);
}

static Piecewise is_negative(Piecewise values) {
    return piecewise_less(values, piecewise_constant(0));
}

// Turns a function of the upper half of a 64-bit id into one of the id.
static void take_as_upper_half(const Formula *formula, IdFunction *function) {
    const Piece *below = piecewise_piece_at(&function->values, -1);
    const Piece *above = piecewise_piece_at(&function->values, 0);
    if (!below || !above ||
        ids_sample(formula, function->id) != -(ids_sample(formula, function->id - 1) < 0))
        return;
    function->id--;
    function->is_wide = true;
    function->values = piecewise_select(is_negative(piecewise_line(1, 0)),
                                        piecewise_constant(piece_value(below, -1)),
                                        piecewise_constant(piece_value(above, 0)));
}

void ids_unite(const Formula *formula, IdFunction *a, IdFunction *b) {
    IdFunction *later = a->id > b->id ? a : b;
    const IdFunction *earlier = later == a ? b : a;
    // Code with no 64-bit comparison takes the sign from the upper half.
    if (later->id == earlier->id + 1 && !later->is_wide &&
        (earlier->is_wide || piecewise_is_steps(&later->values)))
        take_as_upper_half(formula, later);
    if (a->id && b->id && a->id != b->id)
        a->values.count = b->values.count = 0;
    a->id = b->id = a->id ? a->id : b->id;
    a->is_wide = b->is_wide = a->is_wide || b->is_wide;
}

static IdFunction low_word(IdFunction function) {
    function.values = piecewise_wrap(function.values, 32, true);
    return function;
}

// The function whose low 32 bits an EXPR_INTEGER node is, or an element that stands for one.
static IdFunction whole_function(const Formula *formula, Tag tag) {
    if (formula_op(formula, tag) == EXPR_INTEGER)
        return ids_function_of_node(formula, formula_expr(formula, tag));
    const MapValue *known = map_find(&formula->ids->elements, tag);
    return known ? ids_function_of_node(formula,
                                        (Expr){(Tag)known->number, (Tag)(known->number >> 32), 0})
                 : unknown();
}

static IdFunction function_of(const Formula *formula, Tag tag, int depth);

static IdFunction function_of_select(const Formula *formula, Expr select, int depth) {
    IdFunction test = function_of(formula, select.a, depth);
    if (!id_function_is_known(&test))
        return test;
    IdFunction yes = function_of(formula, select.b, depth);
    IdFunction no = function_of(formula, select.c, depth);
    ids_unite(formula, &test, &yes);
    ids_unite(formula, &test, &no);
    ids_unite(formula, &test, &yes);
    test.values = piecewise_select(test.values, yes.values, no.values);
    return test;
}

// A test of the sign bit looks like a float's comparison with zero, and so does what it chooses.
static IdFunction function_of_sign(const Formula *formula, ExprOp op, Expr node, int depth) {
    bool tests_mask =
        op == EXPR_LESS && node.a == TAG_ZERO && formula_op(formula, node.b) == EXPR_SELECT;
    if (!tests_mask && !formula_has_bits(formula, node.b, 0))
        return unknown();
    IdFunction function = function_of(formula, tests_mask ? node.b : node.a, depth);
    Piecewise zero = piecewise_constant(0);
    Piecewise values = function.values;
    Piecewise test = tests_mask ? piecewise_less(zero, values) : is_negative(values);
    function.values = op == EXPR_LESS       ? test
                      : op == EXPR_AT_LEAST ? piecewise_select(test, zero, values)
                                            : piecewise_select(test, values, zero);
    return function;
}

// So does a change of the sign bit look like a float's.
static IdFunction with_sign_changed(IdFunction function, ExprOp op) {
    function.values = piecewise_add(function.values, piecewise_constant(INT32_MIN));
    function.values = piecewise_wrap(function.values, op == EXPR_NEG ? 32 : 31, op == EXPR_NEG);
    return function;
}

static IdFunction function_of_bytes(const Formula *formula, Tag packed, int depth) {
    Byte bytes[WORD_BYTES];
    bytes_of_tag(formula, packed, bytes);
    IdFunction sum = id_function_constant(0);
    for (size_t at = 0, count; at < WORD_BYTES && id_function_is_known(&sum); at += count) {
        Byte byte = bytes[at];
        bool is_data = tag_is_dynamic(byte.tag);
        count = is_data ? bytes_run(formula, bytes + at, WORD_BYTES - at) : 1;
        IdFunction part =
            is_data ? function_of(formula, byte.tag, depth) : id_function_constant(byte.value);
        if (!id_function_is_known(&part) || byte.index + count > WORD_BYTES)
            return unknown();
        if (is_data)
            part.values = piecewise_divide(part.values, 1 << 8 * byte.index);
        if (is_data && byte.is_sign)
            part.values = piecewise_divide(piecewise_wrap(part.values, 8, true), 1 << 8);
        ids_unite(formula, &sum, &part);
        sum.values = piecewise_add(
            sum.values, piecewise_multiply(piecewise_wrap(part.values, 8 * (int)count, false),
                                           piecewise_constant(1 << 8 * at)));
    }
    return low_word(sum);
}

static IdFunction function_of(const Formula *formula, Tag tag, int depth) {
    if (depth < MAX_DEPTH && bytes_are_packed(formula, tag))
        return function_of_bytes(formula, tag, depth + 1);
    if (!tag_is_dynamic(tag))
        return id_function_constant((int32_t)formula_bits(formula, tag));
    if (!tag_is_node(tag))
        return ids_is_small(formula, tag) ? (IdFunction){tag, false, piecewise_line(1, 0)}
                                          : low_word(whole_function(formula, tag));
    ExprOp op = depth < MAX_DEPTH ? formula_op(formula, tag) : EXPR_OPAQUE;
    Expr node = formula_expr(formula, tag);
    switch (op) {
    case EXPR_INTEGER: return low_word(ids_function_of_node(formula, node));
    case EXPR_SELECT: return function_of_select(formula, node, depth + 1);
    case EXPR_NEG:
    case EXPR_ABS: return with_sign_changed(function_of(formula, node.a, depth + 1), op);
    case EXPR_LESS:
    case EXPR_AT_LEAST:
    case EXPR_AT_MOST: return function_of_sign(formula, op, node, depth + 1);
    default: return unknown();
    }
}

static IdFunction function_of_word(const Formula *formula, const Word *word) {
    if (!word_is_dynamic(word))
        return id_function_constant((int32_t)word->bits);
    return word->count == 0 ? function_of(formula, word->tag, 0) : unknown();
}

// The low word of a large product wraps too often to be put together with the high one again.
static bool read_as_written(const Formula *formula, const Word words[2], IdFunction *whole) {
    if (words[0].count != 0 || words[1].count != 0 || !tag_is_dynamic(words[0].tag & words[1].tag))
        return false;
    *whole = whole_function(formula, words[0].tag);
    IdFunction high = whole_function(formula, words[1].tag);
    Piecewise expected = piecewise_divide(whole->values, (Wide)1 << 32);
    if (!id_function_is_known(&high) || high.id != whole->id ||
        !piecewise_equal(&high.values, &expected))
        return false;
    whole->is_wide |= high.is_wide;
    whole->values = piecewise_wrap(whole->values, 64, true);
    return true;
}

IdFunction ids_read(Formula *formula, const Word *words, size_t size) {
    IdFunction whole;
    if (size == 8 && read_as_written(formula, words, &whole))
        return whole;
    IdFunction low = function_of_word(formula, &words[0]);
    if (size < 4)
        low.values = piecewise_wrap(low.values, 8 * (int)size, true);
    if (size < 8 || !id_function_is_known(&low))
        return low;
    IdFunction high = function_of_word(formula, &words[1]);
    if (high.id == low.id + 1 && !high.is_wide)
        take_as_upper_half(formula, &high);
    ids_unite(formula, &low, &high);
    low.values = piecewise_add(piecewise_multiply(high.values, piecewise_constant((Wide)1 << 32)),
                               piecewise_wrap(low.values, 32, false));
    return low;
}

bool ids_gives(const Formula *formula, const IdFunction *function, uint64_t bits, size_t size) {
    int32_t sample = ids_sample(formula, function->id);
    const Piece *piece = piecewise_piece_at(&function->values, sample);
    // A large sample lies beyond the known turns of a remainder. The lookup has the last word.
    if (!piece)
        return piecewise_piece_at(&function->values, 0) != NULL;
    return ((uint64_t)piece_value(piece, sample) ^ bits) << (64 - 8 * size) == 0;
}

// Whether the function is this one whatever the input holds.
static bool is_exactly(const IdFunction *function, Piecewise values) {
    return !function->is_wide && piecewise_equal(&function->values, &values);
}

Tag ids_integer(Formula *formula, const IdFunction *function, uint32_t site) {
    if (id_function_is_known(function)) {
        Wide first = function->values.pieces[0].offset;
        if (is_exactly(function, piecewise_constant(first)))
            return formula_literal(formula, (uint32_t)first);
        if (is_exactly(function, piecewise_line(1, 0)))
            return function->id;
        Tag number = store(formula, function);
        if (number != TAG_UNNAMED)
            return formula_node(formula, EXPR_INTEGER, function->id, number, site);
    }
    return algebra_opaque(formula, function->id, TAG_ZERO, site);
}

static Tag number_node(Formula *formula, const IdFunction *function, ElementType type) {
    formula->has_other_types |= type != TYPE_FLOAT32;
    Tag number =
        function->id && id_function_is_known(function) ? store(formula, function) : TAG_UNNAMED;
    return number == TAG_UNNAMED ? number
                                 : formula_node(formula, EXPR_NUMBER, function->id, number,
                                                formula_literal(formula, type));
}

Tag ids_number(Formula *formula, const Word *words, size_t size, ElementType type) {
    IdFunction function = ids_read(formula, words, size);
    // However large on the sample, a word that is converted is an integer.
    if (size == 4 && words->count == 0 && (carry_traits(formula, words->tag) & IS_INPUT_WORDS))
        function = (IdFunction){words->tag, false, piecewise_line(1, 0)};
    return number_node(formula, &function, type);
}

// The value of a double from 2^52 up, whose lower half alone may be a function of an id, or of one
// that an earlier sum has given. `*unit` gets what all its values are multiples of.
static IdFunction whole_double(Formula *formula, const Word words[2], Wide *unit) {
    enum { BIAS_OF_WHOLES = 1023 + 52, UPPER_FRACTION_BITS = 20, MAX_SHIFT = 32 };
    *unit = 1;
    if (words[0].count == 0 && words[0].tag == words[1].tag &&
        formula_node_op(formula, words[0].tag) == EXPR_NUMBER)
        return ids_function_of_node(formula, formula_expr(formula, words[0].tag));
    uint32_t upper = words[1].bits, leading_one = 1U << UPPER_FRACTION_BITS;
    uint32_t shift = ((upper & INT32_MAX) >> UPPER_FRACTION_BITS) - BIAS_OF_WHOLES;
    if (word_is_dynamic(&words[1]) || shift > MAX_SHIFT)
        return unknown();
    *unit = (Wide)1 << shift;
    IdFunction function = function_of_word(formula, &words[0]);
    Wide top = (Wide)(leading_one | (upper & (leading_one - 1))) << 32;
    function.values = piecewise_multiply(
        piecewise_add(piecewise_wrap(function.values, 32, false), piecewise_constant(top)),
        piecewise_constant(upper >> 31 ? -*unit : *unit));
    return function;
}

// Whether a double holds each of its values, which are multiples of `unit`.
static bool fits_in_double(const Piecewise *values, Wide unit) {
    Wide most = unit << DBL_MANT_DIG;
    bool fits = piecewise_is_total(values);
    for (const Piece *piece = values->pieces; piece < values->pieces + values->count; piece++) {
        Wide ends[] = {piece_value(piece, piece->first),
                       piece_value(piece, piecewise_piece_last(values, piece))};
        fits &= ends[0] >= -most && ends[0] <= most && ends[1] >= -most && ends[1] <= most;
    }
    return fits;
}

Tag ids_add_doubles(Formula *formula, const Word a[2], const Word b[2], bool subtracts) {
    // Two halves of one number are no such trick.
    if (word_is_dynamic(&a[0]) == word_is_dynamic(&a[1]) &&
        word_is_dynamic(&b[0]) == word_is_dynamic(&b[1]))
        return TAG_UNNAMED;
    Wide units[2];
    IdFunction left = whole_double(formula, a, &units[0]);
    IdFunction right = whole_double(formula, b, &units[1]);
    IdFunction *later = left.id > right.id ? &left : &right;
    if (left.id && right.id && later->id == (left.id ^ right.id ^ later->id) + 1 && !later->is_wide)
        take_as_upper_half(formula, later);
    ids_unite(formula, &left, &right);
    left.values = (subtracts ? piecewise_subtract : piecewise_add)(left.values, right.values);
    return fits_in_double(&left.values, units[0] < units[1] ? units[0] : units[1])
               ? number_node(formula, &left, TYPE_FLOAT64)
               : TAG_UNNAMED;
}

Tag ids_test(Formula *formula, const IdFunction *function, uint32_t site) {
    // The word may be a float after all, whose sample happens to be zero.
    if (is_exactly(function, is_negative(piecewise_line(1, 0))))
        return zeros_sign_test(formula, function->id);
    // Functions cover 32 bits. A test that none of those ids passes may be for a larger one.
    if (function->is_wide && function->values.count == 1 && piecewise_is_total(&function->values))
        return algebra_opaque(formula, function->id, TAG_ZERO, site);
    return ids_integer(formula, function, site);
}

Tag ids_join_tests(Formula *formula, Tag tree, uint32_t site) {
    uint32_t leaves[2];
    if (!tree_is(formula, tree) || !tree_has_two_values(formula, tree, leaves))
        return tree;
    Expr top = formula_expr(formula, tree);
    if (!tag_is_dynamic(top.b | top.c))
        return tree;
    IdFunction test = function_of(formula, tree, 0);
    test.values = piecewise_equals(test.values, piecewise_constant((int32_t)leaves[0]));
    if (!id_function_is_known(&test))
        return tree;
    return algebra_select_by(formula, ids_test(formula, &test, site),
                             formula_literal(formula, leaves[0]),
                             formula_literal(formula, leaves[1]));
}

bool ids_write(Formula *formula, const IdFunction *function, size_t size, Word *words,
               uint32_t site) {
    uint64_t bits = (size == 8 ? (uint64_t)words[1].bits << 32 : 0) | words[0].bits;
    if (!function->id || !ids_gives(formula, function, bits, size))
        return false;
    IdFunction rest = *function;
    rest.values = piecewise_wrap(rest.values, 8 * (int)size, true);
    words[0] = word_of(words[0].bits, ids_integer(formula, &rest, site));
    if (size == 8) {
        rest.values = piecewise_divide(rest.values, (Wide)1 << 32);
        words[1] = word_of(words[1].bits, ids_integer(formula, &rest, site));
    }
    return true;
}

Tag ids_lookup(Formula *formula, const IdFunction *address, Tag loaded) {
    Tag number = store(formula, address);
    return number == TAG_UNNAMED ? TAG_UNNAMED
                                 : formula_node(formula, EXPR_LOOKUP, address->id, number, loaded);
}
