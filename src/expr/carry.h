// What the interpreter must know of a word after its region has been lifted.
//
// Words that are no floats cannot be elements of a tensor, and yet one kernel may leave them for
// the next: integers computed from ids, the bytes of a boolean tensor, and packed words. The lifter
// gives them a placeholder, and we remember what each of its elements stands for. If the program
// only goes on as we can follow, nothing ever needs that placeholder.
#pragma once

#include "expr/bytes.h"
#include "expr/live_out.h"

typedef struct Carried Carried;

Carried *carried_new(void);
void carried_free(Carried *carried);

// Before the region is lifted. May add results, and replaces booleans by nodes opaque at `site`.
void carry_save(Formula *formula, LiveOut *live_out, uint32_t site);
// After it has been lifted.
void carry_finish(Formula *formula);
bool carry_has_trees(const Formula *formula);
// The tree of selects that an element stands for, or else the tag itself.
Tag carry_revive(Formula *formula, Tag tag);

// The four bytes that an element stands for, or NULL.
const Byte *carry_bytes(const Formula *formula, Tag tag);
// The bits that may be tensor data in the word that an element stands for: see bit_fields.h.
uint32_t carry_dynamic_bits(const Formula *formula, Tag element);

// What is known of the numbers in a tensor. Its ElementType lies above these bits.
enum {
    MAY_HOLD_NAN = 1,
    MAY_HOLD_INFINITY = 2,
    HOLDS_MAXIMA = 4,
    IS_INPUT_WORDS = 8,
    TRAITS_TYPE_SHIFT = 4
};

void carry_note_tensor(Formula *formula, Tag first, size_t size, unsigned traits);
// Those of an element's tensor; 0 for any other tag.
unsigned carry_traits(const Formula *formula, Tag tag);
// Whether any tensor so far may hold a NaN.
bool carry_has_nans(const Formula *formula);
