// Spellings that must match, and near misses that must not.
#include "formulas.h"

#define MAP SHAPE(1, 3, 6, 7)

typedef struct {
    const char *source, *program;
} Spellings;

static bool matches_somehow(Spellings pair) {
    for (Expansion expansion = 0; expansion <= EXPAND_SUMS; expansion++)
        if (formulas_match(pair.source, pair.program, MAP, expansion))
            return true;
    return false;
}

static void expect_matches(const Spellings *pairs, size_t count, bool is_symmetric) {
    for (const Spellings *pair = pairs; pair < pairs + count; pair++)
        if (!formulas_give_the_same(pair->source, pair->program, MAP) || !matches_somehow(*pair) ||
            (is_symmetric && !matches_somehow((Spellings){pair->program, pair->source})))
            fail_msg("%s is not %s", pair->source, pair->program);
}

static void activations_match_however_they_are_spelt(void **state) {
    (void)state;
    static const Spellings PAIRS[] = {
        {"x Relu", "0 x Max"},
        {"x Relu", "x 0 LessOrEqual 0 x Where"},
        {"x Relu", "x 0 x Less Cast Mul"},
        {"x Relu Relu", "x Abs x Add 0.5 Mul"},
        {"x LeakyRelu:0.1", "x x 0.1 Mul Max"},
        {"x LeakyRelu:0.1", "x Relu x 0 Min 0.1 Mul Add"},
        {"x Relu Clip:-1:6", "x 6 Min 0 Max"},
        {"x HardSwish", "x 3 Add Clip:0:6 x Mul 6 Div"},
        {"x Sigmoid", "1 x Neg Exp 1 Add Div"},
        {"x Sigmoid", "1 x Neg Sigmoid Sub"},
        {"x Sigmoid", "x 0.5 Mul Tanh 1 Add 0.5 Mul"},
        {"x Softmax:3 Relu", "x Softmax:3"},
        {"x Sigmoid Abs", "x Sigmoid"},
        {"x Tanh", "x Neg Tanh Neg"},
        {"x Relu Neg Sigmoid", "0 x Relu Less 1 x Relu Sigmoid Sub x Relu Sigmoid Where"},
        {"x Erf", "x 0 Less x Abs Erf Neg x Abs Erf Where"},
        {"x Elu:1.5", "x 0 Less x Exp 1 Sub 1.5 Mul x Where"},
        {"x Abs 0.75 Pow", "x Abs Sqrt dup Sqrt Mul"},
        {"x Abs 0.75 Pow", "x Abs Log 0.75 Mul Exp"},
        {"x 3 Pow 0.044715 Mul x Add Tanh", "x x Mul 0.044715 Mul 1 Add x Mul Tanh"},
        {"x Tanh 3 Mul Softplus", "x Tanh 3 Mul Exp 1 Add Log"},
        {"x Softmax:3 Softplus", "x Softmax:3 Exp 1 Add Log"},
        {"1 x Sigmoid Sub y Tanh Mul x Sigmoid y Mul Add", "y y Tanh Sub x Sigmoid Mul y Tanh Add"},
        {"x Softplus", "x Relu x Abs Neg Exp 1 Add Log Add"},
        {"x 1 Add Abs Softplus", "x 1 Add Abs dup Neg Exp 1 Add Log Add"},
        {"x Softplus", "20 x Less x x Softplus Where"},
        {"x Softplus", "20 x Less x x Exp 1 Add Log Where"},
        {"x 2 Mul Softplus", "x 10 LessOrEqual x 2 Mul Exp 1 Add Log x 2 Mul Where"},
        {"x Softplus Tanh", "x Exp 1 Add Log Tanh"},
        {"x Softplus 2 Sub Sigmoid", "x Exp 1 Add Log 2 Sub Sigmoid"},
        {"x Softplus Clip:0:6", "x Exp 1 Add Log 0 Max 6 Min"},
        {"x Tanh", "x 0 Less 2 x Abs -2 Mul Exp 1 Add Div 1 Sub Abs Neg 2 x Abs -2 Mul Exp 1 Add "
                   "Div 1 Sub Abs Where"},
        {"x Abs Tanh", "1 x Abs -2 Mul Exp Sub 1 x Abs -2 Mul Exp Add Div"},
        {"x Tanh", "x 0 Less x 2 Mul Exp 1 Sub x 2 Mul Exp 1 Add Div 1 x -2 Mul Exp Sub 1 x -2 Mul "
                   "Exp Add Div Where"},
        {"id Gather:1 Softplus", "id Gather:1 Exp 1 Add Log"},
        {"x 3 Pow", "x x Mul x Mul"},
        {"y x Abs Sqrt Div", "x Abs -0.5 Pow y Mul"},
        {"x y Max", "x y Less y x Where"},
        {"x y Min Relu", "x Relu y Relu Min"},
        {"x y Max 0 Max", "x Relu y Max"},
        {"id #4 LessOrEqual x y Where", "#4 id Less y x Where"},
    };
    expect_matches(PAIRS, COUNT_OF(PAIRS), true);
}

static void constants_may_be_folded_and_moved(void **state) {
    (void)state;
    static const Spellings PAIRS[] = {
        {"x 1 Conv:1:1:1 0.3 Mul 2 Add Relu", "x 0.3 Conv:1:1:1 2 Add Relu"},
        {"x 0.3 Mul Relu 1 Conv:1:2:1", "x Relu 0.3 Conv:1:2:1"},
        {"x 1 Conv:1:1:0 Relu MaxPool:3:2:1", "x 1 Conv:1:1:0 MaxPool:3:2:1 Relu"},
        {"x 3 Div y Add 1 Add", "y 1 Add x 0.33333334 Mul Add"},
        {"x ReduceMean:12", "x ReduceSum:4 ReduceSum:8 42 Div"},
        {"x y Add 1 Conv:1:1:1", "x 1 Conv:1:1:1 y 1 Conv:1:1:1 Add"},
        {"x Softmax:3", "x x ReduceMax:8 Sub Exp dup ReduceSum:8 Div"},
        {"x Softmax:1", "x x ReduceMax:2 Sub Softmax:1"},
        {"x 1 Add dup ReduceMean:8 Sub 2 Pow ReduceMean:8",
         "x 1 Add 2 Pow ReduceMean:8 x 1 Add ReduceMean:8 2 Pow Sub"},
        {"x Relu Transpose:1", "x Transpose:1 Relu"},
        {"x y Concat:1 Sigmoid", "x Sigmoid y Sigmoid Concat:1"},
        {"x 0.125 Mul y Transpose:2 MatMul", "x y Transpose:2 MatMul 8 Div"},
    };
    expect_matches(PAIRS, COUNT_OF(PAIRS), true);
}

static void what_the_source_leaves_open_may_be_settled(void **state) {
    (void)state;
    static const Spellings PAIRS[] = {
        {"id Gather:1", "id #0 Max #9 Min Gather:1"},
        {"y dup Sub x Add", "x"},
        {"id Gather:1", "id #10 Mod Gather:1"},
        {"id Gather:1", "id #0 Less id #10 Add id Where Gather:1"},
    };
    expect_matches(PAIRS, COUNT_OF(PAIRS), false);
}

static void near_misses_do_not_match(void **state) {
    (void)state;
    static const Spellings PAIRS[] = {
        {"x LeakyRelu:0.01", "x LeakyRelu:0.0100001"},
        {"x Relu", "x Clip:0:1e30"},
        {"x 1 Less Cast", "x 1 LessOrEqual Cast"},
        {"x", "x 0.123 Equal 100 x Where"},
        {"x", "1e-7 x 0.3 Add Abs Sub Relu x Add"},
        {"x", "x 0.123 Sub 1e6 Mul dup Mul Neg Exp x Add"},
        {"x", "x y Exp 1e-30 Mul Add"},
        {"x", "x 1e9 Add 1e9 Sub"},
        {"x", "x 1e30 Mul 1e-30 Mul"},
        {"x", "x y Exp 0 Mul Add"},
        {"x", "x y Exp Add y Exp Sub"},
        {"x", "x y Mul y Div"},
        {"x", "x Sqrt dup Mul"},
        {"x", "x IsNaN 0 x Where"},
        {"x Softplus", "x Exp 1 Add Log"},
        {"x Erf", "x 1 Less x Abs Erf Neg x Abs Erf Where"},
        {"x Sigmoid", "x 0 Less x Abs Sigmoid Neg x Abs Sigmoid Where"},
        {"x Tanh 90 Mul Softplus", "x Tanh 90 Mul Exp 1 Add Log"},
        {"x dup ReduceMean:8 Sub 2 Pow ReduceMean:8",
         "x 2 Pow ReduceMean:8 x Abs ReduceMean:8 2 Pow Sub"},
        {"x Floor", "x 0.999999 Mul Floor"},
        {"x Sin", "x 1.000001 Mul Sin"},
        {"x 255 Equal Cast", "x 1.000001 Mul 255 Equal Cast"},
        {"x Softplus 0.01 Mul Tanh", "x Exp 1 Add Log 0.01 Mul Tanh"},
        {"x Softplus Neg Sigmoid", "x Exp 1 Add Log Neg Sigmoid"},
        {"x Softplus Clip:0:100", "x Exp 1 Add Log Clip:0:100"},
        {"x Softplus Clip:0:6", "x Exp 1 Add Log dup 6 Sub Relu Sub"},
        {"x Sigmoid", "x Tanh 1 Add 0.5 Mul"},
        {"x Softplus", "5 x Less x x Softplus Where"},
        {"x Softplus", "5 x Less x x Exp 1 Add Log Where"},
        {"x Softplus", "100 x Less x x Exp 1 Add Log Where"},
        {"x Softplus", "x Clip:0:1000 x Abs Neg Exp 1 Add Log Add"},
        {"x", "y Exp dup Sub x Add"},
        {"x Tanh", "1 x -2 Mul Exp Sub 1 x -2 Mul Exp Add Div"},
        {"x Tanh", "0 x Less x 2 Mul Exp 1 Sub x 2 Mul Exp 1 Add Div x Tanh Where"},
        {"id Gather:1 200 Mul Softplus", "id Gather:1 200 Mul Exp 1 Add Log"},
        {"x Softmax:3", "x Exp dup ReduceSum:8 Div"},
        {"x Softmax:3", "x y ReduceMax:8 Sub Softmax:3"},
        {"0 x Less x Log 0 Where", "0 x Less Cast x Log Mul"},
        {"x 1 Conv:1:1:1", "x 1.00001 Conv:1:1:1"},
        {"x 1 Add 1 Conv:1:1:1", "x 1 Conv:1:1:1 x 0 Mul 1 Add 1 Conv:1:1:0 GlobalAveragePool Add"},
        {"x Abs MaxPool:2:2:0", "x MaxPool:2:2:0 Abs"},
        {"x Neg MaxPool:2:2:0", "x MaxPool:2:2:0 Neg"},
        {"x Slice:3:0", "x Slice:3:1"},
        {"id Gather:1", "id #8 Min Gather:1"},
        {"id Gather:1", "id #3 Equal #4 id Where Gather:1"},
        {"1 id Cast Sub -3e38 Mul x Add", "1 id Cast Sub -3e38 Mul x Add 0.01 Add"},
        {"1 id Cast Sub -3e38 Mul x Add", "1 id Cast Sub -3e38 Mul 0.01 Add x Add"},
        {"y 0 Less 0 -1e9 Where x Add", "y 0 Less 0.01 -1e9 Where x Add"},
        {"y 0 Less -1e9 0 Where x Add", "y 0 Less -1e9 0.01 Where x Add"},
        {"x", "id #5000 Less x y Where"},
    };
    for (size_t i = 0; i < COUNT_OF(PAIRS); i++)
        if (matches_somehow(PAIRS[i]))
            fail_msg("%s matches %s", PAIRS[i].source, PAIRS[i].program);
}

static void a_convolutional_network_matches_by_planes(void **state) {
    (void)state;
    assert_true(formulas_match(
        "x 1 Conv:1:1:1 -2 Mul 1 Add Relu MaxPool:3:2:1 dup GlobalAveragePool Sigmoid Mul",
        "x -2 Conv:1:1:1 MaxPool:3:2:1 1 Add Relu dup ReduceMean:12 Sigmoid Mul",
        SHAPE(1, 3, 300, 300), EXPAND_NOTHING));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(activations_match_however_they_are_spelt),
        cmocka_unit_test(constants_may_be_folded_and_moved),
        cmocka_unit_test(what_the_source_leaves_open_may_be_settled),
        cmocka_unit_test(near_misses_do_not_match),
        cmocka_unit_test(a_convolutional_network_matches_by_planes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
