"""Timelines with known rows, which need no model."""

import numpy as np

from novadist.audio.blocks import Block
from novadist.audio.segments import split
from novadist.inference.prediction import Prediction
from novadist.inference.recordings import Recording
from novadist.inference.timelines import Part, Timeline

CLASSES = ["anger", "happy"]
RATE = 8000


def row(label, start, end, channel=None, path="call.wav", classes=CLASSES):
    top = classes[0] if label == "unsure" else label
    rest = 0.25 / (len(classes) - 1)
    probabilities = {name: 0.75 if name == top else rest for name in classes} if top in classes else {}
    return Prediction(path, label, probabilities, float(start), float(end), channel=channel)


def part(rows, start, end, audio=None):
    """Its audio is by default a tone."""

    def segments(longest):
        samples = 0.3 * np.sin(np.arange(round((end - start) * RATE)) / 3) if audio is None else audio
        return split([Block(samples.astype(np.float32)[:, None], RATE)], start, longest)

    return Part(Recording(rows[0].path, segments, (start, end) if start else None), start, end, rows)


def whole(rows, seconds, audio=None):
    return Timeline(rows[0].path, [part(rows, 0.0, seconds, audio)])
