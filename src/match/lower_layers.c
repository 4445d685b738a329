// Which elements and weights meet in each result of a contraction, a pool or a lookup.
#include "graph/kernels/indexing.h"
#include "match/terms.h"

bool elements_are_constant(const Elements *elements) {
    for (int64_t i = elements->terms ? shape_size(&elements->value->shape) : 0; i-- > 0;)
        if (elements->terms[i].atom)
            return false;
    return true;
}

// NULL unless all elements are constants in the range of float32, whose rounding is well within
// FOLDING_BOUND. They last as long as the algebra.
static const float *as_weights(const Lowering *lowering, const Elements *elements) {
    if (!elements->terms && elements->value->type == TYPE_FLOAT32)
        return elements->value->data;
    if (!elements_are_constant(elements))
        return NULL;
    size_t size = (size_t)shape_size(&elements->value->shape);
    float *weights = arena_array(&lowering->algebra->arena, float, size);
    for (size_t i = 0; i < size; i++) {
        double exact = element_at(elements, (int64_t)i).shift;
        weights[i] = (float)exact;
        if (elements->value->type == TYPE_FLOAT64 && weights[i] != exact && !isnormal(weights[i]))
            return NULL;
    }
    return weights;
}

// Any contraction is some groups of windows, each of which meets each of its group's filters.
typedef struct {
    const Lowering *lowering;
    const Elements *data, *weights;
    const float *constants; // the weights, if they are such
    Filters filters;
    int32_t *offsets;
    AtomId first_atom;
    Term *window;
    Term *factors; // the group's weights, filter by filter, unless they are constants
} Layer;

static void start_layer(Layer *layer, const Lowering *lowering, size_t weights_slot,
                        Filters sizes) {
    *layer = (Layer){lowering, &lowering->operands[!weights_slot],
                     &lowering->operands[weights_slot], .filters = sizes};
    layer->constants = as_weights(lowering, layer->weights);
    layer->filters.offsets = layer->offsets = scratch_array(lowering, int32_t, sizes.depth);
    layer->filters.first_atom = &layer->first_atom;
    layer->filters.results = lowering->results;
    layer->filters.result_count = shape_size(lowering->shape);
    layer->window = scratch_array(lowering, Term, sizes.depth);
    if (!layer->constants)
        layer->factors = scratch_array(lowering, Term, sizes.depth * sizes.count);
}

static void start_group(Layer *layer, int64_t first_weight) {
    Algebra *algebra = layer->lowering->algebra;
    Filters *filters = &layer->filters;
    if (layer->constants && filters->weights != layer->constants + first_weight) {
        filters->weights = layer->constants + first_weight;
        layer_begin(algebra);
    }
    for (int64_t f = 0; !layer->constants && f < filters->count; f++)
        for (int64_t k = 0; k < filters->depth; k++)
            layer->factors[f * filters->depth + k] =
                term_factor(algebra, element_at(layer->weights, first_weight + f * filters->step +
                                                                    layer->offsets[k]));
}

static void apply_to_window(const Layer *layer, int64_t at) {
    Algebra *algebra = layer->lowering->algebra;
    const Filters *filters = &layer->filters;
    if (layer->constants) {
        layer_apply(algebra, filters, layer->window, at);
        return;
    }
    for (int64_t k = 0; k < filters->depth; k++)
        layer->window[k] = term_factor(algebra, layer->window[k]);
    for (int64_t f = 0; f < filters->count; f++)
        filters->results[at + f * filters->result_step] =
            layer_dot(algebra, layer->window, layer->factors + f * filters->depth, filters->depth);
}

int32_t *lowering_list_taps(const Lowering *lowering) {
    const Window *window = &lowering->node->attributes.window;
    const Shape *output = lowering->shape;
    int32_t *places =
        scratch_array(lowering, int32_t, window_tap_count(window) * shape_area(output));
    window_offsets(window, lowering->node->op == OP_CONV_TRANSPOSE,
                   &lowering->operands[0].value->shape, output, places);
    return places;
}

static void lower_convolution(const Lowering *lowering) {
    const Shape *input = &lowering->operands[0].value->shape, *output = lowering->shape;
    int64_t groups = lowering->node->attributes.group;
    int64_t channels = input->dims[1] / groups, count = output->dims[1] / groups;
    int64_t taps = window_tap_count(&lowering->node->attributes.window);
    int64_t area = shape_area(output), input_area = shape_area(input);
    bool is_transposed = lowering->node->op == OP_CONV_TRANSPOSE;
    const int32_t *places = lowering_list_taps(lowering);
    Layer layer;
    start_layer(&layer, lowering, 1,
                (Filters){.depth = channels * taps,
                          .count = count,
                          .step = is_transposed ? taps : channels * taps,
                          .result_step = area});
    for (int64_t k = 0; k < channels * taps; k++)
        layer.offsets[k] = (int32_t)(is_transposed ? k / taps * count * taps + k % taps : k);
    for (int64_t block = 0; block < groups * output->dims[0]; block++) {
        int64_t group = block / output->dims[0];
        int64_t plane = block % output->dims[0] * groups + group;
        start_group(&layer, group * count * channels * taps);
        for (int64_t position = 0; position < area; position++) {
            Term *next = layer.window;
            for (int64_t channel = plane * channels; channel < (plane + 1) * channels; channel++) {
                for (int64_t tap = 0; tap < taps; tap++) {
                    int32_t place = places[tap * area + position];
                    *next++ = place < 0 ? (Term){0}
                                        : element_at(layer.data, channel * input_area + place);
                }
            }
            apply_to_window(&layer, plane * count * area + position);
        }
    }
}

// A matrix whose lines, rows or columns, each hold the operands of one side of a sum.
typedef struct {
    Shape batch;
    int64_t lines, line_step, step, result_step;
} Matrix;

static void lower_product(const Lowering *lowering) {
    const Shape *left = &lowering->operands[0].value->shape, *result = lowering->shape;
    int64_t depth = left->dims[left->rank - 1];
    int64_t rows = result->dims[result->rank - 2], columns = result->dims[result->rank - 1];
    bool is_gemm = lowering->node->op == OP_GEMM;
    Shape batch = shape_batch(result);
    Matrix matrices[] = {{shape_batch(left), rows, depth, 1, columns},
                         {shape_batch(&lowering->operands[1].value->shape), columns,
                          is_gemm ? depth : 1, is_gemm ? 1 : columns, 1}};
    size_t slot = elements_are_constant(&lowering->operands[1]) ||
                  !elements_are_constant(&lowering->operands[0]);
    const Matrix *weights = &matrices[slot], *data = &matrices[!slot];
    Layer layer;
    start_layer(&layer, lowering, slot,
                (Filters){.depth = depth,
                          .count = weights->lines,
                          .step = weights->line_step,
                          .result_step = weights->result_step});
    for (int64_t k = 0; k < depth; k++)
        layer.offsets[k] = (int32_t)(k * weights->step);
    for (int64_t item = 0; item < shape_size(&batch); item++) {
        start_group(&layer,
                    shape_broadcast_index(&weights->batch, &batch, item) * weights->lines * depth);
        int64_t first = shape_broadcast_index(&data->batch, &batch, item) * data->lines * depth;
        for (int64_t line = 0; line < data->lines; line++) {
            for (int64_t k = 0; k < depth; k++)
                layer.window[k] =
                    element_at(layer.data, first + line * data->line_step + k * data->step);
            apply_to_window(&layer, item * rows * columns + line * data->result_step);
        }
    }
}

void lower_contraction(const Lowering *lowering) {
    const Shape *shape = lowering->shape;
    if (lowering->node->op == OP_CONV || lowering->node->op == OP_CONV_TRANSPOSE)
        lower_convolution(lowering);
    else
        lower_product(lowering);
    if (lowering->node->inputs.count < 3)
        return;
    int64_t area = shape_area(shape);
    for (int64_t plane = 0; plane < shape_span(shape, 0, 2); plane++) {
        Term bias = element_at(&lowering->operands[2], plane % shape->dims[1]);
        for (int64_t i = plane * area; i < (plane + 1) * area; i++)
            lowering->results[i] = term_add(lowering->algebra, lowering->results[i], bias);
    }
}

void lower_pool(const Lowering *lowering) {
    Algebra *algebra = lowering->algebra;
    const Node *node = lowering->node;
    const Shape *input = &lowering->operands[0].value->shape, *output = lowering->shape;
    int64_t taps = window_tap_count(&node->attributes.window);
    int64_t area = shape_area(output), input_area = shape_area(input);
    const int32_t *places = lowering_list_taps(lowering);
    for (int64_t i = 0; i < shape_span(output, 0, 2) * area; i++) {
        size_t mark = algebra->stack.count;
        int64_t counted = 0, first = i / area * input_area, position = i % area;
        for (int64_t tap = 0; tap < taps; tap++) {
            int32_t place = places[tap * area + position];
            counted += place >= 0 || (place == TAP_IN_PAD && node->attributes.count_include_pad);
            if (place >= 0)
                term_push(algebra, element_at(&lowering->operands[0], first + place));
        }
        Term result = node->op == OP_MAX_POOL ? term_maximum(algebra, mark, false)
                                              : term_sum(algebra, mark, SUM_WHOLE);
        lowering->results[i] =
            node->op == OP_AVERAGE_POOL ? term_scale(algebra, result, 1 / (double)counted) : result;
    }
}

// The table is no constant, so each result has a whole column of it for its operands.
static void pick_from_terms(const Layer *table, int64_t first, Term index, int64_t at) {
    Algebra *algebra = table->lowering->algebra;
    for (int64_t column = 0; column < table->filters.count; column++) {
        size_t mark = algebra->stack.count;
        algebra_spend(algebra, (size_t)table->filters.depth);
        term_push(algebra, index);
        for (int64_t row = 0; row < table->filters.depth; row++)
            term_push(algebra, element_at(table->weights, first + table->offsets[row] + column));
        table->filters.results[at + column] = term_operator(algebra, OP_GATHER, false, mark);
    }
}

void lower_lookup(const Lowering *lowering) {
    const Shape *shape = &lowering->operands[0].value->shape;
    int axis = lowering->node->attributes.axis;
    int64_t rows = shape->dims[axis], width = shape_stride(shape, axis);
    int64_t count = shape_size(&lowering->operands[1].value->shape);
    Layer table;
    start_layer(&table, lowering, 0,
                (Filters){.depth = rows, .count = width, .step = 1, .result_step = 1});
    for (int64_t row = 0; row < rows; row++)
        table.offsets[row] = (int32_t)(row * width);
    for (int64_t i = 0; i < shape_span(shape, 0, axis) * count; i++) {
        int64_t first = i / count * rows * width;
        Term index = element_at(table.data, i % count);
        double row = index.shift + (index.shift < 0 ? (double)rows : 0);
        if (!index.atom && row >= 0 && row < (double)rows) {
            for (int64_t k = 0; k < width; k++)
                lowering->results[i * width + k] =
                    element_at(table.weights, first + (int64_t)row * width + k);
        } else if (index.atom && table.constants) {
            start_group(&table, first);
            layer_look_up(lowering->algebra, &table.filters, index, i * width);
        } else {
            pick_from_terms(&table, first, index, i * width);
        }
    }
}
