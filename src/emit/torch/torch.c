#include "emit/torch.h"

#include "emit/portable.h"
#include "emit/torch/script.h"

typedef void Writer(Script *script, FILE *out);

static bool build_and_write(Script *script, Writer *write, FILE *out) {
    if (setjmp(script->arena.exhausted))
        return false;
    script_build(script);
    write(script, out);
    return true;
}

static bool run(const Graph *graph, Writer *write, FILE *out, Error *error) {
    PortableGraph portable;
    Script script = {.graph = &portable.graph, .original_values = graph->values.count};
    bool ok = portable_make(graph, RUNTIME_TORCH, &portable, error) &&
              graph_order(script.graph, &script.order, error) &&
              (build_and_write(&script, write, out) || error_no_memory(error));
    arena_release(&script.arena, NULL);
    list_free(&script.order);
    list_free(&script.members);
    list_free(&script.statements);
    list_free(&script.modules);
    list_free(&script.weights);
    portable_free(&portable);
    return ok;
}

bool torch_write_code(const Graph *graph, FILE *out, Error *error) {
    return run(graph, script_write_code, out, error);
}

bool torch_write_weights(const Graph *graph, FILE *out, Error *error) {
    return run(graph, script_write_weights, out, error);
}
