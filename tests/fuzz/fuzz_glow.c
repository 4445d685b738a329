// The header of a Glow bundle, and the table that a dynamic bundle has in its place.
#include "host/glow_layout.h"
#include "target.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    Error error = {0};
    GlowLayout layout = {0};
    ModelFile header = {.label = "header", .bytes = bytes, .size = size};
    bool ok = glow_read_header(&header, &layout, &error);
    list_free(&layout.placeholders);
    if (!ok) {
        ModelFile library;
        library_open(&library, bytes, size, "_config");
        layout = (GlowLayout){0};
        ok = glow_read_config(&library, elf_image_symbol(&library.image, "_config"), &layout,
                              &error);
        list_free(&layout.placeholders);
        library_close(&library);
    }
    require_reason(ok, &error);
    return 0;
}
