#pragma once

#include <stdint.h>

#include "support/error.h"

// Succeeds for an x86-64 ELF program or a script; otherwise says what the file is.
bool elf_check_program(const char *path, Error *error);

// The address that a disassembler shows for the byte at this offset of the file.
bool elf_address_of_offset(const char *path, uint64_t offset, uint64_t *address);
