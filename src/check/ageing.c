#include "check/ageing.h"

#include <string.h>

#include "process/mappings.h"
#include "support/bits.h"

enum { MAX_SNAPSHOT_BYTES = 256 << 20, MAX_WORDS = 4096, LEAP = 1 << 30 };

typedef struct {
    uint64_t place;
    size_t count;
    uint32_t *words;
} Stretch;

typedef LIST(Stretch) Snapshot;

static bool run_one_inference(const Recording *recording, Run *run, Error *error) {
    uint64_t address =
        recording->regions.items[recording->networks.items[0].first_region].end_address;
    uint64_t hits = 0;
    for (size_t i = 0; i < recording->regions.count; i++)
        if (recording->regions.items[i].end_address == address)
            hits += recording->regions.items[i].end_hits;
    Stop stop;
    return address && hits > 0 &&
           tracee_run_to(run->tracee, run->thread, address, hits, &stop, error) &&
           stop.kind == STOP_BREAKPOINT;
}

static bool transfer_words(pid_t thread, uint64_t place, uint32_t *words, size_t count,
                           bool writes) {
    size_t size = count * sizeof *words;
    if (place >= PLACE_MEMORY)
        return writes ? tracee_write(thread, place, words, size)
                      : tracee_read(thread, place, words, size);
    Registers registers;
    if (!tracee_get_registers(thread, &registers, &(Error){0}))
        return false;
    char *bytes = (char *)registers.general + (place - PLACE_GENERAL);
    memcpy(writes ? (void *)bytes : words, writes ? (void *)words : bytes, size);
    return !writes || tracee_set_registers(thread, &registers, &(Error){0});
}

static bool add_stretch(Snapshot *snapshot, pid_t thread, uint64_t place, size_t bytes) {
    Stretch stretch = {place, bytes / 4, malloc(bytes)};
    bool is_read =
        stretch.words && transfer_words(thread, place, stretch.words, stretch.count, false);
    if (is_read && list_push(snapshot, stretch))
        return true;
    bool is_unreadable = stretch.words && !is_read;
    free(stretch.words);
    return is_unreadable;
}

static bool take_snapshot(Snapshot *snapshot, pid_t thread) {
    FILE *maps = mappings_open(thread);
    bool ok = add_stretch(snapshot, thread, PLACE_GENERAL, GENERAL_COUNT * sizeof(uint64_t));
    uint64_t room = MAX_SNAPSHOT_BYTES;
    for (Mapping mapping; ok && maps && mappings_next_any(maps, &mapping);) {
        if (mapping.access[1] != 'w' || mapping.end - mapping.begin > room)
            continue;
        room -= mapping.end - mapping.begin;
        ok = add_stretch(snapshot, thread, mapping.begin, mapping.end - mapping.begin);
    }
    if (maps)
        fclose(maps);
    return ok;
}

static CounterWord describe_change(uint64_t place, uint32_t before, uint32_t now) {
    float step = float_of_bits(now) - float_of_bits(before);
    if (step == 1 || step == -1)
        return (CounterWord){place, now, (int)step, true};
    return (CounterWord){place, now, (now - before == 1) - (before - now == 1), false};
}

static bool note_changes(Ageing *ageing, const Stretch *stretch, pid_t thread) {
    uint32_t *now = malloc(stretch->count * sizeof *now);
    bool ok = now;
    bool is_read = ok && transfer_words(thread, stretch->place, now, stretch->count, false);
    for (size_t i = 0; ok && is_read && i < stretch->count && ageing->words.count < MAX_WORDS;
         i++) {
        if (now[i] == stretch->words[i])
            continue;
        CounterWord word = describe_change(stretch->place + 4 * i, stretch->words[i], now[i]);
        ok = word.step == 0 || list_push(&ageing->words, word);
    }
    free(now);
    return ok;
}

// Keeps the words that have made the same step again.
static void confirm_words(Ageing *ageing, pid_t thread) {
    size_t kept = 0;
    for (size_t i = 0; i < ageing->words.count; i++) {
        CounterWord word = ageing->words.items[i];
        uint32_t now = word.bits;
        (void)transfer_words(thread, word.place, &now, 1, false);
        CounterWord again = describe_change(word.place, word.bits, now);
        if (again.step == word.step && again.is_float == word.is_float)
            ageing->words.items[kept++] = again;
    }
    ageing->words.count = kept;
}

bool ageing_apply(void *context, Run *run, Error *error) {
    Ageing *ageing = context;
    bool is_first = ageing->next == 0;
    Snapshot snapshot = {0};
    bool ok = run_one_inference(ageing->recording, run, error) &&
              (!is_first || take_snapshot(&snapshot, run->thread) || error_no_memory(error)) &&
              run_one_inference(ageing->recording, run, error);
    for (size_t i = 0; i < snapshot.count; i++) {
        ok =
            ok && (note_changes(ageing, &snapshot.items[i], run->thread) || error_no_memory(error));
        free(snapshot.items[i].words);
    }
    list_free(&snapshot);
    ok = ok && ageing->words.count > 0 && run_one_inference(ageing->recording, run, error);
    if (is_first && ok)
        confirm_words(ageing, run->thread);
    else if (is_first)
        ageing->words.count = 0;
    size_t number = ageing->next++;
    if (!ok || number >= ageing->words.count)
        return false;
    const CounterWord *word = &ageing->words.items[number];
    uint32_t bits = word->is_float
                        ? bits_of_float(float_of_bits(word->bits) + (float)word->step * LEAP)
                        : word->bits + (uint32_t)(word->step * LEAP);
    return transfer_words(run->thread, word->place, &bits, 1, true);
}
