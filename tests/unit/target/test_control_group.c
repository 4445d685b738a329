// The control groups here are plain folders, which a made-up mountinfo names.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "target/control_group.h"

static const char V1[] = "9 8 0:1 / cpu rw - cgroup cgroup rw,cpu\n"
                         "7 8 0:2 / v1 rw shared:4 - cgroup cgroup rw,memory\n";
static const char V2[] = "6 8 0:3 / v2 rw,nosuid - cgroup2 cgroup2 rw\n";

static void put(const char *path, const char *text) {
    char folder[128];
    for (const char *slash = path; (slash = strchr(slash, '/')); slash++) {
        snprintf(folder, sizeof folder, "%.*s", (int)(slash - path), path);
        mkdir(folder, 0700);
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static uint64_t limit_of(const char *groups, const char *mounts) {
    put("groups", groups);
    put("mounts", mounts);
    return control_group_memory_limit("groups", "mounts");
}

static void the_lowest_on_the_way_up_counts(void **state) {
    (void)state;
    put("v2/user/memory.max", "5000\n");
    put("v2/user/job/memory.max", "7000\n");
    put("v2/user/job/step/memory.max", "max\n");
    put("v2/user/small/memory.max", "30\n");
    put("v2/other/memory.max", "max\n");
    assert_int_equal(limit_of("0::/user/job/step\n", V2), 5000);
    assert_int_equal(limit_of("0::/user/small\n", V2), 30);
    assert_int_equal(limit_of("0::/other\n", V2), UINT64_MAX);
}

static void version_1_has_a_tree_for_memory(void **state) {
    (void)state;
    put("v1/memory.limit_in_bytes", "9223372036854771712\n");
    put("v1/a/b/memory.limit_in_bytes", "4000\n");
    put("v1/c/memory.limit_in_bytes", "10\n");
    put("cpu/a/b/memory.limit_in_bytes", "20\n");
    assert_int_equal(limit_of("5:cpu:/c\n4:hugetlb,memory:/a/b\n0::/\n", V1), 4000);
}

static void a_container_sees_its_group_at_the_top(void **state) {
    (void)state;
    put("v2/memory.max", "600\n");
    assert_int_equal(limit_of("0::/\n", V2), 600);
    const char *mounts = "7 8 0:2 /pod/a\\040b v1 ro - cgroup cgroup rw,memory\n";
    put("v1/memory.limit_in_bytes", "800\n");
    assert_int_equal(limit_of("4:memory:/pod/a b\n", mounts), 800);
    assert_int_equal(limit_of("4:memory:/pod/a bc\n", mounts), UINT64_MAX);
    put("v1/memory.stat", "cache 1\nhierarchical_memory_limit 700\n");
    assert_int_equal(limit_of("4:memory:/pod/a b\n", mounts), 700);
}

static void no_groups_mean_no_limit(void **state) {
    (void)state;
    assert_int_equal(control_group_memory_limit("absent", "absent"), UINT64_MAX);
    assert_int_equal(limit_of("nonsense\n", V2), UINT64_MAX);
}

static int enter_folder(void **state) {
    char *folder = *state = strdup("/tmp/control-group-XXXXXX");
    return !folder || !mkdtemp(folder) || chdir(folder) != 0;
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *place) {
    (void)status, (void)kind, (void)place;
    return remove(path);
}

static int remove_folder(void **state) {
    int failed = chdir("/") != 0 || nftw(*state, remove_one, 8, FTW_DEPTH | FTW_PHYS) != 0;
    free(*state);
    return failed;
}

#define IN_FOLDER(test) cmocka_unit_test_setup_teardown(test, enter_folder, remove_folder)

int main(void) {
    const struct CMUnitTest tests[] = {
        IN_FOLDER(the_lowest_on_the_way_up_counts), IN_FOLDER(version_1_has_a_tree_for_memory),
        IN_FOLDER(a_container_sees_its_group_at_the_top), IN_FOLDER(no_groups_mean_no_limit)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
