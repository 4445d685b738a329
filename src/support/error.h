// How library code reports a failure: it fills an Error and returns false.
#pragma once

#include <stdbool.h>

typedef enum {
    ERROR_NONE,
    ERROR_INPUT,    // wrong usage, or a file that cannot be read, written or understood
    ERROR_PROGRAM,  // the program crashed, hit a limit or ran no network
    ERROR_RESOURCE, // we ran out of memory or a system call of ours failed
    ERROR_DIVERGED, // the program left the path that the replay of a loop had predicted
    ERROR_PARSED,   // see Subject; the search for the input deals with it
    // A node does not fit its operands, or cannot be evaluated on them. That is an answer for a
    // caller who asks whether it does, and a bug if no caller expected it.
    ERROR_MISFIT,
    ERROR_INTERNAL, // one of our own invariants does not hold: a bug, whatever the caller does next
} ErrorKind;

typedef struct {
    ErrorKind kind;
    char message[512];
} Error;

// The first failure is the cause, so a later one does not replace it. ERROR_INTERNAL also goes to
// standard error at once, so that no caller can hide it. The tests fail on that line.
__attribute__((format(printf, 3, 4))) void error_record(Error *error, ErrorKind kind,
                                                        const char *format, ...);

// Always false, so that a caller can `return error_set(...)`.
#define error_set(...) (error_record(__VA_ARGS__), error_result())
#define error_no_memory(error) error_set(error, ERROR_RESOURCE, "out of memory")

static inline bool error_result(void) {
    return false;
}
