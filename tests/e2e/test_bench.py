"""tools/bench, with a stand-in for bin2onnx that hands back a prepared model."""

import shutil

import onnx
import pytest

from benchmark.compare import Census
from benchmark.measure import Measurement
from benchmark.verdict import Case
from helpers import ROOT, run
from models import GraphBuilder

RECIPE = "tvm-relax-default"


def network(seed=0, *, width=8, extra=lambda g, x: x):
    g = GraphBuilder(seed=seed)
    x = g.relu(g.conv(g.input((1, 2, 6, width)), 4, 3))
    return g.model(extra(g, g.gemm(g.flatten(g.global_average_pool(x)), 3)))


@pytest.fixture
def bench(compiled, tmp_path):
    program = compiled(network(), RECIPE)
    shutil.copy(program.exe, tmp_path / f"demo.{RECIPE}")
    shutil.copy(program.input, tmp_path / "demo.in")
    onnx.save(program.source, tmp_path / "demo.onnx")

    def run_bench(answer, *options, status=0):
        if answer:
            onnx.save(answer, tmp_path / "answer")
        product = tmp_path / "product"
        # bench calls it as: decompile --quiet -o MODEL -- PROGRAM...
        product.write_text(f'#!/bin/sh\ncp "{tmp_path}/answer" "$4"\nexit {status}\n')
        product.chmod(0o755)
        choice = ("--executables", tmp_path, "--model", "demo", "--repeats", 1)
        return run(ROOT / "tools/bench", *choice, *options, env={"BIN2ONNX": str(product)})

    return run_bench


def test_the_source_itself_passes(bench):
    result = bench(network())
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.splitlines()[1].split()[-5:] == ["1/1", "1/1", "1.00", "1.000", "verified"]


def test_a_program_without_its_source_is_still_compared(bench, tmp_path):
    (tmp_path / "demo.onnx").unlink()
    assert bench(network()).returncode == 0
    assert bench(network(seed=1)).returncode == 1


def identity_layer(g, x):
    return g.gemm(x, 3, weights=[[1.0, 0, 0], [0, 1, 0], [0, 0, 1]], bias=False)


def idle_nodes(g, x):
    return g.flatten(g.flatten(g.flatten(x)))


def index_table(g, x):
    return g.node("Gather", x, g.node("Slice", *map(g.constant, ([0, 1, 2] * 9, [0], [3]))), axis=1)


@pytest.mark.parametrize(
    ("answer", "status", "faults"),
    [
        (network(), 1, "not verified"),
        (None, 3, "not verified; no model"),
        (network(seed=1), 0, "differs from the program"),
        (network(width=9), 0, "differs from the program"),
        (network(extra=identity_layer), 0, "wrong number of dense layers"),
        (network(extra=idle_nodes), 0, "too many nodes"),
        (network(extra=index_table), 0, "too many constants"),
    ],
    ids=["partial", "nothing", "weights", "input", "layers", "nodes", "constants"],
)
def test_a_fault_is_named(answer, status, faults, bench):
    result = bench(answer, status=status)
    assert result.returncode == 1
    assert result.stdout.endswith(f"  {faults}\n0 of 1 pass\n")


def test_a_recipe_that_was_asked_for_must_be_there(bench):
    result = bench(network(), "--with", RECIPE, "--with", "glow")
    assert result.returncode == 1
    assert result.stdout.endswith("no program\n1 of 2 pass\n")


@pytest.mark.parametrize(("megabytes", "faults"), [(2150, []), (2170, ["too much memory"])])
def test_the_memory_limit_grows_with_the_weights(megabytes, faults):
    vgg16 = Census(13, 3, 38, 138_357_544, 4 * 138_357_544)
    measurement = Measurement(1.0, 200.0, megabytes * 1_000_000, 0)
    assert Case("vgg16", "vgg16.glow", measurement, vgg16, vgg16, 0.0).faults() == faults
