// Makes the child that becomes the program.
#pragma once

#include "target/sandbox.h"

enum { LAUNCH_STACK_BYTES = 1 << 16 };

// The child shares our memory until it is the program, so this must stay in place until then.
typedef struct {
    const Program *program;
    Environment environment;
    Sandbox sandbox;
    int streams[3]; // ours, to be its standard ones; the first may be -1
    int gate[2];
    _Alignas(16) char stack[LAUNCH_STACK_BYTES];
} Launch;

// The child confines itself, and waits. `child` is set even if that fails. launch_free is due in
// any case.
bool launch_child(Launch *launch, const Program *program, const int streams[3], pid_t *child,
                  Error *error);
// Lets it go on. It exits with errno if it cannot become the program.
bool launch_release(Launch *launch);
void launch_free(Launch *launch);
