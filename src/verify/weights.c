// Compares the weights of two layers, allowing for what a compiler folds into them.
#include <float.h>
#include <string.h>

#include "verify/verifier.h"

typedef enum { AS_THEY_ARE, FOLDED, BY_FILTER, BY_CHANNEL } Scaling;

typedef struct {
    Verifier *verifier;
    Pair *pair;
    const Layer *source, *program;
    int64_t nonzero;
} ComparedLayers;

static bool is_within_bound(double expected, double found, double size) {
    return fabs(expected - found) <= FOLDING_BOUND * size + FLT_MIN ||
           (isnan(expected) && isnan(found));
}

static double folded(const Layer *layer, int64_t filter, int64_t index) {
    return layer_weight(layer, filter, index) * layer->scale[filter];
}

// The weights that one factor would have multiplied: a filter's, or an input channel's in a group.
typedef struct {
    int64_t first_filter, filters, first_index, indices;
} Block;

// The median of a few ratios, so that a changed weight does not set it.
static double estimate_factor(const ComparedLayers *layers, Block block) {
    double ratios[5];
    size_t found = 0;
    for (int64_t i = 0; found < COUNT_OF(ratios) && i < block.filters * block.indices; i++) {
        int64_t filter = block.first_filter + i / block.indices;
        int64_t index = block.first_index + i % block.indices;
        double expected = folded(layers->source, filter, index);
        if (fabs(expected) > 1e-30)
            ratios[found++] = folded(layers->program, filter, index) / expected;
    }
    qsort(ratios, found, sizeof *ratios, order_of_doubles);
    return found ? ratios[found / 2] : 1;
}

static void compare_block(const ComparedLayers *layers, Block block, Scaling scaling,
                          Deviation *deviation) {
    double factor = scaling > FOLDED ? estimate_factor(layers, block) : 1;
    for (int64_t filter = block.first_filter; filter < block.first_filter + block.filters;
         filter++) {
        for (int64_t index = block.first_index; index < block.first_index + block.indices;
             index++) {
            double a = layer_weight(layers->source, filter, index);
            double b = layer_weight(layers->program, filter, index);
            double expected = a * layers->source->scale[filter] * factor;
            double found = b * layers->program->scale[filter];
            if (scaling == AS_THEY_ARE && !numbers_are_same(layers->program->weights->type, a, b))
                deviation_add(deviation, a, b, fabs(a));
            if (scaling != AS_THEY_ARE && !is_within_bound(expected, found, fabs(expected)))
                deviation_add(deviation, expected, found, fabs(expected));
        }
    }
}

static Deviation compare_in_place(const ComparedLayers *layers, Scaling scaling) {
    const Layer *layer = layers->source;
    bool slides = layer->node->op == OP_CONV || layer->node->op == OP_CONV_TRANSPOSE;
    Block block = {.filters = scaling != BY_CHANNEL ? 1
                              : slides              ? layer->filters / layer->node->attributes.group
                                                    : layer->filters,
                   .indices = scaling == BY_CHANNEL ? layer->taps : layer->width};
    Deviation deviation = {.total = layer->filters * layer->width};
    if (scaling == AS_THEY_ARE && layer->node->op == layers->program->node->op &&
        layer->node->op != OP_CONV_TRANSPOSE &&
        layer->weights->type == layers->program->weights->type &&
        memcmp(layer->weights->data, layers->program->weights->data,
               (size_t)deviation.total * type_size(layer->weights->type)) == 0)
        return deviation;
    for (; block.first_filter < layer->filters; block.first_filter += block.filters)
        for (block.first_index = 0; block.first_index < layer->width;
             block.first_index += block.indices)
            compare_block(layers, block, scaling, &deviation);
    return deviation;
}

// Counts the source's weights that their filter in the program has nowhere.
static bool compare_in_any_order(const ComparedLayers *layers, bool is_folded,
                                 Deviation *deviation) {
    size_t width = (size_t)layers->source->width;
    AUTO_FREE double *sorted = array_new(double, 2 * width); // one filter of each side
    if (!sorted)
        return error_no_memory(layers->verifier->error);
    *deviation = (Deviation){.total = layers->source->filters * (int64_t)width};
    for (int64_t filter = 0;
         filter < layers->source->filters && 2 * deviation->count <= layers->nonzero; filter++) {
        for (size_t side = 0; side < SIDES; side++) {
            const Layer *layer = layers->pair->layers[side];
            for (size_t i = 0; i < width; i++)
                sorted[side * width + i] = layer_weight(layer, filter, (int64_t)i) *
                                           (is_folded ? layer->scale[filter] : 1);
            qsort(sorted + side * width, width, sizeof *sorted, order_of_doubles);
        }
        // What is left over moves to the front, where the two sides meet again in order.
        double *a = sorted;
        double *b = sorted + width;
        size_t left[SIDES] = {0};
        for (size_t i = 0, k = 0; i < width || k < width;) {
            if (i < width && k < width &&
                (is_folded ? is_within_bound(a[i], b[k], fabs(a[i]))
                           : numbers_are_same(layers->program->weights->type, a[i], b[k])))
                i++, k++;
            else if (k == width || (i < width && a[i] < b[k]))
                a[left[SOURCE]++] = a[i++];
            else
                b[left[PROGRAM]++] = b[k++];
        }
        for (size_t i = 0; i < left[SOURCE]; i++)
            deviation_add(deviation, a[i], b[i], fabs(a[i]));
    }
    return true;
}

static Deviation compare_vectors(const double *expected, const double *found, const double *sizes,
                                 int64_t length) {
    Deviation deviation = {.total = length};
    for (int64_t i = 0; i < length; i++)
        if (!is_within_bound(expected[i], found[i], fabs(sizes[i])))
            deviation_add(&deviation, expected[i], found[i], fabs(sizes[i]));
    return deviation;
}

static ValueId constant_of(const Side *side, const Node *node, bool is_scale) {
    if (node->op == OP_BATCH_NORM)
        return node->inputs.items[is_scale ? 1 : 2];
    if (op_is_contraction(node->op))
        return node->inputs.items[2];
    return node->inputs.items[node->inputs.count > 1 && side_floats(side, node->inputs.items[1])];
}

static Difference difference_of_weights(const ComparedLayers *layers, Deviation deviation,
                                        bool is_folded) {
    const Node *node = layers->source->node;
    Difference difference =
        difference_of_tensor(layers->verifier, node, node->inputs.items[1], layers->program->node,
                             deviation, is_folded ? " after folding" : "");
    difference.is_folded = is_folded;
    return difference;
}

// After folding, nothing shows which of a batch norm's vectors, or of several shifts, has changed.
static Difference difference_of_folded(const ComparedLayers *layers, const Node *node,
                                       Deviation deviation, bool is_scale) {
    const Side *side = &layers->verifier->sides[SOURCE];
    Difference difference = difference_of_tensor(
        layers->verifier, node, constant_of(side, node, is_scale), layers->program->node, deviation,
        is_scale ? " of its size, or another constant that is folded into the same scale does"
                 : " after folding, or another constant of the same bias does");
    difference.is_folded = true;
    return difference;
}

// A compiler that moves a scale or a shift moves it for all filters.
static bool note_likely_cause(const ComparedLayers *layers, const Difference *difference) {
    layers->pair->likely_cause = *difference;
    return 2 * difference->deviation.count >= difference->deviation.total ||
           verifier_note_change(layers->verifier, difference);
}

static void mark_folded(const ComparedLayers *layers) {
    Side *side = &layers->verifier->sides[SOURCE];
    layers->pair->is_folded = true;
    for (const Node *node = layers->source->node;; node = side->facts[node->output].last_user) {
        for (size_t slot = 0; slot < node->inputs.count; slot++)
            side->facts[node->inputs.items[slot]].is_compared = true;
        if (node->output == layers->source->end)
            return;
    }
}

static bool finish_folded(const ComparedLayers *layers) {
    const Layer *source = layers->source;
    Deviation shift = compare_vectors(source->shift, layers->program->shift, source->shift_terms,
                                      source->filters);
    layers->verifier->result->folded_layers++;
    mark_folded(layers);
    if (shift.count == 0 || !source->shifter)
        return true;
    Difference difference = difference_of_folded(layers, source->shifter, shift, false);
    return note_likely_cause(layers, &difference);
}

static Deviation compare_factors(const ComparedLayers *layers) {
    Deviation deviation = {.total = layers->source->filters};
    for (int64_t filter = 0; filter < deviation.total; filter++) {
        double factor = estimate_factor(layers, (Block){filter, 1, 0, layers->source->width});
        if (!is_within_bound(1, factor, 1))
            deviation_add(&deviation, 1, factor, 1);
    }
    return deviation;
}

// Whether the source has a scale that belongs to no layer before it, or that may have left its own.
static bool may_move_scales(const Side *side) {
    FOR_EACH_NODE (node, side->graph, &side->order)
        if (node_scales(side, node))
            return true;
    return false;
}

static bool is_minor(const ComparedLayers *layers, Deviation deviation) {
    return 2 * deviation.count <= layers->nonzero;
}

// For weights that are neither the source's nor those with the following scale folded in.
static bool compare_further(const ComparedLayers *layers, Deviation nearest, bool is_folded,
                            bool *are_alike) {
    Verifier *verifier = layers->verifier;
    layers->pair->likely_cause = difference_of_weights(layers, nearest, is_folded);
    // A few weights that differ are no scale of the compiler's, unless they are whole filters.
    bool is_few = is_minor(layers, nearest);
    for (Scaling scaling = BY_FILTER;
         may_move_scales(&verifier->sides[SOURCE]) && scaling <= BY_CHANNEL; scaling++) {
        Deviation rest = compare_in_place(layers, scaling);
        bool is_scaler = rest.count == 0 && scaling == BY_FILTER && is_folded &&
                         layers->source->scaler && layers->source->width > 1;
        if (is_scaler) {
            Difference difference =
                difference_of_folded(layers, layers->source->scaler, compare_factors(layers), true);
            if (!note_likely_cause(layers, &difference))
                return false;
        }
        if (is_scaler || (rest.count == 0 && !is_few)) {
            verifier->result->folded_layers++;
            mark_folded(layers);
            return true;
        }
        if (!is_few && rest.count < nearest.count) {
            nearest = rest;
            is_folded = true;
        }
    }
    // Estimated factors fit a share of any weights.
    if (is_few || 8 * nearest.count <= layers->nonzero) {
        Difference difference = difference_of_weights(layers, nearest, is_folded);
        return note_likely_cause(layers, &difference);
    }
    for (int folds = 0; folds <= (layers->source->scaler != NULL); folds++) {
        Deviation rest;
        if (!compare_in_any_order(layers, folds, &rest))
            return false;
        if (!is_minor(layers, rest))
            continue;
        Difference difference = difference_of_weights(layers, rest, folds);
        layers->pair->likely_cause = (Difference){0};
        if (rest.count > 0 && !note_likely_cause(layers, &difference))
            return false;
        *(folds ? &verifier->result->folded_layers : &verifier->result->identical_layers) +=
            !rest.count;
        if (folds)
            mark_folded(layers);
        return true;
    }
    *are_alike = false;
    return true;
}

bool weights_compare(Verifier *verifier, Pair *pair, bool *are_alike) {
    const Layer *source = pair->layers[SOURCE];
    const Layer *program = pair->layers[PROGRAM];
    ComparedLayers layers = {verifier, pair, source, program, 0};
    bool is_derived = layer_is_derived(program);
    // Nothing then tells a changed weight from a rounded one.
    if (is_derived && !program->has_source_weights) {
        *are_alike = false;
        return true;
    }
    verifier->result->derived_layers += is_derived;
    Deviation bits = compare_in_place(&layers, AS_THEY_ARE);
    for (int64_t i = 0; bits.count > 0 && i < bits.total; i++)
        layers.nonzero += graph_constant_element(source->weights, i) != 0;
    // Where the program still applies the same scale, nothing has been folded.
    bool is_folded =
        source->scaler &&
        (!program->scaler ||
         compare_vectors(source->scale, program->scale, source->scale, source->filters).count > 0);
    Deviation rest = bits.count > 0 && is_folded ? compare_in_place(&layers, FOLDED) : bits;
    bool ok = true;
    if (bits.count == 0)
        ++*(is_derived ? &verifier->result->folded_layers : &verifier->result->identical_layers);
    else if (rest.count == 0)
        ok = finish_folded(&layers);
    else
        ok = is_folded && !is_minor(&layers, bits)
                 ? compare_further(&layers, rest, true, are_alike)
                 : compare_further(&layers, bits, false, are_alike);
    for (int side = 0; *are_alike && side < SIDES; side++)
        verifier->sides[side].facts[pair->layers[side]->node->inputs.items[1]].is_compared = true;
    return ok;
}
