// Recovers program/network.c, makes one mistake in the graph, and sees who notices.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

#include <cmocka.h>

#include "check/random.h"
#include "check/verdict.h"
#include "discover/inputs.h"
#include "graph/evaluate.h"
#include "graph/rewrite.h"
#include "record/record.h"

// The program's calls, in order.
enum {
    STEM,
    MIDDLE,
    TRIGGER,
    AFTER_TRIGGER,
    RESIDUAL,
    DEEP_TRIGGER,
    DEEP_RESIDUAL,
    STRIDED,
    CALL_COUNT
};
enum { INPUT_SIZE = 3 * 8 * 8, TIMEOUT_SECONDS = 60 };

typedef struct {
    float sample[INPUT_SIZE];
    char input_path[32];
    char *arguments[4];
    Program program;
    Observation observation;
    Subject subject;
    Recording recording;
    int regions[CALL_COUNT]; // of each call
    Checks checks;
    Error error;
} Case;

#define assert_ok(c, step)                      \
    do {                                        \
        if (!(step))                            \
            fail_msg("%s", (c)->error.message); \
    } while (0)

static void write_sample(Case *c) {
    Random random = {7};
    randomise(TYPE_FLOAT32, c->sample, INPUT_SIZE, &random, 1);
    snprintf(c->input_path, sizeof c->input_path, "/tmp/bin2onnx-test-XXXXXX");
    int fd = mkstemp(c->input_path);
    assert_true(fd >= 0);
    assert_int_equal(write(fd, c->sample, sizeof c->sample), sizeof c->sample);
    close(fd);
}

static void number_calls(Case *c) {
    int count = 0;
    for (size_t i = 0; i < c->recording.model_regions; i++) {
        if (c->recording.regions.items[i].kind != REGION_COMPUTES)
            continue;
        assert_true(count < CALL_COUNT);
        c->regions[count++] = (int)i;
    }
    assert_int_equal(count, CALL_COUNT);
}

static int recover(void **state) {
    static Case storage;
    Case *c = *state = &storage;
    // The program's writes are diverted, so its output file never appears.
    *c = (Case){.arguments = {NETWORK_PROGRAM, c->input_path, "network.out", NULL},
                .program = {NETWORK_PROGRAM,
                            c->arguments,
                            {.timeout_seconds = TIMEOUT_SECONDS, .is_confined = true},
                            NULL}};
    write_sample(c);
    assert_ok(c, observe(&c->program, -1, &c->observation, &c->error));
    c->subject = inputs_none(&c->program, &c->observation);
    assert_ok(c, inputs_add_named(&c->observation, (const char *[]){c->input_path}, 1, &c->subject,
                                  &c->error));
    assert_ok(c, record(&c->subject, &(RecordOptions){0}, &c->recording, &c->error));
    assert_ok(c, graph_rewrite(&c->recording.graph, &(RewriteOptions){0}, &c->error));
    number_calls(c);
    return 0;
}

static int clean_up(void **state) {
    Case *c = *state;
    checks_free(&c->checks);
    recording_free(&c->recording);
    observation_free(&c->observation);
    return unlink(c->input_path);
}

static Node *node_of(Case *c, int call, Op op) {
    const Graph *graph = &c->recording.graph;
    NodeList order = {0};
    assert_ok(c, graph_order(graph, &order, &c->error));
    NodeId found = NO_NODE;
    for (size_t i = 0; i < order.count; i++) {
        const Node *node = graph_node(graph, order.items[i]);
        if (node->region == c->regions[call] && node->op == op)
            found = order.items[i];
    }
    list_free(&order);
    assert_int_not_equal(found, NO_NODE);
    return graph_node(graph, found);
}

// Returns how many problems the verdict names.
static size_t run_checks(Case *c) {
    // No corruption may show in the shapes.
    assert_ok(c, graph_verify(&c->recording.graph, &c->error));
    assert_ok(c, check_recording(&(Study){&c->subject, &c->observation, &c->recording}, 2,
                                 (Meter){0}, &c->checks, &c->error));
    assert_true(c->checks.model.was_made);
    Problems problems = {0};
    assert_ok(c, verdict_find_problems(&c->recording, &c->checks, &problems, &c->error));
    size_t count = problems.count;
    list_free(&problems);
    return count;
}

static void assert_only_call_fails(Case *c, int wrong) {
    size_t problems = run_checks(c);
    for (int call = 0; call < CALL_COUNT; call++) {
        const Comparison *check = &c->checks.calls[c->regions[call]];
        assert_true(check->was_made);
        if (comparison_failed(check) != (call == wrong))
            fail_msg("call %d is wrong, and call %d differs by %g where %g is allowed", wrong, call,
                     check->error, check->tolerance);
    }
    assert_int_equal(problems, 1 + comparison_failed(&c->checks.model));
}

static void assert_call_and_model_fail(Case *c, int wrong) {
    assert_only_call_fails(c, wrong);
    assert_true(comparison_failed(&c->checks.model));
}

static void assert_zero_on_sample(Case *c, ValueId value) {
    const Graph *graph = &c->recording.graph;
    Evaluator *evaluator = evaluator_new(graph, &c->error);
    assert_ok(c, evaluator_set(evaluator, graph->inputs.items[0], c->sample, &c->error));
    const float *numbers = evaluator_get(evaluator, value, PRECISION_OWN, &c->error);
    assert_non_null(numbers);
    for (int64_t i = 0; numbers && i < shape_size(&graph_value(graph, value)->shape); i++)
        assert_true(numbers[i] == 0);
    evaluator_free(evaluator);
}

static void corrupt_weight(Case *c, int call) {
    const Node *conv = node_of(c, call, OP_CONV);
    float *weights = graph_value(&c->recording.graph, conv->inputs.items[1])->data;
    weights[13] += 0.05F;
}

static void test_faithful_graph_passes(void **state) {
    Case *c = *state;
    assert_int_equal(run_checks(c), 0);
    for (int call = 0; call < CALL_COUNT; call++) {
        assert_true(c->checks.calls[c->regions[call]].was_made);
        assert_false(comparison_failed(&c->checks.calls[c->regions[call]]));
    }
    assert_false(comparison_failed(&c->checks.model));
}

static void test_wrong_weight(void **state) {
    corrupt_weight(*state, MIDDLE);
    assert_call_and_model_fail(*state, MIDDLE);
}

static void test_wrong_stride(void **state) {
    Window *window = &node_of(*state, STRIDED, OP_CONV)->attributes.window;
    assert_int_equal(window->stride[1], 3);
    window->stride[1] = 2;
    assert_call_and_model_fail(*state, STRIDED);
}

static void test_wrong_pad(void **state) {
    Window *window = &node_of(*state, STEM, OP_CONV)->attributes.window;
    assert_int_equal(window->pad_begin[0], 1);
    window->pad_begin[0]--;
    window->pad_end[0]++;
    assert_call_and_model_fail(*state, STEM);
}

static void test_wrong_edge(void **state) {
    Node *sum = node_of(*state, RESIDUAL, OP_ADD);
    ValueId shortcut = node_of(*state, MIDDLE, OP_RELU)->output;
    ValueId *operand = &sum->inputs.items[sum->inputs.items[1] == shortcut];
    assert_int_equal(*operand, shortcut);
    *operand = node_of(*state, STEM, OP_RELU)->output;
    assert_call_and_model_fail(*state, RESIDUAL);
}

static void corrupt_dormant_call(Case *c, int call, Op last_op) {
    corrupt_weight(c, call);
    assert_zero_on_sample(c, node_of(c, call, last_op)->output);
    assert_only_call_fails(c, call);
}

static void test_wrong_weight_before_a_dormant_relu(void **state) {
    corrupt_dormant_call(*state, TRIGGER, OP_RELU);
}

static void test_wrong_weight_after_a_dormant_relu(void **state) {
    corrupt_dormant_call(*state, AFTER_TRIGGER, OP_CONV);
}

static void test_wrong_weight_before_a_relu_that_only_huge_operands_wake(void **state) {
    corrupt_dormant_call(*state, DEEP_TRIGGER, OP_RELU);
}

#define ON_FRESH_GRAPH(test) cmocka_unit_test_setup_teardown(test, recover, clean_up)

int main(void) {
    const struct CMUnitTest tests[] = {
        ON_FRESH_GRAPH(test_faithful_graph_passes),
        ON_FRESH_GRAPH(test_wrong_weight),
        ON_FRESH_GRAPH(test_wrong_stride),
        ON_FRESH_GRAPH(test_wrong_pad),
        ON_FRESH_GRAPH(test_wrong_edge),
        ON_FRESH_GRAPH(test_wrong_weight_before_a_dormant_relu),
        ON_FRESH_GRAPH(test_wrong_weight_after_a_dormant_relu),
        ON_FRESH_GRAPH(test_wrong_weight_before_a_relu_that_only_huge_operands_wake),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
