#include "isa/listing.h"

#include "isa/effect.h"

// The core is the run of so many instructions that has the most arithmetic.
enum { START_LINES = 24, CORE_LINES = 96 };

typedef struct {
    uint32_t offset;
    int weight;
} Mark;

typedef LIST(Mark) Marks;

// Products count most, since they are what a layer is about.
static int weight_of(const Effect *effect) {
    bool multiplies = effect->op == EFFECT_MULTIPLY || effect->op == EFFECT_MULTIPLY_ADD;
    return !effect_computes_floats(effect) ? 0 : multiplies ? 3 : 1;
}

// Follows the branches and jumps, but no calls. `weights` gets one more than each instruction's.
static bool walk(const uint8_t *bytes, size_t size, uint8_t *weights) {
    AUTO_FREE LIST(size_t) pending = {0};
    bool ok = list_push(&pending, 0);
    while (ok && pending.count > 0) {
        size_t at = pending.items[--pending.count];
        Effect effect;
        while (ok && at < size && !weights[at] &&
               effect_decode(bytes + at, size - at, at, &effect)) {
            weights[at] = (uint8_t)(1 + weight_of(&effect));
            at = effect_falls_through(&effect) ? effect_end(&effect) : size;
            if (effect.destination && effect.control != CONTROL_CALL)
                ok = list_push(&pending, effect.destination);
        }
    }
    return ok;
}

static bool mark_instructions(const uint8_t *bytes, size_t size, Marks *marks) {
    AUTO_FREE uint8_t *weights = array_new(uint8_t, size);
    bool ok = weights && walk(bytes, size, weights);
    for (size_t at = 0; ok && at < size; at++)
        ok = !weights[at] || list_push(marks, (Mark){(uint32_t)at, weights[at] - 1});
    return ok;
}

static size_t find_core(const Marks *marks) {
    size_t best = START_LINES;
    int most = 0;
    int weight = 0;
    for (size_t i = START_LINES; i < marks->count; i++) {
        weight += marks->items[i].weight;
        if (i >= START_LINES + CORE_LINES)
            weight -= marks->items[i - CORE_LINES].weight;
        if (weight > most) {
            most = weight;
            best = i >= START_LINES + CORE_LINES ? i + 1 - CORE_LINES : START_LINES;
        }
    }
    // The loop's branch comes after its last product.
    return best > START_LINES ? best + CORE_LINES / 8 : best;
}

bool listing_make(const uint8_t *bytes, size_t size, uint64_t address, Listing *listing) {
    AUTO_FREE Marks marks = {0};
    bool ok = mark_instructions(bytes, size, &marks);
    size_t core = find_core(&marks);
    for (size_t i = 0; ok && i < marks.count && i < core + CORE_LINES;
         i = i + 1 == START_LINES ? core : i + 1) {
        Mark mark = marks.items[i];
        ListingLine line = {address + mark.offset, i == core ? core - START_LINES : 0,
                            mark.weight > 0, ""};
        Effect effect;
        (void)effect_decode(bytes + mark.offset, size - mark.offset, line.address, &effect);
        effect_format(&effect, line.text, sizeof line.text);
        ok = list_push(&listing->lines, line);
    }
    listing->is_cut_short = marks.count > core + CORE_LINES;
    return ok;
}
