#include "classify/call_labels.h"

#include <string.h>

#include "classify/inspection.h"

bool call_labels_note_formulas(CallLabels *labels, const Recording *recording, Error *error) {
    labels->calls.count = 0;
    while (labels->calls.count < recording->regions.count)
        if (!list_push(&labels->calls, (CallLabel){0}))
            return error_no_memory(error);
    // Scratch that nothing reads is no part of a formula.
    AUTO_FREE NodeList order = {0};
    bool ok = graph_order(&recording->graph, &order, error);
    for (size_t i = 0; ok && i < order.count; i++) {
        const Node *node = graph_node(&recording->graph, order.items[i]);
        if (node->region != NO_REGION && (size_t)node->region < labels->calls.count)
            labels->calls.items[node->region].arithmetic |= formula_arithmetic(node);
    }
    return ok;
}

// Notes each call's kernel in `kernels`, as a number among the predictions plus one.
static bool inspect_module(Inspection *inspection, const Recording *recording, const Module *module,
                           int jobs, size_t *kernels) {
    const Region *regions = recording->regions.items;
    bool computes = false;
    for (size_t i = 0; i < recording->model_regions; i++)
        computes |=
            regions[i].kind == REGION_COMPUTES && strcmp(regions[i].code.module, module->name) == 0;
    // A runtime that only copies tensors says nothing about their compiler. Nor does an engine,
    // which has far more code than any compiled model, and would take seconds to read.
    enum { MOST_CODE_BYTES = 3 << 20 };
    if (!computes || module->end - module->begin > MOST_CODE_BYTES)
        return true;
    AUTO_FREE LIST(uint64_t) addresses = {0};
    for (size_t i = 0; i < recording->model_regions; i++)
        if (!kernels[i] && strcmp(regions[i].code.module, module->name) == 0 &&
            !list_push(&addresses, regions[i].code.address))
            return false;
    size_t first = inspection->predictions.count;
    PredictOptions options = {jobs, .addresses = addresses.items, .address_count = addresses.count};
    if (addresses.count > 0 && inspection_add(inspection, module->path, &options, &(Error){0}))
        for (size_t i = 0; i < recording->model_regions; i++)
            if (strcmp(regions[i].code.module, module->name) == 0)
                kernels[i] = predictions_leader_at(&inspection->predictions, first,
                                                   regions[i].code.address) +
                             1;
    return true;
}

typedef struct {
    Arithmetic arithmetic;
    Labels proven;
    bool has_formula;
} Findings;

// What a kernel computes from constants alone leaves no formula.
static void gather(const CallLabels *labels, const Recording *recording, const NodeList *order,
                   const size_t *kernels, Findings *findings) {
    for (size_t i = 0; i < recording->model_regions; i++) {
        findings[kernels[i]].arithmetic |= labels->calls.items[i].arithmetic;
        findings[kernels[i]].has_formula |= recording->regions.items[i].kind == REGION_COMPUTES &&
                                            labels->calls.items[i].arithmetic;
    }
    for (size_t i = 0; i < order->count; i++) {
        const Node *node = graph_node(&recording->graph, order->items[i]);
        int first = node->first_region != NO_REGION ? node->first_region : node->region;
        if (node->region != NO_REGION && kernels[first] == kernels[node->region])
            findings[kernels[first]].proven |= formula_proves(&recording->graph, node);
    }
}

static bool check_kernels(CallLabels *labels, const Recording *recording,
                          const Predictions *predictions, const size_t *kernels, Error *error) {
    AUTO_FREE NodeList order = {0};
    AUTO_FREE Findings *findings = array_new(Findings, predictions->count + 1);
    if (!findings || !graph_order(&recording->graph, &order, error))
        return false;
    gather(labels, recording, &order, kernels, findings);
    for (size_t i = 0; i < recording->model_regions; i++) {
        const Prediction *kernel = kernels[i] ? &predictions->items[kernels[i] - 1] : NULL;
        const Findings *found = &findings[kernels[i]];
        CallLabel *call = &labels->calls.items[i];
        if (!kernel || !kernel->labels)
            continue;
        call->predicted = kernel->labels;
        call->confidence = kernel->confidence;
        call->kernel = kernel->address;
        call->is_checked = found->has_formula && formula_is_whole(found->arithmetic);
        call->checked = formula_correct(kernel->labels, found->arithmetic, found->proven);
    }
    return true;
}

bool call_labels_predict(CallLabels *labels, const Recording *recording, int jobs, Error *error) {
    Inspection inspection = {0};
    AUTO_FREE size_t *kernels = array_new(size_t, recording->regions.count);
    bool ok = kernels;
    for (size_t i = 0; ok && i < recording->modules.count; i++)
        ok = recording->modules.items[i].is_system_library ||
             inspect_module(&inspection, recording, &recording->modules.items[i], jobs, kernels);
    inspection_conclude(&inspection);
    labels->provenance = inspection.provenance;
    ok = ok && check_kernels(labels, recording, &inspection.predictions, kernels, error);
    inspection_free(&inspection);
    return ok || error_no_memory(error);
}
