#include "check/picking.h"

#include <math.h>
#include <string.h>

#include "check/cells.h"
#include "support/bits.h"

enum { MAX_TRIALS = 20, MIN_TRIALS = 6, MAX_PLACES = 64 };
static const double MAX_SECONDS = 0.4;

typedef struct {
    const Recording *recording;
    ValueId output;
    size_t size;
    float *scores;
} Trial;

static size_t best_of(const float *scores, size_t size) {
    size_t best = 0;
    for (size_t i = 1; i < size; i++)
        best = scores[i] > scores[best] ? i : best;
    return best;
}

static bool put_scores(void *context, Run *run, Error *error) {
    const Trial *trial = context;
    const Recording *recording = trial->recording;
    Observed *by_tensor = calloc(recording->tensors.all.count, sizeof *by_tensor);
    if (!by_tensor)
        return error_no_memory(error);
    for (size_t t = 0; t < recording->tensors.all.count; t++)
        if (graph_representative(&recording->graph, recording->tensors.all.items[t].value) ==
            trial->output)
            by_tensor[t] = (Observed){trial->output, trial->size, trial->scores, NULL};
    bool ok = true;
    for (size_t i = 0; ok && i < recording->model_regions; i++)
        ok = cells_run_to(run, &recording->regions.items[i], error);
    ok = ok && cells_write(run, recording, &recording->regions.items[recording->model_regions - 1],
                           by_tensor, error);
    free(by_tensor);
    return ok;
}

// Shuffles the scores and lets each class win in turn. They may also be made far larger.
// None gets smaller, since a program may name a default class when it is unsure.
static size_t draw_scores(const Trial *trial, const float *usual, int number, bool is_large) {
    enum { LARGE = 1000 };
    Random random = random_stream(number);
    float *scores = memcpy(trial->scores, usual, trial->size * sizeof *usual);
    for (size_t i = trial->size; i > 1; i--) {
        size_t k = (size_t)(random_uniform(&random) * (float)i) % i;
        float held = scores[i - 1];
        scores[i - 1] = scores[k];
        scores[k] = held;
    }
    size_t best = best_of(scores, trial->size);
    size_t winner = (size_t)number * (trial->size / MAX_TRIALS + 1) % trial->size;
    float top = scores[best];
    scores[best] = scores[winner];
    scores[winner] = top + fabsf(top) / 8;
    float lowest = top;
    for (size_t i = 0; i < trial->size; i++)
        lowest = fminf(lowest, scores[i]);
    for (size_t i = 0; is_large && i < trial->size; i++)
        scores[i] = LARGE * (scores[i] - lowest + 1);
    return best_of(scores, trial->size);
}

// The integers that a run has printed in the places that we look at; NAN where it has none.
typedef struct {
    float values[MAX_PLACES];
    size_t best;
} Shown;

typedef struct {
    const Study *study;
    const Baseline *baseline;
    const InputTensors *inputs;
    const float *usual_scores;
    Trial trial;
    struct {
        size_t sink, place;
    } places[MAX_PLACES]; // of the integers that may be classes
    size_t place_count;
    bool names_class[MAX_PLACES]; // it changes when the scores are only shuffled
    int count;                    // of trials, the first half of which keep the scores' size
    Shown shown[MAX_TRIALS];
} Picking;

static void find_places(Picking *picking) {
    for (size_t sink = 0; sink < picking->baseline->sink_count; sink++) {
        const Channel *channel = transcript_channel(picking->baseline->transcripts, sink);
        for (size_t i = 0; i < channel->tokens.count && picking->place_count < MAX_PLACES; i++) {
            Token token = channel->tokens.items[i];
            if (channel->is_binary || !token.is_integer || token.value < -1 ||
                token.value > (float)picking->trial.size)
                continue;
            picking->places[picking->place_count].sink = sink;
            picking->places[picking->place_count++].place = i;
        }
    }
}

static Shown read_places(const Picking *picking, const Transcript *transcript, size_t best) {
    Shown shown = {.best = best};
    for (size_t i = 0; i < picking->place_count; i++) {
        size_t sink = picking->places[i].sink;
        const Channel *channel = transcript_channel(transcript, sink);
        bool is_alike = !transcript->has_failed &&
                        channel->tokens.count ==
                            transcript_channel(picking->baseline->transcripts, sink)->tokens.count;
        const Token *token = is_alike ? &channel->tokens.items[picking->places[i].place] : NULL;
        shown.values[i] = token && token->is_integer ? token->value : NAN;
    }
    return shown;
}

static bool run_trial(Picking *picking, int number, Shown *shown, Error *error) {
    size_t best =
        draw_scores(&picking->trial, picking->usual_scores, number, 2 * number >= picking->count);
    Script script = {.inputs = picking->inputs, .intervention = {put_scores, &picking->trial}};
    Transcript transcript;
    bool ok = transcript_take(&transcript, picking->study, &script, error);
    *shown = read_places(picking, &transcript, best);
    transcript_free(&transcript);
    return ok;
}

// Classes may be counted from 0 or from 1. A negative number says that there is none.
static bool shows_best(const Picking *picking, const Shown *shown, int origin) {
    bool has_class = false;
    for (size_t i = 0; i < picking->place_count; i++) {
        float index = shown->values[i] - (float)origin;
        if (!picking->names_class[i] || !(shown->values[i] >= 0))
            continue;
        if (index == (float)shown->best)
            return true;
        has_class = true;
    }
    return !has_class;
}

static bool always_shows_best(const Picking *picking, const Shown *shown, int count) {
    bool does[2] = {true, true};
    for (int i = 0; i < 2 * count; i++)
        does[i % 2] &= shows_best(picking, &shown[i / 2], i % 2);
    return does[0] || does[1];
}

// If it does, a slow program need not be run again.
static bool shows_best_on_fresh_inputs(Picking *picking, const ModelRound *rounds) {
    Shown shown[RUNS];
    for (int run = 0; run < RUNS; run++)
        shown[run] = read_places(picking, &picking->baseline->transcripts[run],
                                 best_of(rounds[run].ours[PRECISION_FLOAT32], picking->trial.size));
    memset(picking->names_class, true, sizeof picking->names_class);
    return always_shows_best(picking, shown, RUNS);
}

// A count of how often a class has won takes only two values here.
static bool changes_among_classes(const Picking *picking, size_t place) {
    size_t size = picking->trial.size;
    int different = 0;
    for (int i = 0; 2 * i < picking->count; i++) {
        float value = picking->shown[i].values[place];
        bool is_new = !isnan(value);
        for (int k = 0; k < i; k++)
            is_new &= picking->shown[k].values[place] != value;
        if (value > (float)size)
            return false;
        different += is_new;
    }
    return different > 2 || (different == 2 && picking->place_count < size);
}

static bool run_trials(Picking *picking, bool *is_wrong, Error *error) {
    for (int i = 0; i < picking->count; i++)
        if (!run_trial(picking, i, &picking->shown[i], error))
            return false;
    for (size_t k = 0; k < picking->place_count; k++)
        picking->names_class[k] = changes_among_classes(picking, k);
    // A time is a small integer too, but does not repeat itself.
    for (int i = 0;
         i < picking->count && !always_shows_best(picking, picking->shown, picking->count); i++) {
        Shown again;
        if (!run_trial(picking, i, &again, error))
            return false;
        for (size_t k = 0; k < picking->place_count; k++)
            picking->names_class[k] &= !islessgreater(again.values[k], picking->shown[i].values[k]);
    }
    *is_wrong = !always_shows_best(picking, picking->shown, picking->count);
    return true;
}

bool picking_check(const Study *study, const Baseline *baseline, const ModelRound *rounds,
                   const InputTensors *inputs, bool *is_wrong, Error *error) {
    const Graph *graph = &study->recording->graph;
    const Shape *shape = &graph_value(graph, graph->outputs.items[0])->shape;
    Picking picking = {
        study,
        baseline,
        inputs,
        rounds[0].ours[PRECISION_FLOAT32],
        .trial = {study->recording, graph->outputs.items[0], (size_t)shape_size(shape), NULL},
        .count = (int)fmin(MAX_TRIALS, MAX_SECONDS / study->observation->seconds)};
    // Of a map or a batch, each row has a best class of its own.
    int long_axes = 0;
    for (int axis = 0; axis < shape->rank; axis++)
        long_axes += shape->dims[axis] > 1;
    *is_wrong = false;
    find_places(&picking);
    if (graph->outputs.count > 1 || long_axes != 1 || picking.place_count == 0 ||
        (picking.count < MIN_TRIALS && shows_best_on_fresh_inputs(&picking, rounds)))
        return true;
    picking.count = (int)max_of(picking.count, MIN_TRIALS);
    bool ok = ((picking.trial.scores = malloc(picking.trial.size * sizeof(float))) ||
               error_no_memory(error)) &&
              run_trials(&picking, is_wrong, error);
    free(picking.trial.scores);
    return ok;
}
