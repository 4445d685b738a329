#include "lift/welford.h"

#include <float.h>
#include <math.h>

#include "lift/decompose.h"

// A mean of fewer may be an interpolation, and reads well enough as it is.
enum { LEAST_COUNT = 4 };

// A step takes the means `from` of n elements and `to` of m, and gives
//     mean = from + (to - from) * m / (n + m).
// The sum of squares then gains (to - from)^2 * n * m / (n + m).
typedef struct {
    // Of a mean. Any other node is the mean of itself alone.
    uint32_t count;
    Tag difference; // to - from
    // The sum of a hash of each step that has gone into a mean, or into a sum of squares.
    uint64_t steps;
    // Of a multiple of a step's difference, or of its square.
    Tag step;
    float factor;
    uint8_t power;
    bool is_squares; // a sum of whole gains
    bool is_needed, is_wanted;
    uint32_t round; // from which on it can be lifted
} Note;

struct Welford {
    RegionNodes *nodes;
    const Formula *formula;
    Note *notes;
    Map *means;    // by their steps
    Keyed *wanted; // by round, and then by count
    size_t wanted_count, done;
};

static Note note_of(const Welford *welford, Tag tag) {
    return tag_is_node(tag) ? welford->notes[tag - FIRST_NODE] : (Note){0};
}

static uint32_t count_of(const Welford *welford, Tag mean) {
    if (!tag_is_dynamic(mean))
        return formula_float(welford->formula, mean) == 0 ? 0 : UINT32_MAX / 2;
    return (uint32_t)max_of(note_of(welford, mean).count, 1);
}

static bool is_near(double number, double expected) {
    return fabs(number - expected) <= 4 * FLT_EPSILON * expected;
}

// A node as a * b + rest, where a division by a constant has been made a factor.
typedef struct {
    Tag a, b, rest;
    double factor;
} Term;

static Term read_product(const Formula *formula, ExprOp op, Expr parts) {
    Term term = {parts.a, parts.b, op_is_product(op) ? parts.c : TAG_ZERO, 1};
    if (op != EXPR_DIV && !tag_is_dynamic(term.a))
        term = (Term){term.b, term.a, term.rest, 1};
    if (tag_is_dynamic(term.b))
        return op == EXPR_DIV ? (Term){0} : term;
    double number = formula_float(formula, term.b);
    return (Term){term.a, TAG_ZERO, term.rest, op == EXPR_DIV ? 1 / number : number};
}

static bool multiplies(ExprOp op) {
    return op == EXPR_MUL || op == EXPR_DIV || op_is_product(op);
}

static bool note_mean(Welford *welford, Tag node, Term term) {
    const Formula *formula = welford->formula;
    if (term.b != TAG_ZERO || formula_node_op(formula, term.a) != EXPR_SUB)
        return false;
    Expr ends = formula_expr(formula, term.a);
    uint64_t from = count_of(welford, ends.b), to = count_of(welford, ends.a);
    if ((ends.b != term.rest && (from != 0 || term.rest != TAG_ZERO)) || to == 0 ||
        from + to >= UINT32_MAX / 2 || !is_near(term.factor, (double)to / (double)(from + to)))
        return false;
    // The first step gains nothing, so its gain may be left out.
    uint64_t steps = from == 0 ? 0 : hash_mix(term.a, formula->seed.first);
    for (int i = 0; i < 2; i++) {
        Note part = note_of(welford, i ? ends.a : ends.b);
        steps += part.count ? part.steps : 0;
    }
    welford->notes[node - FIRST_NODE] =
        (Note){.count = (uint32_t)(from + to), .difference = term.a, .steps = steps};
    return true;
}

static void find_means(Welford *welford, Tag node) {
    const Formula *formula = welford->formula;
    ExprOp op = formula_node_op(formula, node);
    Expr parts = formula_expr(formula, node);
    if (op_is_product(op))
        (void)note_mean(welford, node, read_product(formula, op, parts));
    for (int side = 0; op == EXPR_ADD && side < 2; side++) {
        Tag scaled = side ? parts.a : parts.b;
        ExprOp inner = formula_node_op(formula, scaled);
        if (inner != EXPR_MUL && inner != EXPR_DIV)
            continue;
        Term term = read_product(formula, inner, formula_expr(formula, scaled));
        term.rest = side ? parts.b : parts.a;
        if (note_mean(welford, node, term))
            return;
    }
}

// The counts of the two means that a step joins.
static void counts_of_step(const Welford *welford, Tag difference, double *from, double *to) {
    Expr ends = formula_expr(welford->formula, difference);
    *from = count_of(welford, ends.b);
    *to = count_of(welford, ends.a);
}

// Any difference may be a step's. `to - mean` is a share of that of the step that made the mean.
static Note multiple_of_difference(const Welford *welford, Tag node) {
    Expr ends = formula_expr(welford->formula, node);
    Tag step = note_of(welford, ends.b).difference;
    if (!step || formula_expr(welford->formula, step).a != ends.a)
        return (Note){.step = node, .factor = 1, .power = 1};
    double from, to;
    counts_of_step(welford, step, &from, &to);
    return (Note){.step = step, .factor = (float)(from / (from + to)), .power = 1};
}

static Note multiple_of_product(const Welford *welford, Term term) {
    Note a = note_of(welford, term.a), b = note_of(welford, term.b);
    if (!a.step || (term.b && a.step != b.step) || a.power + b.power > 2)
        return (Note){0};
    Note product = {.step = a.step,
                    .factor = (float)(a.factor * (term.b ? b.factor : term.factor)),
                    .power = (uint8_t)(a.power + b.power)};
    double from, to;
    counts_of_step(welford, a.step, &from, &to);
    product.is_squares = product.power == 2 && is_near(product.factor, from * to / (from + to));
    product.steps = from == 0 ? 0 : hash_mix(a.step, welford->formula->seed.first);
    return product;
}

static Note sum_of_gains(const Welford *welford, Note gain, Tag rest) {
    Note other = note_of(welford, rest);
    if (!gain.is_squares || (!other.is_squares && count_of(welford, rest) != 0))
        return (Note){0};
    return (Note){.steps = gain.steps + other.steps, .is_squares = true};
}

static Note find_squares(const Welford *welford, Tag node) {
    const Formula *formula = welford->formula;
    ExprOp op = formula_node_op(formula, node);
    Expr parts = formula_expr(formula, node);
    if (op == EXPR_SUB)
        return multiple_of_difference(welford, node);
    if (op == EXPR_ADD)
        return sum_of_gains(welford, note_of(welford, (Tag)max_of(parts.a, parts.b)),
                            (Tag)min_of(parts.a, parts.b));
    if (!multiplies(op))
        return (Note){0};
    Term term = read_product(formula, op, parts);
    Note product = multiple_of_product(welford, term);
    return op_is_product(op) ? sum_of_gains(welford, product, term.rest) : product;
}

// The mean itself, or that of a whole sum of squares. TAG_ZERO for any other node.
static Tag mean_of(const Welford *welford, Tag node) {
    Note note = note_of(welford, node);
    if (note.count >= LEAST_COUNT)
        return node;
    const MapValue *mean = note.is_squares ? map_find(welford->means, note.steps) : NULL;
    return mean ? (Tag)mean->number : TAG_ZERO;
}

// `elements` has room for the mean's count, and serves as the stack of parts too.
static void list_elements(const Welford *welford, Tag mean, Tag *elements) {
    size_t end = note_of(welford, mean).count, found = 0, top = end;
    for (elements[--top] = mean; top < end;) {
        Tag part = elements[top++];
        Tag difference = note_of(welford, part).difference;
        if (!difference) {
            elements[found++] = part;
            continue;
        }
        Expr ends = formula_expr(welford->formula, difference);
        elements[--top] = ends.a;
        if (tag_is_dynamic(ends.b))
            elements[--top] = ends.b;
    }
}

static void mark(Welford *welford, const Tag *tags, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (tag_is_node(tags[i]))
            welford->notes[tags[i] - FIRST_NODE].is_needed = true;
}

// False if there are none, or if a running mean is wanted after each element.
static bool find_wanted(Welford *welford, const LiveOut *live_out) {
    Lifter *lifter = welford->nodes->lifter;
    size_t count = welford->nodes->count, total = 0;
    FOR_EACH (const Result *, result, &live_out->results)
        mark(welford, result->tag, !result->is_leftover);
    for (size_t i = count; i-- > 0 && total <= count;) {
        Note *note = &welford->notes[i];
        if (!note->is_needed && !(welford->formula->node_ops.items[i] & NODE_IS_FACTOR))
            continue;
        Tag operands[3], mean = mean_of(welford, FIRST_NODE + (Tag)i);
        if (!mean) {
            mark(welford, operands,
                 (size_t)formula_operands(welford->formula, FIRST_NODE + (Tag)i, operands));
            continue;
        }
        SCRATCH_SCOPE(&lifter->arena);
        size_t size = note_of(welford, mean).count;
        Tag *elements = scratch(lifter, Tag, size);
        list_elements(welford, mean, elements);
        mark(welford, elements, size);
        note->is_wanted = true;
        welford->wanted_count++;
        total += size;
    }
    return welford->wanted_count > 0 && total <= count;
}

static void order_wanted(Welford *welford) {
    Lifter *lifter = welford->nodes->lifter;
    welford->wanted = scratch(lifter, Keyed, welford->wanted_count);
    for (size_t i = 0, found = 0; i < welford->nodes->count; i++) {
        Note *note = &welford->notes[i];
        Tag operands[3];
        // A sum of squares is lifted in the round of its mean, though its last gain comes from
        // that.
        Tag mean = note->is_wanted ? mean_of(welford, FIRST_NODE + (Tag)i) : FIRST_NODE + (Tag)i;
        Tag own = note->is_wanted ? note_of(welford, mean).difference : mean;
        for (int k = formula_operands(welford->formula, own, operands); k-- > 0;)
            note->round = (uint32_t)max_of(note->round, note_of(welford, operands[k]).round);
        if (!note->is_wanted)
            continue;
        uint64_t key = (uint64_t)note->round++ << 32 | note_of(welford, mean).count;
        welford->wanted[found++] = (Keyed){key, (uint32_t)i};
        // The map of means is about to go.
        note->step = mean;
    }
    sort_keyed(lifter, welford->wanted, welford->wanted_count);
}

static bool has_steps(const Formula *formula) {
    for (size_t i = 0; i < formula->nodes.count; i++) {
        Expr node = formula->nodes.items[i];
        if ((formula->node_ops.items[i] & NODE_OP_MASK) == EXPR_TERM &&
            formula_node_op(formula, node.a) == EXPR_SUB &&
            formula_node_op(formula, node.b) == EXPR_SUB &&
            formula_expr(formula, node.a).b != formula_expr(formula, node.b).b)
            return true;
    }
    return false;
}

Welford *welford_find(RegionNodes *nodes, const LiveOut *live_out) {
    Lifter *lifter = nodes->lifter;
    if (lifter->formula->has_other_types || !has_steps(lifter->formula))
        return NULL;
    Map means = {0};
    Welford *welford = scratch(lifter, Welford, 1);
    *welford =
        (Welford){nodes, lifter->formula, scratch(lifter, Note, nodes->count), .means = &means};
    bool ok = true;
    for (Tag node = FIRST_NODE; ok && node - FIRST_NODE < nodes->count; node++) {
        Note *note = &welford->notes[node - FIRST_NODE];
        find_means(welford, node);
        if (note->count == 0)
            *note = find_squares(welford, node);
        MapValue *entry =
            note->count >= LEAST_COUNT ? map_insert(&means, note->steps) : &(MapValue){0};
        if ((ok = entry))
            entry->number = node;
    }
    bool is_wanted = ok && find_wanted(welford, live_out);
    if (is_wanted)
        order_wanted(welford);
    map_free(&means);
    welford->means = NULL;
    lifter_require(lifter, ok);
    return is_wanted ? welford : NULL;
}

static size_t end_of_round(const Welford *welford) {
    size_t end = welford->done;
    while (end < welford->wanted_count &&
           welford->wanted[end].key >> 32 == welford->wanted[welford->done].key >> 32)
        end++;
    return end;
}

bool welford_begin_round(Welford *welford) {
    RegionNodes *nodes = welford->nodes;
    bool is_over = welford->done == welford->wanted_count;
    uint64_t round = is_over ? UINT32_MAX : welford->wanted[welford->done].key >> 32;
    // A factor of a later layer must wait for the results that it comes from.
    for (size_t i = 0; i < nodes->count; i++) {
        if (!(welford->formula->node_ops.items[i] & NODE_IS_FACTOR))
            continue;
        nodes->flags[i] &= ~NODE_IS_NEEDED;
        nodes->flags[i] |= welford->notes[i].round <= round ? NODE_IS_NEEDED : 0;
    }
    for (size_t i = welford->done, end = end_of_round(welford); i < end; i++) {
        SCRATCH_SCOPE(&nodes->lifter->arena);
        size_t size = (uint32_t)welford->wanted[i].key;
        Tag *elements = scratch(nodes->lifter, Tag, size);
        list_elements(welford, welford->notes[welford->wanted[i].item].step, elements);
        for (size_t k = 0; k < size; k++)
            if (tag_is_node(elements[k]))
                nodes->flags[elements[k] - FIRST_NODE] |= NODE_IS_NEEDED | NODE_IS_OPERAND;
    }
    return !is_over;
}

// Gives the sum of each row of the table, if all its elements are of one tensor.
static Tag *add_up_rows(Lifter *lifter, const Tag *table, size_t rows, size_t size) {
    uint32_t *starts = scratch(lifter, uint32_t, rows + 1);
    Tag *sorted = scratch_copy(lifter, Tag, table, rows * size), *sums = scratch(lifter, Tag, rows);
    for (size_t i = 0; i < rows * size; i++)
        if (!tag_is_element(table[i]) || !tensors_share(lifter->tensors, table[0], table[i]))
            return NULL;
    for (size_t i = 0; i < rows; i++) {
        operands_sort(lifter, sorted + i * size, size);
        starts[i + 1] = (uint32_t)((i + 1) * size);
    }
    reduction_lift(lifter, OP_ADD, &(Windows){.count = rows, .starts = starts, .elements = sorted},
                   sums);
    return sums;
}

// The results are of means of one count. Those that fail here are lifted step by step.
static void lift_alike(Welford *welford, Group results) {
    RegionNodes *nodes = welford->nodes;
    Lifter *lifter = nodes->lifter;
    size_t size = (uint32_t)results.items[0].key, rows = 0;
    Keyed *by_mean = scratch(lifter, Keyed, results.count);
    for (size_t i = 0; i < results.count; i++)
        by_mean[i] = (Keyed){welford->notes[results.items[i].item].step, results.items[i].item};
    Tag *table = scratch(lifter, Tag, keyed_count_groups(lifter, by_mean, results.count) * size);
    FOR_EACH_GROUP (lifter, group, by_mean, results.count)
        list_elements(welford, (Tag)group.items[0].key, table + rows++ * size);
    for (size_t i = 0; i < rows * size; i++)
        table[i] = lifted_tag(nodes, table[i]);
    Tag *means = add_up_rows(lifter, table, rows, size);
    if (!means)
        return;
    Tag *repeated = scratch(lifter, Tag, rows * size);
    for (size_t i = 0; i < rows; i++)
        repeated[i] = formula_float_literal(lifter->formula, (float)size);
    elementwise_binary(lifter, OP_DIV, means, repeated, rows);
    for (size_t i = 0; i < rows * size; i++)
        repeated[i] = means[i / size];
    elementwise_binary(lifter, OP_SUB, table, repeated, rows * size);
    memcpy(repeated, table, rows * size * sizeof *table);
    const Tag *squares = add_up_rows(
        lifter, elementwise_binary(lifter, OP_MUL, table, repeated, rows * size), rows, size);
    size_t row = 0;
    FOR_EACH_GROUP (lifter, group, by_mean, results.count) {
        for (const Keyed *result = group.items; squares && result < group.items + group.count;
             result++) {
            nodes->states[result->item] =
                (welford->notes[result->item].count ? means : squares)[row];
            nodes->flags[result->item] |= NODE_IS_OPERAND;
        }
        row++;
    }
}

void welford_end_round(Welford *welford) {
    Lifter *lifter = welford->nodes->lifter;
    SCRATCH_SCOPE(&lifter->arena);
    size_t end = end_of_round(welford);
    lifter->type = TYPE_FLOAT32;
    FOR_EACH_GROUP (lifter, group, welford->wanted + welford->done, end - welford->done)
        lift_alike(welford, group);
    welford->done = end;
}

void welford_drop_steps(const Welford *welford) {
    RegionNodes *nodes = welford->nodes;
    for (size_t i = 0; i < nodes->count; i++) {
        if ((welford->notes[i].count || welford->notes[i].is_squares) &&
            !tag_is_dynamic(nodes->states[i])) {
            nodes->states[i] = unlifted(UNLIFTED_UNFINISHED);
            nodes->flags[i] |= NODE_IS_OPERAND;
        }
    }
}
