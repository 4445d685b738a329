// Adds a Conv to the graph, or the product that it amounts to, once all about it is known.
#pragma once

#include "lift/filter_fit.h"

typedef struct {
    Lifter *lifter;
    MapView view;
    Geometry geometry;
    // The rest follows from those.
    Window window;
    int64_t crop_start[MAX_SPATIAL_RANK], crop_size[MAX_SPATIAL_RANK];
    int cuts; // edges of the map that the window never reaches
} Sliding;

// Completes it, and returns its penalty. `unexplained` is the share of sums that are no output.
double sliding_penalty(Sliding *sliding, double unexplained);

typedef struct {
    int64_t count, groups; // of filters
    int64_t weight_count;  // of each
    Tag *channels;         // group by group
    Tag *weights;          // by filter, channel and tap
    bool stores_rows;      // the results of all filters at one position lie side by side
} ConvLayer;

// How far apart the output's elements are.
typedef struct {
    Tag first;
    uint32_t batch_step, filter_step, position_step;
} ConvOutput;

ConvOutput conv_layer_emit(Sliding sliding, const ConvLayer *layer);
ValueId conv_layer_matmul(Lifter *lifter, ValueId rows, const ConvLayer *layer);

// token_layer.c
bool token_layer_suits(const Sliding *sliding, const ConvLayer *layer);
ConvOutput token_layer_emit(const Sliding *sliding, const ConvLayer *layer);
