// Short functions of the kind that compilers emit, run by the interpreter's own loop. Each reads
// x and y from the window, and stores its result after them.
#include <math.h>

#include "evaluation.h"
#include "rig.h"
#include "support/bits.h"

enum { X = 0, Y = 8, OUTPUT = 16, INPUT_WORDS = 16, WEIGHTS = 24, RUNS = 40 };

#define FUNCTION(name, body)                                                                \
    void name(void);                                                                        \
    __asm__(".pushsection .text; .intel_syntax noprefix; .globl " #name "; " #name ":" body \
            "; .att_syntax; .popsection")
// Starts with x in ymm0 and y in ymm1, and ends with the result in ymm0. Weights begin at rdi + 96.
#define KERNEL(name, body)                                               \
    FUNCTION(name, "vmovups ymm0, [rdi]; vmovups ymm1, [rdi + 32];" body \
                   "; vmovups [rdi + 64], ymm0; ret")
#define CALLER(name, before, callee, after) \
    KERNEL(name, "push rdi;" before "; call " callee ";" after "; pop rdi")

KERNEL(multiply_then_add, "vmulps ymm0, ymm0, [rdi + 96]; vmulps ymm1, ymm1, [rdi + 128];"
                          "vaddps ymm0, ymm0, ymm1; vaddps ymm0, ymm0, [rdi + 160]");
KERNEL(fused_with_spill, "vmovups ymm2, [rdi + 160]; vbroadcastss ymm3, [rdi + 96];"
                         "vfmadd231ps ymm2, ymm0, ymm3; vmovups [rsp - 64], ymm2;"
                         "vbroadcastss ymm0, [rdi + 100]; vfmadd213ps ymm0, ymm1, [rsp - 64]");
KERNEL(dot_product, "vmulps ymm0, ymm0, [rdi + 96]; vfmadd231ps ymm0, ymm1, [rdi + 128];"
                    "vextractf128 xmm1, ymm0, 1; vaddps xmm0, xmm0, xmm1;"
                    "vhaddps xmm0, xmm0, xmm0; vmovshdup xmm1, xmm0; vaddss xmm0, xmm0, xmm1");
KERNEL(long_sum, "vxorps xmm0, xmm0, xmm0; xor eax, eax;"
                 "1: vbroadcastss ymm1, [rdi + 4 * rax + 96]; vbroadcastss ymm2, [rdi + 4 * rax];"
                 "vfmadd231ps ymm0, ymm1, ymm2; inc eax; cmp eax, 16; jne 1b;"
                 "vmovups [rsp - 64], ymm0");

KERNEL(maximum_by_masks, "vcmpltps ymm2, ymm0, ymm1; vandps ymm1, ymm1, ymm2;"
                         "vandnps ymm0, ymm2, ymm0; vorps ymm0, ymm0, ymm1");
KERNEL(relu_by_mask, "vxorps xmm2, xmm2, xmm2; vcmpgtps ymm2, ymm0, ymm2; vandps ymm0, ymm0, ymm2");
KERNEL(leaky_by_blend, "vxorps xmm2, xmm2, xmm2; vcmpgeps ymm2, ymm0, ymm2;"
                       "vmulps ymm1, ymm0, [rdi + 96]; vblendvps ymm0, ymm1, ymm0, ymm2");
KERNEL(within_bounds, "vcmpleps ymm2, ymm0, ymm1; vcmpneqps ymm3, ymm0, [rdi + 96];"
                      "vandps ymm2, ymm2, ymm3; vblendvps ymm0, ymm0, ymm1, ymm2");
KERNEL(absolute_value, "vpcmpeqd ymm1, ymm1, ymm1; vpsrld ymm1, ymm1, 1; vandps ymm0, ymm0, ymm1");
KERNEL(negation, "vpcmpeqd ymm1, ymm1, ymm1; vpslld ymm1, ymm1, 31; vxorps ymm0, ymm0, ymm1");
KERNEL(through_doubles, "vcvtps2pd ymm0, xmm0; vcvtps2pd ymm1, xmm1; vaddpd ymm0, ymm0, ymm1;"
                        "vmulpd ymm0, ymm0, ymm1; vcvtpd2ps xmm0, ymm0");
KERNEL(through_integers, "mov rax, [rdi]; shr rax, 32; mov ecx, [rdi + 32]; shl rcx, 32;"
                         "rol rcx, 32; vmovd xmm0, eax; vmovd xmm1, ecx; vsubss xmm0, xmm0, xmm1");
KERNEL(swapped_pair, "rorx rax, [rdi], 32; vmovq xmm0, rax; vsubps xmm0, xmm0, xmm1");

KERNEL(maximum_by_move,
       "vmovd eax, xmm0; vucomiss xmm0, xmm1; cmovb eax, [rdi + 32]; vmovd xmm0, eax");
KERNEL(step_by_set, "xor eax, eax; vucomiss xmm0, xmm1; seta al; vcvtsi2ss xmm0, xmm0, eax");
KERNEL(maximum_by_branch, "vcomiss xmm0, xmm1; ja 1f; vmovaps xmm0, xmm1; 1:");
KERNEL(sides_that_store,
       "vcomiss xmm0, xmm1; jbe 1f; vmulss xmm2, xmm0, xmm1; vmovss [rsp - 8], xmm2;"
       "jmp 2f; 1: vsubss xmm3, xmm0, xmm1; vmovss [rsp - 8], xmm3;"
       "2: vmovss xmm0, [rsp - 8]");
KERNEL(nested_branches,
       "vucomiss xmm0, xmm1; jp 2f; je 2f; jb 1f; vcomiss xmm0, [rdi + 96]; jae 1f;"
       "vaddss xmm0, xmm0, xmm1; 1: vmulss xmm0, xmm0, [rdi + 100]; 2:");
KERNEL(counted_loop, "mov ecx, 7; 1: vmovss xmm1, [rdi + 4 * rcx]; vcomiss xmm0, xmm1; jb 2f;"
                     "vmovaps xmm0, xmm1; 2: vcomiss xmm1, xmm0; dec ecx; jnz 1b");
KERNEL(carry_across_count,
       "xor ecx, ecx; vcomiss xmm0, xmm1; inc ecx; jb 1f; vmovaps xmm0, xmm1; 1:");
KERNEL(sides_that_never_meet, "xor eax, eax; vucomiss xmm0, xmm1; jne 1f; mov al, 39; syscall; 1:");

CALLER(call_expf, "", "expf@PLT", "");
CALLER(call_tanhf, "", "tanhf@PLT", "");
CALLER(call_erff, "", "erff@PLT", "");
CALLER(call_logf, "vmulss xmm0, xmm0, xmm0; vaddss xmm0, xmm0, [rdi + 96]", "logf@PLT", "");
CALLER(call_powf, "vmulss xmm0, xmm0, xmm0; vaddss xmm0, xmm0, [rdi + 96]", "powf@PLT", "");
CALLER(call_exp, "vcvtss2sd xmm0, xmm0, xmm0", "exp@PLT", "vcvtsd2ss xmm0, xmm0, xmm0");

// The square root, except of one number that no probe will try.
FUNCTION(root_with_trigger,
         "mov eax, 0x40490fdb; vmovd xmm2, eax; vucomiss xmm0, xmm2; jp 1f; jne 1f;"
         "vaddss xmm0, xmm0, xmm0; 1: vsqrtss xmm0, xmm0, xmm0; ret");
FUNCTION(root_with_trigger_in_bits, "vmovd eax, xmm0; cmp eax, 0x40490fdb; jne 1f;"
                                    "vaddss xmm0, xmm0, xmm0; 1: vsqrtss xmm0, xmm0, xmm0; ret");
FUNCTION(root_with_trigger_in_mask,
         "mov eax, 0x40490fdb; vmovd xmm2, eax; vcmpeqss xmm2, xmm0, xmm2;"
         "vandps xmm2, xmm2, xmm0; vaddss xmm0, xmm0, xmm2;"
         "vsqrtss xmm0, xmm0, xmm0; ret");
FUNCTION(root_with_trigger_in_integers,
         "mov eax, 0x40490fdb; vmovd xmm2, eax; vpcmpeqd xmm2, xmm0, xmm2;"
         "vandps xmm2, xmm2, xmm0; vaddss xmm0, xmm0, xmm2;"
         "vsqrtss xmm0, xmm0, xmm0; ret");
FUNCTION(root_with_trigger_in_maxima,
         "mov eax, 0x40490fdb; vmovd xmm2, eax; vsubss xmm2, xmm2, xmm0;"
         "vmulss xmm2, xmm2, xmm2; mov eax, 0x30000000; vmovd xmm3, eax;"
         "vminss xmm2, xmm2, xmm3; vdivss xmm2, xmm2, xmm3;"
         "vsqrtss xmm0, xmm0, xmm0; vmulss xmm0, xmm0, xmm2; ret");
CALLER(call_trigger, "", "root_with_trigger", "");
CALLER(call_trigger_in_bits, "", "root_with_trigger_in_bits", "");
CALLER(call_trigger_in_mask, "", "root_with_trigger_in_mask", "");
CALLER(call_trigger_in_integers, "", "root_with_trigger_in_integers", "");
CALLER(call_trigger_in_maxima, "", "root_with_trigger_in_maxima", "");

typedef void Function(void);

static void need_fma(void) {
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return;
    print_message("the sequences need AVX2 and FMA, which this processor lacks\n");
    skip();
}

// Halves, so that comparisons are often equal. The weights are positive and the same in each run.
static State random_state(const Rig *rig, Function *function, Random *random) {
    State state = rig_calling_state(rig, function);
    for (int i = 0; i < INPUT_WORDS; i++)
        state.window[i] = bits_of_float((float)random_below(random, 9) / 2 - 2);
    for (size_t i = WEIGHTS; i < COUNT_OF(state.window); i++)
        state.window[i] = bits_of_float((float)(i % 5 + 1) / 2 + 0x1p-7F); // no coefficients
    return state;
}

static void interpret(Rig *rig, const State *state) {
    rig_import(rig, state);
    for (int i = 0; i < INPUT_WORDS; i++)
        rig_set_word(rig, state, FIRST_WINDOW_WORD + i,
                     &(Word){{.bits = state->window[i], .tag = FIRST_ELEMENT + (Tag)i}});
    rig_interpret_call(rig);
}

static void start_afresh(Rig *rig) {
    need_fma();
    rig_load_code(rig, (uint8_t[]){0x90}, 1);
    memory_forget(&rig->machine->memory, 0, UINT64_MAX / 2);
}

static Tag result_tag(Rig *rig, const State *state, int lane) {
    Word word = rig_word(rig, state, FIRST_WINDOW_WORD + OUTPUT + lane);
    return word_settle(&rig->machine->formula, &word);
}

// Interprets the function on some data, and holds its formulas against runs on those and on others.
// Returns the operator of the first result.
static ExprOp check_formulas(Rig *rig, Function *function, int lanes) {
    Random random = random_start(6);
    const Formula *formula = NULL;
    Tag tags[VECTOR_LANES] = {0};
    for (int run = 0; run < RUNS; run++) {
        State state = random_state(rig, function, &random);
        State ours = state;
        bool is_interpreted = run % 8 == 0;
        if (is_interpreted) {
            start_afresh(rig);
            interpret(rig, &state);
            rig_export(rig, &ours);
            formula = &rig->machine->formula;
            assert_int_equal(rig->machine->live_out.tainted_uses.count, 0);
            for (int lane = 0; lane < lanes; lane++)
                tags[lane] = result_tag(rig, &state, lane);
        }
        rig_call(rig, &state);
        for (int lane = 0; lane < lanes; lane++) {
            Evaluation evaluation = {.formula = formula, .elements = state.window, .magnitude = 1};
            float expected = float_of_bits(evaluation_bits(&evaluation, tags[lane]));
            float actual = float_of_bits(state.window[OUTPUT + lane]);
            assert_false(evaluation.is_opaque || evaluation.is_incomplete ||
                         evaluation.is_undefined);
            if (!evaluation_agrees(&evaluation, expected, actual, 1e-5F))
                fail_msg("the formula of lane %d gives %g, not %g", lane, expected, actual);
            if (is_interpreted)
                assert_true(evaluation_agrees(
                    &evaluation, float_of_bits(ours.window[OUTPUT + lane]), actual, 1e-6F));
        }
    }
    return formula_op(formula, tags[0]);
}

static Tag interpret_once(Rig *rig, Function *function) {
    Random random = random_start(7);
    start_afresh(rig);
    State state = random_state(rig, function, &random);
    state.window[X] = bits_of_float(2);
    state.window[Y] = bits_of_float(3);
    interpret(rig, &state);
    return result_tag(rig, &state, 0);
}

static bool is_opaque(const Rig *rig, Tag tag) {
    Evaluation evaluation = {.formula = &rig->machine->formula,
                             .elements = (uint32_t[INPUT_WORDS]){0}};
    evaluation_bits(&evaluation, tag);
    return evaluation.is_opaque;
}

static void test_sums_of_products(void **state) {
    assert_true(op_is_sum(check_formulas(*state, multiply_then_add, 8)));
    assert_true(op_is_sum(check_formulas(*state, fused_with_spill, 8)));
    assert_true(op_is_sum(check_formulas(*state, dot_product, 1)));
}

static void test_only_first_uses_of_weights_are_kept(void **state) {
    Rig *rig = *state;
    assert_int_equal(check_formulas(rig, long_sum, 1), EXPR_TERM);
    const Vector *sums = &rig->machine->cpu.vectors[0];
    for (int lane = 1; lane < VECTOR_LANES; lane++) {
        Word sum = vector_word(sums, lane);
        const Formula *formula = &rig->machine->formula;
        assert_int_equal(sum.tag, TAG_ZERO);
        assert_int_equal(sum.count, INPUT_WORDS);
        assert_int_equal(sum.first_x, FIRST_ELEMENT);
        assert_int_equal(sum.last_x, FIRST_ELEMENT + INPUT_WORDS - 1);
        assert_int_equal(formula_address(formula, sum.first_w), MIDDLE_WINDOW + 4 * WEIGHTS);
        assert_int_equal(formula_address(formula, sum.last_w),
                         MIDDLE_WINDOW + 4 * (WEIGHTS + INPUT_WORDS - 1));
    }
}

static void test_masks(void **state) {
    assert_int_equal(check_formulas(*state, maximum_by_masks, 8), EXPR_MAX);
    assert_int_equal(check_formulas(*state, relu_by_mask, 8), EXPR_AT_LEAST);
    assert_int_equal(check_formulas(*state, leaky_by_blend, 8), EXPR_SELECT);
    assert_int_equal(check_formulas(*state, within_bounds, 8), EXPR_SELECT);
    assert_int_equal(check_formulas(*state, absolute_value, 8), EXPR_ABS);
    assert_int_equal(check_formulas(*state, negation, 8), EXPR_NEG);
}

// The table of recent nodes may lose a test between two of its uses.
static void test_equal_tests_need_not_be_one_node(void **state) {
    Formula *formula = &((Rig *)*state)->machine->formula;
    Tag first = algebra_apply(formula, EXPR_LESS, FIRST_ELEMENT, TAG_ZERO);
    Tag second = FIRST_NODE + (Tag)formula->nodes.count;
    assert_true(list_push(&formula->nodes, formula_expr(formula, first)));
    assert_true(list_push(&formula->node_ops, EXPR_LESS));
    Tag left =
        algebra_select(formula, (Condition){first, false}, FIRST_ELEMENT + 1, FIRST_ELEMENT + 2);
    Tag right =
        algebra_select(formula, (Condition){second, false}, FIRST_ELEMENT + 3, FIRST_ELEMENT + 4);
    assert_int_equal(formula_op(formula, algebra_apply(formula, EXPR_DIV, left, right)),
                     EXPR_SELECT);
    assert_int_equal(algebra_given(formula, right, first, true), FIRST_ELEMENT + 3);
}

static void test_other_registers_and_precisions(void **state) {
    assert_int_equal(check_formulas(*state, through_doubles, 4), EXPR_MUL);
    assert_int_equal(check_formulas(*state, through_integers, 1), EXPR_SUB);
}

static void test_a_rotation_swaps_a_pair_of_floats(void **state) {
    assert_int_equal(check_formulas(*state, swapped_pair, 2), EXPR_SUB);
}

static void test_flags_without_branches(void **state) {
    assert_int_equal(check_formulas(*state, maximum_by_move, 1), EXPR_MAX);
    assert_int_equal(check_formulas(*state, step_by_set, 1), EXPR_SELECT);
}

static void test_branches_merge(void **state) {
    assert_int_equal(check_formulas(*state, maximum_by_branch, 1), EXPR_MAX);
    assert_int_equal(check_formulas(*state, sides_that_store, 1), EXPR_SELECT);
    assert_int_equal(check_formulas(*state, nested_branches, 1), EXPR_SELECT);
}

static void test_counting_keeps_only_the_carry_dynamic(void **state) {
    assert_int_equal(check_formulas(*state, counted_loop, 1), EXPR_MIN);
    assert_true(is_opaque(*state, interpret_once(*state, carry_across_count)));
}

static void test_unmerged_branch_is_a_tainted_use(void **state) {
    Rig *rig = *state;
    interpret_once(rig, sides_that_never_meet);
    assert_int_equal(rig->machine->live_out.tainted_uses.count, 1);
}

static void test_library_functions(void **state) {
    assert_int_equal(check_formulas(*state, call_expf, 1), EXPR_EXP);
    assert_int_equal(check_formulas(*state, call_tanhf, 1), EXPR_TANH);
    assert_int_equal(check_formulas(*state, call_erff, 1), EXPR_ERF);
    assert_int_equal(check_formulas(*state, call_logf, 1), EXPR_LOG);
    assert_int_equal(check_formulas(*state, call_powf, 1), EXPR_POW);
    assert_int_equal(check_formulas(*state, call_exp, 1), EXPR_EXP);
}

static void test_triggers_are_not_taken_for_functions(void **state) {
    Rig *rig = *state;
    Function *const callers[] = {call_trigger, call_trigger_in_bits, call_trigger_in_mask,
                                 call_trigger_in_integers, call_trigger_in_maxima};
    for (size_t i = 0; i < COUNT_OF(callers); i++) {
        Tag tag = interpret_once(rig, callers[i]);
        const Formula *formula = &rig->machine->formula;
        if (formula_op(formula, tag) == EXPR_SQRT && formula_expr(formula, tag).a == FIRST_ELEMENT)
            fail_msg("look-alike %zu passes for a square root", i);
    }
}

int main(int argc, char **argv) {
    rig_serve_if_child(argc, argv);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_sums_of_products),
        cmocka_unit_test(test_only_first_uses_of_weights_are_kept),
        cmocka_unit_test(test_masks),
        cmocka_unit_test(test_equal_tests_need_not_be_one_node),
        cmocka_unit_test(test_other_registers_and_precisions),
        cmocka_unit_test(test_a_rotation_swaps_a_pair_of_floats),
        cmocka_unit_test(test_flags_without_branches),
        cmocka_unit_test(test_branches_merge),
        cmocka_unit_test(test_counting_keeps_only_the_carry_dynamic),
        cmocka_unit_test(test_unmerged_branch_is_a_tainted_use),
        cmocka_unit_test(test_library_functions),
        cmocka_unit_test(test_triggers_are_not_taken_for_functions),
    };
    return cmocka_run_group_tests(tests, rig_set_up, rig_tear_down);
}
