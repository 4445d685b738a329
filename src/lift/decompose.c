#include "lift/decompose.h"

#include "expr/algebra.h"

// More products than this are a contraction even if each takes another tensor.
enum { MAX_SEPARATE_PRODUCTS = 8 };

enum { WEIGHTED, PAIRS, RUNS, CONSTANTS, OPERANDS, PART_KINDS };

static const size_t SIZES[PART_KINDS] = {sizeof(Product), sizeof(Product), sizeof(ProductRun),
                                         sizeof(Tag), sizeof(Tag)};

// The chains are walked twice. The first time there are no `items`, and the parts are only counted.
typedef struct {
    const RegionNodes *nodes;
    const Formula *formula;
    ExprOp kind;
    bool as_stored;
    Tag *stack;
    struct {
        void *items;
        uint32_t count, *starts;
    } parts[PART_KINDS];
    // Of the chain at hand.
    uint32_t total, digest;
    Tag failure;
} Walker;

void decompose_mark_operands(const RegionNodes *nodes, size_t index) {
    const Formula *formula = nodes->lifter->formula;
    ExprOp op = formula->node_ops.items[index] & NODE_OP_MASK;
    Tag fields[3];
    fields_of(formula, index, fields);
    for (int field = 0; field < 3; field++)
        if (tag_is_node(fields[field]))
            nodes->flags[fields[field] - FIRST_NODE] |=
                continues_chain(formula, op, field, fields[field])
                    ? NODE_IS_LINK
                    : NODE_IS_NEEDED | NODE_IS_OPERAND;
}

static inline void add_part(Walker *walker, int kind, const void *part) {
    if (walker->parts[kind].items)
        memcpy((char *)walker->parts[kind].items + walker->parts[kind].count * SIZES[kind], part,
               SIZES[kind]);
    walker->parts[kind].count++;
}

static Expr link_of(const Walker *walker, Tag node) {
    return walker->as_stored ? walker->nodes->as_stored[node - FIRST_NODE]
                             : formula_expr(walker->formula, node);
}

static Tag part_for(Walker *walker, Tag tag) {
    if (!walker->nodes->states)
        return tag;
    tag = lifted_tag(walker->nodes, tag);
    walker->failure = is_unlifted(tag) ? unlifted(UNLIFTED_OPERAND) : walker->failure;
    return tag;
}

static void add_constant(Walker *walker, Tag constant) {
    if (walker->kind == EXPR_ADD ? constant != TAG_ZERO
                                 : !algebra_is_neutral(walker->formula, walker->kind, constant))
        add_part(walker, CONSTANTS, &constant);
}

// The older tensor goes first. Two parts of one tensor are as a rule different columns of it.
static Product in_order(const Lifter *lifter, Product pair) {
    pair = (Product){tensors_resolve(lifter->tensors, pair.x),
                     tensors_resolve(lifter->tensors, pair.w)};
    int order = 0;
    if (tensors_share(lifter->tensors, pair.x, pair.w)) {
        const Tensor *tensor = tensor_of(lifter->tensors, pair.x);
        const Shape *shape = &graph_value(lifter->graph, tensor->value)->shape;
        int64_t width = shape->rank > 0 ? shape->dims[shape->rank - 1] : 1;
        order = ORDER_OF((pair.x - tensor->first) % width, (pair.w - tensor->first) % width);
    }
    return order < 0 || (order == 0 && pair.x < pair.w) ? pair : (Product){pair.w, pair.x};
}

static void add_product(Walker *walker, Expr term) {
    Product product = {part_for(walker, term.a), part_for(walker, term.b)};
    bool is_pair = tag_is_dynamic(product.w);
    if (is_pair && walker->parts[PAIRS].items && tag_is_element(product.x) &&
        tag_is_element(product.w))
        product = in_order(walker->nodes->lifter, product);
    add_part(walker, is_pair ? PAIRS : WEIGHTED, &product);
    walker->total += !is_pair;
}

// A run lies between the two products that it follows.
static void add_run(Walker *walker, Expr tally) {
    Expr last = formula_expr(walker->formula, tally.c);
    Expr first = formula_expr(walker->formula, last.c);
    int64_t steps = (int64_t)tally.a + 1;
    Product step = {(Tag)(((int64_t)last.a - first.a) / steps),
                    (Tag)(((int64_t)last.b - first.b) / steps)};
    add_part(walker, RUNS, &(ProductRun){{first.a + step.x, first.b + step.w}, step, tally.a});
}

// Horizontal additions leave lanes that use a link twice, so the walk has a bound. So has the count
// of products, which must not wrap around.
static void walk(Walker *walker, Tag end) {
    size_t depth = 0, budget = 2 * walker->nodes->count;
    for (walker->stack[depth++] = end; depth > 0;) {
        Tag link = walker->stack[--depth];
        ExprOp op = formula_op(walker->formula, link);
        Expr node = link_of(walker, link);
        if (budget-- == 0 || walker->total >= IN_RUN) {
            walker->failure = unlifted(UNLIFTED_REDUCTION);
            return;
        }
        if (op_is_product(op))
            add_product(walker, node);
        if (op == EXPR_RUN)
            add_run(walker, node);
        walker->total += op_is_tally(op) ? node.a : 0;
        walker->digest += op == EXPR_ELIDED ? node.b : 0;
        bool has_rest = op_is_product(op) || op_is_tally(op);
        Tag fields[] = {node.a, node.b, node.c};
        for (int field = has_rest ? 2 : 0; field < (has_rest ? 3 : 2); field++) {
            Tag operand = fields[field];
            if (continues_chain(walker->formula, op, field, operand) &&
                !(walker->nodes->flags[operand - FIRST_NODE] & NODE_IS_OPERAND))
                walker->stack[depth++] = operand;
            else if (tag_is_dynamic(part_for(walker, operand)))
                add_part(walker, OPERANDS, &operand);
            else
                add_constant(walker, operand);
        }
    }
}

// In a pool that starts from a constant, the first step looks like an activation: max(c, x0). It is
// taken apart too if the pool's other operands are of the same tensor.
static void resolve_operands(Walker *walker, Tag *operands, uint32_t count) {
    ExprOp clamp = walker->kind == EXPR_MAX   ? EXPR_AT_LEAST
                   : walker->kind == EXPR_MIN ? EXPR_AT_MOST
                                              : EXPR_OP_COUNT;
    Tag plain = TAG_ZERO;
    for (uint32_t i = 0; i < count; i++)
        if (formula_op(walker->formula, operands[i]) != clamp)
            plain = part_for(walker, operands[i]);
    for (uint32_t i = 0; i < count; i++) {
        if (plain && formula_op(walker->formula, operands[i]) == clamp) {
            Expr step = link_of(walker, operands[i]);
            step = tag_is_dynamic(step.a) ? step : (Expr){step.b, step.a, 0};
            if (!tag_is_dynamic(step.b) &&
                tensors_share(walker->nodes->lifter->tensors, part_for(walker, step.a), plain)) {
                add_constant(walker, step.b);
                operands[i] = step.a;
            }
        }
        operands[i] = part_for(walker, operands[i]);
    }
}

// Lists or counts the parts of chain number `chain`, unless it has failed.
static void take_apart(Walker *walker, size_t chain, Tag end) {
    walker->total = walker->digest = 0;
    if (!walker->failure)
        walk(walker, end);
    uint32_t first = walker->parts[OPERANDS].starts[chain];
    if (!walker->failure && walker->parts[OPERANDS].items)
        resolve_operands(walker, (Tag *)walker->parts[OPERANDS].items + first,
                         walker->parts[OPERANDS].count - first);
    for (int kind = 0; kind < PART_KINDS; kind++) {
        uint32_t *starts = walker->parts[kind].starts + chain;
        starts[1] = walker->parts[kind].count =
            walker->failure ? starts[0] : walker->parts[kind].count;
    }
}

Decomposition decompose(const RegionNodes *nodes, const Keyed *ends, size_t count, bool as_stored) {
    Lifter *lifter = nodes->lifter;
    ExprOp chain = chain_kind(formula_op(lifter->formula, FIRST_NODE + ends[0].item));
    Walker walker = {nodes, lifter->formula, chain, as_stored,
                     .stack = scratch(lifter, Tag, nodes->count + 2)};
    uint32_t *totals = scratch(lifter, uint32_t, count),
             *digests = scratch(lifter, uint32_t, count);
    uint32_t *pair_totals = scratch(lifter, uint32_t, count);
    Tag *failures = scratch(lifter, Tag, count);
    for (int is_listing = 0; is_listing < 2; is_listing++) {
        // Each operand of a pool may still give up a constant.
        walker.parts[CONSTANTS].count += walker.kind == EXPR_ADD ? 0 : walker.parts[OPERANDS].count;
        for (int kind = 0; kind < PART_KINDS; kind++) {
            if (is_listing)
                walker.parts[kind].items =
                    arena_allocate(&lifter->arena, walker.parts[kind].count, SIZES[kind]);
            else
                walker.parts[kind].starts = scratch(lifter, uint32_t, count + 1);
            walker.parts[kind].count = 0;
        }
        for (size_t i = 0; i < count; i++) {
            walker.failure = failures[i];
            take_apart(&walker, i, FIRST_NODE + ends[i].item);
            failures[i] = walker.failure;
            totals[i] = failures[i] ? 0 : walker.total;
            digests[i] = walker.digest;
            pair_totals[i] = walker.parts[PAIRS].count - walker.parts[PAIRS].starts[i];
        }
    }
#define LISTS(kind) walker.parts[kind].starts, walker.parts[kind].items
    return (Decomposition){{count, LISTS(WEIGHTED), totals, .elided = digests},
                           {count, LISTS(PAIRS), .totals = pair_totals},
                           {LISTS(RUNS)},
                           {LISTS(CONSTANTS)},
                           {LISTS(OPERANDS)},
                           failures};
}

// An element may come twice, where a constant is split in two for precision.
bool products_are_separate(const Tensors *tensors, const Sums *sums, size_t sum) {
    const Product *products = sums->products + sums->starts[sum];
    uint32_t count = sums->totals[sum];
    bool are_separate = count == sums_known(sums, sum) && count <= MAX_SEPARATE_PRODUCTS;
    for (uint32_t i = 0; are_separate && i < count; i++)
        for (uint32_t k = 0; k < i; k++)
            are_separate &= products[i].x == products[k].x ||
                            !tensors_share(tensors, products[i].x, products[k].x);
    return are_separate;
}

bool constant_is_stored_zero(const Formula *formula, Tag constant) {
    return formula_op(formula, constant) == EXPR_WORD && formula_bits(formula, constant) == 0;
}

void operands_sort(Lifter *lifter, Tag *operands, size_t count) {
    SCRATCH_SCOPE(&lifter->arena);
    Keyed few[FEW_KEYS], *order = count <= FEW_KEYS ? few : scratch(lifter, Keyed, count);
    for (size_t i = 0; i < count; i++)
        order[i] = (Keyed){operands[i], 0};
    sort_keyed(lifter, order, count);
    for (size_t i = 0; i < count; i++)
        operands[i] = (Tag)order[i].key;
}

uint32_t operands_take_window(const Tensors *tensors, ExprOp kind, const Tag *operands,
                              uint32_t *cursor, uint32_t end, Tag *window) {
    uint32_t count = 1;
    for (window[0] = operands[(*cursor)++];
         *cursor < end && tensors_share(tensors, window[0], operands[*cursor]); ++*cursor)
        if (kind == EXPR_ADD || operands[*cursor] != window[count - 1])
            window[count++] = operands[*cursor];
    return count;
}
