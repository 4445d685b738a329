// The ONNX file as protobuf messages, and the files of external data beside it.
#pragma once

#include "onnx.pb-c.h"
#include "support/error.h"

typedef struct SourceFile {
    Onnx__ModelProto *model;
    char *path;
} SourceFile;

// The model has a graph. NULL on failure.
SourceFile *source_file_read(const char *path, Error *error);
void source_file_free(SourceFile *file);

// The `size` bytes of a tensor that lies in another file. The caller frees them. NULL on failure.
void *source_file_read_external(const SourceFile *file, const Onnx__TensorProto *tensor,
                                size_t size, Error *error);

// What would make it unsafe or useless to unpack these bytes as such a message, or NULL.
const char *source_wire_problem(const ProtobufCMessageDescriptor *type, const uint8_t *bytes,
                                size_t size);

// A string that the file leaves out is NULL.
static inline const char *source_text(const char *text) {
    return text ? text : "";
}

// The node's own name, or else its first output's.
const char *source_node_name(const Onnx__NodeProto *node);
