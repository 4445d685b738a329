#include "check/explanation.h"

#include <math.h>

#include "support/bits.h"

// More elements out of turn than this are no remark on a listing, but another that has gone wrong.
enum { MAX_MENTIONS = 2 };
// More floats than this with one value in two runs are no times, but such as a Relu's results.
enum { MAX_COINCIDENCES = 3 };
// Finding a token takes a pass over the outputs. What is not found within this many steps is a gap.
static const int64_t MAX_SEARCH_STEPS = 400000000;

// How far an output has been listed. The counts go on past its size when it is listed again.
typedef struct {
    size_t first, size, row; // of the output among all elements; the length of its last axis
    size_t next;
    size_t reach; // constants may be the elements from `next` up to here, as zeros of a Relu are
    size_t shown;
    size_t mentions;   // of elements out of turn, since the last in turn
    bool has_unranked; // an element that no rank explains as well
    bool has_skipped;
    unsigned unfit_scales; // that some listed number without a percent sign does not have
} Listed;

typedef struct {
    const Evidence *evidence;
    size_t sink;
    const Channel *channels[RUNS];
    Token tokens[RUNS]; // at the current place
    size_t place;
    Listed *outputs;
    size_t current; // the output that was listed last
    bool *is_shown;
    bool may_pick;          // in this channel, which then holds text
    size_t scores, indices; // that are picked by their rank; a label counts as an index
    size_t integers, coincidences;
    Map non_outputs; // by form
    int64_t steps_left;
    Explanation *result;
} Reader;

static double element_of(const Reader *reader, int run, size_t element) {
    return reader->evidence->rounds[run].ours[PRECISION_OWN][element];
}

static double allowed_at(const Reader *reader, int run, size_t element) {
    return allowance_of(&reader->evidence->rounds[run].allowance, element);
}

// A percentage is often cut off rather than rounded.
static Token as_share(Token token) {
    return (Token){.value = token.value / 100,
                   .slack = token.slack / (token.is_integer ? 50 : 100)};
}

// Without the sign, only a number that stays within 0 and 100 passes for a percentage.
static bool may_be_percentage(const Reader *reader) {
    for (int run = 0; !reader->tokens[0].is_percentage && run < RUNS; run++)
        if (reader->tokens[run].value < 0 || reader->tokens[run].value > 100.01F)
            return false;
    return reader->tokens[0].is_percentage || !reader->channels[0]->is_binary;
}

// An input that overflows on either side shows nothing.
static bool is_near(const Reader *reader, int run, Token token, size_t element) {
    double number = element_of(reader, run, element);
    return !isfinite(number) || (run > 0 && !isfinite(token.value)) ||
           fabs(token.value - number) <= token.slack + allowed_at(reader, run, element);
}

enum { SCALE_AS_IS = 1, SCALE_PERCENT = 2, ALL_SCALES = 3 };

// Those at which the tokens are the element.
static unsigned fitting_scales(const Reader *reader, size_t element) {
    bool as_is = true;
    bool as_percentage = reader->tokens[0].is_percentage ||
                         (!reader->tokens[0].is_integer && may_be_percentage(reader));
    for (int run = 0; run < RUNS && (as_is || as_percentage); run++) {
        as_is = as_is && is_near(reader, run, reader->tokens[run], element);
        as_percentage =
            as_percentage && is_near(reader, run, as_share(reader->tokens[run]), element);
    }
    return (as_is ? SCALE_AS_IS : 0) | (as_percentage ? SCALE_PERCENT : 0);
}

static bool is_element(const Reader *reader, size_t element) {
    return fitting_scales(reader, element) != 0;
}

// Whether some rank among `count` elements has the tokens' values in every run.
static bool has_rank(Reader *reader, const Token *tokens, size_t first, size_t count) {
    int64_t lowest = 0;
    int64_t end = (int64_t)count;
    for (int run = 0; run < RUNS && lowest < end && reader->steps_left > 0; run++) {
        int64_t above = 0;
        int64_t near = 0;
        for (size_t i = first; i < first + count; i++) {
            bool is_it = is_near(reader, run, tokens[run], i);
            near += is_it;
            above += !is_it && element_of(reader, run, i) > tokens[run].value;
        }
        lowest = max_of(lowest, above);
        end = min_of(end, above + near);
        reader->steps_left -= (int64_t)count;
    }
    return lowest < end && reader->steps_left > 0;
}

// Classes may be counted from 0 or from 1.
static bool is_index(Reader *reader, size_t first, size_t count) {
    for (int origin = 0; origin < 2; origin++) {
        Token scores[RUNS];
        bool is_within = true;
        for (int run = 0; is_within && run < RUNS; run++) {
            double index = reader->tokens[run].value - (double)origin;
            is_within = reader->tokens[run].is_integer && index >= 0 && index < (double)count;
            scores[run] =
                (Token){.value = is_within ? element_of(reader, run, first + (size_t)index) : 0};
        }
        if (is_within && has_rank(reader, scores, first, count))
            return true;
    }
    return false;
}

static bool is_score(Reader *reader, size_t first, size_t count) {
    Token shares[RUNS];
    for (int run = 0; run < RUNS; run++)
        shares[run] = as_share(reader->tokens[run]);
    return has_rank(reader, reader->tokens, first, count) ||
           (may_be_percentage(reader) && has_rank(reader, shares, first, count));
}

// From a whole output, or from one of its rows.
static bool is_picked(Reader *reader, bool (*is_it)(Reader *, size_t first, size_t count)) {
    for (size_t i = 0; reader->may_pick && i < reader->evidence->graph->outputs.count; i++) {
        const Listed *output = &reader->outputs[i];
        if (is_it(reader, output->first, output->size))
            return true;
        for (size_t at = 0; output->row > 1 && output->row < output->size && at < output->size;
             at += output->row)
            if (is_it(reader, output->first + at, output->row))
                return true;
    }
    return false;
}

static size_t element_count(const Reader *reader) {
    const Listed *last = &reader->outputs[reader->evidence->graph->outputs.count - 1];
    return last->first + last->size;
}

// Any element will do, as for a program that prints the scores above a threshold.
static bool is_member(Reader *reader, int run, Token token) {
    for (size_t i = 0; i < element_count(reader) && --reader->steps_left > 0; i++)
        if (is_near(reader, run, token, i) ||
            (may_be_percentage(reader) && is_near(reader, run, as_share(token), i)))
            return true;
    return false;
}

// With few digits or many elements, any number would be a member.
static bool is_member_beyond_chance(Reader *reader) {
    static const double MAX_CHANCE = 1e-3;
    double chance = 1;
    for (int run = 0; run < RUNS; run++) {
        double shared = reader->evidence->rounds[run].allowance.shared;
        if (!is_member(reader, run, reader->tokens[run]))
            return false;
        chance *= fmin(1, 2 * (reader->tokens[run].slack + shared) * (double)element_count(reader) *
                              RELATIVE_TOLERANCE / shared);
    }
    return chance < MAX_CHANCE;
}

static bool is_echo_of_input(Reader *reader) {
    const Evidence *evidence = reader->evidence;
    for (size_t i = 0; i < evidence->graph->inputs.count; i++) {
        const Value *input = graph_value(evidence->graph, evidence->graph->inputs.items[i]);
        for (int64_t k = 0; k < shape_size(&input->shape) && --reader->steps_left > 0; k++) {
            bool is_it = true;
            for (int run = 0; is_it && run < RUNS; run++)
                is_it = fabs(reader->tokens[run].value -
                             element_get(input->type, evidence->inputs[run].numbers[i], k)) <=
                        1.01F * reader->tokens[run].slack;
            if (is_it)
                return true;
        }
    }
    return false;
}

static void note_gap(Reader *reader, GapKind kind, int run) {
    if (reader->result->gap.kind == GAP_NONE &&
        (kind != GAP_NUMBER || !reader->evidence->has_other_networks))
        reader->result->gap = (Gap){kind, reader->sink, reader->place, run};
}

// `element` is SIZE_MAX for a pick.
static bool add_match(Reader *reader, size_t element) {
    Match match = {reader->place, element != SIZE_MAX, {0}};
    for (int run = 0; run < RUNS; run++)
        match.allowed[run] =
            (float)(match.is_listed ? allowed_at(reader, run, element)
                                    : reader->evidence->rounds[run].allowance.shared);
    return list_push(&reader->result->matches, match);
}

static bool is_whole(const Listed *output) {
    return output->reach / output->size * output->size >= output->next;
}

static void pass_constant(Reader *reader) {
    // The 0 of "class 0" is no score of 0.3.
    for (int run = 0; run < RUNS && reader->tokens[0].is_integer; run++)
        reader->tokens[run].slack = 0;
    for (size_t i = 0; i < reader->evidence->graph->outputs.count; i++) {
        Listed *output = &reader->outputs[i];
        output->reach += output->reach < output->next + output->size &&
                         is_element(reader, output->first + output->reach % output->size);
    }
}

static bool list_element(Reader *reader, size_t number, size_t at) {
    Listed *output = &reader->outputs[number];
    const Listed *before = &reader->outputs[reader->current];
    bool is_new = output->next == 0;
    output->has_unranked = output->has_unranked || !is_picked(reader, is_score);
    if (number != reader->current && before->has_unranked && output->has_unranked &&
        ((is_new && number < reader->current) ||
         (!is_whole(before) && !before->has_skipped && before->size <= MAX_PRINTABLE)))
        note_gap(reader, GAP_ORDER, 0);
    // With no sign to say otherwise, all of an output has one scale.
    if (!reader->tokens[0].is_percentage && at < output->size)
        output->unfit_scales |= ALL_SCALES & ~fitting_scales(reader, output->first + at);
    if (output->unfit_scales == ALL_SCALES)
        note_gap(reader, GAP_NUMBER, 0);
    output->shown += at < output->size;
    output->mentions = 0;
    output->next = output->reach = at + 1;
    reader->current = number;
    return add_match(reader, output->first + at % output->size);
}

// The output that was listed last has the first claim.
static bool find_next_element(const Reader *reader, size_t *number, size_t *at) {
    size_t count = reader->evidence->graph->outputs.count;
    for (size_t i = 0; i < count; i++) {
        *number = (reader->current + i) % count;
        const Listed *output = &reader->outputs[*number];
        for (*at = output->next; *at <= output->reach; ++*at)
            if (is_element(reader, output->first + *at % output->size))
                return true;
    }
    return false;
}

// An element out of turn may be mentioned beside the whole output, or end an excerpt.
static bool take_other_element(Reader *reader) {
    for (size_t i = 0; i < reader->evidence->graph->outputs.count; i++) {
        Listed *output = &reader->outputs[i];
        for (size_t k = 0; k < output->size && --reader->steps_left > 0; k++) {
            if (!is_element(reader, output->first + k))
                continue;
            if (reader->is_shown[i] ||
                (output->reach >= output->size && ++output->mentions <= MAX_MENTIONS))
                return true;
            if (output->size <= MAX_PRINTABLE || (k < output->next && !output->has_skipped))
                note_gap(reader, GAP_ORDER, 0);
            output->has_skipped = output->has_unranked = true;
            output->shown += k >= output->next;
            output->next = output->reach = (size_t)max_of((int64_t)output->next, (int64_t)k + 1);
            return true;
        }
    }
    return false;
}

static bool is_unsteady(const Reader *reader, int run) {
    return map_find(reader->evidence->unsteady, token_key(reader->sink, reader->place, run));
}

// A time with few digits may have two steady values by chance, but hardly three. And a small
// integer counts or names some of the outputs.
static bool is_harmless(const Reader *reader) {
    bool is_small = reader->evidence->may_pick && !reader->evidence->is_end_unseen;
    bool has_twins = false;
    for (int run = 0; run < RUNS; run++) {
        Token token = reader->tokens[run];
        is_small &=
            token.is_integer && token.value >= 0 && token.value <= (double)element_count(reader);
        has_twins |= token.form == reader->tokens[(run + 1) % RUNS].form;
    }
    return !reader->channels[0]->is_binary && (is_small || has_twins);
}

static bool count_constant_pick(Reader *reader) {
    enum { FIRST_PLACES = 4096 };
    if (!reader->evidence->may_pick || reader->place >= FIRST_PLACES ||
        (!reader->tokens[0].is_label && !is_picked(reader, is_index)))
        return true;
    MapValue *count = map_insert(&reader->result->constant_picks, reader->tokens[0].form);
    if (count)
        count->number++;
    return count;
}

static bool count_non_output(Reader *reader) {
    bool ok = reader->tokens[0].is_integer || reader->non_outputs.count > MAX_PRINTABLE ||
              map_insert(&reader->non_outputs, reader->tokens[0].form);
    reader->result->non_outputs = reader->non_outputs.count;
    return ok;
}

static bool read_place(Reader *reader) {
    bool varies = false;
    bool is_steady = true;
    bool is_label = false;
    for (int run = 0; run < RUNS; run++) {
        reader->tokens[run] = reader->channels[run]->tokens.items[reader->place];
        varies |= reader->tokens[run].form != reader->tokens[0].form;
        is_steady &= !is_unsteady(reader, run);
        is_label |= reader->tokens[run].is_label;
    }
    reader->integers += reader->tokens[0].is_integer;
    if (!varies && !count_constant_pick(reader))
        return false;
    if (is_label) {
        reader->indices += varies;
        return !varies || !is_steady || add_match(reader, SIZE_MAX);
    }
    if (!varies) {
        pass_constant(reader);
        return count_non_output(reader);
    }
    size_t number;
    size_t at;
    // Of two classes, the better one's index is the second's probability, rounded.
    if (is_picked(reader, is_index)) {
        reader->indices++;
        return add_match(reader, SIZE_MAX);
    }
    if (find_next_element(reader, &number, &at))
        return list_element(reader, number, at);
    if (!is_steady)
        return true;
    if (is_picked(reader, is_score)) {
        reader->scores++;
        return add_match(reader, SIZE_MAX);
    }
    if ((is_harmless(reader) && reader->tokens[0].is_integer) || take_other_element(reader) ||
        (is_harmless(reader) && ++reader->coincidences <= MAX_COINCIDENCES))
        return true;
    if (is_echo_of_input(reader))
        return count_non_output(reader);
    if (!(reader->may_pick && is_member_beyond_chance(reader)))
        note_gap(reader, GAP_NUMBER, 0);
    return true;
}

// All scores in the order of their size are a ranking only if something says whose they are.
static bool is_merely_sorted(const Reader *reader) {
    return reader->indices == 0 && reader->scores > 2 && !reader->outputs[0].has_unranked &&
           reader->result->matches.count == element_count(reader) && reader->integers == 0;
}

static void finish_listings(Reader *reader, bool was_cut_short) {
    if (is_merely_sorted(reader)) {
        reader->place = 0;
        note_gap(reader, GAP_ORDER, 0);
    }
    for (size_t i = 0; i < reader->evidence->graph->outputs.count; i++) {
        const Listed *output = &reader->outputs[i];
        bool is_listed = output->next > 0 && output->reach >= output->size && !output->has_skipped;
        bool is_excerpt = output->size > MAX_PRINTABLE && 2 * output->shown <= output->size;
        bool is_partial = output->has_unranked && !is_listed && !reader->is_shown[i];
        // A later inference may lack the end of its listing.
        if ((is_partial && !is_excerpt && !was_cut_short) ||
            (is_listed && !is_whole(output) && output->next > 2 * output->size && !was_cut_short))
            note_gap(reader, GAP_MISSING, 0);
        reader->result->shows_excerpt |= is_partial && is_excerpt;
        reader->result->listed += output->has_unranked ? output->shown : 0;
        reader->is_shown[i] |= is_listed;
    }
}

static bool is_in_all_runs(Reader *reader, Token token) {
    bool is_found = true;
    for (int run = 0; is_found && run < RUNS; run++) {
        const Channel *channel = reader->channels[run];
        is_found = false;
        for (size_t i = 0; !is_found && i < channel->tokens.count && --reader->steps_left > 0; i++)
            is_found = channel->tokens.items[i].form == token.form;
    }
    return is_found;
}

// The runs have printed unequal amounts, so no place means the same in all. What only some of them
// print may be a constant as well, such as the threshold that a score has missed, but that is
// short.
static void read_runs_apart(Reader *reader) {
    static const float MIN_STEPS_OF_RESULT = 200;
    for (int run = 0; run < RUNS; run++) {
        const Channel *channel = reader->channels[run];
        for (reader->place = 0; reader->place < channel->tokens.count; reader->place++) {
            Token token = channel->tokens.items[reader->place];
            if (token.is_integer || token.is_label || is_unsteady(reader, run) ||
                is_in_all_runs(reader, token))
                continue;
            bool is_output = !channel->is_binary && is_member(reader, run, token);
            reader->result->has_picks |= is_output;
            if (!is_output && fabs(token.value) >= MIN_STEPS_OF_RESULT * token.slack) {
                note_gap(reader, GAP_NUMBER, run);
                return;
            }
        }
    }
}

static bool describe_outputs(Reader *reader) {
    const Graph *graph = reader->evidence->graph;
    reader->outputs = calloc(graph->outputs.count, sizeof *reader->outputs);
    for (size_t i = 0, first = 0; reader->outputs && i < graph->outputs.count; i++) {
        const Shape *shape = &graph_value(graph, graph->outputs.items[i])->shape;
        reader->outputs[i] =
            (Listed){.first = first,
                     .size = (size_t)shape_size(shape),
                     .row = shape->rank ? (size_t)shape->dims[shape->rank - 1] : 1};
        first += reader->outputs[i].size;
    }
    return reader->outputs;
}

// NOLINTNEXTLINE(readability-non-const-parameter): the reader writes to it
bool explain_channel(const Evidence *evidence, size_t sink, bool *is_shown,
                     Explanation *explanation, Error *error) {
    Reader reader = {.evidence = evidence,
                     .sink = sink,
                     .is_shown = is_shown,
                     .steps_left = MAX_SEARCH_STEPS,
                     .result = explanation};
    explanation_free(explanation);
    size_t count = SIZE_MAX;
    bool are_equally_long = true;
    bool was_cut_short = false;
    for (int run = 0; run < RUNS; run++) {
        reader.channels[run] = transcript_channel(&evidence->transcripts[run], sink);
        size_t own = reader.channels[run]->tokens.count;
        count = own < count ? own : count;
        are_equally_long &= own == reader.channels[0]->tokens.count;
        was_cut_short |= evidence->transcripts[run].was_cut_short;
    }
    reader.may_pick = evidence->may_pick && !reader.channels[0]->is_binary;
    bool ok = describe_outputs(&reader);
    // The last number of a text that was cut short may lack digits.
    count -= was_cut_short && count > 0 && !reader.channels[0]->is_binary;
    if (ok && (are_equally_long || was_cut_short)) {
        for (; ok && reader.place < count && explanation->gap.kind == GAP_NONE; reader.place++)
            ok = read_place(&reader);
        finish_listings(&reader, was_cut_short);
    } else if (ok) {
        read_runs_apart(&reader);
    }
    free(reader.outputs);
    map_free(&reader.non_outputs);
    return ok || error_no_memory(error);
}

void explanation_free(Explanation *explanation) {
    list_free(&explanation->matches);
    map_free(&explanation->constant_picks);
    *explanation = (Explanation){0};
}
