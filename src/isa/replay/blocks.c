// The blocks of a translated nest, the ways between them, and the copies that follow plans.
#include <string.h>

#include "isa/replay/translate.h"

enum { CODE_BYTES = 16 << 20, MAX_VERSIONS = 20000, MAX_EXITS = CODE_BYTES / 2 / EXIT_BYTES };
enum { CODE_ROOM = 8192 }; // more than one instruction or plan ever turns into

static const char TOO_LARGE[] = "its code is too large";

bool replay_code_open(ReplayCode *code) {
    return (code->draft = malloc(CODE_BYTES)) && code_memory_open(&code->memory, 0, CODE_BYTES);
}

void replay_code_close(ReplayCode *code) {
    free(code->draft);
    code_memory_close(&code->memory);
}

static size_t place_of_exit(size_t number) {
    return CODE_BYTES / 2 + number * EXIT_BYTES;
}

static bool publish(ReplayCode *code, size_t begin, size_t end) {
    return begin == end ||
           code_memory_write(&code->memory, begin, code->draft + begin, end - begin);
}

// An exit's code depends only on its number, so it serves for all later nests too.
static bool publish_exits(ReplayCode *code, size_t count) {
    size_t first = code->exit_count;
    for (; code->exit_count < count; code->exit_count++)
        emit_exit(&(ReplayCode){code->draft, .length = place_of_exit(code->exit_count)},
                  (uint32_t)code->exit_count);
    return publish(code, place_of_exit(first), place_of_exit(code->exit_count));
}

_Noreturn void translator_refuse(Translator *translator, const char *reason) {
    // A function that cannot be translated may have nothing to do with the nest's floats.
    uint64_t call = translator->state.holdings.return_address;
    if (reason && call && !map_find(&translator->interpreted_calls, call) &&
        map_insert(&translator->interpreted_calls, call))
        reason = NULL;
    translator->refusal = reason;
    longjmp(translator->stop, 1);
}

bool translator_begin_nest(Translator *translator, const Registers *entry) {
    enum { STACK_BYTES = 8 << 20, RED_ZONE = 128 };
    map_free(&translator->integers);
    map_free(&translator->reused_words);
    memcpy(translator->frame, entry->general, sizeof translator->frame);
    translator->refusal = NULL;
    translator->frame_registers = 0;
    translator->live_vector_bytes = sizeof entry->vector[0];
    for (int i = 0; i < GENERAL_COUNT; i++)
        if (entry->general[i] - (entry->general[STACK_POINTER] - RED_ZONE) < STACK_BYTES)
            translator->frame_registers |= 1U << i;
    return !(entry->flags & FLAG_DIRECTION);
}

void translator_begin_try(Translator *translator) {
    translator->code.length = 0;
    translator->code.has_failed = false;
    translator->exits.count = translator->versions.count = translator->sites.count = 0;
    translator->words.count = translator->value_pages.count = translator->literals.count = 0;
    map_free(&translator->versions_by_address);
    map_free(&translator->words_by_address);
    memset(&translator->used, 0, sizeof translator->used);
    translator->used.vector_bytes = 16;
    translator->state = (BlockState){0};
}

void translator_free(Translator *translator) {
    translator_begin_try(translator);
    replay_code_close(&translator->code);
    map_free(&translator->integers);
    map_free(&translator->reused_words);
    map_free(&translator->interpreted_calls);
    list_free(&translator->exits);
    list_free(&translator->versions);
    list_free(&translator->sites);
    list_free(&translator->words);
    list_free(&translator->value_pages);
    list_free(&translator->literals);
}

void code_append(ReplayCode *code, const void *bytes, size_t size) {
    memcpy(code->draft + code->length, bytes, size);
    code->length += size;
}

Exit *blocks_add_exit(Translator *translator, ExitKind kind, size_t jump) {
    size_t number = translator->exits.count;
    if (number == MAX_EXITS)
        translator_refuse(translator, TOO_LARGE);
    Exit exit = {kind, .state = translator->state, .jump = jump, .resume = translator->code.length};
    translator_require(translator, list_push(&translator->exits, exit));
    aim_jump(&translator->code, jump, place_of_exit(number));
    return list_last(&translator->exits);
}

Exit *blocks_leave_if(Translator *translator, int condition, ExitKind kind) {
    size_t begin = translator->code.length;
    Exit *exit = blocks_add_exit(translator, kind, emit_jump(&translator->code, condition));
    exit->size = exit->jump - begin;
    return exit;
}

unsigned blocks_role(const Translator *translator, uint64_t address) {
    return translator->state.holdings.return_address
               ? CODE_IN_NEST
               : translator->program.role_of_code(translator->program.owner, address);
}

void blocks_jump_if(Translator *translator, int condition, uint64_t address) {
    bool stays = blocks_role(translator, address) & CODE_IN_NEST;
    blocks_leave_if(translator, condition, stays ? EXIT_TO_BLOCK : EXIT_FROM_NEST)->address =
        address;
}

void blocks_add_site(Translator *translator, const Arithmetic *arithmetic, size_t begin) {
    ArithmeticSite site = {*arithmetic, begin, translator->code.length};
    if (translator->sites.count == MAX_SITES - 1)
        translator_refuse(translator, TOO_LARGE);
    translator_require(translator, list_push(&translator->sites, site));
    translator->used.arithmetic |= arithmetic->source_count > 0;
    translator->used.nonlinear_arithmetic |= arithmetic->kind > MULTIPLIES;
}

static void count_turn(Translator *translator, int first, int last) {
    size_t begin = translator->code.length;
    emit_count(translator, first, last);
    blocks_add_site(translator, &(Arithmetic){0}, begin);
}

void blocks_count_callee_turn(Translator *translator, uint64_t target) {
    if (translator->state.holdings.return_address && target <= translator->effect.address)
        count_turn(translator, CALLEE_TURNS, CALLEE_TURNS);
}

static void translate_block(Translator *translator, uint64_t start) {
    if (blocks_role(translator, start) & CODE_STARTS_TURN)
        count_turn(translator, OTHER_CLOCK, SUM_CLOCK);
    for (uint64_t at = start; at != 0; at = translate_instruction(translator, at, at == start)) {
        if (translator->code.length > CODE_BYTES / 2 - CODE_ROOM)
            translator_refuse(translator, TOO_LARGE);
        if (at != start && (blocks_role(translator, at) & CODE_STARTS_BLOCK)) {
            blocks_jump_if(translator, NO_NUMBER, at);
            return;
        }
    }
}

static const BlockVersion *find_version(const Translator *translator, uint64_t address,
                                        const Holdings *holdings) {
    const MapValue *latest = map_find(&translator->versions_by_address, address);
    for (size_t number = latest ? latest->number : 0; number != 0;) {
        const BlockVersion *version = &translator->versions.items[number - 1];
        if (memcmp(&version->holdings, holdings, sizeof *holdings) == 0)
            return version;
        number = version->earlier;
    }
    return NULL;
}

size_t translator_enter(Translator *translator, uint64_t address, const BlockState *state) {
    const BlockVersion *known = find_version(translator, address, &state->holdings);
    if (known)
        return known->start;
    if (translator->versions.count == MAX_VERSIONS)
        translator_refuse(translator, TOO_LARGE);
    MapValue *latest = map_insert(&translator->versions_by_address, address);
    translator_require(translator, latest);
    BlockVersion version = {address, state->holdings, translator->code.length, latest->number};
    translator_require(translator, list_push(&translator->versions, version));
    latest->number = translator->versions.count;
    translator->state = *state;
    translate_block(translator, address);
    if (translator->code.has_failed)
        translator_refuse(translator, CANNOT_ENCODE);
    translator->state = (BlockState){0};
    translator_require(translator,
                       publish(&translator->code, version.start, translator->code.length) &&
                           publish_exits(&translator->code, translator->exits.count));
    return version.start;
}

size_t translator_link(Translator *translator, size_t number) {
    Exit exit = translator->exits.items[number];
    // A new block takes the place of a jump to it that was the last thing translated.
    bool falls_through = exit.jump == translator->code.length &&
                         !find_version(translator, exit.address, &exit.state.holdings);
    if (falls_through) {
        translator->code.length -= exit.size;
        translator->exits.items[number].jump = 0;
    }
    size_t start = translator_enter(translator, exit.address, &exit.state);
    if (!falls_through) {
        aim_jump(&translator->code, exit.jump, start);
        translator_require(translator,
                           publish(&translator->code, exit.jump - exit.size, exit.jump));
    }
    return start;
}

size_t planned_place(const Translator *translator, const PlannedCode *copy, size_t place) {
    const ArithmeticSite *sites = translator->sites.items;
    size_t before = 0;
    for (size_t high = place < CODE_BYTES / 2 ? translator->sites.count : 0; before < high;) {
        size_t middle = (before + high) / 2;
        if (sites[middle].end <= place)
            before = middle + 1;
        else
            high = middle;
    }
    return before ? copy->site_ends.items[before - 1] + (place - sites[before - 1].end) : place;
}

bool translator_follow_plans(const Translator *translator, Planner *planner, void *owner,
                             size_t trap, PlannedCode *copy) {
    const ReplayCode *trace = &translator->code;
    ReplayCode *code = &copy->code;
    code->has_failed = false;
    size_t copied = code->length = copy->site_ends.count = 0;
    for (size_t i = 0; i < translator->sites.count; i++) {
        const ArithmeticSite *site = &translator->sites.items[i];
        if (code->length + (trace->length - copied) + CODE_ROOM > CODE_BYTES / 2)
            return false;
        code_append(code, trace->draft + copied, site->begin - copied);
        if (site->arithmetic.source_count > 0)
            emit_plan(translator, code, i, planner(owner, i));
        copied = site->end;
        if (!list_push(&copy->site_ends, code->length))
            return false;
    }
    code_append(code, trace->draft + copied, trace->length - copied);
    for (size_t i = 0; i < translator->exits.count; i++) {
        const Exit *exit = &translator->exits.items[i];
        if (exit->jump && exit->kind != EXIT_TO_WAIT)
            aim_jump(code, planned_place(translator, copy, exit->jump),
                     planned_place(translator, copy, jump_target(trace, exit->jump)));
    }
    if (trap != SIZE_MAX)
        emit_trap(&(ReplayCode){code->draft, .length = planned_place(translator, copy, trap)});
    return !code->has_failed && publish(code, 0, code->length) &&
           publish_exits(code, translator->exits.count);
}
