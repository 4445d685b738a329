// Gathers the filters that slide alike over the same channels into one Conv.
#include "lift/conv_layer.h"
#include "lift/sum_check.h"

// A view that leaves more of a filter's sums over than this has only found a part of it. Spare
// vector lanes and spilled parts of sums can be as many as the outputs.
static const double MOST_UNEXPLAINED = 0.6;

// The filters that have one geometry under one view.
typedef struct {
    Contraction *contraction;
    Placing placing, spare_placing;
    const Filter *example;
    Sliding sliding;
} Family;

// Sets `use` to the first use of each of the filter's weights.
#define FOR_EACH_WEIGHT(family, filter, use)                      \
    FOR_EACH_SUM (filter, sum_)                                   \
        FOR_EACH_PRODUCT ((family)->contraction->sums, sum_, use) \
            if ((family)->placing.taps[use].channel != TAG_ZERO)

static int64_t tap_number(const Family *family, uint32_t use) {
    int64_t tap = 0;
    for (int axis = 0; axis < family->sliding.view.rank; axis++) {
        int32_t at = family->placing.taps[use].at[axis];
        int32_t dilation = (int32_t)family->sliding.geometry.dilation[axis];
        tap = tap * family->sliding.geometry.kernel[axis] + (dilation == 1 ? at : at / dilation);
    }
    return tap;
}

// Folding a batch norm multiplies a filter's stored weights by one factor.
static uint64_t stored_at(const Formula *formula, Tag weight, int depth) {
    enum { MAX_DEPTH = 4 };
    Tag operands[3];
    uint64_t address = formula_address(formula, weight);
    ExprOp op = formula_op(formula, weight);
    int count = address || depth == MAX_DEPTH || op == EXPR_ADD || op == EXPR_SUB
                    ? 0
                    : formula_operands(formula, weight, operands);
    for (int i = 0; i < count && !address; i++)
        address = stored_at(formula, operands[i], depth + 1);
    return address;
}

// The channels in the order of their weights in memory, which is the source's. Unrolled code may
// have them in a pool of literals instead, whose order says nothing.
static bool list_channels(const Family *family, const Filter *filter, Tag *channels) {
    Lifter *lifter = family->contraction->lifter;
    Keyed *order = scratch(lifter, Keyed, filter->weight_count);
    Tag *words = scratch(lifter, Tag, filter->weight_count);
    int64_t count = 0;
    FOR_EACH_WEIGHT (family, filter, use) {
        Tag weight = family->contraction->sums->products[use].w;
        Tag channel = family->placing.taps[use].channel;
        if (tap_number(family, use) != 0)
            continue;
        uint64_t address = stored_at(lifter->formula, weight, 0);
        order[count++] = (Keyed){address ? address : channel, channel};
    }
    sort_keyed(lifter, order, (size_t)count);
    for (int64_t i = 0; i < count; i++)
        words[i] = (Tag)((order[i].key - order[0].key) / 4);
    bool share_a_factor = count > 1 && order[0].key == order[1].key;
    if (count > 0 && (share_a_factor || !strides_find(words, (size_t)count, &(Strides){0}))) {
        for (int64_t i = 0; i < count; i++)
            order[i].key = order[i].item;
        sort_keyed(lifter, order, (size_t)count);
    }
    for (int64_t i = 0; i < count && count == family->sliding.geometry.channels; i++)
        channels[i] = order[i].item;
    return count == family->sliding.geometry.channels;
}

// `by_tag` is the group's channels with their numbers, sorted.
static bool place_weights(const Family *family, const Filter *filter, const Keyed *by_tag,
                          Tag *weights) {
    int64_t channels = family->sliding.geometry.channels;
    int64_t taps = filter->weight_count / channels;
    int64_t low = 0;
    FOR_EACH_WEIGHT (family, filter, use) {
        Tag channel = family->placing.taps[use].channel;
        // Most often it is the channel of the weight before, or the next one.
        low += by_tag[low].key != channel && low + 1 < channels;
        if (by_tag[low].key != channel)
            low = (int64_t)keyed_search(by_tag, (size_t)channels, channel);
        Tag *slot = &weights[by_tag[low].item * taps + tap_number(family, use)];
        if (by_tag[low].key != channel || *slot != TAG_ZERO)
            return false;
        *slot = family->contraction->sums->products[use].w;
    }
    return true;
}

static Keyed *channels_by_tag(const Family *family, const Tag *channels) {
    Lifter *lifter = family->contraction->lifter;
    size_t count = (size_t)family->sliding.geometry.channels;
    Keyed *by_tag = scratch(lifter, Keyed, count);
    for (size_t k = 0; k < count; k++)
        by_tag[k] = (Keyed){channels[k], (uint32_t)k};
    sort_keyed(lifter, by_tag, count);
    return by_tag;
}

// Under a wrong view the number of weights may be right, but not each channel has every tap.
static bool has_whole_kernel(const Family *family, const Filter *filter) {
    Lifter *lifter = family->contraction->lifter;
    SCRATCH_SCOPE(&lifter->arena);
    Tag *channels = scratch(lifter, Tag, filter->weight_count);
    return list_channels(family, filter, channels) &&
           place_weights(family, filter, channels_by_tag(family, channels),
                         scratch(lifter, Tag, filter->weight_count));
}

static double fit(void *context, const MapView *view) {
    Family *family = context;
    if (!filter_fit(&family->placing, family->example, view, &family->sliding.geometry) ||
        family->placing.unexplained > MOST_UNEXPLAINED)
        return DOES_NOT_FIT;
    family->sliding.view = *view;
    if (!has_whole_kernel(family, family->example))
        return DOES_NOT_FIT;
    return sliding_penalty(&family->sliding, family->placing.unexplained);
}

// `filters` name those of one Conv, group by group.
static bool gather_layer(const Family *family, const Keyed *filters, ConvLayer *layer) {
    Lifter *lifter = family->contraction->lifter;
    const Filter *all = family->contraction->filters;
    int64_t channels = family->sliding.geometry.channels;
    int64_t group_size = layer->count / layer->groups;
    layer->channels = scratch(lifter, Tag, (size_t)(layer->groups * channels));
    layer->weights = scratch(lifter, Tag, (size_t)(layer->count * layer->weight_count));
    const Keyed *by_tag = NULL;
    for (int64_t i = 0; i < layer->count; i++) {
        if (i % group_size == 0) {
            Tag *group_channels = layer->channels + i / group_size * channels;
            if (!list_channels(family, &all[filters[i].item], group_channels))
                return false;
            by_tag = channels_by_tag(family, group_channels);
        }
        if (!place_weights(family, &all[filters[i].item], by_tag,
                           layer->weights + i * layer->weight_count))
            return false;
    }
    Place first = all[filters[0].item].place, last = all[filters[layer->count - 1].item].place;
    layer->stores_rows =
        // NOLINTNEXTLINE(clang-analyzer-core.DivideZero): a layer has at least one filter
        first.buffer_size == 0 || (last.index - first.index + 1) % layer->count == 0;
    return true;
}

// Whether the sum has just the products that the window has where it is placed.
static bool has_products_of_window(const Family *family, const OperandHashes *operand,
                                   int64_t group, const uint32_t *weights, uint32_t sum) {
    const Geometry *geometry = &family->sliding.geometry;
    const MapPoint *origin = &family->placing.origins[sum];
    Reach reach[MAX_SPATIAL_RANK];
    for (int axis = 0; axis < operand->view.rank; axis++)
        reach[axis] = reach_of_window(origin->at[axis], geometry->kernel[axis],
                                      geometry->dilation[axis], operand->view.size[axis]);
    return window_digest(operand, origin->batch, group, reach, weights) ==
           sum_digest(family->contraction->lifter, family->contraction->sums, sum);
}

static void give_results(const Family *family, const Keyed *filters, const ConvLayer *layer,
                         ConvOutput output) {
    Contraction *contraction = family->contraction;
    Lifter *lifter = contraction->lifter;
    const Sliding *sliding = &family->sliding;
    int64_t channels = sliding->geometry.channels;
    int64_t taps = family->example->weight_count / channels;
    OperandHashes operand = operand_hashes_new(lifter, contraction->sums->factors, &sliding->view,
                                               layer->channels, layer->groups, channels);
    uint32_t *weights = scratch(lifter, uint32_t, family->example->weight_count);
    for (int64_t i = 0; i < layer->count; i++) {
        const Tag *tags = layer->weights + i * taps * channels;
        for (int64_t tap = 0; tap < taps; tap++)
            for (int64_t k = 0; k < channels; k++)
                weights[tap * channels + k] =
                    DIGEST_OF_TAG(lifter->formula->seed, tags[k * taps + tap]);
        int64_t group = i / (layer->count / layer->groups);
        Filter *filter = &contraction->filters[filters[i].item];
        filter->is_done = true;
        FOR_EACH_SUM (filter, sum) {
            int64_t position =
                filter_position(&family->placing, sum, &sliding->view, &sliding->geometry);
            int64_t index = family->placing.origins[sum].batch * (int64_t)output.batch_step +
                            i * output.filter_step + position * output.position_step;
            contraction->results[sum] =
                position < 0 ? unlifted(UNLIFTED_UNFINISHED)
                : has_products_of_window(family, &operand, group, weights, sum)
                    ? output.first + (Tag)index
                    : unlifted(UNLIFTED_STRAY);
        }
    }
}

static void emit(Family *family, const Keyed *filters, size_t count, size_t groups) {
    SCRATCH_SCOPE(&family->contraction->lifter->arena);
    ConvLayer layer = {(int64_t)count, (int64_t)groups,
                       .weight_count = family->example->weight_count};
    if (gather_layer(family, filters, &layer))
        give_results(family, filters, &layer, conv_layer_emit(family->sliding, &layer));
}

static uint64_t channel_set_key(const Family *family, const Filter *filter) {
    uint64_t key = 0;
    FOR_EACH_WEIGHT (family, filter, use)
        key += hash_mix(family->placing.taps[use].channel, 0);
    return key;
}

// `members` are keyed by their set of channels. Sets with equally many filters are a Conv's groups.
static void emit_groups(Family *family, Keyed *members, size_t count) {
    const Contraction *contraction = family->contraction;
    size_t groups = keyed_number_groups(contraction->lifter, members, count);
    bool is_one_layer = family->sliding.view.rank > 0;
    FOR_EACH_GROUP (contraction->lifter, group, members, count)
        is_one_layer &= group.count * groups == count;
    // Two such sets in different tensors are more likely two layers.
    if (is_one_layer &&
        (groups != 2 ||
         filter_source(contraction, &contraction->filters[members[0].item]) ==
             filter_source(contraction, &contraction->filters[members[count / 2].item])))
        emit(family, members, count, groups);
    else
        FOR_EACH_GROUP (contraction->lifter, group, members, count)
            emit(family, group.items, group.count, 1);
}

// The lanes that a horizontal sum leaves in registers have weights that none of them lists. Trying
// every view for those would take seconds.
static bool may_have_whole_sum(const Sums *sums, const Filter *filter) {
    FOR_EACH_SUM (filter, sum)
        if (sums->totals[sum] <= filter->weight_count)
            return true;
    return false;
}

// Takes the filters from `first` on that are like it. Those that fit nothing are not tried again.
static void lift_family(Family *family, size_t first, bool *is_tried, Keyed *members) {
    Contraction *contraction = family->contraction;
    const Filter *example = family->example = &contraction->filters[first];
    Tensor tensor = *filter_source(contraction, example);
    MapView view;
    bool found = may_have_whole_sum(contraction->sums, example) &&
                 map_search(contraction->lifter, &tensor, false, fit, family, &view) &&
                 fit(family, &view) < DOES_NOT_FIT;
    size_t count = 0;
    size_t open = 0;
    for (size_t i = first; i < contraction->filter_count; i++) {
        const Filter *filter = &contraction->filters[i];
        if (filter->is_done || is_tried[i] || filter->layer != example->layer)
            continue;
        open++;
        if (filter->weight_count != example->weight_count)
            continue;
        Geometry geometry;
        is_tried[i] = found ? filter_fit(&family->placing, filter, &view, &geometry) &&
                                  memcmp(&geometry, &family->sliding.geometry, sizeof geometry) == 0
                            : filter->is_dense == example->is_dense;
        if (found && is_tried[i])
            members[count++] = (Keyed){channel_set_key(family, filter), (uint32_t)i};
    }
    // The search for a ConvTranspose must not disturb what the fit has found.
    if (!transposed_lift(contraction, &family->spare_placing, example, count < open) && count > 0)
        emit_groups(family, members, count);
}

void convolution_lift(Contraction *contraction) {
    Lifter *lifter = contraction->lifter;
    Family family = {.contraction = contraction, .sliding.lifter = lifter};
    bool *is_tried = scratch(lifter, bool, contraction->filter_count);
    Keyed *members = scratch(lifter, Keyed, contraction->filter_count);
    for (size_t i = 0; i < contraction->filter_count; i++) {
        if (contraction->filters[i].is_done || is_tried[i])
            continue;
        if (!family.placing.taps) {
            family.placing = placing_new(contraction);
            family.spare_placing = placing_new(contraction);
        }
        lift_family(&family, i, is_tried, members);
    }
}
