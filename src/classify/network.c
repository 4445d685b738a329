// tools/classifier/weights.py writes the file, and tools/classifier/network.py is the same network.
#include "classify/network.h"

#include <math.h>
#include <stdlib.h>

#include "support/bits.h"
#include "support/embed.h"

EMBED(classifier_weights, CLASSIFIER_WEIGHTS);

enum { OUTPUTS = LABEL_COUNT + MAKER_COUNT, MAX_WIDTH = 512 };

// A feature's row has `width` numbers. The first `summed` are added up over a group's features,
// weighted by the logarithms of their counts; of each of the others the largest is taken.
typedef struct {
    uint32_t features, width, summed, hidden, outputs;
    uint32_t hashes[]; // in ascending order
} Header;

extern const Header classifier_weights;
extern const char classifier_weights_end[];

typedef struct {
    const float *scales; // of the rows
    const float *row_bias, *hidden_weights, *hidden_bias, *output_weights, *output_bias;
    const int8_t *rows;
} Weights;

static Weights locate(const Header *header) {
    Weights weights = {.scales = (const float *)(header->hashes + header->features)};
    weights.row_bias = weights.scales + header->features;
    weights.hidden_weights = weights.row_bias + header->width;
    weights.hidden_bias = weights.hidden_weights + (size_t)header->hidden * header->width;
    weights.output_weights = weights.hidden_bias + header->hidden;
    weights.output_bias = weights.output_weights + (size_t)header->outputs * header->hidden;
    weights.rows = (const int8_t *)(weights.output_bias + header->outputs);
    return weights;
}

bool network_is_sound(void) {
    const Header *header = &classifier_weights;
    return header->outputs == OUTPUTS && header->width <= MAX_WIDTH &&
           header->summed <= header->width && header->hidden <= MAX_WIDTH &&
           (uintptr_t)(locate(header).rows + (size_t)header->features * header->width) ==
               (uintptr_t)classifier_weights_end;
}

static int by_hash(const void *first, const void *second) {
    return ORDER_OF(*(const uint32_t *)first, *(const uint32_t *)second);
}

static void pool_rows(const Header *header, const Weights *weights, const Tally *tally,
                      double *pooled) {
    for (size_t i = 0; i < tally->counts.capacity; i++) {
        const MapEntry *entry = &tally->counts.entries[i];
        const uint32_t *known = entry->used
                                    ? bsearch(&(uint32_t){(uint32_t)entry->key}, header->hashes,
                                              header->features, sizeof *header->hashes, by_hash)
                                    : NULL;
        if (!known)
            continue;
        const int8_t *row = weights->rows + (known - header->hashes) * header->width;
        double scale = weights->scales[known - header->hashes];
        double weight = scale * log1p((double)entry->value.number);
        for (uint32_t k = 0; k < header->summed; k++)
            pooled[k] += weight * row[k];
        for (uint32_t k = header->summed; k < header->width; k++)
            pooled[k] = scale * row[k] > pooled[k] ? scale * row[k] : pooled[k];
    }
    for (uint32_t k = 0; k < header->width; k++)
        pooled[k] += weights->row_bias[k];
}

static void apply_layer(const float *weights, const float *bias, const double *inputs,
                        uint32_t input_count, double *outputs, uint32_t output_count) {
    for (uint32_t i = 0; i < output_count; i++)
        outputs[i] = bias[i];
    // The weights lie input by input, so the half of the inputs that ReLU removes costs nothing.
    for (uint32_t k = 0; k < input_count; k++, weights += output_count)
        for (uint32_t i = 0; inputs[k] > 0 && i < output_count; i++)
            outputs[i] += inputs[k] * weights[i];
}

Probabilities network_run(const Tally *tally) {
    const Header *header = &classifier_weights;
    Weights weights = locate(header);
    double pooled[MAX_WIDTH] = {0};
    double hidden[MAX_WIDTH] = {0};
    double scores[OUTPUTS];
    pool_rows(header, &weights, tally, pooled);
    apply_layer(weights.hidden_weights, weights.hidden_bias, pooled, header->width, hidden,
                header->hidden);
    apply_layer(weights.output_weights, weights.output_bias, hidden, header->hidden, scores,
                OUTPUTS);
    Probabilities result;
    for (int label = 0; label < LABEL_COUNT; label++)
        result.labels[label] = (float)(1 / (1 + exp(-scores[label])));
    const double *makers = scores + LABEL_COUNT;
    for (int maker = 0; maker < MAKER_COUNT; maker++) {
        double sum = 0;
        for (int other = 0; other < MAKER_COUNT; other++)
            sum += exp(makers[other] - makers[maker]);
        result.makers[maker] = (float)(1 / sum);
    }
    return result;
}
