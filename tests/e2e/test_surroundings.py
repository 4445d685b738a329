"""Inputs among the system's files, and limits that are passed while the program is followed."""

import os
import tempfile

import pytest

from helpers import assert_verified, decompile
from small_programs import FRESH, SAMPLE, c_program

PROGRAM_FAILED = 3


@pytest.mark.parametrize("folder", ["/usr/local/share", "/usr/local/lib"])
def test_an_input_under_usr_is_an_input(folder, tmp_path):
    if not os.access(folder, os.W_OK):
        pytest.skip(f"{folder} cannot be written")
    with tempfile.NamedTemporaryFile(dir=folder) as file:
        SAMPLE.tofile(file.name)
        program = c_program(tmp_path, f'load("{file.name}", x, sizeof x); network(); WRITE;')
        result = decompile(program.exe, "unused", tmp_path / "out.raw")
        assert_verified(result)
        assert file.name in result.stderr
        FRESH.tofile(file.name)
        program.assert_equals(result.model, FRESH)


@pytest.mark.parametrize(
    ("excess", "options", "limit"),
    [
        (
            "char *volatile p = malloc(1 << 24);"
            "for (int i = 0; i < 6; i++) { memset(p, i, 1 << 24); getppid(); }",
            ["--memory", "16M"],
            "16 MB of memory (--memory)",
        ),
        (
            "for (volatile int i = 0; i < 40000000; i++) if (i % 400000 == 0) getppid();",
            ["--timeout", "0.25"],
            "0.25 s (--timeout)",
        ),
    ],
)
def test_a_limit_is_named_whatever_fails_next(excess, options, limit, tmp_path):
    """The first run is too short to be caught, and the interpreter then finds the program gone."""
    result = c_program(tmp_path, f"READ; {excess} network(); WRITE;").decompile(SAMPLE, *options)
    assert result.status == PROGRAM_FAILED, result
    assert f"limit of {limit}" in result.stderr
