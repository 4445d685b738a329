// An engine starts a thread for each processor, and which thread then computes what differs from
// run to run. So the runs that must repeat each other are shown only one.
#pragma once

#include "target/target.h"

// Leaves one processor in the answer of sched_getaffinity.
void processors_hide_in_mask(TargetThread *thread, uint64_t address, size_t size);
bool processors_are_listed_in(const char *path);
// A descriptor for reading in place of such a file, or -1.
int processors_open_list(void);
