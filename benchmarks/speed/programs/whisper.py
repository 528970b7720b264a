"""Whisper's encoder in int8 on 30 s windows, with no PyTorch. Prints its times as JSON.

whisper.py MODELS RUNTIME STREAMS BATCH CORES FOLDER COUNT
"""

import json
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from threading import get_ident

import numpy as np
from reading import RATE, first_files, read

WINDOW, HOP = 400, 160
Encode = Callable[[np.ndarray], np.ndarray]
"""From (clips, bands, 3000) to (clips, 1500, width). Each stream calls it from a thread of its own."""


def log_mel(audio: np.ndarray, filters: np.ndarray) -> np.ndarray:
    """(bands, 3000). The spectrum of the padding is known, and is not computed."""
    audio = np.pad(audio, (0, WINDOW))[: 30 * RATE]
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(audio, WINDOW // 2, "reflect"), WINDOW)[::HOP][:3000]
    power = abs(np.fft.rfft(frames * np.hanning(WINDOW + 1)[:-1])) ** 2
    level = np.log10(np.pad(power @ filters, ((0, 3000 - len(frames)), (0, 0))).clip(1e-10)).T
    return np.ascontiguousarray((level.clip(level.max() - 8) + 4) / 4, np.float32)


def with_ctranslate2(models: Path, streams: int, batch: int, cores: int) -> Encode:
    from ctranslate2 import StorageView
    from ctranslate2.models import Whisper

    threads = {"inter_threads": streams, "intra_threads": cores // streams}
    model = Whisper(str(models / "CTranslate2"), compute_type="int8", **threads)
    return lambda mel: np.array(model.encode(StorageView.from_array(mel)))


def with_onnxruntime(models: Path, streams: int, batch: int, cores: int) -> Encode:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = cores // streams
    session = onnxruntime.InferenceSession(models / "ONNX Runtime" / "model.onnx", options)
    return lambda mel: session.run(None, {"mel": mel})[0]


def with_openvino(models: Path, streams: int, batch: int, cores: int) -> Encode:
    import openvino

    core = openvino.Core()
    core.set_property({"CACHE_DIR": str(models / "compiled")})
    model = core.read_model(models / "OpenVINO" / "model.xml")
    model.reshape([batch, *model.input().partial_shape[1:]])  # a fixed shape gets faster kernels
    compiled = core.compile_model(model, "CPU", {"NUM_STREAMS": streams, "INFERENCE_NUM_THREADS": cores})
    request = cache(lambda thread: compiled.create_infer_request())
    return lambda mel: request(get_ident()).infer(np.resize(mel, (batch, *mel.shape[1:])))[0][: len(mel)]


RUNTIMES = {"CTranslate2": with_ctranslate2, "ONNX Runtime": with_onnxruntime, "OpenVINO": with_openvino}


def main(models: Path, runtime: str, streams: int, batch: int, cores: int, files: list[Path]) -> None:
    encode, filters = RUNTIMES[runtime](models, streams, batch, cores), np.load(models / "filters.npy")

    def features(start: int) -> list[np.ndarray]:
        clips = list(map(read, files[start : start + batch]))
        windows = encode(np.stack([log_mel(clip, filters) for clip in clips]))
        frames = [window[: len(clip) // (2 * HOP) + 1] for window, clip in zip(windows, clips, strict=True)]
        if start == 0:
            np.save(models / "first.npy", frames[0])
        return [clip.mean(0) for clip in frames]

    # Each stream's first batch warms it up, and so counts as start-up.
    starts = range(0, len(files), batch)
    with ThreadPoolExecutor(streams) as pool:
        list(pool.map(features, starts[:streams]))
        started = time.perf_counter()
        count = sum(map(len, pool.map(features, starts[streams:])))
    print(json.dumps({"clips": len(files), "each": (time.perf_counter() - started) / count}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], *map(int, sys.argv[3:6]), first_files(*sys.argv[6:]))
