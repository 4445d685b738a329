// The table of atoms, and the arithmetic that needs no new one.
#include <string.h>

#include "match/terms.h"

enum { BUCKET_SPREAD = 256 };

void algebra_start(Algebra *algebra) {
    // NO_ATOM, and room for the buckets below the first input.
    atoms_reserve(algebra, BUCKET_SPREAD);
}

void algebra_free(Algebra *algebra) {
    arena_release(&algebra->arena, NULL);
    list_free(&algebra->atoms);
    list_free(&algebra->lists);
    list_free(&algebra->pieces);
    list_free(&algebra->functions);
    list_free(&algebra->filters);
    list_free(&algebra->id_ranges);
    map_free(&algebra->id_range_of);
    list_free(&algebra->picked_rows);
    map_free(&algebra->patterns);
    list_free(&algebra->stack);
    list_free(&algebra->ours);
    list_free(&algebra->theirs);
}

void algebra_spend(Algebra *algebra, size_t operands) {
    if ((algebra->budget -= (int64_t)operands) < 0)
        arena_give_up(&algebra->arena);
}

// Atoms and their operands are numbered in 32 bits.
static void check_room(Algebra *algebra, size_t needed) {
    if (needed > UINT32_MAX)
        algebra_spend(algebra, (size_t)algebra->budget + 1);
}

AtomId atoms_reserve(Algebra *algebra, size_t count) {
    size_t first = algebra->atoms.count;
    check_room(algebra, first + count);
    algebra_reserve(algebra, &algebra->atoms, first + count);
    memset(algebra->atoms.items + first, 0, count * sizeof(Atom));
    algebra->atoms.count += count;
    return (AtomId)first;
}

// Neighbouring elements have neighbouring operands, so a tensor's buckets stay in the cache.
AtomId atom_bucket(AtomId anchor, uint64_t key) {
    return anchor - (AtomId)(key % BUCKET_SPREAD);
}

void atom_link(Algebra *algebra, AtomId bucket, AtomId id) {
    atom_at(algebra, id)->next = atom_at(algebra, bucket)->first;
    atom_at(algebra, bucket)->first = id;
}

AtomId atom_add(Algebra *algebra, AtomId bucket, Atom atom) {
    AtomId id = (AtomId)algebra->atoms.count;
    check_room(algebra, algebra->atoms.count + 1);
    algebra_push(algebra, &algebra->atoms, atom);
    atom_link(algebra, bucket, id);
    return id;
}

AtomId atom_add_with_operands(Algebra *algebra, AtomId bucket, Atom atom, size_t mark) {
    size_t first = algebra->lists.count, count = algebra->stack.count - mark;
    check_room(algebra, first + count);
    algebra_reserve(algebra, &algebra->lists, first + count);
    memcpy(algebra->lists.items + first, algebra->stack.items + mark, count * sizeof(Term));
    algebra->lists.count += count;
    atom.operands = (uint32_t)first;
    atom.form = (uint32_t)count;
    return atom_add(algebra, bucket, atom);
}

void atom_drop(Algebra *algebra, AtomId id) {
    algebra->has_dropped_atom |= id != NO_ATOM && !atom_is_in_source(algebra, id);
}

Term term_scale(Algebra *algebra, Term term, double factor) {
    if (term.atom && !isfinite(factor)) {
        size_t mark = algebra->stack.count;
        term_push(algebra, term);
        term_push(algebra, term_of_number(factor));
        return term_operator(algebra, OP_MUL, false, mark);
    }
    Term result = {term.atom, size_of(term.size * factor), term.atom ? term.scale * factor : 0,
                   term.shift * factor};
    // A folded weight below this is denormal or zero.
    if (result.atom && fabs(result.scale) < FLT_MIN) {
        atom_drop(algebra, result.atom);
        result.atom = NO_ATOM;
        result.scale = 0;
    }
    return result;
}

Term term_shift(Term term, Term constant) {
    term.shift += constant.shift;
    term.size = size_of((double)term.size + constant.size);
    return isfinite(term.shift) ? term : term_of_number(term.shift);
}

bool shifts_agree(double expected, double expected_size, double found, double found_size,
                  double scale) {
    enum { LARGEST_EXCESS = 64 };
    // (x + 1e9) - 1e9 is not x. Without an atom, 1 stands for the usual size of a result.
    if (found_size > LARGEST_EXCESS * (expected_size + (scale != 0 ? fabs(scale) : 1)))
        return false;
    return fabs(expected - found) <=
               FOLDING_BOUND * expected_size + EXACT_BOUND * found_size + FLT_MIN ||
           expected == found || (isnan(expected) && isnan(found));
}

bool terms_agree(Term expected, Term found) {
    return expected.atom == found.atom &&
           is_within_bound(expected.scale, found.scale, fabs(expected.scale)) &&
           shifts_agree(expected.shift, expected.size, found.shift, found.size, expected.scale);
}
