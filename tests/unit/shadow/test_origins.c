// Where the factors of a layer's products are said to come from.
#include "rig.h"
#include "shadow/origins.h"

// Sums products of the words of a page that the formula has only borrowed.
static Source source_of_borrowed(Rig *rig, uint32_t *words) {
    enum { TERMS = 8 };
    Formula *formula = &rig->machine->formula;
    Origins origins = {.machine = rig->machine};
    Error error = {0};
    Tag first = formula_name_page(formula, DATA_ADDRESS, words, true);
    assert_true(origins_scan_arithmetic(&origins, 0, &error));
    Tag sum = algebra_apply(formula, EXPR_MUL, first, first + TERMS);
    for (Tag i = 1; i < TERMS; i++)
        sum = algebra_apply(formula, EXPR_ADD, sum,
                            algebra_apply(formula, EXPR_MUL, first + i, first + TERMS + i));
    assert_true(origins_scan_arithmetic(&origins, 1, &error));
    assert_true(origins.products.count > 0);
    Source source = list_last(&origins.products)->factors[0];
    origins_free(&origins);
    return source;
}

static void test_a_page_of_zeros_is_unwritten(void **state) {
    Rig *rig = *state;
    Source source = source_of_borrowed(rig, rig->machine->memory.zeros);
    assert_int_equal(source.kind, SOURCE_UNWRITTEN);
    assert_true(source.is_zero);
}

static void test_a_page_of_a_large_file_is_in_the_image(void **state) {
    static uint32_t weights[PAGE_WORDS];
    for (size_t i = 0; i < PAGE_WORDS; i++)
        weights[i] = bits_of_float(0.5F);
    Source source = source_of_borrowed(*state, weights);
    assert_int_equal(source.kind, SOURCE_IMAGE);
    assert_false(source.is_zero);
}

int main(int argc, char **argv) {
    rig_serve_if_child(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_setup_teardown(test_a_page_of_zeros_is_unwritten, rig_set_up,
                                        rig_tear_down),
        cmocka_unit_test_setup_teardown(test_a_page_of_a_large_file_is_in_the_image, rig_set_up,
                                        rig_tear_down),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
