// What the machine can tell about the program's own code, beside its formulas.
#pragma once

#include "shadow/machine.h"

enum { VECTOR_ARGUMENTS = 8 };

// At a call: the tag of the double in an argument's register. TAG_ZERO unless it is tensor data.
Tag machine_double_argument(Machine *machine, int number);
// Takes that tag from the argument, and makes it one of the region's results. False if it has none.
bool machine_hold_argument(Machine *machine, int number);
// If any of those is new, or a double, all become doubles. Returns whether that is so.
bool machine_widen_held(Machine *machine);
// Until the next region begins.
Tag machine_held_tag(const Machine *machine, size_t number);
// For two words with one tag: whether they are a double, and not two copies of a float.
bool machine_holds_double(Machine *machine, uint64_t address);
// Makes a word of memory or of a general register an element of an input, unless it is tensor data
// already or is unmapped. See Result for places.
void machine_tag_constant(Machine *machine, uint64_t place, Tag tag);
// How often the interpreter has taken the lead thread to this start of a block.
uint64_t machine_total_hits(const Machine *machine, uint64_t address);
// With the tainted uses of the open region so far.
const LiveOut *machine_open_live_out(const Machine *machine);
// Adds the addresses of the instructions that the lead thread has run in the open region, or in the
// `earlier` ones before it. False when memory runs out.
bool machine_list_recent_code(const Machine *machine, size_t earlier, Map *addresses);
// Adds the addresses of the comparisons, outside the system's libraries, that have run only a few
// times and whose branches have not gone both ways, each with that number. False when memory runs
// out.
bool machine_list_one_way_tests(Machine *machine, Map *addresses);
