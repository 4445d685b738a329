// What `__init__` sets up: modules, parameters and buffers.
#include <math.h>
#include <string.h>

#include "emit/torch/script.h"

Weights script_weights(const char *name, const Value *constant) {
    return (Weights){name, constant->type, .shape = constant->shape, .data = constant->data};
}

static const char *zeros(Script *script, const Weights *weights) {
    const Shape *shape = &weights->shape;
    const char *sizes = shape->rank ? script_integers(script, shape->dims, shape->rank) : "()";
    return say(script, "torch.zeros(%s%s)", sizes, script_dtype(script, weights->type));
}

const char *script_buffer(Script *script, Weights weights) {
    script_push(
        script, members,
        say(script, "self.register_buffer(\"%s\", %s)", weights.name, zeros(script, &weights)));
    script_push(script, weights, weights);
    return say(script, "self.%s", weights.name);
}

// Nobody would train a mask, or a single number.
static bool is_trainable(const Value *constant) {
    int64_t size = shape_size(&constant->shape);
    for (int64_t i = 0; i < size; i++)
        if (!(fabs(graph_constant_element(constant, i)) < 1e9))
            return false;
    return type_is_float(constant->type) && size > 1;
}

const char *script_value(Script *script, ValueId id) {
    const Value *value = graph_value(script->graph, id);
    if (script->names[id])
        return script->names[id];
    char *name = say(script, "%s", value->name);
    for (char *dot = name; (dot = strchr(dot, '.'));)
        *dot = '_';
    Weights weights = script_weights(name, value);
    if (!is_trainable(value) || (size_t)id >= script->original_values)
        return script->names[id] = script_buffer(script, weights);
    script_push(script, members,
                say(script, "self.%s = nn.Parameter(%s)", name, zeros(script, &weights)));
    script_push(script, weights, weights);
    return script->names[id] = say(script, "self.%s", name);
}

const char *script_operand(Script *script, const Node *node, size_t slot) {
    return script_value(script, node->inputs.items[slot]);
}

const char *script_module(Script *script, const Node *node, const char *constructor,
                          const Weights *weights, size_t count) {
    if (count > 0) // the type goes before the closing bracket
        constructor = say(script, "%.*s%s)", (int)strlen(constructor) - 1, constructor,
                          script_dtype(script, weights->type));
    Submodule module = {say(script, "self.%s", node->name), constructor, {0}};
    for (size_t i = 0; i < count; i++)
        module.sources[i] = weights[i].data;
    for (size_t i = 0; count > 0 && i < script->modules.count; i++) {
        const Submodule *other = &script->modules.items[i];
        if (memcmp(other->sources, module.sources, sizeof module.sources) == 0 &&
            strcmp(other->constructor, constructor) == 0)
            return other->name;
    }
    script_push(script, modules, module);
    script_push(script, members, say(script, "%s = %s", module.name, constructor));
    for (size_t i = 0; i < count; i++) {
        Weights named = weights[i];
        named.name = say(script, "%s.%s", node->name, named.name);
        script_push(script, weights, named);
    }
    return module.name;
}
