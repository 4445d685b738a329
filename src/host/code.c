// Chooses the model's code, and makes it loadable.
#include <errno.h>
#include <fnmatch.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include "host/drivers.h"
#include "host/embedded_runner.h"
#include "host/scratch.h"
#include "support/file.h"

bool code_is_tvm(const ElfImage *image) {
    return elf_image_symbol_like(image, "__tvm_") || elf_image_symbol_like(image, "__TVM") ||
           elf_image_symbol_like(image, "TVM");
}

const Symbol *code_symbol_like(const Host *host, const char *prefix) {
    const Symbol *symbol = NULL;
    for (size_t i = 0; !symbol && i < host->code.count; i++)
        symbol = elf_image_symbol_like(&host->code.items[i]->image, prefix);
    return symbol;
}

const char *code_only_function(const Host *host) {
    const char *name = NULL;
    for (size_t i = 0; i < host->code.count; i++) {
        const ElfImage *image = &host->code.items[i]->image;
        FOR_EACH (const Symbol *, symbol, &image->symbols) {
            if (!symbol->is_exported || !symbol->is_function || symbol->name[0] == '_')
                continue;
            if (name)
                return NULL;
            name = symbol->name;
        }
    }
    return name;
}

static bool take(Host *host, ModelFile *file, Error *error) {
    file->role = "code";
    return list_push(&host->code, file) || error_no_memory(error);
}

// TVM's own names for the parts of a library.
static bool is_tvm_object(const ModelFile *file) {
    return file->kind == FILE_CODE && file->image.is_object && code_is_tvm(&file->image) &&
           fnmatch("@(lib*([0-9])|devc).o", file->name, FNM_EXTMATCH) == 0;
}

// An archive may hold TVM's runtime beside the model.
static bool is_runtime(const ModelFile *file) {
    return elf_image_symbol(&file->image, "TVMBackendAllocWorkspace") ||
           elf_image_symbol(&file->image, "TVMFFIFunctionCall");
}

// A library stands alone. It wins over objects, which are most likely what it was linked from.
static bool take_all_from(Host *host, FileOrigin origin, Error *error) {
    const ModelFiles *files = &host->files;
    for (int wants_objects = 0; wants_objects < 2 && host->code.count == 0; wants_objects++) {
        FOR_EACH_FILE (file, files) {
            if (file->origin != origin || file->kind != FILE_CODE || is_runtime(file) ||
                file->image.is_object != wants_objects)
                continue;
            if (!wants_objects && host->code.count > 0)
                return error_set(error, ERROR_INPUT,
                                 "both %s and %s could be the model's library; name one only",
                                 code_label(host), file->label);
            if (!take(host, file, error))
                return false;
        }
    }
    return true;
}

// Code that was not named must suit the file that was.
static bool suits_main_file(const ModelFile *file, void *context, Error *error) {
    const ModelFile *main = context;
    if (is_runtime(file) ||
        (main->kind == FILE_GRAPH || main->kind == FILE_PARAMETERS) != code_is_tvm(&file->image))
        return false;
    if (main->kind == FILE_GRAPH)
        return tvm_graph_fits(main, (Text){(const char *)main->bytes, main->size}, &file->image,
                              file->label, error);
    return main->kind == FILE_PARAMETERS || files_share_stem(file->name, main->name);
}

static bool refuse_without_code(const ModelFiles *files, const char *first_path, Error *error) {
    FOR_EACH_FILE (file, files) {
        bool is_kin = file->origin != ORIGIN_BESIDE ||
                      (files->main && files_share_stem(file->name, files->main->name));
        if (file->kind == FILE_FOREIGN_CODE &&
            (is_kin || memmem(file->bytes, file->size, "__tvm_", 6)))
            return error_set(error, ERROR_INPUT, "%s", file->refusal.message);
        if (file->origin != ORIGIN_BESIDE && file->kind == FILE_SOURCE_CODE)
            return error_set(error, ERROR_INPUT,
                             "%s is C source; compile it, and supply the library or the objects",
                             file->label);
    }
    if (files->main && files->main->kind == FILE_OTHER && !files->main->image.is_program)
        return error_set(error, ERROR_INPUT,
                         "%s is not an x86-64 ELF file, an archive or a companion of a compiled "
                         "model; supply the program, library or object file",
                         files->main->label);
    return error_set(error, ERROR_INPUT,
                     "found no compiled code in or beside %s; supply the library or object file",
                     first_path);
}

bool code_choose(Host *host, Error *error) {
    ModelFiles *files = &host->files;
    if (!take_all_from(host, ORIGIN_NAMED, error) || !take_all_from(host, ORIGIN_MEMBER, error))
        return false;
    ModelFile *found = NULL;
    if (host->code.count == 0 && files->main && files->main->kind != FILE_ARCHIVE &&
        (!files_find(files, FILE_CODE, "code", suits_main_file, (void *)files->main, &found,
                     error) ||
         (found && !take(host, found, error))))
        return false;
    if (host->code.count == 0)
        return refuse_without_code(files, host->request->paths[0], error);
    const ModelFile *first = host->code.items[0];
    files->main = files->main ? files->main : first;
    if (first->origin == ORIGIN_MEMBER || !is_tvm_object(first))
        return true;
    files_look_beside(files);
    FOR_EACH_FILE (file, files)
        if (file->origin == ORIGIN_BESIDE && !file->role && is_tvm_object(file) &&
            !take(host, file, error))
            return false;
    return true;
}

static const ModelFile *write_part(Host *host, const char *name, const char *begin, const char *end,
                                   Error *error) {
    char path[PATH_MAX];
    bool ok = scratch_write(name, begin, (size_t)(end - begin), path, error);
    return ok ? files_add_made(&host->files, path, name, error) : NULL;
}

// The runner stands in for TVM's runtime, so a copy of the library is made not to ask for that.
static bool detach_from_runtime(Host *host, Error *error) {
    for (uint64_t entry; (entry = elf_image_find_need(&host->linked->image, "libtvm"));) {
        const ModelFile *old = host->linked;
        const int64_t ignored = DT_DEBUG;
        char path[PATH_MAX];
        AUTO_CLOSE int fd = scratch_create(old->name, path, error);
        bool ok = fd >= 0 && scratch_append(fd, old->bytes, entry, error) &&
                  scratch_append(fd, &ignored, sizeof ignored, error) &&
                  scratch_append(fd, old->bytes + entry + sizeof ignored,
                                 old->size - entry - sizeof ignored, error);
        files_release_pages(old, old->bytes, old->size);
        if (!ok || !(host->linked = files_add_made(&host->files, path, old->label, error)))
            return false;
    }
    return true;
}

static bool refuse_link(const Host *host, const char *log, Error *error) {
    char line[300] = "";
    char cause[300] = "";
    AUTO_FCLOSE FILE *stream = fopen(log, "re");
    while (stream && !strstr(cause, "undefined") && fgets(line, sizeof line, stream))
        if (!cause[0] || strstr(line, "undefined"))
            memcpy(cause, line, sizeof cause);
    cause[strcspn(cause, "\n")] = '\0';
    const char *undefined = strstr(cause, "undefined");
    return error_set(error, ERROR_INPUT,
                     "cannot link %s: %s; supply all its object files, or a linked library",
                     code_label(host), undefined ? undefined : cause);
}

static bool run_linker(const Host *host, char *const *words, Error *error) {
    char log[PATH_MAX];
    AUTO_CLOSE int fd = scratch_create("linker-log", log, error);
    if (fd < 0)
        return false;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, fd, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, fd, STDERR_FILENO);
    pid_t child;
    int status = -1;
    int failure = posix_spawnp(&child, words[0], &actions, NULL, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    while (!failure && waitpid(child, &status, 0) < 0 && errno == EINTR)
        continue;
    if (failure)
        return error_set(error, ERROR_INPUT, "cannot run %s to link %s: %s; install a C compiler",
                         words[0], code_label(host), strerror(failure));
    return status == 0 || refuse_link(host, log, error);
}

// Objects that are not position-independent fit only into a program.
static bool link_objects(Host *host, Error *error) {
    static char *const LAST_WORDS[] = {"-no-pie", "-rdynamic", "-Wl,-z,noexecstack,--strip-debug",
                                       "-lm",     "-ldl",      NULL};
    static const struct {
        const char *prefix; // of its symbols
        char *option;
    } LIBRARIES[] = {
        {"_Z", "-l:libstdc++.so.6"}, {"__gxx_", "-l:libstdc++.so.6"}, {"GOMP_", "-l:libgomp.so.1"}};
    const ModelFile *archive =
        write_part(host, "runner.a", runner_archive, runner_archive_end, error);
    char path[PATH_MAX];
    if (!archive || !scratch_write("runner", "", 0, path, error))
        return false;
    AUTO_FREE LIST(char *) words = {0};
    AUTO_FREE char *objects = array_allocate(host->code.count, PATH_MAX); // their real paths
    bool ok = objects && list_push(&words, "cc") && list_push(&words, "-o") &&
              list_push(&words, path) && list_push(&words, "-Wl,--whole-archive") &&
              list_push(&words, archive->path) && list_push(&words, "-Wl,--no-whole-archive");
    // With -Xlinker, the compiler does not judge a file by its name.
    for (size_t i = 0; ok && i < host->code.count; i++) {
        char *object = realpath(host->code.items[i]->path, objects + i * PATH_MAX);
        ok = object && list_push(&words, "-Xlinker") && list_push(&words, object);
    }
    for (size_t i = 0; ok && i < COUNT_OF(LIBRARIES); i++)
        ok = !code_symbol_like(host, LIBRARIES[i].prefix) || list_push(&words, LIBRARIES[i].option);
    for (size_t i = 0; ok && i < COUNT_OF(LAST_WORDS); i++)
        ok = list_push(&words, LAST_WORDS[i]);
    return (ok || error_no_memory(error)) && run_linker(host, words.items, error) &&
           (host->linked = files_add_made(&host->files, path, code_label(host), error));
}

// So that addresses are reported as a disassembler shows them for the object file.
static bool note_object(Host *host, const ModelFile *object) {
    size_t last_section = 0;
    FOR_EACH (const Symbol *, own, &object->image.symbols) {
        const Symbol *placed = own->is_exported && own->is_function && own->section != last_section
                                   ? elf_image_symbol(&host->linked->image, own->name)
                                   : NULL;
        if (!placed)
            continue;
        last_section = own->section;
        Module module = {.begin = placed->address - own->address};
        module.end = module.begin + elf_image_section_size(&object->image, own->section);
        snprintf(module.name, sizeof module.name, "%s", object->name);
        snprintf(module.path, sizeof module.path, "%s", object->path);
        if (!list_push(&host->objects, module))
            return false;
    }
    return true;
}

bool code_link(Host *host, Error *error) {
    if (host->code.items[0]->image.is_object) {
        if (!link_objects(host, error))
            return false;
        host->runner = host->linked->path;
        for (size_t i = 0; i < host->code.count; i++)
            if (!note_object(host, host->code.items[i]))
                return error_no_memory(error);
        return true;
    }
    host->linked = host->code.items[0];
    const ModelFile *runner = write_part(host, "runner", runner_program, runner_program_end, error);
    host->runner = runner ? runner->path : NULL;
    return runner && detach_from_runtime(host, error) &&
           (realpath(host->linked->path, host->plan.header.library) ||
            error_set(error, ERROR_INPUT, "cannot read %s: %s", code_label(host), strerror(errno)));
}
