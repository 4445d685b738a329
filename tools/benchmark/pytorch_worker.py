"""Runs under tools/torch-python. Each argument is a folder that `--torch` has written.

It evaluates the model on the folder's inputs.npz, and writes outputs.npz. That also has the
gradient of the outputs' squares for each input of floats.
"""

import runpy
import sys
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
    loss = torch.stack([output.square().sum() for output in outputs]).sum()
    arrays = {f"output{at}": output.detach().numpy() for at, output in enumerate(outputs)}
    if floats and loss.requires_grad:
        loss.backward()
        grads = (tensor.grad for tensor in floats if tensor.grad is not None)
        arrays |= {f"gradient{at}": grad.numpy() for at, grad in enumerate(grads)}
    np.savez(folder / "outputs.npz", **arrays)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for argument in sys.argv[1:]:
        evaluate(Path(argument))
