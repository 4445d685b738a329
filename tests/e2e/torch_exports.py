"""Runs under tools/torch-python: writes small networks into a folder, as PyTorch exports them."""

import sys
import warnings
from pathlib import Path

import torch
import torch.nn.functional as F
from torch import nn
from torchvision import models

# The second leaves the most for the importer to do.
WAYS = [
    {"opset_version": 14},
    {"opset_version": 17, "do_constant_folding": False, "dynamic_axes": {"x": {0: "batch"}}},
]


class Decoder(nn.Module):
    """Written as language models usually are: RMS norm, rotations, a causal mask and SwiGLU."""

    def __init__(self):
        super().__init__()
        self.table, self.places = nn.Embedding(50, 16), nn.Embedding(12, 16)
        self.qkv, self.up, self.down = nn.Linear(16, 48), nn.Linear(16, 64), nn.Linear(32, 16)

    def forward(self, ids):
        batch, length = ids.shape
        is_word = ids.ne(1).int()
        x = self.table(ids) + self.places(torch.cumsum(is_word, 1).long() * is_word)
        wide = x.double()
        normed = (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).float()
        q, k, v = self.qkv(normed).view(batch, length, 3, 2, 8).permute(2, 0, 3, 1, 4).unbind(0)
        angles = torch.outer(torch.arange(length).float(), 0.5 ** torch.arange(4).float())
        angles = angles.repeat_interleave(2, 1)
        turned = torch.stack((-q[..., 1::2], q[..., ::2]), -1).flatten(3)
        scores = torch.einsum("bhid,bhjd->bhij", q * angles.cos() + turned * angles.sin(), k)
        mask = torch.ones(length, length).tril().to(torch.uint8)
        scores = scores.masked_fill(mask == 0, -torch.inf)
        scores = scores.masked_fill((ids == 1).to(torch.uint8)[:, None, None].bool(), -1e9)
        x = x + (scores.softmax(-1).nan_to_num() @ v).transpose(1, 2).reshape(batch, length, 16)
        gate, value = self.up(x).chunk(2, -1)
        x = self.down(F.silu(gate) * value)
        return x[torch.arange(batch), ids.argmax(-1)], x.gather(2, ids[..., None] % 16)


class Detector(nn.Module):
    """The less usual layers of image models, and a head that writes into slices."""

    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(
            *(nn.ReflectionPad2d(1), nn.Conv2d(3, 8, 3), nn.InstanceNorm2d(8), nn.Mish()),
            *(nn.GroupNorm(2, 8), nn.LPPool2d(2, 2), nn.PixelShuffle(2)),
            *(
                nn.ConvTranspose2d(2, 6, 2, 2),
                nn.Hardswish(),
                nn.AvgPool2d(2),
                nn.LocalResponseNorm(3),
            ),
            nn.Upsample(scale_factor=1.5, mode="bilinear"),
        )

    def forward(self, x):
        y = self.layers(x).permute(0, 2, 3, 1).sigmoid()
        y[..., :2] = y[..., :2] * 2 - 0.5
        y[..., 2:4] = (y[..., 2:4] * 2) ** 2
        patches = F.unfold(x, 2, stride=2).roll(1, 2).flip(1)
        return y, F.normalize(patches).var(1), F.one_hot(y.argmax(-1), 6), y.max(-1).values


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.gru = nn.LSTM(16, 8, 2, bidirectional=True), nn.GRU(16, 4)

    def forward(self, x):
        return self.gru(self.lstm(x)[0])[1]


def networks():
    image, tokens = torch.randn(1, 3, 32, 32), torch.randn(2, 5, 16)
    layer = nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True)
    blocks = [models.convnext.CNBlockConfig(8, 16, 1), models.convnext.CNBlockConfig(16, None, 1)]
    yield "decoder", Decoder(), torch.tensor([[3, 49, 7, 1, 1], [5, 6, 2, 30, 9]])
    yield "detector", Detector(), torch.randn(1, 3, 8, 8)
    yield "recurrent", Recurrent(), tokens
    yield "encoder", nn.TransformerEncoder(layer, 1), tokens
    yield "convnext", models.ConvNeXt(blocks, num_classes=5), image
    yield "swin", models.SwinTransformer([2, 2], 8, [2, 1], [2, 2], [4, 4], num_classes=5), image
    yield "vit", models.VisionTransformer(32, 8, 1, 2, 16, 32, num_classes=5), image


def main(folder: Path) -> None:
    torch.manual_seed(0)
    torch.set_num_threads(1)
    warnings.simplefilter("ignore")
    for name, network, x in networks():
        for parameter in network.parameters():
            nn.init.normal_(parameter, std=0.3)
        x.numpy().tofile(folder / f"{name}.raw")
        for way, options in enumerate(WAYS):
            path = folder / f"{name}.{way}.{'x'.join(map(str, x.shape))}.onnx"
            torch.onnx.export(network.eval(), x, path, input_names=["x"], **options)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
