// What each operator does to terms. Layers of weights, pools and lookups are in lower_layers.c.

#include "graph/kernels/indexing.h"
#include "graph/kernels/kernels.h"
#include "match/terms.h"
#include "support/bits.h"

static Term operand_at(const Lowering *lowering, size_t slot, int64_t index) {
    return element_at(&lowering->operands[slot], index);
}

static const Shape *operand_shape(const Lowering *lowering, size_t slot) {
    return &lowering->operands[slot].value->shape;
}

static Term hard_sigmoid(Algebra *algebra, Term x, double alpha, double beta) {
    Term line = term_shift(term_scale(algebra, x, alpha), term_of_number(beta));
    return term_clip(algebra, line, term_of_number(0), term_of_number(1));
}

static Term elu(Algebra *algebra, Term x, double alpha) {
    Term below = term_shift(term_function(algebra, OP_EXP, x), term_of_number(-1));
    return term_select(algebra, term_test(algebra, OP_LESS, x), term_scale(algebra, below, alpha),
                       x);
}

static Term cast(Algebra *algebra, Term x, ElementType from, ElementType to) {
    if (to == TYPE_BOOL && from != TYPE_BOOL)
        return term_subtract(algebra, term_of_integer(1), term_test(algebra, OP_EQUAL, x));
    return type_is_float(from) && !type_is_float(to) ? term_function(algebra, OP_CAST, x) : x;
}

static Term lower_unary(const Lowering *lowering, Term x) {
    Algebra *algebra = lowering->algebra;
    const Attributes *attributes = &lowering->node->attributes;
    switch (lowering->node->op) {
    case OP_NEG: return term_scale(algebra, x, -1);
    case OP_ABS: return term_leak(algebra, x, -1);
    case OP_RELU: return term_leak(algebra, x, 0);
    case OP_LEAKY_RELU: return term_leak(algebra, x, attributes->alpha);
    case OP_CLIP:
        return term_clip(algebra, x, term_of_number(attributes->alpha),
                         term_of_number(attributes->beta));
    case OP_HARD_SIGMOID: return hard_sigmoid(algebra, x, attributes->alpha, attributes->beta);
    case OP_HARD_SWISH: return term_multiply(algebra, x, hard_sigmoid(algebra, x, 1.0 / 6, 0.5));
    case OP_ELU: return elu(algebra, x, attributes->alpha);
    case OP_SQRT: return term_power(algebra, x, 0.5);
    case OP_CAST: return cast(algebra, x, lowering->operands[0].value->type, attributes->to);
    default: break;
    }
    Op op = lowering->node->op;
    if (op_parameter_count(op) == 0)
        return term_function(algebra, op, x);
    size_t mark = algebra->stack.count;
    term_push(algebra, x);
    for (int i = 0; i < op_parameter_count(op); i++)
        term_push(algebra, term_of_number(op_parameter(attributes, i)));
    return term_operator(algebra, op, false, mark);
}

static Term compare(const Lowering *lowering, Term a, Term b) {
    Algebra *algebra = lowering->algebra;
    Op op = lowering->node->op;
    if (!a.atom && !b.atom)
        return term_of_integer(op == OP_LESS    ? a.shift < b.shift
                               : op == OP_EQUAL ? a.shift == b.shift
                                                : a.shift <= b.shift);
    if (op == OP_EQUAL && terms_agree(a, b))
        return term_subtract(algebra, term_of_integer(1), term_function(algebra, OP_IS_NAN, a));
    // A test for infinity is no curve.
    if (!isfinite(a.shift) || !isfinite(b.shift))
        return term_operator_of(algebra, op, false, (Term[]){a, b}, 2);
    Term difference = term_subtract(algebra, a, b);
    // For integers, a < b and a <= b - 1 are one test: of the half between them, which no integer
    // equals. So it is put on the same side of the step, whichever way the step goes.
    if (op != OP_EQUAL && !type_is_float(lowering->operands[0].value->type))
        return ids_decide(
            algebra,
            term_test(algebra, difference.scale > 0 ? OP_LESS : OP_LESS_OR_EQUAL,
                      term_shift(difference, term_of_integer(op == OP_LESS ? 0.5 : -0.5))));
    return term_test(algebra, op, difference);
}

static Term lower_binary(const Lowering *lowering, Term a, Term b) {
    Algebra *algebra = lowering->algebra;
    switch (lowering->node->op) {
    case OP_ADD: return term_add(algebra, a, b);
    case OP_SUB: return term_subtract(algebra, a, b);
    case OP_MUL: return term_multiply(algebra, a, b);
    case OP_DIV: return cast(algebra, term_divide(algebra, a, b), TYPE_FLOAT64, lowering->type);
    case OP_MOD: return term_modulo(algebra, a, b, lowering->node->attributes.truncates);
    case OP_MAX:
        return lowering->is_floor_of_exp && term_has_tolerant_exp(algebra, a)
                   ? a
                   : term_max(algebra, a, b);
    case OP_MIN: return term_min(algebra, a, b);
    case OP_PRELU:
        return b.atom ? term_select(algebra, term_test(algebra, OP_LESS, a),
                                    term_multiply(algebra, a, b), a)
                      : term_leak(algebra, a, b.shift);
    case OP_POW:
        if (!b.atom)
            return term_power(algebra, a, b.shift);
        break;
    default: break;
    }
    return term_operator_of(algebra, lowering->node->op, false, (Term[]){a, b}, 2);
}

static void lower_elementwise(const Lowering *lowering) {
    const Node *node = lowering->node;
    OpFamily family = op_info(node->op)->family;
    Walk walk = {.shape = *lowering->shape};
    for (size_t slot = 0; slot < node->inputs.count; slot++)
        walk_broadcast(&walk, (int)slot, operand_shape(lowering, slot));
    walk_start(&walk);
    do {
        for (int64_t i = 0; i < walk.length; i++) {
            Term x[MAX_WALKED] = {0};
            for (size_t slot = 0; slot < node->inputs.count; slot++)
                x[slot] = operand_at(lowering, slot, walk.offsets[slot] + i * walk.steps[slot]);
            lowering->results[walk.position + i] =
                family == FAMILY_UNARY     ? lower_unary(lowering, x[0])
                : family == FAMILY_BINARY  ? lower_binary(lowering, x[0], x[1])
                : family == FAMILY_COMPARE ? compare(lowering, x[0], x[1])
                                           : term_select(lowering->algebra, x[0], x[1], x[2]);
        }
    } while (walk_next(&walk));
}

// Gives results that match nothing.
static void lower_unknown(const Lowering *lowering) {
    int64_t size = shape_size(lowering->shape);
    AtomId first = atoms_reserve(lowering->algebra, (size_t)size);
    for (int64_t i = 0; i < size; i++)
        lowering->results[i] = atom_use(lowering->algebra, first + (AtomId)i, 1);
}

// The evaluator moves the elements' numbers, and so shows where each result comes from.
static void lower_move(const Lowering *lowering) {
    Node node = *lowering->node;
    size_t count = node.op == OP_CONCAT && node.inputs.count > 1 ? node.inputs.count : 1;
    Operand *operands = scratch_array(lowering, Operand, node.inputs.count);
    for (size_t slot = 0; slot < node.inputs.count; slot++) {
        int64_t size = shape_size(operand_shape(lowering, slot));
        int64_t *numbers = scratch_array(lowering, int64_t, size);
        for (int64_t i = 0; i < size; i++)
            numbers[i] = slot < count
                             ? i * (int64_t)count + (int64_t)slot
                             : type_saturate(TYPE_INT64, operand_at(lowering, slot, i).shift);
        operands[slot] = (Operand){operand_shape(lowering, slot), TYPE_INT64, numbers};
    }
    int64_t size = shape_size(lowering->shape), *origins = scratch_array(lowering, int64_t, size);
    Term padding = term_of_number(node.attributes.alpha);
    node.attributes.alpha = -1;
    if (!kernels_run((KernelCall){node.op, &node.attributes, operands, node.inputs.count,
                                  lowering->shape, TYPE_INT64, origins, NULL, &(Error){0}})) {
        lower_unknown(lowering);
        return;
    }
    for (int64_t i = 0; i < size; i++)
        lowering->results[i] = origins[i] < 0 ? padding
                                              : operand_at(lowering, (size_t)origins[i] % count,
                                                           origins[i] / (int64_t)count);
}

// The elements that one result of a reduction covers, or one row of a Softmax.
typedef struct {
    int64_t count, length; // of such lines, and of each
    int64_t *starts, *offsets;
} Lines;

static int64_t *offsets_along(const Lowering *lowering, const Shape *shape, unsigned axes,
                              int64_t *count) {
    int64_t strides[MAX_RANK], coordinates[MAX_RANK];
    Shape part = *shape;
    for (int axis = 0; axis < shape->rank; axis++)
        part.dims[axis] = axes >> axis & 1 ? shape->dims[axis] : 1;
    shape_strides(shape, strides);
    *count = shape_size(&part);
    int64_t *offsets = scratch_array(lowering, int64_t, *count);
    for (int64_t i = 0; i < *count; i++) {
        split_index(i, part.dims, part.rank, coordinates);
        for (int axis = 0; axis < shape->rank; axis++)
            offsets[i] += coordinates[axis] * strides[axis];
    }
    return offsets;
}

static Lines lines_along(const Lowering *lowering, unsigned axes) {
    Lines lines;
    lines.starts = offsets_along(lowering, operand_shape(lowering, 0), ~axes, &lines.count);
    lines.offsets = offsets_along(lowering, operand_shape(lowering, 0), axes, &lines.length);
    return lines;
}

static size_t push_all(Algebra *algebra, const Term *terms, int64_t count, double factor) {
    size_t mark = algebra->stack.count;
    for (int64_t i = 0; i < count; i++)
        term_push(algebra, term_scale(algebra, terms[i], factor));
    return mark;
}

static Term sum_of(Algebra *algebra, const Term *terms, int64_t count) {
    return term_sum(algebra, push_all(algebra, terms, count, 1), SUM_WHOLE);
}

static Term mean_of(Algebra *algebra, const Term *terms, int64_t count) {
    return term_scale(algebra, sum_of(algebra, terms, count), 1 / (double)count);
}

static Term extreme_of(Algebra *algebra, const Term *terms, int64_t count, double sign) {
    Term maximum = term_maximum(algebra, push_all(algebra, terms, count, sign), false);
    return term_scale(algebra, maximum, sign);
}

static Term reduce(const Lowering *lowering, const Term *line, int64_t length) {
    Algebra *algebra = lowering->algebra;
    switch (lowering->node->op) {
    case OP_REDUCE_SUM: return sum_of(algebra, line, length);
    case OP_REDUCE_MIN: return extreme_of(algebra, line, length, -1);
    case OP_REDUCE_MAX:
    case OP_GLOBAL_MAX_POOL: return extreme_of(algebra, line, length, 1);
    case OP_ARG_MAX:
        return term_operator(algebra, OP_ARG_MAX, lowering->node->attributes.picks_last,
                             push_all(algebra, line, length, 1));
    default: return mean_of(algebra, line, length);
    }
}

// These replace the line with their results. `spare` is as long.
static void softmax(const Lowering *lowering, Term *line, Term *spare, int64_t length) {
    Algebra *algebra = lowering->algebra;
    // A Softmax is the same if its operands have had their maximum subtracted already.
    maximum_add_back(algebra, line, length);
    Term highest = extreme_of(algebra, line, length, 1);
    bool takes_log = lowering->node->op == OP_LOG_SOFTMAX;
    bool hides_floor = algebra->side == SOURCE && (takes_log || !lowering->is_magnified);
    for (int64_t i = 0; i < length; i++) {
        line[i] = term_subtract(algebra, line[i], highest);
        spare[i] = hides_floor ? term_tolerant_exp(algebra, line[i])
                               : term_function(algebra, OP_EXP, line[i]);
    }
    Term sum = sum_of(algebra, spare, length);
    Term last = takes_log ? term_function(algebra, OP_LOG, sum) : term_power(algebra, sum, -1);
    for (int64_t i = 0; i < length; i++) {
        line[i] = takes_log ? term_subtract(algebra, line[i], last)
                            : term_multiply(algebra, spare[i], last);
        if (!takes_log && line[i].scale == 1)
            atom_at(algebra, line[i].atom)->is_probability = true;
    }
}

static void layer_norm(const Lowering *lowering, Term *line, Term *spare, int64_t length) {
    Algebra *algebra = lowering->algebra;
    Term mean = mean_of(algebra, line, length);
    for (int64_t i = 0; i < length; i++) {
        line[i] = term_subtract(algebra, line[i], mean);
        spare[i] = term_multiply(algebra, line[i], line[i]);
    }
    Term epsilon = term_of_number(lowering->node->attributes.alpha);
    Term factor = term_power(algebra, term_shift(mean_of(algebra, spare, length), epsilon), -0.5);
    for (int64_t i = 0; i < length; i++) {
        Term standard = term_multiply(algebra, line[i], factor);
        line[i] = term_multiply(algebra, standard, operand_at(lowering, 1, i));
        if (lowering->node->inputs.count > 2)
            line[i] = term_add(algebra, line[i], operand_at(lowering, 2, i));
    }
}

static void lrn(const Lowering *lowering, Term *line, Term *spare, int64_t length) {
    Algebra *algebra = lowering->algebra;
    const Attributes *attributes = &lowering->node->attributes;
    for (int64_t i = 0; i < length; i++)
        spare[i] = term_multiply(algebra, line[i], line[i]);
    for (int64_t i = 0; i < length; i++) {
        int64_t first = max_of(i - (attributes->size - 1) / 2, 0);
        int64_t end = min_of(i + attributes->size / 2 + 1, length);
        Term energy = term_scale(algebra, sum_of(algebra, spare + first, end - first),
                                 attributes->alpha / (double)attributes->size);
        Term divisor = term_shift(energy, term_of_number(attributes->bias));
        line[i] = term_multiply(algebra, line[i], term_power(algebra, divisor, -attributes->beta));
    }
}

// Without `transform`, each line is reduced to one result.
static void lower_top_k(const Lowering *lowering) {
    const Attributes *own = &lowering->node->attributes;
    Lines lines = lines_along(lowering, 1u << own->axis);
    int64_t step = shape_stride(operand_shape(lowering, 0), own->axis);
    Term *line = scratch_array(lowering, Term, lines.length);
    for (int64_t number = 0; number < lines.count; number++) {
        for (int64_t i = 0; i < lines.length; i++)
            line[i] = operand_at(lowering, 0, lines.starts[number] + lines.offsets[i]);
        for (int64_t rank = 0; rank < own->size; rank++)
            lowering->results[(number / step * own->size + rank) * step + number % step] =
                term_operator_of(lowering->algebra, OP_TOP_K,
                                 2 * (uint64_t)rank + own->gives_indices, line,
                                 (size_t)lines.length);
    }
}

static void lower_lines(const Lowering *lowering, unsigned axes,
                        void (*transform)(const Lowering *, Term *, Term *, int64_t)) {
    Lines lines = lines_along(lowering, axes);
    Term *line = scratch_array(lowering, Term, 2 * lines.length);
    for (int64_t number = 0; number < lines.count; number++) {
        for (int64_t i = 0; i < lines.length; i++)
            line[i] = operand_at(lowering, 0, lines.starts[number] + lines.offsets[i]);
        if (!transform) {
            lowering->results[number] = reduce(lowering, line, lines.length);
            continue;
        }
        transform(lowering, line, line + lines.length, lines.length);
        for (int64_t i = 0; i < lines.length; i++)
            lowering->results[lines.starts[number] + lines.offsets[i]] = line[i];
    }
}

static void lower_batch_norm(const Lowering *lowering) {
    enum { SCALE = 1, SHIFT, MEAN, VARIANCE };
    Algebra *algebra = lowering->algebra;
    const Shape *shape = lowering->shape;
    int64_t area = shape_area(shape);
    for (int64_t plane = 0; plane < shape_span(shape, 0, 2); plane++) {
        int64_t channel = plane % shape->dims[1];
        Term variance = term_shift(operand_at(lowering, VARIANCE, channel),
                                   term_of_number(lowering->node->attributes.alpha));
        Term factor = term_multiply(algebra, operand_at(lowering, SCALE, channel),
                                    term_power(algebra, variance, -0.5));
        Term centre = term_scale(algebra, operand_at(lowering, MEAN, channel), -1);
        Term shift = operand_at(lowering, SHIFT, channel);
        for (int64_t i = plane * area; i < (plane + 1) * area; i++) {
            Term centred = term_add(algebra, operand_at(lowering, 0, i), centre);
            lowering->results[i] =
                term_add(algebra, term_multiply(algebra, centred, factor), shift);
        }
    }
}

// Pushes the elements between which a result lies, from `axis` on.
static void push_neighbours(const Lowering *lowering, const ResizeTap *taps, int axis,
                            int64_t index, double weight) {
    const Shape *shape = operand_shape(lowering, 0);
    if (axis == shape->rank) {
        term_push(lowering->algebra,
                  term_scale(lowering->algebra, operand_at(lowering, 0, index), weight));
        return;
    }
    const ResizeTap *tap = &taps[axis];
    index *= shape->dims[axis];
    push_neighbours(lowering, taps, axis + 1, index + tap->low, weight * (1 - tap->weight));
    if (tap->high != tap->low)
        push_neighbours(lowering, taps, axis + 1, index + tap->high, weight * tap->weight);
}

static void lower_resize(const Lowering *lowering) {
    Algebra *algebra = lowering->algebra;
    const Shape *shape = lowering->shape;
    for (int64_t i = 0; i < shape_size(shape); i++) {
        int64_t at[MAX_RANK];
        ResizeTap taps[MAX_RANK] = {0};
        split_index(i, shape->dims, shape->rank, at);
        for (int axis = 0; axis < shape->rank; axis++)
            taps[axis] = op_resize_tap(lowering->node->attributes.resampling, at[axis],
                                       operand_shape(lowering, 0)->dims[axis], shape->dims[axis]);
        size_t mark = algebra->stack.count;
        push_neighbours(lowering, taps, 0, 0, 1);
        lowering->results[i] = algebra->stack.count == mark + 1
                                   ? algebra->stack.items[--algebra->stack.count]
                                   : term_sum(algebra, mark, SUM_WHOLE);
    }
}

static void lower_operator(const Lowering *lowering) {
    const Node *node = lowering->node;
    unsigned own_axis = 1U << node->attributes.axis;
    switch (node->op) {
        UNARY_AND_BINARY_CASES
    case OP_WHERE: lower_elementwise(lowering); break;
    case OP_CONV:
    case OP_CONV_TRANSPOSE:
    case OP_GEMM:
    case OP_MATMUL: lower_contraction(lowering); break;
    case OP_RESHAPE:
    case OP_FLATTEN:
        for (int64_t i = shape_size(lowering->shape); i-- > 0;)
            lowering->results[i] = operand_at(lowering, 0, i);
        break;
    case OP_GATHER:
        (elements_are_constant(&lowering->operands[1]) ? lower_move : lower_lookup)(lowering);
        break;
    case OP_TRANSPOSE:
    case OP_SLICE:
    case OP_SPLIT:
    case OP_PAD:
    case OP_CONCAT:
    case OP_EXPAND: lower_move(lowering); break;
    case OP_MAX_POOL:
    case OP_AVERAGE_POOL:
    case OP_SUM_POOL: lower_pool(lowering); break;
    case OP_REDUCE_SUM:
    case OP_REDUCE_MEAN:
    case OP_REDUCE_MAX:
    case OP_REDUCE_MIN: lower_lines(lowering, node->attributes.axes, NULL); break;
    case OP_TOP_K: lower_top_k(lowering); break;
    case OP_ARG_MAX: lower_lines(lowering, own_axis, NULL); break;
    case OP_GLOBAL_AVERAGE_POOL:
    case OP_GLOBAL_MAX_POOL: lower_lines(lowering, ~3U, NULL); break;
    case OP_SOFTMAX:
    case OP_LOG_SOFTMAX: lower_lines(lowering, own_axis, softmax); break;
    case OP_LAYER_NORM: lower_lines(lowering, own_axis, layer_norm); break;
    case OP_LRN: lower_lines(lowering, 1U << 1, lrn); break;
    case OP_BATCH_NORM: lower_batch_norm(lowering); break;
    case OP_RESIZE: lower_resize(lowering); break;
    // `verify` has both graphs unrolled.
    case OP_LSTM:
    case OP_GRU:
    case OP_RNN:
    case OP_PLACEHOLDER: lower_unknown(lowering); break;
    }
}

// What a type with few bits leaves of a result: a 16-bit float rounds it, and an integer wraps.
static Term fit_to_type(Algebra *algebra, Term x, ElementType type) {
    const TypeInfo *info = &TYPE_INFO[type];
    if (type_is_float(type))
        return term_operator_of(algebra, OP_CAST, type, &x, 1);
    x = term_modulo(algebra, term_shift(x, term_of_integer(-info->lowest)),
                    term_of_integer(info->highest - info->lowest + 1), false);
    return term_shift(x, term_of_integer(info->lowest));
}

void lower_node(const Lowering *lowering) {
    lower_operator(lowering);
    ElementType type = lowering->type;
    Op op = lowering->node->op;
    bool fits = op == OP_CAST ? type_holds(type, lowering->operands[0].value->type)
                              : op_has(op, OP_IS_EXACT) && op != OP_NEG && op != OP_ABS;
    if (fits || !(type_wraps(type) || type_is_short_float(type)))
        return;
    for (int64_t i = shape_size(lowering->shape); i-- > 0;)
        lowering->results[i] = fit_to_type(lowering->algebra, lowering->results[i], type);
}
