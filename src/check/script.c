#include "check/script.h"

#include <math.h>

#include "check/cells.h"

typedef enum { SCORES_FLAT, SCORES_LARGE, SCORES_NEGATIVE, SCORES_KINDS } ScoresKind;

typedef struct {
    const Recording *recording;
    double *scores;
    size_t count;
} Trial;

// They keep their order.
static void draw_scores(const Trial *trial, const double *usual, ScoresKind kind) {
    double lowest = INFINITY, highest = -INFINITY;
    for (size_t i = 0; i < trial->count; i++) {
        lowest = fmin(lowest, usual[i]);
        highest = fmax(highest, usual[i]);
    }
    for (size_t i = 0; i < trial->count; i++) {
        double share = highest > lowest ? (usual[i] - lowest) / (highest - lowest) : 0;
        trial->scores[i] = kind == SCORES_FLAT    ? (1 + share) / 2 / (double)trial->count
                           : kind == SCORES_LARGE ? 1000 * (1 + share)
                                                  : 1000 * (share - 2);
    }
}

static bool put_scores(void *context, Run *run, Error *error) {
    const Trial *trial = context;
    const Recording *recording = trial->recording;
    bool ok = cells_put_scores(run, recording, trial->scores, error);
    for (size_t i = 0; ok && recording->ending == ENDING_EXIT && recording->networks.count == 1 &&
                       i <= recording->networks.items[0].last_region;
         i++)
        ok = !recording->regions.items[i].layer_function ||
             target_plant(run->thread, recording->regions.items[i].layer_function) ||
             error_no_memory(error);
    return ok;
}

static bool is_score(const Trial *trial, Token token) {
    for (size_t i = 0; i < trial->count; i++)
        for (int scale = 1; scale <= 100; scale *= 100)
            if (fabs(token.value - scale * trial->scores[i]) <=
                2 * token.slack + RELATIVE_TOLERANCE * fabs(token.value))
                return true;
    return false;
}

static bool has_token(const Channel *channel, Token token) {
    FOR_EACH (const Token *, other, &channel->tokens)
        if (other->form == token.form)
            return true;
    return false;
}

// A number that another run does not repeat is a time. Without `again`, all count. One with few
// digits may be a constant that only this case prints, such as the threshold that was missed.
static bool has_other_number(const Trial *trial, const Baseline *baseline,
                             const Transcript *transcript, const Transcript *again) {
    enum { MAX_TOKENS = 4096, MIN_STEPS_OF_RESULT = 200 };
    for (size_t sink = 0; sink < transcript->channels.count; sink++) {
        const Channel *channel = transcript_channel(transcript, sink);
        for (size_t i = 0; !channel->is_binary && !channel->is_diagnostic &&
                           i < channel->tokens.count && i < MAX_TOKENS;
             i++) {
            Token token = channel->tokens.items[i];
            if (!token.is_integer && !token.is_label && isfinite(token.value) &&
                fabs(token.value) >= MIN_STEPS_OF_RESULT * token.slack && !is_score(trial, token) &&
                !has_token(transcript_channel(baseline->transcripts, sink), token) &&
                (!again || has_token(transcript_channel(again, sink), token)))
                return true;
        }
    }
    return false;
}

bool script_check(const Study *study, const Baseline *baseline, const double *usual,
                  const InputTensors *inputs, const char **fault, Error *error) {
    size_t count = (size_t)recording_output_size(study->recording);
    AUTO_FREE double *scores = array_new(double, count);
    Trial trial = {study->recording, scores, count};
    Script script = {.inputs = inputs, .intervention = {put_scores, &trial}};
    bool ok = scores || error_no_memory(error);
    *fault = NULL;
    for (ScoresKind kind = 0; ok && !*fault && kind < SCORES_KINDS; kind++) {
        Transcript transcript, again = {0};
        draw_scores(&trial, usual, kind);
        ok = transcript_take(&transcript, study, &script, error);
        // A later inference prints scores of its own.
        bool prints_other = ok && study->recording->ending == ENDING_EXIT &&
                            study->recording->networks.count == 1 &&
                            has_other_number(&trial, baseline, &transcript, NULL) &&
                            (ok = transcript_take(&again, study, &script, error)) &&
                            has_other_number(&trial, baseline, &transcript, &again);
        *fault = transcript.has_met_breakpoint ? "on other scores, the script runs further layers"
                 : prints_other ? "on other scores, the script prints numbers that are none of them"
                                : NULL;
        transcript_free(&transcript);
        transcript_free(&again);
    }
    return ok;
}
