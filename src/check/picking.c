#include "check/picking.h"

#include <math.h>
#include <string.h>

#include "check/cells.h"
#include "support/bits.h"

// Where time allows, each of up to MAX_CLASSES classes wins in two trials.
enum { MIN_TRIALS = 6, USUAL_TRIALS = 20, MAX_CLASSES = 128, MAX_TRIALS = 2 * MAX_CLASSES };
enum { MAX_PLACES = 64 };
static const double MAX_SECONDS = 0.4;

// Scores that a class may be picked from: all outputs, one of them, or a row along one of its axes.
typedef struct {
    size_t first, count, stride;
    bool is_row;
} Group;

// A run on scores of our choice.
typedef struct {
    double *scores;            // of all outputs
    double values[MAX_PLACES]; // the integers that it has printed; NAN where it has none
    Map words;                 // how often it has printed each
} Trial;

typedef struct {
    const Study *study;
    const Baseline *baseline;
    const InputTensors *inputs;
    size_t size; // of all outputs
    LIST(Group) groups;
    struct {
        size_t sink, place;
    } places[MAX_PLACES]; // of the integers that may be classes
    size_t place_count;
    bool names_class[MAX_PLACES]; // it changes when the scores are only shuffled
    int count;                    // of trials, the first half of which keep the scores' size
    Trial *trials;
    const Trial *running;
} Picking;

static size_t output_size(const Graph *graph, size_t output) {
    return (size_t)shape_size(&graph_value(graph, graph->outputs.items[output])->shape);
}

static bool find_groups(Picking *picking) {
    const Graph *graph = &picking->study->recording->graph;
    bool ok = true;
    for (size_t i = 0; ok && i < graph->outputs.count; picking->size += output_size(graph, i++)) {
        const Shape *shape = &graph_value(graph, graph->outputs.items[i])->shape;
        size_t size = output_size(graph, i);
        ok = size < 2 || list_push(&picking->groups, (Group){picking->size, size, 1, false});
        for (size_t axis = 0, stride = size; size > 0 && axis < (size_t)shape->rank; axis++) {
            size_t count = (size_t)shape->dims[axis];
            stride /= count;
            for (size_t row = 0; ok && count > 1 && count < size && row < size / count; row++)
                ok = list_push(&picking->groups,
                               (Group){picking->size + row / stride * stride * count + row % stride,
                                       count, stride, true});
        }
    }
    return ok && (graph->outputs.count == 1 ||
                  list_push(&picking->groups, (Group){0, picking->size, 1, false}));
}

static void find_places(Picking *picking) {
    for (size_t sink = 0; sink < picking->baseline->sink_count; sink++) {
        const Channel *channel = transcript_channel(picking->baseline->transcripts, sink);
        for (size_t i = 0; i < channel->tokens.count && picking->place_count < MAX_PLACES; i++) {
            Token token = channel->tokens.items[i];
            if (channel->is_binary || !token.is_integer || token.value < -1 ||
                token.value > (double)picking->size)
                continue;
            picking->places[picking->place_count].sink = sink;
            picking->places[picking->place_count++].place = i;
        }
    }
}

static double score_of(const Trial *trial, const Group *group, size_t index) {
    return trial->scores[group->first + index * group->stride];
}

// With a `sign` of -1, the lowest.
static size_t best_of(const Trial *trial, const Group *group, double sign) {
    size_t best = 0;
    for (size_t i = 1; i < group->count; i++)
        best = sign * score_of(trial, group, i) > sign * score_of(trial, group, best) ? i : best;
    return best;
}

// A search that is off by one misses the last class or the first, so each half of the trials begins
// with those. The others follow in a scattered order.
static size_t winner_of(int trial, int half, size_t size) {
    enum { PRIME = 7919 };
    if (trial % half < 2 || size <= 2)
        return trial % half % 2 == 0 ? size - 1 : 0;
    return 1 + (size_t)trial * PRIME % (size - 2);
}

// Shuffles an output's scores, and lets one class win.
static void draw_scores(double *scores, size_t size, size_t winner, Random *random) {
    for (size_t i = size; i > 1; i--) {
        size_t k = (size_t)(random_uniform(random) * (double)i) % i;
        double held = scores[i - 1];
        scores[i - 1] = scores[k];
        scores[k] = held;
    }
    size_t best = best_of(&(Trial){.scores = scores}, &(Group){0, size, 1, false}, 1);
    double top = scores[best];
    scores[best] = scores[winner];
    scores[winner] = top + fabs(top) / 8;
}

// Keeps each output's order. No score gets smaller, since a program may name a default class when
// it is unsure.
static void enlarge_scores(const Graph *graph, double *scores) {
    enum { LARGE = 1000 };
    for (size_t i = 0; i < graph->outputs.count; scores += output_size(graph, i++)) {
        Group all = {0, output_size(graph, i), 1, false};
        double lowest = scores[best_of(&(Trial){.scores = scores}, &all, -1)];
        for (size_t k = 0; k < all.count; k++)
            scores[k] = LARGE * (scores[k] - lowest + 1);
    }
}

static bool put_scores(void *context, Run *run, Error *error) {
    const Picking *picking = context;
    return cells_put_scores(run, picking->study->recording, picking->running->scores, error);
}

static bool read_transcript(const Picking *picking, const Transcript *transcript, Trial *trial) {
    for (size_t i = 0; i < picking->place_count; i++) {
        size_t sink = picking->places[i].sink;
        const Channel *channel = transcript_channel(transcript, sink);
        bool is_alike = !transcript->has_failed &&
                        channel->tokens.count ==
                            transcript_channel(picking->baseline->transcripts, sink)->tokens.count;
        const Token *token = is_alike ? &channel->tokens.items[picking->places[i].place] : NULL;
        trial->values[i] = token && token->is_integer ? token->value : NAN;
    }
    for (size_t sink = 0; !transcript->has_failed && sink < transcript->channels.count; sink++) {
        const Channel *channel = transcript_channel(transcript, sink);
        for (size_t i = 0; i < channel->words.count; i++) {
            MapValue *count = map_insert(&trial->words, channel->words.items[i]);
            if (!count)
                return false;
            count->number++;
        }
    }
    return true;
}

static bool run_trial(Picking *picking, Trial *trial, Error *error) {
    Script script = {.inputs = picking->inputs, .intervention = {put_scores, picking}};
    Transcript transcript;
    picking->running = trial;
    bool ok = transcript_take(&transcript, picking->study, &script, error) &&
              (read_transcript(picking, &transcript, trial) || error_no_memory(error));
    transcript_free(&transcript);
    return ok;
}

// Indices

// The ranks that the class at a place has had in all trials, and how often it was the best.
typedef struct {
    size_t lowest, end;
    int shown, best;
} Ranks;

// Classes may be counted from 0 or from 1. A negative number says that there is none.
static Ranks find_ranks(const Picking *picking, size_t place, const Group *group, int origin,
                        bool counts_best) {
    Ranks ranks = {0, group->count, 0, 0};
    for (int t = 0; t < picking->count && (counts_best || ranks.lowest < ranks.end); t++) {
        const Trial *trial = &picking->trials[t];
        if (!(trial->values[place] >= 0))
            continue;
        ranks.shown++;
        double index = trial->values[place] - (double)origin;
        size_t above = 0;
        size_t equal = 0;
        for (size_t i = 0; index >= 0 && index < (double)group->count && i < group->count; i++) {
            above += score_of(trial, group, i) > score_of(trial, group, (size_t)index);
            equal += score_of(trial, group, i) == score_of(trial, group, (size_t)index);
        }
        ranks.best += above == 0 && equal > 0;
        ranks.lowest = above > ranks.lowest ? above : ranks.lowest;
        ranks.end = above + equal < ranks.end ? above + equal : ranks.end;
    }
    return ranks;
}

typedef struct {
    bool is_explained[MAX_PLACES]; // it always has the same rank in some group
    const Group *best, *lowest;    // a group whose best class, or lowest, some place always has
} Indices;

static Indices explain_places(const Picking *picking) {
    Indices indices = {0};
    for (size_t place = 0; place < picking->place_count; place++) {
        for (size_t i = 0; picking->names_class[place] && i < 2 * picking->groups.count; i++) {
            const Group *group = &picking->groups.items[i / 2];
            Ranks ranks = find_ranks(picking, place, group, (int)(i % 2), false);
            if (ranks.lowest >= ranks.end || ranks.shown == 0)
                continue;
            indices.is_explained[place] = true;
            indices.best = ranks.lowest == 0 ? group : indices.best;
            indices.lowest = ranks.end == group->count ? group : indices.lowest;
        }
    }
    return indices;
}

// Beside a class that is right, a number may mean anything. But one that is the best class of a
// like row or of another output on most trials is meant to be that.
static bool is_mostly_best(const Picking *picking, size_t place, const Group *right) {
    for (size_t i = 0; i < 2 * picking->groups.count; i++) {
        const Group *group = &picking->groups.items[i / 2];
        if (group == right ||
            (group->is_row && (group->count != right->count || group->stride != right->stride)))
            continue;
        Ranks ranks = find_ranks(picking, place, group, (int)(i % 2), true);
        if (3 * ranks.best > 2 * picking->count)
            return true;
    }
    return false;
}

// As in a list of the classes above a threshold, or in the row and column of a peak.
static bool has_best_somewhere(const Picking *picking, const Group *whole, const Group *axis,
                               int origin) {
    for (const Trial *trial = picking->trials; trial < picking->trials + picking->count; trial++) {
        size_t best = best_of(trial, whole, 1) / axis->stride % axis->count + (size_t)origin;
        bool has_class = false;
        bool has_best = false;
        for (size_t i = 0; i < picking->place_count; i++) {
            has_class |= picking->names_class[i] && trial->values[i] >= 0;
            has_best |= picking->names_class[i] && trial->values[i] == (double)best;
        }
        if (has_class && !has_best)
            return false;
    }
    return true;
}

// How many rows each class has won always adds up to the same.
static bool are_counts(const Picking *picking) {
    double first = NAN;
    for (int t = 0; t < picking->count; t++) {
        double sum = 0;
        for (size_t i = 0; i < picking->place_count; i++)
            for (int k = 0; k < picking->count; k++)
                if (islessgreater(picking->trials[k].values[i], picking->trials[0].values[i])) {
                    sum += picking->trials[t].values[i];
                    break;
                }
        first = isnan(first) ? sum : first;
        if (islessgreater(sum, first))
            return false;
    }
    return true;
}

static Pick judge_indices(const Picking *picking) {
    Indices indices = explain_places(picking);
    const Group *right = indices.best ? indices.best : indices.lowest;
    for (size_t i = 0; right && i < picking->place_count; i++)
        if (picking->names_class[i] && !indices.is_explained[i] &&
            is_mostly_best(picking, i, right))
            return PICKS_OTHERWISE;
    if (right)
        return indices.best ? PICKS_BEST : PICKS_LOWEST;
    // The rows of an output follow it, and the first along each axis starts where it does.
    const Group *whole = NULL;
    FOR_EACH (const Group *, group, &picking->groups) {
        whole = group->is_row && whole ? whole : group;
        if (group->first == whole->first && (has_best_somewhere(picking, whole, group, 0) ||
                                             has_best_somewhere(picking, whole, group, 1)))
            return PICKS_BEST;
    }
    // The best may come further on in a long list.
    return are_counts(picking) || picking->place_count == MAX_PLACES ? PICKS_BEST : PICKS_OTHERWISE;
}

// A count of how often a class has won takes only two values here.
static bool changes_among_classes(const Picking *picking, size_t place) {
    int different = 0;
    for (int i = 0; 2 * i < picking->count; i++) {
        double value = picking->trials[i].values[place];
        bool is_new = !isnan(value);
        for (int k = 0; k < i; k++)
            is_new &= picking->trials[k].values[place] != value;
        if (value > (double)picking->size)
            return false;
        different += is_new;
    }
    return different > 2 || (different == 2 && picking->place_count < picking->size);
}

static bool check_indices(Picking *picking, Pick *pick, Error *error) {
    for (size_t k = 0; k < picking->place_count; k++)
        picking->names_class[k] = changes_among_classes(picking, k);
    // A time is a small integer too, but does not repeat itself.
    for (int i = 0; (*pick = judge_indices(picking)) == PICKS_OTHERWISE && i < picking->count;
         i++) {
        Trial again = {.scores = picking->trials[i].scores};
        bool ok = run_trial(picking, &again, error);
        map_free(&again.words);
        if (!ok)
            return false;
        for (size_t k = 0; k < picking->place_count; k++)
            picking->names_class[k] &=
                !islessgreater(again.values[k], picking->trials[i].values[k]);
    }
    return true;
}

// Labels

// Whether one half of the trials have not all printed the word equally often.
static bool is_label(const Picking *picking, const Trial *half, const MapEntry *word) {
    for (int i = 0; i < picking->count / 2; i++) {
        const MapValue *count = map_find(&half[i].words, word->key);
        if (!count || count->number != word->value.number)
            return true;
    }
    return false;
}

// Counts the trial's labels that the other has too.
static size_t count_labels(const Picking *picking, const Trial *trial, const Trial *other) {
    size_t count = 0;
    for (size_t i = 0; i < trial->words.capacity; i++) {
        const MapEntry *word = &trial->words.entries[i];
        const MapValue *theirs = word->used ? map_find(&other->words, word->key) : NULL;
        if (theirs && is_label(picking, picking->trials + picking->count / 2, word))
            count += (size_t)min_of((int64_t)word->value.number, (int64_t)theirs->number);
    }
    return count;
}

// Only the best score of each group stays, and the others fall behind in a new order.
static void draw_twin(const Picking *picking, const Trial *trial, double sign, bool keeps_columns,
                      Trial *twin) {
    Random random = random_stream((int)(trial - picking->trials));
    double last = INFINITY;
    for (size_t i = 0; i < picking->size; i++)
        twin->scores[i] = NAN;
    FOR_EACH (const Group *, group, &picking->groups) {
        size_t at = group->first + best_of(trial, group, sign) * group->stride;
        if (keeps_columns || group->stride == 1)
            last = fmin(last, sign * (twin->scores[at] = trial->scores[at]));
    }
    for (size_t i = 0; i < picking->size; i++)
        if (isnan(twin->scores[i]))
            twin->scores[i] = sign * (last - fabs(last) * (0.1 + random_uniform(&random)) / 2);
}

// Whether each trial has as many labels as a batch has rows, and its rows have another length.
static bool labels_each_row(const Picking *picking) {
    const Group *row = list_last(&picking->groups);
    size_t rows = picking->size / row->count;
    bool does = row->is_row && rows != row->count;
    for (int i = picking->count / 2; i < picking->count; i++)
        does &= count_labels(picking, &picking->trials[i], &picking->trials[i]) == rows;
    return does;
}

// Nothing says which label is whose. But the best class's must stay when only the others change.
static bool labels_follow(Picking *picking, double sign, bool *does, Error *error) {
    AUTO_FREE double *scores = array_new(double, picking->size);
    Trial twin = {.scores = scores};
    bool ok = scores || error_no_memory(error);
    bool are_rows = labels_each_row(picking);
    *does = true;
    for (int i = picking->count / 2; ok && *does && i < picking->count; i++) {
        const Trial *trial = &picking->trials[i];
        size_t labels = count_labels(picking, trial, trial);
        if (labels == 0)
            continue;
        draw_twin(picking, trial, sign, !are_rows, &twin);
        ok = run_trial(picking, &twin, error);
        *does = count_labels(picking, &twin, &twin) == 0 ||
                count_labels(picking, trial, &twin) >= (are_rows ? labels : 1);
        map_free(&twin.words);
    }
    return ok;
}

// The trial's labels, as one number, if the other has none of them. Otherwise 0.
static uint64_t lost_labels(const Picking *picking, const Trial *trial, const Trial *other) {
    uint64_t lost = 0;
    for (size_t i = 0; i < trial->words.capacity; i++) {
        const MapEntry *word = &trial->words.entries[i];
        if (!word->used || !is_label(picking, picking->trials, word))
            continue;
        if (map_find(&other->words, word->key))
            return 0;
        lost += word->key;
    }
    return lost;
}

// A label must also stay when all scores grow. One need not: the default for when it is unsure.
static bool labels_outlast_growth(Picking *picking, bool *do_so, Error *error) {
    AUTO_FREE double *scores = array_new(double, picking->size);
    Trial grown = {.scores = scores};
    bool ok = scores || error_no_memory(error);
    uint64_t unsure = 0;
    *do_so = true;
    for (int i = 0; ok && *do_so && i < picking->count / 2; i++) {
        if (!lost_labels(picking, &picking->trials[i], &(Trial){0}))
            continue;
        memcpy(scores, picking->trials[i].scores, picking->size * sizeof *scores);
        enlarge_scores(&picking->study->recording->graph, scores);
        ok = run_trial(picking, &grown, error);
        uint64_t lost =
            grown.words.count > 0 ? lost_labels(picking, &picking->trials[i], &grown) : 0;
        *do_so = !lost || !unsure || lost == unsure;
        unsure = lost ? lost : unsure;
        map_free(&grown.words);
    }
    return ok;
}

// A label that stands beside an index is taken to be its name. And a detector, with its many rows,
// names the best of only some of their columns.
static bool check_labels(Picking *picking, Pick *pick, Error *error) {
    enum { MAX_GROUPS = 64 };
    bool does = true;
    if (picking->groups.count > MAX_GROUPS || explain_places(picking).best)
        return true;
    if (!labels_outlast_growth(picking, &does, error))
        return false;
    if (!does) {
        *pick = PICKS_OTHERWISE;
        return true;
    }
    if (!labels_follow(picking, 1, &does, error))
        return false;
    if (does)
        return true;
    bool ok = labels_follow(picking, -1, &does, error);
    *pick = does ? PICKS_LOWEST : PICKS_OTHERWISE;
    return ok;
}

// If it does, a slow program need not be run again.
static bool shows_best_on_fresh_inputs(const Picking *picking, const ModelRound *rounds) {
    Picking fresh = *picking;
    fresh.trials = (Trial[RUNS]){0};
    fresh.count = RUNS;
    memset(fresh.names_class, true, sizeof fresh.names_class);
    bool ok = true;
    for (int run = 0; run < RUNS; run++) {
        fresh.trials[run].scores = rounds[run].ours[PRECISION_OWN];
        ok = ok &&
             read_transcript(picking, &picking->baseline->transcripts[run], &fresh.trials[run]);
        map_free(&fresh.trials[run].words);
    }
    return ok && explain_places(&fresh).best;
}

static bool run_trials(Picking *picking, const double *usual, Error *error) {
    const Graph *graph = &picking->study->recording->graph;
    int half = picking->count / 2;
    for (int t = 0; t < picking->count; t++) {
        Trial *trial = &picking->trials[t];
        Random random = random_stream(t);
        if (!(trial->scores = malloc(picking->size * sizeof *usual)))
            return error_no_memory(error);
        memcpy(trial->scores, usual, picking->size * sizeof *usual);
        for (size_t i = 0, first = 0; i < graph->outputs.count; first += output_size(graph, i++))
            draw_scores(trial->scores + first, output_size(graph, i),
                        winner_of(t + (int)i, half, output_size(graph, i)), &random);
        if (t >= half)
            enlarge_scores(graph, trial->scores);
        if (!run_trial(picking, trial, error))
            return false;
    }
    return true;
}

static bool is_worth_trials(const Picking *picking, const ModelRound *rounds) {
    bool is_slow = picking->count < MIN_TRIALS;
    bool has_words = false;
    for (size_t sink = 0; sink < picking->baseline->sink_count; sink++)
        has_words |= transcript_channel(picking->baseline->transcripts, sink)->words.count > 0;
    if (picking->place_count > 0)
        return picking->groups.count > 0 &&
               !(is_slow && shows_best_on_fresh_inputs(picking, rounds));
    return picking->groups.count > 0 && has_words &&
           (!is_slow || recording_compares_outputs(picking->study->recording));
}

bool picking_check(const Study *study, const Baseline *baseline, const ModelRound *rounds,
                   const InputTensors *inputs, Pick *pick, Error *error) {
    AUTO_FREE Trial *trials = array_new(Trial, MAX_TRIALS);
    Picking picking = {study, baseline, inputs, .trials = trials};
    bool ok = (trials && find_groups(&picking)) || error_no_memory(error);
    int64_t wanted =
        max_of(USUAL_TRIALS, picking.size <= MAX_CLASSES ? 2 * (int64_t)picking.size : 0);
    picking.count = (int)fmin((double)wanted, MAX_SECONDS / study->observation->seconds);
    find_places(&picking);
    *pick = PICKS_BEST;
    if (ok && is_worth_trials(&picking, rounds)) {
        picking.count = (int)max_of(picking.count, MIN_TRIALS) / 2 * 2;
        ok = run_trials(&picking, rounds[0].ours[PRECISION_OWN], error) &&
             (picking.place_count == 0 || check_indices(&picking, pick, error)) &&
             (*pick != PICKS_BEST || check_labels(&picking, pick, error));
    }
    for (int i = 0; trials && i < picking.count; i++) {
        free(trials[i].scores);
        map_free(&trials[i].words);
    }
    list_free(&picking.groups);
    return ok;
}
