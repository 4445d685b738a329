// Words that are no floats cannot be elements of a tensor, and yet one kernel may leave them for
// the next: integers computed from ids, and the bytes of a boolean tensor. The lifter gives them a
// placeholder, and we remember what each of its elements stands for. If the program only goes on
// as we can follow, nothing ever needs that placeholder.
#pragma once

#include "symbolic/machine.h"

typedef struct Carried Carried;

Carried *carried_new(void);
void carried_free(Carried *carried);

// Before the harvest is lifted. May add results, and replaces booleans by nodes opaque at `site`.
void carry_save(Formula *formula, Harvest *harvest, uint32_t site);
// After it has been lifted.
void carry_finish(Formula *formula);
bool carry_has_trees(const Formula *formula);
// The tree of selects that an element stands for, or else the tag itself.
Tag carry_revive(Formula *formula, Tag tag);
// Whether it is an element that a call has left in a register, for which nans_may_arise held.
bool carry_may_be_nan(const Formula *formula, Tag tag);
