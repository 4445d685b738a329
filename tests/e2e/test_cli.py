"""The command line: failures, options, and the user's files."""

import re
import shutil
import struct
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator

from helpers import (
    PRODUCT,
    SANITIZED_PRODUCT,
    assert_equals_executable,
    assert_verified,
    compile_c,
    decompile,
    op_counts,
    run,
    shape_of,
)
from models import GraphBuilder, demo

BAD_INPUT, PROGRAM_FAILED = 2, 3
DUMPS = {
    "regions": r"^call 0 at program\+0x[0-9a-f]+: \w+, \d+ results$",
    "formulas": r"^relu3 at program\+0x[0-9a-f]+: y\[o, h, w\] = max\(sum\(x\[c, h\+i-1, w\+j-1\] ",
    "samples": r"^call \d+ at program\+0x[0-9a-f]+: .*more products",
    "lifted": r"Conv",
    "rules": r"softmax",
    "graph": r"conv6",
    "checks": r"^model: error .*: passed$",
}

CRASHES = "int main(void) { __builtin_trap(); }"
WAITS = "#include <unistd.h>\nint main(void) { pause(); }"
SPINS = "int main(void) { for (;;) {} }"
CHECKSUMS = r"""
#include <stdio.h>
int main(int argc, char **argv) {
    FILE *file = fopen(argv[argc - 1], "rb");
    unsigned sum = 0;
    for (int byte; (byte = fgetc(file)) != EOF;)
        sum = sum * 31 + (unsigned)byte;
    printf("%u\n", sum);
}
"""
# EXE A B OUT: OUT = max(A, 0) * B * $GAIN, on 24 floats.
GATES = r"""
#include <stdio.h>
#include <stdlib.h>
enum { SIZE = 24 };
static float a[SIZE], b[SIZE], out[SIZE];
__attribute__((noinline)) static void gate(float gain) {
    for (int i = 0; i < SIZE; i++)
        out[i] = __builtin_fmaxf(a[i], 0) * b[i] * gain;
}
int main(int argc, char **argv) {
    if (argc != 4 || !getenv("GAIN")) {
        fputs("GAIN is not set\n", stderr);
        return 1;
    }
    if (fread(a, sizeof a, 1, fopen(argv[1], "rb")) != 1 ||
        fread(b, sizeof b, 1, fopen(argv[2], "rb")) != 1)
        return 1;
    gate((float)atof(getenv("GAIN")));
    return fwrite(out, sizeof out, 1, fopen(argv[3], "wb")) != 1;
}
"""
# GATES, but it refuses to run beside a copy of itself.
GATES_ALONE = rf"""{GATES}
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>
__attribute__((constructor)) static void lock(void) {{
    if (flock(open("/proc/self/exe", O_RDONLY), LOCK_EX | LOCK_NB) != 0)
        exit(1);
    usleep(50000);
}}
"""


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=[PRODUCT, SANITIZED_PRODUCT], ids=["plain", "sanitized"])
def product(request):
    return request.param


@pytest.fixture
def network(compiled):
    return compiled(demo(), "tvm-relax")


def program_from(text, *flags):
    Path("program.c").write_text(text)
    return compile_c(Path("program.c"), Path("program").resolve(), *flags)


def program_of(content):
    path = Path("program").resolve()
    path.write_bytes(content)
    path.chmod(0o755)
    return path


def floats(name, count=24, seed=0):
    np.random.default_rng(seed).standard_normal(count, np.float32).tofile(name)
    return Path(name).resolve()


def folder_contents():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


def assert_one_line(done, status, message):
    assert (done.returncode, done.stdout) == (status, ""), done.stderr
    assert re.fullmatch(f"bin2onnx: .*{message}.*\n", done.stderr), done.stderr


def assert_fails(product, words, status, message, *, prefix=()):
    """One line and the status, with the old results and all else in the folder left alone."""
    Path("model.onnx").write_text("the old model")
    Path("report.json").write_text("the old report")
    before = folder_contents()
    files = ("-o", "model.onnx", "--report", "report.json")
    assert_one_line(run(*prefix, product, "decompile", "-q", *files, *words), status, message)
    assert folder_contents() == before


def test_missing_program(product):
    assert_fails(product, ["--", "./absent"], BAD_INPUT, "absent: No such file")
    assert_fails(product, ["--", "no-such-command"], BAD_INPUT, "cannot find no-such-command")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda elf: b"", "not an x86-64 ELF file"),
        (lambda elf: b"plain text\n", "not an x86-64 ELF file"),
        (lambda elf: b"MZ" + elf[2:], "Windows"),
        (lambda elf: elf[:18] + struct.pack("<H", 183) + elf[20:], "not an x86-64 ELF file.*Arm"),
        (lambda elf: elf[:30], "(damaged|truncated) ELF file"),
        (lambda elf: elf[: len(elf) // 2], "truncated ELF file"),
    ],
    ids=["empty", "text", "windows", "arm", "half-a-header", "truncated"],
)
def test_unsupported_file(damage, message, product):
    exe = program_of(damage(Path("/bin/true").read_bytes()))
    assert_fails(product, ["--", exe], BAD_INPUT, message)


def test_program_without_permission_to_run(product):
    shutil.copyfile("/bin/true", "program")
    assert_fails(product, ["--", "./program"], BAD_INPUT, "not executable")


def test_crash(product):
    assert_fails(product, ["--", program_from(CRASHES)], PROGRAM_FAILED, "crashed: Illegal")


@pytest.mark.parametrize("source", [WAITS, SPINS], ids=["waits", "spins"])
def test_timeout(source, product):
    words = ["--timeout", 0.3, "--", program_from(source)]
    assert_fails(product, words, PROGRAM_FAILED, r"limit of 0\.3 s")


@pytest.mark.parametrize("command", ["/bin/true", "/bin/cat", "checksum"])
def test_program_without_a_network(command, product):
    exe = program_from(CHECKSUMS) if command == "checksum" else command
    assert_fails(product, ["--", exe, floats("in.raw", 1000)], PROGRAM_FAILED, "ran no network")


@pytest.mark.parametrize(
    ("count", "complaint"),
    [(None, "cannot read"), (3071, "the model takes 12288"), (3073, "more than the 12288 bytes")],
    ids=["missing", "short", "long"],
)
def test_bad_input_gives_the_programs_complaint(count, complaint, network, product):
    words = ["--", network.exe, floats("in.raw", count) if count else "in.raw", "out.raw"]
    assert_fails(product, words, PROGRAM_FAILED, f"ran no network.*{complaint}")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--frobnicate"], "unknown option --frobnicate"),
        (["-z"], "unknown option -z"),
        (["--dump", "everything"], "--dump takes"),
        *((["--timeout", value], "--timeout takes") for value in ("0", "-1", "nan", "5s", "")),
        *((["--input-shape", value], "--input-shape takes") for value in ("1x0", "1x", "a", "")),
        *((["--env", value], "--env takes NAME=VALUE") for value in ("NAME", "=1")),
        *((["--jobs", value], "--jobs takes") for value in ("0", "-1", "2x", "1025", "")),
        (["--input", "a"] * 17, "at most 16 inputs"),
        (["--report", "model.onnx"], "cannot both go to"),
        (["-o", "absent/model.onnx"], "cannot write absent/model.onnx"),
        (["-o", "."], "Is a directory"),
    ],
    ids=lambda value: " ".join(value[:2]) if isinstance(value, list) else "",
)
def test_bad_option(options, message, product):
    assert_fails(product, [*options, "--", "/bin/true"], BAD_INPUT, message)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "usage: "),
        (["compile"], "unknown command 'compile'"),
        (["decompile"], "no program given"),
        (["decompile", "-o"], "-o needs a value"),
        (["decompile", "/bin/true", "in.raw", "-o", "x.onnx"], "options come before the program"),
        (["-q", "decompile", "/bin/true"], "the command comes first"),
    ],
)
def test_wrong_usage(words, message, product):
    assert_one_line(run(product, *words), BAD_INPUT, message)


def test_help_and_version():
    for words in (["--help"], ["decompile", "-h"]):
        done = run(PRODUCT, *words)
        assert (done.returncode, done.stderr) == (0, "")
        assert done.stdout.startswith("usage: bin2onnx decompile")
    done = run(PRODUCT, "--version")
    assert (done.returncode, done.stderr) == (0, "")
    assert re.fullmatch(r"bin2onnx \d+\.\d+\.\d+\n", done.stdout)


def test_failed_write_keeps_the_old_model(network, product):
    # The input's 12 kB fit within the limit; the model's 80 kB do not.
    limit = ("prlimit", "--fsize=32768")
    words = ["--", network.exe, network.input, "out.raw"]
    assert_fails(product, words, BAD_INPUT, "cannot write model.onnx: File too large", prefix=limit)


@pytest.mark.parametrize("option", ["-o", "--report"])
@pytest.mark.parametrize("victim", ["program", "in.raw"])
def test_program_and_input_are_never_overwritten(option, victim, network):
    shutil.copy(network.exe, "program")
    shutil.copy(network.input, "in.raw")
    words = [option, victim, "--", "./program", "in.raw"]
    assert_fails(PRODUCT, words, BAD_INPUT, f"will not overwrite {victim}")


def test_default_output_is_named_after_the_program(network):
    done = run(PRODUCT, "decompile", "--", network.exe, network.input)
    assert done.returncode == 0, done.stderr
    assert list(folder_contents()) == ["program.onnx"]
    assert_equals_executable(onnx.load("program.onnx"), network.exe)


def test_existing_model_is_replaced(network):
    Path("model.onnx").write_bytes(bytes(1 << 20))
    done = run(PRODUCT, "decompile", "-o", "model.onnx", "--", network.exe, network.input)
    assert done.returncode == 0, done.stderr
    assert list(folder_contents()) == ["model.onnx"]
    assert op_counts(onnx.load("model.onnx"))["Conv"] == 6


@pytest.mark.parametrize("before", [{}, {"out.raw": b"an earlier result"}], ids=["absent", "there"])
def test_programs_own_output_file_is_left_alone(before, network):
    for name, content in before.items():
        Path(name).write_bytes(content)
    result = decompile(network.exe, network.input, "out.raw")
    assert_verified(result)
    assert result.report["outputs"][0]["found_in"] == "file"
    assert folder_contents() == before


def test_results_go_to_stdout_and_progress_to_stderr(network):
    result = decompile(network.exe, network.input, "out.raw")
    assert_verified(result)
    rows = {line.split()[0] for line in result.stdout.splitlines() if line}
    assert {node.name for node in result.model.graph.node} <= rows
    assert "Verified" in result.stdout
    assert "Wrote" in result.stderr


def test_quiet_prints_nothing(network):
    # Not even the class that the program prints.
    result = decompile(network.exe, network.input, options=["--quiet"])
    assert_verified(result)
    assert (result.stdout, result.stderr) == ("", "")


def test_program_that_prints_only_the_best_class(network):
    result = decompile(network.exe, network.input)
    assert_verified(result)
    assert result.report["outputs"] == [
        {"name": "output", "shape": [1, 10], "type": "float32", "found_in": "memory"}
    ]
    assert_equals_executable(result.model, network.exe)


@pytest.mark.parametrize("source", ["file", "pipe"])
def test_input_on_stdin(source, network):
    stdin = network.input if source == "file" else network.input.read_bytes()
    result = decompile(network.exe, "/dev/stdin", "out.raw", stdin=stdin)
    assert_verified(result)
    assert result.report["inputs"][0]["file"] == "standard input"
    assert_equals_executable(result.model, network.exe)


def test_input_shape_settles_what_behaviour_cannot(compiled):
    # A pointwise convolution shows only the product of height and width.
    g = GraphBuilder()
    program = compiled(g.model(g.relu(g.conv(g.input((1, 3, 4, 16)), 8, 1))), "tvm-relax")
    for height, width in ((4, 16), (32, 2)):
        options = ["--input-shape", f"1x3x{height}x{width}"]
        result = decompile(program.exe, program.input, "out.raw", options=options)
        assert_verified(result)
        assert shape_of(result.model.graph.input[0]) == [1, 3, height, width]
        assert op_counts(result.model) == {"Conv": 1, "Relu": 1}
        assert_equals_executable(result.model, program.exe)


def test_right_input_shape_changes_nothing(network):
    inferred, given = (
        decompile(network.exe, network.input, options=options)
        for options in ([], ["--input-shape", "1x3x32x32"])
    )
    assert_verified(given)
    assert given.model == inferred.model


def test_input_shape_that_does_not_suit_the_first_layer_is_kept(network):
    result = decompile(network.exe, network.input, options=["--input-shape", "1x3x16x64"])
    assert_verified(result)
    assert shape_of(result.model.graph.input[0]) == [1, 3, 16, 64]
    assert_equals_executable(result.model, network.exe)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--input-shape", "1x3x32x33"], "is 3168 numbers, but the program reads 3072"),
        (["--input-shape", "3072"] * 2, "2 shapes are given for 1 input"),
        (["--input", "model.onnx"], "the program does not read that file"),
    ],
    ids=["size", "count", "unread"],
)
def test_option_that_does_not_fit_the_program(options, message, network, product):
    assert_fails(product, [*options, "--", network.exe, network.input], BAD_INPUT, message)


@pytest.fixture
def gates():
    """The command line of GATES."""
    return program_from(GATES, "-ffast-math"), floats("a", seed=1), floats("b", seed=2), "out.raw"


def evaluate(model, *inputs):
    feed = {v.name: x.reshape(shape_of(v)) for v, x in zip(model.graph.input, inputs, strict=True)}
    return ReferenceEvaluator(model).run(None, feed)[0].ravel()


@pytest.mark.parametrize("chosen", ["a", "b", "ab", "ba"])
def test_input_chooses_the_files_and_their_order(chosen, gates):
    options = [word for name in chosen for word in ("--input", name)]
    result = decompile(*gates, options=[*options, "--env", "GAIN=2"])
    assert_verified(result)
    assert [Path(item["file"]).name for item in result.report["inputs"]] == list(chosen)
    assert {Path(path).name for path in result.report["constant_files"]} == set("ab") - set(chosen)

    for seed, name in enumerate(chosen, 3):
        floats(name, seed=seed)
    data = {name: np.fromfile(name, np.float32) for name in "ab"}
    actual = evaluate(result.model, *(data[name] for name in chosen))
    np.testing.assert_allclose(actual, np.maximum(data["a"], 0) * data["b"] * 2, rtol=1e-6)


def test_env_reaches_the_program_and_wins_over_ours(gates, monkeypatch):
    monkeypatch.delenv("GAIN", raising=False)
    assert_fails(PRODUCT, ["--", *gates], PROGRAM_FAILED, "GAIN is not set")
    assert_fails(PRODUCT, ["--input", "a", "--", *gates], PROGRAM_FAILED, "GAIN is not set")

    options = ["--input", "a", "--input", "b", "--env", "GAIN=3"]
    result = decompile(*gates, options=options, env={"GAIN": "2"})
    assert_verified(result)
    ones = np.ones(24, np.float32)
    assert evaluate(result.model, ones, ones).tolist() == [3] * 24


@pytest.mark.parametrize("stage", DUMPS)
def test_dump_is_the_same_in_every_run(stage, network):
    first, second = (
        decompile(network.exe, network.input, "out.raw", options=["-q", "--dump", stage])
        for _ in range(2)
    )
    assert_verified(first)
    assert re.search(DUMPS[stage], first.stdout, re.MULTILINE), first.stdout
    assert (first.stdout, first.stderr) == (second.stdout, "")
    assert (first.model, first.report) == (second.model, second.report)


def test_timings_list_each_stage(network):
    result = decompile(network.exe, network.input, "out.raw", options=["-q", "--dump", "timings"])
    assert_verified(result)
    seconds = {name: float(text) for name, text in map(str.split, result.stdout.splitlines())}
    assert list(seconds) == ["observe", "record", "rewrite", "check", "write"]
    assert min(seconds.values()) >= 0
    assert seconds["record"] > 0


def test_the_number_of_jobs_changes_nothing(network, product):
    def files_and_output(jobs):
        options = ["-o", "model.onnx", "--report", "report.json", "--dump", "checks"]
        command = [network.exe, network.input, "out.raw"]
        done = run(product, "decompile", *options, "--jobs", jobs, "--", *command)
        assert done.returncode == 0, done.stderr
        return folder_contents(), done.stdout

    assert files_and_output(1) == files_and_output(2) == files_and_output(7)


def test_a_program_that_must_run_alone_is_verified(product):
    command = [program_from(GATES_ALONE), floats("a.raw"), floats("b.raw", seed=1), "out.raw"]
    options = ["--env", "GAIN=3", "--input", "a.raw", "--input", "b.raw", "--jobs"]
    alone, together = (decompile(*command, options=[*options, n], product=product) for n in (1, 4))
    assert_verified(together)
    assert (alone.model, alone.report) == (together.model, together.report)


def test_a_missing_extension_is_named(tmp_path):
    if " xop " in Path("/proc/cpuinfo").read_text():
        pytest.skip("this processor has XOP")
    (tmp_path / "xop.c").write_text('int main(void) { __asm__("vprotd $1, %xmm0, %xmm0"); }')
    result = decompile(compile_c(tmp_path / "xop.c", tmp_path / "xop"))
    assert result.status == PROGRAM_FAILED
    assert "needs XOP, which this processor does not have" in result.stderr
