#include "target.h"

#include <ctype.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

unsigned accepted_inputs;

const char *file_with(const uint8_t *bytes, size_t size) {
    static int fd = -1;
    static char path[32];
    fd = fd < 0 ? memfd_create("input", 0) : fd;
    if (ftruncate(fd, 0) != 0 || pwrite(fd, bytes, size, 0) != (ssize_t)size)
        abort();
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return path;
}

static void add_symbol(ElfImage *image, const char *prefix, const void *word, size_t length) {
    char *name;
    if (asprintf(&name, "%s%.*s", prefix, (int)length, (const char *)word) < 0 ||
        !list_push(&image->symbols, ((Symbol){name, .is_defined = true, .is_function = true})))
        abort();
}

static int by_name(const void *first, const void *second) {
    return strcmp(((const Symbol *)first)->name, ((const Symbol *)second)->name);
}

void library_open(ModelFile *library, const uint8_t *bytes, size_t size, const char *symbol) {
    struct {
        Elf64_Ehdr header;
        Elf64_Phdr segment;
    } start = {
        {.e_ident = {ELFMAG0, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
         .e_type = ET_DYN,
         .e_machine = EM_X86_64,
         .e_version = EV_CURRENT,
         .e_phoff = sizeof start.header,
         .e_phentsize = sizeof start.segment,
         .e_phnum = 1},
        {.p_type = PT_LOAD, .p_offset = sizeof start, .p_filesz = size},
    };
    uint8_t *whole = malloc(sizeof start + size);
    if (!whole)
        abort();
    memcpy(whole, &start, sizeof start);
    memcpy(whole + sizeof start, bytes, size);
    *library = (ModelFile){.label = "library", .name = "library", .kind = FILE_CODE};
    library->bytes = whole;
    library->size = sizeof start + size;
    ElfImage *image = &library->image;
    if (!elf_image_open(image, whole, library->size, library->label, &(Error){0}))
        abort();
    add_symbol(image, symbol, "", 0);
    for (size_t begin = 0, end; begin < size; begin = end + 1) {
        for (end = begin; end < size && (isalnum(bytes[end]) || bytes[end] == '_');)
            end++;
        if (end - begin < 3 || bytes[begin] == '_')
            continue;
        add_symbol(image, "", bytes + begin, end - begin);
        add_symbol(image, "__tvm_ffi_", bytes + begin, end - begin);
    }
    qsort(image->symbols.items, image->symbols.count, sizeof(Symbol), by_name);
}

void library_close(ModelFile *library) {
    for (size_t i = 0; i < library->image.symbols.count; i++)
        free((char *)library->image.symbols.items[i].name);
    elf_image_close(&library->image);
    free((void *)library->bytes);
}

void require_reason(bool ok, const Error *error) {
    accepted_inputs += ok;
    if (ok || (error->message[0] && error->kind != ERROR_INTERNAL && error->kind != ERROR_MISFIT))
        return;
    fprintf(stderr, "a failure without a reason for the user: %s\n", error->message);
    abort();
}
