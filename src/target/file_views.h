// Our own mappings of the large files that a process has mapped. Their pages are shared with it, so
// they spare us a copy of its weights.
#pragma once

#include "target/target.h"

typedef struct {
    uint64_t begin, end;  // in the process
    const uint8_t *bytes; // NULL if that is no such file
} FileView;

typedef LIST(FileView) FileViews;

// A page that has these contents, from the file that is mapped at `address`; or NULL. It lasts
// until file_views_free.
const void *file_views_find(FileViews *views, TargetThread *thread, uint64_t address,
                            const void *contents, size_t size);
void file_views_free(FileViews *views);
