// Plans the call of a Glow bundle. Nothing says which placeholders are inputs, and a bundle with
// the static interface says nothing at all without its header. A survey supplies the rest.
#include <ctype.h>
#include <errno.h>

#include "host/drivers.h"
#include "host/glow_layout.h"
#include "host/scratch.h"
#include "support/bits.h"

typedef struct {
    Host *host;
    GlowLayout layout;
    const ModelFile *header, *weights;
    Survey survey;
} Bundle;

static const char *likely_entry(const Host *host) {
    return host->request->entry ? host->request->entry : code_only_function(host);
}

static const Symbol *find_config(const Host *host, const char *entry) {
    enum { CONFIG_BYTES = 48 };
    char name[MAX_NAME + 8];
    snprintf(name, sizeof name, "%s_config", entry);
    const Symbol *config = elf_image_symbol(&host->linked->image, name);
    return config && config->size == CONFIG_BYTES ? config : NULL;
}

static bool is_named_as_weights(const Host *host, const ModelFile *file) {
    const char *code = host->code.items[0]->name;
    const char *entry = likely_entry(host);
    size_t stem = files_stem_length(file->name);
    return strncmp(file->name + stem, ".weights", strlen(".weights")) == 0 &&
           (files_share_stem(file->name, code) ||
            (entry && strlen(entry) == stem && strncmp(file->name, entry, stem) == 0));
}

bool glow_is_bundle(Host *host) {
    const char *entry = likely_entry(host);
    if ((entry && find_config(host, entry)) || code_symbol_like(host, "libjit_"))
        return true;
    files_look_beside(&host->files);
    FOR_EACH_FILE (file, &host->files)
        if (is_named_as_weights(host, file) ||
            (file->kind == FILE_HEADER &&
             (file->origin != ORIGIN_BESIDE ||
              files_share_stem(file->name, host->code.items[0]->name))))
            return true;
    return false;
}

static bool refuse_mix(const Host *host, const ModelFile *file, const char *why, Error *error) {
    return error_set(error, ERROR_INPUT,
                     "%s and %s are from different models: %s; supply the files of one bundle",
                     code_label(host), file->label, why);
}

// Beside the code, the header of another bundle is no error.
static bool header_fits(const ModelFile *file, void *context, Error *error) {
    const Host *host = context;
    GlowLayout layout = {0};
    bool ok = glow_read_header(file, &layout, error) &&
              (elf_image_symbol(&host->linked->image, layout.entry) ||
               (file->origin != ORIGIN_BESIDE &&
                refuse_mix(host, file, "the header declares another function", error)));
    list_free(&layout.placeholders);
    return ok;
}

static int by_offset(const void *first, const void *second) {
    return ORDER_OF(((const Placeholder *)first)->tensor.offset,
                    ((const Placeholder *)second)->tensor.offset);
}

static bool agree(const GlowLayout *header, const GlowLayout *config) {
    bool is_same = header->placeholders.count == config->placeholders.count;
    for (size_t i = 0; is_same && i < header->placeholders.count; i++) {
        const PlanTensor *a = &header->placeholders.items[i].tensor;
        const PlanTensor *b = &config->placeholders.items[i].tensor;
        is_same =
            a->offset == b->offset && a->size == (uint64_t)b->dims[0] * ((a->type.bits + 7) / 8);
    }
    return is_same;
}

static bool read_layout(Bundle *bundle, Error *error) {
    Host *host = bundle->host;
    GlowLayout *layout = &bundle->layout;
    ModelFile *header;
    if (!files_find(&host->files, FILE_HEADER, "header", header_fits, host, &header, error) ||
        (header && !glow_read_header(header, layout, error)))
        return false;
    bundle->header = header;
    list_sort(&layout->placeholders, by_offset);
    if (likely_entry(host) && (host->request->entry || !header))
        snprintf(layout->entry, sizeof layout->entry, "%s", likely_entry(host));
    if (!elf_image_symbol(&host->linked->image, layout->entry))
        return error_set(error, ERROR_INPUT,
                         "cannot tell the function of the Glow bundle %s; supply its header, or "
                         "name the function with --entry",
                         code_label(host));
    const Symbol *config = find_config(host, layout->entry);
    if (!config)
        return true;
    GlowLayout own = {0};
    GlowLayout *read = header ? &own : layout;
    bool ok = glow_read_config(host->linked, config, read, error);
    list_sort(&read->placeholders, by_offset);
    if (!header)
        return ok;
    ok = ok && (agree(layout, &own) ||
                refuse_mix(host, header, "their inputs and outputs differ", error));
    memcpy(layout->sizes, own.sizes, sizeof own.sizes);
    layout->has_sizes = true;
    list_free(&own.placeholders);
    return ok;
}

// Raw weights show nothing of what they are, so those that were not named need a telling name.
static bool weights_fit(const ModelFile *file, void *context, Error *error) {
    const Bundle *bundle = context;
    uint64_t size = bundle->layout.sizes[GLOW_WEIGHTS];
    bool has_size = bundle->layout.has_sizes && file->size == size;
    if (file->image.is_program ||
        (file->origin != ORIGIN_NAMED && !is_named_as_weights(bundle->host, file) &&
         !(has_size && strstr(file->name, "weights"))))
        return false;
    if (file->kind == FILE_WEIGHTS_TEXT || has_size ||
        (!bundle->layout.has_sizes && file->size % GLOW_ALIGNMENT == 0))
        return true;
    char wanted[48] = "a multiple of 64";
    if (bundle->layout.has_sizes)
        snprintf(wanted, sizeof wanted, "%llu", (unsigned long long)size);
    return error_set(
        error, ERROR_INPUT,
        "%s is truncated or from a different model: it has %zu bytes, and %s takes %s; "
        "supply the weights of the same bundle",
        file->label, file->size, code_label(bundle->host), wanted);
}

// The static interface also has the weights as the text of a C array.
static ModelFile *decode_weights(Bundle *bundle, const ModelFile *text, Error *error) {
    uint8_t *bytes = malloc(text->size / 4 + 1);
    size_t count = 0;
    for (size_t at = 0; bytes && at + 4 <= text->size; at++) {
        const uint8_t *c = text->bytes + at;
        if (c[0] == '0' && toupper(c[1]) == 'X' && isxdigit(c[2]) && isxdigit(c[3])) {
            bytes[count++] = (uint8_t)strtoul((char[]){(char)c[2], (char)c[3], '\0'}, NULL, 16);
            at += 3;
        }
    }
    char path[PATH_MAX];
    bool ok =
        (bytes || error_no_memory(error)) && scratch_write("weights", bytes, count, path, error);
    free(bytes);
    ModelFile *file = ok ? files_add_made(&bundle->host->files, path, text->label, error) : NULL;
    if (!file)
        return NULL;
    ModelFile named = *file;
    named.origin = ORIGIN_NAMED;
    return weights_fit(&named, bundle, error) ? file : NULL;
}

static bool find_weights(Bundle *bundle, Error *error) {
    Host *host = bundle->host;
    ModelFile *file = NULL;
    bool is_text_named = files_first_named(&host->files, FILE_WEIGHTS_TEXT);
    if ((files_first_named(&host->files, FILE_OTHER) || !is_text_named) &&
        !files_find(&host->files, FILE_OTHER, "weights", weights_fit, bundle, &file, error))
        return false;
    ModelFile *text = NULL;
    if ((!file || is_text_named) &&
        !files_find(&host->files, FILE_WEIGHTS_TEXT, "weights", weights_fit, bundle, &text, error))
        return false;
    if (!file && text && !(file = decode_weights(bundle, text, error)))
        return false;
    bundle->weights = file;
    if (!file && !(bundle->layout.has_sizes && bundle->layout.sizes[GLOW_WEIGHTS] == 0))
        return error_set(error, ERROR_INPUT,
                         "the weights of the Glow bundle %s are missing; supply its file "
                         "%.80s.weights.bin",
                         code_label(host), bundle->layout.entry);
    return !file || realpath(file->path, host->plan.header.weights) ||
           error_set(error, ERROR_INPUT, "cannot read %s: %s", file->label, strerror(errno));
}

static bool survey(Bundle *bundle, Error *error) {
    static const AreaKind KINDS[GLOW_AREAS] = {AREA_WEIGHTS, AREA_TENSORS, AREA_SCRATCH};
    Host *host = bundle->host;
    PlanHeader *header = &host->plan.header;
    header->area_count = GLOW_AREAS;
    for (int area = 0; area < GLOW_AREAS; area++)
        header->areas[area] =
            (PlanArea){area == GLOW_WEIGHTS && !bundle->weights ? AREA_SCRATCH : KINDS[area],
                       bundle->layout.has_sizes ? bundle->layout.sizes[area] + GLOW_ALIGNMENT : 0};
    // A header can be checked only by what the code does.
    if (!find_config(host, bundle->layout.entry))
        header->areas[GLOW_WEIGHTS].size = header->areas[GLOW_ACTIVATIONS].size = 0;
    const Symbol *function = elf_image_symbol(&host->linked->image, bundle->layout.entry);
    if (!host_survey(host, function, &bundle->survey, error))
        return false;
    if (bundle->weights && (bundle->survey.lacks_weights || bundle->survey.has_idle_weights))
        return error_set(error, ERROR_INPUT,
                         "%s is truncated or from a different model: it is %s than what %s uses; "
                         "supply the weights of the same bundle",
                         bundle->weights->label,
                         bundle->survey.lacks_weights ? "shorter" : "longer", code_label(host));
    return !bundle->survey.has_crashed ||
           error_set(error, bundle->header ? ERROR_INPUT : ERROR_PROGRAM,
                     "the Glow bundle %s crashes on an input of zeros%s", code_label(host),
                     bundle->header ? "; supply the header and weights of the same bundle" : "");
}

// The last words of an input may have no effect, as with a stride, or the upper half of an id. A
// square image is likeliest.
static uint64_t likely_size(const Bundle *bundle, uint64_t used) {
    if (bundle->survey.takes_integers)
        return (used + 7) / 8 * 8;
    uint64_t most = (used + GLOW_ALIGNMENT - 1) / GLOW_ALIGNMENT * GLOW_ALIGNMENT / 4;
    for (uint64_t words = used / 4; words <= most; words++)
        for (uint64_t side = 8; side * side <= words; side++)
            if (words == side * side || words == 3 * side * side)
                return 4 * words;
    return used;
}

// With shapes, an access holds tensors one after the other, each aligned.
static bool add_placeholders_of(Bundle *bundle, const Access *access, size_t *taken, Error *error) {
    const HostRequest *request = bundle->host->request;
    const Shape *shapes = access->is_written ? request->output_shapes : request->input_shapes;
    size_t shape_count =
        access->is_written ? request->output_shape_count : request->input_shape_count;
    for (uint64_t done = 0; done < access->size;) {
        Placeholder placeholder = {.tensor = {GLOW_PLACEHOLDERS, access->offset + done,
                                              .type = {DATA_FLOAT, 32, 1}, .rank = 1}};
        uint64_t rest = access->size - done;
        placeholder.tensor.dims[0] =
            *taken < shape_count
                ? shape_size(&shapes[(*taken)++])
                : (int64_t)(access->is_written ? rest : likely_size(bundle, rest)) / 4;
        if (bundle->survey.takes_integers && !access->is_written && shape_count == 1 &&
            rest > 4 * (uint64_t)placeholder.tensor.dims[0])
            placeholder.tensor.type = (DataType){DATA_INT, 64, 1};
        tensor_set_size(&placeholder.tensor);
        if (!list_push(&bundle->layout.placeholders, placeholder))
            return error_no_memory(error);
        done += (placeholder.tensor.size + GLOW_ALIGNMENT - 1) / GLOW_ALIGNMENT * GLOW_ALIGNMENT;
    }
    return true;
}

static bool guess_placeholders(Bundle *bundle, Error *error) {
    size_t taken[2] = {0};
    if (bundle->survey.has_more_accesses)
        return error_set(error, ERROR_INPUT,
                         "cannot tell the outputs of the Glow bundle %s; supply its header",
                         code_label(bundle->host));
    for (uint64_t i = 0; i < bundle->survey.access_count; i++) {
        const Access *access = &bundle->survey.accesses[i];
        if (!add_placeholders_of(bundle, access, &taken[access->is_written], error))
            return false;
    }
    list_sort(&bundle->layout.placeholders, by_offset);
    return true;
}

// A table counts elements. Those that leave a gap before the next placeholder are 64 bits wide.
static void guess_types(Bundle *bundle) {
    const GlowLayout *layout = &bundle->layout;
    for (size_t i = 0; layout->has_sizes && !bundle->header && i < layout->placeholders.count;
         i++) {
        PlanTensor *tensor = &layout->placeholders.items[i].tensor;
        uint64_t room =
            (i + 1 < layout->placeholders.count ? layout->placeholders.items[i + 1].tensor.offset
                                                : layout->sizes[GLOW_PLACEHOLDERS]) -
            tensor->offset;
        bool is_written = false;
        for (uint64_t k = 0; k < bundle->survey.access_count; k++)
            is_written |= bundle->survey.accesses[k].offset - tensor->offset < room;
        if (room < tensor->size)
            tensor->type = (DataType){DATA_INT, 8, 1};
        else if (room >= 2 * tensor->size && (room >= tensor->size + GLOW_ALIGNMENT ||
                                              (bundle->survey.takes_integers && !is_written)))
            tensor->type = (DataType){DATA_INT, 64, 1};
        tensor_set_size(tensor);
    }
}

static uint64_t written_bytes(const Survey *survey, uint64_t begin, uint64_t end) {
    uint64_t total = 0;
    for (uint64_t i = 0; i < survey->access_count; i++) {
        const Access *access = &survey->accesses[i];
        int64_t overlap = min_of((int64_t)end, (int64_t)(access->offset + access->size)) -
                          max_of((int64_t)begin, (int64_t)access->offset);
        total += access->is_written && overlap > 0 ? (uint64_t)overlap : 0;
    }
    return total;
}

static int by_name(const void *first, const void *second) {
    const Port *a = first;
    const Port *b = second;
    int order = strverscmp(a->name, b->name);
    return order ? order : ORDER_OF(a->tensor, b->tensor);
}

// Outputs lie in no particular order, so they are sorted by name.
static bool add_ports(Bundle *bundle, Error *error) {
    Host *host = bundle->host;
    RunPlan *plan = &host->plan;
    uint64_t unexplained = written_bytes(&bundle->survey, 0, INT64_MAX);
    bool are_whole = true;
    FOR_EACH (Placeholder *, placeholder, &bundle->layout.placeholders) {
        PlanTensor *tensor = &placeholder->tensor;
        uint64_t room = plan->header.areas[GLOW_PLACEHOLDERS].size;
        uint64_t size = (tensor->size + 3) / 4 * 4;
        if (tensor->offset > room || size > room - tensor->offset)
            return error_set(error, ERROR_INPUT,
                             "the placeholder %.80s lies outside the memory of %s",
                             placeholder->name, code_label(host));
        uint64_t written = written_bytes(&bundle->survey, tensor->offset, tensor->offset + size);
        unexplained -= written;
        are_whole &= written == 0 || written == size || bundle->survey.takes_integers;
        if (written == 0 && !placeholder->has_shape && bundle->survey.takes_integers)
            tensor->type.code = DATA_INT;
        if (!plan_add_port(plan, written ? &plan->outputs : &plan->inputs, tensor,
                           placeholder->name, placeholder->has_shape, error))
            return false;
    }
    list_sort(&plan->outputs, by_name);
    if (unexplained == 0 && are_whole)
        return true;
    return bundle->header ? refuse_mix(host, bundle->header, "the code writes other outputs", error)
                          : error_set(error, ERROR_INPUT,
                                      "the shapes do not fit the inputs and outputs of %s; supply "
                                      "its header",
                                      code_label(host));
}

bool glow_plan(Host *host, Error *error) {
    Bundle bundle = {.host = host};
    bool ok = read_layout(&bundle, error) && find_weights(&bundle, error) &&
              survey(&bundle, error) &&
              (bundle.layout.placeholders.count > 0 || guess_placeholders(&bundle, error));
    if (ok)
        guess_types(&bundle);
    ok = ok && add_ports(&bundle, error);
    list_free(&bundle.layout.placeholders);
    return ok;
}
