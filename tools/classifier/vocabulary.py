"""The network's outputs, in the order of src/classify/labels.h."""

LABELS = (
    *("conv", "conv_transpose", "dense", "embedding", "max_pool", "avg_pool", "reduce", "lrn"),
    *("layer_norm", "softmax", "resize", "mul", "add", "sub", "div", "neg", "sqrt", "pow", "exp"),
    *("erf", "select", "relu", "leaky_relu", "clip", "sigmoid", "tanh", "concat", "slice", "pad"),
    *("transpose", "reshape", "fill"),
)
MAKERS = ("none", "TVM -O0", "TVM -O3", "Glow", "NNFusion")
MAKER_OF_RECIPE = {
    "tvm-O0": "TVM -O0",
    "tvm-O3": "TVM -O3",
    "tvm-O3-avx2": "TVM -O3",
    "tvm-O3-avx512": "TVM -O3",
    "tvm-relax": "TVM -O3",
    "tvm-relax-avx512": "TVM -O3",
    "tvm-relax-default": "TVM -O0",
    "glow": "Glow",
    "nnfusion": "NNFusion",
}
