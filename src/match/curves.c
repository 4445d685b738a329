// Piecewise linear functions of one atom. Relu, Clip, LeakyRelu, Abs and comparisons are such
// curves, and so is whatever Max, Where or a mask makes of them. A curve's pieces do not depend on
// how it was spelt, and a piece counts however narrow it is.
#include <string.h>

#include "match/terms.h"

// A curve of more pieces counts as an atom of its own, so that no result exceeds MAX_PIECES.
enum { MAX_COMBINED_PIECES = 7 };

static const Knot FROM_THE_START = {-INFINITY, 0, false};
static const Knot AT_THE_END = {INFINITY, 0, false};

static bool are_exactly(double a, double b, double size) {
    return a == b || fabs(a - b) <= EXACT_BOUND * size;
}

static bool are_at_one_place(Knot a, Knot b) {
    return are_exactly(a.at, b.at, (double)a.size + b.size);
}

static bool is_before(Knot a, Knot b) {
    return are_at_one_place(a, b) ? a.is_after < b.is_after : a.at < b.at;
}

static Knot end_of(const Curve *curve, int piece) {
    return piece + 1 < curve->count ? curve->pieces[piece + 1].start : AT_THE_END;
}

static double value_at(const Piece *piece, double at) {
    return piece->slope == 0 ? piece->intercept : piece->slope * at + piece->intercept;
}

static const Piece *piece_at(const Piece *pieces, int count, double at) {
    int index = count - 1;
    while (index > 0 && (at < pieces[index].start.at ||
                         (at == pieces[index].start.at && pieces[index].start.is_after)))
        index--;
    return &pieces[index];
}

double curve_value(const Algebra *algebra, const Atom *curve, double operand) {
    const Piece *piece = piece_at(algebra->pieces.items + curve->form, curve->piece_count, operand);
    return isnan(operand) ? NAN : value_at(piece, operand);
}

static bool meet_at(const Piece *a, const Piece *b, Knot knot) {
    double size = (double)a->size + b->size + (fabs(a->slope) + fabs(b->slope)) * knot.size;
    return are_exactly(value_at(a, knot.at), value_at(b, knot.at), size);
}

static bool are_one_line(const Piece *a, const Piece *b) {
    return are_exactly(a->slope, b->slope, fabs(a->slope)) &&
           are_exactly(a->intercept, b->intercept, (double)a->size + b->size);
}

static bool is_combined(const Atom *atom) {
    return atom->kind == ATOM_CURVE && atom->piece_count <= MAX_COMBINED_PIECES;
}

AtomId term_base(const Algebra *algebra, Term term) {
    const Atom *atom = atom_at(algebra, term.atom);
    return is_combined(atom) ? atom->operands : term.atom;
}

bool atom_is_stepped(const Algebra *algebra, AtomId id) {
    const Atom *atom = atom_at(algebra, id);
    for (int i = 0; i < atom->piece_count; i++)
        if (algebra->pieces.items[atom->form + i].slope != 0)
            return false;
    return atom->kind == ATOM_CURVE;
}

// line(piece), where `line` has no start.
static Piece substitute(const Piece *line, const Piece *piece, Knot start) {
    if (line->slope == 0)
        return (Piece){start, 0, line->intercept, line->size};
    return (Piece){start, line->slope * piece->slope, value_at(line, piece->intercept),
                   size_of(line->size + fabs(line->slope) * piece->size)};
}

static void read_curve(const Algebra *algebra, Term term, Curve *curve) {
    const Atom *atom = atom_at(algebra, term.atom);
    Piece line = {FROM_THE_START, term.scale, term.shift, term.size};
    curve->base = term_base(algebra, term);
    curve->count = is_combined(atom) ? atom->piece_count : 1;
    curve->pieces[0] = line;
    for (int i = 0; is_combined(atom) && i < curve->count; i++) {
        const Piece *piece = &algebra->pieces.items[atom->form + i];
        curve->pieces[i] = substitute(&line, piece, piece->start);
    }
}

Term curve_floor(const Algebra *algebra, Term term) {
    const Atom *atom = atom_at(algebra, term.atom);
    Term floor = term_of_number(-INFINITY);
    if (!is_combined(atom))
        return floor;
    const Piece *pieces = algebra->pieces.items + atom->form;
    int last = atom->piece_count - 1;
    if (term.scale * pieces[0].slope > 0 || term.scale * pieces[last].slope < 0)
        return floor;
    floor.shift = INFINITY;
    // A piece is lowest at one of its ends. A flat one gives its number without rounding.
    for (int i = 0; i <= last; i++) {
        const Piece *piece = &pieces[i];
        bool falls = term.scale * piece->slope < 0;
        double least = term.scale * value_at(piece, pieces[i + falls].start.at) + term.shift;
        double size = term.size + fabs(term.scale) * piece->size;
        if (are_exactly(least, floor.shift, size) ? piece->slope == 0 : least < floor.shift)
            floor = (Term){NO_ATOM, size_of(size), 0, least};
    }
    return floor;
}

// Where the piece reaches the knot.
static Knot crossing(const Piece *piece, Knot knot) {
    return (Knot){(knot.at - piece->intercept) / piece->slope,
                  size_of(((double)knot.size + piece->size) / piece->slope),
                  knot.is_after != (piece->slope < 0)};
}

static void compose_piece(const Curve *outer, const Piece *piece, Knot end, Curve *result) {
    if (piece->slope == 0) {
        const Piece *line = piece_at(outer->pieces, outer->count, piece->intercept);
        result->pieces[result->count++] = substitute(line, piece, piece->start);
        return;
    }
    int first = result->count;
    for (int step = 0; step < outer->count; step++) {
        int index = piece->slope > 0 ? step : outer->count - 1 - step;
        Knot start = step == 0 ? piece->start
                               : crossing(piece, outer->pieces[index + (piece->slope < 0)].start);
        if (step > 0 && !is_before(start, end))
            return;
        if (result->count > first && !is_before(result->pieces[result->count - 1].start, start))
            start = result->pieces[--result->count].start;
        result->pieces[result->count++] = substitute(&outer->pieces[index], piece, start);
    }
}

static void compose(const Curve *outer, const Curve *inner, Curve *result) {
    result->base = inner->base;
    result->count = 0;
    for (int i = 0; i < inner->count; i++)
        compose_piece(outer, &inner->pieces[i], end_of(inner, i), result);
}

// Joins pieces that are one, and leaves a knot's side only where it matters.
static void simplify(Curve *curve) {
    int kept = 1;
    for (int i = 1; i < curve->count; i++) {
        Piece piece = curve->pieces[i], *last = &curve->pieces[kept - 1];
        bool is_point = i + 1 < curve->count && are_at_one_place(piece.start, end_of(curve, i));
        if (is_point ? meet_at(last, &piece, piece.start) : are_one_line(last, &piece))
            continue;
        if (is_point && meet_at(&piece, &curve->pieces[i + 1], piece.start)) {
            curve->pieces[i + 1].start = piece.start;
            continue;
        }
        if (is_point)
            piece = (Piece){piece.start, 0, value_at(&piece, piece.start.at),
                            size_of(piece.size + fabs(piece.slope) * piece.start.size)};
        piece.start.is_after &= !meet_at(last, &piece, piece.start);
        curve->pieces[kept++] = piece;
    }
    curve->count = kept;
}

// Drops the pieces that the base never reaches, as below 0 for a Sigmoid.
static void restrict_to_range(const Algebra *algebra, Curve *curve) {
    Bounds range = atom_range(algebra, curve->base);
    for (; curve->count > 1; curve->count--) {
        const Piece *last = &curve->pieces[curve->count - 1];
        bool is_open = last->start.is_after || meet_at(last - 1, last, last->start);
        if (last->start.at < range.high || (last->start.at == range.high && !is_open))
            break;
    }
    int skipped = (int)(piece_at(curve->pieces, curve->count, range.low) - curve->pieces);
    curve->count -= skipped;
    if (skipped > 0)
        memmove(curve->pieces, curve->pieces + skipped, (size_t)curve->count * sizeof(Piece));
    curve->pieces[0].start = FROM_THE_START;
}

// The factor is from the steepest piece, or from the first jump if all are flat.
static double factor_between(const Piece *theirs, const Piece *ours, int count) {
    int steepest = 0;
    for (int i = 1; i < count; i++)
        steepest = fabs(theirs[i].slope) > fabs(theirs[steepest].slope) ? i : steepest;
    if (theirs[steepest].slope != 0)
        return ours[steepest].slope / theirs[steepest].slope;
    return (ours[1].intercept - ours[0].intercept) / (theirs[1].intercept - theirs[0].intercept);
}

// Where the curve is continuous, its lines settle where they meet.
static bool knots_agree(const Piece *theirs, const Piece *ours, bool is_base_exact) {
    if (meet_at(theirs - 1, theirs, theirs->start) && meet_at(ours - 1, ours, ours->start))
        return true;
    if (is_base_exact && !are_at_one_place(theirs->start, ours->start))
        return false;
    return theirs->start.is_after == ours->start.is_after &&
           shifts_agree(theirs->start.at, theirs->start.size, ours->start.at, ours->start.size, 1);
}

// The curve as a multiple of the atom, plus a shift. Its atom is NO_ATOM if it is none.
static Term as_multiple_of(Algebra *algebra, AtomId id, const Curve *curve) {
    const Piece *theirs = algebra->pieces.items + atom_at(algebra, id)->form, *ours = curve->pieces;
    double factor = factor_between(theirs, ours, curve->count);
    int pivot = 0;
    for (int i = 1; i < curve->count; i++)
        pivot = theirs[i].size < theirs[pivot].size ? i : pivot;
    double shift = ours[pivot].intercept - factor * theirs[pivot].intercept;
    if (is_within_bound(0, shift, fabs(factor) * theirs[pivot].size))
        shift = 0;
    for (int i = 0; i < curve->count; i++) {
        double slope = factor * theirs[i].slope, size = fabs(factor) * theirs[i].size + fabs(shift);
        // A mask's 0 is not 1e9 - 1e9.
        bool has_cancelled =
            fabs(shift) > LARGEST_EXCESS * (ours[i].size + fabs(ours[i].slope) + 1);
        if (!isfinite(factor) || has_cancelled ||
            !is_within_bound(slope, ours[i].slope, fabs(slope)) ||
            !shifts_agree(factor * theirs[i].intercept + shift, size, ours[i].intercept,
                          ours[i].size, slope != 0 ? slope : factor) ||
            (i > 0 && !knots_agree(&theirs[i], &ours[i], atom_is_exact(algebra, curve->base))))
            return (Term){0};
    }
    return term_shift(atom_use(algebra, id, snap_to_one(factor)), term_of_number(shift));
}

static bool are_identical(const Piece *a, const Piece *b, int count) {
    for (int i = 0; i < count; i++)
        if (a[i].slope != b[i].slope || a[i].intercept != b[i].intercept ||
            a[i].size != b[i].size || a[i].start.at != b[i].start.at ||
            a[i].start.is_after != b[i].start.is_after)
            return false;
    return true;
}

// The elements of a channel have the same pieces, and share them.
static uint32_t store_pieces(Algebra *algebra, const Curve *curve) {
    size_t count = (size_t)curve->count, end = algebra->pieces.count;
    if (end >= count &&
        are_identical(algebra->pieces.items + end - count, curve->pieces, curve->count))
        return (uint32_t)(end - count);
    for (size_t i = 0; i < count; i++)
        algebra_push(algebra, &algebra->pieces, curve->pieces[i]);
    return (uint32_t)end;
}

static bool is_monotonic(const Curve *curve, double sign) {
    for (int i = 0; i < curve->count; i++) {
        const Piece *piece = &curve->pieces[i];
        if (sign * piece->slope < 0 || (i > 0 && !meet_at(piece - 1, piece, piece->start)))
            return false;
    }
    return true;
}

double term_as_monotonic_curve(const Algebra *algebra, Term term, Curve *curve) {
    read_curve(algebra, term, curve);
    if (!is_monotonic(curve, 1) && !is_monotonic(curve, -1)) {
        curve->base = term.atom;
        curve->count = 1;
        curve->pieces[0] = (Piece){FROM_THE_START, term.scale, term.shift, term.size};
    }
    return is_monotonic(curve, 1) ? 1 : -1;
}

static Term intern_curve(Algebra *algebra, Curve *curve) {
    simplify(curve);
    restrict_to_range(algebra, curve);
    const Piece *line = curve->pieces;
    if (curve->count == 1)
        return (Term){line->slope != 0 ? curve->base : NO_ATOM, line->size, line->slope,
                      line->intercept};
    // A Clip gives the same for an infinity as for any large number.
    const Piece *last = line + curve->count - 1;
    if (last->slope == 0 && last->start.at < SOFTPLUS_LIMIT &&
        softplus_overflows(algebra, curve->base))
        return term_apply(algebra, curve,
                          softplus_below_overflow(algebra, term_of_atom(curve->base, 1)));
    if (atom_at(algebra, curve->base)->kind == ATOM_MAXIMUM &&
        curve->count <= MAX_COMBINED_PIECES && (is_monotonic(curve, 1) || is_monotonic(curve, -1)))
        return maximum_of_curve(algebra, curve, is_monotonic(curve, 1));
    for (AtomId id = atom_at(algebra, curve->base)->first_user; id;
         id = atom_at(algebra, id)->next) {
        const Atom *atom = atom_at(algebra, id);
        Term found = atom->kind == ATOM_CURVE && atom->piece_count == curve->count
                         ? as_multiple_of(algebra, id, curve)
                         : (Term){0};
        if (found.atom)
            return found;
    }
    Atom atom = {.operands = curve->base,
                 .form = store_pieces(algebra, curve),
                 .kind = ATOM_CURVE,
                 .piece_count = (uint8_t)curve->count};
    return atom_use(algebra, atom_add(algebra, atom), 1);
}

Term term_apply(Algebra *algebra, const Curve *curve, Term term) {
    Curve inner, result;
    read_curve(algebra, term, &inner);
    compose(curve, &inner, &result);
    return intern_curve(algebra, &result);
}

static void add_piece(Curve *curve, Knot start, double slope, Term intercept) {
    curve->pieces[curve->count++] = (Piece){start, slope, intercept.shift, intercept.size};
}

Term term_clip(Algebra *algebra, Term term, Term low, Term high) {
    // No finite float lies beyond these.
    bool has_low = low.shift > -FLT_MAX, has_high = high.shift < FLT_MAX;
    if (!has_low && !has_high)
        return term;
    if (low.shift >= high.shift)
        return high;
    Curve clip;
    clip.count = 0;
    if (has_low)
        add_piece(&clip, FROM_THE_START, 0, low);
    add_piece(&clip, has_low ? (Knot){low.shift, low.size, false} : FROM_THE_START, 1, (Term){0});
    if (has_high)
        add_piece(&clip, (Knot){high.shift, high.size, false}, 0, high);
    return term_apply(algebra, &clip, term);
}

Term term_leak(Algebra *algebra, Term term, double slope) {
    Curve leak;
    leak.count = 0;
    add_piece(&leak, FROM_THE_START, slope, (Term){0});
    add_piece(&leak, (Knot){0}, 1, (Term){0});
    return term_apply(algebra, &leak, term);
}

static void make_test(Op op, Curve *test) {
    test->count = 0;
    add_piece(test, FROM_THE_START, 0, term_of_integer(op != OP_EQUAL));
    if (op == OP_EQUAL)
        add_piece(test, (Knot){0}, 0, term_of_integer(1));
    add_piece(test, (Knot){.is_after = op != OP_LESS}, 0, term_of_integer(0));
}

Term term_test(Algebra *algebra, Op op, Term difference) {
    Curve test;
    make_test(op, &test);
    return isnan(difference.shift) ? term_of_integer(0) : term_apply(algebra, &test, difference);
}

enum { MAX_OPERANDS = 3 };

// Combines curves of one base, piece by piece. `op` is OP_ADD, OP_MUL or OP_WHERE. False if a
// product is not linear.
static bool combine(Op op, const Curve *operands, Curve *result) {
    int count = op == OP_WHERE ? 3 : 2, at[MAX_OPERANDS] = {0};
    result->base = NO_ATOM;
    result->count = 0;
    for (Knot start = FROM_THE_START, end; start.at < INFINITY; start = end) {
        const Piece *a = &operands[0].pieces[at[0]], *b = &operands[1].pieces[at[1]];
        const Piece *flat = a->slope == 0 ? a : b;
        Piece line = {.slope = op == OP_MUL ? flat->intercept : 1};
        Piece piece = substitute(&line, flat == a ? b : a, start);
        if (op == OP_MUL && flat->slope != 0)
            return false;
        if (op == OP_ADD)
            piece = (Piece){start, a->slope + b->slope, a->intercept + b->intercept,
                            size_of((double)a->size + b->size)};
        if (op == OP_WHERE)
            piece = substitute(&line, a->intercept != 0 ? b : &operands[2].pieces[at[2]], start);
        result->pieces[result->count++] = piece;
        end = AT_THE_END;
        for (int k = 0; k < count; k++) {
            result->base = result->base ? result->base : operands[k].base;
            end = is_before(end_of(&operands[k], at[k]), end) ? end_of(&operands[k], at[k]) : end;
        }
        for (int k = 0; k < count; k++)
            at[k] += at[k] + 1 < operands[k].count && !is_before(end, end_of(&operands[k], at[k]));
    }
    return true;
}

static bool combine_terms(Algebra *algebra, Op op, const Term *terms, Term *combined) {
    Curve operands[MAX_OPERANDS], result;
    for (int k = 0; k < (op == OP_WHERE ? 3 : 2); k++)
        read_curve(algebra, terms[k], &operands[k]);
    if (!combine(op, operands, &result))
        return false;
    // Infinity minus infinity, or times zero, is not flat but NaN.
    if (op != OP_WHERE && softplus_overflows(algebra, result.base))
        atom_drop(algebra, result.base);
    *combined = intern_curve(algebra, &result);
    return true;
}

Term curves_add(Algebra *algebra, Term a, Term b) {
    combine_terms(algebra, OP_ADD, (Term[MAX_OPERANDS]){a, b}, &a);
    return a;
}

bool curves_multiply(Algebra *algebra, Term a, Term b, Term *product) {
    return combine_terms(algebra, OP_MUL, (Term[MAX_OPERANDS]){a, b}, product);
}

Term curves_select(Algebra *algebra, Term condition, Term a, Term b) {
    combine_terms(algebra, OP_WHERE, (Term[]){condition, a, b}, &a);
    return a;
}

Term curves_max(Algebra *algebra, Term a, Term b) {
    Curve operands[MAX_OPERANDS], difference, is_less, result;
    read_curve(algebra, a, &operands[0]);
    read_curve(algebra, term_scale(algebra, b, -1), &operands[1]);
    combine(OP_ADD, operands, &difference);
    make_test(OP_LESS, &is_less);
    compose(&is_less, &difference, &operands[0]);
    read_curve(algebra, b, &operands[1]);
    read_curve(algebra, a, &operands[2]);
    combine(OP_WHERE, operands, &result);
    return intern_curve(algebra, &result);
}
