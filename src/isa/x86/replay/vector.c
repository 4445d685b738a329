// What stands in for arithmetic on keys: a marker in the trace, and the steps of a plan in a copy.
#include "isa/x86/replay/encode.h"

// An instruction on `bytes` of vectors, with two or three operands.
typedef struct {
    ZydisMnemonic mnemonic;
    int bytes, count;
    Location operands[3];
    int mask;
    bool zeroes;
    int immediate; // of vinsertps
} VectorInstruction;

static void emit_vector(Code *code, VectorInstruction given) {
    ZydisMnemonic mnemonic = given.mnemonic;
    const Location *last = &given.operands[given.count - 1];
    bool takes_word = mnemonic == ZYDIS_MNEMONIC_VMOVSS || mnemonic == ZYDIS_MNEMONIC_VMAXSS ||
                      mnemonic == ZYDIS_MNEMONIC_VINSERTPS ||
                      mnemonic == ZYDIS_MNEMONIC_VBROADCASTSS;
    ZydisEncoderRequest request = {.mnemonic = mnemonic};
    int mask = last->mask ? last->mask : given.mask;
    request.evex.zeroing_mask = last->mask || (mask && given.zeroes);
    if (last->is_single && !takes_word)
        request.evex.broadcast = given.bytes == 64   ? ZYDIS_BROADCAST_MODE_1_TO_16
                                 : given.bytes == 32 ? ZYDIS_BROADCAST_MODE_1_TO_8
                                                     : ZYDIS_BROADCAST_MODE_1_TO_4;
    bool needs_evex = given.bytes == 64 || mask || request.evex.broadcast;
    for (int i = 0; i < given.count; i++)
        needs_evex |= given.operands[i].where == IN_REGISTER && given.operands[i].number >= 16;
    int first = given.bytes == 64   ? ZYDIS_REGISTER_ZMM0
                : given.bytes == 32 ? ZYDIS_REGISTER_YMM0
                                    : ZYDIS_REGISTER_XMM0;
    for (int i = 0; i < given.count; i++) {
        Location at = given.operands[i];
        request.operands[request.operand_count++] =
            at.where == IN_REGISTER
                ? register_argument(first + at.number)
                : memory_argument(at, takes_word || at.is_single ? 4 : given.bytes);
        if (i == 0 && needs_evex && mnemonic != ZYDIS_MNEMONIC_VINSERTPS)
            request.operands[request.operand_count++] = register_argument(ZYDIS_REGISTER_K0 + mask);
    }
    if (mnemonic == ZYDIS_MNEMONIC_VINSERTPS)
        request.operands[request.operand_count++] = immediate_argument(given.immediate);
    encode(code, &request);
}

#define EMIT(code, name, ...) \
    emit_vector(code, (VectorInstruction){ZYDIS_MNEMONIC_##name, .bytes = __VA_ARGS__})

void emit_move_vector(Code *code, int bytes, Location to, Location from) {
    if (from.is_single)
        EMIT(code, VBROADCASTSS, bytes, 2, {to, from});
    else if (bytes == 4)
        EMIT(code, VMOVSS, 16, 2, {to, from});
    else
        EMIT(code, VMOVUPS, bytes, 2, {to, from});
}

bool drop_mask(Effect *effect) {
    enum { MASK_BYTE = 3, MASK_AND_ZEROING = 0x87 };
    Effect masked = *effect;
    ZydisDecodedInstruction info;
    if (!decode_without_operands(masked.bytes, masked.length, &info))
        return false;
    masked.bytes[info.raw.evex.offset + MASK_BYTE] &= ~MASK_AND_ZEROING;
    return effect_decode(masked.bytes, masked.length, masked.address, effect);
}

static int bytes_of(const Arithmetic *arithmetic) {
    return arithmetic->lanes == 1 ? 16 : 4 * arithmetic->lanes;
}

// A register that the arithmetic does not use. The choice changes from site to site: to borrow the
// same one each time would chain all of a loop's operations together.
static Location find_other(const Arithmetic *arithmetic) {
    for (size_t turn = arithmetic->number;; turn++) {
        int number = (int)(turn % 16);
        bool is_used = number == arithmetic->result || number == arithmetic->kept;
        for (int i = 0; i < arithmetic->source_count; i++)
            is_used |= is_in_register(arithmetic->sources[i], number);
        if (!is_used)
            return in_register(number);
    }
}

static void emit_load(Code *code, const Arithmetic *arithmetic, Location from) {
    Location target = in_register(arithmetic->result);
    if (arithmetic->lanes == 1)
        EMIT(code, VINSERTPS, 16, 3, {target, in_register(arithmetic->kept), from});
    else
        emit_move_vector(code, bytes_of(arithmetic), target, from);
}

static void emit_site(Code *code, Arithmetic *arithmetic) {
    arithmetic->begin = code->length;
    // Operands in memory are loaded all the same, so that their pages join the footprint. That
    // overwrites the result, so those in registers come first.
    for (int loads = 0; loads < 2; loads++) {
        for (int i = 0; i < arithmetic->source_count; i++) {
            Location source = arithmetic->sources[i];
            if ((source.where != IN_REGISTER) != loads)
                continue;
            if (loads)
                emit_load(code, arithmetic, source);
            if (arithmetic->commutes && i < 2)
                emit_move_vector(code, 4, CONTEXT(site_operands[arithmetic->number][i]),
                                 loads ? in_register(arithmetic->result) : source);
        }
    }
    size_t clock = offsetof(Context, counters[arithmetic->kind == ADDS ? SUM_CLOCK : OTHER_CLOCK]);
    emit_load(code, arithmetic, in_context(clock + 1, 4));
    arithmetic->end = code->length;
}

void emit_marker(Code *code, Arithmetic *arithmetic, Location target, int mask, bool zeroes) {
    enum { CLEAR_ALL_BUT_FIRST = 0xe };
    arithmetic->result = target.number;
    if (target.where == IN_REGISTER && !mask) {
        emit_site(code, arithmetic);
        return;
    }
    // Only AVX-512 comes here. The result is made in a borrowed register, and then moved.
    Location result = find_other(arithmetic);
    int bytes = bytes_of(arithmetic);
    arithmetic->result = result.number;
    emit_move_vector(code, sizeof(Lanes), CONTEXT(saved_vectors[0]), result);
    emit_site(code, arithmetic);
    if (target.where == IN_CONTEXT) {
        // A mask is zero in all the lanes that were not compared.
        if (arithmetic->lanes == 1)
            EMIT(code, VINSERTPS, 16, 3, {result, result, result},
                 .immediate = CLEAR_ALL_BUT_FIRST);
        EMIT(code, VMOVUPS, bytes, 2, {result, result}, mask, true);
        emit_move_vector(code, sizeof(Lanes), target, result);
    } else if (target.where == IN_WINDOW) {
        emit_move_vector(code, 4 * arithmetic->lanes, target, result);
    } else if (arithmetic->lanes == 1) {
        EMIT(code, VMOVSS, 16, 3, {target, result, result}, mask, zeroes);
    } else {
        EMIT(code, VMOVUPS, bytes, 2, {target, result}, mask, zeroes);
    }
    emit_move_vector(code, sizeof(Lanes), result, CONTEXT(saved_vectors[0]));
}

static const ZydisMnemonic MNEMONICS[] = {
    [PLAN_MAX] = ZYDIS_MNEMONIC_VPMAXUD,           [PLAN_ADD] = ZYDIS_MNEMONIC_VPADDD,
    [PLAN_SUBTRACT] = ZYDIS_MNEMONIC_VPSUBD,       [PLAN_MULTIPLY] = ZYDIS_MNEMONIC_VPMULLD,
    [PLAN_SHUFFLE_BYTES] = ZYDIS_MNEMONIC_VPSHUFB, [PLAN_ADD_FLOATS] = ZYDIS_MNEMONIC_VADDPS,
    [PLAN_MULTIPLY_FLOATS] = ZYDIS_MNEMONIC_VMULPS};

// The steps work in the target itself if they can, or else in a register that the nest leaves
// alone, or else in a borrowed one. On one lane only the maximum has an instruction that keeps the
// other lanes; other steps work on all, and the first lane is then put into place.
void emit_plan(Code *code, const Arithmetic *arithmetic, Plan plan, uint32_t used,
               int vector_bytes) {
    Location target = in_register(arithmetic->result);
    int bytes = bytes_of(arithmetic);
    bool is_scalar = arithmetic->lanes == 1;
    bool is_scalar_max = is_scalar && plan.count > 0 && plan.steps[0].op == PLAN_MAX &&
                         is_in_register(plan.start, arithmetic->kept);
    bool needs_insert = is_scalar && !is_scalar_max;
    bool needs_other = needs_insert;
    Location *single = NULL; // an operand that only AVX-512 could broadcast
    for (int i = 0; i < plan.count; i++) {
        Location *operand = &plan.steps[i].operand;
        single = operand->is_single && !is_scalar_max && vector_bytes < 64 ? operand : single;
        needs_other |= single || (is_in_register(*operand, target.number) &&
                                  (i > 0 || plan.start.where != IN_REGISTER));
    }
    uint32_t unused = ~used & (vector_bytes == 64 ? UINT32_MAX : UINT16_MAX);
    Location work = !needs_other ? target
                    : unused     ? in_register(__builtin_ctz(unused))
                                 : find_other(arithmetic);
    if (needs_other && !unused)
        emit_move_vector(code, vector_bytes, CONTEXT(saved_vectors[1]), work);
    if (single) {
        emit_move_vector(code, bytes, work, *single);
        emit_move_vector(code, bytes, CONTEXT(broadcast), work);
    }
    Location so_far = plan.start;
    if (so_far.where != IN_REGISTER || (plan.count == 0 && !is_scalar))
        emit_move_vector(code, bytes, so_far = work, plan.start);
    for (int i = 0; i < plan.count; i++, so_far = work) {
        Location operand =
            single && plan.steps[i].operand.is_single ? CONTEXT(broadcast) : plan.steps[i].operand;
        Location to = i + 1 == plan.count && !needs_insert ? target : work;
        emit_vector(code, (VectorInstruction){is_scalar_max ? ZYDIS_MNEMONIC_VMAXSS
                                                            : MNEMONICS[plan.steps[i].op],
                                              bytes, 3, .operands = {to, so_far, operand}});
    }
    if (needs_insert)
        EMIT(code, VMOVSS, 16, 3, {target, in_register(arithmetic->kept), so_far});
    if (needs_other && !unused)
        emit_move_vector(code, vector_bytes, work, CONTEXT(saved_vectors[1]));
}
