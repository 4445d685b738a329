// The symbols and the data of a library, an object file or a program, read without loading it.
#pragma once

#include <gelf.h>
#include <stdint.h>

#include "support/error.h"
#include "support/list.h"

typedef struct {
    const char *name;
    uint64_t address, size; // in an object file, the address counts from its section's start
    size_t section;
    bool is_defined, is_function, is_exported;
} Symbol;

typedef struct {
    Elf *elf;
    const uint8_t *bytes;
    size_t size;
    bool is_object, is_program;
    LIST(Symbol) symbols; // by name, defined ones first
} ElfImage;

// Fails unless the bytes are a whole x86-64 ELF file. They must outlive the image, and
// elf_image_close is due in any case.
bool elf_image_open(ElfImage *image, const uint8_t *bytes, size_t size, const char *label,
                    Error *error);
void elf_image_close(ElfImage *image);

// NULL unless the image defines it.
const Symbol *elf_image_symbol(const ElfImage *image, const char *name);
// The first symbol whose name begins so, defined or not.
const Symbol *elf_image_symbol_like(const ElfImage *image, const char *prefix);
uint64_t elf_image_section_size(const ElfImage *image, size_t section);

// These need a linked image. `available` gets the number of bytes from the address on.
const uint8_t *elf_image_at(const ElfImage *image, uint64_t address, size_t *available);
// The address that the word at `address` holds once the image is loaded; 0 if there is none.
uint64_t elf_image_pointer_at(const ElfImage *image, uint64_t address);
// Where in the file the entry lies that asks for a library whose name begins so; 0 if none does.
uint64_t elf_image_find_need(const ElfImage *image, const char *prefix);
