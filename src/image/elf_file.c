#include "image/elf_file.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "support/file.h"
#include "support/list.h"

static Elf *read_elf(int fd) {
    elf_version(EV_CURRENT);
    return elf_begin(fd, ELF_C_READ, NULL);
}

const char *elf_foreign_format(const uint8_t *bytes, size_t size) {
    static const struct {
        const char *magic, *name;
    } FORMATS[] = {{"MZ", "a Windows PE file"},           {"\x64\x86", "a Windows COFF object"},
                   {"\xcf\xfa\xed\xfe", "a Mach-O file"}, {"\xce\xfa\xed\xfe", "a Mach-O file"},
                   {"\xca\xfe\xba\xbe", "a Mach-O file"}, {"BC\xc0\xde", "LLVM bitcode"}};
    for (size_t i = 0; i < COUNT_OF(FORMATS); i++)
        if (size >= 4 && memcmp(bytes, FORMATS[i].magic, strlen(FORMATS[i].magic)) == 0)
            return FORMATS[i].name;
    return NULL;
}

bool elf_refuse_foreign(const char *path, const char *format, Error *error) {
    return error_set(error, ERROR_INPUT,
                     "%s is not an x86-64 ELF file (it is %s); supply a build for x86-64 Linux",
                     path, format);
}

bool elf_check_header(Elf *elf, const char *path, GElf_Ehdr *header, Error *error) {
    if (!elf || !gelf_getehdr(elf, header))
        return error_set(error, ERROR_INPUT, "%s is a damaged ELF file", path);
    switch (header->e_ident[EI_CLASS] == ELFCLASS32 && header->e_machine == EM_X86_64
                ? EM_386
                : header->e_machine) {
    case EM_X86_64: return true;
    case EM_AARCH64:
    case EM_ARM: return elf_refuse_foreign(path, "built for Arm", error);
    case EM_386: return elf_refuse_foreign(path, "built for 32-bit x86", error);
    case EM_CUDA:
    case EM_AMDGPU: return elf_refuse_foreign(path, "built for a GPU", error);
    default: return elf_refuse_foreign(path, "built for another processor", error);
    }
}

static bool check_segments(Elf *elf, const char *path, uint64_t file_size, Error *error) {
    size_t count;
    if (elf_getphdrnum(elf, &count) != 0 || count == 0)
        return error_set(error, ERROR_INPUT, "%s is a damaged ELF file: it has no segments", path);
    for (size_t i = 0; i < count; i++) {
        GElf_Phdr segment;
        if (!gelf_getphdr(elf, (int)i, &segment) || segment.p_offset > file_size ||
            segment.p_filesz > file_size - segment.p_offset)
            return error_set(error, ERROR_INPUT, "%s is a truncated ELF file", path);
    }
    return true;
}

static bool check_elf(Elf *elf, const char *path, uint64_t file_size, Error *error) {
    GElf_Ehdr header;
    if (!elf_check_header(elf, path, &header, error))
        return false;
    if ((header.e_type != ET_EXEC && header.e_type != ET_DYN) || header.e_entry == 0)
        return error_set(error, ERROR_INPUT,
                         "%s is a library or an object file, not a program; name it without --",
                         path);
    return check_segments(elf, path, file_size, error);
}

static bool check_open_file(int fd, const char *path, Error *error) {
    struct stat status;
    if (fstat(fd, &status) != 0 || !S_ISREG(status.st_mode))
        return error_set(error, ERROR_INPUT, "%s is not a regular file", path);
    unsigned char magic[4] = {0};
    if (pread(fd, magic, sizeof magic, 0) < 0)
        return error_set(error, ERROR_INPUT, "cannot read %s: %s", path, strerror(errno));
    if (memcmp(magic, "#!", 2) == 0)
        return true;
    if (elf_foreign_format(magic, sizeof magic))
        return elf_refuse_foreign(path, elf_foreign_format(magic, sizeof magic), error);
    if (memcmp(magic, ELFMAG, SELFMAG) != 0)
        return error_set(error, ERROR_INPUT, "%s is not an x86-64 ELF file", path);
    Elf *elf = read_elf(fd);
    bool ok = check_elf(elf, path, (uint64_t)status.st_size, error);
    elf_end(elf);
    return ok;
}

bool elf_check_program(const char *path, Error *error) {
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return error_set(error, ERROR_INPUT, "cannot read %s: %s", path, strerror(errno));
    return check_open_file(fd, path, error) &&
           (access(path, X_OK) == 0 ||
            error_set(error, ERROR_INPUT, "%s is not executable (try chmod +x)", path));
}

bool elf_address_of_offset(const char *path, uint64_t offset, uint64_t *address) {
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return false;
    Elf *elf = read_elf(fd);
    bool found = false;
    GElf_Phdr segment;
    for (int i = 0; elf && !found && gelf_getphdr(elf, i, &segment); i++) {
        found = segment.p_type == PT_LOAD && offset - segment.p_offset < segment.p_filesz;
        if (found)
            *address = segment.p_vaddr + (offset - segment.p_offset);
    }
    elf_end(elf);
    return found;
}

uint64_t elf_address_of_export(const char *path, const char *name) {
    AUTO_CLOSE int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    Elf *elf = fd < 0 ? NULL : read_elf(fd);
    uint64_t address = 0;
    GElf_Shdr header;
    for (Elf_Scn *section = NULL; elf && (section = elf_nextscn(elf, section));) {
        if (!gelf_getshdr(section, &header) || header.sh_type != SHT_DYNSYM)
            continue;
        GElf_Sym symbol;
        for (int i = 0; !address && gelf_getsym(elf_getdata(section, NULL), i, &symbol); i++) {
            const char *own = elf_strptr(elf, header.sh_link, symbol.st_name);
            address = own && strcmp(own, name) == 0 ? symbol.st_value : 0;
        }
    }
    elf_end(elf);
    return address;
}
