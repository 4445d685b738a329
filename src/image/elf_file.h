#pragma once

#include <gelf.h>
#include <stdint.h>

#include "support/error.h"

// Succeeds for an x86-64 ELF program or a script; otherwise says what the file is.
bool elf_check_program(const char *path, Error *error);

// Succeeds for x86-64. `elf` may be NULL.
bool elf_check_header(Elf *elf, const char *path, GElf_Ehdr *header, Error *error);
// Such as "a Mach-O file", if the bytes begin like code for another system; else NULL.
const char *elf_foreign_format(const uint8_t *bytes, size_t size);
// Always false.
bool elf_refuse_foreign(const char *path, const char *format, Error *error);

// The address that a disassembler shows for the byte at this offset of the file.
bool elf_address_of_offset(const char *path, uint64_t offset, uint64_t *address);
// The same for a symbol that a library exports; 0 if it has none of that name.
uint64_t elf_address_of_export(const char *path, const char *name);
