#include "support/error.h"

#include <stdarg.h>
#include <stdio.h>

#include "support/text.h"

void error_record(Error *error, ErrorKind kind, const char *format, ...) {
    if (error->kind != ERROR_NONE)
        return;
    error->kind = kind;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    text_make_printable(error->message);
    if (kind == ERROR_INTERNAL)
        fprintf(stderr, "bin2onnx: internal error: %s\n", error->message);
}
