#include "target/proc_files.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/stat.h>

#include "support/text.h"
#include "target/memory_use.h"

// They are named one by one, since some files that all may read tell root more, as kallsyms does.
static const char MACHINE[] = " cgroups cpuinfo filesystems loadavg meminfo stat swaps uptime "
                              "version vmstat ";
static const char OWN[] = " auxv cgroup cmdline comm cpuset environ limits maps mountinfo mounts "
                          "numa_maps smaps smaps_rollup stat statm status ";

static bool is_among(const char *words, const char *name) {
    char word[32];
    return !strchr(name, ' ') && snprintf(word, sizeof word, " %s ", name) < (int)sizeof word &&
           strstr(words, word);
}

// Moves past "PREFIX/" if the name starts with it.
static bool skip(const char **name, const char *prefix) {
    size_t length = strlen(prefix);
    bool has_it = strncmp(*name, prefix, length) == 0 && (*name)[length] == '/';
    *name += has_it ? length + 1 : 0;
    return has_it;
}

static bool is_public_setting(const char *path) {
    struct stat status;
    return !strstr(path, "..") && stat(path, &status) == 0 && (status.st_mode & S_IROTH);
}

static bool find_own(pid_t thread, const char *name, char path[PATH_MAX]) {
    MemoryUse use;
    char process[16];
    if (!memory_use_of(thread, &use))
        return false;
    snprintf(process, sizeof process, "%d", use.process);
    int task = 0, length = 0;
    if (skip(&name, "thread-self"))
        task = thread;
    else if (!skip(&name, "self") && !skip(&name, process) && strcmp(name, "mounts") != 0)
        return false;
    else if (sscanf(name, "task/%9d/%n", &task, &length) == 1) // NOLINT(cert-err34-c)
        name += length;
    if (task)
        snprintf(path, PATH_MAX, "/proc/%s/task/%d/%s", process, task, name);
    else
        snprintf(path, PATH_MAX, "/proc/%s/%s", process, name);
    return is_among(OWN, name);
}

int proc_files_open(pid_t thread, const char *path) {
    const char *name = path;
    char own[PATH_MAX];
    if (skip(&name, "/proc")) {
        if (is_among(MACHINE, name) || (text_starts_with(name, "sys/") && is_public_setting(path)))
            return open(path, O_RDONLY | O_CLOEXEC);
        if (find_own(thread, name, own))
            return open(own, O_RDONLY | O_CLOEXEC);
    }
    return -1;
}
