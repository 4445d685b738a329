#include "isa/find_instruction.h"

#include <fcntl.h>
#include <gelf.h>
#include <string.h>
#include <unistd.h>

#include "isa/effect.h"

// Decoding from a wrong start falls into step with the real instructions after a few of them.
enum { RUN_UP = 128, STARTS = MAX_INSTRUCTION_BYTES };

static bool is_boundary(const uint8_t *code, size_t size, size_t offset) {
    int arrivals = 0;
    for (size_t start = 0; start < STARTS; start++) {
        size_t at = offset > RUN_UP + start ? offset - RUN_UP - start : 0;
        for (Effect effect; at < offset;)
            at += effect_decode_control(code + at, size - at, at, &effect) ? effect.length : 1;
        arrivals += at == offset;
    }
    return arrivals > STARTS / 2;
}

static bool search_section(Elf_Scn *section, const uint8_t *bytes, size_t length,
                           FileOffsets *offsets) {
    GElf_Shdr header;
    if (!gelf_getshdr(section, &header) || header.sh_type != SHT_PROGBITS ||
        !(header.sh_flags & SHF_EXECINSTR))
        return true;
    const Elf_Data *data = elf_rawdata(section, NULL);
    const uint8_t *code = data ? data->d_buf : NULL;
    // For a few bytes, memchr on the last is several times as fast as memmem.
    for (size_t last = length - 1; code && last < data->d_size; last++) {
        const uint8_t *found = memchr(code + last, bytes[length - 1], data->d_size - last);
        if (!found)
            break;
        last = (size_t)(found - code);
        size_t at = last + 1 - length;
        if (memcmp(code + at, bytes, length) == 0 && is_boundary(code, data->d_size, at) &&
            !list_push(offsets, header.sh_offset + at))
            return false;
    }
    return true;
}

bool find_instruction(const char *path, const uint8_t *bytes, size_t length, FileOffsets *offsets) {
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return true;
    elf_version(EV_CURRENT);
    Elf *elf = elf_begin(fd, ELF_C_READ_MMAP, NULL);
    bool ok = true;
    for (Elf_Scn *section = NULL; ok && elf && (section = elf_nextscn(elf, section));)
        ok = search_section(section, bytes, length, offsets);
    elf_end(elf);
    close(fd);
    return ok;
}
