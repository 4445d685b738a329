"""The JSON report, against the ONNX file, the program's symbols and docs/report.md."""

import re
from collections import defaultdict

import pytest

from compile_model import KERNEL_RECIPES
from helpers import (
    PRODUCT,
    ROOT,
    TOLERANCE,
    assert_verified,
    attributes_of,
    constants_of,
    decompile,
    run,
    shape_of,
)
from models import demo

# What a kernel's name contains if the operator is its main work.
KERNEL_WORDS = {
    "Conv": "conv",
    "Gemm": "dense|matmul",
    "MaxPool": "max_pool",
    "GlobalAveragePool": "avg_pool|mean",
    "Softmax": "softmax|_exp",
}


@pytest.fixture(scope="module", params=KERNEL_RECIPES)
def recipe(request):
    return request.param


@pytest.fixture(scope="module")
def program(recipe, compiled):
    return compiled(demo(), recipe, keep_symbols=True)


@pytest.fixture(scope="module")
def result(program, tmp_path_factory):
    result = decompile(program.exe, program.input, tmp_path_factory.mktemp("report") / "out.raw")
    assert_verified(result)
    return result


def operators(report):
    return [operator for call in report["calls"] for operator in call["operators"]]


def field_names(value):
    if isinstance(value, list):
        return set().union(*map(field_names, value))
    if isinstance(value, dict):
        return set(value) | field_names([value[key] for key in value if key != "attributes"])
    return set()


def functions(exe):
    """(start, end, name), in order of address."""
    listing = run("nm", "--print-size", "--numeric-sort", exe).stdout
    return [
        (int(start, 16), int(start, 16) + int(size, 16), name)
        for start, size, name in re.findall(r"^(\w+) (\w+) [tTW] (\S+)$", listing, re.MULTILINE)
    ]


def kernel_at(address, symbols):
    """The name of the function that holds the address, or of the kernel whose closure does."""
    _, end, name = max(symbol for symbol in symbols if symbol[0] <= address)
    # Relay makes each parallel loop a function without a symbol, straight after its kernel.
    is_closure = name.endswith("_compute_") and address < symbols[-1][0]
    assert address < end or is_closure, f"{address:#x} is in no function"
    return name


def test_header_describes_the_run(result, program):
    report, graph = result.report, result.model.graph
    assert report["format_version"] == 1
    assert run(PRODUCT, "--version").stdout == f"bin2onnx {report['version']}\n"
    assert report["program"] == str(program.exe)
    assert report["constant_files"] == []
    assert report["inputs"] == [
        {
            "name": graph.input[0].name,
            "shape": [1, 3, 32, 32],
            "type": "float32",
            "ids": None,
            "file": str(program.input),
            "offset": 0,
            "first_value": None,
            "decoded_from": None,
        }
    ]
    assert report["outputs"] == [
        {"name": graph.output[0].name, "shape": [1, 10], "type": "float32", "found_in": "file"}
    ]


def test_operators_are_the_nodes_of_the_model(result):
    graph, constants = result.model.graph, constants_of(result.model)
    shapes = {v.name: shape_of(v) for v in (*graph.input, *graph.value_info, *graph.output)}
    shapes |= {name: list(tensor.shape) for name, tensor in constants.items()}
    reported = operators(result.report)
    assert sorted(item["name"] for item in reported) == sorted(node.name for node in graph.node)

    nodes = {node.name: node for node in graph.node}
    for operator in reported:
        node = nodes[operator["name"]]
        assert operator["op"] == node.op_type
        assert operator["attributes"] == {
            name: pytest.approx(value, rel=1e-8) if isinstance(value, float) else value
            for name, value in attributes_of(node).items()
        }
        tensors = [*operator["inputs"], operator["output"]]
        assert [(item["name"], item["shape"], item["constant"]) for item in tensors] == [
            (name, shapes[name], name in constants) for name in (*node.input, *node.output)
        ]


def test_weight_layouts_are_those_of_the_compiler(result, recipe):
    layouts = [op["inputs"][1]["layout"] for op in operators(result.report) if op["op"] == "Conv"]
    assert len(layouts) == 6
    if recipe.startswith("tvm-O3"):
        assert all(re.fullmatch(r"[OIHW]{4}(\d+[io])+", layout) for layout in layouts), layouts
    elif recipe == "glow":
        # A 1x1 kernel lies alike in both.
        assert sorted(layouts) == ["OHWI"] * 5 + ["OIHW"]
    else:
        assert set(layouts) == {"OIHW"}


def test_every_call_is_accounted_for(result):
    calls = result.report["calls"]
    names = {node.name for node in result.model.graph.node}
    assert [call["index"] for call in calls] == list(range(len(calls)))
    for call in calls:
        assert call["kind"] in ("compute", "constants", "move")
        if call["kind"] == "compute":
            assert call["formula"], call
            assert call["operators"] or call["merged_into"] in names, call
        if any(operator["op"] in ("Conv", "Gemm") for operator in call["operators"]):
            assert "products" in call["formula"], call


def test_checks_follow_the_definition_of_equal(result):
    report = result.report
    checks = [call["check"] for call in report["calls"] if call["check"]]
    assert len(checks) >= 10  # 6 Conv, 2 pools, Gemm and Softmax
    assert report["model_check"]["rounding_noise"] > 0
    assert any(check["error"] > 0 for check in checks)
    for check in (*checks, report["model_check"]):
        allowed = max(TOLERANCE * check["largest_output"], 10 * (check["rounding_noise"] or 0))
        assert check["tolerance"] == pytest.approx(allowed)
        assert check["passed"] is True
        assert 0 <= check["error"] <= check["tolerance"]


def test_addresses_lie_in_the_right_kernels(result, program):
    symbols = functions(program.exe)
    kernels = defaultdict(str)  # the names of those that do each node's work
    for call in result.report["calls"]:
        if call["kind"] != "compute":
            continue
        assert call["module"] == program.exe.name
        kernel = kernel_at(int(call["address"], 16), symbols)
        assert re.search(r"fused_|_compute_|^__tvm_ffi_|^libjit_", kernel), call
        for name in (call["merged_into"], *(item["name"] for item in call["operators"])):
            kernels[name] += f" {kernel}"

    layers = [node for node in result.model.graph.node if node.op_type in KERNEL_WORDS]
    assert len(layers) == 10
    for node in layers:
        assert re.search(KERNEL_WORDS[node.op_type], kernels[node.name]), node.name


def test_every_field_is_documented(result):
    documented = set(re.findall(r"`(\w+)`", (ROOT / "docs/report.md").read_text()))
    assert field_names(result.report) - documented == set()
