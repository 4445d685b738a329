"""The Relay recipes. Relay TVM needs an older Python, so relay_worker.py runs in its own."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import onnx

from compile_model.errors import CompileError, last_line
from compile_model.link import Parts
from compile_model.opset import FIRST_OPSET_WITH_SPLIT_INPUT, lower_opset, spell_out_splits
from compile_model.relay_scramble import scramble_files

PYTHON_VARIABLE = "BIN2ONNX_RELAY_PYTHON"
_WORKER = Path(__file__).resolve().with_name("relay_worker.py")


@dataclass(frozen=True)
class Installation:
    python: str
    runtime_library: Path
    opset: int
    """The newest opset that this TVM reads correctly."""


def find_installation() -> Installation | None:
    chosen = os.environ.get(PYTHON_VARIABLE)
    candidates = [chosen] if chosen else [sys.executable, "python3"]
    return next(filter(None, map(_probe, candidates)), None)


def why_missing() -> str:
    if chosen := os.environ.get(PYTHON_VARIABLE):
        return f"no Relay TVM: {PYTHON_VARIABLE} is '{chosen}', which cannot import tvm.relay"
    return f"no Relay TVM: set {PYTHON_VARIABLE} to a Python that can import tvm.relay"


def _compile(model: onnx.ModelProto, work: Path, action: str, *settings: object) -> Installation:
    tvm = find_installation()
    if tvm is None:
        raise CompileError(why_missing())
    lower_opset(model, tvm.opset)
    if tvm.opset < FIRST_OPSET_WITH_SPLIT_INPUT:
        # Otherwise TVM 0.7 cuts into pieces of size 1.
        spell_out_splits(model)
        _spell_out_defaults(model)
    onnx.save(model, work / "model.onnx")
    result = _run_worker(tvm.python, action, str(work), *map(str, settings))
    if result.returncode < 0:
        raise CompileError(f"Relay TVM has crashed, with signal {-result.returncode}")
    if result.returncode != 0:
        raise CompileError(f"Relay TVM cannot compile the model: {last_line(result.stderr)}")
    return tvm


def export(
    model: onnx.ModelProto, work: Path, file: Path, is_separate: bool, opt_level: int, target: str
) -> None:
    _compile(model, work, "separate" if is_separate else "export", target, opt_level, file)


def build(
    model: onnx.ModelProto, work: Path, scramble: bool, *, opt_level: int, target: str
) -> Parts:
    tvm = _compile(model, work, "build", target, opt_level)
    objects = sorted(work.glob("*.o"))
    if scramble:
        scramble_files(work / "graph.json", objects)
    return Parts(
        host="relay.c",
        objects=objects,
        libraries=[tvm.runtime_library],
        embedded={"model_graph": work / "graph.json", "model_weights": work / "weights.bin"},
    )


def _spell_out_defaults(model: onnx.ModelProto) -> None:
    """TVM 0.7 needs each Conv's group and each Gemm's bias."""
    constants = {tensor.name: tensor for tensor in model.graph.initializer}
    for node in model.graph.node:
        given = {attribute.name: attribute.i for attribute in node.attribute}
        if node.op_type in ("Conv", "ConvTranspose") and "group" not in given:
            node.attribute.append(onnx.helper.make_attribute("group", 1))
        if node.op_type == "Gemm" and len(node.input) == 2 and node.input[1] in constants:
            size = constants[node.input[1]].dims[0 if given.get("transB") else 1]
            node.input.append(f"{node.output[0]}.bias")
            model.graph.initializer.append(
                onnx.helper.make_tensor(node.input[2], onnx.TensorProto.FLOAT, [size], [0] * size)
            )


@cache
def _probe(python: str) -> Installation | None:
    try:
        result = _run_worker(python, "describe")
        facts = json.loads(last_line(result.stdout))
    except (OSError, json.JSONDecodeError):
        return None
    return Installation(python, Path(facts["runtime_library"]), facts["opset"])


def _run_worker(python: str, *arguments: str) -> subprocess.CompletedProcess[str]:
    # TVM leaves a cache in the current folder.
    with tempfile.TemporaryDirectory(prefix="relay-") as folder:
        return subprocess.run(
            [os.path.abspath(python) if os.sep in python else python, str(_WORKER), *arguments],
            # Otherwise TVM downloads tuning logs, and the kernels depend on whether that worked.
            env=os.environ | {"TOPHUB_LOCATION": "NONE"},
            cwd=folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            check=False,
        )
