"""Test models, and the builder for writing more."""

from models.builder import GraphBuilder
from models.catalogue import IMAGE_MODELS, MODEL_NAMES, named_model
from models.demo import demo
from models.inputs import random_inputs, raw_bytes
from models.residual import residual
from models.resnet18 import resnet18

__all__ = [
    "IMAGE_MODELS",
    "MODEL_NAMES",
    "GraphBuilder",
    "demo",
    "named_model",
    "random_inputs",
    "raw_bytes",
    "residual",
    "resnet18",
]
