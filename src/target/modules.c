#include "target/modules.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "image/elf_file.h"
#include "support/text.h"

bool modules_is_system_library(const char *path) {
    static const char *const NAMES[] = {"libc.so", "libm.so", "libmvec.so", "libstdc++.so", NULL};
    return (text_starts_with(path, "/usr/lib") || text_starts_with(path, "/lib")) &&
           text_starts_with_any(strrchr(path, '/') + 1, NAMES);
}

static uint64_t system_function(const Module *module, const char *path, const char *name) {
    uint64_t address = module->is_system_library ? elf_address_of_export(path, name) : 0;
    return address ? module->begin + (address - module->file_address) : 0;
}

static void describe(const Mapping *mapping, uint64_t address, Module *module) {
    *module =
        (Module){.begin = mapping->begin, .end = mapping->end, .file_address = mapping->offset};
    uint64_t distance = address - module->begin;
    if (elf_address_of_offset(mapping->path, mapping->offset + distance, &module->file_address))
        module->file_address -= distance;
    snprintf(module->name, sizeof module->name, "%s", strrchr(mapping->path, '/') + 1);
    // The kernel's mark on a file that has no name any more, or never had one.
    char *mark = strstr(module->name, " (deleted)");
    if (mark)
        *mark = '\0';
    snprintf(module->path, sizeof module->path, "%s", mapping->path);
    for (char *c = module->name; *c; c++)
        if (!isprint((unsigned char)*c))
            *c = '?';
    module->is_system_library = modules_is_system_library(mapping->path);
    module->exit_function = system_function(module, mapping->path, "exit");
    module->backtrace_function = system_function(module, mapping->path, "backtrace");
}

const Module *modules_find(Modules *modules, TargetThread *thread, uint64_t address) {
    FOR_EACH (const Module *, known, modules)
        if (known->begin <= address && address < known->end)
            return known;
    Mapping mapping;
    if (!mappings_find(thread, address, &mapping) || mapping.path[0] != '/')
        return NULL;
    Module module;
    describe(&mapping, address, &module);
    return list_push(modules, module) ? list_last(modules) : NULL;
}

CodeAddress modules_locate(Modules *modules, TargetThread *thread, uint64_t address) {
    const Module *module = modules_find(modules, thread, address);
    CodeAddress place = {.address = address};
    if (module) {
        memcpy(place.module, module->name, sizeof place.module);
        place.address = module->file_address + (address - module->begin);
        place.is_system_library = module->is_system_library;
    }
    return place;
}

CodeAddressText code_address_text(const CodeAddress *code) {
    CodeAddressText result;
    snprintf(result.text, sizeof result.text, "%s%s0x%" PRIx64, code->module,
             code->module[0] ? "+" : "", code->address);
    return result;
}

bool code_address_equal(const CodeAddress *a, const CodeAddress *b) {
    return a->address == b->address && strcmp(a->module, b->module) == 0;
}
