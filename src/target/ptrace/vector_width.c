// Hides AVX-512 from the program, by changing the instructions with which it would ask for it.
#include "isa/find_instruction.h"
#include "isa/x86/narrowing.h"
#include "support/text.h"
#include "target/modules.h"
#include "target/ptrace/tracer.h"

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

// After a failure the program may use AVX-512, which is only slower.
static void patch_mapping(TargetThread *thread, const Mapping *mapping) {
    AUTO_FREE FileOffsets offsets = {0};
    bool ok = find_instruction(mapping->path, WIDTH_QUESTION, sizeof WIDTH_QUESTION, &offsets);
    thread->target->may_ask_for_avx512 |=
        !ok || (offsets.count > 0 && !is_part_of_system(mapping->path));
    for (size_t i = 0; i < offsets.count; i++) {
        uint64_t address = mapping->begin + offsets.items[i] - mapping->offset;
        uint8_t bytes[sizeof WIDTH_QUESTION];
        if (address >= mapping->begin && address < mapping->end &&
            target_read(thread, address, bytes, sizeof bytes) &&
            memcmp(bytes, WIDTH_QUESTION, sizeof bytes) == 0)
            tracer_swap(thread, address, memcpy(bytes, NARROW_ANSWER, sizeof bytes), sizeof bytes);
    }
}

void tracer_narrow_vectors(TargetThread *thread, uint64_t begin, uint64_t end) {
    if (thread->target->guard.feed.kind == RUN_PLAIN || !narrowing_is_needed())
        return;
    Mappings *maps = mappings_open(thread);
    for (Mapping mapping; mappings_next(maps, &mapping);)
        if (is_private_code(&mapping) && mapping.begin < end && begin < mapping.end)
            patch_mapping(thread, &mapping);
    mappings_close(maps);
}
