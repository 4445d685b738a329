// The state of one import_build. Any failure jumps back there, as the arena's do, so the functions
// that take an Importer, a Tensor or a Call return only if they succeed.
#pragma once

#include "import/file.h"
#include "import/import.h"
#include "support/arena.h"
#include "support/map.h"

// The elements of a constant. Its views share them.
typedef struct Storage {
    void *data;
    int last_use;    // the last of the file's nodes that needs them
    bool is_adopted; // a value of the graph owns them
    struct Storage *next;
} Storage;

typedef struct {
    Arena arena;
    SourceModel *model;
    Graph *graph;
    Error *error;
    const Onnx__NodeProto *node; // at work, or NULL
    const char *result_name;     // of that node's first output
    Map bindings;                // the names of all scopes
    Storage *storages;           // those that may have to be freed
    // A small file must not be able to ask for unlimited memory or time.
    int64_t bytes_left, steps_left;
} Importer;

// The message is put after the operator and the name of the node at work.
__attribute__((format(printf, 2, 3))) _Noreturn void importer_fail(Importer *importer,
                                                                   const char *format, ...);
// Fails for the reason that a function of the graph gave.
_Noreturn void importer_fail_with(Importer *importer, const Error *cause);
void importer_count_steps(Importer *importer, size_t count);
// Lists a node of the file, and makes it the region of the graph's next nodes. `outer` is the
// region of the node whose function or branch it is in, or NO_REGION.
void importer_begin_region(Importer *importer, const Onnx__NodeProto *node, int outer);
// A value keeps the first name that it gets. `name` may be NULL.
void importer_name_value(Importer *importer, ValueId value, const char *name);

// Takes a block from malloc, which may be NULL. It lasts to the end of the current node at least.
Storage *importer_store(Importer *importer, void *data);
// Frees the blocks that no node after number `node` needs.
void importer_release(Importer *importer, int node);

// False if memory runs out. `outer_name` may be NULL.
bool import_list_node(SourceModel *model, const Onnx__NodeProto *node, const char *outer_name);

// Adds the file's nodes and the outputs to a graph that has its inputs.
void import_nodes(Importer *importer);
