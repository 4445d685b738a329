// Remembers every element of both graphs, to tell afterwards which the other graph has nowhere.
#include "match/digests.h"

static void add_to_checksum(Checksum *checksum, double weight, double number, double size) {
    if (isfinite(number)) {
        checksum->sum += weight * number;
        checksum->squares += weight * weight * size * size;
    }
}

static bool checksums_agree(Checksum expected, Checksum found) {
    return is_within_bound(expected.sum, found.sum, sqrt(expected.squares) / 2);
}

bool digests_agree(const Digest *expected, const Digest *found) {
    return expected->atoms == found->atoms && checksums_agree(expected->scales, found->scales) &&
           checksums_agree(expected->shifts, found->shifts);
}

void digests_add(Digest *total, const Digest *part) {
    total->atoms += part->atoms;
    total->scales.sum += part->scales.sum;
    total->scales.squares += part->scales.squares;
    total->shifts.sum += part->shifts.sum;
    total->shifts.squares += part->shifts.squares;
}

static bool continues(const TermRun *run, ValueId value, const Term *term) {
    return run && run->value == value &&
           term->atom == run->first.atom + (term->atom ? run->count : 0) &&
           (term->atom != NO_ATOM) == (run->first.atom != NO_ATOM) &&
           term->scale == run->first.scale && term->shift == run->first.shift;
}

Digest digest_of(const Term *terms, size_t count) {
    Digest digest = {0};
    for (const Term *term = terms; term < terms + count; term++) {
        uint64_t hash = hash_mix(term->atom, 1);
        double weight = (double)(int32_t)hash * 0x1p-31;
        digest.atoms += hash;
        digest.order += digest.atoms;
        add_to_checksum(&digest.scales, weight, term->scale, term->scale);
        add_to_checksum(&digest.shifts, weight, term->shift, term->size);
    }
    return digest;
}

void runs_add(Algebra *algebra, TermRuns *runs, ValueId value, const Term *terms, size_t count) {
    for (const Term *term = terms; term < terms + count; term++) {
        TermRun *last = list_last_or_null(runs);
        if (continues(last, value, term))
            last->count++;
        else
            algebra_push(algebra, runs, (TermRun){*term, value, 1});
    }
}

static Term term_in(const TermRun *run, uint32_t index) {
    Term term = run->first;
    term.atom += term.atom ? index : 0;
    return term;
}

// The runs in which one graph has each atom, once for each scale and shift.
typedef struct {
    uint32_t run, next;
} Entry;

typedef struct {
    const TermRuns *runs;
    uint32_t *first; // by AtomId; an entry's number from 1
    Entry *entries;
    uint32_t count;
} Index;

// An atom that has very many scales and shifts, as constants do, is taken to have any.
static bool is_in_index(const Index *index, Term term, int side) {
    enum { MOST_TRIED = 200 };
    int tried = 0;
    for (uint32_t at = index->first[term.atom]; at; at = index->entries[at - 1].next) {
        Term other = index->runs->items[index->entries[at - 1].run].first;
        other.atom = term.atom;
        if (++tried > MOST_TRIED ||
            (side == SOURCE ? terms_agree(term, other) : terms_agree(other, term)))
            return true;
    }
    return term_is_zero(term);
}

static Index index_of(Algebra *algebra, const TermRuns *runs) {
    size_t elements = 0;
    for (size_t i = 0; i < runs->count; i++)
        elements += runs->items[i].count;
    Index index = {runs, arena_array(&algebra->arena, uint32_t, algebra->atoms.count),
                   arena_array(&algebra->arena, Entry, elements), 0};
    for (size_t i = 0; i < runs->count; i++) {
        for (uint32_t k = 0; k < runs->items[i].count; k++) {
            Term term = term_in(&runs->items[i], k);
            if (is_in_index(&index, term, SOURCE))
                continue;
            index.entries[index.count] = (Entry){(uint32_t)i, index.first[term.atom]};
            index.first[term.atom] = ++index.count;
        }
    }
    return index;
}

void digests_count_unmatched(Algebra *algebra, const TermRuns runs[SIDES], Digest *const *digests) {
    for (int side = 0; side < SIDES; side++) {
        SCRATCH_SCOPE(&algebra->arena);
        Index others = index_of(algebra, &runs[!side]);
        FOR_EACH (const TermRun *, run, &runs[side]) {
            for (uint32_t k = 0; k < run->count; k++) {
                Term term = term_in(run, k);
                digests[side][run->value].unshared += atom_is_unshared(atom_at(algebra, term.atom));
                digests[side][run->value].unmatched += !is_in_index(&others, term, side);
            }
        }
    }
}
