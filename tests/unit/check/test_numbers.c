// The loops that move, compare and replace a call's numbers.
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "check/compare.h"
#include "check/random.h"
#include "recording/patches.h"

enum { TENSORS = 3, SIZE = 2 * TAG_BLOCK, CELLS = 3000 };

static int pick(Random *random, int low, int high) {
    return low + (int)(random_uniform(random) * (float)(high - low + 1));
}

// Grids that run forwards and backwards, repeat elements, and cross from one tensor into the next.
static void make_cells(Random *random, TagList *list, Tag *tags) {
    while (list->count < CELLS) {
        int width = pick(random, 1, 40), height = pick(random, 1, 40);
        int step = pick(random, -3, 3), row_step = pick(random, -3, 3);
        int first = pick(random, 0, TENSORS * SIZE - 1);
        *(pick(random, 0, 1) ? &step : &row_step) *= 20;
        for (int i = 0; i < width * height && list->count < CELLS; i++) {
            int element = first + i / width * row_step + i % width * step;
            if (element < 0 || element >= TENSORS * SIZE)
                break;
            tags[list->count] = FIRST_ELEMENT + (Tag)element;
            assert_true(tag_list_push(list, tags[list->count]));
        }
    }
}

static void assert_patch_holds(const Patch *patch, const Tag *tags) {
    float elements[SIZE], cells[CELLS], scattered[SIZE] = {0};
    bool is_marked[SIZE] = {0};
    for (int i = 0; i < SIZE; i++)
        elements[i] = (float)(1 + patch->tensor * SIZE + i);
    patch_gather(patch, sizeof(float), elements, cells);
    patch_scatter(patch, sizeof(float), cells, scattered);
    patch_mark(patch, is_marked);
    uint16_t short_elements[SIZE], short_cells[CELLS], short_scattered[SIZE] = {0};
    elements_cast(TYPE_UINT16, short_elements, TYPE_FLOAT32, elements, SIZE);
    patch_gather(patch, sizeof(uint16_t), short_elements, short_cells);
    patch_scatter(patch, sizeof(uint16_t), short_cells, short_scattered);
    bool is_held[SIZE] = {0};
    for (size_t i = 0; i < patch_size(patch); i++) {
        assert_int_equal((Tag)cells[i], 1 + tags[i] - FIRST_ELEMENT);
        is_held[tags[i] % SIZE] = true;
    }
    assert_memory_equal(is_marked, is_held, sizeof is_held);
    for (int i = 0; i < SIZE; i++)
        assert_true(scattered[i] == (is_held[i] ? elements[i] : 0) &&
                    short_scattered[i] == scattered[i]);
}

static void patches_cover_the_cells_in_order(void **state) {
    (void)state;
    Graph graph = {0};
    Tensors tensors = {0};
    for (int i = 0; i < TENSORS; i++)
        assert_int_equal(tensors_add(&tensors, &graph, graph_add_input(&graph, SHAPE(SIZE)), true),
                         FIRST_ELEMENT + i * SIZE);
    Random random = random_stream(0);
    for (int trial = 0; trial < 30; trial++) {
        TagList list = {0};
        Tag tags[CELLS];
        make_cells(&random, &list, tags);
        TagReader reader = tag_list_read(&list);
        for (size_t done = 0; done < CELLS;) {
            size_t most = (size_t)pick(&random, 1, CELLS - (int)done);
            Patch patch = patch_next(&reader, &tensors, most);
            assert_in_range(patch_size(&patch), 1, most);
            assert_patch_holds(&patch, tags + done);
            done += patch_size(&patch);
        }
        tag_list_free(&list);
    }
    tensors_free(&tensors);
    graph_free(&graph);
}

static void each_seen_element_is_compared(void **state) {
    (void)state;
    enum { COUNT = 75 };
    float theirs[COUNT], ours[COUNT];
    bool is_seen[COUNT];
    const float wrong[] = {2.001F, INFINITY, NAN};
    for (size_t trial = 0; trial < COUNT * COUNT_OF(wrong) * 2; trial++) {
        size_t at = trial / 2 % COUNT, kind = trial / 2 / COUNT;
        bool is_strict = trial % 2;
        for (size_t i = 0; i < COUNT; i++) {
            theirs[i] = 2;
            ours[i] = i == at ? wrong[kind] : 2;
            is_seen[i] = i != 0 && i != 50 && i != 51;
        }
        Comparison result = {0};
        comparison_add(&result, &(Observed){0, TYPE_FLOAT32, COUNT, theirs, is_seen}, TYPE_FLOAT32,
                       ours, is_strict);
        assert_true(result.was_made && result.largest == 2 && result.tolerance == 2e-4);
        assert_int_equal(comparison_failed(&result), is_seen[at] && (kind == 0 || is_strict));
    }
}

static void fresh_numbers_have_their_range_and_no_pattern(void **state) {
    (void)state;
    enum { COUNT = 100003 };
    static float numbers[COUNT] = {-3, 5, NAN, INFINITY, -1e13F};
    Random random = random_stream(1);
    for (int scale = 0; scale <= 10; scale += 10) {
        randomise(TYPE_FLOAT32, numbers, COUNT, &random, (float)scale);
        double mean = scale ? 0 : 1, variance = scale ? scale * scale : 64.0 / 12;
        for (int lag = 0; lag <= 2048; lag = lag ? 2 * lag : 1) {
            double sum = 0;
            for (int i = lag; i < COUNT; i++)
                sum += (numbers[i] - mean) * (numbers[i - lag] - mean);
            assert_true(fabs(sum / COUNT / variance - (lag == 0)) < 0.02);
        }
        for (int i = 0; scale == 0 && i < COUNT; i++)
            assert_true(numbers[i] >= -3 && numbers[i] <= 5);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(patches_cover_the_cells_in_order),
        cmocka_unit_test(each_seen_element_is_compared),
        cmocka_unit_test(fresh_numbers_have_their_range_and_no_pattern)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
