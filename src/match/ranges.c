// Bounds on the values of atoms, for the identities that hold only within some.
#include "match/terms.h"

static const Interval EVERYTHING = {-INFINITY, INFINITY};

static Interval interval_through(Interval range, double scale, double shift) {
    if (scale == 0)
        return (Interval){shift, shift};
    double a = scale * range.low + shift, b = scale * range.high + shift;
    return scale > 0 ? (Interval){a, b} : (Interval){b, a};
}

static Interval range_of_function(const Function *function) {
    switch (function->op) {
    case OP_TANH:
    case OP_ERF:
    case OP_SIN:
    case OP_COS: return (Interval){-1, 1};
    case OP_SIGMOID:
    case OP_IS_NAN: return (Interval){0, 1};
    case OP_EXP:
    case OP_SOFTPLUS: return (Interval){0, INFINITY};
    case OP_POW:
        return (Interval){function->exponent != floor(function->exponent) ? 0 : -INFINITY,
                          INFINITY};
    default: return EVERYTHING;
    }
}

Interval atom_range(const Algebra *algebra, AtomId id) {
    const Atom *atom = atom_at(algebra, id);
    // All operands of a maximum have one floor.
    if (atom->kind == ATOM_MAXIMUM)
        return (Interval){curve_floor(algebra, algebra->lists.items[atom->operands]).shift,
                          INFINITY};
    return atom->kind == ATOM_FUNCTION ? range_of_function(&algebra->functions.items[atom->form])
                                       : EVERYTHING;
}

static Interval bound_term(Algebra *algebra, Term term, int depth);

static Interval bound_curve(Algebra *algebra, const Atom *curve, int depth) {
    Interval operand = bound_term(algebra, (Term){curve->operands, 0, 1, 0}, depth);
    Interval range = {INFINITY, -INFINITY};
    const Piece *pieces = algebra->pieces.items + curve->form;
    for (int i = 0; i < curve->piece_count; i++) {
        Interval part = {
            fmax(operand.low, pieces[i].start.at),
            fmin(operand.high, i + 1 < curve->piece_count ? pieces[i + 1].start.at : INFINITY)};
        if (part.low > part.high)
            continue;
        part = interval_through(part, pieces[i].slope, pieces[i].intercept);
        range = (Interval){fmin(range.low, part.low), fmax(range.high, part.high)};
    }
    return range;
}

static Interval bound_list(Algebra *algebra, const Atom *list, int depth) {
    bool is_sum = list->kind == ATOM_SUM;
    Interval range = is_sum ? (Interval){0, 0} : (Interval){-INFINITY, -INFINITY};
    for (uint32_t k = 0; k < list->form && (range.low > -INFINITY || range.high < INFINITY); k++) {
        Term operand = algebra->lists.items[list->operands + k];
        operand.shift = is_sum ? 0 : operand.shift;
        Interval part = bound_term(algebra, operand, depth);
        range = is_sum ? (Interval){range.low + part.low, range.high + part.high}
                       : (Interval){fmax(range.low, part.low), fmax(range.high, part.high)};
    }
    return range;
}

static Interval bound_function(Algebra *algebra, AtomId id, int depth) {
    const Function *function = &algebra->functions.items[atom_at(algebra, id)->form];
    Op op = function->op;
    if (op != OP_EXP && op != OP_SOFTPLUS && op != OP_SIGMOID && op != OP_TANH)
        return range_of_function(function);
    Interval operand = bound_term(algebra, function_operand(algebra, id), depth);
    return (Interval){function_value(op, operand.low, 0), function_value(op, operand.high, 0)};
}

static Interval bound_term(Algebra *algebra, Term term, int depth) {
    const Atom *atom = atom_at(algebra, term.atom);
    Interval range = atom->is_share ? (Interval){0, 1} : EVERYTHING;
    algebra_spend(algebra, 1);
    if (atom->kind == ATOM_FILTER)
        range = (Interval){-algebra->filters.items[atom->form].bound,
                           algebra->filters.items[atom->form].bound};
    else if (depth > 0 && atom->kind == ATOM_CURVE)
        range = bound_curve(algebra, atom, depth - 1);
    else if (depth > 0 && (atom->kind == ATOM_SUM || atom->kind == ATOM_MAXIMUM))
        range = bound_list(algebra, atom, depth - 1);
    else if (depth > 0 && atom->kind == ATOM_FUNCTION)
        range = bound_function(algebra, term.atom, depth - 1);
    return interval_through(range, term.scale, term.shift);
}

Interval term_bounds(Algebra *algebra, Term term) {
    enum { DEPTH = 4 };
    return bound_term(algebra, term, DEPTH);
}
