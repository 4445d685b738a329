#include "image/layout.h"

#include "support/bits.h"

// An object file's sections keep their places in the file. The base fits 32-bit relocations, and
// is unlike the sizes that code holds.
enum { OBJECT_BASE = 0x5b000000 };

static uint64_t section_address(const ElfImage *image, size_t index) {
    GElf_Shdr header;
    bool is_there = index != SHN_UNDEF && gelf_getshdr(elf_getscn(image->elf, index), &header);
    return is_there && header.sh_type != SHT_NOBITS ? OBJECT_BASE + header.sh_offset : 0;
}

// The global offset table is taken to lie at 0, and so is whatever the object does not define.
static void relocate(Extent *extent, const GElf_Rela *entry, uint64_t target) {
    uint64_t value = target + (uint64_t)entry->r_addend;
    uint64_t place = extent->address + entry->r_offset;
    size_t width = 4;
    switch (GELF_R_TYPE(entry->r_info)) {
    case R_X86_64_32:
    case R_X86_64_32S: break;
    case R_X86_64_64:
    case R_X86_64_PLTOFF64:
    case R_X86_64_GOTOFF64: width = 8; break;
    case R_X86_64_GOTPC64:
        width = 8;
        value = (uint64_t)entry->r_addend - place;
        break;
    case R_X86_64_PC32:
    case R_X86_64_PLT32: value -= place; break;
    default: return;
    }
    if (entry->r_offset < extent->size && width <= extent->size - entry->r_offset)
        memcpy(extent->relocated + entry->r_offset, &value, width);
}

static bool apply_relocations(Layout *layout, Elf_Scn *section, const GElf_Shdr *header) {
    const ElfImage *image = layout->image;
    Extent *extent = (Extent *)layout_extent_at(layout, section_address(image, header->sh_info));
    Elf_Data *entries = elf_getdata(section, NULL);
    Elf_Data *symbols = elf_getdata(elf_getscn(image->elf, header->sh_link), NULL);
    if (!extent || !entries || !symbols)
        return true;
    if (!extent->relocated) {
        extent->relocated = malloc(extent->size);
        if (!extent->relocated)
            return false;
        extent->bytes = memcpy(extent->relocated, extent->bytes, extent->size);
    }
    GElf_Rela entry;
    GElf_Sym symbol;
    for (int i = 0; gelf_getrela(entries, i, &entry); i++)
        if (gelf_getsym(symbols, (int)GELF_R_SYM(entry.r_info), &symbol))
            relocate(extent, &entry, section_address(image, symbol.st_shndx) + symbol.st_value);
    return true;
}

static bool add_extent(Layout *layout, Extent extent) {
    const ElfImage *image = layout->image;
    if (extent.size == 0 || extent.address + extent.size < extent.address ||
        extent.file_offset > image->size || extent.size > image->size - extent.file_offset)
        return true;
    extent.bytes = image->bytes + extent.file_offset;
    return list_push(&layout->extents, extent);
}

static bool add_sections(Layout *layout) {
    const ElfImage *image = layout->image;
    size_t names = 0;
    elf_getshdrstrndx(image->elf, &names);
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(image->elf, section));) {
        if (!gelf_getshdr(section, &header) || !(header.sh_flags & SHF_ALLOC) ||
            header.sh_type == SHT_NOBITS)
            continue;
        const char *name = elf_strptr(image->elf, names, header.sh_name);
        name = name ? name : "";
        // The stubs that lead to other libraries are no functions.
        bool is_code = (header.sh_flags & SHF_EXECINSTR) && strncmp(name, ".plt", 4) != 0;
        uint64_t address = image->is_object ? OBJECT_BASE + header.sh_offset : header.sh_addr;
        if (!add_extent(layout, (Extent){address, header.sh_size, header.sh_addr, header.sh_offset,
                                         .name = name, .is_code = is_code}))
            return false;
    }
    return true;
}

static bool add_segments(Layout *layout) {
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(layout->image->elf, i, &segment); i++)
        if (segment.p_type == PT_LOAD &&
            !add_extent(layout,
                        (Extent){segment.p_vaddr, segment.p_filesz, segment.p_vaddr,
                                 segment.p_offset, .name = "", .is_code = segment.p_flags & PF_X}))
            return false;
    return true;
}

static int by_address(const void *first, const void *second) {
    return ORDER_OF(((const Extent *)first)->address, ((const Extent *)second)->address);
}

// Extents that share bytes of the file could otherwise add up to far more than the file.
static void drop_overlaps(Layout *layout) {
    list_sort(&layout->extents, by_address);
    size_t kept = 0;
    uint64_t end = 0;
    uint64_t room = 2 * layout->image->size;
    for (size_t i = 0; i < layout->extents.count; i++) {
        Extent extent = layout->extents.items[i];
        if (extent.address < end || extent.size > room)
            continue;
        layout->extents.items[kept++] = extent;
        end = extent.address + extent.size;
        room -= extent.size;
    }
    layout->extents.count = kept;
}

bool layout_read(Layout *layout, const ElfImage *image, Error *error) {
    GElf_Ehdr file;
    *layout = (Layout){.image = image};
    layout->has_fixed_addresses = gelf_getehdr(image->elf, &file) && file.e_type != ET_DYN;
    if (!add_sections(layout) || (layout->extents.count == 0 && !add_segments(layout)))
        return error_no_memory(error);
    drop_overlaps(layout);
    GElf_Shdr header;
    for (Elf_Scn *at = NULL; image->is_object && (at = elf_nextscn(image->elf, at));)
        if (gelf_getshdr(at, &header) && header.sh_type == SHT_RELA &&
            !apply_relocations(layout, at, &header))
            return error_no_memory(error);
    return true;
}

void layout_free(Layout *layout) {
    for (size_t i = 0; i < layout->extents.count; i++)
        free(layout->extents.items[i].relocated);
    list_free(&layout->extents);
}

static int against_extent(const void *address, const void *item) {
    const Extent *extent = item;
    uint64_t at = *(const uint64_t *)address;
    return at < extent->address ? -1 : at - extent->address >= extent->size;
}

const Extent *layout_extent_at(const Layout *layout, uint64_t address) {
    return layout->extents.count == 0
               ? NULL
               : bsearch(&address, layout->extents.items, layout->extents.count, sizeof(Extent),
                         against_extent);
}

bool layout_copy(const Layout *layout, uint64_t address, void *bytes, size_t size) {
    const Extent *extent = layout_extent_at(layout, address);
    return extent && size <= extent->size - (address - extent->address) &&
           memcpy(bytes, extent->bytes + (address - extent->address), size);
}

uint64_t layout_symbol_address(const Layout *layout, const Symbol *symbol) {
    if (!symbol || !symbol->is_defined)
        return 0;
    return symbol->address +
           (layout->image->is_object ? section_address(layout->image, symbol->section) : 0);
}
