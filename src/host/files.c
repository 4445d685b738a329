#include "host/files.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "host/tvm_parameters.h"
#include "image/elf_file.h"
#include "support/file.h"
#include "support/text.h"

enum { MAX_ARCHIVE_DEPTH = 3, HEAD_BYTES = 1 << 16, MAX_FILES_BESIDE = 5000 };

static bool begins(const ModelFile *file, size_t offset, const void *magic, size_t size) {
    return file->size >= offset + size && memcmp(file->bytes + offset, magic, size) == 0;
}

static bool head_has(const ModelFile *file, const char *text) {
    return memmem(file->bytes, file->size < HEAD_BYTES ? file->size : HEAD_BYTES, text,
                  strlen(text));
}

// Raw weights may begin with any bytes, so the short magic numbers of Windows need support.
static bool is_foreign(const ModelFile *file) {
    if (begins(file, 0, "MZ", 2))
        return memmem(file->bytes, file->size < 1024 ? file->size : 1024, "PE\0\0", 4);
    return elf_foreign_format(file->bytes, file->size) &&
           (file->bytes[0] != 0x64 || head_has(file, ".text"));
}

static FileKind kind_of_text(const ModelFile *file) {
    size_t at = begins(file, 0, "\xef\xbb\xbf", 3) ? 3 : 0;
    while (at < file->size && isspace(file->bytes[at]))
        at++;
    if (begins(file, at, "{", 1) &&
        (head_has(file, "\"nodes\"") || head_has(file, "\"storage_id\"")))
        return FILE_GRAPH;
    if (head_has(file, "_GLOW_BUNDLE_"))
        return FILE_HEADER;
    if ((begins(file, at, "0X", 2) || begins(file, at, "0x", 2)) && begins(file, at + 4, ",", 1))
        return FILE_WEIGHTS_TEXT;
    return head_has(file, "TVM_DLL") || head_has(file, "__tvm_dev_mblob") ? FILE_SOURCE_CODE
                                                                          : FILE_OTHER;
}

static FileKind recognise(ModelFile *file) {
    if (begins(file, 0, ELFMAG, SELFMAG)) {
        if (!elf_image_open(&file->image, file->bytes, file->size, file->label, &file->refusal))
            return FILE_FOREIGN_CODE;
        return file->image.is_program ? FILE_OTHER : FILE_CODE;
    }
    if (is_foreign(file)) {
        (void)elf_refuse_foreign(file->label, elf_foreign_format(file->bytes, file->size),
                                 &file->refusal);
        return FILE_FOREIGN_CODE;
    }
    if (tvm_parameters_are(file->bytes, file->size))
        return FILE_PARAMETERS;
    return archive_is_one(file->bytes, file->size) ? FILE_ARCHIVE : kind_of_text(file);
}

static void free_file(ModelFile *file) {
    elf_image_close(&file->image);
    if (file->size > 0)
        munmap((void *)file->bytes, file->size);
    free(file->path);
    free(file->label);
    free(file);
}

static bool map(ModelFile *file, Error *error) {
    struct stat status;
    AUTO_CLOSE int fd = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool ok = fd >= 0 && fstat(fd, &status) == 0;
    bool is_regular = !ok || S_ISREG(status.st_mode);
    file->bytes = (const uint8_t *)"";
    if (ok && is_regular && status.st_size > 0) {
        // libelf may adjust its tables in place.
        void *bytes = mmap(NULL, (size_t)status.st_size, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_NORESERVE, fd, 0);
        ok = bytes != MAP_FAILED;
        file->bytes = ok ? bytes : file->bytes;
        file->size = ok ? (size_t)status.st_size : 0;
    }
    return (ok && is_regular) || error_set(error, ERROR_INPUT, "cannot read %s: %s", file->label,
                                           ok ? "it is not a regular file" : strerror(errno));
}

static ModelFile *open_file(const char *path, const char *label, FileOrigin origin, Error *error) {
    ModelFile *file = calloc(1, sizeof *file);
    if (!file) {
        (void)error_no_memory(error);
        return NULL;
    }
    *file = (ModelFile){.path = strdup(path), .label = strdup(label), .origin = origin};
    bool ok = (file->path && file->label) || error_no_memory(error);
    if (ok)
        text_make_printable(file->label);
    if (!ok || !map(file, error)) {
        free_file(file);
        return NULL;
    }
    file->name = path_last_part(file->path);
    file->kind = recognise(file);
    return file;
}

static ModelFile *add_file(ModelFiles *files, const char *path, const char *label,
                           FileOrigin origin, Error *error) {
    ModelFile *file = open_file(path, label, origin, error);
    if (!file || list_push(&files->all, file))
        return file;
    free_file(file);
    (void)error_no_memory(error);
    return NULL;
}

ModelFile *files_add_made(ModelFiles *files, const char *path, const char *label, Error *error) {
    ModelFile *file = add_file(files, path, label, ORIGIN_MEMBER, error);
    if (file)
        file->kind = FILE_ARCHIVE; // which nobody looks for
    return file;
}

bool files_add_member(ModelFiles *files, const char *path, const char *label, int depth,
                      Error *error) {
    ModelFile *file = add_file(files, path, label, ORIGIN_MEMBER, error);
    return file && (file->kind != FILE_ARCHIVE || depth == MAX_ARCHIVE_DEPTH ||
                    archive_unpack(files, file, depth, error));
}

static bool is_known(const ModelFiles *files, const char *path) {
    struct stat status;
    struct stat other;
    if (stat(path, &status) != 0)
        return false;
    FOR_EACH_FILE (file, files)
        if (file->origin == ORIGIN_NAMED && stat(file->path, &other) == 0 &&
            status.st_dev == other.st_dev && status.st_ino == other.st_ino)
            return true;
    return false;
}

static bool stays_in(const char *folder, const char *path) {
    char outer[PATH_MAX], real[PATH_MAX];
    return realpath(folder, outer) && realpath(path, real) && text_starts_with(real, outer) &&
           (real[strlen(outer)] == '/' || !outer[1]);
}

// Files that cannot be read are passed over. So are links out of the folder, since the model's
// code would get to read what they lead to.
static void add_folder(ModelFiles *files, const char *folder, FileOrigin origin) {
    struct dirent **entries;
    int count = scandir(folder, &entries, NULL, alphasort);
    for (int i = 0; i < count; i++) {
        char path[PATH_MAX];
        bool is_here = strcmp(folder, ".") == 0;
        struct stat status;
        snprintf(path, sizeof path, "%s%s%s", is_here ? "" : folder,
                 is_here || folder[strlen(folder) - 1] == '/' ? "" : "/", entries[i]->d_name);
        if (files->all.count < MAX_FILES_BESIDE && entries[i]->d_name[0] != '.' &&
            stat(path, &status) == 0 && S_ISREG(status.st_mode) && stays_in(folder, path) &&
            !is_known(files, path))
            (void)add_file(files, path, path, origin, &(Error){0});
        free(entries[i]);
    }
    if (count >= 0)
        free(entries);
}

// Beside code, an archive is rather what that code was unpacked from.
static bool unpack_in_place_of_code(ModelFiles *files, size_t first, Error *error) {
    size_t end = files->all.count;
    for (size_t i = first; i < end; i++)
        if (files->all.items[i]->kind == FILE_CODE)
            return true;
    for (size_t i = first; i < end; i++)
        if (files->all.items[i]->kind == FILE_ARCHIVE &&
            !archive_unpack(files, files->all.items[i], 0, error))
            return false;
    return true;
}

bool files_add(ModelFiles *files, const char *path, Error *error) {
    struct stat status;
    if (stat(path, &status) == 0 && S_ISDIR(status.st_mode)) {
        size_t first = files->all.count;
        add_folder(files, path, ORIGIN_MEMBER);
        return unpack_in_place_of_code(files, first, error);
    }
    if (is_known(files, path))
        return true;
    ModelFile *file = add_file(files, path, path, ORIGIN_NAMED, error);
    if (!file)
        return false;
    if (!files->main || file->kind == FILE_CODE)
        files->main = file;
    if (file->size == 0)
        return error_set(error, ERROR_INPUT, "%s is empty; supply the whole file", file->label);
    if (file->kind == FILE_FOREIGN_CODE)
        return error_set(error, ERROR_INPUT, "%s", file->refusal.message);
    if (file->kind != FILE_ARCHIVE)
        return true;
    file->role = "archive";
    return archive_unpack(files, file, 0, error);
}

void files_look_beside(ModelFiles *files) {
    if (files->main && !files->has_looked_beside) {
        char path[PATH_MAX];
        snprintf(path, sizeof path, "%s", files->main->path);
        add_folder(files, dirname(path), ORIGIN_BESIDE);
    }
    files->has_looked_beside = true;
}

void files_release_pages(const ModelFile *file, const uint8_t *from, size_t size) {
    size_t page = (size_t)getpagesize();
    size_t begin = ((size_t)(from - file->bytes) + page - 1) / page * page;
    size_t end = ((size_t)(from - file->bytes) + size) / page * page;
    if (begin < end)
        madvise((uint8_t *)file->bytes + begin, end - begin, MADV_DONTNEED);
}

bool files_is_program(const char *path) {
    struct stat status;
    if (stat(path, &status) != 0)
        return true;
    ModelFile *file = open_file(path, path, ORIGIN_NAMED, &(Error){0});
    if (!file)
        return !S_ISDIR(status.st_mode);
    bool is_program = file->image.is_program || begins(file, 0, "#!", 2);
    free_file(file);
    return is_program;
}

void files_free(ModelFiles *files) {
    FOR_EACH_FILE (file, files)
        free_file(file);
    list_free(&files->all);
}
