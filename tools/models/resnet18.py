"""ResNet18 with trained ImageNet weights."""

import onnx

from models.builder import GraphBuilder

WEIGHTS_REPOSITORY = "timm/resnet18.a1_in1k"


def resnet18(size: int = 224) -> onnx.ModelProto:
    """An image to 1000 logits, with batch norm not folded. Downloads 47 MB on first use."""
    # Imported here because the hub's client is slow to load and no other model needs it.
    from huggingface_hub import hf_hub_download
    from safetensors.numpy import load_file

    try:
        state = load_file(hf_hub_download(WEIGHTS_REPOSITORY, "model.safetensors"))
    except Exception as error:  # The client's errors have no common base.
        reason = str(error).partition("\n")[0]
        raise OSError(f"cannot get the weights of {WEIGHTS_REPOSITORY}: {reason}") from error
    g = GraphBuilder("resnet18")

    def conv_norm(x: str, conv: str, norm: str, stride: int = 1) -> str:
        weights = state[f"{conv}.weight"]
        channels, _, kernel, _ = weights.shape
        x = g.conv(x, channels, kernel, stride=stride, bias=False, weights=weights)
        parts = ("weight", "bias", "running_mean", "running_var")
        return g.batch_norm(x, [state[f"{norm}.{part}"] for part in parts])

    x = g.relu(conv_norm(g.input((1, 3, size, size), "input"), "conv1", "bn1", stride=2))
    x = g.max_pool(x, 3, stride=2, pad=1)
    for layer in (1, 2, 3, 4):
        for index in (0, 1):
            block = f"layer{layer}.{index}"
            stride = 2 if layer > 1 and index == 0 else 1
            branch = g.relu(conv_norm(x, f"{block}.conv1", f"{block}.bn1", stride))
            branch = conv_norm(branch, f"{block}.conv2", f"{block}.bn2")
            if stride == 2:
                x = conv_norm(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
            x = g.relu(g.add(branch, x))
    x = g.flatten(g.global_average_pool(x))
    return g.model(g.gemm(x, 1000, weights=state["fc.weight"], bias=state["fc.bias"]))
