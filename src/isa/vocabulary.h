// The words for instructions that the classifier was trained on. Its weights hold for these only,
// so they stay as they are even where an Effect would say it better: `vpextrd` is no move here.
#pragma once

#include "isa/effect.h"

enum { MAX_WORD_LENGTH = 24 };

// The mnemonic, the same for all its encodings: `fmadd231ps`.
const char *vocabulary_mnemonic(const Effect *effect);
// That without the width and the order of operands: `fmadd`.
void vocabulary_operation(const Effect *effect, char word[MAX_WORD_LENGTH]);
// The size of a register operand, in bits.
unsigned vocabulary_register_bits(const Effect *effect, int operand);
// These two ask about such a word.
bool vocabulary_only_moves(const char *word);
bool vocabulary_ignores_target(const char *word);
