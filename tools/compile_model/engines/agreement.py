"""Compare a program with its source, since converters can change a model without a word."""

from pathlib import Path

import numpy as np
import onnx

from compile_model.commands import run_step
from compile_model.errors import CompileError
from models import random_inputs, raw_bytes

_TOLERANCE = 1e-3
"""As a share of an output's largest value. It leaves room for Winograd's rounding errors."""


def check_agreement(program: Path, model: onnx.ModelProto, work: Path) -> None:
    """Raise CompileError unless `program` gives what onnxruntime does, on one random input."""
    import onnxruntime

    inputs = random_inputs(model)
    try:
        expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, inputs)
    except Exception as error:  # onnxruntime's errors have no base class of their own.
        reason = str(error).partition("\n")[0]
        raise CompileError(f"onnxruntime cannot run the model, to compare: {reason}") from error
    (work / "check.in").write_bytes(raw_bytes(inputs.values()))
    run_step("the converted model does not run", work, program, "check.in", "check.out")
    with open(work / "check.out", "rb") as file:
        for index, tensor in enumerate(expected):
            actual = np.frombuffer(file.read(tensor.nbytes), tensor.dtype).reshape(tensor.shape)
            largest = np.abs(tensor[np.isfinite(tensor)]).max(initial=0)
            limit = _TOLERANCE * largest if tensor.dtype.kind == "f" else 0
            if not np.allclose(actual, tensor, rtol=0, atol=limit, equal_nan=True):
                raise CompileError(f"the converted model differs from its source in output {index}")
