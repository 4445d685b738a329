// The system calls that a confined program may make, as a program for seccomp.
#pragma once

#include <linux/filter.h>

// Made once, and never freed. NULL if it cannot be made.
const struct sock_fprog *syscall_filter(void);
