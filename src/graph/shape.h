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

// The shape to which both broadcast; false if there is none.
bool shape_broadcast(const Shape *a, const Shape *b, Shape *result);
// `shape` with leading ones up to `rank`.
Shape shape_with_rank(const Shape *shape, int rank);
// Which element of `operand` is broadcast to element `index` of `result`.
int64_t shape_broadcast_index(const Shape *operand, const Shape *result, int64_t index);
