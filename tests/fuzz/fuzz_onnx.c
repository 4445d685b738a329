// The reader of the model that `verify` is given.
#include "import/import.h"
#include "target.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    Error error = {0};
    SourceModel model;
    bool ok = import_open(file_with(bytes, size), &model, &error);
    Shape *shapes = calloc(ok ? model.inputs.count + 1 : 1, sizeof *shapes);
    for (size_t i = 0; ok && i < model.inputs.count; i++) {
        shapes[i] = model.inputs.items[i].shape;
        for (int axis = 0; axis < shapes[i].rank; axis++)
            shapes[i].dims[axis] += shapes[i].dims[axis] == 0;
    }
    require_reason(ok && import_build(&model, shapes, &error), &error);
    free(shapes);
    import_free(&model);
    return 0;
}
