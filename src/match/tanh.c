// Tanh(x) as (1 - Exp(-2x)) / (1 + Exp(-2x)). That overflows for a negative x, so compilers use it
// where x is known or tested to be positive, and its mirror image elsewhere.
#include "match/terms.h"

// The operand of the Exp, if the factors are 1 / (1 + Exp) and 1 - Exp but for the `scale`.
static Term exponent_of_quotient(Algebra *algebra, AtomId first, AtomId second, double *scale) {
    Term above = term_unfactor(algebra, term_of_atom(second, 1));
    if (!term_as_function(algebra, above, OP_EXP) || above.shift != -above.scale)
        return (Term){0};
    // Sigmoid(-x) may have been found as 1 - Sigmoid(x), or by a Tanh.
    Term below = term_unfactor(algebra, term_of_atom(first, 1));
    if (!term_as_function(algebra, below, OP_SIGMOID) && !term_as_function(algebra, below, OP_TANH))
        return (Term){0};
    Term exponent = function_operand(algebra, above.atom);
    Term expected = term_function(algebra, OP_SIGMOID, term_scale(algebra, exponent, -1));
    double factor = below.scale / expected.scale;
    *scale = above.shift * factor;
    return terms_agree(term_scale(algebra, expected, factor), below) ? exponent : (Term){0};
}

// Returns the operand of the Exp, or a term without an atom if the product is no such quotient.
static Term read_quotient(Algebra *algebra, Term term, Term *tanh) {
    Atom product = *atom_at(algebra, term.atom);
    double scale = 0;
    if (product.kind != ATOM_PRODUCT)
        return (Term){0};
    Term exponent = exponent_of_quotient(algebra, product.operands, product.form, &scale);
    if (!exponent.atom)
        exponent = exponent_of_quotient(algebra, product.form, product.operands, &scale);
    if (exponent.atom) {
        Term bare = term_function(algebra, OP_TANH, term_scale(algebra, exponent, -0.5));
        *tanh = term_shift(term_scale(algebra, bare, scale * term.scale), term);
    }
    return exponent;
}

static bool cannot_overflow(Algebra *algebra, Term exponent) {
    return term_bounds(algebra, exponent).high < logf(FLT_MAX);
}

Term tanh_of_product(Algebra *algebra, Term product) {
    Term tanh, exponent = read_quotient(algebra, product, &tanh);
    return exponent.atom && cannot_overflow(algebra, exponent) ? tanh : product;
}

Term tanh_of_branch(Algebra *algebra, Term test, Term branch) {
    Term tanh, exponent = read_quotient(algebra, branch, &tanh);
    if (!exponent.atom || !atom_is_stepped(algebra, test.atom) ||
        term_base(algebra, test) != term_base(algebra, exponent))
        return branch;
    return cannot_overflow(algebra, curves_select(algebra, test, exponent, (Term){0})) ? tanh
                                                                                       : branch;
}
