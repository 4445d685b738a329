#include <inttypes.h>

#include "report/inspection.h"
#include "report/report.h"

enum { MAX_SHOWN = 8 };

static size_t print_kernels(const Inspection *inspection, FILE *out) {
    const Predictions *predictions = &inspection->predictions;
    const Prediction *last = NULL;
    size_t kernels = 0;
    FOR_EACH (const Prediction *, kernel, predictions) {
        if (!kernel->labels)
            continue;
        if (!last)
            fputs("address     bytes  confidence  operators\n", out);
        if (kernel->section &&
            (!last || last->file != kernel->file || last->section != kernel->section))
            fprintf(out, "%s of %s:\n", report_printable(kernel->section).text,
                    report_printable(kernel->file).text);
        else if (kernel->file != (last ? last->file : inspection->files.main->label))
            fprintf(out, "%s:\n", report_printable(kernel->file).text);
        fprintf(out, "0x%-7" PRIx64 " %7" PRIu64 "  %10.2f  %s\n", kernel->address,
                kernel->group_size, kernel->confidence, labels_text(kernel->labels).text);
        last = kernel;
        kernels++;
    }
    if (last)
        fputc('\n', out);
    return kernels;
}

static void print_ends(const Contents *contents, FILE *out) {
    static const char *const TITLES[] = {
        [END_INPUT] = "Input", [END_OUTPUT] = "Output", [END_PLACEHOLDER] = "Input or output"};
    FOR_EACH (const End *, end, &contents->ends) {
        fprintf(out, "%s: %s%s", TITLES[end->kind], report_printable(end->name).text,
                end->name[0] ? ", " : "");
        if (end->kind == END_PLACEHOLDER)
            fprintf(out, "%" PRId64 " elements\n", end->tensor.dims[0]);
        else
            fprintf(out, "%s\n", tensor_text(&end->tensor).text);
    }
}

static void put_place(const Inspection *inspection, const char *file, uint64_t offset, FILE *out) {
    fprintf(out, " at offset 0x%" PRIx64, offset);
    if (file != inspection->files.main->label)
        fprintf(out, " of %s", report_printable(file).text);
}

static void print_contents(const Inspection *inspection, FILE *out) {
    const Contents *contents = &inspection->contents;
    if (contents->graph.kind) {
        fprintf(out, "Embedded: %s", contents->graph.kind);
        put_place(inspection, contents->graph.file, contents->graph.offset, out);
        if (contents->graph.calls)
            fprintf(out, ", with %zu kernel call%s", contents->graph.calls,
                    contents->graph.calls == 1 ? "" : "s");
        fputc('\n', out);
    }
    print_ends(contents, out);
    for (size_t i = 0; i < contents->weights.count && i < MAX_SHOWN; i++) {
        const WeightRegion *region = &contents->weights.items[i];
        fprintf(out, "Likely weights: %" PRIu64 " bytes", region->size);
        put_place(inspection, region->file, region->offset, out);
        if (region->section && region->section[0])
            fprintf(out, ", in %s", report_printable(region->section).text);
        fputc('\n', out);
    }
    if (contents->weights.count > MAX_SHOWN)
        fprintf(out, "  and %zu more regions; --json lists them all\n",
                contents->weights.count - MAX_SHOWN);
    if (contents->weights.count == 0 && inspection->provenance.maker != MAKER_NONE)
        fputs("Likely weights: none in this file\n", out);
}

void inspection_print(const Inspection *inspection, FILE *out) {
    const Provenance *provenance = &inspection->provenance;
    size_t kernels = print_kernels(inspection, out);
    fprintf(out, "Compiler: %s\n",
            provenance->maker == MAKER_NONE ? "none of TVM, Glow and NNFusion"
                                            : MAKERS[provenance->maker].title);
    for (size_t i = 0; i < provenance->evidence_count; i++)
        fprintf(out, "  %s\n", provenance->evidence[i]);
    fprintf(out, "Kernels: %zu, among %zu functions\nInstruction set: x86-64", kernels,
            inspection->predictions.count);
    for (int bit = 0; bit < EXTENSION_COUNT; bit++)
        if (inspection->extensions >> bit & 1)
            fprintf(out, ", %s", extension_name(bit));
    fputc('\n', out);
    print_contents(inspection, out);
    if (kernels > 0)
        fputs(
            "The operators are predictions; `bin2onnx decompile` recovers and checks the model.\n",
            out);
}
