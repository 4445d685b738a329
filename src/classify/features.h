// Describes a group of functions by what its instructions are and do. No name or string of the
// file takes part. A change here needs new weights; docs/classifier.md says how they are made.
#pragma once

#include "classify/groups.h"
#include "classify/tally.h"
#include "isa/effect.h"

// The tally starts zeroed. False when memory runs out.
bool features_count(const Layout *layout, const Functions *functions, const Member *members,
                    size_t leader, Tally *tally, Extensions *extensions);
