// The spellings of Softplus that cannot overflow. Log(1 + Exp(x)) alone does so above 88.
#include "match/terms.h"

// The x of 1 + Exp(x). Its atom is NO_ATOM for any other term.
static Term exponent_in(const Algebra *algebra, Term sum) {
    bool is_that = term_as_function(algebra, sum, OP_EXP) && sum.scale == 1 && sum.shift == 1;
    return is_that ? function_operand(algebra, sum.atom) : (Term){0};
}

bool softplus_of_log(Algebra *algebra, Term operand, Term *softplus) {
    Term x = exponent_in(algebra, operand);
    if (!x.atom || !(term_bounds(algebra, x).high < logf(FLT_MAX)))
        return false;
    *softplus = term_function(algebra, OP_SOFTPLUS, x);
    return true;
}

bool softplus_overflows(const Algebra *algebra, AtomId id) {
    return term_as_function(algebra, term_of_atom(id, 1), OP_LOG) &&
           exponent_in(algebra, function_operand(algebra, id)).atom;
}

Term softplus_below_overflow(Algebra *algebra, Term log) {
    Term x = exponent_in(algebra, function_operand(algebra, log.atom));
    return term_shift(term_scale(algebra, term_function(algebra, OP_SOFTPLUS, x), log.scale), log);
}

bool softplus_is_hidden_by(const Algebra *algebra, Op op, Term operand) {
    if (op_info(op)->trend != TREND_SIMPLE || !softplus_overflows(algebra, operand.atom))
        return false;
    double last = function_value(op, operand.scale * SOFTPLUS_LIMIT + operand.shift, 0);
    double limit = function_value(op, operand.scale * INFINITY, 0);
    return isfinite(limit) && (float)last == (float)limit;
}

bool softplus_of_sum(Algebra *algebra, Term rest, Term relu, Term *softplus) {
    if (!term_as_function(algebra, rest, OP_SOFTPLUS) || rest.scale != 1 || rest.shift != 0)
        return false;
    Term below = function_operand(algebra, rest.atom);
    if (term_base(algebra, below) != term_base(algebra, relu) ||
        term_bounds(algebra, below).high > 0)
        return false;
    Term x = curves_add(algebra, term_scale(algebra, relu, 2), below);
    if (!x.atom || !terms_agree(term_leak(algebra, x, 0), relu) ||
        !terms_agree(term_scale(algebra, term_leak(algebra, x, -1), -1), below))
        return false;
    *softplus = term_function(algebra, OP_SOFTPLUS, x);
    return true;
}

// The test's result where `x` has this value.
static double test_at(const Algebra *algebra, Term test, Term x, double value) {
    return test.scale *
               curve_value(algebra, atom_at(algebra, test.atom), (value - x.shift) / x.scale) +
           test.shift;
}

bool softplus_of_select(Algebra *algebra, Term test, Term x, Term otherwise, Term *softplus) {
    // From here on, Softplus(x) rounds to x.
    static const double LINEAR_FROM = 15;
    const Atom *step = atom_at(algebra, test.atom);
    if (!term_as_function(algebra, otherwise, OP_LOG) &&
        !term_as_function(algebra, otherwise, OP_SOFTPLUS))
        return false;
    Term operand = function_operand(algebra, otherwise.atom);
    if (term_as_function(algebra, otherwise, OP_LOG))
        operand = exponent_in(algebra, operand);
    if (otherwise.scale != 1 || otherwise.shift != 0 || step->piece_count != 2 ||
        step->operands != x.atom || !terms_agree(x, operand) ||
        test_at(algebra, test, x, LINEAR_FROM) != 0 ||
        test_at(algebra, test, x, SOFTPLUS_LIMIT) != 1)
        return false;
    *softplus = term_function(algebra, OP_SOFTPLUS, x);
    return true;
}
