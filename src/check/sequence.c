#include "check/sequence.h"

#include <math.h>

// One channel of the explained runs.
typedef struct {
    const Channel *channels[RUNS];
    const Match *matches;
    size_t count;
    bool was_cut_short; // so the last result may be incomplete
} Pattern;

static Pattern pattern_of(const Baseline *baseline, size_t sink) {
    const Explanation *explanation = &baseline->explanations[sink];
    Pattern pattern = {.matches = explanation->matches.items, .count = explanation->matches.count};
    for (int run = 0; run < RUNS; run++)
        pattern.channels[run] = transcript_channel(&baseline->transcripts[run], sink);
    return pattern;
}

static Token token_at(const Pattern *pattern, size_t match, int run) {
    return pattern->channels[run]->tokens.items[pattern->matches[match].place];
}

static bool fits(const Pattern *pattern, size_t match, int run, Token token) {
    Token known = token_at(pattern, match, run);
    float slack = known.is_integer && token.is_integer ? 0 : 2 * known.slack;
    return token.form == known.form ||
           fabs(token.value - known.value) <= slack + pattern->matches[match].allowed[run];
}

// Passes the tokens up to the last of the first `count` matches, as that run had them. Others may
// lie between, such as times and the numbers of frames.
static bool pass_matches(const Pattern *pattern, size_t count, int run, bool only_listed,
                         const Channel *channel, size_t *at) {
    for (size_t match = 0; match < count; match++) {
        if (only_listed && !pattern->matches[match].is_listed)
            continue;
        while (*at < channel->tokens.count &&
               !fits(pattern, match, run, channel->tokens.items[*at]))
            ++*at;
        if ((*at)++ >= channel->tokens.count)
            return false;
    }
    return true;
}

// After how many matches they begin again.
static size_t find_period(const Pattern *pattern) {
    for (size_t period = 1; period < pattern->count; period++) {
        bool repeats =
            pattern->count % period == 0 || (pattern->was_cut_short && 2 * period < pattern->count);
        for (size_t i = period; repeats && i < pattern->count; i++)
            for (int run = 0; repeats && run < RUNS; run++)
                repeats = fits(pattern, i - period, run, token_at(pattern, i, run));
        if (repeats)
            return period;
    }
    return pattern->count;
}

// A program that shows one result for the whole file must show that of one frame.
static bool shows_some_frame(const Pattern *pattern, const Channel *channel) {
    for (int run = 0; run < RUNS; run++)
        if (pass_matches(pattern, pattern->count, run, false, channel, &(size_t){0}))
            return true;
    return false;
}

static size_t find_stray_frame(const Pattern *pattern, size_t sample_frames, const Script *script,
                               const Channel *channel) {
    size_t period = find_period(pattern);
    if (period == 0 || sample_frames == 0)
        return 0;
    size_t results = pattern->count / period;
    size_t known_tokens = pattern->channels[0]->tokens.count;
    // There is room for every frame's results, but some of it holds constants.
    size_t stride = results > 1 ? pattern->matches[period].place - pattern->matches[0].place
                    : channel->is_binary ? period
                                         : known_tokens;
    if (results < sample_frames && known_tokens >= sample_frames * stride)
        return results + 1;
    // Some results are printed more often than others, such as those of a warm-up.
    if (results > sample_frames && results % sample_frames != 0)
        return 0;
    size_t frames = results < sample_frames ? results : sample_frames;
    size_t per_frame = results < sample_frames ? period : pattern->count / sample_frames;
    if (channel->tokens.count >= known_tokens + per_frame * (script->frame_count - frames) &&
        frames == sample_frames)
        frames = script->frame_count;
    if (frames == 1)
        return shows_some_frame(pattern, channel) ? 0 : script->frame_count;
    // A frame that is missing would be made up for by a later one, but too far on.
    size_t most_per_frame = known_tokens;
    for (size_t frame = 0, at = 0; frame < frames; frame++) {
        size_t start = at;
        if (!pass_matches(pattern, per_frame, script->order[frame], false, channel, &at) ||
            at - start > most_per_frame)
            return frame + 1;
        most_per_frame = known_tokens - (pattern->count - per_frame);
    }
    return 0;
}

// What each frame of the sample has printed, most of the further frames must print too. Not all,
// since it may be a time in whole milliseconds.
static bool has_lost_constant_pick(const Map *picks, size_t sample_frames, size_t known_tokens,
                                   const Script *script, const Channel *channel) {
    enum { MIN_FRAMES = 3 };
    if (sample_frames < MIN_FRAMES ||
        channel->tokens.count < known_tokens + script->frame_count - sample_frames)
        return false;
    for (size_t i = 0; i < picks->capacity; i++) {
        const MapEntry *pick = &picks->entries[i];
        if (!pick->used || pick->value.number < sample_frames)
            continue;
        size_t count = 0;
        for (size_t k = 0; k < channel->tokens.count; k++)
            count += channel->tokens.items[k].form == pick->key;
        if (2 * count < script->frame_count)
            return true;
    }
    return false;
}

size_t sequence_find_stray_frame(const Baseline *baseline, size_t sample_frames,
                                 const Script *script, const Transcript *transcript) {
    size_t frame = 0;
    for (size_t sink = 0; frame == 0 && sink < baseline->sink_count; sink++) {
        Pattern pattern = pattern_of(baseline, sink);
        const Channel *channel = transcript_channel(transcript, sink);
        frame = find_stray_frame(&pattern, sample_frames, script, channel);
        if (frame == 0 &&
            has_lost_constant_pick(&baseline->explanations[sink].constant_picks, sample_frames,
                                   pattern.channels[0]->tokens.count, script, channel))
            frame = script->frame_count;
    }
    return frame;
}

bool sequence_has_same_outputs(const Baseline *baseline, const Transcript *transcript,
                               bool only_listed) {
    for (size_t sink = 0; sink < baseline->sink_count; sink++) {
        Pattern pattern = pattern_of(baseline, sink);
        const Channel *channel = transcript_channel(transcript, sink);
        // In a bare list, one number less moves all the later ones to other classes.
        bool is_bare_list =
            only_listed && pattern.channels[0]->tokens.count == pattern.count && pattern.count > 2;
        if ((!only_listed || baseline->explanations[sink].listed > 0) &&
            channel->tokens.count + is_bare_list >= pattern.count &&
            !pass_matches(&pattern, pattern.count, 0, only_listed, channel, &(size_t){0}))
            return false;
    }
    return true;
}

// The first input's results in a channel.
typedef struct {
    size_t count;
    size_t end;     // the place after the last
    size_t longest; // the most tokens from the end of one to that of the next
} Results;

static Results find_results(const Pattern *pattern, const Channel *channel) {
    size_t period = find_period(pattern);
    Results results = {0};
    for (size_t at = 0; period > 0; results.count++, results.end = at) {
        if (!pass_matches(pattern, period, 0, false, channel, &at))
            break;
        if (at - results.end > results.longest)
            results.longest = at - results.end;
    }
    return results;
}

// Whether there is room for another result from `at` on, rather than just for a summary.
static bool has_room_for_result(const Pattern *pattern, const Channel *channel, size_t at) {
    enum { SUMMARY_NUMBERS = 3 };
    size_t numbers = 0;
    for (size_t i = at; i < channel->tokens.count; i++)
        numbers += !channel->tokens.items[i].is_label && !channel->tokens.items[i].is_integer;
    return numbers >= find_period(pattern) && (channel->is_binary || numbers > SUMMARY_NUMBERS);
}

bool sequence_has_same_frames(const Baseline *baseline, const Transcript *plain,
                              const Transcript *forced) {
    enum { PROGRESS_TOKENS = 8, CHANCE_MATCHES = 2 };
    for (size_t sink = 0; sink < baseline->sink_count; sink++) {
        Pattern pattern = pattern_of(baseline, sink);
        pattern.was_cut_short = baseline->transcripts->was_cut_short;
        const Channel *usual = transcript_channel(plain, sink);
        const Channel *channel = transcript_channel(forced, sink);
        Results expected = find_results(&pattern, usual);
        Results found = find_results(&pattern, channel);
        // The results of a program that never exits cannot be counted, but none may be left out.
        if (forced->was_cut_short) {
            size_t most = 2 * expected.longest + PROGRESS_TOKENS;
            if (expected.count > 1 &&
                (found.longest > most || channel->tokens.count - found.end > most))
                return false;
            continue;
        }
        // The number of a frame may have passed for a class in one run, and not in the other.
        if (pattern.count > 0 && token_at(&pattern, 0, 0).is_integer && !pattern.matches->is_listed)
            found.count += CHANCE_MATCHES;
        bool has_ended_early = 4 * channel->tokens.count <= 3 * usual->tokens.count;
        if (found.count < expected.count && !plain->was_cut_short && !has_ended_early)
            return false;
        if (found.count < expected.count && has_room_for_result(&pattern, channel, found.end))
            return false;
    }
    return true;
}
