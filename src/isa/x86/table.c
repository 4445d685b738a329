// The instructions of x86-64. To teach bin2onnx another, add its row here: the interpreter, the
// replays and the classifier read only the Effect that a row gives. An instruction without a row is
// still run, but what it makes of tensor data has no formula.
#include "isa/x86/table.h"

// clang-format off

// A row is a mnemonic, its operation and its type, and then any further fields of Row.
#define ONE(name, does, ...) [ZYDIS_MNEMONIC_##name] = {EFFECT_##does, TYPE_##__VA_ARGS__},
// The SSE form, and the VEX and EVEX forms, whose mnemonic begins with a V.
#define BOTH(name, ...) ONE(name, __VA_ARGS__) ONE(V##name, __VA_ARGS__)
#define FROM(type) .from = (TYPE_##type + 1)
#define SECOND(type) .second = (TYPE_##type + 1)

// Families whose last letters give the type. `row` is ONE or BOTH.
#define PACKED(row, name, does, ...) \
    row(name##PS, does, FLOAT32, __VA_ARGS__) row(name##PD, does, FLOAT64, __VA_ARGS__)
#define SCALAR(row, name, does, ...) \
    row(name##SS, does, FLOAT32, .is_scalar = true, __VA_ARGS__) \
    row(name##SD, does, FLOAT64, .is_scalar = true, __VA_ARGS__)
#define FLOATS(...) PACKED(__VA_ARGS__) SCALAR(__VA_ARGS__)
#define B_W(row, name, does, sign, ...) \
    row(name##B, does, sign##8, __VA_ARGS__) row(name##W, does, sign##16, __VA_ARGS__)
#define D_Q(row, name, does, sign, ...) \
    row(name##D, does, sign##32, __VA_ARGS__) row(name##Q, does, sign##64, __VA_ARGS__)
#define INTEGERS(...) B_W(__VA_ARGS__) D_Q(__VA_ARGS__)
// The same where only AVX-512 has the form for 64 bits.
#define LATE_Q(name, does, sign) B_W(BOTH, name, does, sign) \
    BOTH(name##D, does, sign##32) ONE(V##name##Q, does, sign##64)

// The digits in a fused instruction's name are the numbers of its operands a, b and c.
#define FUSED(family, name, ...) \
    family(ONE, name##132, MULTIPLY_ADD, .order = 132, __VA_ARGS__) \
    family(ONE, name##213, MULTIPLY_ADD, .order = 213, __VA_ARGS__) \
    family(ONE, name##231, MULTIPLY_ADD, .order = 231, __VA_ARGS__)
#define LOGIC(name, does) PACKED(BOTH, name, does) BOTH(P##name, does, UINT32) D_Q(ONE, VP##name, does, UINT)
#define SHIFTS(name, does, sign) \
    BOTH(name##W, does, sign##16, .shares_count = true) ONE(V##name##VW, does, sign##16) \
    BOTH(name##D, does, sign##32, .shares_count = true) D_Q(ONE, V##name##V, does, sign)
// Between integers of two sizes, whose letters are in the order of source and result.
#define WIDEN(name, sign) \
    BOTH(name##BW, CONVERT, sign##16, FROM(sign##8)) BOTH(name##BD, CONVERT, sign##32, FROM(sign##8)) \
    BOTH(name##BQ, CONVERT, sign##64, FROM(sign##8)) BOTH(name##WD, CONVERT, sign##32, FROM(sign##16)) \
    BOTH(name##WQ, CONVERT, sign##64, FROM(sign##16)) BOTH(name##DQ, CONVERT, sign##64, FROM(sign##32))
#define NARROW(name, sign, ...) \
    ONE(name##WB, CONVERT, sign##8, FROM(sign##16), __VA_ARGS__) \
    ONE(name##DB, CONVERT, sign##8, FROM(sign##32), __VA_ARGS__) \
    ONE(name##QB, CONVERT, sign##8, FROM(sign##64), __VA_ARGS__) \
    ONE(name##DW, CONVERT, sign##16, FROM(sign##32), __VA_ARGS__) \
    ONE(name##QW, CONVERT, sign##16, FROM(sign##64), __VA_ARGS__) \
    ONE(name##QD, CONVERT, sign##32, FROM(sign##64), __VA_ARGS__)
// From floats, rounding or truncating, and back.
#define TO_INTEGER(row, floats, integers, float_type, integer_type, ...) \
    row(CVT##floats##2##integers, CONVERT, integer_type, FROM(float_type), __VA_ARGS__) \
    row(CVTT##floats##2##integers, CONVERT, integer_type, FROM(float_type), \
        .rounding = ROUND_TOWARDS_ZERO, __VA_ARGS__) \
    row(CVT##integers##2##floats, CONVERT, float_type, FROM(integer_type), __VA_ARGS__)
#define EVEX(name, ...) ONE(V##name, __VA_ARGS__)
// Blocks of 16 or 32 bytes, of floats and of integers.
#define BLOCKS(name, size, type) ONE(name##F##size, SHUFFLE, FLOAT##type) ONE(name##I##size, SHUFFLE, UINT##type)
#define ALL_BLOCKS(name) BLOCKS(name, 128, 32) BLOCKS(name, 32X4, 32) BLOCKS(name, 32X8, 32) \
    BLOCKS(name, 64X2, 64) BLOCKS(name, 64X4, 64)
#define CONDITIONS(name, does) \
    ONE(name##O, does, UNSIGNED) ONE(name##NO, does, UNSIGNED) ONE(name##B, does, UNSIGNED) \
    ONE(name##NB, does, UNSIGNED) ONE(name##Z, does, UNSIGNED) ONE(name##NZ, does, UNSIGNED) \
    ONE(name##BE, does, UNSIGNED) ONE(name##NBE, does, UNSIGNED) ONE(name##S, does, UNSIGNED) \
    ONE(name##NS, does, UNSIGNED) ONE(name##P, does, UNSIGNED) ONE(name##NP, does, UNSIGNED) \
    ONE(name##L, does, UNSIGNED) ONE(name##NL, does, UNSIGNED) ONE(name##LE, does, UNSIGNED) \
    ONE(name##NLE, does, UNSIGNED)

#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

const Row ROWS[ZYDIS_MNEMONIC_MAX_VALUE + 1] = {
    // Arithmetic on floats
    FLOATS(BOTH, ADD, ADD)
    FLOATS(BOTH, SUB, SUBTRACT)
    FLOATS(BOTH, MUL, MULTIPLY)
    FLOATS(BOTH, DIV, DIVIDE)
    FLOATS(BOTH, MIN, MINIMUM)
    FLOATS(BOTH, MAX, MAXIMUM)
    FLOATS(BOTH, SQRT, SQUARE_ROOT)
    PACKED(BOTH, ADDSUB, ADD, .negated_addends = EVEN_LANES)
    PACKED(BOTH, HADD, ADD, .is_pairwise = true)
    PACKED(BOTH, HSUB, SUBTRACT, .is_pairwise = true)
    PACKED(BOTH, DP, DOT_PRODUCT) // within each 16 bytes, and of the lanes that the immediate picks
    FUSED(FLOATS, VFMADD)
    FUSED(FLOATS, VFMSUB, .negated_addends = ALL_LANES)
    FUSED(FLOATS, VFNMADD, .negates_product = true)
    FUSED(FLOATS, VFNMSUB, .negates_product = true, .negated_addends = ALL_LANES)
    FUSED(PACKED, VFMADDSUB, .negated_addends = EVEN_LANES)
    FUSED(PACKED, VFMSUBADD, .negated_addends = ODD_LANES)
    BOTH(RCPPS, RECIPROCAL, FLOAT32, .is_estimate = true)
    BOTH(RCPSS, RECIPROCAL, FLOAT32, .is_estimate = true, .is_scalar = true)
    BOTH(RSQRTPS, RECIPROCAL_ROOT, FLOAT32, .is_estimate = true)
    BOTH(RSQRTSS, RECIPROCAL_ROOT, FLOAT32, .is_estimate = true, .is_scalar = true)
    ONE(VRCP14PS, RECIPROCAL, FLOAT32, .is_estimate = true)
    ONE(VRCP14SS, RECIPROCAL, FLOAT32, .is_estimate = true, .is_scalar = true)
    ONE(VRSQRT14PS, RECIPROCAL_ROOT, FLOAT32, .is_estimate = true)
    ONE(VRSQRT14SS, RECIPROCAL_ROOT, FLOAT32, .is_estimate = true, .is_scalar = true)
    FLOATS(BOTH, ROUND, ROUND, .immediate = IMMEDIATE_ROUNDING)
    FLOATS(ONE, VRNDSCALE, ROUND, .immediate = IMMEDIATE_SCALED_ROUNDING)

    // Arithmetic on vectors of integers
    INTEGERS(BOTH, PADD, ADD, INT)
    INTEGERS(BOTH, PSUB, SUBTRACT, INT)
    B_W(BOTH, PADDS, ADD, INT, .saturates = true)
    B_W(BOTH, PADDUS, ADD, UINT, .saturates = true)
    B_W(BOTH, PSUBS, SUBTRACT, INT, .saturates = true)
    B_W(BOTH, PSUBUS, SUBTRACT, UINT, .saturates = true)
    LATE_Q(PMINS, MINIMUM, INT)
    LATE_Q(PMINU, MINIMUM, UINT)
    LATE_Q(PMAXS, MAXIMUM, INT)
    LATE_Q(PMAXU, MAXIMUM, UINT)
    LATE_Q(PABS, ABSOLUTE, INT)
    BOTH(PMULLW, MULTIPLY, INT16)
    BOTH(PMULLD, MULTIPLY, INT32)
    ONE(VPMULLQ, MULTIPLY, INT64)
    BOTH(PMULDQ, MULTIPLY, INT64, FROM(INT32)) // of the low half of each lane
    BOTH(PMULUDQ, MULTIPLY, UINT64, FROM(UINT32))
    BOTH(PMADDWD, DOT_PRODUCT, INT32, FROM(INT16))
    BOTH(PMADDUBSW, DOT_PRODUCT, INT16, FROM(UINT8), SECOND(INT8), .saturates = true)
    ONE(VPDPWSSD, DOT_PRODUCT, INT32, FROM(INT16), .order = 231)
    ONE(VPDPWSSDS, DOT_PRODUCT, INT32, FROM(INT16), .order = 231, .saturates = true)
    ONE(VPDPBUSD, DOT_PRODUCT, INT32, FROM(UINT8), SECOND(INT8), .order = 231)
    ONE(VPDPBUSDS, DOT_PRODUCT, INT32, FROM(UINT8), SECOND(INT8), .order = 231, .saturates = true)

    // Bits
    LOGIC(AND, AND)
    LOGIC(ANDN, AND_NOT)
    LOGIC(OR, OR)
    LOGIC(XOR, XOR)
    D_Q(ONE, VPTERNLOG, TRUTH_TABLE, UINT, .order = 123)
    SHIFTS(PSLL, SHIFT_LEFT, UINT)
    SHIFTS(PSRL, SHIFT_RIGHT, UINT)
    SHIFTS(PSRA, SHIFT_RIGHT, INT)
    BOTH(PSLLQ, SHIFT_LEFT, UINT64, .shares_count = true)
    BOTH(PSRLQ, SHIFT_RIGHT, UINT64, .shares_count = true)
    ONE(VPSRAQ, SHIFT_RIGHT, INT64, .shares_count = true)
    D_Q(ONE, VPROL, ROTATE, UINT)
    D_Q(ONE, VPROR, ROTATE, UINT)

    // Comparisons
    FLOATS(BOTH, CMP, COMPARE, .immediate = IMMEDIATE_RELATION)
    SCALAR(BOTH, COMI, COMPARE_FLAGS)
    SCALAR(BOTH, UCOMI, COMPARE_FLAGS)
    INTEGERS(BOTH, PCMPEQ, COMPARE, INT, .relation = WHEN_EQUAL)
    INTEGERS(BOTH, PCMPGT, COMPARE, INT, .relation = WHEN_GREATER)
    INTEGERS(ONE, VPCMP, COMPARE, INT, .immediate = IMMEDIATE_RELATION)
    INTEGERS(ONE, VPCMPU, COMPARE, UINT, .immediate = IMMEDIATE_RELATION)
    INTEGERS(ONE, VPTESTM, TEST, UINT, .relation = WHEN_LESS | WHEN_GREATER)
    INTEGERS(ONE, VPTESTNM, TEST, UINT, .relation = WHEN_EQUAL)
    BOTH(PTEST, TEST_FLAGS, UINT32)
    PACKED(ONE, VTEST, TEST_FLAGS) // of the signs alone
    PACKED(BOTH, MOVMSK, SIGNS)
    BOTH(PMOVMSKB, SIGNS, INT8)
    ONE(VPMOVB2M, SIGNS, INT8) ONE(VPMOVW2M, SIGNS, INT16)
    ONE(VPMOVD2M, SIGNS, INT32) ONE(VPMOVQ2M, SIGNS, INT64)
    INTEGERS(ONE, VPMOVM2, SPREAD_MASK, INT)

    // Conversions
    BOTH(CVTPS2PD, CONVERT, FLOAT64, FROM(FLOAT32))
    BOTH(CVTPD2PS, CONVERT, FLOAT32, FROM(FLOAT64))
    BOTH(CVTSS2SD, CONVERT, FLOAT64, FROM(FLOAT32), .is_scalar = true)
    BOTH(CVTSD2SS, CONVERT, FLOAT32, FROM(FLOAT64), .is_scalar = true)
    ONE(VCVTPH2PS, CONVERT, FLOAT32, FROM(FLOAT16))
    ONE(VCVTPS2PH, CONVERT, FLOAT16, FROM(FLOAT32), .immediate = IMMEDIATE_ROUNDING)
    ONE(VCVTNEPS2BF16, CONVERT, BFLOAT16, FROM(FLOAT32))
    TO_INTEGER(BOTH, PS, DQ, FLOAT32, INT32)
    TO_INTEGER(BOTH, PD, DQ, FLOAT64, INT32)
    TO_INTEGER(BOTH, SS, SI, FLOAT32, SIGNED, .is_scalar = true)
    TO_INTEGER(BOTH, SD, SI, FLOAT64, SIGNED, .is_scalar = true)
    TO_INTEGER(EVEX, PS, UDQ, FLOAT32, UINT32)
    TO_INTEGER(EVEX, PD, UDQ, FLOAT64, UINT32)
    TO_INTEGER(EVEX, PS, QQ, FLOAT32, INT64)
    TO_INTEGER(EVEX, PD, QQ, FLOAT64, INT64)
    TO_INTEGER(EVEX, PS, UQQ, FLOAT32, UINT64)
    TO_INTEGER(EVEX, PD, UQQ, FLOAT64, UINT64)
    TO_INTEGER(EVEX, SS, USI, FLOAT32, UNSIGNED, .is_scalar = true)
    TO_INTEGER(EVEX, SD, USI, FLOAT64, UNSIGNED, .is_scalar = true)
    WIDEN(PMOVSX, INT)
    WIDEN(PMOVZX, UINT)
    NARROW(VPMOV, UINT)
    NARROW(VPMOVS, INT, .saturates = true)
    NARROW(VPMOVUS, UINT, .saturates = true)
    BOTH(PACKSSWB, PACK, INT8, FROM(INT16), .saturates = true)
    BOTH(PACKUSWB, PACK, UINT8, FROM(INT16), .saturates = true)
    BOTH(PACKSSDW, PACK, INT16, FROM(INT32), .saturates = true)
    BOTH(PACKUSDW, PACK, UINT16, FROM(INT32), .saturates = true)

    // Moves
    PACKED(BOTH, MOVA, MOVE) PACKED(BOTH, MOVU, MOVE) PACKED(BOTH, MOVNT, MOVE)
    SCALAR(BOTH, MOV, MOVE)
    D_Q(BOTH, MOV, MOVE, UINT)
    BOTH(MOVDQA, MOVE, UINT32) BOTH(MOVDQU, MOVE, UINT32) BOTH(LDDQU, MOVE, UINT32)
    BOTH(MOVNTDQ, MOVE, UINT32) BOTH(MOVNTDQA, MOVE, UINT32)
    ONE(VMOVDQA32, MOVE, UINT32) ONE(VMOVDQU32, MOVE, UINT32) ONE(VMOVDQU8, MOVE, UINT8)
    ONE(VMOVDQA64, MOVE, UINT64) ONE(VMOVDQU64, MOVE, UINT64) ONE(VMOVDQU16, MOVE, UINT16)
    PACKED(ONE, VMASKMOV, MASKED_MOVE, .selector = 2)
    D_Q(ONE, VPMASKMOV, MASKED_MOVE, UINT, .selector = 2)
    // The second type is that of the indices.
    PACKED(ONE, VGATHERD, GATHER, SECOND(INT32)) D_Q(ONE, VPGATHERD, GATHER, UINT, SECOND(INT32))
    PACKED(ONE, VGATHERQ, GATHER, SECOND(INT64)) D_Q(ONE, VPGATHERQ, GATHER, UINT, SECOND(INT64))
    PACKED(ONE, VSCATTERD, SCATTER, SECOND(INT32)) D_Q(ONE, VPSCATTERD, SCATTER, UINT, SECOND(INT32))
    PACKED(ONE, VSCATTERQ, SCATTER, SECOND(INT64)) D_Q(ONE, VPSCATTERQ, SCATTER, UINT, SECOND(INT64))
    PACKED(ONE, VCOMPRESS, COMPRESS) INTEGERS(ONE, VPCOMPRESS, COMPRESS, UINT)
    PACKED(ONE, VEXPAND, EXPAND) INTEGERS(ONE, VPEXPAND, EXPAND, UINT)

    // Shuffles. The processor tells their lane maps: see stub_find_lane_map.
    PACKED(BOTH, MOVL, SHUFFLE) PACKED(BOTH, MOVH, SHUFFLE)
    BOTH(MOVLHPS, SHUFFLE, FLOAT32) BOTH(MOVHLPS, SHUFFLE, FLOAT32)
    BOTH(MOVSLDUP, SHUFFLE, FLOAT32) BOTH(MOVSHDUP, SHUFFLE, FLOAT32) BOTH(MOVDDUP, SHUFFLE, FLOAT64)
    PACKED(BOTH, SHUF, SHUFFLE) BLOCKS(VSHUF, 32X4, 32) BLOCKS(VSHUF, 64X2, 64)
    BOTH(PSHUFD, SHUFFLE, UINT32) BOTH(PSHUFLW, SHUFFLE, UINT16) BOTH(PSHUFHW, SHUFFLE, UINT16)
    PACKED(BOTH, BLEND, SHUFFLE) ONE(VPBLENDD, SHUFFLE, UINT32)
    BOTH(PBLENDW, SHUFFLE, UINT16, .immediate = IMMEDIATE_BIT_PER_LANE)
    BOTH(INSERTPS, SHUFFLE, FLOAT32) INTEGERS(BOTH, PINSR, SHUFFLE, UINT) ALL_BLOCKS(VINSERT)
    BOTH(EXTRACTPS, SHUFFLE, FLOAT32) INTEGERS(BOTH, PEXTR, SHUFFLE, UINT) ALL_BLOCKS(VEXTRACT)
    ONE(VBROADCASTSS, SHUFFLE, FLOAT32) ONE(VBROADCASTSD, SHUFFLE, FLOAT64)
    INTEGERS(ONE, VPBROADCAST, SHUFFLE, UINT) ALL_BLOCKS(VBROADCAST) BLOCKS(VBROADCAST, 32X2, 32)
    BLOCKS(VPERM2, 128, 32)
    D_Q(ONE, VALIGN, SHUFFLE, UINT)
    BOTH(PALIGNR, SHUFFLE, UINT8, .immediate = IMMEDIATE_BYTE_COUNT)
    BOTH(PSLLDQ, SHUFFLE, UINT8, .immediate = IMMEDIATE_BYTE_COUNT)
    BOTH(PSRLDQ, SHUFFLE, UINT8, .immediate = IMMEDIATE_BYTE_COUNT)
    PACKED(BOTH, UNPCKL, INTERLEAVE) PACKED(BOTH, UNPCKH, INTERLEAVE, .takes_upper_half = true)
    BOTH(PUNPCKLBW, INTERLEAVE, UINT8) BOTH(PUNPCKHBW, INTERLEAVE, UINT8, .takes_upper_half = true)
    BOTH(PUNPCKLWD, INTERLEAVE, UINT16) BOTH(PUNPCKHWD, INTERLEAVE, UINT16, .takes_upper_half = true)
    BOTH(PUNPCKLDQ, INTERLEAVE, UINT32) BOTH(PUNPCKHDQ, INTERLEAVE, UINT32, .takes_upper_half = true)
    BOTH(PUNPCKLQDQ, INTERLEAVE, UINT64) BOTH(PUNPCKHQDQ, INTERLEAVE, UINT64, .takes_upper_half = true)
    // With an immediate in place of the selector, these are shuffles too.
    BOTH(PSHUFB, PERMUTE, UINT8, .selector = LAST_OPERAND)
    PACKED(ONE, VPERMIL, PERMUTE, .selector = LAST_OPERAND)
    PACKED(ONE, VPERM, PERMUTE, .selector = 2) INTEGERS(ONE, VPERM, PERMUTE, UINT, .selector = 2)
    PACKED(ONE, VPERMI2, PERMUTE, .selector = 1, .order = 23)
    INTEGERS(ONE, VPERMI2, PERMUTE, UINT, .selector = 1, .order = 23)
    PACKED(ONE, VPERMT2, PERMUTE, .selector = 2, .order = 13)
    INTEGERS(ONE, VPERMT2, PERMUTE, UINT, .selector = 2, .order = 13)
    PACKED(BOTH, BLENDV, BLEND, .selector = LAST_OPERAND)
    BOTH(PBLENDVB, BLEND, INT8, .selector = LAST_OPERAND)
    PACKED(ONE, VBLENDM, BLEND) INTEGERS(ONE, VPBLENDM, BLEND, UINT)
    ONE(VZEROUPPER, CLEAR_UPPER, UINT8)
    ONE(VZEROALL, CLEAR_VECTORS, UINT8)

    // Mask registers, each as one integer
    INTEGERS(ONE, KMOV, MOVE, UINT)
    INTEGERS(ONE, KADD, ADD, UINT)
    INTEGERS(ONE, KAND, AND, UINT)
    INTEGERS(ONE, KANDN, AND_NOT, UINT)
    INTEGERS(ONE, KOR, OR, UINT)
    INTEGERS(ONE, KXOR, XOR, UINT)
    INTEGERS(ONE, KXNOR, XOR, UINT, .inverts = true)
    INTEGERS(ONE, KNOT, NOT, UINT)
    INTEGERS(ONE, KSHIFTL, SHIFT_LEFT, UINT)
    INTEGERS(ONE, KSHIFTR, SHIFT_RIGHT, UINT)
    INTEGERS(ONE, KTEST, TEST_FLAGS, UINT)
    INTEGERS(ONE, KORTEST, TEST_ANY, UINT)
    ONE(KUNPCKBW, CONCATENATE, UINT16) ONE(KUNPCKWD, CONCATENATE, UINT32) ONE(KUNPCKDQ, CONCATENATE, UINT64)

    // General registers
    ONE(MOV, MOVE, UNSIGNED) ONE(MOVNTI, MOVE, UNSIGNED)
    ONE(MOVZX, CONVERT, UNSIGNED) ONE(MOVSX, CONVERT, SIGNED) ONE(MOVSXD, CONVERT, SIGNED)
    ONE(BSWAP, SHUFFLE, UINT8) ONE(MOVBE, SHUFFLE, UINT8)
    ONE(CBW, CONVERT, SIGNED, .order = 2) ONE(CWDE, CONVERT, SIGNED, .order = 2) ONE(CDQE, CONVERT, SIGNED, .order = 2)
    ONE(CDQ, SPREAD_SIGN, SIGNED, .order = 2) ONE(CQO, SPREAD_SIGN, SIGNED, .order = 2)
    ONE(LEA, ADDRESS, UNSIGNED)
    ONE(ADD, ADD, SIGNED) ONE(INC, ADD, SIGNED, .immediate = IMMEDIATE_IS_ONE)
    ONE(SUB, SUBTRACT, SIGNED) ONE(DEC, SUBTRACT, SIGNED, .immediate = IMMEDIATE_IS_ONE)
    ONE(SBB, SUBTRACT, SIGNED) // and the carry, as its flags_read say
    ONE(NEG, NEGATE, SIGNED)
    ONE(IMUL, MULTIPLY, SIGNED) ONE(MUL, MULTIPLY, UNSIGNED) ONE(MULX, MULTIPLY, UNSIGNED, .order = 34)
    ONE(IDIV, DIVIDE, SIGNED) ONE(DIV, DIVIDE, UNSIGNED)
    ONE(AND, AND, SIGNED) ONE(ANDN, AND_NOT, SIGNED) ONE(OR, OR, SIGNED) ONE(XOR, XOR, SIGNED)
    ONE(NOT, NOT, SIGNED) ONE(BZHI, KEEP_LOW_BITS, UNSIGNED)
    ONE(SHL, SHIFT_LEFT, UNSIGNED) ONE(SHLX, SHIFT_LEFT, UNSIGNED)
    ONE(SHR, SHIFT_RIGHT, UNSIGNED) ONE(SHRX, SHIFT_RIGHT, UNSIGNED)
    ONE(SAR, SHIFT_RIGHT, SIGNED) ONE(SARX, SHIFT_RIGHT, SIGNED)
    ONE(ROL, ROTATE, UNSIGNED) ONE(ROR, ROTATE, UNSIGNED) ONE(RORX, ROTATE, UNSIGNED)
    ONE(CMP, COMPARE_FLAGS, SIGNED) ONE(TEST, TEST_FLAGS, SIGNED)
    ONE(BT, TEST_BIT, UNSIGNED) ONE(BTS, SET_BIT, UNSIGNED)
    ONE(BTR, CLEAR_BIT, UNSIGNED) ONE(BTC, FLIP_BIT, UNSIGNED)
    ONE(BSF, FIND_BIT, UNSIGNED) ONE(BSR, FIND_BIT, UNSIGNED)
    ONE(CMPXCHG, EXCHANGE_IF, UNSIGNED) ONE(CMPXCHG8B, EXCHANGE_IF, UNSIGNED)
    CONDITIONS(CMOV, SELECT_IF)
    CONDITIONS(SET, SET_IF)

    // Control, the stack, and hints
    CONDITIONS(J, TRANSFER)
    ONE(JMP, TRANSFER, UINT64) ONE(CALL, TRANSFER, UINT64) ONE(RET, TRANSFER, UINT64)
    ONE(SYSCALL, TRANSFER, UINT64)
    ONE(PUSH, PUSH, UINT64) ONE(POP, POP, UINT64) ONE(LEAVE, LEAVE, UINT64)
    // The mnemonic movsd is that of a scalar move too: see find_row.
    B_W(ONE, MOVS, COPY_BLOCK, UINT) ONE(MOVSQ, COPY_BLOCK, UINT64)
    INTEGERS(ONE, STOS, FILL_BLOCK, UINT)
    BOTH(STMXCSR, STORE_STATUS, UINT32)
    ONE(PAUSE, SPIN, UINT8)
    ONE(LFENCE, NOTHING, UINT8) ONE(SFENCE, NOTHING, UINT8) ONE(MFENCE, NOTHING, UINT8)
    ONE(PREFETCHT0, NOTHING, UINT8) ONE(PREFETCHT1, NOTHING, UINT8) ONE(PREFETCHT2, NOTHING, UINT8)
    ONE(PREFETCHNTA, NOTHING, UINT8) ONE(PREFETCH, NOTHING, UINT8) ONE(PREFETCHW, NOTHING, UINT8)
    // Without a shadow stack it leaves its register alone. The unwinder of C++ exceptions has it.
    ONE(RDSSPQ, NOTHING, UINT8)
    ONE(NOP, PADDING, UINT8) ONE(INT3, PADDING, UINT8)
    ONE(ENDBR64, LANDING_PAD, UINT8)
};

// clang-format on
