// Maxima: any order, any brackets, and any common shift or positive factor give one atom. A minimum
// is the negated maximum of the negated operands.
#include <string.h>

#include "match/terms.h"

// As for sums, the source decides where a maximum ends.
static bool is_continued(const Algebra *algebra, Term term, bool is_partial) {
    const Atom *atom = atom_at(algebra, term.atom);
    return atom->kind == ATOM_MAXIMUM && term.scale > 0 &&
           (algebra->expansion == EXPAND_SUMS || !atom_is_in_source(algebra, term.atom) ||
            (atom->is_partial && is_partial));
}

// Leaves the operands that are no constants, and returns the greatest of `floor` and those that
// are.
static Term gather_operands(Algebra *algebra, size_t mark, bool is_partial, Term floor) {
    size_t kept = mark;
    for (size_t i = mark; i < algebra->stack.count; i++) {
        Term term = algebra->stack.items[i];
        bool is_spliced = is_continued(algebra, term, is_partial);
        const Atom *inner = atom_at(algebra, term.atom);
        algebra_spend(algebra, 1);
        for (uint32_t k = 0; is_spliced && k < inner->form; k++) {
            Term operand = algebra->lists.items[inner->operands + k];
            term_push(algebra, term_shift(term_scale(algebra, operand, term.scale), term));
        }
        if (!term.atom)
            floor = term.shift > floor.shift ? term : floor;
        else if (!is_spliced)
            algebra->stack.items[kept++] = term;
    }
    algebra->stack.count = kept;
    return floor;
}

// Leaves each atom once, in order.
static void collect_operands(Algebra *algebra, size_t mark) {
    for (bool has_changed = true; has_changed;) {
        size_t count = algebra->stack.count, kept = mark;
        terms_sort(algebra->stack.items + mark, count - mark);
        has_changed = false;
        for (size_t i = mark; i < count; i++) {
            Term term = algebra->stack.items[i];
            if (kept > mark && algebra->stack.items[kept - 1].atom == term.atom) {
                Term earlier = algebra->stack.items[--kept];
                term = terms_agree(earlier, term) ? earlier : curves_max(algebra, earlier, term);
                has_changed |= term.atom != earlier.atom;
            }
            algebra->stack.items[kept++] = term;
        }
        algebra->stack.count = kept;
    }
}

// The one with the most exact shift. A mask may have added -1e9 to others.
static size_t pivot_of(const Term *operands, size_t count) {
    size_t pivot = 0;
    for (size_t i = 1; i < count; i++)
        pivot = operands[i].size < operands[pivot].size ? i : pivot;
    return pivot;
}

// The operands as a multiple of the atom, plus a shift. Its atom is NO_ATOM if they are none.
static Term as_multiple_of(Algebra *algebra, AtomId id, const Term *ours, size_t count) {
    const Term *theirs = algebra->lists.items + atom_at(algebra, id)->operands;
    size_t pivot = pivot_of(theirs, count);
    double factor = ours[pivot].scale / theirs[pivot].scale;
    double shift = ours[pivot].shift - factor * theirs[pivot].shift;
    for (size_t i = 0; i < count; i++) {
        Term expected = term_scale(algebra, theirs[i], factor);
        if (!(factor > 0) || !terms_agree(term_shift(expected, term_of_number(shift)), ours[i]))
            return (Term){0};
    }
    Term result = atom_use(algebra, id, snap_to_one(factor));
    return term_shift(result, (Term){NO_ATOM, ours[pivot].size, 0, shift});
}

static Term intern_maximum(Algebra *algebra, size_t mark, bool is_partial) {
    Term *operands = algebra->stack.items + mark;
    size_t count = algebra->stack.count - mark;
    if (count == 1)
        return *operands;
    Atom atom = {.kind = ATOM_MAXIMUM, .is_partial = is_partial};
    for (size_t i = 0; i < count; i++)
        atom.key = key_add(atom.key, atom_hash(algebra, operands[i].atom));
    for (AtomId id = atoms_with_key(algebra, atom.key); id; id = atom_at(algebra, id)->next) {
        const Atom *other = atom_at(algebra, id);
        Term found = other->kind == ATOM_MAXIMUM && other->key == atom.key && other->form == count
                         ? as_multiple_of(algebra, id, operands, count)
                         : (Term){0};
        if (found.atom)
            return found;
    }
    Term common = operands[pivot_of(operands, count)];
    for (size_t i = 0; i < count; i++)
        operands[i].shift -= common.shift;
    AtomId id = atom_add_with_operands(algebra, atom, mark);
    return term_shift(atom_use(algebra, id, 1), common);
}

// max(Relu(a), b) and max(a, b, 0) both become max(Relu(a), Relu(b)). True if that changes any.
static bool raise_to_floor(Algebra *algebra, size_t mark, Term floor) {
    size_t end = algebra->stack.count;
    double lowest = INFINITY;
    for (size_t i = mark; i < end; i++) {
        Term own = curve_floor(algebra, algebra->stack.items[i]);
        floor = own.shift > floor.shift ? own : floor;
        lowest = own.shift < lowest ? own.shift : lowest;
    }
    if (floor.shift <= -FLT_MAX || is_within_bound(floor.shift, lowest, floor.size))
        return false;
    for (size_t i = mark; i < end; i++) {
        Term raised = term_clip(algebra, algebra->stack.items[i], floor, term_of_number(INFINITY));
        algebra->stack.items[i] = raised;
    }
    return true;
}

Term term_maximum(Algebra *algebra, size_t mark, bool is_partial) {
    Term floor = gather_operands(algebra, mark, is_partial, term_of_number(-INFINITY));
    // An operand that never exceeds the floor has become a constant.
    if (raise_to_floor(algebra, mark, floor))
        floor = gather_operands(algebra, mark, is_partial, floor);
    if (algebra->stack.count == mark)
        return floor;
    collect_operands(algebra, mark);
    Term maximum = intern_maximum(algebra, mark, is_partial);
    algebra->stack.count = mark;
    return maximum;
}

// The newest operand of the term's sum, negated, if that is a maximum.
static Term subtracted_maximum(const Algebra *algebra, Term term) {
    const Atom *sum = atom_at(algebra, term.atom);
    if (sum->kind != ATOM_SUM)
        return (Term){0};
    Term last = algebra->lists.items[sum->operands + sum->form - 1];
    bool is_maximum = atom_at(algebra, last.atom)->kind == ATOM_MAXIMUM;
    return is_maximum ? term_of_atom(last.atom, -term.scale * last.scale) : (Term){0};
}

void maximum_add_back(Algebra *algebra, Term *terms, int64_t count) {
    Term maximum = subtracted_maximum(algebra, terms[0]);
    for (int64_t i = 0; i < count; i++)
        if (!maximum.atom || subtracted_maximum(algebra, terms[i]).atom != maximum.atom)
            return;
    size_t mark = algebra->stack.count;
    for (int64_t i = 0; i < 2 * count; i++) {
        Term restored = term_add(algebra, terms[i % count], maximum);
        restored.size = terms[i % count].size;
        term_push(algebra, restored);
    }
    if (term_maximum(algebra, mark + (size_t)count, false).atom == maximum.atom)
        memcpy(terms, algebra->stack.items + mark, (size_t)count * sizeof *terms);
    algebra->stack.count = mark;
}

Term term_max(Algebra *algebra, Term a, Term b) {
    if (a.atom && term_base(algebra, a) == term_base(algebra, b))
        return curves_max(algebra, a, b);
    size_t mark = algebra->stack.count;
    term_push(algebra, a);
    term_push(algebra, b);
    return term_maximum(algebra, mark, true);
}

Term term_min(Algebra *algebra, Term a, Term b) {
    Term negated = term_max(algebra, term_scale(algebra, a, -1), term_scale(algebra, b, -1));
    return term_scale(algebra, negated, -1);
}

// So a Relu gives the same before a max pool as after it.
Term maximum_of_curve(Algebra *algebra, const Curve *curve, bool is_rising) {
    Atom maximum = *atom_at(algebra, curve->base);
    double sign = is_rising ? 1 : -1;
    size_t mark = algebra->stack.count;
    for (uint32_t k = 0; k < maximum.form; k++) {
        Term operand = term_apply(algebra, curve, algebra->lists.items[maximum.operands + k]);
        term_push(algebra, term_scale(algebra, operand, sign));
    }
    return term_scale(algebra, term_maximum(algebra, mark, maximum.is_partial), sign);
}
