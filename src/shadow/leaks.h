// Tensor data that leaves the program's memory through the kernel loses its tags there. So what may
// bring it back, such as a read of a pipe or a child's exit status, counts as unknown tensor data.
#pragma once

#include "isa/x86/registers.h"
#include "support/map.h"

typedef struct {
    Map files; // by inode: those that may hold tensor data; 1 if a call has written it
    bool has_reached_stream; // a pipe or socket, whose other end may answer through any other
    bool has_forked;         // so that a child has all of it
    bool has_sought;         // to an offset that depends on it
    bool has_seen_mappings;  // those from before we took over
} Leaks;

struct Machine;

// Due before the call.
bool leaks_is_spawn(struct Machine *machine, const Syscall *call);
// Due when the current instruction has made this call, and its answer has been given static tags.
void leaks_follow_call(struct Machine *machine, const Syscall *call, bool is_spawn);
