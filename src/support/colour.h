// Colour, on a terminal only, and not if NO_COLOR is set.
#pragma once

#include <stdbool.h>
#include <stdio.h>

typedef enum { COLOUR_PLAIN, COLOUR_BOLD, COLOUR_GOOD, COLOUR_BAD } Colour;

// Whether the stream is a terminal that takes control sequences.
bool colour_is_terminal(FILE *out);
// What to write to `out` to change to the colour; may be empty.
const char *colour_code(FILE *out, Colour colour);
void colour_put(const char *text, Colour colour, FILE *out);
