// Ends a region: lifts it, and notes where its results lie.
#include <string.h>

#include "expr/types.h"
#include "lift/describe.h"
#include "record/recorder.h"
#include "shadow/history.h"
#include "shadow/memory.h"
#include "support/bits.h"

static Branch describe_branch(Recorder *recorder, const TaintedUse *use) {
    const Formula *formula = recorder->session.formula;
    const Site *site = &formula->sites.items[use->site];
    Branch branch = {.code = recorder_locate(recorder, site->address),
                     .region = (int)recorder->recording->regions.count - 1,
                     .address = site->address};
    memcpy(branch.what, site->what, sizeof site->what);
    branch.is_formatting = map_find(&recorder->formatting_sites, use->site);
    ExprOp test = formula_op(formula, use->cause);
    branch.is_decision = !branch.is_formatting && !branch.code.is_system_library &&
                         (test == EXPR_LESS || test == EXPR_EQUAL);
    return branch;
}

// A branch that went both ways has given the results formulas that hold only for the sample.
static bool note_branches(Recorder *recorder, const LiveOut *live_out, char *refusal, size_t size) {
    Recording *recording = recorder->recording;
    // By site: its branch's number, plus one.
    AUTO_FREE size_t *numbers = array_new(size_t, recorder->session.formula->sites.count + 1);
    if (!numbers)
        return false;
    FOR_EACH (const TaintedUse *, use, &live_out->tainted_uses) {
        if (numbers[use->site] == 0) {
            if (!list_push(&recording->branches, describe_branch(recorder, use)))
                return false;
            numbers[use->site] = recording->branches.count;
        }
        Branch *branch = &recording->branches.items[numbers[use->site] - 1];
        branch->ways |= use->was_taken ? WAY_TAKEN : WAY_NOT_TAKEN;
        if (branch->ways == (WAY_TAKEN | WAY_NOT_TAKEN) && !refusal[0])
            snprintf(refusal, size, "%.60s at %s", branch->what,
                     code_address_text(&branch->code).text);
    }
    return true;
}

// The newest result in memory is the likeliest to be a final one rather than scratch.
static void describe(const Recorder *recorder, const LiveOut *live_out, Tag sample,
                     Region *region) {
    const Result *results = live_out->results.items;
    size_t count = live_out->results.count;
    size_t best = count / 2;
    for (size_t i = 0; i < count; i++)
        if (!results[i].is_leftover &&
            (results[best].is_leftover || *results[i].tag > *results[best].tag))
            best = i;
    const Formula *formula = recorder->session.formula;
    if (count > 0 && (!sample || (!results[best].is_leftover &&
                                  !op_is_opaque(formula_op(formula, *results[best].tag)))))
        sample = *results[best].tag;
    if (sample)
        describe_formula(formula, &recorder->recording->tensors, sample, region->formula,
                         sizeof region->formula);
}

static bool add_run(CellRuns *runs, CellRun more) {
    CellRun *run = list_last_or_null(runs);
    if (!run || run->place + run->size * (uint64_t)run->count != more.place ||
        run->size != more.size || run->is_leftover != more.is_leftover)
        return list_push(runs, more);
    run->count += more.count;
    return true;
}

// `tags` are those of the words of `words`. The two of a float64 are one cell.
static bool add_cells(Formula *formula, CellRuns *runs, TagList *cells, CellRun words,
                      const Tag *tags) {
    if (!formula->has_other_types)
        return add_run(runs, words) && tag_list_append(cells, tags, words.count);
    bool ok = true;
    for (uint32_t i = 0; ok && i < words.count; i++) {
        bool is_double = types_of(formula, tags[i]) == TYPE_FLOAT64;
        CellRun cell = {words.place + 4 * (uint64_t)i, 1, words.is_leftover, is_double ? 8 : 4};
        if (!is_double || (++i < words.count && tags[i] == tags[i - 1]))
            ok = add_run(runs, cell) && tag_list_append(cells, &tags[i], 1);
    }
    return ok;
}

static bool note_copies(const Recorder *recorder, Region *region) {
    Machine *machine = recorder->session.machine;
    AUTO_FREE MemoryRanges buffers = {0};
    bool ok = recorder->activity.moves == 0 || machine_list_buffers(machine, &buffers);
    for (size_t i = 0; ok && i < buffers.count; i++) {
        const MemoryRange *range = &buffers.items[i];
        uint32_t count = (uint32_t)(range->size / 4);
        Tag *tags = malloc(range->size);
        if (tags)
            machine_copy_tags(machine, *range, tags, false);
        ok = tags && (min_of(tags[0], tags[count - 1]) >= recorder->first_element ||
                      add_cells(recorder->session.formula, &region->copy_runs, &region->copies,
                                (CellRun){range->address, count, false, 4}, tags));
        free(tags);
    }
    return ok;
}

static bool note_cells(const Recorder *recorder, const LiveOut *live_out, Region *region) {
    Formula *formula = recorder->session.formula;
    Tag first = recorder->first_element;
    bool ok = true;
    FOR_EACH (const Result *, result, &live_out->results)
        if (ok && result->place < PLACE_OTHER && *result->tag >= first)
            ok = add_cells(formula, &region->runs, &region->cells,
                           (CellRun){result->place, result->size / 4, true, 4}, result->tag);
    TouchedPage page;
    for (size_t number = 0; ok && machine_touched_page(recorder->session.machine, number, &page);
         number++) {
        for (size_t begin = page.live_from, end; ok && page.tags && begin < PAGE_WORDS;
             begin = end + 1) {
            for (end = begin; end < PAGE_WORDS && page.tags[end] >= first;)
                end++;
            for (size_t i = begin + begin % 2; i + 1 < end && !region->has_doubles; i += 2)
                region->has_doubles =
                    page.tags[i] == page.tags[i + 1] &&
                    types_of(formula, page.tags[i]) != TYPE_FLOAT64 &&
                    machine_holds_double(recorder->session.machine, page.address + 4 * i);
            ok = end == begin ||
                 add_cells(formula, &region->runs, &region->cells,
                           (CellRun){page.address + 4 * begin, (uint32_t)(end - begin), false, 4},
                           page.tags + begin);
        }
    }
    return ok;
}

// Scratch and the spare lanes of registers are often placeholders too, but they are the lesser
// part.
static bool stores_mostly_placeholders(const Recording *recording, const Region *region) {
    int64_t balance = 0;
    for (CellReader cell = cell_reader(&region->runs, &region->cells); cell_reader_next(&cell);)
        if (!cell.is_leftover)
            balance +=
                is_placeholder(&recording->graph, recording_value_of(recording, cell.tag)) ? 1 : -1;
    return balance > 0;
}

static bool is_postprocessing(const Recording *recording, ValueId id) {
    return is_placeholder(&recording->graph, id) &&
           (size_t)region_of(&recording->graph, id) + 1 < recording->regions.count &&
           !recording->regions.items[region_of(&recording->graph, id)].is_layer;
}

// Whether it stores nothing that we can state, and goes on from the results of sorting or printing.
static bool continues_postprocessing(const Recording *recording, const Region *region) {
    const Graph *graph = &recording->graph;
    bool continues = false;
    for (CellReader cell = cell_reader(&region->runs, &region->cells); cell_reader_next(&cell);) {
        ValueId id = recording_value_of(recording, cell.tag);
        const Node *node = is_placeholder(graph, id) ? graph_producer(graph, id) : NULL;
        if (!node && !cell.is_leftover)
            return false;
        for (size_t n = 0; node && n < node->inputs.count; n++)
            continues |= is_postprocessing(recording, node->inputs.items[n]);
    }
    return continues;
}

// Of the latest region.
static bool formats_numbers(const Recorder *recorder) {
    const Recording *recording = recorder->recording;
    for (size_t i = recording->branches.count;
         i-- > 0 && (size_t)recording->branches.items[i].region + 1 == recording->regions.count;)
        if (recording->branches.items[i].is_formatting &&
            (recording->branches.items[i].code.is_system_library ||
             recorder->session.subject->is_interpreter))
            return true;
    return false;
}

// Picking the best class leaves single numbers, and printing leaves digits by way of branches.
static bool is_layer(const Recorder *recorder, const Region *region, bool has_branches,
                     bool mirrors_tensor) {
    const Recording *recording = recorder->recording;
    if (region->code.is_system_library ||
        (recorder->activity.sums <= MAX_POSTPROCESSING_SUMS &&
         (formats_numbers(recorder) || continues_postprocessing(recording, region))))
        return false;
    // A score that is scaled for printing stays in a register or on the stack.
    enum { MAX_SCALAR_SUMS = 4, SPILLED_WORDS = 4 };
    bool has_stored = false;
    FOR_EACH (const CellRun *, run, &region->runs)
        has_stored |= !run->is_leftover && run->place - recorder->session.pause.stack > STACK_BYTES;
    // An interpreter puts even those into objects.
    has_stored &= !recorder->session.subject->is_interpreter || recorder->activity.sums > 1;
    if (mirrors_tensor || recorder->activity.sums > (has_stored ? 0 : MAX_SCALAR_SUMS))
        return true;
    // Otherwise it takes two elements of one tensor side by side.
    Tag previous = TAG_ZERO;
    for (CellReader cell = cell_reader(&region->runs, &region->cells); cell_reader_next(&cell);
         previous = cell.tag) {
        const Tensor *tensor = tensor_of(&recording->tensors, cell.tag);
        if (!cell.is_leftover && cell.place != cell.run->place && cell.tag != previous &&
            tensor == tensor_of(&recording->tensors, previous) &&
            (!is_placeholder(&recording->graph, tensor->value) ||
             (!has_branches && cell.run->count > (has_stored ? 2 : SPILLED_WORDS))))
            return true;
    }
    return false;
}

// Several contractions in one call are rather parts of one layer, which the interpreter would join.
static void note_probing(const Recorder *recorder, const ProbeLog *log, Region *region) {
    enum { LARGE_WORK = 1 << 16 }; // below this, the report need not say why it was interpreted
    const Graph *graph = &recorder->recording->graph;
    size_t layers = 0;
    for (size_t i = graph->nodes.count; i-- > 0 && graph->nodes.items[i].region == graph->region;)
        layers += op_is_contraction(graph->nodes.items[i].op);
    region->is_probed = log->skipped_nests > 0;
    region->is_suspect =
        log->has_erred || (log->layers > 0 && (layers > 1 || region->has_unfitted_sums));
    if (region->tactics & TACTIC_INTERPRET)
        region->fallback = "what probing found did not hold up";
    else if (log->layers == 0 &&
             recorder->activity.dynamic + recorder->activity.moves >= LARGE_WORK)
        region->fallback = log->fallback;
}

static bool lift(Recorder *recorder, const LiveOut *live_out, const ProbeLog *log, Region *region,
                 Error *error) {
    Recording *recording = recorder->recording;
    Graph *graph = &recording->graph;
    char refusal[160] = "";
    if (!note_branches(recorder, live_out, refusal, sizeof refusal))
        return error_no_memory(error);
    describe(recorder, live_out, log->sample, region);
    size_t first_node = graph->nodes.count;

    LiftFindings findings = {0};
    AUTO_FREE uint8_t *counted = NULL;
    if (recorder->counter_marks.count > 0 && !(counted = recorder_mark_counted(recorder, live_out)))
        return error_no_memory(error);
    bool ok =
        lift_region(&recorder->target, live_out, refusal[0] ? refusal : NULL, &findings, error) &&
        (!counted || recorder_keep_counted(recorder, live_out, counted));
    region->taint_sources = findings.taint_sources;
    // What a layer copies for itself is scratch, and not worth the search.
    bool has_layer = log->layers > 0;
    for (size_t i = first_node; i < graph->nodes.count; i++)
        has_layer |= op_is_contraction(graph->nodes.items[i].op);
    if (!ok || (!has_layer && !note_copies(recorder, region)) ||
        !recorder_lift_buffers(recorder, ADOPT_MIXED_BUFFERS, error) ||
        !recorder_lift_buffers(recorder, ADOPT_NEW_MAPS, error) ||
        (!has_layer && !recorder_lift_buffers(recorder, ADOPT_EARLIER_MAPS, error)) ||
        !note_cells(recorder, live_out, region))
        return error_no_memory(error);
    for (size_t i = first_node; i < graph->nodes.count; i++) {
        PlaceholderNote *note = &graph->nodes.items[i].attributes.note;
        if (graph->nodes.items[i].op == OP_PLACEHOLDER)
            snprintf(note->address, sizeof note->address, "%s",
                     code_address_text(&region->code).text);
    }
    const Frames *frames = &recorder->spans[SPAN_OF_SUMS].frames;
    if (has_layer && recorder->spans[SPAN_OF_SUMS].has_work && frames->count > 0)
        region->layer_function = list_last(frames)->entry;
    region->has_sums = recorder->activity.sums > 0;
    region->has_unfitted_sums = findings.has_unfitted_sums;
    region->has_unfitted_results =
        region->has_unfitted_sums && stores_mostly_placeholders(recording, region);
    note_probing(recorder, log, region);
    region->is_layer =
        is_layer(recorder, region, live_out->tainted_uses.count > 0, findings.mirrors_tensor);
    if (region->kind == REGION_COMPUTES && region->code.is_system_library)
        region->kind = REGION_MOVES;
    return true;
}

// The code is read from memory, since it may belong to no file.
static bool list_code(Recorder *recorder, uint64_t address) {
    Region *region = list_last(&recorder->recording->regions);
    for (const Region *other = recorder->recording->regions.items; other != region; other++)
        if (code_address_equal(&other->code, &region->code))
            return true;
    uint8_t bytes[LISTING_BYTES];
    size_t size = 0;
    for (size_t part;
         size + (part = PAGE_BYTES - (address + size) % PAGE_BYTES) <= sizeof bytes &&
         target_read(recorder->session.run.thread, address + size, bytes + size, part);)
        size += part;
    return listing_make(bytes, size, region->code.address, &region->listing);
}

// Where a runtime has loaded the kernels itself, the frame that spans the tiles is the runtime's.
static uint64_t kernel_address(Recorder *recorder, const Span *span) {
    for (size_t i = 0; span->has_work && i < span->frames.count; i++)
        if (i + 1 >= span_frame_count(span) &&
            !recorder_locate(recorder, span->frames.items[i].entry).module[0])
            return span->frames.items[i].entry;
    return span_address(span);
}

// Fewer sums may be those of printing, such as a percentage.
static bool note_layer_functions(Recorder *recorder) {
    enum { MIN_LAYER_SUMS = 16 };
    const Span *span = &recorder->spans[SPAN_OF_SUMS];
    for (size_t i = 0; recorder->activity.sums >= MIN_LAYER_SUMS && i < span->frames.count; i++)
        if (!recorder_locate(recorder, span->frames.items[i].entry).is_system_library &&
            !map_insert(&recorder->layer_functions, span->frames.items[i].entry))
            return false;
    return true;
}

static uint64_t key_of_region(Cut start) {
    return hash_mix(start.address, start.total_hits);
}

bool region_tactics_of(const Recording *recording, bool (*suits)(const Region *), RegionTactic more,
                       Map *tactics) {
    FOR_EACH (const Region *, region, &recording->regions) {
        MapValue *entry = map_insert(tactics, key_of_region(region->start));
        if (!entry)
            return false;
        entry->number |= region->tactics | (suits && suits(region) ? more : 0);
    }
    return true;
}

static void use_tactics(Recorder *recorder, RegionTactic tactics) {
    enum { MAX_KEPT_PRODUCTS = 16 << 20 };
    recorder->tactics = tactics;
    recorder->session.formula->keeps_all_until = tactics & TACTIC_KEEP_PRODUCTS ? MAX_KEPT_PRODUCTS
                                                 : recorder->options->may_spell_out
                                                     ? MAX_SPELLED_OPERANDS
                                                     : 0;
}

void recorder_begin_region(Recorder *recorder) {
    Session *session = &recorder->session;
    machine_begin_region(session->machine);
    recorder->start = (Cut){session->pause.address, session->pause.total_hits};
    const MapValue *tactics =
        map_find(&recorder->options->region_tactics, key_of_region(recorder->start));
    use_tactics(recorder, tactics ? (RegionTactic)tactics->number : 0);
    recorder_mark_region(recorder);
    recorder->activity = (Activity){0};
    recorder->seen_tainted_uses = recorder->seen_nodes = 0;
    recorder->recording->graph.region = (int)recorder->recording->regions.count;
    recorder->first_element = tensors_next_element(&recorder->recording->tensors);
    for (int i = 0; i < SPAN_COUNT; i++)
        span_reset(&recorder->spans[i], &session->stack);
}

// All that is known of the open region without lifting it. `kernel` gets its code's address.
static Region outline(Recorder *recorder, uint64_t *kernel) {
    const Activity *activity = &recorder->activity;
    const Pause *pause = &recorder->session.pause;
    const Span *span = recorder->spans;
    while (!span->has_work && span != &recorder->spans[SPAN_OF_REST])
        span++;
    *kernel = kernel_address(recorder, span);
    Region region = {.kind = activity->dynamic ? REGION_COMPUTES
                             : activity->moves ? REGION_MOVES
                                               : REGION_PREPARES_CONSTANTS,
                     .code = recorder_locate(recorder, *kernel),
                     .start = recorder->start,
                     .depth = span->has_work ? span->depth : span->lowest_before,
                     .depth_before = span->lowest_before,
                     .depth_after = span->has_work ? span->lowest_since : span->lowest_before};
    if (recorder->watch.ending == ENDING_NONE && pause->thread == recorder->session.run.thread) {
        region.end_address = pause->address;
        region.end_hits = pause->hits;
        if (pause->happened & (HAPPENED_CALL | HAPPENED_RETURN))
            region.total_hits = pause->total_hits;
    }
    return region;
}

// Lifts the region, and runs and lifts it again for as long as the review has a new tactic for it.
static bool add_region(Recorder *recorder, const LiveOut *live_out, ProbeLog log, Error *error) {
    const RecordOptions *options = recorder->options;
    Recording *recording = recorder->recording;
    uint64_t kernel;
    Region region = outline(recorder, &kernel);
    for (;; log = (ProbeLog){0}) {
        region.tactics = recorder->tactics;
        if (!list_push(&recording->regions, region) ||
            !map_insert(&recorder->past_cuts, hash_mix(region.end_address, region.end_hits)) ||
            (options->lists_code && !list_code(recorder, kernel)))
            return error_no_memory(error);
        Region *added = list_last(&recording->regions);
        if (!lift(recorder, live_out, &log, added, error) ||
            (options->numbers_buffers && !recorder_lift_buffers(recorder, NUMBER_BUFFERS, error)))
            return false;
        RegionTactic more =
            options->review_region
                ? options->review_region(options->context, recording->regions.count - 1, added,
                                         recorder_can_rerun(recorder))
                : 0;
        if (!more)
            return true;
        use_tactics(recorder, recorder->tactics | more);
        if (!recorder_rerun(recorder, error) ||
            !(live_out = machine_end_region(recorder->session.machine, error)))
            return false;
    }
}

bool recorder_cut(Recorder *recorder, Error *error) {
    ProbeLog log = recorder->prober ? prober_take_log(recorder->prober) : (ProbeLog){0};
    const LiveOut *live_out = machine_end_region(recorder->session.machine, error);
    if (!live_out || !end_watch_end_region(&recorder->watch, error))
        return false;
    if (recorder->watch.ending == ENDING_REPEAT) {
        recorder->unlifted_live_out = live_out;
        return true;
    }
    if (!recorder_note_first_inference(recorder) || !note_layer_functions(recorder))
        return error_no_memory(error);
    if (recorder->activity.sums > 0 && ++recorder->regions_with_sums == 2)
        end_watch_note_dispatcher(&recorder->watch);
    if (recorder->recording->regions.count == MAX_REGIONS)
        return error_set(error, ERROR_PROGRAM,
                         "one inference makes more than the limit of %d kernel calls", MAX_REGIONS);
    if (!add_region(recorder, live_out, log, error))
        return false;
    const Region *added = list_last(&recorder->recording->regions);
    recorder->recording->was_spoilt_by_tiles = recorder->options->ends_if_spoilt && log.has_tiles &&
                                               !recorder->probe.has_tiles && added->is_probed &&
                                               added->is_suspect;
    AUTO_FREE TagPlaces dropped = {0};
    if (!recorder_note_held(recorder) ||
        !recorder_list_script_results(recorder, live_out, &dropped))
        return error_no_memory(error);
    recorder_begin_region(recorder);
    for (size_t i = 0; i < dropped.count; i++)
        *dropped.items[i] = TAG_UNNAMED;
    return true;
}
