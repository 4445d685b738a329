// The vector extensions of x86-64.
#pragma once

#include "binary/decode.h"

enum { EXTENSION_COUNT = 7 };
typedef uint8_t Extensions; // a bit for each

// None for an instruction on general registers.
Extensions extension_of(const Decoded *decoded);
const char *extension_name(int bit);
