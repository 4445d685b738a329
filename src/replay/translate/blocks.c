// The blocks of a translated nest, and the ways between them.
#include "replay/translate/translator.h"

enum { MAX_VERSIONS = 20000, MAX_EXITS = CODE_BYTES / 2 / EXIT_BYTES };

bool runnable_open(RunnableCode *code) {
    return (code->draft.bytes = malloc(CODE_BYTES)) &&
           code_memory_open(&code->memory, 0, CODE_BYTES);
}

void runnable_close(RunnableCode *code) {
    free(code->draft.bytes);
    code_memory_close(&code->memory);
}

static size_t place_of_exit(size_t number) {
    return CODE_BYTES / 2 + number * EXIT_BYTES;
}

bool runnable_publish(RunnableCode *code, size_t begin, size_t end, size_t exit_count) {
    uint8_t *bytes = code->draft.bytes;
    // An exit's code depends only on its number, so it serves for all later nests too.
    size_t first = place_of_exit(code->exit_count);
    for (; code->exit_count < exit_count; code->exit_count++)
        emit_exit(&(Code){bytes, .length = place_of_exit(code->exit_count)},
                  (uint32_t)code->exit_count);
    size_t size = place_of_exit(code->exit_count) - first;
    return code_memory_write(&code->memory, begin, bytes + begin, end - begin) &&
           (size == 0 || code_memory_write(&code->memory, first, bytes + first, size));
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

void translator_begin_nest(Translator *translator, const Registers *entry) {
    enum { STACK_BYTES = 8 << 20, RED_ZONE = 128 };
    map_free(&translator->integers);
    map_free(&translator->reused_words);
    memcpy(translator->frame, entry->general, sizeof translator->frame);
    translator->nest = machine_nest_place(translator->machine, entry->rip).nest;
    translator->refusal = NULL;
    translator->frame_registers = 0;
    translator->live_vector_bytes = sizeof entry->vector[0];
    for (int i = 0; i < GENERAL_COUNT; i++)
        if (entry->general[i] - (entry->general[STACK_POINTER] - RED_ZONE) < STACK_BYTES)
            translator->frame_registers |= 1U << i;
}

void translator_begin_try(Translator *translator) {
    translator->code.draft = (Code){.bytes = translator->code.draft.bytes};
    translator->exits.count = translator->versions.count = translator->sites.count = 0;
    translator->words.count = translator->value_pages.count = translator->literals.count = 0;
    map_free(&translator->versions_by_address);
    map_free(&translator->words_by_address);
    map_free(&translator->scalars);
    memset(&translator->used, 0, sizeof translator->used);
    translator->used.vector_bytes = 16;
    translator->state = (BlockState){0};
}

void translator_free(Translator *translator) {
    translator_begin_try(translator);
    runnable_close(&translator->code);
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

Exit *blocks_add_exit(Translator *translator, ExitKind kind, size_t jump) {
    size_t number = translator->exits.count;
    if (number == MAX_EXITS)
        translator_refuse(translator, TOO_LARGE);
    Exit exit = {kind, .state = translator->state, translator->effect.op, .jump = jump,
                 .resume = translator->code.draft.length};
    translator_require(translator, list_push(&translator->exits, exit));
    aim_jump(&translator->code.draft, jump, place_of_exit(number));
    return list_last(&translator->exits);
}

Exit *blocks_leave_if(Translator *translator, int condition, ExitKind kind) {
    size_t begin = translator->code.draft.length;
    Exit *exit = blocks_add_exit(translator, kind, emit_jump(&translator->code.draft, condition));
    exit->size = exit->jump - begin;
    return exit;
}

NestPlace blocks_place(const Translator *translator, uint64_t address) {
    return translator->state.holdings.return_address
               ? (NestPlace){.nest = translator->nest}
               : machine_nest_place(translator->machine, address);
}

void blocks_jump_if(Translator *translator, int condition, uint64_t address) {
    ExitKind kind =
        blocks_place(translator, address).nest == translator->nest ? EXIT_TO_BLOCK : EXIT_FROM_NEST;
    blocks_leave_if(translator, condition, kind)->address = address;
}

void blocks_add_arithmetic(Translator *translator, Arithmetic arithmetic, Location target, int mask,
                           bool zeroes) {
    if ((arithmetic.number = translator->sites.count) >= MAX_SITES)
        translator_refuse(translator, TOO_LARGE);
    emit_marker(&translator->code.draft, &arithmetic, target, mask, zeroes);
    translator_require(translator, list_push(&translator->sites, arithmetic));
    translator->used.vectors |= 1U << arithmetic.result;
    translator->used.arithmetic = true;
    translator->used.nonlinear_arithmetic |=
        arithmetic.kind != ADDS && arithmetic.kind != MULTIPLIES;
}

void blocks_count_turn(Translator *translator, int first_counter, int last_counter) {
    Arithmetic site = {.begin = translator->code.draft.length};
    size_t jump = emit_count(&translator->code.draft, first_counter, last_counter);
    site.end = blocks_add_exit(translator, EXIT_TO_WAIT, jump)->resume;
    translator_require(translator, list_push(&translator->sites, site));
}

static void translate_block(Translator *translator, uint64_t start) {
    if (blocks_place(translator, start).starts_turn)
        blocks_count_turn(translator, OTHER_CLOCK, SUM_CLOCK);
    for (uint64_t at = start; at != 0; at = translate_instruction(translator, at, at == start)) {
        if (translator->code.draft.length > CODE_BYTES / 2 - CODE_ROOM)
            translator_refuse(translator, TOO_LARGE);
        if (at != start && blocks_place(translator, at).starts_block) {
            blocks_jump_if(translator, ALWAYS, at);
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

size_t blocks_enter(Translator *translator, uint64_t address, const BlockState *state) {
    const BlockVersion *known = find_version(translator, address, &state->holdings);
    if (known)
        return known->start;
    if (translator->versions.count == MAX_VERSIONS)
        translator_refuse(translator, TOO_LARGE);
    MapValue *latest = map_insert(&translator->versions_by_address, address);
    translator_require(translator, latest);
    BlockVersion version = {state->holdings, translator->code.draft.length, latest->number};
    translator_require(translator, list_push(&translator->versions, version));
    latest->number = translator->versions.count;
    translator->state = *state;
    translate_block(translator, address);
    if (translator->code.draft.has_failed)
        translator_refuse(translator, CANNOT_ENCODE);
    translator->state = (BlockState){0};
    translator_require(translator,
                       runnable_publish(&translator->code, version.start,
                                        translator->code.draft.length, translator->exits.count));
    return version.start;
}

size_t blocks_link(Translator *translator, size_t number) {
    Exit exit = translator->exits.items[number];
    // A new block takes the place of a jump to it that was the last thing translated.
    bool falls_through = exit.jump == translator->code.draft.length &&
                         !find_version(translator, exit.address, &exit.state.holdings);
    if (falls_through) {
        translator->code.draft.length -= exit.size;
        translator->exits.items[number].jump = 0;
    }
    size_t start = blocks_enter(translator, exit.address, &exit.state);
    if (!falls_through) {
        aim_jump(&translator->code.draft, exit.jump, start);
        translator_require(
            translator, runnable_publish(&translator->code, exit.jump - exit.size, exit.jump, 0));
    }
    return start;
}
