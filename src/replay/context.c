#include "replay/context.h"

#include <asm/prctl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <ucontext.h>
#include <unistd.h>

#include "support/list.h"

// A signal's frame goes below the context.
enum { SIGNAL_ROOM = 256 << 10 };

static const int FAULTS[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL};

// Signal handlers belong to the whole process, so these cannot be part of a context.
static struct sigaction earlier_actions[COUNT_OF(FAULTS)];
static _Thread_local Context *running;

void context_enter_wide(Context *context), context_leave_wide(void);
void context_enter_narrow(Context *context), context_leave_narrow(void);

_Static_assert(offsetof(Context, vectors) == 128 && offsetof(Context, flags) == 640 &&
                   offsetof(Context, resume) == 648 && offsetof(Context, our_stack) == 656,
               "the assembly below has these numbers");

// clang-format off
__asm__(".text\n"
        ".macro each_register action, vector\n"
        "  .set at, 0\n"
        "  .irp name, rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15\n"
        "    .if at != 32\n"
        "      \\action mov, %\\name, at\n"
        "    .endif\n"
        "    .set at, at + 8\n"
        "  .endr\n"
        "  .irp number, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
        "    \\action vmovups, %\\vector\\number, at\n"
        "    .set at, at + 32\n"
        "  .endr\n"
        ".endm\n"
        ".macro load_register move, name, at\n  \\move \\at(%rsp), \\name\n.endm\n"
        ".macro store_register move, name, at\n  \\move \\name, \\at(%rsp)\n.endm\n"
        ".macro entry_and_exit enter, leave, vector\n"
        ".globl \\enter, \\leave\n"
        "\\enter:\n"
        "  .irp name, rbx, rbp, r12, r13, r14, r15\n  push %\\name\n  .endr\n"
        "  mov %rsp, 656(%rdi)\n"
        "  mov %rdi, %rsp\n"
        "  push 640(%rsp)\n"
        "  popfq\n"
        "  vzeroupper\n"
        "  each_register load_register, \\vector\n"
        "  jmp *648(%rsp)\n"
        "\\leave:\n"
        "  each_register store_register, \\vector\n"
        "  pushfq\n"
        "  pop 640(%rsp)\n"
        "  mov 656(%rsp), %rsp\n"
        "  .irp name, r15, r14, r13, r12, rbp, rbx\n  pop %\\name\n  .endr\n"
        "  vzeroupper\n"
        "  ret\n"
        ".endm\n"
        "entry_and_exit context_enter_wide, context_leave_wide, ymm\n"
        "entry_and_exit context_enter_narrow, context_leave_narrow, xmm\n");
// clang-format on

bool context_is_supported(void) {
    return __builtin_cpu_supports("avx2");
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

void context_run(Context *context, bool is_wide) {
    running = context;
    context->leave_address = (uintptr_t)(is_wide ? context_leave_wide : context_leave_narrow);
    (is_wide ? context_enter_wide : context_enter_narrow)(context);
    running = NULL;
}
