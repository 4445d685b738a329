// An ELF file's code and data at the addresses where they would be loaded. An object file gets
// addresses as if it were linked alone.
#pragma once

#include "image/elf_image.h"

typedef struct {
    uint64_t address, size;
    uint64_t shown_address; // as a disassembler has it, which is 0 in an object file
    uint64_t file_offset;
    const uint8_t *bytes;
    uint8_t *relocated; // an own copy that `bytes` points to, or NULL
    const char *name;   // empty if the file has no sections
    bool is_code;
} Extent;

typedef struct {
    const ElfImage *image;
    LIST(Extent) extents; // by address, without overlaps
    bool has_fixed_addresses;
} Layout;

// layout_free is due in any case.
bool layout_read(Layout *layout, const ElfImage *image, Error *error);
void layout_free(Layout *layout);

// NULL where the file has no bytes.
const Extent *layout_extent_at(const Layout *layout, uint64_t address);
bool layout_copy(const Layout *layout, uint64_t address, void *bytes, size_t size);
// 0 unless the image defines the symbol.
uint64_t layout_symbol_address(const Layout *layout, const Symbol *symbol);
