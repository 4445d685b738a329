"""The command line of make-model."""

import argparse
import sys
from pathlib import Path

import onnx

from models import IMAGE_MODELS, MODEL_NAMES, named_model, random_inputs, raw_bytes, residual
from models.catalogue import SMALLEST_SIZE


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="make-model", description="Write a test model as ONNX.")
    parser.add_argument("name", choices=MODEL_NAMES)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="MODEL.onnx")
    parser.add_argument("--input", type=Path, metavar="IN.raw", help="also write a random input")
    parser.add_argument(
        "--seed", type=int, default=0, metavar="N", help="for all that is random (default: 0)"
    )
    parser.add_argument(
        "--size", type=int, metavar="N", help="ImageNet models only: the image's side (224)"
    )
    parser.add_argument(
        "--sparsity",
        type=float,
        default=0.0,
        metavar="SHARE",
        help="residual only: the share of weights that are zero, such as 0.9",
    )
    parser.add_argument(
        "--dormant",
        action="store_true",
        help="residual only: add a branch that gives only zeros on ordinary inputs",
    )
    parser.add_argument(
        "--softmax", action="store_true", help="append a Softmax over the first output's last axis"
    )
    arguments = parser.parse_args()
    if arguments.seed < 0:
        parser.error("--seed must not be negative")
    if not 0 <= arguments.sparsity < 1:
        parser.error("--sparsity must be at least 0 and less than 1")
    if arguments.name != "residual" and (arguments.sparsity or arguments.dormant):
        parser.error("--sparsity and --dormant apply only to the model 'residual'")
    if arguments.size is not None:
        if arguments.name not in IMAGE_MODELS:
            parser.error(f"--size applies only to {', '.join(IMAGE_MODELS)}")
        if arguments.size < SMALLEST_SIZE:
            parser.error(f"--size must be at least {SMALLEST_SIZE}")
    return arguments


def _append_softmax(model: onnx.ModelProto) -> None:
    output = model.graph.output[0]
    name = f"{output.name}_softmax"
    model.graph.node.append(onnx.helper.make_node("Softmax", [output.name], [name], axis=-1))
    output.name = name


def main() -> int:
    arguments = _parse_arguments()
    try:
        if arguments.name == "residual":
            model = residual(arguments.seed, sparsity=arguments.sparsity, dormant=arguments.dormant)
        else:
            model = named_model(arguments.name, arguments.seed, arguments.size)
        if arguments.softmax:
            _append_softmax(model)
        arguments.output.write_bytes(model.SerializeToString())
        if arguments.input:
            arguments.input.write_bytes(raw_bytes(random_inputs(model, arguments.seed).values()))
    except OSError as error:
        print(f"make-model: {error}", file=sys.stderr)
        return 1
    return 0
