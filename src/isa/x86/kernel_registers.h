// An x86-64 thread as Linux shows it to a tracer, and the instructions that a tracer needs.
#pragma once

#include <elf.h>
#include <stdbool.h>
#include <sys/uio.h>
#include <sys/user.h>

#include "isa/x86/registers.h"

// int3, which traps with the program counter behind it.
enum { BREAKPOINT_INSTRUCTION = 0xcc, BREAKPOINT_LENGTH = 1 };
enum { SYSCALL_INSTRUCTION = 0x050f, SYSCALL_LENGTH = 2 };
// A function may use this much below the stack pointer.
enum { RED_ZONE_BYTES = 128 };
enum { VECTOR_REGISTER_SET = NT_X86_XSTATE };

// The register set NT_PRSTATUS.
typedef struct user_regs_struct KernelRegisters;
#define KERNEL_PC(registers) ((registers)->rip)
#define KERNEL_SP(registers) ((registers)->rsp)
#define KERNEL_RESULT(registers) ((registers)->rax)

// The call that the thread has just entered.
Syscall kernel_entered_call(const KernelRegisters *registers);
// Makes it enter this one in its place. The number -1 makes the kernel skip the call.
void kernel_change_call(KernelRegisters *registers, const Syscall *call);
// Puts the thread just before making this call, with the instruction at `address`.
void kernel_prepare_call(KernelRegisters *registers, uint64_t address, const Syscall *call);

typedef struct {
    KernelRegisters general;
    uint8_t extended[16384]; // VECTOR_REGISTER_SET, in the standard XSAVE layout
    struct iovec extent;     // how much of that the kernel has filled
} KernelState;

// A call that the kernel means to restart appears as not yet made.
void kernel_state_export(KernelState *state, Registers *registers);
// What Registers does not have stays as it is in `state`.
void kernel_state_import(KernelState *state, const Registers *registers);
