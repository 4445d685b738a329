// Decides which files or buffers are the input, by recording the program on one candidate after
// another. Weights taken for the input give no network that can be lifted.
#include "discover/beginning.h"
#include "discover/buffer.h"
#include "discover/inputs.h"
#include "discover/split_inputs.h"
#include "driver/job.h"
#include "support/deadline.h"

// Following large weights as if they were an input would take all memory.
enum { MAX_CANDIDATES = 3, MAX_SECOND_GUESS_BYTES = 4 << 20 };

typedef struct {
    DataFile *file;        // NULL for a buffer
    const Factor *operand; // NULL unless the scout has found it
    bool is_long_shot;     // it is taken only if it leaves no doubt, and the others do
    bool is_raw;           // see list_raw_files
    bool must_not_parse;   // or else it is left for later
} Candidate;

typedef struct {
    Job *job;
    Observation *observation;
    const RecordOptions *options;
    Subject base; // with no inputs
    Candidate candidates[MAX_CANDIDATES];
    size_t candidate_count;
    const DataFile *anchor; // of the scout
    FirstLayer layer;
    LIST(const DataFile *) tried;
    const DataFile *passed_over; // for a later beginning, which may not be there
    CodeAddress obstacle;        // the step that has ruled out the latest precursor
    bool has_unwritten_input;
    // A buffer that the user's shapes do not fit. They may be those of the file that fills it.
    const DataFile *misfit;
    Error misfit_error;
    bool was_ignored; // the latest candidate had no bearing on the floats that the program wrote
} Search;

static bool is_settled(const Attempt *attempt) {
    return attempt->finding != FOUND_NOTHING && !attempt->may_follow_weights;
}

// A file may hold several inputs. Of the ways to divide it, the one with the simplest graph wins.
static bool record_divisions(Search *search, const Subject *whole, const RecordOptions *options,
                             Attempt *best, Error *error) {
    const Stages *stages = &search->job->stages;
    Divisions divisions;
    stages_tell(stages, (Event){EVENT_CANDIDATE, .subject = whole});
    bool ok = split_inputs(whole, options, &divisions, error);
    for (size_t i = 0; ok && i < divisions.count && !deadline_has_passed(); i++) {
        // What looked like several inputs may be rows that the model's first layer has copied.
        bool is_last_resort = divisions.ends_undivided && i > 0 && i + 1 == divisions.count;
        if (is_last_resort && best->finding == FOUND_WHOLE && !best->joins_rows)
            break;
        Attempt attempt = {divisions.subjects[i], .options = *options};
        ok = stages->record(&attempt, error) &&
             remedies_apply(stages, PHASE_SEARCH, &attempt, error);
        search->was_ignored |= attempt.recording.ignores_input;
        // The remedy for a loop over frames needs the first frame as an input of its own.
        bool hides_frames = is_last_resort && attempt.finding != FOUND_WHOLE &&
                            best->finding != FOUND_NOTHING &&
                            subject_may_read_frames(&best->subject);
        bool is_simpler = !attempt_is_more_complete(best, &attempt) &&
                          (attempt.nodes < best->nodes ||
                           (is_last_resort && best->joins_rows && attempt.finding == FOUND_WHOLE));
        attempt_keep_if(ok && !hides_frames &&
                            (attempt_is_more_complete(&attempt, best) || is_simpler),
                        best, &attempt);
    }
    return ok;
}

static bool list_files(Search *search, bool only_likely) {
    Observation *observation = search->observation;
    for (size_t i = 0; i < observation->candidate_count; i++) {
        DataFile *file = &observation->files.items[i];
        if (search->candidate_count < MAX_CANDIDATES &&
            (!only_likely || inputs_is_likely(observation, file)))
            search->candidates[search->candidate_count++] =
                (Candidate){file, .must_not_parse = only_likely};
    }
    return true;
}

static bool list_likely_files(Search *search, Error *error) {
    (void)error;
    return list_files(search, true);
}

static bool list_factors_of_first_layer(Search *search, Error *error) {
    Observation *observation = search->observation;
    FirstLayer *layer = &search->layer;
    // A program that has failed and said why has most likely not found its input.
    if (is_settled(&search->job->best) ||
        (observation->exit_status != 0 && observation->complaint[0]))
        return true;
    stages_tell(&search->job->stages, (Event){.kind = EVENT_SCOUT});
    if (!inputs_scout(observation, &search->base, search->anchor, layer, error))
        return false;
    const Factor *first = inputs_likelier_factor(observation, layer);
    const Factor *second = &layer->operands[first == layer->operands];
    search->has_unwritten_input =
        first->kind == FACTOR_UNWRITTEN || second->kind == FACTOR_UNWRITTEN;
    search->candidates[0] = (Candidate){first->file, first, .is_long_shot = false};
    search->candidates[1] = (Candidate){second->file, second, .is_long_shot = true};
    search->candidate_count = layer->has_found && !search->has_unwritten_input ? 2 : 0;
    return true;
}

static Subject subject_on(const Search *search, const DataFile *file) {
    Subject subject = search->base;
    subject.start = file->start;
    inputs_add(search->observation, &subject, file);
    return subject;
}

static bool is_worth_trying(const Search *search, const DataFile *file) {
    for (size_t i = 0; i < search->tried.count; i++)
        if (search->tried.items[i] == file)
            return file == search->passed_over && search->job->best.finding == FOUND_NOTHING;
    return search->job->best.finding == FOUND_NOTHING || file->address ||
           file->size <= MAX_SECOND_GUESS_BYTES;
}

static uint64_t buffer_count(const Attempt *attempt) {
    return attempt->subject.inputs[0].size / sizeof(float);
}

// Whether the file has a number of 1, 2, 4 or 8 bytes for each float of the attempt's input.
static bool fills_buffer(const Attempt *attempt, const DataFile *file) {
    uint64_t count = buffer_count(attempt);
    return file->size == count || file->size == 2 * count || file->size == 4 * count ||
           file->size == 8 * count;
}

// A buffer of floats may be no more than a file's integers, cast and scaled.
static bool list_raw_files(Search *search, Error *error) {
    const Attempt *best = &search->job->best;
    bool begins_at_buffer = best->finding != FOUND_NOTHING &&
                            best->subject.inputs[0].file->address &&
                            best->recording.tensors.typed_inputs.count == 0;
    for (size_t i = 0;
         begins_at_buffer && i < search->observation->candidate_count && i < MAX_CANDIDATES; i++) {
        DataFile *file = &search->observation->files.items[i];
        if (!is_worth_trying(search, file) ||
            (!file->is_named && search->observation->candidate_count > 1))
            continue;
        Subject subject = subject_on(search, file);
        bool is_parsed = false;
        bool has_header = false;
        if (!fills_buffer(best, file) &&
            (!observation_load(file, error) ||
             (!(is_parsed = file->is_parsed) && !inputs_are_parsed(&subject, &is_parsed, error)) ||
             (is_parsed && !beginning_guess_header(search->observation, &search->base, file,
                                                   buffer_count(best), &has_header, error))))
            return false;
        // Ids look parsed where the program tests their range.
        if (!is_parsed || has_header || inputs_is_likely(search->observation, file))
            search->candidates[search->candidate_count++] = (Candidate){file, .is_raw = true};
    }
    return true;
}

static bool list_other_files(Search *search, Error *error) {
    (void)error;
    return search->job->best.finding != FOUND_NOTHING || search->has_unwritten_input ||
           list_files(search, false);
}

// Whether the first computation has stored some of the input's numbers, cast in a way that we can
// state. Whatever else the program does with the file is then no decoder's work, and must be shown.
static bool has_cast_input(const Recording *recording) {
    const Region *region = recording_first_layer(recording);
    bool has_number = false;
    for (CellReader cell = cell_reader(&region->runs, &region->cells); cell_reader_next(&cell);) {
        const Node *node =
            graph_producer(&recording->graph, recording_value_of(recording, cell.tag));
        has_number |= !cell.is_leftover && node && node->op != OP_PLACEHOLDER;
    }
    return has_number && recording->tensors.typed_inputs.count > 0;
}

// To begin behind a cast that treats a few numbers otherwise would hide what an audit looks for.
static bool singles_out_numbers(const Attempt *attempt) {
    const Recording *recording = &attempt->recording;
    return !attempt->subject.start.address && has_cast_input(recording) &&
           code_address_equal(&attempt->unlifted_step, &recording_first_layer(recording)->code);
}

static bool record_candidate(Search *search, const Subject *subject, Attempt *attempt,
                             Error *error) {
    RecordOptions options = *search->options;
    const DataFile *file = subject->inputs[0].file;
    if (record_divisions(search, subject, &options, attempt, error))
        return true;
    if (!file->address || options.shape_count == 0 || error->kind != ERROR_INPUT)
        return false;
    search->misfit = file;
    search->misfit_error = *error;
    *error = (Error){0};
    options.shape_count = 0;
    return record_divisions(search, subject, &options, attempt, error);
}

// A file that the program parses has not been tried, since it may have a header.
static bool record_file(Search *search, const Candidate *candidate, DataFile *file,
                        Attempt *attempt, Error *error) {
    Subject subject = subject_on(search, file);
    subject.must_not_parse = candidate->must_not_parse;
    search->was_ignored = false;
    bool ok = observation_load(file, error) && record_candidate(search, &subject, attempt, error);
    attempt->subject.must_not_parse = false;
    if (!ok && error->kind == ERROR_PARSED) {
        *error = (Error){0};
        attempt_free(attempt);
        return file->is_parsed = true;
    }
    if (search->was_ignored && file->is_named && !search->job->ignored_file)
        search->job->ignored_file = file;
    return ok && (list_push(&search->tried, file) || error_no_memory(error));
}

// `file` may be NULL. `is_taken` says whether its attempt has become the best.
static bool try_file(Search *search, const Candidate *candidate, DataFile *file, bool is_precursor,
                     bool *is_taken, Error *error) {
    Attempt *best = &search->job->best;
    if (!file || !is_worth_trying(search, file))
        return true;
    Attempt attempt = {0};
    bool ok = record_file(search, candidate, file, &attempt, error);
    *is_taken = is_settled(&attempt) != is_settled(best) || candidate->is_long_shot
                    ? is_settled(&attempt)
                    : attempt_is_more_complete(&attempt, best);
    *is_taken &=
        !is_precursor ||
        (is_settled(&attempt) && (!attempt.unlifted_step.address || singles_out_numbers(&attempt)));
    if (is_precursor && attempt.unlifted_step.address)
        search->obstacle = attempt.unlifted_step;
    if (!file->address)
        search->passed_over = is_precursor && attempt.finding != FOUND_NOTHING ? file : NULL;
    if (candidate->is_raw)
        *is_taken = (is_settled(&attempt) ||
                     (fills_buffer(best, file) && attempt.finding != FOUND_NOTHING)) &&
                    (attempt.finding == FOUND_WHOLE || has_cast_input(&attempt.recording));
    file->header = *is_taken ? file->header : 0;
    attempt_keep_if(*is_taken, best, &attempt);
    return ok;
}

// The model begins at the earliest buffer from which all steps can be lifted.
static bool try_buffer(Search *search, const Candidate *candidate, Error *error) {
    Beginnings beginnings = {search->observation, &search->base, .factor = candidate->operand};
    bool ok = beginnings_find(&beginnings, error), is_taken = false;
    int source = list_last(&candidate->operand->precursors)->file;
    search->obstacle = (CodeAddress){0};
    for (DataFile *file;
         ok && !is_taken && (ok = beginnings_next(&beginnings, &file, error)) && file;) {
        file->unlifted_step = search->obstacle;
        file->source =
            file->address && source != NO_FILE ? &search->observation->files.items[source] : NULL;
        ok = try_file(search, candidate, file, !beginnings_are_over(&beginnings), &is_taken, error);
    }
    return ok;
}

static bool try_candidate(Search *search, const Candidate *candidate, Error *error) {
    const Attempt *best = &search->job->best;
    if (!candidate->is_raw && is_settled(best) &&
        (best->finding == FOUND_WHOLE || candidate->is_long_shot))
        return true;
    const Factor *operand = candidate->operand;
    if (operand && operand->kind == FACTOR_IN_BUFFER)
        return try_buffer(search, candidate, error);
    DataFile *file = candidate->file;
    bool is_array = operand && operand->kind == FACTOR_IN_IMAGE && operand->parts.count > 0 &&
                    best->may_follow_weights && search->observation->candidate_count == 0;
    return (!is_array ||
            buffer_make_array(search->observation, &search->base, operand, &file, error)) &&
           try_file(search, candidate, file, false, &(bool){false}, error);
}

static bool try_source(Search *search, bool (*list)(Search *, Error *), Error *error) {
    search->candidate_count = 0;
    bool ok = list(search, error);
    for (size_t i = 0; ok && i < search->candidate_count; i++)
        ok = try_candidate(search, &search->candidates[i], error);
    return ok;
}

// What the program itself put into a layer of a network that we have, such as a first state, leads
// to the same outputs.
static bool have_same_outputs(const Recording *a, const Recording *b) {
    const Region *last_a = &a->regions.items[a->model_regions - 1];
    const Region *last_b = &b->regions.items[b->model_regions - 1];
    if (a->output_runs.count > 0 && b->output_runs.count > 0)
        return a->output_runs.items[0].sink == b->output_runs.items[0].sink &&
               a->output_runs.items[0].offset == b->output_runs.items[0].offset;
    return last_a->code.address == last_b->code.address &&
           last_a->end_address == last_b->end_address && last_a->runs.count > 0 &&
           last_b->runs.count > 0 &&
           list_last(&last_a->runs)->place == list_last(&last_b->runs)->place;
}

// The best attempt's inputs and one more. False if no run can have them all at once.
static bool join(const Search *search, const DataFile *file, Subject *joint) {
    const Subject *known = &search->job->best.subject;
    *joint = search->base;
    joint->start = inputs_likelier_factor(search->observation, &search->layer)->shared_start;
    bool ok = known->inputs[0].file->address ? joint->start.address : !file->address;
    for (size_t i = 0; ok && i < known->input_count; i++)
        ok = inputs_add(search->observation, joint, known->inputs[i].file);
    return ok && inputs_add(search->observation, joint, file);
}

static bool append_networks(Networks *networks, const Networks *more, Error *error) {
    for (size_t i = 0; i < more->count; i++)
        if (!list_push(networks, more->items[i]))
            return error_no_memory(error);
    return true;
}

// Records `file` as one more input of the best attempt's network or, if no run can have both, as
// the input of `others`. One of those goes to `chosen` if it is the network that the user wants.
static bool try_further_input(Search *search, const DataFile *file, Networks *others,
                              Attempt *chosen, bool *is_input, Error *error) {
    Attempt *best = &search->job->best;
    Attempt attempt = {0};
    RecordOptions options = *search->options;
    Subject subject;
    if (join(search, file, &subject)) {
        bool ok = record_divisions(search, &subject, &options, &attempt, error);
        *is_input = is_settled(&attempt) && attempt.finding != FOUND_BEGINNING;
        attempt_keep_if(*is_input, best, &attempt);
        return ok;
    }
    size_t before = best->recording.networks.count + others->count;
    bool may_be_wanted = options.network >= before;
    options.network = may_be_wanted ? options.network - before : 0;
    options.shape_count = may_be_wanted ? options.shape_count : 0;
    subject = subject_on(search, file);
    subject.has_rivals = subject.reads_other_data = false;
    bool ok = record_divisions(search, &subject, &options, &attempt, error);
    const Networks *found = &attempt.recording.networks;
    *is_input = is_settled(&attempt) && !have_same_outputs(&attempt.recording, &best->recording);
    ok = ok && (!*is_input || append_networks(others, found, error));
    attempt_keep_if(*is_input && may_be_wanted && options.network < found->count, chosen, &attempt);
    return ok;
}

// Layers that work on constants may belong to another input, or to another network.
static bool look_further(Search *search, Error *error) {
    Job *job = search->job;
    Subject known = job->best.subject;
    AUTO_FREE Networks others = {0};
    Attempt chosen = {0};
    bool ok = true;
    for (bool is_input = true; ok && is_input && known.input_count < MAX_INPUTS;) {
        DataFile *file;
        is_input = false;
        ok = inputs_find_further(search->observation, &known, job->best.recording.has_other_data,
                                 &search->layer, &file, error) &&
             (!file || try_further_input(search, file, &others, &chosen, &is_input, error));
        if (is_input)
            known.inputs[known.input_count++] = (Input){file, .size = file->size / 4 * 4};
    }
    ok = ok && append_networks(&job->networks, &job->best.recording.networks, error) &&
         append_networks(&job->networks, &others, error);
    attempt_keep_if(ok && chosen.finding != FOUND_NOTHING, &job->best, &chosen);
    job->best.has_other_networks = ok && others.count > 0;
    return ok;
}

static bool guess_input(Search *search, Error *error) {
    const DataFile *anchors[MAX_ANCHORS];
    size_t anchor_count = inputs_list_anchors(search->observation, anchors);
    bool ok = try_source(search, list_likely_files, error);
    for (size_t i = 0; ok && i < anchor_count; i++) {
        search->anchor = anchors[i];
        ok = try_source(search, list_factors_of_first_layer, error);
    }
    if (!ok || !try_source(search, list_raw_files, error) ||
        !try_source(search, list_other_files, error))
        return false;
    const Attempt *best = &search->job->best;
    if (best->finding != FOUND_NOTHING && best->subject.inputs[0].file == search->misfit)
        return error_set(error, ERROR_INPUT, "%s", search->misfit_error.message);
    return best->finding == FOUND_NOTHING || look_further(search, error);
}

// The numbers of a file that the program parses lie behind its header, or come from a decoder.
static bool use_parsed_file(Search *search, const DataFile *file, Error *error) {
    search->anchor = file;
    if (!try_source(search, list_factors_of_first_layer, error) ||
        !try_source(search, list_raw_files, error))
        return false;
    Attempt *best = &search->job->best;
    const DataFile *input = best->subject.inputs[0].file;
    if (input && input != file && (!input->address || (input->source && input->source != file)))
        attempt_free(best);
    return true;
}

static bool use_named_inputs(Search *search, Error *error) {
    Job *job = search->job;
    const Host *host = job->host;
    Subject subject = search->base;
    if (!inputs_add_named(search->observation,
                          host ? (const char *const *)host->input_files : job->request->inputs,
                          host ? host->plan.inputs.count : job->request->input_count, &subject,
                          error))
        return false;
    bool is_parsed = false;
    if (!host && subject.input_count == 1 &&
        (!inputs_are_parsed(&subject, &is_parsed, error) ||
         (is_parsed && !use_parsed_file(search, subject.inputs[0].file, error))))
        return false;
    return job->best.finding != FOUND_NOTHING ||
           record_divisions(search, &subject, search->options, &job->best, error);
}

static bool check_outcome(const Search *search, Error *error) {
    const Observation *observation = search->observation;
    const Job *job = search->job;
    size_t count =
        (job->best.has_other_networks ? job->networks : job->best.recording.networks).count;
    if (job->best.finding != FOUND_NOTHING)
        return job->request->network < count || deadline_has_passed() ||
               error_set(error, ERROR_INPUT, "--network %zu: the program runs only %zu network%s",
                         job->request->network + 1, count, count == 1 ? "" : "s");
    if (search->has_unwritten_input)
        return error_set(error, ERROR_PROGRAM,
                         "the program's first layer reads memory that was never written, so the "
                         "input cannot be found");
    if (observation->exit_status != 0)
        return inputs_blame_exit(observation, error);
    return error_set(error, ERROR_PROGRAM, "the program ran no network: %s",
                     observation->candidate_count
                         ? "it computed no tensor from the data that it read or made"
                         : "it read no binary data, and computed no layer from data that it made");
}

bool input_search(Job *job, const RecordOptions *options, Error *error) {
    Search search = {job, &job->observation, options,
                     .base = inputs_none(&job->program, &job->observation)};
    bool is_named = job->host || job->request->input_count > 0;
    bool ok = (is_named ? use_named_inputs : guess_input)(&search, error) &&
              check_outcome(&search, error);
    first_layer_free(&search.layer);
    list_free(&search.tried);
    return ok;
}
