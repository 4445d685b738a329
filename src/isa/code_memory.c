#include "isa/code_memory.h"

#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

enum { RUNNABLE = PROT_READ | PROT_EXEC, WRITABLE = PROT_READ | PROT_WRITE };

// Returns the file, or -1. `ulimit -f` holds for such files too, and going past it is fatal.
static int map_file(uint8_t *code, size_t size) {
    struct rlimit limit;
    bool may_grow = getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur >= size;
    int file = may_grow ? memfd_create("code", MFD_CLOEXEC) : -1;
    if (file < 0 || (ftruncate(file, (off_t)size) == 0 &&
                     mmap(code, size, RUNNABLE, MAP_SHARED | MAP_FIXED, file, 0) != MAP_FAILED))
        return file;
    close(file);
    return -1;
}

bool code_memory_open(CodeMemory *memory, size_t data_size, size_t code_size) {
    *memory = (CodeMemory){0};
    uint8_t *data = mmap(NULL, data_size + code_size, WRITABLE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (data == MAP_FAILED)
        return false;
    uint8_t *code = data + data_size;
    *memory = (CodeMemory){data, code, data_size, code_size, map_file(code, code_size)};
    if (memory->file >= 0 || mprotect(code, code_size, RUNNABLE) == 0)
        return true;
    code_memory_close(memory);
    return false;
}

bool code_memory_write(CodeMemory *memory, size_t offset, const void *bytes, size_t size) {
    if (offset > memory->code_size || size > memory->code_size - offset)
        return false;
    if (memory->file >= 0)
        return pwrite(memory->file, bytes, size, (off_t)offset) == (ssize_t)size;
    size_t within = offset % (size_t)getpagesize();
    uint8_t *page = memory->data + memory->data_size + offset - within;
    if (mprotect(page, within + size, WRITABLE) != 0)
        return false;
    memcpy(page + within, bytes, size);
    return mprotect(page, within + size, RUNNABLE) == 0;
}

void code_memory_close(CodeMemory *memory) {
    if (!memory->data)
        return;
    munmap(memory->data, memory->data_size + memory->code_size);
    if (memory->file >= 0)
        close(memory->file);
    *memory = (CodeMemory){0};
}
