#include "target/mappings.h"

#include <inttypes.h>
#include <string.h>

FILE *mappings_open(pid_t thread) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/maps", thread);
    return fopen(path, "re");
}

bool mappings_next_any(FILE *maps, Mapping *mapping) {
    char line[PATH_MAX + 128];
    while (fgets(line, sizeof line, maps)) {
        int path_start = 0;
        if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %*s %" SCNu64 " %n",
                   &mapping->begin, &mapping->end, mapping->access, &mapping->offset,
                   &mapping->inode, &path_start) != 5)
            continue;
        const char *path = line + path_start;
        snprintf(mapping->path, sizeof mapping->path, "%.*s", (int)strcspn(path, "\n"), path);
        return true;
    }
    return false;
}

bool mappings_next(FILE *maps, Mapping *mapping) {
    while (mappings_next_any(maps, mapping))
        if (mapping->path[0] == '/')
            return true;
    return false;
}
