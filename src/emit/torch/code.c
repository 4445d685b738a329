// Lays out model.py.
#include <string.h>

#include "emit/torch.h"
#include "emit/torch/script.h"

enum { WIDTH = 88, STEP = 4 };

static const char AVERAGE_INSIDE[] =
    "\n\n"
    "def average_inside(pool: nn.Module, x: torch.Tensor, pads: tuple) -> torch.Tensor:\n"
    "    \"\"\"Pads x, and averages the part of each window that lies inside x.\"\"\"\n"
    "    return pool(F.pad(x, pads)) / pool(F.pad(torch.ones_like(x), pads))\n";

static const char EARLY_RESET[] =
    "\n\n"
    "class EarlyResetGRU(nn.GRU):\n"
    "    \"\"\"A GRU that resets its state before the product. PyTorch's does so after it.\"\"\"\n"
    "\n"
    "    def forward(self, x: torch.Tensor, first=None) -> tuple:\n"
    "        h = x.new_zeros(x.shape[1], self.hidden_size) if first is None else first[0]\n"
    "        reset, update, candidate = (w.T for w in self.weight_hh_l0.chunk(3))\n"
    "        states = []\n"
    "        for sums in x @ self.weight_ih_l0.T + self.bias_ih_l0 + self.bias_hh_l0:\n"
    "            r, z, n = sums.chunk(3, 1)\n"
    "            r, z = torch.sigmoid(r + h @ reset), torch.sigmoid(z + h @ update)\n"
    "            h = (1 - z) * torch.tanh(n + (r * h) @ candidate) + z * h\n"
    "            states.append(h)\n"
    "        return torch.stack(states), h[None]\n";

static const char UNLIFTED[] =
    "\n\n"
    "class Unlifted(nn.Module):\n"
    "    \"\"\"A call of the program that was not recovered. Put your own layer in its "
    "place.\"\"\"\n"
    "\n"
    "    def __init__(self, address: str, reason: str, formula: str) -> None:\n"
    "        super().__init__()\n"
    "        self.message = f\"{address} was not lifted: {reason}; it computes {formula}\"\n"
    "\n"
    "    def forward(self, *operands: torch.Tensor) -> torch.Tensor:\n"
    "        raise NotImplementedError(self.message)\n";

static const char LOAD[] = "\n\n"
                           "def load(weights: Path = WEIGHTS) -> Model:\n"
                           "    \"\"\"The model with its weights, in eval mode.\"\"\"\n"
                           "    model = Model()\n"
                           "    model.load_state_dict(load_file(weights))\n"
                           "    return model.eval()\n";

// The first of `stops` that is in no brackets and no string; else the end of the text.
static const char *skip_to(const char *at, const char *stops) {
    for (int depth = 0; *at && (depth > 0 || !strchr(stops, *at)); at++) {
        depth += (*at == '(' || *at == '[') - (*at == ')' || *at == ']');
        if (*at == '"')
            at = strchr(at + 1, '"');
    }
    return at;
}

// The last opening bracket that is in no other and has something in it, or NULL.
static const char *last_bracket(const char *line) {
    const char *last = NULL;
    for (const char *at = skip_to(line, "(["); *at; at = skip_to(skip_to(at + 1, ")]") + 1, "(["))
        if (at[1] != ')' && (!last || !strstr(line, "def ")))
            last = at;
    return last;
}

// Breaks a long line as the usual formatters do.
static void put_line(Script *script, int indent, const char *line, FILE *out) {
    for (; *line == ' '; line++)
        indent++;
    const char *opening = indent + strlen(line) > WIDTH ? last_bracket(line) : NULL;
    if (!opening) {
        fprintf(out, "%*s%s\n", indent, "", line);
        return;
    }
    const char *closing = skip_to(opening + 1, ")]");
    fprintf(out, "%*s%.*s\n", indent, "", (int)(opening + 1 - line), line);
    const char *body = say(script, "%.*s", (int)(closing - opening - 1), opening + 1);
    if (indent + STEP + strlen(body) <= WIDTH || !*skip_to(body, ","))
        put_line(script, indent + STEP, body, out);
    else
        for (const char *end = body; *end; body = end + 2) {
            end = skip_to(body, ",");
            put_line(script, indent + STEP, say(script, "%.*s,", (int)(end - body), body), out);
        }
    fprintf(out, "%*s%s\n", indent, "", closing);
}

static void put_port(const char *name, const Value *value, FILE *out) {
    fprintf(out, "    %s: %s %s\n", name, shape_text(&value->shape).text, type_name(value->type));
}

static void put_class(Script *script, FILE *out) {
    const Graph *graph = script->graph;
    fputs("\n\nclass Model(nn.Module):\n    \"\"\"The program had these shapes.\n\n", out);
    FOR_EACH (const ValueId *, input, &graph->inputs)
        put_port(script->names[*input], graph_value(graph, *input), out);
    for (size_t i = 0; i < graph->outputs.count; i++)
        put_port(graph->outputs.count > 1 ? say(script, "result %zu", i + 1) : "result",
                 graph_value(graph, graph->outputs.items[i]), out);
    fputs("    \"\"\"\n\n", out);
    if (script->members.count > 0)
        fputs("    def __init__(self) -> None:\n        super().__init__()\n", out);
    for (size_t i = 0; i < script->members.count; i++)
        put_line(script, 2 * STEP, script->members.items[i], out);
    fputs(script->members.count > 0 ? "\n" : "", out);
    put_line(script, STEP,
             say(script, "def forward(%s) -> %s:", script->parameters,
                 graph->outputs.count == 1 ? "torch.Tensor" : "tuple"),
             out);
    // The last result needs no name.
    size_t count = script->statements.count;
    const char *results = script->results;
    const char *assignment = say(script, "%s = ", results);
    if (count > 0 && graph->outputs.count == 1 &&
        strncmp(script->statements.items[count - 1], assignment, strlen(assignment)) == 0)
        results = script->statements.items[--count] + strlen(assignment);
    for (size_t i = 0; i < count; i++)
        put_line(script, 2 * STEP, script->statements.items[i], out);
    bool needs_brackets =
        graph->outputs.count > 1 && strlen("        return ") + strlen(results) > WIDTH;
    put_line(script, 2 * STEP, say(script, needs_brackets ? "return (%s)" : "return %s", results),
             out);
}

void script_write_code(Script *script, FILE *out) {
    fprintf(out,
            "%s. `load()` returns it with its weights.\"\"\"\n"
            "\n"
            "from pathlib import Path\n"
            "\n"
            "import torch\n"
            "%s"
            "from safetensors.torch import load_file\n"
            "from torch import nn\n"
            "\n"
            "WEIGHTS = Path(__file__).with_name(\"" TORCH_WEIGHTS_FILE "\")\n",
            TORCH_CODE_START, script->has_functional ? "import torch.nn.functional as F\n" : "");
    fputs(script->has_average_pool ? AVERAGE_INSIDE : "", out);
    fputs(script->has_early_reset ? EARLY_RESET : "", out);
    fputs(script->has_placeholder ? UNLIFTED : "", out);
    put_class(script, out);
    fputs(LOAD, out);
}
