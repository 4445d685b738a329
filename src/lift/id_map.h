// How an address follows an id: which row of a table each id picks.
#pragma once

#include "expr/piecewise.h"

// What the program does with the ids on one side of the table.
typedef enum {
    IDS_INVALID, // it reads outside the table
    IDS_ONE_ROW, // they all pick `row`, as with a clamp or a token for unknown words
    IDS_MODULO,  // they pick row (id + `row`) mod rows
} Outside;

typedef struct {
    Outside kind;
    int64_t row;
} IdSide;

typedef struct {
    uint64_t address; // for id 0
    int64_t stride;   // in bytes
    int64_t rows;     // ids from 0 to rows - 1 pick their own row
    bool is_bounded;  // the code shows that the table ends there; else it ends there at the latest
    // Ids from -rows to -1 count from the end, as Gather's do. `below` is then for lower ones.
    bool counts_from_end;
    IdSide below, above;
} IdMap;

// `address` has no shifts. False unless the map says what every id does.
bool id_map_find(const Piecewise *address, IdMap *map);
// Whether each id picks the same row in both.
bool id_maps_pick_alike(const IdMap *a, const IdMap *b);
// Negative if the id is invalid.
int64_t id_map_row(const IdMap *map, int64_t id);
