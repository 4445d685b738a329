#include "lift/filter_fit.h"

#include "lift/sum_check.h"

// A sum waits for another pass until a weight of it is placed. Spare lanes of a vector can leave a
// few sums of the wrong elements about.
enum { MAX_PASSES = 16, STRAYS_ALLOWED = 4 };
// What an origin has in place of a channel.
enum { UNPLACED = TAG_ZERO, PLACED, STRAY };

Placing placing_new(const Contraction *contraction) {
    Lifter *lifter = contraction->lifter;
    const Sums *sums = contraction->sums;
    return (Placing){.contraction = contraction,
                     .origins = scratch(lifter, MapPoint, sums->count),
                     .taps = scratch(lifter, MapPoint, sums->starts[sums->count]),
                     .added = scratch(lifter, uint32_t, sums->starts[sums->count] + 1)};
}

static MapPoint difference(MapPoint point, const MapPoint *other) {
    point.batch -= other->batch;
    for (int axis = 0; axis < MAX_SPATIAL_RANK; axis++)
        point.at[axis] -= other->at[axis];
    return point;
}

static uint32_t best_known_sum(const Sums *sums, const Filter *filter) {
    uint32_t best = filter->sums[0].item;
    FOR_EACH_SUM (filter, sum)
        best = sums_known(sums, sum) > sums_known(sums, best) ? sum : best;
    return best;
}

// Rules out most views at a glance: the products of one sum fill a box.
static bool first_sum_is_box(const Placing *placing, const Filter *filter, const MapView *view) {
    const Sums *sums = placing->contraction->sums;
    uint32_t sum = filter->sums[0].item;
    uint32_t count = sums_known(sums, sum);
    Progression along[MAX_SPATIAL_RANK] = {0};
    MapLocator locator = {.tensors = placing->contraction->lifter->tensors, .view = view};
    FOR_EACH_PRODUCT (sums, sum, i) {
        MapPoint point;
        if (!map_locate(&locator, sums->products[i].x, &point))
            return false;
        for (int axis = 0; axis < view->rank; axis++)
            progression_add(&along[axis], point.at[axis]);
    }
    int64_t volume = 1;
    for (int axis = 0; axis < view->rank; axis++)
        volume *= progression_count(&along[axis]);
    return count != sums->totals[sum] || count % volume == 0;
}

typedef enum { SUM_PLACED, SUM_WAITS, SUM_CONFLICTS } Outcome;

static Outcome place_sum(Placing *placing, uint32_t sum, MapLocator *locator, bool is_first) {
    const Contraction *contraction = placing->contraction;
    const Sums *sums = contraction->sums;
    uint32_t known = sums->starts[sum];
    while (!is_first && placing->taps[first_use_of(contraction, known)].channel == UNPLACED)
        if (++known == sums->starts[sum + 1])
            return SUM_WAITS;
    MapPoint origin;
    if (!map_locate(locator, sums->products[known].x, &origin))
        return SUM_CONFLICTS;
    if (!is_first)
        origin = difference(origin, &placing->taps[first_use_of(contraction, known)]);
    uint32_t added = 0;
    FOR_EACH_PRODUCT (sums, sum, i) {
        MapPoint point = {0};
        MapPoint *tap = &placing->taps[placing->added[added] = first_use_of(contraction, i)];
        bool fits = map_locate(locator, sums->products[i].x, &point) && point.batch == origin.batch;
        point = difference(point, &origin);
        if (!fits || (tap->channel != UNPLACED && memcmp(tap, &point, sizeof point) != 0)) {
            while (added > 0)
                placing->taps[placing->added[--added]].channel = UNPLACED;
            return SUM_CONFLICTS;
        }
        added += tap->channel == UNPLACED;
        *tap = point;
    }
    origin.channel = PLACED;
    placing->origins[sum] = origin;
    return SUM_PLACED;
}

static bool place_sums(Placing *placing, const Filter *filter, const MapView *view) {
    const Sums *sums = placing->contraction->sums;
    FOR_EACH_SUM (filter, sum) {
        placing->origins[sum].channel = UNPLACED;
        FOR_EACH_PRODUCT (sums, sum, i)
            placing->taps[i].channel = UNPLACED;
    }
    MapLocator locator = {.tensors = placing->contraction->lifter->tensors, .view = view};
    uint32_t placed =
        place_sum(placing, best_known_sum(sums, filter), &locator, true) == SUM_PLACED;
    uint32_t strays = 0;
    for (int pass = 0; placed > 0 && pass < MAX_PASSES; pass++) {
        bool is_complete = true;
        FOR_EACH_SUM (filter, sum) {
            if (placing->origins[sum].channel != UNPLACED)
                continue;
            Outcome outcome = place_sum(placing, sum, &locator, false);
            placed += outcome == SUM_PLACED;
            is_complete &= outcome != SUM_WAITS;
            if (outcome != SUM_CONFLICTS)
                continue;
            placing->origins[sum].channel = STRAY;
            if (++strays > placed + STRAYS_ALLOWED)
                return false;
        }
        if (is_complete)
            return true;
    }
    return false;
}

// Measures the taps, and shifts them and the origins so that the first tap is at the origin.
static void measure_taps(Placing *placing, const Filter *filter, int axis, Geometry *geometry) {
    const Sums *sums = placing->contraction->sums;
    Progression taps = {0};
    FOR_EACH_SUM (filter, sum)
        FOR_EACH_PRODUCT (sums, sum, i)
            if (placing->taps[i].channel != UNPLACED)
                progression_add(&taps, placing->taps[i].at[axis]);
    FOR_EACH_SUM (filter, sum) {
        placing->origins[sum].at[axis] += (int32_t)taps.low;
        FOR_EACH_PRODUCT (sums, sum, i)
            placing->taps[i].at[axis] -= (int32_t)taps.low;
    }
    geometry->kernel[axis] = progression_count(&taps);
    geometry->dilation[axis] = max_of(taps.step, 1);
}

static bool is_finished(const Placing *placing, uint32_t sum, const MapView *view,
                        const Geometry *geometry) {
    int64_t products = geometry->channels;
    for (int axis = 0; axis < view->rank; axis++)
        products *= reach_of_window(placing->origins[sum].at[axis], geometry->kernel[axis],
                                    geometry->dilation[axis], view->size[axis])
                        .count;
    return placing->origins[sum].channel == PLACED &&
           products == placing->contraction->sums->totals[sum];
}

int64_t filter_position(const Placing *placing, uint32_t sum, const MapView *view,
                        const Geometry *geometry) {
    int64_t position = 0;
    for (int axis = 0; axis < view->rank; axis++)
        position = position * geometry->outputs[axis] +
                   (placing->origins[sum].at[axis] - geometry->start[axis]) /
                       max_of(geometry->stride[axis], 1);
    return is_finished(placing, sum, view, geometry) ? position : -1;
}

bool filter_fit(Placing *placing, const Filter *filter, const MapView *view, Geometry *geometry) {
    if (view->batch > filter->sum_count ||
        (!view->is_own && !first_sum_is_box(placing, filter, view)) ||
        !place_sums(placing, filter, view))
        return false;
    *geometry = (Geometry){0};
    for (int axis = 0; axis < view->rank; axis++)
        measure_taps(placing, filter, axis, geometry);
    int64_t taps = map_volume(view, geometry->kernel);
    geometry->channels = filter->weight_count / taps;
    if (filter->weight_count % taps != 0)
        return false;
    Progression origins[MAX_SPATIAL_RANK] = {0};
    int64_t finished = 0;
    FOR_EACH_SUM (filter, sum) {
        if (!is_finished(placing, sum, view, geometry))
            continue;
        finished++;
        for (int axis = 0; axis < view->rank; axis++)
            progression_add(&origins[axis], placing->origins[sum].at[axis]);
    }
    int64_t outputs = view->batch;
    for (int axis = 0; axis < view->rank; axis++) {
        geometry->start[axis] = origins[axis].low;
        geometry->stride[axis] = origins[axis].step;
        outputs *= geometry->outputs[axis] = progression_count(&origins[axis]);
    }
    placing->unexplained = 1 - (double)finished / filter->sum_count;
    return finished >= outputs;
}
