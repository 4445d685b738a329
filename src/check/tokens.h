// Finds the numbers in what a program has written.
#pragma once

#include "check/transcript.h"

// The text ends with a NUL. These return false when memory runs out.
bool tokens_of_text(const char *text, Channel *channel);
// The words lie at `phase` bytes past a multiple of 4. The bytes around them count as words too.
bool tokens_of_words(const uint8_t *bytes, size_t size, size_t phase, Channel *channel);
