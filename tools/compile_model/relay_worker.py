"""Compile with Relay TVM 0.7 to 0.14. Runs under that TVM's Python, which may be as old as 3.7.

relay_worker.py describe                       print facts about the installation, as JSON
relay_worker.py build FOLDER TARGET OPT_LEVEL  from model.onnx to *.o, graph.json, weights.bin
relay_worker.py export FOLDER TARGET OPT_LEVEL FILE    to a library or archive that embeds all
relay_worker.py separate FOLDER TARGET OPT_LEVEL FILE  to a library, with .json and .params
"""

from __future__ import annotations

import inspect
import json
import shutil
import sys
from pathlib import Path
from typing import Any, Callable

import onnx
import tvm
from tvm import relay


def _takes(function: Callable[..., Any], parameter: str) -> bool:
    # Version numbers cannot tell: development builds share one across changes of interface.
    return parameter in inspect.signature(function).parameters


def describe() -> None:
    from tvm._ffi.libinfo import find_lib_path

    # Wheels ship only libtvm.so, which contains the runtime.
    libraries = find_lib_path(["libtvm_runtime.so", "libtvm.so"])
    opset = 13 if _takes(relay.frontend.from_onnx, "freeze_params") else 11
    print(json.dumps({"runtime_library": str(Path(libraries[0]).resolve()), "opset": opset}))


def _compile(folder: Path, target: str, opt_level: int, is_system_library: bool) -> Any:
    model = onnx.load(str(folder / "model.onnx"))
    shapes = {
        value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
        for value in model.graph.input
    }
    # Frozen, the shapes and axes among the initializers make static operators.
    freeze = {"freeze_params": True} if _takes(relay.frontend.from_onnx, "freeze_params") else {}
    module, weights = relay.frontend.from_onnx(model, shapes, **freeze)

    options: dict[str, Any]
    if not is_system_library:
        options = {"target": target}
    elif _takes(relay.build, "runtime"):
        options = {"target": target, "runtime": relay.backend.Runtime("cpp", {"system-lib": True})}
    else:
        options = {"target": target + " --system-lib"}
    with tvm.transform.PassContext(opt_level=opt_level):
        return relay.build(module, params=weights, **options)


def _graph_of(built: Any) -> str:
    return str(built.get_graph_json() if hasattr(built, "get_graph_json") else built.get_json())


def export(folder: Path, target: str, opt_level: int, file: Path, is_separate: bool) -> None:
    built = _compile(folder, target, opt_level, is_system_library=False)
    (built.get_lib() if is_separate else built).export_library(str(file))
    if is_separate:
        file.with_suffix(".json").write_text(_graph_of(built))
        file.with_suffix(".params").write_bytes(relay.save_param_dict(built.get_params()))


def build(folder: Path, target: str, opt_level: int) -> None:
    built = _compile(folder, target, opt_level, is_system_library=True)

    def keep_objects(_library: str, objects: list[str], **_options: Any) -> None:
        for path in objects:
            shutil.copy(path, folder)

    built.get_lib().export_library(str(folder / "unused.so"), fcompile=keep_objects)
    (folder / "graph.json").write_text(_graph_of(built))
    with open(folder / "weights.bin", "wb") as file:
        for name, tensor in built.get_params().items():
            saved = relay.save_param_dict({name: tensor})
            file.write(len(saved).to_bytes(8, "little"))
            file.write(saved)


if __name__ == "__main__":
    if sys.argv[1] == "describe":
        describe()
    elif sys.argv[1] == "build":
        build(Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]))
    else:
        is_separate = sys.argv[1] == "separate"
        export(Path(sys.argv[2]), sys.argv[3], int(sys.argv[4]), Path(sys.argv[5]), is_separate)
