// The runner is built into bin2onnx: as a program, and as an archive to link with object files.
#include "host/embedded_runner.h"

#define EMBED(name, path)                                                          \
    __asm__(".section .rodata\n.globl " #name ", " #name "_end\n.balign 8\n" #name \
            ": .incbin \"" path "\"\n" #name "_end:\n.text")

EMBED(runner_program, RUNNER_PROGRAM);
EMBED(runner_archive, RUNNER_ARCHIVE);
