// The memory limit that Linux's control groups put on a process.
#pragma once

#include <stdint.h>

// The lowest limit of the process's group and of those above it, in version 1 or 2; UINT64_MAX if
// there is none. The arguments name its /proc/PID/cgroup and its /proc/PID/mountinfo.
uint64_t control_group_memory_limit(const char *groups_path, const char *mounts_path);
