// A normal form for each element of a tensor, in which two graphs can be compared whatever their
// layouts and however their operators are fused, split or spelt.
//
// An element is a Term, `scale * atom + shift`. An atom is an input's element, or something that
// cannot be written as a term of another: a sum, a maximum, a product, or a function of one term.
// Atoms are hash-consed up to their own scale and shift. So if the source has Relu(s * (w . x) + t)
// and the program has Relu((s * w) . x + t), the program's sum is found as `s` times the source's,
// and both Relus are then one atom.
//
// Operands must be identical for that, and coefficients equal within FOLDING_BOUND. No input is
// ever tried, so a branch that only one input in 2^32 takes is an atom like any other.
#pragma once

#include <float.h>
#include <math.h>

#include "match/match.h"
#include "support/arena.h"
#include "support/map.h"

// How far arithmetic in double precision may have moved a number, as a share of its terms.
static const double EXACT_BOUND = 1e-13;

// Terms that add up to something this many times smaller have cancelled.
enum { LARGEST_EXCESS = 64 };

typedef enum {
    ATOM_UNKNOWN, // an input's element, or a result of a call that was not lifted
    // Three ways to store a sum of atoms, each times a coefficient.
    ATOM_SUM,    // as a list
    ATOM_FILTER, // by reference to a layer's weights
    ATOM_DOT,    // by its key alone, for products that all have the coefficient 1
    ATOM_MAXIMUM,
    ATOM_PRODUCT,  // by its key alone
    ATOM_CURVE,    // a piecewise linear function of one atom
    ATOM_FUNCTION, // Exp, Tanh and the like of one term, or a power of it
    ATOM_OPERATOR, // any other operator, on a list of terms in order
} AtomKind;

typedef struct {
    uint64_t key;      // a hash of its operands' atoms, without their coefficients
    AtomId next;       // in its chain; see atom_add
    AtomId first_user; // of the curves and functions of it
    // The operand of a curve or a function, one factor of a product, or else where its operands
    // begin in `lists`.
    uint32_t operands;
    // Where it is in `pieces`, `functions` or `filters`, a product's other factor, or else the
    // number of its operands.
    uint32_t form;
    uint8_t kind;
    uint8_t sides;         // a bit for each graph that computes it
    uint8_t piece_count;   // of a curve
    bool is_cancelled : 1; // the source subtracts it from itself
    bool is_integer : 1;   // an input's element
    bool is_partial : 1; // a sum or a maximum that gives its operands to the next one that uses it
    bool is_probability : 1; // a result of a Softmax, and so between 0 and 1
    // Of an Exp: the source has a use of it that hides a tiny error, and one that may show it.
    bool hides_floor : 1, shows_floor : 1;
} Atom;

// Where a piece of a curve begins: just before `at`, or just after it.
typedef struct {
    double at;
    float size; // as for a Term's shift
    bool is_after;
} Knot;

typedef struct {
    Knot start;
    double slope, intercept;
    float size; // of the intercept
} Piece;

enum { MAX_PIECES = 64 };

typedef struct {
    AtomId base; // NO_ATOM for a constant
    int count;
    Piece pieces[MAX_PIECES];
} Curve;

// op(scale * operand + shift). OP_POW raises to `exponent`, OP_CAST truncates, and OP_SUB is x - x.
typedef struct {
    Op op;
    float size;
    double scale, shift, exponent;
} Function;

typedef struct Pattern Pattern;

// One filter of a layer on one kind of window; see layers.c.
typedef struct {
    const Pattern *pattern;
    Term result;       // but for its atom
    double norm_ratio; // see coefficients_norm_ratio
    double bound;      // on its atom's size; known only for a lookup
} Filter;

// A sum's coefficients, in the order of their atoms. Each has the size of what was added up in it.
typedef struct {
    double value, size;
} Coefficient;

typedef LIST(Coefficient) Coefficients;

// Some neighbouring filters of a pattern, one after the other.
typedef struct {
    const Pattern *pattern;
    int64_t first;
    LIST(float) weights;
} Columns;

// The values that an integer may have, so that the source's first table has a row for it.
typedef struct {
    int64_t first, count;
    int side; // whose table it is
} IdRange;

typedef struct {
    Arena arena; // its `exhausted` also ends the work when `budget` does
    Expansion expansion;
    int side;
    int64_t budget;        // of operands that sums and maxima may still visit
    bool has_dropped_atom; // the program cancels or zeroes one that the source lacks
    LIST(Atom) atoms;
    AtomId last_used; // for the first time on this side
    AtomId *buckets;
    size_t bucket_count, linked_count;
    LIST(Term) lists;
    LIST(Piece) pieces;
    LIST(Function) functions;
    LIST(Filter) filters;
    LIST(IdRange) id_ranges;
    Map id_range_of; // by AtomId
    LIST(int32_t) picked_rows;
    Map patterns; // of the current layer, by a hash of their windows
    Pattern *last_pattern;
    // Operands are pushed here, and the functions that take a `mark` pop them down to it.
    LIST(Term) stack;
    LIST(double) sizes;
    Coefficients ours, theirs; // of the sum that is looked for, and of a candidate
    Columns columns[2];        // likewise
} Algebra;

#define algebra_reserve(algebra, list, needed) \
    (list_reserve(list, needed) ? (void)0 : arena_give_up(&(algebra)->arena))
#define algebra_push(algebra, list, ...) \
    (list_push(list, __VA_ARGS__) ? (void)0 : arena_give_up(&(algebra)->arena))

static inline Atom *atom_at(const Algebra *algebra, AtomId id) {
    return &algebra->atoms.items[id];
}

static inline bool atom_is_in_source(const Algebra *algebra, AtomId id) {
    return atom_at(algebra, id)->sides >> SOURCE & 1;
}

// An input's element has not been rounded, so a step just beside one of its values is another step.
static inline bool atom_is_exact(const Algebra *algebra, AtomId id) {
    return id != NO_ATOM && atom_at(algebra, id)->kind == ATOM_UNKNOWN;
}

static inline bool atom_is_unshared(const Atom *atom) {
    return atom->sides == 1U << SOURCE || atom->sides == 1U << PROGRAM;
}

static inline float size_of(double number) {
    number = fabs(number);
    return number < FLT_MAX ? (float)number : number < INFINITY ? FLT_MAX : 0;
}

static inline Term term_of_number(double number) {
    return (Term){NO_ATOM, size_of(number), 0, number};
}

// No compiler rounds an integer.
static inline Term term_of_integer(double number) {
    return (Term){NO_ATOM, 0, 0, number};
}

static inline Term term_of_atom(AtomId atom, double scale) {
    return (Term){atom, 0, scale, 0};
}

static inline bool term_is_zero(Term term) {
    return !term.atom && term.shift == 0;
}

static inline void term_push(Algebra *algebra, Term term) {
    algebra_push(algebra, &algebra->stack, term);
}

static inline bool is_within_bound(double expected, double found, double size) {
    return fabs(expected - found) <= FOLDING_BOUND * size || expected == found;
}

// So that one layer's rounding is not passed on to the next.
static inline double snap_to_one(double factor) {
    return is_within_bound(1, factor, 1) ? 1 : factor;
}

// atoms.c
void algebra_start(Algebra *algebra);
void algebra_free(Algebra *algebra);
void algebra_spend(Algebra *algebra, size_t operands);
// The first of `count` unknown ones.
AtomId atoms_reserve(Algebra *algebra, size_t count);
// Keys are numbers modulo a prime. A product's hash is the product of its factors', and a sum's key
// is the sum of its operands' hashes, so neither depends on order or on brackets.
static const uint64_t KEY_PRIME = (UINT64_C(1) << 61) - 1;
static inline uint64_t key_add(uint64_t a, uint64_t b) {
    return a + b >= KEY_PRIME ? a + b - KEY_PRIME : a + b;
}
static inline uint64_t key_multiply(uint64_t a, uint64_t b) {
    unsigned __int128 product = (unsigned __int128)a * b;
    return key_add((uint64_t)product & KEY_PRIME, (uint64_t)(product >> 61));
}
static inline uint64_t atom_hash(const Algebra *algebra, AtomId id) {
    const Atom *atom = atom_at(algebra, id);
    return atom->kind == ATOM_PRODUCT ? atom->key : hash_mix(id, 0) >> 4;
}
// The first of a chain that has every atom with this key, and others.
static inline AtomId atoms_with_key(const Algebra *algebra, uint64_t key) {
    return algebra->buckets[hash_mix(key, 0) & (algebra->bucket_count - 1)];
}
// The program mostly needs the source's atoms in their order, so a look behind the last one saves
// a miss of the cache. NO_ATOM if none of the next few has the key.
static inline AtomId atom_guess(const Algebra *algebra, uint64_t key) {
    enum { LOOK_AHEAD = 4 };
    for (size_t id = algebra->last_used + 1;
         id <= algebra->last_used + LOOK_AHEAD && id < algebra->atoms.count; id++)
        if (algebra->atoms.items[id].key == key)
            return (AtomId)id;
    return NO_ATOM;
}
// Makes the atom known under its key.
void atom_link(Algebra *algebra, AtomId id);
// A curve or a function joins the chain of its operand's users, and any other that of its key.
AtomId atom_add(Algebra *algebra, Atom atom);
// Moves the terms from `mark` on to `lists`, as the atom's operands.
AtomId atom_add_with_operands(Algebra *algebra, Atom atom, size_t mark);
// Notes that the current side computes it.
static inline Term atom_use(Algebra *algebra, AtomId id, double scale) {
    if (!(atom_at(algebra, id)->sides >> algebra->side & 1))
        algebra->last_used = id;
    atom_at(algebra, id)->sides |= 1U << algebra->side;
    return term_of_atom(id, scale);
}
// Notes that it has no effect. In floats, it might: 0 * x and (y + x) - x depend on a huge x.
void atom_drop(Algebra *algebra, AtomId id);
Term term_scale(Algebra *algebra, Term term, double factor);
Term term_shift(Term term, Term constant);
// `scale` is that of the atom beside them.
bool shifts_agree(double expected, double expected_size, double found, double found_size,
                  double scale);

// sums.c
typedef enum {
    SUM_PARTIAL, // of an Add, which another Add may go on with
    SUM_WHOLE,   // of a pool or a reduction
    SUM_LAYER,
} SumKind;
Term term_sum(Algebra *algebra, size_t mark, SumKind kind);
// Likewise, for terms whose scales were computed from constants of these sizes.
Term term_sum_of_sizes(Algebra *algebra, size_t mark, SumKind kind, const double *sizes);
Term term_add(Algebra *algebra, Term a, Term b);
Term term_subtract(Algebra *algebra, Term a, Term b);
void terms_sort(Term *terms, size_t count);
// The 1-norm over the maximum norm. It is the same for proportional coefficients, and so a quick
// way to tell most others apart.
double coefficients_norm_ratio(const Coefficients *coefficients, double *largest);
static inline bool norm_ratios_agree(double a, double b) {
    return fabs(a - b) <= 50 * FOLDING_BOUND * a;
}
// Without `operands` they are all 1.
void list_coefficients(Algebra *algebra, const Term *operands, size_t count,
                       Coefficients *coefficients);
// The factor by which the sum with `algebra->ours` is the filter's atom, or 0 if there is none.
double filter_factor(Algebra *algebra, const Filter *filter);
// The sum with this key and the coefficients `algebra->ours`. Its atom is NO_ATOM if there is none.
Term sum_find(Algebra *algebra, uint64_t key);

// maxima.c
Term term_maximum(Algebra *algebra, size_t mark, bool is_partial);
Term term_max(Algebra *algebra, Term a, Term b);
Term term_min(Algebra *algebra, Term a, Term b);
// If the terms are x - max(x), turns them into x.
void maximum_add_back(Algebra *algebra, Term *terms, int64_t count);
// Takes a rising or falling curve of a maximum into its operands.
Term maximum_of_curve(Algebra *algebra, const Curve *curve, bool is_rising);

// curves.c
// The atom of which the term is a piecewise linear function.
AtomId term_base(const Algebra *algebra, Term term);
Term term_apply(Algebra *algebra, const Curve *curve, Term term);
// The term as a curve that only rises, or only falls, with its base. Returns 1 or -1 for those.
double term_as_monotonic_curve(const Algebra *algebra, Term term, Curve *curve);
Term term_clip(Algebra *algebra, Term term, Term low, Term high);
Term term_leak(Algebra *algebra, Term term, double slope);
// 1 where `difference` compares with 0 as OP_LESS, OP_LESS_OR_EQUAL or OP_EQUAL asks, else 0.
Term term_test(Algebra *algebra, Op op, Term difference);
// These take terms of one base, or constants.
Term curves_add(Algebra *algebra, Term a, Term b);
Term curves_max(Algebra *algebra, Term a, Term b);
Term curves_select(Algebra *algebra, Term condition, Term a, Term b);
// False if the product is no curve.
bool curves_multiply(Algebra *algebra, Term a, Term b, Term *product);
// The least value of a term that is a curve, as a constant; otherwise -INFINITY.
Term curve_floor(const Algebra *algebra, Term term);
// Whether the atom is a curve that is flat between its steps.
bool atom_is_stepped(const Algebra *algebra, AtomId id);
double curve_value(const Algebra *algebra, const Atom *curve, double operand);

// products.c
// The term as a multiple of one atom, with no shift.
Term term_factor(Algebra *algebra, Term term);
Term term_unfactor(Algebra *algebra, Term factor);
Term term_multiply(Algebra *algebra, Term a, Term b);
Term term_power(Algebra *algebra, Term term, double exponent);
// Turns mean(x ^ 2) - mean(x) ^ 2 into mean((x - mean(x)) ^ 2). False for any other sum.
bool term_as_variance(Algebra *algebra, Term squares, Term square, Term *variance);
Term term_divide(Algebra *algebra, Term a, Term b);

// functions.c
Term term_function(Algebra *algebra, Op op, Term term);
// An Exp in a Softmax of the source, whose results nothing magnifies.
Term term_tolerant_exp(Algebra *algebra, Term term);
// Whether the source takes the term's Exp only in that way.
bool term_has_tolerant_exp(const Algebra *algebra, Term term);
// Looks for the function as it is, where term_function and term_power first simplify it.
Term function_intern(Algebra *algebra, Op op, Term term, double exponent);
// NULL unless the term's atom is that function.
const Function *term_as_function(const Algebra *algebra, Term term, Op op);
Term function_operand(const Algebra *algebra, AtomId id);
double function_value(Op op, double operand, double exponent);
// `variant` stands for the operator's attributes.
Term term_operator(Algebra *algebra, Op op, uint64_t variant, size_t mark);
// The same, for operands that are not on the stack.
Term term_operator_of(Algebra *algebra, Op op, uint64_t variant, const Term *operands,
                      size_t count);
Term term_select(Algebra *algebra, Term condition, Term a, Term b);
Term term_modulo(Algebra *algebra, Term a, Term b, bool truncates);
double remainder_of(double a, double b, bool truncates);
Op operator_of(const Atom *atom, bool *variant);

// softplus.c: each is false for any other terms
// Log(1 + Exp(x)) is finite up to here.
static const double SOFTPLUS_LIMIT = 88;
// Whether the atom is such a Log, whose x may be larger.
bool softplus_overflows(const Algebra *algebra, AtomId id);
// Whether the operand is one, and the function is flat from where it overflows, as Tanh is.
bool softplus_is_hidden_by(const Algebra *algebra, Op op, Term operand);
// The term of such a Log, with a Softplus in its place.
Term softplus_below_overflow(Algebra *algebra, Term log);
// Log(1 + Exp(x)), given its operand, where x stays small enough.
bool softplus_of_log(Algebra *algebra, Term operand, Term *softplus);
// Softplus(-|x|) + Relu(x)
bool softplus_of_sum(Algebra *algebra, Term rest, Term relu, Term *softplus);
// Where(x > 20, x, Log(1 + Exp(x))), also with the last part named already
bool softplus_of_select(Algebra *algebra, Term test, Term x, Term otherwise, Term *softplus);

// tanh.c: each returns its last term, as a Tanh if it is one
Term tanh_of_product(Algebra *algebra, Term product);
// `branch` is used only where the test holds.
Term tanh_of_branch(Algebra *algebra, Term test, Term branch);

// ranges.c
// What the atom's kind alone says, which is the same however its operands were spelt.
Bounds atom_range(const Algebra *algebra, AtomId id);
// As narrow as a look at some of its operands makes it.
Bounds term_bounds(Algebra *algebra, Term term);

// ids.c
// An integer that picks a table's row, and which row each of its valid values picks.
typedef struct {
    AtomId id;
    int64_t count;
    const int32_t *rows; // -1 for one that the table lacks; valid until the next call
} RowLookup;
RowLookup ids_pick_rows(Algebra *algebra, Term index, int64_t rows);
// The outcome of a program's test, if that is the same for all ids in the source's table.
Term ids_decide(Algebra *algebra, Term test);

// layers.c
// Filters that each have `depth` weights: number k of filter f is weights[f * step + offsets[k]].
// The results for one window lie `result_step` apart.
typedef struct {
    const float *weights; // must last as long as the algebra
    const int32_t *offsets;
    int64_t depth, count, step, result_step;
    AtomId *first_atom; // shared by a tensor's results; NO_ATOM until one of them needs an atom
    Term *results;      // that tensor
    int64_t result_count;
} Filters;
// Needed before other Filters are used.
void layer_begin(Algebra *algebra);
// `window` has `depth` terms. The first filter's result goes to `results[at]`.
void layer_apply(Algebra *algebra, const Filters *filters, const Term *window, int64_t at);
// Takes row `index` of a table, whose columns are the filters.
void layer_look_up(Algebra *algebra, const Filters *table, Term index, int64_t at);
// The sum of a[k] * b[k]. The terms come from term_factor.
Term layer_dot(Algebra *algebra, const Term *a, const Term *b, int64_t depth);
void filter_coefficients(Algebra *algebra, const Filter *filter, Coefficients *coefficients);
// The atoms of one window's filters are `step` apart, and only the first is in a chain.
int64_t filter_siblings(const Filter *filter, int64_t *step);

// lower.c
// A tensor's elements: its terms, or else the constant's numbers.
typedef struct {
    const Value *value;
    const Term *terms;
    bool is_planar; // it has one term for each plane; see planes.c
} Elements;
static inline Term element_at(const Elements *elements, int64_t index) {
    if (elements->terms)
        return elements->terms[index];
    double number = graph_constant_element(elements->value, index);
    return type_is_float(elements->value->type) ? term_of_number(number) : term_of_integer(number);
}

typedef struct {
    Algebra *algebra;
    Arena *scratch; // is released after each node
    const Node *node;
    const Elements *operands;
    const Shape *shape;
    Term *results;
    ElementType type;     // of the results
    bool is_magnified;    // as in ValueRange; known only for the source
    bool is_floor_of_exp; // see find_floors_of_exps
} Lowering;
void lower_node(const Lowering *lowering);
#define scratch_array(lowering, type, count) arena_array((lowering)->scratch, type, (size_t)(count))

// lower_layers.c
bool elements_are_constant(const Elements *elements);
// For each tap and each position of the result, the place in a channel of the input; or a TAP_
// code.
int32_t *lowering_list_taps(const Lowering *lowering);
void lower_contraction(const Lowering *lowering);
void lower_pool(const Lowering *lowering);
// A Gather whose indices depend on the input.
void lower_lookup(const Lowering *lowering);

// planes.c
int64_t planes_count(const Shape *shape);
// Whether lower_planes takes the node, and whether its results are then planes too.
bool planes_suit(const Lowering *lowering);
bool planes_are_results(const Lowering *lowering);
void lower_planes(const Lowering *lowering);
// Gives each element a term of its own.
void planes_to_elements(Algebra *algebra, const Term *planes, const Shape *shape, Term *elements);
