// Finds the functions of a file that may have neither symbols nor unwind tables.
#pragma once

#include "image/layout.h"

typedef struct {
    uint64_t begin, end;
    const Extent *extent;
    uint32_t branches;   // conditional ones
    bool has_arithmetic; // on floating-point numbers
} Function;

typedef enum {
    REFERENCE_CALL, // or a jump that ends the caller
    REFERENCE_FIRST_ARGUMENT,
    REFERENCE_POINTER,
} ReferenceKind;

typedef struct {
    size_t from, to; // functions
    ReferenceKind kind;
} Reference;

typedef struct {
    LIST(Function) list;        // by address
    LIST(Reference) references; // by `from`
} Functions;

// functions_free is due in any case.
bool functions_find(const Layout *layout, Functions *functions, Error *error);
void functions_free(Functions *functions);
