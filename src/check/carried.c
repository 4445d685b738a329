#include "check/carried.h"

#include <math.h>

#include "check/cells.h"
#include "support/bits.h"
#include "target/target.h"

enum { MAX_COPY_BYTES = 256 << 20, MAX_WORDS = 1 << 16, LEAP = 1 << 30 };

typedef struct {
    uint64_t place;
    size_t count;
    uint32_t *words;
} MemoryBlock;

typedef LIST(MemoryBlock) MemoryCopy;

// From the start of the run, or else from the milestone.
static bool run_inferences(const Recording *recording, Run *run, bool is_start, uint64_t count,
                           Error *error) {
    const Milestone *milestone = &recording->milestone;
    uint64_t hits =
        (count - 1) * milestone->every + (is_start ? milestone->first : milestone->every);
    Stop stop;
    return milestone->address &&
           target_run_to(run->thread, milestone->address, hits, &stop, error) &&
           stop.kind == STOP_BREAKPOINT;
}

static bool transfer_words(TargetThread *thread, uint64_t place, uint32_t *words, size_t count,
                           bool writes) {
    CellRun cells = {place, (uint32_t)count, .size = sizeof *words};
    return cells_transfer_run(thread, &cells, words, writes, &(Error){0});
}

static bool add_block(MemoryCopy *copy, TargetThread *thread, uint64_t place, size_t bytes) {
    MemoryBlock block = {place, bytes / 4, malloc(bytes)};
    bool is_read = block.words && transfer_words(thread, place, block.words, block.count, false);
    if (is_read && list_push(copy, block))
        return true;
    bool is_unreadable = block.words && !is_read;
    free(block.words);
    return is_unreadable;
}

static bool copy_memory(MemoryCopy *copy, TargetThread *thread) {
    Mappings *maps = mappings_open(thread);
    bool ok = add_block(copy, thread, PLACE_GENERAL, GENERAL_COUNT * sizeof(uint64_t));
    uint64_t room = MAX_COPY_BYTES;
    for (Mapping mapping; ok && mappings_next_any(maps, &mapping);) {
        if (mapping.access[1] != 'w' || mapping.end - mapping.begin > room)
            continue;
        room -= mapping.end - mapping.begin;
        ok = add_block(copy, thread, mapping.begin, mapping.end - mapping.begin);
    }
    mappings_close(maps);
    return ok;
}

static bool is_pointer(const MemoryCopy *copy, const uint32_t *pair) {
    uint64_t address = pair[0] | (uint64_t)pair[1] << 32;
    // The second test is for read-only memory, in the two ranges that Linux maps to.
    bool is_mapped = address >> 47 == 0 && address >> 46 == 1;
    for (size_t i = 1; !is_mapped && i < copy->count; i++)
        is_mapped = address - copy->items[i].place <= 4 * copy->items[i].count;
    return is_mapped;
}

// Following the size of a block of the heap would taint every pointer that malloc returns.
static bool is_block_size(const uint32_t *before, const uint32_t *now, size_t index) {
    return index % 4 == 2 && before[index] % 16 == 1 && now[index] % 16 == 1 && now[index + 1] == 0;
}

static CarriedWord describe_change(uint64_t place, uint32_t before, uint32_t now) {
    float size = fabsf(float_of_bits(now));
    bool is_float = size > 1e-9F && size < 1e9F;
    float step =
        is_float ? float_of_bits(now) - float_of_bits(before) : (float)(int32_t)(now - before);
    return (CarriedWord){place, (step == 1) - (step == -1), is_float};
}

// Adds the words that differ from the copy, and are not yet `known`.
static bool note_changes(Carried *carried, const MemoryCopy *copy, const MemoryBlock *block,
                         Map *known, TargetThread *thread) {
    uint32_t *now = malloc(block->count * sizeof *now);
    bool ok = now;
    bool is_read = ok && transfer_words(thread, block->place, now, block->count, false);
    for (size_t i = 0; ok && is_read && i < block->count && known->count < MAX_WORDS; i++) {
        uint64_t place = block->place + 4 * i;
        if (now[i] == block->words[i] || map_find(known, place) ||
            is_pointer(copy, &now[i - i % 2]) || is_block_size(block->words, now, i))
            continue;
        ok = map_insert(known, place) &&
             list_push(&carried->words, describe_change(place, block->words[i], now[i]));
    }
    free(now);
    return ok;
}

// The first inference fills the buffers, so the copy is of the second. The third shows the
// counters, and a later one what has come through a delay line by then.
bool carried_find(void *context, Run *run, Error *error) {
    Carried *carried = context;
    MemoryCopy copy = {0};
    Map known = {0};
    bool ok = run_inferences(carried->recording, run, true, 2, error) &&
              (copy_memory(&copy, run->thread) || error_no_memory(error));
    for (int look = 0; ok && look < 2; look++) {
        ok = run_inferences(carried->recording, run, false, look == 0 ? 1 : carried->inferences - 3,
                            error);
        for (size_t i = 0; ok && i < copy.count; i++)
            ok = note_changes(carried, &copy, &copy.items[i], &known, run->thread) ||
                 error_no_memory(error);
    }
    for (size_t i = 0; i < copy.count; i++)
        free(copy.items[i].words);
    list_free(&copy);
    map_free(&known);
    return false;
}

bool carried_age(void *context, Run *run, Error *error) {
    const Carried *carried = context;
    const CarriedWord *word = &carried->words.items[carried->aged];
    uint32_t bits;
    if (!run_inferences(carried->recording, run, true, 3, error) ||
        !transfer_words(run->thread, word->place, &bits, 1, false))
        return false;
    bits = word->is_float ? bits_of_float(float_of_bits(bits) + (float)word->step * LEAP)
                          : bits + (uint32_t)(word->step * LEAP);
    return transfer_words(run->thread, word->place, &bits, 1, true);
}
