// Finds a compiler's description of its model by its contents, since no symbol need point to it.
#include <ctype.h>

#include "classify/contents.h"
#include "host/drivers.h"
#include "host/glow_layout.h"
#include "host/tvm_graph.h"

// So that a file full of near misses takes no long time.
enum { MAX_TRIES = 16 };

typedef struct {
    Contents *contents;
    ModelFile *file;
    const Layout *layout;
    bool is_out_of_memory;
} Search;

static void add_end(Search *search, EndKind kind, const char *name, const PlanTensor *tensor) {
    End end = {kind, .tensor = *tensor};
    snprintf(end.name, sizeof end.name, "%s", name);
    search->is_out_of_memory |= !list_push(&search->contents->ends, end);
}

static void note_graph(Search *search, const char *kind, size_t offset) {
    search->contents->graph = (EmbeddedGraph){kind, search->file->label, .offset = offset};
}

// The length of the JSON object at the start of the text, or 0.
static size_t object_length(const uint8_t *text, size_t size) {
    bool is_in_string = false;
    for (size_t at = 0, depth = 0; at < size && text[at]; at++) {
        is_in_string ^= text[at] == '"';
        at += text[at] == '\\';
        if (is_in_string || at == size)
            continue;
        depth += text[at] == '{';
        if (text[at] == '}' && --depth == 0)
            return at + 1;
    }
    return 0;
}

static void try_tvm_graph(Search *search, size_t offset) {
    const ModelFile *file = search->file;
    while (offset > 0 && isspace(file->bytes[offset - 1]))
        offset--;
    if (offset == 0 || file->bytes[--offset] != '{')
        return;
    Text json = {(const char *)file->bytes + offset,
                 object_length(file->bytes + offset, file->size - offset)};
    TvmGraph graph;
    if (tvm_graph_parse(&graph, json, file->label, &(Error){0})) {
        note_graph(search, "tvm-graph", offset);
        FOR_EACH (const TvmNode *, node, &graph.nodes) {
            search->contents->graph.calls += !tvm_node_is_idle(node);
            if (!node->function && !tvm_is_weight_name(node->name))
                add_end(search, END_INPUT, node->name,
                        &graph.entries.items[node->first_output].tensor);
        }
        for (size_t i = 0; i < graph.heads.count; i++)
            add_end(search, END_OUTPUT,
                    tvm_output_name(&graph.nodes.items[graph.head_nodes.items[i]]),
                    &graph.entries.items[graph.heads.items[i]].tensor);
    }
    tvm_graph_free(&graph);
}

static void add_ports(Search *search, EndKind kind, const RunPlan *plan, const Ports *ports) {
    FOR_EACH (const Port *, port, ports)
        add_end(search, kind, port->name, &plan->tensors.items[port->tensor]);
}

// `offset` is that of the magic number's second byte; the first holds the version.
static void try_bytecode(Search *search, size_t offset) {
    ModelFile *file = search->file;
    Host host = {.code = {&file, 1, 1}, .linked = file, .only_describes = true};
    if (offset-- == 0)
        return;
    Reader reader = {.at = file->bytes + offset, .left = file->size - offset};
    if (tvm_bytecode_plan(&host, reader, &(Error){0})) {
        note_graph(search, "relax-bytecode", offset);
        add_ports(search, END_INPUT, &host.plan, &host.plan.inputs);
        add_ports(search, END_OUTPUT, &host.plan, &host.plan.outputs);
    }
    plan_release(&host.plan);
}

static uint64_t pointer_at(const Layout *layout, uint64_t address) {
    uint64_t pointer = 0;
    return layout_copy(layout, address, &pointer, sizeof pointer) && pointer == 0
               ? elf_image_pointer_at(layout->image, address)
               : pointer;
}

static bool read_placeholder(Search *search, uint64_t address, uint64_t area_size) {
    struct {
        uint64_t name, offset, count;
        uint8_t is_mutable;
    } row;
    uint64_t name = pointer_at(search->layout, address);
    const Extent *extent = layout_extent_at(search->layout, name);
    if (!extent || !layout_copy(search->layout, address, &row, sizeof row) || row.is_mutable > 1 ||
        row.offset % GLOW_ALIGNMENT != 0 || row.count == 0)
        return false;
    const char *text = (const char *)extent->bytes + (name - extent->address);
    if (!memchr(text, 0, extent->size - (name - extent->address)))
        return false;
    if (row.is_mutable)
        add_end(search, END_PLACEHOLDER, text,
                &(PlanTensor){.rank = 1, .dims = {(int64_t)row.count}});
    return !row.is_mutable || (row.offset < area_size && row.count <= area_size - row.offset);
}

// The table of a bundle with the dynamic interface.
static void try_glow_config(Search *search, const Extent *extent, uint64_t at) {
    enum { MAX_ROWS = 1024, ROW_BYTES = 32 };
    struct {
        uint64_t sizes[GLOW_AREAS], alignment, count;
    } config;
    memcpy(&config, extent->bytes + at, sizeof config);
    if (config.alignment != GLOW_ALIGNMENT || config.count < 2 || config.count > MAX_ROWS ||
        (config.sizes[0] | config.sizes[1] | config.sizes[2]) % GLOW_ALIGNMENT != 0 ||
        config.sizes[GLOW_PLACEHOLDERS] == 0)
        return;
    uint64_t table = pointer_at(search->layout, extent->address + at + sizeof config);
    bool fits = true;
    for (uint64_t i = 0; fits && i < config.count; i++)
        fits = read_placeholder(search, table + i * ROW_BYTES, config.sizes[GLOW_PLACEHOLDERS]);
    if (fits && search->contents->ends.count > 0)
        note_graph(search, "glow-config", extent->file_offset + at);
    else
        search->contents->ends.count = 0;
}

static void find_glow_config(Search *search, size_t begin, size_t end) {
    enum { CONFIG_BYTES = 48 };
    for (size_t i = 0; search->layout && i < search->layout->extents.count; i++) {
        const Extent *extent = &search->layout->extents.items[i];
        uint64_t at = begin > extent->file_offset ? (begin - extent->file_offset) / 8 * 8 : 0;
        for (; !extent->is_code && !search->contents->graph.kind &&
               at + CONFIG_BYTES <= extent->size && extent->file_offset + at < end;
             at += 8)
            try_glow_config(search, extent, at);
    }
}

static void try_each(Search *search, size_t begin, size_t end, const void *sign, size_t sign_size,
                     void (*try)(Search *, size_t)) {
    const uint8_t *bytes = search->file->bytes;
    for (int tries = 0; tries < MAX_TRIES && !search->contents->graph.kind; tries++) {
        const uint8_t *found = memmem(bytes + begin, end - begin, sign, sign_size);
        if (!found)
            return;
        try(search, (size_t)(found - bytes));
        begin = (size_t)(found - bytes) + 1;
    }
}

bool embedded_graph_find(Contents *contents, ModelFile *file, const Layout *layout, size_t begin,
                         size_t end, Error *error) {
    const uint64_t magic = TVM_BYTECODE_MAGIC >> 8;
    Search search = {contents, file, .layout = layout};
    try_each(&search, begin, end, "\"nodes\"", strlen("\"nodes\""), try_tvm_graph);
    try_each(&search, begin, end, &magic, sizeof magic - 1, try_bytecode);
    find_glow_config(&search, begin, end);
    return !search.is_out_of_memory || error_no_memory(error);
}
