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

static int64_t row_at(const Piecewise *address, const IdMap *map, int64_t id) {
    const Piece *piece = piecewise_piece_at(address, id);
    return piece && is_row(map, piece_value(piece, id))
               ? (int64_t)((piece_value(piece, id) - map->address) / map->stride)
               : -1;
}

static int64_t modulo(int64_t number, int64_t rows) {
    return (number % rows + rows) % rows;
}

// The ids on one side: from `from` on, in the direction of `step`, as far as the address is known.
typedef struct {
    const Piecewise *address;
    const IdMap *map;
    int64_t from;
    int step;
} Side;

static bool is_past_end(const Side *side, int64_t id) {
    return piecewise_piece_at(side->address, id) == NULL;
}

// Whether the known part reaches ids that an index of 32 bits can no longer hold.
static bool is_known_far(const Side *side) {
    return !is_past_end(side, side->step * (OVERFLOW_BYTES / side->map->stride - 1));
}

static bool picks_one_row(const Side *side) {
    const Piece *piece = piecewise_piece_at(side->address, side->from);
    Piece flat = {.offset = piece_value(piece, side->from)};
    return is_known_far(side) &&
           is_past_end(side, end_of_line(side->address, flat, side->from, side->step));
}

// Whether it goes round `rows` addresses, of which `lowest` is the lowest, starting at number `at`
// of them. A remainder is known for a few turns only.
static bool goes_round(const Side *side, Wide lowest, int64_t at) {
    const IdMap *map = side->map;
    int turns = 0;
    for (int64_t start = side->from - at, id = side->from; !is_past_end(side, id); turns++) {
        Piece turn = {map->stride, .offset = lowest - (Wide)start * map->stride};
        int64_t end = end_of_line(side->address, turn, id, side->step);
        id = side->step > 0 ? start + map->rows : start - 1;
        if (side->step > 0 ? end > id : end < id)
            return false;
        if (end != id && !is_past_end(side, end))
            return false;
        start += side->step * map->rows;
    }
    return turns > 2;
}

// Whether it goes on for good as if the table did, with no change but overflows.
static bool goes_straight(const Side *side) {
    const Piecewise *address = side->address;
    Wide expected = piece_value(piecewise_piece_at(address, side->from), side->from);
    Piece line = {side->map->stride, .offset = expected - (Wide)side->from * side->map->stride};
    for (int64_t id = side->from; !is_past_end(side, id);) {
        const Piece *piece = piecewise_piece_at(address, id);
        int64_t last = piecewise_piece_last(address, piece);
        int64_t end = side->step > 0 ? last : piece->first;
        if ((piece_value(piece, id) - piece_value(&line, id)) % ((Wide)1 << 32) != 0 ||
            (piece_value(piece, end) - piece_value(&line, end)) % ((Wide)1 << 32) != 0)
            return false;
        id = end + side->step;
    }
    return is_known_far(side);
}

static bool describe_side(const Side *side, IdSide *found) {
    const IdMap *map = side->map;
    if (is_past_end(side, side->from))
        return false;
    int64_t row = row_at(side->address, map, side->from);
    if (row >= 0) {
        *found = picks_one_row(side) ? (IdSide){IDS_ONE_ROW, row}
                                     : (IdSide){IDS_MODULO, modulo(row - side->from, map->rows)};
        return found->kind == IDS_ONE_ROW ||
               (map->is_bounded && goes_round(side, map->address, row));
    }
    if (side->step > 0)
        return false;
    // C's remainder of a negative id is negative, or else 0, which a model's modulo gives too.
    Wide lowest = map->address - (Wide)(map->rows - 1) * map->stride;
    *found = (IdSide){IDS_INVALID, 0};
    return goes_straight(side) ||
           (map->above.kind == IDS_MODULO && goes_round(side, lowest, map->rows - 2));
}

// Gather counts negative ids from the end. Code that does the same gives the table's size away.
static int64_t rows_by_wrapping(const Piecewise *address, const IdMap *map) {
    int64_t rows = row_at(address, map, -1) + 1;
    Piece line = {map->stride, .offset = map->address + (Wide)rows * map->stride};
    return rows > 1 && end_of_line(address, line, -1, -1) < -rows ? rows : 0;
}

bool id_map_find(const Piecewise *address, IdMap *map) {
    const Piece *first = piecewise_piece_at(address, 0);
    const Piece *second = piecewise_piece_at(address, 1);
    if (!first || !second)
        return false;
    Piece line = {piece_value(second, 1) - piece_value(first, 0), .offset = piece_value(first, 0)};
    if (line.slope <= 0 || line.slope > MAX_STRIDE || line.slope % 4 != 0)
        return false;
    *map = (IdMap){(uint64_t)line.offset, (int64_t)line.slope,
                   .rows = end_of_line(address, line, 0, 1)};
    map->is_bounded = map->rows < MAX_ROWS && (map->rows + 1) * map->stride < OVERFLOW_BYTES;
    map->rows = min_of(map->rows, MAX_ROWS);
    if (map->is_bounded ? !describe_side(&(Side){address, map, map->rows, 1}, &map->above)
                        : !goes_straight(&(Side){address, map, 0, 1}))
        return false;
    int64_t wrapped = rows_by_wrapping(address, map);
    if (wrapped > 0 && (!map->is_bounded || wrapped == map->rows)) {
        map->rows = wrapped;
        map->is_bounded = map->counts_from_end = true;
    }
    int64_t from = map->counts_from_end ? -map->rows - 1 : -1;
    return describe_side(&(Side){address, map, from, -1}, &map->below);
}

static bool sides_are_alike(IdSide a, IdSide b) {
    return a.kind == b.kind && a.row == b.row;
}

bool id_maps_pick_alike(const IdMap *a, const IdMap *b) {
    return a->is_bounded == b->is_bounded && (!a->is_bounded || a->rows == b->rows) &&
           a->counts_from_end == b->counts_from_end && sides_are_alike(a->below, b->below) &&
           sides_are_alike(a->above, b->above);
}

int64_t id_map_row(const IdMap *map, int64_t id) {
    if (id < map->rows && id >= (map->counts_from_end ? -map->rows : 0))
        return id < 0 ? id + map->rows : id;
    IdSide side = id < 0 ? map->below : map->above;
    return side.kind == IDS_INVALID   ? -1
           : side.kind == IDS_ONE_ROW ? side.row
                                      : modulo(id + side.row, map->rows);
}
