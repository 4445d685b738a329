// What the table says of each unary operator, against the numbers that the operator gives.
#include <math.h>

#include "fixture.h"

static const Attributes PARAMETERS = {.alpha = -0.3F, .beta = 1.1F, .to = TYPE_INT32};
enum { ROUNDS = 2000 };

static double any_number(uint32_t *seed) {
    return (2 * random_fraction(seed) - 1) * pow(10, 5 * random_fraction(seed) - 2);
}

static double value_of(Op op, double x) {
    return op_evaluate(op, &PARAMETERS, x, 0);
}

static void expect_of_unary_operators(bool (*holds)(Op op, uint32_t *seed)) {
    uint32_t seed = 1;
    for (Op op = 0; op < OP_COUNT; op++)
        for (int round = 0; op_info(op)->family == FAMILY_UNARY && round < ROUNDS; round++)
            if (!holds(op, &seed))
                fail_msg("the row of %s is wrong", op_info(op)->name);
}

static bool stays_within_bounds(Op op, uint32_t *seed) {
    double a = any_number(seed), b = any_number(seed);
    Bounds operands = {fmin(a, b), fmax(a, b)}, bounds = op_bounds(op, &PARAMETERS, operands);
    double value = value_of(op, a + (b - a) * random_fraction(seed)), room = 1e-14 * fabs(value);
    return !isfinite(value) || (value + room >= bounds.low && value - room <= bounds.high);
}

static bool is_defined_in_domain(Op op, uint32_t *seed) {
    Bounds domain = op_info(op)->domain;
    double x = any_number(seed);
    bool is_outside = domain.low < domain.high && (x < domain.low || x > domain.high);
    return (isnan(value_of(op, x)) != 0) == is_outside;
}

static bool has_its_symmetry(Op op, uint32_t *seed) {
    double x = any_number(seed), value = value_of(op, x), mirrored = value_of(op, -x);
    return isnan(value) || ((!op_has(op, OP_IS_ODD) || mirrored == -value) &&
                            (!op_has(op, OP_IS_EVEN) || mirrored == value));
}

static bool is_as_exact_as_said(Op op, uint32_t *seed) {
    double value = value_of(op, (float)any_number(seed));
    return !op_has(op, OP_IS_EXACT) || (float)value == value;
}

static void results_stay_within_their_bounds(void **state) {
    (void)state;
    expect_of_unary_operators(stays_within_bounds);
}

static void only_operands_outside_the_domain_give_nan(void **state) {
    (void)state;
    expect_of_unary_operators(is_defined_in_domain);
}

static void traits_hold(void **state) {
    (void)state;
    expect_of_unary_operators(has_its_symmetry);
    expect_of_unary_operators(is_as_exact_as_said);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(results_stay_within_their_bounds),
        cmocka_unit_test(only_operands_outside_the_domain_give_nan),
        cmocka_unit_test(traits_hold),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
