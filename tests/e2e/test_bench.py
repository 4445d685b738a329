"""tools/bench, with a stand-in for bin2onnx that hands back a prepared model."""

import json
import re
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from benchmark import scaling
from benchmark.compare import take_census
from benchmark.match import Share, match_source
from benchmark.measure import Cost, Measurement
from benchmark.memory import watch_peak
from benchmark.tables import Printer
from benchmark.verdict import Case
from helpers import PRODUCT, ROOT, constants_of, run, shape_of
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

    def run_bench(answer, *options, status=0, calls=(), choice=("--model", "demo"), product=None):
        if answer:
            onnx.save(answer, tmp_path / "answer")
        (tmp_path / "report").write_text(json.dumps({"calls": calls}))
        stand_in = tmp_path / "product"
        # bench calls it as: decompile --quiet -o MODEL --report REPORT ...
        stand_in.write_text(
            f'#!/bin/sh\ncp "{tmp_path}/answer" "$4"\ncp "{tmp_path}/report" "$6"\n'
            f"printf 'record 3\\ncheck 1\\n'\nexit {status}\n"
        )
        stand_in.chmod(0o755)
        options = (*choice, "--repeats", 1, "--executables", tmp_path, *options)
        return run(ROOT / "tools/bench", *options, env={"BIN2ONNX": str(product or stand_in)})

    return run_bench


def cells(result, table, row=1):
    """A row of one of the tables, by its column titles."""
    lines = result.stdout.split("\n\n")[table].splitlines()
    return dict(zip(*(re.split(r"  +", lines[index]) for index in (0, row)), strict=True))


def test_the_source_itself_passes(bench):
    result = bench(network())
    assert result.returncode == 0, result.stdout + result.stderr
    costs = {"record": "75%", "check": "25%", "fell back": "-", "result": "verified"}
    assert cells(result, 0).items() >= costs.items()
    assert list(cells(result, 1).values())[2:] == [
        "1/1",
        "1/1",
        "1.00",
        "1.000",
        "100% of 17",
        "100% of 91",
        "-",
    ]


def test_the_real_product_gives_its_stages(bench):
    result = bench(None, "--jobs", 1, product=PRODUCT)
    assert cells(result, 0)["exit"] == "0", result.stdout + result.stderr
    assert re.fullmatch(r"\d+%", cells(result, 0)["observe"])
    assert cells(result, 1)["parameters"] == "100% of 91"


def test_calls_that_fell_back_are_listed(bench):
    methods = [{"method": "probed"}, {"method": "interpreted"}, {}]
    methods += [{"method": "interpreted", "fallback": "odd layout"}] * 2
    calls = [{"index": i, "address": hex(16 * i)} | each for i, each in enumerate(methods)]
    result = bench(network(), calls=calls)
    assert cells(result, 0).items() >= {"interpreted": "3/4", "fell back": "2"}.items()
    assert f"demo.{RECIPE} fell back (odd layout): 3 at 0x30, 4 at 0x40\n" in result.stdout


@pytest.mark.parametrize(("seed", "verdict"), [(0, "same"), (1, "differs")])
def test_the_result_is_recompiled(seed, verdict, bench):
    result = bench(network(seed), "--recompile")
    assert cells(result, 1)["recompiled"].split()[0] == verdict
    assert ("differs when recompiled" in result.stdout) == (verdict == "differs")


def test_recompiling_uses_the_folders_settings(bench, tmp_path):
    (tmp_path / "env.sh").write_text("export CC=/bin/false\n")
    result = bench(network(), "--recompile")
    assert (result.returncode, cells(result, 0)["result"]) == (1, "does not compile")


def copy_case(source: Path, stem: Path, recipe: str = RECIPE):
    stem.parent.mkdir(exist_ok=True)
    for old, new in ((RECIPE, recipe), ("in", "in"), ("onnx", "onnx")):
        shutil.copy(source / f"demo.{old}", f"{stem}.{new}")


def test_each_folder_of_the_papers_table_has_its_own_recipes(bench, tmp_path):
    copy_case(tmp_path, tmp_path / "resnet18", "glow")
    copy_case(tmp_path, tmp_path / "older/vgg16", "tvm-O3")
    result = bench(network(), tmp_path / "older", choice=["--paper"])
    assert re.search(r"^older/vgg16.tvm-O3 .* verified$", result.stdout, re.MULTILINE)
    assert result.stdout.endswith("\n2 of 14 pass\n")


def test_scaling_gives_a_growth_for_each_larger_network(bench, tmp_path):
    for name in scaling.MODELS:
        copy_case(tmp_path, tmp_path / name)
    result = bench(network(), choice=["--scaling"])
    names = [cells(result, 2, row)["growth"] for row in (1, 2, 3)]
    assert names == [f"scaling-{each}.{RECIPE}" for each in ("layers", "pixels", "weights")]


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
    assert cells(result, 0)["result"] == faults
    assert result.stdout.endswith("\n0 of 1 pass\n")


def test_a_recipe_that_was_asked_for_must_be_there(bench):
    result = bench(network(), "--with", RECIPE, "--with", "glow")
    assert result.returncode == 1
    assert cells(result, 0, row=2)["result"] == "no program"
    assert result.stdout.endswith("\n1 of 2 pass\n")


def case_of(native, ours, name="model.glow"):
    """The costs are seconds and megabytes."""
    costs = (Cost(seconds, megabytes * 1_000_000) for seconds, megabytes in (native, ours))
    return Case(Path(name), name, Measurement(*costs, status=0), difference=0.0)


@pytest.mark.parametrize(
    ("ours", "faults"),
    [((12, 1500), []), ((12.1, 1500), ["too slow"]), ((12, 1501), ["too much memory"])],
)
def test_the_limits_follow_the_native_run(ours, faults):
    assert case_of((0.5, 600), ours).faults() == faults


def test_totals():
    total, mean = Printer(0).cost_totals([case_of((1, 1), (2, 1)), case_of((3, 1), (24, 1))])
    assert total.split()[:5] == ["sum", "4.000", "26.00", "84.00", "6.5"]
    assert mean.split() == ["geometric", "mean", "4.0"]


@pytest.mark.parametrize(
    ("ours", "faults"),
    [
        ((20, 100), []),
        ((40, 100), ["time grows faster than native"]),
        ((20, 200), ["memory grows faster than native"]),
    ],
)
def test_growth_is_judged_against_the_native_programs(ours, faults):
    base = case_of((0.1, 10), (2, 50), "scaling-base.glow")
    larger = case_of((1, 20), ours, "scaling-pixels.glow")
    assert [growth.faults() for growth in scaling.find_growths([base, larger])] == [faults]


def test_each_scaled_network_is_ten_times_the_base():
    base, layers, pixels, weights = (make() for make in scaling.MODELS.values())
    assert take_census(layers).convolutions - 1 == 10 * (take_census(base).convolutions - 1)
    assert np.prod(shape_of(pixels.graph.input[0])) == 10 * np.prod(shape_of(base.graph.input[0]))
    assert take_census(weights).constants / take_census(base).constants == pytest.approx(10, 0.05)


def test_memory_is_summed_over_processes():
    hold = "import sys; block = b'x' * 100_000_000; print(flush=True); sys.stdin.read()"
    script = 'exec 3<&0; "$0" -c "$1" <&3 & "$0" -c "$1"; wait'
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(["sh", "-c", script, sys.executable, hold], **pipes) as shell:
        assert shell.stdout.read(2) == b"\n\n"
        done = threading.Event()
        threading.Timer(1, done.set).start()
        assert 200e6 < watch_peak(shell.pid, "bin2onnx", done) < 250e6


def two_branches(*, swapped=False, folded=False, stride=2):
    """Each branch is a Conv of 4x2x3x3 weights and a batch norm."""
    g = GraphBuilder()
    x = g.input((1, 2, 8, 8))
    parts = [(g.random_weights((4, 2, 3, 3)), g.rng.uniform(0.5, 1.5, (4, 4))) for _ in range(2)]
    branches = []
    for weights, norm in parts[:: -1 if swapped else 1]:
        gamma, beta, mean, variance = norm
        scale = gamma / np.sqrt(variance + 1e-5)
        if folded:
            more = {"weights": weights * scale[:, None, None, None], "bias": beta - mean * scale}
            branches.append(g.conv(x, 4, 3, stride=stride, **more))
        else:
            branches.append(
                g.batch_norm(g.conv(x, 4, 3, stride=stride, weights=weights, bias=False), norm)
            )
    return g.model(g.add(*branches))


@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize("folded", [False, True])
def test_folding_and_the_order_of_branches_are_allowed_for(swapped, folded):
    match = match_source(two_branches(swapped=swapped, folded=folded), two_branches())
    assert (match.dimensions, match.parameters) == (Share(26, 26), Share(152, 152))


def test_a_wrong_stride_costs_its_dimensions():
    assert match_source(two_branches(stride=(2, 1)), two_branches()).dimensions == Share(22, 26)


@pytest.mark.parametrize(("stem", "lost"), [("weights", 1), ("mean", 1), ("variance", 19)])
def test_a_wrong_parameter_costs_what_it_changes(stem, lost):
    model, name = two_branches(), f"{stem}_1"
    values = constants_of(model)[name].copy()
    values.flat[0] *= 1.001
    next(each for each in model.graph.initializer if each.name == name).CopyFrom(
        numpy_helper.from_array(values, name)
    )
    assert match_source(model, two_branches()).parameters == Share(152 - lost, 152)


def test_a_missing_layer_matches_nothing():
    match = match_source(network(), network(extra=identity_layer))
    assert (match.dimensions, match.parameters) == (Share(17, 19), Share(91, 100))
