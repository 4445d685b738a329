#include "target/control_group.h"

#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

#include "support/file.h"
#include "support/text.h"

enum { LINE_BYTES = 3 * PATH_MAX };

static bool has_memory(const char *controllers) {
    char list[256];
    snprintf(list, sizeof list, ",%s,", controllers);
    return strstr(list, ",memory,");
}

// A line is "4:memory:/path" in version 1, and "0::/path" in version 2.
static bool find_group(const char *groups_path, bool is_v2, char group[PATH_MAX]) {
    AUTO_FCLOSE FILE *file = fopen(groups_path, "re");
    bool is_found = false;
    for (char line[LINE_BYTES]; file && !is_found && fgets(line, sizeof line, file);) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        is_found = rest && (is_v2 ? !*controllers : has_memory(controllers));
        if (is_found)
            snprintf(group, PATH_MAX, "%s", strsep(&rest, "\n"));
    }
    return is_found;
}

// The number on the line of the folder's file that starts with `key`. "max" is no limit.
static uint64_t read_limit(const char *folder, const char *name, const char *key) {
    char path[2 * PATH_MAX + 32];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    AUTO_FCLOSE FILE *file = fopen(path, "re");
    uint64_t limit = 0;
    for (char line[128]; file && !limit && fgets(line, sizeof line, file);)
        if (text_starts_with(line, key))
            limit = strtoull(line + strlen(key), NULL, 10);
    return limit ? limit : UINT64_MAX;
}

static uint64_t lower(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

// The mount shows the groups from `root` down. In a container that may be the process's own.
static uint64_t limit_in_mount(const char *root, const char *point, const char *group, bool is_v2) {
    size_t hidden = strcmp(root, "/") == 0 ? 0 : strlen(root);
    if (strncmp(group, root, hidden) != 0 || (group[hidden] && group[hidden] != '/'))
        return UINT64_MAX;
    char folder[2 * PATH_MAX];
    snprintf(folder, sizeof folder, "%s%s/", point, group + hidden);
    uint64_t limit = UINT64_MAX;
    for (char *slash; strlen(folder) > strlen(point) && (slash = strrchr(folder, '/'));) {
        *slash = '\0';
        limit =
            lower(limit, read_limit(folder, is_v2 ? "memory.max" : "memory.limit_in_bytes", ""));
    }
    // Version 1 also tells of the groups that the mount hides.
    return is_v2 ? limit
                 : lower(limit, read_limit(point, "memory.stat", "hierarchical_memory_limit "));
}

// mountinfo writes a space as \040.
static char *unescape(char *text) {
    char *to = text;
    for (const char *at = text; *at; at++) {
        bool is_code = at[0] == '\\' && isdigit(at[1]) && isdigit(at[2]) && isdigit(at[3]);
        *to++ = is_code ? (char)((at[1] - '0') << 6 | (at[2] - '0') << 3 | (at[3] - '0')) : *at;
        at += is_code ? 3 : 0;
    }
    *to = '\0';
    return text;
}

uint64_t control_group_memory_limit(const char *groups_path, const char *mounts_path) {
    AUTO_FCLOSE FILE *mounts = fopen(mounts_path, "re");
    uint64_t limit = UINT64_MAX;
    for (char line[LINE_BYTES]; mounts && fgets(line, sizeof line, mounts);) {
        char root[PATH_MAX], point[PATH_MAX], group[PATH_MAX], type[16], options[200];
        const char *tail = strstr(line, " - cgroup");
        if (!tail || sscanf(line, "%*s %*s %*s %4095s %4095s", root, point) != 2 ||
            sscanf(tail, " - %15s %*s %199s", type, options) != 2)
            continue;
        bool is_v2 = strcmp(type, "cgroup2") == 0;
        if ((is_v2 || has_memory(options)) && find_group(groups_path, is_v2, group))
            limit = lower(limit, limit_in_mount(unescape(root), unescape(point), group, is_v2));
    }
    return limit;
}
