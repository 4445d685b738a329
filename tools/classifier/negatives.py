"""Code that no deep-learning compiler made: this machine's programs, and numeric C."""

import subprocess
import sys
import zlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

_LOOPS = (
    "for (int i = 0; i < N; i++) c[i] = s * a[i] + b[i];",
    "for (int i = 0; i < N; i++) c[i] = a[i] OP b[i];",
    "for (int i = 0; i < N; i++) c[i] = a[i] > 0 ? a[i] : 0;",
    "for (int i = 0; i < N; i++) c[i] = 1 / (1 + expf(-a[i]));",
    "for (int i = 0; i < N; i++) c[i] = sqrtf(a[i] * a[i] + b[i] * b[i]) OP s;",
    "for (int i = 0; i < N; i++) for (int j = 0; j < M; j++) c[j * N + i] = a[i * M + j];",
    "for (int i = 0; i < N; i++) { float t = b[i];"
    " for (int j = 0; j < M; j++) t += a[i * M + j] * b[j]; c[i] = t; }",
    "for (int i = 0; i < N; i++) for (int k = 0; k < K; k++) for (int j = 0; j < M; j++)"
    " c[i * M + j] += a[i * K + k] * b[k * M + j];",
    "for (int i = 1; i < N - 1; i++) for (int j = 1; j < M - 1; j++) c[i * M + j] = 0.25f *"
    " (a[i * M + j - 1] + a[i * M + j + 1] + a[(i - 1) * M + j] + a[(i + 1) * M + j]);",
    "for (int i = 0; i < N; i++) { float t = 0; for (int k = 0; k < K; k++) t += a[i + k] * b[k];"
    " c[i] = t; }",
    "for (int o = 0; o < K; o++) for (int y = 0; y < N; y++) for (int x = 0; x < M; x++) {"
    " float t = s; for (int i = 0; i < 3; i++) for (int j = 0; j < 3; j++)"
    " if (y + i < N && x + j < M) t += a[(y + i) * M + x + j] * b[(o * 3 + i) * 3 + j];"
    " c[(o * N + y) * M + x] = fmaxf(t, 0); }",
    "for (int y = 0; y < N; y++) for (int x = 0; x < M; x++) { float t = -INFINITY;"
    " for (int i = 0; i < 4; i++) { float v = a[(2 * y + i / 2) * 2 * M + 2 * x + i % 2];"
    " t = v > t ? v : t; } c[y * M + x] = t; }",
    "float t = 0; for (int i = 0; i < N; i++) t += c[i] = expf(a[i] - s);"
    " for (int i = 0; i < N; i++) c[i] /= t;",
    "for (int i = 0; i < N; i++) { float t = 0; for (int j = 0; j < M; j++) t += a[i * M + j];"
    " c[i] = t / M; }",
)
_FLAGS = (
    "-O0",
    "-O2",
    "-O3",
    "-O2 -mavx2 -mfma",
    "-O3 -march=haswell",
    "-O3 -march=haswell -ffast-math",
)
_MOST_BYTES = 60 << 20


def _numeric_source(seed: int) -> str:
    rng = np.random.default_rng(seed)
    lines = ["#include <math.h>"]
    for number, loops in enumerate(2 * _LOOPS):
        body = loops.replace("OP", rng.choice(["+", "-", "*", "/"]))
        for size in "NMK":
            fixed = str(rng.integers(3, 65) * rng.choice([1, 8]))
            body = body.replace(f" {size}", f" {fixed if number % 2 else size.lower() + 's'}")
        parameters = "const float *a, const float *b, float *restrict c, float s"
        lines.append(f"void f{number}({parameters}, int ns, int ms, int ks) {{ {body} }}")
    return "\n".join(lines) + "\n"


def numeric_libraries(folder: Path, seed: int) -> Iterator[Path]:
    """Loops as people write them, from gcc and clang with several sets of flags."""
    folder.mkdir(parents=True, exist_ok=True)
    for compiler in ("gcc", "clang"):
        for number, flags in enumerate(_FLAGS):
            library = folder / f"numeric-{seed}-{compiler}-{number}.so"
            if not library.exists():
                command = [
                    compiler,
                    *flags.split(),
                    "-shared",
                    "-fPIC",
                    "-s",
                    "-xc",
                    "-",
                    "-o",
                    str(library),
                ]
                source = _numeric_source(100 * seed + number)
                subprocess.run(command, input=source, text=True, check=True)
            yield library


def _is_x86_elf(path: Path) -> bool:
    if path.is_symlink() or not path.is_file() or path.stat().st_size > _MOST_BYTES:
        return False
    with path.open("rb") as file:
        head = file.read(20)
    return head[:5] == b"\x7fELF\x02" and head[18:] == b"\x3e\x00"


def system_files(*, for_training: bool) -> list[Path]:
    """A file's name puts it among those for training or among the others."""
    packages = Path(sys.prefix, "lib")
    found = [
        *Path("/usr/bin").iterdir(),
        *Path("/usr/lib/x86_64-linux-gnu").glob("*.so*"),
        *Path("/usr/lib/x86_64-linux-gnu").glob("openblas*/*.so*"),
        *packages.glob("*/site-packages/numpy*/**/*.so*"),
        *packages.glob("*/site-packages/onnxruntime/**/*.so*"),
    ]
    chosen = (path for path in found if (zlib.crc32(path.name.encode()) % 2 == 0) == for_training)
    return sorted(filter(_is_x86_elf, chosen))
