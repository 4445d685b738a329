#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "support/bits.h"
#include "support/map.h"
#include "support/recycler.h"

static void buffers_are_kept_apart_and_used_again(void **state) {
    (void)state;
    enum { HELD = 4 };
    Recycler recycler = {0};
    uint8_t *buffers[HELD] = {0};
    size_t sizes[HELD] = {0};
    for (uint64_t turn = 0; turn < 400; turn++) {
        uint64_t hash = hash_mix(turn, 0);
        size_t slot = hash % HELD;
        for (size_t i = 0; i < sizes[slot]; i += 997)
            assert_int_equal(buffers[slot][i], slot);
        recycler_give(&recycler, buffers[slot]);
        sizes[slot] = (hash >> 8) % (4U << 20) >> (hash >> 40) % 12;
        buffers[slot] = recycler_take(&recycler, sizes[slot]);
        assert_non_null(buffers[slot]);
        memset(buffers[slot], (int)slot, sizes[slot]);
        assert_true(recycler.count <= HELD);
    }
    for (size_t slot = 0; slot < HELD; slot++)
        recycler_give(&recycler, buffers[slot]);
    recycler_free(&recycler);
}

static void an_impossible_size_fails(void **state) {
    (void)state;
    Recycler recycler = {0};
    assert_null(recycler_take(&recycler, SIZE_MAX - 1));
    assert_null(recycler_take(&recycler, SIZE_MAX / 4));
    recycler_free(&recycler);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(buffers_are_kept_apart_and_used_again),
                                       cmocka_unit_test(an_impossible_size_fails)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
