#include "target/processors.h"

#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/bits.h"
#include "support/file.h"

void processors_hide_in_mask(TargetThread *thread, uint64_t address, size_t size) {
    uint8_t mask[sizeof(cpu_set_t)];
    size = (size_t)min_of((int64_t)size, sizeof mask);
    if (!target_read(thread, address, mask, size))
        return;
    bool has_one = false;
    for (size_t i = 0; i < size; i++) {
        mask[i] &= has_one ? 0 : -mask[i];
        has_one |= mask[i] != 0;
    }
    target_write(thread, address, mask, size);
}

// Those that are "possible" stay, since allocators keep a cache for each and index it by getcpu.
bool processors_are_listed_in(const char *path) {
    return strcmp(path, "/sys/devices/system/cpu/online") == 0 ||
           strcmp(path, "/sys/devices/system/cpu/present") == 0;
}

int processors_open_list(void) {
    static const char LIST[] = "0\n";
    AUTO_CLOSE int fd = memfd_create("processors", MFD_CLOEXEC);
    return fd >= 0 && write(fd, LIST, strlen(LIST)) > 0 ? file_reopen(fd, O_RDONLY) : -1;
}
