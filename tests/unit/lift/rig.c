#include "rig.h"

#include <math.h>
#include <string.h>

#include "expr/carry.h"
#include "expr/ids.h"
#include "graph/evaluate.h"
#include "support/bits.h"
#include "support/phrase.h"

enum { OUTPUT = 0x40000000 };

static size_t read_constants(void *context, uint64_t address, uint32_t *words, size_t count) {
    const Rig *rig = context;
    size_t done = 0;
    for (size_t at = (address - CONSTANTS) / 4; done < count && at < rig->constants.count;)
        words[done++] = rig->constants.items[at++];
    return done;
}

static void name_code(void *context, uint64_t address, char *text, size_t size) {
    (void)context;
    snprintf(text, size, "test+%d", (int)address);
}

// The output buffer is all that the program has written.
static Tag *page_tags(void *context, uint64_t address) {
    const Rig *rig = context;
    size_t first = (address - OUTPUT) / VIEW_PAGE_BYTES * TAG_BLOCK;
    return first < rig->stored.count ? rig->tags + first : NULL;
}

static void start(Rig *rig, uint32_t seed) {
    *rig = (Rig){.seed = seed};
    assert_true(formula_init(&rig->formula));
    rig->formula.ids = ids_new();
    rig->formula.carried = carried_new();
    rig->target = (LiftTarget){
        .graph = &rig->graph,
        .tensors = &rig->tensors,
        .formula = &rig->formula,
        .program = {rig, page_tags, .read_constants = read_constants, .name_code = name_code}};
}

static void finish(Rig *rig) {
    ids_free(rig->formula.ids);
    carried_free(rig->formula.carried);
    formula_free(&rig->formula);
    graph_free(&rig->graph);
    tensors_free(&rig->tensors);
    list_free(&rig->constants);
    list_free(&rig->stored);
    arena_release(&rig->arena, NULL);
}

int rig_set_up(void **state) {
    *state = malloc(sizeof(Rig));
    if (*state)
        start(*state, 1);
    return *state ? 0 : -1;
}

int rig_tear_down(void **state) {
    finish(*state);
    free(*state);
    return 0;
}

void rig_reset(Rig *rig) {
    finish(rig);
    start(rig, rig->seed);
}

int rig_random(Rig *rig, int low, int high) {
    rig->seed = rig->seed * 1664525U + 1013904223U;
    return low + (int)((rig->seed >> 8) % (uint32_t)(high - low + 1));
}

static float random_number(Rig *rig) {
    float size = (float)rig_random(rig, 1 << 17, 1 << 20) / (1 << 20);
    return rig_random(rig, 0, 1) ? size : -size;
}

Word *rig_input(Rig *rig, Shape shape) {
    size_t count = (size_t)shape_size(&shape);
    float *numbers = rig->inputs[rig->graph.inputs.count] = arena_array(&rig->arena, float, count);
    Tag first = tensors_add(&rig->tensors, &rig->graph, graph_add_input(&rig->graph, shape),
                            shape.rank > 1);
    Word *words = arena_array(&rig->arena, Word, count);
    for (size_t i = 0; i < count; i++)
        words[i] = word_of(bits_of_float(numbers[i] = random_number(rig)), first + (Tag)i);
    return words;
}

Word *rig_ids(Rig *rig, const int32_t *ids, size_t count) {
    Word *words = rig_input(rig, SHAPE((int64_t)count));
    for (size_t i = 0; i < count; i++) {
        rig->inputs[rig->graph.inputs.count - 1][i] = float_of_bits((uint32_t)ids[i]);
        ids_note_input(&rig->formula, words[i].tag, words[i].bits = (uint32_t)ids[i]);
    }
    return words;
}

Word *rig_constants(Rig *rig, const float *numbers, size_t count) {
    Word *words = arena_array(&rig->arena, Word, count);
    for (size_t begin = 0; begin < count; begin += TAG_BLOCK) {
        uint32_t *page = arena_array(&rig->arena, uint32_t, TAG_BLOCK);
        Tag first =
            formula_name_page(&rig->formula, CONSTANTS + 4 * rig->constants.count, page, true);
        for (size_t i = 0; i < TAG_BLOCK; i++) {
            if (begin + i < count) {
                page[i] = bits_of_float(numbers ? numbers[begin + i] : random_number(rig));
                words[begin + i] = word_of(page[i], first + (Tag)i);
            }
            assert_true(list_push(&rig->constants, page[i]));
        }
    }
    return words;
}

Word rig_literal(Rig *rig, float number) {
    return word_of(bits_of_float(number), formula_literal(&rig->formula, bits_of_float(number)));
}

float number_of(Word word) {
    return float_of_bits(word.bits);
}

Word add(Rig *rig, Word a, Word b) {
    Word sum = word_add(&rig->formula, &a, &b);
    sum.bits = bits_of_float(number_of(a) + number_of(b));
    return sum;
}

Word multiply(Rig *rig, Word a, Word b) {
    Word product = word_multiply(&rig->formula, &a, &b);
    product.bits = bits_of_float(number_of(a) * number_of(b));
    return product;
}

Word accumulate(Rig *rig, Word sum, Word x, Word w) {
    return add(rig, sum, multiply(rig, x, w));
}

Word apply(Rig *rig, ExprOp op, Word a, Word b) {
    Tag left = word_settle(&rig->formula, &a), right = word_settle(&rig->formula, &b);
    return word_of(bits_of_float(algebra_evaluate(op, number_of(a), number_of(b))),
                   algebra_apply(&rig->formula, op, left, right));
}

void store(Rig *rig, int64_t index, Word word) {
    while (rig->stored.count <= (size_t)index)
        assert_true(list_push(&rig->stored, ZERO));
    rig->stored.items[index] = word;
}

static ValueId lift_stored(Rig *rig) {
    Tag *tags = rig->tags = arena_array(&rig->arena, Tag, rig->stored.count + TAG_BLOCK);
    MemoryRanges buffers = {&(MemoryRange){OUTPUT, 4 * rig->stored.count}, 1, 1};
    LiveOut live_out = {0};
    for (size_t i = 0; i < rig->stored.count; i++)
        if (tag_is_node(tags[i] = word_settle(&rig->formula, &rig->stored.items[i])))
            assert_true(list_push(&live_out.results, (Result){OUTPUT + 4 * i, &tags[i], false, 4}));
    Error error = {0};
    ValueId output = NO_VALUE;
    bool ok = lift_region(&rig->target, &live_out, NULL, &(LiftFindings){0}, &error) &&
              (!rig->has_mixed_buffer ||
               lift_buffers(&rig->target, ADOPT_MIXED_BUFFERS, &buffers, &error)) &&
              lift_view(&rig->target, tags, rig->stored.count, &output, &error) &&
              list_push(&rig->graph.outputs, output) && lift_finish(&rig->target, &error) &&
              graph_verify(&rig->graph, &error);
    list_free(&live_out.results);
    if (!ok)
        fail_msg("%s", error.message);
    return output;
}

static void assert_computes_stored(const Rig *rig, ValueId output) {
    Error error = {0};
    Evaluator *evaluator = evaluator_new(&rig->graph, &error);
    for (size_t i = 0; i < rig->graph.inputs.count; i++)
        assert_true(evaluator_set(evaluator, rig->graph.inputs.items[i], rig->inputs[i], &error));
    const float *found = evaluator_get(evaluator, output, PRECISION_OWN, &error);
    assert_non_null(found);
    // No operand is below 1/8, so a product that is wrong or missing is far above this.
    for (size_t i = 0; i < rig->stored.count; i++)
        if (!(fabsf(found[i] - number_of(rig->stored.items[i])) < 1e-3F))
            fail_msg("result %zu is %g, and not %g", i, found[i], number_of(rig->stored.items[i]));
    evaluator_free(evaluator);
}

const char *rig_lift(Rig *rig) {
    ValueId output = lift_stored(rig);
    const Node *placeholder = rig_node(rig, OP_PLACEHOLDER);
    if (placeholder)
        fail_msg("%s", placeholder->attributes.note.reason);
    assert_computes_stored(rig, output);
    NodeList order = {0};
    assert_true(graph_order(&rig->graph, &order, &(Error){0}));
    const char *text = "";
    for (size_t i = 0; i < order.count; i++) {
        Op op = graph_node(&rig->graph, order.items[i])->op;
        if (op != OP_RESHAPE)
            text = phrase(&rig->arena, "%s%s%s", text, text[0] ? " " : "", op_info(op)->name);
    }
    list_free(&order);
    return text;
}

void expect_refusal(Rig *rig, const char *reason) {
    lift_stored(rig);
    const Node *placeholder = rig_node(rig, OP_PLACEHOLDER);
    const char *found = placeholder ? placeholder->attributes.note.reason : "it is lifted";
    if (!strstr(found, reason))
        fail_msg("\"%s\" does not have \"%s\"", found, reason);
}

const Node *rig_node(const Rig *rig, Op op) {
    NodeList order = {0};
    assert_true(graph_order(&rig->graph, &order, &(Error){0}));
    const Node *found = NULL;
    for (size_t i = 0; i < order.count; i++)
        if (graph_node(&rig->graph, order.items[i])->op == op)
            found = graph_node(&rig->graph, order.items[i]);
    list_free(&order);
    return found;
}

void assert_weights(const Rig *rig, const Node *node, size_t slot, Shape shape, const Word *words) {
    const Value *value = graph_value(&rig->graph, node->inputs.items[slot]);
    assert_int_equal(value->kind, VALUE_CONSTANT);
    assert_string_equal(shape_text(&value->shape).text, shape_text(&shape).text);
    for (int64_t i = 0; i < shape_size(&shape); i++)
        assert_int_equal(bits_of_float(((const float *)value->data)[i]), words[i].bits);
}

void assert_window(const Window *found, const Window *expected) {
    assert_int_equal(found->rank, expected->rank);
    for (int axis = 0; axis < found->rank; axis++) {
        assert_int_equal(found->kernel[axis], expected->kernel[axis]);
        assert_int_equal(found->stride[axis], expected->stride[axis]);
        assert_int_equal(found->dilation[axis], expected->dilation[axis]);
        assert_int_equal(found->pad_begin[axis], expected->pad_begin[axis]);
        assert_int_equal(found->pad_end[axis], expected->pad_end[axis]);
    }
}
