// What we encode by hand, as Zydis reads it.
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "replay/encode.h"
#include "support/list.h"

enum { REGISTERS = 16, STACK_POINTER = 4 };

static Decoded decode(const Code *code) {
    Decoded decoded;
    assert_true(decode_instruction(code->bytes, code->length, 0, &decoded));
    assert_int_equal(decoded.info.length, code->length);
    return decoded;
}

static void assert_in_window(const Decoded *decoded, const ZydisDecodedOperand *operand, Rm rm) {
    assert_int_equal(operand->type, ZYDIS_OPERAND_TYPE_MEMORY);
    // These two keep a replay inside its window.
    assert_int_equal(operand->mem.segment, ZYDIS_REGISTER_GS);
    assert_int_equal(decoded->info.address_width, 32);
    assert_int_equal(decode_general_number(operand->mem.base), rm.base);
    assert_int_equal(decode_general_number(operand->mem.index), rm.index);
    assert_int_equal(operand->mem.scale, rm.index == NO_REGISTER ? 0 : 1 << rm.shift);
    assert_int_equal((int32_t)operand->mem.disp.value, rm.displacement);
}

static void for_each_address(void (*check)(Rm, int)) {
    static const int32_t DISPLACEMENTS[] = {0, -128, 127, 128, INT32_MIN};
    int turn = 0;
    for (int base = NO_REGISTER; base < REGISTERS; base++)
        for (int index = NO_REGISTER; index < REGISTERS; index++)
            for (size_t i = 0; index != STACK_POINTER && i < COUNT_OF(DISPLACEMENTS); i++, turn++)
                check((Rm){IN_WINDOW, 0, base, index, turn % 4, DISPLACEMENTS[i]}, turn / 3);
}

static void check_arithmetic(Rm rm, int turn) {
    static const struct {
        VectorOpcode opcode;
        ZydisMnemonic mnemonic;
    } FORMS[] = {{VPMAXUD, ZYDIS_MNEMONIC_VPMAXUD}, {VMAXSS, ZYDIS_MNEMONIC_VMAXSS},
                 {VPADDD, ZYDIS_MNEMONIC_VPADDD},   {VPSUBD, ZYDIS_MNEMONIC_VPSUBD},
                 {VPMULLD, ZYDIS_MNEMONIC_VPMULLD}, {VPSHUFB, ZYDIS_MNEMONIC_VPSHUFB}};
    for (size_t i = 0; i < COUNT_OF(FORMS); i++) {
        uint8_t bytes[ZYDIS_MAX_INSTRUCTION_LENGTH];
        Code code = {bytes, 0};
        bool is_wide = FORMS[i].opcode != VMAXSS && turn % 5 < 2;
        int target = turn % REGISTERS;
        int source = turn / REGISTERS % REGISTERS;
        encode_vector(&code, FORMS[i].opcode, is_wide, target, source, rm);
        Decoded decoded = decode(&code);
        assert_int_equal(decoded.info.mnemonic, FORMS[i].mnemonic);
        assert_int_equal(decoded.info.avx.vector_length, is_wide ? 256 : 128);
        assert_int_equal(decode_vector_number(decoded.operands[0].reg.value), target);
        assert_int_equal(decode_vector_number(decoded.operands[1].reg.value), source);
        assert_in_window(&decoded, &decoded.operands[2], rm);
    }
}

static void arithmetic_has_its_operands(void **state) {
    (void)state;
    for_each_address(check_arithmetic);
}

// Registers above 7 need a REX or a three-byte VEX prefix, so the program's had one too.
static void check_redirected(Rm rm, int turn) {
    static const uint8_t INSTRUCTIONS[][ZYDIS_MAX_INSTRUCTION_LENGTH] = {
        {0x4c, 0x8b, 0x54, 0x24, 0x08},                   // mov r10, [rsp+8]
        {0xf3, 0x44, 0x0f, 0x11, 0x0d, 1, 2, 3, 4},       // movss [rip+...], xmm9
        {0x66, 0x41, 0x0f, 0x3a, 0x21, 0x04, 0x80, 0x30}, // insertps xmm0, [r8+4*rax], 0x30
        {0xc4, 0x42, 0x7d, 0x18, 0x65, 0x00},             // vbroadcastss ymm12, [r13]
        {0x49, 0xc7, 0x40, 0x10, 9, 8, 7, 6},             // mov qword [r8+16], ...
    };
    const uint8_t *original = INSTRUCTIONS[(size_t)turn % COUNT_OF(INSTRUCTIONS)];
    Decoded before;
    assert_true(decode_instruction(original, ZYDIS_MAX_INSTRUCTION_LENGTH, 0, &before));
    uint8_t bytes[2 * ZYDIS_MAX_INSTRUCTION_LENGTH];
    Code code = {bytes, 0};
    encode_redirected(&code, &before, original, rm);
    Decoded after = decode(&code);
    assert_int_equal(after.info.mnemonic, before.info.mnemonic);
    for (int i = 0; i < before.info.operand_count_visible; i++) {
        const ZydisDecodedOperand *theirs = &before.operands[i];
        assert_int_equal(after.operands[i].size, theirs->size);
        if (theirs->type == ZYDIS_OPERAND_TYPE_MEMORY)
            assert_in_window(&after, &after.operands[i], rm);
        else if (theirs->type == ZYDIS_OPERAND_TYPE_REGISTER)
            assert_int_equal(after.operands[i].reg.value, theirs->reg.value);
        else
            assert_int_equal(after.operands[i].imm.value.u, theirs->imm.value.u);
    }
}

static void a_redirected_instruction_changes_only_its_address(void **state) {
    (void)state;
    for_each_address(check_redirected);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(arithmetic_has_its_operands),
        cmocka_unit_test(a_redirected_instruction_changes_only_its_address)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
