// ONNX's types of elements, which are more than the graph's.
#pragma once

#include <stddef.h>

#include "graph/ops.h"

// As the file numbers them, so it may hold any other number too.
typedef int64_t DataType;

enum {
    DATA_FLOAT = 1,
    DATA_UINT8 = 2,
    DATA_INT8 = 3,
    DATA_UINT16 = 4,
    DATA_INT16 = 5,
    DATA_INT32 = 6,
    DATA_INT64 = 7,
    DATA_STRING = 8,
    DATA_BOOL = 9,
    DATA_FLOAT16 = 10,
    DATA_DOUBLE = 11,
    DATA_UINT32 = 12,
    DATA_UINT64 = 13,
    DATA_BFLOAT16 = 16,
};

// 0 if the type is not supported.
size_t data_type_size(DataType type);
const char *data_type_name(DataType type);
bool data_type_is_real(DataType type);
// Whether the graph has this very type.
bool data_type_is_native(DataType type);
// Whether tensors that depend on the input may have it: a native type, or float64 as float32.
bool data_type_is_computed(DataType type);
// The type in which the graph holds such numbers.
ElementType data_type_in_graph(DataType type);

// Elements of an array of a supported type, converted as Cast does.
double data_get_real(DataType type, const void *array, int64_t index);
int64_t data_get_integer(DataType type, const void *array, int64_t index);
void data_set_real(DataType type, void *array, int64_t index, double number);
void data_set_integer(DataType type, void *array, int64_t index, int64_t number);
