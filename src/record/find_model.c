#include "record/find_model.h"

#include <string.h>
#include <sys/stat.h>

// Following large weights as if they were an input would take all memory.
enum { MAX_GUESSES = 3, MAX_SECOND_GUESS_BYTES = 4 << 20 };

typedef enum { FOUND_NOTHING, FOUND_PART, FOUND_WHOLE } Finding;

static bool assess(const Recording *recording, Finding *finding, bool *may_be_cut_wrongly,
                   Error *error) {
    NodeList order = {0};
    if (!graph_order(&recording->graph, &order, error))
        return false;
    bool has_arithmetic = false;
    bool has_placeholder = false;
    *may_be_cut_wrongly = false;
    for (size_t i = 0; i < order.count; i++) {
        const Node *node = graph_node(&recording->graph, order.items[i]);
        has_placeholder |= node->op == OP_PLACEHOLDER;
        has_arithmetic |= node->op == OP_PLACEHOLDER
                              ? recording->regions.items[node->region].has_sums
                              : op_info(node->op)->family != FAMILY_MOVE;
        *may_be_cut_wrongly |=
            node->op == OP_PLACEHOLDER && recording->regions.items[node->region].has_unfitted_sums;
    }
    list_free(&order);
    *finding = !has_arithmetic ? FOUND_NOTHING : has_placeholder ? FOUND_PART : FOUND_WHOLE;
    return true;
}

// A call that holds several layers, or only a part of one, needs cuts that a whole survey finds.
static bool record_well(const Subject *subject, RecordOptions options, Recording *recording,
                        Finding *finding, Error *error) {
    if (options.on_start)
        options.on_start(options.context, subject);
    for (;; options.lists_cuts = true) {
        bool may_be_cut_wrongly = false;
        recording_free(recording);
        if (!record(subject, &options, recording, error) ||
            (!recording->was_cut_wrongly &&
             !assess(recording, finding, &may_be_cut_wrongly, error)))
            return false;
        if (!recording->was_cut_by_calls || (!recording->was_cut_wrongly && !may_be_cut_wrongly))
            return true;
    }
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

static bool use_named_inputs(Observation *observation, const ModelSearch *search, Subject *subject,
                             Error *error) {
    for (size_t i = 0; i < search->input_count; i++) {
        DataFile *file = find_file(observation, search->inputs[i]);
        if (!file)
            return error_set(error, ERROR_INPUT, "--input %s: the program does not read that file",
                             search->inputs[i]);
        for (size_t k = 0; k < i; k++)
            if (subject->inputs[k] == file)
                return error_set(error, ERROR_INPUT, "--input %s is given twice",
                                 search->inputs[i]);
        if (!observation_load(file, error))
            return false;
        subject->inputs[subject->input_count++] = file;
    }
    return true;
}

// Weights taken for the input give no network that can be lifted, so the next file gets its turn.
static bool guess_input(Observation *observation, const ModelSearch *search, Subject *subject,
                        Recording *recording, Finding *best, Error *error) {
    DataFile *files = observation->files.items;
    for (size_t i = 0; i < observation->candidate_count && i < MAX_GUESSES && *best != FOUND_WHOLE;
         i++) {
        if (*best == FOUND_PART &&
            (files[i].is_named != files[0].is_named || files[i].size > MAX_SECOND_GUESS_BYTES))
            break;
        Subject guess = *subject;
        guess.inputs[0] = &files[i];
        guess.input_count = 1;
        Recording attempt = {0};
        Finding finding = FOUND_NOTHING;
        bool ok = observation_load(&files[i], error) &&
                  record_well(&guess, search->record, &attempt, &finding, error);
        if (ok && finding > *best) {
            Recording worse = *recording;
            *recording = attempt;
            attempt = worse;
            *subject = guess;
            *best = finding;
        }
        recording_free(&attempt);
        if (!ok)
            return false;
    }
    return true;
}

static bool report_no_network(const Observation *observation, Error *error) {
    if (observation->exit_status != 0)
        return error_set(error, ERROR_PROGRAM,
                         "the program ran no network: it exited with status %d%s%s",
                         observation->exit_status, observation->complaint[0] ? " and said: " : "",
                         observation->complaint);
    return error_set(error, ERROR_PROGRAM, "the program ran no network: %s",
                     observation->candidate_count
                         ? "it computed no tensor from the data that it read"
                         : "it read no binary data from a file or standard input");
}

bool find_model(Observation *observation, const ModelSearch *search, Subject *subject,
                Recording *recording, Error *error) {
    size_t input_count = search->input_count ? search->input_count : 1;
    if (search->shape_count != 0 && search->shape_count != input_count)
        return error_set(error, ERROR_INPUT, "%zu shapes are given for %zu input file%s",
                         search->shape_count, input_count, input_count == 1 ? "" : "s");
    for (size_t i = 0; i < observation->files.count; i++)
        if (observation->files.items[i].is_standard_input)
            subject->standard_input = &observation->files.items[i];
    Finding finding = FOUND_NOTHING;
    bool ok = search->input_count == 0
                  ? guess_input(observation, search, subject, recording, &finding, error)
                  : use_named_inputs(observation, search, subject, error) &&
                        record_well(subject, search->record, recording, &finding, error);
    return ok && (finding != FOUND_NOTHING || report_no_network(observation, error));
}
