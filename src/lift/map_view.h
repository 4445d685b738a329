// Ways to see a flat tensor as a batch of feature maps, and the search for the one that a window
// fits.
#pragma once

#include "lift/sums.h"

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

// The corners of a window.
typedef struct {
    MapPoint low, high;
} MapBox;

// The product of one size for each spatial axis, such as the kernel's.
int64_t map_volume(const MapView *view, const int64_t *sizes);
int64_t map_area(const MapView *view);
// For a shape with a batch, channels and up to MAX_SPATIAL_RANK further axes.
MapView map_own_view(const Shape *shape, int64_t block);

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

// The elements of these channels in NCHW order, from `start` on for `size` along each axis.
Tag *map_table(Lifter *lifter, const MapView *view, const Tag *channels, int64_t count,
               const int64_t *start, const int64_t *size);
// The value, of this shape, that such a table is.
ValueId map_build(Lifter *lifter, const MapView *view, const Tag *table, Shape shape);
// Both steps, for the whole of each channel.
ValueId map_build_channels(Lifter *lifter, const MapView *view, const Tag *channels, int64_t count);

// Sets the trailing pad that gives `outputs` windows, equal to the leading one where that will do.
// Returns how many elements at the end would have to be cut off to get no more windows than that.
int64_t window_close(Window *window, int axis, int64_t size, int64_t outputs);

// Many views can fit: a 3x3 window on a flat 8x8 map is also a dilated one on a 4x16 map. All give
// correct models, so the penalties only say how rare each trait is in real networks.
static const double PENALTY_FOR_ASPECT = 0.1; // for each factor of e between height and width
static const double PENALTY_FOR_LAYOUT = 0.5; // other than channels first, or than the graph's own
static const double PENALTY_FOR_RANK = 1;     // other than two spatial axes
static const double PENALTY_FOR_UNEVEN = 2;   // a kernel or stride that differs between the axes
static const double PENALTY_FOR_WASTE =
    3; // an edge that is never read, or a window that stands still
static const double PENALTY_FOR_DILATION = 4;
static const double PENALTY_FOR_STRAYS = 100; // times the share of the sums that are no output
static const double DOES_NOT_FIT = 1e9;

// 0 for a square window that slides over a square map.
double window_penalty(const Window *window, const MapView *view, const int64_t *outputs);

// Returns the penalty of the operator under this view, or DOES_NOT_FIT.
typedef double MapFit(void *context, const MapView *view);

// Finds the view with the least penalty, which is most likely the source's.
bool map_search(const Lifter *lifter, const Tensor *tensor, bool own_shape_only, MapFit *fit,
                void *context, MapView *best);
