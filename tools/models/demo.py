"""The demonstration model."""

import onnx

from models.builder import GraphBuilder


def demo(seed: int = 0) -> onnx.ModelProto:
    """A two-block residual classifier from 1x3x32x32 to 10 probabilities: 6 Conv and 1 Gemm."""
    g = GraphBuilder("demo", seed=seed)

    def conv_norm(x: str, channels: int, kernel: int, stride: int = 1) -> str:
        return g.batch_norm(g.conv(x, channels, kernel, stride=stride, bias=False))

    x = g.relu(conv_norm(g.input((1, 3, 32, 32), "input"), 16, 3))
    x = g.max_pool(x, 3, stride=2, pad=1)

    branch = conv_norm(g.relu(conv_norm(x, 16, 3)), 16, 3)
    x = g.relu(g.add(branch, x))

    branch = conv_norm(g.relu(conv_norm(x, 32, 3, stride=2)), 32, 3)
    x = g.relu(g.add(branch, conv_norm(x, 32, 1, stride=2)))

    return g.model(g.softmax(g.gemm(g.flatten(g.global_average_pool(x)), 10)))
