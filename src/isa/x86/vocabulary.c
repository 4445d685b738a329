#include "isa/vocabulary.h"

#include <ctype.h>

#include "isa/x86/decode.h"
#include "support/list.h"
#include "support/text.h"

const char *vocabulary_mnemonic(const Effect *effect) {
    return effect->name + (effect->clears_upper && effect->name[0] == 'v');
}

void vocabulary_operation(const Effect *effect, char word[MAX_WORD_LENGTH]) {
    size_t length = 0;
    for (const char *at = vocabulary_mnemonic(effect); *at && length + 1 < MAX_WORD_LENGTH; at++)
        if (!isdigit((unsigned char)*at))
            word[length++] = *at;
    word[length] = '\0';
    if (length > 2 && (!strcmp(word + length - 2, "ps") || !strcmp(word + length - 2, "ss")))
        word[length - 2] = '\0';
}

// Where an effect counts the whole register, the decoder counts the half that is read.
unsigned vocabulary_register_bits(const Effect *effect, int operand) {
    Decoded decoded;
    return effect->takes_upper_half && !effect->uses_extended_state &&
                   decode_effect(effect, &decoded)
               ? decoded.operands[operand].size
               : 8U * effect->operands[operand].size;
}

bool vocabulary_only_moves(const char *word) {
    static const char *const STEMS[] = {"mov",    "broadcast", "pbroadcast", "shuf",    "pshuf",
                                        "unpck",  "punpck",    "perm",       "insert",  "extract",
                                        "gather", "maskmov",   "palignr",    "pblendd", "pinsr"};
    for (size_t i = 0; i < COUNT_OF(STEMS); i++)
        if (word[0] == STEMS[i][0] && text_starts_with(word, STEMS[i]))
            return true;
    return strcmp(word, "blend") == 0;
}

bool vocabulary_ignores_target(const char *word) {
    return text_starts_with(word, "mov");
}
