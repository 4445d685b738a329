"""Write a drawn host in C, in place of compile_model's main.c: EXE [IN] [OUT]."""

import math

import numpy as np

from random_graphs.hosts import PICKS, WRITTEN, Host

_C_TYPES = {"float32": "float", "uint8": "uint8_t", "int16": "int16_t"}

_PRELUDE = r"""
#define _DEFAULT_SOURCE
#include "model.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(1);
}
"""

# Each way of reading defines open_input, and take, which falls short only at the file's end.
_STREAM = r"""
static FILE *file;

static void open_input(const char *path) {
    if (!(file = OPENING))
        fail("cannot read %s", path);
}

static inline size_t take(void *to, size_t size) {
    return fread(to, 1, size, file);
}
"""
_DESCRIPTOR = r"""
static int fd;
static off_t position;

static void open_input(const char *path) {
    if ((fd = open(path, O_RDONLY)) < 0)
        fail("cannot read %s", path);
}

static size_t take(void *to, size_t size) {
    size_t done = 0;
    while (done < size) {
        char *at = (char *)to + done;
        size_t rest = size - done;
        ssize_t got = CALL;
        if (got <= 0)
            break;
        done += (size_t)got;
        position += got;
    }
    return done;
}
"""
_MAPPING = r"""
static const char *mapped;
static size_t left;

static void open_input(const char *path) {
    struct stat status;
    int fd = open(path, O_RDONLY);
    if (fd < 0 || fstat(fd, &status) != 0)
        fail("cannot read %s", path);
    left = (size_t)status.st_size;
    if ((mapped = mmap(NULL, left, PROT_READ, MAP_PRIVATE, fd, 0)) == MAP_FAILED)
        fail("cannot map %s", path);
    close(fd);
}

static size_t take(void *to, size_t size) {
    if (size > left)
        size = left;
    memcpy(to, mapped, size);
    mapped += size;
    left -= size;
    return size;
}
"""
_HALVES = "(struct iovec[]){{at, rest / 2}, {at + rest / 2, rest - rest / 2}}"
_READINGS = {
    "fread": _STREAM.replace("OPENING", 'fopen(path, "rb")'),
    "stdin": _STREAM.replace("OPENING", "stdin"),
    "read": _DESCRIPTOR.replace("CALL", "read(fd, at, rest)"),
    "pread": _DESCRIPTOR.replace("CALL", "pread(fd, at, rest, position)"),
    "readv": _DESCRIPTOR.replace("CALL", f"readv(fd, {_HALVES}, 2)"),
    "pieces": _DESCRIPTOR.replace("CALL", "read(fd, at, rest < PIECE ? rest : PIECE)"),
    "mmap": _MAPPING,
}

# Each form defines read_header, which gives the most frames that may follow, and read_frame.
_NO_HEADER = r"""
static size_t read_header(void) {
    return SIZE_MAX;
}
"""
_NPY = r"""
static size_t read_header(void) {
    unsigned char start[10];
    char text[256] = "";
    if (take(start, sizeof start) != sizeof start || memcmp(start, "\x93NUMPY\x01", 7) != 0)
        fail("not a .npy file");
    size_t length = start[8] + 256U * start[9];
    if (length >= sizeof text || take(text, length) != length)
        fail("bad header");
    const char *shape = strstr(text, "'shape': (");
    if (!shape || !strstr(text, DESCR) || !strstr(text, "'fortran_order': False"))
        fail("wrong kind of array");
    return strtoul(shape + 10, NULL, 10);
}
"""
_WAV = r"""
static size_t read_header(void) {
    char riff[12];
    struct { char name[4]; uint32_t size; } chunk;
    uint16_t format[32] = {0};
    if (take(riff, 12) != 12 || memcmp(riff, "RIFF", 4) != 0 || memcmp(riff + 8, "WAVE", 4) != 0)
        fail("not a WAV file");
    while (take(&chunk, sizeof chunk) == sizeof chunk) {
        if (memcmp(chunk.name, "data", 4) == 0 && format[0] == 1 && format[7] == 16)
            return chunk.size / (COUNT * sizeof(element));
        if (chunk.size > sizeof format || take(format, chunk.size) != chunk.size)
            break;
    }
    fail("no 16-bit samples");
}
"""
_PPM = r"""
static int read_number(void) {
    int number = 0;
    for (char digit; take(&digit, 1) == 1 && digit >= '0' && digit <= '9' && number < 65536;)
        number = 10 * number + digit - '0';
    return number;
}

static size_t read_header(void) {
    char magic[3];
    if (take(magic, 3) != 3 || memcmp(magic, "P6\n", 3) != 0)
        fail("not a PPM file");
    if (read_number() != WIDTH || read_number() != HEIGHT || read_number() != 255)
        fail("wrong size or depth");
    return 1;
}
"""
_BINARY = r"""
static int read_frame(element *to) {
    return take(to, COUNT * sizeof *to) == COUNT * sizeof *to;
}
"""
_STRTOF = r"""
static char text[1 << 20], *cursor = text;

static size_t read_header(void) {
    if (take(text, sizeof text) == sizeof text)
        fail("the file is too long");
    return SIZE_MAX;
}

static int read_frame(element *to) {
    for (size_t i = 0; i < COUNT; i++) {
        char *end;
        to[i] = strtof(cursor, &end);
        if (end == cursor)
            return 0;
        cursor = end + (*end == ',');
    }
    return 1;
}
"""
_FSCANF = r"""
static int read_frame(element *to) {
    for (size_t i = 0; i < COUNT; i++)
        if (fscanf(file, "%f,", &to[i]) != 1)
            return 0;
    return 1;
}
"""
_FORMS = {
    "raw": _NO_HEADER + _BINARY,
    "npy": _NPY + _BINARY,
    "wav": _WAV + _BINARY,
    "ppm": _PPM + _BINARY,
    "csv-strtof": _STRTOF,
    "csv-fscanf": _NO_HEADER + _FSCANF,
}

_UNSCALED = r"""
static int next_input(float *x) {
    return read_frame(x);
}
"""
_SCALED = r"""
static int next_input(float *x) {
    static const float means[] = {MEANS}, deviations[] = {DEVIATIONS};
    static element raw[COUNT];
    const size_t colours = sizeof means / sizeof *means, pixels = COUNT / colours;
    if (!read_frame(raw))
        return 0;
    for (size_t c = 0; c < colours; c++)
        for (size_t i = 0; i < pixels; i++)
            x[c * pixels + i] = (raw[i * colours + c] / DIVISOR - means[c]) / deviations[c];
    return 1;
}
"""

_EACH = "    for (size_t i = 0; i < count; i++)\n        "
_SHOWINGS = {
    "fwrite": "    fwrite(y, sizeof *y, count, out);",
    "fwrite-doubles": f"""\
    double *wide = malloc(count * sizeof *wide);
    if (!wide)
        fail("out of memory");
{_EACH}wide[i] = y[i];
    fwrite(wide, sizeof *wide, count, out);
    free(wide);""",
    "%f": _EACH + r'fprintf(out, "%f\n", y[i]);',
    "%g": _EACH + r"""fprintf(out, "%g%c", y[i], i + 1 < count ? ' ' : '\n');""",
    "%.9g": _EACH + r'fprintf(out, "%zu: %.9g\n", i, y[i]);',
    "percentages": _EACH + r'fprintf(out, "%.4f%%\n", 100.0 * y[i]);',
    "best": r"""    size_t best = 0;
    for (size_t i = 1; i < count; i++)
        if (y[i] > y[best])
            best = i;
    fprintf(out, "class %zu\n", best);""",
    "best-three": r"""    size_t picks[PICKS];
    for (size_t rank = 0; rank < PICKS && rank < count; rank++) {
        size_t best = count;
        for (size_t i = 0; i < count; i++) {
            int is_taken = 0;
            for (size_t earlier = 0; earlier < rank; earlier++)
                is_taken |= picks[earlier] == i;
            if (!is_taken && (best == count || y[i] > y[best]))
                best = i;
        }
        picks[rank] = best;
        fprintf(out, "class %zu (%f)\n", best, y[best]);
    }""",
}

_MAIN = r"""
int main(int argc, char **argv) {
    if (argc != 1 + NAMES_INPUT + NAMES_OUTPUT)
        fail("wrong number of arguments");
    model_load();
    float *x = model_input(0)->data;
    for (int run = 0; run < WARM_UPS; run++) {
        memset(x, 0, COUNT * sizeof *x);
        model_run();
    }
    open_input(NAMES_INPUT ? argv[1] : "standard input");
    FILE *out = NAMES_OUTPUT ? fopen(argv[argc - 1], "wb") : stdout;
    if (!out)
        fail("cannot write the results");
    size_t frames = read_header(), done = 0;
    for (; done < frames && (LOOPS || done == 0) && next_input(x); done++) {
        model_run();
        for (int i = 0; i < MODEL_OUTPUTS; i++) {
            const struct tensor *output = model_output(i);
            size_t count = 1;
            for (int axis = 0; axis < output->rank; axis++)
                count *= (size_t)output->shape[axis];
            show(out, output->data, count);
        }
    }
    if (done == 0)
        fail("the input is too short");
    return fclose(out) != 0;
}
"""


def _macros(host: Host) -> dict[str, object]:
    macros: dict[str, object] = {
        "COUNT": math.prod(host.plan.shape),
        "WARM_UPS": host.warm_ups,
        "LOOPS": int(host.frames > 1),
        "NAMES_INPUT": int(host.reading != "stdin"),
        "NAMES_OUTPUT": int(host.showing in WRITTEN),
        "PIECE": host.piece,
        "PICKS": PICKS.get(host.showing, 0),
        "DESCR": f'"{np.dtype(host.element).str}"',
        "HEIGHT": host.plan.shape[-2],
        "WIDTH": host.plan.shape[-1],
    }
    if scaler := host.scaler:
        macros["DIVISOR"] = f"{scaler.divisor}f"
        macros["MEANS"] = ", ".join(f"{mean}f" for mean in scaler.means)
        macros["DEVIATIONS"] = ", ".join(f"{deviation}f" for deviation in scaler.deviations)
    return macros


def source_of(host: Host) -> str:
    parts = [
        f"/* {host} */",
        _PRELUDE,
        "\n",
        *(f"#define {name} {value}\n" for name, value in _macros(host).items()),
        f"typedef {_C_TYPES[host.element]} element;\n",
        _READINGS[host.reading],
        _FORMS[host.form],
        _SCALED if host.scaler else _UNSCALED,
        "\nstatic void show(FILE *out, const float *y, size_t count) {\n",
        _SHOWINGS[host.showing],
        "\n}\n",
        _MAIN,
    ]
    return "".join(parts)
