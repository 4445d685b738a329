// The sums of a layer of weights, at a cost that grows with its operands and its weights, and not
// with their product.
//
// A window's atoms give the key of all its sums. How the window maps to those atoms, with which
// scales and shifts, is its *pattern*. A Conv has one pattern for the inside of its map and one for
// each kind of border, so a filter's coefficients are compared once for each pair of patterns.
#include <string.h>

#include "match/terms.h"
#include "support/bits.h"

// A place of the window that has an atom. Taps are in the order of their atoms, and those with one
// atom have one `rank`.
typedef struct {
    int32_t place, offset, rank;
    double scale;
} Tap;

typedef struct {
    int64_t filter; // of the other pattern
    double factor;  // 0 if there is none
} Partner;

typedef struct Link {
    struct Link *next;
    const Pattern *other;
    Partner *partners; // by filter
} Link;

struct Pattern {
    Pattern *next; // with the same hash
    Term *window;  // the first that had it; NULL for a lookup
    Tap *taps;
    size_t tap_count, atom_count;
    const float *weights;
    int64_t filter_count, step, result_step;
    size_t first_filter;
    Link *links;
};

void layer_begin(Algebra *algebra) {
    map_free(&algebra->patterns);
    algebra->last_pattern = NULL;
}

int64_t filter_siblings(const Filter *filter, int64_t *step) {
    *step = filter->pattern->result_step;
    return filter->pattern->filter_count;
}

static const float *weights_of(const Algebra *algebra, const Filter *filter) {
    const Pattern *pattern = filter->pattern;
    return pattern->weights +
           (filter - algebra->filters.items - (int64_t)pattern->first_filter) * pattern->step;
}

// Where a filter's weights are a column, as a table's are, its neighbours are read with it, so that
// each line of the cache is fetched once. Returns them by tap.
static const float *read_column(Algebra *algebra, const Filter *filter, Columns *columns) {
    enum { WIDTH = 16 };
    const Pattern *pattern = filter->pattern;
    int64_t column = weights_of(algebra, filter) - pattern->weights, first = column / WIDTH * WIDTH;
    size_t count = pattern->tap_count;
    if (columns->pattern != pattern || columns->first != first) {
        int64_t width = min_of(WIDTH, pattern->filter_count - first);
        algebra_reserve(algebra, &columns->weights, WIDTH * count + 1);
        columns->pattern = pattern;
        columns->first = first;
        for (size_t i = 0; i < count; i++)
            for (int64_t k = 0; k < width; k++)
                columns->weights.items[(size_t)k * count + i] =
                    pattern->weights[pattern->taps[i].offset + first + k];
    }
    return columns->weights.items + (size_t)(column - first) * count;
}

void filter_coefficients(Algebra *algebra, const Filter *filter, Coefficients *coefficients) {
    const Pattern *pattern = filter->pattern;
    const float *row = weights_of(algebra, filter);
    Columns *columns = &algebra->columns[coefficients == &algebra->ours];
    const float *column = pattern->step == 1 ? read_column(algebra, filter, columns) : NULL;
    algebra_reserve(algebra, coefficients, pattern->atom_count + 1);
    coefficients->count = pattern->atom_count;
    Coefficient sum = {0};
    for (size_t i = 0; i < pattern->tap_count; i++) {
        const Tap *tap = &pattern->taps[i];
        double value = (column ? column[i] : row[tap->offset]) * tap->scale;
        if (i > 0 && tap->rank == tap[-1].rank)
            sum = (Coefficient){sum.value + value, sum.size + fabs(value)};
        else
            sum = (Coefficient){value, fabs(value)};
        coefficients->items[tap->rank] = sum;
    }
}

static Term shift_of(const Filters *filters, const float *weights, const Term *window) {
    double shift = 0, size = 0;
    for (int64_t k = 0; k < filters->depth; k++) {
        shift += weights[filters->offsets[k]] * window[k].shift;
        size += fabsf(weights[filters->offsets[k]]) * (double)window[k].size;
    }
    return (Term){NO_ATOM, size_of(size), 0, shift};
}

// A result has the scale 1 as a rule. Tiny weights give it theirs, so that a tiny batch norm then
// takes it to 0 just where the folded weights are.
static double scale_of(double largest_weight) {
    return largest_weight < FLT_MIN ? 0 : largest_weight < 0x1p-20 ? largest_weight : 1;
}

static void add_filters(Algebra *algebra, const Filters *filters, Pattern *pattern) {
    pattern->weights = filters->weights;
    pattern->filter_count = filters->count;
    pattern->step = filters->step;
    pattern->result_step = filters->result_step;
    pattern->first_filter = algebra->filters.count;
    bool has_shifts = false;
    for (int64_t k = 0; pattern->window && k < filters->depth; k++)
        has_shifts |= pattern->window[k].shift != 0 || pattern->window[k].size != 0;
    for (int64_t f = 0; f < filters->count; f++) {
        algebra_push(algebra, &algebra->filters, (Filter){.pattern = pattern});
        Filter *filter = list_last(&algebra->filters);
        filter_coefficients(algebra, filter, &algebra->ours);
        if (has_shifts)
            filter->result = shift_of(filters, weights_of(algebra, filter), pattern->window);
        double largest;
        filter->norm_ratio = coefficients_norm_ratio(&algebra->ours, &largest);
        filter->result.scale = scale_of(largest);
        filter->bound = pattern->window ? INFINITY : largest / filter->result.scale;
        if (pattern->window && pattern->atom_count == 1 && filter->result.scale != 0)
            filter->result.scale = algebra->ours.items[0].value;
    }
}

static Pattern *make_pattern(Algebra *algebra, const Filters *filters, const Term *window) {
    size_t depth = (size_t)filters->depth, mark = algebra->stack.count;
    Pattern *pattern = arena_array(&algebra->arena, Pattern, 1);
    pattern->window =
        memcpy(arena_array(&algebra->arena, Term, depth), window, depth * sizeof *window);
    for (size_t k = 0; k < depth; k++)
        if (window[k].atom)
            term_push(algebra, (Term){.atom = window[k].atom, .shift = (double)k});
    pattern->tap_count = algebra->stack.count - mark;
    pattern->taps = arena_array(&algebra->arena, Tap, pattern->tap_count);
    terms_sort(algebra->stack.items + mark, pattern->tap_count);
    for (size_t i = 0; i < pattern->tap_count; i++) {
        const Term *sorted = algebra->stack.items + mark + i;
        int32_t place = (int32_t)sorted->shift;
        pattern->atom_count += i == 0 || sorted[-1].atom != sorted->atom;
        pattern->taps[i] = (Tap){place, filters->offsets[place], (int32_t)pattern->atom_count - 1,
                                 window[place].scale};
    }
    algebra->stack.count = mark;
    add_filters(algebra, filters, pattern);
    return pattern;
}

static bool has_pattern(const Term *window, int64_t depth, const Pattern *pattern) {
    for (int64_t k = 0; k < depth; k++)
        if (window[k].scale != pattern->window[k].scale ||
            window[k].shift != pattern->window[k].shift)
            return false;
    for (const Tap *tap = pattern->taps + 1; tap < pattern->taps + pattern->tap_count; tap++) {
        AtomId before = window[tap[-1].place].atom, atom = window[tap->place].atom;
        if (tap->rank == tap[-1].rank ? atom != before : atom <= before)
            return false;
    }
    return true;
}

static uint64_t hash_of_window(const Term *window, int64_t depth) {
    uint64_t hash = 0;
    for (int64_t k = 0; k < depth; k++) {
        uint64_t numbers = (uint64_t)bits_of_float((float)window[k].scale) << 32 |
                           bits_of_float((float)window[k].shift);
        hash = hash_mix(hash + (k > 0 && window[k].atom > window[k - 1].atom), numbers);
    }
    return hash;
}

static Pattern *pattern_of(Algebra *algebra, const Filters *filters, const Term *window) {
    enum { MOST_TRIED = 32 };
    if (algebra->last_pattern && has_pattern(window, filters->depth, algebra->last_pattern))
        return algebra->last_pattern;
    MapValue *known = map_insert(&algebra->patterns, hash_of_window(window, filters->depth));
    if (!known)
        arena_give_up(&algebra->arena);
    Pattern *pattern = known->pointer;
    for (int tried = 0; pattern && tried < MOST_TRIED; pattern = pattern->next, tried++)
        if (has_pattern(window, filters->depth, pattern))
            return algebra->last_pattern = pattern;
    pattern = make_pattern(algebra, filters, window);
    pattern->next = known->pointer;
    return algebra->last_pattern = known->pointer = pattern;
}

// Filters mostly keep their order, so the search for each begins behind the last partner.
static const Partner *partners_in(Algebra *algebra, Pattern *pattern, const Filter *theirs) {
    const Pattern *other = theirs->pattern;
    for (const Link *link = pattern->links; link; link = link->next)
        if (link->other == other)
            return link->partners;
    Link *link = arena_array(&algebra->arena, Link, 1);
    *link = (Link){pattern->links, other,
                   arena_array(&algebra->arena, Partner, (size_t)pattern->filter_count)};
    pattern->links = link;
    for (int64_t f = 0, next = 0; f < pattern->filter_count; f++) {
        const Filter *ours = &algebra->filters.items[pattern->first_filter + (size_t)f];
        Partner *partner = &link->partners[f];
        bool is_loaded = false;
        for (int64_t step = 0; partner->factor == 0 && step < other->filter_count; step++) {
            partner->filter = (next + step) % other->filter_count;
            if (ours->result.scale == 0 ||
                !norm_ratios_agree(theirs[partner->filter].norm_ratio, ours->norm_ratio))
                continue;
            if (!is_loaded)
                filter_coefficients(algebra, ours, &algebra->ours);
            is_loaded = true;
            partner->factor = filter_factor(algebra, &theirs[partner->filter]);
        }
        next = partner->factor != 0 ? partner->filter + 1 : next + 1;
    }
    return link->partners;
}

// A result that has a scale and no atom is still to be found.
static bool is_pending(const Term *result) {
    return !result->atom && result->scale != 0;
}

static void set_atom(Term *result, Term found) {
    result->atom = found.atom;
    result->scale = found.scale;
}

static void take_from_siblings(Algebra *algebra, Pattern *pattern, AtomId first, Term *results) {
    const Filter *theirs = &algebra->filters.items[atom_at(algebra, first)->form];
    const Partner *partners = partners_in(algebra, pattern, theirs);
    for (int64_t f = 0; f < pattern->filter_count; f++) {
        AtomId id = first + (AtomId)(partners[f].filter * theirs->pattern->result_step);
        Term *result = &results[f * pattern->result_step];
        if (is_pending(result) && partners[f].factor != 0 && atom_at(algebra, id)->sides)
            set_atom(result, atom_use(algebra, id, partners[f].factor));
    }
}

static void find_results(Algebra *algebra, Pattern *pattern, uint64_t key, Term *results) {
    bool has_other_sums = false;
    for (AtomId id = atoms_with_key(algebra, key); id; id = atom_at(algebra, id)->next) {
        const Atom *atom = atom_at(algebra, id);
        if (atom->key == key && atom->kind == ATOM_FILTER)
            take_from_siblings(algebra, pattern, id, results);
        else if (atom->key == key)
            has_other_sums = true;
    }
    for (int64_t f = 0; has_other_sums && f < pattern->filter_count; f++) {
        Term *result = &results[f * pattern->result_step];
        if (!is_pending(result))
            continue;
        filter_coefficients(algebra, &algebra->filters.items[pattern->first_filter + (size_t)f],
                            &algebra->ours);
        Term found = sum_find(algebra, key);
        if (found.atom)
            set_atom(result, found);
    }
}

static void intern_results(Algebra *algebra, const Filters *filters, Pattern *pattern, uint64_t key,
                           int64_t at) {
    Term *results = filters->results + at;
    for (int64_t f = 0; f < filters->count; f++)
        results[f * filters->result_step] =
            algebra->filters.items[pattern->first_filter + (size_t)f].result;
    find_results(algebra, pattern, key, results);
    bool has_new = false;
    for (int64_t f = 0; f < filters->count; f++) {
        Term *result = &results[f * filters->result_step];
        if (!is_pending(result))
            continue;
        if (!*filters->first_atom)
            *filters->first_atom = atoms_reserve(algebra, (size_t)filters->result_count);
        AtomId id = *filters->first_atom + (AtomId)(at + f * filters->result_step);
        atom_at(algebra, id)->kind = ATOM_FILTER;
        atom_at(algebra, id)->form = (uint32_t)(pattern->first_filter + (size_t)f);
        set_atom(result, atom_use(algebra, id, result->scale));
        has_new = true;
    }
    if (!has_new)
        return;
    AtomId first = *filters->first_atom + (AtomId)at;
    atom_at(algebra, first)->key = key;
    atom_at(algebra, first)->kind = ATOM_FILTER;
    atom_at(algebra, first)->form = (uint32_t)pattern->first_filter;
    atom_link(algebra, first);
}

static void write_out(Algebra *algebra, const Filters *filters, const Term *window, int64_t at) {
    for (int64_t f = 0; f < filters->count; f++) {
        size_t mark = algebra->stack.count;
        const float *weights = filters->weights + f * filters->step;
        for (int64_t k = 0; k < filters->depth; k++)
            term_push(algebra, term_scale(algebra, window[k], weights[filters->offsets[k]]));
        filters->results[at + f * filters->result_step] = term_sum(algebra, mark, SUM_LAYER);
    }
}

void layer_apply(Algebra *algebra, const Filters *filters, const Term *window, int64_t at) {
    if (algebra->expansion >= EXPAND_LAYERS) {
        write_out(algebra, filters, window, at);
        return;
    }
    Pattern *pattern = pattern_of(algebra, filters, window);
    uint64_t key = 0;
    AtomId atom = NO_ATOM;
    for (const Tap *tap = pattern->taps; tap < pattern->taps + pattern->tap_count; tap++) {
        if (window[tap->place].atom == atom)
            continue;
        atom = window[tap->place].atom;
        key = key_add(key, atom_hash(algebra, atom));
    }
    if (pattern->atom_count > 1) {
        intern_results(algebra, filters, pattern, key, at);
        return;
    }
    for (int64_t f = 0; f < filters->count; f++) {
        Term result = algebra->filters.items[pattern->first_filter + (size_t)f].result;
        result.atom = result.scale != 0 ? atom : NO_ATOM;
        filters->results[at + f * filters->result_step] = result;
    }
}

static Tap tap_of_row(const Filters *table, const RowLookup *lookup, int32_t index) {
    int32_t row = lookup->rows[index];
    return (Tap){row, row < 0 ? 0 : table->offsets[row], index, row >= 0};
}

// A lookup is a layer on a window that is 1 at the id and 0 elsewhere.
void layer_look_up(Algebra *algebra, const Filters *table, Term index, int64_t at) {
    RowLookup lookup = ids_pick_rows(algebra, index, table->depth);
    Pattern *pattern = algebra->last_pattern;
    bool is_known = pattern && pattern->tap_count == (size_t)lookup.count;
    for (int32_t i = 0; is_known && i < lookup.count; i++)
        is_known = pattern->taps[i].place == lookup.rows[i];
    if (!is_known) {
        pattern = algebra->last_pattern = arena_array(&algebra->arena, Pattern, 1);
        pattern->tap_count = pattern->atom_count = (size_t)lookup.count;
        pattern->taps = arena_array(&algebra->arena, Tap, pattern->tap_count);
        for (int32_t i = 0; i < lookup.count; i++)
            pattern->taps[i] = tap_of_row(table, &lookup, i);
        add_filters(algebra, table, pattern);
    }
    intern_results(algebra, table, pattern, hash_mix(lookup.id, OP_GATHER) >> 4, at);
}

// A constant among the factors, such as a class token's key, may be what a cancellation has left.
static Term write_out_dot(Algebra *algebra, const Term *a, const Term *b, int64_t depth) {
    size_t mark = algebra->stack.count;
    algebra_reserve(algebra, &algebra->sizes, (size_t)depth);
    for (int64_t k = 0; k < depth; k++) {
        Term x = term_unfactor(algebra, a[k]), y = term_unfactor(algebra, b[k]);
        Term product = term_multiply(algebra, x, y);
        term_push(algebra, product);
        algebra->sizes.items[k] = fmax(fabs(product.scale), !x.atom   ? x.size * fabs(y.scale)
                                                            : !y.atom ? y.size * fabs(x.scale)
                                                                      : 0);
    }
    return term_sum_of_sizes(algebra, mark, SUM_LAYER, algebra->sizes.items);
}

// The key of a sum of products follows from the factors, so the products need no atoms.
Term layer_dot(Algebra *algebra, const Term *a, const Term *b, int64_t depth) {
    Atom dot = {.kind = ATOM_DOT};
    double scale = 0;
    bool is_uniform = algebra->expansion < EXPAND_LAYERS;
    for (int64_t k = 0; is_uniform && k < depth; k++) {
        if (term_is_zero(a[k]) || term_is_zero(b[k])) {
            atom_drop(algebra, a[k].atom ? a[k].atom : b[k].atom);
            continue;
        }
        scale = dot.form++ ? scale : a[k].scale * b[k].scale;
        is_uniform = scale != 0 && is_within_bound(scale, a[k].scale * b[k].scale, fabs(scale));
        dot.key = key_add(
            dot.key, key_multiply(atom_hash(algebra, a[k].atom), atom_hash(algebra, b[k].atom)));
    }
    if (!is_uniform || dot.form < 2)
        return write_out_dot(algebra, a, b, depth);
    list_coefficients(algebra, NULL, dot.form, &algebra->ours);
    Term found = sum_find(algebra, dot.key);
    found = found.atom ? found : atom_use(algebra, atom_add(algebra, dot), 1);
    return term_scale(algebra, found, scale);
}
