// The program under study is this one, started with an argument that says what it does before it
// reads its input.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "support/parallel.h"
#include "target/subject.h"

static volatile sig_atomic_t was_signalled;

// The program fills this before it reads its input.
enum { BLOCK_BYTES = 16 << 20 };
static char *const BLOCK = (char *)0x30000000; // NOLINT(performance-no-int-to-ptr)

static void note_signal(int signal) {
    was_signalled = signal;
}

static void *idle(void *unused) {
    pause();
    return unused;
}

static void prepare(const char *deed, int weights) {
    if (strcmp(deed, "thread") == 0)
        pthread_create(&(pthread_t){0}, NULL, idle, NULL);
    if (strcmp(deed, "child") == 0 && fork() == 0)
        _exit(0);
    if (strcmp(deed, "pipe") == 0 && pipe((int[2]){0}) != 0)
        _exit(1);
    if (strcmp(deed, "alarm") == 0)
        alarm(100);
    if (strcmp(deed, "lock") == 0)
        flock(weights, LOCK_SH);
    if (strcmp(deed, "dup") == 0)
        dup2(weights, 20);
    if (strcmp(deed, "prctl") == 0)
        prctl(PR_SET_PDEATHSIG, 0);
    if (strcmp(deed, "block") == 0)
        memset(mmap(BLOCK, BLOCK_BYTES, PROT_READ | PROT_WRITE,
                    MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0),
               7, BLOCK_BYTES);
    if (strcmp(deed, "shared") == 0)
        (void)mmap(NULL, 1, PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

static char next_byte(int fd) {
    char byte = '?';
    return read(fd, &byte, 1) == 1 ? byte : '?';
}

// Its input is one letter, and some letters are orders. Its own file stands in for weights.
static int be_the_program(char **argv) {
    static int inferences;
    pid_t self = getpid();
    int weights = open(argv[0], O_RDONLY), log = creat("/log", 0600);
    signal(SIGUSR1, note_signal);
    next_byte(weights);
    dprintf(STDOUT_FILENO, "ready ");
    dprintf(log, "head ");
    prepare(argv[1], weights);
    char input = next_byte(STDIN_FILENO);
    if (input == 'h')
        mprotect(BLOCK, 4096, PROT_NONE);
    tgkill(self, self, SIGUSR1);
    dprintf(STDOUT_FILENO, "%c %c %d %d", input, next_byte(weights), ++inferences, !!was_signalled);
    dprintf(log, "%c", input);
    if (input == 'w')
        pause();
    if (input == 'm' &&
        mmap(NULL, 300 << 20, PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0))
        pause();
    const char *secret = getenv("SECRET");
    return !secret || (input == 'r' && open(secret + 1, O_RDONLY) >= 0);
}

typedef struct {
    char path[PATH_MAX];
    char *arguments[3];
    Snapshots snapshots;
    Program program;
    DataFile file;
    Subject subject;
} Rig;

// The mark before the path keeps it from naming a file, which the program might then read.
static char secret_setting[] = "SECRET=@/tmp/secret-XXXXXX";
static char *const SETTINGS[] = {secret_setting, NULL};

// Makes the first run, which leaves the snapshot if there can be one.
static void rig_start(Rig *rig, const char *deed) {
    static uint8_t sample[] = "ss";
    *rig = (Rig){.arguments = {rig->path, (char *)deed}, .file.bytes = {sample, 1, 1}};
    assert_non_null(realpath("/proc/self/exe", rig->path));
    rig->program = (Program){
        rig->path,
        rig->arguments,
        {SETTINGS, .timeout_seconds = 60, .is_confined = true, .snapshots = &rig->snapshots},
        NULL};
    rig->subject = (Subject){&rig->program, &rig->file, .input_count = 1,
                             .inputs = {{.file = &rig->file, .size = 1}}};
    Run run;
    assert_true(run_start_and_keep(&run, &rig->subject, &(Error){0}));
    run_end(&run);
}

static bool start(Run *run, const Rig *rig, char input) {
    return run_start(run, &rig->subject, (void *[]){&input}, &(Error){0});
}

// The exit status, or -1.
static int finish(Target *target, Error *error) {
    for (Stop stop; target_run(target, &stop, error);)
        if (stop.kind == STOP_EXITED)
            return stop.exit_status;
    return -1;
}

static bool holds(const Target *target, int sink, const char *format, char input) {
    char expected[32], found[32] = "";
    size_t length = (size_t)snprintf(expected, sizeof expected, format, input);
    return sinks_length(target_sinks(target), sink) == length &&
           sinks_read(target_sinks(target), sink, 0, found, length) && strcmp(found, expected) == 0;
}

// The second byte of the weights is the E of ELF.
static bool ends_well(Target *target, char input) {
    return finish(target, &(Error){0}) == 0 &&
           holds(target, SINK_STANDARD_OUTPUT, "ready %c E 1 1", input) &&
           holds(target, sinks_find_path(target_sinks(target), "/log"), "head %c", input);
}

static bool runs_well(const Rig *rig, char input) {
    Run run;
    bool ok = start(&run, rig, input) && ends_well(run.target, input);
    run_end(&run);
    return ok;
}

static void rig_end(Rig *rig, unsigned launches, unsigned restarts) {
    snapshots_keep_only(&rig->snapshots, NULL);
    assert_int_equal(rig->snapshots.launches, launches);
    assert_int_equal(rig->snapshots.restarts, restarts);
    assert_int_equal(waitpid(-1, NULL, WNOHANG | __WALL), -1);
}

static void copies_have_their_own_memory_positions_and_sinks(void **state) {
    (void)state;
    Rig rig;
    Run runs[3];
    rig_start(&rig, "nothing");
    for (int i = 0; i < 3; i++)
        assert_true(start(&runs[i], &rig, (char)('a' + i)));
    for (int i = 3; i-- > 0;) {
        assert_true(ends_well(runs[i].target, (char)('a' + i)));
        run_end(&runs[i]);
    }
    rig_end(&rig, 1, 4);
}

static atomic_int good_runs;

static void run_beside_others(void *rig, size_t index, int worker) {
    (void)worker;
    good_runs += runs_well(rig, (char)('A' + index));
}

static void any_thread_can_restart(void **state) {
    (void)state;
    Rig rig;
    rig_start(&rig, "nothing");
    parallel_run(4, 24, run_beside_others, &rig);
    assert_int_equal(good_runs, 24);
    rig_end(&rig, 1, 25);
}

static void what_a_fork_would_change_is_launched_again(void **state) {
    (void)state;
    static const char *const DEEDS[] = {"thread", "child", "pipe",  "alarm",
                                        "lock",   "dup",   "prctl", "shared"};
    for (size_t i = 0; i < COUNT_OF(DEEDS); i++) {
        Rig rig;
        rig_start(&rig, DEEDS[i]);
        assert_true(runs_well(&rig, 'a'));
        rig_end(&rig, 2, 0);
    }
}

static void other_files_and_other_kinds_of_run_are_launched(void **state) {
    (void)state;
    Rig rig;
    rig_start(&rig, "nothing");
    for (RunKind kind = RUN_PLAIN; kind > RUN_REPEATABLE; kind--) {
        rig.subject.run_kind = kind;
        assert_true(runs_well(&rig, 'a'));
    }
    rig.subject.run_kind = RUN_REPEATABLE;
    rig.file.bytes.count = 2;
    assert_true(runs_well(&rig, 'a'));
    rig_end(&rig, 4, 1);
}

static void a_copy_can_become_a_snapshot(void **state) {
    (void)state;
    Rig rig;
    Run run;
    rig_start(&rig, "nothing");
    assert_true(start(&run, &rig, 'a'));
    Snapshot *later = target_freeze(run.target);
    run.target = NULL;
    assert_non_null(later);
    for (int i = 0; i < 2; i++) {
        Target *copy = snapshot_restart(later, &rig.program.conditions, &run.feed);
        assert_true(copy && ends_well(copy, 'a'));
        target_free(copy);
    }
    snapshot_free(later);
    run_end(&run);
    rig_end(&rig, 1, 2);
}

// Of the snapshot, which is our only child.
static long private_kilobytes(void) {
    char path[64], line[128];
    long child = 0, kilobytes = -1;
    FILE *file = fopen("/proc/thread-self/children", "r");
    assert_true(file && fscanf(file, "%ld", &child) == 1);
    fclose(file);
    snprintf(path, sizeof path, "/proc/%ld/smaps_rollup", child);
    assert_non_null(file = fopen(path, "r"));
    while (fgets(line, sizeof line, file))
        sscanf(line, "Private_Dirty: %ld", &kilobytes);
    fclose(file);
    return kilobytes;
}

static void reading_a_copy_leaves_its_pages_shared(void **state) {
    (void)state;
    Rig rig;
    Run run;
    char page[4096];
    rig_start(&rig, "block");
    assert_true(start(&run, &rig, 'h'));
    for (size_t at = 0; at < BLOCK_BYTES; at += sizeof page)
        assert_true(target_read(run.thread, (uint64_t)BLOCK + at, page, sizeof page) &&
                    page[9] == 7);
    assert_in_range(private_kilobytes(), 0, BLOCK_BYTES / 1024 / 4);
    assert_true(target_run(run.target, &(Stop){0}, &(Error){0})); // it hides the first page
    assert_false(target_read(run.thread, (uint64_t)BLOCK, page, 1));
    run_end(&run);
    rig_end(&rig, 1, 2);
}

static void assert_fails(const Rig *rig, char input, const char *cause) {
    Run run;
    Error error = {0};
    assert_true(start(&run, rig, input));
    assert_int_equal(finish(run.target, &error), -1);
    assert_non_null(strstr(error.message, cause));
    run_end(&run);
}

static void a_copy_is_confined_and_has_limits_of_its_own(void **state) {
    (void)state;
    Rig rig;
    char *secret = strchr(secret_setting, '/');
    assert_int_equal(close(mkstemp(secret)), 0);
    rig_start(&rig, "nothing");
    assert_true(runs_well(&rig, 'r'));
    unlink(secret);
    rig.program.conditions.memory_bytes = 100 << 20;
    assert_fails(&rig, 'm', "--memory");
    rig.program.conditions.timeout_seconds = 0.05;
    assert_fails(&rig, 'w', "--timeout");
    rig.program.conditions.timeout_seconds = 60;
    assert_true(runs_well(&rig, 'a'));
    rig_end(&rig, 1, 5);
}

// We adopt the orphans, and so see them end: the tracer, the snapshot and its copy.
static void nothing_outlives_a_killed_tracer(void **state) {
    (void)state;
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (fork() == 0) {
        Rig rig;
        Run run;
        rig_start(&rig, "nothing");
        if (start(&run, &rig, 'w') && rig.snapshots.restarts == 2)
            raise(SIGKILL);
        _exit(1);
    }
    int killed = 0;
    alarm(60);
    for (int status; wait(&status) > 0;)
        killed += WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL;
    assert_int_equal(killed, 3);
}

int main(int argc, char **argv) {
    if (argc > 1)
        _exit(be_the_program(argv));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(copies_have_their_own_memory_positions_and_sinks),
        cmocka_unit_test(any_thread_can_restart),
        cmocka_unit_test(what_a_fork_would_change_is_launched_again),
        cmocka_unit_test(other_files_and_other_kinds_of_run_are_launched),
        cmocka_unit_test(a_copy_can_become_a_snapshot),
        cmocka_unit_test(reading_a_copy_leaves_its_pages_shared),
        cmocka_unit_test(a_copy_is_confined_and_has_limits_of_its_own),
        cmocka_unit_test(nothing_outlives_a_killed_tracer),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
