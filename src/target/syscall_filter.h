// The system calls that a confined program may make, as a program for seccomp.
#pragma once

#include <linux/filter.h>
#include <sys/syscall.h>

// The kernel has never implemented this call. We put it in the place of an `open`, and answer it
// with a descriptor of ours.
enum { SYSCALL_HAND_OVER = SYS_tuxcall };

// Made once, and never freed. NULL if it cannot be made.
const struct sock_fprog *syscall_filter(void);
