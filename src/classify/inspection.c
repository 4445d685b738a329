#include "classify/inspection.h"

#include <sys/stat.h>

static bool is_elf(const ModelFile *file) {
    return file->kind == FILE_CODE || (file->kind == FILE_OTHER && file->image.is_program);
}

static bool check_has_code(const ModelFiles *files, Error *error) {
    FOR_EACH_FILE (file, files)
        if (is_elf(file))
            return true;
    FOR_EACH_FILE (file, files)
        if (file->kind == FILE_FOREIGN_CODE)
            return error_set(error, ERROR_INPUT, "%s", file->refusal.message);
    return error_set(error, ERROR_INPUT,
                     files->main->kind == FILE_ARCHIVE
                         ? "the archive %s holds no x86-64 ELF file"
                         : "%s is not an x86-64 ELF file; supply a program, a library, an object "
                           "file or an archive of them",
                     files->main->label);
}

static bool read_file(Inspection *inspection, ModelFile *file, const PredictOptions *options,
                      Error *error) {
    if (!is_elf(file))
        return file->kind == FILE_ARCHIVE || contents_add(&inspection->contents, file, NULL, error);
    Layout layout;
    bool ok = layout_read(&layout, &file->image, error) &&
              (layout.extents.count > 0 || file->image.is_object ||
               error_set(error, ERROR_INPUT, "%s is a damaged ELF file: it has nothing to load",
                         file->label)) &&
              predictions_add(&inspection->predictions, &layout, file->label, options, error) &&
              contents_add(&inspection->contents, file, &layout, error);
    layout_free(&layout);
    return ok;
}

bool inspection_add(Inspection *inspection, const char *path, const PredictOptions *options,
                    Error *error) {
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode))
        return error_set(error, ERROR_INPUT,
                         "%s is a folder; name the file in it that has the code", path);
    ModelFiles *files = &inspection->files;
    size_t first = files->all.count;
    bool ok = files_add(files, path, error) && check_has_code(files, error);
    for (size_t i = first; ok && i < files->all.count; i++)
        ok = read_file(inspection, files->all.items[i], options, error);
    return ok;
}

void inspection_conclude(Inspection *inspection) {
    const Predictions *predictions = &inspection->predictions;
    inspection->provenance = provenance_decide(&inspection->predictions, &inspection->contents);
    // Any program has tables of numbers.
    if (inspection->provenance.maker == MAKER_NONE && !inspection->contents.graph.kind)
        inspection->contents.weights.count = 0;
    FOR_EACH (Prediction *, prediction, predictions)
        if (inspection->provenance.maker == MAKER_NONE || prediction->labels)
            inspection->extensions |= prediction->extensions;
}

void inspection_free(Inspection *inspection) {
    list_free(&inspection->predictions);
    contents_free(&inspection->contents);
    files_free(&inspection->files);
}
