"""Convert model.onnx to model_float32.tflite. The argument is the folder that has onnx2tf."""

import sys

import onnx


def main() -> None:
    sys.path.insert(0, sys.argv[1])
    from onnx2tf.tflite_builder import export_tflite_model_flatbuffer_direct

    model = onnx.load("model.onnx")
    export_tflite_model_flatbuffer_direct(
        onnx_graph=model,
        output_folder_path=".",
        output_file_name="model",
        keep_shape_absolutely_input_names=[value.name for value in model.graph.input],
        flatbuffer_direct_show_progress=False,
    )


if __name__ == "__main__":
    main()
