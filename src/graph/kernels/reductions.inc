// Reductions over whole axes, ArgMax, TopK, Softmax, LayerNormalization and LRN.

// A maximum or minimum passes over NaNs.
static Real reduce_pair(bool is_max, bool is_min, Real total, Real x) {
    return is_max ? maximum(x, total) : is_min ? minimum(x, total) : total + x;
}

static void run_reduce(const KernelCall *call) {
    Op op = call->op;
    bool is_max = op == OP_REDUCE_MAX || op == OP_GLOBAL_MAX_POOL, is_min = op == OP_REDUCE_MIN;
    unsigned axes = op_info(op)->family == FAMILY_REDUCE ? call->attributes->axes : ~3u;
    const Real *source = call->operands[0].numbers;
    Walk walk = {.shape = *call->operands[0].shape};
    Shape kept = shape_reduced(&walk.shape, axes, true);
    int64_t size = shape_size(&kept), terms = shape_size(&walk.shape) / size;
    fill(results(call), size, is_max ? -INFINITY : is_min ? INFINITY : 0);
    walk_broadcast(&walk, 0, &kept);
    walk_start(&walk);
    do {
        const Real *restrict row = source + walk.position;
        Real *restrict totals = results(call) + walk.offsets[0];
        for (int64_t i = 0; walk.steps[0] == 0 && i < walk.length; i++)
            *totals = reduce_pair(is_max, is_min, *totals, row[i]);
        for (int64_t i = 0; walk.steps[0] != 0 && i < walk.length; i++)
            totals[i * walk.steps[0]] =
                reduce_pair(is_max, is_min, totals[i * walk.steps[0]], row[i]);
    } while (walk_next(&walk));
    if (op == OP_REDUCE_MEAN || op == OP_GLOBAL_AVERAGE_POOL)
        for (int64_t i = 0; i < size; i++)
            results(call)[i] /= (Real)terms;
}

static void run_arg_max(const KernelCall *call) {
    const Shape *shape = call->operands[0].shape;
    int axis = call->attributes->axis;
    int64_t length = shape->dims[axis], step = shape_stride(shape, axis);
    for (int64_t i = 0; i < shape_size(call->shape); i++) {
        const Real *line =
            (const Real *)call->operands[0].numbers + i / step * length * step + i % step;
        Real highest = -INFINITY;
        for (int64_t at = 0; at < length; at++) {
            Real x = maximum(line[at * step], -INFINITY);
            if (at == 0 || x > highest || (call->attributes->picks_last && x == highest)) {
                highest = x;
                ((int64_t *)call->result)[i] = at;
            }
        }
    }
}

// Each is the best of those that come after the one before.
static void run_top_k(const KernelCall *call) {
    const Shape *shape = call->operands[0].shape;
    int64_t length = shape->dims[call->attributes->axis], count = call->attributes->size;
    int64_t step = shape_stride(shape, call->attributes->axis);
    for (int64_t i = 0; i < shape_size(call->shape) / count; i++) {
        const Real *line =
            (const Real *)call->operands[0].numbers + i / step * length * step + i % step;
        Real last = INFINITY;
        for (int64_t rank = 0, before = -1; rank < count; rank++) {
            int64_t best = -1, place = (i / step * count + rank) * step + i % step;
            Real highest = -INFINITY;
            for (int64_t at = 0; at < length; at++) {
                Real x = maximum(line[at * step], -INFINITY);
                if ((x < last || (x == last && at > before)) && (best < 0 || x > highest)) {
                    highest = x;
                    best = at;
                }
            }
            if (call->attributes->gives_indices)
                ((int64_t *)call->result)[place] = best;
            else
                results(call)[place] = highest;
            last = highest;
            before = best;
        }
    }
}

static void softmax_line(bool logarithmic, const Real *source, Real *result, int64_t length,
                         int64_t step) {
    Real highest = -INFINITY, sum = 0;
    for (int64_t i = 0; i < length * step; i += step)
        highest = maximum(highest, source[i]);
    for (int64_t i = 0; i < length * step; i += step) {
        result[i] = exp(source[i] - highest);
        sum += result[i];
    }
    Real log_sum = log(sum);
    for (int64_t i = 0; i < length * step; i += step)
        result[i] = logarithmic ? source[i] - highest - log_sum : result[i] / sum;
}

static void run_softmax(const KernelCall *call) {
    const Real *source = call->operands[0].numbers;
    int axis = call->attributes->axis;
    int64_t length = call->shape->dims[axis], size = shape_size(call->shape);
    int64_t step = shape_stride(call->shape, axis);
    for (int64_t block = 0; block < size; block += length * step)
        for (int64_t first = block; first < block + step; first++)
            softmax_line(call->op == OP_LOG_SOFTMAX, source + first, results(call) + first, length,
                         step);
}

static void run_layer_norm(const KernelCall *call) {
    const Real *scale = call->operands[1].numbers;
    const Real *shift = call->operand_count > 2 ? call->operands[2].numbers : NULL;
    int64_t length = call->shape->dims[call->shape->rank - 1], size = shape_size(call->shape);
    for (int64_t first = 0; first < size; first += length) {
        const Real *row = (const Real *)call->operands[0].numbers + first;
        Real mean = 0, squares = 0;
        for (int64_t i = 0; i < length; i++)
            mean += row[i];
        mean /= (Real)length;
        for (int64_t i = 0; i < length; i++)
            squares += (row[i] - mean) * (row[i] - mean);
        Real deviation = sqrt(squares / (Real)length + (Real)call->attributes->alpha);
        for (int64_t i = 0; i < length; i++)
            results(call)[first + i] =
                (row[i] - mean) / deviation * scale[i] + (shift ? shift[i] : 0);
    }
}

static void run_lrn(const KernelCall *call) {
    const Attributes *attributes = call->attributes;
    const Real *source = call->operands[0].numbers;
    int64_t channels = call->shape->dims[1], area = shape_area(call->shape);
    Real scale = (Real)attributes->alpha / (Real)attributes->size;
    for (int64_t i = 0; i < shape_size(call->shape); i++) {
        int64_t channel = i / area % channels;
        int64_t last = min_of(attributes->size / 2, channels - 1 - channel);
        Real sum = 0;
        for (int64_t k = -min_of((attributes->size - 1) / 2, channel); k <= last; k++)
            sum += source[i + k * area] * source[i + k * area];
        results(call)[i] =
            source[i] / pow((Real)attributes->bias + scale * sum, (Real)attributes->beta);
    }
}
