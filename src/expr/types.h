// The element types of expressions, and conversions between them.
//
// An input begins as 32-bit words, which count as float32. Where the program reads their bytes as
// something else, an EXPR_VIEW node names that number, and the lifter gives the input its type.
// Arithmetic is float64 if any tensor data in it is. Constants take the type of what they meet.
//
// Both words of a double carry its tag. Widening a float32 changes no number, so it leaves no node:
// a float32 network that sums in doubles stays a float32 network.
#pragma once

#include "expr/bytes.h"

ElementType types_of(Formula *formula, Tag tag);
// No node if it has that type already.
Tag types_cast(Formula *formula, Tag number, ElementType type);
// The number of this type that begins at a byte of tensor data.
Tag types_view(Formula *formula, Byte first, ElementType type);

// The double in two words, with the nearest float as its bits. A constant gets a tag of type
// float64 only if `names`: most doubles that meet no tensor data are times and the like.
// The tag is opaque at `site` if the words are not the halves of one number.
Word types_read_double(Formula *formula, const Word words[2], bool names, uint32_t site);
// What that gave, rounded to float32.
Word types_narrow(Formula *formula, Word number);
// Whether two neighbouring words hold a float64 of tensor data. They then both get its tag.
bool types_join_double(Formula *formula, Tag tags[2]);
