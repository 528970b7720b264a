"""What the speed benchmarks share: their data, fresh processes, and how a figure is printed."""

import csv
import json
import multiprocessing
import os
import resource
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from itertools import cycle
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
CLASSES = ("anger", "disgust", "fear", "happy", "sadness")
MIXTURE = {"target": 300, "source": 700}
COUNTS, QUICK_CLIPS = {"mixed": 1000, "short": 200, "long": 50}, 10
SECONDS = {"short": (0.3, 0.95), "long": (10, 30)}
NOVADIST, PROGRAMS = (sys.executable, "-m", "novadist"), Path(__file__).parent / "programs"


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
    share: str = ""
    """Of the matrix peak."""


@dataclass(frozen=True)
class Setup:
    source: Path
    targets: tuple[Path, ...]
    work: Path
    repeats: int = 2
    encoder: str = BASE
    peers: Path = Path()
    """The peers' virtual environment."""
    peer_clips: int | None = None
    quick: bool = False

    def size(self, clips: int) -> int:
        return min(clips, QUICK_CLIPS) if self.quick else clips

    def results(self, part: str) -> Path:
        return self.work / ("quick-results" if self.quick else "results") / part

    def kept(self, part: str, name: str, measure: Callable[..., Any], *arguments: Any) -> Any:
        """What `measure` gives, as JSON has it. It runs only if that is not yet among the part's results."""
        file = self.results(part) / f"{name}.json"
        if not file.exists():
            found = json.dumps(measure(*arguments))
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(found)
        return json.loads(file.read_text())

    def made(self, name: str, make: Callable[[Path], object]) -> Path:
        """The folder `name` in WORK. It appears only once `make` has filled it."""
        folder = self.work / name
        if not folder.exists():
            make(draft := self.emptied(f"{name}-draft"))
            draft.rename(folder)
        return folder

    def emptied(self, name: str) -> Path:
        shutil.rmtree(self.work / name, ignore_errors=True)
        (self.work / name).mkdir(parents=True)
        return self.work / name

    def files(self, name: str) -> list[Path]:
        manifests = [self.source] if name == "source" else self.targets
        return [Path(record.file) for manifest in manifests for record in list_source(manifest).records]

    def clips(self, name: str, count: int) -> Path:
        """A folder of `mixed` files, or of speech cut and joined into `short` or `long` ones. No name gives a label."""
        random, count = np.random.default_rng(0), self.size(count)

        def mix(folder: Path) -> None:
            drawn = [np.resize(random.permutation(self.files(domain)), size) for domain, size in MIXTURE.items()]
            for number, file in enumerate(random.permutation(np.concatenate(drawn))[:count]):
                shutil.copyfile(file, folder / f"{number:04}{file.suffix}")

        def cut(folder: Path) -> None:
            target = self.dataset("target")
            speech = np.concatenate([target.read(row) for row in random.permutation(len(target))[:500]])
            for number, seconds in enumerate(random.uniform(*SECONDS[name], count)):
                clip = speech[random.integers(len(speech) - 30 * RATE) :][: int(seconds * RATE)]
                soundfile.write(folder / f"{number:04}.wav", clip, RATE)

        return self.made(f"{name}-{count}-files", mix if name == "mixed" else cut)

    def prepared(self, name: str, audio: Callable[[], Path], **options: Any) -> Dataset:
        folder = self.work / name
        return Dataset(folder) if (folder / "dataset.json").exists() else novadist.prepare(audio(), folder, **options)

    def dataset(self, name: str) -> Dataset:
        """source, target, short or long. Labels do not change the time, so the classes are assigned in turn."""

        def manifest() -> Path:
            files = sorted(self.clips(name, COUNTS[name]).iterdir()) if name in SECONDS else self.files(name)
            with (self.work / f"{name}.csv").open("w") as file:
                csv.writer(file).writerows([("path", "label"), *zip(files, cycle(CLASSES))])
            return Path(file.name)

        return self.prepared(f"quick-{name}" if self.quick and name in SECONDS else name, manifest, segment_seconds=30)

    def job(self, *overrides: str, source: str = "source", target: str = "target", clips: tuple[int, int]) -> Job:
        """A `paper` run in a new folder, with an empty cache, on a few random clips of each dataset."""
        folder = tempfile.mkdtemp(dir=self.emptied("runs"))
        small = self.sample(source, clips[0]).path, self.sample(target, clips[1]).path
        paths = [f"data.source={small[0]}", f"data.target={small[1]}", f"run.dir={folder}", f"data.cache_dir={folder}"]
        quiet = ["run.epoch_checkpoint_seconds=1e9", "run.checkpoint_minutes=1e9", "data.max_seconds=30"]
        job = plan_job(load_config("paper", [f"encoder.name={self.encoder}", *paths, *quiet, *overrides]))
        return replace(job, saves_model=False)

    def sample(self, name: str, count: int) -> Dataset:
        def write(folder: Path) -> None:
            dataset = self.dataset(name)
            for number, row in enumerate(np.resize(np.random.default_rng(0).permutation(len(dataset)), count)):
                path = folder / CLASSES[number % 5] / f"{number}.wav"
                path.parent.mkdir(exist_ok=True)
                soundfile.write(path, dataset.read(row), RATE)

        return self.prepared(f"{name}-{count}", lambda: self.made(f"{name}-{count}-audio", write), segment_seconds=30)


def timed(*command: object, cwd: Path | None = None, **variables: object) -> dict[str, Any]:
    """A whole process's `seconds`, beside the JSON object in its last line of output, if there is one."""
    words, environment = list(map(str, command)), os.environ | {key: str(value) for key, value in variables.items()}
    started = time.perf_counter()
    ended = subprocess.run(words, capture_output=True, text=True, cwd=cwd, env=environment)
    seconds, last = time.perf_counter() - started, ended.stdout.strip().rpartition("\n")[2]
    if ended.returncode:
        raise RuntimeError(f"{shlex.join(words)} ended with status {ended.returncode}:\n{ended.stderr[-2000:]}")
    return (json.loads(last) if last.startswith("{") else {}) | {"seconds": seconds}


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
