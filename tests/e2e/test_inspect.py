"""`bin2onnx inspect`, against compilers' own symbols, PyTorch and the system's programs."""

import json
import random
import re
import shutil
import struct
from pathlib import Path

import onnx
import pytest

from benchmark.pytorch import TORCH_PYTHON
from classifier.names import function_names, kernels_of, tvm_labels
from classifier.negatives import numeric_libraries, system_files
from classifier.programs import disguised, samples_of
from classifier.vocabulary import LABELS, MAKER_OF_RECIPE
from compile_model import KERNEL_RECIPES, export_model, forms_of, glow, why_unavailable
from helpers import (
    PRODUCT,
    ROOT,
    SANITIZED_PRODUCT,
    assert_verified,
    compile_c,
    constants_of,
    decompile,
    run,
)
from models import GraphBuilder, demo, named_model

WEIGHTS = ROOT / "src/classify/weights.bin"
FIXTURES = ROOT / "tests/fixtures"
PROVENANCE = {"TVM -O0": ["tvm", "O0"], "TVM -O3": ["tvm", "O3"], "Glow": ["glow", None]}
MISLABELLED = pytest.mark.xfail(
    reason="the built-in weights give one Relax kernel a wrong label", strict=True
)


def inspect(path, product=PRODUCT):
    done = run(product, "inspect", "--json", path)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)


def provenance(report):
    return [report["compiler"], report["opt_level"]]


def kernels(report):
    functions = report["functions"]
    return {int(one["address"], 16): set(one["operators"]) for one in functions if one["operators"]}


def true_kernels(program, recipe, work):
    model = onnx.ModelProto()
    model.CopyFrom(program.source)
    return kernels_of(program.exe, glow.listing(model, work) if recipe == "glow" else "")


def exported(recipe, form, folder):
    if reason := why_unavailable(recipe):
        pytest.skip(reason)
    onnx.save(demo(), folder / "source.onnx")
    return export_model(folder / "source.onnx", recipe, form, folder / "out")


@pytest.fixture(scope="module")
def relax(compiled):
    return compiled(demo(), "tvm-relax")


@pytest.mark.parametrize("recipe", KERNEL_RECIPES)
def test_kernels_have_the_operators_of_their_symbols(compiled, recipe, tmp_path):
    program = compiled(demo(), recipe, keep_symbols=True)
    with disguised(program.exe) as copy:
        report = inspect(copy, SANITIZED_PRODUCT)
    assert provenance(report) == PROVENANCE[MAKER_OF_RECIPE[recipe]]
    expected = {at: labels for at, (_, labels) in true_kernels(program, recipe, tmp_path).items()}
    assert len(expected) >= 10
    assert kernels(report) == expected
    assert all(0 <= one["confidence"] <= 1 for one in report["functions"])


@pytest.mark.parametrize("recipe", ["tvm-relax", "tvm-O3", "glow"])
def test_a_model_of_the_paper_is_labelled(compiled, recipe, tmp_path):
    program = compiled(named_model("mobilenet-v2", size=32), recipe, keep_symbols=True)
    with disguised(program.exe) as copy:
        found = kernels(inspect(copy))
    named = {
        at: labels for at, (_, labels) in true_kernels(program, recipe, tmp_path).items() if labels
    }
    assert len(named) >= 30
    assert sum(found.get(at) == labels for at, labels in named.items()) >= 0.95 * len(named)


def test_an_unlifted_call_has_its_prediction_as_a_hint(compiled):
    g = GraphBuilder(seed=2)
    x = g.relu(g.conv(g.input((1, 3, 12, 12)), 8, 3))
    x = g.node("Asinh", g.conv(g.relu(g.conv(x, 8, 3)), 16, 3))
    program = compiled(g.model(g.conv(x, 4, 1)), "tvm-relax")
    result = decompile(program.exe, program.input, "out")
    assert result.status == 1
    assert "its kernel looks like: conv" in result.stdout


@pytest.mark.parametrize("recipe", KERNEL_RECIPES)
def test_functions_are_found_and_grouped_without_symbols(compiled, recipe):
    program = compiled(demo(), recipe, keep_symbols=True)
    with disguised(program.exe) as copy:
        functions = {int(one["address"], 16): one for one in inspect(copy)["functions"]}
    names = function_names(program.exe)
    for address, name in names.items():
        if name.endswith(("_specialized", "_compute_")) or name == "main":
            assert address in functions, name
        if name.endswith("_compute_"):
            wrapper = names[int(functions[address]["part_of"], 16)]
            assert wrapper.endswith(name.removesuffix("_compute_"))
            assert functions[address]["operators"] == []


@pytest.mark.parametrize("recipe", KERNEL_RECIPES)
def test_symbols_and_names_change_nothing(compiled, recipe):
    plain = inspect(compiled(demo(), recipe, keep_symbols=True).exe)
    scrambled = inspect(compiled(demo(), recipe, scramble_names=True).exe)
    assert provenance(scrambled) == provenance(plain)
    assert scrambled["evidence"] == plain["evidence"]
    assert sorted(map(sorted, kernels(scrambled).values())) == sorted(
        map(sorted, kernels(plain).values())
    )


@pytest.mark.parametrize(
    ("recipe", "form"),
    [(recipe, form) for recipe in ("tvm-relax", "tvm-O3", "glow") for form in forms_of(recipe)],
)
def test_libraries_objects_and_archives(recipe, form, compiled, tmp_path):
    report = inspect(exported(recipe, form, tmp_path), SANITIZED_PRODUCT)
    assert provenance(report) == PROVENANCE[MAKER_OF_RECIPE[recipe]]
    of_program = inspect(compiled(demo(), recipe).exe)
    convs = [
        [labels for labels in kernels(one).values() if "conv" in labels]
        for one in (report, of_program)
    ]
    assert sorted(map(sorted, convs[0])) == sorted(map(sorted, convs[1]))
    if form in ("embedded", "objects", "tvmc"):
        assert report["inputs"] == [{"name": "input", "shape": [1, 3, 32, 32], "type": "float32"}]
        assert [one["shape"] for one in report["outputs"]] == [[1, 10]]
    if form == "dynamic-bundle":
        assert sorted(one["elements"] for one in report["placeholders"]) == [10, 3072]


def test_a_file_without_section_headers(relax, tmp_path):
    data = bytearray(relax.exe.read_bytes())
    struct.pack_into("<Q", data, 0x28, 0)
    struct.pack_into("<HH", data, 0x3C, 0, 0)
    (tmp_path / "bare").write_bytes(data)
    assert kernels(inspect(tmp_path / "bare")) == kernels(inspect(relax.exe))


@MISLABELLED
def test_one_kernel_is_enough(compiled):
    g = GraphBuilder(seed=2)
    program = compiled(g.model(g.relu(g.conv(g.input((1, 5, 19, 19)), 12, 3))), "tvm-relax")
    report = inspect(program.exe)
    assert (provenance(report), [*kernels(report).values()]) == (
        ["tvm", "O3"],
        [{"conv", "add", "relu"}],
    )


@pytest.mark.parametrize(
    ("recipe", "sets"), [("tvm-relax", {"AVX", "FMA"}), ("tvm-relax-default", set())]
)
def test_instruction_sets(compiled, recipe, sets):
    found = inspect(compiled(demo(), recipe).exe)["instruction_sets"]
    assert set(found) & {"AVX", "FMA", "AVX-512"} == sets


def test_weight_regions_hold_the_weights(compiled):
    program = compiled(demo(), "tvm-relax-default")
    data, regions = program.exe.read_bytes(), inspect(program.exe)["weights"]
    tensors = [one.tobytes() for one in constants_of(program.source).values()]
    for tensor in (one for one in tensors if len(one) > 4096):
        middle = data.index(tensor) + len(tensor) // 2
        assert any(0 <= middle - region["offset"] < region["size"] for region in regions)
    assert 0.8 < sum(region["size"] for region in regions) / sum(map(len, tensors)) < 1.2


def test_the_table(relax):
    done = run(PRODUCT, "inspect", relax.exe)
    assert done.returncode == 0
    rows = re.findall(r"^(0x\w+) +\d+ +[01]\.\d\d  (.+)$", done.stdout, re.MULTILINE)
    assert {int(at, 16): set(labels.split(", ")) for at, labels in rows} == kernels(
        inspect(relax.exe)
    )
    assert "Compiler: TVM -O3\n" in done.stdout
    assert "Input: input0, float32 1x3x32x32\n" in done.stdout


def test_the_manual_has_every_label_and_field(relax):
    manual, report = (ROOT / "docs/inspect.md").read_text(), inspect(relax.exe)
    parts = (
        report,
        report["graph"],
        *(report[key][0] for key in ("functions", "weights", "inputs")),
    )
    assert [word for part in (LABELS, *parts) for word in part if f"`{word}`" not in manual] == []


def test_ordinary_programs_show_nothing():
    programs = [path for path in system_files(for_training=False) if path.parent.name == "bin"]
    programs = [path for path in programs if path.stat().st_size < 2 << 20]
    assert len(programs) >= 50
    for path in programs[:: len(programs) // 50]:
        report = inspect(path)
        assert (path, provenance(report), kernels(report)) == (path, [None, None], {})
        assert report["functions"]


def test_numeric_code_shows_nothing(tmp_path):
    files = list(numeric_libraries(tmp_path, seed=98))
    for name in ("needle", "residual"):
        for compiler, flags in (("gcc", ["-O2"]), ("clang", ["-O3", "-mavx2", "-mfma"])):
            files.append(
                compile_c(
                    FIXTURES / f"{name}.c",
                    tmp_path / f"{name}-{compiler}",
                    *flags,
                    compiler=compiler,
                )
            )
    files.append(Path(run("cc", "-print-file-name=libm.so.6").stdout.strip()))
    assert [path.name for path in files if inspect(path)["compiler"]] == []


def test_inference_equals_pytorch(compiled):
    files = [compiled(demo(), recipe).exe for recipe in ("tvm-relax", "tvm-relax-default")]
    samples = [
        one for path in (*files, Path(shutil.which("ls"))) for one in samples_of(PRODUCT, path)
    ]
    features = json.dumps([sample.features for sample in samples]).encode()
    script = Path(__file__).with_name("torch_probabilities.py")
    done = run(
        TORCH_PYTHON, script, WEIGHTS, stdin=features, env={"PYTHONPATH": str(ROOT / "tools")}
    )
    assert done.returncode == 0, done.stderr
    for sample, expected in zip(samples, json.loads(done.stdout), strict=True):
        assert sample.odds == pytest.approx(expected, abs=1e-4)
    # Saturated outputs would agree whatever the scores were.
    assert sum(0.05 < odds < 0.95 for sample in samples for odds in sample.odds.values()) > 20


def test_the_weights_are_small():
    assert WEIGHTS.stat().st_size <= 2_000_000


@pytest.mark.parametrize("flags", [[], ["-shared", "-fPIC"]])
def test_the_file_is_never_run(tmp_path, flags):
    mark = tmp_path / "mark"
    (tmp_path / "marks.c").write_text(
        "#include <stdio.h>\n"
        f'__attribute__((constructor)) static void mark(void) {{ fclose(fopen("{mark}", "w")); }}\n'
        "int main(void) { return 0; }\n"
    )
    file = compile_c(tmp_path / "marks.c", tmp_path / "marks", *flags)
    assert inspect(file)["functions"]
    assert run(PRODUCT, "inspect", "--", file).returncode == 0
    assert not mark.exists()
    run(*(["true"] if flags else [file]), env={"LD_PRELOAD": str(file)} if flags else None)
    assert mark.exists()
    file.chmod(0o444)
    assert inspect(file)["functions"]


def with_machine(data, machine):
    return data[:18] + struct.pack("<H", machine) + data[20:]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda data: b"", "is empty"),
        (lambda data: data[:40], "damaged ELF file"),
        (lambda data: data[: len(data) // 2], "truncated ELF file"),
        (lambda data: with_machine(data, 183), "built for Arm"),
        (lambda data: with_machine(data, 190), "built for a GPU"),
        (lambda data: b"\xcf\xfa\xed\xfe" + data[4:], "Mach-O"),
        (lambda data: b"MZ" + bytes(126) + b"PE\0\0" + data, "Windows PE"),
        (lambda data: b"#!/bin/sh\necho hello\n", "not an x86-64 ELF file"),
    ],
)
def test_a_damaged_or_foreign_file_is_refused(relax, tmp_path, spoil, cause):
    (tmp_path / "file").write_bytes(spoil(relax.exe.read_bytes()))
    done = run(SANITIZED_PRODUCT, "inspect", "--json", tmp_path / "file")
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in done.stderr
    assert done.stderr.count("\n") == 1


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([], "takes one file"),
        (["a", "b"], "takes one file"),
        (["absent"], "cannot read absent"),
        (["."], "is a folder"),
        (["-o", "x", "a"], "-o is not for inspect"),
    ],
)
def test_wrong_usage(words, cause, tmp_path):
    done = run(PRODUCT, "inspect", *words, cwd=tmp_path)
    assert done.returncode == 2
    assert cause in done.stderr


def test_spoilt_headers_and_data_are_survived(relax, tmp_path):
    rng, whole = random.Random(1), relax.exe.read_bytes()
    graph = inspect(relax.exe)["graph"]["offset"]
    for _ in range(25):
        data = bytearray(whole)
        for begin, size in ((16, 800), (len(data) - 2000, 2000), (graph, 1500), (0, len(data))):
            for _ in range(3):
                data[begin + rng.randrange(size)] = rng.choice([0, 1, 0x7F, 0x80, 0xFF])
        (tmp_path / "file").write_bytes(data)
        done = run(SANITIZED_PRODUCT, "inspect", "--json", tmp_path / "file")
        assert done.returncode in (0, 2), done.stderr


@pytest.mark.parametrize("recipe", ["tvm-relax", "tvm-O3", "glow"])
def test_decompile_reports_the_predictions(compiled, recipe):
    program = compiled(demo(), recipe)
    result, report = decompile(program.exe, program.input), inspect(program.exe)
    assert_verified(result)
    assert result.report["provenance"] == {
        key: report[key] for key in ("compiler", "opt_level", "evidence")
    }
    assert f"compiler: {MAKER_OF_RECIPE[recipe]}\n" in result.stdout
    for call in (call for call in result.report["calls"] if call["kind"] == "compute"):
        prediction, nodes = call["prediction"], {node["op"] for node in call["operators"]}
        assert set(prediction["operators"]) == kernels(report)[int(prediction["kernel"], 16)]
        for op, label in (("Conv", "conv"), ("Relu", "relu"), ("MaxPool", "max_pool")):
            assert op not in nodes or label in prediction["checked"]


@pytest.mark.parametrize(
    ("name", "labels"),
    [
        ("nn_contrib_conv2d_NCHWc_add_add_nn_relu_12", {"conv", "add", "relu"}),
        ("conv2d1_add2_relu1", {"conv", "add", "relu"}),
        ("nn_conv2d_transpose", {"conv_transpose"}),
        ("layout_transform_nn_batch_flatten", {"transpose"}),
        ("expand_dims_3", {"reshape"}),
        ("less_add_where_take", {"embedding"}),
        ("concatenate_reshape_transpose_resha_7013254893215789_", None),
    ],
)
def test_labels_of_tvm_names(name, labels):
    assert tvm_labels(name) == labels
