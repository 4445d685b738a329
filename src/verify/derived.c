// A program that convolves by a transform holds the transformed weights alone, and its rounding of
// those is in the weights that we derive from them. It is a share of a kernel's largest weight, and
// so may be any share of a small one. Where the source has a weight within that, the program has
// it.
#include "verify/verifier.h"

// Returns how many of the program's weights are the source's, which it then gets if `adopts`.
static int64_t count_alike(const Layer *source, const Layer *program, bool is_folded, bool adopts) {
    float *found = program->weights->data;
    int64_t count = 0;
    for (int64_t filter = 0; filter < source->filters; filter++) {
        double scale = is_folded ? source->scale[filter] : 1;
        for (int64_t first = 0; first < source->width; first += source->taps) {
            double largest = 0;
            for (int64_t i = first; i < first + source->taps; i++)
                largest = fmax(largest, fabs(layer_weight(source, filter, i) * scale));
            for (int64_t i = first; i < first + source->taps; i++) {
                double expected = layer_weight(source, filter, i) * scale;
                float *weight = &found[filter * source->width + i];
                bool is_alike = fabs(expected - *weight) <= DERIVED_BOUND * largest;
                count += is_alike;
                *weight = is_alike && adopts ? (float)expected : *weight;
            }
        }
    }
    return count;
}

static void adopt_source(const Side *side, Layer *program) {
    const Layer *best = NULL;
    int64_t most = program->filters * program->width / 2;
    bool is_folded = false;
    FOR_EACH (const Layer *, source, &side->layers) {
        if (source->node->op != OP_CONV || source->filters != program->filters ||
            source->width != program->width || source->taps != program->taps)
            continue;
        for (int folds = 0; folds <= (source->scaler != NULL); folds++) {
            int64_t count = count_alike(source, program, folds, false);
            if (count > most) {
                best = source;
                most = count;
                is_folded = folds;
            }
        }
    }
    program->has_source_weights = best && count_alike(best, program, is_folded, true) > 0;
}

void derived_weights_adopt(Verifier *verifier) {
    FOR_EACH (Layer *, program, &verifier->sides[PROGRAM].layers) {
        if (!layer_is_derived(program))
            continue;
        adopt_source(&verifier->sides[SOURCE], program);
        // The size of its kernel is derived too, and leaves out borders of zeros.
        verifier->is_unreliable |= !program->has_source_weights;
    }
}
