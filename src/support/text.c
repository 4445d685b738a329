#include "support/text.h"

#include <stdint.h>

static bool is_printable(uint32_t code) {
    return code >= ' ' && (code < 0x7f || code > 0x9f) && (code < 0x2028 || code > 0x202e) &&
           (code < 0x2066 || code > 0x2069) && (code < 0xd800 || code > 0xdfff) && code <= 0x10ffff;
}

// 0 unless a printable character begins there.
static int character_length(const unsigned char *bytes) {
    static const uint32_t LOWEST[] = {0, 0, 0x80, 0x800, 0x10000};
    int length = *bytes < 0x80 ? 1 : __builtin_clz(~((uint32_t)*bytes << 24));
    if (length > 4 || (length == 1 && *bytes >= 0x80))
        return 0;
    uint32_t code = length == 1 ? *bytes : *bytes & 0x7fU >> length;
    for (int i = 1; i < length; i++) {
        if (bytes[i] >> 6 != 2)
            return 0;
        code = code << 6 | (bytes[i] & 0x3f);
    }
    return code >= LOWEST[length] && is_printable(code) ? length : 0;
}

char *text_make_printable(char *text) {
    for (char *at = text; *at;) {
        int length = character_length((const unsigned char *)at);
        if (length == 0)
            *at++ = '?';
        at += length;
    }
    return text;
}
