#include "support/element_type.h"

#include <float.h>
#include <math.h>

#include "support/bits.h"

const TypeInfo TYPE_INFO[TYPE_COUNT] = {
    [TYPE_FLOAT32] = {"float32", NUMBER_FLOAT, 4, 24, -FLT_MAX, FLT_MAX, 1, "F32"},
    [TYPE_FLOAT64] = {"float64", NUMBER_FLOAT, 8, 53, -DBL_MAX, DBL_MAX, 11, "F64"},
    [TYPE_FLOAT16] = {"float16", NUMBER_FLOAT, 2, 11, -65504, 65504, 10, "F16"},
    [TYPE_BFLOAT16] = {"bfloat16", NUMBER_FLOAT, 2, 8, -0x1.fep127, 0x1.fep127, 16, "BF16"},
    [TYPE_INT8] = {"int8", NUMBER_SIGNED, 1, 7, INT8_MIN, INT8_MAX, 3, "I8"},
    [TYPE_INT16] = {"int16", NUMBER_SIGNED, 2, 15, INT16_MIN, INT16_MAX, 5, "I16"},
    [TYPE_INT32] = {"int32", NUMBER_SIGNED, 4, 31, INT32_MIN, INT32_MAX, 6, "I32"},
    [TYPE_INT64] = {"int64", NUMBER_SIGNED, 8, 63, -0x1p63, 0x1p63, 7, "I64"},
    [TYPE_UINT8] = {"uint8", NUMBER_UNSIGNED, 1, 8, 0, UINT8_MAX, 2, "U8"},
    [TYPE_UINT16] = {"uint16", NUMBER_UNSIGNED, 2, 16, 0, UINT16_MAX, 4, "U16"},
    [TYPE_UINT32] = {"uint32", NUMBER_UNSIGNED, 4, 32, 0, UINT32_MAX, 12, "U32"},
    [TYPE_UINT64] = {"uint64", NUMBER_UNSIGNED, 8, 64, 0, 0x1p64, 13, "U64"},
    [TYPE_BOOL] = {"bool", NUMBER_BOOL, 1, 1, 0, 1, 9, "BOOL"},
};

bool type_from_onnx(int64_t number, ElementType *type) {
    for (*type = 0; *type < TYPE_COUNT; (*type)++)
        if (TYPE_INFO[*type].onnx == number)
            return true;
    return false;
}

bool type_holds(ElementType whole, ElementType part) {
    const TypeInfo *outer = &TYPE_INFO[whole], *inner = &TYPE_INFO[part];
    return (type_is_float(whole) || !type_is_float(part)) && outer->digits >= inner->digits &&
           outer->lowest <= inner->lowest && outer->highest >= inner->highest;
}

int64_t type_saturate(ElementType type, double number) {
    const TypeInfo *info = &TYPE_INFO[type];
    if (number >= info->highest)
        return (int64_t)(UINT64_MAX >> (64 - info->digits));
    if (!(number > info->lowest))
        return (int64_t)info->lowest;
    return number < 0 ? (int64_t)number : (int64_t)(uint64_t)number;
}

static double float16_number(uint16_t bits) {
    int exponent = bits >> 10 & 0x1f, fraction = bits & 0x3ff;
    double size = exponent ? ldexp(fraction + 0x400, exponent - 25) : ldexp(fraction, -24);
    if (exponent == 0x1f)
        size = fraction ? NAN : INFINITY;
    return bits >> 15 ? -size : size;
}

// Rounds to a format of 16 bits. A carry out of the fraction rightly raises the exponent.
static uint16_t short_float_bits(double number, int fraction_bits) {
    int bias = (1 << (14 - fraction_bits)) - 1, infinity = (2 * bias + 1) << fraction_bits;
    int sign = signbit(number) ? 0x8000 : 0;
    if (!isfinite(number))
        return isnan(number) ? 0x7fff : sign | infinity;
    int exponent = (int)max_of(number == 0 ? -bias : ilogb(number), 1 - bias);
    int64_t bits = ((int64_t)(exponent + bias - 1) << fraction_bits) +
                   llrint(ldexp(fabs(number), fraction_bits - exponent));
    return sign | min_of(bits, infinity);
}

// The types of an array's elements when nothing is known of its alignment or its declared type.
// NOLINTNEXTLINE(bugprone-macro-parentheses): it is a declaration
#define UNALIGNED(type) typedef type __attribute__((aligned(1), may_alias)) any_##type
UNALIGNED(float);
UNALIGNED(double);
UNALIGNED(uint16_t);
UNALIGNED(uint32_t);
UNALIGNED(uint64_t);

double element_get(ElementType type, const void *array, int64_t index) {
    switch (type) {
    case TYPE_FLOAT32: return ((const any_float *)array)[index];
    case TYPE_FLOAT64: return ((const any_double *)array)[index];
    case TYPE_FLOAT16: return float16_number(((const any_uint16_t *)array)[index]);
    case TYPE_BFLOAT16: return float_of_bits((uint32_t)((const any_uint16_t *)array)[index] << 16);
    case TYPE_UINT64: return (double)((const any_uint64_t *)array)[index];
    default: return (double)element_get_integer(type, array, index);
    }
}

int64_t element_get_integer(ElementType type, const void *array, int64_t index) {
    switch (type) {
    case TYPE_BOOL: return ((const uint8_t *)array)[index] != 0;
    case TYPE_UINT8: return ((const uint8_t *)array)[index];
    case TYPE_INT8: return ((const int8_t *)array)[index];
    case TYPE_UINT16: return ((const any_uint16_t *)array)[index];
    case TYPE_INT16: return (int16_t)((const any_uint16_t *)array)[index];
    case TYPE_UINT32: return ((const any_uint32_t *)array)[index];
    case TYPE_INT32: return (int32_t)((const any_uint32_t *)array)[index];
    case TYPE_UINT64:
    case TYPE_INT64: return (int64_t)((const any_uint64_t *)array)[index];
    default: return type_saturate(TYPE_INT64, element_get(type, array, index));
    }
}

void element_set(ElementType type, void *array, int64_t index, double number) {
    switch (type) {
    case TYPE_FLOAT32: ((any_float *)array)[index] = (float)number; break;
    case TYPE_FLOAT64: ((any_double *)array)[index] = number; break;
    case TYPE_FLOAT16: ((any_uint16_t *)array)[index] = short_float_bits(number, 10); break;
    case TYPE_BFLOAT16: ((any_uint16_t *)array)[index] = short_float_bits(number, 7); break;
    case TYPE_BOOL: ((uint8_t *)array)[index] = number != 0; break;
    default: element_set_integer(type, array, index, type_saturate(type, number)); break;
    }
}

void element_set_integer(ElementType type, void *array, int64_t index, int64_t number) {
    if (type == TYPE_FLOAT32) // by way of a double it would be rounded twice
        ((any_float *)array)[index] = (float)number;
    else if (type_is_integer(type)) // the low bytes come first
        memcpy((char *)array + index * type_size(type), &number, type_size(type));
    else
        element_set(type, array, index, (double)number);
}

double element_round(ElementType type, double number) {
    uint64_t element;
    element_set(type, &element, 0, number);
    return element_get(type, &element, 0);
}

void elements_cast(ElementType to, void *result, ElementType from, const void *source,
                   int64_t count) {
    bool fits_int64 = !type_is_float(from) && (from != TYPE_UINT64 || !type_is_float(to));
    if (to == from) {
        memcpy(result, source, count * type_size(to));
    } else if (from == TYPE_FLOAT32 && to == TYPE_FLOAT64) {
        for (int64_t i = 0; i < count; i++)
            ((any_double *)result)[i] = ((const any_float *)source)[i];
    } else if (fits_int64) {
        for (int64_t i = 0; i < count; i++)
            element_set_integer(to, result, i, element_get_integer(from, source, i));
    } else if (type_is_integer(to) && type_size(to) < sizeof(int32_t)) {
        for (int64_t i = 0; i < count; i++)
            element_set_integer(to, result, i,
                                type_saturate(TYPE_INT32, element_get(from, source, i)));
    } else {
        for (int64_t i = 0; i < count; i++)
            element_set(to, result, i, element_get(from, source, i));
    }
}
