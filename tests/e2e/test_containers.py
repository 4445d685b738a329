"""Restarts from a snapshot, and addresses that would differ from run to run."""

import json
import re

import onnx
import pytest

from helpers import (
    PRODUCT,
    ROOT,
    assert_equals_executable,
    assert_verified,
    compile_c,
    decompile,
    decompile_files,
    run,
)
from small_programs import SAMPLE, WEIGHTS, model_of, normal
from test_files import assert_recovers, detector, export
from test_outside import assert_is_network, assert_refused, frames, program_of, table

HEADERS = """
#include <pthread.h>
#include <sys/mman.h>
#include <sys/random.h>
#define RANDOM ({ unsigned r; getrandom(&r, sizeof r, 0); r; })
#define URANDOM ({ unsigned r; load("/dev/urandom", &r, sizeof r); r; })
#define CLOCK ((unsigned)__builtin_ia32_rdtsc() / 64)
#define BLOCK(random) (malloc(random % 6000 * 16 + 1024), malloc(1024))
#define PAGE(random) mmap((void *)((1L << 45) + ((long)random << 12)), 4096, 3, 0x22, -1, 0)
#define AT(place) float *h = place, *y = h + HIDDEN
#define LAYERS dense(h, x, w1, b1, HIDDEN, INPUTS); activate(h); \\
    dense(y, h, w2, b2, OUTPUTS, HIDDEN)
#define THREAD(function) pthread_t thread; pthread_create(&thread, 0, (void *)function, 0)
"""
CLASS = 'printf("%d", best)'


def program_with(folder, body, *flags):
    (folder / "more.h").write_text("#define _GNU_SOURCE" + HEADERS)
    return program_of(folder, body, "-include", folder / "more.h", *flags)


@pytest.fixture(scope="module")
def contained(tmp_path_factory):
    """bin2onnx in a container."""
    folder = tmp_path_factory.mktemp("container")
    container = compile_c(ROOT / "tests/fixtures/container.c", folder / "container", "-lseccomp")
    script = folder / "bin2onnx"
    script.write_text(f'#!/bin/sh\nexec "{container}" "{PRODUCT}" "$@"\n')
    script.chmod(0o755)
    return script


def counts_of_runs(result):
    found = re.search(r"(\d+) launches, (\d+) restarts", result.stdout)
    return int(found[1]), int(found[2])


@table(
    {
        "written": "RUN; WRITE;",
        "printed": "RUN; PRINT;",
        "class": f"RUN; BEST; {CLASS};",
        "static": ("RUN; PRINT;", SAMPLE, "-static"),
        "static PIE": ("RUN; PRINT;", SAMPLE, "-static-pie"),
        "no PIE": ("AT(malloc(999)); READ; LAYERS; PRINT;", SAMPLE, "-no-pie"),
        "stack": "float room[99]; AT(room); READ; LAYERS; PRINT;",
        "mapping": "AT(malloc(1 << 20)); READ; LAYERS; PRINT;",
        "idle thread, stack": "THREAD(pause); float room[99]; AT(room); READ; LAYERS; PRINT;",
        "idle thread, heap": f"THREAD(pause); AT(malloc(999)); READ; LAYERS; BEST; {CLASS};",
        "idle thread, static": (
            "THREAD(pause); AT(malloc(999)); READ; LAYERS; PRINT;",
            SAMPLE,
            "-static",
        ),
        "timed": 'double t = NOW; RUN; printf("%f ms ", NOW - t); PRINT;',
        "frames": ("FRAMES { network(); PRINT; }", frames(3)),
        "built in": "for (int i = 0; i < INPUTS; i++) x[i] = sinf(i * argc); network(); PRINT;",
        "closes all": "closefrom(3); for (int i = 3; i < 1100; i++) close(i); RUN; WRITE;",
    }
)
def test_program_in_a_container(tmp_path, contained, body, sample, flags):
    command = program_with(tmp_path, body, *flags).command(sample)
    result = decompile(*command[: 1 if "sinf" in body else 3], product=contained)
    assert_is_network(result)


@table(
    {
        "other class": (
            f"RUN; y[3] += 0; int best = 0; EACH if (i != 7 && y[i] > y[best]) best = i; {CLASS};"
        ),
        "counter": ("FRAMES { network(); if (n > 1000000) y[0] = 100; PRINT; }", frames(3)),
        "integers": 'RUN; EACH printf("%d ", (int)(y[i] * 1000));',
    }
)
@pytest.mark.parametrize("before", ["", "THREAD(pause);"], ids=["restarted", "launched"])
def test_a_container_hides_no_problem(tmp_path, contained, before, body, sample, flags):
    command = program_with(tmp_path, before + body, *flags).command(sample)
    inside, outside = decompile(*command, product=contained), decompile(*command)
    assert_refused(inside, "output", "state", "branch")
    assert inside.report["problems"] == outside.report["problems"]


def test_script_in_a_container(tmp_path, contained):
    exe, sample, _ = program_with(tmp_path, "AT(malloc(1 << 20)); READ; LAYERS; PRINT;").command()
    command = ("/bin/sh", "-c", f"{exe} {sample}; echo done")
    assert_is_network(decompile(*command, product=contained))


def test_workers_in_a_container(tmp_path, contained):
    exe = compile_c(ROOT / "tests/fixtures/threaded.c", tmp_path / "threaded", "-pthread")
    normal(12 * 14 * 3).tofile(sample := tmp_path / "in.raw")
    result = decompile(exe, sample, tmp_path / "out.raw", product=contained)
    assert_verified(result)
    assert_equals_executable(result.model, exe, 2)


def test_library_in_a_container(tmp_path, contained):
    source = detector()
    library = export(source, "tvm-relax", "embedded", tmp_path)
    assert_recovers(decompile_files(library, product=contained), source)


@pytest.mark.parametrize(("change", "verdict"), [(0, "same"), (1, "different")])
def test_verify_in_a_container(tmp_path, contained, change, verdict):
    command = program_with(tmp_path, "AT(malloc(999)); READ; LAYERS; PRINT;").command()
    onnx.save(model_of(b2=WEIGHTS["b2"] + change), tmp_path / "source.onnx")
    done = run(contained, "verify", tmp_path / "source.onnx", "--json", "--", *command)
    assert json.loads(done.stdout)["verdict"] == verdict, done.stderr


def test_a_container_leaves_the_program_confined(tmp_path, contained):
    (secret := tmp_path / "secret").write_text("mine")
    (folder := tmp_path / "program").mkdir()
    body = f'unlink("{secret}"); if (fopen("{secret}", "r")) return 41; RUN; WRITE;'
    result = decompile(*program_with(folder, body).command(), product=contained)
    assert_verified(result)
    assert f"not allowed to read {secret}" in result.stderr
    assert secret.read_text() == "mine"


@table(
    {
        "heap, by the clock": "AT(BLOCK(CLOCK)); READ; LAYERS; PRINT;",
        "mapping, by the clock": "AT(PAGE(CLOCK)); READ; LAYERS; PRINT;",
        "written": "AT(PAGE(CLOCK)); READ; LAYERS; store(argv[2], y, 4 * OUTPUTS);",
        "class": f"AT(PAGE(CLOCK)); READ; LAYERS; BEST; {CLASS};",
        "after the input": "READ; AT(BLOCK(RANDOM)); LAYERS; PRINT;",
        "with a thread": "THREAD(pause); AT(PAGE(URANDOM)); READ; LAYERS; PRINT;",
    }
)
def test_program_that_places_its_memory_at_random(tmp_path, contained, body, sample, flags):
    command = program_with(tmp_path, body, *flags).command(sample)
    assert_is_network(decompile(*command, product=contained))


@table(
    {
        "written": "b2[0] += CLOCK % 9999; RUN; WRITE;",
        "printed": "b2[0] += CLOCK % 9999; RUN; PRINT;",
        "class": f"b2[0] += CLOCK % 9999 * 1e-3f; RUN; BEST; {CLASS};",
        "after the input": "READ; b2[0] += RANDOM % 9999; network(); PRINT;",
        "at a random place": "AT(PAGE(CLOCK)); b2[0] += RANDOM % 9999; READ; LAYERS; PRINT;",
    }
)
def test_restarts_hide_no_random_weight(tmp_path, body, sample, flags):
    result = program_with(tmp_path, body, *flags).decompile(sample)
    assert result.status == 1, str(result)
    assert result.report["model_check"]["passed"] is False


@pytest.mark.parametrize(("show", "launches"), [("WRITE", 3), ("PRINT", 4)])
def test_few_launches(tmp_path, show, launches):
    result = program_with(tmp_path, f"RUN; {show};").decompile(SAMPLE, "--dump", "runs")
    assert_verified(result)
    assert counts_of_runs(result)[0] == launches
    assert counts_of_runs(result)[1] >= 5


def test_a_program_with_threads_is_launched_each_time(tmp_path):
    program = program_with(tmp_path, "THREAD(pause); RUN; WRITE;")
    result = program.decompile(SAMPLE, "--dump", "runs")
    assert_verified(result)
    assert counts_of_runs(result)[1] == 0
