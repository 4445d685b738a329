#include "process/modules.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#include "binary/elf_file.h"

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_system_library(const char *path, const char *name) {
    return (starts_with(path, "/usr/lib") || starts_with(path, "/lib")) &&
           (starts_with(name, "libc.so") || starts_with(name, "libm.so") ||
            starts_with(name, "libmvec.so") || starts_with(name, "libstdc++.so"));
}

static bool parse_mapping(char *line, uint64_t address, Module *module) {
    uint64_t offset;
    int path_start = 0;
    if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %*s %" SCNx64 " %*s %*s %n", &module->begin,
               &module->end, &offset, &path_start) != 3 ||
        address < module->begin || address >= module->end || line[path_start] != '/')
        return false;
    char *path = line + path_start;
    path[strcspn(path, "\n")] = '\0';
    uint64_t distance = address - module->begin;
    module->file_address = offset;
    if (elf_address_of_offset(path, offset + distance, &module->file_address))
        module->file_address -= distance;
    snprintf(module->name, sizeof module->name, "%s", strrchr(path, '/') + 1);
    for (char *c = module->name; *c; c++)
        if (!isprint((unsigned char)*c))
            *c = '?';
    module->is_system_library = is_system_library(path, module->name);
    return true;
}

const Module *modules_find(Modules *modules, pid_t thread, uint64_t address) {
    for (size_t i = 0; i < modules->count; i++)
        if (modules->items[i].begin <= address && address < modules->items[i].end)
            return &modules->items[i];
    char line[PATH_MAX + 128];
    snprintf(line, sizeof line, "/proc/%d/maps", thread);
    FILE *maps = fopen(line, "re");
    if (!maps)
        return NULL;
    Module module;
    bool found = false;
    while (!found && fgets(line, sizeof line, maps))
        found = parse_mapping(line, address, &module);
    fclose(maps);
    return found && list_push(modules, module) ? list_last(modules) : NULL;
}

CodeAddress modules_locate(Modules *modules, pid_t thread, uint64_t address) {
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
