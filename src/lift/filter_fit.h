// Where a filter's weights and sums lie on a map. A weight is always the same distance from its
// sum's origin, so one known product places a sum, and a sum places the weights first used in it.
// If w0 meets x[5] in one sum and x[7] in the next, their origins are 2 apart, which is the stride.
#pragma once

#include "lift/contraction.h"
#include "lift/map_view.h"

typedef struct {
    int64_t channels;
    int64_t kernel[MAX_SPATIAL_RANK], dilation[MAX_SPATIAL_RANK];
    int64_t start[MAX_SPATIAL_RANK]; // the first origin; negative with padding
    int64_t stride[MAX_SPATIAL_RANK], outputs[MAX_SPATIAL_RANK];
} Geometry;

typedef struct {
    const Contraction *contraction;
    MapPoint *origins;  // by sum: where its first tap lies
    MapPoint *taps;     // by a weight's first use: its channel, and its distance from the origin
    uint32_t *added;    // room for the taps that one sum places
    double unexplained; // the share of the last filter's sums that are no output
} Placing;

Placing placing_new(const Contraction *contraction);
// False if the filter is no convolution under this view.
bool filter_fit(Placing *placing, const Filter *filter, const MapView *view, Geometry *geometry);
// The sum's index among the filter's outputs of one map, or -1 if it lacks products.
int64_t filter_position(const Placing *placing, uint32_t sum, const MapView *view,
                        const Geometry *geometry);

// transposed.c: false unless the example and the filters stored with it are a ConvTranspose.
// `has_siblings` says that some of those slide otherwise than the example.
bool transposed_lift(Contraction *contraction, Placing *placing, const Filter *example,
                     bool has_siblings);
