#include "check/decoded.h"

#include <string.h>

#include "check/random.h"

static bool copy_with_other_bytes(const DataFile *file, size_t kept, DataFile *changed,
                                  Error *error) {
    if (file->bytes.count > 0) {
        if (!list_reserve(&changed->bytes, file->bytes.count))
            return error_no_memory(error);
        changed->bytes.count = file->bytes.count;
        memcpy(changed->bytes.items, file->bytes.items, file->bytes.count);
    }
    if (!observation_load(changed, error))
        return false;
    Random random = random_stream(0);
    for (size_t i = kept; i < changed->bytes.count; i++) {
        // In a JPEG file, 0xff would begin a marker.
        uint8_t byte = (uint8_t)(random_uniform(&random) * UINT8_MAX);
        bool is_marker = changed->bytes.items[i] == UINT8_MAX ||
                         (i > 0 && changed->bytes.items[i - 1] == UINT8_MAX);
        changed->bytes.items[i] = is_marker ? changed->bytes.items[i] : byte;
    }
    return true;
}

bool decoded_change_file(const Study *study, const DataFile *file, size_t kept, DataFile *changed,
                         bool *fills_buffer, Error *error) {
    *changed = *file;
    memset(&changed->bytes, 0, sizeof changed->bytes);
    *fills_buffer = false;
    if (!copy_with_other_bytes(file, kept, changed, error))
        return false;
    Subject subject = *study->subject;
    subject_replace_decoded(&subject, changed);
    const DataFile *buffer = subject.inputs[0].file;
    AUTO_FREE uint8_t *bytes = array_new(uint8_t, buffer->size);
    if (!bytes)
        return error_no_memory(error);
    // A decoder may well refuse the copy.
    Run run;
    Error problem = {0};
    *fills_buffer = run_start(&run, &subject, NULL, &problem) &&
                    run_transfer_buffer(&run, buffer, bytes, buffer->size, false, &problem) &&
                    memcmp(bytes, buffer->bytes.items, buffer->size) != 0;
    run_end(&run);
    return problem.kind == ERROR_NONE || problem.kind == ERROR_PROGRAM ||
           error_set(error, problem.kind, "%s", problem.message);
}
