// Chooses the files that belong together.
#include <limits.h>
#include <string.h>

#include "host/files.h"

size_t files_stem_length(const char *name) {
    size_t length = strcspn(name, ".");
    return length ? length : strlen(name);
}

bool files_share_stem(const char *name, const char *other) {
    return strncmp(name, other, files_stem_length(name) + 1) == 0;
}

// Up to where two names agree. Sharing all before a dot counts for more than any other likeness.
static size_t likeness(const char *a, const char *b) {
    size_t length = 0;
    size_t stem = 0;
    for (; a[length] && a[length] == b[length]; length++)
        stem = a[length] == '.' ? length + 1 : stem;
    return stem * NAME_MAX + length;
}

// A file that is named more like other code in its folder is that code's companion.
static bool belongs_elsewhere(const ModelFiles *files, const ModelFile *file) {
    enum { LEAST_LIKENESS = 3 };
    if (file->kind == FILE_CODE)
        return false;
    size_t ours = likeness(file->name, files->main->name);
    FOR_EACH_FILE (other, files) {
        size_t theirs = likeness(file->name, other->name);
        if ((other->kind == FILE_CODE || other->kind == FILE_FOREIGN_CODE) && !other->role &&
            other->origin == ORIGIN_BESIDE && theirs > ours && theirs >= LEAST_LIKENESS)
            return true;
    }
    return false;
}

typedef struct {
    FileKind kind;
    const char *role;
    Fits *fits;
    void *context;
} Wanted;

static bool choose(const ModelFiles *files, FileOrigin origin, const Wanted *wanted,
                   ModelFile **found, Error *error) {
    const ModelFile *rival = NULL;
    size_t best = 0;
    size_t best_misfit = 0;
    Error misfit = {0};
    FOR_EACH_FILE (file, files) {
        if (file->origin != origin || file->kind != wanted->kind || file->role ||
            (origin == ORIGIN_BESIDE && belongs_elsewhere(files, file)))
            continue;
        size_t score =
            1 +
            (origin != ORIGIN_NAMED && files->main ? likeness(file->name, files->main->name) : 0);
        Error cause = {0};
        if (!wanted->fits(file, wanted->context, &cause)) {
            if (cause.kind != ERROR_NONE && score > best_misfit) {
                misfit = cause;
                best_misfit = score;
            }
        } else if (score > best) {
            *found = file;
            best = score;
            rival = NULL;
        } else if (*found && score == best) {
            rival = file;
        }
    }
    // A damaged file of the right name must not give way to a sound one of another.
    if (best_misfit > best || (origin == ORIGIN_NAMED && best_misfit > 0))
        return error_set(error, misfit.kind, "%s", misfit.message);
    return !rival || error_set(error, ERROR_INPUT, "both %s and %s could be the %s; name one only",
                               (*found)->label, rival->label, wanted->role);
}

bool files_find(ModelFiles *files, FileKind kind, const char *role, Fits *fits, void *context,
                ModelFile **found, Error *error) {
    Wanted wanted = {kind, role, fits, context};
    *found = NULL;
    for (int origin = ORIGIN_NAMED; !*found && origin <= ORIGIN_BESIDE; origin++) {
        if (origin == ORIGIN_BESIDE)
            files_look_beside(files);
        if (!choose(files, (FileOrigin)origin, &wanted, found, error))
            return false;
    }
    if (*found)
        (*found)->role = role;
    return true;
}

const ModelFile *files_first_named(const ModelFiles *files, FileKind kind) {
    FOR_EACH_FILE (file, files)
        if (file->kind == kind && file->origin == ORIGIN_NAMED)
            return file;
    return NULL;
}

bool files_check_all_used(const ModelFiles *files, Error *error) {
    FOR_EACH_FILE (file, files) {
        if (file->origin != ORIGIN_NAMED || file->role)
            continue;
        return error_set(error, ERROR_INPUT,
                         file->image.is_program ? "%s is a program; run it as: -- PROGRAM [ARG...]"
                         : file->kind == FILE_OTHER
                             ? "%s is no library, object file, archive, TVM graph or parameter "
                               "file, or Glow header; leave it out"
                             : "%s is not a part of this model; leave it out",
                         file->label);
    }
    return true;
}
