#include "discover/scout.h"

#include <unistd.h>

#include "record/session.h"
#include "shadow/bypass.h"
#include "shadow/origins.h"
#include "support/bits.h"

enum {
    // Padding is zeros, so those say little unless the input is nothing else.
    WEIGHT_OF_NONZERO = 1024,
    // Each product votes for the sources of its two factors, until one of these two is reached.
    ENOUGH_VOTES = 2048 * WEIGHT_OF_NONZERO,
    MAX_PRODUCTS = 1 << 17,
    MAX_PRODUCTS_OF_WARM_UP = 1 << 23, // on zeros, after a file has been read
    IDLE_PAUSES = 4000,                // ticks or system calls with no arithmetic and no new memory
    MAX_PASSES = 3, // each sees through one more buffer that was only a stage on the way
};
enum { IMAGE = -1, UNWRITTEN = -2 };

// A moment at which a native run can be stopped.
typedef struct {
    uint32_t time;
    int depth;
    uint64_t address, hits;
} Moment;

typedef struct {
    int64_t sources[2]; // numbers of batches, IMAGE or UNWRITTEN
    uint64_t weight;
    uint64_t lowest_in_image;
} Vote;

typedef struct {
    Observation *observation;
    ScoutOptions options;
    Session session;
    Modules modules;
    Origins origins;
    Traffic traffic;
    uint32_t time;
    LIST(uint64_t) loops;             // by frame: a number for the loop that it is in
    LIST(Moment) moments;             // by time, less one
    uint32_t known_from, known_until; // when the known inputs were there and unused

    LIST(Vote) votes;
    Map vote_numbers;
    uint64_t total_weight, products;
    bool has_nonzero_vote;
    uint32_t layer_time;
    uint64_t footprint, idle_pauses;
} Scout;

static int64_t source_number(const Source *source) {
    return source->kind == SOURCE_BATCH   ? (int64_t)source->batch
           : source->kind == SOURCE_IMAGE ? IMAGE
                                          : UNWRITTEN;
}

static bool add_vote(Scout *scout, const Source factors[2], uint64_t weight) {
    int64_t a = source_number(&factors[0]);
    int64_t b = source_number(&factors[1]);
    Vote vote = {{min_of(a, b), max_of(a, b)}, 0, UINT64_MAX};
    MapValue *number = map_insert(&scout->vote_numbers,
                                  (uint64_t)vote.sources[0] << 32 | (uint32_t)vote.sources[1]);
    if (!number || (number->number == 0 && !list_push(&scout->votes, vote)))
        return false;
    number->number = number->number ? number->number : scout->votes.count;
    Vote *total = &scout->votes.items[number->number - 1];
    total->weight += weight;
    for (int k = 0; k < 2; k++)
        if (factors[k].kind == SOURCE_IMAGE && factors[k].address < total->lowest_in_image)
            total->lowest_in_image = factors[k].address;
    return true;
}

static bool count_products(Scout *scout, Error *error) {
    Origins *origins = &scout->origins;
    if (!origins_scan_arithmetic(origins, scout->time, error))
        return false;
    for (size_t i = 0; i < origins->products.count && scout->total_weight < ENOUGH_VOTES; i++) {
        const Source *factors = origins->products.items[i].factors;
        uint64_t weight = factors[0].is_zero || factors[1].is_zero ? 1 : WEIGHT_OF_NONZERO;
        // Beside a known input, zeros are its padding or a first state.
        if (weight == 1 && scout->session.subject->input_count > 0)
            continue;
        scout->products++;
        scout->layer_time = scout->layer_time ? scout->layer_time : scout->time;
        bool is_first_layer = true;
        for (int k = 0; k < 2; k++)
            is_first_layer &=
                factors[k].kind != SOURCE_LAYER &&
                (factors[k].kind != SOURCE_BATCH ||
                 origins->batches.items[factors[k].batch].made_at < scout->layer_time);

        if (is_first_layer && weight > 1 && !scout->has_nonzero_vote) {
            scout->has_nonzero_vote = true;
            scout->products = 0;
        }
        scout->total_weight += is_first_layer ? weight : 0;
        if (is_first_layer && !add_vote(scout, factors, weight))
            return error_no_memory(error);
    }
    origins->products.count = 0;
    return true;
}

static int file_number(const Scout *scout, const Transfer *transfer) {
    const Observation *observation = scout->observation;
    for (size_t i = 0; i < observation->candidate_count; i++)
        if (observation->files.items[i].is_standard_input
                ? transfer->fd == STDIN_FILENO &&
                      &observation->files.items[i] == scout->options.parsed
                : file_id_equal(observation->files.items[i].id, transfer->file))
            return (int)i;
    return NO_FILE;
}

// What comes through a pipe is as good as made by the program.
static bool note_read(Scout *scout, Error *error) {
    const Session *session = &scout->session;
    const Transfer *transfer = &session->transfer;
    int file = file_number(scout, transfer);
    if (run_input_file(&session->run, transfer->file) || (file == NO_FILE && transfer->is_mapping))
        return true;
    uint64_t offset = transfer->offset;
    for (int i = 0; i < transfer->piece_count; offset += transfer->pieces[i++].size)
        traffic_note_read(session->machine, transfer->pieces[i], file, offset);
    if (file != NO_FILE && &scout->observation->files.items[file] == scout->options.parsed)
        file = NO_FILE;
    bool ok = true;
    for (int i = 0; ok && i < transfer->piece_count; i++) {
        Batch batch = {transfer->pieces[i].address,
                       transfer->pieces[i].size,
                       .made_at = scout->time,
                       .used_at = NEVER,
                       .file = file,
                       .is_staging = file == NO_FILE && transfer_fills_stream_buffer(transfer)};
        ok = origins_note_read(&scout->origins, batch, error);
    }
    return ok;
}

// A frame is in another loop once it has come to new code.
static bool follow_loops(Scout *scout) {
    const Session *session = &scout->session;
    const Pause *pause = &session->pause;
    scout->loops.count =
        (size_t)min_of((int64_t)scout->loops.count,
                       (int64_t)session->stack.frames.count + !(pause->happened & HAPPENED_CALL));
    while (scout->loops.count <= session->stack.frames.count) {
        uint64_t caller = scout->loops.count ? *list_last(&scout->loops) : 0;
        if (!list_push(&scout->loops, hash_mix(caller, pause->address)))
            return false;
    }
    if ((pause->happened & HAPPENED_NEW_CODE) && !(pause->happened & HAPPENED_CALL))
        *list_last(&scout->loops) = hash_mix(*list_last(&scout->loops), pause->address);
    return true;
}

static bool take_in_pause(Scout *scout, Error *error) {
    Session *session = &scout->session;
    const Pause *pause = &session->pause;
    bool is_lead = pause->thread == session->run.thread && pause->happened != HAPPENED_TICK;
    if (!count_products(scout, error) ||
        (session->has_transfer && session->transfer.is_read && !note_read(scout, error)))
        return false;
    if (!scout->known_from && session->has_tagged_buffer)
        scout->known_from = scout->time;
    if (!scout->known_until && session->activity.dynamic + session->activity.moves > 0)
        scout->known_until = scout->time;
    if (!is_lead)
        return true;
    uint64_t maker = scout->loops.count ? *list_last(&scout->loops) : 0;
    if (!origins_scan_stores(&scout->origins, scout->time, maker, error) ||
        !session_follow(session, error))
        return false;
    Moment moment = {scout->time++, call_stack_depth(&session->stack), pause->address,
                     pause->total_hits};
    scout->traffic.time = scout->time;
    return (follow_loops(scout) && list_push(&scout->moments, moment)) || error_no_memory(error);
}

static bool is_idle(Scout *scout) {
    const Session *session = &scout->session;
    uint64_t footprint = machine_pages(session->machine);
    if (footprint != scout->footprint || session->activity.constant + session->activity.dynamic > 0)
        scout->idle_pauses = 0;
    scout->footprint = footprint;
    scout->idle_pauses += (session->pause.happened & (HAPPENED_TICK | HAPPENED_SYSCALL)) != 0;
    return session->subject->may_not_exit && scout->idle_pauses > IDLE_PAUSES;
}

static bool has_seen_enough(const Scout *scout) {
    bool may_warm_up = scout->options.anchor && !scout->has_nonzero_vote;
    return scout->total_weight >= ENOUGH_VOTES ||
           scout->products >= (may_warm_up ? MAX_PRODUCTS_OF_WARM_UP : MAX_PRODUCTS);
}

static bool run_to_layer(Scout *scout, const Subject *known, Error *error) {
    Session *session = &scout->session;
    Tag tags[MAX_INPUTS];
    bool ok =
        session_number_inputs(known, tags, error) &&
        session_start_early(session, known, scout->options.anchor, tags, &scout->modules, error);
    scout->origins.machine = session->machine;
    if (!ok)
        return false;
    // Without a pause there, a layer's first turn would count as a part of making its input.
    machine_report_nests(session->machine);
    scout->traffic.time = scout->time;
    machine_watch_traffic(session->machine, &scout->traffic);
    ok = !session->has_transfer || note_read(scout, error);
    for (bool is_done = false; ok && !is_done;) {
        ok = session_next(session, error);
        is_done = session->pause.happened & (HAPPENED_EXIT | HAPPENED_WAIT);
        ok = ok && (is_done ? count_products(scout, error) : take_in_pause(scout, error));
        is_done |= has_seen_enough(scout) ||
                   (scout->options.is_brief && session->activity.sums > 0) || is_idle(scout);
    }
    traffic_settle(session->machine);
    return ok;
}

static int by_address(const void *first, const void *second) {
    const Batch *a = *(const Batch *const *)first;
    const Batch *b = *(const Batch *const *)second;
    return a->address != b->address ? ORDER_OF(a->address, b->address)
                                    : ORDER_OF(a->made_at, b->made_at);
}

// Batches (see shadow/origins.h) that lie side by side, as they were before the first of them was
// used.
typedef struct {
    LIST(const Batch *) batches; // by address
    uint64_t begin, end;
    uint32_t used_at;
} BatchRun;

static bool overlaps(const Batch *batch, uint64_t begin, uint64_t end) {
    return batch->address < end && begin < batch->address + batch->size;
}

// `other` is the other operand, which bounds this one. It may be NULL.
static bool find_run(const Scout *scout, const Batch *seed, const Batch *other, BatchRun *run) {
    const Origins *origins = &scout->origins;
    bool is_above = other && other->file == NO_FILE && other->address > seed->address;
    bool is_below = other && other->file == NO_FILE && other->address < seed->address;
    uint64_t floor = is_below ? other->address + other->size : 0;
    uint64_t ceiling = is_above ? other->address : UINT64_MAX;
    *run = (BatchRun){.used_at = (uint32_t)min_of(seed->used_at, scout->layer_time)};
    FOR_EACH (const Batch *, batch, &origins->batches)
        if ((batch == seed ||
             (batch->file == NO_FILE && batch->made_at < run->used_at && batch->address >= floor &&
              batch->address + batch->size <= ceiling)) &&
            !list_push(&run->batches, batch))
            return false;
    list_sort(&run->batches, by_address);
    size_t count = 0;
    for (size_t i = 0; i < run->batches.count; i++) {
        const Batch *batch = run->batches.items[i];
        if (batch->address > run->end && run->end > seed->address)
            break;
        if (batch->address > run->end) {
            count = 0;
            run->begin = batch->address;
        }
        run->batches.items[count++] = batch;
        run->end = (uint64_t)max_of((int64_t)run->end, (int64_t)(batch->address + batch->size));
    }
    run->batches.count = count;
    return true;
}

// Each word belongs to the batch that wrote it last.
static bool list_parts(const BatchRun *run, Factor *factor) {
    size_t words = (run->end - run->begin) / 4;
    AUTO_FREE const Batch **owners = array_new(const Batch *, words);
    bool ok = owners;
    for (size_t i = 0; ok && i < run->batches.count; i++) {
        const Batch *batch = run->batches.items[i];
        const Batch **owner = owners + (batch->address - run->begin) / 4;
        for (size_t k = 0; k < batch->size / 4; k++)
            owner[k] = !owner[k] || owner[k]->made_at <= batch->made_at ? batch : owner[k];
        factor->made_at = (uint32_t)max_of(factor->made_at, batch->made_at);
    }
    for (size_t i = 0; ok && i < words; i++) {
        if (i > 0 && owners[i] && owners[i - 1] && owners[i]->maker == owners[i - 1]->maker)
            list_last(&factor->parts)->size += 4;
        else
            ok = list_push(&factor->parts, (MemoryRange){run->begin + 4 * i, 4});
    }
    return ok;
}

static Start start_at(Scout *scout, uint64_t address, uint64_t hits) {
    return (Start){address, hits,
                   modules_locate(&scout->modules, scout->session.run.thread, address),
                   scout->options.anchor};
}

// Code that runs for the first time is cheap to stop at, and shallow code runs alike in every run.
// Of those the latest is best, since weights that are made before it are plain constants.
static Start choose_start(Scout *scout, uint32_t from, uint32_t until) {
    const Moment *best = NULL;
    for (uint32_t time = from; time < until && time <= scout->moments.count; time++) {
        const Moment *moment = &scout->moments.items[time - 1];
        if (!best || moment->hits < best->hits ||
            (moment->hits == best->hits && moment->depth <= best->depth))
            best = moment;
    }
    return best ? start_at(scout, best->address, best->hits) : (Start){0};
}

static bool trace_back(Scout *scout, MemoryRange buffer, Factor *factor) {
    if (!precursors_find(&scout->traffic, buffer, factor->seed, factor->made_at,
                         &factor->precursors))
        return false;
    FOR_EACH (Precursor *, precursor, &factor->precursors) {
        Start *first = &precursor->first_piece;
        precursor->start =
            choose_start(scout, (uint32_t)max_of(precursor->from, 1), precursor->until);
        *first = start_at(scout, first->address, first->hits);
    }
    return true;
}

// Words that were overwritten before the layer ran were only a stage on the way.
static bool note_staging(const Scout *scout, const Batch *seed, MemoryRanges *staging) {
    for (size_t i = 0;
         seed && seed->file == NO_FILE && !seed->is_staging && i < scout->origins.batches.count;
         i++) {
        const Batch *batch = &scout->origins.batches.items[i];
        if (batch->made_at >= seed->used_at && batch->made_at < scout->layer_time &&
            batch != seed && overlaps(batch, seed->address, seed->address + seed->size))
            return list_push(staging, (MemoryRange){seed->address, seed->size});
    }
    return true;
}

static const Batch *batch_of(const Scout *scout, int64_t source) {
    return source >= 0 ? &scout->origins.batches.items[source] : NULL;
}

static bool describe(Scout *scout, int64_t source, int64_t other, Factor *factor) {
    const Batch *seed = batch_of(scout, source);
    if (!seed || seed->file != NO_FILE) {
        factor->kind = seed                  ? FACTOR_IN_FILE
                       : source == UNWRITTEN ? FACTOR_UNWRITTEN
                                             : FACTOR_IN_IMAGE;
        factor->file = seed ? &scout->observation->files.items[seed->file] : NULL;
        factor->made_at = seed ? seed->made_at : 0;
        return true;
    }
    *factor = (Factor){.seed = seed->address};
    const Batch *weights = batch_of(scout, other);
    BatchRun run;
    bool ok = find_run(scout, seed, weights, &run) && list_parts(&run, factor);
    for (size_t i = 0; i < run.batches.count; i++)
        if (run.batches.items[i]->used_at > factor->made_at)
            run.used_at = (uint32_t)min_of(run.used_at, run.batches.items[i]->used_at);
    bool awaits_weights =
        weights && weights->made_at > factor->made_at && weights->made_at < run.used_at;
    factor->start =
        choose_start(scout, awaits_weights ? weights->made_at : factor->made_at, run.used_at);
    if (scout->known_from)
        factor->shared_start = choose_start(
            scout, (uint32_t)max_of(factor->made_at, scout->known_from),
            (uint32_t)min_of(run.used_at, scout->known_until ? scout->known_until : NEVER));
    factor->kind = factor->start.address ? FACTOR_IN_BUFFER : FACTOR_IN_IMAGE;
    list_free(&run.batches);
    return ok && trace_back(scout, (MemoryRange){run.begin, run.end - run.begin}, factor);
}

// Where the weights are made at run time, the input may be an array of the executable. A sum's
// first products have no vote, so it may begin some way before the address.
static bool locate_array(const Scout *scout, uint64_t address, const Factor *weights,
                         Factor *array) {
    enum { MAX_BEFORE = 1 << 20, MAX_AFTER = 4 << 20 };
    Mappings *maps = mappings_open(scout->session.run.thread);
    int64_t begin = 0, end = 0;
    for (Mapping mapping; maps && mappings_next(maps, &mapping);) {
        if (mapping.begin <= address && address < mapping.end) {
            begin = max_of((int64_t)mapping.begin, (int64_t)address - MAX_BEFORE);
            end = min_of((int64_t)mapping.end, (int64_t)address + MAX_AFTER);
        }
    }
    mappings_close(maps);
    array->seed = address;
    array->start = weights->start;
    return end == 0 ||
           list_push(&array->parts, (MemoryRange){(uint64_t)begin, (uint64_t)(end - begin)});
}

static bool choose_first_layer(Scout *scout, FirstLayer *layer, MemoryRanges *staging) {
    layer->has_found = scout->votes.count > 0;
    if (!layer->has_found)
        return true;
    const Vote *best = scout->votes.items;
    for (size_t i = 1; i < scout->votes.count; i++)
        best = scout->votes.items[i].weight > best->weight ? &scout->votes.items[i] : best;
    for (size_t i = 0; i < scout->votes.count; i++)
        for (int side = 0; side < 2; side++)
            if (!note_staging(scout, batch_of(scout, scout->votes.items[i].sources[side]), staging))
                return false;
    Factor *factors = layer->operands;
    return describe(scout, best->sources[0], best->sources[1], &factors[0]) &&
           describe(scout, best->sources[1], best->sources[0], &factors[1]) &&
           (best->sources[0] != IMAGE || factors[1].kind != FACTOR_IN_BUFFER ||
            locate_array(scout, best->lowest_in_image, &factors[1], &factors[0]));
}

static void scout_free(Scout *scout) {
    session_end(&scout->session);
    origins_free(&scout->origins);
    traffic_free(&scout->traffic);
    list_free(&scout->modules);
    list_free(&scout->loops);
    list_free(&scout->moments);
    list_free(&scout->votes);
    map_free(&scout->vote_numbers);
}

bool scout(Observation *observation, const Subject *known, ScoutOptions options, FirstLayer *layer,
           Error *error) {
    AUTO_FREE MemoryRanges staging = {0};
    bool ok = true;
    bool has_new_staging = true;
    for (int pass = 0; ok && has_new_staging && pass < MAX_PASSES; pass++) {
        Scout state = {observation, options, .time = 1};
        size_t count = staging.count;
        state.origins.staging = staging.items;
        state.origins.staging_count = count;
        first_layer_free(layer);
        ok = run_to_layer(&state, known, error) &&
             (choose_first_layer(&state, layer, &staging) || error_no_memory(error));
        scout_free(&state);
        has_new_staging = staging.count > count;
    }
    return ok;
}

void first_layer_free(FirstLayer *layer) {
    for (int side = 0; side < 2; side++) {
        list_free(&layer->operands[side].parts);
        precursors_free(&layer->operands[side].precursors);
    }
    *layer = (FirstLayer){0};
}
