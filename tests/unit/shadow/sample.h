// An instruction with a state in which to run it.
#pragma once

#include "forms.h"

typedef struct {
    Encoding encoding;
    State state;
    uint64_t address;         // of the memory operand, if there is one
    bool is_extended;         // or else all that AVX-512 adds is zero
    bool steers[STATE_WORDS]; // the word decides which memory is reached
} Sample;

// Fills the state with random bits and edge values. Then needs sample_aim.
void sample_draw(Sample *sample, const Form *form, Random *random);
// An address in the middle of the window: mostly aligned, but often not, or across the pages.
uint64_t sample_random_address(Random *random);
// Changes registers or the displacement so that the memory operand lies at or near `address`, and
// so that the stack and the strings do.
void sample_aim(Sample *sample, uint64_t address, Random *random);

// False for the arguments of a jump or call, whose random destination would be probed.
bool sample_may_tag(const Sample *sample, int word);
// The status flags that the instruction gives a meaning, or leaves as they were.
uint32_t sample_defined_flags(const Sample *sample);
// Whether the processor may refuse the operand for its alignment, which the interpreter ignores.
bool sample_is_misaligned(const Sample *sample);
