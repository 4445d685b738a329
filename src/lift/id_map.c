#include "lift/id_map.h"

#include <stddef.h>

#include "support/bits.h"

// The checks keep ids in floats. Code that goes straight this far has no bound, only overflow.
enum { MAX_ROWS = 1 << 24, MAX_STRIDE = 1 << 24 };
// A 32-bit index overflows this far into a table at the earliest.
#define OVERFLOW_BYTES ((int64_t)1 << 31)

// The first id from `id` on, in the direction of `step`, for which the address leaves the line.
static int64_t end_of_line(const Piecewise *address, Piece line, int64_t id, int step) {
    for (const Piece *piece; (piece = piecewise_piece_at(address, id)); id += step) {
        if (piece_value(piece, id) != piece_value(&line, id))
            break;
        if (piece->slope == line.slope)
            id = step > 0 ? piecewise_piece_last(address, piece) : piece->first;
    }
    return id;
}

static bool is_row(const IdMap *map, Wide address) {
    Wide offset = address - map->address;
    return offset >= 0 && offset < (Wide)map->rows * map->stride && offset % map->stride == 0;
}

// The row that the ids from `first` to `last` all pick, or AS_GATHER_DOES.
static int64_t only_row(const Piecewise *address, const IdMap *map, int64_t first, int64_t last) {
    const Piece *piece = piecewise_piece_at(address, first);
    if (!piece || !is_row(map, piece_value(piece, first)))
        return AS_GATHER_DOES;
    Wide value = piece_value(piece, first);
    return end_of_line(address, (Piece){.offset = value}, first, 1) > last
               ? (int64_t)(value - map->address) / map->stride
               : AS_GATHER_DOES;
}

// As a remainder does. It is known for a few turns only.
static bool starts_again(const Piecewise *address, const IdMap *map) {
    Piece turn = {map->stride, map->address - (Wide)map->rows * map->stride, 0, 0};
    for (int64_t id = map->rows; id <= address->last; id += map->rows) {
        if (end_of_line(address, turn, id, 1) < min_of(id + map->rows, address->last + 1))
            return false;
        turn.offset -= (Wide)map->rows * map->stride;
    }
    return map->rows <= address->last;
}

// Gather counts negative ids from the end. Code that does the same gives the table's size away.
static int64_t rows_by_wrapping(const Piecewise *address, const IdMap *map) {
    const Piece *piece = piecewise_piece_at(address, -1);
    if (!piece || !is_row(map, piece_value(piece, -1)))
        return 0;
    Wide last = piece_value(piece, -1);
    int64_t rows = (int64_t)(last - map->address) / map->stride + 1;
    Piece line = {map->stride, last + map->stride, 0, 0};
    return rows > 1 && end_of_line(address, line, -1, -1) < -rows ? rows : 0;
}

bool id_map_find(const Piecewise *address, IdMap *map) {
    const Piece *first = piecewise_piece_at(address, 0);
    const Piece *second = piecewise_piece_at(address, 1);
    if (!first || !second)
        return false;
    Piece line = {piece_value(second, 1) - piece_value(first, 0), piece_value(first, 0), 0, 0};
    if (line.slope <= 0 || line.slope > MAX_STRIDE || line.slope % 4 != 0)
        return false;
    *map =
        (IdMap){(uint64_t)line.offset, (int64_t)line.slope, end_of_line(address, line, 0, 1), false,
                AS_GATHER_DOES,        AS_GATHER_DOES};
    bool goes_on = map->rows >= MAX_ROWS || (map->rows + 1) * map->stride >= OVERFLOW_BYTES;
    map->rows = min_of(map->rows, MAX_ROWS);
    bool takes_remainder = !goes_on && starts_again(address, map);
    if (!goes_on && !takes_remainder) {
        map->row_above = only_row(address, map, map->rows, min_of(address->last, MAX_ROWS));
        if (map->row_above == AS_GATHER_DOES)
            return false;
    }
    int64_t wrapped = rows_by_wrapping(address, map);
    map->is_bounded = !goes_on || wrapped > 0;
    if (wrapped > 0) {
        map->rows = goes_on ? wrapped : map->rows;
        return wrapped == map->rows || takes_remainder;
    }
    int64_t lowest = goes_on ? max_of(address->pieces[0].first, -map->rows) : -map->rows;
    map->row_below = only_row(address, map, lowest, -1);
    // Otherwise a negative id must be none: it reads outside the table, or is a large unsigned one.
    const Piece *before = piecewise_piece_at(address, -1);
    if (map->row_below != AS_GATHER_DOES || takes_remainder)
        return true;
    if (!before || is_row(map, piece_value(before, -1)))
        return false;
    Piece outside = {map->stride, piece_value(before, -1) + map->stride, 0, 0};
    return end_of_line(address, outside, -1, -1) <= lowest / 2;
}
