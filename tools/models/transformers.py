"""Transformers, spelled as PyTorch exports them."""

import math

import numpy as np
import onnx

from models.builder import GraphBuilder

MINILM_REPOSITORY = "Xenova/all-MiniLM-L6-v2"
"""sentence-transformers/all-MiniLM-L6-v2, exported to ONNX."""
_MASKED = float(np.finfo(np.float32).min)


def linear(g: GraphBuilder, x: str, features: int, *, bias: bool = True) -> str:
    weights = g.random_weights((features, g.shape(x)[-1])).T
    x = g.node("MatMul", x, g.constant(weights, "weights"))
    return g.add(x, g.constant(g.rng.normal(0, 0.1, features), "bias")) if bias else x


def layer_norm(g: GraphBuilder, x: str, epsilon: float = 1e-5) -> str:
    width = g.shape(x)[-1]
    scale = g.constant(g.rng.uniform(0.7, 1.4, width), "scale")
    shift = g.constant(g.rng.normal(0, 0.1, width), "shift")
    return g.node("LayerNormalization", x, scale, shift, epsilon=epsilon)


def rms_norm(g: GraphBuilder, x: str) -> str:
    squares = g.node("ReduceMean", g.node("Pow", x, g.constant(2.0)), axes=[-1])
    root = g.node("Sqrt", g.add(squares, g.constant(1e-6)))
    scale = g.constant(g.rng.uniform(0.7, 1.4, g.shape(x)[-1]), "scale")
    return g.mul(scale, g.mul(x, g.node("Div", g.constant(1.0), root)))


def gelu(g: GraphBuilder, x: str, *, by_tanh: bool = False) -> str:
    if by_tanh:
        cube = g.mul(g.node("Pow", x, g.constant(3.0)), g.constant(0.044715))
        step = g.node("Tanh", g.mul(g.add(x, cube), g.constant(math.sqrt(2 / math.pi))))
        return g.mul(g.mul(x, g.constant(0.5)), g.add(step, g.constant(1.0)))
    step = g.node("Erf", g.node("Div", x, g.constant(math.sqrt(2))))
    return g.mul(g.mul(x, g.add(step, g.constant(1.0))), g.constant(0.5))


def attention(
    g: GraphBuilder, x: str, heads: int, *, is_causal: bool = False, is_joint: bool = False
) -> str:
    """With `is_joint`, one product gives the queries, the keys and the values."""
    batch, tokens, width = g.shape(x)
    if is_joint:
        parts = g.split(linear(g, x, 3 * width), 3, axis=2)
    else:
        parts = [linear(g, x, width) for _ in range(3)]
    orders = ([0, 2, 1, 3], [0, 2, 3, 1], [0, 2, 1, 3])
    query, key, value = (
        g.node("Transpose", g.reshape(part, (batch, tokens, heads, width // heads)), perm=order)
        for part, order in zip(parts, orders, strict=True)
    )
    scores = g.node("Div", g.node("MatMul", query, key), g.constant(math.sqrt(width // heads)))
    if is_causal:
        is_visible = g.constant(np.tril(np.ones((1, 1, tokens, tokens), bool)))
        scores = g.node("Where", is_visible, scores, g.constant(_MASKED))
    mixed = g.node("Transpose", g.node("MatMul", g.softmax(scores), value), perm=[0, 2, 1, 3])
    return linear(g, g.reshape(mixed, (batch, tokens, width)), width)


def vit(seed: int = 0) -> onnx.ModelProto:
    """A 32x32 image in 16 patches and a class token, through 2 blocks of width 48, to 10 logits."""
    width, patches = 48, 16
    g = GraphBuilder("vit", seed=seed)
    x = g.conv(g.input((1, 3, 32, 32), "image"), width, 8, stride=8, pad=0)
    x = g.node("Transpose", g.reshape(x, (1, width, patches)), perm=[0, 2, 1])
    x = g.concat(g.constant(g.rng.normal(0, 1, (1, 1, width)), "token"), x)
    x = g.add(x, g.constant(g.rng.normal(0, 0.3, (1, patches + 1, width)), "positions"))
    for _ in range(2):
        x = g.add(x, attention(g, layer_norm(g, x, 1e-6), 3))
        x = g.add(x, linear(g, gelu(g, linear(g, layer_norm(g, x, 1e-6), 4 * width)), width))
    return g.model(g.gemm(g.node("Gather", layer_norm(g, x, 1e-6), g.constant(0), axis=1), 10))


def _decoder(name: str, seed: int, *, is_gated: bool) -> onnx.ModelProto:
    tokens, vocabulary, width = 12, 100, 32
    norm = rms_norm if is_gated else layer_norm
    g = GraphBuilder(name, seed=seed)
    table = g.constant(g.rng.normal(0, 1, (vocabulary, width)), "table")
    x = g.node("Gather", table, g.input((1, tokens), "tokens", dtype=np.int64))
    x = g.add(x, g.constant(g.rng.normal(0, 0.3, (tokens, width)), "positions"))
    for _ in range(2):
        x = g.add(x, attention(g, norm(g, x), 4, is_causal=True, is_joint=not is_gated))
        y = norm(g, x)
        hidden = linear(g, y, 4 * width, bias=not is_gated)
        if is_gated:
            hidden = g.mul(g.mul(hidden, g.sigmoid(hidden)), linear(g, y, 4 * width, bias=False))
        x = g.add(x, linear(g, hidden if is_gated else gelu(g, hidden, by_tanh=True), width))
    return g.model(linear(g, norm(g, x), vocabulary, bias=False))


def gpt(seed: int = 0) -> onnx.ModelProto:
    """12 token ids, through 2 blocks of width 32 with a causal mask, to 100 logits for each."""
    return _decoder("gpt", seed, is_gated=False)


def gated_decoder(seed: int = 0) -> onnx.ModelProto:
    """The same with RMS norm and a gated SiLU."""
    return _decoder("gated-decoder", seed, is_gated=True)


def minilm(tokens: int = 32) -> onnx.ModelProto:
    """Ids, mask and segment ids to 384 numbers for each token. Downloads 90 MB on first use."""
    # Imported here because the hub's client is slow to load.
    from huggingface_hub import hf_hub_download

    try:
        model = onnx.load(hf_hub_download(MINILM_REPOSITORY, "onnx/model.onnx"))
    except Exception as error:  # The client's errors have no common base.
        reason = str(error).partition("\n")[0]
        raise OSError(f"cannot get {MINILM_REPOSITORY}: {reason}") from error
    for port in (*model.graph.input, *model.graph.output):
        for dim, size in zip(port.type.tensor_type.shape.dim, (1, tokens), strict=False):
            dim.dim_value = size
    return model
