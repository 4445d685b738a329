#include "report/json_parts.h"

#include <inttypes.h>
#include <math.h>

json_t *json_append(json_t *array, json_t *item) {
    if (json_array_append_new(array, item) == 0)
        return array;
    json_decref(array);
    return NULL;
}

// Paths need not be UTF-8.
json_t *json_text(const char *bytes) {
    json_t *string = bytes ? json_string(bytes) : json_null();
    if (string)
        return string;
    char plain[PATH_MAX];
    snprintf(plain, sizeof plain, "%s", bytes);
    for (char *c = plain; *c; c++)
        *c = (char)(*c & 0x80 ? '?' : *c);
    return json_string(plain);
}

json_t *json_figure(double value) {
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *json_integers(const int64_t *values, int count) {
    json_t *array = json_array();
    for (int i = 0; i < count; i++)
        array = json_append(array, json_integer(values[i]));
    return array;
}

json_t *json_address(uint64_t address) {
    return json_sprintf("0x%" PRIx64, address);
}

json_t *json_with_address(json_t *object, const CodeAddress *code) {
    json_t *located =
        json_pack("{s:o, s:s?}", "address", code ? json_address(code->address) : json_null(),
                  "module", code && code->module[0] ? code->module : NULL);
    if (json_object_update_new(located, object) == 0)
        return located;
    json_decref(located);
    return NULL;
}

json_t *json_comparison(const Comparison *result) {
    if (!result->was_made)
        return json_null();
    return json_pack("{s:b, s:o, s:o, s:o, s:o}", "passed", !comparison_failed(result), "error",
                     json_figure(result->error), "tolerance", json_figure(result->tolerance),
                     "largest_output", json_figure(result->largest), "rounding_noise",
                     json_figure(result->noise));
}

json_t *json_attribute(const NamedAttribute *attribute) {
    return attribute->type == ATTRIBUTE_INT     ? json_integer(attribute->ints[0])
           : attribute->type == ATTRIBUTE_INTS  ? json_integers(attribute->ints, attribute->count)
           : attribute->type == ATTRIBUTE_FLOAT ? json_figure(attribute->number)
                                                : json_text(attribute->text);
}

bool json_write(json_t *root, FILE *out, Error *error) {
    if (!root)
        return error_no_memory(error);
    // The caller finds a failed write on the stream.
    json_dumpf(root, out, JSON_INDENT(2) | JSON_REAL_PRECISION(9));
    fputc('\n', out);
    json_decref(root);
    return true;
}
