"""Remove operator names from what Relay TVM has built, leaving the machine code as it is."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

# The executor needs no other attribute, and layouts and hashes would identify an operator.
_NEEDED_ATTRIBUTES = ("func_name", "num_inputs", "num_outputs", "flatten_data")
# Assertions quote buffer names such as T_relu, which the graph does not list.
_ASSERTION = re.compile(rb"(?<=Assert fail: )[^\0]+")
# TVM 0.9 still emits the kernel of a reshape that the graph has turned into __nop.
_UNUSED_KERNEL = re.compile(rb"tvmgen_default_fused_\w+")


def scramble_files(graph_file: Path, objects: Sequence[Path]) -> None:
    graph = json.loads(graph_file.read_text())
    names: dict[str, str] = {}

    def new_name(kernel: str) -> str:
        # The same length keeps every offset in the object files valid.
        return names.setdefault(kernel, f"k{len(names):0{len(kernel) - 1}}")

    for index, node in enumerate(graph["nodes"]):
        if node["op"] != "tvm_op":
            continue
        node["name"] = f"n{index}"
        attributes = node["attrs"] = {key: node["attrs"][key] for key in _NEEDED_ATTRIBUTES}
        kernel = attributes["func_name"]
        # The executor itself implements __nop and __copy.
        if not kernel.startswith("__"):
            attributes["func_name"] = new_name(kernel)
    graph_file.write_text(json.dumps(graph))

    for path in objects:
        data = _ASSERTION.sub(lambda match: b"?" * len(match[0]), path.read_bytes())
        # Longest first, as fused_add is a prefix of fused_add_1.
        for kernel in sorted(names, key=len, reverse=True):
            data = data.replace(kernel.encode(), names[kernel].encode())
        data = _UNUSED_KERNEL.sub(lambda match: new_name(match[0].decode()).encode(), data)
        path.write_bytes(data)
