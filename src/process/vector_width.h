// Makes a program that chooses its kernels by asking the processor choose those for AVX2.
#pragma once

#include <stdint.h>
#include <sys/types.h>

// Changes the code that the stopped thread has just mapped from files, from `begin` up to `end`.
// Does nothing on a processor without AVX-512.
void vector_width_limit(pid_t thread, uint64_t begin, uint64_t end);
