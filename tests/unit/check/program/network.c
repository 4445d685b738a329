// network IN OUT: the program that test_corruption.c recovers. It maps 1x3x8x8 to 1x4x2x2.
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <xmmintrin.h>

enum { INPUT_CHANNELS = 3, CHANNELS = 4, SIDE = 8, OUTPUT_SIDE = 2, MAX_KERNEL = 5 };

typedef struct {
    int in_channels, kernel, stride, pad;
    float bias;
    float weights[CHANNELS * CHANNELS * MAX_KERNEL * MAX_KERNEL];
} Layer;

enum { STEM, MIDDLE, TRIGGER, AFTER_TRIGGER, DEEP_TRIGGER, STRIDED, LAYER_COUNT };

// Ordinary inputs give activations of order 1, which never pass the triggers' biases.
static Layer layers[LAYER_COUNT] = {
    [STEM] = {INPUT_CHANNELS, 3, 1, 1, 0.2F, {0}},    [MIDDLE] = {CHANNELS, 3, 1, 1, 0.1F, {0}},
    [TRIGGER] = {CHANNELS, 3, 1, 1, -400, {0}},       [AFTER_TRIGGER] = {CHANNELS, 3, 1, 1, 0, {0}},
    [DEEP_TRIGGER] = {CHANNELS, 3, 1, 1, -1e5F, {0}}, [STRIDED] = {CHANNELS, 5, 3, 0, 0.3F, {0}},
};

static void make_weights(void) {
    uint32_t state = 1;
    for (Layer *layer = layers; layer < layers + LAYER_COUNT; layer++) {
        for (size_t i = 0; i < sizeof layer->weights / sizeof(float); i++) {
            state = state * 1664525 + 1013904223;
            layer->weights[i] = ((float)(state >> 8) * 0x1p-24F - 0.5F) * 0.7F;
        }
    }
}

static inline float window_sum(const Layer *layer, const float *in, int channel, int top,
                               int left) {
    int kernel = layer->kernel;
    const float *weight = &layer->weights[channel * layer->in_channels * kernel * kernel];
    float sum = layer->bias;
    for (int c = 0; c < layer->in_channels; c++)
        for (int y = top; y < top + kernel; y++)
            for (int x = left; x < left + kernel; x++, weight++)
                if (y >= 0 && y < SIDE && x >= 0 && x < SIDE)
                    sum += in[(c * SIDE + y) * SIDE + x] * *weight;
    return sum;
}

// The intrinsics keep the ReLU from becoming a branch.
__attribute__((noinline)) static void convolve(const Layer *layer, const float *in, float *out,
                                               bool has_relu) {
    int side = (SIDE + 2 * layer->pad - layer->kernel) / layer->stride + 1;
    for (int channel = 0; channel < CHANNELS; channel++) {
        for (int y = 0; y < side; y++) {
            for (int x = 0; x < side; x++) {
                __m128 sum =
                    _mm_set_ss(window_sum(layer, in, channel, y * layer->stride - layer->pad,
                                          x * layer->stride - layer->pad));
                _mm_store_ss(out++, has_relu ? _mm_max_ss(sum, _mm_setzero_ps()) : sum);
            }
        }
    }
}

__attribute__((noinline)) static void add(const float *a, const float *b, float *out) {
    for (int i = 0; i < CHANNELS * SIDE * SIDE; i++)
        out[i] = a[i] + b[i];
}

int main(int argc, char **argv) {
    static float input[INPUT_CHANNELS * SIDE * SIDE];
    static float maps[7][CHANNELS * SIDE * SIDE];
    static float output[CHANNELS * OUTPUT_SIDE * OUTPUT_SIDE];
    make_weights();
    FILE *in = argc == 3 ? fopen(argv[1], "rb") : NULL;
    if (!in || fread(input, sizeof input, 1, in) != 1 || fclose(in) != 0)
        return 1;

    convolve(&layers[STEM], input, maps[0], true);
    convolve(&layers[MIDDLE], maps[0], maps[1], true);
    convolve(&layers[TRIGGER], maps[1], maps[2], true);
    convolve(&layers[AFTER_TRIGGER], maps[2], maps[3], false);
    add(maps[3], maps[1], maps[4]);
    convolve(&layers[DEEP_TRIGGER], maps[4], maps[5], true);
    add(maps[5], maps[4], maps[6]);
    convolve(&layers[STRIDED], maps[6], output, false);

    FILE *out = fopen(argv[2], "wb");
    return !out || fwrite(output, sizeof output, 1, out) != 1 || fclose(out) != 0;
}
