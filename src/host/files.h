// The files that a compiled model comes in, recognised by their contents.
#pragma once

#include "image/elf_image.h"

typedef enum {
    FILE_OTHER,
    FILE_CODE, // a library or an object file
    FILE_FOREIGN_CODE,
    FILE_ARCHIVE,
    FILE_GRAPH,      // TVM's JSON
    FILE_PARAMETERS, // TVM's
    FILE_HEADER,     // Glow's
    FILE_WEIGHTS_TEXT,
    FILE_SOURCE_CODE,
} FileKind;

typedef enum { ORIGIN_NAMED, ORIGIN_MEMBER, ORIGIN_BESIDE } FileOrigin;

typedef struct {
    char *path;
    char *label;      // for people: "model.tar(lib0.o)"
    const char *name; // without its folder or archive
    const uint8_t *bytes;
    size_t size;
    FileKind kind;
    FileOrigin origin;
    const char *role; // such as "graph"; NULL unless it is used
    ElfImage image;   // of code
    Error refusal;    // why code cannot be used
} ModelFile;

typedef struct {
    LIST(ModelFile *) all;
    const ModelFile *main; // whose name the companions are likely to share
    bool has_looked_beside;
    uint64_t members, unpacked_bytes; // of all archives
} ModelFiles;

// NOLINTBEGIN(bugprone-macro-parentheses): `file` is declared
#define FOR_EACH_FILE(file, files)                                                           \
    for (size_t file##_at = 0, file##_once = 1; file##_once; file##_once = 0)                \
        for (ModelFile * file;                                                               \
             file##_at < (files)->all.count && (file = (files)->all.items[file##_at], true); \
             file##_at++)
// NOLINTEND(bugprone-macro-parentheses)

// Adds a file that the user has named, with its members, or the files of a folder.
bool files_add(ModelFiles *files, const char *path, Error *error);
// Adds one that an archive at that depth has held, and unpacks it if it is an archive too.
bool files_add_member(ModelFiles *files, const char *path, const char *label, int depth,
                      Error *error);
// Adds one of ours, from the scratch folder.
ModelFile *files_add_made(ModelFiles *files, const char *path, const char *label, Error *error);
void files_free(ModelFiles *files);
// Gives back the memory that reading the file has taken.
void files_release_pages(const ModelFile *file, const uint8_t *from, size_t size);

// Whether it is a program or a script, rather than a file for files_add. So is one that is not
// there, since it may be a command.
bool files_is_program(const char *path);

// Fails, with the reason, if the file cannot belong to the model.
typedef bool Fits(const ModelFile *file, void *context, Error *error);

// Finds the one file of a kind, or sets `found` to NULL: among those that were named, else in the
// archives, else beside them. One that was named must fit. So must the likeliest of the others, if
// none does.
bool files_find(ModelFiles *files, FileKind kind, const char *role, Fits *fits, void *context,
                ModelFile **found, Error *error);
// Adds the files that lie beside the main one.
void files_look_beside(ModelFiles *files);
// The first of that kind that the user has named, or NULL.
const ModelFile *files_first_named(const ModelFiles *files, FileKind kind);
// Fails if the user has named a file that has no role.
bool files_check_all_used(const ModelFiles *files, Error *error);
// The length of a name up to its first dot.
size_t files_stem_length(const char *name);
bool files_share_stem(const char *name, const char *other);

// archive.c
bool archive_is_one(const uint8_t *bytes, size_t size);
bool archive_unpack(ModelFiles *files, const ModelFile *archive, int depth, Error *error);
