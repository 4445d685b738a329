// Puts differences into words.
#include <stdarg.h>
#include <string.h>

#include "support/phrase.h"
#include "verify/verifier.h"

void deviation_add(Deviation *deviation, double expected, double found, double size) {
    deviation->count++;
    deviation->far += !(fabs(expected - found) <= FOLDING_BOUND * size);
    deviation->zeroed += found == 0;
    deviation->largest = fmax(deviation->largest, fabs(expected - found));
}

Difference difference_of(DifferenceKind kind, const Node *source, const Node *program,
                         const char *format, ...) {
    Difference difference = {kind, source ? source->region : NO_REGION, .region = NO_REGION};
    if (program)
        difference.region =
            program->first_region != NO_REGION ? program->first_region : program->region;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(difference.message, sizeof difference.message, format, arguments);
    va_end(arguments);
    return difference;
}

Difference difference_of_tensor(const Verifier *verifier, const Node *source, ValueId tensor,
                                const Node *program, Deviation deviation, const char *how) {
    const char *name = import_value_name(verifier->model, tensor);
    Difference difference = difference_of(DIFFERENCE_WEIGHTS, source, program,
                                          "%.300s differs in %lld of %lld values, by up to %.3g%s",
                                          name ? name : "a constant", (long long)deviation.count,
                                          (long long)deviation.total, deviation.largest, how);
    difference.tensor = name;
    difference.deviation = deviation;
    return difference;
}

static void put_value(const NamedAttribute *attribute, FILE *out) {
    if (attribute->type == ATTRIBUTE_TEXT)
        fputs(attribute->text, out);
    else if (attribute->type == ATTRIBUTE_FLOAT)
        fputs(number_text(attribute->number_type, attribute->number).text, out);
    else
        for (int i = 0; i < (attribute->type == ATTRIBUTE_INT ? 1 : attribute->count); i++)
            fprintf(out, "%s%lld", i ? "," : "", (long long)attribute->ints[i]);
}

static NodeText value_text(const NamedAttribute *attribute) {
    NodeText result = {0};
    FILE *out = fmemopen(result.text, sizeof result.text - 1, "w");
    if (out) {
        put_value(attribute, out);
        fclose(out);
    }
    return result;
}

NodeText node_text(const Side *side, const Node *node) {
    enum { MOST_SHOWN = 2 };
    NodeText result = {0};
    NamedAttribute attributes[MAX_ATTRIBUTES];
    int count = node->op == OP_GEMM ? 0 : graph_node_attributes(side->graph, node, attributes);
    FILE *out = fmemopen(result.text, sizeof result.text - 1, "w");
    if (!out)
        return result;
    fputs(op_info(node->op)->name, out);
    for (int i = 0; i < count && i < MOST_SHOWN; i++) {
        fprintf(out, "%s%s ", i ? ", " : " (", attributes[i].name);
        put_value(&attributes[i], out);
    }
    fputs(count ? ")" : "", out);
    fclose(out);
    return result;
}

void shapes_text_append(ShapesText *list, const Shape *shape, ElementType type) {
    size_t length = strlen(list->text);
    bool is_plain = type == TYPE_FLOAT32 || type == TYPE_BOOL;
    bool is_index = type == TYPE_INT32 || type == TYPE_INT64; // compilers take one for the other
    snprintf(list->text + length, sizeof list->text - length, "%s%.100s%s%s", length ? ", " : "",
             shape_text(shape).text, is_plain ? "" : " ",
             is_plain   ? ""
             : is_index ? "integers"
                        : type_name(type));
}

ShapesText shapes_text(const Graph *graph, const ValueList *values) {
    ShapesText list = {""};
    FOR_EACH (const ValueId *, id, values)
        shapes_text_append(&list, graph_shape(graph, *id), graph_type(graph, *id));
    return list;
}

// One that a node leaves out is 0.
static NamedAttribute attribute_like(const Side *side, const Node *node,
                                     const NamedAttribute *like) {
    NamedAttribute attributes[MAX_ATTRIBUTES];
    for (int i = graph_node_attributes(side->graph, node, attributes); i-- > 0;)
        if (strcmp(attributes[i].name, like->name) == 0)
            return attributes[i];
    return (NamedAttribute){.name = like->name, .type = like->type, .text = ""};
}

Difference difference_of_attribute(const Node *source, const Node *program,
                                   const NamedAttribute *expected, const NamedAttribute *found) {
    Difference difference = difference_of(DIFFERENCE_ATTRIBUTE, source, program,
                                          "%s is %s in the model and %s in the binary", found->name,
                                          value_text(expected).text, value_text(found).text);
    difference.expected = *expected;
    difference.found = *found;
    return difference;
}

// Padding comes last, since the same windows can be padded in several ways.
static int precedence(const char *name) {
    return strcmp(name, "pads") == 0 ? 1 : strcmp(name, "ceil_mode") == 0 ? 2 : 3;
}

Difference difference_of_attributes(const Verifier *verifier, const Node *source,
                                    const Node *program) {
    const Node *nodes[SIDES] = {source, program};
    Difference difference = {0};
    int best = 0;
    for (int side = 0; side < SIDES; side++) {
        NamedAttribute attributes[MAX_ATTRIBUTES];
        int count = graph_node_attributes(verifier->sides[side].graph, nodes[side], attributes);
        for (int i = 0; i < count; i++) {
            NamedAttribute expected =
                attribute_like(&verifier->sides[SOURCE], source, &attributes[i]);
            NamedAttribute found =
                attribute_like(&verifier->sides[PROGRAM], program, &attributes[i]);
            if (precedence(found.name) <= best ||
                strcmp(value_text(&expected).text, value_text(&found).text) == 0)
                continue;
            best = precedence(found.name);
            difference = difference_of_attribute(source, program, &expected, &found);
        }
    }
    return difference;
}
