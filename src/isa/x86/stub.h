// Lets our own processor compute an instruction's result: the instruction is copied into a small
// function that takes its registers and its memory operand from a frame of ours.
#pragma once

#include "isa/x86/decode.h"
#include "isa/x86/registers.h"

typedef struct {
    _Alignas(32) uint32_t vectors[VECTOR_COUNT + 1][VECTOR_LANES]; // the last is the memory operand
    uint64_t general[GENERAL_COUNT];
    uint64_t flags;
    uint64_t ours[GENERAL_COUNT];
} StubFrame;

typedef struct StubArea StubArea;
typedef void Stub(void);

StubArea *stub_area_new(void);
void stub_area_free(StubArea *area);
StubFrame *stub_frame(StubArea *area);

// Whether the instruction belongs to an extension that we follow and that this processor has.
bool stub_processor_has(const Decoded *decoded);
// Whether it can neither fault nor touch anything but the registers and operand in the frame.
bool stub_supports(const Decoded *decoded);
// NULL if the area is full or the instruction cannot be encoded again.
Stub *stub_build(StubArea *area, const uint8_t *bytes, const Decoded *decoded);
// The same for finished code of less than a page.
Stub *stub_install(StubArea *area, const uint8_t *bytes, size_t length);
