// How an address follows an id: which row of a table each id picks.
#pragma once

#include "symbolic/piecewise.h"

// In place of a row, for ids outside the table: no row that a model would have to pick.
enum { AS_GATHER_DOES = -1 };

typedef struct {
    uint64_t address; // for id 0
    int64_t stride;   // in bytes
    int64_t rows;     // ids from 0 to rows - 1 pick their own row
    bool is_bounded;  // the code shows that the table ends there; else it ends there at the latest
    // The row that all negative ids pick, and all that are too large.
    int64_t row_below, row_above;
} IdMap;

// `address` has no shifts. False unless the address is a row's for each id, and no other id leads
// to a row of its own.
bool id_map_find(const Piecewise *address, IdMap *map);
