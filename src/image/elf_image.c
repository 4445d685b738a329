#include "image/elf_image.h"

#include <string.h>

#include "image/elf_file.h"

static bool lies_within(uint64_t offset, uint64_t size, uint64_t file_size) {
    return offset <= file_size && size <= file_size - offset;
}

// The data of the next section of that type. `section` starts as NULL.
static Elf_Data *next_table(const ElfImage *image, Elf_Scn **section, uint32_t type,
                            GElf_Shdr *header) {
    for (Elf_Data *data; (*section = elf_nextscn(image->elf, *section));)
        if (gelf_getshdr(*section, header) && header->sh_type == type &&
            (data = elf_getdata(*section, NULL)))
            return data;
    return NULL;
}

static bool add_symbols(ElfImage *image, uint32_t type) {
    Elf_Scn *section = NULL;
    GElf_Shdr header;
    GElf_Sym entry;
    Elf_Data *data = next_table(image, &section, type, &header);
    for (int i = 1; data && gelf_getsym(data, i, &entry); i++) {
        Symbol symbol = {.name = elf_strptr(image->elf, header.sh_link, entry.st_name),
                         .address = entry.st_value,
                         .size = entry.st_size,
                         .section = entry.st_shndx,
                         .is_defined = entry.st_shndx != SHN_UNDEF,
                         .is_function = GELF_ST_TYPE(entry.st_info) == STT_FUNC};
        symbol.is_exported = symbol.is_defined && GELF_ST_BIND(entry.st_info) == STB_GLOBAL &&
                             (image->is_object || type == SHT_DYNSYM);
        if (symbol.name && symbol.name[0] && GELF_ST_TYPE(entry.st_info) != STT_FILE &&
            !list_push(&image->symbols, symbol))
            return false;
    }
    return true;
}

static int by_name(const void *first, const void *second) {
    const Symbol *a = first;
    const Symbol *b = second;
    int order = strcmp(a->name, b->name);
    return order ? order : (b->is_defined + b->is_exported) - (a->is_defined + a->is_exported);
}

// The index of the first entry of the dynamic section with that tag and, for a name, that prefix.
static int find_dynamic(const ElfImage *image, int64_t tag, const char *prefix, GElf_Shdr *header,
                        GElf_Dyn *entry) {
    Elf_Scn *section = NULL;
    Elf_Data *data = next_table(image, &section, SHT_DYNAMIC, header);
    for (int i = 0; data && gelf_getdyn(data, i, entry); i++) {
        if (entry->d_tag != tag)
            continue;
        const char *name = prefix ? elf_strptr(image->elf, header->sh_link, entry->d_un.d_val) : "";
        if (!prefix || (name && strncmp(name, prefix, strlen(prefix)) == 0))
            return i;
    }
    return -1;
}

static bool is_program(const ElfImage *image, const GElf_Ehdr *header) {
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(image->elf, i, &segment); i++)
        if (segment.p_type == PT_INTERP)
            return true;
    GElf_Shdr section;
    GElf_Dyn flags;
    return header->e_type == ET_EXEC ||
           (find_dynamic(image, DT_FLAGS_1, NULL, &section, &flags) >= 0 &&
            (flags.d_un.d_val & DF_1_PIE));
}

static bool is_whole(const ElfImage *image, const GElf_Ehdr *header) {
    bool fits =
        lies_within(header->e_shoff, (uint64_t)header->e_shnum * header->e_shentsize, image->size);
    GElf_Shdr section;
    for (Elf_Scn *at = NULL; fits && (at = elf_nextscn(image->elf, at));)
        fits = gelf_getshdr(at, &section) &&
               (section.sh_type == SHT_NOBITS ||
                lies_within(section.sh_offset, section.sh_size, image->size));
    GElf_Phdr segment;
    for (int i = 0; fits && gelf_getphdr(image->elf, i, &segment); i++)
        fits = lies_within(segment.p_offset, segment.p_filesz, image->size);
    return fits;
}

bool elf_image_open(ElfImage *image, const uint8_t *bytes, size_t size, const char *label,
                    Error *error) {
    elf_version(EV_CURRENT);
    *image = (ElfImage){.elf = elf_memory((char *)bytes, size), .bytes = bytes, .size = size};
    GElf_Ehdr header;
    if (!elf_check_header(image->elf, label, &header, error))
        return false;
    image->is_object = header.e_type == ET_REL;
    image->is_program = is_program(image, &header);
    if (!is_whole(image, &header))
        return error_set(error, ERROR_INPUT, "%s is a truncated ELF file; supply the whole file",
                         label);
    if (!add_symbols(image, SHT_DYNSYM) || !add_symbols(image, SHT_SYMTAB))
        return error_no_memory(error);
    list_sort(&image->symbols, by_name);
    return true;
}

void elf_image_close(ElfImage *image) {
    elf_end(image->elf);
    list_free(&image->symbols);
    *image = (ElfImage){0};
}

const Symbol *elf_image_symbol_like(const ElfImage *image, const char *prefix) {
    size_t low = 0;
    for (size_t high = image->symbols.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(image->symbols.items[middle].name, prefix) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    const Symbol *symbol = low < image->symbols.count ? &image->symbols.items[low] : NULL;
    return symbol && strncmp(symbol->name, prefix, strlen(prefix)) == 0 ? symbol : NULL;
}

const Symbol *elf_image_symbol(const ElfImage *image, const char *name) {
    const Symbol *symbol = elf_image_symbol_like(image, name);
    return symbol && symbol->is_defined && strcmp(symbol->name, name) == 0 ? symbol : NULL;
}

uint64_t elf_image_section_size(const ElfImage *image, size_t section) {
    GElf_Shdr header;
    return gelf_getshdr(elf_getscn(image->elf, section), &header) ? header.sh_size : 0;
}

const uint8_t *elf_image_at(const ElfImage *image, uint64_t address, size_t *available) {
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(image->elf, i, &segment); i++) {
        uint64_t distance = address - segment.p_vaddr;
        if (segment.p_type == PT_LOAD && distance < segment.p_filesz) {
            *available = segment.p_filesz - distance;
            return image->bytes + segment.p_offset + distance;
        }
    }
    *available = 0;
    return NULL;
}

uint64_t elf_image_pointer_at(const ElfImage *image, uint64_t address) {
    Elf_Scn *section = NULL;
    GElf_Shdr header;
    GElf_Rela entry;
    for (Elf_Data *data; (data = next_table(image, &section, SHT_RELA, &header));)
        for (int i = 0; gelf_getrela(data, i, &entry); i++)
            if (entry.r_offset == address && GELF_R_TYPE(entry.r_info) == R_X86_64_RELATIVE)
                return (uint64_t)entry.r_addend;
    size_t available;
    const uint8_t *bytes = elf_image_at(image, address, &available);
    uint64_t pointer = 0;
    if (available >= sizeof pointer)
        memcpy(&pointer, bytes, sizeof pointer);
    return pointer;
}

uint64_t elf_image_find_need(const ElfImage *image, const char *prefix) {
    GElf_Shdr section;
    GElf_Dyn entry;
    int index = find_dynamic(image, DT_NEEDED, prefix, &section, &entry);
    return index < 0 ? 0 : section.sh_offset + (uint64_t)index * sizeof entry;
}
