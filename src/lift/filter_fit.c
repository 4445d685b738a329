#include "lift/filter_fit.h"

enum { MAX_PASSES = 16, UNPLACED = TAG_ZERO, PLACED = TAG_UNNAMED };

// The lowest and highest of some coordinates, and the largest step that reaches them all.
typedef struct {
    int64_t first, low, high, step;
    bool is_started;
} Spread;

static void spread_add(Spread *spread, int64_t at) {
    if (!spread->is_started)
        *spread = (Spread){at, at, at, 0, true};
    spread->low = min_of(spread->low, at);
    spread->high = max_of(spread->high, at);
    if (spread->step != 1)
        spread->step = gcd_of(spread->step, at - spread->first);
}

static int64_t spread_count(const Spread *spread) {
    return spread->step ? (spread->high - spread->low) / spread->step + 1 : 1;
}

static MapPoint difference(MapPoint point, const MapPoint *other) {
    point.batch -= other->batch;
    for (int axis = 0; axis < MAX_SPATIAL_RANK; axis++)
        point.at[axis] -= other->at[axis];
    return point;
}

// Rules out most views at a glance: the products of one sum fill a box.
static bool first_sum_is_box(const Placing *placing, const Filter *filter, const MapView *view) {
    const Sums *sums = placing->contraction->sums;
    uint32_t sum = filter->sums[0].item;
    uint32_t count = sums->starts[sum + 1] - sums->starts[sum];
    Spread spreads[MAX_SPATIAL_RANK] = {0};
    for (uint32_t i = sums->starts[sum]; i < sums->starts[sum + 1]; i++) {
        MapPoint point;
        if (!map_locate(placing->contraction->lifter->tensors, view, sums->products[i].x, &point))
            return false;
        for (int axis = 0; axis < view->rank; axis++)
            spread_add(&spreads[axis], point.at[axis]);
    }
    int64_t volume = 1;
    for (int axis = 0; axis < view->rank; axis++)
        volume *= spread_count(&spreads[axis]);
    return count != sums->totals[sum] || count % volume == 0;
}

typedef enum { SUM_PLACED, SUM_WAITS, SUM_CONFLICTS } Outcome;

static Outcome place_sum(Placing *placing, uint32_t sum, const MapView *view, bool is_first) {
    const Contraction *contraction = placing->contraction;
    const Sums *sums = contraction->sums;
    const Tensors *tensors = contraction->lifter->tensors;
    uint32_t known = sums->starts[sum];
    while (!is_first && placing->taps[first_use_of(contraction, known)].channel == UNPLACED)
        if (++known == sums->starts[sum + 1])
            return SUM_WAITS;
    MapPoint origin;
    if (!map_locate(tensors, view, sums->products[known].x, &origin))
        return SUM_CONFLICTS;
    if (!is_first)
        origin = difference(origin, &placing->taps[first_use_of(contraction, known)]);
    origin.channel = PLACED;
    placing->origins[sum] = origin;
    for (uint32_t i = sums->starts[sum]; i < sums->starts[sum + 1]; i++) {
        MapPoint point;
        MapPoint *tap = &placing->taps[first_use_of(contraction, i)];
        if (!map_locate(tensors, view, sums->products[i].x, &point))
            return SUM_CONFLICTS;
        point = difference(point, &origin);
        if (point.batch != 0 ||
            (tap->channel != UNPLACED && memcmp(tap, &point, sizeof point) != 0))
            return SUM_CONFLICTS;
        *tap = point;
    }
    return SUM_PLACED;
}

static bool place_sums(Placing *placing, const Filter *filter, const MapView *view) {
    const Sums *sums = placing->contraction->sums;
    for (uint32_t m = 0; m < filter->sum_count; m++) {
        uint32_t sum = filter->sums[m].item;
        placing->origins[sum].channel = UNPLACED;
        for (uint32_t i = sums->starts[sum]; i < sums->starts[sum + 1]; i++)
            placing->taps[i].channel = UNPLACED;
    }
    for (int pass = 0; pass < MAX_PASSES; pass++) {
        bool is_complete = true;
        for (uint32_t m = 0; m < filter->sum_count; m++) {
            if (placing->origins[filter->sums[m].item].channel == PLACED)
                continue;
            Outcome outcome = place_sum(placing, filter->sums[m].item, view, m == 0);
            if (outcome == SUM_CONFLICTS)
                return false;
            is_complete &= outcome == SUM_PLACED;
        }
        if (is_complete)
            return true;
    }
    return false;
}

// Measures the taps and origins, and shifts them so that the first tap is at the origin.
static void measure_axis(Placing *placing, const Filter *filter, int axis, Geometry *geometry) {
    const Sums *sums = placing->contraction->sums;
    Spread taps = {0};
    Spread origins = {0};
    for (int shifting = 0; shifting < 2; shifting++) {
        for (uint32_t m = 0; m < filter->sum_count; m++) {
            uint32_t sum = filter->sums[m].item;
            if (shifting)
                spread_add(&origins, placing->origins[sum].at[axis] += (int32_t)taps.low);
            for (uint32_t i = sums->starts[sum]; i < sums->starts[sum + 1]; i++) {
                if (placing->taps[i].channel == UNPLACED)
                    continue;
                if (shifting)
                    placing->taps[i].at[axis] -= (int32_t)taps.low;
                else
                    spread_add(&taps, placing->taps[i].at[axis]);
            }
        }
    }
    geometry->kernel[axis] = spread_count(&taps);
    geometry->dilation[axis] = max_of(taps.step, 1);
    geometry->start[axis] = origins.low;
    geometry->stride[axis] = origins.step;
    geometry->outputs[axis] = spread_count(&origins);
}

int64_t filter_position(const Placing *placing, uint32_t sum, const MapView *view,
                        const Geometry *geometry) {
    int64_t products = geometry->channels;
    int64_t position = 0;
    for (int axis = 0; axis < view->rank; axis++) {
        int64_t origin = placing->origins[sum].at[axis];
        int64_t dilation = geometry->dilation[axis];
        int64_t before = origin < 0 ? (dilation - 1 - origin) / dilation : 0;
        products *=
            min_of(geometry->kernel[axis], (view->size[axis] - 1 - origin) / dilation + 1) - before;
        position = position * geometry->outputs[axis] +
                   (origin - geometry->start[axis]) / max_of(geometry->stride[axis], 1);
    }
    return products == placing->contraction->sums->totals[sum] ? position : -1;
}

bool filter_fit(Placing *placing, const Filter *filter, const MapView *view, Geometry *geometry) {
    if ((!view->is_own && !first_sum_is_box(placing, filter, view)) ||
        !place_sums(placing, filter, view))
        return false;
    *geometry = (Geometry){0};
    int64_t taps = 1;
    int64_t outputs = view->batch;
    for (int axis = 0; axis < view->rank; axis++) {
        measure_axis(placing, filter, axis, geometry);
        taps *= geometry->kernel[axis];
        outputs *= geometry->outputs[axis];
    }
    geometry->channels = filter->weight_count / taps;
    if (filter->weight_count % taps != 0)
        return false;
    for (uint32_t m = 0; m < filter->sum_count; m++)
        outputs -= filter_position(placing, filter->sums[m].item, view, geometry) >= 0;
    return outputs <= 0;
}
