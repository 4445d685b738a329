#include "host/glow_layout.h"

#include "host/reader.h"

static bool parse_type(const char *name, DataType *type) {
    static const char *const NAMES[][2] = {
        {"float", "float32"}, {"index32", "int32"}, {"index64", "int64"}, {"i8", "int8"},
        {"ui8", "uint8"},     {"i16", "int16"},     {"i32", "int32"}};
    for (size_t i = 0; i < COUNT_OF(NAMES); i++)
        name = strcmp(name, NAMES[i][0]) == 0 ? NAMES[i][1] : name;
    return tensor_parse_type(name, type);
}

// Such as "1 x 3 x 224 x 224>" or "1, 10]".
static bool parse_dims(const char *text, PlanTensor *tensor) {
    tensor->rank = 0;
    for (char *end; tensor->rank < PLAN_MAX_RANK; text = end + strspn(end, " x,")) {
        int64_t length = strtoll(text, &end, 10);
        if (end == text)
            return *text == '>' || *text == ']';
        tensor->dims[tensor->rank++] = length;
    }
    return false;
}

// The placeholders are described in a comment, a line for each property.
static bool parse_property(const char *line, Placeholder *placeholder) {
    char type[16];
    unsigned long long offset;
    if (sscanf(line, "// Type: %15[a-z0-9]", type) == 1)
        return parse_type(type, &placeholder->tensor.type) &&
               (!strchr(line, '<') ||
                (placeholder->has_shape = parse_dims(strchr(line, '<') + 1, &placeholder->tensor)));
    if (sscanf(line, "// Shape: %1[[]", type) == 1)
        return placeholder->has_shape = parse_dims(strchr(line, '[') + 1, &placeholder->tensor);
    if (sscanf(line, "// Offset: %llu", &offset) == 1)
        placeholder->tensor.offset = offset;
    return true;
}

static void parse_size(const char *line, GlowLayout *layout) {
    static const char *const MACROS[GLOW_AREAS] = {"_CONSTANT_MEM_SIZE", "_MUTABLE_MEM_SIZE",
                                                   "_ACTIVATIONS_MEM_SIZE"};
    for (int area = 0; area < GLOW_AREAS && strncmp(line, "#define", 7) == 0; area++) {
        const char *macro = strstr(line, MACROS[area]);
        if (macro) {
            layout->sizes[area] = strtoull(macro + strlen(MACROS[area]), NULL, 10);
            layout->has_sizes |= area == GLOW_ACTIVATIONS;
        }
    }
}

bool glow_read_header(const ModelFile *header, GlowLayout *layout, Error *error) {
    _Static_assert(MAX_NAME == 256, "the formats below hold its value");
    FILE *stream = fmemopen((void *)header->bytes, header->size, "r");
    if (!stream)
        return error_no_memory(error);
    bool ok = true;
    bool lists_constants = false;
    char name[MAX_NAME];
    for (char line[1024]; ok && fgets(line, sizeof line, stream);) {
        Placeholder placeholder = {.tensor = {.area = GLOW_PLACEHOLDERS, .offset = UINT64_MAX}};
        lists_constants |= strncmp(line, "// Constants:", 13) == 0;
        parse_size(line, layout);
        if (!layout->entry[0] && strstr(line, "constantWeight,") &&
            sscanf(line, "%*s %255[^( ]", name) == 1)
            memcpy(layout->entry, name, sizeof name);
        if (lists_constants)
            continue;
        if (sscanf(line, "// Name: \"%255[^\"]", placeholder.name) == 1)
            ok = list_push(&layout->placeholders, placeholder) || error_no_memory(error);
        else if (layout->placeholders.count > 0)
            ok = parse_property(line, list_last(&layout->placeholders));
    }
    fclose(stream);
    for (size_t i = 0; ok && i < layout->placeholders.count; i++) {
        Placeholder *placeholder = &layout->placeholders.items[i];
        ok = placeholder->has_shape && placeholder->tensor.offset != UINT64_MAX &&
             tensor_set_size(&placeholder->tensor);
    }
    return (ok && layout->entry[0]) ||
           error_set(
               error, ERROR_INPUT,
               "%s is a truncated or damaged header of a bundle; supply the whole file, or none",
               header->label);
}

static Reader reader_at(const ModelFile *linked, uint64_t address) {
    Reader reader = {0};
    reader.at = elf_image_at(&linked->image, address, &reader.left);
    reader.is_short = !reader.at;
    reader.at = reader.at ? reader.at : linked->bytes;
    return reader;
}

bool glow_read_config(const ModelFile *linked, const Symbol *config, GlowLayout *layout,
                      Error *error) {
    enum { TABLE_POINTER = 40, ROW_BYTES = 32 };
    Reader reader = reader_at(linked, config->address);
    for (int area = 0; area < GLOW_AREAS; area++)
        layout->sizes[area] = reader_number(&reader, 8);
    layout->has_sizes = true;
    reader_skip(&reader, 1, 8);
    uint64_t count = reader_number(&reader, 8);
    uint64_t row = elf_image_pointer_at(&linked->image, config->address + TABLE_POINTER);
    for (; count > 0 && !reader.is_short; count--, row += ROW_BYTES) {
        Reader name = reader_at(linked, elf_image_pointer_at(&linked->image, row));
        Placeholder placeholder = {
            .tensor = {.area = GLOW_PLACEHOLDERS, .type = {DATA_FLOAT, 32, 1}, .rank = 1}};
        snprintf(placeholder.name, MAX_NAME, "%.*s",
                 (int)(name.left < MAX_NAME ? name.left : MAX_NAME), (const char *)name.at);
        reader = reader_at(linked, row + 8);
        placeholder.tensor.offset = reader_number(&reader, 8);
        placeholder.tensor.dims[0] = (int64_t)reader_number(&reader, 8);
        bool is_mutable = reader_number(&reader, 1);
        reader.is_short |= !tensor_set_size(&placeholder.tensor);
        if (is_mutable && !list_push(&layout->placeholders, placeholder))
            return error_no_memory(error);
    }
    return !reader.is_short || error_set(error, ERROR_INPUT, "%s is damaged: %.80s cannot be read",
                                         linked->label, config->name);
}
