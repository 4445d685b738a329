// Reading and writing a stopped thread's registers and memory, and what /proc says about it.
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include "support/file.h"
#include "target/ptrace/tracer.h"

static bool exchange_set(int request, const TargetThread *thread, int set, struct iovec *extent) {
    return ptrace(request, thread->id, set, extent) == 0;
}

KernelRegisters tracer_registers(const TargetThread *thread) {
    KernelRegisters registers = {0};
    exchange_set(PTRACE_GETREGSET, thread, NT_PRSTATUS,
                 &(struct iovec){&registers, sizeof registers});
    return registers;
}

bool tracer_set_registers(TargetThread *thread, const KernelRegisters *registers) {
    return exchange_set(PTRACE_SETREGSET, thread, NT_PRSTATUS,
                        &(struct iovec){(void *)registers, sizeof *registers});
}

static bool fetch(const TargetThread *thread, KernelState *state, Error *error) {
    state->general = tracer_registers(thread);
    state->extent = (struct iovec){state->extended, sizeof state->extended};
    return exchange_set(PTRACE_GETREGSET, thread, VECTOR_REGISTER_SET, &state->extent) ||
           error_set(error, ERROR_PROGRAM, "cannot read the program's registers: %s",
                     strerror(errno));
}

bool target_get_registers(TargetThread *thread, Registers *registers, Error *error) {
    KernelState state;
    if (!fetch(thread, &state, error))
        return false;
    kernel_state_export(&state, registers);
    return true;
}

bool target_set_registers(TargetThread *thread, const Registers *registers, Error *error) {
    KernelState state;
    if (!fetch(thread, &state, error))
        return false;
    kernel_state_import(&state, registers);
    return (tracer_set_registers(thread, &state.general) &&
            exchange_set(PTRACE_SETREGSET, thread, VECTOR_REGISTER_SET, &state.extent)) ||
           error_set(error, ERROR_PROGRAM, "cannot set the program's registers: %s",
                     strerror(errno));
}

// NOLINTBEGIN(performance-no-int-to-ptr): the kernel takes the program's addresses as pointers
bool target_read(const TargetThread *thread, uint64_t address, void *bytes, size_t size) {
    const Target *target = thread->target;
    for (size_t i = 0; thread == target->first && i < target->inherited.count; i++) {
        MemoryRange block = target->inherited.items[i];
        if (address - block.address < block.size && size <= block.address + block.size - address &&
            pread(fileno(target->memory), bytes, size, (off_t)address) == (ssize_t)size)
            return true;
    }
    return process_vm_readv(thread->id, &(struct iovec){bytes, size}, 1,
                            &(struct iovec){(void *)address, size}, 1, 0) == (ssize_t)size;
}

bool target_write(TargetThread *thread, uint64_t address, const void *bytes, size_t size) {
    return process_vm_writev(thread->id, &(struct iovec){(void *)bytes, size}, 1,
                             &(struct iovec){(void *)address, size}, 1, 0) == (ssize_t)size;
}
// NOLINTEND(performance-no-int-to-ptr)

bool tracer_swap(TargetThread *thread, uint64_t address, void *bytes, size_t size) {
    for (size_t done = 0, count; done < size; done += count) {
        size_t skip = (address + done) % sizeof(long);
        count = size - done < sizeof(long) - skip ? size - done : sizeof(long) - skip;
        errno = 0;
        long old = ptrace(PTRACE_PEEKDATA, thread->id, address + done - skip, 0), changed = old;
        memcpy((char *)&changed + skip, (char *)bytes + done, count);
        if (errno != 0 || ptrace(PTRACE_POKEDATA, thread->id, address + done - skip, changed) != 0)
            return false;
        memcpy((char *)bytes + done, (char *)&old + skip, count);
    }
    return true;
}

ProcPath tracer_path(const TargetThread *thread, const char *name, int number) {
    ProcPath path;
    snprintf(path.text, sizeof path.text, number < 0 ? "/proc/%d/%s" : "/proc/%d/%s/%d", thread->id,
             name, number);
    return path;
}

Mappings *mappings_open(const TargetThread *thread) {
    return thread ? (Mappings *)fopen(tracer_path(thread, "maps", -1).text, "re") : NULL;
}

bool mappings_next_any(Mappings *maps, Mapping *mapping) {
    char line[PATH_MAX + 128];
    while (maps && fgets(line, sizeof line, (FILE *)maps)) {
        int path_start = 0;
        if (sscanf(line, "%" SCNx64 "-%" SCNx64 " %4s %" SCNx64 " %*s %" SCNu64 " %n",
                   &mapping->begin, &mapping->end, mapping->access, &mapping->offset,
                   &mapping->inode, &path_start) != 5)
            continue;
        const char *path = line + path_start;
        snprintf(mapping->path, sizeof mapping->path, "%.*s", (int)strcspn(path, "\n"), path);
        return true;
    }
    return false;
}

bool mappings_next(Mappings *maps, Mapping *mapping) {
    while (mappings_next_any(maps, mapping))
        if (mapping->path[0] == '/')
            return true;
    return false;
}

void mappings_close(Mappings *maps) {
    if (maps)
        fclose((FILE *)maps);
}

bool mappings_find(const TargetThread *thread, uint64_t address, Mapping *mapping) {
    Mappings *maps = mappings_open(thread);
    bool is_found = false;
    while (!is_found && mappings_next_any(maps, mapping))
        is_found = mapping->begin <= address && address < mapping->end;
    mappings_close(maps);
    return is_found;
}

bool target_file(const TargetThread *thread, int fd, OpenFile *file) {
    struct stat status;
    if (fd < 0 || stat(tracer_path(thread, "fd", fd).text, &status) != 0)
        return false;
    *file = (OpenFile){{status.st_dev, status.st_ino},
                       S_ISREG(status.st_mode),
                       S_ISCHR(status.st_mode),
                       S_ISCHR(status.st_mode) &&
                           (status.st_rdev == makedev(1, 8) || status.st_rdev == makedev(1, 9)),
                       (uint64_t)status.st_size};
    return true;
}

uint64_t tracer_scan(ProcPath path, const char *format) {
    AUTO_FCLOSE FILE *info = fopen(path.text, "re");
    uint64_t number = 0;
    return info && fscanf(info, format, &number) == 1 ? number : 0;
}

uint64_t target_file_position(const TargetThread *thread, int fd) {
    return tracer_scan(tracer_path(thread, "fdinfo", fd), "pos: %lu");
}

static bool read_link(ProcPath link, char path[PATH_MAX]) {
    ssize_t length = readlink(link.text, path, PATH_MAX - 1);
    path[length > 0 ? length : 0] = '\0';
    return length > 0;
}

bool target_file_path(const TargetThread *thread, int fd, char path[PATH_MAX]) {
    return read_link(tracer_path(thread, fd == AT_FDCWD ? "cwd" : "fd", fd), path);
}

FileId target_image(const TargetThread *thread, char *path) {
    ProcPath link = tracer_path(thread, "exe", -1);
    struct stat status = {0};
    stat(link.text, &status);
    if (path)
        read_link(link, path);
    // A program that unpacks itself makes a new nameless file in each run.
    return status.st_nlink ? (FileId){status.st_dev, status.st_ino} : (FileId){0, status.st_size};
}

Target *target_owning(const TargetThread *thread) {
    return thread->target;
}

TargetThread *target_first_thread(const Target *target) {
    return target->first;
}

const Sinks *target_sinks(const Target *target) {
    return &target->guard.sinks;
}

Refusals target_refusals(const Target *target) {
    return target->guard.refusals;
}

bool target_may_ask_for_avx512(const Target *target) {
    return target->may_ask_for_avx512;
}
