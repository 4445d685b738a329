#include "replay/recipe.h"

#include "expr/estimates.h"
#include "expr/zeros.h"
#include "lift/decompose.h"

enum { NO_STEP = -1 };

typedef struct {
    Recipe *recipe;
    Lifter *lifter;
    const Formula *formula;
    Tag first_fresh;
    RegionNodes nodes; // of which none is lifted
    int depth;
    const char *problem;
} Reader;

static int fail(Reader *reader, const char *problem) {
    reader->problem = reader->problem ? reader->problem : problem;
    return 0;
}

static int add_step(Reader *reader, Step step) {
    Recipe *recipe = reader->recipe;
    if (recipe->count == MAX_STEPS)
        return fail(reader, "its formula is too long");
    recipe->steps[recipe->count] = step;
    return recipe->count++;
}

static int combine(Reader *reader, ExprOp op, int left, int right) {
    return left == NO_STEP ? right
                           : add_step(reader, (Step){.kind = STEP_OPERATION,
                                                     .op = op,
                                                     .arity = 2,
                                                     .operands = {left, right}});
}

static bool is_constant(const Recipe *recipe, int number) {
    const Step *step = &recipe->steps[number];
    bool is_static = step->kind == STEP_CONSTANT || step->kind == STEP_OPERATION;
    for (int i = 0; i < step->arity; i++)
        is_static = is_static && is_constant(recipe, step->operands[i]);
    return is_static;
}

// The order in which tensors would have been made: those of earlier nests first, constants last.
static uint64_t age_of(const Recipe *recipe, int number) {
    const Step *step = &recipe->steps[number];
    return step->kind == STEP_ELEMENT
               ? step->tag
               : (uint64_t)(1 + is_constant(recipe, number)) << 32 | (uint32_t)number;
}

static int multiply(Reader *reader, ExprOp op, int left, int right) {
    bool swaps = !reader->problem && age_of(reader->recipe, left) > age_of(reader->recipe, right);
    return combine(reader, op, swaps ? right : left, swaps ? left : right);
}

static void mark_operands(Reader *reader, Tag root) {
    reader->nodes.flags[root - FIRST_NODE] = NODE_IS_ROOT;
    for (Tag tag = root; tag_is_node(tag) && !reader->problem; tag--) {
        if (!reader->nodes.flags[tag - FIRST_NODE])
            continue;
        ExprOp op = formula_op(reader->formula, tag);
        if (op_is_opaque(op) || op == EXPR_LOOKUP)
            fail(reader, "its formula is no arithmetic on floats");
        decompose_mark_operands(&reader->nodes, tag - FIRST_NODE);
    }
}

static int add_reducer(Reader *reader, Step step) {
    if (recipe_find_reducer(reader->recipe))
        return fail(reader, "a result has more than one long sum or window");
    return add_step(reader, step);
}

static int read_tag(Reader *reader, Tag tag);

// Adds the products to step `sum`, which may be NO_STEP.
static int read_products(Reader *reader, int sum, const Sums *sums) {
    Recipe *recipe = reader->recipe;
    const Product *products = sums->products;
    if (products_are_separate(reader->lifter->tensors, sums, 0)) {
        for (size_t i = sums_known(sums, 0); i-- > 0;) {
            int factor = read_tag(reader, products[i].x);
            sum = combine(reader, EXPR_ADD, sum,
                          multiply(reader, EXPR_MUL, factor, read_tag(reader, products[i].w)));
        }
        return sum;
    }
    for (size_t i = 0; i < sums_known(sums, 0); i++)
        if (tag_is_node(products[i].x) ||
            (formula_op(reader->formula, products[i].w) != EXPR_WORD &&
             products[i].w >= reader->first_fresh))
            return fail(reader, "it computes the factors of its sums as it goes");
    recipe->products = products;
    recipe->product_count = sums_known(sums, 0);
    recipe->total_products = sums->totals[0];
    return combine(reader, EXPR_ADD, sum, add_reducer(reader, (Step){.kind = STEP_PRODUCTS}));
}

// Reads the operands from `cursor` on that share a tensor.
static int read_window(Reader *reader, ExprOp kind, const TagLists *operands, uint32_t *cursor) {
    uint32_t begin = *cursor, end = operands->starts[1];
    Tag *window = scratch(reader->lifter, Tag, end - begin);
    size_t size =
        operands_take_window(reader->lifter->tensors, kind, operands->tags, cursor, end, window);
    if (*cursor == begin + 1)
        return read_tag(reader, window[0]);
    reader->recipe->window = window;
    reader->recipe->window_size = size;
    return add_reducer(reader, (Step){.kind = STEP_WINDOW, .tag = window[0], .op = kind});
}

// The parts are combined in the order of lift/chains.c, so that both ways give the same graph.
static int read_chain(Reader *reader, Tag end, ExprOp kind) {
    Decomposition parts = decompose(&reader->nodes, &(Keyed){.item = end - FIRST_NODE}, 1, false);
    if (parts.failures[0])
        return fail(reader, "a sum uses one of its parts twice");
    int result =
        read_products(reader, read_products(reader, NO_STEP, &parts.weighted), &parts.pairs);
    int constant = NO_STEP;
    Tag *constants = parts.constants.tags;
    operands_sort(reader->lifter, constants, parts.constants.starts[1]);
    for (uint32_t i = 0; i < parts.constants.starts[1] && !reader->problem; i++)
        if (i == 0 || kind == EXPR_ADD || constants[i] != constants[i - 1])
            constant = combine(reader, kind, constant, read_tag(reader, constants[i]));
    if (result != NO_STEP && constant != NO_STEP) {
        result = combine(reader, kind, result, constant);
        reader->recipe->steps[result].adds_bias = true;
        constant = NO_STEP;
    }
    operands_sort(reader->lifter, parts.operands.tags, parts.operands.starts[1]);
    for (uint32_t cursor = 0; cursor < parts.operands.starts[1] && !reader->problem;)
        result = combine(reader, kind, result, read_window(reader, kind, &parts.operands, &cursor));
    return result == NO_STEP     ? fail(reader, "a result is a constant")
           : constant == NO_STEP ? result
                                 : combine(reader, kind, result, constant);
}

static int read_operation(Reader *reader, Tag tag, ExprOp op) {
    Tag operands[3];
    Step step = {.kind = STEP_OPERATION,
                 .op = op,
                 .estimate_failures = estimate_failures(reader->formula, tag),
                 .arity = formula_operands(reader->formula, tag, operands)};
    if (op == EXPR_SELECT && !tag_is_node(operands[0]))
        return fail(reader, "it chooses by a test of an earlier call");
    if (zeros_are_told_apart(reader->formula, tag))
        return fail(reader, "it tells a negative zero from a positive one");
    for (int i = 0; i < step.arity; i++)
        step.operands[i] = read_tag(reader, operands[i]);
    return op == EXPR_MUL || op == EXPR_EQUAL
               ? multiply(reader, op, step.operands[0], step.operands[1])
               : add_step(reader, step);
}

static int read_tag(Reader *reader, Tag tag) {
    Recipe *recipe = reader->recipe;
    for (int i = 0; i < recipe->count; i++)
        if (recipe->steps[i].tag == tag && recipe->steps[i].kind != STEP_WINDOW &&
            (tag != TAG_ZERO || recipe->steps[i].kind == STEP_CONSTANT))
            return i;
    if (reader->problem || ++reader->depth > MAX_STEPS)
        return fail(reader, "its formula is too long");
    ExprOp op = formula_op(reader->formula, tag);
    int step =
        op == EXPR_WORD || (!tag_is_dynamic(tag) && tag < reader->first_fresh)
            ? add_step(reader, (Step){.kind = tag_is_dynamic(tag) ? STEP_ELEMENT : STEP_CONSTANT,
                                      .tag = tag})
        : tag_is_node(tag) && chain_kind(op) ? read_chain(reader, tag, chain_kind(op))
                                             : read_operation(reader, tag, op);
    reader->depth--;
    if (recipe->steps[step].kind == STEP_OPERATION || recipe->steps[step].kind == STEP_PRODUCTS)
        recipe->steps[step].tag = tag;
    return step;
}

const char *recipe_read(Recipe *recipe, Lifter *lifter, Tag sample, Tag first_fresh) {
    *recipe = (Recipe){0};
    size_t count = lifter->formula->nodes.count;
    Reader reader = {recipe, lifter, lifter->formula, first_fresh,
                     .nodes = {lifter, count, .flags = scratch(lifter, uint8_t, count)}};
    mark_operands(&reader, sample);
    recipe->result = reader.problem ? 0 : read_tag(&reader, sample);
    return reader.problem;
}

const Step *recipe_find(const Recipe *recipe, StepKind kind) {
    for (int i = 0; i < recipe->count; i++)
        if (recipe->steps[i].kind == kind)
            return &recipe->steps[i];
    return NULL;
}

const Step *recipe_find_reducer(const Recipe *recipe) {
    const Step *products = recipe_find(recipe, STEP_PRODUCTS);
    return products ? products : recipe_find(recipe, STEP_WINDOW);
}
