// Finds the convolution that the extents of a nest's sums and one sample of them show.
#pragma once

#include "lift/conv_layer.h"
#include "replay/outputs.h"
#include "replay/recipe.h"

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
    uint32_t *offsets; // by channel and tap: how far a weight lies before its filter's last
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
// Returns a key for each ordinal of `weights`, and gives each word the digest that its sum has
// then.
const uint32_t *layer_digests(const LayerFit *fit, uint32_t *digests);
// Adds the layer to the graph, and gives each word its element.
void layer_emit(const LayerFit *fit, Tag *results);
// In the order of the weights.
size_t layer_filter_of(const LayerFit *fit, size_t word);
