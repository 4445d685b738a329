// Sums: any order, any brackets, and any common factor give one atom.
#include "match/terms.h"
#include "support/bits.h"

static int by_atom(const void *first, const void *second) {
    return ORDER_OF(((const Term *)first)->atom, ((const Term *)second)->atom);
}

void terms_sort(Term *terms, size_t count) {
    for (size_t i = 1; i < count; i++) {
        if (terms[i - 1].atom > terms[i].atom) {
            qsort(terms, count, sizeof *terms, by_atom);
            return;
        }
    }
}

double coefficients_norm_ratio(const Coefficients *coefficients, double *largest) {
    double total = 0, most = 0;
#pragma omp simd reduction(+ : total) reduction(max : most)
    for (size_t i = 0; i < coefficients->count; i++) {
        double size = fabs(coefficients->items[i].value);
        total += size;
        most = size > most ? size : most;
    }
    // A weight that is NaN must not pass for 0.
    *largest = isnan(total) ? INFINITY : most;
    return most > 0 ? total / most : 0;
}

// A sum's operand has no shift, so that field holds the size of its coefficient.
static Term operand_of(AtomId atom, double coefficient, double size) {
    return (Term){atom, 0, coefficient, size};
}

void list_coefficients(Algebra *algebra, const Term *operands, size_t count,
                       Coefficients *coefficients) {
    algebra_reserve(algebra, coefficients, count);
    coefficients->count = count;
    for (size_t i = 0; i < count; i++)
        coefficients->items[i] =
            operands ? (Coefficient){operands[i].scale, operands[i].shift} : (Coefficient){1, 1};
}

// The factor by which `algebra->ours` is `algebra->theirs`, or 0 if there is none.
static double common_factor(const Algebra *algebra) {
    const Coefficient *ours = algebra->ours.items, *theirs = algebra->theirs.items;
    size_t count = algebra->ours.count, pivot = 0;
    if (count != algebra->theirs.count)
        return 0;
    // The largest has the most digits, as the others may be denormal or what a cancellation left.
    double largest = 0;
    for (size_t i = 0; i < count; i++) {
        if (fabs(theirs[i].value) > largest) {
            largest = fabs(theirs[i].value);
            pivot = i;
        }
    }
    double factor = ours[pivot].value / theirs[pivot].value;
    for (size_t i = 0; i < count; i++)
        if (!(fabs(ours[i].value - factor * theirs[i].value) <=
              FOLDING_BOUND * fabs(factor) * theirs[i].size + FLT_MIN))
            return 0;
    return factor;
}

double filter_factor(Algebra *algebra, const Filter *filter) {
    filter_coefficients(algebra, filter, &algebra->theirs);
    return snap_to_one(common_factor(algebra) * filter->result.scale);
}

static double sum_factor(Algebra *algebra, const Atom *sum) {
    const Term *operands = sum->kind == ATOM_SUM ? algebra->lists.items + sum->operands : NULL;
    list_coefficients(algebra, operands, sum->form, &algebra->theirs);
    return snap_to_one(common_factor(algebra));
}

static Term find_among_filters(Algebra *algebra, AtomId first) {
    const Filter *filters = &algebra->filters.items[atom_at(algebra, first)->form];
    double largest, norm_ratio = coefficients_norm_ratio(&algebra->ours, &largest);
    int64_t step, count = filter_siblings(filters, &step);
    for (int64_t i = 0; i < count; i++) {
        AtomId id = first + (AtomId)(i * step);
        double factor =
            atom_at(algebra, id)->sides && norm_ratios_agree(filters[i].norm_ratio, norm_ratio)
                ? filter_factor(algebra, &filters[i])
                : 0;
        if (factor != 0)
            return atom_use(algebra, id, factor);
    }
    return (Term){0};
}

static Term try_sum(Algebra *algebra, AtomId id) {
    const Atom *atom = atom_at(algebra, id);
    double factor =
        atom->kind == ATOM_SUM || atom->kind == ATOM_DOT ? sum_factor(algebra, atom) : 0;
    if (factor != 0)
        return atom_use(algebra, id, factor);
    return atom->kind == ATOM_FILTER ? find_among_filters(algebra, id) : (Term){0};
}

Term sum_find(Algebra *algebra, uint64_t key) {
    Term found = try_sum(algebra, atom_guess(algebra, key));
    if (found.atom)
        return found;
    for (AtomId id = atoms_with_key(algebra, key); id && !found.atom;
         id = atom_at(algebra, id)->next)
        if (atom_at(algebra, id)->key == key)
            found = try_sum(algebra, id);
    return found;
}

// The source decides where a sum ends. One that only the program has is a part of the next.
static bool is_continued(const Algebra *algebra, AtomId id, SumKind kind) {
    const Atom *atom = atom_at(algebra, id);
    if (atom->kind != ATOM_SUM || algebra->expansion == EXPAND_SUMS)
        return atom->kind == ATOM_SUM;
    return kind != SUM_LAYER &&
           (!atom_is_in_source(algebra, id) || (atom->is_partial && kind == SUM_PARTIAL));
}

// Turns the terms into operands, and returns the sum of their shifts.
static Term gather_operands(Algebra *algebra, size_t mark, SumKind kind, const double *sizes) {
    Term constant = {0};
    size_t end = algebra->stack.count;
    for (size_t i = mark; i < end; i++) {
        Term term = algebra->stack.items[i];
        constant = term_shift(constant, term);
        double size = sizes ? sizes[i - mark] : fabs(term.scale);
        bool is_spliced = is_continued(algebra, term.atom, kind);
        algebra->stack.items[i] = operand_of(is_spliced ? NO_ATOM : term.atom, term.scale, size);
        const Atom *inner = atom_at(algebra, term.atom);
        algebra_spend(algebra, is_spliced ? inner->form : 1);
        for (uint32_t k = 0; is_spliced && k < inner->form; k++) {
            Term operand = algebra->lists.items[inner->operands + k];
            term_push(algebra,
                      operand_of(operand.atom, operand.scale * term.scale, operand.shift * size));
        }
    }
    return constant;
}

// Leaves each atom once, in order. Returns how much more of the coefficients has cancelled than
// does in any layers that are multiplied out. That much would hide a changed bias.
static double collect_operands(Algebra *algebra, size_t mark) {
    Term *operands = algebra->stack.items + mark;
    size_t count = algebra->stack.count - mark, kept = 0;
    double cancelled = 0, left = 0;
    terms_sort(operands, count);
    for (size_t i = 0; i < count;) {
        Term total = operands[i];
        double apart = fabs(total.scale);
        for (i++; i < count && operands[i].atom == total.atom; i++) {
            total.scale += operands[i].scale;
            total.shift += operands[i].shift;
            apart += fabs(operands[i].scale);
        }
        cancelled += total.atom ? apart - fabs(total.scale) : 0;
        left += total.atom ? fabs(total.scale) : 0;
        if (total.atom && fabs(total.scale) > EXACT_BOUND * total.shift)
            operands[kept++] = total;
        else
            atom_drop(algebra, total.atom);
    }
    algebra->stack.count = mark + kept;
    return fmax(cancelled - LARGEST_EXCESS * left, 0);
}

static Term intern_sum(Algebra *algebra, size_t mark, SumKind kind) {
    const Term *operands = algebra->stack.items + mark;
    size_t count = algebra->stack.count - mark;
    if (count < 2)
        return count ? term_of_atom(operands->atom, operands->scale) : (Term){0};
    Atom atom = {.kind = ATOM_SUM, .is_partial = kind == SUM_PARTIAL};
    for (size_t i = 0; i < count; i++)
        atom.key = key_add(atom.key, atom_hash(algebra, operands[i].atom));
    list_coefficients(algebra, operands, count, &algebra->ours);
    Term found = sum_find(algebra, atom.key);
    return found.atom ? found : atom_use(algebra, atom_add_with_operands(algebra, atom, mark), 1);
}

// Whether the terms are a curve together, as Relu(x) + Relu(x - 1) is.
static bool are_curves_of_one_atom(const Algebra *algebra, const Term *terms, size_t count) {
    bool has_curve = false;
    for (size_t i = 0; i < count; i++) {
        if (term_base(algebra, terms[i]) != term_base(algebra, terms[0]))
            return false;
        has_curve |= terms[i].atom != terms[0].atom;
    }
    return has_curve;
}

static Term add_curves(Algebra *algebra, size_t mark) {
    Term sum = {0};
    for (size_t i = mark; i < algebra->stack.count; i++) {
        Term operand = algebra->stack.items[i];
        sum = term_add(algebra, sum, term_of_atom(operand.atom, operand.scale));
    }
    return sum;
}

Term term_sum_of_sizes(Algebra *algebra, size_t mark, SumKind kind, const double *sizes) {
    Term constant = gather_operands(algebra, mark, kind, sizes);
    constant.size = size_of(constant.size + collect_operands(algebra, mark));
    size_t count = algebra->stack.count - mark;
    Term sum = algebra->expansion >= EXPAND_LAYERS &&
                       are_curves_of_one_atom(algebra, algebra->stack.items + mark, count)
                   ? add_curves(algebra, mark)
                   : intern_sum(algebra, mark, kind);
    algebra->stack.count = mark;
    return term_shift(sum, constant);
}

Term term_sum(Algebra *algebra, size_t mark, SumKind kind) {
    return term_sum_of_sizes(algebra, mark, kind, NULL);
}

// (1 - mask) * -1e9 is exactly 0 where the mask is 1, so its shift must not drown another.
static Term set_mask_apart(Algebra *algebra, Term term) {
    bool is_mask = term.size > LARGEST_EXCESS &&
                   (atom_at(algebra, term.atom)->is_integer || atom_is_stepped(algebra, term.atom));
    return is_mask ? term_factor(algebra, term) : term;
}

Term term_add(Algebra *algebra, Term a, Term b) {
    a = set_mask_apart(algebra, a);
    b = set_mask_apart(algebra, b);
    if (!a.atom || !b.atom)
        return a.atom ? term_shift(a, b) : term_shift(b, a);
    // x - x is how a program may test for infinity, so it is 0 only where the source has it too.
    if (a.atom == b.atom && a.scale == -b.scale) {
        bool is_zero = atom_at(algebra, a.atom)->is_cancelled |= algebra->side == SOURCE;
        Term zero =
            is_zero ? (Term){0} : function_intern(algebra, OP_SUB, term_of_atom(a.atom, 1), 0);
        return term_shift(term_shift(zero, a), b);
    }
    if (a.atom != b.atom && term_base(algebra, a) == term_base(algebra, b))
        return curves_add(algebra, a, b);
    Term named;
    if (term_as_variance(algebra, a, b, &named) || term_as_variance(algebra, b, a, &named) ||
        softplus_of_sum(algebra, a, b, &named) || softplus_of_sum(algebra, b, a, &named))
        return named;
    size_t mark = algebra->stack.count;
    term_push(algebra, a);
    term_push(algebra, b);
    return term_sum(algebra, mark, SUM_PARTIAL);
}

Term term_subtract(Algebra *algebra, Term a, Term b) {
    return term_add(algebra, a, term_scale(algebra, b, -1));
}
