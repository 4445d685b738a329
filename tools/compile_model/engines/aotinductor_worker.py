"""Compile model.onnx into objects in the current folder. Runs under the Python with PyTorch."""

import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import onnx
import torch
import torch._inductor.config
from torch.fx.experimental.proxy_tensor import make_fx


def _zeros(value: onnx.ValueInfoProto) -> torch.Tensor:
    tensor = value.type.tensor_type
    dtype = getattr(torch, onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type).name)
    return torch.zeros([dim.dim_value for dim in tensor.shape.dim], dtype=dtype)


def _inline_scalars(module: torch.fx.GraphModule) -> None:
    """Write x / tensor(8.0) as x / 8.0, and x ** tensor(2.0) as x ** 2.0, as PyTorch's models do.

    With tensors, Inductor's fusion of attention fails, and it squares by a general power.
    """
    aten = torch.ops.aten
    with_number = {
        aten.mul.Tensor: aten.mul.Tensor,
        aten.div.Tensor: aten.div.Tensor,
        aten.pow.Tensor_Tensor: aten.pow.Tensor_Scalar,
    }
    for node in module.graph.nodes:
        if node.target not in with_number:
            continue
        operand = node.args[1]
        if isinstance(operand, torch.fx.Node) and operand.op == "get_attr":
            value = getattr(module, operand.target)
            if value.ndim == 0:
                node.update_arg(1, value.item())
                node.target = with_number[node.target]


def _split_permutations(graph: torch.fx.Graph) -> None:
    """Exporters merge the two transposes of attention's keys. The fusion misreads such a pair."""
    permute = torch.ops.aten.permute.default
    for node in graph.find_nodes(op="call_function", target=permute):
        if list(node.args[1]) == [0, 2, 3, 1]:
            with graph.inserting_before(node):
                heads = graph.call_function(permute, (node.args[0], [0, 2, 1, 3]))
            node.args = (heads, [0, 1, 3, 2])


def _remove_unless_object(path: str) -> None:
    """Inductor deletes its objects once it has linked them into a library."""
    if Path(path).suffix == ".o":
        shutil.move(path, Path(path).name)
    else:
        os.unlink(path)


def main() -> None:
    # onnx2torch imports torchvision, but uses it only for NonMaxSuppression and RoiAlign.
    sys.modules["torchvision"] = sys.modules["torchvision.ops"] = mock.Mock()
    import onnx2torch

    model = onnx.load("model.onnx")
    inputs = tuple(map(_zeros, model.graph.input))
    module = onnx2torch.convert(model).eval()
    # onnx2torch keeps shapes and axes in tensors, whose values torch.export refuses to look at.
    # Tracing a real run first turns them into numbers.
    traced = make_fx(module, _error_on_data_dependent_ops=False)(*inputs)
    _inline_scalars(traced)
    _split_permutations(traced.graph)
    traced.graph.eliminate_dead_code()
    traced.recompile()
    exported = torch.export.export(traced, inputs).module()
    # Its own test for vector instructions fails outside an activated environment.
    torch._inductor.config.cpp.vec_isa_ok = True
    options = {"aot_inductor.output_path": str(Path("compiled/model.so").resolve())}
    with mock.patch("os.remove", _remove_unless_object):
        torch._inductor.aot_compile(exported, inputs, options=options)


if __name__ == "__main__":
    with torch.no_grad():
        main()
