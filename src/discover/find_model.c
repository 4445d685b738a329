#include "discover/find_model.h"

#include <string.h>
#include <sys/stat.h>

#include "discover/attempt.h"
#include "discover/buffer.h"
#include "discover/frame_loop.h"
#include "discover/warm_up.h"

// Following large weights as if they were an input would take all memory.
enum { MAX_GUESSES = 3, MAX_SECOND_GUESS_BYTES = 4 << 20 };

typedef struct {
    Observation *observation;
    RecordOptions options;
    Subject base; // with no inputs
    Attempt best;
    LIST(const DataFile *) tried;
    bool has_unwritten_input, has_ignored_input;
    const DataFile *ignored_file;
} Search;

static Input whole_file(const DataFile *file) {
    return (Input){.file = file, .size = file->size / 4 * 4};
}

static DataFile *find_file(const Observation *observation, const char *path) {
    struct stat status;
    bool is_dash = strcmp(path, "-") == 0;
    if (!is_dash && stat(path, &status) != 0)
        return NULL;
    for (size_t i = 0; i < observation->files.count; i++) {
        DataFile *file = &observation->files.items[i];
        if (file->size >= 4 &&
            (is_dash ? file->is_standard_input
                     : file_id_equal(file->id, (FileId){status.st_dev, status.st_ino})))
            return file;
    }
    return NULL;
}

static bool report_failure(const Observation *observation, Error *error) {
    return error_set(error, ERROR_PROGRAM,
                     "the program ran no network: it exited with status %d%s%s",
                     observation->exit_status, observation->complaint[0] ? " and said: " : "",
                     observation->complaint);
}

static bool use_named_inputs(Observation *observation, const ModelSearch *search, Subject *subject,
                             Error *error) {
    for (size_t i = 0; i < search->input_count; i++) {
        DataFile *file = find_file(observation, search->inputs[i]);
        if (!file && observation->exit_status != 0)
            return report_failure(observation, error);
        if (!file)
            return error_set(error, ERROR_INPUT, "--input %s: the program does not read that file",
                             search->inputs[i]);
        for (size_t k = 0; k < i; k++)
            if (subject->inputs[k].file == file)
                return error_set(error, ERROR_INPUT, "--input %s is given twice",
                                 search->inputs[i]);
        if (!observation_load(file, error))
            return false;
        subject->inputs[subject->input_count++] = whole_file(file);
    }
    return true;
}

static bool is_settled(const Attempt *attempt) {
    return attempt->finding != FOUND_NOTHING && !attempt->is_doubtful;
}

static bool is_likely_input(const Observation *observation, const DataFile *file) {
    return (file->is_named || observation->candidate_count == 1) && observation_holds_numbers(file);
}

static bool is_input_of(const Subject *subject, const DataFile *file) {
    for (size_t i = 0; i < subject->input_count; i++)
        if (subject->inputs[i].file == file)
            return true;
    return false;
}

// Another named file, which may be the input of another layer.
static const DataFile *find_rival(const Observation *observation, const Subject *subject) {
    for (size_t i = 0; i < observation->candidate_count; i++) {
        const DataFile *file = &observation->files.items[i];
        if (file->is_named && !is_input_of(subject, file))
            return file;
    }
    return NULL;
}

// Text may be an input too, by way of a buffer.
static void note_other_files(const Observation *observation, Subject *subject) {
    subject->has_rivals = find_rival(observation, subject);
    for (size_t i = 0; i < observation->files.count; i++) {
        const DataFile *file = &observation->files.items[i];
        subject->reads_other_data |=
            (file->is_named || i < observation->candidate_count) && !is_input_of(subject, file);
    }
}

static bool try_file(Search *search, DataFile *file, Attempt *best, Error *error) {
    for (size_t i = 0; i < search->tried.count; i++)
        if (search->tried.items[i] == file)
            return true;
    if (search->best.finding != FOUND_NOTHING && !file->address &&
        file->size > MAX_SECOND_GUESS_BYTES)
        return true;
    Subject subject = search->base;
    subject.inputs[subject.input_count++] = whole_file(file);
    subject.start = file->start;
    note_other_files(search->observation, &subject);
    return (list_push(&search->tried, file) || error_no_memory(error)) &&
           observation_load(file, error) && attempt_record(&subject, search->options, best, error);
}

// Weights taken for the input give no network that can be lifted, so the next file gets its turn.
static bool try_files(Search *search, bool only_likely, Error *error) {
    Observation *observation = search->observation;
    const Attempt *best = &search->best;
    bool ok = true;
    for (size_t i = 0, guesses = 0;
         ok && i < observation->candidate_count && guesses < MAX_GUESSES &&
         !(best->finding == FOUND_WHOLE && is_settled(best));
         i++) {
        DataFile *file = &observation->files.items[i];
        if (only_likely && !is_likely_input(observation, file))
            continue;
        guesses++;
        ok = try_file(search, file, &search->best, error);
        if (search->has_ignored_input && file->is_named && !search->ignored_file)
            search->ignored_file = file;
        search->has_ignored_input = false;
    }
    return ok;
}

// Of the two factors, the input is the one that came later, unless it is one of many files.
static const Operand *likelier_input(const Observation *observation, const FirstLayer *layer) {
    const Operand *a = &layer->operands[0];
    const Operand *b = &layer->operands[1];
    bool by_kind = a->kind < OPERAND_IN_FILE || b->kind < OPERAND_IN_FILE ||
                   (a->kind != b->kind && observation->candidate_count > 1 &&
                    !(a->file ? a : b)->file->is_named);
    return (by_kind ? a->kind > b->kind : a->made_at > b->made_at) ? a : b;
}

static bool try_operand(Search *search, const Operand *operand, Attempt *best, Error *error) {
    DataFile *file = operand->file;
    if (operand->kind == OPERAND_IN_BUFFER &&
        !buffer_make_input(search->observation, &search->base, operand, &file, error))
        return false;
    return !file || try_file(search, file, best, error);
}

static bool try_first_layer(Search *search, Error *error) {
    const Observation *observation = search->observation;
    FirstLayer layer = {0};
    Attempt other = {0};
    // A program that has failed and said why has most likely not found its input.
    if (observation->exit_status != 0 && observation->complaint[0])
        return true;
    bool ok = scout(search->observation, &search->base, false, &layer, error);
    const Operand *first = likelier_input(observation, &layer);
    const Operand *second = &layer.operands[first == layer.operands];
    search->has_unwritten_input =
        first->kind == OPERAND_UNWRITTEN || second->kind == OPERAND_UNWRITTEN;
    if (ok && layer.has_found && !search->has_unwritten_input)
        ok = try_operand(search, first, &search->best, error) &&
             (is_settled(&search->best) || try_operand(search, second, &other, error));
    // The less likely operand is taken only if it leaves no doubt.
    if (is_settled(&other))
        attempt_replace(&search->best, &other);
    recording_free(&other.recording);
    first_layer_free(&layer);
    return ok;
}

static bool guess_input(Search *search, Error *error) {
    const Attempt *best = &search->best;
    return try_files(search, true, error) && (is_settled(best) || try_first_layer(search, error)) &&
           (best->finding != FOUND_NOTHING || search->has_unwritten_input ||
            try_files(search, false, error));
}

static bool add_in_order(Subject *subject, const DataFile *file) {
    if (is_input_of(subject, file))
        return true;
    if (subject->input_count == MAX_INPUTS)
        return false;
    size_t i = subject->input_count++;
    for (; i > 0 && subject->inputs[i - 1].file->order > file->order; i--)
        subject->inputs[i] = subject->inputs[i - 1];
    subject->inputs[i] = whole_file(file);
    return true;
}

// The best attempt's inputs and one more. False if no run can have them all at once.
static bool join(Search *search, DataFile *file, const Operand *operand, Subject *joint) {
    const Subject *known = &search->best.subject;
    bool are_buffers = known->inputs[0].file->address;
    *joint = search->base;
    bool ok = are_buffers ? operand->shared_start.address : !file->address;
    for (size_t i = 0; ok && i < known->input_count; i++)
        ok = add_in_order(joint, known->inputs[i].file);
    ok = ok && add_in_order(joint, file);
    joint->start = operand->shared_start;
    note_other_files(search->observation, joint);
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

// Records a network that no run can have together with the known ones, and lists it after them.
static bool add_separate(Search *search, DataFile *file, Networks *networks, Attempt *chosen,
                         Error *error) {
    Attempt attempt = {0};
    size_t wanted = search->options.network;
    size_t before = search->best.recording.networks.count + networks->count;
    RecordOptions options = search->options;
    options.network = wanted >= before ? wanted - before : 0;
    options.shape_count = wanted >= before ? options.shape_count : 0;
    Subject subject = search->base;
    subject.inputs[subject.input_count++] = whole_file(file);
    subject.start = file->start;
    bool ok = attempt_record(&subject, options, &attempt, error);
    const Recording *recording = &attempt.recording;
    if (ok && is_settled(&attempt) && !have_same_outputs(recording, &search->best.recording)) {
        for (size_t i = 0; ok && i < recording->networks.count; i++)
            ok = list_push(networks, recording->networks.items[i]) || error_no_memory(error);
        if (wanted >= before && options.network < recording->networks.count)
            attempt_replace(chosen, &attempt);
    }
    recording_free(&attempt.recording);
    return ok;
}

// Sets `file` to the input of a layer that none of the known inputs reaches, if there is one.
static bool find_further_input(Search *search, const Subject *known, FirstLayer *layer,
                               DataFile **file, Error *error) {
    const Recording *recording = &search->best.recording;
    *file = NULL;
    if (!recording->has_other_layers &&
        (known->start.address || !find_rival(search->observation, known)))
        return true;
    if (!scout(search->observation, known, !recording->has_other_layers, layer, error))
        return false;
    const Operand *operand = likelier_input(search->observation, layer);
    if (operand->kind == OPERAND_IN_BUFFER)
        return buffer_make_input(search->observation, &search->base, operand, file, error);
    *file = operand->file && operand->file->is_named && !is_input_of(known, operand->file)
                ? operand->file
                : NULL;
    return !*file || observation_load(*file, error);
}

// Layers that work on constants may belong to another input, or to another network. Sets `chosen`
// if the network that is wanted needs a recording of its own.
static bool look_further(Search *search, Networks *others, Attempt *chosen, Error *error) {
    Subject known = search->best.subject;
    bool ok = true;
    for (bool goes_on = true; ok && goes_on && known.input_count < MAX_INPUTS;) {
        FirstLayer layer = {0};
        DataFile *file;
        Subject joint;
        ok = find_further_input(search, &known, &layer, &file, error);
        goes_on = ok && file;
        if (goes_on && join(search, file, likelier_input(search->observation, &layer), &joint)) {
            Attempt attempt = {0};
            ok = attempt_record(&joint, search->options, &attempt, error);
            goes_on = is_settled(&attempt);
            if (goes_on)
                attempt_replace(&search->best, &attempt);
            recording_free(&attempt.recording);
        } else if (goes_on) {
            size_t count = others->count;
            ok = add_separate(search, file, others, chosen, error);
            goes_on = others->count > count;
        }
        if (goes_on)
            known.inputs[known.input_count++] = whole_file(file);
        first_layer_free(&layer);
    }
    return ok;
}

static bool choose_network(Search *search, bool may_look_further, Networks *networks,
                           Error *error) {
    Networks others = {0};
    Attempt chosen = {0};
    bool ok = !may_look_further || look_further(search, &others, &chosen, error);
    const Networks *first = &search->best.recording.networks;
    for (size_t i = 0; ok && i < first->count + others.count; i++)
        ok = list_push(networks,
                       i < first->count ? first->items[i] : others.items[i - first->count]) ||
             error_no_memory(error);
    list_free(&others);
    if (chosen.finding != FOUND_NOTHING)
        attempt_replace(&search->best, &chosen);
    return ok &&
           (search->options.network < networks->count ||
            error_set(error, ERROR_INPUT, "--network %zu: the program runs only %zu network%s",
                      search->options.network + 1, networks->count,
                      networks->count == 1 ? "" : "s"));
}

static bool report_no_network(const Search *search, Error *error) {
    const Observation *observation = search->observation;
    if (search->has_unwritten_input)
        return error_set(error, ERROR_PROGRAM,
                         "the program's first layer reads memory that was never written, so the "
                         "input cannot be found");
    if (observation->exit_status != 0)
        return report_failure(observation, error);
    return error_set(error, ERROR_PROGRAM, "the program ran no network: %s",
                     observation->candidate_count
                         ? "it computed no tensor from the data that it read or made"
                         : "it read no binary data, and computed no layer from data that it made");
}

bool find_model(Observation *observation, const ModelSearch *request, Subject *subject,
                Recording *recording, Error *error) {
    for (size_t i = 0; i < observation->files.count; i++)
        if (observation->files.items[i].is_standard_input)
            subject->standard_input = &observation->files.items[i];
    subject->image = observation->image;
    subject->may_not_exit = observation->was_cut_short;
    Search search = {observation, request->record, *subject, .best.subject = *subject};
    search.options.has_ignored_input = &search.has_ignored_input;
    Networks networks = {0};
    bool ok = request->input_count == 0
                  ? guess_input(&search, error)
                  : use_named_inputs(observation, request, subject, error) &&
                        attempt_record(subject, search.options, &search.best, error);
    ok = ok && (search.best.finding != FOUND_NOTHING || report_no_network(&search, error)) &&
         choose_network(&search, request->input_count == 0, &networks, error) &&
         frame_loop_keep_first(&search.best, &networks, error) &&
         (networks.count > 1 || warm_up_follow(&search.best, &networks, error)) &&
         attempt_spell_out(&search.best, error) && attempt_drop_unused_inputs(&search.best, error);
    list_free(&search.tried);
    *subject = search.best.subject;
    *recording = search.best.recording;
    list_free(&recording->networks);
    recording->networks = networks;
    recording->network = request->record.network;
    recording->has_unpicked_networks = networks.count > 1 && !request->record.has_picked_network;
    recording->ignored_file = subject->start.address ? search.ignored_file : NULL;
    if (request->input_count > 0)
        recording->ambiguous_region = NO_REGION;
    return ok;
}
