// Finds the layers of weights, and what a compiler may fold into each.

#include "verify/verifier.h"

double layer_weight(const Layer *layer, int64_t filter, int64_t index) {
    int64_t at = filter * layer->width + index;
    if (layer->node->op == OP_MATMUL) {
        at = index * layer->filters + filter;
    } else if (layer->node->op == OP_CONV_TRANSPOSE) {
        int64_t in_group = layer->filters / layer->node->attributes.group;
        int64_t channel = filter / in_group * (layer->width / layer->taps) + index / layer->taps;
        at = (channel * in_group + filter % in_group) * layer->taps + index % layer->taps;
    }
    return graph_constant_element(layer->weights, at);
}

bool node_scales(const Side *side, const Node *node) {
    const ValueId *operands = node->inputs.items;
    return node->op == OP_BATCH_NORM || node->op == OP_NEG ||
           ((node->op == OP_MUL || node->op == OP_DIV) && side_floats(side, operands[1])) ||
           ((node->op == OP_MUL || node->op == OP_SUB) && side_floats(side, operands[0]));
}

// A constant that has one number for each filter, or for all.
typedef struct {
    const Value *numbers;
    int64_t step;
} PerFilter;

// `inner` is the number of neighbouring results that come from one filter.
static bool read_per_filter(const Side *side, const Layer *layer, int64_t inner, ValueId constant,
                            const Shape *result, PerFilter *found) {
    Shape shape = shape_with_rank(side_shape(side, constant), result->rank);
    *found = (PerFilter){side_floats(side, constant), shape_size(&shape) > 1};
    bool fits = !found->step;
    for (int axis = 0; axis < shape.rank; axis++)
        fits |= shape.dims[axis] == layer->filters && shape_size(&shape) == layer->filters &&
                shape_stride(result, axis) == inner;
    return fits && found->numbers;
}

static void multiply(Layer *layer, int64_t filter, double factor) {
    layer->scale[filter] *= factor;
    layer->shift[filter] *= factor;
    layer->shift_terms[filter] *= fabs(factor);
}

static void add(Layer *layer, int64_t filter, double term) {
    layer->shift[filter] += term;
    layer->shift_terms[filter] += fabs(term);
}

static bool take_batch_norm(const Side *side, Layer *layer, int64_t inner, const Node *node) {
    const Shape *shape = side_shape(side, node->output);
    const Value *vectors[5] = {0};
    for (int slot = 1; slot < 5; slot++)
        if (!(vectors[slot] = side_floats(side, node->inputs.items[slot])))
            return false;
    if (shape->dims[1] != layer->filters || shape_area(shape) != inner)
        return false;
    for (int64_t i = 0; i < layer->filters; i++) {
        double variance = graph_constant_element(vectors[4], i) + node->attributes.alpha;
        add(layer, i, -graph_constant_element(vectors[3], i));
        multiply(layer, i, graph_constant_element(vectors[1], i) / sqrt(variance));
        add(layer, i, graph_constant_element(vectors[2], i));
    }
    return true;
}

static bool take_arithmetic(const Side *side, Layer *layer, int64_t inner, const Node *node) {
    bool is_first = node->inputs.items[0] == layer->end;
    PerFilter operand;
    if ((node->op == OP_DIV && !is_first) ||
        !read_per_filter(side, layer, inner, node->inputs.items[is_first],
                         side_shape(side, node->output), &operand))
        return false;
    for (int64_t i = 0; i < layer->filters; i++) {
        double number = graph_constant_element(operand.numbers, i * operand.step);
        if (node->op == OP_SUB && !is_first)
            multiply(layer, i, -1);
        if (node->op == OP_MUL || node->op == OP_DIV)
            multiply(layer, i, node->op == OP_MUL ? number : 1 / number);
        else
            add(layer, i, node->op == OP_SUB && is_first ? -number : number);
    }
    return true;
}

static void follow(const Side *side, Layer *layer, int64_t inner) {
    ValueId last_step = layer->end;
    for (const Facts *facts; (facts = &side->facts[layer->end])->uses == 1;) {
        const Node *node = facts->last_user;
        Op op = node->op;
        bool is_arithmetic = op == OP_ADD || op == OP_SUB || op == OP_MUL || op == OP_DIV;
        if (side_size(side, node->output) != side_size(side, layer->end) ||
            !(op == OP_BATCH_NORM ? take_batch_norm(side, layer, inner, node)
              : is_arithmetic     ? take_arithmetic(side, layer, inner, node)
                                  : op_is_view(op)))
            break;
        layer->end = node->output;
        last_step = op_is_view(op) ? last_step : layer->end;
        layer->scaler = node_scales(side, node) ? node : layer->scaler;
        layer->shifter =
            op == OP_BATCH_NORM || op == OP_ADD || op == OP_SUB ? node : layer->shifter;
    }
    layer->end = last_step;
}

static bool read_layer(const Side *side, const Node *node, Layer *layer) {
    if (!op_is_contraction(node->op))
        return false;
    const Shape *weights = side_shape(side, node->inputs.items[1]);
    const Shape *result = side_shape(side, node->output);
    bool slides = node->op == OP_CONV || node->op == OP_CONV_TRANSPOSE;
    *layer = (Layer){node, node->output, side_floats(side, node->inputs.items[1]),
                     .filters = result->dims[slides ? 1 : result->rank - 1],
                     .taps = slides ? shape_area(weights) : 1};
    layer->width = shape_size(weights) / layer->filters;
    return layer->weights && (slides || weights->rank == 2) &&
           (node->inputs.count < 3 || (side_floats(side, node->inputs.items[2]) &&
                                       side_size(side, node->inputs.items[2]) == layer->filters));
}

bool layers_find(Side *side, Error *error) {
    FOR_EACH_NODE (node, side->graph, &side->order) {
        Layer layer;
        if (!read_layer(side, node, &layer))
            continue;
        layer.scale = calloc(3 * (size_t)layer.filters, sizeof(double));
        if (!layer.scale || !list_push(&side->layers, layer)) {
            free(layer.scale);
            return error_no_memory(error);
        }
    }
    FOR_EACH (Layer *, layer, &side->layers) {
        const Node *node = layer->node;
        const Shape *result = side_shape(side, node->output);
        const Value *bias =
            node->inputs.count > 2 ? side_floats(side, node->inputs.items[2]) : NULL;
        layer->shift = layer->scale + layer->filters;
        layer->shift_terms = layer->shift + layer->filters;
        layer->shifter = bias ? node : NULL;
        for (int64_t i = 0; i < layer->filters; i++) {
            layer->scale[i] = 1;
            add(layer, i, bias ? graph_constant_element(bias, i) : 0);
        }
        follow(side, layer, node->op == OP_MATMUL ? 1 : shape_area(result));
        side->facts[node->output].layer = layer;
    }
    return true;
}

void layers_free(Side *side) {
    FOR_EACH (Layer *, layer, &side->layers)
        free(layer->scale);
    list_free(&side->layers);
}
