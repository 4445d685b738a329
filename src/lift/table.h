// The constant tables that lookups read, and the inputs that hold their ids.
#pragma once

#include "lift/id_map.h"
#include "lift/lifter.h"

// The words of each row that the program reads.
typedef struct {
    IdMap map; // of the first
    size_t width;
    const uint64_t *addresses; // in row 0, rising
    int64_t least_rows;        // the sample has ids up to here
} Columns;

// A constant with all the rows, or NO_VALUE if the program's memory lacks some. Until
// tables_finish, one whose end the code does not show may have too many.
ValueId table_read(Lifter *lifter, const Columns *columns, bool may_reuse);

// The words of an input as ids of 4 or 8 bytes: the first of its elements, or TAG_ZERO if its ids
// cannot have that size. `size` is 0 if the code reads only the low word; it is then set.
Tag table_ids(Lifter *lifter, Tag word, size_t *size);

// Once the graph has its outputs.
void tables_finish(Lifter *lifter);
