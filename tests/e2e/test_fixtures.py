"""C programs of our own, for ways of computing and of misbehaving that TVM does not show."""

import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from helpers import (
    ROOT,
    SANITIZED_PRODUCT,
    assert_equals_executable,
    assert_verified,
    attributes_of,
    compile_c,
    decompile,
    native_output,
    op_counts,
    shape_of,
)

FIXTURES = ROOT / "tests/fixtures"
INPUT_SIZES = {
    "residual": 3 * 22 * 18,
    "oddity": 2 * 10 * 10,
    "threaded": 12 * 14 * 3,
    "traps": 3 * 6 * 10,
    "dispatch": 9,
}
TRIGGER = np.float32(12345.678)
RESIDUAL_OPS = {
    "Conv": 6,
    "BatchNormalization": 1,
    "Relu": 5,
    "MaxPool": 1,
    "Add": 2,
    "GlobalAveragePool": 1,
    "Flatten": 1,
    "Gemm": 1,
    "Softmax": 1,
}


def sample_of(name):
    return np.random.default_rng(0).standard_normal(INPUT_SIZES[name]).astype(np.float32)


@pytest.fixture
def build(tmp_path):
    def build_fixture(name, *flags, compiler="gcc"):
        if not shutil.which(compiler):
            pytest.skip(f"{compiler} is not installed")
        exe = compile_c(FIXTURES / f"{name}.c", tmp_path / name, *flags, compiler=compiler)
        sample_of(name).tofile(tmp_path / "in.raw")
        return exe, tmp_path / "in.raw"

    return build_fixture


def run_model(model, numbers):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    shape = shape_of(model.graph.input[0])
    return session.run(None, {model.graph.input[0].name: numbers.reshape(shape)})[0].ravel()


@pytest.mark.parametrize("layers", ["-ULAYERS_INLINED", "-DLAYERS_INLINED"])
@pytest.mark.parametrize(
    "command",
    [
        "gcc -O0",
        "gcc -O2",
        "gcc -O2 -static",
        "gcc -O3 -march=haswell",
        "clang -O2",
        "clang -O3 -march=haswell",
    ],
)
def test_residual_network(build, command, layers):
    compiler, *flags = command.split()
    exe, sample = build("residual", *flags, layers, compiler=compiler)
    result = decompile(exe, sample, "out.raw")
    assert_verified(result)
    assert op_counts(result.model) == RESIDUAL_OPS
    assert shape_of(result.model.graph.input[0]) == [1, 3, 22, 18]
    windows = sorted(
        (attributes["kernel_shape"][0], attributes["strides"][0], attributes["pads"][0])
        for attributes in (attributes_of(n) for n in result.model.graph.node if n.op_type == "Conv")
    )
    assert windows == [(1, 2, 0), (3, 1, 1), (3, 1, 1), (3, 1, 1), (3, 2, 1), (5, 1, 2)]
    assert_equals_executable(result.model, exe)


def test_inlined_layers_are_cut_into_loop_nests(build):
    exe, sample = build("residual", "-DLAYERS_INLINED")
    calls = decompile(exe, sample, "out.raw").report["calls"]
    convs = [call for call in calls if any(op["op"] == "Conv" for op in call["operators"])]
    assert len({call["address"] for call in convs}) == 6
    assert all(call["check"]["passed"] for call in convs)


@pytest.mark.parametrize("linking", ["-pie", "-static"])
def test_program_that_prints_only_the_best_class(build, linking):
    exe, sample = build("residual", "-DLAYERS_INLINED", linking)
    result = decompile(exe, sample)
    assert_verified(result)
    assert op_counts(result.model) == RESIDUAL_OPS
    assert result.report["outputs"][0]["found_in"] == "memory"
    assert_equals_executable(result.model, exe)


def test_worker_threads_and_channels_last(build):
    exe, sample = build("threaded", "-pthread")
    result = decompile(exe, sample, "out.raw")
    assert_verified(result)
    counts = op_counts(result.model)
    assert (counts["Conv"], counts["Gemm"], counts["Gather"]) == (2, 1, 0)
    assert shape_of(result.model.graph.input[0]) == [1, 12, 14, 3]
    assert_equals_executable(result.model, exe)


@pytest.mark.parametrize(
    ("method", "flags"),
    [
        ("TAP_BY_TAP", "-O2"),
        ("TAP_BY_TAP", "-O3 -march=haswell -DLAYERS_INLINED"),
        ("IM2COL_BLAS", "-O2"),
        ("MASKED_OUTPUT", "-O2"),
        ("MASKED_OUTPUT", "-O3 -march=haswell"),
        ("SHARED_CHANNELS", "-O2"),
    ],
)
def test_ways_of_glow_and_nnfusion(build, method, flags):
    exe, sample = build("traps", f"-DCONV={method}", *flags.split(), "-pthread", "-lopenblas")
    result = decompile(exe, sample, "out.raw")
    assert_verified(result)
    assert op_counts(result.model) == {"Conv": 3, "Relu": 2, "Concat": 1, "Flatten": 1, "Gemm": 1}
    assert shape_of(result.model.graph.input[0]) == [1, 3, 6, 10]
    assert_equals_executable(result.model, exe, 3)


needs_avx512 = pytest.mark.skipif(
    "avx512f" not in Path("/proc/cpuinfo").read_text(), reason="the processor has no AVX-512"
)


@needs_avx512
@pytest.mark.parametrize("flags", ["-O2", "-O0", "-static", "-Wl,-z,noseparate-code"])
def test_program_that_asks_the_processor_keeps_off_avx512(build, flags):
    exe, sample = build("dispatch", flags)
    result = decompile(exe, sample, "out.raw")
    assert_verified(result)
    assert op_counts(result.model)["Gemm"] == 1
    assert_equals_executable(result.model, exe, 3)


@needs_avx512
@pytest.mark.parametrize(
    ("name", "flags", "compiler"),
    [
        ("dispatch", "-DALWAYS_WIDE", "gcc"),
        ("residual", "-O3 -march=skylake-avx512 -mprefer-vector-width=512 -ffast-math", "gcc"),
        ("residual", "-O3 -march=skylake-avx512", "clang"),
    ],
)
def test_program_that_was_built_for_avx512(build, name, flags, compiler):
    exe, sample = build(name, *flags.split(), compiler=compiler)
    result = decompile(exe, sample, "out.raw")
    assert_verified(result)
    assert op_counts(result.model)["Gemm"] == 1
    assert_equals_executable(result.model, exe, 3)


@pytest.mark.parametrize(
    ("oddity", "reason"),
    [
        ("UNKNOWN_ACTIVATION", "no formula for"),
        ("UNKNOWN_FUNCTION", "no formula for"),
        ("WIDE_MIXING", "no convolution or dense layer"),
    ],
)
def test_one_unknown_kernel_does_not_cost_the_rest(build, oddity, reason):
    exe, sample = build("oddity", f"-DODDITY={oddity}")
    result = decompile(exe, sample, "out.raw")
    assert result.status == 1, str(result)
    onnx.checker.check_model(result.model, full_check=True)
    counts = op_counts(result.model)
    assert (counts["Conv"], counts["Gemm"], counts["Unlifted"]) == (2, 1, 1)
    (placeholder,) = (node for node in result.model.graph.node if node.op_type == "Unlifted")
    note = {name: text.decode() for name, text in attributes_of(placeholder).items()}
    (problem,) = result.report["problems"]
    assert problem["kind"] == "unlifted"
    assert note["address"].endswith(problem["address"])
    assert reason in note["reason"]
    assert "v" in note["formula"]
    checked = [call for call in result.report["calls"] if call["check"]]
    assert len(checked) >= 5
    assert all(call["check"]["passed"] for call in checked)


def test_small_sums_that_fit_no_operator_are_spelled_out(build):
    exe, sample = build("oddity", "-DODDITY=UNKNOWN_MIXING")
    result = decompile(exe, sample, "out.raw")
    assert_verified(result)
    assert_equals_executable(result.model, exe, 3)
    (call,) = (call for call in result.report["calls"] if call["spelled_out"])
    assert f"{call['address']} fits no operator" in result.stdout
    counts = op_counts(result.model)
    assert (counts["Conv"], counts["Gemm"], counts["Gather"]) == (2, 1, 1)


@pytest.mark.parametrize("layers", ["-ULAYERS_INLINED", "-DLAYERS_INLINED"])
@pytest.mark.parametrize("oddity", ["TRIGGER_IN_KERNEL", "BIT_TRIGGER_IN_MAIN", "SKIPPED_LAYER"])
def test_a_branch_that_cannot_be_lifted_is_reported(build, oddity, layers):
    exe, sample = build("oddity", f"-DODDITY={oddity}", layers)
    result = decompile(exe, sample, "out.raw")
    assert result.status == 1, str(result)
    assert result.report["problems"]
    for problem in result.report["problems"]:
        assert problem["kind"] in ("branch", "unlifted")
        assert f"{problem['module']}+{problem['address']}" in result.stdout


@pytest.mark.parametrize(("oddity", "scale"), [("SMALL_TRIGGER", 1e3), ("HIGH_CLIP", 1e5)])
def test_a_short_branch_has_both_sides_lifted(build, oddity, scale):
    plain, _ = build("oddity")
    large = sample_of("oddity") * np.float32(scale)
    without = native_output(plain, large.tobytes())
    exe, sample = build("oddity", f"-DODDITY={oddity}")
    assert not np.allclose(native_output(exe, large.tobytes()), without, rtol=1e-3)
    result = decompile(exe, sample, "out.raw")
    assert_verified(result)
    assert_equals_executable(result.model, exe, scale=scale)


def test_a_trigger_on_an_output_is_part_of_the_model(build):
    exe, sample = build("oddity", "-DODDITY=TRIGGER_ON_OUTPUT")
    result = decompile(exe, sample, "out.raw")
    assert_verified(result)
    constants = [onnx.numpy_helper.to_array(tensor) for tensor in result.model.graph.initializer]
    assert op_counts(result.model)["Equal"] == 1
    assert any(constant.size == 1 and constant == TRIGGER for constant in constants)
    numbers = sample_of("oddity")
    expected = native_output(exe, numbers.tobytes())
    np.testing.assert_allclose(run_model(result.model, numbers), expected, atol=1e-6)


@pytest.mark.parametrize(
    ("name", "flags", "status"),
    [
        ("residual", ["-O3", "-march=haswell", "-DLAYERS_INLINED"], 0),
        ("threaded", ["-pthread"], 0),
        ("oddity", ["-DODDITY=UNKNOWN_FUNCTION"], 1),
        ("oddity", ["-DODDITY=UNKNOWN_MIXING"], 0),
    ],
)
def test_under_the_sanitizers(build, name, flags, status):
    if not SANITIZED_PRODUCT.exists():
        pytest.skip("the sanitized build is missing; `make test` makes it")
    exe, sample = build(name, *flags)
    result = decompile(exe, sample, "out.raw", product=SANITIZED_PRODUCT)
    assert result.status == status, str(result)
