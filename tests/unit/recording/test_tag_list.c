#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "recording/tag_list.h"
#include "support/bits.h"

enum { AREA = 35, BLOCK = 8, BLOCKS = 3, COUNT = AREA * BLOCK * BLOCKS };

// Returns how many grids the tags took.
static size_t round_trip(const Tag *tags, size_t count) {
    TagList list = {0};
    for (size_t i = 0; i < count; i++)
        assert_true(tag_list_push(&list, tags[i]));
    assert_int_equal(list.count, count);
    TagReader reader = tag_list_read(&list);
    for (size_t i = 0; i < count; i++)
        assert_int_equal(tag_reader_next(&reader), tags[i]);
    size_t grids = list.grids.count;
    tag_list_free(&list);
    return grids;
}

static void a_blocked_layout_takes_a_grid_for_each_block(void **state) {
    (void)state;
    Tag tags[COUNT];
    for (Tag i = 0; i < COUNT; i++)
        tags[i] =
            FIRST_ELEMENT + (i / (AREA * BLOCK) * BLOCK + i % BLOCK) * AREA + i / BLOCK % AREA;
    assert_in_range(round_trip(tags, COUNT), 1, BLOCKS + 1);
}

static void any_tags_come_back(void **state) {
    (void)state;
    Tag tags[COUNT];
    // Few different values make rows and grids that end at every possible place.
    for (uint64_t spread = 1; spread < 6; spread++) {
        for (uint64_t i = 0; i < COUNT; i++)
            tags[i] = FIRST_ELEMENT + (Tag)((hash_mix(i, spread) >> 32) % spread);
        for (size_t count = 0; count <= COUNT; count += 7)
            round_trip(tags, count);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_blocked_layout_takes_a_grid_for_each_block),
        cmocka_unit_test(any_tags_come_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
