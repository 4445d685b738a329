// `bin2onnx inspect`: reads a file, and says what is in it.
#include "cli/commands.h"
#include "host/scratch.h"
#include "report/inspection.h"

bool inspect(const Options *options, Error *error) {
    Inspection inspection = {0};
    FILE *dump = options->dumps[DUMP_FEATURES] ? stdout : NULL;
    bool ok = inspection_add(&inspection, options->request.files.items[0],
                             &(PredictOptions){options->request.probe.jobs, .dump = dump}, error);
    inspection_conclude(&inspection);
    if (ok && options->prints_json)
        ok = inspection_write_json(&inspection, stdout, error);
    else if (ok && !dump)
        inspection_print(&inspection, stdout);
    inspection_free(&inspection);
    scratch_remove();
    return ok;
}
