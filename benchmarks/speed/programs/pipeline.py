"""transformers' audio-classification pipeline. Prints JSON.

pipeline.py ENCODER FOLDER                    tries each precision and batch size, and times single clips
pipeline.py ENCODER FOLDER PRECISION BATCH    classifies the folder
"""

import json
import sys
import time
from statistics import median

import numpy as np
import torch
from reading import first_files, read
from transformers import Pipeline, pipeline

ON_GPU = torch.cuda.is_available()
SIZES, SINGLE_CLIPS = (1, 16, 64) if ON_GPU else (1, 4, 8), 9


def load(precision: str) -> Pipeline:
    return pipeline("audio-classification", sys.argv[1], dtype=precision, device="cuda" if ON_GPU else "cpu")


def seconds_of(classifier: Pipeline, clips: list[np.ndarray], batch: int) -> float:
    started = time.perf_counter()
    classifier(clips, batch_size=batch)
    return time.perf_counter() - started


def trial(clips: list[np.ndarray]) -> dict[str, object]:
    """On clips of about the median length, which need as little padding as the sorted folder does."""
    middle, times, singles = clips[max(0, len(clips) // 2 - SIZES[-1]) :][: 2 * SIZES[-1]], {}, []
    for precision in ("bfloat16", "float32"):
        classifier = load(precision)
        for batch in SIZES:
            seconds_of(classifier, middle if ON_GPU else middle[:1], batch)
            times[precision, batch] = seconds_of(classifier, middle, batch)
        alone = []
        for file in first_files(sys.argv[2])[:SINGLE_CLIPS]:
            started = time.perf_counter()
            classifier(read(file))
            alone.append(time.perf_counter() - started)
        singles.append(median(alone))
    return {"best": min(times, key=times.get), "single": min(singles)}


by_length = sorted(map(read, first_files(sys.argv[2])), key=len)
if sys.argv[3:]:
    print(json.dumps({"clips": len(load(sys.argv[3])(by_length, batch_size=int(sys.argv[4])))}))
else:
    print(json.dumps(trial(by_length)))
