// Finds the numbers in what a program has written.
#pragma once

#include "check/transcript.h"

// The text ends with a NUL. These return false when memory runs out.
bool tokens_of_text(const char *text, Channel *channel);
// The numbers begin at `phase` bytes past a multiple of their size. Any bytes before the first and
// after the last count as a number too.
bool tokens_of_binary(const uint8_t *bytes, size_t size, ElementType type, size_t phase,
                      Channel *channel);
