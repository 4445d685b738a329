#include "import/scope.h"

#include <string.h>

#include "support/bits.h"

enum { UNUSED = -1 };

typedef struct Binding {
    const Scope *scope;
    const char *name;
    int last_use; // among the scope's nodes; their count for a result
    Tensor *tensor;
    Onnx__TensorProto *initializer;
    const Onnx__SparseTensorProto *sparse_initializer;
    struct Binding *same_hash;
} Binding;

// Makes the binding if there is none.
static Binding *binding_of(const Scope *scope, const char *name) {
    Importer *importer = scope->importer;
    uint64_t hash = (uintptr_t)scope;
    for (const char *at = name; *at; at++)
        hash = hash_mix(hash, (unsigned char)*at);
    MapValue *chain = map_insert(&importer->bindings, hash);
    if (!chain)
        arena_give_up(&importer->arena);
    for (Binding *binding = chain->pointer; binding; binding = binding->same_hash)
        if (binding->scope == scope && strcmp(binding->name, name) == 0)
            return binding;
    importer_count_steps(importer, 1);
    Binding *binding = arena_array(&importer->arena, Binding, 1);
    *binding =
        (Binding){.scope = scope, .name = name, .last_use = UNUSED, .same_hash = chain->pointer};
    chain->pointer = binding;
    return binding;
}

static bool is_defined(const Binding *binding) {
    return binding->tensor || binding->initializer || binding->sparse_initializer;
}

static void use_name(Scope *scope, const char *name, int user) {
    importer_count_steps(scope->importer, 1);
    if (!name || !*name)
        return;
    Binding *binding = binding_of(scope, name);
    binding->last_use = (int)max_of(binding->last_use, user);
}

// A branch may use any name around it. Its own names are marked too, which does no harm.
static void use_inputs(Scope *scope, const Onnx__NodeProto *node, int user) {
    importer_count_steps(scope->importer, 1 + node->n_attribute);
    for (size_t slot = 0; slot < node->n_input; slot++)
        use_name(scope, node->input[slot], user);
    for (size_t i = 0; i < node->n_attribute; i++) {
        const Onnx__GraphProto *branch = node->attribute[i]->g;
        for (size_t k = 0; branch && k < branch->n_node; k++)
            use_inputs(scope, branch->node[k], user);
        for (size_t k = 0; branch && k < branch->n_output; k++)
            use_name(scope, branch->output[k]->name, user);
    }
}

bool scope_is_needed(Scope *scope, const char *name) {
    return binding_of(scope, name)->last_use != UNUSED;
}

void scope_find_uses(Scope *scope, const Body *body) {
    for (size_t i = 0; i < body->result_count; i++)
        use_name(scope, body->results[i], (int)body->node_count);
    for (size_t i = body->node_count; i-- > 0;) {
        const Onnx__NodeProto *node = body->nodes[i];
        importer_count_steps(scope->importer, 1 + node->n_output);
        bool is_needed = false;
        for (size_t k = 0; k < node->n_output; k++)
            is_needed |= scope_is_needed(scope, node->output[k]);
        if (is_needed)
            use_inputs(scope, node, (int)i);
    }
}

static Binding *new_definition(Scope *scope, const char *name) {
    Binding *binding = binding_of(scope, source_text(name));
    if (is_defined(binding) && binding->last_use != UNUSED)
        importer_fail(scope->importer, "'%.160s' is defined twice", binding->name);
    return binding;
}

void scope_add_initializers(Scope *scope, const Onnx__GraphProto *graph) {
    importer_count_steps(scope->importer, graph->n_initializer + graph->n_sparse_initializer);
    for (size_t i = 0; i < graph->n_initializer; i++)
        new_definition(scope, graph->initializer[i]->name)->initializer = graph->initializer[i];
    for (size_t i = 0; i < graph->n_sparse_initializer; i++) {
        const Onnx__SparseTensorProto *sparse = graph->sparse_initializer[i];
        if (sparse->values)
            new_definition(scope, sparse->values->name)->sparse_initializer = sparse;
    }
}

static void keep_until(const Tensor *tensor, int node) {
    if (tensor_is_constant(tensor))
        tensor->storage->last_use = (int)max_of(tensor->storage->last_use, node);
}

static void bind(Binding *binding, Tensor *tensor) {
    Importer *importer = tensor->importer;
    binding->tensor = tensor;
    // An inner scope's names die with the node around it. What outlives that gets an outer name.
    bool is_outermost = binding->scope->depth == 0;
    importer_count_steps(importer, tensor->item_count);
    for (size_t i = 0; is_outermost && i < tensor->item_count; i++)
        keep_until(tensor->items[i], binding->last_use);
    if (!tensor_is_constant(tensor)) {
        if (is_outermost && !tensor->unsupported && !tensor->items)
            importer_name_value(importer, tensor->value, binding->name);
        return;
    }
    if (!tensor->name || tensor->name == importer->result_name)
        tensor->name = binding->name;
    if (is_outermost)
        keep_until(tensor, binding->last_use);
}

void scope_define(Scope *scope, const char *name, Tensor *tensor) {
    bind(new_definition(scope, name), tensor);
}

Tensor *scope_get(Scope *scope, const char *name) {
    Importer *importer = scope->importer;
    for (; scope; scope = scope->outer) {
        Binding *binding = binding_of(scope, name);
        if (!binding->tensor && binding->initializer)
            bind(binding, tensor_load(importer, binding->initializer, !scope->is_repeated));
        else if (!binding->tensor && binding->sparse_initializer)
            bind(binding, tensor_load_sparse(importer, binding->sparse_initializer));
        if (binding->tensor)
            return binding->tensor;
    }
    importer_fail(importer, "'%.160s' is not an input, an initializer or an earlier node's output",
                  name);
}
