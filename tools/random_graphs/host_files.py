"""The files that a host reads, and what it makes of their numbers."""

import io
import math
import wave
from typing import Any

import numpy as np
from numpy.typing import NDArray

from random_graphs.hosts import Host


def random_frames(host: Host, seed: int, scale: float = 1.0) -> NDArray[Any]:
    """A row for each frame, in the file's order. Integers span their type at any scale."""
    rng, shape = np.random.default_rng(seed), (host.frames, math.prod(host.plan.shape))
    if host.element == "float32":
        return (scale * rng.standard_normal(shape)).astype(np.float32)
    limits = np.iinfo(host.element)
    return rng.integers(limits.min, limits.max, shape, endpoint=True).astype(host.element)


def encoded(host: Host, frames: NDArray[Any]) -> bytes:
    file = io.BytesIO()
    if host.is_text:
        np.savetxt(file, frames, "%.9g", delimiter=",")
    elif host.form == "npy":
        np.save(file, frames.reshape(-1, *host.plan.shape))
    elif host.form == "wav":
        with wave.open(file, "wb") as sound:
            sound.setparams((1, 2, 16000, frames.size, "NONE", ""))
            sound.writeframes(frames.tobytes())
    else:
        if host.form == "ppm":
            file.write(f"P6\n{host.plan.shape[3]} {host.plan.shape[2]}\n255\n".encode())
        file.write(frames.tobytes())
    return file.getvalue()


def prepared(host: Host, frames: NDArray[Any]) -> NDArray[np.float32]:
    """What the host hands to the network, a row for each frame."""
    values = frames.astype(np.float32)
    if scaler := host.scaler:
        means, deviations = np.array([scaler.means, scaler.deviations], np.float32)
        pixels = values.reshape(len(frames), -1, len(means)) / np.float32(scaler.divisor)
        values = ((pixels - means) / deviations).transpose(0, 2, 1).reshape(frames.shape)
    return values
