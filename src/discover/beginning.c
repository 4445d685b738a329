#include "discover/beginning.h"

#include <string.h>

#include "discover/buffer.h"
#include "discover/inputs.h"
#include "record/session.h"
#include "shadow/bypass.h"
#include "shadow/history.h"
#include "support/bits.h"

enum { MAX_HEADER = 4096 }; // where its size is a guess

// What the program does with the numbers on the way to its first layer.
typedef struct {
    size_t next_node;
    uint64_t casts, opaque_nodes, opaque_operands;
    uint64_t casts_by_byte[4]; // of a word
    uint64_t first_word;       // that has been used
    bool is_liftable;
} Trail;

static void note_nodes(Trail *trail, const Formula *formula, Tag first) {
    for (; trail->next_node < formula->nodes.count; trail->next_node++) {
        Tag tag = FIRST_NODE + (Tag)trail->next_node;
        Expr node = formula_expr(formula, tag);
        ExprOp op = formula_op(formula, tag);
        Tag operands[3];
        for (int i = 0, count = formula_operands(formula, tag, operands); i < count; i++) {
            if (tag_is_element(operands[i]) && operands[i] - first < trail->first_word)
                trail->first_word = operands[i] - first;
            if (op != EXPR_OPAQUE && formula_node_op(formula, operands[i]) == EXPR_OPAQUE)
                trail->opaque_operands++;
        }
        if (op == EXPR_VIEW) {
            trail->casts++;
            trail->casts_by_byte[formula_bits(formula, node.b) % 4]++;
        }
        trail->opaque_nodes += op == EXPR_OPAQUE;
    }
}

// A few branches on the numbers may be a trigger, which the recording must see. The spare lanes of
// vectors give a few opaque results, and widening a byte gives some that are replaced at once.
static bool meets_obstacle(const Trail *trail, Session *session, uint64_t count) {
    enum { MAX_BRANCHES = 16, MAX_OPAQUE_STEPS = 16 };
    return machine_open_live_out(session->machine)->tainted_uses.count > MAX_BRANCHES ||
           4 * trail->opaque_operands > count || trail->opaque_nodes > MAX_OPAQUE_STEPS * count;
}

// It ends as soon as it can, since interpreting a decoder on tensor data is very slow, and so is a
// network on constants.
static bool follow_steps(const Subject *subject, uint64_t count, Trail *trail, Error *error) {
    enum { SUMS_OF_STEPS = 4, MAX_CONSTANT_WORK = 1 << 25, MAX_IDLE_TICKS = 1 << 14 };
    Session session = {0};
    AUTO_FREE Modules modules = {0};
    *trail = (Trail){.first_word = UINT64_MAX};
    bool ok = session_start_numbered(&session, subject, &modules, error);
    if (ok)
        machine_report_nests(session.machine);
    for (int idle_ticks = 0; ok && (ok = session_next(&session, error));) {
        const Formula *formula = session.formula;
        bool has_cast_all = trail->casts >= count;
        note_nodes(trail, formula, session.input_tags[0]);
        // What follows the casts is the recording's to judge.
        if (!has_cast_all && formula->sum_work < count && meets_obstacle(trail, &session, count))
            break;
        trail->is_liftable = formula->sum_work >= count;
        idle_ticks = session.activity.dynamic + session.activity.moves > 0
                         ? 0
                         : idle_ticks + !!(session.pause.happened & HAPPENED_TICK);
        if ((trail->is_liftable && (has_cast_all || formula->sum_work > SUMS_OF_STEPS * count)) ||
            (session.pause.happened & (HAPPENED_EXIT | HAPPENED_WAIT)) ||
            formula->static_work > MAX_CONSTANT_WORK || idle_ticks > MAX_IDLE_TICKS)
            break;
    }
    session_end(&session);
    return ok;
}

// Picture libraries keep three channels in four bytes.
static void drop_padding(DataFile *buffer, const Trail *trail) {
    const uint64_t *casts = trail->casts_by_byte;
    uint8_t *bytes = buffer->bytes.items;
    bool is_padded = buffer->deliveries.count == 0 && buffer->size % 4 == 0 && casts[0] > 0 &&
                     casts[1] > 0 && casts[2] > 0 && casts[3] == 0;
    for (size_t i = 3; is_padded && i < buffer->size; i += 4)
        is_padded = bytes[i] == bytes[3];
    for (size_t pixel = 0; is_padded && pixel < buffer->size / 4; pixel++)
        memmove(bytes + 3 * pixel, bytes + 4 * pixel, 3);
    buffer->is_padded = is_padded;
    buffer->size = buffer->bytes.count = is_padded ? buffer->size / 4 * 3 : buffer->size;
}

// Sets `file` to one whose bytes from that offset on are the buffer's. Where the program has read
// the header into the same buffer, the tensor begins with the first number that it uses.
static bool find_in_file(Observation *observation, int number, uint64_t offset, const Trail *trail,
                         const DataFile *buffer, DataFile **file, Error *error) {
    DataFile *source = number == NO_FILE ? NULL : &observation->files.items[number];
    if (!source || offset + buffer->size > source->size)
        return true;
    if (!observation_load(source, error))
        return false;
    if (memcmp(source->bytes.items + offset, buffer->bytes.items, buffer->size) == 0) {
        source->header = offset == 0 && source->is_parsed && trail->casts == 0 &&
                                 4 * trail->first_word < MAX_HEADER && trail->is_liftable
                             ? 4 * trail->first_word
                             : offset;
        *file = source;
    }
    return true;
}

// The factor itself, or the parsed file that it is a copy from.
static bool begin_at_floats(const Beginnings *beginnings, DataFile **result, Error *error) {
    Observation *observation = beginnings->observation;
    const Precursor *precursor = list_last(&beginnings->factor->precursors);
    DataFile *floats = *result = beginnings->floats;
    uint64_t offset = precursor->offset + (floats->address - precursor->range.address);
    Subject subject = buffer_subject(beginnings->base, floats);
    Trail trail = {0};
    return precursor->file == NO_FILE || !observation->files.items[precursor->file].is_parsed ||
           ((offset > 0 || follow_steps(&subject, floats->size / 4, &trail, error)) &&
            find_in_file(observation, precursor->file, offset, &trail, floats, result, error));
}

// Makes an input of a precursor, or with `in_pieces` of what that is made from. It is NULL if the
// steps that lead from it to the first layer cannot be lifted.
static bool begin_at(const Beginnings *beginnings, size_t number, bool in_pieces, DataFile **result,
                     Error *error) {
    Observation *observation = beginnings->observation;
    const Precursor *precursor = &beginnings->factor->precursors.items[number];
    uint64_t count = beginnings->floats->size / sizeof(float);
    *result = NULL;
    if (!in_pieces && precursor == list_last(&beginnings->factor->precursors))
        return begin_at_floats(beginnings, result, error);
    if (!in_pieces && !precursor->start.address)
        return true;
    DataFile *buffer = buffer_new(observation, precursor->range,
                                  in_pieces ? precursor->first_piece : precursor->start, error);
    if (!buffer)
        return false;
    for (size_t i = 0; in_pieces && i < precursor->pieces.count; i++) {
        const Delivery *piece = &precursor->pieces.items[i];
        buffer->address = piece->range.address;
        buffer->size = (i > 0 ? buffer->size : 0) + piece->range.size;
        if (!list_push(&buffer->deliveries, *piece))
            return error_no_memory(error);
    }
    Subject subject = buffer_subject(beginnings->base, buffer);
    Trail trail = {0};
    // The guess may be so wrong that the program does not come there.
    Error problem = {0};
    if (!follow_steps(&subject, count, &trail, &problem) ||
        (trail.is_liftable && !buffer_take_sample(&subject, buffer, &problem)))
        return problem.kind == ERROR_PROGRAM ||
               error_set(error, problem.kind, "%s", problem.message);
    if (!trail.is_liftable)
        return true;
    *result = buffer;
    if (!find_in_file(observation, precursor->file, precursor->offset, &trail, buffer, result,
                      error))
        return false;
    drop_padding(buffer, &trail);
    return true;
}

// What lies before a step that cannot be lifted is of no use either, so the search halves the list.
bool beginnings_find(Beginnings *beginnings, Error *error) {
    if (!buffer_make_input(beginnings->observation, beginnings->base, beginnings->factor,
                           &beginnings->floats, error))
        return false;
    size_t end = beginnings->floats ? beginnings->factor->precursors.count - 1 : 0;
    while (beginnings->next < end) {
        size_t middle = (beginnings->next + end - 1) / 2;
        DataFile *input;
        if (!begin_at(beginnings, middle, false, &input, error))
            return false;
        beginnings->waiting = input ? input : beginnings->waiting;
        end = input ? middle : end;
        beginnings->next = input ? beginnings->next : middle + 1;
    }
    return true;
}

// Floats may in their turn have been made piece by piece, where bytes are a decoder's work.
bool beginnings_next(Beginnings *beginnings, DataFile **input, Error *error) {
    for (*input = NULL; !*input && !beginnings_are_over(beginnings);) {
        size_t number = beginnings->next;
        if (!beginnings->waiting &&
            !begin_at(beginnings, number, false, &beginnings->waiting, error))
            return false;
        const DataFile *whole = beginnings->waiting;
        if (!beginnings->has_tried_pieces && whole && whole->address &&
            whole->size >= beginnings->floats->size &&
            beginnings->factor->precursors.items[number].pieces.count > 0) {
            beginnings->has_tried_pieces = true;
            if (!begin_at(beginnings, number, true, input, error))
                return false;
            continue;
        }
        *input = beginnings->waiting;
        beginnings->waiting = NULL;
        beginnings->has_tried_pieces = false;
        beginnings->next++;
    }
    return true;
}

bool beginning_guess_header(Observation *observation, const Subject *base, DataFile *file,
                            uint64_t count, bool *is_found, Error *error) {
    *is_found = false;
    for (uint64_t width = 8; width > 0 && !*is_found; width /= 2) {
        if (file->size - width * count >= MAX_HEADER)
            continue;
        Subject subject = *base;
        Trail trail = {0};
        file->header = file->size - width * count;
        inputs_add(observation, &subject, file);
        if (!observation_load(file, error) || !follow_steps(&subject, count, &trail, error))
            return false;
        *is_found = trail.is_liftable;
    }
    file->header = *is_found ? file->header : 0;
    return true;
}
