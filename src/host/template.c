#include <ctype.h>

#include "host/drivers.h"

enum { MAX_LISTED = 12 };

// A name from the file must not end the comment that it stands in.
static void put_name(const char *name, FILE *out) {
    for (int i = 0; name[i] && i < 80; i++)
        fputc(isalnum((unsigned char)name[i]) || strchr("_.+-", name[i]) ? name[i] : '?', out);
}

static void list_functions(const Host *host, FILE *out) {
    size_t count = 0;
    for (size_t i = 0; i < host->code.count; i++) {
        const ElfImage *image = &host->code.items[i]->image;
        FOR_EACH (const Symbol *, symbol, &image->symbols) {
            if (!symbol->is_exported || !symbol->is_function || ++count > MAX_LISTED)
                continue;
            fputs(count == 1 ? "// It exports:\n//     " : "//     ", out);
            put_name(symbol->name, out);
            fputc('\n', out);
        }
    }
    if (count > MAX_LISTED)
        fprintf(out, "//     and %zu more\n", count - MAX_LISTED);
}

void host_print_template(const Host *host, FILE *out) {
    const HostRequest *request = host->request;
    const char *entry = request->entry ? request->entry : code_only_function(host);
    long long inputs =
        request->input_shape_count ? shape_size(request->input_shapes) : 3 * 224 * 224;
    long long outputs = request->output_shape_count ? shape_size(request->output_shapes) : 1000;
    fputs("// A host for ", out);
    put_name(host->code.items[0]->name, out);
    fputs(". Complete the three places marked FILL IN, then:\n//     cc -o host host.c ./", out);
    put_name(host->code.items[0]->name, out);
    fputs(" -lm\n"
          "//     ./host\n"
          "//     bin2onnx decompile -- ./host input.raw\n",
          out);
    list_functions(host, out);
    fprintf(out,
            "#include <stdio.h>\n"
            "\n"
            "// FILL IN: the numbers of floats.\n"
            "static _Alignas(64) float input[%lld], output[%lld];\n"
            "\n"
            "// FILL IN: the declarations.\n"
            "void ",
            inputs, outputs);
    put_name(entry ? entry : "run_model", out);
    fputs("(const float *input, float *output);\n"
          "\n"
          "int main(int argc, char **argv) {\n"
          "    // Without arguments, it makes a sample input.\n"
          "    FILE *file = argc > 1 ? fopen(argv[1], \"rb\") : fopen(\"input.raw\", \"wb\");\n"
          "    if (argc < 2)\n"
          "        return !file || fwrite(input, sizeof input, 1, file) != 1;\n"
          "    if (!file || fread(input, sizeof input, 1, file) != 1)\n"
          "        return 1;\n"
          "    // FILL IN: load the model and its weights, and run it once.\n"
          "    ",
          out);
    put_name(entry ? entry : "run_model", out);
    fputs("(input, output);\n"
          "    return fwrite(output, sizeof output, 1, stdout) != 1;\n"
          "}\n",
          out);
}
