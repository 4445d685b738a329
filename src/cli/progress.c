#include "cli/progress.h"

#include <stdarg.h>

#include "support/colour.h"
#include "support/text.h"

void progress_clear(Progress *progress) {
    if (progress->is_counting)
        fputs("\r\033[K", stderr);
    progress->is_counting = false;
}

void progress_stage(Progress *progress, const char *format, ...) {
    progress_clear(progress);
    if (progress->is_quiet)
        return;
    va_list arguments;
    va_start(arguments, format);
    char line[PATH_MAX + 100];
    vsnprintf(line, sizeof line, format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s\n", text_make_printable(line));
}

void progress_region(Progress *progress, size_t number, const Region *region) {
    if (progress->is_quiet || !colour_is_terminal(stderr))
        return;
    progress_clear(progress);
    fprintf(stderr, "Lifted call %zu at %s", number + 1, code_address_text(&region->code).text);
    progress->is_counting = true;
}

void progress_bar(void *context, size_t done, size_t count) {
    static const char FULL[] = "##############################";
    Progress *progress = context;
    if (progress->is_quiet || !colour_is_terminal(stderr))
        return;
    int width = (int)sizeof FULL - 1;
    flockfile(stderr);
    fprintf(stderr, "\r[%-*.*s] %zu of %zu", width, (int)(done * (size_t)width / count), FULL, done,
            count);
    progress->is_counting = true;
    funlockfile(stderr);
}
