// Gives each element of the graph's values a tag, so that the program's memory can refer to it.
#pragma once

#include "graph/graph.h"
#include "symbolic/formula.h"

typedef struct {
    ValueId value;
    Tag first; // the elements follow in row-major order
    uint32_t size;
    bool shape_is_known; // a window has confirmed it, or the user has given it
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

// An input whose words have turned out to be ids.
typedef struct {
    ValueId words, ids;
    Tag first;   // element of `ids`
    size_t size; // of each, in bytes
} IdInput;

// A zeroed table is empty.
typedef struct {
    LIST(Tensor) all;
    LIST(uint32_t) by_block;
    LIST(Shuffle *) shuffles;       // owned
    LIST(uint64_t) constant_starts; // the lowest address of each constant of the graph
    LIST(Table) tables;
    LIST(IdInput) id_inputs;
} Tensors;

// Returns the first element's tag, or TAG_ZERO when memory or tags run out.
Tag tensors_add(Tensors *tensors, const Graph *graph, ValueId value, bool shape_is_known);
void tensors_free(Tensors *tensors);

static inline uint32_t tensor_number(const Tensors *tensors, Tag element) {
    return tensors->by_block.items[(element - FIRST_ELEMENT) / TAG_BLOCK];
}

// The pointer lasts until the next tensor is added.
static inline const Tensor *tensor_of(const Tensors *tensors, Tag element) {
    return &tensors->all.items[tensor_number(tensors, element)];
}
