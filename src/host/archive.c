// Unpacks regular members into the scratch folder, under names of our own. Their paths, links and
// permissions are never used.
#include <archive.h>
#include <archive_entry.h>
#include <stdio.h>
#include <string.h>

#include "host/files.h"
#include "host/scratch.h"
#include "support/bits.h"
#include "support/file.h"

// Weights hardly shrink, even when most are pruned. Bombs shrink a thousand times and more.
enum { MAX_MEMBERS = 10000, MAX_UNPACKED_MB = 16384, FREE_MB = 256, MAX_GROWTH = 100 };

bool archive_is_one(const uint8_t *bytes, size_t size) {
    static const struct {
        size_t offset;
        const char *magic;
    } SIGNS[] = {{257, "ustar"},
                 {0, "\x1f\x8b\x08"},
                 {0, "PK\3\4"},
                 {0, "!<arch>\n"},
                 {0, "\xfd"
                     "7zXZ"},
                 {0, "\x28\xb5\x2f\xfd"},
                 {4, "1AY&SY"}};
    for (size_t i = 0; i < COUNT_OF(SIGNS); i++)
        if (size >= SIGNS[i].offset + strlen(SIGNS[i].magic) &&
            memcmp(bytes + SIGNS[i].offset, SIGNS[i].magic, strlen(SIGNS[i].magic)) == 0)
            return true;
    return false;
}

static bool is_damaged(const ModelFile *file, struct archive *reader, Error *error) {
    const char *cause = archive_error_string(reader);
    return error_set(error, ERROR_INPUT,
                     "%s is a truncated or damaged archive (%s); supply the whole file",
                     file->label, cause ? cause : "it ends early");
}

static bool has_room(const ModelFiles *files, const ModelFile *file, uint64_t more, Error *error) {
    uint64_t packed = 0;
    FOR_EACH_FILE (member, files)
        packed += member->origin == ORIGIN_NAMED ? member->size : 0;
    int64_t megabytes = min_of(FREE_MB + (int64_t)(MAX_GROWTH * packed >> 20), MAX_UNPACKED_MB);
    return more <= ((uint64_t)megabytes << 20) - files->unpacked_bytes ||
           error_set(error, ERROR_INPUT,
                     "%s unpacks to more than the limit of %d MB; if you trust it, unpack it "
                     "yourself and name its files",
                     file->label, (int)megabytes);
}

static bool copy_member(ModelFiles *files, const ModelFile *file, struct archive *reader, int fd,
                        Error *error) {
    char buffer[1 << 16];
    for (la_ssize_t count; (count = archive_read_data(reader, buffer, sizeof buffer)) != 0;) {
        if (count < 0)
            return is_damaged(file, reader, error);
        if (!has_room(files, file, (uint64_t)count, error))
            return false;
        files->unpacked_bytes += (uint64_t)count;
        if (!scratch_append(fd, buffer, (size_t)count, error))
            return false;
    }
    return true;
}

static bool unpack_member(ModelFiles *files, const ModelFile *file, struct archive *reader,
                          struct archive_entry *entry, int depth, Error *error) {
    const char *name = archive_entry_pathname(entry);
    // A lone compressed file has no name of its own.
    name = name && archive_format(reader) != ARCHIVE_FORMAT_RAW ? name : file->name;
    // Passing over a member unpacks it too.
    if (archive_entry_size(entry) > 0 &&
        !has_room(files, file, (uint64_t)archive_entry_size(entry), error))
        return false;
    if (++files->members > MAX_MEMBERS)
        return error_set(error, ERROR_INPUT, "%s has more than the limit of %d members",
                         file->label, MAX_MEMBERS);
    if (archive_entry_filetype(entry) != AE_IFREG || archive_entry_hardlink(entry))
        return true;
    char path[PATH_MAX];
    AUTO_CLOSE int fd = scratch_create(name, path, error);
    char label[300];
    snprintf(label, sizeof label, "%.180s(%.100s)", file->label, name);
    return fd >= 0 && copy_member(files, file, reader, fd, error) &&
           files_add_member(files, path, label, depth + 1, error);
}

bool archive_unpack(ModelFiles *files, const ModelFile *file, int depth, Error *error) {
    struct archive *reader = archive_read_new();
    if (!reader)
        return error_no_memory(error);
    archive_read_support_filter_gzip(reader);
    archive_read_support_filter_bzip2(reader);
    archive_read_support_filter_xz(reader);
    archive_read_support_filter_zstd(reader);
    archive_read_support_format_tar(reader);
    archive_read_support_format_zip(reader);
    archive_read_support_format_ar(reader);
    archive_read_support_format_raw(reader);
    bool ok = archive_read_open_filename(reader, file->path, 1 << 16) == ARCHIVE_OK ||
              is_damaged(file, reader, error);
    struct archive_entry *entry;
    for (int status; ok && (status = archive_read_next_header(reader, &entry)) != ARCHIVE_EOF;)
        ok = status == ARCHIVE_OK || status == ARCHIVE_WARN
                 ? unpack_member(files, file, reader, entry, depth, error)
                 : is_damaged(file, reader, error);
    archive_read_free(reader);
    return ok;
}
