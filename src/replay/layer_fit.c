// The extents give the position of every sum, and so the window. The sample gives one filter's
// weights, and the ranks how far the other filters' lie from those.
#include "replay/layer_fit.h"

#include "lift/sum_check.h"
#include "replay/hashing.h"

static bool find_box(const LayerFit *fit, MapLocator *locator, size_t word, MapBox *box) {
    const Extents *extents = &fit->output->extents;
    return word < fit->output->words.count && map_locate(locator, extents->lows[word], &box->low) &&
           map_locate(locator, extents->highs[word], &box->high);
}

// Whether two windows lie at the same place on the first `axes` axes.
static bool are_aligned(const MapBox *a, const MapBox *b, int axes) {
    for (int axis = 0; axis < axes; axis++)
        if (a->low.at[axis] != b->low.at[axis] || a->high.at[axis] != b->high.at[axis])
            return false;
    return a->low.batch == b->low.batch;
}

static size_t word_of_output(const LayerFit *fit, size_t batch, size_t filter, size_t position) {
    size_t lane = filter % fit->block;
    return (batch * fit->filters + filter - lane) * fit->area + position * fit->block + lane;
}

static size_t interior_word(const LayerFit *fit, size_t filter) {
    return word_of_output(fit, 0, filter, fit->interior);
}

// The `filter` for which word_of_output gives the word.
static size_t filter_of_word(const LayerFit *fit, size_t word) {
    return (word / (fit->area * fit->block) * fit->block + word % fit->block) % fit->filters;
}

// The word of the sample's filter at the interior position.
static size_t sample_interior(const LayerFit *fit) {
    return interior_word(fit, filter_of_word(fit, fit->sample.word));
}

// The ordinal of the last weight of the sample's filter.
static int64_t last_weight(const LayerFit *fit) {
    const Extents *extents = &fit->output->extents;
    return (int64_t)(extents->weights.begin + extents->ranks[sample_interior(fit)]);
}

// Counts the filters that lie side by side, and the positions along each axis.
static bool find_layout(LayerFit *fit, MapLocator *locator, size_t steps[MAX_SPATIAL_RANK]) {
    const MapView *view = locator->view;
    MapBox first;
    MapBox box;
    if (!find_box(fit, locator, 0, &first))
        return false;
    size_t step = 1;
    while (find_box(fit, locator, step, &box) && are_aligned(&box, &first, view->rank))
        step++;
    fit->block = step;
    for (int axis = view->rank - 1; axis >= 0; axis--) {
        size_t count = 1;
        for (int32_t reached = first.low.at[axis];
             find_box(fit, locator, count * step, &box) && are_aligned(&box, &first, axis) &&
             !are_aligned(&box, &first, axis + 1);
             reached = max_of(reached, box.low.at[axis]), count++)
            // Only padding makes a dilated window's first tap step back, and never by its width.
            if (box.high.at[axis] < reached || box.low.channel != first.low.channel)
                return false;
        fit->sliding.geometry.outputs[axis] = (int64_t)count;
        steps[axis] = step;
        step *= count;
    }
    size_t words = fit->output->words.count;
    fit->area = step / fit->block;
    fit->filters = words / (size_t)view->batch / fit->area;
    return words % (step * (size_t)view->batch) == 0 && fit->area * (size_t)view->batch > 1;
}

// The taps that meet the map, for the window at a position along one axis.
static Reach reach_at(const LayerFit *fit, int axis, int64_t position) {
    const Geometry *geometry = &fit->sliding.geometry;
    return reach_of_window(geometry->start[axis] + position * geometry->stride[axis],
                           geometry->kernel[axis], geometry->dilation[axis],
                           fit->sliding.view.size[axis]);
}

// Returns the position whose window is widest, or -1.
static int64_t solve_axis(LayerFit *fit, MapLocator *locator, int axis, size_t step,
                          int64_t sample_step) {
    Geometry *geometry = &fit->sliding.geometry;
    int64_t count = geometry->outputs[axis];
    int64_t widest = -1;
    int64_t interior = -1;
    MapBox box;
    MapBox other;
    for (int64_t i = 0; i < count && find_box(fit, locator, (size_t)i * step, &box); i++) {
        if (box.high.at[axis] - box.low.at[axis] > widest) {
            widest = box.high.at[axis] - box.low.at[axis];
            interior = i;
        }
    }
    if (interior < 0 || !find_box(fit, locator, (size_t)interior * step, &box))
        return -1;
    geometry->dilation[axis] = max_of(sample_step, 1);
    geometry->kernel[axis] = widest / geometry->dilation[axis] + 1;
    if (count > 1 && interior + 1 < count &&
        find_box(fit, locator, (size_t)(interior + 1) * step, &other))
        geometry->stride[axis] = other.low.at[axis] - box.low.at[axis];
    else if (count > 1 && find_box(fit, locator, (size_t)(interior - 1) * step, &other))
        geometry->stride[axis] = box.high.at[axis] - other.high.at[axis];
    geometry->start[axis] = box.low.at[axis] - interior * geometry->stride[axis];
    return widest % geometry->dilation[axis] == 0 && (count == 1 || geometry->stride[axis] > 0)
               ? interior
               : -1;
}

// Whether the first filter's sums all reach where the geometry says.
static bool windows_match_geometry(const LayerFit *fit, MapLocator *locator) {
    const MapView *view = locator->view;
    const Geometry *geometry = &fit->sliding.geometry;
    MapBox first;
    MapBox box;
    for (size_t i = 0; i < (size_t)view->batch * fit->area; i++) {
        size_t batch = i / fit->area;
        if (!find_box(fit, locator, word_of_output(fit, batch, 0, i % fit->area), &box))
            return false;
        first = i == 0 ? box : first;
        if (box.low.channel != first.low.channel || box.high.channel != first.high.channel ||
            (size_t)box.low.batch != batch || (size_t)box.high.batch != batch)
            return false;
        for (int64_t axis = view->rank - 1, rest = (int64_t)i; axis >= 0; axis--) {
            int64_t count = max_of(geometry->outputs[axis], 1);
            Reach reach = reach_at(fit, (int)axis, rest % count);
            rest /= count;
            if (box.low.at[axis] != reach.at ||
                box.high.at[axis] != reach.at + (reach.count - 1) * reach.at_step)
                return false;
        }
    }
    return true;
}

static int64_t weight_ordinal(const LayerFit *fit, size_t product) {
    return (int64_t)ordinal_of(fit->lifter->formula, fit->recipe->products[product].w);
}

// Turns the sample's points into taps. Returns how many taps meet the map there, or 0.
static int64_t find_taps(LayerFit *fit) {
    const Geometry *geometry = &fit->sliding.geometry;
    const MapView *view = &fit->sliding.view;
    int64_t position = (int64_t)(fit->sample.word / fit->block % fit->area);
    int64_t volume = 1;
    for (int axis = view->rank - 1; axis >= 0; position /= geometry->outputs[axis--]) {
        int64_t at = position % geometry->outputs[axis];
        int64_t origin = geometry->start[axis] + at * geometry->stride[axis];
        int64_t dilation = geometry->dilation[axis];
        for (size_t i = 0; i < fit->recipe->product_count; i++) {
            int64_t distance = fit->taps[i].at[axis] - origin;
            if (distance < 0 || distance % dilation != 0 ||
                distance / dilation >= geometry->kernel[axis])
                return 0;
            fit->taps[i].at[axis] = (int32_t)(distance / dilation);
        }
        volume *= reach_at(fit, axis, at).count;
    }
    return volume;
}

// How far apart the weights of neighbouring taps lie: from two of a channel that differ on one
// axis.
static bool find_tap_step(LayerFit *fit, const Keyed *by_channel, int axis) {
    enum { MAX_COMPARED = 512 }; // only bounds the time
    size_t count = fit->recipe->product_count;
    fit->tap_steps[axis] = 0;
    for (size_t i = 0; fit->sliding.geometry.kernel[axis] > 1; i++) {
        if (i == count)
            return false;
        for (size_t k = i + 1;
             k < count && k - i < MAX_COMPARED && by_channel[k].key == by_channel[i].key; k++) {
            MapPoint tap = fit->taps[by_channel[k].item];
            int64_t taps = tap.at[axis] - fit->taps[by_channel[i].item].at[axis];
            tap.at[axis] -= (int32_t)taps;
            if (taps == 0 || memcmp(&tap, &fit->taps[by_channel[i].item], sizeof tap) != 0)
                continue;
            fit->tap_steps[axis] = (weight_ordinal(fit, by_channel[k].item) -
                                    weight_ordinal(fit, by_channel[i].item)) /
                                   taps;
            return true;
        }
    }
    return true;
}

// For a sample with too few taps: takes them to lie in row-major order, up to the last weight.
static bool guess_tap_steps(LayerFit *fit) {
    const Geometry *geometry = &fit->sliding.geometry;
    size_t latest = 0;
    for (size_t i = 1; i < fit->recipe->product_count; i++)
        latest = weight_ordinal(fit, i) > weight_ordinal(fit, latest) ? i : latest;
    int64_t later_taps = 0;
    for (int axis = 0; axis < fit->sliding.view.rank; axis++)
        later_taps = later_taps * geometry->kernel[axis] + geometry->kernel[axis] - 1 -
                     fit->taps[latest].at[axis];
    int64_t step = (last_weight(fit) - weight_ordinal(fit, latest)) / max_of(later_taps, 1);
    for (int axis = fit->sliding.view.rank - 1; axis >= 0; step *= geometry->kernel[axis--])
        fit->tap_steps[axis] = step;
    return step > 0;
}

// Lists the sample's channels, each with the place of its first tap's weight.
static bool find_channels(LayerFit *fit, Keyed *by_channel) {
    size_t count = fit->recipe->product_count;
    for (size_t i = 0; i < count; i++)
        by_channel[i] = (Keyed){fit->taps[i].channel, (uint32_t)i};
    sort_keyed(fit->lifter, by_channel, count);
    fit->is_complete = true;
    for (int axis = 0; axis < fit->sliding.view.rank; axis++)
        fit->is_complete &= find_tap_step(fit, by_channel, axis);
    if (!fit->is_complete && !guess_tap_steps(fit)) {
        fit->needs_more = true;
        return false;
    }
    size_t channels = 0;
    for (size_t i = 0; i < count; i++) {
        int64_t ordinal = weight_ordinal(fit, by_channel[i].item);
        for (int axis = 0; axis < fit->sliding.view.rank; axis++)
            ordinal -= fit->taps[by_channel[i].item].at[axis] * fit->tap_steps[axis];
        if (i == 0 || by_channel[i].key != by_channel[i - 1].key)
            fit->channels[channels++] = (Keyed){(uint64_t)ordinal, (Tag)by_channel[i].key};
        else if (fit->channels[channels - 1].key != (uint64_t)ordinal)
            return false;
    }
    sort_keyed(fit->lifter, fit->channels, channels);
    fit->sliding.geometry.channels = (int64_t)channels;
    return true;
}

static double fit_view(void *context, const MapView *view) {
    LayerFit *fit = context;
    const Recipe *recipe = fit->recipe;
    MapLocator locator = {.tensors = fit->lifter->tensors, .view = view};
    fit->sliding = (Sliding){.lifter = fit->lifter, .view = *view};
    size_t steps[MAX_SPATIAL_RANK];
    Progression along[MAX_SPATIAL_RANK] = {0};
    if (!find_layout(fit, &locator, steps))
        return DOES_NOT_FIT;
    for (size_t i = 0; i < recipe->product_count; i++) {
        if (!map_locate(&locator, recipe->products[i].x, &fit->taps[i]))
            return DOES_NOT_FIT;
        for (int axis = 0; axis < view->rank; axis++)
            progression_add(&along[axis], fit->taps[i].at[axis]);
    }
    fit->interior = 0;
    for (int axis = 0; axis < view->rank; axis++) {
        int64_t interior = solve_axis(fit, &locator, axis, steps[axis], along[axis].step);
        if (interior < 0)
            return DOES_NOT_FIT;
        fit->interior += (size_t)interior * steps[axis] / fit->block;
    }
    int64_t volume = find_taps(fit);
    SCRATCH_SCOPE(&fit->lifter->arena);
    bool fits = volume > 0 && windows_match_geometry(fit, &locator) &&
                find_channels(fit, scratch(fit->lifter, Keyed, recipe->product_count));
    fit->is_complete &=
        fit->sample.is_final && recipe->total_products == volume * fit->sliding.geometry.channels;
    return fits ? sliding_penalty(&fit->sliding, 0) : DOES_NOT_FIT;
}

// Whether every filter's extents are the first one's, shifted by the same at all positions.
static bool are_filters_alike(const LayerFit *fit) {
    const Extents *extents = &fit->output->extents;
    const uint32_t *tables[] = {extents->lows, extents->highs, extents->ranks};
    size_t block = fit->block;
    uint32_t *shifts = scratch(fit->lifter, uint32_t, fit->filters);
    uint32_t differences = 0;
    for (size_t t = 0; t < COUNT_OF(tables); t++) {
        const uint32_t *table = tables[t];
        for (size_t filter = 0; table != extents->highs && filter < fit->filters; filter++)
            shifts[filter] = table[word_of_output(fit, 0, filter, 0)] - table[0];
        for (size_t map = 0; map < (size_t)fit->sliding.view.batch * fit->filters; map += block) {
            const uint32_t *words = table + map * fit->area;
            const uint32_t *models =
                table + (table == extents->ranks ? 0 : map - map % fit->filters) * fit->area;
            const uint32_t *shift = shifts + map % fit->filters;
            for (size_t i = 0; block == 1 && i < fit->area; i++)
                differences |= words[i] - models[i] - *shift;
            for (size_t i = 0; block > 1 && i < fit->area * block; i += block)
                for (size_t lane = 0; lane < block; lane++)
                    differences |= words[i + lane] - models[i] - shift[lane];
        }
    }
    return differences == 0;
}

// Whether the element is the first of a channel.
static bool is_channel(MapLocator *locator, Tag element) {
    MapPoint point;
    return map_locate(locator, element, &point) && point.channel == element;
}

// A group's channels are the sample's, shifted as its extents are.
static bool list_groups(LayerFit *fit) {
    const Tag *lows = fit->output->extents.lows;
    const Tensors *tensors = fit->lifter->tensors;
    size_t size = 1;
    while (size < fit->filters && lows[interior_word(fit, fit->order[size].item)] ==
                                      lows[interior_word(fit, fit->order[0].item)])
        size++;
    size_t groups = fit->filters / size;
    size_t channels = (size_t)fit->sliding.geometry.channels;
    if (fit->filters % size != 0 || (groups > 1 && fit->sliding.view.rank == 0))
        return false;
    fit->layer.groups = (int64_t)groups;
    fit->layer.channels = scratch(fit->lifter, Tag, groups * channels);
    MapLocator locator = {.tensors = tensors, .view = &fit->sliding.view};
    for (size_t i = 0; i < fit->filters; i++) {
        Tag low = lows[interior_word(fit, fit->order[i].item)];
        if (low != lows[interior_word(fit, fit->order[i - i % size].item)])
            return false;
        Tag shift = low - lows[sample_interior(fit)];
        for (size_t k = 0; i % size == 0 && k < channels; k++) {
            Tag channel = fit->channels[k].item + shift;
            const Tensor *tensor = tensor_of(tensors, low);
            if (shift != 0 &&
                (channel - tensor->first >= tensor->size || !is_channel(&locator, channel)))
                return false;
            fit->layer.channels[i / size * channels + k] = channel;
        }
    }
    // Two groups on two tensors are two layers that share a nest.
    return groups != 2 || tensor_number(tensors, fit->layer.channels[0]) ==
                              tensor_number(tensors, fit->layer.channels[channels]);
}

// The first address past `after` that held the element, or 0.
static uint64_t find_element(const Footprint *footprint, Tag element, uint64_t after) {
    FOR_EACH (const FootprintPage *, page, &footprint->pages)
        for (size_t k = 0; page->before && page->address + PAGE_BYTES > after && k < PAGE_WORDS;
             k++)
            if (page->before[k] == element && page->address + 4 * k > after)
                return page->address + 4 * k;
    return 0;
}

// Continues the sample's channels, if they lie evenly spaced from `address` on.
static bool continue_channels(LayerFit *fit, uint64_t address, size_t count) {
    size_t known = (size_t)fit->sliding.geometry.channels;
    uint64_t step = find_element(fit->footprint, fit->channels[1].item, address) - address;
    uint64_t weight_step = fit->channels[1].key - fit->channels[0].key;
    Keyed *channels = scratch(fit->lifter, Keyed, count);
    MapLocator locator = {.tensors = fit->lifter->tensors, .view = &fit->sliding.view};
    for (size_t i = 0; i < count; i++) {
        Tag channel = footprint_tag_before(fit->footprint, address + i * step);
        channels[i] = (Keyed){fit->channels[0].key + i * weight_step, channel};
        if (!tag_is_element(channel) || !is_channel(&locator, channel) ||
            (i < known &&
             (channels[i].key != fit->channels[i].key || channel != fit->channels[i].item)))
            return false;
    }
    fit->channels = channels;
    fit->sliding.geometry.channels = (int64_t)count;
    return true;
}

// A nest may take the channels in blocks, each for all positions. The last weight shows how many
// there are.
static void complete_channels(LayerFit *fit) {
    const Geometry *geometry = &fit->sliding.geometry;
    if (fit->is_complete || geometry->channels < 2)
        return;
    int64_t reach = last_weight(fit) - (int64_t)fit->channels[0].key;
    for (int axis = 0; axis < fit->sliding.view.rank; axis++)
        reach -= (geometry->kernel[axis] - 1) * fit->tap_steps[axis];
    int64_t count = reach / max_of((int64_t)(fit->channels[1].key - fit->channels[0].key), 1) + 1;
    for (uint64_t address = 0;
         count > geometry->channels &&
         (uint64_t)count <= fit->footprint->pages.count * PAGE_WORDS &&
         (address = find_element(fit->footprint, fit->channels[0].item, address));)
        continue_channels(fit, address, (size_t)count);
}

// Weights that fill their range show that the sample lacks no channel, and the window no tap.
static bool list_weights(LayerFit *fit) {
    enum { MOST_SPREAD = 4 }; // a complete sample's weights may have gaps, as for padded channels
    const Geometry *geometry = &fit->sliding.geometry;
    const Extents *extents = &fit->output->extents;
    size_t taps = (size_t)map_volume(&fit->sliding.view, geometry->kernel);
    size_t width = taps * (size_t)geometry->channels;
    if (width > MOST_KEYS / fit->filters)
        return false;
    uint32_t *offsets = fit->offsets = scratch(fit->lifter, uint32_t, width);
    int64_t last = last_weight(fit);
    Progression seen = {0};
    for (size_t i = 0; i < width; i++) {
        int64_t offset = last - (int64_t)fit->channels[i / taps].key;
        for (int64_t axis = fit->sliding.view.rank - 1, rest = (int64_t)i; axis >= 0;
             rest /= geometry->kernel[axis--])
            offset -= rest % geometry->kernel[axis] * fit->tap_steps[axis];
        progression_add(&seen, offset);
        offsets[i] = (uint32_t)offset;
    }
    fit->weights = (Ordinals){extents->weights.begin + fit->order[0].key - (uint64_t)seen.high,
                              extents->weights.begin + fit->order[fit->filters - 1].key + 1};
    uint64_t span = fit->weights.end - fit->weights.begin;
    fit->needs_more = !fit->is_complete;
    if (seen.low != 0 || (int64_t)fit->order[0].key < seen.high ||
        span > width * fit->filters * (fit->is_complete ? MOST_SPREAD : 1))
        return false;
    Tag *table = fit->layer.weights = scratch(fit->lifter, Tag, width * fit->filters);
    fit->layer.weight_count = (int64_t)width;
    SCRATCH_SCOPE(&fit->lifter->arena);
    Tag *tags = scratch(fit->lifter, Tag, span);
    ordinals_read(fit->footprint->machine, fit->weights, tags);
    bool are_distinct = true;
    for (size_t i = 0; i < fit->filters; i++) {
        Tag *end = tags + (extents->weights.begin + fit->order[i].key - fit->weights.begin);
        for (size_t k = 0; k < width; k++) {
            are_distinct &= (*table++ = *(end - offsets[k])) != TAG_ZERO;
            *(end - offsets[k]) = TAG_ZERO;
        }
    }
    return are_distinct;
}

bool layer_fit(LayerFit *fit) {
    Lifter *lifter = fit->lifter;
    const Output *output = fit->output;
    fit->taps = scratch(lifter, MapPoint, fit->recipe->product_count);
    fit->channels = scratch(lifter, Keyed, fit->recipe->product_count);
    Tensor tensor = *tensor_of(lifter->tensors, fit->recipe->products[0].x);
    MapView view;
    // A window that leaves out edges of its map is rather one part of a layer.
    if (!map_search(lifter, &tensor, false, fit_view, fit, &view))
        return false;
    fit->needs_more = false;
    if (fit_view(fit, &view) >= DOES_NOT_FIT || fit->sliding.cuts > 0 || fit->filters == 0 ||
        !are_filters_alike(fit))
        return false;
    fit->layer.count = (int64_t)fit->filters;
    fit->order = scratch(lifter, Keyed, fit->filters);
    for (size_t i = 0; i < fit->filters; i++)
        fit->order[i] = (Keyed){output->extents.ranks[interior_word(fit, i)], (uint32_t)i};
    sort_keyed(lifter, fit->order, fit->filters);
    complete_channels(fit);
    return list_weights(fit) && list_groups(fit);
}

// The digests of one group's windows, by map of the batch and position, for a filter of these keys.
static void digest_windows(const LayerFit *fit, const OperandHashes *operand, int64_t group,
                           Reach *const *reaches, const uint32_t *weights, uint32_t *digests) {
    const MapView *view = &fit->sliding.view;
    int64_t at[MAX_SPATIAL_RANK] = {0};
    for (int64_t batch = 0; batch < view->batch; batch++) {
        for (size_t i = 0; i < fit->area; i++) {
            Reach reach[MAX_SPATIAL_RANK];
            for (int axis = 0; axis < view->rank; axis++)
                reach[axis] = reaches[axis][at[axis]];
            *digests++ = window_digest(operand, batch, group, reach, weights);
            for (int axis = view->rank;
                 axis-- > 0 && ++at[axis] == fit->sliding.geometry.outputs[axis];)
                at[axis] = 0;
        }
    }
}

static uint32_t filter_factor(const LayerFit *fit, size_t filter) {
    return hashing_random(fit->lifter->formula, RANDOM_FILTER, filter);
}

// A weight's key is a factor for its filter times one for its channel and tap. That tells all
// weights apart, and yet the digests of all filters follow from a single convolution.
static const uint32_t *key_weights(const LayerFit *fit, uint32_t *by_tap) {
    size_t width = (size_t)fit->layer.weight_count;
    size_t channels = (size_t)fit->sliding.geometry.channels;
    size_t taps = width / channels;
    size_t span = fit->weights.end - fit->weights.begin;
    uint32_t *by_channel = scratch(fit->lifter, uint32_t, width);
    for (size_t k = 0; k < width; k++)
        by_tap[k % taps * channels + k / taps] = by_channel[k] =
            hashing_random(fit->lifter->formula, RANDOM_TAP, k);
    uint32_t *keys = scratch(fit->lifter, uint32_t, span);
    for (size_t i = 0; span > width * fit->filters && i < span; i++)
        keys[i] = hashing_random(fit->lifter->formula, RANDOM_UNUSED_WEIGHT, i);
    for (size_t i = 0; i < fit->filters; i++) {
        uint32_t *last =
            keys + (fit->output->extents.weights.begin + fit->order[i].key - fit->weights.begin);
        uint32_t factor = filter_factor(fit, i);
        for (size_t k = 0; k < width; k++)
            *(last - fit->offsets[k]) = factor * by_channel[k];
    }
    return keys;
}

const uint32_t *layer_digests(const LayerFit *fit, uint32_t *digests) {
    Lifter *lifter = fit->lifter;
    const Geometry *geometry = &fit->sliding.geometry;
    const MapView *view = &fit->sliding.view;
    uint32_t *weights = scratch(lifter, uint32_t, (size_t)fit->layer.weight_count);
    const uint32_t *keys = key_weights(fit, weights);
    SCRATCH_SCOPE(&lifter->arena);
    OperandHashes operand = operand_hashes_new(lifter, NULL, view, fit->layer.channels,
                                               fit->layer.groups, geometry->channels);
    Reach *reaches[MAX_SPATIAL_RANK];
    for (int axis = 0; axis < view->rank; axis++) {
        reaches[axis] = scratch(lifter, Reach, (size_t)geometry->outputs[axis]);
        for (int64_t i = 0; i < geometry->outputs[axis]; i++)
            reaches[axis][i] = reach_at(fit, axis, i);
    }
    uint32_t *windows = scratch(lifter, uint32_t, (size_t)view->batch * fit->area);
    size_t group_size = fit->filters / (size_t)fit->layer.groups;
    for (size_t i = 0; i < fit->filters; i++) {
        if (i % group_size == 0)
            digest_windows(fit, &operand, (int64_t)(i / group_size), reaches, weights, windows);
        uint32_t factor = filter_factor(fit, i);
        for (size_t batch = 0; batch < (size_t)view->batch; batch++) {
            uint32_t *map = digests + word_of_output(fit, batch, fit->order[i].item, 0);
            for (size_t k = 0; k < fit->area; k++)
                map[k * fit->block] = factor * windows[batch * fit->area + k];
        }
    }
    return keys;
}

size_t layer_filter_of(const LayerFit *fit, size_t word) {
    size_t stored = filter_of_word(fit, word);
    size_t number = 0;
    while (fit->order[number].item != stored)
        number++;
    return number;
}

void layer_emit(const LayerFit *fit, Tag *results) {
    ConvLayer layer = fit->layer;
    layer.stores_rows = fit->block == fit->filters;
    ConvOutput output = conv_layer_emit(fit->sliding, &layer);
    size_t block = fit->block;
    Tag *firsts = scratch(fit->lifter, Tag, fit->filters);
    for (size_t i = 0; i < fit->filters; i++)
        firsts[fit->order[i].item] = output.first + (Tag)i * output.filter_step;
    for (size_t map = 0; map < (size_t)fit->sliding.view.batch * fit->filters; map += block) {
        const Tag *first = firsts + map % fit->filters;
        Tag offset = (Tag)(map / fit->filters) * output.batch_step;
        for (size_t position = 0; position < fit->area; position++, offset += output.position_step)
            for (size_t lane = 0; lane < block; lane++)
                *results++ = first[lane] + offset;
    }
}
