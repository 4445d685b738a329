// Finds out what drives a TVM library: a graph in a file of its own, or a graph or bytecode that is
// embedded among the library's modules.
#include "host/drivers.h"

typedef struct {
    Text graph;
    Parameters parameters;
    Reader bytecode;
} Embedded;

static bool refuse_module(Host *host, Text kind, Error *error) {
    static const char *const GPUS[] = {"cuda", "opencl", "vulkan", "metal",  "hip",
                                       "rocm", "hsaco",  "opengl", "webgpu", "tensorrt"};
    for (size_t i = 0; i < COUNT_OF(GPUS); i++)
        if (text_is(kind, GPUS[i]))
            return error_set(error, ERROR_INPUT,
                             "%s is a GPU build (%s); supply a build for an x86-64 CPU",
                             code_label(host), GPUS[i]);
    host->needs_own_host = true;
    return error_set(error, ERROR_INPUT,
                     "%s holds a TVM module of the kind '%.*s', which needs TVM's runtime; supply "
                     "a program that runs it",
                     code_label(host), TEXT_SHOWN(kind));
}

static bool is_cut_off(const Host *host, Error *error) {
    return error_set(error, ERROR_INPUT, "%s is damaged: its embedded modules end early",
                     code_label(host));
}

// Up to TVM 0.19. A module's length is known only to its own loader.
static bool read_old_modules(Host *host, Reader *reader, Embedded *embedded, Error *error) {
    for (uint64_t count = reader_count(reader, 8); count > 0 && !reader->is_short; count--) {
        Text kind = reader_text(reader);
        if (text_is(kind, "_import_tree")) {
            reader_skip(reader, reader_count(reader, 8), 8);
            reader_skip(reader, reader_count(reader, 8), 8);
        } else if (text_is(kind, "GraphRuntimeFactory") || text_is(kind, "GraphExecutorFactory")) {
            embedded->graph = reader_text(reader);
            reader_skip(reader, 1, 8);
            if (!tvm_parameters_read(reader, host->linked, false, &embedded->parameters, error))
                return false;
            reader_text(reader); // the module's name
        } else if (!text_is(kind, "_lib") && !reader->is_short) {
            return refuse_module(host, kind, error);
        }
    }
    return !reader->is_short || is_cut_off(host, error);
}

static bool read_modules(Host *host, Reader *reader, Embedded *embedded, Error *error) {
    uint64_t rows = reader_count(reader, 8);
    reader_skip(reader, rows, 8);
    reader_skip(reader, reader_count(reader, 8), 8);
    for (uint64_t i = 1; i < rows && !reader->is_short; i++) {
        Text kind = reader_text(reader);
        Text contents = text_is(kind, "_lib") ? (Text){0} : reader_text(reader);
        if (text_is(kind, "relax.VMExecutable"))
            embedded->bytecode =
                (Reader){.at = (const uint8_t *)contents.text, .left = contents.length};
        else if (contents.text && !reader->is_short)
            return refuse_module(host, kind, error);
    }
    return !reader->is_short || is_cut_off(host, error);
}

static bool read_embedded(Host *host, Embedded *embedded, Error *error) {
    const ElfImage *image = &host->linked->image;
    const Symbol *old = elf_image_symbol(image, "__tvm_dev_mblob");
    const Symbol *symbol = old ? old : elf_image_symbol(image, "__tvm_ffi__library_bin");
    if (!symbol)
        return true;
    Reader reader = {0};
    reader.at = elf_image_at(image, symbol->address, &reader.left);
    if (!reader.at)
        return is_cut_off(host, error);
    reader.left = reader_count(&reader, 1);
    return (old ? read_old_modules : read_modules)(host, &reader, embedded, error);
}

static Text text_of(const ModelFile *file) {
    return (Text){(const char *)file->bytes, file->size};
}

static bool graph_fits(const ModelFile *file, void *context, Error *error) {
    const Host *host = context;
    return tvm_graph_fits(file, text_of(file), &host->linked->image, code_label(host), error);
}

static bool plan_with(Host *host, Embedded *embedded, Error *error) {
    if (embedded->bytecode.at)
        return tvm_bytecode_plan(host, embedded->bytecode, error);
    if (embedded->graph.text && !files_first_named(&host->files, FILE_GRAPH))
        return tvm_graph_plan(host, host->linked, embedded->graph, &embedded->parameters, error);
    ModelFile *graph;
    if (!files_find(&host->files, FILE_GRAPH, "graph", graph_fits, host, &graph, error))
        return false;
    const ModelFile *unknown = files_first_named(&host->files, FILE_OTHER);
    if (!graph && unknown)
        return error_set(error, ERROR_INPUT,
                         "%s is no TVM graph; supply the graph as plain JSON in UTF-8",
                         unknown->label);
    if (!graph)
        return error_set(error, ERROR_INPUT,
                         "%s holds TVM's kernels but no graph, and none lies beside it; supply the "
                         "graph's JSON file and the parameter file",
                         code_label(host));
    return tvm_graph_plan(host, graph, text_of(graph), &embedded->parameters, error);
}

bool tvm_has_bytecode(Host *host) {
    Embedded embedded = {0};
    bool has = read_embedded(host, &embedded, &(Error){0}) && embedded.bytecode.at;
    list_free(&embedded.parameters);
    return has;
}

bool tvm_plan(Host *host, Error *error) {
    Embedded embedded = {0};
    bool ok = read_embedded(host, &embedded, error) && plan_with(host, &embedded, error);
    list_free(&embedded.parameters);
    return ok;
}
