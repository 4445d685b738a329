// The regions as text, for --dump.
#include "record/recording.h"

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
