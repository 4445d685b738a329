// What the parts of the lifter share. Each part takes index maps, as tables of tags, and adds the
// operator that explains them to the graph. None cares how the tables were obtained.
#pragma once

#include <string.h>

#include "lift/keyed.h"
#include "lift/lift.h"
#include "lift/strides.h"
#include "support/arena.h"
#include "support/bits.h"

struct Lifter {
    Graph *graph;
    Tensors *tensors;
    Formula *formula; // for the constants
    ProgramView program;
    bool may_spell_out;
    // Of the operators that it is adding. Their constants get it, and other floats are cast to it.
    ElementType type;
    Arena arena;   // also where a failure of the graph jumps to
    uint64_t page; // the latest that lifter_word has looked up
    Tag *page_tags;
};

#define scratch(lifter, type, count) arena_array(&(lifter)->arena, type, count)
#define scratch_copy(lifter, type, items, count) \
    ((type *)memcpy(scratch(lifter, type, count), items, (count) * sizeof(type)))

// Ends the job unless an allocation or a constructor of the graph has succeeded.
static inline void lifter_require(Lifter *lifter, bool has_succeeded) {
    if (!has_succeeded)
        arena_give_up(&lifter->arena);
}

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
    UNLIFTED_TRANSFORM,
};

// Operations in a row, in one region. Each is a node of the graph, and no real layer has as many.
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
// The same with the inputs as further arguments.
#define lifter_add(lifter, op, attributes, ...)                                             \
    lifter_node(lifter, op, (ValueId[]){__VA_ARGS__}, COUNT_OF(((ValueId[]){__VA_ARGS__})), \
                attributes)
ValueId lifter_reshape(Lifter *lifter, ValueId value, Shape shape);
Value *lifter_constant(Lifter *lifter, ElementType type, Shape shape, ValueId *id);
Tag lifter_elements(Lifter *lifter, ValueId value, bool shape_is_known);
// The table with the words of buffers replaced by their elements.
const Tag *lifter_resolved(Lifter *lifter, const Tag *table, size_t count);
Shape lifter_shape(const Lifter *lifter, ValueId value);
// The tag of a word of the program's memory; NULL if it has written no word of that page.
static inline Tag *lifter_word(Lifter *lifter, uint64_t address) {
    if (address / VIEW_PAGE_BYTES != lifter->page) {
        lifter->page = address / VIEW_PAGE_BYTES;
        lifter->page_tags = lifter->program.page_tags(lifter->program.context, address);
    }
    return lifter->page_tags ? lifter->page_tags + address % VIEW_PAGE_BYTES / 4 : NULL;
}

void lifter_read_tags(Lifter *lifter, MemoryRange buffer, Tag *tags);

// Of the element's tensor.
static inline Shape shape_of_element(const Lifter *lifter, Tag element) {
    return lifter_shape(lifter, tensor_of(lifter->tensors, element)->value);
}
static inline ElementType type_of_element(const Lifter *lifter, Tag element) {
    return graph_type(lifter->graph, tensor_of(lifter->tensors, element)->value);
}

// NULL unless the region that is being lifted has computed the value.
static inline const Node *producer_in_open_region(const Graph *graph, ValueId value) {
    const Node *node = graph_producer(graph, value);
    return node && node->region == graph->region ? node : NULL;
}

// Pointers and sizes that lie beside a buffer are smaller than this when they are read as floats.
static const float SMALLEST_PARAMETER = 1e-20F;

// specials.c: for each new tensor
void specials_note(Lifter *lifter, ValueId value, Tag first);

// view.c: a value of this shape whose elements are `table`, by moves alone. The tensors are taken
// to have the shape `seen_as` if that is given and has their size.
ValueId view_build(Lifter *lifter, const Tag *table, Shape shape, const Shape *seen_as);
// The same by one Gather, which works for any table and explains nothing.
ValueId view_gather(Lifter *lifter, const Tag *table, Shape shape);
// The same in whatever shape reads best.
ValueId view_build_any_shape(Lifter *lifter, const Tag *table, size_t count);
// The most natural shape for these elements of one tensor.
Shape view_natural_shape(Lifter *lifter, const Tag *table, size_t count);
// Whether it has each element of one tensor once.
bool table_is_permutation(Lifter *lifter, const Tag *table, size_t count);
// Of `count` matrices that each have that height and width.
const Tag *table_transposed(Lifter *lifter, const Tag *table, int64_t count, int64_t height,
                            int64_t width);

// gather.c
ValueId gather_along(Lifter *lifter, ValueId source, int axis, const uint32_t *indices,
                     int64_t count);
// A table of one tensor's rows, in any shape; NO_VALUE if it has only single elements.
ValueId gather_runs(Lifter *lifter, const Tag *table, Shape shape);

// slice.c: as view_build for one tensor, by Slice, Transpose and Expand; NO_VALUE if they cannot
ValueId slice_build(Lifter *lifter, const Tag *table, Shape shape, const Shape *seen_as);

// buffers.c, mixed_buffers.c and resampled_maps.c: the passes of lift_buffers
void buffers_number(Lifter *lifter, const MemoryRanges *stored);
void mixed_buffers_adopt(Lifter *lifter, const MemoryRanges *stored);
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
static inline float constant_float(const Formula *formula, Tag constant) {
    return float_of_bits(formula_bits(formula, constant));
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
// Drops the axes along which `keys` repeat, from `shape` and from the table.
const Tag *broadcast_narrow(Lifter *lifter, const Tag *keys, const Tag *table, Shape *shape);
// The smallest value that gives the table when broadcast to `shape`.
ValueId broadcast_build(Lifter *lifter, const Tag *table, Shape shape);

// elementwise.c: results[i] = op(operands[0][i], ...). `results` may be one of the operands.
void elementwise_lift(Lifter *lifter, Op op, int arity, const Tag *const *operands, size_t count,
                      Tag *results);
// Replaces and returns `left`.
Tag *elementwise_binary(Lifter *lifter, Op op, Tag *left, const Tag *right, size_t count);
// spelling.c: the same by Gathers, for the computations that `members` names
void spell_out_elementwise(Lifter *lifter, Op op, int arity, const Tag *const *operands,
                           const Keyed *members, size_t count, Tag *results);
