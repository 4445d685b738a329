#include "record/find_model.h"

#include <string.h>
#include <sys/stat.h>

#include "record/split_inputs.h"

// Following large weights as if they were an input would take all memory.
enum { MAX_GUESSES = 3, MAX_SECOND_GUESS_BYTES = 4 << 20 };

typedef enum { FOUND_NOTHING, FOUND_PART, FOUND_WHOLE } Finding;

typedef struct {
    Finding finding;
    size_t placeholders;
    bool *has_failed; // by region: its sums fitted no operator. NULL if there is none such
} Assessment;

static bool assess(const Recording *recording, Assessment *assessment, Error *error) {
    NodeList order = {0};
    bool ok = graph_order(&recording->graph, &order, error);
    bool has_arithmetic = false;
    for (size_t i = 0; ok && i < order.count; i++) {
        const Node *node = graph_node(&recording->graph, order.items[i]);
        has_arithmetic |= node->op == OP_PLACEHOLDER
                              ? recording->regions.items[node->region].has_sums
                              : op_info(node->op)->family != FAMILY_MOVE;
        assessment->placeholders += node->op == OP_PLACEHOLDER;
        if (node->op != OP_PLACEHOLDER || !recording->regions.items[node->region].has_unfitted_sums)
            continue;
        if (!assessment->has_failed)
            assessment->has_failed = calloc(recording->regions.count, sizeof(bool));
        ok = assessment->has_failed || error_no_memory(error);
        if (ok)
            assessment->has_failed[node->region] = true;
    }
    list_free(&order);
    assessment->finding = !has_arithmetic            ? FOUND_NOTHING
                          : assessment->placeholders ? FOUND_PART
                                                     : FOUND_WHOLE;
    return ok;
}

typedef struct {
    Subject subject;
    Recording recording;
    Finding finding;
    size_t placeholders;
} Best;

// Records once and keeps the result if it is the best so far. Changes the options to those that
// are worth a further try, and says whether there are any.
static bool try_recording(const Subject *subject, RecordOptions *options, Best *best,
                          bool *tries_again, Error *error) {
    Recording recording = {0};
    Assessment assessment = {0};
    bool ok = record(subject, options, &recording, error) &&
              (recording.was_cut_wrongly || assess(&recording, &assessment, error));
    bool has_kept_products = options->keeps_products;
    free(options->keeps_products);
    options->keeps_products = NULL;
    options->keeps_products_count = 0;
    *tries_again = recording.was_cut_wrongly || assessment.has_failed;
    if (assessment.has_failed && !has_kept_products) {
        options->keeps_products = assessment.has_failed;
        options->keeps_products_count = recording.regions.count;
    } else {
        // A call that holds several layers, or a part of one, needs the cuts of a whole survey.
        free(assessment.has_failed);
        options->lists_cuts = true;
        *tries_again &= recording.was_cut_by_calls;
    }
    if (ok &&
        (assessment.finding > best->finding ||
         (assessment.finding == best->finding && assessment.placeholders < best->placeholders))) {
        recording_free(&best->recording);
        *best = (Best){*subject, recording, assessment.finding, assessment.placeholders};
    } else {
        recording_free(&recording);
    }
    return ok;
}

static bool record_well(const Subject *subject, RecordOptions options, Best *best, Error *error) {
    bool ok = true;
    for (bool tries_again = true; ok && tries_again;)
        ok = try_recording(subject, &options, best, &tries_again, error);
    free(options.keeps_products);
    return ok;
}

static bool record_files(const Subject *whole, RecordOptions options, Best *best, Error *error) {
    if (options.on_start)
        options.on_start(options.context, whole);
    Subject split = *whole;
    size_t shapes = options.shape_count;
    if (!split_by_shapes(&split, options.input_shapes, shapes) &&
        (shapes != whole->input_count || shapes == 1) && !split_by_destination(&split, error))
        return false;
    if (shapes != 0 && shapes != split.input_count &&
        shapes != split.input_count - split.inputs[split.input_count - 1].is_spare)
        return error_set(error, ERROR_INPUT, "%zu shape%s given for %zu input%s", shapes,
                         shapes == 1 ? " is" : "s are", split.input_count,
                         split.input_count == 1 ? "" : "s");
    // What looked like several inputs may be rows that the model's first layer has copied.
    return record_well(&split, options, best, error) &&
           (best->finding == FOUND_WHOLE || shapes != 0 ||
            split.input_count == whole->input_count || record_well(whole, options, best, error));
}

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

static bool use_named_inputs(Observation *observation, const ModelSearch *search, Subject *subject,
                             Error *error) {
    for (size_t i = 0; i < search->input_count; i++) {
        DataFile *file = find_file(observation, search->inputs[i]);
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

// Weights taken for the input give no network that can be lifted, so the next file gets its turn.
static bool guess_input(Observation *observation, const ModelSearch *search, Subject guess,
                        Best *best, Error *error) {
    DataFile *files = observation->files.items;
    guess.input_count = 1;
    for (size_t i = 0;
         i < observation->candidate_count && i < MAX_GUESSES && best->finding != FOUND_WHOLE; i++) {
        if (best->finding == FOUND_PART &&
            (files[i].is_named != files[0].is_named || files[i].size > MAX_SECOND_GUESS_BYTES))
            break;
        guess.inputs[0] = whole_file(&files[i]);
        if (!observation_load(&files[i], error) ||
            !record_files(&guess, search->record, best, error))
            return false;
    }
    return true;
}

// What the first inference did not use of a file is for the later ones.
static bool drop_spare_inputs(Subject *subject, Recording *recording, Error *error) {
    Graph *graph = &recording->graph;
    NodeList order = {0};
    if (!graph_order(graph, &order, error))
        return false;
    size_t kept = 0;
    for (size_t i = 0; i < subject->input_count; i++) {
        ValueId id = graph->inputs.items[i];
        bool is_needed = !subject->inputs[i].is_spare;
        for (size_t k = 0; k < graph->outputs.count; k++)
            is_needed |= graph->outputs.items[k] == id;
        for (size_t n = 0; n < order.count; n++)
            for (size_t k = 0; k < graph_node(graph, order.items[n])->inputs.count; k++)
                is_needed |= graph_node(graph, order.items[n])->inputs.items[k] == id;
        subject->inputs[kept] = subject->inputs[i];
        graph->inputs.items[kept] = id;
        kept += is_needed;
    }
    subject->input_count = graph->inputs.count = kept;
    list_free(&order);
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
    for (size_t i = 0; i < observation->files.count; i++)
        if (observation->files.items[i].is_standard_input)
            subject->standard_input = &observation->files.items[i];
    subject->may_not_exit = observation->was_cut_short;
    Best best = {.subject = *subject};
    bool ok = search->input_count == 0 ? guess_input(observation, search, *subject, &best, error)
                                       : use_named_inputs(observation, search, subject, error) &&
                                             record_files(subject, search->record, &best, error);
    *subject = best.subject;
    *recording = best.recording;
    ok = ok && (best.finding == FOUND_NOTHING || drop_spare_inputs(subject, recording, error));
    return ok && (best.finding != FOUND_NOTHING || report_no_network(observation, error));
}
