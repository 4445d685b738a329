// Without arguments, tests the interface. With them, it serves tests/e2e/test_import.py: it imports
// and evaluates FOLDER/model.onnx for each FOLDER.
//
// FOLDER/shapes has a line such as "1x3" for each input, and FOLDER/inputs their elements as
// floats. FOLDER/result gets a line for each fact, and FOLDER/data the elements of the tensors
// among them.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <limits.h>
#include <string.h>

#include "graph/evaluate.h"
#include "import/import.h"

// A damaged file may describe a tensor that would take long to evaluate.
enum { MOST_EVALUATED = 1 << 22 };

typedef struct {
    SourceModel model;
    Error error;
    FILE *shapes, *inputs, *result, *data; // the first two may be NULL
} Job;

static const char *path_in(const char *folder, const char *name, char path[PATH_MAX]) {
    snprintf(path, PATH_MAX, "%s/%s", folder, name);
    return path;
}

static const char *name_of(const Job *job, ValueId value) {
    const char *name = import_value_name(&job->model, value);
    return name ? name : "";
}

static void write_port(const Job *job, const char *role, const SourcePort *port) {
    fprintf(job->result, "%s\t%s\t%d\t%s\n", role, port->name, TYPE_INFO[port->type].onnx,
            shape_text(&port->shape).text);
}

static void write_declarations(const Job *job) {
    const SourceModel *model = &job->model;
    for (size_t i = 0; i < model->inputs.count; i++)
        write_port(job, "input", &model->inputs.items[i]);
    for (size_t i = 0; i < model->outputs.count; i++)
        write_port(job, "output", &model->outputs.items[i]);
}

static void write_source_nodes(const Job *job) {
    const SourceModel *model = &job->model;
    for (size_t i = 0; i < model->nodes.count; i++)
        fprintf(job->result, "source\t%s\t%s\n", model->nodes.items[i].name,
                model->nodes.items[i].op_type);
}

static void write_tensor(const Job *job, const char *role, ValueId id, const void *computed) {
    const Value *value = graph_value(&job->model.graph, id);
    fprintf(job->result, "%s\t%s\t%d\t%s\n", role, name_of(job, id), TYPE_INFO[value->type].onnx,
            shape_text(&value->shape).text);
    fwrite(value->data ? value->data : computed, type_size(value->type), shape_size(&value->shape),
           job->data);
}

static bool write_graph(Job *job) {
    const Graph *graph = &job->model.graph;
    NodeList order = {0};
    write_source_nodes(job);
    bool ok = graph_verify(graph, &job->error) && graph_order(graph, &order, &job->error);
    for (size_t i = 0; ok && i < order.count; i++) {
        const Node *node = graph_node(graph, order.items[i]);
        assert_int_equal(node->first_region, node->region);
        assert_in_range(node->region, 0, job->model.nodes.count - 1);
        fprintf(job->result, "node\t%s\t%s\t%d\t%zu\t%d\t%d\n", name_of(job, node->output),
                op_info(node->op)->name, node->region, node->inputs.count,
                node->attributes.ceil_mode, node->attributes.count_include_pad);
    }
    list_free(&order);
    for (ValueId id = 0; ok && (size_t)id < graph->values.count; id++)
        if (graph_value(graph, id)->kind == VALUE_CONSTANT && *name_of(job, id))
            write_tensor(job, "constant", id, NULL);
    return ok;
}

static bool build(Job *job) {
    Shape *shapes = calloc(job->model.inputs.count + 1, sizeof *shapes);
    for (size_t i = 0; i < job->model.inputs.count; i++) {
        char line[256];
        if (!job->shapes || fscanf(job->shapes, "%255s", line) != 1 ||
            !shape_parse(line, &shapes[i]))
            shapes[i] = job->model.inputs.items[i].shape;
    }
    bool ok = import_build(&job->model, shapes, &job->error);
    free(shapes);
    return ok;
}

static bool is_small(const Graph *graph) {
    for (size_t i = 0; i < graph->values.count; i++)
        if (graph->values.items[i].kind != VALUE_CONSTANT &&
            shape_size(&graph->values.items[i].shape) > MOST_EVALUATED)
            return false;
    return true;
}

static void evaluate(Job *job) {
    const Graph *graph = &job->model.graph;
    Evaluator *evaluator = evaluator_new(graph, &job->error);
    bool ok = evaluator != NULL;
    for (size_t i = 0; ok && i < graph->inputs.count; i++) {
        const Value *input = graph_value(graph, graph->inputs.items[i]);
        size_t count = shape_size(&input->shape);
        void *numbers = calloc(count, type_size(input->type));
        ok = fread(numbers, type_size(input->type), count, job->inputs) == count &&
             evaluator_set(evaluator, graph->inputs.items[i], numbers, &job->error);
        free(numbers);
    }
    for (size_t i = 0; ok && i < graph->outputs.count; i++) {
        ValueId id = graph->outputs.items[i];
        const void *numbers = evaluator_get(evaluator, id, PRECISION_OWN, &job->error);
        ok = numbers != NULL;
        if (ok)
            write_tensor(job, "result", id, numbers);
    }
    evaluator_free(evaluator);
}

static void serve(const char *folder) {
    char path[PATH_MAX];
    Job job = {0};
    job.shapes = fopen(path_in(folder, "shapes", path), "r");
    job.inputs = fopen(path_in(folder, "inputs", path), "r");
    job.result = fopen(path_in(folder, "result", path), "w");
    job.data = fopen(path_in(folder, "data", path), "w");
    if (!job.result || !job.data)
        abort();
    if (import_open(path_in(folder, "model.onnx", path), &job.model, &job.error)) {
        write_declarations(&job);
        if (build(&job) && write_graph(&job) && job.inputs && is_small(&job.model.graph))
            evaluate(&job);
    }
    if (job.error.kind != ERROR_NONE)
        fprintf(job.result, "%s\t%s\n", job.error.kind == ERROR_INPUT ? "refusal" : "failure",
                job.error.message);
    import_free(&job.model);
    if (job.shapes)
        fclose(job.shapes);
    if (job.inputs)
        fclose(job.inputs);
    fclose(job.result);
    fclose(job.data);
}

static void a_model_that_did_not_open_can_be_freed(void **state) {
    (void)state;
    SourceModel model;
    memset(&model, 0xff, sizeof model);
    Error error = {0};
    assert_false(import_open("/", &model, &error));
    assert_int_equal(error.kind, ERROR_INPUT);
    assert_non_null(strstr(error.message, "not a regular file"));
    assert_false(import_build(&model, NULL, &error));
    assert_null(import_value_name(&model, NO_VALUE));
    assert_null(import_value_name(&model, 0));
    import_free(&model);
    import_free(&model);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(a_model_that_did_not_open_can_be_freed)};
    for (int i = 1; i < argc; i++)
        serve(argv[i]);
    return argc > 1 ? 0 : cmocka_run_group_tests(tests, NULL, NULL);
}
