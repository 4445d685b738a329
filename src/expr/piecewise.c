#include "expr/piecewise.h"

#include <math.h>
#include <stddef.h>
#include <string.h>

#include "support/bits.h"

enum { NEGATIVE_PIECES = MAX_FUNCTION_PIECES / 2, MAX_STEPS = 4 * MAX_FUNCTION_PIECES };

// Within these bounds, no sum of two values overflows.
#define MAX_SLOPE ((Wide)1 << 92)
#define MAX_OFFSET ((Wide)1 << 124)

// Takes pieces in rising order, and keeps the unbroken run of them around zero.
typedef struct {
    Piecewise function;
    bool is_closed;
} Builder;

// A stretch on which both operands are straight.
typedef struct {
    int64_t first, last;
    Piece a, b;
} Stretch;

typedef void Operation(Builder *builder, const Stretch *stretch);

static Wide magnitude(Wide value) {
    return value < 0 ? -value : value;
}

static Wide floor_of(Wide dividend, Wide divisor) {
    return dividend / divisor - (dividend % divisor < 0);
}

static void add_gap(Builder *builder, int64_t first, int64_t last) {
    if (first <= 0 && !builder->is_closed)
        builder->function.count = 0;
    builder->is_closed |= last >= 0;
}

static bool have_one_formula(const Piece *a, const Piece *b) {
    return a->slope == b->slope && a->offset == b->offset && a->base == b->base &&
           a->shift == b->shift && a->inner_shift == b->inner_shift;
}

// Whether `piece` goes on as `other` does from `first` to `last`.
static bool follows(const Piece *piece, const Piece *other, int64_t first, int64_t last) {
    if (first != last && (piece->shift != 0 || other->shift != 0))
        return have_one_formula(piece, other);
    return piece_value(piece, first) == piece_value(other, first) &&
           piece_value(piece, last) == piece_value(other, last);
}

static void add_piece(Builder *builder, int64_t first, int64_t last, Piece piece) {
    Piecewise *function = &builder->function;
    if (builder->is_closed || first > last)
        return;
    if (piece.shift != 0) {
        piece.base += piece.offset >> piece.shift;
        piece.offset &= ((Wide)1 << piece.shift) - 1;
    }
    if (magnitude(piece.slope) > MAX_SLOPE || magnitude(piece.offset) > MAX_OFFSET ||
        magnitude(piece.base) > MAX_OFFSET) {
        add_gap(builder, first, last);
        return;
    }
    if (piece_value(&piece, first) == piece_value(&piece, last))
        piece = (Piece){.offset = piece_value(&piece, first)};
    piece.first = (int32_t)first;
    Piece *previous = function->count > 0 ? &function->pieces[function->count - 1] : NULL;
    if (previous && follows(previous, &piece, first, last)) {
        function->last = last;
        return;
    }
    if (previous && previous->first == first - 1 &&
        follows(&piece, previous, first - 1, first - 1)) {
        piece.first--;
        function->count--;
    } else if (first <= 0 && function->count == NEGATIVE_PIECES) {
        memmove(function->pieces, function->pieces + 1, (size_t)--function->count * sizeof piece);
    } else if (function->count == MAX_FUNCTION_PIECES) {
        builder->is_closed = true;
        return;
    }
    function->pieces[function->count++] = piece;
    function->last = last;
}

// Adds the sum of a piece and one that has no shift.
static void add_sum(Builder *builder, int64_t first, int64_t last, Piece piece, Piece plain) {
    if (magnitude(plain.slope) > MAX_SLOPE >> piece.shift ||
        (plain.slope != 0 && piece.inner_shift != 0)) {
        add_gap(builder, first, last);
        return;
    }
    piece.slope += plain.slope * ((Wide)1 << piece.shift);
    *(piece.shift != 0 ? &piece.base : &piece.offset) += plain.offset;
    add_piece(builder, first, last, piece);
}

// Whether the piece goes on as the one before it does, but in high bits that no row's number has,
// as after an overflow.
static bool follows_overflow(const Piece *piece) {
    const Piece *before = piece - 1;
    return piece->slope == before->slope && piece->shift == before->shift &&
           (piece_value(piece, 0) - piece_value(before, 0)) % (1 << 24) == 0;
}

// A remainder is known only for a few turns around zero, and is taken to go on alike. That is wrong
// if an operand does something new further out, as in `id == 5000 ? 7 : id % 50`. One that repeats
// has had several pieces on that side already.
static bool changes_beyond(const Piecewise *operand, const Piecewise *result) {
    if (result->count == 0 || piecewise_is_total(result))
        return false;
    int within[2] = {0};
    int beyond[2] = {0};
    for (const Piece *piece = operand->pieces + 1; piece < operand->pieces + operand->count;
         piece++) {
        bool is_within = piece->first > result->pieces[0].first && piece->first <= result->last;
        if (is_within)
            within[piece->first > 0] += piece->first != 0;
        else if (!follows_overflow(piece))
            beyond[piece->first > 0]++;
    }
    int usual = piecewise_is_total(operand) ? MAX_FUNCTION_PIECES : 2;
    return (beyond[0] > 0 && within[0] < usual) || (beyond[1] > 0 && within[1] < usual);
}

static Piecewise combine(const Piecewise *a, const Piecewise *b, Operation *operation) {
    Builder builder;
    builder.function.count = 0;
    builder.function.last = 0;
    builder.is_closed = false;
    if (a->count == 0 || b->count == 0)
        return builder.function;
    int64_t end = min_of(a->last, b->last);
    for (int64_t x = max_of(a->pieces[0].first, b->pieces[0].first); x <= end;) {
        const Piece *left = piecewise_piece_at(a, x);
        const Piece *right = piecewise_piece_at(b, x);
        Stretch stretch = {x, min_of(piecewise_piece_last(a, left), piecewise_piece_last(b, right)),
                           *left, *right};
        operation(&builder, &stretch);
        x = stretch.last + 1;
    }
    if (changes_beyond(a, &builder.function) || changes_beyond(b, &builder.function))
        builder.function.count = 0;
    return builder.function;
}

Piecewise piecewise_line(Wide slope, Wide offset) {
    Piecewise line;
    line.count = 1;
    line.last = INT32_MAX;
    line.pieces[0] = (Piece){.slope = slope, .offset = offset, .first = INT32_MIN};
    return line;
}

const Piece *piecewise_piece_at(const Piecewise *function, int64_t x) {
    for (int i = x <= function->last ? function->count : 0; i-- > 0;)
        if (function->pieces[i].first <= x)
            return &function->pieces[i];
    return NULL;
}

int64_t piecewise_piece_last(const Piecewise *function, const Piece *piece) {
    return piece + 1 == function->pieces + function->count ? function->last : piece[1].first - 1;
}

bool piecewise_is_total(const Piecewise *function) {
    return function->count > 0 && function->pieces[0].first == INT32_MIN &&
           function->last == INT32_MAX;
}

bool piecewise_is_steps(const Piecewise *function) {
    for (int i = 0; i < function->count; i++)
        if (function->pieces[i].slope != 0)
            return false;
    return function->count > 0;
}

bool piecewise_equal(const Piecewise *a, const Piecewise *b) {
    bool equal = a->count == b->count && a->last == b->last;
    for (int i = 0; equal && i < a->count; i++)
        equal = a->pieces[i].first == b->pieces[i].first &&
                have_one_formula(&a->pieces[i], &b->pieces[i]);
    return equal;
}

static void add(Builder *builder, const Stretch *s) {
    add_sum(builder, s->first, s->last, s->b.shift ? s->b : s->a, s->b.shift ? s->a : s->b);
}

static void subtract(Builder *builder, const Stretch *s) {
    Stretch negated = *s;
    negated.b.slope = -s->b.slope;
    negated.b.base = -s->b.base;
    negated.b.offset = ((Wide)1 << s->b.shift) - 1 - s->b.offset;
    add(builder, &negated);
}

static void multiply(Builder *builder, const Stretch *s) {
    const Piece *line = s->b.slope == 0 ? &s->a : &s->b;
    const Piece *factor = s->b.slope == 0 ? &s->b : &s->a;
    Piece product = {0};
    if (factor->slope != 0 || __builtin_mul_overflow(line->slope, factor->offset, &product.slope) ||
        __builtin_mul_overflow(line->offset, factor->offset, &product.offset))
        add_gap(builder, s->first, s->last);
    else
        add_piece(builder, s->first, s->last, product);
}

// The last x from `first` to `last` at which the line is from `low` to `high`, as it is at `first`.
static int64_t last_within(const Piece *line, Wide low, Wide high, int64_t first, int64_t last) {
    for (int64_t middle = last; first < last; middle = last - (last - first) / 2) {
        Wide value = piece_value(line, middle);
        if (value >= low && value <= high)
            first = middle;
        else
            last = middle - 1;
    }
    return first;
}

// Adds factor * floor(a / divisor) + rest.
static void add_steps(Builder *builder, const Stretch *s, Wide divisor, Wide factor, Piece rest) {
    const Piece *line = &s->a;
    if (line->shift == 0 && line->slope % divisor == 0) {
        add_sum(builder, s->first, s->last, rest,
                (Piece){.slope = line->slope / divisor * factor,
                        .offset = floor_of(line->offset, divisor) * factor});
        return;
    }
    // Earlier steps would be dropped anyway, and there may be billions.
    double step =
        ldexp((double)divisor, line->shift + line->inner_shift) / (double)magnitude(line->slope) +
        1;
    int64_t x =
        (int64_t)fmax((double)min_of(s->last, 0) - NEGATIVE_PIECES * step, (double)s->first);
    if (x > s->first)
        add_gap(builder, s->first, x - 1);
    for (int steps = 0; x <= s->last && !builder->is_closed; steps++) {
        Wide quotient = floor_of(piece_value(line, x), divisor);
        int64_t last =
            last_within(line, quotient * divisor, (quotient + 1) * divisor - 1, x, s->last);
        add_sum(builder, x, last, rest, (Piece){.offset = quotient * factor});
        x = last + 1;
        // Short steps may join up and so never fill the builder.
        if (steps == MAX_STEPS && x <= s->last) {
            add_gap(builder, x, s->last);
            return;
        }
    }
}

static void straighten(Builder *builder, const Stretch *s) {
    add_steps(builder, s, 1, 1, (Piece){0});
}

static bool is_power_of_two(Wide value) {
    return value > 0 && (value & (value - 1)) == 0;
}

static void divide(Builder *builder, const Stretch *s) {
    Wide divisor = s->b.offset;
    if (!is_power_of_two(divisor) || (s->a.shift == 0 && s->a.slope % divisor == 0) ||
        magnitude(piece_value(&s->a, s->last) - piece_value(&s->a, s->first)) <= divisor) {
        add_steps(builder, s, divisor, 1, (Piece){0});
        return;
    }
    Piece shifted = s->a;
    shifted.base = floor_of(s->a.base, divisor);
    shifted.offset += (s->a.base - shifted.base * divisor) << s->a.shift;
    shifted.shift = (int16_t)(shifted.shift + ilogb((double)divisor));
    add_piece(builder, s->first, s->last, shifted);
}

static void take_remainder(Builder *builder, const Stretch *s) {
    add_steps(builder, s, s->b.offset, -s->b.offset, s->a);
}

static void find_negative(Builder *builder, const Stretch *s) {
    bool starts_negative = piece_value(&s->a, s->first) < 0;
    Wide far = 4 * MAX_OFFSET;
    int64_t last = last_within(&s->a, starts_negative ? -far : 0, starts_negative ? -1 : far,
                               s->first, s->last);
    add_piece(builder, s->first, last, (Piece){.offset = starts_negative});
    add_piece(builder, last + 1, s->last, (Piece){.offset = !starts_negative});
}

static void and_bits(Builder *builder, const Stretch *s) {
    Stretch masked = s->b.slope == 0 ? *s : (Stretch){s->first, s->last, s->b, s->a};
    Wide mask = masked.b.offset;
    Wide lowest = mask & -mask;
    if (masked.b.slope != 0) {
        if (follows(&s->a, &s->b, s->first, s->last))
            add_piece(builder, s->first, s->last, s->a);
        else
            add_gap(builder, s->first, s->last);
    } else if (masked.a.slope == 0 || (mask >= 0 && mask < (masked.a.slope & -masked.a.slope))) {
        // The slope leaves all the mask's bits alone.
        add_piece(builder, s->first, s->last, (Piece){.offset = masked.a.offset & mask});
    } else if (mask + lowest == 0) {
        add_steps(builder, &masked, lowest, lowest, (Piece){0});
    } else if (is_power_of_two(mask + lowest) && masked.a.slope % lowest == 0) {
        masked.a.offset &= -lowest;
        add_steps(builder, &masked, mask + lowest, -(mask + lowest), masked.a);
    } else {
        add_gap(builder, s->first, s->last);
    }
}

static bool has_shift(const Piecewise *function) {
    for (int i = 0; i < function->count; i++)
        if (function->pieces[i].shift != 0)
            return true;
    return false;
}

static void make_straight(Piecewise *function) {
    if (has_shift(function))
        *function = combine(function, function, straighten);
}

Piecewise piecewise_straighten(Piecewise a) {
    make_straight(&a);
    return a;
}

// Whether `half` is (n - part) / 2 for a straight n, where `part` has a shift of its own.
static bool is_half_the_rest(const Piece *half, const Piece *part) {
    Wide unit = (Wide)1 << part->shift;
    return part->inner_shift == 0 && half->inner_shift == 0 && half->shift == part->shift + 1 &&
           (half->slope + part->slope) % unit == 0 && (half->offset + part->offset + 1) % unit == 0;
}

// An unsigned division by 7 and its like goes by (n - t) / 2 + t, which is (n + t) / 2.
static void add_shifted(Builder *builder, const Stretch *s) {
    Piece half = s->a.shift > s->b.shift ? s->a : s->b;
    Piece part = s->a.shift > s->b.shift ? s->b : s->a;
    if (part.shift == 0) {
        add(builder, s);
    } else if (is_half_the_rest(&half, &part)) {
        half.base += part.base;
        half.slope += 2 * part.slope;
        half.offset += 2 * part.offset + 1 - ((Wide)1 << part.shift);
        add_piece(builder, s->first, s->last, half);
    } else {
        add_gap(builder, s->first, s->last);
    }
}

Piecewise piecewise_add(Piecewise a, Piecewise b) {
    if (has_shift(&a) && has_shift(&b)) {
        Piecewise sum = combine(&a, &b, add_shifted);
        if (piecewise_is_total(&sum))
            return sum;
    }
    if (has_shift(&a))
        make_straight(&b);
    return combine(&a, &b, add);
}

Piecewise piecewise_subtract(Piecewise a, Piecewise b) {
    if (has_shift(&a))
        make_straight(&b);
    return combine(&a, &b, subtract);
}

// Adds floor(a * b / 2^shift), where `a` is x or x >> n, plus a constant, and `b` is a constant.
static void add_scaled(Builder *builder, const Stretch *s, int shift) {
    const Piece *a = &s->a;
    Wide constant = a->shift != 0 ? a->base : a->offset;
    Wide limit = (Wide)1 << 64;
    if (a->slope == 0 && magnitude(constant) < limit / 8 && s->b.slope == 0 &&
        magnitude(s->b.offset) < limit) {
        add_piece(builder, s->first, s->last, (Piece){.offset = constant * s->b.offset >> shift});
        return;
    }
    if (a->slope != 1 || (a->shift != 0 && a->offset != 0) || a->inner_shift != 0 ||
        constant < -limit / 8 || constant > limit || s->b.slope != 0 || s->b.offset < 0 ||
        s->b.offset >= limit) {
        add_gap(builder, s->first, s->last);
        return;
    }
    // The product of a constant near 2^64 needs all 128 bits.
    unsigned __int128 product = (unsigned __int128)constant * (unsigned __int128)s->b.offset;
    Piece scaled = {.slope = s->b.offset, .inner_shift = a->shift};
    scaled.base = constant < 0 ? (Wide)product >> shift : (Wide)(product >> shift);
    scaled.offset = (Wide)(product & (((unsigned __int128)1 << shift) - 1));
    // A piece with an inner shift needs an outer one too.
    scaled.slope <<= shift == 0;
    scaled.shift = (int16_t)max_of(shift, 1);
    add_piece(builder, s->first, s->last, scaled);
}

static void multiply_high(Builder *builder, const Stretch *s) {
    add_scaled(builder, s->b.slope == 0 ? s : &(Stretch){s->first, s->last, s->b, s->a}, 64);
}

static void multiply_shifted(Builder *builder, const Stretch *s) {
    add_scaled(builder, s->b.slope == 0 ? s : &(Stretch){s->first, s->last, s->b, s->a}, 0);
}

// Whether the result is known wherever both operands are.
static bool has_no_gap(const Piecewise *result, const Piecewise *a, const Piecewise *b) {
    return result->count > 0 && result->last == min_of(a->last, b->last) &&
           result->pieces[0].first == max_of(a->pieces[0].first, b->pieces[0].first);
}

Piecewise piecewise_multiply_high(Piecewise a, Piecewise b) {
    Piecewise high = combine(&a, &b, multiply_high);
    return has_no_gap(&high, &a, &b) ? high
                                     : piecewise_divide(piecewise_multiply(a, b), (Wide)1 << 64);
}

// Compilers divide by multiplying with such a number, and first shift out an even divisor's twos.
static bool is_reciprocal(const Piecewise *function) {
    return function->count == 1 && function->pieces[0].slope == 0 &&
           function->pieces[0].offset >= 1 << 24 && function->pieces[0].offset <= UINT32_MAX;
}

Piecewise piecewise_multiply(Piecewise a, Piecewise b) {
    if ((has_shift(&a) && is_reciprocal(&b)) || (has_shift(&b) && is_reciprocal(&a))) {
        Piecewise product = combine(&a, &b, multiply_shifted);
        if (has_no_gap(&product, &a, &b))
            return product;
    }
    make_straight(&a);
    make_straight(&b);
    return combine(&a, &b, multiply);
}

Piecewise piecewise_divide(Piecewise a, Wide divisor) {
    Piecewise b = piecewise_constant(divisor);
    return combine(&a, &b, divide);
}

static bool lies_within(const Piecewise *function, Wide low, Wide high) {
    for (const Piece *piece = function->pieces; piece < function->pieces + function->count;
         piece++) {
        Wide first = piece_value(piece, piece->first);
        Wide last = piece_value(piece, piecewise_piece_last(function, piece));
        if (first < low || first > high || last < low || last > high)
            return false;
    }
    return true;
}

Piecewise piecewise_wrap(Piecewise a, int bits, bool is_signed) {
    Wide modulus = (Wide)1 << bits;
    Wide low = is_signed ? -modulus / 2 : 0;
    if (lies_within(&a, low, low + modulus - 1))
        return a;
    Piecewise shifted = piecewise_subtract(a, piecewise_constant(low));
    Piecewise divisor = piecewise_constant(modulus);
    return piecewise_add(combine(&shifted, &divisor, take_remainder), piecewise_constant(low));
}

Piecewise piecewise_and(Piecewise a, Piecewise b) {
    make_straight(&a);
    make_straight(&b);
    // A run of ones in the middle is the difference of two that reach the top.
    Wide mask = b.count == 1 && b.pieces[0].slope == 0 ? b.pieces[0].offset : 0;
    Wide lowest = mask & -mask;
    if (lowest > 1 && mask > lowest && is_power_of_two(mask + lowest) && a.count > 0 &&
        a.pieces[a.count - 1].slope % lowest != 0)
        return piecewise_subtract(piecewise_and(a, piecewise_constant(-lowest)),
                                  piecewise_and(a, piecewise_constant(-(mask + lowest))));
    return combine(&a, &b, and_bits);
}

Piecewise piecewise_less(Piecewise a, Piecewise b) {
    Piecewise difference = piecewise_subtract(a, b);
    return combine(&difference, &difference, find_negative);
}

Piecewise piecewise_equals(Piecewise a, Piecewise b) {
    return piecewise_subtract(piecewise_constant(1),
                              piecewise_add(piecewise_less(a, b), piecewise_less(b, a)));
}

static void add_part(Builder *builder, const Piecewise *function, int64_t first, int64_t last) {
    int64_t x = max_of(first, function->pieces[0].first);
    if (x > first)
        add_gap(builder, first, min_of(x - 1, last));
    for (const Piece *piece; x <= last && (piece = piecewise_piece_at(function, x));) {
        int64_t end = min_of(last, piecewise_piece_last(function, piece));
        add_piece(builder, x, end, *piece);
        x = end + 1;
    }
    if (x <= last)
        add_gap(builder, x, last);
}

// Each side need be known only where it is chosen.
Piecewise piecewise_select(Piecewise test, Piecewise if_true, Piecewise if_false) {
    Builder builder = {0};
    make_straight(&test);
    if (if_true.count == 0 || if_false.count == 0)
        return builder.function;
    for (const Piece *piece = test.pieces; piece < test.pieces + test.count; piece++) {
        int64_t last = piecewise_piece_last(&test, piece);
        // Single ids that follow each other can have become one sloping piece.
        int64_t end = piece->slope != 0 ? piece->first : last;
        add_part(&builder, piece_value(piece, end) ? &if_true : &if_false, piece->first, end);
        if (end < last)
            add_part(&builder, piece_value(piece, last) ? &if_true : &if_false, end + 1, last);
    }
    if (changes_beyond(&test, &builder.function) || changes_beyond(&if_true, &builder.function) ||
        changes_beyond(&if_false, &builder.function))
        builder.function.count = 0;
    return builder.function;
}
