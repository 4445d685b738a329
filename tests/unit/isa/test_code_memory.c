#include "testing.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include "isa/code_memory.h"
#include "isa/stub.h"

enum { PAGE = 4096, CODE_BYTES = 4 * PAGE };

// How many of our mappings have these letters, such as "wx", among their permissions.
static int count_mappings(const char *letters, const char *name) {
    FILE *maps = fopen("/proc/self/maps", "r");
    assert_non_null(maps);
    int count = 0;
    for (char line[1024], access[8]; fgets(line, sizeof line, maps);)
        count +=
            sscanf(line, "%*s %7s", access) == 1 && strstr(access, letters) && strstr(line, name);
    fclose(maps);
    return count;
}

// Writes `mov eax, number; ret` there, and calls it.
static int write_and_run(CodeMemory *memory, size_t offset, uint8_t number) {
    const uint8_t code[] = {0xb8, number, 0, 0, 0, 0xc3};
    assert_true(code_memory_write(memory, offset, code, sizeof code));
    const uint8_t *start = memory->code + offset;
    int (*function)(void);
    memcpy(&function, &start, sizeof function);
    return function();
}

static bool store_faults(const uint8_t *place) {
    pid_t child = fork();
    if (child == 0) {
        signal(SIGSEGV, SIG_DFL);
        setrlimit(RLIMIT_CORE, &(struct rlimit){0});
        *(volatile uint8_t *)place = 0;
        _exit(0);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    return WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV;
}

static void check_memory(CodeMemory *memory) {
    assert_int_equal(write_and_run(memory, 0, 7), 7);
    assert_int_equal(write_and_run(memory, 0, 8), 8);
    assert_int_equal(write_and_run(memory, PAGE - 3, 9), 9);
    assert_false(code_memory_write(memory, CODE_BYTES - 1, "ab", 2));
    assert_int_equal(count_mappings("wx", ""), 0);
    assert_int_equal(count_mappings("w", "memfd:code"), 0);
    assert_true(store_faults(memory->code));
    assert_false(store_faults(memory->data));
    code_memory_close(memory);
}

static void test_code_runs_and_cannot_be_stored_to(void **state) {
    (void)state;
    CodeMemory memory;
    assert_true(code_memory_open(&memory, PAGE, CODE_BYTES));
    check_memory(&memory);
}

static void test_the_same_where_files_must_stay_small(void **state) {
    (void)state;
    struct rlimit old;
    assert_int_equal(getrlimit(RLIMIT_FSIZE, &old), 0);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &(struct rlimit){PAGE, old.rlim_max}), 0);
    CodeMemory memory;
    bool is_open = code_memory_open(&memory, PAGE, CODE_BYTES);
    assert_int_equal(setrlimit(RLIMIT_FSIZE, &old), 0);
    assert_true(is_open);
    assert_int_equal(memory.file, -1);
    check_memory(&memory);
}

static void test_stubs_are_not_writable(void **state) {
    (void)state;
    Effect add;
    assert_true(effect_decode((const uint8_t[]){0x01, 0xc8}, 2, 0, &add)); // add eax, ecx
    StubArea *area = stub_area_new();
    Stub *stub = stub_build(area, &add);
    assert_non_null(stub);
    stub_frame(area)->general[RAX] = 40;
    stub_frame(area)->general[RCX] = 2;
    stub();
    assert_int_equal(stub_frame(area)->general[RAX], 42);
    assert_int_equal(count_mappings("wx", ""), 0);
    stub_area_free(area);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_code_runs_and_cannot_be_stored_to),
        cmocka_unit_test(test_the_same_where_files_must_stay_small),
        cmocka_unit_test(test_stubs_are_not_writable),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
