#include "recording/recording.h"

const char *region_kind_name(RegionKind kind) {
    return kind == REGION_COMPUTES ? "compute" : kind == REGION_MOVES ? "move" : "constants";
}

void recording_print_regions(const Recording *recording, bool with_formulas, FILE *out) {
    for (size_t i = 0; i < recording->regions.count; i++) {
        const Region *region = &recording->regions.items[i];
        if (with_formulas && !region->formula[0])
            continue;
        fprintf(out, "call %zu at %s: ", i, code_address_text(&region->code).text);
        if (with_formulas)
            fprintf(out, "%s\n", region->formula);
        else
            fprintf(out, "%s, %zu results%s\n", region_kind_name(region->kind), region->cells.count,
                    i < recording->model_regions ? "" : ", after the model");
    }
}

const Region *recording_first_layer(const Recording *recording) {
    const Region *region = recording->regions.items;
    while (!region->has_sums && region != list_last(&recording->regions))
        region++;
    return region;
}

bool recording_has_probed(const Recording *recording) {
    FOR_EACH (const Region *, region, &recording->regions)
        if (region->is_probed)
            return true;
    return false;
}

bool recording_add_branch(Recording *recording, CodeAddress code, size_t region, const char *what) {
    Branch branch = {code, .region = (int)region};
    snprintf(branch.what, sizeof branch.what, "%s", what);
    return list_push(&recording->branches, branch);
}

void recording_drop_empty_outputs(Recording *recording) {
    ValueList *outputs = &recording->graph.outputs;
    size_t kept = 0;
    for (size_t i = 0; i < outputs->count; i++) {
        FOR_EACH (OutputBuffer *, buffer, &recording->output_buffers)
            if (buffer->output == i)
                buffer->output = outputs->items[i] == NO_VALUE ? SIZE_MAX : kept;
        if (outputs->items[i] != NO_VALUE)
            outputs->items[kept++] = outputs->items[i];
    }
    outputs->count = kept;
}

bool recording_compares_outputs(const Recording *recording) {
    bool compares = false;
    // The system's library sorts before anything is printed, and later only handles the text.
    for (size_t i = 0; i < recording->branches.count; i++) {
        const Branch *branch = &recording->branches.items[i];
        compares |= !branch->is_formatting && (i == 0 || !branch->code.is_system_library);
    }
    FOR_EACH (const Node *, node, &recording->graph.nodes)
        compares |= node->region >= (int)recording->model_regions &&
                    op_info(node->op)->family == FAMILY_COMPARE &&
                    !recording->regions.items[node->region].code.is_system_library;
    return compares;
}

int64_t recording_output_size(const Recording *recording) {
    const Graph *graph = &recording->graph;
    int64_t size = 0;
    FOR_EACH (const ValueId *, output, &graph->outputs)
        size += shape_size(&graph_value(graph, *output)->shape);
    return size;
}

bool recording_may_pick(const Recording *recording) {
    return recording->ending != ENDING_EXIT || recording->printing.has_derived ||
           (int64_t)recording->printing.plain_count < recording_output_size(recording) ||
           recording_compares_outputs(recording);
}

void region_free(Region *region) {
    list_free(&region->runs);
    tag_list_free(&region->cells);
    list_free(&region->copy_runs);
    tag_list_free(&region->copies);
    list_free(&region->listing.lines);
    list_free(&region->taint_sources);
}

void recording_free(Recording *recording) {
    FOR_EACH (Region *, region, &recording->regions)
        region_free(region);
    list_free(&recording->regions);
    list_free(&recording->modules);
    list_free(&recording->branches);
    list_free(&recording->output_runs);
    list_free(&recording->output_buffers);
    list_free(&recording->buffer_tags);
    list_free(&recording->edges);
    list_free(&recording->counted_values);
    map_free(&recording->one_way_tests);
    list_free(&recording->networks);
    tensors_free(&recording->tensors);
    graph_free(&recording->graph);
    steps_free(&recording->left_out);
    *recording = (Recording){0};
}
