#include "cli/progress.h"

#include <stdarg.h>

#include "support/clock.h"
#include "support/colour.h"
#include "support/text.h"

enum { SECONDS_BETWEEN_LINES = 2 };

static bool is_line_due(Progress *progress) {
    double now = clock_seconds();
    bool is_due = now - progress->logged_at >= SECONDS_BETWEEN_LINES;
    progress->logged_at = is_due ? now : progress->logged_at;
    return is_due;
}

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
    progress->logged_at = clock_seconds();
}

void progress_region(Progress *progress, size_t number, const Region *region) {
    bool is_terminal = colour_is_terminal(stderr);
    if (progress->is_quiet || (!is_terminal && !is_line_due(progress)))
        return;
    progress_clear(progress);
    fprintf(stderr, "Lifted call %zu at %s%s", number + 1, code_address_text(&region->code).text,
            is_terminal ? "" : "\n");
    progress->is_counting = is_terminal;
}

void progress_bar(void *context, size_t done, size_t count) {
    static const char FULL[] = "##############################";
    Progress *progress = context;
    if (progress->is_quiet)
        return;
    int width = (int)sizeof FULL - 1;
    flockfile(stderr);
    progress->is_counting = colour_is_terminal(stderr);
    if (progress->is_counting)
        fprintf(stderr, "\r[%-*.*s] %zu of %zu", width, (int)(done * (size_t)width / count), FULL,
                done, count);
    else if (is_line_due(progress))
        fprintf(stderr, "Checked %zu of %zu\n", done, count);
    funlockfile(stderr);
}
