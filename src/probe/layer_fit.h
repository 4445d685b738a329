// Finds the convolution that the extents of a nest's sums and one sample of them show.
#pragma once

#include "lift/conv_layer.h"
#include "probe/outputs.h"
#include "probe/recipe.h"

typedef struct {
    Lifter *lifter;
    const Output *output;
    const Footprint *footprint;
    Sample sample;
    const Recipe *recipe; // of that
    bool needs_more;      // of the sample

    Sliding sliding;
    ConvLayer layer;
    Ordinals weights;
    // Word ((batch * filters + filter - lane) * area / block + position) * block + lane.
    size_t block, filters, area;
    size_t interior; // a position at which no tap meets padding
    Keyed *order;    // of the filters, as their weights lie

    // Of the sample.
    MapPoint *taps;  // by product
    Keyed *channels; // by the ordinal of the first weight
    int64_t tap_steps[MAX_SPATIAL_RANK];
    bool is_complete;
} LayerFit;

// Needs the first five fields.
bool layer_fit(LayerFit *fit);
// Whether the words' counts, from a pass by roles, differ only by the taps that meet padding.
bool layer_counts_alike(const LayerFit *fit, const uint32_t *keys);
// Adds the layer to the graph, and gives each word its element.
void layer_emit(const LayerFit *fit, Tag *results);
// In the order of the weights.
size_t layer_filter_of(const LayerFit *fit, size_t word);
