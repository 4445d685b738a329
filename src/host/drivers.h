// The parts of host_prepare.
#pragma once

#include "host/host.h"
#include "host/tvm_parameters.h"

// code.c
bool code_choose(Host *host, Error *error);
// Sets `linked` and `runner`.
bool code_link(Host *host, Error *error);
// The first symbol of the chosen code whose name begins so.
const Symbol *code_symbol_like(const Host *host, const char *prefix);
// The function that the code exports, if there is just one.
const char *code_only_function(const Host *host);
bool code_is_tvm(const ElfImage *image);

static inline const char *code_label(const Host *host) {
    return host->code.items[0]->label;
}

// Each driver fills in the plan.

// tvm_library.c
bool tvm_plan(Host *host, Error *error);
bool tvm_has_bytecode(Host *host);
// tvm_executor.c. `owner` is the file that holds the JSON, and `embedded` what came with it.
bool tvm_graph_plan(Host *host, const ModelFile *owner, Text json, Parameters *embedded,
                    Error *error);
// Whether the JSON is a compiled graph, and the image has all its functions.
bool tvm_graph_fits(const ModelFile *owner, Text json, const ElfImage *image,
                    const char *code_label, Error *error);
// tvm_bytecode.c
#define TVM_BYTECODE_MAGIC 0xd225de2f4214151dU // of the first version
bool tvm_bytecode_plan(Host *host, Reader reader, Error *error);

// glow.c
bool glow_is_bundle(Host *host);
bool glow_plan(Host *host, Error *error);

// entry.c
bool entry_plan(Host *host, Error *error);

// survey.c: runs the plan's one call, with a pointer to each area, to see how it uses them
bool host_survey(Host *host, const Symbol *function, Survey *survey, Error *error);
