// Gives each element of the graph's values a tag, so that the program's memory can refer to it.
#pragma once

#include "expr/formula.h"
#include "graph/ranges.h"

typedef struct {
    ValueId value;
    Tag first; // the elements follow in row-major order
    uint32_t size;
    bool shape_is_known; // a window has confirmed it, or the user has given it
    // It only numbers the words of a buffer. Its value is that of the first word, and no operand.
    bool is_buffer;
    // Of an input: the bytes after its last whole word, and the shape that the user gave, or NULL.
    uint8_t spare_bytes;
    const Shape *given_shape;
    Tag *originals; // for a buffer or a stored Pad: the element that each word holds
} Tensor;

// A channel shuffle that an operand has needed: a value of outer x count x inner elements.
typedef struct {
    ValueId value;
    int64_t outer, count, inner;
    Tag slabs[]; // the first element of each
} Shuffle;

// A constant whose rows are picked by ids. See table.h.
typedef struct {
    ValueId value;
    uint64_t address, last_address; // of the first row's first and last words
    int64_t stride;
    size_t width;
    bool is_bounded;    // the code shows where it ends
    int64_t least_rows; // that the sample needs
    uint64_t end;       // as far as is known yet
    bool ends_at_constant;
} Table;

// The words of an input as numbers of another type. See typed_inputs.h.
typedef struct {
    ValueId words, value;
    Tag first; // element of `value`
    ElementType type;
    bool has_given_shape;
} TypedInput;

// What specials.c needs to see that a value cannot overflow.
typedef struct {
    bool is_maximum, is_in_softmax;
} Special;

// A zeroed table is empty.
typedef struct {
    LIST(Tensor) all;
    LIST(uint32_t) by_block;
    LIST(Shuffle *) shuffles; // owned
    bool has_buffers;
    LIST(uint64_t) constant_starts; // the lowest address of each constant of the graph
    LIST(Table) tables;
    LIST(TypedInput) typed_inputs;
    // By value, up to the latest tensor.
    LIST(ValueRange) ranges;
    LIST(Special) specials;
} Tensors;

// Returns the first element's tag, or TAG_ZERO when memory or tags run out.
Tag tensors_add(Tensors *tensors, const Graph *graph, ValueId value, bool shape_is_known);
// The same for a buffer that holds these elements.
Tag tensors_add_buffer(Tensors *tensors, const Tag *originals, size_t count);
// Replaces words of buffers by their elements.
void tensors_resolve_all(const Tensors *tensors, Tag *tags, size_t count);
// Drops what has been added since `earlier` was copied from it. Only the copy's counts are read.
// The tags of those elements are never handed out again, since formulas may remember facts about
// them.
void tensors_truncate(Tensors *tensors, const Tensors *earlier);
void tensors_free(Tensors *tensors);

// The first tag of the tensor that is added next.
static inline Tag tensors_next_element(const Tensors *tensors) {
    return FIRST_ELEMENT + (Tag)tensors->by_block.count * TAG_BLOCK;
}

static inline uint32_t tensor_number(const Tensors *tensors, Tag element) {
    return tensors->by_block.items[(element - FIRST_ELEMENT) / TAG_BLOCK];
}

// The pointer lasts until the next tensor is added.
static inline const Tensor *tensor_of(const Tensors *tensors, Tag element) {
    return &tensors->all.items[tensor_number(tensors, element)];
}

static inline bool tag_is_element(Tag tag) {
    return tag_is_dynamic(tag) && !tag_is_node(tag);
}

// In its tensor.
static inline uint32_t element_index(const Tensors *tensors, Tag element) {
    return element - tensor_of(tensors, element)->first;
}

// Whether both are elements of one tensor.
static inline bool tensors_share(const Tensors *tensors, Tag a, Tag b) {
    return tag_is_element(a) && tag_is_element(b) &&
           tensor_number(tensors, a) == tensor_number(tensors, b);
}

static inline Tag tensors_resolve(const Tensors *tensors, Tag tag) {
    const Tensor *tensor = tag_is_element(tag) ? tensor_of(tensors, tag) : NULL;
    return tensor && tensor->is_buffer ? tensor->originals[tag - tensor->first] : tag;
}
