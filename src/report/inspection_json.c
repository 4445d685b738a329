#include <math.h>
#include <string.h>

#include "report/inspection.h"
#include "report/json_parts.h"

enum { FORMAT_VERSION = 1 };

json_t *json_labels(Labels labels) {
    json_t *array = json_array();
    for (Label label = 0; label < LABEL_COUNT; label++)
        if (labels >> label & 1)
            array = json_append(array, json_string(label_name(label)));
    return array;
}

json_t *json_provenance(const Provenance *provenance) {
    json_t *evidence = json_array();
    for (size_t i = 0; i < provenance->evidence_count; i++)
        evidence = json_append(evidence, json_string(provenance->evidence[i]));
    return json_pack("{s:s?, s:s?, s:o}", "compiler", MAKERS[provenance->maker].compiler,
                     "opt_level", MAKERS[provenance->maker].opt_level, "evidence", evidence);
}

json_t *json_confidence(float confidence) {
    return json_real(round(confidence * 1e4) / 1e4);
}

// The file is named only where it is a member of an archive.
static json_t *member(const Inspection *inspection, const char *file) {
    return file == inspection->files.main->label ? json_null() : json_text(file);
}

static json_t *functions(const Inspection *inspection) {
    const Predictions *predictions = &inspection->predictions;
    json_t *array = json_array();
    FOR_EACH (const Prediction *, function, predictions) {
        const Prediction *leader = &predictions->items[function->leader];
        array = json_append(
            array, json_pack("{s:o, s:I, s:o, s:o, s:o, s:o, s:o}", "address",
                             json_address(function->address), "size", (json_int_t)function->size,
                             "operators", json_labels(function->labels), "confidence",
                             json_confidence(function->confidence), "part_of",
                             leader != function && leader->labels ? json_address(leader->address)
                                                                  : json_null(),
                             "member", member(inspection, function->file), "section",
                             json_text(function->section)));
    }
    return array;
}

static json_t *extensions(Extensions used) {
    json_t *array = json_array();
    for (int bit = 0; bit < EXTENSION_COUNT; bit++)
        if (used >> bit & 1)
            array = json_append(array, json_string(extension_name(bit)));
    return array;
}

static json_t *graph(const Inspection *inspection) {
    const EmbeddedGraph *found = &inspection->contents.graph;
    return !found->kind
               ? json_null()
               : json_pack("{s:s, s:o, s:I, s:o}", "kind", found->kind, "member",
                           member(inspection, found->file), "offset", (json_int_t)found->offset,
                           "calls",
                           found->calls ? json_integer((json_int_t)found->calls) : json_null());
}

static json_t *ends(const Contents *contents, EndKind kind) {
    json_t *array = json_array();
    FOR_EACH (const End *, end, &contents->ends) {
        if (end->kind != kind)
            continue;
        json_t *name = end->name[0] ? json_text(end->name) : json_null();
        TensorText text = tensor_text(&end->tensor);
        array =
            json_append(array, kind == END_PLACEHOLDER
                                   ? json_pack("{s:o, s:I}", "name", name, "elements",
                                               (json_int_t)end->tensor.dims[0])
                                   : json_pack("{s:o, s:o, s:s%}", "name", name, "shape",
                                               json_integers(end->tensor.dims, end->tensor.rank),
                                               "type", text.text, strcspn(text.text, " ")));
    }
    return array;
}

static json_t *weights(const Inspection *inspection) {
    json_t *array = json_array();
    FOR_EACH (const WeightRegion *, region, &inspection->contents.weights)
        array = json_append(
            array,
            json_pack(
                "{s:o, s:I, s:I, s:o, s:o}", "member", member(inspection, region->file), "offset",
                (json_int_t)region->offset, "size", (json_int_t)region->size, "address",
                region->section ? json_address(region->address) : json_null(), "section",
                region->section && region->section[0] ? json_text(region->section) : json_null()));
    return array;
}

bool inspection_write_json(const Inspection *inspection, FILE *out, Error *error) {
    const Contents *contents = &inspection->contents;
    json_t *root = json_pack("{s:i, s:s, s:o}", "format_version", FORMAT_VERSION, "version",
                             BIN2ONNX_VERSION, "file", json_text(inspection->files.main->label));
    bool ok = json_object_update_new(root, json_provenance(&inspection->provenance)) == 0 &&
              json_object_update_new(
                  root, json_pack("{s:o, s:o, s:o, s:o, s:o, s:o, s:o}", "instruction_sets",
                                  extensions(inspection->extensions), "graph", graph(inspection),
                                  "inputs", ends(contents, END_INPUT), "outputs",
                                  ends(contents, END_OUTPUT), "placeholders",
                                  ends(contents, END_PLACEHOLDER), "weights", weights(inspection),
                                  "functions", functions(inspection))) == 0;
    if (!ok)
        json_decref(root);
    return json_write(ok ? root : NULL, out, error);
}
