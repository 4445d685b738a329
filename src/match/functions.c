// Functions of one term, and operators that match only with the same operands in the same order.
#include "match/terms.h"

double remainder_of(double a, double b, bool truncates) {
    return op_evaluate(OP_MOD, &(Attributes){.truncates = truncates}, a, b);
}

double function_value(Op op, double operand, double exponent) {
    static const Attributes TO_INTEGER = {.to = TYPE_INT64};
    return op_evaluate(op, &TO_INTEGER, operand, op == OP_SUB ? operand : exponent);
}

const Function *term_as_function(const Algebra *algebra, Term term, Op op) {
    const Atom *atom = atom_at(algebra, term.atom);
    bool is_that = atom->kind == ATOM_FUNCTION && algebra->functions.items[atom->form].op == op;
    return is_that ? &algebra->functions.items[atom->form] : NULL;
}

Term function_operand(const Algebra *algebra, AtomId id) {
    const Atom *atom = atom_at(algebra, id);
    const Function *function = &algebra->functions.items[atom->form];
    return (Term){atom->operands, function->size, function->scale, function->shift};
}

// The operand's rounding shows in the result as far as the function's slope takes it.
static Term function_of_constant(Op op, Term constant, double exponent) {
    double value = function_value(op, constant.shift, exponent);
    double moved = function_value(op, constant.shift + FOLDING_BOUND * constant.size, exponent);
    bool is_stepped = op_info(op)->trend == TREND_STEPPED;
    double passed_on = is_stepped ? 0 : size_of((moved - value) / FOLDING_BOUND);
    return (Term){NO_ATOM, size_of(fabs(value) + passed_on), 0, value};
}

// op(factor * x) as a multiple of op(x), plus a shift. Its scale is 0 if it is none.
static Term factor_out(Op op, double factor, double exponent) {
    if (op == OP_POW)
        return (Term){.scale =
                          factor > 0 || exponent == floor(exponent) ? pow(factor, exponent) : 0};
    if (!is_within_bound(1, fabs(factor), 1))
        return (Term){0};
    if (factor > 0 || op_has(op, OP_IS_EVEN))
        return (Term){.scale = 1};
    if (op == OP_SIGMOID)
        return (Term){.size = 1, .scale = -1, .shift = 1};
    return (Term){.scale = op_has(op, OP_IS_ODD) ? -1 : 0};
}

// The elements of a channel have the same function, and share it.
static uint32_t store_function(Algebra *algebra, Function function) {
    const Function *last = list_last_or_null(&algebra->functions);
    if (!last || last->op != function.op || last->size != function.size ||
        last->scale != function.scale || last->shift != function.shift ||
        last->exponent != function.exponent)
        algebra_push(algebra, &algebra->functions, function);
    return (uint32_t)algebra->functions.count - 1;
}

// The function as a term of an atom that is known already. Its atom is NO_ATOM if there is none.
static Term function_find(const Algebra *algebra, Op op, Term term, double exponent) {
    for (AtomId id = atom_at(algebra, term.atom)->first_user; id; id = atom_at(algebra, id)->next) {
        const Function *theirs = term_as_function(algebra, (Term){.atom = id}, op);
        if (!theirs || !is_within_bound(theirs->exponent, exponent, fabs(exponent)))
            continue;
        double factor = term.scale / theirs->scale;
        // Floor and Sin magnify any change of scale, and an operand that the source leaves as it is
        // has none to fold.
        if (op_info(op)->trend != TREND_SIMPLE && fabs(theirs->scale) == 1 && fabs(factor) != 1 &&
            atom_is_exact(algebra, term_base(algebra, term)))
            continue;
        Term result = factor_out(op, snap_to_one(factor), exponent);
        if (result.scale != 0 && shifts_agree(factor * theirs->shift, fabs(factor) * theirs->size,
                                              term.shift, term.size, term.scale))
            return term_shift(term_of_atom(id, result.scale), result);
    }
    return (Term){0};
}

// Tanh(x) is 2 * Sigmoid(2x) - 1, so whichever comes first stands for both.
static Term find_sibling(Algebra *algebra, Op op, Term term) {
    if (op != OP_TANH && op != OP_SIGMOID)
        return (Term){0};
    double factor = op == OP_TANH ? 2 : 0.5;
    Term sibling = function_find(algebra, op == OP_TANH ? OP_SIGMOID : OP_TANH,
                                 term_scale(algebra, term, factor), 0);
    return term_shift(term_scale(algebra, sibling, factor), term_of_number(1 - factor));
}

Term function_intern(Algebra *algebra, Op op, Term term, double exponent) {
    if (!term.atom)
        return function_of_constant(op, term, exponent);
    Term known = function_find(algebra, op, term, exponent);
    known = known.atom ? known : find_sibling(algebra, op, term);
    if (known.atom)
        return term_shift(atom_use(algebra, known.atom, known.scale), known);
    Function function = {op, term.size, term.scale, term.shift, exponent};
    Atom atom = {
        .operands = term.atom, .form = store_function(algebra, function), .kind = ATOM_FUNCTION};
    return atom_use(algebra, atom_add(algebra, atom), 1);
}

static Term simplest_function(Algebra *algebra, Op op, Term term) {
    Term softplus;
    if (op == OP_LOG && softplus_of_log(algebra, term, &softplus))
        return softplus;
    if (softplus_is_hidden_by(algebra, op, term))
        term = softplus_below_overflow(algebra, term);
    // Exp(c * Log(x)) is x ^ c, which for a whole c would accept x < 0.
    if (op == OP_EXP && term_as_function(algebra, term, OP_LOG) && term.shift == 0 &&
        term.scale != floor(term.scale))
        return term_power(algebra, function_operand(algebra, term.atom), term.scale);
    return function_intern(algebra, op, term, 0);
}

Term term_function(Algebra *algebra, Op op, Term term) {
    Term result = simplest_function(algebra, op, term);
    atom_at(algebra, result.atom)->shows_floor |= algebra->side == SOURCE;
    return result;
}

Term term_tolerant_exp(Algebra *algebra, Term term) {
    Term result = simplest_function(algebra, OP_EXP, term);
    atom_at(algebra, result.atom)->hides_floor = term_as_function(algebra, result, OP_EXP) != NULL;
    return result;
}

bool term_has_tolerant_exp(const Algebra *algebra, Term term) {
    const Atom *power = atom_at(algebra, function_find(algebra, OP_EXP, term, 0).atom);
    return power->hides_floor && !power->shows_floor;
}

// The low bits of an operator's key say which it is.
static uint64_t operator_code(Op op, bool variant) {
    return (uint64_t)op << 1 | variant;
}

enum { OPERATOR_BITS = 8 };
_Static_assert(OP_COUNT <= 1 << (OPERATOR_BITS - 1), "an operator's code is too long");

Op operator_of(const Atom *atom, bool *variant) {
    *variant = atom->key & 1;
    return (Op)((atom->key & ((1U << OPERATOR_BITS) - 1)) >> 1);
}

Term term_operator(Algebra *algebra, Op op, uint64_t variant, size_t mark) {
    const Term *operands = algebra->stack.items + mark;
    size_t count = algebra->stack.count - mark;
    uint64_t hash = variant;
    AtomId found = NO_ATOM;
    for (size_t i = 0; i < count; i++)
        hash = hash_mix(hash, operands[i].atom);
    Atom atom = {.key = hash << OPERATOR_BITS | operator_code(op, variant & 1),
                 .kind = ATOM_OPERATOR};
    for (AtomId id = atoms_with_key(algebra, atom.key); id && !found;
         id = atom_at(algebra, id)->next) {
        const Atom *other = atom_at(algebra, id);
        bool agrees =
            other->kind == ATOM_OPERATOR && other->key == atom.key && other->form == count;
        for (size_t i = 0; agrees && i < count; i++)
            agrees = terms_agree(algebra->lists.items[other->operands + i], operands[i]);
        found = agrees ? id : NO_ATOM;
    }
    found = found ? found : atom_add_with_operands(algebra, atom, mark);
    algebra->stack.count = mark;
    return atom_use(algebra, found, 1);
}

Term term_operator_of(Algebra *algebra, Op op, uint64_t variant, const Term *operands,
                      size_t count) {
    size_t mark = algebra->stack.count;
    for (size_t i = 0; i < count; i++)
        term_push(algebra, operands[i]);
    return term_operator(algebra, op, variant, mark);
}

Term term_modulo(Algebra *algebra, Term a, Term b, bool truncates) {
    if (!a.atom && !b.atom)
        return term_of_integer(remainder_of(a.shift, b.shift, truncates));
    return term_operator_of(algebra, OP_MOD, truncates, (Term[]){a, b}, 2);
}

static bool is_curve_of(const Algebra *algebra, Term term, AtomId base) {
    return term.atom ? term_base(algebra, term) == base : isfinite(term.shift);
}

// Where(a < b, b, a) is Max(a, b), and Where(a < b, a, b) is Min(a, b).
static bool select_extreme(Algebra *algebra, Term condition, Term a, Term b, Term *extreme) {
    AtomId base = term_base(algebra, condition);
    if (!a.atom || !b.atom || atom_at(algebra, base)->kind != ATOM_SUM)
        return false;
    Term difference = term_subtract(algebra, a, b), zero = {0};
    if (term_base(algebra, difference) != base)
        return false;
    Term gain = curves_select(algebra, condition, difference, zero);
    bool is_max = terms_agree(term_max(algebra, difference, zero), gain);
    if (!is_max && !terms_agree(term_min(algebra, difference, zero), gain))
        return false;
    *extreme = is_max ? term_max(algebra, a, b) : term_min(algebra, a, b);
    return true;
}

// Where(c, f(u), f(v)) is f(Where(c, u, v)). One side may be mirrored, as in a Sigmoid that is
// computed from |x|, and gives 1 - Sigmoid(|x|) below 0.
static bool select_operand(Algebra *algebra, Term condition, Term a, Term b, Term *result) {
    const Atom *atom = atom_at(algebra, b.atom);
    if (atom->kind != ATOM_FUNCTION)
        return false;
    Op op = algebra->functions.items[atom->form].op;
    Term mirror = factor_out(op, -1, 0);
    if (op == OP_POW || mirror.scale == 0 || !term_as_function(algebra, a, op))
        return false;
    Term u = function_operand(algebra, a.atom), v = function_operand(algebra, b.atom);
    if (a.scale != b.scale) {
        u = term_scale(algebra, u, -1);
        a.shift += a.scale * mirror.shift;
        a.scale *= mirror.scale;
    }
    AtomId base = term_base(algebra, condition);
    if (a.scale != b.scale || a.shift != b.shift || base == condition.atom ||
        !is_curve_of(algebra, u, base) || !is_curve_of(algebra, v, base))
        return false;
    Term chosen = term_function(algebra, op, curves_select(algebra, condition, u, v));
    *result = term_shift(term_scale(algebra, chosen, b.scale), b);
    return true;
}

// Whether finite inputs can make it infinite or NaN, other than by being huge.
static bool may_be_undefined(const Algebra *algebra, Term term) {
    AtomKind kind = atom_at(algebra, term.atom)->kind;
    return kind == ATOM_FUNCTION || kind == ATOM_PRODUCT || !isfinite(term.shift);
}

Term term_select(Algebra *algebra, Term condition, Term a, Term b) {
    if (!condition.atom)
        return condition.shift != 0 ? a : b;
    AtomId base = term_base(algebra, condition);
    Term result;
    if (base != condition.atom && is_curve_of(algebra, a, base) && is_curve_of(algebra, b, base))
        return curves_select(algebra, condition, a, b);
    if (select_extreme(algebra, condition, a, b, &result) ||
        select_operand(algebra, condition, a, b, &result))
        return result;
    Term opposite = term_subtract(algebra, term_of_integer(1), condition);
    if (softplus_of_select(algebra, condition, a, b, &result) ||
        softplus_of_select(algebra, opposite, b, a, &result))
        return result;
    result = tanh_of_branch(algebra, condition, a);
    if ((term_as_function(algebra, result, OP_TANH) ||
         term_as_function(algebra, result, OP_SIGMOID)) &&
        terms_agree(result, tanh_of_branch(algebra, opposite, b)))
        return result;
    if ((term_is_zero(a) && !may_be_undefined(algebra, b)) ||
        (term_is_zero(b) && !may_be_undefined(algebra, a)))
        return term_is_zero(b) ? term_multiply(algebra, condition, a)
                               : term_multiply(algebra, opposite, b);
    // A test and its opposite are one atom, with the scales 1 and -1.
    if (condition.scale < 0)
        return term_operator_of(algebra, OP_WHERE, false, (Term[]){opposite, b, a}, 3);
    return term_operator_of(algebra, OP_WHERE, false, (Term[]){condition, a, b}, 3);
}
