#include "cli/torch_folder.h"

#include <string.h>
#include <unistd.h>

#include "cli/output_file.h"
#include "emit/torch.h"
#include "support/file.h"
#include "support/text.h"

bool torch_folder_name(TorchFolder *folder, const char *path, Error *error) {
    folder->path = path;
    const char *slash = path[0] && path[strlen(path) - 1] == '/' ? "" : "/";
    snprintf(folder->code, PATH_MAX, "%s%s" TORCH_CODE_FILE, path, slash);
    return (path[0] && snprintf(folder->weights, PATH_MAX, "%s%s" TORCH_WEIGHTS_FILE, path, slash) <
                           PATH_MAX) ||
           error_set(error, ERROR_INPUT, "--torch takes a folder, not '%s'", path);
}

static bool is_foreign(const char *path, long offset, const char *start) {
    char found[64] = "";
    AUTO_FCLOSE FILE *file = fopen(path, "re");
    bool has_start = file && fseek(file, offset, SEEK_SET) == 0 && fgets(found, sizeof found, file);
    return access(path, F_OK) == 0 && !(has_start && text_starts_with(found, start));
}

bool torch_folder_check(const TorchFolder *folder, Error *error) {
    if (access(folder->path, F_OK) != 0)
        return output_check_folder(folder->path, error);
    if (!output_check(folder->code, error) || !output_check(folder->weights, error))
        return false;
    // Both are common names, and the user did not choose them.
    const char *existing = is_foreign(folder->code, 0, TORCH_CODE_START) ? folder->code
                           : is_foreign(folder->weights, sizeof(uint64_t), TORCH_WEIGHTS_START)
                               ? folder->weights
                               : NULL;
    return !existing ||
           error_set(error, ERROR_INPUT,
                     "will not overwrite %s, which bin2onnx does not seem to have written; move "
                     "it, or give --torch another folder",
                     existing);
}

static bool write_code(const void *graph, FILE *out, Error *error) {
    return torch_write_code(graph, out, error);
}

static bool write_weights(const void *graph, FILE *out, Error *error) {
    return torch_write_weights(graph, out, error);
}

bool torch_folder_stage(const TorchFolder *folder, const Graph *graph, Error *error) {
    return output_stage_folder(folder->path, error) &&
           output_stage(folder->weights, write_weights, graph, error) &&
           output_stage(folder->code, write_code, graph, error);
}
