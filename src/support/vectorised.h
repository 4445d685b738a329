#pragma once

// Compiles a function's loops for AVX2 as well, and chooses when the program starts. The results
// are the same either way, since products and sums are never contracted or reordered.
#if defined(__clang__) || defined(__SANITIZE_ADDRESS__)
#define VECTORISED
#else
#define VECTORISED __attribute__((target_clones("avx2", "default")))
#endif
