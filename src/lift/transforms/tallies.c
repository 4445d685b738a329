// Evaluates a linear formula, with the products that its sums have left out.
#include "expr/digest.h"
#include "lift/transforms/linear.h"
#include "support/vectorised.h"

bool linear_read_tally(LinearFormula *linear, Tag node, Tally *tally) {
    const Formula *formula = linear->lifter->formula;
    Expr last = formula_expr(formula, formula_expr(formula, node).c);
    Expr first = formula_expr(formula, last.c);
    Linear ends[] = {linear_of(linear, first.a), linear_of(linear, last.a)};
    uint32_t start =
        tag_is_dynamic(last.b) ? 0 : linear->row_starts[union_root(linear->row_parents, last.b)];
    if (start == 0 || ends[0].weight || ends[0].form != ends[1].form || !ends[0].channel ||
        !ends[1].channel)
        return false;
    *tally = (Tally){linear->rows + start - 1, (size_t)min_of(ends[0].channel, ends[1].channel),
                     (size_t)max_of(ends[0].channel, ends[1].channel) - 1, last.a};
    return true;
}

Tag linear_next_listed(LinearFormula *linear, const Tally *tally, Tag node) {
    const Formula *formula = linear->lifter->formula;
    while (op_is_product(formula_node_op(formula, node = formula_expr(formula, node).c))) {
        Expr product = formula_expr(formula, node);
        size_t channel = (size_t)linear_of(linear, product.a).channel - 1;
        if (channel >= tally->begin && channel < tally->end && tally->row[channel] == product.b)
            return node;
    }
    return TAG_ZERO;
}

// The combinations that are factors, sorted by form. At the edge of a map, two steps of a transform
// can have one form, and so each channel may have a few.
typedef struct {
    LinearFormula *linear;
    Keyed *factors;
    size_t factor_count;
    Map columns; // by form: the digests of its factors, by their rank and then by channel
} Factors;

enum { MOST_RANKS = 16 };

typedef struct {
    size_t ranks;
    uint32_t digests[];
} Column;

static void list_factors(Factors *factors) {
    LinearFormula *linear = factors->linear;
    const Formula *formula = linear->lifter->formula;
    for (int fills = 0; fills < 2; fills++) {
        factors->factors = scratch(linear->lifter, Keyed, factors->factor_count);
        factors->factor_count = 0;
        for (size_t i = 0; i < formula->nodes.count; i++) {
            const Linear *node = &linear->all[i];
            if (!(formula->node_ops.items[i] & NODE_IS_FACTOR) || !node->is_linear ||
                node->weight || !node->channel || node->offset != 0)
                continue;
            if (fills)
                factors->factors[factors->factor_count] = (Keyed){node->form, (uint32_t)i};
            factors->factor_count++;
        }
    }
    sort_keyed(linear->lifter, factors->factors, factors->factor_count);
}

// NULL if the form has no factors.
static Column *new_column(Factors *factors, uint64_t form) {
    LinearFormula *linear = factors->linear;
    size_t channels = linear->channel_count;
    size_t end =
        factors->factor_count ? keyed_search(factors->factors, factors->factor_count, form) + 1 : 0;
    size_t begin = end;
    while (begin > 0 && factors->factors[begin - 1].key == form)
        begin--;
    size_t ranks = (size_t)min_of((int64_t)(end - begin), end - begin > channels ? MOST_RANKS : 1);
    if (ranks == 0)
        return NULL;
    Column *column = arena_allocate(&linear->lifter->arena, 1,
                                    sizeof *column + ranks * channels * sizeof(uint32_t));
    for (size_t i = begin; i < end; i++) {
        uint32_t item = factors->factors[i].item;
        uint32_t digest = digest_of_factor(linear->lifter->formula, FIRST_NODE + item);
        uint32_t *digests = column->digests + linear->all[item].channel - 1;
        size_t rank = 0;
        while (rank + 1 < ranks && digests[rank * channels] && digests[rank * channels] != digest)
            rank++;
        digests[rank * channels] = digest;
        column->ranks = (size_t)max_of((int64_t)column->ranks, (int64_t)rank + 1);
    }
    for (size_t i = channels; i < column->ranks * channels; i++)
        column->digests[i] =
            column->digests[i] ? column->digests[i] : column->digests[i - channels];
    return column;
}

static const Column *column_of(Factors *factors, uint64_t form) {
    MapValue *entry = map_insert(&factors->columns, form);
    if (entry && !entry->pointer)
        entry->pointer = new_column(factors, form);
    return entry ? entry->pointer : NULL;
}

VECTORISED static uint32_t digest_of_row(DigestSeed seed, const uint32_t *factors,
                                         const Tally *tally) {
    uint32_t digest = 0;
    for (size_t i = tally->begin; i < tally->end; i++)
        digest += tally->row[i] ? factors[i] * DIGEST_OF_TAG(seed, tally->row[i]) : 0;
    return digest;
}

static bool has_digest(Factors *factors, Tag node, const Tally *tally) {
    LinearFormula *linear = factors->linear;
    Formula *formula = linear->lifter->formula;
    const Column *column = column_of(factors, linear_of(linear, tally->factor).form);
    for (size_t rank = 0; column && rank < column->ranks; rank++) {
        const uint32_t *digests = column->digests + rank * linear->channel_count;
        uint32_t digest = digest_of_row(formula->seed, digests, tally);
        for (Tag listed = node; (listed = linear_next_listed(linear, tally, listed));) {
            Expr product = formula_expr(formula, listed);
            digest -= digests[linear_of(linear, product.a).channel - 1] *
                      DIGEST_OF_TAG(formula->seed, product.b);
        }
        if (digest == formula_expr(formula, node).b)
            return true;
    }
    return false;
}

// By place in `rows`: the sum of the row's earlier weights, each times its channel's multiple.
static double *add_up_rows(const LinearFormula *linear) {
    double *sums = scratch(linear->lifter, double, linear->row_size);
    for (size_t i = 0; i + 1 < linear->row_size; i++)
        sums[i + 1] = (i + 1) % linear->channel_count == 0
                          ? 0
                          : sums[i] + formula_float(linear->lifter->formula, linear->rows[i]) *
                                          linear->multiples[i % linear->channel_count];
    return sums;
}

static bool evaluate_tally(Factors *factors, const double *row_sums, Tag node, Linear *own) {
    LinearFormula *linear = factors->linear;
    const Formula *formula = linear->lifter->formula;
    Linear rest = linear_of(linear, formula_expr(formula, node).c);
    Tally tally;
    if (!rest.is_linear || !linear_read_tally(linear, node, &tally) ||
        !has_digest(factors, node, &tally))
        return false;
    const double *sums = row_sums + (tally.row - linear->rows);
    double total = sums[tally.end] - sums[tally.begin];
    for (Tag listed = node; (listed = linear_next_listed(linear, &tally, listed));) {
        Expr product = formula_expr(formula, listed);
        total -= formula_float(formula, product.b) *
                 linear->multiples[linear_of(linear, product.a).channel - 1];
    }
    Linear factor = linear_of(linear, tally.factor);
    for (int field = 0; field < FIELDS; field++)
        own->values[field] = rest.values[field] +
                             total * factor.values[field] / linear->multiples[factor.channel - 1];
    return true;
}

void linear_evaluate(LinearFormula *linear) {
    const Formula *formula = linear->lifter->formula;
    SCRATCH_SCOPE(&linear->lifter->arena);
    Factors factors = {.linear = linear};
    list_factors(&factors);
    const double *row_sums = add_up_rows(linear);
    for (size_t i = 0; i < formula->nodes.count; i++) {
        Linear *own = &linear->all[i];
        LinearStep step;
        if (!own->is_linear)
            continue;
        if (!linear_step(formula, FIRST_NODE + (Tag)i, &step)) {
            own->is_linear = evaluate_tally(&factors, row_sums, FIRST_NODE + (Tag)i, own);
            continue;
        }
        Linear a = linear_of(linear, step.a), b = linear_of(linear, step.b);
        own->is_linear = a.is_linear && b.is_linear;
        for (int field = 0; field < FIELDS; field++)
            own->values[field] = step.factor * a.values[field] + b.values[field];
    }
    map_free(&factors.columns);
}
