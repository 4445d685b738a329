// What is known about each 32-bit word beyond its bits: where it came from, or how it was computed.
#pragma once

#include <stdint.h>
#include <stdio.h>

#include "expr/expr_ops.h"
#include "support/bits.h"
#include "support/element_type.h"
#include "support/exp_limits.h"
#include "support/list.h"
#include "support/map.h"

// A tag names a word. Static tags (top bit clear) do not depend on the model's input:
//   TAG_ZERO, TAG_UNNAMED   bits with no identity
//   constants               a number in the program's memory, a literal, or arithmetic on those
// Dynamic tags (top bit set) do:
//   elements                one element of a tensor that is already in the graph
//   nodes                   an expression of the current region
// bytes.h deals with what is narrower than a word, and types.h with doubles.
typedef uint32_t Tag;

#define TAG_ZERO 0U
#define TAG_UNNAMED 1U
#define FIRST_ELEMENT 0x80000000U
#define FIRST_NODE 0xc0000000U

// Constants and elements are handed out in blocks of one page's words.
enum { TAG_BLOCK = 1024 };
enum { MAX_NODES = 1 << 28 }; // of one region

static inline bool tag_is_dynamic(Tag tag) {
    return tag >= FIRST_ELEMENT;
}
static inline bool tag_is_node(Tag tag) {
    return tag >= FIRST_NODE;
}

typedef struct {
    Tag a, b, c;
} Expr;

typedef struct {
    uint64_t address;  // of the page that the block names; 0 for a block of expressions
    uint32_t *words;   // the bits of each constant
    Expr *expressions; // c holds the ExprOp
    bool borrows_words;
    // A block of views names a number of `type` at each byte of the words from `viewed` on.
    Tag viewed;
    ElementType type;
    Tag views[TYPE_COUNT]; // the first of those for this block, or TAG_ZERO until one is needed
} ConstantBlock;

// A constant that is no aligned 32-bit word: the number that begins `offset` bytes into a word.
typedef struct {
    Tag word;
    unsigned offset;
    ElementType type;
} ConstantView;

// An instruction that made an opaque node, or that let tensor data steer the program.
typedef struct {
    uint64_t address;
    char what[80];
    const char *element_type; // that the instruction works on, such as "int8"
    uint8_t element_rank;     // how telling that is; 0 if it is unknown
} Site;

enum { NODE_IS_FACTOR = 0x80, NODE_OP_MASK = 0x7f, LANES_IN_MARK = 8 };

// In unrolled code no branch separates two layers, so a change of factors marks the boundary.
typedef struct {
    Tag first, last;
} FactorsSeen;

// Operands of the operations that leave no node, since this was last cleared.
typedef struct {
    FactorsSeen multiplied;
    FactorsSeen added; // of the products that an addition of their own has made the start of a sum
    Tag summands[2];
    Tag repeated; // the latest node that was asked for again
} ElidedOperands;

// Two odd numbers, drawn for each run, on which all hashes of operands depend. See digest.h.
typedef struct {
    uint32_t first, second;
} DigestSeed;

typedef struct {
    uint32_t digest;
    uint32_t terms; // how many hashes are added up in it
} NodeDigest;

typedef struct Formula Formula;

// See bit_formulas.h. It gives the node itself if that rests on one number but is no known function
// of it, and TAG_UNNAMED if it does not. `hash` gets one of all the steps that it has looked at.
typedef Tag Namer(Formula *formula, Tag node, uint64_t *hash);

typedef struct {
    uint32_t *entries;
    size_t count;
} BitTable;

// How the formula that has got a function's name differs from it.
typedef struct {
    float deviation;
    ExpLimits limits;
} Approximation;

struct Formula {
    LIST(Expr) nodes;
    LIST(uint8_t) node_ops; // with NODE_IS_FACTOR if an elided product may be the node's only user
    uint32_t *recent_nodes; // by hash, so that a repeated computation gives the same tag

    LIST(uint8_t) node_types; // up to the latest node that types_of was asked about
    bool has_other_types;     // than float32

    // See bit_formulas.h.
    Namer *namer;
    // For each node up to the latest that is open: a hash, above its RESTS_ON_ bits.
    LIST(uint64_t) open_bits;
    Map nameless; // the hashes of the steps on the way to a name
    LIST(BitTable) tables;
    LIST(Approximation) approximations;

    // See digest.h.
    DigestSeed seed;
    LIST(NodeDigest) node_digests;   // up to the latest node that has been a factor
    LIST(const Tag *) buffer_blocks; // by block of elements: what a buffer's words hold, or NULL

    LIST(ConstantBlock) constants;
    Tag next_expression; // in the newest block of expressions
    size_t expression_count;
    Map literals, double_literals;
    Map refined; // by operand, in this region: see estimates.c

    // A product is kept unless its weight has been kept before, in this region, in the same lane
    // or a lower one. The top lanes of a vector may work on weights that lie past the end of a row,
    // for a result that is thrown away, and that must not count as their use.
    uint8_t *weight_marks; // by constant: `mark` less the lowest such lane
    uint8_t mark;          // grows by LANES_IN_MARK with each region
    uint8_t lane;          // of the addition under way
    bool avoids_runs;
    size_t keeps_all_until; // while there are fewer nodes than this, every product is kept

    LIST(Site) sites;
    // These outlive the regions. The machine owns them.
    struct Ids *ids;
    struct Carried *carried;

    uint64_t dynamic_work, static_work, sum_work; // counts of operations
    ElidedOperands elided;

    bool has_estimates; // see estimates.h
    bool is_probed; // arithmetic on constants is ours and not the program's, and gets no expression
    bool exhausted; // memory or tags have run out, and results since then are meaningless
};

bool formula_init(Formula *formula);
void formula_free(Formula *formula);
// Forgets the nodes, whose tags must no longer be anywhere.
void formula_begin_region(Formula *formula);
// Makes the weights that nodes from `first` on have used count as unused again.
void formula_release_weights(Formula *formula, size_t first);
// Takes back the nodes from `first` on.
void formula_truncate(Formula *formula, size_t first);

// Names the words of a page and returns the first tag. Takes ownership of `words` unless borrowed.
Tag formula_name_page(Formula *formula, uint64_t address, uint32_t *words, bool borrowed);
Tag formula_name_word(Formula *formula, uint64_t address, uint32_t bits);
// Equal bits give the same tag.
Tag formula_literal(Formula *formula, uint32_t bits);
static inline Tag formula_float_literal(Formula *formula, float number) {
    return formula_literal(formula, bits_of_float(number));
}
// Arithmetic on constants, with the result that it had.
Tag formula_constant_expression(Formula *formula, ExprOp op, Tag a, Tag b, float result);

// Its tag, or TAG_UNNAMED if the number does not lie within one block of words.
Tag formula_view(Formula *formula, ConstantView view);
// The reverse. Any other constant is itself, as a float32.
ConstantView formula_viewed(const Formula *formula, Tag constant);
Tag formula_double_literal(Formula *formula, uint64_t bits);

// The exact value of a constant of any type.
double formula_number(const Formula *formula, Tag constant);
uint32_t formula_bits_of_view(const Formula *formula, Tag view);
// A narrow integer is extended to 32 bits. A double gives the nearest float that is zero or
// infinite only if the double is.
static inline uint32_t formula_bits(const Formula *formula, Tag constant) {
    const ConstantBlock *block = &formula->constants.items[constant / TAG_BLOCK];
    return block->viewed ? formula_bits_of_view(formula, constant)
                         : block->words[constant % TAG_BLOCK];
}
static inline float formula_float(const Formula *formula, Tag constant) {
    return float_of_bits(formula_bits(formula, constant));
}
// False for tensor data.
static inline bool formula_has_bits(const Formula *formula, Tag tag, uint32_t bits) {
    return !tag_is_dynamic(tag) && formula_bits(formula, tag) == bits;
}
// Equal only for constants of the same value, to the last bit of a double.
uint64_t formula_exact_bits(const Formula *formula, Tag constant);
static inline bool formula_knows_weight(const Formula *formula, Tag weight, int lane) {
    return formula->weight_marks[weight] + lane >= formula->mark;
}
static inline void factors_note(FactorsSeen *seen, Tag factor) {
    if (seen->first == TAG_ZERO)
        seen->first = factor;
    seen->last = factor;
}
static inline bool formula_keeps_all(const Formula *formula) {
    return formula->nodes.count < formula->keeps_all_until;
}
// Only a large region is worth the slower handling of runs.
static inline bool formula_keeps_runs(const Formula *formula) {
    return formula->nodes.count >= 1 << 16 && !formula->avoids_runs && !formula_keeps_all(formula);
}
// Where the program kept a constant; 0 for a literal, a computed one or tensor data.
uint64_t formula_address(const Formula *formula, Tag constant);

// A node with no simplification. See algebra.h for the usual way to make one.
Tag formula_node(Formula *formula, ExprOp op, Tag a, Tag b, Tag c);
uint32_t formula_add_site(Formula *formula, uint64_t address, const char *what);

// Sets a key of one of the formula's maps.
void formula_remember(Formula *formula, Map *map, uint64_t key, uint64_t number);

// EXPR_WORD for an element or a constant.
static inline ExprOp formula_node_op(const Formula *formula, Tag tag) {
    return tag_is_node(tag) ? formula->node_ops.items[tag - FIRST_NODE] & NODE_OP_MASK : EXPR_WORD;
}
// The same, but arithmetic on constants has its operator too.
static inline ExprOp formula_op(const Formula *formula, Tag tag) {
    if (tag_is_dynamic(tag))
        return formula_node_op(formula, tag);
    const Expr *expressions = formula->constants.items[tag / TAG_BLOCK].expressions;
    return expressions ? expressions[tag % TAG_BLOCK].c : EXPR_WORD;
}
// Needs a tag whose op is not EXPR_WORD.
static inline Expr formula_expr(const Formula *formula, Tag tag) {
    return tag_is_node(tag)
               ? formula->nodes.items[tag - FIRST_NODE]
               : formula->constants.items[tag / TAG_BLOCK].expressions[tag % TAG_BLOCK];
}
// Returns how many operands the expression has.
int formula_operands(const Formula *formula, Tag tag, Tag operands[3]);
const char *formula_op_name(ExprOp op);
