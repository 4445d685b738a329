"""What ncnn.c runs in its interpreter. It imports nothing that has a file but ncnn."""

import posix

import ncnn


def _to_mat(data: memoryview, batch: int, shape: list[int]) -> ncnn.Mat:
    """Copies, since a Mat pads its channels. Mat's own way to take a batch needs numpy."""
    mat = ncnn.Mat()
    mat.create(tuple(reversed(shape)), n=batch)
    size = len(data) // (batch * mat.c)
    for plane in range(batch * mat.c):
        item = mat.batch(plane // mat.c)
        channel = item.channel(plane % mat.c) if mat.dims > 2 else item
        memoryview(channel).cast("B")[:] = data[plane * size : (plane + 1) * size]
    return mat


class Model:
    def __init__(self, inputs: list[tuple[int, list[int]]]) -> None:
        """Each input is the size of its batch, and its other sizes."""
        self.inputs = inputs

    def load(self, layers: str, weights: memoryview) -> None:
        self.net = ncnn.Net()
        options = self.net.opt
        options.use_fp16_packed = options.use_fp16_storage = options.use_fp16_arithmetic = False
        options.use_bf16_packed = options.use_bf16_storage = False
        # load_model_mem takes only a string, of which ncnn would keep a temporary copy in use.
        with open(posix.memfd_create("weights"), "wb") as file:
            file.write(weights)
            file.flush()
            path = f"/proc/self/fd/{file.fileno()}"
            if self.net.load_param_mem(layers) or self.net.load_model(path):
                raise RuntimeError("ncnn cannot load the model")

    def run(self, *tensors: memoryview) -> None:
        """`tensors` are the bytes of the inputs, then of the outputs."""
        extractor = self.net.create_extractor()
        for index, (batch, shape) in enumerate(self.inputs):
            extractor.input(f"in{index}", _to_mat(tensors[index], batch, shape))
        for index, output in enumerate(tensors[len(self.inputs) :]):
            status, mat = extractor.extract(f"out{index}")
            if status:
                raise RuntimeError(f"ncnn cannot compute output {index}")
            data = b"".join(bytes(mat.batch(item)) for item in range(mat.n))
            if len(data) != len(output):
                raise RuntimeError(f"ncnn gives output {index} another size")
            output[:] = data
