"""Small valid inputs, from which libFuzzer works its way to the damaged ones."""

import bz2
import gzip
import io
import json
import lzma
import re
import struct
import subprocess
import tarfile
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path

import onnx

from compile_model import export_model
from models import GraphBuilder
from random_graphs.plans import build, random_plan

_GLOW_HEADER = b"""#ifndef _GLOW_BUNDLE_NET_H
// Placeholders:
//   Name: "scores"
//   Type: float<1 x 4>
//   Offset: 64 (bytes)
//   Name: "ids"
//   Type: index64
//   Shape: [1, 11]
//   Offset: 0 (bytes)
// Constants:
#define NET_CONSTANT_MEM_SIZE 640
#define NET_MUTABLE_MEM_SIZE 128
#define NET_ACTIVATIONS_MEM_SIZE 64
int net(uint8_t *constantWeight, uint8_t *mutableWeight, uint8_t *activations);
"""
_GRAPH = {
    "nodes": [
        {"op": "null", "name": "data", "inputs": []},
        {"op": "null", "name": "p0", "inputs": []},
        {
            "op": "tvm_op",
            "name": "add",
            "attrs": {"func_name": "fused_add", "flatten_data": "0"},
            "inputs": [[0, 0, 0], [1, 0, 0]],
        },
        {"op": "tvm_op", "name": "view", "attrs": {"func_name": "__nop"}, "inputs": [[2, 0, 0]]},
    ],
    "arg_nodes": [0, 1],
    "heads": [[3, 0, 0]],
    "node_row_ptr": [0, 1, 2, 3, 4],
    "attrs": {
        "dltype": ["list_str", ["float32"] * 4],
        "storage_id": ["list_int", [0, 1, 2, 2]],
        "shape": ["list_shape", [[1, 2], [2], [1, 2], [2]]],
    },
}
_TENSOR = struct.pack("<QQiiiBBHqq2f", 0xDD5E40F096B4A13F, 0, 1, 0, 1, 2, 32, 1, 2, 8, 0.5, 1.5)


def _numbers(*numbers: int) -> bytes:
    return struct.pack(f"<{len(numbers)}Q", *numbers)


def _text(text: bytes) -> bytes:
    return _numbers(len(text)) + text


def _compiled_c(*flags: str) -> bytes:
    source = "float f(float *x, int n) { float s = 0; while (n--) s += x[n]; return s; }\n"
    source += "int main(int c, char **v) { switch (c) { case 1: return f((float *)v, c); } }\n"
    source += f"const char graph[] = {json.dumps(json.dumps(_GRAPH))};\n"
    with tempfile.TemporaryDirectory() as work:
        made = Path(work, "made")
        command = ["cc", "-O2", "-Wl,-z,noseparate-code", *flags, "-xc", "-", "-o", str(made)]
        subprocess.run(command, input=source, text=True, check=True)
        return made.read_bytes()


@cache
def _relax_library() -> tuple[bytes, bytes]:
    """The whole file, and its embedded modules."""
    g = GraphBuilder()
    left, right = g.split(g.gemm(g.flatten(g.input((1, 2, 2))), 4), 2)
    with tempfile.TemporaryDirectory() as work:
        onnx.save(g.model(g.add(left, right), left), Path(work, "model.onnx"))
        library = export_model(Path(work, "model.onnx"), "tvm-relax", "embedded", Path(work))
        subprocess.run(["strip", library], check=True)
        whole = library.read_bytes()
    # The modules follow their length, and begin with a short table.
    kind = whole.index(b"relax.VMExecutable")
    start = max(match.start() for match in re.finditer(re.escape(_numbers(3, 0)), whole[:kind]))
    return whole, whole[start - 8 : start + int.from_bytes(whole[start - 8 : start], "little")]


def _elf() -> Iterator[bytes]:
    yield from (_compiled_c("-s"), _compiled_c("-c"), _compiled_c("-shared", "-fPIC"))
    yield _relax_library()[0]


def _archive() -> Iterator[bytes]:
    members = {"model.json": json.dumps(_GRAPH).encode(), "sub/net.h": _GLOW_HEADER}
    plain, zipped = io.BytesIO(), io.BytesIO()
    with tarfile.open(fileobj=plain, mode="w") as tar, zipfile.ZipFile(zipped, "w") as archive:
        for name, contents in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            tar.addfile(member, io.BytesIO(contents))
            archive.writestr(name, contents)
    yield from (plain.getvalue()[:4096], zipped.getvalue(), gzip.compress(zipped.getvalue()))
    yield from (pack(plain.getvalue()) for pack in (gzip.compress, bz2.compress, lzma.compress))
    yield b"!<arch>\n" + b"w.txt/".ljust(48) + b"12".ljust(10) + b"`\n0x12, 0x34,\n"


_SPELT_MODEL = """<ir_version: 10, opset_import: ["": 24, "local": 1]>
    g (float[1,2,2,2] x, int64[1,2] ids) => (float[] y)
    <int64 one = {1}, int64[1,2] at = {0, 1}, float[2,1] w = {1.0, 2.0}> { NODES }
    <domain: "local", overload: "a", opset_import: ["": 24]>
    F <alpha: float = 0.5> (p) => (q) { q = Swish<alpha: float = @alpha>(p) }"""
# What the random graphs lack.
_SPELT_NODES = (
    'y = Einsum<equation="...ii,bhij->bj">(x, x)',
    "y, k, v, scores = Attention<is_causal=1, softcap=2.0>(x, x, x, w, x, x)",
    "a = RotaryEmbedding<interleaved=1>(x, w, w, ids)  y = RMSNormalization(a, w)",
    "a = GatherND(x, ids)  b = GatherElements<axis=1>(w, ids)  y = ScatterND(x, at, a)",
    "a = OneHot(ids, one, w)  b = CumSum<reverse=1>(a, one)  y = Hardmax(b)",
    "a = Cast<to=11>(x)  b = LpPool<kernel_shape=[2,1]>(a)  c = local.F:a(b)  y = Cast<to=1>(c)",
    "s = SplitToSequence<axis=1>(x)  t = SequenceInsert(s, x)  y = ConcatFromSequence<axis=1>(t)",
    'h, y = Loop(one, "", x) <body = b (i, c, p) => (c, q, p) { q = Mul(p, w) }>',
    "h, y = Scan(w, x) <num_scan_inputs=1, body = b (p, e) => (q, e) { q = Add(p, e) }>",
)


def _onnx() -> Iterator[bytes]:
    models = (build(random_plan(seed)).SerializeToString() for seed in range(200))
    yield from (model for model in models if len(model) < 4000)
    for nodes in _SPELT_NODES:
        yield onnx.parser.parse_model(_SPELT_MODEL.replace("NODES", nodes)).SerializeToString()


def _tvm() -> Iterator[bytes]:
    names = _numbers(1) + _text(b"p0")
    yield b"p" + _numbers(0xF7E58D4F05049CB7, 0) + names + _numbers(1) + _TENSOR
    factory = _text(json.dumps(_GRAPH).encode()) + _numbers(1) + names + _TENSOR + _text(b"default")
    tree = _text(b"_import_tree") + _numbers(3, 0, 1, 1, 1, 1)
    yield b"o" + _text(
        _numbers(3) + _text(b"GraphExecutorFactory") + factory + _text(b"_lib") + tree
    )
    yield b"n" + _relax_library()[1]


def _glow() -> Iterator[bytes]:
    yield _GLOW_HEADER
    yield _numbers(640, 128, 64, 64, 2, 48, 112, 0, 11, 1, 114, 64, 4, 1) + b"x\0y\0"


SEEDS: dict[str, Callable[[], Iterator[bytes]]] = {
    "elf": _elf,
    "archive": _archive,
    "onnx": _onnx,
    "tvm": _tvm,
    "glow": _glow,
}
