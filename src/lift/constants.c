// Gathers constants, in logical order, from wherever the program kept them.
#include <ctype.h>

#include "expr/digest.h"
#include "lift/lifter.h"
#include "lift/ops.h"

// Arithmetic on constants is worth keeping when it is a layer's parameters, as in batch norm. That
// has at most one number for each channel, and is about five operations deep.
enum { MAX_KEPT_SIZE = 1 << 16, MAX_KEPT_DEPTH = 8 };

uint64_t constant_rank(const Formula *formula, Tag constant) {
    uint64_t address = formula_address(formula, constant);
    return address ? address : constant;
}

// Vector and scalar code may have the operands of one product in either order.
static int ordered_operands(const Formula *formula, Tag constant, Tag operands[3]) {
    int count = formula_operands(formula, constant, operands);
    ExprOp op = formula_op(formula, constant);
    if (op != EXPR_ADD && op != EXPR_MUL)
        return count;
    int order = ORDER_OF(formula_op(formula, operands[1]), formula_op(formula, operands[0]));
    if (order > 0 ||
        (order == 0 && constant_rank(formula, operands[0]) < constant_rank(formula, operands[1]))) {
        Tag first = operands[1];
        operands[1] = operands[0];
        operands[0] = first;
    }
    return count;
}

static uint32_t fingerprint(const Formula *formula, Tag constant, int depth) {
    uint32_t print = constant_hash(formula, constant);
    Tag operands[3];
    int count = depth < MAX_KEPT_DEPTH ? formula_operands(formula, constant, operands) : 0;
    for (int i = 0; i < count; i++)
        print += digest_of_pair(formula->seed, 0, fingerprint(formula, operands[i], depth + 1));
    return print;
}

uint32_t constant_fingerprint(const Formula *formula, Tag constant) {
    return fingerprint(formula, constant, 0);
}

// Names the axes from the slowest in memory to the fastest; a block of an axis is "8o".
static void name_layout(Lifter *lifter, Strides strides, const Shape *shape, const char *axes,
                        char *text, size_t size) {
    int axis_of[MAX_DIGITS] = {0};
    Keyed order[MAX_DIGITS];
    for (int i = 0, axis = 0, left = 1; i < strides.count; i++) {
        while (left == 1)
            left = (int)shape->dims[axis++];
        axis_of[i] = axis - 1;
        left /= (int)strides.digits[i].size;
        order[i] = (Keyed){~(uint64_t)llabs(strides.digits[i].stride), (uint32_t)i};
    }
    sort_keyed(lifter, order, (size_t)strides.count);
    int length = 0, next_axis = 0;
    for (int i = 0; i < strides.count; i++) {
        uint32_t slowest = order[i].item;
        bool is_outermost = slowest == 0 || axis_of[slowest - 1] != axis_of[slowest];
        // An axis of size one could be anywhere, so it goes where it is usual.
        for (; next_axis < (is_outermost ? axis_of[slowest] : shape->rank); next_axis++)
            if (shape->dims[next_axis] == 1)
                text[length++] = axes[next_axis];
        char axis = axes[axis_of[slowest]];
        char *end = text + length;
        length += is_outermost ? snprintf(end, size - (size_t)length, "%c", axis)
                               : snprintf(end, size - (size_t)length, "%d%c",
                                          (int)strides.digits[slowest].size, tolower(axis));
    }
    for (; next_axis < shape->rank; next_axis++)
        if (shape->dims[next_axis] == 1)
            text[length++] = axes[next_axis];
    text[length] = '\0';
}

// Adds the digits of the constants' addresses. Returns NULL, or the layout of those that have none.
static const char *add_digits(Lifter *lifter, const Tag *table, size_t count, Strides *all) {
    SCRATCH_SCOPE(&lifter->arena);
    Tag *words = scratch(lifter, Tag, count);
    uint64_t origin = formula_address(lifter->formula, table[0]) / 4 - INT32_MAX;
    bool is_stored = true;
    for (size_t i = 0; i < count; i++) {
        uint64_t address = formula_address(lifter->formula, table[i]);
        is_stored &= address != 0;
        words[i] = (Tag)(address / 4 - origin);
    }
    Strides strides;
    bool is_regular = is_stored && strides_find(words, count, &strides) &&
                      all->count + strides.count <= MAX_DIGITS;
    for (int i = 0; is_regular && i < strides.count; i++)
        all->digits[all->count++] = strides.digits[i];
    return is_regular ? NULL : is_stored ? "irregular" : "computed";
}

static void describe_layout(Lifter *lifter, Strides strides, const char *otherwise,
                            const char *axes, Value *value) {
    if (!otherwise && strides_split_at_positions(&strides, &value->shape))
        name_layout(lifter, strides, &value->shape, axes, value->layout, sizeof value->layout);
    else
        snprintf(value->layout, sizeof value->layout, "%s", otherwise ? otherwise : "irregular");
}

// A table with no bound in the code ends where the next constant begins.
static void note_start(Lifter *lifter, const Tag *table, size_t count) {
    uint64_t start = UINT64_MAX;
    for (size_t i = 0; i < count; i++) {
        uint64_t address = formula_address(lifter->formula, table[i]);
        start = address != 0 && address < start ? address : start;
    }
    if (start != UINT64_MAX)
        lifter_require(lifter, list_push(&lifter->tensors->constant_starts, start));
}

void constants_describe_matrix(Lifter *lifter, const Tag *first_row, const Tag *first_column,
                               Value *value) {
    Strides strides = {0};
    const char *otherwise =
        add_digits(lifter, first_column, (size_t)value->shape.dims[0], &strides);
    if (!otherwise)
        otherwise = add_digits(lifter, first_row, (size_t)value->shape.dims[1], &strides);
    describe_layout(lifter, strides, otherwise, "OI", value);
    note_start(lifter, first_column, (size_t)value->shape.dims[0]);
}

ValueId constants_weights(Lifter *lifter, const Tag *table, Shape shape, const char *axes) {
    ValueId id;
    Value *value = lifter_constant(lifter, lifter->type, shape, &id);
    size_t count = (size_t)shape_size(&shape);
    for (size_t i = 0; i < count; i++)
        constant_copy(lifter->formula, table[i], value, i);
    note_start(lifter, table, count);
    if (axes) {
        Strides strides = {0};
        const char *otherwise = add_digits(lifter, table, count, &strides);
        describe_layout(lifter, strides, otherwise, axes, value);
    }
    return id;
}

static ValueId build(Lifter *lifter, const Tag *table, Shape shape, int depth) {
    const Formula *formula = lifter->formula;
    size_t count = (size_t)shape_size(&shape);
    ExprOp op = formula_op(formula, table[0]);
    bool is_kept = op != EXPR_WORD && count <= MAX_KEPT_SIZE && depth < MAX_KEPT_DEPTH;
    bool is_uniform = true;
    for (size_t i = 0; i < count; i++) {
        is_kept &= formula_op(formula, table[i]) == op;
        is_uniform &=
            formula_exact_bits(formula, table[i]) == formula_exact_bits(formula, table[0]);
    }
    if (!is_kept)
        return constants_weights(lifter, table, is_uniform ? (Shape){0} : shape, NULL);
    Tag *tables = scratch(lifter, Tag, 2 * count);
    int arity = 0;
    for (size_t i = 0; i < count; i++) {
        Tag operands[3];
        arity = ordered_operands(formula, table[i], operands);
        for (int k = 0; k < arity; k++)
            tables[(size_t)k * count + i] = operands[k];
    }
    ValueId inputs[2];
    for (int k = 0; k < arity; k++)
        inputs[k] = build(lifter, tables + (size_t)k * count, shape, depth + 1);
    return lifter_node(lifter, graph_op_of(op), inputs, (size_t)arity, NULL);
}

ValueId constants_build(Lifter *lifter, const Tag *table, Shape shape) {
    return build(lifter, table, shape, 0);
}
