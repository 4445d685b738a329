"""Runs under tools/torch-python: `export DIR` writes torchvision's ResNet18 as DIR/source.onnx,
and `compare DIR` holds DIR/torch against it."""

import json
import runpy
import sys
from pathlib import Path

import torch
import torchvision
from torch.nn.functional import cross_entropy

torch.manual_seed(0)
torch.set_num_threads(1)
action, folder = sys.argv[1], Path(sys.argv[2])
images, labels = torch.randn(4, 3, 64, 64), torch.arange(4)
original = torchvision.models.resnet18(num_classes=10)
with torch.no_grad():
    for module in original.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            module.weight.uniform_(0.5, 1.5)
            module.bias.normal_(0, 0.2)
    original(torch.randn(16, 3, 64, 64))
original.eval()


def gradient(model):
    x = images.clone().requires_grad_()
    return torch.autograd.grad(cross_entropy(model(x), labels), x)[0]


if action == "export":
    unfolded = {"training": torch.onnx.TrainingMode.PRESERVE, "do_constant_folding": False}
    torch.onnx.export(original, images[:1], str(folder / "source.onnx"), **unfolded)
    sys.exit()

recovered = runpy.run_path(str(folder / "torch/model.py"))["load"]()
ours, theirs = gradient(recovered), gradient(original)
facts = {
    "is_training": recovered.training,
    "gradient_error": float((ours - theirs).abs().max() / theirs.abs().max()),
    "parameters": [sum(map(torch.numel, model.parameters())) for model in (recovered, original)],
}
loss = cross_entropy(recovered.train()(images), labels)
loss.backward()
torch.optim.SGD(recovered.parameters(), 1e-4).step()
facts["losses"] = [loss.item(), cross_entropy(recovered(images), labels).item()]
facts["without_gradient"] = [name for name, one in recovered.named_parameters() if one.grad is None]
json.dump(facts, sys.stdout)
