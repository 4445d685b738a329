#pragma once

#include "lift/tensors.h"

// Writes a formula in short form, such as "max(sum(27 products) + 0.5, 0)". Elements are written
// as the value's number and the index: "v3[12]".
void describe_formula(const Formula *formula, const Tensors *tensors, Tag tag, char *text,
                      size_t size);
