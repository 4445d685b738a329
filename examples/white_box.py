"""A white-box study of a program, through the PyTorch model that bin2onnx recovers from it.

    tools/torch-python examples/white_box.py

It trains a small classifier of stripes, compiles it and decompiles it. Then it runs three studies
on the recovered model, and again on the original to show that they agree.
"""

import argparse
import math
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

TOOLS = Path(__file__).resolve().parents[1] / "tools"
CLASSES, SIDE = 4, 16


def run(*command: str | Path) -> None:
    subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, check=True)


def stripes(count: int) -> tuple[Tensor, Tensor]:
    """Noisy waves. The class is their direction."""
    labels = torch.arange(count) % CLASSES
    angles = (labels * math.pi / CLASSES).view(-1, 1, 1, 1)
    across = torch.arange(SIDE) * angles.cos() + torch.arange(SIDE)[:, None] * angles.sin()
    waves = (across + 2 * math.pi * torch.rand(count, 1, 1, 1)).sin()
    return waves + torch.randn_like(waves), labels


def train() -> nn.Module:
    model = nn.Sequential(
        *(nn.Conv2d(1, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8), nn.ReLU()),
        *(nn.Conv2d(8, 16, 3, stride=2, padding=1, bias=False), nn.BatchNorm2d(16), nn.ReLU()),
        *(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(16, CLASSES)),
    )
    optimiser = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(100):
        images, labels = stripes(32)
        optimiser.zero_grad()
        cross_entropy(model(images), labels).backward()
        optimiser.step()
    return model.eval()


def compile_and_recover(model: nn.Module, program: Path, bin2onnx: str) -> nn.Module:
    work, sample = program.parent, stripes(1)[0]
    sample.numpy().tofile(work / "in")
    # Both steps must leave batch norm unfolded, or its statistics would be gone.
    unfolded = {"training": torch.onnx.TrainingMode.PRESERVE, "do_constant_folding": False}
    torch.onnx.export(model, sample, str(work / "source.onnx"), **unfolded)
    run(TOOLS / "compile-model", work / "source.onnx", "--with", "tvm-relax-default", "-o", program)
    outputs = ("-o", work / "model.onnx", "--torch", work / "recovered")
    run(bin2onnx, "decompile", "-q", *outputs, "--", program, work / "in", work / "out")
    return runpy.run_path(str(work / "recovered/model.py"))["load"]()


def labels_by_program(program: Path, images: Tensor) -> Tensor:
    labels = []
    for image in images:
        image.numpy().tofile(program.with_name("in"))
        run(program, program.with_name("in"), program.with_name("out"))
        labels.append(np.fromfile(program.with_name("out"), np.float32).argmax())
    return torch.tensor(labels)


def input_gradients(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    images = images.clone().requires_grad_()
    return torch.autograd.grad(cross_entropy(model(images), labels), images)[0]


def adversarial_examples(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    """By projected gradient descent, with no pixel moved by more than 0.4."""
    change = torch.zeros_like(images)
    for _ in range(10):
        step = 0.08 * input_gradients(model, images + change, labels).sign()
        change = (change + step).clamp(-0.4, 0.4)
    return images + change


def inverted_inputs(model: nn.Module, noise: Tensor, labels: Tensor) -> Tensor:
    """As DeepInversion: inputs of these classes that give each batch norm its own statistics."""
    losses = []

    def compare_statistics(norm: nn.Module, operands: tuple[Tensor]) -> None:
        variance, mean = torch.var_mean(operands[0], (0, 2, 3))
        losses.append((mean - norm.running_mean).norm() + (variance - norm.running_var).norm())

    norms = (module for module in model.modules() if isinstance(module, nn.BatchNorm2d))
    hooks = [norm.register_forward_pre_hook(compare_statistics) for norm in norms]
    assert hooks, "the model has no batch norm"
    images = noise.clone().requires_grad_()
    optimiser = torch.optim.Adam([images], 0.05)
    for _ in range(100):
        losses.clear()
        optimiser.zero_grad()
        (cross_entropy(model(images), labels) + sum(losses)).backward()
        optimiser.step()
    for hook in hooks:
        hook.remove()
    return images.detach()


def study(program: Path, bin2onnx: str, count: int) -> bool:
    original = train()
    recovered = compile_and_recover(original, program, bin2onnx)
    models = (recovered, original)
    images, labels = stripes(count)

    def share_right(inputs: Tensor) -> float:
        return float((labels_by_program(program, inputs) == labels).float().mean())

    print(f"The program labels {share_right(images):.0%} of {count} images rightly.")
    ours, theirs = (input_gradients(model, images, labels) for model in models)
    error = float((ours - theirs).abs().max() / theirs.abs().max())
    print(f"Input gradients differ from the original's by {error:.1e} of the largest.")

    fooled = [1 - share_right(adversarial_examples(model, images, labels)) for model in models]
    print(f"Adversarial examples fool it in {fooled[0]:.0%}; the original's in {fooled[1]:.0%}.")

    noise = torch.randn_like(images)
    ours, theirs = (inverted_inputs(model, noise, labels) for model in models)
    likeness = float(torch.cosine_similarity(ours.flatten(), theirs.flatten(), 0))
    print(f"It gives {share_right(ours):.0%} of the inverted inputs the intended class.")
    print(f"Their cosine with the original's is {likeness:.4f}.")
    return error <= 1e-4 and abs(fooled[0] - fooled[1]) <= 0.02 and likeness >= 0.999


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--images", type=int, default=100)
    parser.add_argument("--bin2onnx", default=TOOLS.parent / "build/bin2onnx")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(0 if study(Path(folder, "program"), options.bin2onnx, options.images) else 1)
