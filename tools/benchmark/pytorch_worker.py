"""Runs under tools/torch-python. Each line of its input is a JSON string: a folder of `--torch`.

It evaluates the model on the folder's inputs.npz, and writes outputs.npz. That also has the
gradient of the outputs' squares for each input of floats. Then it prints one line of JSON: null,
or why it failed.
"""

import json
import runpy
import sys
import traceback
from pathlib import Path

import numpy as np
import torch


def evaluate(folder: Path) -> None:
    model = runpy.run_path(str(folder / "model.py"))["load"]()
    model.requires_grad_(False)
    inputs = [torch.from_numpy(array) for array in np.load(folder / "inputs.npz").values()]
    floats = [tensor.requires_grad_() for tensor in inputs if tensor.is_floating_point()]
    result = model(*inputs)
    outputs = result if isinstance(result, tuple) else (result,)
    loss = torch.stack([output.float().square().sum() for output in outputs]).sum()
    arrays = {f"output{at}": output.detach().numpy() for at, output in enumerate(outputs)}
    if floats and loss.requires_grad:
        loss.backward()
        grads = (tensor.grad for tensor in floats if tensor.grad is not None)
        arrays |= {f"gradient{at}": grad.numpy() for at, grad in enumerate(grads)}
    np.savez(folder / "outputs.npz", **arrays)


def serve() -> None:
    torch.set_num_threads(1)
    for line in sys.stdin:
        failure = None
        try:
            evaluate(Path(json.loads(line)))
        except Exception:  # The model is code, and may raise anything.
            failure = traceback.format_exc()
        print(json.dumps(failure), flush=True)


if __name__ == "__main__":
    serve()
