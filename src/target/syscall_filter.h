// The system calls that a confined program may make, as a program for seccomp.
#pragma once

#include <linux/filter.h>
#include <stdbool.h>

// Whether the call's first argument names a process. The filter leaves those to the tracer.
bool syscall_is_aimed(long number);
// Made once, and never freed. NULL if it cannot be made.
const struct sock_fprog *syscall_filter(void);
