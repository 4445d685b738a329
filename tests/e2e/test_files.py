"""Libraries, archives and bundles with no host program: real compilers' first, then fixtures."""

import gzip
import io
import json
import shutil
import signal
import struct
import subprocess
import tarfile
import zipfile

import numpy as np
import onnx
import onnxruntime
import pytest

from benchmark.pytorch import difference_in_torch
from browser import in_browser
from compile_model import KERNEL_RECIPES, export_model, forms_of, why_unavailable
from helpers import (
    PRODUCT,
    ROOT,
    SANITIZED_PRODUCT,
    TOLERANCE,
    assert_verified,
    compile_c,
    constants_of,
    decompile,
    decompile_files,
    op_counts,
    run,
    shape_of,
)
from models import GraphBuilder, named_model, random_inputs

FIXTURES = ROOT / "tests/fixtures"


def detector(*, upsamples=True) -> onnx.ModelProto:
    g = GraphBuilder(seed=3)
    x = g.node("Sub", g.input((1, 3, 16, 24), "image"), g.constant([[[0.4]], [[0.5]], [[0.3]]]))
    x = g.node("Div", x, g.constant([[[0.2]], [[0.3]], [[0.25]]]))
    slope = g.constant(g.rng.uniform(0.1, 0.3, (8, 1, 1)))
    fine = g.node("PRelu", g.conv(x, 8, 3, stride=2), slope)
    scale, shift = (g.constant(g.rng.uniform(0.5, 1.5, (8, 1, 1))) for _ in range(2))
    coarse = g.relu(g.add(g.mul(g.max_pool(fine, 2), scale), shift))
    how = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    sizes = g.constant([1.0, 1, 2, 2])
    if upsamples:
        larger = g.node("Resize", g.conv(coarse, 8, 1), "", sizes, mode="nearest", **how)
        fine = g.add(fine, larger)
    outputs = []
    for level in (fine, coarse):
        boxes = g.node("Transpose", g.conv(level, 8, 3), perm=[0, 2, 3, 1])
        scores = g.softmax(g.reshape(g.conv(g.relu(level), 4, 1), [1, 2, -1]), axis=1)
        outputs += [scores, g.reshape(boxes, [1, -1, 4])]
    return g.model(*outputs)


def volumes() -> onnx.ModelProto:
    g = GraphBuilder(seed=4)
    clip, extra = g.input((1, 2, 4, 6, 8), "clip"), g.input((1, 5), "extra")
    x = g.node("Conv", clip, g.constant(g.random_weights((4, 2, 3, 3, 3))), pads=[1] * 6)
    x = g.node("MaxPool", g.relu(x), kernel_shape=[2, 2, 2], strides=[2, 2, 2])
    x = g.node("AveragePool", x, kernel_shape=[2, 2, 2])
    return g.model(g.gemm(g.concat(g.flatten(x), extra), 3))


def export(model, recipe, form, folder):
    if reason := why_unavailable(recipe):
        pytest.skip(reason)
    folder.mkdir(exist_ok=True)
    onnx.save(model, folder / "source.onnx")
    return export_model(folder / "source.onnx", recipe, form, folder)


def outputs_of(model, inputs):
    session = onnxruntime.InferenceSession(model.SerializeToString())
    feed = {
        value.name: tensor.reshape(shape_of(value))
        for value, tensor in zip(model.graph.input, inputs, strict=True)
    }
    return session.run(None, feed)


def assert_recovers(result, source, *, has_metadata=True):
    assert_verified(result)
    onnx.checker.check_model(result.model, full_check=True)
    inputs = random_inputs(source, seed=77).values()
    found, expected = outputs_of(result.model, inputs), outputs_of(source, inputs)
    if has_metadata:
        ends = [
            [(end.name, shape_of(end)) for end in m.graph.input] for m in (result.model, source)
        ]
        assert ends[0] == ends[1]
        assert [tensor.shape for tensor in found] == [tensor.shape for tensor in expected]
    found, expected = (np.concatenate([t.ravel() for t in each]) for each in (found, expected))
    assert np.abs(found - expected).max() <= TOLERANCE * np.abs(expected).max()


def assert_refused(result, *words):
    assert (result.status, result.model) == (2, None), str(result)
    line = result.stderr.splitlines()[-1]
    assert line.startswith("bin2onnx: "), line
    assert all(word in line for word in words), line


@pytest.mark.parametrize(
    ("recipe", "form"), [(recipe, form) for recipe in KERNEL_RECIPES for form in forms_of(recipe)]
)
def test_each_form(recipe, form, tmp_path):
    # Glow cannot compile a Resize after a Conv.
    source = detector(upsamples=recipe != "glow")
    main = export(source, recipe, form, tmp_path)
    result = decompile_files(main, product=SANITIZED_PRODUCT)
    assert_recovers(result, source)
    for op in ("Conv", "Resize", "PRelu", "MaxPool", "Softmax"):
        assert op_counts(result.model)[op] == op_counts(source)[op], str(result)
    assert all(call["module"] in (main.name, "lib0.o", "mod.so") for call in result.report["calls"])
    assert run(PRODUCT, "verify", tmp_path / "source.onnx", main).returncode == 0


@pytest.mark.parametrize(("recipe", "form"), [("tvm-relax", "embedded"), ("tvm-O3", "library")])
def test_two_inputs_and_pools_in_three_dimensions(recipe, form, tmp_path):
    assert_recovers(decompile_files(export(volumes(), recipe, form, tmp_path)), volumes())


@pytest.mark.parametrize(
    ("recipe", "form"),
    [("tvm-relax", "objects"), ("tvm-O0", "tvmc"), ("glow", "bundle"), ("glow", "dynamic-bundle")],
)
def test_token_ids(recipe, form, tmp_path):
    model = named_model("fasttext")
    result = decompile_files(export(model, recipe, form, tmp_path))
    assert_recovers(result, model)
    assert result.report["inputs"][0]["ids"]["limit"] == 25000


def export_plainly(model, library, **options):
    """As TVM's tutorials do it, with none of the recipes' passes."""
    from tvm import relax
    from tvm.relax.frontend.onnx import from_onnx

    relax.build(from_onnx(model), "llvm", **options).export_library(str(library))
    return library


def small_embedding():
    g = GraphBuilder(seed=2)
    table = g.constant(g.rng.normal(0, 1, (30, 8)))
    rows = g.node("Gather", table, g.input((1, 5), dtype=np.int64))
    return g.model(g.gemm(g.flatten(rows), 3))


def test_a_library_that_asks_for_the_shape_of_its_table(tmp_path):
    result = decompile_files(export_plainly(small_embedding(), tmp_path / "plain.so"))
    assert_recovers(result, small_embedding())


def test_a_library_without_bytecode_is_not_called_damaged(tmp_path):
    library = export_plainly(small_embedding(), tmp_path / "plain.so", exec_mode="compiled")
    result = decompile_files(library)
    assert result.status == 2
    assert "a main function in machine code" in result.stderr


@pytest.mark.parametrize("form", ["bundle", "dynamic-bundle"])
@pytest.mark.parametrize("name", ["demo", "residual", "fasttext"])
def test_a_bundle_without_its_header(name, form, tmp_path):
    main = export(named_model(name), "glow", form, tmp_path)
    (tmp_path / "model.h").unlink()
    assert_recovers(decompile_files(main), named_model(name), has_metadata=False)


@pytest.fixture(scope="module")
def archive(tmp_path_factory):
    return export(named_model("demo"), "tvm-relax", "objects", tmp_path_factory.mktemp("objects"))


def members_of(archive):
    with tarfile.open(archive) as source:
        return {member.name: source.extractfile(member).read() for member in source}


def write_tar(path, members, links=()):
    with tarfile.open(path, "w") as tar:
        for name, target in links:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, str(target)
            tar.addfile(link)
        for name, contents in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            tar.addfile(member, io.BytesIO(contents))
    return path


def test_archives_in_any_wrapping(archive, tmp_path):
    expected = decompile_files(archive)
    assert_recovers(expected, named_model("demo"))
    (tmp_path / "no-suffix").write_bytes(gzip.compress(archive.read_bytes()))
    with zipfile.ZipFile(tmp_path / "model.zip", "w") as wrapping:
        wrapping.write(archive, "release/model.tar")
        wrapping.writestr("README", "text")
    (tmp_path / "unpacked").mkdir()
    for name, contents in members_of(archive).items():
        (tmp_path / "unpacked" / name).write_bytes(contents)
    (tmp_path / "packed").mkdir()
    shutil.copy(archive, tmp_path / "packed")
    for name in (
        "no-suffix",
        "model.zip",
        "packed",
        "unpacked",
        "unpacked/lib0.o",
        "unpacked/devc.o",
    ):
        assert decompile_files(tmp_path / name).model == expected.model, name


def test_addresses_are_those_of_the_object_file(archive, tmp_path):
    (tmp_path / "lib0.o").write_bytes(members_of(archive)["lib0.o"])
    symbols = [line.split() for line in run("nm", tmp_path / "lib0.o").stdout.splitlines()]
    convs = {int(words[0], 16) for words in symbols if len(words) == 3 and "conv2d" in words[2]}
    calls = decompile_files(archive).report["calls"]
    found = [call for call in calls if any(node["op"] == "Conv" for node in call["operators"])]
    assert len(found) == 6
    assert all(int(call["address"], 16) in convs for call in found)


def test_no_member_is_written_outside_the_scratch_folder(archive, tmp_path):
    scratch, outside = tmp_path / "scratch", tmp_path / "outside"
    scratch.mkdir()
    outside.mkdir()
    members = members_of(archive)
    escapes = dict.fromkeys((f"{outside}/a", "../../outside/b", "link/c", "file", ".."), b"data")
    links = [("link", outside), ("file", outside / "d")]
    hostile = write_tar(tmp_path / "hostile.tar", escapes | members, links)
    assert_verified(decompile_files(hostile, env={"TMPDIR": str(scratch)}))
    assert [*outside.iterdir(), *scratch.iterdir()] == []


def test_an_interrupt_leaves_no_scratch_files(archive, tmp_path):
    words = ["decompile", "--lift", "interpret", "-o", "/dev/null", archive]
    command = ["env", "--default-signal", PRODUCT, *words]
    environment = {"TMPDIR": str(tmp_path), "PATH": "/usr/bin:/bin"}
    with subprocess.Popen(command, env=environment, stderr=subprocess.PIPE) as process:
        process.stderr.readline()
        assert list(tmp_path.iterdir())
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert process.returncode == -signal.SIGINT
    assert not list(tmp_path.iterdir())


def test_damaged_archives(archive, tmp_path):
    whole = archive.read_bytes()
    for name, contents in [("cut.tar", whole[:20000]), ("cut.tgz", gzip.compress(whole)[:20000])]:
        (tmp_path / name).write_bytes(contents)
        assert_refused(decompile_files(tmp_path / name), name, "truncated", "supply")
    members = members_of(archive)
    assert_refused(
        decompile_files(write_tar(tmp_path / "a.tar", {"lib0.o": members["lib0.o"]})), "no graph"
    )
    assert_refused(
        decompile_files(write_tar(tmp_path / "b.tar", {"notes": b"x"})), "no compiled code"
    )
    assert_refused(decompile_files(archive, env={"PATH": str(tmp_path)}), "install a C compiler")


def parameter_file(tensors) -> bytes:
    """As TVM saves them."""
    parts = [struct.pack("<QQQ", 0xF7E58D4F05049CB7, 0, len(tensors))]
    parts += [struct.pack("<Q", len(name)) + name.encode() for name in tensors]
    parts.append(struct.pack("<Q", len(tensors)))
    for tensor in tensors.values():
        parts.append(struct.pack("<QQiiiBBH", 0xDD5E40F096B4A13F, 0, 1, 0, tensor.ndim, 2, 32, 1))
        parts += [
            struct.pack(f"<{tensor.ndim + 1}q", *tensor.shape, tensor.nbytes),
            tensor.tobytes(),
        ]
    return b"".join(parts)


def parameters(rows=5, seed=0):
    rng = np.random.default_rng(seed)
    shapes = {"p0": (rows, 12), "p1": (rows,)}
    return {name: rng.standard_normal(shape, np.float32) for name, shape in shapes.items()}


def graph(rows=5, kernel="fused_dense"):
    def node(name, function, *inputs, flattens=0):
        counts = {"num_inputs": str(len(inputs)), "num_outputs": "1"}
        attributes = {"func_name": function, "flatten_data": str(flattens), **counts}
        references = [[source, 0, 0] for source in inputs]
        return {"op": "tvm_op", "name": name, "attrs": attributes, "inputs": references}

    nodes = [{"op": "null", "name": name, "inputs": []} for name in ("data:0", "p0", "p1")]
    nodes += [node("flatten0", "__nop", 0), node("dense0", kernel, 3, 1)]
    nodes += [node("relu0", "fused_add_relu", 4, 2, flattens=1)]
    shapes = [[1, 3, 4], [rows, 12], [rows], [1, 12], [1, rows], [1, rows]]
    attributes = {
        "shape": ["list_shape", shapes],
        "dltype": ["list_str", ["float32"] * 6],
        "storage_id": ["list_int", [0, 1, 2, 0, 3, 4]],
    }
    ends = {"arg_nodes": [0, 1, 2], "heads": [[5, 0, 0]], "node_row_ptr": list(range(7))}
    return {"nodes": nodes, **ends, "attrs": attributes}


def library(path, *flags, source="packed.c"):
    return compile_c(FIXTURES / source, path, "-shared", "-fPIC", *flags)


@pytest.fixture
def separate(tmp_path):
    """A library, a graph and parameters, under the names of TVM's early tutorials."""
    files = [tmp_path / f"deploy_{name}" for name in ("lib.so", "graph.json", "param.params")]
    library(files[0])
    files[1].write_text(json.dumps(graph(), indent=2))
    files[2].write_bytes(parameter_file(parameters()))
    return files


def assert_is_the_packed_fixture(result):
    assert_verified(result)
    ends = [*result.model.graph.input, *result.model.graph.output]
    assert [(end.name, shape_of(end)) for end in ends] == [("data:0", [1, 3, 4]), ("relu0", [1, 5])]
    constants = constants_of(result.model)
    assert np.array_equal(constants["gemm1.weight"], parameters()["p0"])
    assert np.array_equal(constants["gemm1.bias"], parameters()["p1"])


def test_files_in_any_order_and_companions_by_content(separate, tmp_path):
    for files in (separate, separate[::-1], *([file] for file in separate)):
        assert_is_the_packed_fixture(decompile_files(*files, product=SANITIZED_PRODUCT))
    renamed = [file.rename(tmp_path / name) for file, name in zip(separate, "abc", strict=True)]
    result = decompile_files(renamed[0])
    assert_is_the_packed_fixture(result)
    roles = [(file["role"], file["path"]) for file in result.report["files"]]
    assert roles == list(zip(("code", "graph", "parameters"), map(str, renamed), strict=True))
    assert run(PRODUCT, "decompile", "a", "--quiet", cwd=tmp_path).returncode == 0
    assert (tmp_path / "a.onnx").exists()
    assert "will not overwrite" in run(PRODUCT, "decompile", "a", "-o", "c", cwd=tmp_path).stderr


def test_the_convention_of_2018_and_a_library_that_asks_for_the_runtime(separate, tmp_path):
    runtime = library(tmp_path / "libtvm_runtime.so", source="plain.c")
    library(separate[0], "-DEARLY", "-Wl,--no-as-needed", f"-L{tmp_path}", "-ltvm_runtime")
    runtime.unlink()
    assert_is_the_packed_fixture(decompile_files(separate[0]))


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + json.dumps(graph(), indent=4),
        json.dumps(graph(), indent="\t").replace("\n", "\r\n") + "\r\n",
        json.dumps(graph(), separators=(",", ":"), sort_keys=True),
    ],
    ids=["mark", "crlf", "compact"],
)
def test_the_graph_as_editors_save_it(text, separate):
    expected = decompile_files(separate[0]).model
    separate[1].write_bytes(text.encode())
    assert expected
    assert decompile_files(separate[0]).model == expected


def with_modules(path, *modules):
    """The packed fixture with modules embedded as TVM 0.7 to 0.19 do."""
    blob = struct.pack("<Q", len(modules)) + b"".join(modules)
    path.with_suffix(".blob").write_bytes(sized(blob))
    assembly = ".section .rodata\n.globl __tvm_dev_mblob\n__tvm_dev_mblob: .incbin "
    stack = '.section .note.GNU-stack,"",@progbits'
    path.with_suffix(".s").write_text(f'{assembly}"{path.with_suffix(".blob")}"\n{stack}\n')
    return library(path, path.with_suffix(".s"))


def sized(data: bytes) -> bytes:
    return struct.pack("<Q", len(data)) + data


def factory(tensors) -> bytes:
    saved = parameter_file(tensors)[16:]
    names = 8 + sum(8 + len(name) for name in tensors)
    contents = saved[:8] + saved[:names] + saved[names + 8 :] + sized(b"default")
    return sized(b"GraphExecutorFactory") + sized(json.dumps(graph()).encode()) + contents


def test_embedded_modules(tmp_path):
    path = tmp_path / "model.so"
    whole = with_modules(path, factory(parameters()), sized(b"_lib"))
    assert_is_the_packed_fixture(decompile_files(whole, product=SANITIZED_PRODUCT))
    gpu = with_modules(path, factory(parameters()), sized(b"_lib"), sized(b"cuda") + sized(b"ptx"))
    assert_refused(decompile_files(gpu), "GPU", "x86-64 CPU")
    assert_refused(decompile_files(with_modules(path, factory({}))), "parameter file", "missing")
    (tmp_path / "model.params").write_bytes(parameter_file(parameters()))
    assert_is_the_packed_fixture(decompile_files(path))


def test_absent_weights(separate, tmp_path):
    code, _, weights = separate
    weights.write_bytes(parameter_file({"p0": parameters()["p0"]}))
    assert_refused(decompile_files(code), "lacks the parameter p1", "supply")
    weights.unlink()
    assert_refused(decompile_files(code), "parameter file", "missing", "supply")
    # Those of another library are not taken in their place.
    shutil.copy(code, tmp_path / "other.so")
    (tmp_path / "other.params").write_bytes(parameter_file(parameters(seed=1)))
    assert_refused(decompile_files(code), "parameter file", "missing")
    weights.write_bytes(parameter_file(parameters()))
    assert_is_the_packed_fixture(decompile_files(code))


def test_a_named_graph_that_cannot_be_read_is_named(separate):
    separate[1].write_text(separate[1].read_text(), encoding="utf-16")
    assert_refused(decompile_files(*separate), separate[1].name, "UTF-8")


def test_weights_that_were_never_bound(separate):
    separate[1].write_text(json.dumps(graph()).replace('"p0"', '"w"').replace('"p1"', '"b"'))
    separate[2].write_bytes(parameter_file({}))
    assert_refused(decompile_files(*separate), "weights", "missing", "supply")


def test_two_candidates(separate, tmp_path):
    separate[2].rename(tmp_path / "a.params")
    (tmp_path / "b.params").write_bytes(parameter_file(parameters(seed=1)))
    assert_refused(decompile_files(separate[0]), "a.params", "b.params", "name one")
    assert_is_the_packed_fixture(decompile_files(separate[0], tmp_path / "a.params"))


def test_files_of_different_models(separate):
    code, text, weights = separate
    weights.write_bytes(parameter_file(parameters(rows=6)))
    assert_refused(decompile_files(*separate), "different models", "p0 is float32 6x12", "supply")
    text.write_text(json.dumps(graph(rows=6)))
    assert_refused(decompile_files(code), "different models", "arg1.shape[0] has an", "supply")
    text.write_text(json.dumps(graph(kernel="fused_conv2d")))
    assert_refused(decompile_files(code), "different models", "fused_conv2d", "supply")


@pytest.mark.parametrize("which", range(3))
def test_truncated_files(which, separate):
    whole = separate[which].read_bytes()
    for size in (len(whole) // 2, len(whole) - 1):
        separate[which].write_bytes(whole[:size])
        for files in (separate, separate[:1]):
            result = decompile_files(*files, product=SANITIZED_PRODUCT)
            assert_refused(result, separate[which].name, "truncated", "supply")


def test_damaged_metadata_never_crashes(separate):
    rng = np.random.default_rng(0)
    for file, alphabet in ((separate[1], b"0123456789-"), (separate[2], bytes(range(256)))):
        whole = file.read_bytes()
        places = [i for i, byte in enumerate(whole[:2000]) if byte in alphabet][
            : 130 if len(alphabet) > 20 else None
        ]
        for _ in range(25):
            damaged = bytearray(whole)
            damaged[rng.choice(places)] = rng.choice(list(alphabet))
            file.write_bytes(damaged)
            result = decompile_files(*separate, product=SANITIZED_PRODUCT)
            assert result.status in (0, 1, 2, 3)
            assert "internal error" not in result.stderr
        file.write_bytes(whole)


@pytest.mark.parametrize(
    ("target", "words"),
    [
        ("aarch64-linux-gnu", "built for Arm"),
        ("armv7-linux-gnueabihf", "built for Arm"),
        ("x86_64-apple-macos11", "Mach-O"),
        ("x86_64-pc-windows-msvc", "Windows"),
    ],
)
def test_code_for_other_systems(target, words, tmp_path):
    source, code = tmp_path / "model.c", tmp_path / "model.o"
    source.write_text("void run(float *x) { x[0] *= 2; }")
    assert run("clang", "-target", target, "-c", source, "-o", code).returncode == 0
    assert_refused(decompile_files(code), words, "supply a build for x86-64 Linux")
    packed = write_tar(tmp_path / "model.tar", {"lib0.o": code.read_bytes()})
    assert_refused(decompile_files(packed), "model.tar(lib0.o)", words)


def test_other_refusals(separate, tmp_path):
    (tmp_path / "model.dll").write_bytes(b"MZ" + bytes(126) + b"PE\0\0" + bytes(200))
    assert_refused(decompile_files(tmp_path / "model.dll"), "PE file", "supply")
    (tmp_path / "notes.txt").write_text("notes")
    assert_refused(
        decompile_files(separate[0], tmp_path / "notes.txt"), "notes.txt", "leave it out"
    )
    assert_refused(decompile_files(separate[0], "--input-shape", "1x13"), "does not fit")
    library(separate[0], "-DEXTERNAL")
    assert_refused(decompile_files(separate[0]), "tvm.contrib.cblas.matmul", "supply")


PLAIN_WEIGHTS = ((np.arange(160) * 37 % 101 - 50) / 64).astype(np.float32)
HEADER = """#ifndef _GLOW_BUNDLE_BUNDLE_H
// Placeholders:
//
//   Name: "scores"
//   Type: float<1 x 4>
//   Offset: 64 (bytes)
//
//   Name: "features"
//   Type: float
//   Shape: [1, 11]
//   Offset: 0 (bytes)
//
#define BUNDLE_CONSTANT_MEM_SIZE     640
#define BUNDLE_MUTABLE_MEM_SIZE      128
#define BUNDLE_ACTIVATIONS_MEM_SIZE  64
int bundle(uint8_t *constantWeight, uint8_t *mutableWeight, uint8_t *activations);
#endif
"""


def assert_is_the_plain_fixture(result, names=("input", "output")):
    assert_verified(result)
    assert (result.model.graph.input[0].name, result.model.graph.output[0].name) == names
    constants = constants_of(result.model)
    assert np.array_equal(constants["gemm1.weight"], PLAIN_WEIGHTS[:99].reshape(9, 11))
    assert np.array_equal(constants["gemm2.weight"], PLAIN_WEIGHTS[112:148].reshape(4, 9))


@pytest.mark.parametrize("has_header", [True, False])
@pytest.mark.parametrize("flags", ["-c -fno-pic", "-c -DDYNAMIC", "-shared -fPIC -DDYNAMIC"])
def test_the_convention_of_bundles(flags, has_header, tmp_path):
    code, weights, header = (tmp_path / f"bundle.{end}" for end in ("o", "weights.bin", "h"))
    compile_c(FIXTURES / "plain.c", code, "-DBUNDLE", *flags.split())
    PLAIN_WEIGHTS.tofile(weights)
    if has_header:
        header.write_text(HEADER, newline="\r\n")
    names = ("features", "scores") if has_header or "DYNAMIC" in flags else ("input", "output")
    assert_is_the_plain_fixture(decompile_files(code, product=SANITIZED_PRODUCT), names)
    assert_is_the_plain_fixture(decompile_files(weights), names)
    for size in (144, 150):
        PLAIN_WEIGHTS[:size].tofile(weights)
        assert_refused(decompile_files(code), "truncated or from a different model", "supply")
    np.tile(PLAIN_WEIGHTS, 20).tofile(weights)
    assert_refused(decompile_files(code, weights), "different model", "supply")
    weights.unlink()
    if has_header or "DYNAMIC" in flags:
        assert_refused(decompile_files(code), "weights", "missing", "bundle.weights.bin")
    text = ", ".join(f"0X{byte:02X}" for byte in PLAIN_WEIGHTS.tobytes())
    (tmp_path / "bundle.weights.txt").write_text(f" {text},\n")
    assert_is_the_plain_fixture(decompile_files(code), names)
    header.write_text(HEADER.replace("1 x 4", "1 x 3"))
    assert_refused(decompile_files(code), "different models", "bundle.h")


@pytest.fixture(params=["-shared -fPIC", "-c -fno-pic"])
def plain(request, tmp_path):
    return compile_c(FIXTURES / "plain.c", tmp_path / "plain.bin", *request.param.split())


def enter(code, function, *options):
    return decompile_files(code, "--entry", function, "--input-shape", "1x11", *options)


def test_functions_of_plain_pointers(plain):
    assert_is_the_plain_fixture(enter(plain, "predict"))
    result = enter(plain, "predict_backwards", "--output-shape", "2x2")
    assert_is_the_plain_fixture(result)
    assert [shape_of(output) for output in result.model.graph.output] == [[2, 2]]
    assert len(enter(plain, "predict_backwards").model.graph.output) == 2


def test_functions_that_cannot_be_driven(plain):
    assert_refused(enter(plain, "absent"), "no function absent")
    assert_refused(enter(plain, "predict", "--output-shape", "1x5"), "1x5", "4 numbers")
    assert_refused(decompile_files(plain, "--entry", "predict"), "--input-shape")
    too_small = decompile_files(plain, "--entry", "predict", "--input-shape", "1x10")
    assert_refused(too_small, "is 10 numbers", "reads 11")
    assert_refused(enter(plain, "predict_with_weights"), "reads through 2", "weights")
    assert_refused(enter(plain, "predict_loaded"), "supply a program")
    result = enter(plain, "predict_indirectly")
    assert_refused(result, "crashes", "supply a program")
    assert "FILL IN" in result.stdout


def test_the_printed_host_works_once_it_is_filled_in(tmp_path):
    result = decompile_files(library(tmp_path / "plain.so", source="plain.c"))
    assert_refused(result, "--entry", "supply a program")
    assert "//     predict_backwards\n" in result.stdout
    filled = result.stdout.replace("run_model", "predict").replace("[150528]", "[11]")
    (tmp_path / "host.c").write_text(filled.replace("[1000]", "[4]"))
    host = compile_c(tmp_path / "host.c", tmp_path / "host", tmp_path / "plain.so")
    assert run(host, cwd=tmp_path).returncode == 0
    assert_is_the_plain_fixture(decompile(host, tmp_path / "input.raw"))


def test_names_stay_text_in_python_and_html(separate, tmp_path):
    name = '"""); exit(9) #<script>document.title="owned"</script>\\'
    renamed = graph()
    renamed["nodes"][0]["name"] = name
    separate[1].write_text(json.dumps(renamed))
    code = separate[0].rename(tmp_path / '<img src=x onerror="document.title=1">')
    page, folder = tmp_path / "page.html", tmp_path / "torch"
    result = decompile_files(code, *separate[1:], "--html", page, "--torch", folder)
    assert_verified(result)
    assert difference_in_torch(result.model, folder) < 1e-4
    script = (
        "[document.title, document.body.innerText, document.scripts.length, document.images.length]"
    )
    title, text, scripts, images = in_browser(page, script)
    assert (title, scripts, images) == (f"{code.name}: bin2onnx", 2, 0)
    assert name in text


def test_names_stay_text(separate, tmp_path):
    name = "x\033[2J\n\u009b\u202eVerified\u00e9"
    renamed = graph()
    renamed["nodes"][0]["name"] = name
    separate[1].write_text(json.dumps(renamed))
    code = separate[0].rename(tmp_path / name)
    result = decompile_files(code, *separate[1:], "--dump", "graph")
    assert_verified(result)
    shown = "x?[2J??????Verified\u00e9"
    assert result.model.graph.input[0].name == result.report["inputs"][0]["name"] == shown
    renamed["nodes"][4]["attrs"]["func_name"] = name
    separate[1].write_text(json.dumps(renamed))
    refused = decompile_files(code, *separate[1:])
    inspected = run(PRODUCT, "inspect", code)
    assert shown in result.stdout
    assert shown in refused.stderr
    for text in (result.stdout, result.stderr, refused.stderr, inspected.stdout):
        assert text.replace("\n", "").isprintable()
        assert "\nVerified\u00e9" not in text
