// Multiplies a node of a linear formula out, to get its coefficient for each element.
#include "lift/transforms/linear.h"

// A combination within one channel, with each of its positions once.
typedef struct {
    int count;
    struct {
        MapPoint point;
        double coefficient;
    } terms[];
} Form;

typedef struct {
    LinearFormula *linear;
    Map *forms;
    int64_t steps_left;
    // The weights are gathered by form first, since each form has dozens of elements.
    int form_count;
    const Form *used[TILE_AREA];
    double *weights; // by form and channel
} Expander;

static bool add_elements(Expander *expander, Form *form, Tag tag, double factor) {
    LinearFormula *linear = expander->linear;
    LinearStep step;
    MapPoint point;
    if (tag_is_node(tag))
        return expander->steps_left-- > 0 && linear_step(linear->lifter->formula, tag, &step) &&
               add_elements(expander, form, step.a, factor * step.factor) &&
               add_elements(expander, form, step.b, factor);
    if (!tag_is_dynamic(tag) || !map_locate(&linear->locator, tag, &point))
        return !tag_is_dynamic(tag);
    int at = 0;
    while (at < form->count && memcmp(&form->terms[at].point, &point, sizeof point) != 0)
        at++;
    if (at == TILE_AREA)
        return false;
    form->count += at == form->count;
    form->terms[at].point = point;
    form->terms[at].coefficient += factor;
    return true;
}

// The weights, by channel, of the combination's form. NULL if there are too many forms.
static double *weights_of(Expander *expander, Tag combination) {
    LinearFormula *linear = expander->linear;
    MapValue *entry = map_insert(expander->forms, linear_of(linear, combination).form);
    if (entry && !entry->pointer) {
        Form *form = arena_allocate(&linear->lifter->arena, 1,
                                    sizeof *form + TILE_AREA * sizeof *form->terms);
        entry->pointer = add_elements(expander, form, combination, 1) ? form : NULL;
    }
    int at = expander->form_count;
    while (entry && at > 0 && expander->used[at - 1] != entry->pointer)
        at--;
    if (!entry || !entry->pointer || (at == 0 && expander->form_count == TILE_AREA))
        return NULL;
    if (at == 0) {
        expander->used[expander->form_count] = entry->pointer;
        at = ++expander->form_count;
        memset(expander->weights + (size_t)(at - 1) * linear->channel_count, 0,
               linear->channel_count * sizeof(double));
    }
    return expander->weights + (size_t)(at - 1) * linear->channel_count;
}

static bool expand_tally(Expander *expander, Tag node, double factor) {
    LinearFormula *linear = expander->linear;
    const Formula *formula = linear->lifter->formula;
    Tally tally;
    double *weights =
        linear_read_tally(linear, node, &tally) ? weights_of(expander, tally.factor) : NULL;
    if (!weights)
        return false;
    for (size_t i = tally.begin; i < tally.end; i++)
        weights[i] += factor * formula_float(formula, tally.row[i]);
    for (Tag listed = node; (listed = linear_next_listed(linear, &tally, listed));) {
        Expr product = formula_expr(formula, listed);
        weights[linear_of(linear, product.a).channel - 1] -=
            factor * formula_float(formula, product.b);
    }
    return true;
}

static bool expand(Expander *expander, Tag tag, double factor, int depth) {
    LinearFormula *linear = expander->linear;
    const Formula *formula = linear->lifter->formula;
    for (LinearStep step; tag_is_dynamic(tag); tag = step.b) {
        Linear own = linear_of(linear, tag);
        if (expander->steps_left-- <= 0 || depth == MAX_LEVELS)
            return false;
        if (!own.weight && own.channel) {
            double *weights = weights_of(expander, tag);
            if (weights)
                weights[own.channel - 1] += factor;
            return weights;
        }
        if (linear_step(formula, tag, &step)) {
            if (!expand(expander, step.a, factor * step.factor, depth + 1))
                return false;
        } else {
            step.b = formula_expr(formula, tag).c;
            if (!expand_tally(expander, tag, factor))
                return false;
        }
    }
    return true;
}

static bool find_corner(const Expander *expander, MapPoint *corner) {
    Progression along[3] = {0};
    for (int i = 0; i < expander->form_count; i++) {
        for (int k = 0; k < expander->used[i]->count; k++) {
            const MapPoint *point = &expander->used[i]->terms[k].point;
            for (int axis = 0; axis < 3; axis++)
                progression_add(&along[axis], axis < 2 ? point->at[axis] : point->batch);
        }
    }
    *corner =
        (MapPoint){.batch = (int32_t)along[2].low, {(int32_t)along[0].low, (int32_t)along[1].low}};
    return along[0].high - along[0].low < TILE_SIDE && along[1].high - along[1].low < TILE_SIDE &&
           along[2].high == along[2].low;
}

bool linear_response(LinearFormula *linear, Map *forms, Tag node, Response *response) {
    size_t channels = linear->channel_count;
    Expander expander = {linear, forms, (int64_t)(64 * TILE_AREA * (channels + 64)),
                         .weights = response->coefficients + TILE_AREA * channels};
    if (!expand(&expander, node, 1, 0) || !find_corner(&expander, &response->corner))
        return false;
    response->form_count = expander.form_count;
    memset(response->coefficients, 0, TILE_AREA * channels * sizeof(double));
    for (int i = 0; i < expander.form_count; i++) {
        const Form *form = expander.used[i];
        const double *weights = expander.weights + (size_t)i * channels;
        for (int k = 0; k < form->count; k++) {
            const int32_t *at = form->terms[k].point.at, *corner = response->corner.at;
            double *sums = response->coefficients +
                           (size_t)((at[0] - corner[0]) * TILE_SIDE + at[1] - corner[1]) * channels;
            for (size_t channel = 0; channel < channels; channel++)
                sums[channel] += form->terms[k].coefficient * weights[channel];
        }
    }
    return true;
}
