// Numbers and texts as Python spells them.
#include <math.h>
#include <string.h>

#include "emit/torch/script.h"

const char *script_number(Script *script, ElementType type, double number) {
    if (!type_is_float(type))
        return say(script, "%lld", (long long)type_saturate(type, number));
    if (!isfinite(number))
        return isnan(number) ? "torch.nan" : number > 0 ? "torch.inf" : "-torch.inf";
    // PyTorch refuses a double that is above the largest float, however slightly.
    char *text =
        say(script, "%s", number_text(fabs(number) > 3.4e38 ? TYPE_FLOAT64 : type, number).text);
    char *plus = strchr(text, '+');
    if (plus)
        memmove(plus, plus + 1, strlen(plus));
    return strpbrk(text, ".e") ? text : say(script, "%s.0", text);
}

const char *script_float(Script *script, const Node *node, double number) {
    return script_number(script, script_input(script, node, 0)->type, number);
}

const char *script_string(Script *script, const char *text) {
    char *literal = arena_array(&script->arena, char, 4 * strlen(text) + 3);
    char *end = literal;
    *end++ = '"';
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        end +=
            snprintf(end, 5, *at < ' ' || *at > '~' || strchr("\"\\", *at) ? "\\x%02x" : "%c", *at);
    *end = '"';
    return literal;
}

const char *script_integers(Script *script, const int64_t *numbers, int count) {
    const char *list = "";
    for (int i = 0; i < count; i++)
        list = phrase_append(&script->arena, list, say(script, "%lld", (long long)numbers[i]));
    return list;
}

const char *script_sizes(Script *script, const int64_t *numbers, int count) {
    for (int i = 1; i < count; i++)
        if (numbers[i] != numbers[0])
            return say(script, "(%s)", script_integers(script, numbers, count));
    return script_integers(script, numbers, 1);
}

const char *script_dtype(Script *script, ElementType type) {
    return type == TYPE_FLOAT32 ? "" : say(script, ", dtype=torch.%s", type_name(type));
}
