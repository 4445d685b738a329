#include "lift/map_view.h"

#include <math.h>

enum { MAX_DIVISORS = 1600 }; // enough for any size below 2^32

// Up to this penalty a guessed shape is kept, so that neighbouring operators agree.
static const double ORDINARY = 1.9; // just below PENALTY_FOR_UNEVEN
// From this penalty on, a view may have explained just one map of a batch.
static const double PARTIAL = 30;

MapView map_own_view(const Shape *shape, int64_t block) {
    MapView view = {shape->dims[0], shape->rank - 2, .block = block, .is_own = true};
    memcpy(view.size, &shape->dims[block == CHANNELS_LAST ? 1 : 2],
           (size_t)view.rank * sizeof *view.size);
    return view;
}

int64_t map_volume(const MapView *view, const int64_t *sizes) {
    int64_t volume = 1;
    for (int axis = 0; axis < view->rank; axis++)
        volume *= sizes[axis];
    return volume;
}

int64_t map_area(const MapView *view) {
    return map_volume(view, view->size);
}

bool map_locator_enter(MapLocator *locator, Tag first, uint32_t size) {
    const MapView *view = locator->view;
    locator->first = first;
    locator->area = (uint32_t)map_area(view);
    locator->map_size = size / (uint32_t)view->batch;
    locator->block =
        view->block == CHANNELS_LAST ? locator->map_size / locator->area : (uint32_t)view->block;
    bool fits = locator->block != 0 && size % (view->batch * locator->area * locator->block) == 0;
    locator->size = fits ? size : 0;
    return fits;
}

static bool enter_tensor(MapLocator *locator, Tag element) {
    const Tensor *tensor = tensor_of(locator->tensors, element);
    return map_locator_enter(locator, tensor->first, tensor->size);
}

bool map_locate(MapLocator *locator, Tag element, MapPoint *point) {
    if (element - locator->first >= locator->size && !enter_tensor(locator, element))
        return false;
    const MapView *view = locator->view;
    uint32_t index = element - locator->first;
    uint32_t batch = index < locator->map_size ? 0 : index / locator->map_size;
    uint32_t within = index - batch * locator->map_size;
    uint32_t position = (locator->block == 1 ? within : within / locator->block) % locator->area;
    *point = (MapPoint){locator->first + within - position * locator->block, (int32_t)batch, {0}};
    for (int axis = view->rank - 1; axis > 0; position /= (uint32_t)view->size[axis--])
        point->at[axis] = (int32_t)(position % (uint32_t)view->size[axis]);
    point->at[0] = (int32_t)position;
    return true;
}

Tag map_element(const Tensors *tensors, const MapView *view, MapPoint point) {
    int64_t map_size = tensor_of(tensors, point.channel)->size / view->batch;
    int64_t block = view->block == CHANNELS_LAST ? map_size / map_area(view) : view->block;
    int64_t position = 0;
    for (int axis = 0; axis < view->rank; axis++)
        position = position * view->size[axis] + point.at[axis];
    return point.channel + (Tag)(point.batch * map_size + position * block);
}

Shape map_shape(int64_t batch, int64_t channels, int rank, const int64_t *size) {
    Shape shape = {.rank = 2 + rank, .dims = {batch, channels}};
    memcpy(&shape.dims[2], size, (size_t)rank * sizeof *size);
    return shape;
}

Shape map_stored_shape(const MapView *view, const Tensor *tensor) {
    int64_t channels = tensor->size / view->batch / map_area(view);
    if (view->block == CHANNELS_LAST) {
        Shape shape = {.rank = 2 + view->rank, .dims = {view->batch}};
        memcpy(&shape.dims[1], view->size, (size_t)view->rank * sizeof *view->size);
        shape.dims[1 + view->rank] = channels;
        return shape;
    }
    Shape shape = map_shape(view->batch, channels / view->block, view->rank, view->size);
    if (view->block != CHANNELS_FIRST)
        shape.dims[shape.rank++] = view->block;
    return shape;
}

Tag *map_table(Lifter *lifter, const MapView *view, const Tag *channels, int64_t count,
               const int64_t *start, const int64_t *size) {
    Shape shape = map_shape(view->batch, count, view->rank, size);
    int64_t area = shape_span(&shape, 2, shape.rank);
    Tag *table = scratch(lifter, Tag, (size_t)shape_size(&shape));
    Tag *offsets = scratch(lifter, Tag, (size_t)area), previous = TAG_ZERO;
    for (int64_t map = 0; map < view->batch * count; map++) {
        MapPoint point = {channels[map % count], (int32_t)(map / count), {0}};
        Tag first = map_element(lifter->tensors, view, point);
        // The maps of one tensor all lie alike.
        for (int64_t i = tensors_share(lifter->tensors, first, previous) ? area : 0; i < area;
             i++) {
            for (int64_t axis = view->rank - 1, rest = i; axis >= 0; rest /= size[axis--])
                point.at[axis] = (int32_t)((start ? start[axis] : 0) + rest % size[axis]);
            offsets[i] = map_element(lifter->tensors, view, point) - first;
        }
        for (int64_t i = 0; i < area; i++)
            table[map * area + i] = first + offsets[i];
        previous = first;
    }
    return table;
}

ValueId map_build(Lifter *lifter, const MapView *view, const Tag *table, Shape shape) {
    Shape stored = map_stored_shape(view, tensor_of(lifter->tensors, table[0]));
    return view_build(lifter, table, shape, &stored);
}

ValueId map_build_channels(Lifter *lifter, const MapView *view, const Tag *channels,
                           int64_t count) {
    return map_build(lifter, view, map_table(lifter, view, channels, count, NULL, view->size),
                     map_shape(view->batch, count, view->rank, view->size));
}

int64_t window_close(Window *window, int axis, int64_t size, int64_t outputs) {
    int64_t extent = (window->kernel[axis] - 1) * window->dilation[axis] + 1;
    int64_t stride = window->stride[axis];
    int64_t pad = window->pad_begin[axis];
    int64_t overhang = (outputs - 1) * stride + extent - pad - size;
    window->pad_end[axis] = pad >= overhang && pad < overhang + stride ? pad : max_of(overhang, 0);
    return overhang + stride <= 0 ? -overhang : 0;
}

// The part that is due whatever the window.
static double view_penalty(const MapView *view) {
    double penalty = view->rank == 2 ? 0 : PENALTY_FOR_RANK;
    for (int axis = 0; axis < view->rank; axis++)
        penalty += PENALTY_FOR_ASPECT * fabs(log((double)view->size[axis] / (double)view->size[0]));
    return penalty + PENALTY_FOR_LAYOUT * (view->block != CHANNELS_FIRST);
}

double window_penalty(const Window *window, const MapView *view, const int64_t *outputs) {
    double penalty = view_penalty(view);
    for (int axis = 0; axis < view->rank; axis++) {
        penalty += PENALTY_FOR_DILATION * (window->dilation[axis] != 1) +
                   PENALTY_FOR_UNEVEN * (window->kernel[axis] != window->kernel[0]) +
                   PENALTY_FOR_UNEVEN * (window->stride[axis] != window->stride[0]) +
                   PENALTY_FOR_WASTE * (outputs[axis] == 1 && window->kernel[axis] > 1);
    }
    return penalty;
}

typedef struct {
    MapFit *fit;
    void *context;
    int64_t size;
    bool is_buffer;
    bool wants_squares; // they come first, so that most other views need not be tried
    int divisor_count;
    int64_t divisors[MAX_DIVISORS];
    MapView best;
    double least_penalty;
} Search;

static void consider(Search *search, MapView view) {
    bool is_square = view.rank < 2 || view.size[0] == view.size[1];
    if (!view.is_own && (is_square != search->wants_squares ||
                         (view.rank >= 2 && view_penalty(&view) >= search->least_penalty)))
        return;
    double penalty = search->fit(search->context, &view);
    if (penalty < DOES_NOT_FIT && view.is_own)
        penalty -= PENALTY_FOR_LAYOUT;
    if (penalty < search->least_penalty) {
        search->least_penalty = penalty;
        search->best = view;
    }
}

static void consider_own(Search *search, const Shape *shape) {
    if (shape->rank < 2 || shape->rank > MAX_SPATIAL_RANK + 2)
        return;
    consider(search, map_own_view(shape, CHANNELS_FIRST));
    if (shape->rank > 2)
        consider(search, map_own_view(shape, CHANNELS_LAST));
}

// Tries every size above 1 for the axes from `axis` on. What is left over is the channels.
static void consider_sizes(Search *search, MapView view, int axis, int64_t left, bool blocked) {
    for (int i = 1; i < search->divisor_count && search->divisors[i] <= left; i++) {
        int64_t divisor = search->divisors[i];
        if (left % divisor != 0)
            continue;
        if (axis < view.rank) {
            view.size[axis] = divisor;
            consider_sizes(search, view, axis + 1, left / divisor, blocked);
        } else if (blocked && divisor < left) {
            view.block = divisor;
            consider(search, view);
        }
    }
    if (axis < view.rank || blocked)
        return;
    view.block = CHANNELS_FIRST;
    consider(search, view);
    view.block = CHANNELS_LAST;
    if (left > 1 && view.rank > 0)
        consider(search, view);
}

// From the usual to the rare. A stage runs only if nothing has fitted so far.
static void consider_others(Search *search) {
    static const struct {
        bool batched, blocked;
        int lowest_rank, highest_rank;
    } STAGES[] = {{false, false, 1, 2},
                  {true, false, 0, 2},
                  {false, true, 2, 2},
                  {false, false, 3, 3},
                  {true, false, 3, 3}};
    for (int64_t divisor = 1; divisor <= search->size; divisor++)
        if (search->size % divisor == 0)
            search->divisors[search->divisor_count++] = divisor;
    for (size_t i = 0; i < COUNT_OF(STAGES); i++) {
        // A buffer's blocks of channels also fit as a wide kernel with a wide stride.
        double good_enough = STAGES[i].blocked && search->is_buffer ? ORDINARY
                             : i == 1                               ? PARTIAL
                                                                    : DOES_NOT_FIT;
        if (i > 0 && search->least_penalty < good_enough)
            continue;
        int batches = STAGES[i].batched ? search->divisor_count : 1;
        for (int pass = 0; pass < 2; pass++) {
            search->wants_squares = pass == 0;
            for (int k = STAGES[i].batched; k < batches; k++)
                for (int rank = STAGES[i].lowest_rank; rank <= STAGES[i].highest_rank; rank++)
                    consider_sizes(search, (MapView){.batch = search->divisors[k], .rank = rank}, 0,
                                   search->divisors[search->divisor_count - 1 - k],
                                   STAGES[i].blocked);
        }
    }
}

bool map_search(const Lifter *lifter, const Tensor *tensor, bool own_shape_only, MapFit *fit,
                void *context, MapView *best) {
    Search search = {.fit = fit,
                     .context = context,
                     .size = tensor->size,
                     .is_buffer = tensor->is_buffer,
                     .least_penalty = DOES_NOT_FIT};
    if (!tensor->is_buffer)
        consider_own(&search, &graph_value(lifter->graph, tensor->value)->shape);
    bool is_settled = search.least_penalty < (tensor->shape_is_known ? PARTIAL : ORDINARY);
    if (!is_settled && own_shape_only)
        return false;
    if (!is_settled)
        consider_others(&search);
    *best = search.best;
    return search.least_penalty < DOES_NOT_FIT;
}
