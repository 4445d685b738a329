#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "support/list.h"

typedef LIST(double) Numbers;

static void a_walk_sees_what_is_added_meanwhile(void **state) {
    (void)state;
    AUTO_FREE Numbers numbers = {0};
    assert_true(list_push(&numbers, 0));
    double sum = 0;
    FOR_EACH (const double *, number, &numbers) {
        sum += *number;
        double next = *number + 1;
        assert_true(next > 100 || list_push(&numbers, next));
    }
    assert_true(sum == 5050);
}

static void a_walk_obeys_break_and_continue(void **state) {
    (void)state;
    Numbers numbers = {(double[]){1, 2, 4, 8, 16}, 5, 5};
    double sum = 0;
    FOR_EACH (const double *, number, &numbers) {
        if (*number == 2)
            continue;
        if (*number == 8)
            break;
        sum += *number;
    }
    assert_true(sum == 5);
}

static void an_empty_list_can_be_sorted(void **state) {
    (void)state;
    AUTO_FREE Numbers numbers = {0};
    list_sort(&numbers, order_of_doubles);
    assert_true(list_push(&numbers, 3) && list_push(&numbers, -1) && list_push(&numbers, 2));
    list_sort(&numbers, order_of_doubles);
    assert_memory_equal(numbers.items, ((double[]){-1, 2, 3}), 3 * sizeof(double));
}

static void an_empty_array_is_no_failure(void **state) {
    (void)state;
    AUTO_FREE int *none = array_new(int, 0);
    assert_non_null(none);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_walk_sees_what_is_added_meanwhile),
        cmocka_unit_test(a_walk_obeys_break_and_continue),
        cmocka_unit_test(an_empty_list_can_be_sorted),
        cmocka_unit_test(an_empty_array_is_no_failure),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
