// Takes the program back to the start of the open region, so that the region can be run again.
//
// A checkpoint holds the threads' registers, and the memory logs what each page held before the
// region first wrote it. That restores the real process too, whatever its threads, as long as the
// kernel has done nothing for it in between.
#pragma once

#include "shadow/machine.h"

typedef struct MachineCheckpoint MachineCheckpoint;

// Due after machine_begin_region. `*checkpoint` starts as NULL, and stays so without memory.
void machine_checkpoint(Machine *machine, MachineCheckpoint **checkpoint);
// False if the region has rewritten too much memory, or the process has replaced some.
bool machine_can_rewind(const Machine *machine, const MachineCheckpoint *checkpoint);
// Due in place of machine_begin_region. The checkpoint holds for the new run too.
void machine_rewind(Machine *machine, const MachineCheckpoint *checkpoint);
// Due before the real process writes a page by itself.
void machine_will_change(Machine *machine, uint64_t address);
size_t machine_thread_count(const Machine *machine);
