// The fields of an Effect. tests/unit/shadow holds those that the interpreter uses against the
// processor; these are the ones that it cannot see, and the examples of the table's rules.
#include "testing.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "isa/effect.h"

enum { ADDRESS = 0x1000 };

// `text` is what the hexadecimal digits must be, so that each case can be read.
static Effect decode(const char *hex, const char *text) {
    uint8_t bytes[MAX_INSTRUCTION_BYTES];
    size_t length = strlen(hex) / 2;
    for (size_t i = 0; i < length; i++)
        bytes[i] = (uint8_t)strtoul((const char[]){hex[2 * i], hex[2 * i + 1], 0}, NULL, 16);
    Effect effect;
    assert_true(effect_decode(bytes, length, ADDRESS, &effect));
    assert_int_equal(effect.length, length);
    char formatted[128];
    effect_format(&effect, formatted, sizeof formatted);
    assert_string_equal(formatted, text);
    return effect;
}

// As digits: "120" if a is operand 1, b operand 2 and c operand 0.
static void assert_sources(const Effect *effect, const char *expected) {
    char digits[4] = "";
    for (int i = 0; i < effect->source_count; i++)
        digits[i] = (char)('0' + effect->sources[i]);
    assert_string_equal(digits, expected);
}

static void assert_does(const Effect *effect, EffectOp op, ElementType type, int lanes) {
    assert_int_equal(effect->op, op);
    assert_int_equal(effect->type, type);
    assert_int_equal(effect->lanes, lanes);
}

static void test_three_encodings_share_a_row(void **state) {
    (void)state;
    Effect sse = decode("0f5cc1", "subps xmm0, xmm1");
    Effect vex = decode("c5f45cc2", "vsubps ymm0, ymm1, ymm2");
    Effect evex = decode("62f1f5c25cc2", "vsubpd zmm0 {k2} {z}, zmm17, zmm2");
    assert_does(&sse, EFFECT_SUBTRACT, TYPE_FLOAT32, 4);
    assert_does(&vex, EFFECT_SUBTRACT, TYPE_FLOAT32, 8);
    assert_does(&evex, EFFECT_SUBTRACT, TYPE_FLOAT64, 8);
    assert_sources(&sse, "01");
    assert_sources(&vex, "12");
    assert_sources(&evex, "12");
    assert_true(!sse.clears_upper && vex.clears_upper && !vex.uses_extended_state);
    assert_true(evex.is_masked && evex.zeroes && evex.mask.number == 2 && evex.uses_extended_state);
    assert_int_equal(effect_source(&evex, 0)->number, 17);
}

static void test_fused_operands_come_in_their_roles(void **state) {
    (void)state;
    Effect first = decode("c4e27198c2", "vfmadd132ps xmm0, xmm1, xmm2");
    Effect second = decode("c4e271abc2", "vfmsub213ss xmm0, xmm1, xmm2");
    Effect third = decode("62f27559bc00", "vfnmadd231ps zmm0 {k1}, zmm1, [rax] {1to16}");
    assert_sources(&first, "021");
    assert_sources(&second, "102");
    assert_sources(&third, "120");
    assert_does(&third, EFFECT_MULTIPLY_ADD, TYPE_FLOAT32, 16);
    assert_true(second.is_scalar && second.kept == 0 && second.negated_addends == ALL_LANES);
    assert_true(third.negates_product && third.broadcasts && third.memory == 2 && !third.zeroes);
}

static void test_quantised_arithmetic(void **state) {
    (void)state;
    Effect pairs = decode("c4e27504c2", "vpmaddubsw ymm0, ymm1, ymm2");
    Effect quads = decode("62f2754850c2", "vpdpbusd zmm0, zmm1, zmm2");
    assert_does(&pairs, EFFECT_DOT_PRODUCT, TYPE_INT16, 16);
    assert_does(&quads, EFFECT_DOT_PRODUCT, TYPE_INT32, 16);
    assert_true(pairs.saturates && !quads.saturates);
    assert_true(quads.source_type == TYPE_UINT8 && quads.second_type == TYPE_INT8);
    assert_sources(&pairs, "12");
    assert_sources(&quads, "120");
    Effect narrow = decode("62f27e4821c8", "vpmovsdb xmm0, zmm1");
    assert_does(&narrow, EFFECT_CONVERT, TYPE_INT8, 16);
    assert_true(narrow.saturates && narrow.source_type == TYPE_INT32);
    Effect extend = decode("480fbec1", "movsx rax, cl");
    assert_true(extend.type == TYPE_INT64 && extend.source_type == TYPE_INT8);
}

static void test_roundings_and_relations(void **state) {
    (void)state;
    assert_int_equal(decode("f30f5bc1", "cvttps2dq xmm0, xmm1").rounding, ROUND_TOWARDS_ZERO);
    assert_int_equal(decode("660f3a08c109", "roundps xmm0, xmm1, 0x09").rounding, ROUND_DOWN);
    assert_int_equal(decode("62f17d585bc1", "vcvtps2dq zmm0, zmm1 {ru-sae}").rounding, ROUND_UP);
    assert_int_equal(decode("62f37d4808c110", "vrndscaleps zmm0, zmm1, 0x10").op, EFFECT_UNKNOWN);
    assert_int_equal(decode("0fc2c10e", "cmpps xmm0, xmm1, 0x0e").relation,
                     WHEN_GREATER | WHEN_UNORDERED);
    assert_int_equal(decode("c5f0c2c20e", "vcmpps xmm0, xmm1, xmm2, 0x0e").relation, WHEN_GREATER);
    assert_int_equal(decode("62f375481eca05", "vpcmpud k1, zmm1, zmm2, 0x05").relation,
                     WHEN_GREATER | WHEN_EQUAL);
}

static void test_control(void **state) {
    (void)state;
    Effect branch = decode("7c10", "jl 0x1012");
    assert_true(branch.control == CONTROL_BRANCH && branch.condition == IF_LESS);
    assert_int_equal(branch.destination, 0x1012);
    Effect call = decode("ff1510000000", "call [0x1016]");
    assert_true(call.control == CONTROL_CALL && call.destination == 0);
    assert_true(call.addressing.is_relative && call.addressing.displacement == 0x1016);
    Effect trap = decode("0f0b", "ud2");
    assert_true(effect_falls_through(&call) && !effect_falls_through(&trap));
}

// A file may hold any bytes, so each role must name a real operand.
static void test_roles_are_sound_for_any_bytes(void **state) {
    (void)state;
    static const char *const STARTS[] = {
        "", "\x0f", "\x66\x0f", "\xf3", "\x66\x0f\x38", "\x66\x0f\x3a", "\xc5", "\xc4", "\x62"};
    uint64_t random = 1;
    unsigned known = 0;
    for (int i = 0; i < 600000; i++) {
        uint8_t bytes[MAX_INSTRUCTION_BYTES];
        for (size_t k = 0; k < sizeof bytes; k++)
            bytes[k] =
                (uint8_t)((random = random * 6364136223846793005U + 1442695040888963407U) >> 56);
        const char *start = STARTS[i % (int)(sizeof STARTS / sizeof *STARTS)];
        for (size_t k = 0; start[k]; k++)
            bytes[k] = (uint8_t)start[k];
        Effect effect;
        Effect control;
        bool is_valid = effect_decode(bytes, sizeof bytes, ADDRESS, &effect);
        assert_int_equal(effect_decode_control(bytes, sizeof bytes, ADDRESS, &control), is_valid);
        if (!is_valid)
            continue;
        assert_true(control.control == effect.control && control.destination == effect.destination);
        const int8_t roles[] = {effect.target, effect.second_target, effect.kept, effect.selector,
                                effect.memory};
        bool is_sound = effect.target == NO_OPERAND || effect.operands[effect.target].writes;
        for (size_t k = 0; k < sizeof roles; k++)
            is_sound &= roles[k] >= NO_OPERAND && roles[k] < effect.operand_count;
        for (int k = 0; k < effect.source_count; k++)
            is_sound &= effect.sources[k] >= 0 && effect.sources[k] < effect.operand_count;
        if (!is_sound)
            fail_msg("%s has a role without an operand", effect.name);
        known += effect.op != EFFECT_UNKNOWN;
    }
    assert_true(known > 100000);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_three_encodings_share_a_row),
        cmocka_unit_test(test_fused_operands_come_in_their_roles),
        cmocka_unit_test(test_quantised_arithmetic),
        cmocka_unit_test(test_roundings_and_relations),
        cmocka_unit_test(test_control),
        cmocka_unit_test(test_roles_are_sound_for_any_bytes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
