// Convolutions and pools. Both work on a tile of output positions at a time, to bound their
// scratch.

enum { TILE_ELEMENTS = 1 << 20, TILE_POSITIONS = 2048 };

typedef struct {
    int64_t taps, input_area, output_area;
    int64_t capacity; // in positions
    Range positions;
    int32_t *offsets; // see window_offsets
} Tile;

// The caller frees the offsets, which are NULL if memory ran out.
static Tile tile_new(const Call *call, int64_t channels) {
    Tile tile = {.taps = window_tap_count(&call->attributes->window),
                 .input_area = shape_span(call->operands[0].shape, 2, call->shape->rank),
                 .output_area = shape_span(call->shape, 2, call->shape->rank)};
    tile.capacity = smaller(TILE_ELEMENTS / (tile.taps * channels) + 1,
                            smaller(tile.output_area, TILE_POSITIONS));
    tile.offsets = malloc(tile.taps * tile.capacity * sizeof *tile.offsets);
    return tile;
}

static bool tile_next(const Call *call, Tile *tile) {
    int64_t first = tile->positions.first + tile->positions.count;
    if (first == tile->output_area)
        return false;
    tile->positions = range_from(first, tile->capacity, tile->output_area);
    window_offsets(&call->attributes->window, call->operands[0].shape, call->shape, first,
                   tile->positions.count, tile->offsets);
    return true;
}

static void im2col(const Tile *tile, const Real *planes, int64_t channels, Real *columns) {
    int64_t size = tile->taps * tile->positions.count;
    for (int64_t channel = 0; channel < channels; channel++) {
        const Real *plane = planes + channel * tile->input_area;
        for (int64_t i = 0; i < size; i++)
            *columns++ = tile->offsets[i] < 0 ? 0 : plane[tile->offsets[i]];
    }
}

static bool convolve_tile(const Call *call, const Tile *tile, Real *columns) {
    const Real *source = call->operands[0].numbers;
    const Operand *weights = &call->operands[1];
    int64_t groups = call->attributes->group;
    int64_t inputs = weights->shape->dims[1], outputs = weights->shape->dims[0] / groups;
    int64_t depth = inputs * tile->taps;
    // The groups of all the batch's items follow each other, in the input and in the result.
    for (int64_t group = 0; group < call->shape->dims[0] * groups; group++) {
        im2col(tile, source + group * inputs * tile->input_area, inputs, columns);
        Product product = {.left = {weights, group % groups * outputs * depth, depth},
                           .right = {&(Operand){.numbers = columns}, 0, tile->positions.count},
                           .rows = outputs,
                           .columns = tile->positions.count,
                           .depth = depth,
                           .result = call->result + group * outputs * tile->output_area +
                                     tile->positions.first,
                           .result_stride = tile->output_area};
        if (!multiply(&product, call->error))
            return false;
    }
    return true;
}

static bool run_conv(const Call *call) {
    int64_t channels = call->operands[1].shape->dims[1];
    Tile tile = tile_new(call, channels);
    Real *columns = malloc(channels * tile.taps * tile.capacity * sizeof *columns);
    bool ok = (tile.offsets && columns) || error_no_memory(call->error);
    fill_with_bias(call);
    while (ok && tile_next(call, &tile))
        ok = convolve_tile(call, &tile, columns);
    free(columns);
    free(tile.offsets);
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
static bool run_conv_transpose(const Call *call) {
    const Shape *shape = call->operands[0].shape;
    const Real *source = call->operands[0].numbers, *weights = call->operands[1].numbers;
    int64_t taps = window_tap_count(&call->attributes->window);
    int64_t area = shape_span(shape, 2, shape->rank),
            result_area = shape_span(call->shape, 2, shape->rank);
    int64_t inputs = shape->dims[1] / call->attributes->group,
            outputs = call->operands[1].shape->dims[1];
    int32_t *offsets = malloc(taps * area * sizeof *offsets);
    if (!offsets)
        return error_no_memory(call->error);
    window_offsets(&call->attributes->window, call->shape, shape, 0, area, offsets);
    fill_with_bias(call);
    for (int64_t plane = 0; plane < shape_span(shape, 0, 2); plane++)
        for (int64_t output = 0; output < outputs; output++)
            scatter_plane(offsets, taps, area, source + plane * area,
                          weights + (plane % shape->dims[1] * outputs + output) * taps,
                          call->result + (plane / inputs * outputs + output) * result_area);
    free(offsets);
    return true;
}

static Real pool_window(const Call *call, const Tile *tile, const Real *plane, int64_t position) {
    Real highest = -INFINITY, sum = 0;
    int64_t counted = 0;
    for (int64_t tap = 0; tap < tile->taps; tap++) {
        int32_t offset = tile->offsets[tap * tile->positions.count + position];
        if (offset >= 0) {
            highest = maximum(highest, plane[offset]);
            sum += plane[offset];
        }
        counted += offset >= 0 || (offset == TAP_IN_PAD && call->attributes->count_include_pad);
    }
    return call->op == OP_MAX_POOL ? highest : call->op == OP_SUM_POOL ? sum : sum / (Real)counted;
}

static bool run_pool(const Call *call) {
    const Real *source = call->operands[0].numbers;
    Tile tile = tile_new(call, 1);
    if (!tile.offsets)
        return error_no_memory(call->error);
    while (tile_next(call, &tile)) {
        for (int64_t plane = 0; plane < shape_span(call->shape, 0, 2); plane++) {
            Real *result = call->result + plane * tile.output_area + tile.positions.first;
            for (int64_t i = 0; i < tile.positions.count; i++)
                result[i] = pool_window(call, &tile, source + plane * tile.input_area, i);
        }
    }
    free(tile.offsets);
    return true;
}
