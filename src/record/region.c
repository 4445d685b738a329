// Ends a region: lifts it, and notes where its results lie.
#include <string.h>

#include "lift/describe.h"
#include "record/recorder.h"

static CodeAddress locate(Recorder *recorder, uint64_t address) {
    return modules_locate(&recorder->modules, recorder->session.run.thread, address);
}

// A branch that went both ways has given the results formulas that hold only for the sample.
static bool note_branches(Recorder *recorder, const Harvest *harvest, char *refusal, size_t size) {
    Recording *recording = recorder->recording;
    const Formula *formula = recorder->session.formula;
    uint8_t *ways = calloc(formula->sites.count + 1, 1);
    bool ok = ways;
    for (size_t i = 0; ok && i < harvest->hazards.count; i++) {
        const Hazard *hazard = &harvest->hazards.items[i];
        const Site *site = &formula->sites.items[hazard->site];
        uint8_t before = ways[hazard->site];
        ways[hazard->site] |= hazard->was_taken ? 1 : 2;
        if (ways[hazard->site] == before)
            continue;
        Branch branch = {.code = locate(recorder, site->address),
                         .region = (int)recording->regions.count - 1};
        memcpy(branch.what, site->what, sizeof branch.what);
        if (before == 0)
            ok = list_push(&recording->branches, branch);
        else if (!refusal[0])
            snprintf(refusal, size, "%.60s at %s", site->what,
                     code_address_text(&branch.code).text);
    }
    free(ways);
    return ok;
}

// The newest result in memory is the likeliest to be a final one rather than scratch.
static void describe(const Recorder *recorder, const Harvest *harvest, Region *region) {
    const Result *results = harvest->results.items;
    size_t count = harvest->results.count;
    size_t best = count / 2;
    for (size_t i = 0; i < count; i++)
        if (!results[i].is_leftover &&
            (results[best].is_leftover || *results[i].tag > *results[best].tag))
            best = i;
    if (count > 0)
        describe_formula(recorder->session.formula, &recorder->recording->tensors,
                         *results[best].tag, region->formula, sizeof region->formula);
}

static bool note_cells(const Recording *recording, const Harvest *harvest, uint32_t first_tensor,
                       Region *region) {
    for (size_t i = 0; i < harvest->results.count; i++) {
        const Result *result = &harvest->results.items[i];
        if (!tag_is_dynamic(*result->tag) ||
            tensor_number(&recording->tensors, *result->tag) < first_tensor ||
            (result->is_leftover && result->place >= PLACE_OTHER))
            continue;
        CellRun *run = region->runs.count > 0 ? list_last(&region->runs) : NULL;
        if (run && run->place + 4 * (uint64_t)run->count == result->place &&
            run->is_leftover == result->is_leftover)
            run->count++;
        else if (!list_push(&region->runs, (CellRun){result->place, 1, result->is_leftover}))
            return false;
        if (!tag_list_push(&region->cells, *result->tag))
            return false;
    }
    return true;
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
    TagReader cells = tag_list_read(&region->cells);
    for (size_t i = 0; i < region->runs.count; i++) {
        for (uint32_t k = 0; k < region->runs.items[i].count; k++) {
            ValueId id = tensor_of(&recording->tensors, tag_reader_next(&cells))->value;
            if (!is_placeholder(graph, id) && !region->runs.items[i].is_leftover)
                return false;
            const Node *node = is_placeholder(graph, id)
                                   ? graph_node(graph, graph_value(graph, id)->producer)
                                   : NULL;
            for (size_t n = 0; node && n < node->inputs.count; n++)
                continues |= is_postprocessing(recording, node->inputs.items[n]);
        }
    }
    return continues;
}

// Picking the best class leaves single numbers, and printing leaves digits by way of branches.
static bool is_layer(const Recorder *recorder, const Region *region, bool has_branches,
                     bool mirrors_tensor) {
    const Recording *recording = recorder->recording;
    enum { MAX_POSTPROCESSING_SUMS = 256 };
    if (region->code.is_system_library || (recorder->activity.sums <= MAX_POSTPROCESSING_SUMS &&
                                           continues_postprocessing(recording, region)))
        return false;
    // A score that is scaled for printing stays in a register or on the stack.
    enum { MAX_SCALAR_SUMS = 4, STACK_BYTES = 8 << 20 };
    bool has_stored = false;
    for (size_t i = 0; i < region->runs.count; i++)
        has_stored |= !region->runs.items[i].is_leftover &&
                      region->runs.items[i].place - recorder->session.pause.stack > STACK_BYTES;
    if (mirrors_tensor || recorder->activity.sums > (has_stored ? 0 : MAX_SCALAR_SUMS))
        return true;
    TagReader cells = tag_list_read(&region->cells);
    for (size_t i = 0; i < region->runs.count; i++) {
        const CellRun *run = &region->runs.items[i];
        Tag cell = tag_reader_next(&cells);
        for (uint32_t k = 1; k < run->count; k++) {
            Tag previous = cell;
            cell = tag_reader_next(&cells);
            const Tensor *tensor = tensor_of(&recording->tensors, cell);
            if (!run->is_leftover && cell != previous &&
                tensor == tensor_of(&recording->tensors, previous) &&
                (!is_placeholder(&recording->graph, tensor->value) ||
                 (!has_branches && run->count > 2)))
                return true;
        }
    }
    return false;
}

static bool lift(Recorder *recorder, const Harvest *harvest, Region *region, Error *error) {
    Recording *recording = recorder->recording;
    Graph *graph = &recording->graph;
    char refusal[160] = "";
    if (!note_branches(recorder, harvest, refusal, sizeof refusal))
        return error_no_memory(error);
    describe(recorder, harvest, region);
    uint32_t first_tensor = (uint32_t)recording->tensors.all.count;
    size_t first_node = graph->nodes.count;
    graph->region = (int)recording->regions.count - 1;
    LiftFindings findings = {0};
    bool ok =
        lift_region(&recorder->target, harvest, refusal[0] ? refusal : NULL, &findings, error);
    region->hazard_sources = findings.hazard_sources;
    if (!ok || !note_cells(recording, harvest, first_tensor, region))
        return error_no_memory(error);
    for (size_t i = first_node; i < graph->nodes.count; i++) {
        PlaceholderNote *note = &graph->nodes.items[i].attributes.note;
        if (graph->nodes.items[i].op == OP_PLACEHOLDER)
            snprintf(note->address, sizeof note->address, "%s",
                     code_address_text(&region->code).text);
    }
    region->has_sums = recorder->activity.sums > 0;
    region->has_unfitted_sums = findings.has_unfitted_sums;
    region->is_layer =
        is_layer(recorder, region, harvest->hazards.count > 0, findings.mirrors_tensor);
    if (region->kind == REGION_COMPUTES && region->code.is_system_library)
        region->kind = REGION_MOVES;
    return true;
}

void recorder_begin_region(Recorder *recorder) {
    enum { MAX_KEPT_PRODUCTS = 16 << 20 };
    Session *session = &recorder->session;
    const RecordOptions *options = recorder->options;
    size_t number = recorder->recording->regions.count;
    machine_begin_region(session->machine);
    bool keeps_all = options->keeps_products && number < options->keeps_products_count &&
                     options->keeps_products[number];
    session->formula->keeps_all_until = keeps_all ? MAX_KEPT_PRODUCTS : 0;
    recorder->activity = (Activity){0};
    for (int i = 0; i < SPAN_COUNT; i++)
        span_reset(&recorder->spans[i], &session->stack);
}

bool recorder_cut(Recorder *recorder, Error *error) {
    Recording *recording = recorder->recording;
    Session *session = &recorder->session;
    const Activity *activity = &recorder->activity;
    const Harvest *harvest = machine_end_region(session->machine, error);
    if (!harvest || !end_watch_end_region(&recorder->watch, error))
        return false;
    if (recorder->watch.ending == ENDING_REPEAT)
        return true;
    if (activity->sums > 0 && ++recorder->regions_with_sums == 2)
        end_watch_note_driver(&recorder->watch);
    Region region = {.kind = activity->dynamic ? REGION_COMPUTES
                             : activity->moves ? REGION_MOVES
                                               : REGION_PREPARES_CONSTANTS};
    const Span *span = recorder->spans;
    while (!span->has_work && span != &recorder->spans[SPAN_OF_REST])
        span++;
    region.code = locate(recorder, span_address(span));
    region.depth = span->has_work ? span->depth : span->lowest_before;
    region.depth_before = span->lowest_before;
    region.depth_after = span->has_work ? span->lowest_since : span->lowest_before;
    if (recorder->watch.ending == ENDING_NONE && session->pause.thread == session->run.thread) {
        region.end_address = session->pause.address;
        region.end_hits = session->pause.hits;
    }
    if (!list_push(&recording->regions, region))
        return error_no_memory(error);
    // Numbering is for the second try, after sums have fitted no operator.
    if (!lift(recorder, harvest, list_last(&recording->regions), error) ||
        (recorder->options->keeps_products && !lift_buffers(&recorder->target, error)))
        return false;
    recorder_begin_region(recorder);
    if (recorder->options->on_region)
        recorder->options->on_region(recorder->options->context, recording->regions.count - 1,
                                     list_last(&recording->regions));
    return true;
}
