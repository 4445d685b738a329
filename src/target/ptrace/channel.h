// A socket through which we give the program descriptors of ours. A confined program could not open
// them through /proc, containers refuse pidfd_getfd, and seccomp has room for only one listener,
// which WSL 2 takes. All the program's processes have the other end, and can only receive from it.
#pragma once

#include "target/target.h"

typedef struct {
    bool is_open;
    int ours, theirs; // both are descriptors of ours
    int number;       // the program's for `theirs`
} Channel;

bool channel_open(Channel *channel, Error *error);
// Gives the stopped thread a copy of `fd`. Returns its number there, or a negated errno.
int64_t channel_hand_over(const Channel *channel, TargetThread *thread, int fd,
                          bool closes_on_exec);
void channel_close(Channel *channel);
