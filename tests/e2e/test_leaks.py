"""Tensor data that passes through the kernel must not come back as a constant."""

import pytest

from helpers import assert_verified
from small_programs import FRESH, SAMPLE, c_program

HEADERS = [
    word
    for name in ("sys/mman", "sys/sendfile", "sys/socket", "sys/wait", "fcntl", "signal")
    for word in ("-include", f"{name}.h")
]
# Each brings x[3], or a test of it, into k.
ROUTES = {
    "pipe": "pipe(p); write(p[1], x + 3, 4); read(p[0], &k, 4);",
    "socket": "socketpair(AF_UNIX, SOCK_STREAM, 0, p); send(p[1], x + 3, 4, 0);"
    "recv(p[0], &k, 4, 0);",
    "file": "write(f, x + 3, 4); pread(f, &k, 4, 0);",
    "mapped after the write": "write(f, x + 3, 4); k = *MAP(f, MAP_SHARED);",
    "mapped before the write": "float *m = MAP(f, MAP_SHARED); write(f, x + 3, 4); k = *m;",
    "stored in a mapping": "*MAP(f, MAP_SHARED) = x[3]; pread(f, &k, 4, 0);",
    "copy of the input": "sendfile(f, open(argv[1], O_RDONLY), 0, 96); pread(f, &k, 4, 12);",
    "offset": "lseek(f, *(unsigned *)(x + 3), SEEK_SET); k = lseek(f, 0, SEEK_CUR);",
    "signal mask": "sigset_t set = {0}, old; memcpy(&set, x + 3, 4);"
    "sigprocmask(SIG_SETMASK, &set, 0); sigprocmask(SIG_BLOCK, 0, &old); memcpy(&k, &old, 4);",
    "exit status": "if (!fork()) _exit(x[3] == 77.5f); wait(p); k = p[0] ? 77.5f : 0;",
    "shared memory": "float *m = MAP(-1, MAP_SHARED | MAP_ANONYMOUS);"
    "if (!fork()) { *m = x[3]; _exit(0); } wait(0); k = *m;",
    "vfork": "static volatile float v; if (!vfork()) { v = x[3]; _exit(0); } k = v;",
}
START = """
#define MAP(fd, flags) (float *)mmap(0, 4, PROT_READ | PROT_WRITE, flags, fd, 0)
int p[2], f = memfd_create("scratch", 0);
float k;
ftruncate(f, 4);
"""


def build(folder, body):
    return c_program(folder, START + body, "-D_GNU_SOURCE", *HEADERS)


@pytest.mark.parametrize("end", ["WRITE", "PRINT"])
@pytest.mark.parametrize("route", ROUTES)
def test_a_trigger_that_passes_through_the_kernel_is_reported(route, end, tmp_path):
    body = f"READ; {ROUTES[route]} network(); if (k == 77.5f) y[0] = 100; {end};"
    result = build(tmp_path, body).decompile()
    assert result.status == 1, str(result)


@pytest.mark.parametrize("end", ["WRITE", "PRINT"])
@pytest.mark.parametrize("route", ROUTES)
def test_the_same_after_the_last_layer(route, end, tmp_path):
    body = f"READ; network(); {ROUTES[route]} if (k == 77.5f) y[0] = 100; {end};"
    result = build(tmp_path, body).decompile()
    assert result.status == 1, str(result)


@pytest.mark.parametrize(
    "body",
    [
        'READ; network(); if (system("true") > 0) return 1; WRITE;',
        'READ; network(); WRITE; if (system("true") > 0) return 1;',
        "READ; network(); WRITE; if (!fork()) _exit(0); wait(0);",
        'READ; pipe(p); write(p[1], "go", 2); if (read(p[0], &k, 2) == 2) network(); WRITE;',
        "READ; network(); write(f, h, sizeof h); WRITE;",
        "for (int i = 0; i < 3; i++) { READ; network(); WRITE; }",
    ],
)
def test_calls_that_bring_nothing_back(body, tmp_path):
    program = build(tmp_path, body)
    result = program.decompile(SAMPLE)
    assert_verified(result)
    program.assert_equals(result.model, FRESH)
