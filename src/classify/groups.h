// Gathers the functions that make up one kernel: a wrapper that checks the arguments, the function
// that it alone calls, and the closures that this hands to a thread pool.
#pragma once

#include "isa/functions.h"

enum { NO_MEMBER = -1 };

typedef enum { ROLE_LEADER, ROLE_BODY, ROLE_CLOSURE } Role;

// One for each function. A function that belongs to no other leads a group of its own.
typedef struct {
    Role role;
    size_t leader;
    ptrdiff_t next; // in the group, or NO_MEMBER
} Member;

// NULL when memory runs out. The caller frees it.
Member *groups_find(const Layout *layout, const Functions *functions);
