#include "replay/extend.h"

#include "lift/ops.h"
#include "replay/assemble.h"
#include "replay/layer_fit.h"
#include "replay/result_check.h"
#include "replay/window_fit.h"

static const char OTHER_OPERANDS[] = "its results do not all have operands like the sample's";

// The operands of a recipe, told apart by their tensors and by where constants lie.
typedef struct {
    Lifter *lifter;
    Extension *job;
    const Recipe *recipe;
    size_t count;
    int reducer; // the step with products or a window, or -1
    int main;    // the step that gets all elements that no other does
    Tag weight;  // one of the products'
    Hashing hashing;
    LayerFit fit;          // of the products
    size_t filters_before; // the sample's
    Tag *tables[MAX_STEPS];
} Extender;

static bool fail(const Extender *extender, const char *problem) {
    extender->job->problem = problem;
    return false;
}

static Ordinals tensor_range(const Lifter *lifter, Tag element) {
    const Tensor *tensor = tensor_of(lifter->tensors, element);
    uint64_t begin = ordinal_of(lifter->formula, tensor->first);
    return (Ordinals){begin, begin + tensor->size};
}

// Whether the constant is the same for all results, as the 0.25 of an average is and a bias is not.
static bool is_scalar(const Extender *extender, Tag constant) {
    const Formula *formula = extender->lifter->formula;
    const MapValue *noted = map_find(replay_scalars(extender->job->replay), constant);
    return (noted && noted->number) ||
           (formula_op(formula, constant) == EXPR_WORD && formula_address(formula, constant) == 0);
}

// Keys for the main operand: all elements but those of the other operands' tensors. False if two
// operands have the same tensor, or one is not of float32.
static bool key_main(const Extender *extender, Keying *keying) {
    const Recipe *recipe = extender->recipe;
    const Lifter *lifter = extender->lifter;
    *keying = (Keying){.range = ALL_ELEMENTS};
    for (int i = 0; i <= recipe->count; i++) {
        Tag tag = i == recipe->count ? extender->weight
                  : recipe->steps[i].kind == STEP_ELEMENT && i != extender->main
                      ? recipe->steps[i].tag
                      : TAG_ZERO;
        if (!tag_is_dynamic(tag))
            continue;
        if (keying->other_count == MAX_RANGES || type_of_element(lifter, tag) != TYPE_FLOAT32 ||
            key_of(keying, lifter->formula, tag) == 0)
            return false;
        keying->others[keying->other_count++] = tensor_range(lifter, tag);
    }
    for (size_t i = 0; i < recipe->product_count; i++)
        if (key_of(keying, lifter->formula, recipe->products[i].x) == 0)
            return false;
    Tag example =
        recipe->product_count > 0 ? recipe->products[0].x : recipe->steps[extender->main].tag;
    return key_of(keying, lifter->formula, example) != 0 &&
           type_of_element(lifter, example) == TYPE_FLOAT32;
}

static void leave_out(Ordinals *range, uint64_t kept, uint64_t other) {
    if (other > kept && other < range->end)
        range->end = other;
    if (other < kept && other >= range->begin)
        range->begin = other + 1;
}

// Other results may get the sample's scalars, or zero, from another place.
static bool is_spare_scalar(const Extender *extender, Tag scalar) {
    const Formula *formula = extender->lifter->formula;
    bool is_spare = formula_bits(formula, scalar) == 0;
    for (int i = 0; i < extender->recipe->count; i++) {
        const Step *step = &extender->recipe->steps[i];
        is_spare |= step->kind == STEP_CONSTANT && is_scalar(extender, step->tag) &&
                    formula_bits(formula, step->tag) == formula_bits(formula, scalar);
    }
    return is_spare;
}

// Where the array of a constant may lie: between the sample's constants before and after it. That
// takes in the end of the array before, which does no harm, since its keys are lower.
static Ordinals range_around(const Extender *extender, Tag constant) {
    const Formula *formula = extender->lifter->formula;
    uint64_t ordinal = ordinal_of(formula, constant);
    Ordinals range = {ordinal - (uint64_t)min_of((int64_t)ordinal, MOST_KEYS / 2),
                      ordinal + MOST_KEYS / 2};
    if (formula_address(formula, constant) == 0)
        range = (Ordinals){ordinal - constant + TAG_BLOCK, ordinal - constant + MOST_KEYS};
    for (int i = 0; i < extender->recipe->count; i++) {
        const Step *step = &extender->recipe->steps[i];
        if (step->kind != STEP_CONSTANT)
            continue;
        uint64_t other = ordinal_of(formula, step->tag);
        leave_out(&range, ordinal, other);
        // The array after has an entry for each filter before the sample's, too.
        if (other > ordinal + extender->filters_before && !is_scalar(extender, step->tag))
            leave_out(&range, ordinal, other - extender->filters_before);
    }
    const Map *scalars = replay_scalars(extender->job->replay);
    for (size_t i = 0; i < scalars->capacity; i++) {
        Tag scalar = (Tag)scalars->entries[i].key;
        // A part of an array of equal biases, left in a register, looks like a scalar too.
        if (scalars->entries[i].value.number && is_spare_scalar(extender, scalar) &&
            formula_bits(formula, scalar) != formula_bits(formula, constant))
            leave_out(&range, ordinal, ordinal_of(formula, scalar));
    }
    Ordinals weights = extender->hashing.weights;
    if (weights.begin > ordinal && weights.begin < range.end)
        range.end = weights.begin;
    return range;
}

static bool run_passes(const Extender *extender, Pass *passes, size_t count) {
    bool ok = replay_passes(extender->job->replay, &extender->job->output->words, passes, count);
    for (size_t i = 0; ok && i < count; i++)
        ok = keys_decode(&passes[i].keying, passes[i].keys, extender->count);
    return ok || fail(extender, OTHER_OPERANDS);
}

static uint32_t *allocate_table(const Extender *extender) {
    uint32_t *table = malloc(extender->count * sizeof *table);
    lifter_require(extender->lifter, table);
    return table;
}

// They are kept for the next try with a fuller sample.
static bool measure_extents(const Extender *extender, Keying keying) {
    Extents *extents = &extender->job->output->extents;
    if (extents->lows)
        return extents->ranks || !extender->weight ||
               fail(extender, "its formula changes as it goes");
    Pass passes[3] = {{keying, .keys = extents->highs = allocate_table(extender)},
                      {keying, .keys = extents->lows = allocate_table(extender)}};
    passes[1].keying.kind = KEY_BY_REVERSE_RANK;
    if (!extender->weight)
        return run_passes(extender, passes, 2);
    bool is_computed = tag_is_dynamic(extender->weight);
    extents->weights = is_computed ? tensor_range(extender->lifter, extender->weight)
                                   : range_around(extender, extender->weight);
    passes[2] =
        (Pass){{.range = extents->weights}, .keys = extents->ranks = allocate_table(extender)};
    if (!run_passes(extender, passes, 3))
        return false;
    for (size_t i = 0; is_computed && i < extender->count; i++)
        extents->ranks[i] -= (Tag)extents->weights.begin;
    return true;
}

// Turns ranks into constants, and narrows the range to those. False if some rank names no constant.
static bool name_constants(const Extender *extender, Ordinals *range, Tag *table) {
    // Constants that lie further apart than this are no one array, and would take much room to
    // list.
    enum { MOST_SPREAD = 16, LEAST_ROOM = 1 << 16 };
    uint32_t lowest = UINT32_MAX;
    uint32_t highest = 0;
    for (size_t i = 0; i < extender->count; i++) {
        lowest = table[i] < lowest ? table[i] : lowest;
        highest = table[i] > highest ? table[i] : highest;
    }
    if (highest - lowest > LEAST_ROOM + MOST_SPREAD * extender->count)
        return false;
    *range = (Ordinals){range->begin + lowest, range->begin + highest + 1};
    Tag *tags = scratch(extender->lifter, Tag, highest - lowest + 1);
    ordinals_read(extender->job->trace->footprint->machine, *range, tags);
    bool are_all = true;
    for (size_t i = 0; i < extender->count; i++)
        are_all &= (table[i] = tags[table[i] - lowest]) != TAG_ZERO;
    return are_all;
}

static bool has_operands_of_sample(Extender *extender) {
    const Output *output = extender->job->output;
    Ordinals *range = extender->hashing.roles;
    for (int i = 0; i < extender->recipe->count; i++) {
        const Step *step = &extender->recipe->steps[i];
        Tag *table = extender->tables[i];
        // After skipping ahead, the formula has operands of both samples.
        if (table && ((step->kind == STEP_CONSTANT && !name_constants(extender, range, table)) ||
                      (table[output->finished.word] != step->tag &&
                       table[output->fullest.word] != step->tag)))
            return false;
        range += table && i != extender->main;
    }
    return true;
}

// The passes for the operands other than those of the products or the window.
static bool find_operands(Extender *extender, Keying main) {
    Lifter *lifter = extender->lifter;
    const Recipe *recipe = extender->recipe;
    Hashing *hashing = &extender->hashing;
    Pass passes[MAX_STEPS];
    size_t count = 0;
    for (int i = 0; i < recipe->count; i++) {
        const Step *step = &recipe->steps[i];
        if (step->kind != STEP_ELEMENT &&
            (step->kind != STEP_CONSTANT || is_scalar(extender, step->tag)))
            continue;
        Keying keying = main;
        if (i != extender->main) {
            if (hashing->role_count == MAX_ROLES)
                return fail(extender, "its formula is too long");
            keying =
                (Keying){.range = step->kind == STEP_ELEMENT ? tensor_range(lifter, step->tag)
                                                             : range_around(extender, step->tag)};
            hashing->roles[hashing->role_count++] = keying.range;
        }
        passes[count++] =
            (Pass){keying, .keys = extender->tables[i] = scratch(lifter, Tag, extender->count)};
    }
    return run_passes(extender, passes, count) &&
           (has_operands_of_sample(extender) || fail(extender, OTHER_OPERANDS));
}

// Whether the formula takes in one operand after the other, each once, as relu(sum + bias) does.
static bool is_chain(const Extender *extender) {
    const Step *steps = extender->recipe->steps;
    bool is_used[MAX_STEPS] = {0};
    for (const Step *step = steps; step < steps + extender->recipe->count; step++) {
        int computed = 0;
        for (int k = 0; k < step->arity; k++) {
            int operand = step->operands[k];
            computed += steps[operand].kind == STEP_OPERATION || operand == extender->reducer;
            if (is_used[operand] || computed > 1)
                return false;
            is_used[operand] = true;
        }
    }
    return true;
}

static void add_column(const Extender *extender, int step, Expectation *expected) {
    uint32_t *keys = expected->columns[expected->column_count++] =
        scratch(extender->lifter, uint32_t, extender->count);
    hashing_keys_of_table(&expected->hashing, extender->lifter->formula, extender->tables[step],
                          extender->count, keys);
}

// `sums` are the keys of the products or the window, in one column or in several.
static bool check_results(Extender *extender, uint32_t *const *sums, size_t sum_count) {
    Lifter *lifter = extender->lifter;
    const Recipe *recipe = extender->recipe;
    SCRATCH_SCOPE(&lifter->arena);
    size_t terms = (size_t)extender->fit.layer.weight_count + recipe->window_size;
    // A maximum that is made of comparisons uses all earlier taps up to four times for each next
    // one.
    terms <<= sum_count > 1 ? 2 * (sum_count - 1) : 0;
    Expectation expected = {.hashing = extender->hashing,
                            .recipe = recipe,
                            .is_chain = is_chain(extender),
                            .terms = terms};
    for (size_t i = 0; i < sum_count; i++)
        expected.columns[expected.column_count++] = sums[i];
    if (!expected.is_chain && extender->reducer < 0)
        add_column(extender, extender->main, &expected);
    for (int i = 0; !expected.is_chain && i < recipe->count; i++) {
        if (extender->tables[i] && i != extender->main) {
            add_column(extender, i, &expected);
            expected.role_columns++;
        }
    }
    extender->job->problem = results_check(lifter, extender->job, &expected);
    return !extender->job->problem;
}

static bool extend_products(Extender *extender, Keying main) {
    Lifter *lifter = extender->lifter;
    Extension *job = extender->job;
    Output *output = job->output;
    if (tag_is_dynamic(extender->weight) && !matmul_is_scaled_weight(lifter, extender->weight))
        return fail(extender, "it multiplies two tensors");
    // With a weight for each product, the interpreter has no more to do than we would.
    if (output->finished.is_final && !job->is_eager && !job->has_skipped &&
        output->finished.word == output->fullest.word &&
        extender->count * extender->recipe->total_products <=
            job->trace->footprint->constant_pages * PAGE_WORDS)
        return fail(extender, "it is a dense layer");
    LayerFit *fit = &extender->fit;
    *fit = (LayerFit){.lifter = lifter,
                      .output = output,
                      .footprint = job->trace->footprint,
                      .sample = output->finished,
                      .recipe = extender->recipe};
    Recipe *fullest = scratch(lifter, Recipe, 1);
    if (output->fullest.tag != output->finished.tag &&
        !recipe_read(fullest, lifter, output->fullest.tag, job->first_fresh) &&
        fullest->product_count > 0) {
        fit->sample = output->fullest;
        fit->recipe = fullest;
    }
    if (!measure_extents(extender, main))
        return false;
    size_t table_bytes = (extender->count - 1) * sizeof(Tag);
    if (memcmp(output->extents.lows, output->extents.lows + 1, table_bytes) == 0 &&
        memcmp(output->extents.highs, output->extents.highs + 1, table_bytes) == 0)
        return fail(extender, "it is a dense layer");
    if (!layer_fit(fit)) {
        job->needs_more = fit->needs_more;
        return fail(extender, "its sums are no whole convolution");
    }
    extender->hashing.weights = fit->weights;
    extender->filters_before = layer_filter_of(fit, output->finished.word);

    // Before skipping ahead, since there is no way back from it.
    if (job->only_fits) {
        job->problem = results_find_plain_sums(lifter, job, fit);
        return false;
    }
    if (!find_operands(extender, main))
        return false;
    uint32_t *digests = scratch(lifter, uint32_t, extender->count);
    extender->hashing.weight_keys = layer_digests(fit, digests);
    if (!check_results(extender, &digests, 1))
        return false;
    layer_emit(fit, extender->tables[extender->reducer] = scratch(lifter, Tag, extender->count));
    output->is_layer = true;
    return true;
}

static bool extend_window(Extender *extender, Keying main) {
    const Output *output = extender->job->output;
    const Recipe *recipe = extender->recipe;
    if (!measure_extents(extender, main))
        return false;
    extender->job->needs_more = !output->finished.is_final;
    if (!output->finished.is_final ||
        output->extents.lows[output->finished.word] != recipe->window[0] ||
        output->extents.highs[output->finished.word] != recipe->window[recipe->window_size - 1])
        return fail(extender, "its windows are no whole pool");
    if (!find_operands(extender, main))
        return false;
    Tag *table = extender->tables[extender->reducer] =
        scratch(extender->lifter, Tag, extender->count);
    ExprOp op = recipe->steps[extender->reducer].op;
    uint32_t *columns[MAX_TAP_COLUMNS] = {scratch(extender->lifter, uint32_t, extender->count)};
    if (!window_lift(extender->lifter, output, recipe, graph_op_of(op), table, columns[0]))
        return fail(extender, "its windows are no whole pool");
    extender->hashing.pool = op == EXPR_ADD ? EXPR_WORD : op;
    extender->hashing.element_key = op == EXPR_ADD ? 0 : KEY_OF_NEUTRAL;
    // A maximum may take some taps twice, or be made of comparisons. Each then has its own factor.
    return check_results(extender, columns, 1) ||
           (recipe->window_size <= MAX_TAP_COLUMNS &&
            window_keys_by_tap(extender->lifter, output, recipe, columns) &&
            check_results(extender, columns, recipe->window_size));
}

// Elementwise arithmetic. A nest over a part of a tensor is refused, since as a rule another one
// follows for the rest, and the interpreter makes one operator of the two.
static bool extend_elements(Extender *extender, Keying main) {
    if (!extender->job->output->finished.is_final) {
        extender->job->needs_more = true;
        return fail(extender, FINISHES_LATE);
    }
    if (!find_operands(extender, main))
        return false;
    extender->hashing.element_key = KEY_OF_ELEMENT;
    // The sample may be the one window that has a single element.
    if (!check_results(extender, NULL, 0)) {
        extender->job->needs_more = true;
        return false;
    }
    for (int i = 0; i < extender->recipe->count; i++)
        if (extender->recipe->steps[i].kind == STEP_ELEMENT &&
            !assemble_covers_tensors(extender->lifter, extender->tables[i], extender->count))
            return fail(extender, "it works on a part of a tensor");
    return true;
}

void extend(Lifter *lifter, void *extension) {
    Extension *job = extension;
    Output *output = job->output;
    Recipe recipe;
    if ((job->problem = recipe_read(&recipe, lifter, output->finished.tag, job->first_fresh)))
        return;
    const Step *products = recipe_find(&recipe, STEP_PRODUCTS);
    const Step *reducer = recipe_find_reducer(&recipe);
    const Step *first = reducer ? reducer : recipe_find(&recipe, STEP_ELEMENT);
    Extender extender = {.lifter = lifter,
                         .job = job,
                         .recipe = &recipe,
                         .count = output->words.count,
                         .reducer = reducer ? (int)(reducer - recipe.steps) : -1,
                         .main = first ? (int)(first - recipe.steps) : 0,
                         .weight = products ? recipe.products[0].w : TAG_ZERO};
    Keying main;
    if (!first || !key_main(&extender, &main)) {
        fail(&extender, "its operands cannot be told apart");
        return;
    }
    if (job->only_fits && !products) {
        job->needs_more = true;
        fail(&extender, FINISHES_LATE);
        return;
    }
    if (!(products ? extend_products : reducer ? extend_window : extend_elements)(&extender, main))
        return;
    output->results = allocate_table(&extender);
    if (!assemble(lifter, &recipe, extender.tables, extender.count, output->results))
        fail(&extender, "its operands fit no operator");
}
