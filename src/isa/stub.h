// Lets our own processor compute an instruction's result: the instruction is copied into a small
// function, its stub, that takes its registers and its memory operand from a frame of ours.
#pragma once

#include "isa/effect.h"
#include "isa/x86/registers.h"

typedef struct {
    _Alignas(32) uint32_t vectors[VECTOR_COUNT + 1][VECTOR_LANES]; // the last is the memory operand
    uint64_t general[GENERAL_COUNT];
    uint64_t flags;
    uint64_t ours[GENERAL_COUNT]; // saved while the stub runs
} StubFrame;

typedef struct StubArea StubArea;
typedef void Stub(void);

StubArea *stub_area_new(void);
void stub_area_free(StubArea *area);
StubFrame *stub_frame(StubArea *area);

// Whether the instruction is pure and available, and all its registers are in the frame.
bool stub_supports(const Effect *effect);
// NULL if it is not supported, or if the area is full.
Stub *stub_build(StubArea *area, const Effect *effect);

static inline int stub_operand_words(const EffectOperand *operand) {
    return operand->kind == OPERAND_IMMEDIATE ? 0
           : operand->kind == OPERAND_GENERAL ? 2
                                              : VECTOR_LANES;
}

static inline uint32_t *stub_operand(StubFrame *frame, const EffectOperand *operand) {
    return operand->kind == OPERAND_GENERAL  ? (uint32_t *)&frame->general[operand->number]
           : operand->kind == OPERAND_VECTOR ? frame->vectors[operand->number]
                                             : frame->vectors[VECTOR_COUNT];
}

// The same for the instructions that use the extended state. Such a stub ignores the mask, unless
// it compresses or expands.
enum { EXTENDED_BYTES = 64, EXTENDED_LANES = 16, EXTENDED_OPERANDS = 3 };

typedef struct {
    // Operand i is in row i, even if it is a general or a mask register, and the result in row 0.
    _Alignas(EXTENDED_BYTES) uint32_t words[EXTENDED_OPERANDS][EXTENDED_LANES];
    uint64_t mask;
} ExtendedFrame;

typedef struct {
    uint8_t code[8];
    bool reads_target; // when it has no mask
    Stub *installed;   // once it has run
} ExtendedStub;

// False if the processor cannot safely run the instruction for us.
bool stub_prepare_extended(const Effect *effect, ExtendedStub *stub);
// False if the area is full.
bool stub_run_extended(StubArea *area, const Effect *effect, ExtendedStub *stub,
                       ExtendedFrame *frame);

// Where each word of a shuffle's target comes from. No table gives this: the processor runs the
// instruction on operands whose bytes are numbered, and the result says what went where.
typedef struct {
    struct {
        int8_t operand; // or one of these two
        uint8_t lane;
    } from[EXTENDED_LANES];
    // For each byte: 0 for a zero, or else one more than its place among those of all operands.
    uint8_t bytes[EXTENDED_BYTES];
} LaneMap;

enum { FROM_ZERO = -1, FROM_PIECES = -2 };

// `selector` has the words of that operand, if the effect has one.
LaneMap stub_find_lane_map(StubArea *area, const Effect *effect, Stub *stub,
                           const uint32_t *selector);
// The stub must have run before.
LaneMap stub_find_extended_lane_map(const Effect *effect, const ExtendedStub *stub,
                                    const uint32_t *selector, uint64_t mask);
