#include "isa/replay_context.h"

#include <asm/prctl.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "isa/effect.h"
#include "support/list.h"

// A signal's frame goes below the context.
enum { SIGNAL_ROOM = 256 << 10 };

static const int FAULTS[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};

// Signal handlers belong to the whole process, so these cannot be part of a context.
static struct sigaction earlier_actions[COUNT_OF(FAULTS)];
static _Thread_local Context *running;

void context_enter_xmm(Context *context), context_leave_xmm(void);
void context_enter_ymm(Context *context), context_leave_ymm(void);
void context_enter_zmm(Context *context), context_leave_zmm(void);

_Static_assert(offsetof(Context, general) == 2560 && offsetof(Context, masks) == 2688 &&
                   offsetof(Context, flags) == 2752 && offsetof(Context, resume) == 2760 &&
                   offsetof(Context, our_stack) == 2768,
               "the assembly below has these numbers");

// There is an entry and an exit for each width. While the upper halves of the registers are in use,
// each change between SSE and VEX instructions takes Intel's processors some hundred cycles.
// clang-format off
__asm__(".text\n"
        ".macro each_register action, vector\n"
        "  .set at, 0\n"
        "  .irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
        "    \\action vmovups, %\\vector\\n, 64*\\n\n"
        "  .endr\n"
        "  .irp name, rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15\n"
        "    .if at != 32\n      \\action mov, %\\name, 2560+at\n    .endif\n"
        "    .set at, at + 8\n"
        "  .endr\n"
        "  .ifc \\vector, zmm\n"
        "    .irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31\n"
        "      \\action vmovups, %zmm\\n, 64*\\n\n"
        "    .endr\n"
        "    .irp n, 0, 1, 2, 3, 4, 5, 6, 7\n      \\action kmovq, %k\\n, 2688+8*\\n\n    .endr\n"
        "  .endif\n"
        ".endm\n"
        ".macro load_register move, name, at\n  \\move \\at(%rsp), \\name\n.endm\n"
        ".macro store_register move, name, at\n  \\move \\name, \\at(%rsp)\n.endm\n"
        ".irp vector, xmm, ymm, zmm\n"
        ".globl context_enter_\\vector, context_leave_\\vector\n"
        "context_enter_\\vector :\n"
        "  .irp name, rbx, rbp, r12, r13, r14, r15\n  push %\\name\n  .endr\n"
        "  mov %rsp, 2768(%rdi)\n"
        "  mov %rdi, %rsp\n"
        "  push 2752(%rsp)\n"
        "  popfq\n"
        "  vzeroupper\n"
        "  each_register load_register, \\vector\n"
        "  jmp *2760(%rsp)\n"
        "context_leave_\\vector :\n"
        "  each_register store_register, \\vector\n"
        "  pushfq\n"
        "  pop 2752(%rsp)\n"
        "  mov 2768(%rsp), %rsp\n"
        "  .irp name, r15, r14, r13, r12, rbp, rbx\n  pop %\\name\n  .endr\n"
        "  vzeroupper\n"
        "  ret\n"
        ".endr\n");
// clang-format on

bool context_is_supported(void) {
    return __builtin_cpu_supports("avx2") &&
           (!__builtin_cpu_supports("avx512f") || __builtin_cpu_supports("avx512vl"));
}

Context *context_new(void) {
    char *room = mmap(NULL, SIGNAL_ROOM + sizeof(Context), PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (room == MAP_FAILED)
        return NULL;
    return (Context *)(room + SIGNAL_ROOM);
}

void context_free(Context *context) {
    if (context)
        munmap((char *)context - SIGNAL_ROOM, SIGNAL_ROOM + sizeof *context);
}

void context_set_registers(Context *context, const Registers *registers) {
    context->flags = registers->flags & STATUS_FLAGS;
    memcpy(context->general, registers->general, sizeof context->general);
    memcpy(context->masks, registers->mask, sizeof context->masks);
    for (int i = 0; i < PIECE_COUNT; i++)
        memcpy(context->vectors[i % VECTOR_REGISTERS] + i / VECTOR_REGISTERS * VECTOR_LANES,
               registers->vector[i], sizeof registers->vector[i]);
}

bool context_select_window(const void *window) {
    return syscall(SYS_arch_prctl, ARCH_SET_GS, window) == 0;
}

static void on_fault(int signal, siginfo_t *info, void *state) {
    greg_t *registers = ((ucontext_t *)state)->uc_mcontext.gregs;
    Context *context = running;
    if (!context || (uintptr_t)registers[REG_RSP] != (uintptr_t)context) {
        // It is one of our own, and comes again for whoever handled it before.
        context_release_faults();
        return;
    }
    context->exit = EXIT_BY_FAULT;
    context->fault_address = signal == SIGSEGV ? (uintptr_t)info->si_addr : 0;
    context->resume = (uint64_t)registers[REG_RIP];
    registers[REG_RIP] = (greg_t)context->leave_address;
}

void context_catch_faults(void) {
    struct sigaction action = {.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO};
    for (size_t i = 0; i < COUNT_OF(FAULTS); i++)
        sigaction(FAULTS[i], &action, &earlier_actions[i]);
}

void context_release_faults(void) {
    for (size_t i = 0; i < COUNT_OF(FAULTS); i++)
        sigaction(FAULTS[i], &earlier_actions[i], NULL);
}

void context_run(Context *context, int vector_bytes) {
    static void (*const ENTRIES[])(Context *) = {context_enter_xmm, context_enter_ymm,
                                                 context_enter_zmm};
    static void (*const EXITS[])(void) = {context_leave_xmm, context_leave_ymm, context_leave_zmm};
    running = context;
    context->leave_address = (uintptr_t)EXITS[vector_bytes / 32];
    ENTRIES[vector_bytes / 32](context);
    running = NULL;
}
