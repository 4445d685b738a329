#include "import/file.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

// -1 on failure.
static int open_regular(const char *path, uint64_t *size, Error *error) {
    // Without O_NONBLOCK, opening a named pipe would wait for ever.
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    if (file < 0 || fstat(file, &status) != 0) {
        error_record(error, ERROR_INPUT, "cannot read %s: %s", path, strerror(errno));
    } else if (!S_ISREG(status.st_mode)) {
        error_record(error, ERROR_INPUT, "cannot read %s: it is not a regular file", path);
    } else {
        *size = status.st_size;
        return file;
    }
    if (file >= 0)
        close(file);
    return -1;
}

static uint8_t *read_part(int file, const char *path, uint64_t offset, size_t size, Error *error) {
    uint8_t *bytes = malloc(size ? size : 1);
    if (!bytes)
        (void)error_no_memory(error);
    for (size_t done = 0; bytes && done < size;) {
        ssize_t count = pread(file, bytes + done, size - done, (off_t)(offset + done));
        if (count > 0) {
            done += count;
        } else if (count == 0 || errno != EINTR) {
            error_record(error, ERROR_INPUT, "cannot read %s: %s", path,
                         count ? strerror(errno) : "it has become shorter");
            free(bytes);
            return NULL;
        }
    }
    return bytes;
}

static const char *unpack(const uint8_t *bytes, size_t size, Onnx__ModelProto **model) {
    static const char LFS[] = "version https://git-lfs";
    if (size == 0)
        return "it is empty";
    if (size >= strlen(LFS) && memcmp(bytes, LFS, strlen(LFS)) == 0)
        return "it is a Git LFS pointer";
    const char *problem = source_wire_problem(&onnx__model_proto__descriptor, bytes, size);
    if (problem)
        return problem;
    *model = onnx__model_proto__unpack(NULL, size, bytes);
    if (!*model)
        return "a field is damaged";
    return (*model)->graph ? NULL : "it has no graph";
}

static bool read_model(SourceFile *source, Error *error) {
    uint64_t size = 0;
    int file = open_regular(source->path, &size, error);
    if (file < 0)
        return false;
    const char *problem = size > INT32_MAX ? "it is larger than 2 GB" : NULL;
    uint8_t *bytes = problem ? NULL : read_part(file, source->path, 0, size, error);
    close(file);
    if (bytes)
        problem = unpack(bytes, size, &source->model);
    free(bytes);
    if (problem)
        return error_set(error, ERROR_INPUT, "%s is not an ONNX model: %s", source->path, problem);
    return source->model != NULL;
}

SourceFile *source_file_read(const char *path, Error *error) {
    SourceFile *file = calloc(1, sizeof *file);
    if (file)
        file->path = strdup(path);
    if (!file || !file->path)
        (void)error_no_memory(error);
    else if (read_model(file, error))
        return file;
    source_file_free(file);
    return NULL;
}

void source_file_free(SourceFile *file) {
    if (!file)
        return;
    if (file->model)
        onnx__model_proto__free_unpacked(file->model, NULL);
    free(file->path);
    free(file);
}

static const char *external_entry(const Onnx__TensorProto *tensor, const char *key) {
    for (size_t i = 0; i < tensor->n_external_data; i++)
        if (strcmp(source_text(tensor->external_data[i]->key), key) == 0)
            return source_text(tensor->external_data[i]->value);
    return NULL;
}

// Leaves `number` as it is if there is no text.
static bool parse_count(const char *text, uint64_t *number) {
    if (!text)
        return true;
    char *end;
    *number = strtoull(text, &end, 10);
    return isdigit((unsigned char)*text) && !*end && *number <= INT64_MAX;
}

static bool stays_in_folder(const char *location) {
    for (const char *part = location; *part; part += strspn(part, "/")) {
        size_t length = strcspn(part, "/");
        if (length == 2 && strncmp(part, "..", 2) == 0)
            return false;
        part += length;
    }
    return *location != '/';
}

static void *read_external(const char *path, uint64_t offset, size_t size, Error *error) {
    uint64_t file_size = 0;
    int file = open_regular(path, &file_size, error);
    if (file < 0)
        return NULL;
    void *bytes = NULL;
    if (offset + size > file_size)
        error_record(error, ERROR_INPUT, "%s is too short: it has %zu bytes, and %zu are needed",
                     path, (size_t)file_size, (size_t)(offset + size));
    else
        bytes = read_part(file, path, offset, size, error);
    close(file);
    return bytes;
}

void *source_file_read_external(const SourceFile *file, const Onnx__TensorProto *tensor,
                                size_t size, Error *error) {
    const char *location = source_text(external_entry(tensor, "location"));
    const char *slash = strrchr(file->path, '/');
    uint64_t offset = 0, length = size;
    char *path = NULL;
    if (!*location)
        error_record(error, ERROR_INPUT, "it has no location");
    else if (!stays_in_folder(location))
        error_record(error, ERROR_INPUT, "'%s' is outside the model's folder", location);
    else if (!parse_count(external_entry(tensor, "offset"), &offset) ||
             !parse_count(external_entry(tensor, "length"), &length))
        error_record(error, ERROR_INPUT, "its offset or length is not a count of bytes");
    else if (length != size)
        error_record(error, ERROR_INPUT, "its length does not suit its shape");
    else if (asprintf(&path, "%.*s%s", slash ? (int)(slash - file->path) + 1 : 0, file->path,
                      location) < 0)
        (void)error_no_memory(error);
    else {
        void *bytes = read_external(path, offset, size, error);
        free(path);
        return bytes;
    }
    return NULL;
}

const char *source_node_name(const Onnx__NodeProto *node) {
    const char *name = source_text(node->name);
    for (size_t i = 0; !*name && i < node->n_output; i++)
        name = node->output[i];
    return name;
}
