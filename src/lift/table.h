// The constant tables that lookups read.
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

// Once the graph has its outputs.
void tables_finish(Lifter *lifter);
