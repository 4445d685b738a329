#include "target/file_views.h"

#include <fcntl.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LARGE_BYTES = 8 << 20, MAX_VIEWS = 256 };

static const uint8_t *map(const Mapping *mapping) {
    uint64_t size = mapping->end - mapping->begin;
    struct stat status;
    if (size < LARGE_BYTES || mapping->path[0] != '/' || stat(mapping->path, &status) != 0 ||
        !S_ISREG(status.st_mode) ||
        mapping->offset + size >= (uint64_t)status.st_size + (uint64_t)getpagesize())
        return NULL;
    int fd = open(mapping->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (fd < 0)
        return NULL;
    void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, fd, (off_t)mapping->offset);
    close(fd);
    return bytes == MAP_FAILED ? NULL : bytes;
}

static const FileView *view_at(FileViews *views, TargetThread *thread, uint64_t address) {
    for (size_t i = views->count; i-- > 0;)
        if (views->items[i].begin <= address && address < views->items[i].end)
            return &views->items[i];
    Mapping mapping;
    bool is_found = views->count < MAX_VIEWS && mappings_find(thread, address, &mapping) &&
                    list_push(views, (FileView){mapping.begin, mapping.end, map(&mapping)});
    return is_found ? list_last(views) : NULL;
}

const void *file_views_find(FileViews *views, TargetThread *thread, uint64_t address,
                            const void *contents, size_t size) {
    const FileView *view = view_at(views, thread, address);
    const uint8_t *page = view && view->bytes ? view->bytes + (address - view->begin) : NULL;
    return page && memcmp(page, contents, size) == 0 ? page : NULL;
}

void file_views_free(FileViews *views) {
    FOR_EACH (const FileView *, view, views)
        if (view->bytes)
            munmap((void *)view->bytes, view->end - view->begin);
    list_free(views);
}
