// Convolutions and pools. See spread.h for the form in which they take their input.

// A convolution works on a tile of output rows at a time, to bound its scratch.
enum { TILE_ELEMENTS = 1 << 18, TILE_POSITIONS = 512 };
// Loops may run up to this far past the end of a stretch, so every scratch array has such a margin.
enum { BLOCK = 128 / sizeof(Real), CHUNK = 8 };

static Real *take_scratch(const KernelCall *call, int64_t count) {
    Real *scratch = recycler_take(call->recycler, (count + BLOCK) * sizeof *scratch);
    if (scratch)
        fill(scratch + count, BLOCK, 0);
    return scratch;
}

// Reads and writes into the margins, which is much quicker for short rows.
static inline void copy_chunks(Real *to, const Real *from, int64_t count) {
    for (int64_t i = 0; i < count; i += CHUNK)
        memcpy(to + i, from + i, CHUNK * sizeof *to);
}

// `room` is how many elements can be read from `plane` on.
VECTORISED static void spread_plane(const Spread *spread, const Real *restrict plane, int64_t room,
                                    Real padding, Real *restrict to) {
    Real pads[CHUNK];
    fill(pads, CHUNK, padding);
    for (size_t r = 0; r < spread->runs.count; r++) {
        SpreadRun run = spread->runs.items[r];
        if (run.source < 0)
            for (int64_t i = 0; i < run.count; i += CHUNK)
                memcpy(to + i, pads, sizeof pads);
        else if (spread->step == 1 && run.source + run.count + CHUNK <= room)
            copy_chunks(to, plane + run.source, run.count);
        else
            for (int64_t i = 0; i < run.count; i++)
                to[i] = plane[run.source + i * spread->step];
        to += run.count;
    }
}

static void spread_channel(const KernelCall *call, const Spread *spread, int64_t plane,
                           Real padding, Real *to) {
    const Shape *shape = call->operands[0].shape;
    int64_t first = plane * shape_area(shape);
    spread_plane(spread, (const Real *)call->operands[0].numbers + first, shape_size(shape) - first,
                 padding, to);
}

// Closes the gaps between the rows of a stretch. `room` is how many elements can be written.
VECTORISED static void copy_rows(const Spread *spread, const Real *stretch, Range rows, Real *to,
                                 int64_t room) {
    int64_t width = spread->width;
    for (int64_t row = 0; row < rows.count; row++) {
        const Real *from = stretch + spread->row_starts[rows.first + row];
        if ((row + 1) * width + CHUNK <= room)
            copy_chunks(to + row * width, from, width);
        else
            memcpy(to + row * width, from, width * sizeof *to);
    }
}

static void store_plane(const KernelCall *call, const Spread *spread, const Real *stretch,
                        int64_t plane) {
    int64_t first = plane * spread->rows * spread->width;
    copy_rows(spread, stretch, (Range){0, spread->rows}, results(call) + first,
              shape_size(call->shape) - first);
}

// The pragma keeps the compiler from working on two taps at once, which defeats its vectoriser.
#define EACH_WINDOW(start, expression)                                                    \
    for (int64_t first = 0; first < spread->span; first += BLOCK) {                       \
        Real totals[BLOCK];                                                               \
        for (int i = 0; i < BLOCK; i++)                                                   \
            totals[i] = (start);                                                          \
        for (int64_t tap = 0; tap < spread->taps; tap++) {                                \
            const Real *x = plane + spread->starts[tap] + first;                          \
            _Pragma("omp simd") for (int i = 0; i < BLOCK; i++) totals[i] = (expression); \
        }                                                                                 \
        memcpy(stretch + first, totals, sizeof totals);                                   \
    }

VECTORISED static void weigh_windows(const Spread *spread, const Real *plane, const Real *weights,
                                     Real bias, Real *stretch) {
    EACH_WINDOW(0, totals[i] + x[i] * weights[tap])
    for (int64_t i = 0; i < spread->span; i++)
        stretch[i] += bias;
}

VECTORISED static void sum_windows(const Spread *spread, const Real *plane,
                                   Real *stretch){EACH_WINDOW(0, totals[i] + x[i])}

VECTORISED static void maximise_windows(const Spread *spread, const Real *plane, Real *stretch) {
    EACH_WINDOW(-INFINITY, maximum(x[i], totals[i]))
}

// Each output channel has one input channel, so there is no product worth handing to BLAS.
static bool convolve_depthwise(const KernelCall *call, const Spread *spread) {
    const Real *bias = call->operand_count == 3 ? call->operands[2].numbers : NULL;
    int64_t channels = call->shape->dims[1], outputs = channels / call->attributes->group;
    Real *plane = take_scratch(call, spread->size), *stretch = take_scratch(call, spread->span);
    Real *weights = take_scratch(call, spread->taps);
    bool ok = (plane && stretch && weights) || error_no_memory(call->error);
    for (int64_t i = 0; ok && i < call->shape->dims[0] * channels; i++) {
        if (i % outputs == 0)
            spread_channel(call, spread, i / outputs, 0, plane);
        copy_elements(weights, &call->operands[1], i % channels * spread->taps, spread->taps);
        weigh_windows(spread, plane, weights, bias ? bias[i % channels] : 0, stretch);
        store_plane(call, spread, stretch, i);
    }
    recycler_give(call->recycler, plane);
    recycler_give(call->recycler, stretch);
    recycler_give(call->recycler, weights);
    return ok;
}

// Adds the product of a group's weights and `columns` to some positions of its result. The groups
// of all the batch's items follow each other, in the input and in the result.
static bool multiply_group(const KernelCall *call, int64_t group, const Real *columns,
                           Range positions) {
    const Operand *weights = &call->operands[1];
    int64_t groups = call->attributes->group, outputs = weights->shape->dims[0] / groups;
    int64_t depth = shape_span(weights->shape, 1, weights->shape->rank);
    int64_t area = shape_area(call->shape);
    Product product = {
        .left = {weights, group % groups * outputs * depth, depth},
        .right = {&(Operand){.type = call->type, .numbers = columns}, 0, positions.count},
        .rows = outputs,
        .columns = positions.count,
        .depth = depth,
        .result = results(call) + group * outputs * area + positions.first,
        .result_stride = area};
    return multiply(call, &product);
}

static void im2col(const Spread *spread, const Real *planes, int64_t channels, Range rows,
                   Real *columns) {
    int64_t length = rows.count * spread->width;
    for (int64_t channel = 0; channel < channels; channel++)
        for (int64_t tap = 0; tap < spread->taps; tap++, columns += length)
            copy_rows(spread, planes + channel * spread->size + spread->starts[tap], rows, columns,
                      length + BLOCK);
}

static bool convolve_by_products(const KernelCall *call, const Spread *spread) {
    int64_t inputs = call->operands[1].shape->dims[1], depth = inputs * spread->taps;
    int64_t positions = max_of(TILE_ELEMENTS / depth, TILE_POSITIONS);
    int64_t tile_rows = min_of(positions / spread->width + 1, spread->rows);
    Real *planes = take_scratch(call, inputs * spread->size);
    Real *columns = take_scratch(call, depth * tile_rows * spread->width);
    bool ok = (planes && columns) || error_no_memory(call->error);
    for (int64_t group = 0; ok && group < call->shape->dims[0] * call->attributes->group; group++) {
        for (int64_t i = 0; i < inputs; i++)
            spread_channel(call, spread, group * inputs + i, 0, planes + i * spread->size);
        for (int64_t row = 0; ok && row < spread->rows; row += tile_rows) {
            Range rows = range_from(row, tile_rows, spread->rows);
            im2col(spread, planes, inputs, rows, columns);
            ok = multiply_group(call, group, columns,
                                (Range){row * spread->width, rows.count * spread->width});
        }
    }
    recycler_give(call->recycler, planes);
    recycler_give(call->recycler, columns);
    return ok;
}

static bool convolve_pointwise(const KernelCall *call) {
    const Real *source = call->operands[0].numbers;
    int64_t inputs = call->operands[1].shape->dims[1];
    int64_t area = shape_area(call->shape);
    for (int64_t group = 0; group < call->shape->dims[0] * call->attributes->group; group++)
        if (!multiply_group(call, group, source + group * inputs * area, (Range){0, area}))
            return false;
    return true;
}

static bool run_conv(const KernelCall *call) {
    const Window *window = &call->attributes->window;
    bool is_depthwise = call->operands[1].shape->dims[1] == 1 && call->attributes->group > 1;
    if (!is_depthwise)
        fill_with_bias(call);
    if (!is_depthwise && window_is_pointwise(window))
        return convolve_pointwise(call);
    Spread spread;
    bool ok =
        (spread_plan(&spread, window, call->operands[0].shape, call->shape) ||
         error_no_memory(call->error)) &&
        (is_depthwise ? convolve_depthwise(call, &spread) : convolve_by_products(call, &spread));
    spread_free(&spread);
    return ok;
}

// Adds one plane of the input, through one kernel, into one plane of the result.
static void scatter_plane(const int32_t *offsets, int64_t taps, int64_t area, const Real *plane,
                          const Real *kernel, Real *result) {
    for (int64_t tap = 0; tap < taps; tap++)
        for (int64_t i = 0; i < area; i++)
            if (offsets[tap * area + i] >= 0)
                result[offsets[tap * area + i]] += plane[i] * kernel[tap];
}

// The windows of the Conv from the result to the input tell where each product goes.
static bool run_conv_transpose(const KernelCall *call) {
    const Shape *shape = call->operands[0].shape;
    const Real *source = call->operands[0].numbers, *weights = call->operands[1].numbers;
    int64_t taps = window_tap_count(&call->attributes->window);
    int64_t area = shape_area(shape), result_area = shape_span(call->shape, 2, shape->rank);
    int64_t inputs = shape->dims[1] / call->attributes->group,
            outputs = call->operands[1].shape->dims[1];
    int32_t *offsets = malloc(taps * area * sizeof *offsets);
    if (!offsets)
        return error_no_memory(call->error);
    window_offsets(&call->attributes->window, false, call->shape, shape, offsets);
    fill_with_bias(call);
    for (int64_t plane = 0; plane < shape_span(shape, 0, 2); plane++)
        for (int64_t output = 0; output < outputs; output++)
            scatter_plane(offsets, taps, area, source + plane * area,
                          weights + (plane % shape->dims[1] * outputs + output) * taps,
                          results(call) + (plane / inputs * outputs + output) * result_area);
    free(offsets);
    return true;
}

// What an average divides by, for each window.
static void count_taps(const KernelCall *call, const Spread *spread, Real *plane, Real *counts) {
    Real *next = plane;
    for (size_t r = 0; r < spread->runs.count; r++) {
        SpreadRun run = spread->runs.items[r];
        fill(next, run.count,
             run.source >= 0 || (run.source == TAP_IN_PAD && call->attributes->count_include_pad));
        next += run.count;
    }
    sum_windows(spread, plane, counts);
}

static bool pool(const KernelCall *call, const Spread *spread) {
    bool is_max = call->op == OP_MAX_POOL, is_mean = !is_max && call->op != OP_SUM_POOL;
    Real *plane = take_scratch(call, spread->size), *stretch = take_scratch(call, spread->span);
    Real *counts = take_scratch(call, spread->span);
    bool ok = (plane && stretch && counts) || error_no_memory(call->error);
    if (ok && is_mean)
        count_taps(call, spread, plane, counts);
    for (int64_t i = 0; ok && i < shape_span(call->shape, 0, 2); i++) {
        spread_channel(call, spread, i, is_max ? -INFINITY : 0, plane);
        if (is_max)
            maximise_windows(spread, plane, stretch);
        else
            sum_windows(spread, plane, stretch);
        for (int64_t k = 0; is_mean && k < spread->span; k++)
            stretch[k] /= counts[k];
        store_plane(call, spread, stretch, i);
    }
    recycler_give(call->recycler, plane);
    recycler_give(call->recycler, stretch);
    recycler_give(call->recycler, counts);
    return ok;
}

static bool run_pool(const KernelCall *call) {
    Spread spread;
    bool ok =
        (spread_plan(&spread, &call->attributes->window, call->operands[0].shape, call->shape) ||
         error_no_memory(call->error)) &&
        pool(call, &spread);
    spread_free(&spread);
    return ok;
}
