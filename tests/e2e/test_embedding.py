"""Tables that are read at addresses which an integer input gives."""

import shutil

import numpy as np
import onnx
import onnxruntime
import pytest

from compile_model import KERNEL_RECIPES
from helpers import (
    ROOT,
    SANITIZED_PRODUCT,
    TOLERANCE,
    assert_verified,
    compile_c,
    constants_of,
    decompile,
    native_output,
    op_counts,
    shape_of,
)
from models import GraphBuilder, random_inputs, raw_bytes

ROWS, WIDTH, TOKENS = 203, 70, 7
# Those of embedding.c.
FIXTURE_ROWS, FIXTURE_WIDTH = 301, 83
FIXTURE_SAMPLE = [17, 4, 0, 99, 23, 4, 120, 61, 8, 33]


def embedded(g, shape, dtype=np.int64, width=WIDTH):
    table = g.constant(g.rng.standard_normal((ROWS, width)), "table")
    return g.node("Gather", table, g.input(shape, dtype=dtype))


def fasttext():
    g = GraphBuilder()
    x = g.reshape(embedded(g, (1, TOKENS)), (1, 1, TOKENS, WIDTH))
    return g.model(g.gemm(g.flatten(g.average_pool(x, (TOKENS, 1))), 3))


def dense_on_int32():
    g = GraphBuilder()
    return g.model(g.relu(g.gemm(g.flatten(embedded(g, (1, 19), np.int32, width=5)), 6)))


def recurrent_cell():
    g = GraphBuilder()
    x = embedded(g, (1,), width=12)
    return g.model(g.node("Tanh", g.add(g.gemm(x, 9), g.gemm(g.input((1, 9)), 9))))


def table_of(model):
    (name,) = {node.input[0] for node in model.graph.node if node.op_type == "Gather"}
    return constants_of(model)[name]


def assert_equal_on_ids(model, exe, ids):
    """Each of these ids is tried, with random numbers in the other inputs."""
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model.SerializeToString())
    feed = random_inputs(model)
    name = model.graph.input[0].name
    for start in range(0, len(ids), feed[name].size):
        feed[name] = np.resize(ids[start:], feed[name].shape).astype(feed[name].dtype)
        expected = native_output(exe, raw_bytes(feed.values()))
        actual = session.run(None, feed)[0].ravel()
        np.testing.assert_allclose(actual, expected, atol=TOLERANCE * np.abs(expected).max())


@pytest.mark.parametrize("recipe", KERNEL_RECIPES)
@pytest.mark.parametrize("source", [fasttext, dense_on_int32, recurrent_cell])
def test_the_whole_table_comes_back(compiled, source, recipe):
    program = compiled(source(), recipe)
    result = decompile(program.exe, program.input, "out.raw")
    assert_verified(result)
    np.testing.assert_array_equal(table_of(result.model), table_of(program.source))
    counts = op_counts(result.model)
    assert (counts["Gather"], counts["Where"], counts["Cast"]) == (1, 0, 0)
    ours, theirs = result.model.graph.input[0], program.source.graph.input[0]
    assert ours.type.tensor_type.elem_type == theirs.type.tensor_type.elem_type
    assert np.prod(shape_of(ours)) == np.prod(shape_of(theirs))
    # Only Glow's code has no use for the table's size.
    assert result.report["inputs"][0]["ids"] == {"limit": ROWS, "inferred": recipe == "glow"}
    ends = [0, 1, ROWS // 2, ROWS - 1]
    assert_equal_on_ids(result.model, program.exe, ends + ([] if recipe == "glow" else [-1, -ROWS]))


def test_a_given_shape_counts_ids(compiled):
    program = compiled(fasttext(), "tvm-relax")
    result = decompile(program.exe, program.input, "out.raw", options=["--input-shape", "7x1"])
    assert_verified(result)
    assert shape_of(result.model.graph.input[0]) == [7, 1]


@pytest.fixture
def recover(tmp_path):
    def recover_fixture(command, sample=FIXTURE_SAMPLE, **how):
        compiler, *flags = command.split()
        if not shutil.which(compiler):
            pytest.skip(f"{compiler} is not installed")
        source = ROOT / "tests/fixtures/embedding.c"
        exe = compile_c(source, tmp_path / "embedding", *flags, compiler=compiler)
        np.array(sample, np.int32 if "int32" in command else np.int64).tofile(tmp_path / "in.raw")
        return decompile(exe, tmp_path / "in.raw", "out.raw", **how), exe

    return recover_fixture


@pytest.mark.parametrize(
    "command",
    [
        "gcc",
        "gcc -static",
        "gcc -DLAYERS_INLINED -DID=int32_t",
        "gcc -O0 -DFETCH=SUMMED",
        "gcc -O3 -march=haswell -DFETCH=SUMMED -DID=uint32_t",
        "clang -O3 -march=haswell -DFETCH=TRANSPOSED",
    ],
)
def test_a_table_with_no_bound_ends_with_its_allocation(recover, command):
    result, exe = recover(command)
    assert_verified(result)
    assert table_of(result.model).shape == (FIXTURE_ROWS, FIXTURE_WIDTH)
    assert result.report["inputs"][0]["ids"] == {"limit": FIXTURE_ROWS, "inferred": True}
    assert "as far as the table seems to go" in result.stdout
    assert_equal_on_ids(result.model, exe, range(FIXTURE_ROWS))


@pytest.mark.parametrize(
    "command", ["gcc -O0", "gcc -DID=int32_t", "clang -O3 -march=haswell -DFETCH=SUMMED"]
)
@pytest.mark.parametrize(
    ("pick", "rows", "outside"),
    [
        ("WRAPPED", FIXTURE_ROWS, [-1, -FIXTURE_ROWS]),
        ("CLAMPED", FIXTURE_ROWS, [-1, -5000, FIXTURE_ROWS, 5000]),
        ("UNKNOWN_TOKEN", FIXTURE_ROWS, [-1, -5000, FIXTURE_ROWS, 5000]),
        ("REMAINDER", FIXTURE_ROWS, [FIXTURE_ROWS, 5000]),
        ("MASKED", 256, [-1, -256, -5000, 256, 5000]),
    ],
)
def test_the_code_gives_the_size_away(recover, command, pick, rows, outside):
    result, exe = recover(f"{command} -DPICK={pick}")
    assert_verified(result)
    assert table_of(result.model).shape == (rows, FIXTURE_WIDTH)
    assert result.report["inputs"][0]["ids"] == {"limit": rows, "inferred": False}
    assert_equal_on_ids(result.model, exe, [0, 1, rows - 2, rows - 1, *outside])


@pytest.mark.parametrize(
    ("command", "sample"),
    [
        ("gcc", [0] * 10),
        ("gcc -DPICK=WRAPPED", [-3, *FIXTURE_SAMPLE[1:]]),
        ("gcc -DPICK=REMAINDER", [FIXTURE_ROWS + 5, 1234567, *FIXTURE_SAMPLE[2:]]),
        ("gcc -DPICK=CLAMPED -DID=int32_t", [-3, 900, *FIXTURE_SAMPLE[2:]]),
    ],
)
def test_the_sample_does_not_matter(recover, command, sample):
    result, exe = recover(command, sample)
    assert_verified(result)
    assert table_of(result.model).shape == (FIXTURE_ROWS, FIXTURE_WIDTH)
    assert_equal_on_ids(result.model, exe, [*sample, FIXTURE_ROWS - 1])


@pytest.mark.parametrize(
    "pick",
    [
        "TRIGGER",
        "NEGATIVE_TRIGGER",
        "SECOND_TABLE",
        "HALVED",
        "PAIRED",
        "SCATTERED",
        "FROM_FLOAT",
        "ALSO_AS_FLOAT",
    ],
)
@pytest.mark.parametrize("fetch", ["COPIED", "SUMMED"])
def test_any_other_address_is_reported(recover, pick, fetch):
    result, _ = recover(f"gcc -DPICK={pick} -DFETCH={fetch}")
    assert result.status == 1, str(result)
    assert {problem["kind"] for problem in result.report["problems"]} & {"branch", "unlifted"}


@pytest.mark.parametrize(("pick", "status"), [("STRAIGHT", 0), ("CLAMPED", 0), ("TRIGGER", 1)])
def test_under_the_sanitizers(recover, pick, status):
    if not SANITIZED_PRODUCT.exists():
        pytest.skip("the sanitized build is missing; `make test` makes it")
    result, _ = recover(f"gcc -DPICK={pick}", product=SANITIZED_PRODUCT)
    assert result.status == status, str(result)
