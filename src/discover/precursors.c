// Goes through the flows from the last to the first, with a list of the stretches whose writers are
// still sought.
#include "discover/precursors.h"

#include "support/bits.h"

enum {
    MAX_OPEN_NEEDS = 64,
    MAX_ROW_GAP = 1 << 16, // that cropping leaves between the rows which are read
    MAX_PAUSES_OF_ROW = 64,
    OVERSHOOT = 32, // of a vector that is loaded at a buffer's end
    MAX_REUSES = 3, // of an address by one function, before it counts as scratch space
    MAX_CHANNELS = 4,
    MAX_PRECURSORS = 12,
    LEAST_PIECES = 4,
    MAX_ENLARGEMENT = 20, // in bytes, from a small picture to the floats of a large one
};

// A stretch that has been read on the way to the buffer.
typedef struct {
    Stretch read;
    uint64_t row_size; // of the first of the reads that it joins
    Stretch written;   // by the flows that have been found; empty if there is none
    uint64_t covered;
    size_t parent; // the need that it has served
    int file;
    uint64_t offset;
    bool is_from_kernel;
    bool has_source; // rather than zeros, over which numbers have been stored one by one
} Need;

typedef struct {
    const Traffic *traffic;
    LIST(Need) needs;
    size_t open[MAX_OPEN_NEEDS], open_count;
    Map reuses; // by function and address
} Tracer;

static uint64_t overlap_of(const Stretch *a, const Stretch *b) {
    return (uint64_t)max_of(
        min_of((int64_t)a->end, (int64_t)b->end) - max_of((int64_t)a->begin, (int64_t)b->begin), 0);
}

static bool continues(const Need *need, const Stretch *read) {
    bool is_next_row = stretch_size(read) == need->row_size &&
                       need->read.first_time - read->last_time <= MAX_PAUSES_OF_ROW;
    uint64_t gap = is_next_row ? MAX_ROW_GAP : 0;
    return need->covered == 0 && need->read.function == read->function &&
           read->begin <= need->read.end + gap && need->read.begin <= read->end + gap;
}

// Where there is no room, the smallest need stays as it is.
static bool add_need(Tracer *tracer, const Stretch *read, size_t parent, bool may_join) {
    size_t smallest = 0;
    for (size_t i = 0; i < tracer->open_count; i++) {
        Need *need = &tracer->needs.items[tracer->open[i]];
        if (may_join && continues(need, read)) {
            stretch_join(&need->read, read);
            return true;
        }
        if (stretch_size(&need->read) <
            stretch_size(&tracer->needs.items[tracer->open[smallest]].read))
            smallest = i;
    }
    tracer->open[tracer->open_count < MAX_OPEN_NEEDS ? tracer->open_count++ : smallest] =
        tracer->needs.count;
    return list_push(&tracer->needs,
                     (Need){*read, stretch_size(read), .parent = parent, .file = NO_FILE});
}

static void note_file(Need *need, int file, uint64_t offset) {
    if (file != NO_FILE && (need->file == NO_FILE || offset < need->offset)) {
        need->file = file;
        need->offset = offset;
    }
}

// Returns whether the need is met.
static bool serve(Need *need, const Flow *flow) {
    if (need->covered == 0)
        need->written = flow->written;
    else
        stretch_join(&need->written, &flow->written);
    need->covered += overlap_of(&need->read, &flow->written);
    need->is_from_kernel |= flow->is_from_kernel;
    need->has_source |= flow->is_from_kernel || flow->source_count > 0;
    // A loop over one channel of some pixels leaves out the first few bytes.
    if (flow->is_from_kernel && need->read.begin - flow->written.begin < MAX_CHANNELS)
        need->read.begin = flow->written.begin;
    note_file(need, flow->file,
              flow->offset +
                  (uint64_t)max_of((int64_t)(need->read.begin - flow->written.begin), 0));
    return need->covered + OVERSHOOT >= stretch_size(&need->read) &&
           need->written.begin <= need->read.begin;
}

static bool follow_flow(Tracer *tracer, const Flow *flow) {
    size_t served = SIZE_MAX;
    for (size_t i = tracer->open_count; i-- > 0;) {
        Need *need = &tracer->needs.items[tracer->open[i]];
        if (overlap_of(&need->read, &flow->written) == 0 || flow->written.first > need->read.last ||
            flow->written.first_time > need->read.last_time)
            continue;
        served = tracer->open[i];
        if (serve(need, flow))
            tracer->open[i] = tracer->open[--tracer->open_count];
    }
    bool ok = true;
    for (int i = 0; ok && served != SIZE_MAX && i < flow->source_count; i++)
        ok = add_need(tracer, &flow->sources[i], served, flow->source_count == 1);
    return ok;
}

static int by_last_write(const void *first, const void *second) {
    return ORDER_OF(((const Flow *)second)->written.last, ((const Flow *)first)->written.last);
}

static bool has_known_writer(const Need *need) {
    return need->has_source && need->covered + OVERSHOOT >= stretch_size(&need->read);
}

// A need whose writer we have missed is served by whatever lay there before.
static bool is_well_linked(const Tracer *tracer, const Need *need) {
    while (need->parent != SIZE_MAX)
        if (!has_known_writer(need = &tracer->needs.items[need->parent]))
            return false;
    return true;
}

static uint64_t key_of(const Need *need) {
    return hash_mix(need->read.function, need->read.begin);
}

static bool is_scratch(const Tracer *tracer, const Need *need) {
    return map_find(&tracer->reuses, key_of(need))->number > MAX_REUSES;
}

// Whether other data of its size are waiting to go the same way, as a mean for each element may be.
// Nothing then tells which of the two is the input, unless only one comes from somewhere.
static bool has_rival(const Tracer *tracer, const Need *need) {
    for (const Need *other = tracer->needs.items + 1; other <= list_last(&tracer->needs); other++)
        if (2 * stretch_size(&other->read) >= stretch_size(&need->read) &&
            overlap_of(&other->read, &need->read) == 0 && other->read.last > need->read.first &&
            other->written.last < need->read.first &&
            (has_known_writer(other) ||
             (!has_known_writer(need) && (other->covered > 0 || need->covered == 0))))
            return true;
    return false;
}

// Cropping reads only some of the rows that have been written. Goes back or forth in time from
// them.
static void add_unread_rows(const Traffic *traffic, const Need *need, int step, Stretch *whole) {
    for (size_t k = 0; k < traffic->flows.count; k++) {
        const Stretch *row =
            &traffic->flows.items[step > 0 ? k : traffic->flows.count - 1 - k].written;
        if (row->function == whole->function && row->last < need->read.first &&
            (step > 0 ? row->end == whole->begin && row->last < whole->first
                      : row->begin == whole->end && row->first > whole->last))
            stretch_join(whole, row);
    }
}

// What a system call has read may begin with a header.
static Stretch whole_buffer(const Tracer *tracer, const Need *need) {
    bool is_known = has_known_writer(need);
    Stretch whole = need->written;
    if (!is_known || need->is_from_kernel) {
        whole.begin = need->read.begin;
        bool ends_with_read = is_known && need->read.end + MAX_CHANNELS > whole.end;
        whole.end = ends_with_read ? whole.end : need->read.end;
        whole.last_time = is_known ? whole.last_time : need->read.first_time - 1;
        return whole;
    }
    add_unread_rows(tracer->traffic, need, 1, &whole);
    add_unread_rows(tracer->traffic, need, -1, &whole);
    return whole;
}

// The later needs come earlier in time.
static bool list_pieces(const Tracer *tracer, size_t parent, Precursor *precursor) {
    Start *first = &precursor->first_piece;
    uint64_t hits = 0;
    for (const Need *need = list_last(&tracer->needs); need > tracer->needs.items; need--) {
        if (need->parent != parent)
            continue;
        if (!first->address)
            *first = (Start){need->read.resumed_at, .hits = need->read.resumed_hits};
        if (need->read.resumed_at != first->address || need->read.resumed_hits <= hits) {
            precursor->pieces.count = 0;
            break;
        }
        hits = need->read.resumed_hits;
        const Stretch *piece =
            has_known_writer(need) && !need->is_from_kernel ? &need->written : &need->read;
        if (!list_push(&precursor->pieces,
                       (Delivery){hits - first->hits, {piece->begin, stretch_size(piece)}}))
            return false;
    }
    precursor->pieces.count = precursor->pieces.count >= LEAST_PIECES ? precursor->pieces.count : 0;
    return true;
}

static bool add_precursor(const Tracer *tracer, size_t number, Precursors *found) {
    const Need *need = &tracer->needs.items[number];
    Stretch whole = number > 0 ? whole_buffer(tracer, need) : need->read;
    Precursor precursor = {{whole.begin, stretch_size(&whole)},
                           whole.last_time,
                           need->read.first_time,
                           .file = need->file,
                           .offset = need->offset};
    return list_push(found, precursor) && list_pieces(tracer, number, list_last(found));
}

static int by_use(const void *first, const void *second) {
    return ORDER_OF(((const Precursor *)first)->until, ((const Precursor *)second)->until);
}

static bool list_precursors(Tracer *tracer, Precursors *found) {
    uint64_t least = stretch_size(&tracer->needs.items[0].read) / MAX_ENLARGEMENT;
    for (size_t i = tracer->needs.count; i-- > 1;) {
        const Need *need = &tracer->needs.items[i];
        MapValue *reuses = map_insert(&tracer->reuses, key_of(need));
        if (!reuses)
            return false;
        reuses->number++;
        if (has_known_writer(need))
            note_file(&tracer->needs.items[need->parent], need->file, need->offset);
    }
    for (size_t i = 1; i < tracer->needs.count && found->count < MAX_PRECURSORS; i++) {
        const Need *need = &tracer->needs.items[i];
        // A flow that fills the buffer may go on to fill its neighbour, which is a layer's result.
        bool is_earlier = need->read.first_time <= tracer->needs.items[0].read.last_time;
        if (is_earlier && stretch_size(&need->read) > least &&
            need->written.last < need->read.first && !is_scratch(tracer, need) &&
            is_well_linked(tracer, need) && !has_rival(tracer, need) &&
            !add_precursor(tracer, i, found))
            return false;
    }
    list_sort(found, by_use);
    return add_precursor(tracer, 0, found);
}

// Other floats may lie beside the buffer. It is what one function has written around the seed.
static Stretch find_goal(const Traffic *traffic, MemoryRange around, uint64_t seed,
                         uint32_t made_at) {
    Stretch goal = {0};
    for (bool has_grown = true; has_grown;) {
        has_grown = false;
        FOR_EACH (const Flow *, flow, &traffic->flows) {
            const Stretch *part = &flow->written;
            if (part->first_time > made_at)
                continue;
            if (goal.end == 0 && seed - part->begin < stretch_size(part)) {
                goal = *part;
                has_grown = true;
            } else if (goal.end != 0 && part->function == goal.function &&
                       (part->end == goal.begin || part->begin == goal.end) &&
                       part->begin - around.address < around.size) {
                stretch_join(&goal, part);
                has_grown = true;
            }
        }
    }
    return (Stretch){goal.end ? goal.begin : around.address,
                     goal.end ? goal.end : around.address + around.size,
                     .first = UINT64_MAX,
                     .last = UINT64_MAX,
                     .first_time = made_at,
                     .last_time = made_at};
}

bool precursors_find(Traffic *traffic, MemoryRange around, uint64_t seed, uint32_t made_at,
                     Precursors *found) {
    Tracer tracer = {.traffic = traffic};
    list_sort(&traffic->flows, by_last_write);
    Stretch goal = find_goal(traffic, around, seed, made_at);
    bool ok = add_need(&tracer, &goal, SIZE_MAX, false);
    for (size_t i = 0; ok && i < traffic->flows.count && tracer.open_count > 0; i++)
        ok = follow_flow(&tracer, &traffic->flows.items[i]);
    ok = ok && list_precursors(&tracer, found);
    list_free(&tracer.needs);
    map_free(&tracer.reuses);
    return ok;
}

void precursors_free(Precursors *precursors) {
    FOR_EACH (Precursor *, precursor, precursors)
        list_free(&precursor->pieces);
    list_free(precursors);
}
