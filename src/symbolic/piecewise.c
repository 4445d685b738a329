#include "symbolic/piecewise.h"

#include <stddef.h>
#include <string.h>

#include "support/bits.h"

enum { NEGATIVE_PIECES = MAX_FUNCTION_PIECES / 2 };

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

static void add_piece(Builder *builder, int64_t first, int64_t last, Wide slope, Wide offset) {
    Piecewise *function = &builder->function;
    if (builder->is_closed || first > last)
        return;
    if (magnitude(slope) > MAX_SLOPE || magnitude(offset) > MAX_OFFSET) {
        add_gap(builder, first, last);
        return;
    }
    Piece piece =
        first == last ? (Piece){0, slope * first + offset, first} : (Piece){slope, offset, first};
    Piece *previous = function->count > 0 ? &function->pieces[function->count - 1] : NULL;
    if (previous && piece_value(previous, first) == piece_value(&piece, first) &&
        piece_value(previous, last) == piece_value(&piece, last)) {
        function->last = last;
        return;
    }
    if (previous && previous->first == first - 1 &&
        previous->offset == piece_value(&piece, first - 1)) {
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
    return builder.function;
}

Piecewise piecewise_line(Wide slope, Wide offset) {
    Piecewise line;
    line.count = 1;
    line.last = INT32_MAX;
    line.pieces[0] = (Piece){slope, offset, INT32_MIN};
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
                a->pieces[i].slope == b->pieces[i].slope &&
                a->pieces[i].offset == b->pieces[i].offset;
    return equal;
}

static void add(Builder *builder, const Stretch *s) {
    add_piece(builder, s->first, s->last, s->a.slope + s->b.slope, s->a.offset + s->b.offset);
}

static void subtract(Builder *builder, const Stretch *s) {
    add_piece(builder, s->first, s->last, s->a.slope - s->b.slope, s->a.offset - s->b.offset);
}

static void multiply(Builder *builder, const Stretch *s) {
    const Piece *line = s->b.slope == 0 ? &s->a : &s->b;
    const Piece *factor = s->b.slope == 0 ? &s->b : &s->a;
    Wide slope;
    Wide offset;
    if (factor->slope != 0 || __builtin_mul_overflow(line->slope, factor->offset, &slope) ||
        __builtin_mul_overflow(line->offset, factor->offset, &offset))
        add_gap(builder, s->first, s->last);
    else
        add_piece(builder, s->first, s->last, slope, offset);
}

// The last x up to `last` at which the line is still from `low` to `high`, as it is where it
// begins.
static int64_t last_within(const Piece *line, Wide low, Wide high, int64_t last) {
    Wide end = line->slope > 0 ? floor_of(high - line->offset, line->slope)
                               : floor_of(line->offset - low, -line->slope);
    return end < last ? (int64_t)end : last;
}

// Adds factor * floor(line / divisor) + rest.
static void add_steps(Builder *builder, const Stretch *s, Wide divisor, Wide factor, Piece rest) {
    const Piece *line = &s->a;
    if (line->slope % divisor == 0) {
        add_piece(builder, s->first, s->last, line->slope / divisor * factor + rest.slope,
                  floor_of(line->offset, divisor) * factor + rest.offset);
        return;
    }
    // Earlier steps would be dropped anyway, and there may be billions.
    Wide start = min_of(s->last, 0) - NEGATIVE_PIECES * (divisor / magnitude(line->slope) + 1);
    int64_t x = start > s->first ? (int64_t)start : s->first;
    if (x > s->first)
        add_gap(builder, s->first, x - 1);
    while (x <= s->last && !builder->is_closed) {
        Wide quotient = floor_of(piece_value(line, x), divisor);
        int64_t last = last_within(line, quotient * divisor, (quotient + 1) * divisor - 1, s->last);
        add_piece(builder, x, last, rest.slope, quotient * factor + rest.offset);
        x = last + 1;
    }
}

static void divide(Builder *builder, const Stretch *s) {
    add_steps(builder, s, s->b.offset, 1, (Piece){0});
}

static void take_remainder(Builder *builder, const Stretch *s) {
    add_steps(builder, s, s->b.offset, -s->b.offset, s->a);
}

static void find_negative(Builder *builder, const Stretch *s) {
    bool starts_negative = piece_value(&s->a, s->first) < 0;
    int64_t last = starts_negative == (piece_value(&s->a, s->last) < 0)
                       ? s->last
                       : last_within(&s->a, 0, -1, s->last);
    add_piece(builder, s->first, last, 0, starts_negative);
    add_piece(builder, last + 1, s->last, 0, !starts_negative);
}

static bool is_power_of_two(Wide value) {
    return value > 0 && (value & (value - 1)) == 0;
}

static void and_bits(Builder *builder, const Stretch *s) {
    Stretch masked = s->b.slope == 0 ? *s : (Stretch){s->first, s->last, s->b, s->a};
    Wide mask = masked.b.offset;
    Wide lowest = mask & -mask;
    if (masked.b.slope != 0) {
        bool is_same = s->a.slope == s->b.slope && s->a.offset == s->b.offset;
        if (is_same)
            add_piece(builder, s->first, s->last, s->a.slope, s->a.offset);
        else
            add_gap(builder, s->first, s->last);
    } else if (masked.a.slope == 0 || mask == 0) {
        add_piece(builder, s->first, s->last, 0, masked.a.offset & mask);
    } else if (mask + lowest == 0) {
        add_steps(builder, &masked, lowest, lowest, (Piece){0});
    } else if (is_power_of_two(mask + lowest) && masked.a.slope % lowest == 0) {
        masked.a.offset &= -lowest;
        add_steps(builder, &masked, mask + lowest, -(mask + lowest), masked.a);
    } else {
        add_gap(builder, s->first, s->last);
    }
}

Piecewise piecewise_add(Piecewise a, Piecewise b) {
    return combine(&a, &b, add);
}

Piecewise piecewise_subtract(Piecewise a, Piecewise b) {
    return combine(&a, &b, subtract);
}

Piecewise piecewise_multiply(Piecewise a, Piecewise b) {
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

Piecewise piecewise_select(Piecewise test, Piecewise if_true, Piecewise if_false) {
    return piecewise_add(if_false, piecewise_multiply(test, piecewise_subtract(if_true, if_false)));
}
