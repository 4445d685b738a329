"""An application of the usual kind: `classify.py MODEL.onnx PHOTO` prints the five best classes.

bin2onnx gives back its model, together with what the script does to the picture:

    bin2onnx decompile -o recovered.onnx -- python classify.py MODEL.onnx PHOTO
"""

import sys

import numpy as np
import onnxruntime
from PIL import Image

MEAN = np.array([0.485, 0.456, 0.406])
DEVIATION = np.array([0.229, 0.224, 0.225])


def main(model: str, photo: str) -> None:
    """Scale, normalise and classify the photo."""
    session = onnxruntime.InferenceSession(model)
    (port,) = session.get_inputs()
    height, width = port.shape[2:]
    picture = Image.open(photo).convert("RGB").resize((width, height))
    pixels = (np.asarray(picture) / 255 - MEAN) / DEVIATION
    batch = pixels.transpose(2, 0, 1)[None].astype(np.float32)
    scores = session.run(None, {port.name: batch})[0].ravel()
    for index in np.argsort(scores)[::-1][:5]:
        print(f"class {index}: {scores[index]:.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
