"""Rewrite a model, without changing its meaning, into what Glow's ONNX front end reads correctly.

That front end knows opset 11, lacks some of its operators, and silently ignores some attributes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

from compile_model.errors import CompileError
from compile_model.opset import lower_opset, too_old
from compile_model.source import STANDARD_DOMAINS, opset_of, rename

_OPSET = 11
_FIRST_OPSET_WITH_ONE_SOFTMAX_AXIS = 13


def adapt_for_glow(model: onnx.ModelProto) -> None:
    """Adapt `model` in place. Its outputs are then named output0, output1 and so on."""
    graph = model.graph
    editor = _Editor(model)
    lower_opset(model, _OPSET)
    for node in graph.node:
        rule = _RULES.get(node.op_type) if node.domain in STANDARD_DOMAINS else None
        result = rule(editor, node) if rule else None
        if result is None:
            editor.nodes.append(node)
        else:
            editor.nodes.append(helper.make_node("Identity", [result], node.output))
    # An output may be an input too, or be listed twice.
    for value in graph.output:
        value.name = editor.node("Identity", value.name)
    del graph.node[:]
    graph.node.extend(editor.nodes)
    del graph.value_info[:]
    rename(graph, {value.name: f"output{index}" for index, value in enumerate(graph.output)})


class _Editor:
    """The facts of the original graph, and the nodes of the adapted one."""

    def __init__(self, model: onnx.ModelProto) -> None:
        self.source_opset = opset_of(model)
        self.nodes: list[onnx.NodeProto] = []
        self._graph = model.graph
        inferred = onnx.shape_inference.infer_shapes(model, data_prop=True).graph
        self._shapes = {
            value.name: [dim.dim_value for dim in value.type.tensor_type.shape.dim]
            for value in (*inferred.input, *inferred.value_info, *inferred.output)
        } | {tensor.name: list(tensor.dims) for tensor in inferred.initializer}
        self._constants = {tensor.name: tensor for tensor in model.graph.initializer} | {
            node.output[0]: node.attribute[0].t
            for node in model.graph.node
            if node.op_type == "Constant" and node.attribute[0].HasField("t")
        }
        self._names = {*self._shapes, *(name for node in model.graph.node for name in node.output)}

    def shape(self, tensor: str) -> list[int]:
        shape = self._shapes.get(tensor)
        if not shape or not all(shape[1:]):
            raise CompileError(f"Glow needs the shape of '{tensor}', which is unknown")
        return shape

    def values(self, tensor: str) -> list[Any] | None:
        """The elements of a constant, or None for any other tensor."""
        if tensor not in self._constants:
            return None
        return list(numpy_helper.to_array(self._constants[tensor]).flat)

    def constant(self, value: ArrayLike, dtype: type = np.float32) -> str:
        name = self._fresh_name()
        self._graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def node(self, op_type: str, *inputs: str, **attributes: Any) -> str:
        name = self._fresh_name()
        self.nodes.append(helper.make_node(op_type, inputs, [name], **attributes))
        return name

    def _fresh_name(self) -> str:
        name = f"adapted{len(self._names)}"
        while name in self._names:
            name += "_"
        self._names.add(name)
        return name


def _get(node: onnx.NodeProto, name: str, default: Any = None) -> Any:
    found = (helper.get_attribute_value(item) for item in node.attribute if item.name == name)
    return next(found, default)


def _set(node: onnx.NodeProto, **attributes: Any) -> None:
    """Set attributes, and remove those given as None."""
    kept = [item for item in node.attribute if item.name not in attributes]
    del node.attribute[:]
    node.attribute.extend(kept)
    node.attribute.extend(
        helper.make_attribute(name, value)
        for name, value in attributes.items()
        if value is not None
    )


def _drop_unused_auto_pad(_editor: _Editor, node: onnx.NodeProto) -> None:
    if _get(node, "auto_pad") == b"NOTSET":
        _set(node, auto_pad=None)


def _conv_transpose(editor: _Editor, node: onnx.NodeProto) -> None:
    """Glow ignores output_padding or aborts on it. It is the same as cropping less at the end."""
    _drop_unused_auto_pad(editor, node)
    extra = _get(node, "output_padding", [])
    if any(extra) and _get(node, "output_shape") is None:
        rank = len(extra)
        pads = _get(node, "pads", [0] * 2 * rank)
        pads[rank:] = [pad - more for pad, more in zip(pads[rank:], extra, strict=True)]
        if min(pads) < 0:
            raise too_old(node, "output_padding beyond its pads")
        _set(node, pads=pads, output_padding=None)


def _pool(editor: _Editor, node: onnx.NodeProto) -> None:
    """Glow ignores ceil_mode, which is the same as padding at the end that is not counted."""
    _drop_unused_auto_pad(editor, node)
    if any(dilation != 1 for dilation in _get(node, "dilations", [])):
        raise too_old(node, "attribute 'dilations'")
    if not _get(node, "ceil_mode") or _get(node, "auto_pad"):
        return
    kernel = _get(node, "kernel_shape")
    rank = len(kernel)
    pads, strides = _get(node, "pads", [0] * 2 * rank), _get(node, "strides", [1] * rank)
    sizes = editor.shape(node.input[0])[2:]
    extra = [
        _overhang(*axis)
        for axis in zip(sizes, kernel, strides, pads[:rank], pads[rank:], strict=True)
    ]
    if any(extra) and _get(node, "count_include_pad"):
        if any(pads):
            counted = editor.constant([0, 0, *pads[:rank], 0, 0, *pads[rank:]], np.int64)
            node.input[0] = editor.node("Pad", node.input[0], counted)
        pads = [0] * 2 * rank
        _set(node, count_include_pad=0)
    pads[rank:] = [pad + more for pad, more in zip(pads[rank:], extra, strict=True)]
    _set(node, pads=pads, ceil_mode=None)


def _overhang(size: int, kernel: int, stride: int, before: int, after: int) -> int:
    """How far ceil_mode's last window reaches past the padding. None may start in the padding."""
    padded = before + size + after
    overhang = (kernel - padded) % stride
    return overhang if padded + overhang - kernel < before + size else 0


def _global_max_pool(editor: _Editor, node: onnx.NodeProto) -> str:
    return editor.node("MaxPool", node.input[0], kernel_shape=editor.shape(node.input[0])[2:])


def _softmax_axes(editor: _Editor, node: onnx.NodeProto) -> Sequence[int]:
    rank = len(editor.shape(node.input[0]))
    if editor.source_opset >= _FIRST_OPSET_WITH_ONE_SOFTMAX_AXIS:
        return [_get(node, "axis", -1) % rank]
    return range(_get(node, "axis", 1) % rank, rank)


def _softmax(editor: _Editor, node: onnx.NodeProto) -> str | None:
    """Glow's Softmax spans every axis from the given one to the last."""
    axis, last = _softmax_axes(editor, node)[-1], len(editor.shape(node.input[0])) - 1
    if axis == last:
        return None
    swap = list(range(last + 1))
    swap[axis], swap[last] = last, axis
    x = editor.node("Softmax", editor.node("Transpose", node.input[0], perm=swap), axis=last)
    return editor.node("Transpose", x, perm=swap)


def _log_softmax(editor: _Editor, node: onnx.NodeProto) -> str:
    x, axes = node.input[0], list(_softmax_axes(editor, node))
    x = editor.node("Sub", x, editor.node("ReduceMax", x, axes=axes))
    total = editor.node("ReduceSum", editor.node("Exp", x), axes=axes)
    return editor.node("Sub", x, editor.node("Log", total))


def _clip(editor: _Editor, node: onnx.NodeProto) -> None:
    """Glow cannot skip an optional input."""
    limits = np.finfo(np.float32)
    for index, default in zip(range(1, len(node.input)), (limits.min, limits.max), strict=False):
        node.input[index] = node.input[index] or editor.constant(default)


def _ramp(editor: _Editor, x: str, slope: float, offset: float) -> str:
    x = editor.node(
        "Add", editor.node("Mul", x, editor.constant([slope])), editor.constant([offset])
    )
    return editor.node("Clip", x, editor.constant(0), editor.constant(1))


def _hard_sigmoid(editor: _Editor, node: onnx.NodeProto) -> str:
    return _ramp(editor, node.input[0], _get(node, "alpha", 0.2), _get(node, "beta", 0.5))


def _hard_swish(editor: _Editor, node: onnx.NodeProto) -> str:
    return editor.node("Mul", node.input[0], _ramp(editor, node.input[0], 1 / 6, 0.5))


def _softplus(editor: _Editor, node: onnx.NodeProto) -> str:
    power = editor.node("Exp", node.input[0])
    return editor.node("Log", editor.node("Add", power, editor.constant([1])))


def _mish(editor: _Editor, node: onnx.NodeProto) -> str:
    return editor.node("Mul", node.input[0], editor.node("Tanh", _softplus(editor, node)))


def _lrn(_editor: _Editor, node: onnx.NodeProto) -> None:
    """Glow knows no defaults, and rounds an even size up."""
    if _get(node, "size") % 2 == 0:
        raise too_old(node, "even size")
    defaults = {"alpha": 1e-4, "beta": 0.75, "bias": 1.0}
    _set(node, **{name: _get(node, name, default) for name, default in defaults.items()})


def _slice(editor: _Editor, node: onnx.NodeProto) -> None:
    """Glow refuses negative axes, and steps even where they are all 1."""
    if len(node.input) > 4 and (
        not node.input[4] or set(editor.values(node.input[4]) or []) == {1}
    ):
        del node.input[4:]
    if len(node.input) > 3 and (axes := editor.values(node.input[3])) and min(axes) < 0:
        node.input[3] = editor.constant(np.mod(axes, len(editor.shape(node.input[0]))), np.int64)


_RULES: dict[str, Callable[[_Editor, onnx.NodeProto], str | None]] = {
    "AveragePool": _pool,
    "Clip": _clip,
    "Conv": _drop_unused_auto_pad,
    "ConvTranspose": _conv_transpose,
    "GlobalMaxPool": _global_max_pool,
    "HardSigmoid": _hard_sigmoid,
    "HardSwish": _hard_swish,
    "LogSoftmax": _log_softmax,
    "LRN": _lrn,
    "MaxPool": _pool,
    "Mish": _mish,
    "Slice": _slice,
    "Softmax": _softmax,
    "Softplus": _softplus,
}
"""A rule edits its node and returns None, or adds other nodes and returns their result."""
