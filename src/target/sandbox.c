#include "target/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

// Debian 12's headers know only the first two versions of Landlock.
enum { TRUNCATE = 1 << 14, ALL_TCP = 3, SIGNALS_AND_SOCKETS = 3 };
enum { READ_FILE = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_EXECUTE };

typedef struct {
    uint64_t files, network, scopes;
} Handled;

bool sandbox_fail(const char *what, int cause, Error *error) {
    return error_set(error, ERROR_INPUT,
                     "cannot confine the program: %s: %s; if you trust it, or are in a virtual "
                     "machine, give --no-sandbox",
                     what, strerror(cause));
}

// A folder can also be listed.
static bool allow(int ruleset, const char *path, uint64_t access) {
    struct stat status;
    struct landlock_path_beneath_attr rule = {access, open(path, O_PATH | O_CLOEXEC)};
    if (rule.parent_fd < 0)
        return true;
    if (fstat(rule.parent_fd, &status) == 0 && S_ISDIR(status.st_mode))
        rule.allowed_access |= LANDLOCK_ACCESS_FS_READ_DIR;
    // A pipe or a file in memory, as behind /dev/stdin, takes no rule and needs none.
    bool ok = syscall(SYS_landlock_add_rule, ruleset, LANDLOCK_RULE_PATH_BENEATH, &rule, 0) == 0 ||
              errno == EBADFD;
    close(rule.parent_fd);
    return ok;
}

bool sandbox_prepare(Sandbox *sandbox, const Program *program, Error *error) {
    *sandbox = (Sandbox){program->conditions.is_confined, .ruleset = -1};
    if (!sandbox->is_on)
        return true;
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    if (version < 1)
        return sandbox_fail("the kernel offers no Landlock", errno, error);
    Handled handled = {version >= 3   ? 2 * TRUNCATE - 1
                       : version == 2 ? TRUNCATE - 1
                                      : TRUNCATE / 2 - 1,
                       version >= 4 ? ALL_TCP : 0, version >= 6 ? SIGNALS_AND_SOCKETS : 0};
    if (!readable_find(program, &sandbox->readable))
        return error_no_memory(error);
    if (!(sandbox->filter = syscall_filter()))
        return sandbox_fail("the kernel offers no seccomp filter", ENOSYS, error);
    sandbox->ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    bool ok = sandbox->ruleset >= 0 &&
              allow(sandbox->ruleset, "/dev/null", READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE) &&
              allow(sandbox->ruleset, "/proc", 0);
    for (size_t i = 0; ok && i < sandbox->readable.count; i++)
        ok = allow(sandbox->ruleset, sandbox->readable.items[i], READ_FILE);
    return ok || sandbox_fail("Landlock", errno, error);
}

// Root keeps only the capabilities that pass file permissions, within what Landlock allows. One
// that cannot be dropped from the bounding set stays, since regaining it in execve would turn
// address randomisation on. The filter leaves no call in which to use it.
static bool drop_capabilities(void) {
    uint64_t kept = 1U << CAP_DAC_OVERRIDE | 1U << CAP_DAC_READ_SEARCH;
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2];
    if (syscall(SYS_capget, &header, sets) != 0)
        return false;
    for (unsigned capability = 0; geteuid() == 0 && capability < 64; capability++)
        if (!(kept >> capability & 1) && prctl(PR_CAPBSET_READ, capability, 0, 0, 0) == 1 &&
            prctl(PR_CAPBSET_DROP, capability, 0, 0, 0) != 0)
            kept |= (uint64_t)1 << capability;
    for (int half = 0; half < 2; half++, kept >>= 32)
        sets[half] = (struct __user_cap_data_struct){sets[half].effective & (uint32_t)kept,
                                                     sets[half].permitted & (uint32_t)kept, 0};
    return syscall(SYS_capset, &header, sets) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0;
}

bool sandbox_enter(const Sandbox *sandbox) {
    return !sandbox->is_on ||
           (drop_capabilities() && syscall(SYS_landlock_restrict_self, sandbox->ruleset, 0) == 0 &&
            syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, 0, sandbox->filter) == 0);
}

void sandbox_free(Sandbox *sandbox) {
    if (sandbox->is_on && sandbox->ruleset >= 0)
        close(sandbox->ruleset);
    readable_free(&sandbox->readable);
}
