#include "replay/replay.h"

#include <sys/mman.h>

#include "replay/hashing.h"
#include "replay/recoder.h"
#include "shadow/aside.h"
#include "support/bits.h"
#include "support/parallel.h"

enum {
    MAX_TRIES = MAX_CONTESTED + 64,
    STACK_BYTES = 8 << 20,
    RED_ZONE = 128,
    DIRECTION_FLAG = 0x400
};
// A nest that reads more constants than this is a dense layer, which the interpreter does in less
// room.
enum { MAX_PLAIN_PAGES = 16384 };

#define FIRST_CLOCK ((uint64_t)FIRST_MARKER << 8)

struct Replay {
    Recoder recoder;
    Footprint footprint;
    Target *target;
    int jobs;
    Context *contexts[MAX_WINDOWS];
    uint8_t *hash_codes[2]; // by `gives_sizes`
    size_t first_choice;    // its place in the code of the passes
    TaggedRegisters first_entry;
};

// One run of the code.
typedef struct {
    Replay *replay;
    const Keying *keying; // NULL for the trace
    const uint8_t *code;
    uint8_t *window;
    Context *context;
} Player;

static uint8_t *map_code(void) {
    void *code = mmap(NULL, CODE_BYTES, PROT_READ | PROT_WRITE | PROT_EXEC,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    return code == MAP_FAILED ? NULL : code;
}

Replay *replay_new(Machine *machine, TargetThread *thread, int jobs) {
    Replay *replay = context_is_supported() ? calloc(1, sizeof *replay) : NULL;
    if (!replay)
        return NULL;
    replay->target = target_owning(thread);
    replay->jobs = (int)min_of(max_of(jobs, 1), MAX_WINDOWS);
    replay->footprint.machine = machine;
    replay->footprint.thread = thread;
    bool ok = (replay->hash_codes[0] = map_code()) && (replay->hash_codes[1] = map_code());
    for (int i = 0; i < replay->jobs; i++)
        ok = ok && (replay->contexts[i] = context_new()) && footprint_window(&replay->footprint, i);
    Recoder *recoder = &replay->recoder;
    FOR_BOTH (recoder, code)
        ok = ok && (code->bytes = map_code());
    recoder->machine = machine;
    recoder->formula = machine_formula(machine);
    recoder->footprint = &replay->footprint;
    recoder->context = replay->contexts[0];
    if (ok)
        return replay;
    replay_free(replay);
    return NULL;
}

void replay_forget(Replay *replay) {
    blocks_begin(&replay->recoder);
    map_free(&replay->recoder.integers);
    map_free(&replay->recoder.contested);
    footprint_clear(&replay->footprint);
}

void replay_free(Replay *replay) {
    if (!replay)
        return;
    Recoder *recoder = &replay->recoder;
    replay_forget(replay);
    footprint_free(&replay->footprint);
    for (int i = 0; i < MAX_WINDOWS; i++)
        context_free(replay->contexts[i]);
    uint8_t *codes[] = {recoder->codes[0].bytes, recoder->codes[1].bytes, replay->hash_codes[0],
                        replay->hash_codes[1]};
    for (size_t i = 0; i < COUNT_OF(codes); i++)
        if (codes[i])
            munmap(codes[i], CODE_BYTES);
    list_free(&recoder->exits);
    list_free(&recoder->versions);
    list_free(&recoder->sites);
    list_free(&recoder->calls);
    list_free(&recoder->tiles);
    list_free(&recoder->tile_words);
    list_free(&recoder->tile_ends);
    map_free(&recoder->walked);
    map_free(&recoder->aside_calls);
    list_free(&recoder->words);
    list_free(&recoder->value_pages);
    list_free(&recoder->literals);
    free(replay);
}

// `place` is in the code of the trace, or of the passes.
static uint64_t address_in_code(const Player *player, size_t place) {
    const Hashing *hashing = player->keying ? player->keying->hashing : NULL;
    return (uintptr_t)player->code +
           (hashing ? hash_code_place(&player->replay->recoder, hashing, place) : place);
}

static uint32_t key_for(const Player *player, Tag tag) {
    return player->keying ? key_of(player->keying, player->replay->recoder.formula, tag) : tag;
}

static void load_registers(const Player *player, const Tile *tile) {
    const TaggedRegisters *entry = &tile->entry;
    const Kinds *kinds = &tile->kinds;
    Context *context = player->context;
    context->flags = entry->bits.flags & STATUS_FLAG_BITS;
    for (int i = 0; i < GENERAL_COUNT; i++) {
        context->general[i] = entry->bits.general[i];
        if (kinds->general_keys >> i & 1)
            context->general[i] = key_for(player, entry->general[i][0]) |
                                  (uint64_t)key_for(player, entry->general[i][1]) << 32;
    }
    for (int i = 0; i < VECTOR_COUNT; i++)
        for (int lane = 0; lane < VECTOR_LANES; lane++)
            context->vectors[i][lane] = kinds->vector_keys >> i & 1
                                            ? key_for(player, entry->vector[i][lane])
                                            : entry->bits.vector[i][lane];
    context->tested[0] = context->tested[1] = KEY_OF_NODE;
    context->unknown_key = player->keying ? KEY_OF_NODE : FIRST_MARKER;
}

// The trace has made every literal that a pass will ask for, so the passes change nothing.
static uint32_t literal_key(const Player *player, uint32_t bits) {
    Formula *formula = player->replay->recoder.formula;
    if (!player->keying || bits == 0)
        return formula_literal(formula, bits);
    const MapValue *tag = map_find(&formula->literals, bits);
    return tag ? key_for(player, (Tag)tag->number) : KEY_OF_NODE;
}

// NULL unless they are whole words that the window has.
static uint32_t *reach_words(const Player *player, uint64_t address, uint64_t size) {
    Footprint *footprint = &player->replay->footprint;
    uint64_t offset = (uint32_t)address;
    if (offset % 4 != 0 || size % 4 != 0 || size > UINT32_MAX - offset)
        return NULL;
    for (uint64_t at = offset; !player->keying && at < offset + size;
         at += PAGE_BYTES - at % PAGE_BYTES)
        if (!footprint_reach(footprint, (uint32_t)at))
            return NULL;
    return window_words(player->window, address);
}

static bool store_literals(const Player *player, const Exit *exit) {
    uint64_t *general = player->context->general;
    general[RCX] = player->context->saved_general;
    uint64_t address =
        (uint64_t)exit->rm.displacement +
        (exit->rm.base == NO_REGISTER ? 0 : general[exit->rm.base]) +
        (exit->rm.index == NO_REGISTER ? 0 : general[exit->rm.index] << exit->rm.shift);
    uint32_t *words = reach_words(player, address, exit->size);
    for (size_t i = 0; words && i < exit->size / 4; i++)
        words[i] = literal_key(player, player->context->outgoing[i]);
    return words;
}

static bool repeat_string(const Player *player, const Exit *exit) {
    uint64_t *general = player->context->general;
    uint64_t size = general[RCX] * exit->size;
    uint32_t *to = general[RCX] <= UINT32_MAX ? reach_words(player, general[RDI], size) : NULL;
    const uint32_t *from =
        to && exit->kind == EXIT_TO_COPY ? reach_words(player, general[RSI], size) : NULL;
    if (!to || (exit->kind == EXIT_TO_COPY && (!from || (to > from && to < from + size / 4))))
        return false;
    if (from) {
        memmove(to, from, size);
        general[RSI] += size;
    } else {
        uint32_t pattern[2];
        for (size_t i = 0; i < sizeof pattern; i += exit->size)
            memcpy((char *)pattern + i, &general[RAX], exit->size);
        uint32_t keys[] = {literal_key(player, pattern[0]), literal_key(player, pattern[1])};
        for (size_t i = 0; i < size / 4; i++)
            to[i] = keys[i % 2];
    }
    general[RDI] += size;
    general[RCX] = 0;
    return true;
}

// Runs up to an exit that is more than a part of an instruction. NULL after a fault, or if that
// part cannot be done.
static const Exit *play(const Player *player) {
    Context *context = player->context;
    for (;;) {
        context_run(context, player->replay->recoder.has_vex);
        if (context->exit == EXIT_BY_FAULT)
            return NULL;
        const Exit *exit = &player->replay->recoder.exits.items[context->exit];
        if (exit->kind != EXIT_TO_STORE && exit->kind != EXIT_TO_COPY && exit->kind != EXIT_TO_FILL)
            return exit;
        if (!(exit->kind == EXIT_TO_STORE ? store_literals : repeat_string)(player, exit))
            return NULL;
        context->resume =
            address_in_code(player, exit->resumes[player->keying ? PASS_CODE : TRACE_CODE]);
    }
}

static void open_at_fault(Replay *replay) {
    Recoder *recoder = &replay->recoder;
    uint64_t offset = recoder->context->fault_address - (uintptr_t)replay->footprint.windows[0];
    if (recoder->context->exit != EXIT_BY_FAULT)
        recoder_refuse(recoder, "it copies parts of words");
    if (offset > UINT32_MAX || !footprint_open(&replay->footprint, (uint32_t)offset))
        recoder_refuse(recoder, "it comes to memory that is not there yet");
    if (replay->footprint.plain_pages > MAX_PLAIN_PAGES && recoder->computes)
        recoder_refuse(recoder, "it is a large dense layer");
}

static uint64_t turns_so_far(const Context *context) {
    return (context->clocks[0] - FIRST_CLOCK) / (256 / TURNS_IN_TICK);
}

static void note_waypoint(const Replay *replay, uint64_t address, const Kinds *kinds,
                          Waypoint *point) {
    enum { CALLEE_SAVED = 0xf038 };
    const Recoder *recoder = &replay->recoder;
    const Context *context = recoder->context;
    *point = (Waypoint){.address = address,
                        .turns = turns_so_far(context),
                        .known = ~(kinds->general_keys | kinds->murky) &
                                 (recoder->calls_functions ? CALLEE_SAVED : UINT16_MAX)};
    TaggedRegisters *registers = &point->registers;
    registers->dynamic_flags = (uint32_t)kinds->flags;
    for (int i = 0; i < GENERAL_COUNT; i++) {
        registers->bits.general[i] = context->general[i];
        if (kinds->general_keys >> i & 1)
            memcpy(registers->general[i], &context->general[i], sizeof registers->general[i]);
        else if (kinds->murky >> i & 1)
            registers->general[i][0] = registers->general[i][1] = FIRST_MARKER;
        else if (context->general[i] == recoder->entry.bits.general[i] &&
                 !(recoder->entry_state.kinds.general_keys >> i & 1))
            memcpy(registers->general[i], recoder->entry.general[i], sizeof registers->general[i]);
    }
    for (int i = 0; i < VECTOR_COUNT; i++)
        if (kinds->vector_keys >> i & 1)
            memcpy(registers->vector[i], context->vectors[i], sizeof registers->vector[i]);
}

static const Version *enter_block(Replay *replay, Trace *trace) {
    Recoder *recoder = &replay->recoder;
    bool was_polynomial = !recoder->chooses;
    const Version *version = blocks_link(recoder, recoder->context->exit);
    if (was_polynomial && recoder->chooses && !version->kinds.return_address) {
        note_waypoint(replay, version->address, &version->kinds, &trace->first_choice);
        replay->first_choice = version->starts[PASS_CODE];
    }
    return version;
}

static const Exit *run_trace(Replay *replay, Trace *trace) {
    Recoder *recoder = &replay->recoder;
    Context *context = recoder->context;
    Player player = {replay, NULL, recoder->codes[TRACE_CODE].bytes, replay->footprint.windows[0],
                     context};
    blocks_begin(recoder);
    footprint_rewind(&replay->footprint);
    context->resume = (uintptr_t)player.code;
    tiles_begin(recoder, &replay->first_entry);
    load_registers(&player, recoder->tiles.items);
    context->clocks[0] = FIRST_CLOCK;
    context->clocks[1] = FIRST_CLOCK + ((uint64_t)MARKS_SUM << 8);
    for (;;) {
        const Exit *exit = play(&player);
        Error ignored = {0};
        if (!exit) {
            open_at_fault(replay);
        } else if (exit->kind == EXIT_TO_BLOCK) {
            context->resume =
                (uintptr_t)player.code + enter_block(replay, trace)->starts[TRACE_CODE];
        } else if (exit->kind == EXIT_TO_CALL) {
            context->resume =
                (uintptr_t)player.code + calls_make(recoder, exit)->starts[TRACE_CODE];
        } else if (exit->kind == EXIT_TO_WAIT) {
            if (turns_so_far(context) >= (uint64_t)MARKS_SUM * TURNS_IN_TICK ||
                !target_within_limits(replay->target, &ignored))
                recoder_refuse(recoder, "it does not come to an end");
            context->resume = (uintptr_t)player.code + exit->resumes[TRACE_CODE];
        } else if (exit->kind == EXIT_ASTRAY) {
            recoder_refuse(recoder, "a jump may depend on tensor data, or goes through a table");
        } else {
            const Version *next = tiles_next(recoder, exit, turns_so_far(context));
            if (!next)
                return exit;
            context->resume = (uintptr_t)player.code + next->starts[TRACE_CODE];
            load_registers(&player, list_last(&recoder->tiles));
        }
    }
}

// False if the trace is refused or must begin again.
static bool try_trace(Replay *replay, Trace *trace) {
    Recoder *recoder = &replay->recoder;
    jmp_buf stop;
    recoder->stop = &stop;
    if (setjmp(stop) != 0)
        return false;
    *trace = (Trace){0};
    const Exit *exit = run_trace(replay, trace);
    machine_end_aside(recoder->machine);
    recoder_require(recoder, footprint_settle(&replay->footprint));
    places_finish(recoder, &exit->state.kinds);
    tiles_finish(recoder);
    const Kinds *kinds = &exit->state.kinds;
    note_waypoint(replay, exit->address, kinds, &trace->exit);
    trace->footprint = &replay->footprint;
    trace->turns = trace->exit.turns;
    trace->tile_ends = recoder->tile_ends.items;
    // A leap would have to say to which tile.
    if (recoder->tiles.count > 1)
        trace->first_choice.address = 0;
    trace->computes = recoder->computes;
    trace->is_polynomial = !recoder->chooses;
    trace->leaves_murky = kinds->murky || (kinds->flags & recoder->entry.dynamic_flags);
    return true;
}

const char *replay_trace(Replay *replay, uint64_t highest_stack, Trace *trace) {
    Recoder *recoder = &replay->recoder;
    const TaggedRegisters *entry = &replay->first_entry;
    const Registers *bits = &entry->bits;
    machine_get_registers(recoder->machine, &replay->first_entry);
    recoder->highest_stack = highest_stack;
    recoder->nest = machine_nest_place(recoder->machine, bits->rip).nest;
    recoder->frame_registers = 0;
    for (int i = 0; i < GENERAL_COUNT; i++)
        if (bits->general[i] - (bits->general[RSP] - RED_ZONE) < STACK_BYTES &&
            !tag_is_dynamic(entry->general[i][0] | entry->general[i][1]))
            recoder->frame_registers |= 1 << i;
    if ((bits->flags & DIRECTION_FLAG) || !context_select_window(replay->footprint.windows[0]))
        return "it cannot be replayed on this system";
    context_catch_faults();
    recoder->refusal = NULL;
    recoder->may_start_later = false;
    bool is_traced = false;
    for (int tries = 0; !is_traced && !recoder->refusal && tries < MAX_TRIES; tries++)
        is_traced = try_trace(replay, trace);
    context_release_faults();
    machine_end_aside(recoder->machine);
    recoder->stop = NULL;
    trace->tile_count = recoder->tiles.count;
    trace->refused_at = is_traced ? 0 : recoder->decoded.address;
    trace->may_start_later = recoder->may_start_later;
    return is_traced          ? NULL
           : recoder->refusal ? recoder->refusal
                              : "its integers and floats cannot be told apart";
}

const Map *replay_scalars(const Replay *replay) {
    return &replay->recoder.scalars;
}

typedef struct {
    Replay *replay;
    const Words *words;
    Pass *passes;
    const uint8_t *stop; // an instruction that faults on purpose, or NULL
    _Atomic bool has_failed;
} PassJob;

static bool play_tiles(const Player *player) {
    const Recoder *recoder = &player->replay->recoder;
    Context *context = player->context;
    for (size_t t = 0, word = 0, call = 0; t < recoder->tiles.count; t++) {
        const Tile *tile = &recoder->tiles.items[t];
        for (; word < tile->words_end; word++) {
            const TileWord *written = &recoder->tile_words.items[word];
            *window_words(player->window, written->address) = key_for(player, written->tag);
            tiles_put_value(recoder, written, context);
        }
        load_registers(player, tile);
        context->resume = address_in_code(player, tile->start);
        const Exit *exit = play(player);
        for (; exit && exit->kind == EXIT_TO_CALL && call < recoder->calls.count; call++) {
            calls_repeat(&recoder->calls.items[call], context);
            context->resume = address_in_code(player, recoder->calls.items[call].resume);
            exit = play(player);
        }
        if (!exit || exit->kind != EXIT_FROM_NEST)
            return false;
    }
    return true;
}

static void run_pass(void *argument, size_t index, int worker) {
    PassJob *job = argument;
    Replay *replay = job->replay;
    const Recoder *recoder = &replay->recoder;
    const Keying *keying = &job->passes[index].keying;
    Context *context = replay->contexts[worker];
    Player player = {replay, keying,
                     keying->hashing ? replay->hash_codes[keying->hashing->gives_sizes]
                                     : recoder->codes[PASS_CODE].bytes,
                     replay->footprint.windows[worker], context};
    footprint_fill(&replay->footprint, keying, player.window);
    memcpy(context->values, recoder->initial_values, recoder->value_pages.count * VALUE_PAGE_BYTES);
    for (size_t i = 0; i < recoder->literals.count; i++)
        context->literal_keys[i] = key_for(&player, recoder->literals.items[i]);
    if (keying->hashing)
        hash_code_set_constants(recoder->formula, keying->hashing, context);
    if (!context_select_window(player.window) ||
        (!play_tiles(&player) &&
         (context->exit != EXIT_BY_FAULT || context->resume != (uintptr_t)job->stop))) {
        job->has_failed = true;
        return;
    }
    job->passes[index].window = player.window;
    uint32_t *keys = job->passes[index].keys;
    for (size_t i = 0; i < job->words->ranges.count; i++) {
        MemoryRange range = job->words->ranges.items[i];
        memcpy(keys, window_words(player.window, range.address), range.size);
        keys += range.size / 4;
    }
}

static bool run_passes(PassJob *job, size_t count) {
    context_catch_faults();
    parallel_run(job->replay->jobs, count, run_pass, job);
    context_release_faults();
    return !job->has_failed;
}

bool replay_passes(Replay *replay, const Words *words, Pass *passes, size_t count) {
    bool is_written[COUNT_OF(replay->hash_codes)] = {false};
    for (size_t i = 0; i < count; i++) {
        const Hashing *hashing = passes[i].keying.hashing;
        if (!hashing || is_written[hashing->gives_sizes])
            continue;
        if (!hash_code_write(&replay->recoder, hashing, replay->hash_codes[hashing->gives_sizes]))
            return false;
        is_written[hashing->gives_sizes] = true;
    }
    return run_passes(&(PassJob){replay, words, passes, NULL, false}, count);
}

bool replay_to_first_choice(Replay *replay, const Words *words, Pass *pass) {
    static const uint8_t UD2[] = {0x0f, 0x0b};
    const Hashing *hashing = pass->keying.hashing;
    uint8_t *code = replay->hash_codes[hashing->gives_sizes];
    if (!hash_code_write(&replay->recoder, hashing, code))
        return false;
    uint8_t *stop = code + hash_code_place(&replay->recoder, hashing, replay->first_choice);
    memcpy(stop, UD2, sizeof UD2);
    return run_passes(&(PassJob){replay, words, pass, stop, false}, 1);
}
