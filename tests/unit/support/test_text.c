#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <stdio.h>

#include "support/text.h"

static void assert_becomes(const char *text, const char *expected) {
    char copy[64];
    snprintf(copy, sizeof copy, "%s", text);
    assert_string_equal(text_make_printable(copy), expected);
}

static void any_script_stays(void **state) {
    (void)state;
    const char *text = "a <b> \xc3\xa9 \xe6\xa8\xa1 \xf0\x9f\x99\x82";
    assert_becomes(text, text);
}

static void what_steers_a_terminal_goes(void **state) {
    (void)state;
    assert_becomes("a\033[2J\r\n\t\x7f.", "a?[2J????.");
    assert_becomes("\xc2\x9b.\xe2\x80\xa8.", "??.???.");
}

static void what_is_no_utf8_goes(void **state) {
    (void)state;
    assert_becomes("\x9b.\xff.\xc0\x9b.\xed\xa0\x80.\xf4\x90\x80\x80.\xe6\xa8",
                   "?.?.??.???.????.??");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_script_stays),
        cmocka_unit_test(what_steers_a_terminal_goes),
        cmocka_unit_test(what_is_no_utf8_goes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
