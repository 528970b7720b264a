"""What the speed benchmarks share: their data, fresh processes, and how a figure is printed."""

import multiprocessing
import resource
import shutil
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
import torch

import novadist
from novadist.data.dataset import Dataset
from novadist.encoders.encoder import native_precision
from novadist.preparation.sources.source import list_source
from novadist.training.config import load_config
from novadist.training.job import Job, plan_job

BASE = "facebook/wav2vec2-base-960h"
RATE = 16_000


def device() -> torch.device:
    """Not a constant, since processes are forked after the imports and CUDA does not survive that."""
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def precision() -> torch.dtype:
    """For both sides. Where bfloat16 is only emulated, the peer at its best uses float32 too."""
    return native_precision(device())


def on_gpu() -> bool:
    return device().type == "cuda"


def clock() -> float:
    """The time, once the device has done all that it was given."""
    if on_gpu():
        torch.cuda.synchronize()
    return time.perf_counter()


class Row(NamedTuple):
    work: str
    ours: str
    peer: str
    result: str


@dataclass(frozen=True)
class Setup:
    source_manifest: Path
    target_manifest: Path
    work: Path
    repeats: int
    encoder: str = BASE

    def files(self, name: str) -> list[Path]:
        return [Path(record.file) for record in list_source(getattr(self, f"{name}_manifest")).records]

    def dataset(self, name: str) -> Dataset:
        """source or target, or real audio cut or joined into `short` (under 1 s) or `long` (10 to 30 s) clips."""
        folder = self.work / name
        if (folder / "dataset.json").exists():
            return Dataset(folder)
        if name in ("source", "target"):
            return novadist.prepare(getattr(self, f"{name}_manifest"), folder)
        target, random = self.dataset("target"), np.random.default_rng(0)
        speech = np.concatenate([target.read(row) for row in range(len(target))])
        count, low, high = (200, 0.3, 0.95) if name == "short" else (20, 10, 30)
        for number, seconds in enumerate(random.uniform(low, high, count)):
            path = self.work / f"{name}-audio" / target.classes[number % 5] / f"{number}.wav"
            path.parent.mkdir(parents=True, exist_ok=True)
            soundfile.write(path, speech[random.integers(len(speech) - 30 * RATE) :][: int(seconds * RATE)], RATE)
        return novadist.prepare(self.work / f"{name}-audio", folder, segment_seconds=30)

    def job(self, *overrides: str, source: str = "source", target: str = "target", clips: tuple[int, int]) -> Job:
        """A `paper` run in a new folder, with an empty cache, on a few random clips of each dataset."""
        shutil.rmtree(self.work / "runs", ignore_errors=True)
        (self.work / "runs").mkdir()
        folder = tempfile.mkdtemp(dir=self.work / "runs")
        small = self._sample(source, clips[0]), self._sample(target, clips[1])
        paths = [f"data.source={small[0]}", f"data.target={small[1]}", f"run.dir={folder}", f"data.cache_dir={folder}"]
        quiet = ["run.epoch_checkpoint_seconds=1e9", "run.checkpoint_minutes=1e9", "data.max_seconds=30"]
        job = plan_job(load_config("paper", [f"encoder.name={self.encoder}", *paths, *quiet, *overrides]))
        return replace(job, saves_model=False)

    def _sample(self, name: str, count: int) -> Path:
        folder, dataset = self.work / f"{name}-{count}", self.dataset(name)
        if not (folder / "dataset.json").exists():
            audio = self.work / f"{name}-{count}-audio"
            for number, row in enumerate(np.resize(np.random.default_rng(0).permutation(len(dataset)), count)):
                # Assigned to the classes in turn, so that a few clips cover all five. Labels do not change the time.
                path = audio / dataset.classes[number % 5] / f"{number}.wav"
                path.parent.mkdir(parents=True, exist_ok=True)
                soundfile.write(path, dataset.read(row), RATE)
            novadist.prepare(audio, folder, segment_seconds=30)
        return folder


def _with_peak_memory(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    result = function(*arguments)
    if on_gpu():
        return result, torch.cuda.max_memory_reserved() / 2**30
    return result, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def in_fresh_process(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """The function's result, and the process's peak memory on the device in GiB."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
        return pool.submit(_with_peak_memory, function, *arguments).result()


def seconds_of(function: Callable[..., Any], *arguments: Any) -> float:
    started = clock()
    function(*arguments)
    return clock() - started


def _rounded(value: float) -> str:
    return f"{value:.3g}" if value < 999 else f"{value:,.0f}"


def median_and_range(values: Sequence[float], unit: str = "") -> str:
    """The median, and the range if there is one."""
    ends = f" ({_rounded(min(values))}-{_rounded(max(values))})" if len(values) > 1 else ""
    return f"{_rounded(np.median(values))}{unit}{ends}"


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    return f"{np.median(ours) / np.median(theirs):.2f}x"
