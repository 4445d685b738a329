// Finds a test that singles out some of the scores, as in `if (y[3] > 7.5f) best = 9`. Picking the
// best classes treats all scores alike: it compares them with each other, or each with a threshold.
#include "expr/types.h"
#include "record/recorder.h"
#include "shadow/bypass.h"
#include "support/bits.h"

// The tests that are kept, and the operations that a compared Term may have.
enum { MAX_TESTS = 1 << 16, MAX_STEPS = 16 };

// An expression of elements and constants in which nothing has been chosen by a comparison.
typedef struct {
    Tag element;  // the first
    bool is_bare; // it has no constant and no arithmetic
    int steps_left;
} Term;

// The hash leaves out which elements it takes. 0 if the expression is no Term.
static uint64_t hash_term(const Formula *formula, Tag tag, Term *term) {
    if (!tag_is_dynamic(tag)) {
        term->is_bare = false;
        return hash_mix(formula_bits(formula, tag), 1);
    }
    if (!tag_is_node(tag)) {
        term->element = term->element ? term->element : tag;
        return 1;
    }
    ExprOp op = formula_op(formula, tag);
    if (--term->steps_left < 0 || (op >= EXPR_MAX && op <= EXPR_AT_MOST) || op >= EXPR_LESS)
        return 0;
    term->is_bare = false;
    Tag operands[3];
    uint64_t hash = op + 1;
    for (int i = 0, count = formula_operands(formula, tag, operands); hash && i < count; i++) {
        uint64_t part = hash_term(formula, operands[i], term);
        hash = part ? hash_mix(hash, part) : 0;
    }
    return hash;
}

// A running maximum may start from a constant, which then meets the first score alone.
static bool note_start_of_maximum(Recorder *recorder, Tag a, Tag b) {
    if (tag_is_dynamic(a) == tag_is_dynamic(b) || tag_is_node(a) || tag_is_node(b) ||
        recorder->starts_of_maxima.count == MAX_TESTS)
        return true;
    Term term = {0};
    const Formula *formula = recorder->session.formula;
    uint64_t form = hash_term(formula, a, &term) + hash_term(formula, b, &term);
    return map_insert(&recorder->starts_of_maxima, hash_mix(form, term.element));
}

static bool note_node(Recorder *recorder, size_t number) {
    const Formula *formula = recorder->session.formula;
    ExprOp op = formula->node_ops.items[number] & NODE_OP_MASK;
    Expr node = formula->nodes.items[number];
    if (op == EXPR_MAX || op == EXPR_AT_LEAST)
        return note_start_of_maximum(recorder, node.a, node.b);
    if (op == EXPR_SELECT)
        return note_start_of_maximum(recorder, node.b, node.c);
    if (op < EXPR_LESS || op > EXPR_LESS_OR_EQUAL)
        return true;
    Term term = {.is_bare = true, .steps_left = MAX_STEPS};
    uint64_t left = hash_term(formula, node.a, &term);
    uint64_t right = hash_term(formula, node.b, &term);
    if (!left || !right || term.is_bare || !term.element)
        return true;
    CodeAddress code = recorder_locate(recorder, recorder->session.previous_address);
    return code.is_system_library ||
           list_push(&recorder->score_tests,
                     (ScoreTest){term.element, left + right, recorder->session.previous_address,
                                 (int)recorder->recording->regions.count});
}

bool recorder_note_score_tests(Recorder *recorder) {
    size_t count = recorder->session.formula->nodes.count;
    size_t next = recorder->seen_nodes;
    recorder->seen_nodes = count;
    // A layer is running, so the tests so far were in the model.
    if (recorder->activity.sums > MAX_POSTPROCESSING_SUMS && recorder->session.activity.sums > 0) {
        recorder->score_tests.count = 0;
        map_free(&recorder->starts_of_maxima);
        return true;
    }
    bool ok = true;
    for (; ok && !recorder->formatter_stack && next < count &&
           recorder->score_tests.count < MAX_TESTS;
         next++)
        ok = note_node(recorder, next);
    return ok;
}

// The tests of one output that differ only in their elements.
typedef struct {
    const ScoreTest *first;
    size_t count;         // of different elements
    Tag last;             // the highest of those
    size_t higher_scores; // how many scores are above the lowest of those, on the sample
} Group;

// The output's numbers on the sample, wherever the program has since moved them among their
// places. NAN for those that are gone.
static void read_scores(Recorder *recorder, const Tensor *output, float *scores) {
    const Recording *recording = recorder->recording;
    const Region *region = &recording->regions.items[region_of(&recording->graph, output->value)];
    for (size_t i = 0; i < output->size; i++)
        scores[i] = NAN;
    for (CellReader cell = cell_reader(&region->runs, &region->cells); cell_reader_next(&cell);) {
        if (cell.is_leftover)
            continue;
        Word word = machine_peek(recorder->session.machine, cell.place);
        if (cell.run->size == 8) {
            Word halves[] = {word, machine_peek(recorder->session.machine, cell.place + 4)};
            word = types_read_double(recorder->session.formula, halves, false, 0);
        }
        if (word.tag - output->first < output->size)
            scores[word.tag - output->first] = float_of_bits(word.bits);
    }
}

// Where the picking has branched, we have followed only the sample's way. The best scores then
// look like fixed elements.
static bool has_branched_before(const Recording *recording, const ScoreTest *test) {
    FOR_EACH (const Branch *, branch, &recording->branches)
        if (branch->region <= test->region && !branch->is_formatting &&
            branch->ways == (WAY_TAKEN | WAY_NOT_TAKEN))
            return true;
    return false;
}

static bool treats_scores_alike(const Recorder *recorder, const Tensor *output,
                                const Group *group) {
    // A detector tests one column of its many rows, and a classifier may pass over the background.
    enum { MANY = 16 };
    bool is_prefix = group->last - output->first + 1 == group->count;
    const ScoreTest *first = group->first;
    return group->count + 1 >= output->size || group->count >= MANY ||
           (is_prefix &&
            map_find(&recorder->starts_of_maxima, hash_mix(first->form, first->element))) ||
           (((is_prefix && group->count > 1) || group->higher_scores < group->count) &&
            has_branched_before(recorder->recording, first));
}

static bool is_about(const Recording *recording, const ScoreTest *test, const Tensor *output) {
    return test->element - output->first < output->size &&
           (size_t)test->region >= recording->model_regions;
}

// `seen` gets the group's pairs of form and element.
static bool gather_group(const Recorder *recorder, const Tensor *output, const float *scores,
                         Map *seen, Group *group) {
    float lowest = INFINITY;
    for (const ScoreTest *test = group->first; test <= list_last(&recorder->score_tests); test++) {
        uint64_t key = hash_mix(test->form, test->element);
        if (test->form != group->first->form || !is_about(recorder->recording, test, output) ||
            map_find(seen, key))
            continue;
        if (!map_insert(seen, key))
            return false;
        group->count++;
        group->last = (Tag)max_of(group->last, test->element);
        lowest = fminf(lowest, scores[test->element - output->first]);
    }
    for (size_t i = 0; i < output->size; i++)
        group->higher_scores += scores[i] > lowest;
    return true;
}

static bool judge_tests_of(Recorder *recorder, const Tensor *output) {
    Recording *recording = recorder->recording;
    AUTO_FREE float *scores = array_new(float, output->size);
    if (!scores)
        return false;
    read_scores(recorder, output, scores);
    Map seen = {0};
    const ScoreTest *lone = NULL;
    size_t singled_out = 0;
    bool ok = true;
    for (size_t i = 0; ok && i < recorder->score_tests.count && singled_out < output->size; i++) {
        Group group = {.first = &recorder->score_tests.items[i]};
        if (!is_about(recording, group.first, output) ||
            map_find(&seen, hash_mix(group.first->form, group.first->element)))
            continue;
        ok = gather_group(recorder, output, scores, &seen, &group);
        if (treats_scores_alike(recorder, output, &group))
            continue;
        lone = lone ? lone : group.first;
        singled_out += group.count;
    }
    // Each class may have a threshold of its own.
    if (lone && singled_out + 1 < output->size) {
        recording->printing.has_lone_test = true;
        recording->printing.lone_test_at = recorder_locate(recorder, lone->address);
    }
    map_free(&seen);
    return ok;
}

bool recorder_judge_score_tests(Recorder *recorder, const uint8_t *uses) {
    const Recording *recording = recorder->recording;
    if (recorder->score_tests.count == 0)
        return true;
    FOR_EACH (const Tensor *, tensor, &recording->tensors.all)
        if ((uses[tensor->value] & IS_OUTPUT) &&
            region_of(&recording->graph, tensor->value) != NO_REGION &&
            !judge_tests_of(recorder, tensor))
            return false;
    return true;
}
