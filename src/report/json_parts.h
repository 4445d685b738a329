// What the JSON reports have in common. Any NULL that memory running out leaves makes json_pack
// fail in turn. These functions take over the values that they are given.
#pragma once

#include <jansson.h>

#include "check/check.h"

json_t *json_append(json_t *array, json_t *item);
// null for NULL.
json_t *json_text(const char *bytes);
// null unless it is finite.
json_t *json_figure(double value);
json_t *json_integers(const int64_t *values, int count);
json_t *json_address(uint64_t address);
// Puts "address" and "module" first. `code` may be NULL.
json_t *json_with_address(json_t *object, const CodeAddress *code);
json_t *json_comparison(const Comparison *result);
json_t *json_attribute(const NamedAttribute *attribute);
bool json_write(json_t *root, FILE *out, Error *error);
