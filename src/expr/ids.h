// Integers that are computed from one word of an input, an id, and that may end up as an address in
// a table. A word counts as a possible id if the sample has a small integer there.
#pragma once

#include "expr/algebra.h"
#include "expr/piecewise.h"

typedef struct {
    Tag id;       // an element of an input; TAG_ZERO for a constant
    bool is_wide; // it holds only if the next word is the upper half of a 64-bit id
    Piecewise values;
} IdFunction;

typedef struct Ids Ids;

Ids *ids_new(void);
void ids_free(Ids *ids);

void ids_note_input(Formula *formula, Tag element, uint32_t bits);
// Whether any word of the inputs may be an id.
bool ids_exist(const Formula *formula);
bool ids_is_small(const Formula *formula, Tag element);
// Whether the element may be an id, or stands for a function of one.
bool ids_knows(const Formula *formula, Tag element);
// 0 unless it is small.
int32_t ids_sample(const Formula *formula, Tag id);
// The program refuses the id from `limit` on.
void ids_note_limit(Formula *formula, Tag id, int64_t limit);
// The lowest such limit, or INT32_MAX.
int64_t ids_limit(const Formula *formula, Tag id);
// An element that a region has left stands for what this EXPR_INTEGER expression did.
void ids_note_element(Formula *formula, Tag element, Expr integer);

static inline bool id_function_is_known(const IdFunction *function) {
    return function->values.count > 0;
}
static inline IdFunction id_function_constant(Wide value) {
    return (IdFunction){.values = piecewise_constant(value)};
}

// The signed number in the first `size` bytes of these words.
IdFunction ids_read(Formula *formula, const Word *words, size_t size);
// Makes both functions of the same id, or else unknown.
void ids_unite(const Formula *formula, IdFunction *a, IdFunction *b);
// Whether the function gives these bits on the sample.
bool ids_gives(const Formula *formula, const IdFunction *function, uint64_t bits, size_t size);
// Tags the words of a result of 4 or 8 bytes. False, and no change, unless it gives their bits.
bool ids_write(Formula *formula, const IdFunction *function, size_t size, Word *words,
               uint32_t site);
// A tag for the low 32 bits of the function.
Tag ids_integer(Formula *formula, const IdFunction *function, uint32_t site);
// The signed number in the first `size` bytes of these words as a float, or else TAG_UNNAMED.
Tag ids_number(Formula *formula, const Word *words, size_t size, ElementType type);
// Code without an instruction for it converts an integer by putting its halves under the exponents
// of large doubles, and adding those up. This is such a sum or difference, or else TAG_UNNAMED.
Tag ids_add_doubles(Formula *formula, const Word a[2], const Word b[2], bool subtracts);
// For a function that is 1 or 0.
Tag ids_test(Formula *formula, const IdFunction *function, uint32_t site);

// A mask that is made of several tests of one id, with one test instead. Any other tag stays.
Tag ids_join_tests(Formula *formula, Tag tree, uint32_t site);

// The constant at this address, which on the sample was `loaded`.
Tag ids_lookup(Formula *formula, const IdFunction *address, Tag loaded);
// What an EXPR_INTEGER node is, or where an EXPR_LOOKUP node was read.
IdFunction ids_function_of_node(const Formula *formula, Expr node);
// The low bits of such a function that are known to be the same for all ids: see bit_fields.h.
uint32_t *ids_constant_bits(const Formula *formula, Expr node);
