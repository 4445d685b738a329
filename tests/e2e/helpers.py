"""Run bin2onnx, and judge its result without its own evaluator."""

import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
import pytest

from models import random_inputs, raw_bytes

ROOT = Path(__file__).resolve().parents[2]
PRODUCT = Path(os.environ.get("BIN2ONNX", ROOT / "build/bin2onnx")).resolve()
TEST_BUILD = Path(os.environ.get("BIN2ONNX_TEST_BUILD", ROOT / "build-test")).resolve()
SANITIZED_PRODUCT = TEST_BUILD / "bin2onnx"
# The ONNX names of the graph's operators, but for the placeholder.
OPERATORS = re.findall(
    r'X\(OP_(?!PLACEHOLDER)\w+,[^"]*"(\w+)"', (ROOT / "src/graph/op_table.h").read_text()
)

TOLERANCE = 1e-4
"""Outputs are equal when they differ by at most this share of the largest."""
LONG = pytest.mark.skipif(
    "BIN2ONNX_TEST_LARGE" not in os.environ, reason="takes long; set BIN2ONNX_TEST_LARGE=1"
)
IMAGE_MODELS = [
    "shufflenet-v2",
    "mobilenet-v2",
    *(pytest.param(name, marks=LONG) for name in ("googlenet", "efficientnet-b0")),
]
TIMEOUT_SECONDS = 300
# By default a sanitizer exits with 1, which would pass for "partly recovered".
_SANITIZER_SETTINGS = {"ASAN_OPTIONS": "exitcode=99", "UBSAN_OPTIONS": "exitcode=99"}

Word = str | int | float | Path


def run(
    *command: Word,
    stdin: bytes | Path = Path(os.devnull),
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float = TIMEOUT_SECONDS,
) -> subprocess.CompletedProcess[str]:
    """Run a command. Its standard input is a file, or a pipe that holds the given bytes."""
    piped = isinstance(stdin, bytes)
    with open(os.devnull if piped else stdin, "rb") as file:
        done = subprocess.run(
            [str(word) for word in command],
            **({"input": stdin} if piped else {"stdin": file}),
            capture_output=True,
            cwd=cwd,
            env={**os.environ, **_SANITIZER_SETTINGS, **(env or {})},
            timeout=timeout,
            check=False,
        )
    # bin2onnx prints this even where it goes on and succeeds.
    assert b"internal error: " not in done.stderr, done.stderr.decode(errors="replace")
    streams = (stream.decode(errors="replace") for stream in (done.stdout, done.stderr))
    return subprocess.CompletedProcess(done.args, done.returncode, *streams)


@dataclass(frozen=True, repr=False)
class Result:
    """What `bin2onnx decompile` did. The model and the report are None if it wrote none."""

    status: int
    stdout: str
    stderr: str
    model: onnx.ModelProto | None
    report: dict[str, Any] | None

    def __repr__(self) -> str:
        return f"exit status {self.status}\n{self.stderr}{self.stdout}"


def decompile(exe: Word, *args: Word, options: Sequence[Word] = (), **how: Any) -> Result:
    """`bin2onnx decompile OPTIONS -- EXE ARGS`. Other keywords are those of `decompile_files`."""
    return decompile_files(*options, "--", exe, *args, **how)


def decompile_files(*words: Word, product: Path = PRODUCT, **how: Any) -> Result:
    """`bin2onnx decompile WORDS`. Other keywords are those of `run`."""
    with tempfile.TemporaryDirectory() as folder:
        model, report = Path(folder, "model.onnx"), Path(folder, "report.json")
        files = ("-o", model, "--report", report)
        done = run(product, "decompile", *files, *words, **how)
        return Result(
            done.returncode,
            done.stdout,
            done.stderr,
            onnx.load(model) if model.exists() else None,
            json.loads(report.read_text()) if report.exists() else None,
        )


def assert_verified(result: Result) -> None:
    assert result.status == 0, str(result)
    assert (result.report["verdict"], result.report["problems"]) == ("verified", [])


def assert_equals_executable(
    model: onnx.ModelProto, exe: Path, inputs: int = 20, *, scale: float = 1.0
) -> None:
    """The model is valid, and under onnxruntime equals `EXE IN OUT` on fresh normal inputs.

    `scale` is their standard deviation. There is no allowance for rounding noise.
    """
    assert inputs > 0
    onnx.checker.check_model(model, full_check=True)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    for number in range(inputs):
        # Sample inputs have small seeds.
        feed = random_inputs(model, seed=1000 + number)
        feed = {name: np.float32(scale) * tensor for name, tensor in feed.items()}
        expected = native_output(exe, raw_bytes(feed.values()))
        actual = np.concatenate([tensor.ravel() for tensor in session.run(None, feed)])
        largest = np.abs(expected).max()
        assert 0 < largest < np.inf, f"input {number} gives no output that could be compared"
        assert actual.shape == expected.shape
        error = np.abs(actual - expected).max()
        assert error <= TOLERANCE * largest, f"input {number}: off by {error} in {largest}"


def assert_equal_on(feed: Sequence[np.ndarray], model: onnx.ModelProto, exe: Path) -> None:
    """The same for given inputs, which may be ids."""
    session = onnxruntime.InferenceSession(model.SerializeToString())
    ours = dict(zip((port.name for port in model.graph.input), feed, strict=True))
    actual, expected = session.run(None, ours)[0], native_output(exe, raw_bytes(feed))
    assert np.abs(actual.ravel() - expected).max() <= TOLERANCE * np.abs(expected).max()


def native_output(exe: Path, raw_input: bytes) -> np.ndarray:
    """The floats that `EXE IN OUT` writes."""
    with tempfile.TemporaryDirectory() as folder:
        source, sink = Path(folder, "in.raw"), Path(folder, "out.raw")
        source.write_bytes(raw_input)
        done = run(exe, source, sink, env={"TVM_NUM_THREADS": "1"})
        assert done.returncode == 0, done.stderr
        return np.fromfile(sink, np.float32)


def assert_passes_ruff(*files: Path) -> None:
    done = run(sys.executable, "-m", "ruff", "check", "--isolated", "--no-cache", *files)
    assert done.returncode == 0, done.stdout


def op_counts(model: onnx.ModelProto) -> Counter[str]:
    return Counter(node.op_type for node in model.graph.node)


def shape_of(value: onnx.ValueInfoProto) -> list[int]:
    return [dim.dim_value for dim in value.type.tensor_type.shape.dim]


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    return {item.name: onnx.helper.get_attribute_value(item) for item in node.attribute}


def constants_of(model: onnx.ModelProto) -> dict[str, np.ndarray]:
    return {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in model.graph.initializer}


def compile_c(source: Path, exe: Path, *flags: Word, compiler: str | None = None) -> Path:
    """Build a stripped program. `flags` can override the default of -O2."""
    command = shlex.split(compiler or os.environ.get("CC", "cc"))
    warnings = ("-Wall", "-Wextra", "-Werror")
    done = run(*command, "-O2", *warnings, "-s", source, *flags, "-lm", "-o", exe)
    assert done.returncode == 0, done.stderr
    return exe


def processes_of(program: Word) -> list[int]:
    """Those that run this file, or any file in this folder."""
    found = []
    for link in Path("/proc").glob("[0-9]*/exe"):
        with contextlib.suppress(OSError):
            if link.readlink().is_relative_to(program):
                found.append(int(link.parent.name))
    return found
