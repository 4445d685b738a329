// Sums are taken apart as in lift/chains.c, so that both ways of lifting give the same graph.
#include "replay/recipe.h"

#include "expr/algebra.h"
#include "expr/estimates.h"
#include "expr/zeros.h"
#include "lift/ops.h"
#include "lift/region_nodes.h"

enum { MAX_PARTS = 8, NO_STEP = -1 };
enum { IS_REACHED = 1, IS_OPERAND = 2 };

typedef struct {
    Recipe *recipe;
    Lifter *lifter;
    const Formula *formula;
    Tag first_fresh;
    uint8_t *flags; // by node
    int depth;
    const char *problem;
} Reader;

// The pieces of one sum, maximum or minimum.
typedef struct {
    ExprOp kind;
    Product *products;
    Tag *leaves;
    size_t product_count, leaf_count;
    uint32_t total;
} Chain;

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
    const Formula *formula = reader->formula;
    reader->flags[root - FIRST_NODE] = IS_REACHED;
    for (Tag tag = root; tag_is_node(tag); tag--) {
        if (!reader->flags[tag - FIRST_NODE])
            continue;
        ExprOp op = formula_op(formula, tag);
        Expr node = formula_expr(formula, tag);
        Tag fields[] = {node.a, node.b, node.c};
        if (op_is_opaque(op) || op == EXPR_LOOKUP)
            fail(reader, "its formula is no arithmetic on floats");
        for (int i = op_is_tally(op) ? 2 : 0; i < 3 && !reader->problem; i++)
            if (tag_is_node(fields[i]))
                reader->flags[fields[i] - FIRST_NODE] |=
                    continues_chain(formula, op, i, fields[i]) ? IS_REACHED : IS_OPERAND;
    }
}

static void walk_chain(Reader *reader, Tag end, Chain *chain) {
    const Formula *formula = reader->formula;
    size_t room = 0;
    for (Tag tag = FIRST_NODE; tag <= end; tag++)
        room += reader->flags[tag - FIRST_NODE] != 0;
    Tag *stack = scratch(reader->lifter, Tag, room + 2);
    chain->products = scratch(reader->lifter, Product, room);
    chain->leaves = scratch(reader->lifter, Tag, 2 * room);
    size_t depth = 0;
    for (stack[depth++] = end; depth > 0; room--) {
        if (room == 0) {
            fail(reader, "a sum uses one of its parts twice");
            return;
        }
        Tag link = stack[--depth];
        ExprOp op = formula_op(formula, link);
        Expr node = formula_expr(formula, link);
        if (op_is_product(op))
            chain->products[chain->product_count++] = (Product){node.a, node.b};
        chain->total += op_is_tally(op) ? node.a : op_is_product(op);
        bool has_rest = op_is_product(op) || op_is_tally(op);
        Tag fields[] = {node.a, node.b, node.c};
        for (int i = has_rest ? 2 : 0; i < (has_rest ? 3 : 2); i++) {
            if (continues_chain(formula, op, i, fields[i]) &&
                !(reader->flags[fields[i] - FIRST_NODE] & IS_OPERAND))
                stack[depth++] = fields[i];
            else if (chain->kind == EXPR_ADD ? fields[i] != TAG_ZERO
                                             : !algebra_is_neutral(formula, chain->kind, fields[i]))
                chain->leaves[chain->leaf_count++] = fields[i];
        }
    }
}

static bool share_tensor(const Reader *reader, Tag a, Tag b) {
    const Tensors *tensors = reader->lifter->tensors;
    return tag_is_element(a) && tag_is_element(b) &&
           tensor_number(tensors, a) == tensor_number(tensors, b);
}

static bool are_separate(const Reader *reader, const Chain *chain) {
    if (chain->total > chain->product_count || chain->total > MAX_PARTS)
        return false;
    for (size_t i = 0; i < chain->product_count; i++)
        for (size_t k = 0; k < i; k++)
            if (share_tensor(reader, chain->products[i].x, chain->products[k].x))
                return false;
    return true;
}

static int add_only_step(Reader *reader, Step step) {
    if (recipe_find(reader->recipe, STEP_PRODUCTS) || recipe_find(reader->recipe, STEP_WINDOW))
        return fail(reader, "a result has more than one long sum or window");
    return add_step(reader, step);
}

static int read_products(Reader *reader, const Chain *chain) {
    Recipe *recipe = reader->recipe;
    for (size_t i = 0; i < chain->product_count; i++) {
        Product product = chain->products[i];
        if (tag_is_element(product.w) && product.w < product.x)
            product = (Product){product.w, product.x};
        if (tag_is_node(product.x) || tag_is_node(product.w) ||
            (!tag_is_dynamic(product.w) && formula_op(reader->formula, product.w) != EXPR_WORD &&
             product.w >= reader->first_fresh))
            return fail(reader, "it computes the factors of its sums as it goes");
        chain->products[i] = product;
    }
    recipe->products = chain->products;
    recipe->product_count = chain->product_count;
    recipe->total_products = chain->total;
    return add_only_step(reader, (Step){.kind = STEP_PRODUCTS});
}

static int read_window(Reader *reader, ExprOp kind, const Tag *elements, size_t count) {
    Recipe *recipe = reader->recipe;
    recipe->window = scratch(reader->lifter, Tag, count);
    recipe->window_size = 0;
    for (size_t i = 0; i < count; i++)
        if (kind == EXPR_ADD || i == 0 || elements[i] != elements[i - 1])
            recipe->window[recipe->window_size++] = elements[i];
    return add_only_step(reader, (Step){.kind = STEP_WINDOW, .tag = elements[0], .op = kind});
}

static int read_tag(Reader *reader, Tag tag);

static int by_tag(const void *a, const void *b) {
    return ORDER_OF(*(const Tag *)a, *(const Tag *)b);
}

static int read_chain(Reader *reader, Tag end, ExprOp kind) {
    Chain chain = {.kind = kind};
    walk_chain(reader, end, &chain);
    qsort(chain.leaves, chain.leaf_count, sizeof(Tag), by_tag);
    int result = NO_STEP;
    if (!are_separate(reader, &chain))
        result = read_products(reader, &chain);
    else
        for (size_t i = chain.product_count; i-- > 0;) {
            int factor = read_tag(reader, chain.products[i].x);
            result =
                combine(reader, kind, result,
                        multiply(reader, EXPR_MUL, factor, read_tag(reader, chain.products[i].w)));
        }
    int constant = NO_STEP;
    size_t begin = 0;
    for (; begin < chain.leaf_count && !tag_is_dynamic(chain.leaves[begin]) && !reader->problem;
         begin++)
        if (begin == 0 || kind == EXPR_ADD || chain.leaves[begin] != chain.leaves[begin - 1])
            constant = combine(reader, kind, constant, read_tag(reader, chain.leaves[begin]));
    if (result != NO_STEP && constant != NO_STEP) {
        result = combine(reader, kind, result, constant);
        reader->recipe->steps[result].adds_bias = true;
        constant = NO_STEP;
    }
    for (size_t stop; begin < chain.leaf_count && !reader->problem; begin = stop) {
        for (stop = begin + 1; stop < chain.leaf_count &&
                               share_tensor(reader, chain.leaves[begin], chain.leaves[stop]);)
            stop++;
        int part = stop - begin > 1 ? read_window(reader, kind, chain.leaves + begin, stop - begin)
                                    : read_tag(reader, chain.leaves[begin]);
        result = combine(reader, kind, result, part);
    }
    return result == NO_STEP     ? fail(reader, "a result is a constant")
           : constant == NO_STEP ? result
                                 : combine(reader, kind, result, constant);
}

static int read_operation(Reader *reader, Tag tag, ExprOp op) {
    Tag operands[3];
    Step step = {.kind = STEP_OPERATION,
                 .op = op,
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
    Reader reader = {.recipe = recipe,
                     .lifter = lifter,
                     .formula = lifter->formula,
                     .first_fresh = first_fresh,
                     .flags = scratch(lifter, uint8_t, lifter->formula->nodes.count)};
    // A loop's tail divides exactly, so one sample cannot tell which results may be NaNs.
    if (estimate_any_refined(lifter->formula))
        return "it refines estimates of reciprocals";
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
