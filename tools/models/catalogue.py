"""Every model, by name."""

from collections.abc import Callable

import onnx

from models import imagenet, text, transformers
from models.demo import demo
from models.residual import residual
from models.resnet18 import resnet18

FULL_SIZE = 224
SMALLEST_SIZE = 32
"""The ImageNet models halve their maps five times."""

_BY_SEED_AND_SIZE: dict[str, Callable[[int, int], onnx.ModelProto]] = {
    "resnet18": lambda _seed, size: resnet18(size),
    "vgg11": imagenet.vgg11,
    "vgg16": imagenet.vgg16,
    "googlenet": imagenet.googlenet,
    "shufflenet-v2": imagenet.shufflenet_v2,
    "mobilenet-v2": imagenet.mobilenet_v2,
    "efficientnet-b0": imagenet.efficientnet_b0,
}
_BY_SEED: dict[str, Callable[[int], onnx.ModelProto]] = {
    "demo": demo,
    "residual": residual,
    "fasttext": text.fasttext,
    "char-rnn": text.char_rnn,
    "lstm": text.lstm,
    "vit": transformers.vit,
    "gpt": transformers.gpt,
    "gated-decoder": transformers.gated_decoder,
    "minilm": lambda _seed: transformers.minilm(),
}
IMAGE_MODELS = tuple(_BY_SEED_AND_SIZE)
TRANSFORMERS = ("vit", "gpt", "gated-decoder", "minilm")
MODEL_NAMES = (*_BY_SEED, *IMAGE_MODELS)


def named_model(name: str, seed: int = 0, size: int | None = None) -> onnx.ModelProto:
    """`size` is the image's side, for one of IMAGE_MODELS."""
    if name in _BY_SEED_AND_SIZE:
        return _BY_SEED_AND_SIZE[name](seed, size or FULL_SIZE)
    if size is not None:
        raise ValueError(f"the model '{name}' has a fixed size")
    return _BY_SEED[name](seed)
