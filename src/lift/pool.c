// Maxima, minima and sums over windows that slide across a map.
#include "lift/sum_check.h"

// How much wider than any window's part on the map a kernel is looked for.
enum { MAX_HIDDEN_TAPS = 16 };

// The part of one axis that a window covers, once the padding is clipped off.
typedef struct {
    int32_t low, high;
} Interval;

typedef struct {
    Lifter *lifter;
    const Windows *windows;
    MapBox *boxes;
    Window window;
    int64_t outputs[MAX_SPATIAL_RANK];
    Keyed *intervals[MAX_SPATIAL_RANK]; // the distinct ones, in order
    size_t interval_counts[MAX_SPATIAL_RANK];
} Pool;

static uint64_t interval_key(int64_t low, int64_t high) {
    return (uint64_t)low << 32 | (uint64_t)high;
}

static Interval interval_of(uint64_t key) {
    return (Interval){(int32_t)(key >> 32), (int32_t)key};
}

// A window must be a full box within one channel. `dilation` gathers the steps inside the boxes.
static bool find_box(const Pool *pool, MapLocator *locator, size_t index, int64_t *dilation) {
    const MapView *view = locator->view;
    const Windows *windows = pool->windows;
    MapBox *box = &pool->boxes[index];
    bool is_listed = !windows->has_corners || index == windows->whole;
    int64_t steps[MAX_SPATIAL_RANK] = {0};
    int64_t farthest[MAX_SPATIAL_RANK] = {0};
    for (uint32_t i = windows->starts[index]; i < windows->starts[index + 1]; i++) {
        bool is_first = i == windows->starts[index];
        if ((is_listed && !is_first && windows->elements[i] == windows->elements[i - 1]) ||
            !map_locate(locator, windows->elements[i], &box->high))
            return false;
        if (is_first)
            box->low = box->high;
        if (box->high.channel != box->low.channel || box->high.batch != box->low.batch)
            return false;
        for (int axis = 0; axis < view->rank; axis++) {
            if (box->high.at[axis] < box->low.at[axis])
                return false;
            steps[axis] = gcd_of(steps[axis], box->high.at[axis] - box->low.at[axis]);
            farthest[axis] = max_of(farthest[axis], box->high.at[axis]);
        }
    }
    int64_t volume = 1;
    for (int axis = 0; is_listed && axis < view->rank; axis++) {
        if (steps[axis] == 0)
            continue;
        if (farthest[axis] != box->high.at[axis] ||
            (dilation[axis] != 0 && dilation[axis] != steps[axis]))
            return false;
        dilation[axis] = steps[axis];
        volume *= (box->high.at[axis] - box->low.at[axis]) / steps[axis] + 1;
    }
    return !is_listed || volume == windows->starts[index + 1] - windows->starts[index];
}

static void collect_intervals(Pool *pool, int axis) {
    Keyed *intervals = pool->intervals[axis];
    for (size_t i = 0; i < pool->windows->count; i++)
        intervals[i].key = interval_key(pool->boxes[i].low.at[axis], pool->boxes[i].high.at[axis]);
    pool->interval_counts[axis] = 0;
    FOR_EACH_GROUP (pool->lifter, group, intervals, pool->windows->count)
        intervals[pool->interval_counts[axis]++] = group.items[0];
}

static bool slides_so(const Pool *pool, int axis, int64_t size, int64_t extent, int64_t pad,
                      int64_t stride) {
    int64_t dilation = pool->window.dilation[axis];
    for (size_t i = 0; i < pool->interval_counts[axis]; i++) {
        int64_t start = (int64_t)i * stride - pad;
        Reach reach = reach_of_window(start, (extent - 1) / dilation + 1, dilation, size);
        if (reach.count == 0 || pool->intervals[axis][i].key !=
                                    interval_key(reach.at, reach.at + (reach.count - 1) * dilation))
            return false;
    }
    return true;
}

// On a small map no window may show the whole kernel. The smallest that explains them is taken.
static bool solve_axis(Pool *pool, int axis, int64_t size) {
    Window *window = &pool->window;
    size_t count = pool->interval_counts[axis];
    int64_t widest = 0;
    for (size_t i = 0; i < count; i++)
        widest = max_of(widest, interval_of(pool->intervals[axis][i].key).high -
                                    interval_of(pool->intervals[axis][i].key).low + 1);
    Interval first = interval_of(pool->intervals[axis][0].key);
    Interval second = interval_of(pool->intervals[axis][count > 1].key);
    int64_t most = window->dilation[axis] == 1 ? widest + MAX_HIDDEN_TAPS : widest;
    for (int64_t extent = widest; extent <= most; extent++) {
        for (int64_t pad = max_of(extent - 1 - first.high, 0); pad < extent; pad++) {
            int64_t stride = count == 1       ? extent
                             : second.low > 0 ? second.low + pad
                                              : second.high - first.high;
            int64_t last_stride = count > 1 && second.low == 0 ? pad : stride;
            while (stride <= last_stride &&
                   (stride < 1 || !slides_so(pool, axis, size, extent, pad, stride)))
                stride++;
            if (stride > last_stride)
                continue;
            window->kernel[axis] = (extent - 1) / window->dilation[axis] + 1;
            window->stride[axis] = stride;
            window->pad_begin[axis] = pad;
            window_close(window, axis, size, (int64_t)count);
            pool->outputs[axis] = (size + pad + window->pad_end[axis] - extent) / stride + 1;
            return true;
        }
    }
    return false;
}

static double fit(void *context, const MapView *view) {
    Pool *pool = context;
    pool->window = (Window){.rank = view->rank};
    MapLocator locator = {.tensors = pool->lifter->tensors, .view = view};
    for (size_t i = 0; i < pool->windows->count; i++)
        if (view->rank == 0 || !find_box(pool, &locator, i, pool->window.dilation))
            return DOES_NOT_FIT;
    int64_t unused = 0;
    for (int axis = 0; axis < view->rank; axis++) {
        pool->window.dilation[axis] = max_of(pool->window.dilation[axis], 1);
        collect_intervals(pool, axis);
        if (!solve_axis(pool, axis, view->size[axis]) ||
            (pool->windows->has_corners && pool->window.dilation[axis] != 1))
            return DOES_NOT_FIT;
        unused += pool->outputs[axis] > (int64_t)pool->interval_counts[axis];
    }
    // A view that we only guess must not invent outputs.
    const Tensor *tensor = tensor_of(pool->lifter->tensors, pool->windows->elements[0]);
    int64_t grid = map_volume(view, pool->outputs);
    if (!view->is_own && grid * (tensor->size / map_area(view)) > (int64_t)pool->windows->count)
        return DOES_NOT_FIT;
    return window_penalty(&pool->window, view, pool->outputs) + PENALTY_FOR_WASTE * (double)unused;
}

static int64_t interval_number(const Pool *pool, int axis, const MapBox *box) {
    uint64_t key = interval_key(box->low.at[axis], box->high.at[axis]);
    return (int64_t)keyed_search(pool->intervals[axis], pool->interval_counts[axis], key);
}

static ValueId add_pool(Lifter *lifter, Op op, ValueId input, const Window *window) {
    Attributes attributes = {.window = *window};
    if (op != OP_MIN)
        return lifter_add(lifter, op == OP_ADD ? OP_SUM_POOL : OP_MAX_POOL, &attributes, input);
    return lifter_add(lifter, OP_NEG, NULL,
                      add_pool(lifter, OP_MAX, lifter_add(lifter, OP_NEG, NULL, input), window));
}

// A window with only its corners known has every element between them.
static uint32_t digest_box(const Pool *pool, const MapView *view, int64_t block,
                           const MapBox *box) {
    DigestSeed seed = pool->lifter->formula->seed;
    uint32_t digest = 0;
    int last = view->rank - 1;
    for (MapPoint row = box->low;;) {
        Tag element = map_element(pool->lifter->tensors, view, row);
        for (int32_t at = box->low.at[last]; at <= box->high.at[last]; at++, element += (Tag)block)
            digest += DIGEST_OF_TAG(seed, element) - pool->windows->neutral;
        int axis = last - 1;
        for (; axis >= 0 && ++row.at[axis] > box->high.at[axis]; axis--)
            row.at[axis] = box->low.at[axis];
        if (axis < 0)
            return digest;
    }
}

static void emit(const Pool *pool, Op op, const MapView *view, Tensor tensor, bool keeps_shape,
                 Tag *results) {
    Lifter *lifter = pool->lifter;
    int64_t area = map_area(view);
    int64_t channels = tensor.size / view->batch / area;
    int64_t block = max_of(view->block == CHANNELS_LAST ? channels : view->block, 1);
    Tag *firsts = scratch(lifter, Tag, (size_t)channels);
    for (int64_t i = 0; i < channels; i++)
        firsts[i] = tensor.first + (Tag)((i - i % block) * area + i % block);
    ValueId input = map_build_channels(lifter, view, firsts, channels);
    ValueId value = add_pool(lifter, op, input, &pool->window);
    if (keeps_shape)
        value = lifter_reshape(lifter, value, lifter_shape(lifter, tensor.value));
    Tag first = lifter_elements(lifter, value, !keeps_shape || tensor.shape_is_known);
    for (size_t i = 0; i < pool->windows->count; i++) {
        const MapBox *box = &pool->boxes[i];
        int64_t offset = box->low.channel - tensor.first;
        int64_t index =
            box->low.batch * channels + offset / (area * block) * block + offset % block;
        for (int axis = 0; axis < view->rank; axis++)
            index = index * pool->outputs[axis] + interval_number(pool, axis, box);
        results[i] = first + (Tag)index;
        if (pool->windows->has_corners)
            pool->windows->digests[i] = digest_box(pool, view, block, box);
    }
}

// The channels and the positions of a map, as the two axes of another. LRN sums in such windows.
static bool slides_over_channels(Pool *pool, const Tensor *tensor, MapView *view) {
    Shape shape = lifter_shape(pool->lifter, tensor->value);
    if (shape.rank < 3)
        return false;
    *view = (MapView){shape.dims[0],
                      2,
                      {shape.dims[1], shape_span(&shape, 2, shape.rank)},
                      .block = CHANNELS_FIRST};
    return pool->windows->count >= tensor->size && fit(pool, view) < DOES_NOT_FIT &&
           pool->window.kernel[1] == 1 && pool->outputs[0] == view->size[0] &&
           pool->outputs[1] == view->size[1];
}

bool pool_lift(Lifter *lifter, Op op, const Windows *windows, bool own_shape_only, Tag *results) {
    Pool pool = {lifter, windows, .boxes = scratch(lifter, MapBox, windows->count)};
    for (int axis = 0; axis < MAX_SPATIAL_RANK; axis++)
        pool.intervals[axis] = scratch(lifter, Keyed, windows->count);
    Tensor tensor = *tensor_of(lifter->tensors, windows->elements[0]);
    MapView view;
    bool keeps_shape = op == OP_ADD && slides_over_channels(&pool, &tensor, &view);
    if (!keeps_shape && !map_search(lifter, &tensor, own_shape_only, fit, &pool, &view))
        return false;
    fit(&pool, &view);
    emit(&pool, op, &view, tensor, keeps_shape, results);
    return true;
}

// The centred window that the boxes show. False if no two positions would have the same box.
static bool find_centred_window(Pool *pool, const MapView *view) {
    Window *window = &pool->window;
    *window = (Window){.rank = view->rank};
    bool has_equal_boxes = false;
    for (int axis = 0; axis < view->rank; axis++) {
        int64_t pad = view->size[axis] - 1;
        for (size_t i = 0; i < pool->windows->count; i++)
            pad = min_of(pad, pool->boxes[i].high.at[axis]);
        window->pad_begin[axis] = window->pad_end[axis] = pad;
        window->kernel[axis] = 2 * pad + 1;
        window->stride[axis] = window->dilation[axis] = 1;
        has_equal_boxes |= window->kernel[axis] > view->size[axis];
    }
    return has_equal_boxes;
}

static bool is_box_at(const Pool *pool, const MapView *view, const MapBox *box, int64_t position) {
    for (int axis = view->rank - 1; axis >= 0; position /= view->size[axis--]) {
        int64_t at = position % view->size[axis];
        int64_t pad = pool->window.pad_begin[axis];
        if (box->low.at[axis] != max_of(at - pad, 0) ||
            box->high.at[axis] != min_of(at + pad, view->size[axis] - 1))
            return false;
    }
    return true;
}

// Equal windows get their positions in the order in which they are stored, or else were computed.
static bool place_boxes(const Pool *pool, const MapView *view, const Tensor *tensor, Tag *places) {
    bool *is_taken = scratch(pool->lifter, bool, tensor->size);
    int64_t area = map_area(view);
    Keyed *order = scratch(pool->lifter, Keyed, pool->windows->count);
    for (size_t i = 0; i < pool->windows->count; i++)
        order[i] = (Keyed){pool->windows->places ? pool->windows->places[i] : 0, (uint32_t)i};
    sort_keyed(pool->lifter, order, pool->windows->count);
    for (size_t k = 0; k < pool->windows->count; k++) {
        size_t i = order[k].item;
        int64_t plane =
            (pool->windows->elements[pool->windows->starts[i]] - tensor->first) / area * area;
        int64_t position = 0;
        while (position < area &&
               (is_taken[plane + position] || !is_box_at(pool, view, &pool->boxes[i], position)))
            position++;
        if (position == area)
            return false;
        is_taken[plane + position] = true;
        places[i] = (Tag)(plane + position);
    }
    return true;
}

bool pool_lift_small_map(Lifter *lifter, Op op, const Windows *windows, Tag *results) {
    enum { LARGEST_AREA = 256 }; // placing the boxes takes the square of the area
    Tensor tensor = *tensor_of(lifter->tensors, windows->elements[0]);
    Shape shape = lifter_shape(lifter, tensor.value);
    if (windows->count != tensor.size || shape.rank < 3 || shape.rank > MAX_SPATIAL_RANK + 2 ||
        shape_span(&shape, 2, shape.rank) > LARGEST_AREA)
        return false;
    MapView view = map_own_view(&shape, CHANNELS_FIRST);
    Pool pool = {lifter, windows, .boxes = scratch(lifter, MapBox, windows->count)};
    MapLocator locator = {.tensors = lifter->tensors, .view = &view};
    int64_t dilation[MAX_SPATIAL_RANK] = {1, 1, 1};
    for (size_t i = 0; i < windows->count; i++)
        if (!find_box(&pool, &locator, i, dilation))
            return false;
    if (!find_centred_window(&pool, &view) || !place_boxes(&pool, &view, &tensor, results))
        return false;
    Tag first = lifter_elements(lifter, add_pool(lifter, op, tensor.value, &pool.window),
                                tensor.shape_is_known);
    for (size_t i = 0; i < windows->count; i++)
        results[i] += first;
    return true;
}
