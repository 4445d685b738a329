#include "support/colour.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

bool colour_is_terminal(FILE *out) {
    const char *kind = getenv("TERM");
    return isatty(fileno(out)) && !(kind && strcmp(kind, "dumb") == 0);
}

const char *colour_code(FILE *out, Colour colour) {
    static const char *const CODES[] = {"\033[0m", "\033[1m", "\033[1;32m", "\033[1;31m"};
    const char *refusal = getenv("NO_COLOR");
    return colour_is_terminal(out) && !(refusal && refusal[0]) ? CODES[colour] : "";
}

void colour_put(const char *text, Colour colour, FILE *out) {
    fprintf(out, "%s%s%s", colour_code(out, colour), text, colour_code(out, COLOUR_PLAIN));
}
