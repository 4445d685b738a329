"""The page of `--html` in Chromium, and the formulas that it shares with `--dump formulas`."""

import re

import numpy as np
import pytest

from browser import in_browser
from helpers import (
    SANITIZED_PRODUCT,
    assert_verified,
    compile_c,
    constants_of,
    decompile,
    run,
)
from models import GraphBuilder, demo

FORMULA = "y[o, h, w] = max(sum(x[c, 2h+i-1, 2w+j-1] * w[o, c, i, j]) + b[o], 0)"
# EXE IN OUT: ROUNDS dense layers with ReLU. With SCRAMBLES, a hash lies between two of them.
CHAIN = r"""
#include <stdio.h>
enum { N = 8 };
static float w[ROUNDS][N][N], x[2][N];
__attribute__((noinline)) static void layer(const float *m, const float *in, float *out) {
    for (int o = 0; o < N; o++) {
        float sum = 0.25f;
        for (int i = 0; i < N; i++)
            sum += m[o * N + i] * in[i];
        out[o] = __builtin_fmaxf(sum, 0);
    }
}
__attribute__((noinline)) static void scramble(float *v) {
    for (int i = 0; i < N; i++) {
        unsigned bits;
        __builtin_memcpy(&bits, v + i, 4);
        bits = (bits * 2654435761u >> 9) | 0x3f800000;
        __builtin_memcpy(v + i, &bits, 4);
    }
}
int main(int argc, char **argv) {
    for (unsigned i = 0, seed = 1; i < ROUNDS * N * N; i++, seed = seed * 1664525 + 1013904223)
        ((float *)w)[i] = (i % (N * N) % (N + 1) == 0) * 0.8f + (float)(seed >> 24) / 4096 - 0.03f;
    if (argc < 3 || !fread(x[0], sizeof x[0], 1, fopen(argv[1], "rb")))
        return 1;
#pragma GCC unroll 300
    for (int i = 0; i < ROUNDS; i++) {
        layer(w[i][0], x[i % 2], x[1 - i % 2]);
        if (SCRAMBLES && i == 1)
            scramble(x[0]);
    }
    return !fwrite(x[ROUNDS % 2], sizeof x[0], 1, fopen(argv[2], "wb"));
}
"""


def decompile_chain(folder, rounds, scrambles):
    (folder / "chain.c").write_text(CHAIN)
    flags = (f"-DROUNDS={rounds}", f"-DSCRAMBLES={int(scrambles)}")
    exe = compile_c(folder / "chain.c", folder / "chain", *flags)
    np.arange(8, dtype=np.float32).tofile(folder / "in")
    return decompile(exe, folder / "in", folder / "out", options=["--html", folder / "page.html"])


@pytest.fixture(scope="module")
def recovered(compiled, tmp_path_factory):
    program, page = compiled(demo(), "tvm-relax"), tmp_path_factory.mktemp("html") / "page.html"
    options = ["--html", page, "--torch", page.parent / "torch", "--dump", "formulas"]
    result = decompile(
        program.exe, program.input, "out", options=options, product=SANITIZED_PRODUCT
    )
    assert_verified(result)
    return program, result, page


def test_a_click_in_the_graph_opens_all_about_a_layer(recovered):
    program, result, page = recovered
    names = [node.name for node in result.model.graph.node]
    conv, relu = names.index("conv4"), names.index("relu4")
    header, nodes, opened, *layers = in_browser(
        page,
        f"""[document.querySelector("header").innerText,
             document.querySelectorAll("#graph .node a").length,
             [...document.querySelectorAll("details[open]")].map((one) => one.id),
             l{conv}.innerText, l{relu}.innerText]""",
        f'await click("#n{conv} a"); await click("#n{relu} a")',
    )
    assert "Verified." in header
    assert "TVM -O3" in header
    assert (nodes, opened) == (len(names), [f"l{conv}", f"l{relu}"])
    assert FORMULA in layers[1]
    assert FORMULA in result.stdout
    weights = constants_of(result.model)["conv4.weight"]
    figures = (weights.min(), weights.max(), weights.mean(dtype=float), weights.std(dtype=float))
    assert "\t".join(["32x16x3x3", "OIHW", *(f"{one:.3g}" for one in figures)]) in layers[0]
    for fact in ("1x16x16x16", "1x32x8x8", "strides=[2, 2]", "passed"):
        assert fact in layers[0]
    assert re.search(r"Result in memory\s+NCHW", layers[1])

    address = re.search(r"program\+0x([0-9a-f]+)", layers[0])[1]
    listing = re.findall(r"^ *([0-9a-f]+)  (\w+)", layers[0], re.M)
    theirs = run("objdump", "-d", "-Mintel", "--no-show-raw-insn", program.exe).stdout
    mnemonics = dict(re.findall(r"^ *([0-9a-f]+):\t(\w+)", theirs, re.M))
    assert listing[0][0] == address
    assert {at for at, _ in listing} <= mnemonics.keys()
    products = [(at, name) for at, name in listing if name.startswith("vfmadd")]
    assert products == [(at, mnemonics[at]) for at, _ in products] != []


def test_the_page_needs_no_other_file(recovered):
    text = recovered[2].read_text()
    assert not re.findall(r'(?:src|href)="(?!#)|url\(|@import', text)
    assert "default-src 'none'" in text


def test_without_graphviz_there_is_the_table(recovered, tmp_path):
    program, result, _ = recovered
    page = tmp_path / "page.html"
    again = decompile(program.exe, program.input, options=["--html", page], env={"PATH": "/none"})
    assert_verified(again)
    text = page.read_text()
    assert "Graphviz is not installed" in text
    assert (text.count("<svg"), text.count("<details")) == (0, len(result.model.graph.node))


def test_an_unlifted_call_stands_out(tmp_path):
    assert decompile_chain(tmp_path, 4, scrambles=True).status == 1
    header, opened, colours = in_browser(
        tmp_path / "page.html",
        """[document.querySelector("header").innerText,
            document.querySelector("details[open]").innerText,
            ["details.problem summary", "details summary", ".node.problem path", ".weights path"]
              .map((selector) => getComputedStyle(document.querySelector(selector)))
              .map((style) => style.color + style.fill)]""",
        'await click(".verdict a")',
    )
    assert "Not verified." in header
    assert "unlifted1" in opened
    assert "Not lifted" in opened
    assert "mul" in opened
    assert colours[0] != colours[1]
    assert colours[2] != colours[3]


def test_500_layers_can_be_drawn_and_searched(tmp_path):
    assert_verified(decompile_chain(tmp_path, 250, scrambles=False))
    page = tmp_path / "page.html"
    nodes, shown = in_browser(
        page,
        """[document.querySelectorAll("#graph .node a").length,
            [...document.querySelectorAll("details")].filter((one) => one.offsetHeight)
              .map((one) => one.innerText.split(/\\s/)[0])]""",
        """const box = document.querySelector("input");
           box.value = "GEMM250"; box.dispatchEvent(new Event("input")); await settle()""",
    )
    assert (nodes, shown) == (500, ["gemm250"])
    assert page.stat().st_size < 2_000_000


def test_formulas_of_other_layers(compiled):
    g = GraphBuilder(seed=3)
    x = g.conv(g.input((1, 4, 9, 9)), 6, 3, pad=0, groups=2, dilation=2)
    x = g.node("AveragePool", g.node("Tanh", x), kernel_shape=[2, 2], strides=[3, 3])
    program = compiled(g.model(g.softmax(g.gemm(g.flatten(x), 5))), "tvm-relax")
    result = decompile(program.exe, program.input, "out", options=["-q", "--dump", "formulas"])
    assert_verified(result)
    formulas = dict(re.findall(r"^(\w+) at \S+: (.*)", result.stdout, re.M))
    assert formulas["tanh1"] == (
        "y[o, h, w] = tanh(sum(x[2(o/3)+c, h+2i, w+2j] * w[o, c, i, j]) + b[o])"
    )
    assert formulas["averagepool1"] == "y[o, h, w] = mean(x[o, 3h+i, 3w+j])"
    assert formulas["gemm1"] == "y[o] = sum(x[c] * w[o, c]) + b[o]"
    assert formulas["softmax1"] == "y[o] = exp(x[o]) / sum(exp(x[i]))"
