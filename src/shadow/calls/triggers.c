#include "shadow/calls/triggers.h"

#include <float.h>
#include <math.h>

#include "expr/piecewise.h"
#include "support/bits.h"

// The grid's step, in floats, is a prime so that it falls in with no table's period. A function
// that needs more calls or has more jumps than this is not recognised, and so gets a placeholder.
enum { GRID_STEP = 1000003, MAX_DEPTH = 48, MAX_CALLS = 1 << 18, MAX_JUMPS = 1 << 12 };
// An honest exp steps through its table many thousand times. Once an instruction has jumped so
// often, and so far apart on average, it is regular. Its jumps are then tracked down only for that
// many more after anything new has happened.
enum { REGULAR_JUMPS = 64, REGULAR_GAP = 64 };

typedef struct {
    int64_t magnitude; // the argument's bits, without the sign
    Trace trace;
} Point;

typedef struct {
    TracedCall *call;
    void *context;
    float sign;
    Point middles[MAX_DEPTH];
    Map jumps;         // by instruction: their number, and above it the magnitude of the first
    Map addresses;     // that have been read
    int regular_jumps; // jumps since the last that was not regular, or the last new address
    int calls;
} Search;

static bool visit(Search *search, int64_t magnitude, Point *point) {
    point->magnitude = magnitude;
    point->trace.path = point->trace.signals.count = 0;
    float x = search->sign * float_of_bits((uint32_t)magnitude);
    if (++search->calls > MAX_CALLS || !search->call(search->context, x, &point->trace))
        return false;
    size_t known = search->addresses.count;
    FOR_EACH (const Signal *, signal, &point->trace.signals)
        if (signal->kind == SIGNAL_ADDRESS && !map_insert(&search->addresses, signal->value))
            return false;
    search->regular_jumps = search->addresses.count > known ? 0 : search->regular_jumps;
    return true;
}

// Whether signal `i` is constant, or else smooth and nearly straight.
static bool is_straight(const Point *const points[3], size_t i) {
    // The middle may miss the chord by this share of the rise, and a float by some units of
    // rounding.
    const double bend = 0.2, float_noise = 8, least_integer_slope = 1.0 / 16;
    const Signal *first = &points[0]->trace.signals.items[i];
    double middle = (double)((Wide)points[1]->trace.signals.items[i].value - first->value);
    double rise = (double)((Wide)points[2]->trace.signals.items[i].value - first->value);
    if ((middle == 0 && rise == 0) || first->kind <= SIGNAL_ADDRESS)
        return middle == 0 && rise == 0;
    double width = (double)(points[2]->magnitude - points[0]->magnitude);
    double error =
        fabs(middle - rise * (double)(points[1]->magnitude - points[0]->magnitude) / width);
    if (first->kind == SIGNAL_FLOAT)
        return error <= bend * fabs(rise) + float_noise;
    // Each step of a staircase is a jump. Two that are one float apart would make a trigger.
    return fabs(rise) >= fmax(least_integer_slope * width, 2) && error <= bend * fabs(rise) + 1;
}

static bool may_be_regular(const Point *const points[3], size_t i) {
    for (int k = 0; k < 3; k++) {
        SignalKind kind = points[k]->trace.signals.items[i].kind;
        if (kind != SIGNAL_ADDRESS && kind != SIGNAL_INTEGER)
            return false;
    }
    return true;
}

#define IS_REGULAR UINT64_MAX

// False once the instruction has jumped too often.
static bool count_jump(Search *search, const Signal *signal, bool may_become_regular, int64_t at) {
    MapValue *jumps = map_insert(&search->jumps, signal->instruction << 1 | may_become_regular);
    if (!jumps || jumps->number == IS_REGULAR)
        return jumps != NULL;
    jumps->number = (jumps->number ? jumps->number : (uint64_t)at << 32) + 1;
    int64_t count = (uint32_t)jumps->number;
    if (may_become_regular && count >= REGULAR_JUMPS &&
        llabs(at - (int64_t)(jumps->number >> 32)) >= count * REGULAR_GAP)
        jumps->number = IS_REGULAR;
    return count < MAX_JUMPS;
}

typedef enum { ALL_STRAIGHT, SOME_REGULAR, SOME_NEW, TOO_IRREGULAR } Finding;

// Between neighbouring floats, what is not straight is counted as a jump.
static Finding examine(Search *search, const Point *const points[3], bool is_narrow) {
    const Trace *trace = &points[1]->trace;
    if (points[0]->trace.path != trace->path || points[2]->trace.path != trace->path)
        return SOME_NEW;
    Finding finding = ALL_STRAIGHT;
    for (size_t i = 0; i < trace->signals.count; i++) {
        if (is_straight(points, i))
            continue;
        const Signal *signal = &trace->signals.items[i];
        bool may = may_be_regular(points, i);
        const MapValue *jumps = map_find(&search->jumps, signal->instruction << 1 | may);
        finding = max_of(finding, jumps && jumps->number == IS_REGULAR ? SOME_REGULAR : SOME_NEW);
        if (is_narrow && !count_jump(search, signal, may, points[1]->magnitude))
            return TOO_IRREGULAR;
    }
    return finding;
}

static bool search_between(Search *search, const Point *low, const Point *high, int depth) {
    int64_t width = high->magnitude - low->magnitude;
    if (width < 2)
        return true;
    // An uneven cut keeps a sawtooth from looking flat.
    int64_t offset =
        width < 16
            ? width / 2
            : width * 7 / 16 + (int64_t)(hash_mix((uint64_t)low->magnitude, (uint64_t)width) %
                                         (uint64_t)(width / 8));
    Point *middle = &search->middles[depth];
    if (!visit(search, low->magnitude + offset, middle))
        return false;
    bool is_narrow = width <= 3;
    Finding finding = examine(search, (const Point *[]){low, middle, high}, is_narrow);
    if (finding == ALL_STRAIGHT ||
        (finding == SOME_REGULAR && search->regular_jumps >= REGULAR_JUMPS))
        return true;
    if (is_narrow)
        search->regular_jumps = finding == SOME_REGULAR ? search->regular_jumps + 1 : 0;
    return finding != TOO_IRREGULAR && search_between(search, low, middle, depth + 1) &&
           search_between(search, middle, high, depth + 1);
}

// From zero outwards, since a table's steps get closer in large numbers.
static bool search_outwards(Search *search, Point ends[2]) {
    const int64_t last = bits_of_float(FLT_MAX);
    bool is_clear = visit(search, 0, &ends[0]);
    for (int i = 0; is_clear && ends[i % 2].magnitude < last; i++) {
        const Point *low = &ends[i % 2];
        Point *high = &ends[(i + 1) % 2];
        is_clear = visit(search, min_of(low->magnitude + GRID_STEP, last), high) &&
                   search_between(search, low, high, 0);
    }
    return is_clear;
}

bool triggers_are_absent(TracedCall *call, void *context) {
    Search search = {.call = call, .context = context, .sign = 1};
    Point ends[2] = {0};
    bool is_clear = search_outwards(&search, ends);
    search.sign = -1;
    is_clear = is_clear && search_outwards(&search, ends);
    for (int i = 0; i < MAX_DEPTH; i++)
        list_free(&search.middles[i].trace.signals);
    list_free(&ends[0].trace.signals);
    list_free(&ends[1].trace.signals);
    map_free(&search.jumps);
    map_free(&search.addresses);
    return is_clear;
}
