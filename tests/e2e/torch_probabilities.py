"""Runs under a Python with PyTorch: from lists of features on stdin to probabilities on stdout."""

import json
import sys
from pathlib import Path

import numpy as np

from classifier import network
from classifier.vocabulary import LABELS, MAKERS

model = network.load(Path(sys.argv[1]))
bags = [model.bag(np.array(features, np.uint32)) for features in json.load(sys.stdin)]
rows = network.probabilities(model(bags)).tolist()
json.dump([dict(zip(LABELS + MAKERS, row, strict=True)) for row in rows], sys.stdout)
