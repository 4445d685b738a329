#include "target/memory_use.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "support/file.h"
#include "target/control_group.h"

static uint64_t field(const char *text, const char *name) {
    const char *line = strstr(text, name);
    return line ? strtoull(line + strlen(name), NULL, 10) : 0;
}

bool memory_use_of(pid_t thread, MemoryUse *use) {
    char path[64];
    char text[8192];
    snprintf(path, sizeof path, "/proc/%d/status", thread);
    file_read_text(path, text, sizeof text);
    use->process = (pid_t)field(text, "\nTgid:");
    use->bytes = 1024 * (field(text, "\nRssAnon:") + field(text, "\nRssShmem:") +
                         field(text, "\nVmSwap:") + field(text, "\nVmPTE:"));
    return strstr(text, "\nRssAnon:");
}

uint64_t memory_use_room(void) {
    uint64_t room = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    uint64_t limit = control_group_memory_limit("/proc/self/cgroup", "/proc/self/mountinfo");
    return limit < room ? limit : room;
}
