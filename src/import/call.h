// One node of the file as its operator's function sees it.
#pragma once

#include "import/tensor.h"

typedef struct Call Call;

typedef struct {
    const char *name;
    Tensor *(*import)(Call *call); // returns the first output
    int64_t most_inputs;           // or ANY_COUNT
    // The attributes that it knows, between spaces. Any other might change the meaning, so it is
    // refused; that is also what makes later opsets safe to accept. NULL for those in the row of
    // `op`.
    const char *attributes;
    Op op; // for a function that serves several operators
} Operator;

enum { NO_SLOT = -1 };

struct Call {
    Importer *importer;
    Op op;
    int64_t opset;
    bool is_last_use; // the node is not visited again, so its attributes may lose their data
    size_t input_count, output_count, attribute_count;
    Tensor **inputs, **outputs; // NULL where left out
    bool *is_wanted;            // for each output
    Onnx__AttributeProto *attributes;
};

// The readers that the graph's operator table names.
#define DECLARE_READER(op, name, family, fewest, most, infer, run, import, ...) \
    Tensor *import(Call *call);
TENSOR_OPS(DECLARE_READER) // NOLINT(readability-redundant-declaration): some rows share one
Tensor *import_binary(Call *call);

// The operators that the graph lacks or has in another form, by file of operators/. Each table ends
// with an entry without a name.
extern const Operator IMPORT_ACTIVATIONS[], IMPORT_CONSTANTS[], IMPORT_ELEMENTWISE[],
    IMPORT_LAYOUTS[], IMPORT_PADS[], IMPORT_REDUCTIONS[], IMPORT_RESIZES[], IMPORT_WINDOWS[],
    IMPORT_ATTENTION[], IMPORT_EINSUM[], IMPORT_INDEXING[], IMPORT_SEQUENCES[];

// NULL if it is not supported.
const Operator *call_find_operator(const char *name);
void call_run(Call *call, const Operator *entry);

#define call_fail(call, ...) importer_fail((call)->importer, __VA_ARGS__)

Tensor *call_input(const Call *call, size_t slot);
// NULL if it is left out.
Tensor *call_optional(const Call *call, size_t slot);
// An input that must be known before the model runs.
Tensor *call_constant(const Call *call, size_t slot);
// The same, with one element.
Tensor *call_scalar(const Call *call, size_t slot);
bool call_wants(const Call *call, size_t output);

#define ATTRIBUTE_OF(type) ONNX__ATTRIBUTE_PROTO__ATTRIBUTE_TYPE__##type

// NULL if it is absent. If it is there, it has this type, and any message that the type needs.
const Onnx__AttributeProto *call_attribute(const Call *call, const char *name,
                                           Onnx__AttributeProto__AttributeType type);
// The same, for one that must be there.
const Onnx__AttributeProto *call_required(const Call *call, const char *name,
                                          Onnx__AttributeProto__AttributeType type);
int64_t call_int(const Call *call, const char *name, int64_t otherwise);
int64_t call_required_int(const Call *call, const char *name);
float call_float(const Call *call, const char *name, float otherwise);
// The attribute "axis" as an axis of `tensor`.
int call_axis(const Call *call, const Tensor *tensor, int64_t otherwise);
// Which of the words between spaces the attribute is; the first if it is absent.
int call_choice(const Call *call, const char *name, const char *words);
// The place of `text` among the words between spaces, or -1.
int call_word_index(const char *words, const void *text, size_t length);

typedef struct {
    const int64_t *items; // NULL if they are not given
    size_t count;
} Integers;

// Many attributes became inputs in a later opset, so either is taken. `name` may be NULL, and
// `slot` may be NO_SLOT.
Integers call_integers(const Call *call, const char *name, int slot);
// The same, as the dimensions of a shape, which are not checked.
Shape call_shape(const Call *call, const char *name, int slot);

typedef struct {
    int count, items[MAX_RANK];
    unsigned mask;
} Axes;

// Distinct axes, in the order given. All of them if none are given.
Axes call_axes(const Call *call, Integers given, int rank);
