"""How a default run divides among ranks, and how it grows with its target. The encoder is one layer of Whisper-tiny.

    python -m benchmarks.scale SOURCE TARGET WORK ranks [--clips 100000] [--sizes 1 8 64]
    python -m benchmarks.scale SOURCE TARGET WORK growth [--sizes 100000 1000000]

SOURCE and TARGET are prepared datasets. The target is cut into quarter seconds, so that two cores can encode a million
clips. Its index is repeated under new names and speakers, and every row is read and encoded. Results are kept in WORK.

`ranks` gives rank 0's figures in each phase, with a feature cache for each eight ranks, as on nodes of eight GPUs. Up
to eight are real gloo processes under DeepSpeed, and more are simulated. They share the cores, so the figures are CPU
time. Frames are pooled in twos, so that a clip has as many as a usual one of 3.5 s. `growth` runs the whole command.
"""

import argparse
import json
import multiprocessing
import shutil
import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import soundfile
import torch

import novadist
from benchmarks.simulated_ranks import Simulated, on_simulated_ranks
from novadist.adaptation.methods import voting
from novadist.collectives import Collectives
from novadist.data.dataset import Dataset
from novadist.data.index import read_index, write_index
from novadist.encoders.encoder import native_precision
from novadist.text import counted, markdown_table
from novadist.training import scoring, trainer
from novadist.training.config import load_config
from novadist.training.engines.plain import Engine
from novadist.training.inputs import Inputs
from novadist.training.job import Job, plan_job
from novadist.training.run_folder import claim
from tests.ranks import on_ranks

RANKS_OF_A_NODE = 8
STEPS = 20
QUARTER_SECOND = 4000
# What each phase calls. Time outside them all goes to the steps.
PHASES = {
    "Loading the encoder": [(Inputs, "load_encoder")],
    "Features": [(Inputs, "fill_cache")],
    "Statistics": [(trainer, "initialise")],
    "Adaptation": [(voting.Adaptation, "initialise")],
    "Scoring, before and after": [(scoring, "score_clips")],
    "Label-free scores": [(scoring, "label_free_score")],
    f"Engine, {STEPS} steps, checkpoint": [(trainer, "train")],
    "Summary and model": [(trainer, "summarise"), (trainer, "export_model"), (trainer, "write_snapshot")],
}


def quarter_seconds(dataset: Path, work: Path) -> Path:
    folder, audio, whole = work / dataset.name, work / "audio", Dataset(dataset)
    if not folder.exists():
        audio.mkdir(exist_ok=True)
        lines = ["path,label,speaker"]
        for row, (clip, speaker) in enumerate(
            zip(whole.stream(range(len(whole))), whole.column("speaker"), strict=True)
        ):
            for start in range(0, len(clip) - QUARTER_SECOND, QUARTER_SECOND):
                soundfile.write(audio / f"{row}-{start}.wav", clip[start : start + QUARTER_SECOND], 16_000)
                lines.append(f"{row}-{start}.wav,any,{speaker}")
        (audio / "clips.csv").write_text("\n".join(lines))
        novadist.prepare(audio / "clips.csv", folder, max_skipped=0.5)
    return folder


def repeated(dataset: Path, clips: int, work: Path) -> Path:
    """An unlabelled dataset whose index lists the audio of a small one over and over."""
    folder = work / f"{dataset.name}-{clips}"
    if not folder.exists():
        described = json.loads((shutil.copytree(dataset, folder) / "dataset.json").read_text())
        turn, row = np.divmod(np.arange(clips), described["clips"])
        index, prefix = read_index(dataset, described["clips"]).take(row), pa.array(turn).cast(pa.string())
        columns = {name: pc.binary_join_element_wise(prefix, index[name], "/") for name in ("key", "path", "speaker")}
        for name, column in (columns | {"label": pa.nulls(clips, pa.string())}).items():
            index = index.set_column(index.column_names.index(name), name, column)
        write_index(folder, index)
        changed = {"clips": clips, "classes": [], "fingerprint": f"{described['fingerprint']}-{clips}"}
        (folder / "dataset.json").write_text(json.dumps(described | changed))
    return folder


def settings(source: Path, target: Path, folder: Path) -> list[str]:
    paths = {"data.source": source, "data.target": target, "run.dir": folder / "run"}
    paths |= {"data.cache_dir": folder / "cache"}
    # Floats, as on a GPU. One narrow layer on quarter seconds is also too little work for eight bits to pay.
    precision = "bf16" if native_precision(torch.device("cpu")) == torch.bfloat16 else "fp32"
    encoder = ["encoder.name=whisper-tiny", "encoder.layers=1", f"train.precision={precision}"]
    return [*(f"{key}={path}" for key, path in paths.items()), *encoder]


class Meter:
    """CPU seconds, peak memory and bytes read from files, each charged to the innermost phase."""

    def __init__(self) -> None:
        self.found: dict[str, list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
        self._open: list[str] = []
        self._last = (0.0, 0)

    def _charge(self) -> None:
        now = time.process_time(), psutil.Process().io_counters().read_chars
        peak = int(Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]) * 1024
        Path("/proc/self/clear_refs").write_text("5")  # the peak starts again
        if self._open:
            seconds, most, read = self.found[self._open[-1]]
            self.found[self._open[-1]] = [
                seconds + now[0] - self._last[0],
                max(most, peak),
                read + now[1] - self._last[1],
            ]
        self._last = now

    def watch(self, phase: str, owner: Any, name: str) -> None:
        function = getattr(owner, name)

        def watched(*arguments: Any, **named: Any) -> Any:
            self._charge()
            self._open.append(phase)
            result = function(*arguments, **named)
            self._charge()
            self._open.pop()
            return result

        setattr(owner, name, watched)


def _on_a_rank(ranks: Collectives, jobs: list[Job]) -> dict[str, list[float]]:
    torch.set_num_threads(1)
    meter = Meter()
    for phase, functions in PHASES.items() if ranks.is_main else ():
        for owner, name in functions:
            meter.watch(phase, owner, name)
    # Simulated ranks have no process group for DeepSpeed. Their gradients are not summed, which no other phase notices.
    trainer.train(jobs[ranks.rank // RANKS_OF_A_NODE], ranks, Engine if isinstance(ranks, Simulated) else None)
    return dict(meter.found)


def by_phase(source: Path, target: Path, size: int, folder: Path) -> dict[str, list[float]]:
    more = [f"train.max_steps={STEPS}", f"cluster.workers={size}", "cluster.device=cpu", "encoder.pool_frames=2"]
    more += ["run.checkpoint_minutes=1e9"]  # the ranks take turns, so that far more time passes than on a cluster
    first = plan_job(load_config(None, [*settings(source, target, folder), *more]))
    caches = [str(folder / f"cache-{node}") for node in range(-(-size // RANKS_OF_A_NODE))]
    jobs = [replace(first, config=first.config.changed({"data.cache_dir": cache})) for cache in caches]
    with claim(first):
        if size > RANKS_OF_A_NODE:
            return on_simulated_ranks(size, _on_a_rank, jobs)
        return on_ranks(size, _on_a_rank, jobs, seconds=1800)[0]


def whole_command(source: Path, target: Path, folder: Path) -> dict[str, float]:
    """Memory is the largest sum over all the command's processes, in which a shared page counts once."""
    command = [sys.executable, "-m", "novadist.train", *settings(source, target, folder), "cluster.cores=1"]
    started, peak, seconds = time.monotonic(), 0, {}
    with subprocess.Popen(command, stdout=sys.stderr) as running:
        while running.poll() is None:
            with suppress(psutil.Error):
                family = [psutil.Process(running.pid), *psutil.Process(running.pid).children(recursive=True)]
                peak = max(peak, sum(process.memory_full_info().pss for process in family))
                seconds |= {process.pid: sum(process.cpu_times()[:2]) for process in family}
            time.sleep(1)
    if running.returncode:
        sys.exit(running.returncode)
    return {"CPU seconds": sum(seconds.values()), "Seconds": time.monotonic() - started, "Peak GB": peak / 1e9}


def kept(file: Path, measure: Callable[[Path], Any]) -> Any:
    if not file.exists():
        shutil.rmtree(folder := file.with_suffix(""), ignore_errors=True)
        file.write_text(json.dumps(measure(folder)))
        shutil.rmtree(folder)
    return json.loads(file.read_text())


def ranks_table(found: dict[int, dict[str, list[float]]]) -> str:
    rows, first, last = [], found[min(found)], found[max(found)]
    for phase in PHASES:
        figures = (each[phase] for each in found.values())
        cells = [f"{seconds:.2f} s, {peak / 1e9:.1f} GB, {read / 1e6:,.0f} MB" for seconds, peak, read in figures]
        rows.append([phase, *cells, f"{first[phase][0] / last[phase][0]:.1f}"])
    header = ["CPU time, peak memory, bytes read", *(counted(size, "rank") for size in found), "Times sooner"]
    return markdown_table(header, rows).replace("\\", "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("source", "target", "work"):
        parser.add_argument(name, type=lambda text: Path(text).resolve())
    parser.add_argument("table", choices=["ranks", "growth"])
    parser.add_argument("--clips", type=int, default=100_000)
    parser.add_argument("--sizes", type=int, nargs="+")
    given = parser.parse_args()
    given.work.mkdir(parents=True, exist_ok=True)
    target = partial(repeated, quarter_seconds(given.target, given.work), work=given.work)
    if given.table == "ranks":
        # Imported before the ranks are forked, so that no phase is charged for it.
        shared = ["transformers.models.whisper.modeling_whisper", "webdataset", "scipy.stats"]
        multiprocessing.set_forkserver_preload(["tests.preload", *shared])
        measure = partial(by_phase, given.source, target(given.clips))
        files = {size: given.work / f"ranks-{given.clips}-{size}.json" for size in given.sizes or (1, 8, 64)}
        print(ranks_table({size: kept(file, partial(measure, size)) for size, file in files.items()}))
        return
    found = {
        size: kept(given.work / f"growth-{size}.json", partial(whole_command, given.source, target(size)))
        for size in given.sizes or (100_000, 1_000_000)
    }
    rows = [[f"{size:,}", *(f"{value:,.2f}" for value in row.values())] for size, row in found.items()]
    print(markdown_table(["Target clips", *found[min(found)]], rows))


if __name__ == "__main__":
    main()
