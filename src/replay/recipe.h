// The formula of one result of a nest, as steps that can be done for all of its results at once.
#pragma once

#include "lift/sums.h"

enum { MAX_STEPS = 64 }; // a longer formula is left to the interpreter

typedef enum {
    STEP_ELEMENT,
    STEP_CONSTANT,
    STEP_PRODUCTS, // a recipe has at most one of this and the next
    STEP_WINDOW,
    STEP_OPERATION,
} StepKind;

typedef struct {
    StepKind kind;
    Tag tag; // in the sample
    ExprOp op;
    int arity, operands[3];
    unsigned estimate_failures; // see expr/estimates.h
    bool adds_bias;             // its second operand, right after the products
} Step;

// Operands come before their uses. The lists are the lifter's scratch memory.
typedef struct {
    Step steps[MAX_STEPS];
    int count, result;
    const Product *products; // those that are known
    size_t product_count;
    uint32_t total_products;
    Tag *window; // sorted
    size_t window_size;
} Recipe;

// Arithmetic on constants from `first_fresh` on was done by the nest, and so becomes steps too.
// Returns NULL, or why the formula is none that we can extend.
const char *recipe_read(Recipe *recipe, Lifter *lifter, Tag sample, Tag first_fresh);
// The step of that kind, or NULL.
const Step *recipe_find(const Recipe *recipe, StepKind kind);
// The step with products or a window, or NULL.
const Step *recipe_find_reducer(const Recipe *recipe);
