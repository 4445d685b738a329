#include "import/types.h"

#include <math.h>

#include "support/bits.h"
#include "support/list.h"

typedef struct {
    const char *name;
    size_t size;
    ElementType in_graph;
} DataInfo;

static const DataInfo TYPES[] = {
    [DATA_FLOAT] = {"float32", 4, TYPE_FLOAT32},   [DATA_DOUBLE] = {"float64", 8, TYPE_FLOAT32},
    [DATA_FLOAT16] = {"float16", 2, TYPE_FLOAT32}, [DATA_BFLOAT16] = {"bfloat16", 2, TYPE_FLOAT32},
    [DATA_INT8] = {"int8", 1, TYPE_INT32},         [DATA_UINT8] = {"uint8", 1, TYPE_INT32},
    [DATA_INT16] = {"int16", 2, TYPE_INT32},       [DATA_UINT16] = {"uint16", 2, TYPE_INT32},
    [DATA_INT32] = {"int32", 4, TYPE_INT32},       [DATA_UINT32] = {"uint32", 4, TYPE_INT64},
    [DATA_INT64] = {"int64", 8, TYPE_INT64},       [DATA_UINT64] = {"uint64", 8, TYPE_INT64},
    [DATA_BOOL] = {"bool", 1, TYPE_BOOL},          [DATA_STRING] = {"string", 0, TYPE_FLOAT32},
};

static const DataInfo *info(DataType type) {
    static const DataInfo OTHER = {"(other)", 0, TYPE_FLOAT32};
    return type >= 0 && type < (int64_t)COUNT_OF(TYPES) && TYPES[type].name ? &TYPES[type] : &OTHER;
}

size_t data_type_size(DataType type) {
    return info(type)->size;
}

const char *data_type_name(DataType type) {
    return info(type)->name;
}

bool data_type_is_real(DataType type) {
    return info(type)->in_graph == TYPE_FLOAT32;
}

bool data_type_is_native(DataType type) {
    return type == DATA_FLOAT || type == DATA_INT64 || type == DATA_INT32 || type == DATA_BOOL;
}

bool data_type_is_computed(DataType type) {
    return data_type_is_native(type) || type == DATA_DOUBLE;
}

ElementType data_type_in_graph(DataType type) {
    return info(type)->in_graph;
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

// C leaves a number out of range undefined. Exporters mean "to the end" by it.
static int64_t truncated(double number) {
    if (fabs(number) < 0x1p63)
        return (int64_t)number;
    return number > 0 ? INT64_MAX : INT64_MIN;
}

double data_get_real(DataType type, const void *array, int64_t index) {
    switch (type) {
    case DATA_FLOAT: return ((const float *)array)[index];
    case DATA_DOUBLE: return ((const double *)array)[index];
    case DATA_FLOAT16: return float16_number(((const uint16_t *)array)[index]);
    case DATA_BFLOAT16: return float_of_bits((uint32_t)((const uint16_t *)array)[index] << 16);
    case DATA_UINT64: return (double)((const uint64_t *)array)[index];
    default: return (double)data_get_integer(type, array, index);
    }
}

int64_t data_get_integer(DataType type, const void *array, int64_t index) {
    switch (type) {
    case DATA_BOOL: return ((const uint8_t *)array)[index] != 0;
    case DATA_UINT8: return ((const uint8_t *)array)[index];
    case DATA_INT8: return ((const int8_t *)array)[index];
    case DATA_UINT16: return ((const uint16_t *)array)[index];
    case DATA_INT16: return ((const int16_t *)array)[index];
    case DATA_UINT32: return ((const uint32_t *)array)[index];
    case DATA_INT32: return ((const int32_t *)array)[index];
    case DATA_UINT64:
    case DATA_INT64: return ((const int64_t *)array)[index];
    default: return truncated(data_get_real(type, array, index));
    }
}

void data_set_real(DataType type, void *array, int64_t index, double number) {
    switch (type) {
    case DATA_FLOAT: ((float *)array)[index] = (float)number; break;
    case DATA_DOUBLE: ((double *)array)[index] = number; break;
    case DATA_FLOAT16: ((uint16_t *)array)[index] = short_float_bits(number, 10); break;
    case DATA_BFLOAT16: ((uint16_t *)array)[index] = short_float_bits(number, 7); break;
    case DATA_BOOL: ((uint8_t *)array)[index] = number != 0; break;
    default: data_set_integer(type, array, index, truncated(number)); break;
    }
}

void data_set_integer(DataType type, void *array, int64_t index, int64_t number) {
    size_t size = data_type_size(type);
    if (type == DATA_FLOAT) // by way of a double it would be rounded twice
        ((float *)array)[index] = (float)number;
    else if (data_type_is_real(type) || type == DATA_BOOL)
        data_set_real(type, array, index, (double)number);
    else
        memcpy((char *)array + index * size, &number, size); // the low bytes come first
}
