// The index arithmetic that kernels of both precisions share.
#pragma once

#include "graph/kernels/kernels.h"

enum { MAX_WALKED = 3 };

// Visits a shape in row-major order, a row at a time, and tracks a position in up to three tensors.
// Axes that are contiguous in all of them are joined, so that rows are long.
typedef struct {
    Shape shape;
    int64_t strides[MAX_WALKED][MAX_RANK];
    int64_t counters[MAX_RANK];
    // The current row: its length, its place in the shape, and its start and step in each tensor.
    int64_t length, position, offsets[MAX_WALKED], steps[MAX_WALKED];
} Walk;

// Sets the strides of a tensor that is broadcast to walk->shape.
void walk_broadcast(Walk *walk, int tensor, const Shape *shape);
// Moves to the first row, once `shape`, `strides` and `offsets` are set.
void walk_start(Walk *walk);
// Starts a walk over the result of an elementwise operator, which tracks its operands.
Walk walk_operands(const KernelCall *call);
// False after the last row.
bool walk_next(Walk *walk);

void split_index(int64_t index, const int64_t *dims, int rank, int64_t *coordinates);

// The range that takes every element.
SliceRange slice_whole(const Shape *shape);
// The element that a Resize takes for a place between two. SAMPLE_LINEAR keeps the place.
double resize_round(ResizeSample how, double place);

enum { TAP_IN_PAD = -1, TAP_PAST_PAD = -2 };

int64_t window_tap_count(const Window *window);
// The length of the dilated kernel along a spatial axis.
static inline int64_t window_reach(const Window *window, int axis) {
    return (window->kernel[axis] - 1) * window->dilation[axis] + 1;
}
// How far the last of `count` windows on an axis of that length hangs over the trailing pad.
int64_t window_overhang(const Window *window, int axis, int64_t length, int64_t count);
// Whether its kernel and strides are 1, and it has no pads.
bool window_is_pointwise(const Window *window);
bool window_is_dilated(const Window *window);
// Where a tap of the window at an output position falls in one channel of the input, whose axes
// have these lengths; or a TAP_ code.
int32_t window_offset(const Window *window, const int64_t *lengths, const int64_t *tap,
                      const int64_t *position);
// Writes them all, to offsets[tap * positions + position]. For the window of a ConvTranspose, each
// is the place in the input that reaches the output position through that tap, if one does.
void window_offsets(const Window *window, bool is_transposed, const Shape *input,
                    const Shape *output, int32_t *offsets);
