// The types of the numbers in a register's lanes, in an expression and in a tensor.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

// float32 comes first, so that it is the type of anything zeroed.
typedef enum {
    TYPE_FLOAT32,
    TYPE_FLOAT64,
    TYPE_FLOAT16,
    TYPE_BFLOAT16,
    TYPE_INT8,
    TYPE_INT16,
    TYPE_INT32,
    TYPE_INT64,
    TYPE_UINT8,
    TYPE_UINT16,
    TYPE_UINT32,
    TYPE_UINT64,
    TYPE_BOOL, // one byte, 0 or 1
} ElementType;

// It is no enumerator, so that the compiler can tell whether a switch has every type.
#define TYPE_COUNT ((ElementType)(TYPE_BOOL + 1))

typedef enum { NUMBER_FLOAT, NUMBER_SIGNED, NUMBER_UNSIGNED, NUMBER_BOOL } NumberKind;

typedef struct {
    const char *name; // as NumPy and PyTorch spell it: "float32", "uint8"
    NumberKind kind;
    unsigned size;          // in bytes
    int digits;             // it holds every integer up to 2^digits - 1: 24 for float32, 7 for int8
    double lowest, highest; // of its finite numbers; rounded for the 64-bit integers
    int onnx;               // its number in TensorProto.DataType
    const char *safetensors; // its name in that format: "F32"
} TypeInfo;

extern const TypeInfo TYPE_INFO[TYPE_COUNT];

static inline size_t type_size(ElementType type) {
    return TYPE_INFO[type].size;
}
static inline const char *type_name(ElementType type) {
    return TYPE_INFO[type].name;
}
static inline bool type_is_float(ElementType type) {
    return TYPE_INFO[type].kind == NUMBER_FLOAT;
}
static inline bool type_is_short_float(ElementType type) {
    return type == TYPE_FLOAT16 || type == TYPE_BFLOAT16;
}
// Signed or unsigned; bool is neither this nor a float.
static inline bool type_is_integer(ElementType type) {
    return TYPE_INFO[type].kind == NUMBER_SIGNED || TYPE_INFO[type].kind == NUMBER_UNSIGNED;
}

// Whether ordinary arithmetic leaves its range, as 200 + 100 or 0 - 1 does. An int32 or an int64 is
// taken to be large enough.
static inline bool type_wraps(ElementType type) {
    return type_is_integer(type) && type != TYPE_INT32 && type != TYPE_INT64;
}
// The gap between 1 and the next number of a float type.
static inline double type_epsilon(ElementType type) {
    return 2 / (double)(UINT64_C(1) << TYPE_INFO[type].digits);
}

// False if there is no such type.
bool type_from_onnx(int64_t number, ElementType *type);
// Whether every number of `part` is also one of `whole`, so that a cast to `whole` loses nothing.
bool type_holds(ElementType whole, ElementType part);
// The integer of that type nearest to `number` rounded towards zero; the lowest for a NaN. A uint64
// comes as its bits, here and below.
int64_t type_saturate(ElementType type, double number);

// Elements of an array, which need not be aligned. They convert as ONNX's Cast does: a float is
// rounded to nearest, a float becomes an integer by type_saturate, an integer keeps its low bits,
// and all but zero is true.
double element_get(ElementType type, const void *array, int64_t index);
int64_t element_get_integer(ElementType type, const void *array, int64_t index);
void element_set(ElementType type, void *array, int64_t index, double number);
void element_set_integer(ElementType type, void *array, int64_t index, int64_t number);
// Copies the bits of an element of `size` bytes. The usual size needs no call of memcpy.
static inline void element_copy(void *to, int64_t at, const void *from, int64_t index,
                                size_t size) {
    if (size == sizeof(float))
        memcpy((char *)to + at * sizeof(float), (const char *)from + index * sizeof(float),
               sizeof(float));
    else
        memcpy((char *)to + at * size, (const char *)from + index * size, size);
}
// What is left of the number in that type.
double element_round(ElementType type, double number);
// Casts `count` elements; the arrays must not overlap. ONNX leaves open what a float out of range
// becomes. As in the runtimes, one for 8 or 16 bits goes by way of int32, so -1 becomes 255.
void elements_cast(ElementType to, void *result, ElementType from, const void *source,
                   int64_t count);
