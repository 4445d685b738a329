// Bounds on the values of atoms, for the identities that hold only within some.
#include "match/terms.h"

static const Bounds EVERYTHING = {-INFINITY, INFINITY};

static Bounds interval_through(Bounds range, double scale, double shift) {
    if (scale == 0)
        return (Bounds){shift, shift};
    double a = scale * range.low + shift, b = scale * range.high + shift;
    return scale > 0 ? (Bounds){a, b} : (Bounds){b, a};
}

static Bounds range_of_function(const Function *function, Bounds operand) {
    if (function->op == OP_POW && function->exponent != floor(function->exponent))
        return (Bounds){0, INFINITY};
    return op_info(function->op)->family == FAMILY_UNARY && function->op != OP_CAST
               ? op_bounds(function->op, NULL, operand)
               : EVERYTHING;
}

static Bounds range_of_curve(const Algebra *algebra, const Atom *curve, Bounds operand) {
    Bounds range = {INFINITY, -INFINITY};
    const Piece *pieces = algebra->pieces.items + curve->form;
    for (int i = 0; i < curve->piece_count; i++) {
        Bounds part = {
            fmax(operand.low, pieces[i].start.at),
            fmin(operand.high, i + 1 < curve->piece_count ? pieces[i + 1].start.at : INFINITY)};
        if (part.low > part.high)
            continue;
        part = interval_through(part, pieces[i].slope, pieces[i].intercept);
        range = (Bounds){fmin(range.low, part.low), fmax(range.high, part.high)};
    }
    return range;
}

// Through curves and functions alone, which costs little.
static Bounds range_of_chain(const Algebra *algebra, AtomId id, int depth) {
    const Atom *atom = atom_at(algebra, id);
    if (atom->is_probability)
        return (Bounds){0, 1};
    if (depth == 0 || (atom->kind != ATOM_CURVE && atom->kind != ATOM_FUNCTION))
        return EVERYTHING;
    Bounds operand = range_of_chain(algebra, atom->operands, depth - 1);
    if (atom->kind == ATOM_CURVE)
        return range_of_curve(algebra, atom, operand);
    const Function *function = &algebra->functions.items[atom->form];
    return range_of_function(function, interval_through(operand, function->scale, function->shift));
}

Bounds atom_range(const Algebra *algebra, AtomId id) {
    enum { DEPTH = 3 };
    const Atom *atom = atom_at(algebra, id);
    // All operands of a maximum have one floor.
    if (atom->kind == ATOM_MAXIMUM)
        return (Bounds){curve_floor(algebra, algebra->lists.items[atom->operands]).shift, INFINITY};
    return range_of_chain(algebra, id, DEPTH);
}

static Bounds bound_term(Algebra *algebra, Term term, int depth);

static Bounds bound_list(Algebra *algebra, const Atom *list, int depth) {
    bool is_sum = list->kind == ATOM_SUM;
    Bounds range = is_sum ? (Bounds){0, 0} : (Bounds){-INFINITY, -INFINITY};
    for (uint32_t k = 0; k < list->form && (range.low > -INFINITY || range.high < INFINITY); k++) {
        Term operand = algebra->lists.items[list->operands + k];
        operand.shift = is_sum ? 0 : operand.shift;
        Bounds part = bound_term(algebra, operand, depth);
        range = is_sum ? (Bounds){range.low + part.low, range.high + part.high}
                       : (Bounds){fmax(range.low, part.low), fmax(range.high, part.high)};
    }
    return range;
}

static Bounds bound_term(Algebra *algebra, Term term, int depth) {
    const Atom *atom = atom_at(algebra, term.atom);
    Bounds range = atom->is_probability ? (Bounds){0, 1} : EVERYTHING;
    algebra_spend(algebra, 1);
    if (atom->kind == ATOM_FILTER)
        range = (Bounds){-algebra->filters.items[atom->form].bound,
                         algebra->filters.items[atom->form].bound};
    else if (depth > 0 && atom->kind == ATOM_CURVE)
        range = range_of_curve(algebra, atom,
                               bound_term(algebra, term_of_atom(atom->operands, 1), depth - 1));
    else if (depth > 0 && (atom->kind == ATOM_SUM || atom->kind == ATOM_MAXIMUM))
        range = bound_list(algebra, atom, depth - 1);
    else if (depth > 0 && atom->kind == ATOM_FUNCTION)
        range =
            range_of_function(&algebra->functions.items[atom->form],
                              bound_term(algebra, function_operand(algebra, term.atom), depth - 1));
    return interval_through(range, term.scale, term.shift);
}

Bounds term_bounds(Algebra *algebra, Term term) {
    enum { DEPTH = 4 };
    return bound_term(algebra, term, DEPTH);
}
