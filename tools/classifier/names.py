"""Read the operators of each kernel from the names that its compiler gave it."""

import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

Labels = frozenset[str] | None
"""None for a kernel whose name does not tell."""


def _by_name(**names_of_label: str) -> dict[str, str]:
    return {name: label for label, names in names_of_label.items() for name in names.split()}


_TVM = _by_name(
    conv="conv2d conv1d conv2d_NCHWc depthwise_conv2d_NCHWc",
    conv_transpose="conv2d_transpose",
    dense="dense dense_pack matmul batch_matmul",
    embedding="take",
    max_pool="max_pool2d global_max_pool2d",
    avg_pool="avg_pool2d global_avg_pool2d adaptive_avg_pool2d mean",
    reduce="sum max",
    lrn="lrn",
    layer_norm="layer_norm",
    softmax="softmax log_softmax",
    resize="image_resize image_resize2d resize2d upsampling",
    mul="multiply",
    add="add bias_add",
    sub="subtract",
    div="divide",
    neg="negative",
    sqrt="sqrt rsqrt",
    pow="power",
    exp="exp",
    erf="erf",
    select="less where",
    relu="relu",
    leaky_relu="leaky_relu leakyrelu prelu",
    clip="clip maximum minimum",
    sigmoid="sigmoid",
    tanh="tanh",
    concat="concatenate",
    slice="split strided_slice",
    pad="pad",
    transpose="transpose layout_transform",
    reshape="reshape batch_flatten expand_dims squeeze copy broadcast_to",
)
_TVM_OPERATOR = re.compile(
    rf"(?:nn_|contrib_|tir_)*({'|'.join(sorted(_TVM, key=len, reverse=True))})\d*(?:_|$)"
)
_TVM_KERNEL = re.compile(r"(?:tvmgen_default_)?fused_(\w+)|__tvm_ffi_(?:fused_)?([a-z]\w*)")

_GLOW = _by_name(
    conv="conv2d convDKKC8",
    conv_transpose="conv_transpose",
    dense="matmul fc",
    embedding="gather64 gather32 gather",
    max_pool="max_pool",
    avg_pool="avg_pool adaptive_avg_pool",
    reduce="batchedreduceadd",
    lrn="local_response_normalization",
    softmax="softmax",
    resize="resizenearest resizebilinear",
    mul="element_mul",
    add="element_add batchedadd",
    sub="element_sub",
    div="element_div",
    neg="element_neg",
    sqrt="element_sqrt",
    pow="element_pow",
    exp="element_exp",
    erf="element_erf",
    select="elementselect element_cmp_lte element_cmp_lt",
    relu="element_relu element_maxsplat",
    leaky_relu="element_leaky_relu",
    clip="element_clip elementmin elementmax element_min element_max",
    sigmoid="sigmoid",
    tanh="tanh",
    concat="insert_tensor",
    slice="extract_tensor",
    transpose="transpose",
    reshape="copy",
    fill="splat",
)
_GLOW_ACTIVATIONS = ("", "relu", "clip", "tanh", "sigmoid", "leaky_relu")
_GLOW_KERNEL = re.compile(r"(libjit_.+)_\d+_specialized")
_GLOW_CALL = re.compile(r"call [^@\n]*@(libjit_[\w.]+)\((.*)\)")

_NNFUSION = _by_name(
    conv="Convolution DepthwiseConv2dNative",
    dense="Dot BatchMatMul",
    embedding="GatherV2",
    max_pool="MaxPool",
    avg_pool="AvgPool",
    reduce="Sum",
    softmax="Softmax",
    mul="Multiply",
    add="Add",
    sub="Subtract",
    div="Divide",
    relu="Relu",
    sigmoid="Sigmoid",
    tanh="Tanh",
    concat="Concat",
    slice="Slice",
    pad="Pad",
    reshape="Reshape Broadcast Result",
)
_NNFUSION_KERNEL = re.compile(r"(?!Constant_)[A-Z]\w*?_(?:cpu|reference)_(\w+)_\d+\(")
"""Those named Constant read weights from files."""


def _tidy(labels: Iterable[str | None]) -> Labels:
    """Leave out what is only a step of another operator."""
    found = set(labels)
    if "embedding" in found and "select" in found:
        # They wrap a negative id around.
        found -= {"select", "add"}
    if "clip" in found:
        found.discard("relu")
    for filler in ("reshape", "fill"):
        if len(found) > 1:
            found.discard(filler)
    return None if None in found or not found else frozenset(filter(None, found))


def tvm_labels(operators: str) -> Labels:
    """TVM cuts a long name short and ends it with a hash, so such a kernel has no labels."""
    rest = re.sub(r"_\d{1,4}$", "", operators)
    labels = []
    while match := _TVM_OPERATOR.match(rest):
        labels.append(_TVM[match[1]])
        rest = rest[match.end() :]
    return None if rest else _tidy(labels)


def _glow_label(function: str) -> str | None:
    return _GLOW.get(re.sub(r"^libjit_|(_kernel)?_(f|u|b|i32|f_u|f_i32)$", "", function))


def _glow_activations(listing: str) -> dict[str, str]:
    """The activation of each copy of the convolution, from the constants in its calls."""
    calls = _GLOW_CALL.findall(listing)
    general = [values for name, values in calls if name == "libjit_conv2d_f"]
    special = [name for name, _ in calls if name.startswith("libjit_conv2d_f_")]
    numbers = (re.search(r"i32 (\d), float\* [^()]*(\([^()]*\))?$", values) for values in general)
    return {
        name: _GLOW_ACTIVATIONS[int(number[1]) if number else 0]
        for name, number in zip(special, numbers, strict=True)
    }


def _glow_labels(function: str, activation: str | None, listing: str) -> Labels:
    if not function.startswith("libjit_stacked_kernel"):
        return _tidy([_glow_label(function), *([activation] if activation else [])])
    body = listing.partition(f"define internal void @{function}(")[2].partition("\n}\n")[0]
    return _tidy(_glow_label(name) for name, _ in _GLOW_CALL.findall(body))


def function_names(program: Path) -> dict[int, str]:
    table = subprocess.run(
        ["nm", "--demangle", "--defined-only", program], capture_output=True, text=True, check=True
    )
    rows = (line.split(maxsplit=2) for line in table.stdout.splitlines())
    return {int(row[0], 16): row[2] for row in rows if len(row) == 3 and row[1] in "tTW"}


def kernels_of(program: Path, glow_listing: str = "") -> dict[int, tuple[str, Labels]]:
    """The name and the labels of each kernel, by its address. `program` has its symbols."""
    kernels: dict[int, tuple[str, Labels]] = {}
    activations = _glow_activations(glow_listing)
    for address, name in function_names(program).items():
        if (match := _TVM_KERNEL.fullmatch(name)) and not name.endswith("_compute_"):
            kernels[address] = name, tvm_labels(match[1] or match[2])
        elif match := _GLOW_KERNEL.fullmatch(name):
            kernels[address] = name, _glow_labels(match[1], activations.get(name), glow_listing)
        elif (match := _NNFUSION_KERNEL.match(name)) and name.endswith(")"):
            kernels[address] = name, _tidy(map(_NNFUSION.get, match[1].split("_")))
    return kernels
