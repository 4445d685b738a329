// One run finds the start of the loop over the frames. Another goes through some frames, gives a
// new tag to each word that then holds tensor data, and sees which of those the next frame uses.
#include "discover/state_memory.h"

#include <string.h>

#include "discover/buffer.h"
#include "record/ending.h"
#include "shadow/bypass.h"
#include "shadow/history.h"
#include "support/bits.h"

// A delay line takes some frames to fill.
enum { MAX_FRAMES = 64, MAX_WORK = 1 << 23, MAX_KEPT_PRODUCTS = 1 << 24, MAX_MOMENTS = 1 << 16 };

typedef struct {
    uint64_t address, hits;
    int depth;
} Moment;

typedef LIST(Moment) Moments;

// Of the places that come before the first frame's arithmetic and once more before the second's,
// the outermost and earliest.
static Start choose_frame_start(Session *session, Modules *modules, const Moments *moments) {
    const Moment *best = NULL;
    FOR_EACH (const Moment *, moment, moments)
        if (moment->hits == 1 && machine_total_hits(session->machine, moment->address) == 2 &&
            (!best || moment->depth < best->depth))
            best = moment;
    return best ? (Start){best->address, best->hits,
                          .code = modules_locate(modules, session->run.thread, best->address)}
                : (Start){0};
}

static bool find_frame_start(const Subject *subject, Start *start, Error *error) {
    Graph graph = {0};
    Tensors tensors = {0};
    AUTO_FREE Modules modules = {0};
    AUTO_FREE Moments moments = {0};
    Tag tags[MAX_INPUTS];
    bool ok = true;
    for (size_t i = 0; ok && i < subject->input_count; i++) {
        ValueId input = graph_add_input(&graph, SHAPE((int64_t)subject->inputs[i].size / 4));
        ok = (input != NO_VALUE && (tags[i] = tensors_add(&tensors, &graph, input, false))) ||
             error_no_memory(error);
    }
    Session session = {.run.other_input = -1};
    EndWatch watch;
    ok = ok && session_start(&session, subject, tags, &modules, error);
    end_watch_start(&watch, &session, &graph, &tensors);
    for (size_t counted = 0; ok && watch.ending == ENDING_NONE;) {
        end_watch_release_weights(&watch);
        ok = session_next(&session, error) && end_watch_update(&watch, error) &&
             session_follow(&session, error);
        const Pause *pause = &session.pause;
        Moment moment = {pause->address, pause->total_hits, call_stack_depth(&session.stack)};
        if (ok && session.formula->sum_work == 0 && pause->thread == session.run.thread &&
            pause->happened != HAPPENED_TICK && moments.count < MAX_MOMENTS)
            ok = list_push(&moments, moment) || error_no_memory(error);
        // A loop over the chunks of a header may have two turns too, but is over by now.
        for (; ok && session.formula->sum_work > 0 && counted < moments.count; counted++)
            moments.items[counted].hits =
                machine_total_hits(session.machine, moments.items[counted].address);
    }
    if (ok && watch.ending == ENDING_REPEAT)
        *start = choose_frame_start(&session, &modules, &moments);
    end_watch_free(&watch);
    session_end(&session);
    tensors_free(&tensors);
    graph_free(&graph);
    return ok;
}

typedef struct {
    Session session;
    Tag computed; // stands for all results of the earlier frames
    Tag first;    // of the new tags, which follow the order of `words`
    TaggedWords words;
    bool *is_state; // by word
} Tracer;

// Sets `has_come` unless the program ends first.
static bool run_to_frame(Tracer *tracer, bool *has_come, Error *error) {
    const Pause *pause = &tracer->session.pause;
    do {
        if (!session_next(&tracer->session, error))
            return false;
    } while (!(pause->happened & (HAPPENED_MARK | HAPPENED_EXIT | HAPPENED_WAIT)));
    *has_come = pause->happened & HAPPENED_MARK;
    return true;
}

static bool forget_formulas(Tracer *tracer, Error *error) {
    const LiveOut *live_out = machine_end_region(tracer->session.machine, error);
    if (!live_out)
        return false;
    FOR_EACH (const Result *, result, &live_out->results)
        for (int word = 0; 4 * word < result->size; word++)
            result->tag[word] = tracer->computed;
    machine_begin_region(tracer->session.machine);
    return true;
}

// The words from `next_frame` on, which is an element of the spare input, have yet to be used.
static bool tag_words(Tracer *tracer, Tag next_frame, Error *error) {
    Machine *machine = tracer->session.machine;
    size_t kept = 0;
    if (!machine_list_tensor_words(machine, &tracer->words))
        return error_no_memory(error);
    FOR_EACH (const TaggedWord *, word, &tracer->words)
        if (word->tag < next_frame || word->tag == tracer->computed)
            tracer->words.items[kept++] = *word;
    tracer->words.count = kept;
    bool ok = (tracer->is_state = array_new(bool, kept)) || error_no_memory(error);
    for (size_t i = 0; ok && i < kept; i++)
        ok = machine_tag_range(machine, (MemoryRange){tracer->words.items[i].address, 4},
                               tracer->first + (Tag)i, error);
    return ok;
}

static void note_use(Tracer *tracer, Tag tag, size_t words) {
    for (size_t i = tag - tracer->first; tag_is_element(tag) && words-- > 0; i++)
        if (i < tracer->words.count)
            tracer->is_state[i] = true;
}

// State is what arithmetic uses, and what is moved to where state lies. Text and the pointers into
// it only ever give opaque results.
static bool mark_state(Tracer *tracer, Error *error) {
    const Formula *formula = tracer->session.formula;
    if (!machine_end_region(tracer->session.machine, error))
        return false;
    for (Tag node = FIRST_NODE; node < FIRST_NODE + formula->nodes.count; node++) {
        Tag operands[3];
        ExprOp op = formula_op(formula, node);
        bool is_double =
            op == EXPR_VIEW && formula_bits(formula, formula_expr(formula, node).c) == TYPE_FLOAT64;
        for (int k = op_is_opaque(op) ? 0 : formula_operands(formula, node, operands); k-- > 0;)
            note_use(tracer, operands[k], 1 + is_double);
    }
    for (int frame = 0; frame < MAX_FRAMES; frame++)
        for (size_t i = 0; i < tracer->words.count; i++)
            if (tracer->is_state[i])
                note_use(tracer,
                         machine_peek(tracer->session.machine, tracer->words.items[i].address).tag,
                         1);
    return true;
}

static bool trace_frames(Tracer *tracer, const Subject *subject, Start start, Modules *modules,
                         Error *error) {
    const Input *rest = &subject->inputs[subject->input_count - 1];
    uint64_t frame_size = rest->offset - rest->file->header;
    if (!session_start_numbered(&tracer->session, subject, modules, error))
        return false;
    Tag first_of_rest = tracer->session.input_tags[subject->input_count - 1];
    tracer->computed = (first_of_rest + (Tag)(rest->size / 4)) / TAG_BLOCK * TAG_BLOCK + TAG_BLOCK;
    tracer->first = tracer->computed + TAG_BLOCK;
    machine_mark(tracer->session.machine, start.address);
    bool has_come;
    uint64_t frames = 0; // that are over
    if (!run_to_frame(tracer, &has_come, error))
        return false;
    while (has_come && frames < rest->size / frame_size && frames < MAX_FRAMES &&
           (frames == 0 || tracer->session.formula->dynamic_work < MAX_WORK)) {
        if (!run_to_frame(tracer, &has_come, error) || !forget_formulas(tracer, error))
            return false;
        frames++;
    }
    if (!has_come)
        return true;
    tracer->session.formula->keeps_all_until = MAX_KEPT_PRODUCTS;
    return tag_words(tracer, first_of_rest + (Tag)((frames - 1) * frame_size / 4), error) &&
           run_to_frame(tracer, &has_come, error) && mark_state(tracer, error);
}

static bool add_input(Observation *observation, Subject *subject, MemoryRange range, Start start,
                      Error *error) {
    DataFile *state = buffer_new(observation, range, start, error);
    if (!state)
        return false;
    state->is_state = true;
    snprintf(state->path, sizeof state->path, "its state");
    subject->inputs[subject->input_count++] = (Input){state, .size = range.size};
    subject->state_count++;
    return list_reserve(&state->bytes, state->bytes.count = range.size) || error_no_memory(error);
}

static bool take_first_values(const Subject *subject, Observation *observation, Error *error) {
    Run run;
    bool ok =
        run_start(&run, subject, NULL, error) && run_to_frame_start(&run, subject, true, error);
    for (size_t i = observation->buffers.count - subject->state_count;
         ok && i < observation->buffers.count; i++) {
        DataFile *state = observation->buffers.items[i];
        ok = run_transfer_buffer(&run, state, state->bytes.items, state->size, false, error);
    }
    run_end(&run);
    return ok;
}

bool state_memory_add(Observation *observation, Subject *subject, Error *error) {
    Subject plain = *subject;
    plain.loops_over_frames = true;
    Start start = {0};
    Tracer tracer = {.session.run.other_input = -1};
    AUTO_FREE Modules modules = {0};
    bool ok = find_frame_start(&plain, &start, error) &&
              (!start.address || trace_frames(&tracer, &plain, start, &modules, error));
    session_end(&tracer.session);
    const TaggedWord *words = tracer.words.items;
    for (size_t begin = 0, end; ok && tracer.is_state && begin < tracer.words.count; begin = end) {
        for (end = begin + 1; end < tracer.words.count &&
                              tracer.is_state[end] == tracer.is_state[begin] &&
                              words[end].address == words[end - 1].address + 4;)
            end++;
        if (tracer.is_state[begin] && subject->input_count < MAX_INPUTS)
            ok = add_input(observation, subject,
                           (MemoryRange){words[begin].address, 4 * (end - begin)}, start, error);
    }
    list_free(&tracer.words);
    free(tracer.is_state);
    return ok && (subject->state_count == 0 || take_first_values(subject, observation, error));
}
