#include "isa/x86/kernel_registers.h"

#include <cpuid.h>
#include <pthread.h>
#include <stddef.h>
#include <string.h>

// The standard XSAVE layout.
enum { XMM_OFFSET = 160, COMPONENTS_OFFSET = 512, UPPER_OFFSET = 576, HALF_BYTES = 16 };
enum { COMPONENT_SSE = 2, COMPONENT_AVX = 4 };
// What the kernel leaves in rax of a thread whose system call it means to restart.
enum { FIRST_RESTART_CODE = -516, LAST_RESTART_CODE = -512 };

#define FIELD(name) offsetof(struct user_regs_struct, name)
static const size_t GENERAL_FIELDS[GENERAL_COUNT] = {
    FIELD(rax), FIELD(rcx), FIELD(rdx), FIELD(rbx), FIELD(rsp), FIELD(rbp), FIELD(rsi), FIELD(rdi),
    FIELD(r8),  FIELD(r9),  FIELD(r10), FIELD(r11), FIELD(r12), FIELD(r13), FIELD(r14), FIELD(r15),
};

Syscall kernel_entered_call(const KernelRegisters *registers) {
    const KernelRegisters *r = registers;
    return (Syscall){(long)r->orig_rax, {r->rdi, r->rsi, r->rdx, r->r10, r->r8, r->r9}, 0};
}

void kernel_change_call(KernelRegisters *registers, const Syscall *call) {
    registers->orig_rax = (uint64_t)call->number;
    for (int i = 0; i < 6; i++)
        memcpy((char *)registers + GENERAL_FIELDS[syscall_argument_register(i)],
               &call->arguments[i], 8);
}

void kernel_prepare_call(KernelRegisters *registers, uint64_t address, const Syscall *call) {
    kernel_change_call(registers, call);
    registers->orig_rax = (uint64_t)-1; // no restart
    registers->rax = (uint64_t)call->number;
    registers->rip = address;
}

static bool has_upper_halves(const KernelState *state) {
    return state->extent.iov_len >= UPPER_OFFSET + VECTOR_COUNT * HALF_BYTES;
}

// The components of AVX-512, whose places differ among processors. 0 if there is none.
enum { MASKS = 5, UPPER_PIECES, FURTHER_VECTORS, PIECE_BYTES = 4 * VECTOR_LANES };
static unsigned avx512_offsets[FURTHER_VECTORS + 1];

static void find_avx512_offsets(void) {
    unsigned other;
    for (unsigned i = MASKS; i <= FURTHER_VECTORS && __builtin_cpu_supports("avx512f"); i++)
        __cpuid_count(0xd, i, other, avx512_offsets[i], other, other);
    (void)other;
}

static void exchange(KernelState *state, int component, size_t offset, void *ours, size_t size,
                     bool sets) {
    static const uint8_t ZEROS[MASK_COUNT * sizeof(uint64_t)];
    uint8_t *theirs = state->extended + avx512_offsets[component] + offset;
    memcpy(sets ? theirs : ours, sets ? ours : theirs, size);
    if (memcmp(ours, ZEROS, size) != 0)
        state->extended[COMPONENTS_OFFSET] |= 1 << component;
}

static void exchange_avx512(KernelState *state, Registers *registers, bool sets) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_avx512_offsets);
    size_t last = avx512_offsets[FURTHER_VECTORS];
    if (last == 0 || state->extent.iov_len < last + 2 * VECTOR_COUNT * PIECE_BYTES)
        return;
    state->extended[COMPONENTS_OFFSET] &= (1 << MASKS) - 1;
    exchange(state, MASKS, 0, registers->mask, sizeof registers->mask, sets);
    for (size_t i = 0; i < VECTOR_COUNT; i++) {
        exchange(state, UPPER_PIECES, i * PIECE_BYTES, registers->vector[VECTOR_REGISTERS + i],
                 PIECE_BYTES, sets);
        for (size_t half = 0; half < 2; half++)
            exchange(state, FURTHER_VECTORS, (2 * i + half) * PIECE_BYTES,
                     registers->vector[half * VECTOR_REGISTERS + VECTOR_COUNT + i], PIECE_BYTES,
                     sets);
    }
}

void kernel_state_export(KernelState *state, Registers *registers) {
    KernelRegisters *general = &state->general;
    if ((int64_t)general->orig_rax >= 0 && (int64_t)general->rax >= FIRST_RESTART_CODE &&
        (int64_t)general->rax <= LAST_RESTART_CODE) {
        general->rax = general->orig_rax;
        general->rip -= SYSCALL_LENGTH;
    }
    *registers = (Registers){.rip = general->rip,
                             .flags = general->eflags,
                             .fs_base = general->fs_base,
                             .gs_base = general->gs_base};
    for (int i = 0; i < GENERAL_COUNT; i++)
        memcpy(&registers->general[i], (char *)general + GENERAL_FIELDS[i], sizeof(uint64_t));
    for (int i = 0; i < VECTOR_COUNT; i++) {
        memcpy(registers->vector[i], state->extended + XMM_OFFSET + HALF_BYTES * i, HALF_BYTES);
        if (has_upper_halves(state))
            memcpy(registers->vector[i] + 4, state->extended + UPPER_OFFSET + HALF_BYTES * i,
                   HALF_BYTES);
    }
    exchange_avx512(state, registers, false);
}

void kernel_state_import(KernelState *state, const Registers *registers) {
    KernelRegisters *general = &state->general;
    general->rip = registers->rip;
    general->eflags = registers->flags;
    general->fs_base = registers->fs_base;
    general->gs_base = registers->gs_base;
    general->orig_rax = (uint64_t)-1; // no restart
    for (int i = 0; i < GENERAL_COUNT; i++)
        memcpy((char *)general + GENERAL_FIELDS[i], &registers->general[i], sizeof(uint64_t));
    bool uses_upper_halves = false;
    for (int i = 0; i < VECTOR_COUNT; i++) {
        for (int lane = 4; lane < VECTOR_LANES; lane++)
            uses_upper_halves |= registers->vector[i][lane] != 0;
        memcpy(state->extended + XMM_OFFSET + HALF_BYTES * i, registers->vector[i], HALF_BYTES);
        memcpy(state->extended + UPPER_OFFSET + HALF_BYTES * i, registers->vector[i] + 4,
               HALF_BYTES);
    }
    // While they count as in use, Intel's processors stall between SSE and VEX instructions.
    state->extended[COMPONENTS_OFFSET] &= ~COMPONENT_AVX;
    state->extended[COMPONENTS_OFFSET] |=
        COMPONENT_SSE | (has_upper_halves(state) && uses_upper_halves ? COMPONENT_AVX : 0);
    exchange_avx512(state, (Registers *)registers, true);
}
