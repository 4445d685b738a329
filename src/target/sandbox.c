#include "target/sandbox.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/capability.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "target/memory_use.h"

// Debian 12's headers know only the first two versions of Landlock.
enum { TRUNCATE = 1 << 14, ALL_TCP = 3, SIGNALS_AND_SOCKETS = 3 };
enum { READ_FILE = LANDLOCK_ACCESS_FS_READ_FILE | LANDLOCK_ACCESS_FS_EXECUTE };

typedef struct {
    uint64_t files, network, scopes;
} Handled;

typedef union {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(sizeof(int))];
} Envelope;

static bool cannot_confine(const char *what, int cause, Error *error) {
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
    *sandbox = (Sandbox){program->conditions.is_confined, .ruleset = -1, .listener = -1};
    if (!sandbox->is_on)
        return true;
    long version = syscall(SYS_landlock_create_ruleset, NULL, 0, LANDLOCK_CREATE_RULESET_VERSION);
    if (version < 1)
        return cannot_confine("the kernel offers no Landlock", errno, error);
    Handled handled = {version >= 3   ? 2 * TRUNCATE - 1
                       : version == 2 ? TRUNCATE - 1
                                      : TRUNCATE / 2 - 1,
                       version >= 4 ? ALL_TCP : 0, version >= 6 ? SIGNALS_AND_SOCKETS : 0};
    if (!readable_find(program, &sandbox->readable))
        return error_no_memory(error);
    if (!(sandbox->filter = syscall_filter()))
        return cannot_confine("the kernel offers no seccomp filter", ENOSYS, error);
    sandbox->ruleset = (int)syscall(SYS_landlock_create_ruleset, &handled, sizeof handled, 0);
    bool ok = sandbox->ruleset >= 0 &&
              allow(sandbox->ruleset, "/dev/null", READ_FILE | LANDLOCK_ACCESS_FS_WRITE_FILE) &&
              allow(sandbox->ruleset, "/proc", 0);
    for (size_t i = 0; ok && i < sandbox->readable.count; i++)
        ok = allow(sandbox->ruleset, sandbox->readable.items[i], READ_FILE);
    return ok || cannot_confine("Landlock", errno, error);
}

// Root keeps only its way past file permissions, within what Landlock allows. A power that it
// cannot give up for good stays, since asking for it back in execve would turn address
// randomisation on. The filter leaves no call in which to use it.
static bool drop_powers(void) {
    uint64_t kept = 1U << CAP_DAC_OVERRIDE | 1U << CAP_DAC_READ_SEARCH;
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2];
    if (syscall(SYS_capget, &header, sets) != 0)
        return false;
    for (unsigned power = 0; geteuid() == 0 && power < 64; power++)
        if (!(kept >> power & 1) && prctl(PR_CAPBSET_READ, power, 0, 0, 0) == 1 &&
            prctl(PR_CAPBSET_DROP, power, 0, 0, 0) != 0)
            kept |= (uint64_t)1 << power;
    for (int half = 0; half < 2; half++, kept >>= 32)
        sets[half] = (struct __user_cap_data_struct){sets[half].effective & (uint32_t)kept,
                                                     sets[half].permitted & (uint32_t)kept, 0};
    return syscall(SYS_capset, &header, sets) == 0 && prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0;
}

bool sandbox_enter(const Sandbox *sandbox, int socket) {
    if (!sandbox->is_on)
        return true;
    int listener = drop_powers() && syscall(SYS_landlock_restrict_self, sandbox->ruleset, 0) == 0
                       ? (int)syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER,
                                      SECCOMP_FILTER_FLAG_NEW_LISTENER, sandbox->filter)
                       : -1;
    int failure = listener < 0 ? errno : 0;
    Envelope envelope = {.header = {CMSG_LEN(sizeof listener), SOL_SOCKET, SCM_RIGHTS}};
    memcpy(CMSG_DATA(&envelope.header), &listener, sizeof listener);
    struct msghdr message = {.msg_iov = &(struct iovec){&failure, sizeof failure},
                             .msg_iovlen = 1,
                             .msg_control = &envelope,
                             .msg_controllen = listener < 0 ? 0 : sizeof envelope};
    return syscall(SYS_sendmsg, socket, &message, 0) > 0 && listener >= 0;
}

bool sandbox_await(Sandbox *sandbox, int socket, Error *error) {
    if (!sandbox->is_on)
        return true;
    int failure = ECHILD;
    Envelope envelope = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&failure, sizeof failure},
                             .msg_iovlen = 1,
                             .msg_control = &envelope,
                             .msg_controllen = sizeof envelope};
    if (recvmsg(socket, &message, MSG_CMSG_CLOEXEC) <= 0 || envelope.header.cmsg_type != SCM_RIGHTS)
        return cannot_confine("Landlock or seccomp", failure ? failure : EMFILE, error);
    memcpy(&sandbox->listener, CMSG_DATA(&envelope.header), sizeof sandbox->listener);
    return true;
}

static bool is_dead(pid_t thread) {
    MemoryUse use;
    return !memory_use_of(thread, &use);
}

// A signal may have ended the call before we saw it. The program then makes it again.
static bool has_stopped(pid_t thread) {
    siginfo_t info = {0};
    return waitid(P_PID, (id_t)thread, &info, WEXITED | WSTOPPED | WNOHANG | WNOWAIT | __WALL) !=
               0 ||
           info.si_pid != 0;
}

void sandbox_hand_over(const Sandbox *sandbox, pid_t thread, int fd, bool closes_on_exec) {
    struct pollfd ready = {sandbox->listener, POLLIN, 0};
    // A first thread that has been killed does not report until the others have.
    for (int waited = 0; poll(&ready, 1, 5) <= 0 || !(ready.revents & POLLIN); waited++)
        if (has_stopped(thread) || (waited > 200 && is_dead(thread)))
            return;
    struct seccomp_notif request = {0};
    if (ioctl(sandbox->listener, SECCOMP_IOCTL_NOTIF_RECV, &request) != 0)
        return;
    struct seccomp_notif_addfd copy = {
        .id = request.id, .srcfd = (uint32_t)fd, .newfd_flags = closes_on_exec ? O_CLOEXEC : 0};
    int number = ioctl(sandbox->listener, SECCOMP_IOCTL_NOTIF_ADDFD, &copy);
    struct seccomp_notif_resp answer = {
        .id = request.id, .val = number < 0 ? 0 : number, .error = number < 0 ? -errno : 0};
    ioctl(sandbox->listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
}

void sandbox_free(Sandbox *sandbox) {
    if (sandbox->is_on && sandbox->ruleset >= 0)
        close(sandbox->ruleset);
    if (sandbox->is_on && sandbox->listener >= 0)
        close(sandbox->listener);
    readable_free(&sandbox->readable);
}
