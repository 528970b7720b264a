"""More workers, more clips, and the time before the first step."""

import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.scale import repeated
from benchmarks.speed.common import Row, Setup, in_fresh_process, median_and_range, seconds_of
from benchmarks.speed.training import StopTiming, audio_seconds, batch_rows
from novadist.adaptation import transport as prototypes
from novadist.adaptation.methods import nova
from novadist.collectives import Collectives
from novadist.progress import Progress
from novadist.training import inputs
from novadist.training.config import load_config
from novadist.training.job import Job, plan_job
from novadist.training.trainer import train
from tests.ranks import on_ranks

BARE_TRAINER = """
import sys
from novadist.runtime.cluster import connected
with connected(None):
    from ray.train import RunConfig, ScalingConfig
    from ray.train.torch import TorchTrainer
    first_step = lambda path=sys.argv[1] + "/metrics.jsonl": open(path, "w").write("1")
    TorchTrainer(first_step, scaling_config=ScalingConfig(), run_config=RunConfig(storage_path=sys.argv[1])).fit()
"""


def _worker(ranks: Collectives, job: Job, count: int) -> dict[str, float]:
    from novadist.training.engines.zero import ZeroEngine

    spent: Counter[str] = Counter()

    def timed(function: Callable[..., Any], *arguments: Any) -> Any:
        ranks.wait()  # waiting for the slower rank is not this function's cost
        started, result = time.perf_counter(), function(*arguments)
        spent["transport"] += time.perf_counter() - started
        return result

    def timed_prefetch(*arguments: Any, prefetch: Callable[..., Iterator[Any]] = inputs.prefetched) -> Iterator[Any]:
        started = time.perf_counter()
        for item in prefetch(*arguments):
            spent["data"] += time.perf_counter() - started
            yield item
            started = time.perf_counter()

    def record(progress: Progress) -> None:
        if progress[:2] == ("training", 1):
            spent.clear()
            spent["all"] = -time.perf_counter()
        elif progress[:2] == ("training", count + 1):
            spent["all"] += time.perf_counter()
            raise StopTiming

    nova.soft_labels, prototypes.frechet_means = (
        partial(timed, nova.soft_labels),
        partial(timed, prototypes.frechet_means),
    )
    inputs.prefetched = timed_prefetch
    with suppress(StopTiming):
        train(job, ranks, partial(ZeroEngine, zero=job.config.zero, ranks=ranks), record)
    return dict(spent)


def workers(setup: Setup) -> Iterator[Row]:
    speeds = []
    for size in (1, 2):
        job = setup.job(f"train.batch_size={16 * size}", clips=(16 * size, 16 * size))
        spent = on_ranks(size, _worker, job, setup.repeats)[0]
        speeds.append(setup.repeats * audio_seconds(job.datasets, batch_rows(job, 0)) / spent["all"])
    waiting, transport = (spent[name] / spent["all"] for name in ("data", "transport"))
    fractions = f"data wait {waiting:.2%}; gather, Sinkhorn and Fréchet {transport:.2%}"
    title = f"2 workers against 1, a core and 16 + 16 clips each, ZeRO-{job.config.zero.stage}"
    yield Row(title, f"{speeds[1]:.3g}", f"{speeds[0]:.3g}", f"{speeds[1] / speeds[0] / 2:.0%} of linear; {fractions}")


def _until_first_step(command: list[str], folder: Path) -> float:
    started, metrics = time.perf_counter(), folder / "metrics.jsonl"
    with subprocess.Popen([sys.executable, *command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        while not (metrics.exists() and metrics.stat().st_size):
            if process.poll() is not None:
                raise RuntimeError(f"{command} ended before its first step")
            time.sleep(0.05)
        return time.perf_counter() - started


def starting(setup: Setup) -> Iterator[Row]:
    for title, words in (("novadist --help", ["--help"]), ("A config error", ["train", "train.epoch=1"])):
        command = partial(subprocess.run, [sys.executable, "-m", "novadist", *words], capture_output=True)
        yield Row(title, median_and_range([seconds_of(command) for _ in range(5)], " s"), "", "")
    job = setup.job("encoder.freeze=true", "train.max_steps=1", clips=(16, 16))
    train(job, Collectives())  # fills the cache
    (job.folder / "again.yaml").write_text(job.config.as_yaml())
    ours, bare = [], []
    for repeat in range(setup.repeats):
        run, other = job.folder / f"run{repeat}", job.folder / f"bare{repeat}"
        ours.append(
            _until_first_step(["-m", "novadist.train", f"--config={job.folder}/again.yaml", f"run.dir={run}"], run)
        )
        other.mkdir()
        bare.append(_until_first_step(["-c", BARE_TRAINER, str(other)], other))
    later = f"{np.median(ours) - np.median(bare):+.1f} s"
    work = "First step with cached features, against a bare TorchTrainer"
    yield Row(work, median_and_range(ours, " s"), median_and_range(bare, " s"), later)


def _training_seconds(overrides: list[str]) -> float:
    return seconds_of(train, plan_job(load_config("default", overrides)), Collectives())


def _plan_and_seek(overrides: list[str]) -> tuple[float, float]:
    started, job = time.perf_counter(), plan_job(load_config("paper", overrides))
    return time.perf_counter() - started, seconds_of(batch_rows, job, job.steps - 1)


def growth(setup: Setup) -> Iterator[Row]:
    job, figures = setup.job(clips=(160, 48)), []

    def overrides(rows: int) -> list[str]:
        (job.folder / str(rows)).mkdir()
        paths = [
            f"data.source={job.datasets[0].path}",
            f"data.target={repeated(job.datasets[1].path, rows, setup.work)}",
            f"data.cache_dir={job.folder}",
            f"run.dir={job.folder / str(rows)}",
        ]
        return [*paths, "encoder.name=whisper-tiny", "encoder.layers=1"]

    for rows in (1000, 10_000):
        figures.append(in_fresh_process(_training_seconds, overrides(rows)))
    shown = [f"{seconds:.1f} s, {peak:.2f} GiB" for seconds, peak in figures]
    yield Row(
        "A default run on one Whisper-tiny layer: 10,000 target clips against 1,000",
        shown[1],
        shown[0],
        f"{figures[1][0] / figures[0][0]:.1f}x the time",
    )
    (planning, seeking), peak = in_fresh_process(_plan_and_seek, overrides(10_000_000))
    yield Row(
        "A target of 10 million rows",
        f"checked in {planning:.1f} s, {peak:.1f} GiB",
        "",
        f"any step's batch in {seeking:.1f} s",
    )
