#include "discover/inputs.h"

#include <string.h>

#include "discover/buffer.h"
#include "record/session.h"
#include "shadow/history.h"

Subject inputs_none(const Program *program, const Observation *observation) {
    Subject subject = {program, .image = observation->image,
                       .may_not_exit = observation->was_cut_short};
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

static Input whole_file(const DataFile *file) {
    return (Input){.file = file, .size = file->size / 4 * 4};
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
    subject->inputs[place] = whole_file(file);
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
        subject->inputs[subject->input_count++] = whole_file(file);
    }
    return true;
}

bool inputs_is_likely(const Observation *observation, const DataFile *file) {
    return (file->is_named || observation->candidate_count == 1) && observation_holds_numbers(file);
}

bool inputs_are_parsed(const Subject *subject, bool *is_parsed, Error *error) {
    Session session = {0};
    AUTO_FREE Modules modules = {0};
    Tag tags[MAX_INPUTS];
    if (!session_number_inputs(subject, tags, error))
        return false;
    bool ok = session_start(&session, subject, tags, &modules, error);
    *is_parsed = true;
    while (ok && machine_open_live_out(session.machine)->tainted_uses.count == 0 &&
           !(session.pause.happened & (HAPPENED_EXIT | HAPPENED_WAIT)) &&
           (*is_parsed = session.activity.sums == 0))
        ok = session_next(&session, error);
    session_end(&session);
    return ok;
}

// The input is the factor that came later, unless that is one of many files.
const Factor *inputs_likelier_factor(const Observation *observation, const FirstLayer *layer) {
    const Factor *a = &layer->operands[0];
    const Factor *b = &layer->operands[1];
    bool by_kind = a->kind < FACTOR_IN_FILE || b->kind < FACTOR_IN_FILE ||
                   (a->kind != b->kind && observation->candidate_count > 1 &&
                    !(a->file ? a : b)->file->is_named);
    return (by_kind ? a->kind > b->kind : a->made_at > b->made_at) ? a : b;
}

bool inputs_find_further(Observation *observation, const Subject *known, bool has_other_data,
                         FirstLayer *layer, DataFile **file, Error *error) {
    *file = NULL;
    if (!has_other_data && (known->start.address || !has_rival(observation, known)))
        return true;
    if (!scout(observation, known, !has_other_data, layer, error))
        return false;
    const Factor *operand = inputs_likelier_factor(observation, layer);
    Subject base = inputs_none(known->program, observation);
    if (operand->kind == FACTOR_IN_BUFFER)
        return buffer_make_input(observation, &base, operand, file, error);
    if (operand->file && operand->file->is_named && !inputs_include(known, operand->file))
        *file = operand->file;
    return !*file || observation_load(*file, error);
}
