"""Draw a host, which is the program around a network, and a graph that suits it."""

import random
from dataclasses import dataclass, replace

import numpy as np

from random_graphs.plans import Plan, build, random_plan

READINGS = ("fread", "read", "pread", "readv", "mmap", "pieces", "stdin")
FORMS = {
    "raw": ("float32", "float32", "uint8", "int16"),
    "npy": ("float32", "uint8", "int16"),
    "wav": ("int16",),
    "ppm": ("uint8",),
    "csv-strtof": ("float32",),
    "csv-fscanf": ("float32",),
}
"""The element types that each form of file may hold."""
WRITTEN = {"fwrite": "float32", "fwrite-doubles": "float64"}
PRINTED = ("%f", "%g", "%.9g", "percentages")
PICKS = {"best": 1, "best-three": 3}
SHOWINGS = (*WRITTEN, *PRINTED, *PICKS)


@dataclass(frozen=True)
class Scaler:
    """(x / divisor - mean) / deviation, with a pair for each colour of a picture, or else one."""

    divisor: float
    means: tuple[float, ...]
    deviations: tuple[float, ...]


@dataclass(frozen=True)
class Host:
    plan: Plan
    reading: str
    piece: int
    """The most bytes that one call asks for, when reading in pieces."""
    form: str
    element: str
    scaler: Scaler | None
    warm_ups: int
    frames: int
    showing: str

    @property
    def is_text(self) -> bool:
        return self.form.startswith("csv")

    def __str__(self) -> str:
        reading = f"pieces of {self.piece}" if self.reading == "pieces" else self.reading
        numbers = f"{'scaled ' if self.scaler else ''}{self.element}"
        counts = f"warm-ups {self.warm_ups}, frames {self.frames}"
        return f"{reading}, {self.form} of {numbers}, {counts}, shows {self.showing}"


def _draw_scaler(rng: random.Random, element: str, colours: int) -> Scaler | None:
    if element == "float32" and rng.random() < 0.7:
        return None
    return Scaler(
        1.0 if element == "float32" else float(np.iinfo(element).max + (element == "int16")),
        tuple(round(rng.uniform(0.1, 0.6), 3) for _ in range(colours)),
        tuple(round(rng.uniform(0.2, 0.9), 3) for _ in range(colours)),
    )


def _draw_plan(rng: random.Random, form: str, showing: str) -> Plan:
    """A picture needs three channels, and picking needs one list of scores."""
    while True:
        plan = replace(random_plan(rng.getrandbits(32)), start="one")
        if form == "ppm":
            if len(plan.shape) != 4:
                continue
            plan = replace(plan, shape=(1, 3, *plan.shape[2:]))
        if showing not in PICKS or len(build(plan).graph.output) == 1:
            return plan


def random_host(seed: int) -> Host:
    rng = random.Random(f"host {seed}")
    form = rng.choices(list(FORMS), [6, 3, 2, 2, 1, 1])[0]
    element, showing = rng.choice(FORMS[form]), rng.choice(SHOWINGS)
    return Host(
        plan=_draw_plan(rng, form, showing),
        reading=rng.choice(("fread", "stdin") if form == "csv-fscanf" else READINGS),
        piece=rng.choice([7, 16, 64, 100]),
        form=form,
        element=element,
        scaler=_draw_scaler(rng, element, 3 if form == "ppm" else 1),
        warm_ups=rng.choice([0, 0, 0, 1, 2, 3]),
        frames=1 if form == "ppm" else rng.choice([1, 1, 1, 2, 3, 5]),
        showing=showing,
    )
