"""Train and measure the classifier of `bin2onnx inspect`."""
