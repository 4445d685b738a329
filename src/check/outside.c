#include "check/outside.h"

#include <string.h>

#include "check/carried.h"
#include "check/decoded.h"
#include "check/picking.h"
#include "check/script.h"
#include "discover/state.h"
#include "support/bits.h"
#include "support/clock.h"
#include "support/parallel.h"

// How often each input is run again before a number counts as depending on it, and not on time.
enum { REPETITIONS = 2, MAX_FORCED_BRANCHES = 8 };
// A file of frames grows by this factor for as long as a run stays within the limits.
enum { GROWTH = 16, MAX_FRAMES = 1 << 16, MAX_FILE_BYTES = 16 << 20, MAX_TOKENS = 1 << 20 };
static const double MAX_SECONDS = 0.5;

// How the input files go on after what the model takes.
typedef struct {
    size_t frames; // the fewest in a file that is read frame by frame; 0 if there is no such file
    MemoryRange first_frames[MAX_INPUTS]; // by input, for those files
    uint64_t frame_bytes;
    bool has_rest;       // that is no frame
    bool is_open_ended;  // the program reads some file to its end
    bool has_fixed_file; // that is read once, and is the same for all frames
} Continuation;

typedef struct {
    const Study *study;
    Continuation rest;
    ModelRound *rounds;
    Evaluator *evaluator;
    int jobs;
    Checks *checks;
    InputTensors inputs[RUNS];
    Transcript transcripts[RUNS];
    Map unsteady;
    Explanation *explanations; // by sink
    size_t sink_count;
    Baseline baseline;  // the transcripts and their explanations
    Gap gap;            // the first of theirs
    size_t most_frames; // that a run has shown the model's results for
} Outside;

// The first code of the program's own that works on the model's results, or else its last layer.
static CodeAddress end_of_model(const Recording *recording) {
    if (recording->printing.has_derived)
        return recording->printing.derived_at;
    for (size_t i = recording->model_regions;
         recording->ending == ENDING_EXIT && i < recording->regions.count; i++)
        if (recording->regions.items[i].kind == REGION_COMPUTES)
            return recording->regions.items[i].code;
    return recording->regions.items[recording->model_regions - 1].code;
}

static CodeAddress start_of_model(const Recording *recording) {
    return recording->networks.items[recording->network].code;
}

// Adds a problem, which counts as the last layer's.
#define report(self, kind, code, ...)                                                              \
    problems_add(&(self)->checks->outside, kind, (int)(self)->study->recording->model_regions - 1, \
                 code, __VA_ARGS__)

static bool explain(Outside *outside, Error *error) {
    const Recording *recording = outside->study->recording;
    const Evidence evidence = {&recording->graph,
                               outside->rounds,
                               outside->inputs,
                               outside->transcripts,
                               &outside->unsteady,
                               recording_may_pick(recording),
                               recording->ending != ENDING_EXIT,
                               recording->networks.count > 1};
    AUTO_FREE bool *is_shown = array_new(bool, recording->graph.outputs.count);
    bool ok = is_shown;
    outside->gap = (Gap){0};
    // Files come first, since a program that writes its outputs may print a few of them too.
    for (size_t sink = outside->sink_count; ok && sink-- > 0;) {
        ok = explain_channel(&evidence, sink, is_shown, &outside->explanations[sink], error);
        if (outside->gap.kind == GAP_NONE)
            outside->gap = outside->explanations[sink].gap;
    }
    return ok;
}

static bool mark_unsteady(Outside *outside, int run, const Transcript *again) {
    for (size_t sink = 0; sink < outside->sink_count; sink++) {
        const Channel *first = transcript_channel(&outside->transcripts[run], sink);
        const Channel *second = transcript_channel(again, sink);
        for (size_t i = 0; i < first->tokens.count; i++)
            if ((i >= second->tokens.count ||
                 first->tokens.items[i].form != second->tokens.items[i].form) &&
                !map_insert(&outside->unsteady, token_key(sink, i, run)))
                return false;
    }
    return true;
}

static bool repeat_run(Outside *outside, int run, Error *error) {
    Transcript again;
    bool ok = transcript_take(&again, outside->study, &(Script){.inputs = &outside->inputs[run]},
                              error) &&
              (again.has_failed || mark_unsteady(outside, run, &again));
    transcript_free(&again);
    return ok;
}

// With all of the processor, the program may round otherwise than in the other checks.
static bool widen_allowances(Outside *outside, Error *error) {
    const Graph *graph = &outside->study->recording->graph;
    bool ok = true;
    for (int run = 0; ok && run < RUNS; run++) {
        Allowance *allowance = &outside->rounds[run].allowance;
        ok = inputs_give(&outside->inputs[run], graph, outside->evaluator, error);
        while (ok && !allowance_is_final(allowance))
            ok = allowance_widen(allowance, graph, outside->evaluator, error);
    }
    return ok;
}

// A gap stands once neither time nor rounding can be its cause.
static bool explain_patiently(Outside *outside, Error *error) {
    bool ok = explain(outside, error);
    for (int i = 0; ok && outside->gap.kind == GAP_NUMBER && i < REPETITIONS * RUNS; i++)
        ok = repeat_run(outside, (outside->gap.run + i) % RUNS, error) && explain(outside, error);
    return ok && (outside->gap.kind == GAP_NONE ||
                  (widen_allowances(outside, error) && explain(outside, error)));
}

static bool report_gap(Outside *outside) {
    const Recording *recording = outside->study->recording;
    const Gap *gap = &outside->gap;
    const Channel *channel = transcript_channel(&outside->transcripts[gap->run], gap->sink);
    CodeAddress code = end_of_model(recording);
    if (gap->kind == GAP_MISSING)
        return report(outside, PROBLEM_OUTPUT, code,
                      "%s has only some elements of the model's output", channel->name);
    size_t number = 1;
    for (size_t i = 0; i < gap->place; i++)
        number += !channel->tokens.items[i].is_label;
    char place[128];
    snprintf(place, sizeof place, "%s %zu of %s", channel->is_binary ? "word" : "number", number,
             channel->name);
    if (gap->kind == GAP_ORDER)
        return report(outside, PROBLEM_OUTPUT, code,
                      "%s is an output of the model, but not the next in its order", place);
    if (recording->ending != ENDING_EXIT && outside->explanations[gap->sink].matches.count > 0 &&
        outside->explanations[gap->sink].listed > 0)
        return report(outside, PROBLEM_STATE, code,
                      "%s is not the model's, though earlier ones are: the program keeps state "
                      "between inferences, or changes after some",
                      place);
    return report(outside, PROBLEM_OUTPUT, code,
                  "%s depends on the input and is no output of the model: the program %s", place,
                  recording->ending == ENDING_EXIT
                      ? "computes more than its layers"
                      : "computes more after what seemed to be a whole inference");
}

static bool has_matches(const Outside *outside) {
    for (size_t sink = 0; sink < outside->sink_count; sink++)
        if (outside->explanations[sink].matches.count > 0 || outside->explanations[sink].has_picks)
            return true;
    return false;
}

static size_t listed_count(const Outside *outside) {
    size_t listed = 0;
    for (size_t sink = 0; sink < outside->sink_count; sink++)
        listed += outside->explanations[sink].listed;
    return listed;
}

// Where a user would look for the result, the program shows as many floats as an output has, and
// yet nothing of the model's. NULL if it does not.
static const Channel *find_decoy(const Outside *outside) {
    enum { MIN_NUMBERS = 4 };
    const Recording *recording = outside->study->recording;
    const Graph *graph = &recording->graph;
    int64_t size = shape_size(&graph_value(graph, graph->outputs.items[0])->shape);
    const Channel *decoy = NULL;
    for (size_t sink = 0; sink < outside->sink_count; sink++) {
        const Channel *channel = transcript_channel(&outside->transcripts[0], sink);
        const Explanation *explanation = &outside->explanations[sink];
        if (channel->is_diagnostic)
            continue;
        if (explanation->matches.count > 0 || explanation->has_picks)
            return NULL;
        if ((int64_t)explanation->non_outputs >= max_of(min_of(size, MAX_PRINTABLE), MIN_NUMBERS))
            decoy = channel;
    }
    // The class may have been the same on all of our inputs.
    return recording->networks.count > 1 || recording_compares_outputs(recording) ? NULL : decoy;
}

// Fresh inputs seldom change the best class, and never pull a trigger. So what the recording has
// seen counts too.
static bool check_what_is_shown(Outside *outside) {
    const Recording *recording = outside->study->recording;
    const Channel *decoy = find_decoy(outside);
    if (decoy)
        return report(outside, PROBLEM_OUTPUT, end_of_model(recording),
                      "%s has other numbers in place of the model's output", decoy->name);
    size_t printed = 0;
    for (size_t sink = 0; sink < outside->sink_count; sink++) {
        const Channel *channel = transcript_channel(&outside->transcripts[0], sink);
        if (channel->is_binary && channel->tokens.count > 0 && !has_matches(outside) &&
            recording->output_runs.count == 0 && recording->networks.count == 1 &&
            !outside->study->subject->start.address)
            return report(outside, PROBLEM_OUTPUT, end_of_model(recording),
                          "what the program writes to %s is no output of the model, such as the "
                          "index of the best class",
                          channel->name);
        if (!channel->is_binary)
            printed = (size_t)max_of((int64_t)printed, (int64_t)outside->explanations[sink].listed);
        outside->checks->shows_excerpt |= outside->explanations[sink].shows_excerpt;
    }
    const Printing *printing = &recording->printing;
    if (printing->has_lone_test && listed_count(outside) == 0 && recording->output_runs.count == 0)
        return report(outside, PROBLEM_BRANCH, printing->lone_test_at,
                      "test that singles out some of the scores: on other inputs, the class that "
                      "is printed may not be the best");
    return !printing->has_choice || printed <= printing->formatted_count ||
           report(outside, PROBLEM_OUTPUT, printing->choice_at,
                  "the number that is printed here is an output of the model only on some inputs");
}

static size_t token_count(const Transcript *transcript) {
    size_t count = 0;
    for (size_t sink = 0; sink < transcript->channels.count; sink++)
        count += transcript->channels.items[sink].tokens.count;
    return count;
}

// Neighbours always differ, so that what one frame leaves behind shows in the next.
static uint8_t *draw_order(size_t frames) {
    uint8_t *order = calloc(frames, 1);
    Random random = random_stream(0);
    for (size_t i = 1; order && i < frames; i++)
        order[i] = (uint8_t)((order[i - 1] + 1 + (random_uniform(&random) < 0.5F)) % RUNS);
    return order;
}

// `tokens` gets how many the program has shown; 0 if it has failed.
static bool try_frames(Outside *outside, size_t frames, size_t *tokens, Error *error) {
    size_t sample_frames = outside->rest.frames;
    Script script = {.inputs = outside->inputs,
                     .order = outside->rest.has_fixed_file ? calloc(frames, 1) : draw_order(frames),
                     .frame_count = frames};
    Transcript transcript = {0};
    bool ok = script.order && transcript_take(&transcript, outside->study, &script, error);
    *tokens = transcript.has_failed ? 0 : token_count(&transcript);
    size_t stray =
        ok && !transcript.has_failed && !transcript.was_cut_short
            ? sequence_find_stray_frame(&outside->baseline, sample_frames, &script, &transcript)
            : 0;
    if (*tokens > 0)
        outside->most_frames = frames;
    if (stray)
        ok = report(outside, PROBLEM_STATE, start_of_model(outside->study->recording),
                    "in a file of %zu frames, the results are not the model's by frame %zu: the "
                    "program keeps state between inferences, or changes after some",
                    frames, stray);
    transcript_free(&transcript);
    free((void *)script.order);
    return ok;
}

static bool check_frames(Outside *outside, Error *error) {
    size_t sample_frames = outside->rest.frames;
    size_t tokens = token_count(&outside->transcripts[0]);
    for (size_t frames = sample_frames + 2;; frames *= GROWTH) {
        size_t before = tokens;
        double start = clock_seconds();
        if (!try_frames(outside, frames, &tokens, error))
            return false;
        // It takes only files of the sample's length.
        if (tokens == 0 && frames == sample_frames + 2 && sample_frames > 1)
            return try_frames(outside, sample_frames, &tokens, error);
        if (outside->checks->outside.count > 0 || tokens <= before ||
            GROWTH * tokens > MAX_TOKENS || GROWTH * frames > MAX_FRAMES ||
            GROWTH * frames * outside->rest.frame_bytes > MAX_FILE_BYTES ||
            (frames > GROWTH ? GROWTH : GROWTH / 4) * (clock_seconds() - start) > MAX_SECONDS)
            return true;
    }
}

// `problem` is reported if the outputs are others than on the first input.
static bool try_script(Outside *outside, const Script *script, ProblemKind kind, CodeAddress code,
                       const char *problem, Error *error) {
    Transcript transcript;
    bool ok = transcript_take(&transcript, outside->study, script, error) &&
              (transcript.has_failed || transcript.was_cut_short ||
               sequence_has_same_outputs(&outside->baseline, &transcript, script->forced) ||
               report(outside, kind, code, "%s", problem));
    transcript_free(&transcript);
    return ok;
}

// A copy of the whole file would then be no further frame.
static bool skips_header(const Graph *graph) {
    bool skips = false;
    FOR_EACH (const Node *, node, &graph->nodes) {
        if (node->op != OP_SLICE || node->inputs.count == 0 ||
            node->inputs.items[0] != graph->inputs.items[0])
            continue;
        int64_t start = 0;
        for (int axis = 0; axis < graph_value(graph, node->output)->shape.rank; axis++)
            start += node->attributes.slice.start[axis];
        if (start == 0)
            return false;
        skips = true;
    }
    return skips;
}

static Continuation continuation_of(const Study *study) {
    const Subject *subject = study->subject;
    const Graph *graph = &study->recording->graph;
    Continuation rest = {0};
    for (size_t i = 0; i < subject->input_count; i++)
        rest.is_open_ended |= subject->inputs[i].file->was_read_to_end;
    for (size_t i = 0; !subject->start.address && i + subject->state_count < subject->input_count;
         i++) {
        const DataFile *file = subject->inputs[i].file;
        FrameLayout layout = frame_layout(subject, graph, file);
        rest.has_rest |= layout.count == 0;
        if (layout.count < (file->was_read_to_end && !skips_header(graph) ? 1 : 2)) {
            rest.has_fixed_file = true;
            continue;
        }
        rest.frames = rest.frames == 0 || layout.count < rest.frames ? layout.count : rest.frames;
        rest.first_frames[i] = (MemoryRange){layout.begin, layout.size};
        rest.frame_bytes += subject->inputs[i].size;
    }
    return rest;
}

static bool check_decoded_file(Outside *outside, const DataFile *file, size_t kept, Error *error) {
    DataFile changed;
    bool fills_buffer;
    bool ok = decoded_change_file(outside->study, file, kept, &changed, &fills_buffer, error) &&
              (!fills_buffer ||
               try_script(outside, &(Script){.inputs = outside->inputs, .decoded = &changed},
                          PROBLEM_INPUT, outside->study->subject->start.code,
                          "the output depends on the input file other than through the buffer at "
                          "which the model begins",
                          error));
    list_free(&changed.bytes);
    return ok;
}

// Further inferences would take their own inputs from the changed file.
static bool check_decoded_files(Outside *outside, Error *error) {
    const Observation *observation = outside->study->observation;
    const Recording *recording = outside->study->recording;
    if (recording->ending != ENDING_EXIT || recording->networks.count > 1 || !has_matches(outside))
        return true;
    for (size_t i = 0; i < observation->candidate_count; i++) {
        const DataFile *file = &observation->files.items[i];
        if ((!file->is_named && !file->is_standard_input) || file->size > MAX_FILE_BYTES)
            continue;
        // A file with a header is still decoded if its first quarter stays. Others are changed
        // whole.
        if (!check_decoded_file(outside, file, file->size / 4, error) ||
            (outside->checks->outside.count == 0 && !check_decoded_file(outside, file, 0, error)))
            return false;
    }
    return true;
}

static bool check_rest_of_files(Outside *outside, Error *error) {
    if (outside->study->subject->start.address)
        return check_decoded_files(outside, error);
    // Where the header ends is a guess, which may have left some of the tensor behind.
    if (outside->study->subject->inputs[0].file->header > 0 && has_matches(outside) &&
        !try_script(outside, &(Script){.inputs = outside->inputs, .changes_header = true},
                    PROBLEM_INPUT, start_of_model(outside->study->recording),
                    "the output also depends on the byte before the model's input", error))
        return false;
    if (outside->rest.has_rest)
        return !has_matches(outside) ||
               try_script(outside, &(Script){.inputs = outside->inputs, .changes_rest = true},
                          PROBLEM_INPUT, start_of_model(outside->study->recording),
                          "the output also depends on bytes of the input file that the model does "
                          "not take",
                          error);
    return outside->rest.frames == 0 || check_frames(outside, error);
}

// A branch after the model may lead to other words, but the scores must stay the same.
static bool check_other_sides(Outside *outside, Error *error) {
    const Recording *recording = outside->study->recording;
    size_t listed = listed_count(outside);
    bool ok = true;
    for (size_t i = 0, tried = 0;
         ok && listed > 0 && i < recording->branches.count && tried < MAX_FORCED_BRANCHES; i++) {
        const Branch *branch = &recording->branches.items[i];
        if (!branch->is_outside_model || !branch->other_side || !branch->is_decision)
            continue;
        tried++;
        ok = try_script(outside, &(Script){.inputs = outside->inputs, .forced = branch},
                        PROBLEM_BRANCH, branch->code,
                        "branch on the outputs whose other side changes them: other inputs may "
                        "give other behaviour",
                        error);
    }
    return ok;
}

static bool check_picking(Outside *outside, Error *error) {
    const Recording *recording = outside->study->recording;
    int64_t size = recording_output_size(recording);
    int64_t listed = (int64_t)listed_count(outside);
    if (outside->checks->outside.count > 0 || recording->output_runs.count > 0 || listed >= size ||
        (listed > 0 && !recording_compares_outputs(recording)))
        return true;
    Pick pick;
    if (!picking_check(outside->study, &outside->baseline, outside->rounds, outside->inputs, &pick,
                       error))
        return false;
    outside->checks->picks_lowest = pick == PICKS_LOWEST;
    return pick != PICKS_OTHERWISE ||
           report(outside, PROBLEM_OUTPUT, end_of_model(recording),
                  "the class that is printed is not always that of the best score");
}

static bool check_script(Outside *outside, Error *error) {
    const Study *study = outside->study;
    const char *fault = NULL;
    if (!study->subject->is_interpreter || outside->checks->outside.count > 0)
        return true;
    return script_check(study, &outside->baseline, outside->rounds[0].ours[PRECISION_OWN],
                        outside->inputs, &fault, error) &&
           (!fault || report(outside, PROBLEM_BRANCH, end_of_model(study->recording), "%s", fault));
}

// `plain` is the script's run without its counters and its intervention. It starts empty.
static bool try_later_state(Outside *outside, const Script *script, Transcript *plain,
                            CodeAddress code, Error *error) {
    Transcript transcript = {0};
    Script unforced = {script->inputs, script->order, .frame_count = script->frame_count};
    bool ok =
        (plain->channels.count > 0 || transcript_take(plain, outside->study, &unforced, error)) &&
        transcript_take(&transcript, outside->study, script, error);
    if (ok && !transcript.has_crashed &&
        !sequence_has_same_frames(&outside->baseline, plain, &transcript))
        ok = report(outside, PROBLEM_STATE, code,
                    "a counter of inferences changes the results once it is large enough");
    transcript_free(&transcript);
    return ok;
}

static bool force_counters(Outside *outside, Script script, Transcript *plain, Error *error) {
    enum { WATCHED_FRAMES = 4 };
    const Study *study = outside->study;
    Counters counters = {0};
    Script watching = {script.inputs, script.order, WATCHED_FRAMES, .counters = &counters};
    Transcript transcript = {0};
    bool ok = counters_watch(&counters, study->recording) &&
              transcript_take(&transcript, study, &watching, error);
    // What the longest file has reached has been checked.
    double factor =
        study->observation->was_cut_short ? 0 : (double)outside->most_frames / WATCHED_FRAMES;
    for (size_t i = 0; ok && i < counters.probes.count && outside->checks->outside.count == 0;
         i++) {
        const Probe *probe = &counters.probes.items[i];
        Counters forced = {0};
        script.counters = &forced;
        ok = !probe_tests_counter(probe, factor) ||
             (counters_force(&forced, probe) &&
              try_later_state(outside, &script, plain, probe->code, error));
        counters_free(&forced);
    }
    transcript_free(&transcript);
    counters_free(&counters);
    return ok;
}

// A score that a counter changes shows in the flow of data. A class does not.
static bool age_counters(Outside *outside, Script script, Transcript *plain, Carried *carried,
                         Error *error) {
    enum { MAX_AGED_WORDS = 16 };
    script.intervention = (Intervention){carried_age, carried};
    bool ok = true;
    for (size_t i = 0, tried = 0; ok && outside->checks->outside.count == 0 &&
                                  tried < MAX_AGED_WORDS && i < carried->words.count;
         i++) {
        if (carried->words.items[i].step == 0)
            continue;
        tried++;
        carried->aged = i;
        ok = try_later_state(outside, &script, plain, end_of_model(carried->recording), error);
    }
    return ok;
}

// No file is long enough for `if (++runs > 1000000)`, so the program is taken there by force. A
// loop with a fixed number of turns has been run to its end.
static bool check_counters(Outside *outside, const Script *script, Carried *carried, Error *error) {
    bool has_no_end = outside->study->observation->was_cut_short ||
                      (outside->rest.is_open_ended && outside->most_frames > outside->rest.frames);
    Transcript plain = {0};
    bool ok =
        !has_no_end || !has_matches(outside) ||
        (force_counters(outside, *script, &plain, error) &&
         (listed_count(outside) > 0 || age_counters(outside, *script, &plain, carried, error)));
    transcript_free(&plain);
    return ok;
}

static bool follow_state(Outside *outside, const Carried *carried, Error *error) {
    Succession succession = {.carried = &carried->words};
    if (outside->most_frames > 1)
        memcpy(succession.frames, outside->rest.first_frames, sizeof succession.frames);
    bool is_found;
    CodeAddress code;
    Error problem = {0};
    // A program that takes only files of the sample's length fails.
    if (!state_find(outside->study->subject, outside->study->recording, &succession, outside->jobs,
                    &is_found, &code, &problem))
        return problem.kind == ERROR_PROGRAM ||
               error_set(error, problem.kind, "%s", problem.message);
    return !is_found ||
           report(outside, PROBLEM_STATE, code,
                  "the results depend on the inference before or on a counter: the program keeps "
                  "state between inferences");
}

static bool check_state(Outside *outside, Error *error) {
    const Recording *recording = outside->study->recording;
    if (outside->checks->outside.count > 0 ||
        (outside->most_frames < 2 && recording->ending != ENDING_REPEAT))
        return true;
    // An interpreter changes thousands of words with each inference.
    if (outside->study->subject->is_interpreter)
        return follow_state(outside, &(Carried){.recording = recording}, error);
    // A small network may wait for a long delay line to fill.
    enum { FEWEST = 6, FEW = 12, MANY = 1024 };
    static const uint8_t EQUAL_FRAMES[MANY] = {0};
    Carried carried = {recording, .inferences = (size_t)max_of(
                                      FEWEST, min_of((int64_t)outside->most_frames / 4, MANY))};
    Script script = {outside->inputs, outside->most_frames > 1 ? EQUAL_FRAMES : NULL,
                     .frame_count = FEW};
    Script finding = {script.inputs, script.order, carried.inferences,
                      .intervention = {carried_find, &carried}};
    Transcript unfinished;
    bool ok = transcript_take(&unfinished, outside->study, &finding, error) &&
              check_counters(outside, &script, &carried, error) &&
              (outside->checks->outside.count > 0 || follow_state(outside, &carried, error));
    transcript_free(&unfinished);
    list_free(&carried.words);
    return ok;
}

// Where the program writes its outputs and nothing else, the model's own check has seen it all.
static bool is_known_already(const Outside *outside, bool *is_known, Error *error) {
    const Study *study = outside->study;
    const Continuation *rest = &outside->rest;
    *is_known = study->recording->ending == ENDING_EXIT && !study->subject->is_interpreter &&
                !rest->has_rest && rest->frames < 2 &&
                !(study->subject->start.address && study->observation->candidate_count > 0);
    for (int run = 0; run < RUNS; run++)
        *is_known &= outside->rounds[run].has_written_nothing_else;
    if (!*is_known || rest->frames == 0)
        return true;
    // As a rule, it has read on only to refuse a file that is too long.
    static const uint8_t ORDER[] = {0, 1};
    Transcript transcript;
    bool ok = transcript_take(
        &transcript, study,
        &(Script){.inputs = outside->inputs, .order = ORDER, .frame_count = COUNT_OF(ORDER)},
        error);
    *is_known = transcript.has_failed;
    transcript_free(&transcript);
    return ok;
}

// The check of the model may have made the same run.
static bool take_transcript(Outside *outside, size_t run, Error *error) {
    ModelRound *round = &outside->rounds[run];
    if (!round->has_transcript || outside->rest.frames > 1)
        return transcript_take(&outside->transcripts[run], outside->study,
                               &(Script){.inputs = &outside->inputs[run]}, error);
    outside->transcripts[run] = round->transcript;
    round->transcript = (Transcript){0};
    round->has_transcript = false;
    return true;
}

static void take_beside_others(void *context, size_t run, int worker) {
    (void)worker;
    Outside *outside = context;
    if (!take_transcript(outside, run, &(Error){0}))
        outside->transcripts[run].has_failed = true;
}

// Sets `has_output` if there is anything to explain.
static bool take_transcripts(Outside *outside, bool *has_output, Error *error) {
    const Study *study = outside->study;
    *has_output = study->observation->write_count > 0 || study->recording->ending == ENDING_REPEAT;
    // A program that takes a lock fails beside a copy of itself, and is then run again alone.
    bool is_parallel = outside->jobs > 1 && *has_output && !study->observation->was_cut_short;
    if (is_parallel)
        parallel_run(outside->jobs, RUNS, take_beside_others, outside);
    for (int run = 0; *has_output && run < RUNS; run++) {
        Transcript *transcript = &outside->transcripts[run];
        if (!is_parallel || transcript->has_failed) {
            transcript_free(transcript);
            if (!take_transcript(outside, (size_t)run, error))
                return false;
        }
        *has_output = !transcript->has_crashed &&
                      !(transcript->was_cut_short && token_count(transcript) == 0);
        outside->sink_count =
            (size_t)max_of((int64_t)outside->sink_count, (int64_t)transcript->channels.count);
        if (transcript->has_crashed)
            return report(outside, PROBLEM_OUTPUT, end_of_model(study->recording),
                          "on a fresh input the program did not come to its end");
    }
    return true;
}

static bool look(Outside *outside, Error *error) {
    bool is_known;
    bool has_output = false;
    if (!is_known_already(outside, &is_known, error) ||
        (!is_known && !take_transcripts(outside, &has_output, error)))
        return false;
    if (!has_output)
        return true;
    outside->explanations = array_new(Explanation, outside->sink_count);
    if (!outside->explanations || !explain_patiently(outside, error))
        return false;
    if (outside->gap.kind != GAP_NONE)
        return report_gap(outside);
    outside->baseline =
        (Baseline){outside->transcripts, outside->explanations, outside->sink_count};
    return check_what_is_shown(outside) && check_rest_of_files(outside, error) &&
           check_other_sides(outside, error) && check_picking(outside, error) &&
           check_script(outside, error) && check_state(outside, error);
}

bool outside_check(const Study *study, ModelRound *rounds, Evaluator *evaluator, int jobs,
                   Checks *checks, Error *error) {
    Outside outside = {.study = study,
                       .rest = continuation_of(study),
                       .rounds = rounds,
                       .evaluator = evaluator,
                       .jobs = jobs,
                       .checks = checks};
    bool ok = true;
    for (int run = 0; ok && run < RUNS; run++)
        ok = model_round_draw_inputs(&rounds[run], study, &outside.inputs[run], error);
    // A step that fails without giving a reason has run out of memory.
    ok = ok && (look(&outside, error) || error_no_memory(error));
    for (int run = 0; run < RUNS; run++) {
        inputs_free(&outside.inputs[run]);
        transcript_free(&outside.transcripts[run]);
    }
    for (size_t sink = 0; outside.explanations && sink < outside.sink_count; sink++)
        explanation_free(&outside.explanations[sink]);
    free(outside.explanations);
    map_free(&outside.unsteady);
    return ok;
}
