// Before it uses AVX-512, a program must ask with xgetbv whether the system saves those registers.
// An instruction of the same length can say no, which needs neither traps nor CPUID faulting.
#include "target/vector_width.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "isa/x86/find_instruction.h"
#include "support/text.h"
#include "target/mappings.h"
#include "target/modules.h"

static const uint8_t XGETBV[] = {0x0f, 0x01, 0xd0};
// lea eax, [rcx + 7]. The question has 0 in rcx, and the three bits are x87, SSE and AVX.
static const uint8_t UP_TO_AVX[sizeof XGETBV] = {0x8d, 0x41, 0x07};

// A change to a shared mapping would reach the file.
static bool is_private_code(const Mapping *mapping) {
    return strcmp(mapping->access + 2, "xp") == 0;
}

// The loader asks on behalf of the C library. A program that asks through libgcc has its own copy
// of that code.
static bool is_part_of_system(const char *path) {
    return modules_is_system_library(path) || text_starts_with(strrchr(path, '/'), "/ld-linux") ||
           text_starts_with(strrchr(path, '/'), "/libgcc_s.so");
}

static bool patch_mapping(int memory, const Mapping *mapping, bool *has_found) {
    FileOffsets offsets = {0};
    bool ok = find_instruction(mapping->path, XGETBV, sizeof XGETBV, &offsets);
    *has_found |= !ok || (offsets.count > 0 && !is_part_of_system(mapping->path));
    for (size_t i = 0; ok && i < offsets.count; i++) {
        uint64_t distance = offsets.items[i] - mapping->offset;
        off_t address = (off_t)(mapping->begin + distance);
        uint8_t found[sizeof XGETBV];
        if (distance < mapping->end - mapping->begin &&
            pread(memory, found, sizeof found, address) == sizeof found &&
            memcmp(found, XGETBV, sizeof found) == 0)
            ok = pwrite(memory, UP_TO_AVX, sizeof UP_TO_AVX, address) == sizeof UP_TO_AVX;
    }
    list_free(&offsets);
    return ok;
}

// After a failure the program may use AVX-512, which is only slower.
bool vector_width_limit(pid_t thread, uint64_t begin, uint64_t end) {
    if (!__builtin_cpu_supports("avx512f"))
        return false;
    bool has_found = false;
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/mem", thread);
    int memory = open(path, O_RDWR | O_CLOEXEC);
    FILE *maps = memory >= 0 ? mappings_open(thread) : NULL;
    Mapping mapping;
    for (bool ok = maps; ok && mappings_next(maps, &mapping);)
        if (is_private_code(&mapping) && mapping.begin < end && begin < mapping.end)
            ok = patch_mapping(memory, &mapping, &has_found);
    if (maps)
        fclose(maps);
    if (memory >= 0)
        close(memory);
    return has_found;
}
