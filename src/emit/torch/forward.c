// The statements of `forward`, and their variables. A result that only the next statement uses is
// `x`, and any other has its layer's name.
#include <ctype.h>
#include <string.h>

#include "emit/torch/script.h"

static const char RESERVED[] =
    " and as assert async await break class continue def del elif else except finally for from "
    "global if import in is lambda nonlocal not or pass raise return try while with yield "
    "self torch nn len list map tuple zip parts average_inside l y ";

static const Node *node_at(const Script *script, size_t position) {
    return graph_node(script->graph, script->order.items[position]);
}

static void count_uses(Script *script) {
    size_t count = script->graph->values.count;
    script->uses = arena_array(&script->arena, int, count);
    script->users = (const Node **)arena_array(&script->arena, void *, count);
    script->names = (const char **)arena_array(&script->arena, void *, count);
    FOR_EACH_NODE (node, script->graph, &script->order) {
        FOR_EACH (const ValueId *, input, &node->inputs) {
            script->uses[*input] += script->users[*input] != node;
            script->users[*input] = node;
        }
    }
    FOR_EACH (const ValueId *, output, &script->graph->outputs)
        script->uses[*output]++;
}

static bool is_taken(Script *script, const char *name, size_t earlier_inputs) {
    for (size_t i = 0; i < earlier_inputs; i++)
        if (strcmp(name, script->names[script->graph->inputs.items[i]]) == 0)
            return true;
    FOR_EACH_NODE (node, script->graph, &script->order)
        if (strncmp(name, node->name, strlen(node->name)) == 0)
            return true;
    return strstr(RESERVED, say(script, " %s ", name));
}

// The name may come from the binary, and be anything.
static const char *name_input(Script *script, size_t index) {
    enum { MOST_LETTERS = 30 };
    const Graph *graph = script->graph;
    char *name =
        say(script, "%.*s", MOST_LETTERS, graph_value(graph, graph->inputs.items[index])->name);
    if (strcmp(name, "input") == 0)
        name = "x";
    else
        for (char *at = name; *at; at++)
            *at = isalnum((unsigned char)*at) ? (char)tolower((unsigned char)*at) : '_';
    for (int number = (int)index + 1;
         !isalpha((unsigned char)name[0]) || is_taken(script, name, index); number++)
        name = say(script, "input%d", number);
    return name;
}

// Returns the name for passing results on.
static const char *name_inputs(Script *script) {
    const char *running = "x";
    script->parameters = "self";
    for (size_t i = 0; i < script->graph->inputs.count; i++) {
        ValueId id = script->graph->inputs.items[i];
        script->names[id] = name_input(script, i);
        script->parameters =
            say(script, "%s, %s: torch.Tensor", script->parameters, script->names[id]);
        bool is_short_lived = script->uses[id] == 1 && script->order.count > 0 &&
                              script->users[id] == node_at(script, 0);
        if (strcmp(script->names[id], "x") == 0 && !is_short_lived)
            running = "y";
    }
    return running;
}

#define TENSOR_ROW(op, name, family, fewest, most, infer, run, import, torch, ...) [op] = (torch),
#define ELEMENTWISE_ROW(op, ...) [op] = torch_elementwise,
static Expression *const EXPRESSIONS[] = {TENSOR_OPS(TENSOR_ROW) UNARY_OPS(ELEMENTWISE_ROW)
                                              BINARY_OPS(ELEMENTWISE_ROW)};

static const char *name_parts(Script *script, const Node *split) {
    const char *parts[MAX_SPLIT_PARTS] = {0};
    FOR_EACH_NODE (node, script->graph, &script->order) {
        int part = node->attributes.split.part;
        if (graph_same_split(node, split))
            parts[part] = script->names[node->output] = say(script, "%s_%d", split->name, part + 1);
    }
    const char *list = "";
    for (int part = 0; part < split->attributes.split.count; part++)
        list = phrase_append(&script->arena, list, parts[part] ? parts[part] : "_");
    return split->attributes.split.count == 1 ? say(script, "(%s,)", list) : list;
}

static bool is_passed_on(const Script *script, ValueId id, size_t position) {
    while (++position < script->order.count && script->names[node_at(script, position)->output])
        continue;
    return script->uses[id] == 1 &&
           script->users[id] == (position < script->order.count ? node_at(script, position) : NULL);
}

void script_build(Script *script) {
    count_uses(script);
    const char *running = name_inputs(script);
    script_judge_batches(script);
    script_guard_batch(script);
    for (size_t i = 0; i < script->order.count; i++) {
        const Node *node = node_at(script, i);
        if (script->names[node->output])
            continue;
        const char *expression = EXPRESSIONS[node->op](script, node);
        const Node *sum = script_bias_of(script, node);
        ValueId result = sum ? sum->output : node->output;
        script->names[result] = node->name;
        if (node->op != OP_SPLIT && is_passed_on(script, result, i))
            script->names[result] = running;
        script_push(script, statements,
                    say(script, "%s = %s",
                        node->op == OP_SPLIT ? name_parts(script, node) : script->names[result],
                        expression));
    }
    const Graph *graph = script->graph;
    for (size_t i = 0; i < graph->first_states.count; i++) {
        ValueId state = graph->inputs.items[graph->inputs.count - graph->first_states.count + i];
        script_buffer(script,
                      script_weights(say(script, "first_%s", graph_value(graph, state)->name),
                                     graph_value(graph, graph->first_states.items[i])));
    }
    script->results = "";
    FOR_EACH (const ValueId *, output, &script->graph->outputs)
        script->results =
            phrase_append(&script->arena, script->results, script_value(script, *output));
}
