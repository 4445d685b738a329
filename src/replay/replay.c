// The trace of a nest, and the passes that repeat it with other keys.
#include "replay/hashing.h"
#include "replay/tracer.h"
#include "shadow/aside.h"
#include "support/parallel.h"

// A try begins again for each constant that turns out to be an integer. Unrolled code may have some
// hundred, as the indices of its shuffles.
enum { MAX_TRIES = MAX_REUSED_WORDS + 512 };
// A nest that reads more constants than this is a dense layer, which the interpreter does in less
// room.
enum { MAX_CONSTANT_PAGES = 16384 };

#define FIRST_CLOCK ((uint64_t)FIRST_MARKER << 8)
_Static_assert(TURN_STEP *TURNS_IN_TICK == 1 << 8, "a marker lacks the lowest byte of its clock");

// One run of the code.
typedef struct {
    Replay *replay;
    const Keying *keying; // this and the next are NULL for the trace
    const PlannedCode *code;
    uint8_t *window;
    Context *context;
} Player;

Replay *replay_new(Machine *machine, TargetThread *thread, int jobs) {
    Replay *replay = context_is_supported() ? calloc(1, sizeof *replay) : NULL;
    if (!replay)
        return NULL;
    replay->machine = replay->footprint.machine = replay->translator.machine = machine;
    replay->formula = replay->translator.formula = machine_formula(machine);
    replay->target = target_owning(thread);
    replay->jobs = (int)min_of(max_of(jobs, 1), MAX_WINDOWS);
    replay->footprint.thread = thread;
    bool ok = runnable_open(&replay->translator.code);
    for (int i = 0; i < PLANNED_CODES; i++)
        ok = ok && runnable_open(&replay->codes[i].runnable);
    for (int i = 0; i < replay->jobs; i++)
        ok = ok && (replay->contexts[i] = context_new()) &&
             footprint_add_window(&replay->footprint, i);
    replay->translator.context = replay->contexts[0];
    if (ok)
        return replay;
    replay_free(replay);
    return NULL;
}

void replay_forget(Replay *replay) {
    footprint_clear(&replay->footprint);
}

void replay_free(Replay *replay) {
    if (!replay)
        return;
    translator_free(&replay->translator);
    footprint_free(&replay->footprint);
    for (int i = 0; i < MAX_WINDOWS; i++)
        context_free(replay->contexts[i]);
    for (int i = 0; i < PLANNED_CODES; i++) {
        runnable_close(&replay->codes[i].runnable);
        list_free(&replay->codes[i].site_ends);
    }
    list_free(&replay->calls);
    list_free(&replay->tiles);
    list_free(&replay->tile_words);
    list_free(&replay->tile_ends);
    map_free(&replay->walked);
    free(replay);
}

static uint64_t address_in_code(const Player *player, size_t place) {
    const Translator *translator = &player->replay->translator;
    return player->code ? (uintptr_t)player->code->runnable.memory.code +
                              plans_place(translator, player->code, place)
                        : (uintptr_t)translator->code.memory.code + place;
}

static uint32_t key_for(const Player *player, Tag tag) {
    return player->keying && tag ? key_of(player->keying, player->replay->formula, tag) : tag;
}

// Returns the place where the tile starts.
static size_t load_registers(const Player *player, const Tile *tile) {
    const TaggedRegisters *entry = &tile->entry;
    Context *context = player->context;
    context_set_registers(context, &entry->bits);
    for (int i = 0; i < GENERAL_COUNT; i++)
        if (tile->holdings.general_keys >> i & 1)
            context->general[i] = key_for(player, entry->general[i][0]) |
                                  (uint64_t)key_for(player, entry->general[i][1]) << 32;
    for (int row = 0; row < LANE_REGISTERS; row++)
        for (int lane = 0; (tile->holdings.vector_keys >> row & 1) && lane < REGISTER_LANES; lane++)
            context->vectors[row][lane] = key_for(player, entry->vector[row][lane]);
    context->tested[0] = context->tested[1] = KEY_OF_NODE;
    context->unknown_key = player->keying ? KEY_OF_NODE : FIRST_MARKER;
    return tile->start;
}

// The trace has made every literal that a pass will ask for, so the passes change nothing.
static uint32_t literal_key(const Player *player, uint32_t bits) {
    Formula *formula = player->replay->formula;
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

static bool write_words(const Player *player, const Exit *exit) {
    BlockWrite write = finish_write(player->context, exit->op, exit->window, exit->size);
    uint32_t *to = reach_words(player, write.to, write.size);
    size_t count = write.size / 4;
    if (to && exit->op == EFFECT_COPY_BLOCK) {
        const uint32_t *from = reach_words(player, write.from, write.size);
        // The program's copy goes upwards word by word, and so would repeat an overlap.
        return from && (to <= from || to >= from + count) && memmove(to, from, write.size);
    }
    for (size_t i = 0; to && i < count; i++)
        to[i] = i < write.period ? literal_key(player, player->context->outgoing[i])
                                 : to[i - write.period];
    return to;
}

// Runs from a place, or with SIZE_MAX from a fault, up to an exit other than EXIT_TO_WRITE. NULL
// after a fault, or if such a write cannot be done.
static const Exit *play(const Player *player, size_t place) {
    const Translator *translator = &player->replay->translator;
    Context *context = player->context;
    for (;;) {
        if (place != SIZE_MAX)
            context->resume = address_in_code(player, place);
        context_run(context, translator->used.vector_bytes);
        if (context->exit == EXIT_BY_FAULT)
            return NULL;
        const Exit *exit = &translator->exits.items[context->exit];
        if (exit->kind != EXIT_TO_WRITE)
            return exit;
        if (!write_words(player, exit))
            return NULL;
        place = exit->resume;
    }
}

static void open_at_fault(Replay *replay) {
    Translator *translator = &replay->translator;
    uint64_t offset = translator->context->fault_address - (uintptr_t)replay->footprint.windows[0];
    if (translator->context->exit != EXIT_BY_FAULT)
        translator_refuse(translator, "it copies parts of words");
    if (offset > UINT32_MAX || !footprint_open(&replay->footprint, (uint32_t)offset))
        translator_refuse(translator, "it comes to memory that is not there yet");
    if (replay->footprint.constant_pages > MAX_CONSTANT_PAGES && translator->used.arithmetic)
        translator_refuse(translator, "it is a large dense layer");
}

static uint64_t turns_so_far(const Replay *replay) {
    return (replay->translator.context->counters[OTHER_CLOCK] - FIRST_CLOCK) / TURN_STEP;
}

static void note_waypoint(const Replay *replay, const Exit *exit, Waypoint *point) {
    const Holdings *holdings = &exit->state.holdings;
    const Context *context = replay->translator.context;
    const Tile *tile = list_last(&replay->tiles);
    *point = (Waypoint){.address = exit->address,
                        .turns = turns_so_far(replay),
                        .known = ~(holdings->general_keys | holdings->unreadable |
                                   replay->translator.used.clobbered)};
    TaggedRegisters *registers = &point->registers;
    registers->dynamic_flags = holdings->flag_keys;
    for (int i = 0; i < GENERAL_COUNT; i++) {
        registers->bits.general[i] = context->general[i];
        if (holdings->general_keys >> i & 1)
            memcpy(registers->general[i], &context->general[i], sizeof registers->general[i]);
        else if (holdings->unreadable >> i & 1)
            registers->general[i][0] = registers->general[i][1] = FIRST_MARKER;
        else if (context->general[i] == tile->entry.bits.general[i] &&
                 !(tile->holdings.general_keys >> i & 1))
            memcpy(registers->general[i], tile->entry.general[i], sizeof registers->general[i]);
    }
    for (int row = 0; row < LANE_REGISTERS; row++)
        if (holdings->vector_keys >> row & 1)
            memcpy(registers->vector[row], context->vectors[row], sizeof registers->vector[row]);
}

static size_t enter_block(Replay *replay, Trace *trace) {
    Translator *translator = &replay->translator;
    bool was_polynomial = !translator->used.nonlinear_arithmetic;
    size_t start = blocks_link(translator, translator->context->exit);
    const Exit *exit = &translator->exits.items[translator->context->exit];
    if (was_polynomial && translator->used.nonlinear_arithmetic &&
        !exit->state.holdings.return_address) {
        note_waypoint(replay, exit, &trace->first_nonlinear);
        replay->first_nonlinear = start;
    }
    return start;
}

static size_t go_on_waiting(Replay *replay, const Exit *exit) {
    if (turns_so_far(replay) >= (uint64_t)MARKS_SUM * TURNS_IN_TICK ||
        !target_within_limits(replay->target, &(Error){0}))
        translator_refuse(&replay->translator, "it does not come to an end");
    return exit->jump;
}

static const Exit *run_trace(Replay *replay, Trace *trace) {
    Translator *translator = &replay->translator;
    Player player = {replay, .window = replay->footprint.windows[0], translator->context};
    translator_begin_try(translator);
    machine_end_aside(replay->machine);
    footprint_rewind(&replay->footprint);
    replay->calls.count = 0;
    player.context->counters[OTHER_CLOCK] = FIRST_CLOCK;
    player.context->counters[SUM_CLOCK] = FIRST_CLOCK + ((uint64_t)MARKS_SUM << 8);
    // The first block may begin with an indirect call, whose target the translator looks up.
    context_set_registers(player.context, &replay->first_entry.bits);
    tiles_begin(replay);
    for (size_t place = load_registers(&player, replay->tiles.items);;) {
        const Exit *exit = play(&player, place);
        if (!exit) {
            open_at_fault(replay);
            place = SIZE_MAX;
        } else if (exit->kind == EXIT_TO_BLOCK) {
            place = enter_block(replay, trace);
        } else if (exit->kind == EXIT_TO_CALL) {
            place = calls_make(replay, exit);
        } else if (exit->kind == EXIT_TO_WAIT) {
            place = go_on_waiting(replay, exit);
        } else if (exit->kind == EXIT_OTHER_TARGET) {
            translator_refuse(translator, STEERS_JUMP);
        } else if (tiles_next(replay, exit, turns_so_far(replay))) {
            place = load_registers(&player, list_last(&replay->tiles));
        } else {
            return exit;
        }
    }
}

// Clears the tags of the fixed words that hold values. The window has those words too, and so shows
// whether the nest has written one through a pointer.
static void settle_footprint(Replay *replay, const Holdings *holdings) {
    Translator *translator = &replay->translator;
    Footprint *footprint = &replay->footprint;
    FOR_EACH (const uint64_t *, page, &translator->value_pages)
        translator_require(translator, footprint_reach(footprint, (uint32_t)*page));
    translator_require(translator, footprint_take_changes(footprint));
    FOR_EACH (const FixedWord *, word, &translator->words) {
        FootprintPage *page = footprint_page(footprint, word->address);
        bool is_value = words_held(translator, word, holdings) == HOLDS_VALUE;
        if (!page || (!word->loads_value && !is_value))
            continue;
        Tag after = *tag_in_trace(replay, word->address);
        if (word->loads_value && !word->stores_key &&
            after != tiles_tag_before(replay, word->address) &&
            (!word->stores_both || tag_is_dynamic(after)))
            translator_refuse(translator, "a pointer reaches one of its integers");
        translator_require(translator, !is_value || footprint_will_change(page));
        if (is_value)
            page->after[word->address % PAGE_BYTES / 4] = TAG_UNNAMED;
    }
}

// False if the trace is refused or must begin again.
static bool try_trace(Replay *replay, Trace *trace) {
    Translator *translator = &replay->translator;
    if (setjmp(translator->stop) != 0)
        return false;
    *trace = (Trace){0};
    const Exit *exit = run_trace(replay, trace);
    const Holdings *holdings = &exit->state.holdings;
    machine_end_aside(replay->machine);
    settle_footprint(replay, holdings);
    tiles_finish(replay);
    note_waypoint(replay, exit, &trace->exit);
    trace->footprint = &replay->footprint;
    trace->tile_ends = replay->tile_ends.items;
    // Skipping ahead would have to say to which tile.
    if (replay->tiles.count > 1)
        trace->first_nonlinear.address = 0;
    trace->computes = translator->used.arithmetic;
    trace->is_polynomial = !translator->used.nonlinear_arithmetic;
    trace->leaves_partial_keys =
        holdings->unreadable ||
        (holdings->flag_keys & list_last(&replay->tiles)->entry.dynamic_flags);
    return true;
}

const char *replay_trace(Replay *replay, uint64_t highest_stack, Trace *trace) {
    Translator *translator = &replay->translator;
    const TaggedRegisters *entry = &replay->first_entry;
    machine_get_registers(replay->machine, &replay->first_entry);
    replay->highest_stack = highest_stack;
    translator_begin_nest(translator, &entry->bits);
    replay->may_start_later = replay->has_maximum_code = false;
    if (entry->is_incomplete)
        return "a mask of bytes depends on tensor data";
    if ((entry->bits.flags & FLAG_DIRECTION) ||
        !context_select_window(replay->footprint.windows[0]))
        return "it cannot be replayed on this system";
    context_catch_faults();
    bool is_traced = false;
    for (int tries = 0; !is_traced && !translator->refusal && tries < MAX_TRIES; tries++)
        is_traced = try_trace(replay, trace);
    context_release_faults();
    machine_end_aside(replay->machine);
    trace->tile_count = replay->tiles.count;
    trace->refused_at = is_traced ? 0 : translator->effect.address;
    trace->may_start_later = replay->may_start_later;
    return is_traced             ? NULL
           : translator->refusal ? translator->refusal
                                 : "its integers and floats cannot be told apart";
}

const Map *replay_scalars(const Replay *replay) {
    return &replay->translator.scalars;
}

typedef struct {
    Replay *replay;
    const Words *words;
    Pass *passes;
    size_t trap; // the place where the code faults on purpose, or SIZE_MAX
    _Atomic bool has_failed;
} PassJob;

static bool play_tiles(const Player *player) {
    const Replay *replay = player->replay;
    for (size_t t = 0, word = 0, call = 0; t < replay->tiles.count; t++) {
        const Tile *tile = &replay->tiles.items[t];
        for (; word < tile->words_end; word++) {
            const TileWord *written = &replay->tile_words.items[word];
            *window_words(player->window, written->address) = key_for(player, written->tag);
            tiles_put_value(replay, written, player->context);
        }
        const Exit *exit = play(player, load_registers(player, tile));
        for (; exit && exit->kind == EXIT_TO_CALL && call < replay->calls.count; call++) {
            calls_repeat(&replay->calls.items[call], player->context);
            exit = play(player, replay->calls.items[call].resume);
        }
        if (!exit || exit->kind != EXIT_FROM_NEST)
            return false;
    }
    return true;
}

static int code_for(const Keying *keying) {
    return !keying->hashing ? MAXIMUM_CODE : keying->hashing->gives_sizes ? SIZE_CODE : HASH_CODE;
}

static void run_pass(void *argument, size_t index, int worker) {
    PassJob *job = argument;
    Replay *replay = job->replay;
    const Keying *keying = &job->passes[index].keying;
    Context *context = replay->contexts[worker];
    Player player = {replay, keying, &replay->codes[code_for(keying)],
                     replay->footprint.windows[worker], context};
    footprint_fill(&replay->footprint, keying, player.window);
    memcpy(context->values, replay->translator.initial_values,
           replay->translator.value_pages.count * VALUE_PAGE_BYTES);
    for (size_t i = 0; i < replay->translator.literals.count; i++)
        context->literal_keys[i] = key_for(&player, replay->translator.literals.items[i]);
    if (keying->hashing)
        plans_set_constants(replay->formula, keying->hashing, context);
    if (!context_select_window(player.window) ||
        (!play_tiles(&player) && (context->exit != EXIT_BY_FAULT || job->trap == SIZE_MAX ||
                                  context->resume != address_in_code(&player, job->trap)))) {
        job->has_failed = true;
        return;
    }
    job->passes[index].window = player.window;
    uint32_t *keys = job->passes[index].keys;
    FOR_EACH (const MemoryRange *, range, &job->words->ranges) {
        memcpy(keys, window_words(player.window, range->address), range->size);
        keys += range->size / 4;
    }
}

static bool run_passes(Replay *replay, const Words *words, Pass *passes, size_t count,
                       size_t trap) {
    bool is_written[PLANNED_CODES] = {[MAXIMUM_CODE] = replay->has_maximum_code};
    for (size_t i = 0; i < count; i++) {
        int code = code_for(&passes[i].keying);
        if (!is_written[code] &&
            !plans_write(&replay->translator, passes[i].keying.hashing, trap, &replay->codes[code]))
            return false;
        is_written[code] = true;
    }
    replay->has_maximum_code = is_written[MAXIMUM_CODE];
    PassJob job = {replay, words, passes, trap, false};
    context_catch_faults();
    parallel_run(replay->jobs, count, run_pass, &job);
    context_release_faults();
    return !job.has_failed;
}

bool replay_passes(Replay *replay, const Words *words, Pass *passes, size_t count) {
    return run_passes(replay, words, passes, count, SIZE_MAX);
}

bool replay_to_first_nonlinear(Replay *replay, const Words *words, Pass *pass) {
    return run_passes(replay, words, pass, 1, replay->first_nonlinear);
}
