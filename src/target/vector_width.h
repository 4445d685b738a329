// Makes a program that chooses its kernels by asking the processor choose those for AVX2.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

// Changes the code that the stopped thread has just mapped from files, from `begin` up to `end`.
// Does nothing on a processor without AVX-512. Returns whether that code may ask, the system's
// libraries apart.
bool vector_width_limit(pid_t thread, uint64_t begin, uint64_t end);
