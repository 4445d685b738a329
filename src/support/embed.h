// Builds a file into the program, from the symbol NAME up to NAME_end.
#pragma once

#define EMBED(name, path)                                                          \
    __asm__(".section .rodata\n.globl " #name ", " #name "_end\n.balign 8\n" #name \
            ": .incbin \"" path "\"\n" #name "_end:\n.text")
