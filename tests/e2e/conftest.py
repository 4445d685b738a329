"""Programs made by real compilers, each compiled once for all tests and workers."""

import fcntl
import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import onnx
import pytest

from compile_model import ALL_RECIPES, compile_model, why_unavailable
from models import random_inputs, raw_bytes

pytest.register_assert_rewrite("helpers")

collect_ignore = ["test_probing_avx512.py"] if why_unavailable("tvm-relax-avx512") else []


def _missing_recipes() -> list[str]:
    return [recipe for recipe in ALL_RECIPES if why_unavailable(recipe)]


def pytest_report_header() -> str:
    return f"recipes that are left out: {', '.join(_missing_recipes()) or 'none'}"


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    missing = _missing_recipes()
    items[:] = [
        item
        for item in items
        if not hasattr(item, "callspec") or item.callspec.params.get("recipe") not in missing
    ]


@dataclass(frozen=True)
class Compiled:
    """Tests share these files, and so must not change them."""

    source: onnx.ModelProto
    exe: Path
    input: Path


@pytest.fixture(scope="session")
def compiled(tmp_path_factory: pytest.TempPathFactory) -> Callable[..., Compiled]:
    """`compiled(model, recipe)` gives a program and a sample input, or skips the test."""
    root = tmp_path_factory.getbasetemp()
    if "PYTEST_XDIST_WORKER" in os.environ:
        root = root.parent

    def compile_once(
        model: onnx.ModelProto,
        recipe: str,
        *,
        keep_symbols: bool = False,
        scramble_names: bool = False,
    ) -> Compiled:
        if reason := why_unavailable(recipe):
            pytest.skip(reason)
        content = model.SerializeToString()
        digest = hashlib.sha256(content + bytes([keep_symbols, scramble_names])).hexdigest()
        folder = root / f"{recipe}-{digest[:16]}"
        folder.mkdir(exist_ok=True)
        source, exe, sample = folder / "source.onnx", folder / "program", folder / "in.raw"
        with open(folder / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not exe.exists():
                source.write_bytes(content)
                sample.write_bytes(raw_bytes(random_inputs(model).values()))
                compile_model(
                    source, recipe, exe, keep_symbols=keep_symbols, scramble_names=scramble_names
                )
        return Compiled(model, exe, sample)

    return compile_once
