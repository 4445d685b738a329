#include "discover/inputs.h"

#include <string.h>

#include "discover/buffer.h"
#include "record/session.h"
#include "shadow/history.h"

Subject inputs_none(const Program *program, const Observation *observation) {
    Subject subject = {program, .image = observation->image,
                       .may_not_exit = observation->was_cut_short,
                       .is_interpreter = observation->runs_interpreter};
    FOR_EACH (const DataFile *, file, &observation->files)
        if (file->is_standard_input)
            subject.standard_input = file;
    return subject;
}

bool inputs_include(const Subject *subject, const DataFile *file) {
    for (size_t i = 0; i < subject->input_count; i++)
        if (subject->inputs[i].file == file)
            return true;
    return false;
}

Input inputs_whole(const DataFile *file) {
    return (Input){file, file->header, .size = (file->size - file->header) / 4 * 4};
}

// Another named file, which may be the input of another layer.
static bool has_rival(const Observation *observation, const Subject *subject) {
    for (size_t i = 0; i < observation->candidate_count; i++)
        if (observation->files.items[i].is_named &&
            !inputs_include(subject, &observation->files.items[i]))
            return true;
    return false;
}

bool inputs_add(const Observation *observation, Subject *subject, const DataFile *file) {
    if (inputs_include(subject, file))
        return true;
    if (subject->input_count == MAX_INPUTS)
        return false;
    size_t place = subject->input_count++;
    for (; place > 0 && subject->inputs[place - 1].file->order > file->order; place--)
        subject->inputs[place] = subject->inputs[place - 1];
    subject->inputs[place] = inputs_whole(file);
    subject->has_rivals = has_rival(observation, subject);
    // Text may be an input too, by way of a buffer.
    subject->reads_other_data = false;
    for (size_t i = 0; i < observation->files.count; i++) {
        const DataFile *other = &observation->files.items[i];
        subject->reads_other_data |= (other->is_named || i < observation->candidate_count) &&
                                     !inputs_include(subject, other);
    }
    return true;
}

static DataFile *find_file(const Observation *observation, const char *path) {
    FOR_EACH (DataFile *, file, &observation->files)
        if (file->size >= 4 &&
            (strcmp(path, "-") == 0 ? file->is_standard_input : file_is_at(file->id, path)))
            return file;
    return NULL;
}

bool inputs_blame_exit(const Observation *observation, Error *error) {
    return error_set(error, ERROR_PROGRAM,
                     "the program ran no network: it exited with status %d%s%s",
                     observation->exit_status, observation->complaint[0] ? " and said: " : "",
                     observation->complaint);
}

bool inputs_add_named(Observation *observation, const char *const *paths, size_t count,
                      Subject *subject, Error *error) {
    for (size_t i = 0; i < count; i++) {
        DataFile *file = find_file(observation, paths[i]);
        if (!file && observation->exit_status != 0)
            return inputs_blame_exit(observation, error);
        if (!file || inputs_include(subject, file))
            return error_set(error, ERROR_INPUT, "--input %s%s", paths[i],
                             file ? " is given twice" : ": the program does not read that file");
        if (!observation_load(file, error))
            return false;
        subject->inputs[subject->input_count++] = inputs_whole(file);
    }
    return true;
}

bool inputs_is_likely(const Observation *observation, const DataFile *file) {
    return (file->is_named || observation->candidate_count == 1) && observation_holds_numbers(file);
}

bool inputs_are_parsed(const Subject *subject, bool *is_parsed, Error *error) {
    Session session = {0};
    AUTO_FREE Modules modules = {0};
    bool ok = session_start_numbered(&session, subject, &modules, error);
    *is_parsed = true;
    while (ok && machine_open_live_out(session.machine)->tainted_uses.count == 0 &&
           !(session.pause.happened & (HAPPENED_EXIT | HAPPENED_WAIT)) &&
           (*is_parsed = session.activity.sums == 0))
        ok = session_next(&session, error);
    session_end(&session);
    return ok;
}

static bool may_be_decoded(const Observation *observation, const DataFile *file) {
    bool is_binary = file < observation->files.items + observation->candidate_count;
    return file->size > 0 && (file->is_named || (is_binary && observation->runs_interpreter)) &&
           (is_binary || observation_holds_digits(file));
}

// Weights are floats as they are, and as a rule the larger file.
static bool is_likelier_input(const DataFile *file, const DataFile *other) {
    bool holds_floats = observation_holds_floats(file);
    return holds_floats != observation_holds_floats(other) ? !holds_floats
                                                           : file->size < other->size;
}

size_t inputs_list_anchors(const Observation *observation, const DataFile **anchors) {
    const DataFile *likeliest = NULL, *first = NULL;
    FOR_EACH (const DataFile *, file, &observation->files) {
        if (!may_be_decoded(observation, file))
            continue;
        first = !first || file->order < first->order ? file : first;
        likeliest = !likeliest || is_likelier_input(file, likeliest) ? file : likeliest;
    }
    size_t count = 0;
    if (likeliest != first)
        anchors[count++] = likeliest;
    if (first)
        anchors[count++] = first;
    anchors[count++] = NULL;
    return count;
}

// What speaks for a buffer. An engine may repack its weights after the input is ready, but from
// another file, or from what it had before it read the anchor.
static int evidence_for(const Observation *observation, const Factor *buffer) {
    int number = list_last(&buffer->precursors)->file;
    if (number == NO_FILE)
        return buffer->precursors.count > 1;
    return &observation->files.items[number] == buffer->start.anchor ? 2 : -1;
}

// The input is the factor that came later, unless that is one of many files.
const Factor *inputs_likelier_factor(const Observation *observation, const FirstLayer *layer) {
    const Factor *a = &layer->operands[0];
    const Factor *b = &layer->operands[1];
    if (a->kind == FACTOR_IN_BUFFER && b->kind == FACTOR_IN_BUFFER && a->start.anchor &&
        evidence_for(observation, a) != evidence_for(observation, b))
        return evidence_for(observation, a) > evidence_for(observation, b) ? a : b;
    bool by_kind = a->kind < FACTOR_IN_FILE || b->kind < FACTOR_IN_FILE ||
                   (a->kind != b->kind && observation->candidate_count > 1 &&
                    !(a->file ? a : b)->file->is_named);
    return (by_kind ? a->kind > b->kind : a->made_at > b->made_at) ? a : b;
}

bool inputs_scout(Observation *observation, const Subject *base, const DataFile *anchor,
                  FirstLayer *layer, Error *error) {
    Error problem = {0};
    // The anchor may be read by another process, or before the image is loaded.
    if (!scout(observation, base, (ScoutOptions){.anchor = anchor}, layer,
               anchor ? &problem : error))
        return anchor && (problem.kind == ERROR_PROGRAM ||
                          error_set(error, problem.kind, "%s", problem.message));
    DataFile *file = inputs_likelier_factor(observation, layer)->file;
    if (!file)
        return true;
    Subject subject = *base;
    inputs_add(observation, &subject, file);
    bool is_parsed = file->is_parsed;
    if (!is_parsed &&
        (!observation_load(file, error) || !inputs_are_parsed(&subject, &is_parsed, error)))
        return false;
    file->is_parsed = is_parsed;
    return !is_parsed ||
           scout(observation, base, (ScoutOptions){anchor, .parsed = file}, layer, error);
}

bool inputs_find_further(Observation *observation, const Subject *known, bool has_other_data,
                         FirstLayer *layer, DataFile **file, Error *error) {
    *file = NULL;
    if (!has_other_data && (known->start.address || !has_rival(observation, known)))
        return true;
    const DataFile *anchors[MAX_ANCHORS];
    size_t count = inputs_list_anchors(observation, anchors);
    ScoutOptions options = {known->start.anchor, .is_brief = !has_other_data};
    // A program may make the input of another network before it reads any file.
    if (!known->start.address && !has_other_data && count > 1)
        options.anchor = anchors[count - 2];
    for (size_t i = 0; options.anchor && !known->start.address && i < known->input_count; i++)
        if (known->inputs[i].file->order < options.anchor->order)
            options.anchor = known->inputs[i].file;
    if (!scout(observation, known, options, layer, error))
        return false;
    const Factor *operand = inputs_likelier_factor(observation, layer);
    Subject base = inputs_none(known->program, observation);
    if (operand->kind == FACTOR_IN_BUFFER)
        return buffer_make_input(observation, &base, operand, file, error);
    if (operand->file && operand->file->is_named && !inputs_include(known, operand->file))
        *file = operand->file;
    return !*file || observation_load(*file, error);
}
