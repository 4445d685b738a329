#include "expr/formula.h"

#include "expr/bit_formulas.h"

#include <float.h>
#include <math.h>
#include <sys/mman.h>
#include <sys/random.h>

enum {
    FIRST_MARK = 2 * LANES_IN_MARK - 1,
    RECENT_NODES = 1 << 20,
    RECENT_EXPRESSIONS = 4,
    MAX_CONSTANTS = 1 << 30,
    // Past this, arithmetic on constants is folded at once rather than remembered.
    MAX_CONSTANT_EXPRESSIONS = 1 << 25,
};

static const struct {
    const char *name;
    unsigned fields;
} OPS[] = {
#define X(op, name, fields) [op] = {name, fields},
    FORMULA_OPS(X)
#undef X
};

static Tag add_block(Formula *formula, ConstantBlock block) {
    if (block.words && formula->constants.count < MAX_CONSTANTS / TAG_BLOCK &&
        list_push(&formula->constants, block))
        return (Tag)(formula->constants.count - 1) * TAG_BLOCK;
    if (!block.borrows_words)
        free(block.words);
    free(block.expressions);
    formula->exhausted = true;
    return TAG_ZERO;
}

bool formula_init(Formula *formula) {
    *formula =
        (Formula){.mark = FIRST_MARK, .recent_nodes = calloc(RECENT_NODES, sizeof(uint32_t))};
    void *marks = mmap(NULL, MAX_CONSTANTS, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    formula->weight_marks = marks == MAP_FAILED ? NULL : marks;
    // The first block only gives TAG_ZERO its bits.
    add_block(formula, (ConstantBlock){.words = calloc(TAG_BLOCK, sizeof(uint32_t))});
    bool has_seed = getrandom(&formula->seed, sizeof formula->seed, 0) == sizeof formula->seed;
    formula->seed.first |= 1;
    formula->seed.second |= 1;
    return has_seed && formula->recent_nodes && formula->weight_marks && !formula->exhausted;
}

void formula_free(Formula *formula) {
    FOR_EACH (ConstantBlock *, block, &formula->constants) {
        if (!block->borrows_words)
            free(block->words);
        free(block->expressions);
    }
    list_free(&formula->constants);
    list_free(&formula->nodes);
    list_free(&formula->node_ops);
    list_free(&formula->node_types);
    list_free(&formula->node_digests);
    list_free(&formula->buffer_blocks);
    list_free(&formula->open_bits);
    map_free(&formula->nameless);
    FOR_EACH (BitTable *, table, &formula->tables)
        free(table->entries);
    list_free(&formula->tables);
    list_free(&formula->approximations);
    list_free(&formula->sites);
    map_free(&formula->literals);
    map_free(&formula->double_literals);
    map_free(&formula->refined);
    free(formula->recent_nodes);
    if (formula->weight_marks)
        munmap(formula->weight_marks, MAX_CONSTANTS);
}

void formula_begin_region(Formula *formula) {
    formula->elided = (ElidedOperands){0};
    map_free(&formula->refined);
    if (formula->nodes.count == 0)
        return;
    list_free(&formula->nodes);
    list_free(&formula->node_ops);
    list_free(&formula->node_types);
    list_free(&formula->node_digests);
    list_free(&formula->open_bits);
    formula->mark += LANES_IN_MARK;
    if (formula->mark < FIRST_MARK) {
        madvise(formula->weight_marks, MAX_CONSTANTS, MADV_DONTNEED);
        formula->mark = FIRST_MARK;
    }
}

void formula_release_weights(Formula *formula, size_t first) {
    for (size_t i = first; i < formula->nodes.count; i++) {
        Tag weight = formula->nodes.items[i].b;
        if ((formula->node_ops.items[i] & NODE_OP_MASK) == EXPR_TERM && !tag_is_dynamic(weight))
            formula->weight_marks[weight] = 0;
    }
}

void formula_truncate(Formula *formula, size_t first) {
    formula_release_weights(formula, first);
    formula->nodes.count = formula->node_ops.count = first;
    if (formula->node_digests.count > first)
        formula->node_digests.count = first;
    if (formula->open_bits.count > first)
        formula->open_bits.count = first;
    if (formula->node_types.count > first)
        formula->node_types.count = first;
}

Tag formula_name_page(Formula *formula, uint64_t address, uint32_t *words, bool borrowed) {
    return add_block(formula, (ConstantBlock){address, words, .borrows_words = borrowed});
}

static Tag add_constant(Formula *formula, Expr expression, uint32_t bits) {
    if (formula->next_expression % TAG_BLOCK == 0) {
        ConstantBlock block = {.expressions = malloc(TAG_BLOCK * sizeof(Expr))};
        block.words = block.expressions ? malloc(TAG_BLOCK * sizeof(uint32_t)) : NULL;
        formula->next_expression = add_block(formula, block);
        if (formula->next_expression == TAG_ZERO)
            return TAG_ZERO;
    }
    Tag tag = formula->next_expression++;
    ConstantBlock *block = &formula->constants.items[tag / TAG_BLOCK];
    block->expressions[tag % TAG_BLOCK] = expression;
    block->words[tag % TAG_BLOCK] = bits;
    return tag;
}

Tag formula_name_word(Formula *formula, uint64_t address, uint32_t bits) {
    return add_constant(formula, (Expr){(Tag)address, (Tag)(address >> 32), EXPR_WORD}, bits);
}

Tag formula_literal(Formula *formula, uint32_t bits) {
    if (bits == 0)
        return TAG_ZERO;
    MapValue *known = map_insert(&formula->literals, bits);
    if (!known) {
        formula->exhausted = true;
        return TAG_ZERO;
    }
    if (known->number == TAG_ZERO)
        known->number = formula_name_word(formula, 0, bits);
    return (Tag)known->number;
}

// A view for each byte takes four blocks, which cost no memory for their numbers.
Tag formula_view(Formula *formula, ConstantView view) {
    size_t number = view.word / TAG_BLOCK;
    size_t at = 4 * (view.word % TAG_BLOCK) + view.offset;
    if (at + type_size(view.type) > 4 * TAG_BLOCK)
        return TAG_UNNAMED;
    Tag first = formula->constants.items[number].views[view.type];
    if (first == TAG_ZERO) {
        first = (Tag)formula->constants.count * TAG_BLOCK;
        for (Tag skip = 0; skip < TAG_BLOCK; skip += TAG_BLOCK / 4)
            if (!add_block(formula,
                           (ConstantBlock){.words = formula->constants.items[number].words + skip,
                                           .borrows_words = true,
                                           .viewed = (Tag)number * TAG_BLOCK + skip,
                                           .type = view.type}))
                return TAG_UNNAMED;
        formula->constants.items[number].views[view.type] = first;
    }
    return first + (Tag)at;
}

ConstantView formula_viewed(const Formula *formula, Tag constant) {
    const ConstantBlock *block = &formula->constants.items[constant / TAG_BLOCK];
    return block->viewed
               ? (ConstantView){block->viewed + constant % TAG_BLOCK / 4, constant % 4, block->type}
               : (ConstantView){constant, 0, TYPE_FLOAT32};
}

Tag formula_double_literal(Formula *formula, uint64_t bits) {
    MapValue *known = bits ? map_insert(&formula->double_literals, bits) : NULL;
    formula->exhausted |= bits && !known;
    if (known && known->number == TAG_ZERO) {
        // The two words must not fall into different blocks.
        if (formula->next_expression % 2)
            formula_name_word(formula, 0, 0);
        Tag low = formula_name_word(formula, 0, (uint32_t)bits);
        formula_name_word(formula, 0, (uint32_t)(bits >> 32));
        known->number = formula_view(formula, (ConstantView){low, 0, TYPE_FLOAT64});
    }
    return known ? (Tag)known->number : TAG_ZERO;
}

double formula_number(const Formula *formula, Tag constant) {
    const ConstantBlock *block = &formula->constants.items[constant / TAG_BLOCK];
    return block->viewed
               ? element_get(block->type, (const char *)block->words + constant % TAG_BLOCK, 0)
               : float_of_bits(block->words[constant % TAG_BLOCK]);
}

uint32_t formula_bits_of_view(const Formula *formula, Tag view) {
    double number = formula_number(formula, view);
    if (type_is_integer(formula_viewed(formula, view).type))
        return (uint32_t)(int64_t)number;
    if (isfinite(number) && number != 0)
        number = copysign(fmin(fmax(fabs(number), FLT_TRUE_MIN), FLT_MAX), number);
    return bits_of_float((float)number);
}

uint64_t formula_exact_bits(const Formula *formula, Tag constant) {
    uint32_t bits = formula_bits(formula, constant);
    if (formula_viewed(formula, constant).type != TYPE_FLOAT64)
        return bits;
    double number = formula_number(formula, constant);
    uint64_t exact;
    memcpy(&exact, &number, sizeof exact);
    return number == float_of_bits(bits) ? bits : exact;
}

Tag formula_constant_expression(Formula *formula, ExprOp op, Tag a, Tag b, float result) {
    formula->static_work++;
    // A loop may work out the same few constants in each turn, such as a channel's deviation.
    Tag next = formula->next_expression;
    for (Tag back = 1; back <= RECENT_EXPRESSIONS && back <= next % TAG_BLOCK; back++) {
        Expr known = formula_expr(formula, next - back);
        if (known.a == a && known.b == b && known.c == op)
            return next - back;
    }
    if (formula->expression_count == MAX_CONSTANT_EXPRESSIONS || formula->is_probed)
        return formula_name_word(formula, 0, bits_of_float(result));
    formula->expression_count++;
    return add_constant(formula, (Expr){a, b, op}, bits_of_float(result));
}

uint64_t formula_address(const Formula *formula, Tag constant) {
    if (tag_is_dynamic(constant))
        return 0;
    const ConstantBlock *block = &formula->constants.items[constant / TAG_BLOCK];
    if (block->viewed) {
        uint64_t address = formula_address(formula, formula_viewed(formula, constant).word);
        return address ? address + constant % 4 : 0;
    }
    if (!block->expressions)
        return block->address ? block->address + 4 * (constant % TAG_BLOCK) : 0;
    Expr expression = block->expressions[constant % TAG_BLOCK];
    return expression.c == EXPR_WORD ? (uint64_t)expression.b << 32 | expression.a : 0;
}

// The windows of a pool can begin alike, and must still be separate chains.
static bool is_shared(ExprOp op) {
    return op != EXPR_TERM && op != EXPR_ADD && op != EXPR_MAX && op != EXPR_MIN;
}

static Tag add_node(Formula *formula, ExprOp op, Tag a, Tag b, Tag c) {
    enum { WAYS = 2 };
    size_t count = formula->nodes.count;
    formula->dynamic_work++;
    if (is_shared(op)) {
        // Close operands share cache lines of the table. A digest is left out, or else the seed
        // would decide which nodes are forgotten.
        uint32_t slot = a + (op == EXPR_ELIDED ? 0 : 40507U * b) + 3 * c + op * 65599U;
        // With one node in each slot, an unrelated step would now and then come between two equal
        // ones, and that element's formula would differ from its neighbours'.
        uint32_t *recent = &formula->recent_nodes[WAYS * slot % RECENT_NODES];
        // The bits above a node's number hold a second hash, which spares most looks at an old one.
        uint32_t print = (a * 0x9e3779b1U + b * 0x85ebca6bU + c * 0xc2b2ae35U) & -MAX_NODES;
        for (int i = 0; i < WAYS; i++) {
            uint32_t number = recent[i] ^ print;
            if (number >= count)
                continue;
            Expr known = formula->nodes.items[number];
            if (known.a == a && known.b == b && known.c == c &&
                (formula->node_ops.items[number] & NODE_OP_MASK) == op)
                return formula->elided.repeated = FIRST_NODE + number;
        }
        memmove(recent + 1, recent, (WAYS - 1) * sizeof *recent);
        *recent = (uint32_t)count | print;
    }
    if (count == MAX_NODES || !list_reserve(&formula->node_ops, count + 1) ||
        !list_push(&formula->nodes, (Expr){a, b, c})) {
        formula->exhausted = true;
        return TAG_ZERO;
    }
    formula->node_ops.items[formula->node_ops.count++] = (uint8_t)op;
    return FIRST_NODE + (Tag)count;
}

Tag formula_node(Formula *formula, ExprOp op, Tag a, Tag b, Tag c) {
    Tag node = add_node(formula, op, a, b, c);
    bool may_open = formula->open_bits.count > 0 || op_works_on_bits(op) || op == EXPR_POW;
    return may_open && node && !bits_beneath(formula, node) ? bits_follow(formula, node) : node;
}

uint32_t formula_add_site(Formula *formula, uint64_t address, const char *what) {
    Site site = {.address = address};
    snprintf(site.what, sizeof site.what, "%s", what);
    if (list_push(&formula->sites, site))
        return (uint32_t)formula->sites.count - 1;
    formula->exhausted = true;
    return 0;
}

void formula_remember(Formula *formula, Map *map, uint64_t key, uint64_t number) {
    MapValue *value = map_insert(map, key);
    if (value)
        value->number = number;
    formula->exhausted |= !value;
}

int formula_operands(const Formula *formula, Tag tag, Tag operands[3]) {
    unsigned fields = OPS[formula_op(formula, tag)].fields;
    if (fields == 0)
        return 0;
    Expr expression = formula_expr(formula, tag);
    int count = 0;
    if (fields & 1)
        operands[count++] = expression.a;
    if (fields & 2)
        operands[count++] = expression.b;
    if (fields & 4)
        operands[count++] = expression.c;
    return count;
}

const char *formula_op_name(ExprOp op) {
    return OPS[op].name;
}
