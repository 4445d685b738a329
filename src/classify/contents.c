#include "classify/contents.h"

#include <string.h>

#include "classify/weight_regions.h"

// None is a name from the symbol table that `strip` removes.
static const Signature SIGNATURES[] = {
    {MAKER_TVM_O0, "Assert fail: ", "the message of a kernel's argument check"},
    {MAKER_TVM_O0, "num_args should be ", "the message of a kernel's argument check"},
    {MAKER_TVM_O0, "Mismatched number of arguments when calling",
     "the message of a kernel's argument check"},
    {MAKER_TVM_O0, "TVMBackend", "the name of a function of TVM's runtime"},
    {MAKER_TVM_O0, "TVMFFI", "the name of a function of TVM's runtime"},
    {MAKER_NNFUSION, "./Constant/Constant_", "the path from which NNFusion's code reads weights"},
};

// The symbol table's names would be evidence that a stripped copy lacks.
static bool is_loaded(const Layout *layout, size_t offset) {
    FOR_EACH (const Extent *, extent, &layout->extents)
        if (offset - extent->file_offset < extent->size)
            return true;
    return false;
}

static bool add_signatures(Contents *contents, const ModelFile *file, const Layout *layout,
                           size_t begin, size_t end) {
    for (const Signature *signature = SIGNATURES; signature < SIGNATURES + COUNT_OF(SIGNATURES);
         signature++) {
        bool is_known = false;
        for (size_t i = 0; i < contents->signatures.count; i++)
            is_known |= strcmp(contents->signatures.items[i]->meaning, signature->meaning) == 0;
        const uint8_t *found = is_known ? NULL
                                        : memmem(file->bytes + begin, end - begin, signature->text,
                                                 strlen(signature->text));
        if (found && is_loaded(layout, (size_t)(found - file->bytes)) &&
            !list_push(&contents->signatures, signature))
            return false;
    }
    return true;
}

static WeightRegion place(const ModelFile *file, const Layout *layout, FileRange range) {
    WeightRegion region = {file->label, range.offset, .size = range.size};
    uint64_t middle = range.offset + range.size / 2;
    for (size_t i = 0; layout && i < layout->extents.count; i++) {
        const Extent *extent = &layout->extents.items[i];
        if (middle - extent->file_offset >= extent->size)
            continue;
        uint64_t end = range.offset + range.size;
        end = end < extent->file_offset + extent->size ? end : extent->file_offset + extent->size;
        region.offset = range.offset > extent->file_offset ? range.offset : extent->file_offset;
        region.size = end - region.offset;
        region.address = extent->shown_address + (region.offset - extent->file_offset);
        region.section = extent->name;
    }
    return region;
}

bool contents_add(Contents *contents, ModelFile *file, const Layout *layout, Error *error) {
    // A region may reach this far into what lies beside it.
    enum { MARGIN = 4096 };
    AUTO_FREE FileRanges regions = {0};
    bool ok = weight_regions_find(file->bytes, file->size, &regions);
    for (size_t i = 0, begin = 0; ok && i <= regions.count; i++) {
        FileRange region = i < regions.count ? regions.items[i] : (FileRange){file->size, 0};
        if (i < regions.count) {
            ok = list_push(&contents->weights, place(file, layout, region));
            if (region.size < (uint64_t)16 * MARGIN)
                continue;
        }
        size_t end = i < regions.count ? region.offset + MARGIN : file->size;
        ok = ok && (!layout || add_signatures(contents, file, layout, begin, end)) &&
             (contents->graph.kind ||
              embedded_graph_find(contents, file, layout, begin, end, error));
        begin = region.offset + region.size - MARGIN;
    }
    return ok || error_no_memory(error);
}

void contents_free(Contents *contents) {
    list_free(&contents->weights);
    list_free(&contents->ends);
    list_free(&contents->signatures);
}
