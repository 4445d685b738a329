// Words of which only some bits are tensor data. A constructor sets its bit fields one by one, in
// memory that a freed tensor has left, and the bits between them keep the tensor's.
#pragma once

#include "expr/algebra.h"

// Those bits of a word that may depend on tensor data.
uint32_t fields_dynamic_bits(const Formula *formula, Tag tag);
// The word whose `dynamic` bits are those of an opaque one, and whose others are those of `bits`.
Tag fields_join(Formula *formula, Tag opaque, uint32_t dynamic, uint32_t bits, uint32_t site);
