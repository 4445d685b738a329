"""The C recipes: emx-onnx-cgen writes a function for each node, and all are inlined into one."""

from collections.abc import Sequence
from pathlib import Path

import onnx

from compile_model.commands import installed, run_step
from compile_model.link import HOST, Parts, tensor_macros
from compile_model.source import fix_output_shapes, fold_shapes

COMPILERS = {
    "c-gcc": ("gcc", "-O2"),
    "c-clang": ("clang", "-O3", "-mavx2", "-mfma"),
}
_INLINED = "-DEMX_NODE_FN=static inline __attribute__((always_inline))"


def _drop_empty_regions(model: onnx.ModelProto) -> None:
    """Older opsets need Resize's `roi`, but the generator refuses an empty one."""
    empty = {tensor.name for tensor in model.graph.initializer if 0 in tensor.dims}
    for node in model.graph.node:
        if node.op_type == "Resize" and node.input[1] in empty:
            node.input[1] = ""


def build(model: onnx.ModelProto, work: Path, _scramble: bool, *, compiler: Sequence[str]) -> Parts:
    """No name of an operator survives inlining, so there is nothing to scramble."""
    fold_shapes(model)
    fix_output_shapes(model)
    _drop_empty_regions(model)
    onnx.save(model, work / "network.onnx")
    generate = (installed("emx-onnx-cgen"), "compile", "--model-name", "network", "network.onnx")
    run_step("emx-onnx-cgen cannot translate the model", work, *generate, "network.c")
    # It leaves large weights in a file, which the host has in memory.
    weights = work / "network.bin"
    weights.touch()
    flags = (_INLINED, "-Dfopen=open_weights", "-fPIE", "-w", "-c", "network.c")
    run_step(f"{compiler[0]} cannot compile the generated code", work, *compiler, *flags)
    ports = (*model.graph.input, *model.graph.output)
    return Parts(
        host="generated.c",
        objects=[HOST / "buffers.c", work / "network.o"],
        libraries=[],
        macros={
            **tensor_macros(model),
            "MODEL_PARAMETERS": ",".join(["void*"] * len(ports)),
            "MODEL_ARGUMENTS": ",".join(f"tensors[{at}].data" for at in range(len(ports))),
        },
        embedded={"model_weights": weights},
    )
