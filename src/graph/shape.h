#pragma once

#include <stdbool.h>
#include <stdint.h>

enum { MAX_RANK = 8, MAX_ELEMENTS = INT32_MAX };

typedef struct {
    int rank;
    int64_t dims[MAX_RANK];
} Shape;

// SHAPE(1, 3, 224, 224)
#define SHAPE(...) \
    ((Shape){(int)(sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t)), {__VA_ARGS__}})

typedef struct {
    char text[MAX_RANK * 21];
} ShapeText;

int64_t shape_size(const Shape *shape);
bool shape_equal(const Shape *a, const Shape *b);
// Row-major strides, in elements.
void shape_strides(const Shape *shape, int64_t strides[MAX_RANK]);
// "1x3x224x224"; "scalar" for rank 0.
ShapeText shape_text(const Shape *shape);
// The inverse of shape_text. False unless every dimension is positive and the size is sane.
bool shape_parse(const char *text, Shape *shape);
// Whether the rank is in range, every dimension is positive and the size is at most MAX_ELEMENTS.
bool shape_is_sane(const Shape *shape);
// The product of the dimensions from `first` up to, but not including, `end`.
int64_t shape_span(const Shape *shape, int first, int end);

// The number of positions in one channel of a map: the product of the axes after the first two.
int64_t shape_area(const Shape *shape);
// One of shape_strides: the product of the dimensions after `axis`.
int64_t shape_stride(const Shape *shape, int axis);

// A stack of matrices without their two axes.
Shape shape_batch(const Shape *matrices);
// [length, 1, 1, ...], which broadcasts along `axis` of a tensor of that rank.
Shape shape_along_axis(int64_t length, int axis, int rank);
// With a new axis of length 1, for which the rank must leave room.
Shape shape_with_axis(const Shape *shape, int axis);
// The result of a reduction. `axes` has one bit for each axis.
Shape shape_reduced(const Shape *shape, unsigned axes, bool keep_dims);
// The result of a Gather; false if it would have too many axes. `result` may be `table`.
bool shape_gathered(const Shape *table, const Shape *indices, int axis, Shape *result);

// The shape to which both broadcast; false if there is none.
bool shape_broadcast(const Shape *a, const Shape *b, Shape *result);
// `shape` with leading ones up to `rank`.
Shape shape_with_rank(const Shape *shape, int rank);
// Which element of `operand` is broadcast to element `index` of `result`.
int64_t shape_broadcast_index(const Shape *operand, const Shape *result, int64_t index);
