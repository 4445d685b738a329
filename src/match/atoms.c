// The table of atoms, and the arithmetic that needs no new one.
#include <string.h>
#include <sys/mman.h>

#include "match/terms.h"

// Lookups go all over these arrays, and with small pages most would miss the TLB.
static void ask_for_huge_pages(void *array, size_t size) {
    enum { PAGE = 4096, WORTH_IT = 4 << 20 };
    size_t offset = (uintptr_t)array % PAGE;
    if (size >= WORTH_IT)
        madvise((char *)array - offset, size + offset, MADV_HUGEPAGE);
}

static void add_to_bucket(Algebra *algebra, AtomId id) {
    AtomId *first =
        &algebra->buckets[hash_mix(atom_at(algebra, id)->key, 0) & (algebra->bucket_count - 1)];
    atom_at(algebra, id)->next = *first;
    *first = id;
}

static void grow_buckets(Algebra *algebra, size_t count) {
    AtomId *old = algebra->buckets, *grown = calloc(count, sizeof *grown);
    size_t old_count = algebra->bucket_count;
    if (!grown)
        arena_give_up(&algebra->arena);
    ask_for_huge_pages(grown, count * sizeof *grown);
    algebra->buckets = grown;
    algebra->bucket_count = count;
    for (size_t i = 0; i < old_count; i++) {
        for (AtomId id = old[i], next; id; id = next) {
            next = atom_at(algebra, id)->next;
            add_to_bucket(algebra, id);
        }
    }
    free(old);
}

void algebra_start(Algebra *algebra) {
    enum { FIRST_BUCKETS = 1 << 14 };
    atoms_reserve(algebra, NO_ATOM + 1);
    grow_buckets(algebra, FIRST_BUCKETS);
}

void algebra_free(Algebra *algebra) {
    arena_release(&algebra->arena, NULL);
    list_free(&algebra->atoms);
    free(algebra->buckets);
    list_free(&algebra->lists);
    list_free(&algebra->pieces);
    list_free(&algebra->functions);
    list_free(&algebra->filters);
    list_free(&algebra->id_ranges);
    map_free(&algebra->id_range_of);
    list_free(&algebra->picked_rows);
    map_free(&algebra->patterns);
    list_free(&algebra->stack);
    list_free(&algebra->sizes);
    list_free(&algebra->ours);
    list_free(&algebra->theirs);
    for (size_t i = 0; i < COUNT_OF(algebra->columns); i++)
        list_free(&algebra->columns[i].weights);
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
    if (first + count > algebra->atoms.capacity) {
        algebra_reserve(algebra, &algebra->atoms, 2 * (first + count));
        ask_for_huge_pages(algebra->atoms.items, algebra->atoms.capacity * sizeof(Atom));
    }
    memset(algebra->atoms.items + first, 0, count * sizeof(Atom));
    algebra->atoms.count += count;
    return (AtomId)first;
}

void atom_link(Algebra *algebra, AtomId id) {
    enum { GROWTH = 8, BUCKETS_FOR_EACH = 2 };
    if (BUCKETS_FOR_EACH * ++algebra->linked_count > algebra->bucket_count)
        grow_buckets(algebra, GROWTH * algebra->bucket_count);
    add_to_bucket(algebra, id);
}

AtomId atom_add(Algebra *algebra, Atom atom) {
    AtomId id = atoms_reserve(algebra, 1);
    *atom_at(algebra, id) = atom;
    if (atom.kind == ATOM_CURVE || atom.kind == ATOM_FUNCTION) {
        atom_at(algebra, id)->next = atom_at(algebra, atom.operands)->first_user;
        atom_at(algebra, atom.operands)->first_user = id;
    } else {
        atom_link(algebra, id);
    }
    return id;
}

AtomId atom_add_with_operands(Algebra *algebra, Atom atom, size_t mark) {
    size_t first = algebra->lists.count, count = algebra->stack.count - mark;
    check_room(algebra, first + count);
    algebra_reserve(algebra, &algebra->lists, first + count);
    memcpy(algebra->lists.items + first, algebra->stack.items + mark, count * sizeof(Term));
    algebra->lists.count += count;
    atom.operands = (uint32_t)first;
    atom.form = (uint32_t)count;
    return atom_add(algebra, atom);
}

void atom_drop(Algebra *algebra, AtomId id) {
    algebra->has_dropped_atom |= id != NO_ATOM && !atom_is_in_source(algebra, id);
}

Term term_scale(Algebra *algebra, Term term, double factor) {
    if (term.atom && !isfinite(factor))
        return term_operator_of(algebra, OP_MUL, false, (Term[]){term, term_of_number(factor)}, 2);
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
