// A program may write the best classes in place of its scores. The search for those is a chain of
// choices and branches, which no formula shows well. So it is recognised by what it writes for
// scores of our choice, and becomes an ArgMax or a TopK.
#pragma once

#include "check/check.h"

// The recording's one output are the scores, in memory. If the program's binary file is explained,
// its contents become the outputs. Otherwise nothing changes.
bool written_picks_add(const Subject *subject, const Observation *observation, Recording *recording,
                       Error *error);
