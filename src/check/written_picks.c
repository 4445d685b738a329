#include "check/written_picks.h"

#include <math.h>
#include <string.h>

#include "check/cells.h"
#include "check/inputs.h"
#include "graph/ranges.h"
#include "support/bits.h"
#include "target/sinks.h"

// Where time allows, each of up to MAX_TRIALS classes wins a trial.
enum { MIN_TRIALS = 8, MAX_TRIALS = 128, MAX_TRIAL_BYTES = 256 << 20 };
static const double MAX_SECONDS = 1;

typedef enum { PART_NONE, PART_INDICES, PART_VALUES, PART_SCORES } Part;

// What a file may hold, one part after the other.
typedef struct {
    Part parts[2];
    ElementType index_type;
    int axis;
    int64_t count; // of the best in each row
    bool picks_last;
} Layout;

typedef struct {
    double *scores;
    uint8_t *bytes;
} Trial;

typedef struct {
    const Subject *subject;
    Recording *recording;
    Shape shape; // of the scores
    ElementType type;
    ValueRange range;
    int sink;
    uint64_t size; // of the file
    int count;
    Trial trials[MAX_TRIALS + 1]; // the last has ties
} Picker;

// A search may begin at 0 where scores can be negative, or treat large ones apart. And one that is
// off by one misses the last class or the first.
static void draw_scores(const Picker *picker, int number, double *scores) {
    enum { USUAL = 4, LARGE = 1000000 };
    int64_t size = shape_size(&picker->shape);
    double low = fmax(picker->range.low, number % 4 == 2 ? -LARGE : -USUAL);
    double high = fmin(picker->range.high, number % 4 == 3 ? LARGE : fmax(low, 0) + USUAL);
    high = number % 4 == 2 && low < 0 ? low / 2 : high;
    Random random = random_stream((unsigned)number);
    for (int64_t i = 0; i < size; i++) {
        double share = 0.9 * random_uniform(&random);
        scores[i] = low + (high - low) * (number == picker->count ? floor(2 * share) / 2 : share);
    }
    if (number < picker->count)
        scores[(size - 1 + number) % size] = high;
}

static int find_sink(const Sinks *sinks) {
    for (int sink = (int)sinks->files.count; sink-- > 0;)
        if (sink != SINK_STANDARD_ERROR && sinks_length(sinks, sink) > 0)
            return sink;
    return NO_SINK;
}

// Leaves the bytes NULL if the program does not write as much as on the first trial.
static bool run_trial(Picker *picker, int number, const InputTensors *inputs, Error *error) {
    Trial *trial = &picker->trials[number];
    if (!(trial->scores = array_new(double, (size_t)shape_size(&picker->shape))))
        return error_no_memory(error);
    draw_scores(picker, number, trial->scores);
    Run run;
    Error problem = {0};
    Stop stop = {0};
    bool has_run = run_start(&run, picker->subject, inputs->numbers, &problem) &&
                   cells_put_scores(&run, picker->recording, trial->scores, &problem);
    while (has_run && stop.kind != STOP_EXITED)
        has_run = target_run(run.target, &stop, &problem);
    const Sinks *sinks = has_run ? target_sinks(run.target) : NULL;
    if (sinks && number == 0 && (picker->sink = find_sink(sinks)) != NO_SINK)
        picker->size = sinks_length(sinks, picker->sink);
    if (sinks && picker->size > 0 && find_sink(sinks) == picker->sink &&
        sinks_length(sinks, picker->sink) == picker->size &&
        (!(trial->bytes = malloc(picker->size)) ||
         !sinks_read(sinks, picker->sink, 0, trial->bytes, picker->size)))
        (void)error_no_memory(&problem);
    run_end(&run);
    return problem.kind == ERROR_NONE || problem.kind == ERROR_PROGRAM ||
           error_set(error, problem.kind, "%s", problem.message);
}

static ValueId add_part(Graph *graph, ValueId scores, const Layout *layout, Part part) {
    Attributes along = {.axis = layout->axis,
                        .axes = 1u << layout->axis,
                        .keep_dims = graph_shape(graph, scores)->rank == 1,
                        .picks_last = layout->picks_last,
                        .size = layout->count,
                        .gives_indices = part == PART_INDICES};
    Op op = layout->count > 1 ? OP_TOP_K : part == PART_INDICES ? OP_ARG_MAX : OP_REDUCE_MAX;
    ValueId picked = part == PART_SCORES ? scores : graph_add_node(graph, op, &scores, 1, &along);
    return part == PART_INDICES ? graph_add_cast(graph, picked, layout->index_type) : picked;
}

// `fits` says whether the layout gives the bytes of the trials from `first` up to `end`.
static bool try_layout(const Picker *picker, const Layout *layout, int first, int end, bool *fits,
                       Error *error) {
    Graph graph = {0};
    int64_t size = shape_size(&picker->shape);
    ValueId scores = graph_add_typed_input(&graph, picker->type, picker->shape);
    AUTO_FREE void *numbers = array_new(double, (size_t)size);
    bool ok = numbers;
    for (int i = 0; ok && i < 2 && layout->parts[i]; i++)
        ok = list_push(&graph.outputs, add_part(&graph, scores, layout, layout->parts[i]));
    Evaluator *evaluator =
        ok && graph.error.kind == ERROR_NONE ? evaluator_new(&graph, error) : NULL;
    ok = *fits = evaluator;
    for (const Trial *trial = picker->trials + first; ok && *fits && trial < picker->trials + end;
         trial++) {
        elements_cast(picker->type, numbers, TYPE_FLOAT64, trial->scores, size);
        evaluator_forget_all(evaluator);
        ok = evaluator_set(evaluator, scores, numbers, error);
        *fits = trial->bytes;
        for (size_t i = 0, at = 0, bytes; ok && *fits && i < graph.outputs.count;
             i++, at += bytes) {
            ValueId id = graph.outputs.items[i];
            const void *ours = evaluator_get(evaluator, id, PRECISION_OWN, error);
            bytes = (size_t)graph_size(&graph, id) * type_size(graph_type(&graph, id));
            *fits = (ok = ours) && memcmp(ours, trial->bytes + at, bytes) == 0;
        }
    }
    evaluator_free(evaluator);
    graph_free(&graph);
    return ok || error_no_memory(error);
}

// Sets the count that fills the file, or else 0.
static void fit_count(const Picker *picker, Layout *layout) {
    int64_t size = shape_size(&picker->shape), length = picker->shape.dims[layout->axis];
    int64_t rest = (int64_t)picker->size, each = 0;
    for (int i = 0; i < 2; i++) {
        rest -= layout->parts[i] == PART_SCORES ? size * (int64_t)type_size(picker->type) : 0;
        each += layout->parts[i] == PART_INDICES  ? (int64_t)type_size(layout->index_type)
                : layout->parts[i] == PART_VALUES ? (int64_t)type_size(picker->type)
                                                  : 0;
    }
    each *= size / length;
    bool fits = length > 1 && rest > 0 && each > 0 && rest % each == 0 && rest / each <= length &&
                (double)length - 1 <= TYPE_INFO[layout->index_type].highest;
    layout->count = fits ? rest / each : 0;
}

// Leaves the count 0 if none fits. Ties among the best few are as near to each other as rounding
// can make them, so only an ArgMax has to tell which it takes.
static bool find_layout(const Picker *picker, Layout *layout, Error *error) {
    static const Part PARTS[][2] = {{PART_INDICES},
                                    {PART_VALUES, PART_INDICES},
                                    {PART_INDICES, PART_VALUES},
                                    {PART_SCORES, PART_INDICES},
                                    {PART_INDICES, PART_SCORES},
                                    {PART_VALUES}};
    static const ElementType TYPES[] = {TYPE_INT64, TYPE_INT32, TYPE_FLOAT32, TYPE_INT16,
                                        TYPE_UINT8};
    for (size_t i = 0; i < COUNT_OF(PARTS) * COUNT_OF(TYPES); i++) {
        for (int axis = picker->shape.rank; axis-- > 0;) {
            *layout = (Layout){.index_type = TYPES[i % COUNT_OF(TYPES)], .axis = axis};
            memcpy(layout->parts, PARTS[i / COUNT_OF(TYPES)], sizeof layout->parts);
            fit_count(picker, layout);
            bool fits = false;
            if (layout->count > 0 && !try_layout(picker, layout, 0, picker->count, &fits, error))
                return false;
            if (!fits)
                continue;
            layout->picks_last = layout->count == 1;
            return !layout->picks_last || try_layout(picker, layout, picker->count,
                                                     picker->count + 1, &layout->picks_last, error);
        }
    }
    layout->count = 0;
    return true;
}

static bool replace_outputs(const Picker *picker, const Layout *layout, Error *error) {
    Recording *recording = picker->recording;
    Graph *graph = &recording->graph;
    ValueId scores = graph->outputs.items[0];
    graph->outputs.count = recording->output_buffers.count = 0;
    graph->region = (int)recording->model_regions - 1;
    for (uint64_t i = 0, offset = 0; i < 2 && layout->parts[i]; i++) {
        ValueId id = add_part(graph, scores, layout, layout->parts[i]);
        if (id == NO_VALUE)
            return error_set(error, graph->error.kind, "%s", graph->error.message);
        OutputRun run = {picker->sink, offset, (uint64_t)graph_size(graph, id),
                         (uint8_t)type_size(graph_type(graph, id))};
        offset += run.count * run.size;
        if (!list_push(&graph->outputs, id) || !list_push(&recording->output_runs, run))
            return error_no_memory(error);
    }
    return graph_assign_names(graph, error);
}

bool written_picks_add(const Subject *subject, const Observation *observation, Recording *recording,
                       Error *error) {
    const Graph *graph = &recording->graph;
    if (graph->outputs.count != 1 || recording->printing.has_lone_test)
        return true;
    ValueId scores = graph->outputs.items[0];
    AUTO_FREE NodeList order = {0};
    AUTO_FREE ValueRange *ranges =
        graph_order(graph, &order, error) ? ranges_find(graph, &order) : NULL;
    if (!ranges)
        return error_no_memory(error);
    Picker picker = {subject, recording, *graph_shape(graph, scores), graph_type(graph, scores),
                     .range = ranges[scores]};
    int64_t size = shape_size(&picker.shape);
    int64_t affordable = min_of((int64_t)(MAX_SECONDS / observation->seconds),
                                MAX_TRIAL_BYTES / (int64_t)sizeof(double) / size);
    picker.count = (int)max_of(MIN_TRIALS, min_of(min_of(2 * size, MAX_TRIALS), affordable));
    InputTensors inputs;
    Random random = random_stream(0);
    bool ok = inputs_draw(&inputs, subject, graph, &random, 0, error);
    for (int i = 0; ok && i <= picker.count && (i == 0 || picker.trials[i - 1].bytes); i++)
        ok = run_trial(&picker, i, &inputs, error);
    Layout layout = {0};
    ok = ok && (!type_is_float(picker.type) || find_layout(&picker, &layout, error)) &&
         (layout.count == 0 || replace_outputs(&picker, &layout, error));
    for (int i = 0; i <= picker.count; i++) {
        free(picker.trials[i].scores);
        free(picker.trials[i].bytes);
    }
    inputs_free(&inputs);
    return ok;
}
