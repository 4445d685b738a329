// Random formulas from so few words that many compute the same. Whatever matches must do so.
#include <string.h>

#include "formulas.h"

typedef struct {
    // A step's "@" stands for a formula, of which the first is the one so far.
    const char *const *steps;
    uint32_t step_count;
    Shape shape;
} Grammar;

typedef struct {
    char text[700];
} Formula;

// Takes every choice from `seed`, except number `changed`.
static void write_formula(const Grammar *grammar, uint32_t *seed, int *changed, int depth,
                          Formula *formula) {
    uint32_t choice = random_below(seed, grammar->step_count), inner_seed = *seed ^ 0x5bd1e995;
    if ((*changed)-- == 0)
        choice = random_below(&(uint32_t){inner_seed}, grammar->step_count);
    const char *step = depth > 0 ? grammar->steps[choice] : "x";
    for (int count = 0; *step; step++) {
        size_t length = strlen(formula->text);
        assert_true(length + 1 < sizeof formula->text);
        if (*step != '@')
            formula->text[length] = *step;
        else
            write_formula(grammar, &inner_seed, changed, count++ ? depth / 2 : depth - 1, formula);
    }
}

static void expect_soundness(const Grammar *grammar, uint32_t count, int fewest_matches) {
    int matches = 0;
    for (uint32_t number = 0; number < count; number++) {
        Formula formulas[SIDES] = {0};
        int depth = 2 + (int)(number % 3);
        for (int side = 0; side < SIDES; side++)
            write_formula(grammar, &(uint32_t){number * 2654435761U},
                          &(int){side == SOURCE ? -1 : (int)(number / 3) % depth}, depth,
                          &formulas[side]);
        const char *source = formulas[SOURCE].text, *program = formulas[PROGRAM].text;
        bool is_same = formulas_give_the_same(source, program, grammar->shape);
        Expansion expansion = (Expansion)(number / 12 % (EXPAND_SUMS + 1));
        if (!formulas_match(source, source, grammar->shape, expansion))
            fail_msg("%s does not match itself", source);
        bool is_matched = formulas_match(source, program, grammar->shape, expansion);
        if (is_matched && !is_same)
            fail_msg("%s matches %s", source, program);
        matches += is_matched && strcmp(source, program) != 0;
    }
    assert_in_range(matches, fewest_matches, count);
}

static void elementwise_formulas(void **state) {
    (void)state;
    static const char *const STEPS[] = {"@ Relu",
                                        "@ Abs",
                                        "@ Neg",
                                        "@ Clip:0:2",
                                        "@ Clip:-1:1",
                                        "@ LeakyRelu:0.5",
                                        "@ 1 Add",
                                        "@ 2 Mul",
                                        "@ Sigmoid",
                                        "@ Tanh",
                                        "@ Abs Sqrt",
                                        "@ 2 Pow",
                                        "@ y Add",
                                        "@ y Max",
                                        "@ y Mul",
                                        "@ @ Add",
                                        "@ @ Sub",
                                        "@ @ Max",
                                        "@ @ Min",
                                        "@ @ Mul",
                                        "@ 1 Less Cast",
                                        "@ 1 LessOrEqual Cast",
                                        "@ 1 Equal Cast",
                                        "@ 0 Less @ @ Where",
                                        "x 0 Less @ Tanh Neg @ Tanh Where",
                                        "x 0 Less 1 @ Sigmoid Sub @ Sigmoid Where",
                                        "@ 0 LessOrEqual @ 0 Where",
                                        "@ @ Less @ y Where"};
    expect_soundness(&(Grammar){STEPS, COUNT_OF(STEPS), SHAPE(300)}, 3000, 100);
}

static void formulas_of_maps(void **state) {
    (void)state;
    static const char *const STEPS[] = {"@ 1 Conv:1:1:1",
                                        "@ 2 Conv:1:1:1",
                                        "@ 1 Conv:2:1:1",
                                        "@ MaxPool:3:1:1",
                                        "@ MaxPool:5:1:2",
                                        "@ AveragePool:3:1:1",
                                        "@ Relu",
                                        "@ Abs",
                                        "@ Neg",
                                        "@ 1 Add",
                                        "@ 2 Mul",
                                        "@ Transpose:2",
                                        "@ Transpose:1",
                                        "@ Softmax:1",
                                        "@ Softmax:3",
                                        "@ @ Add",
                                        "@ @ Max",
                                        "@ @ MatMul",
                                        "@ dup GlobalAveragePool Mul",
                                        "@ dup ReduceMean:12 Mul",
                                        "@ dup ReduceMax:8 Sub"};
    expect_soundness(&(Grammar){STEPS, COUNT_OF(STEPS), SHAPE(1, 4, 4, 4)}, 1500, 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(elementwise_formulas),
        cmocka_unit_test(formulas_of_maps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
