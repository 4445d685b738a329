// Decides whether two graphs compute the same, by bringing each element of each tensor into a
// normal form (terms.h). It knows nothing of programs or files.
#pragma once

#include "graph/graph.h"

enum { SOURCE, PROGRAM, SIDES };

// Numbers that a compiler has folded may be off by this share of their size.
static const double FOLDING_BOUND = 2e-6;

typedef uint32_t AtomId;

enum { NO_ATOM };

// scale * atom + shift. Without an atom it is a constant.
typedef struct {
    AtomId atom;
    float size; // of the constants that were added up in the shift, which bounds its rounding
    double scale, shift;
} Term;

// How much is multiplied out. Each step matches more spellings, and costs more.
typedef enum {
    // A whole plane of a map is one term for as long as it can be. This explains no mismatch: it
    // gives no critical points, and no counts in the digests.
    EXPAND_NOTHING,
    EXPAND_PLANES, // each element is one; a layer's results refer to its weights, so any size will
                   // do
    EXPAND_LAYERS, // they are written out, without the weights that are zero
    EXPAND_SUMS,   // and a sum of sums is one sum, as is a maximum of maxima
} Expansion;

// A weighted sum of numbers, with a weight that is drawn from each one's atom.
typedef struct {
    double sum, squares;
} Checksum;

// What a tensor holds, in brief. It serves to find the cause of a difference, and proves nothing.
typedef struct {
    uint64_t atoms, order; // hashes, of which the first is the same for any order
    Checksum scales, shifts;
    int64_t unshared;  // elements whose atom the other graph lacks
    int64_t unmatched; // those, and the ones that it has only with another scale or shift
} Digest;

// A value of an input's element at which a curve bends or a function's operand is 0.
typedef struct {
    int64_t element; // of all inputs, one after the other
    double at;
} CriticalPoint;

typedef struct {
    const Graph *graph;
    // In an order in which they hold the same numbers as the other side's, one after the other.
    // One may be a computed value, to leave out what lies before it.
    const ValueList *inputs;
} MatchSide;

typedef struct {
    bool is_too_large; // for this expansion; nothing else is set then
    // The program has steps that change nothing in exact arithmetic, but may overflow in floats.
    bool may_overflow;
    Digest *digests[SIDES];              // by ValueId
    Term **outputs[SIDES];               // by ValueId; NULL for what is no output
    size_t counts[SIDES];                // of values
    LIST(CriticalPoint) critical_points; // of atoms that only one graph has
} Match;

// match_free is due in any case.
bool match_graphs(const MatchSide sides[SIDES], Expansion expansion, Match *match, Error *error);
void match_free(Match *match);

// Whether two elements are proven equal. The tolerance is that of `expected`.
bool terms_agree(Term expected, Term found);
// Whether two tensors seem to hold the same elements, in any order.
bool digests_agree(const Digest *expected, const Digest *found);
// Extends a digest to one more tensor, as far as digests_agree goes.
void digests_add(Digest *total, const Digest *part);
