"""Remove operator names from a Relax module before code is generated from it."""

from typing import Any

import tvm
import tvm_ffi
from tvm import tirx


def scramble_module(module: Any) -> Any:
    """Rename the kernels, and their parameters, which the argument checks quote."""
    builder = tvm.relax.BlockBuilder()
    kernels: dict[Any, Any] = {}
    for name, function in module.functions_items():
        if isinstance(function, tirx.PrimFunc):
            kernels[name] = builder.add_func(_with_plain_parameters(function), f"k{len(kernels)}")
    for name, function in module.functions_items():
        if name not in kernels:
            builder.add_func(_replace(function, tvm.ir.GlobalVar, kernels), name.name_hint)
    return builder.get()


def _with_plain_parameters(function: Any) -> Any:
    plain = {old: tvm.ir.Var(f"a{index}", old.ty) for index, old in enumerate(function.params)}
    return _replace(function, tvm.ir.Var, plain)


def _replace(function: Any, kind: type, replacements: dict[Any, Any]) -> Any:
    return tvm_ffi.structural_map(function, (kind, lambda old: replacements.get(old, old)))
