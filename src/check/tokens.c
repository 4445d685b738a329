#include "check/tokens.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#include "support/bits.h"
#include "support/map.h"

static const char DIGITS[] = "0123456789";

static bool is_letter(char c) {
    return isalpha((unsigned char)c) || c == '_' || !isascii(c);
}

// "0.25" has 0.005, "2.5e3" has 50, and "nan" or "0x1.8p3" has 0.
static float slack_of(const char *begin, const char *end) {
    const char *at = begin + strspn(begin, "+-");
    at += strspn(at, DIGITS);
    size_t decimals = at < end && *at == '.' ? strspn(++at, DIGITS) : 0;
    at += decimals;
    if (at < end && tolower((unsigned char)*at) != 'e')
        return 0;
    return (float)(0.5 * pow(10, (at < end ? strtod(at + 1, NULL) : 0) - (double)decimals));
}

static Token token_of(const char *begin, const char *end, double value) {
    uint64_t form = 0;
    for (const char *at = begin; at < end; at++)
        form = hash_mix(form, (uint64_t)*at);
    const char *digits = begin + (*begin == '-');
    return (Token){value, slack_of(begin, end), (uint32_t)form,
                   .is_integer = digits + strspn(digits, DIGITS) == end,
                   .is_percentage = end[*end == ' '] == '%'};
}

// However many words a line has, they are one token, so that the numbers keep their places.
static bool end_line(Channel *channel, uint64_t *words) {
    Token label = {.value = NAN, .form = (uint32_t)*words, .is_label = true};
    bool ok = *words == 0 || list_push(&channel->tokens, label);
    *words = 0;
    return ok;
}

bool tokens_of_text(const char *text, Channel *channel) {
    uint64_t words = 0;
    bool ok = true;
    for (const char *at = text; ok && *at;) {
        char *end = (char *)at;
        double value = isspace((unsigned char)*at) ? 0 : strtod(at, &end);
        bool is_word = end > at && is_letter(end[-1]) && is_letter(*end); // as "info" is
        if (end > at && !is_word) {
            ok = list_push(&channel->tokens, token_of(at, end, value));
            at = end;
        } else if (at[0] == '\033' && at[1] == '[') {
            // A colour, such as ESC [1;32m, may stand right before a number.
            at += 2 + strspn(at + 2, "0123456789;");
            at += *at != '\0';
        } else if (is_letter(*at)) {
            // The digits of a name, such as n01440764, are no number.
            uint64_t word = 0;
            while (is_letter(*at) || isdigit((unsigned char)*at))
                word = hash_mix(word, (uint64_t)*at++);
            words = hash_mix(words, word);
            ok = list_push(&channel->words, word);
        } else {
            ok = *at++ != '\n' || end_line(channel, &words);
        }
    }
    return ok && end_line(channel, &words);
}

bool tokens_of_binary(const uint8_t *bytes, size_t size, ElementType type, size_t phase,
                      Channel *channel) {
    for (size_t at = 0, length; at < size; at += length) {
        length =
            (size_t)min_of((int64_t)(at < phase ? phase : type_size(type)), (int64_t)(size - at));
        uint64_t bits = 0;
        memcpy(&bits, bytes + at, length);
        Token token = {element_get(type, &bits, 0), .form = (uint32_t)(bits ^ bits >> 32)};
        if (!list_push(&channel->tokens, token))
            return false;
    }
    return true;
}
