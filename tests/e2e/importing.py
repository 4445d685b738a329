"""Run the ONNX importer through tests/unit/import/test_import.c, and write small models for it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from helpers import TEST_BUILD, run

TOOL = TEST_BUILD / "tests/unit/test_import"
_RNG = np.random.default_rng(0)


@dataclass
class Case:
    """Without a feed, the model is built for its declared shapes and is not evaluated."""

    model: onnx.ModelProto | bytes
    feed: Mapping[str, np.ndarray] | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)


@dataclass
class Imported:
    facts: dict[str, list[list[str]]] = field(default_factory=dict)
    constants: list[tuple[str, np.ndarray]] = field(default_factory=list)
    results: list[np.ndarray] = field(default_factory=list)

    @property
    def refusal(self) -> str | None:
        return self.facts.get("refusal", [[None]])[0][0]

    @property
    def ops(self) -> list[str]:
        return [node[1] for node in self.facts.get("node", [])]


def run_tool(folder: Path, cases: Sequence[Case]) -> list[Path]:
    """One process serves all the cases, since a sanitised one is slow to start."""
    folders = [folder / str(number) for number in range(len(cases))]
    for path, case in zip(folders, cases, strict=True):
        is_bytes = isinstance(case.model, bytes)
        files = {"model.onnx": case.model if is_bytes else case.model.SerializeToString()}
        if case.feed is not None:
            shapes = ("x".join(map(str, x.shape)) or "scalar" for x in case.feed.values())
            files["shapes"] = "\n".join(shapes).encode()
            files["inputs"] = b"".join(x.tobytes() for x in case.feed.values())
        for name, content in {**files, **case.files}.items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(content)
    done = run(TOOL, *folders)
    assert done.returncode == 0, done.stderr
    return folders


def read_result(folder: Path) -> Imported:
    imported = Imported()
    with open(folder / "data", "rb") as data:
        for line in (folder / "result").read_text().splitlines():
            role, *words = line.split("\t")
            assert role != "failure", line
            imported.facts.setdefault(role, []).append(words)
            if role in ("constant", "result"):
                name, dtype, shape = words
                dims = [] if shape == "scalar" else [*map(int, shape.split("x"))]
                count = np.prod(dims, dtype=int)
                array = np.fromfile(data, helper.tensor_dtype_to_np_dtype(int(dtype)), count)
                array = array.reshape(dims)
                if role == "result":
                    imported.results.append(array)
                else:
                    imported.constants.append((name, array))
    return imported


def import_all(folder: Path, cases: Sequence[Case]) -> list[Imported]:
    return [read_result(path) for path in run_tool(folder, cases)]


def assert_results(imported: Imported, expected: Sequence[np.ndarray], label: str = "") -> None:
    assert imported.refusal is None, label
    for ours, theirs in zip(imported.results, expected, strict=True):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), label
        if theirs.dtype in (np.float32, np.float64):
            tolerance = 1e-4 * np.abs(theirs[np.isfinite(theirs)]).max(initial=1e-3)
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance, err_msg=label)
        else:
            np.testing.assert_array_equal(ours, theirs, err_msg=label)


def runtime_results(case: Case) -> list[np.ndarray]:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    settings.log_severity_level = 4
    settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(case.model.SerializeToString(), settings)
    return session.run(None, case.feed)


def normal(*shape: int) -> np.ndarray:
    return _RNG.standard_normal(shape).astype(np.float32)


def describe(name: str, array: np.ndarray) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(
        name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
    )


def parsed(text: str, opset: int = 17, functions: str = "", **arrays: np.ndarray) -> Case:
    """Nodes in ONNX's text form. Arrays named x... are inputs, and the others initializers.

    The outputs are the results named y...
    """
    header = f'<ir_version: 9, opset_import: ["": {opset}, "local": 1]>'
    model = onnx.parser.parse_model(f"{header} g () => () {{ {text} }} {functions}")
    graph, feed = model.graph, {}
    for name, value in arrays.items():
        array = np.asarray(value)
        if name.startswith("x"):
            feed[name] = array
            graph.input.append(describe(name, array))
        else:
            graph.initializer.append(numpy_helper.from_array(array, name))
    names = [name for node in graph.node for name in node.output if name.startswith("y")]
    graph.output.extend(map(helper.make_empty_tensor_value_info, names))
    return Case(model, feed)


def single(
    op: str, *inputs: object, opset: int = 17, outputs: int = 1, **attributes: object
) -> Case:
    """One node. Its first input is the model's, the others are constants, and None is left out."""
    names = ["x", *(f"c{i}" if x is not None else "" for i, x in enumerate(inputs[1:]))]
    case = parsed("", opset, **{name: x for name, x in zip(names, inputs, strict=True) if name})
    results = [f"y{i}" for i in range(outputs)]
    case.model.graph.node.append(helper.make_node(op, names, results, **attributes))
    case.model.graph.output.extend(map(helper.make_empty_tensor_value_info, results))
    return case
