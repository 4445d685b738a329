// What the parts of the lifter share. Each part takes index maps, as tables of tags, and adds the
// operator that explains them to the graph. None cares how the tables were obtained.
#pragma once

#include <string.h>

#include "lift/lift.h"
#include "support/arena.h"
#include "support/bits.h"

typedef struct {
    Graph *graph;
    Tensors *tensors;
    Formula *formula; // for the constants
    ProgramView program;
    bool may_spell_out;
    // Of the operators that it is adding. Their constants get it, and other floats are cast to it.
    ElementType type;
    Arena arena; // also where a failure of the graph jumps to
} Lifter;

#define scratch(lifter, type, count) arena_array(&(lifter)->arena, type, count)

// Results that are no element. Each says why.
enum {
    UNLIFTED_OPAQUE = FIRST_NODE - FIRST_ELEMENT, // plus FIRST_ELEMENT: see `unlifted`
    UNLIFTED_OPERAND,
    UNLIFTED_UNFINISHED,
    UNLIFTED_STRAY, // a sum has as many products as its operator, but not the same
    UNLIFTED_CONTRACTION,
    UNLIFTED_REDUCTION,
    UNLIFTED_ELEMENTWISE,
    UNLIFTED_LOOKUP,
    UNLIFTED_TOO_DEEP,
};

// Operations in a row, in one region.
#define MAX_LEVELS 2000

static inline Tag unlifted(int reason) {
    return FIRST_ELEMENT + (Tag)reason;
}
static inline bool is_unlifted(Tag result) {
    return result >= FIRST_NODE;
}

// lifter.c
// Runs `job` with a new lifter, whose scratch memory is freed afterwards.
bool lifter_run(const LiftTarget *target, void (*job)(Lifter *, void *), void *argument,
                Error *error);
ValueId lifter_node(Lifter *lifter, Op op, const ValueId *inputs, size_t count,
                    const Attributes *attributes);
ValueId lifter_reshape(Lifter *lifter, ValueId value, Shape shape);
Value *lifter_constant(Lifter *lifter, ElementType type, Shape shape, ValueId *id);
Tag lifter_elements(Lifter *lifter, ValueId value, bool shape_is_known);
// The table with the words of buffers replaced by their elements.
const Tag *lifter_resolved(Lifter *lifter, const Tag *table, size_t count);
Shape lifter_shape(const Lifter *lifter, ValueId value);
// Between a buffer that the program has stored and `tags`.
void lifter_copy_tags(Lifter *lifter, MemoryRange buffer, Tag *tags, bool into_memory);

// Items sorted by key; equal keys keep their order.
typedef struct {
    uint64_t key;
    uint32_t item;
} Keyed;

void sort_keyed(Lifter *lifter, Keyed *items, size_t count);
// The last item whose key is at most this one, or else the first.
size_t keyed_search(const Keyed *items, size_t count, uint64_t key);
// Where the run of equal keys that starts at `begin` ends.
size_t keyed_run_end(const Keyed *items, size_t begin, size_t count);

// specials.c: for each new tensor
void specials_note(Lifter *lifter, ValueId value, Tag first);

// strides.c: a table that is `offset` plus a multiple of each digit of the position
enum { MAX_DIGITS = 12 };

typedef struct {
    int64_t size, stride;
} Digit;

typedef struct {
    int64_t offset;
    int count;
    Digit digits[MAX_DIGITS]; // the slowest first
} Strides;

bool strides_find(const Tag *table, size_t count, Strides *strides);
// Splits digits where they cross from one axis of the indexed shape to the next.
bool strides_split_at_values(Strides *strides, const Shape *indexed);
// Splits digits where the table's own axes end. False if they do not line up.
bool strides_split_at_positions(Strides *strides, const Shape *shape);

// view.c: a value of this shape whose elements are `table`, by moves alone. The tensors are taken
// to have the shape `seen_as` if that is given and has their size.
ValueId view_build(Lifter *lifter, const Tag *table, Shape shape, const Shape *seen_as);
// The same by one Gather, which works for any table and explains nothing.
ValueId view_gather(Lifter *lifter, const Tag *table, Shape shape);
// The same in whatever shape reads best.
ValueId view_build_any_shape(Lifter *lifter, const Tag *table, size_t count);
// The most natural shape for these elements of one tensor.
Shape view_natural_shape(Lifter *lifter, const Tag *table, size_t count);

// gather.c
ValueId gather_along(Lifter *lifter, ValueId source, int axis, const uint32_t *indices,
                     int64_t count);
// A table of one tensor's rows, in any shape; NO_VALUE if it has only single elements.
ValueId gather_runs(Lifter *lifter, const Tag *table, Shape shape);

// slice.c: as view_build for one tensor, by Slice, Transpose and Expand; NO_VALUE if they cannot
ValueId slice_build(Lifter *lifter, const Tag *table, Shape shape, const Shape *seen_as);

// buffers.c
void buffers_number(Lifter *lifter, const MemoryRanges *stored);

// mixed_buffers.c
void mixed_buffers_adopt(Lifter *lifter, const MemoryRanges *stored);

// resampled_maps.c: `stored` are runs of elements, in order.
void resampled_maps_adopt(Lifter *lifter, const MemoryRanges *stored, BufferPass pass);

// constants.c
// Keeps the arithmetic that made the constants, if it is the same for all.
ValueId constants_build(Lifter *lifter, const Tag *table, Shape shape);
// `axes` has a letter for each axis, for describing the layout.
ValueId constants_weights(Lifter *lifter, const Tag *table, Shape shape, const char *axes);
// Describes the layout of a matrix, all of whose rows lie like the first.
void constants_describe_matrix(Lifter *lifter, const Tag *first_row, const Tag *first_column,
                               Value *value);
// Sets an element of a constant of the graph, bit for bit if both have the same type.
static inline void constant_copy(const Formula *formula, Tag constant, Value *value, size_t index) {
    if (value->type == TYPE_FLOAT32)
        ((uint32_t *)value->data)[index] = formula_bits(formula, constant);
    else
        element_set(value->type, value->data, (int64_t)index, formula_number(formula, constant));
}
// The bits of a float32, or a hash of those of a double.
static inline uint32_t constant_hash(const Formula *formula, Tag constant) {
    uint64_t bits = formula_exact_bits(formula, constant);
    return (uint32_t)(bits >> 32 ? hash_mix(bits, 0) : bits);
}
// Equal for constants that have the same bits and were computed alike from equal ones.
uint32_t constant_fingerprint(const Formula *formula, Tag constant);
// Increases with the place where the program keeps the constant.
uint64_t constant_rank(const Formula *formula, Tag constant);

// broadcast.c: `table` holds only elements or only constants
// Splits axes of `shape` so that the table repeats along whole ones.
void broadcast_refine(Lifter *lifter, const Tag *table, Shape *shape);
// The smallest value that gives the table when broadcast to `shape`.
ValueId broadcast_build(Lifter *lifter, const Tag *table, Shape shape);

// elementwise.c: results[i] = op(operands[0][i], ...). `results` may be one of the operands.
void elementwise_lift(Lifter *lifter, Op op, int arity, const Tag *const *operands, size_t count,
                      Tag *results);

// reduction.c: list i is elements[starts[i]] up to elements[starts[i + 1]], sorted, of one tensor
typedef struct {
    size_t count;
    const uint32_t *starts;
    const Tag *elements;
    // For pool_lift: the lists have only their first and last element, but for that of `whole`.
    bool has_corners;
    size_t whole;
    uint32_t *digests; // with corners: gets the sum of the hashes of each window's elements, less
    uint32_t neutral;  // this for each
    const uint32_t *places; // in their buffer, of the results; may be NULL
} Windows;

// `op` is OP_ADD, OP_MAX or OP_MIN. All the windows are of one tensor.
void reduction_lift(Lifter *lifter, Op op, const Windows *windows, Tag *results);
// pool.c: false if the windows do not slide over a map
bool pool_lift(Lifter *lifter, Op op, const Windows *windows, bool own_shape_only, Tag *results);
// For a map so small that several windows are equal. False unless the pool keeps the map's size.
bool pool_lift_small_map(Lifter *lifter, Op op, const Windows *windows, Tag *results);

// contraction.c
typedef struct {
    Tag x, w; // an element, and a constant or an element of a newer tensor
} Product;

// Where the program stored what it made of a sum. A size of 0 means nowhere.
typedef struct {
    uint32_t index, buffer_size;
    uint32_t buffer; // equal for the places of one buffer, and otherwise not
} Place;

// An element that was still a node when the program multiplied it has that node's hash in digests.
typedef struct {
    size_t count;
    uint32_t **by_tensor; // and then by element; NULL for a tensor that has none such
} FactorHashes;

// Sums of products, of which only some are known: each weight in at least one.
typedef struct {
    size_t count;
    const uint32_t *starts;
    const Product *products;
    const uint32_t *totals; // how many products each sum has, known or not
    const Place *places;
    const uint32_t *elided;      // the digest of each sum's other products; NULL if all are known
    const FactorHashes *factors; // may be NULL
} Sums;

// Results that leave the work to the caller, for sums that are wholly known.
#define PRODUCTS_ARE_SEPARATE TAG_ZERO    // each is an elementwise multiplication
#define PRODUCTS_SHARE_WEIGHT TAG_UNNAMED // a scaled sum of elements

// The weights are all constants or all elements.
void contraction_lift(Lifter *lifter, const Sums *sums, Tag *results);

// rotation.c: for constant weights. Returns the sums that are left.
Sums rotation_lift(Lifter *lifter, const Sums *sums, Tag *results);

// matmul.c: for wholly known sums whose weights are elements. Those that are no contraction get
// PRODUCTS_ARE_SEPARATE.
void matmul_lift(Lifter *lifter, const Sums *sums, Tag *results);

// As when a compiler has multiplied a gate into the weights of the layer after it.
bool matmul_is_scaled_weight(const Lifter *lifter, Tag element);

// runs.c: known products that are too many to list
typedef struct {
    Product first, step;
    uint32_t count;
} ProductRun;

typedef struct {
    const uint32_t *starts; // by sum
    const ProductRun *runs;
} Runs;

// Lifts a large dense layer, a row at a time, and returns the other sums with their runs listed.
Sums runs_lift(Lifter *lifter, const Sums *sums, const Runs *runs, Tag *results);
