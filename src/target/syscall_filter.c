// What is not listed fails with ENOSYS, from which programs know to do without.
#include "target/syscall_filter.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <seccomp.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "support/list.h"

// clang-format off
static const int ALLOWED[] = {
    // Its own descriptors. Landlock judges what is opened.
    SYS_read, SYS_readv, SYS_pread64, SYS_preadv, SYS_preadv2, SYS_write, SYS_writev, SYS_pwrite64,
    SYS_pwritev, SYS_pwritev2, SYS_lseek, SYS_close, SYS_close_range, SYS_dup, SYS_dup2, SYS_dup3,
    SYS_pipe, SYS_pipe2, SYS_sendfile, SYS_splice, SYS_ftruncate, SYS_fallocate, SYS_fsync,
    SYS_fdatasync, SYS_fadvise64, SYS_readahead, SYS_flock, SYS_getdents, SYS_getdents64,
    SYS_sendmsg, SYS_recvmsg, SYS_sendto, SYS_recvfrom, SYS_getsockname, SYS_getpeername,
    SYS_poll, SYS_ppoll, SYS_select, SYS_pselect6, SYS_epoll_create, SYS_epoll_create1,
    SYS_epoll_ctl, SYS_epoll_wait, SYS_epoll_pwait, SYS_eventfd, SYS_eventfd2, SYS_signalfd4,
    SYS_timerfd_create, SYS_timerfd_settime, SYS_timerfd_gettime,
    // Looking at names.
    SYS_stat, SYS_fstat, SYS_lstat, SYS_newfstatat, SYS_statx, SYS_statfs, SYS_fstatfs, SYS_access,
    SYS_faccessat, SYS_faccessat2, SYS_readlink, SYS_readlinkat, SYS_getcwd, SYS_chdir, SYS_fchdir,
    SYS_umask,
    // Its memory.
    SYS_brk, SYS_mmap, SYS_munmap, SYS_mremap, SYS_mprotect, SYS_madvise, SYS_msync, SYS_mincore,
    SYS_mlock, SYS_munlock, SYS_mlockall, SYS_munlockall, SYS_membarrier, SYS_get_mempolicy,
    SYS_set_mempolicy, SYS_mbind,
    // Its threads and children.
    SYS_fork, SYS_vfork, SYS_execve, SYS_execveat, SYS_exit, SYS_exit_group, SYS_wait4, SYS_waitid,
    SYS_futex, SYS_set_tid_address, SYS_set_robust_list, SYS_rseq, SYS_arch_prctl, SYS_prctl,
    SYS_personality, SYS_sched_yield, SYS_setsid, SYS_setpgid, SYS_setrlimit, SYS_restart_syscall,
    SYS_rt_sigaction, SYS_rt_sigprocmask, SYS_rt_sigreturn, SYS_rt_sigpending, SYS_rt_sigsuspend,
    SYS_rt_sigtimedwait, SYS_sigaltstack, SYS_pause, SYS_alarm, SYS_setitimer, SYS_getitimer,
    SYS_timer_create, SYS_timer_settime, SYS_timer_gettime, SYS_timer_delete,
    // Questions.
    SYS_getpid, SYS_gettid, SYS_getppid, SYS_getpgrp, SYS_getpgid, SYS_getsid, SYS_getuid,
    SYS_geteuid, SYS_getgid, SYS_getegid, SYS_getresuid, SYS_getresgid, SYS_getgroups, SYS_capget,
    SYS_uname, SYS_sysinfo, SYS_getrlimit, SYS_getrusage, SYS_getpriority, SYS_getcpu,
    SYS_getrandom, SYS_sched_getaffinity, SYS_sched_getparam, SYS_sched_getscheduler,
    SYS_sched_get_priority_min, SYS_sched_get_priority_max, SYS_time, SYS_times, SYS_gettimeofday,
    SYS_clock_gettime, SYS_clock_getres, SYS_nanosleep, SYS_clock_nanosleep,
};
// clang-format on

// The tracer lets these through only for the program's own processes.
static const int AIMED[] = {SYS_kill, SYS_tkill, SYS_tgkill, SYS_sched_setaffinity, SYS_prlimit64};

// Others change a file that is open only for reading, or have signals sent to any process.
static const uint32_t IOCTLS[] = {TCGETS, TIOCGWINSZ, FIONREAD, FIONBIO, FIOCLEX, FIONCLEX};
static const uint32_t FCNTLS[] = {F_DUPFD, F_DUPFD_CLOEXEC, F_GETFD, F_SETFD,      F_GETFL,
                                  F_SETFL, F_GETLK,         F_SETLK, F_GETPIPE_SZ, F_SETLKW};

bool syscall_is_aimed(long number) {
    for (size_t i = 0; i < COUNT_OF(AIMED); i++)
        if (AIMED[i] == number)
            return true;
    return false;
}

static bool allow_if(scmp_filter_ctx rules, int number, unsigned argument, uint64_t mask,
                     uint64_t value) {
    return seccomp_rule_add(rules, SCMP_ACT_ALLOW, number, 1,
                            SCMP_CMP(argument, SCMP_CMP_MASKED_EQ, mask, value)) == 0;
}

static bool add_rules(scmp_filter_ctx rules) {
    // With these a child would escape the tracer, or get capabilities in a namespace of its own.
    const uint64_t escapes = CLONE_UNTRACED | CLONE_PARENT | CLONE_NEWNS | CLONE_NEWCGROUP |
                             CLONE_NEWUTS | CLONE_NEWIPC | CLONE_NEWUSER | CLONE_NEWPID |
                             CLONE_NEWNET;
    enum { SOCKET_TYPE = 0xf };
    bool ok =
        seccomp_attr_set(rules, SCMP_FLTATR_ACT_BADARCH, SCMP_ACT_ERRNO(ENOSYS)) == 0 &&
        seccomp_rule_add(rules, SCMP_ACT_ERRNO(EACCES), SYS_socket, 0) == 0 &&
        allow_if(rules, SYS_clone, 0, escapes, 0) &&
        // Unlike a pair for datagrams, this one cannot send elsewhere.
        seccomp_rule_add(rules, SCMP_ACT_ALLOW, SYS_socketpair, 2, SCMP_A0(SCMP_CMP_EQ, AF_UNIX, 0),
                         SCMP_A1(SCMP_CMP_MASKED_EQ, SOCKET_TYPE, SOCK_STREAM)) == 0;
    // Before Linux 6.2, Landlock lets a file be truncated as it is opened for reading.
    for (unsigned is_at = 0; ok && is_at < 2; is_at++)
        ok = allow_if(rules, is_at ? SYS_openat : SYS_open, 1 + is_at, O_TRUNC, 0) &&
             allow_if(rules, is_at ? SYS_openat : SYS_open, 1 + is_at, O_ACCMODE, O_WRONLY) &&
             allow_if(rules, is_at ? SYS_openat : SYS_open, 1 + is_at, O_ACCMODE, O_RDWR);
    for (size_t i = 0; ok && i < COUNT_OF(ALLOWED); i++)
        ok = seccomp_rule_add(rules, SCMP_ACT_ALLOW, ALLOWED[i], 0) == 0;
    for (size_t i = 0; ok && i < COUNT_OF(AIMED); i++)
        ok =
            seccomp_rule_add(rules, SCMP_ACT_ALLOW, AIMED[i], 1, SCMP_A0(SCMP_CMP_EQ, 0, 0)) == 0 &&
            seccomp_rule_add(rules, SCMP_ACT_TRACE(0), AIMED[i], 1, SCMP_A0(SCMP_CMP_NE, 0, 0)) ==
                0;
    for (size_t i = 0; ok && i < COUNT_OF(IOCTLS); i++)
        ok = allow_if(rules, SYS_ioctl, 1, UINT32_MAX, IOCTLS[i]);
    for (size_t i = 0; ok && i < COUNT_OF(FCNTLS); i++)
        ok = allow_if(rules, SYS_fcntl, 1, UINT32_MAX, FCNTLS[i]);
    return ok;
}

static struct sock_filter instructions[BPF_MAXINSNS];
static struct sock_fprog filter = {.filter = instructions};

// libseccomp cannot load it for us: the child that does so shares our memory, and may not allocate.
static void compile(void) {
    scmp_filter_ctx rules = seccomp_init(SCMP_ACT_ERRNO(ENOSYS));
    int fd = memfd_create("filter", MFD_CLOEXEC);
    ssize_t size = rules && fd >= 0 && add_rules(rules) && seccomp_export_bpf(rules, fd) == 0
                       ? pread(fd, instructions, sizeof instructions, 0)
                       : 0;
    filter.len = size > 0 ? (unsigned short)((size_t)size / sizeof *instructions) : 0;
    if (fd >= 0)
        close(fd);
    seccomp_release(rules);
}

const struct sock_fprog *syscall_filter(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, compile);
    return filter.len > 0 ? &filter : NULL;
}
