// What stands in for arithmetic on floats: a marker in the trace, a maximum in the passes.
#include "replay/recoder.h"

enum { TEST_IDENTITY = 0x1000 }; // plus the condition

static void note_operand(Recoder *recoder, int number, int side) {
    size_t slot = 2 * recoder->sites.count + (size_t)side;
    encode_vector(&recoder->codes[TRACE_CODE], VMOVSS_STORE, false, number, 0,
                  in_context(offsetof(Context, site_operands) + slot * sizeof(uint32_t)));
}

static void emit_marker(Recoder *recoder, const Arithmetic *arithmetic) {
    Code *code = &recoder->codes[TRACE_CODE];
    // The clock counts sixteenths of a tick in its lowest byte.
    Rm marker = in_context(offsetof(Context, clocks[arithmetic->effect == ADDS]) + 1);
    int target = arithmetic->target;
    int noted = arithmetic->how.commutes ? 2 : 0;
    for (int i = 0; i < noted; i++)
        if (arithmetic->sources[i].where == IN_REGISTER)
            note_operand(recoder, arithmetic->sources[i].number, i);
    // The operand is read all the same, so that its page joins the footprint.
    for (int i = 0; i < arithmetic->source_count; i++) {
        if (arithmetic->sources[i].where == IN_REGISTER)
            continue;
        if (arithmetic->is_scalar)
            encode_vector(code, VINSERTPS, false, target, arithmetic->kept, arithmetic->sources[i]);
        else
            encode_vector(code, VMOVUPS_LOAD, arithmetic->is_wide, target, 0,
                          arithmetic->sources[i]);
        if (i < noted)
            note_operand(recoder, target, i);
    }
    if (arithmetic->is_scalar)
        encode_vector(code, VINSERTPS, false, target, arithmetic->kept, marker);
    else
        encode_vector(code, VBROADCASTSS, arithmetic->is_wide, target, 0, marker);
}

static void emit_maximum(Code *code, Arithmetic arithmetic) {
    Rm *sources = arithmetic.sources;
    // The target must be read before it is written.
    int first = arithmetic.is_scalar ? arithmetic.kept : arithmetic.target;
    for (int i = 1; i < arithmetic.source_count; i++) {
        if (!rm_is_register(sources[i], first))
            continue;
        sources[i] = sources[0];
        sources[0] = in_register(first);
    }
    if (arithmetic.source_count == 1)
        encode_vector(code, arithmetic.is_scalar ? VINSERTPS : VMOVUPS_LOAD, arithmetic.is_wide,
                      arithmetic.target, arithmetic.is_scalar ? arithmetic.kept : 0, sources[0]);
    for (int i = 1; i < arithmetic.source_count; i++)
        encode_vector(code, arithmetic.is_scalar ? VMAXSS : VPMAXUD, arithmetic.is_wide,
                      arithmetic.target, i == 1 ? sources[0].number : arithmetic.target,
                      sources[i]);
}

void arithmetic_emit(Recoder *recoder, Arithmetic arithmetic) {
    if (recoder->sites.count == MAX_SITES)
        recoder_refuse(recoder, "its code is too large");
    recoder->computes = true;
    recoder->chooses |= arithmetic.effect == CHOOSES;
    recoder->state.kinds.vector_keys |= 1 << arithmetic.target;
    emit_marker(recoder, &arithmetic);
    Code *code = &recoder->codes[PASS_CODE];
    size_t begin = code->length;
    emit_maximum(code, arithmetic);
    recoder_require(recoder, list_push(&recoder->sites,
                                       (ArithmeticSite){arithmetic, begin, code->length, {0}}));
}

// Returns a vector register other than `busy`, whose contents wait in the context.
static int borrow_vector(const Recoder *recoder, Code *code, int busy) {
    int spare = busy == 0;
    encode_vector(code, VMOVUPS_STORE, recoder->has_vex, spare, 0, CONTEXT(saved_vector));
    return spare;
}

static void return_vector(const Recoder *recoder, Code *code, int spare) {
    encode_vector(code, VMOVUPS_LOAD, recoder->has_vex, spare, 0, CONTEXT(saved_vector));
}

void arithmetic_test(Recoder *recoder, const Rm *operands, int count, bool is_general) {
    recoder->computes = true;
    recoder->state.kinds.flags = STATUS_FLAG_BITS;
    FOR_BOTH (recoder, code) {
        for (int i = 0; i < 2; i++) {
            Rm operand = operands[i % count];
            Rm slot = in_context(offsetof(Context, tested) + sizeof(uint32_t) * (size_t)i);
            if (is_general) {
                encode_general(code, MOV_STORE, 4, operand.number, slot);
            } else if (operand.where == IN_REGISTER) {
                encode_vector(code, VMOVSS_STORE, false, operand.number, 0, slot);
            } else {
                int spare = borrow_vector(recoder, code, NO_REGISTER);
                encode_vector(code, VBROADCASTSS, false, spare, 0, operand);
                encode_vector(code, VMOVSS_STORE, false, spare, 0, slot);
                return_vector(recoder, code, spare);
            }
        }
    }
}

void arithmetic_join_test(Recoder *recoder, int target, bool is_wide, int condition) {
    Code *code = &recoder->codes[PASS_CODE];
    Arithmetic join = {.target = target,
                       .is_wide = is_wide,
                       .source_count = 2,
                       .sources = {in_register(target), CONTEXT(outgoing)},
                       .effect = CHOOSES,
                       .how.identity = TEST_IDENTITY + (uint32_t)condition};
    arithmetic_emit(recoder, join);
    int spare = borrow_vector(recoder, code, target);
    join.sources[1] = in_register(spare);
    for (size_t i = 0; i < 2; i++) {
        encode_vector(code, VBROADCASTSS, is_wide, spare, 0,
                      in_context(offsetof(Context, tested) + sizeof(uint32_t) * i));
        arithmetic_emit(recoder, join);
    }
    return_vector(recoder, code, spare);
}
