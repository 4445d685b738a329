// Which file a piece of the program's code comes from.
#pragma once

#include "target/target.h"

typedef struct {
    uint64_t begin, end;
    uint64_t file_address; // of `begin`, as a disassembler shows it
    char name[64];         // without its folder, and printable
    char path[PATH_MAX];
    bool is_system_library;                     // the system's C, C++ or maths library
    uint64_t exit_function, backtrace_function; // where that has them in memory, if it does
} Module;

// Remembers the code that it has found, so it still answers once the program is gone.
typedef LIST(Module) Modules;

// For an absolute path.
bool modules_is_system_library(const char *path);
// NULL for code that belongs to no file.
const Module *modules_find(Modules *modules, TargetThread *thread, uint64_t address);

// A place in the code as users see it.
typedef struct {
    char module[64]; // empty for code that belongs to no file
    uint64_t address;
    bool is_system_library;
} CodeAddress;

CodeAddress modules_locate(Modules *modules, TargetThread *thread, uint64_t address);
bool code_address_equal(const CodeAddress *a, const CodeAddress *b);

typedef struct {
    char text[88];
} CodeAddressText;

// "program+0x4010", or the bare address for code that belongs to no file.
CodeAddressText code_address_text(const CodeAddress *code);
