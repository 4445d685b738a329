// Products and powers. A factor never cancels: x / x stays what it is, as x may be 0.
#include "match/terms.h"

// LLVM multiplies such powers out.
enum { LARGEST_SPELT_POWER = 8 };

static bool is_whole(double number) {
    return number == floor(number);
}

// Shifts that cancel in one graph may leave their rounding in the other.
static bool has_no_shift(Term term) {
    return is_within_bound(0, term.shift, term.size) &&
           shifts_agree(0, 0, 0, term.size, term.scale);
}

Term term_factor(Algebra *algebra, Term term) {
    if (!term.atom)
        return term;
    return has_no_shift(term) ? term_of_atom(term.atom, term.scale)
                              : function_intern(algebra, OP_POW, term, 1);
}

Term term_unfactor(Algebra *algebra, Term factor) {
    const Function *power = term_as_function(algebra, factor, OP_POW);
    return power && power->exponent == 1
               ? term_scale(algebra, function_operand(algebra, factor.atom), factor.scale)
               : factor;
}

// Sqrt(x) * Sqrt(Sqrt(x)) is x ^ 0.75. The product is no whole power, or it would accept x < 0.
static bool join_roots(Algebra *algebra, Term root, Term other, Term *product) {
    const Function *power = term_as_function(algebra, root, OP_POW);
    if (!power || is_whole(power->exponent))
        return false;
    const Function *other_power = term_as_function(algebra, other, OP_POW);
    Term base = function_operand(algebra, root.atom);
    double exponent = power->exponent + (other_power ? other_power->exponent : 1);
    double scale = root.scale * (other_power ? other.scale : other.scale / base.scale);
    Term other_base =
        other_power ? function_operand(algebra, other.atom) : term_of_atom(other.atom, base.scale);
    if (is_whole(exponent) || !terms_agree(base, other_base))
        return false;
    *product = term_scale(algebra, function_intern(algebra, OP_POW, base, exponent), scale);
    return true;
}

static AtomId intern_product(Algebra *algebra, AtomId a, AtomId b) {
    Atom product = {.key = key_multiply(atom_hash(algebra, a), atom_hash(algebra, b)),
                    .operands = a,
                    .form = b,
                    .kind = ATOM_PRODUCT};
    AtomId guess = atom_guess(algebra, product.key);
    if (atom_at(algebra, guess)->kind == ATOM_PRODUCT)
        return guess;
    for (AtomId id = atoms_with_key(algebra, product.key); id; id = atom_at(algebra, id)->next)
        if (atom_at(algebra, id)->key == product.key && atom_at(algebra, id)->kind == ATOM_PRODUCT)
            return id;
    return atom_add(algebra, product);
}

// x * (1 + c * x ^ 2) is multiplied out, as a GELU may have either spelling.
static bool multiply_out(Algebra *algebra, Term x, Term polynomial, Term *product) {
    const Atom *power = atom_at(algebra, polynomial.atom);
    if (power->kind != ATOM_PRODUCT || has_no_shift(polynomial))
        return false;
    // A product's hash is that of its factors multiplied.
    uint64_t hash = atom_hash(algebra, term_factor(algebra, x).atom);
    if (atom_at(algebra, polynomial.atom)->key != key_multiply(hash, hash))
        return false;
    Term highest = term_multiply(algebra, x, term_of_atom(polynomial.atom, polynomial.scale));
    *product = term_add(algebra, highest, term_scale(algebra, x, polynomial.shift));
    return true;
}

// A gate is multiplied out, as a GRU may have (1 - z) * n + z * h or n + z * (h - n). With sums of
// sums flattened too, that would give too many terms.
static bool multiply_by_gate(Algebra *algebra, Term gate, Term other, Term *product) {
    Atom sum = *atom_at(algebra, other.atom);
    bool is_sum = sum.kind == ATOM_SUM && sum.is_partial;
    if (algebra->expansion != EXPAND_LAYERS || !term_as_function(algebra, gate, OP_SIGMOID) ||
        (!is_sum && has_no_shift(gate)))
        return false;
    size_t mark = algebra->stack.count;
    Term bare = {gate.atom, 0, gate.scale, 0};
    if (gate.shift != 0)
        term_push(algebra, term_scale(algebra, other, gate.shift));
    for (uint32_t k = 0; k < (is_sum ? sum.form : 1); k++) {
        Term operand = is_sum ? algebra->lists.items[sum.operands + k] : other;
        Term part =
            term_multiply(algebra, bare,
                          is_sum ? term_of_atom(operand.atom, operand.scale * other.scale) : other);
        term_push(algebra, part);
    }
    if (is_sum && other.shift != 0)
        term_push(algebra, term_scale(algebra, bare, other.shift));
    *product = term_sum(algebra, mark, SUM_PARTIAL);
    return true;
}

Term term_multiply(Algebra *algebra, Term a, Term b) {
    if (!a.atom || !b.atom)
        return a.atom ? term_scale(algebra, a, b.shift) : term_scale(algebra, b, a.shift);
    Term product;
    if (term_base(algebra, a) == term_base(algebra, b) && curves_multiply(algebra, a, b, &product))
        return product;
    if (multiply_out(algebra, a, b, &product) || multiply_out(algebra, b, a, &product) ||
        multiply_by_gate(algebra, a, b, &product) || multiply_by_gate(algebra, b, a, &product))
        return product;
    a = term_factor(algebra, a);
    b = term_factor(algebra, b);
    if (join_roots(algebra, a, b, &product) || join_roots(algebra, b, a, &product))
        return product;
    return tanh_of_product(
        algebra, atom_use(algebra, intern_product(algebra, a.atom, b.atom), a.scale * b.scale));
}

// The atom of which this one is the square, or NO_ATOM.
static AtomId root_of(const Algebra *algebra, AtomId id) {
    const Atom *square = atom_at(algebra, id);
    if (square->kind != ATOM_PRODUCT)
        return NO_ATOM;
    uint64_t hash = atom_hash(algebra, square->operands);
    return square->key == key_multiply(hash, hash) ? square->operands : NO_ATOM;
}

// Pushes each x of mean(x ^ 2), twice. False if the term is no such mean.
static bool push_roots(Algebra *algebra, Term squares) {
    Atom sum = *atom_at(algebra, squares.atom);
    for (uint32_t k = 0; sum.kind == ATOM_SUM && k < 2 * sum.form; k++) {
        Term square = algebra->lists.items[sum.operands + k % sum.form];
        Term root = {root_of(algebra, square.atom), 0,
                     sqrt(squares.scale * square.scale * sum.form), 0};
        if (!root.atom || !(root.scale > 0))
            return false;
        root.scale = snap_to_one(root.scale);
        root = term_unfactor(algebra, root);
        term_push(algebra, root);
    }
    return sum.kind == ATOM_SUM;
}

bool term_as_variance(Algebra *algebra, Term squares, Term square, Term *variance) {
    size_t mark = algebra->stack.count;
    bool is_variance =
        square.scale < 0 && root_of(algebra, square.atom) && push_roots(algebra, squares);
    size_t count = (algebra->stack.count - mark) / 2;
    Term mean = {0};
    if (is_variance) {
        mean = term_scale(algebra, term_sum(algebra, mark + count, SUM_WHOLE), 1 / (double)count);
        is_variance = terms_agree(term_multiply(algebra, mean, mean),
                                  term_of_atom(square.atom, -square.scale));
    }
    for (size_t i = mark; is_variance && i < mark + count; i++) {
        Term centred = term_subtract(algebra, algebra->stack.items[i], mean);
        centred = term_multiply(algebra, centred, centred);
        algebra->stack.items[i] = centred;
    }
    if (is_variance) {
        Term spread = term_scale(algebra, term_sum(algebra, mark, SUM_WHOLE), 1 / (double)count);
        *variance = term_shift(term_shift(spread, squares), square);
    }
    algebra->stack.count = mark;
    return is_variance;
}

// 1 / (1 + Exp(-x)) is Sigmoid(x).
static bool is_sigmoid(const Algebra *algebra, Term denominator) {
    return term_as_function(algebra, denominator, OP_EXP) &&
           shifts_agree(denominator.scale, fabs(denominator.scale), denominator.shift,
                        denominator.size, denominator.scale);
}

static bool is_power_of_power(const Algebra *algebra, Term term, double exponent) {
    const Function *inner = term_as_function(algebra, term, OP_POW);
    if (!inner || !has_no_shift(term) || (term.scale < 0 && !is_whole(exponent)))
        return false;
    // Sqrt(x ^ 2) is not x, and Sqrt(x) ^ 2 is not x below 0.
    return is_whole(inner->exponent) ? is_whole(exponent) || inner->exponent == -1
                                     : !is_whole(inner->exponent * exponent);
}

Term term_power(Algebra *algebra, Term term, double exponent) {
    if (!term.atom)
        return function_intern(algebra, OP_POW, term, exponent);
    if (exponent == 0)
        return term_of_number(1);
    if (is_power_of_power(algebra, term, exponent)) {
        double total = term_as_function(algebra, term, OP_POW)->exponent * exponent;
        Term power = term_power(algebra, function_operand(algebra, term.atom), total);
        return term_scale(algebra, power, pow(term.scale, exponent));
    }
    if (exponent == -1 && is_sigmoid(algebra, term)) {
        Term operand = term_scale(algebra, function_operand(algebra, term.atom), -1);
        return term_scale(algebra, term_function(algebra, OP_SIGMOID, operand), 1 / term.scale);
    }
    if (!is_whole(exponent) || exponent == -1 || fabs(exponent) > LARGEST_SPELT_POWER)
        return function_intern(algebra, OP_POW, term, exponent);
    Term power = term;
    for (int i = 1; i < (int)fabs(exponent); i++)
        power = term_multiply(algebra, power, term);
    return exponent > 0 ? power : term_power(algebra, power, -1);
}

Term term_divide(Algebra *algebra, Term a, Term b) {
    return b.atom ? term_multiply(algebra, a, term_power(algebra, b, -1))
                  : term_scale(algebra, a, 1 / b.shift);
}
