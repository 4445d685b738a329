// Ways to see a flat tensor as a batch of maps, and the search for the one that a window fits.
#pragma once

#include "lift/lifter.h"

enum { CHANNELS_FIRST = 1, CHANNELS_LAST = 0 };

// The number of channels is whatever the tensor's size leaves.
typedef struct {
    int64_t batch;
    int rank;
    int64_t size[MAX_SPATIAL_RANK];
    int64_t block; // how many channels lie side by side
    bool is_own;   // it is the shape that the tensor has in the graph
} MapView;

typedef struct {
    Tag channel; // the tag of its first element in the first map of the batch
    int32_t batch;
    int32_t at[MAX_SPATIAL_RANK];
} MapPoint;

int64_t map_area(const MapView *view);
// Finds elements under one view. It remembers the last tensor, since it is asked once for every
// weight. Zero the fields after `view`.
typedef struct {
    const Tensors *tensors;
    const MapView *view;
    Tag first;
    uint32_t size, map_size, block, area;
} MapLocator;

// For a buffer that is no tensor: its words count up from `first`. False if the view does not suit.
bool map_locator_enter(MapLocator *locator, Tag first, uint32_t size);
// False if the element's tensor cannot be seen in this way.
bool map_locate(MapLocator *locator, Tag element, MapPoint *point);
Tag map_element(const Tensors *tensors, const MapView *view, MapPoint point);
// In the order in which the elements lie.
Shape map_stored_shape(const MapView *view, const Tensor *tensor);
Shape map_shape(int64_t batch, int64_t channels, int rank, const int64_t *size);

// Sets the trailing pad that gives `outputs` windows, equal to the leading one where that will do.
// Returns how many elements at the end would have to be cut off to get no more windows than that.
int64_t window_close(Window *window, int axis, int64_t size, int64_t outputs);
// How unusual a window is on this map; 0 for a square one that slides over it.
double window_oddness(const Window *window, const MapView *view, const int64_t *outputs);

#define DOES_NOT_FIT 1e9

// Returns the oddness of the operator under this view, or DOES_NOT_FIT.
typedef double MapFit(void *context, const MapView *view);

// Every view that fits gives a correct model. This looks for the one that the source had.
bool map_search(const Lifter *lifter, const Tensor *tensor, bool own_shape_only, MapFit *fit,
                void *context, MapView *best);
