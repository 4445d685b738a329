// What the run loop tells traffic.c, if that is at work.
#pragma once

#include "shadow/core/translate.h"

// Due before the instruction runs.
void traffic_note_access(Machine *machine, Instruction *instruction);
void traffic_note_copy(Machine *machine, uint64_t to, uint64_t from, uint64_t size);
// The lead thread has come to this block by a call or a return.
void traffic_note_jump(Machine *machine, const Block *block, bool is_call);
