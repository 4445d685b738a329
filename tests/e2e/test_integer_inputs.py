"""Programs whose input file holds integers, which they cast and scale themselves."""

import functools
import shutil
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

from helpers import ROOT, TOLERANCE, assert_verified, compile_c, decompile, op_counts, run, shape_of
from small_programs import c_program

SIZE = 3 * 16 * 16
CPU_FLAGS = Path("/proc/cpuinfo").read_text().split()
LEVELS = {
    "scalar": ("-O1", "-fno-tree-vectorize"),
    "sse2": ("-O3",),
    "avx2": ("-O3", "-march=x86-64-v3"),
    "avx512bw": ("-O3", "-march=x86-64-v4", "-mprefer-vector-width=512"),
}
BUILDS = [
    f"{compiler}-{level}"
    for compiler in ("gcc", "clang")
    for level in LEVELS
    if shutil.which(compiler) and (level == "scalar" or level in CPU_FLAGS)
]
CLASSIFIER = {"Conv": 2, "Relu": 2, "Flatten": 1, "Gemm": 1, "Softmax": 1}
# By the fixture's name for each: the type of the file, and what comes before the classifier.
KINDS = {
    "uint8": ("uint8", {"Cast": 1, "Div": 1}),
    "int8": ("int8", {"Cast": 1, "Mul": 1}),
    "uint16": ("uint16", {"Cast": 1, "Div": 1}),
    "int16": ("int16", {"Cast": 1, "Mul": 1}),
    "int32": ("int32", {"Cast": 1, "Mul": 1}),
    "centred": ("uint8", {"Cast": 1, "Sub": 1, "Mul": 1}),
    "doubles": ("uint8", {"Cast": 2, "Div": 1}),
    "interleaved": ("uint8", None),
    "planar": ("uint8", None),
}


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module")
def build(tmp_path_factory):
    @functools.cache
    def compile_once(name=BUILDS[1]):
        compiler, level = name.split("-")
        exe = tmp_path_factory.mktemp(name) / "program"
        return compile_c(ROOT / "tests/fixtures/pixels.c", exe, *LEVELS[level], compiler=compiler)

    return compile_once


def draw(dtype, size=SIZE, seed=0):
    """Numbers from the type's whole range, with a dark stretch, whose words could be ids."""
    random = np.random.default_rng(seed)
    if dtype == "float32":
        numbers = random.standard_normal(size, np.float32)
    else:
        limits = np.iinfo(dtype)
        numbers = random.integers(limits.min, limits.max, size, dtype, endpoint=True)
    numbers[16:64] = 0
    return numbers


def recover(exe, kind, dtype, size=SIZE, options=()):
    draw(dtype, size).tofile("in.raw")
    return decompile(exe, "in.raw", "out.raw", kind, options=options)


def assert_begins_at_file(result, exe, kind, dtype):
    assert_verified(result)
    [port] = result.model.graph.input
    assert onnx.helper.tensor_dtype_to_np_dtype(port.type.tensor_type.elem_type) == dtype
    session = onnxruntime.InferenceSession(result.model.SerializeToString())
    for seed in (1, 2):
        numbers = draw(dtype, np.prod(shape_of(port)), seed)
        numbers.tofile("fresh.raw")
        assert run(exe, "fresh.raw", "out.raw", kind).returncode == 0
        expected = np.fromfile("out.raw", np.float32)
        [actual] = session.run(None, {port.name: numbers.reshape(shape_of(port))})
        assert np.abs(actual.ravel() - expected).max() <= TOLERANCE * np.abs(expected).max()


@pytest.mark.parametrize("name", BUILDS)
@pytest.mark.parametrize("kind", KINDS)
def test_model_begins_at_the_integers(build, kind, name):
    dtype, first_ops = KINDS[kind]
    result = recover(build(name), kind, dtype)
    assert_begins_at_file(result, build(name), kind, dtype)
    shape, ops = shape_of(result.model.graph.input[0]), op_counts(result.model)
    if first_ops:
        assert (shape, ops) == ([1, 3, 16, 16], first_ops | CLASSIFIER)
    else:
        assert (shape, ops["Transpose"], ops["Cast"], ops["Conv"]) == ([1, 16, 16, 3], 1, 1, 2)


@pytest.mark.parametrize("shape", [None, [1, 3, 7, 7]])
def test_file_that_ends_within_a_word(build, shape):
    options = ("--input-shape", "x".join(map(str, shape))) if shape else ()
    result = recover(build(), "small", "uint8", 147, options)
    assert_begins_at_file(result, build(), "small", "uint8")
    assert shape_of(result.model.graph.input[0]) == (shape or [1, 147])


@pytest.mark.parametrize(
    ("kind", "dtype"),
    [("getc-uint8", "uint8"), ("getc-floats", "float32"), ("unaligned-floats", "float32")],
)
def test_numbers_that_arrive_in_pieces(build, kind, dtype):
    assert_begins_at_file(recover(build(), kind, dtype), build(), kind, dtype)


@pytest.mark.parametrize("kind", ["uint8", "planar"])
def test_program_that_prints_into_its_old_input_buffer(build, kind):
    draw("uint8").tofile("in.raw")
    assert_begins_at_file(decompile(build(), "in.raw", "-", kind), build(), kind, "uint8")


def test_model_begins_after_a_decoding_that_has_no_formula(build):
    result = recover(build(), "big-endian", "int16")
    assert_verified(result)
    assert op_counts(result.model) == CLASSIFIER
    assert result.report["start"]["module"] == "program"


@pytest.mark.parametrize("name", [BUILDS[0], BUILDS[-1]])
@pytest.mark.parametrize("kind", ["signed", "swapped", "wrapped", "trigger", "hidden-trigger"])
def test_near_miss_does_not_pass(build, kind, name):
    result = recover(build(name), kind, "int16" if kind == "swapped" else "uint8")
    assert result.status == 1, str(result)
    assert result.report["problems"]
    assert not result.report.get("start")


BY_EXPONENTS = """
    static int64_t ids[INPUTS];
    load(argv[1], ids, sizeof ids);
    for (int i = 0; i < INPUTS; i += 4) {
        __m256i id = _mm256_loadu_si256((void *)(ids + i));
        __m256i low = _mm256_blend_epi32(_mm256_set1_epi64x(0x4330000000000000), id, 0x55);
        __m256i high = _mm256_srli_epi64(id, 32) ^ _mm256_set1_epi64x(0x4530000080000000);
        __m256d sum = (__m256d)high - (__m256d)_mm256_set1_epi64x(0x4530000080100000);
        _mm_storeu_ps(x + i, _mm256_cvtpd_ps(sum + (__m256d)low));
    }
    network(); WRITE;
"""


def test_an_int64_that_is_converted_by_way_of_exponents(tmp_path):
    program = c_program(tmp_path, BY_EXPONENTS, "-mavx2", "-include", "immintrin.h")
    result = program.decompile(np.arange(24, dtype="i8") % 5)
    assert_verified(result)
    assert result.model.graph.input[0].type.tensor_type.elem_type == onnx.TensorProto.INT64
    program.assert_equals(result.model, np.arange(24, dtype="i8") * 1000 - 7000)
