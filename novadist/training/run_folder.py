"""The folder of a run: claiming it, and the record of its steps."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from novadist.errors import NovadistError
from novadist.files import atomic, read_description, write_description
from novadist.training.job import Job

VERSION = 1


def _refuse_another_experiment(job: Job) -> None:
    before, now = read_description(job.folder, "run", VERSION)["identity"], job.identity()
    if changes := [f"  {key}: was {before[key]}, now {now.get(key)}" for key in before if before[key] != now.get(key)]:
        raise NovadistError(
            f"run.dir: {job.folder} already holds a different run, which is left as it is:\n"
            + "\n".join(changes)
            + "\nChoose another run.dir."
        )


@contextmanager
def claim(job: Job) -> Iterator[None]:
    """Hold the folder for `job`: it is new, or the same experiment and not running anywhere else."""
    folder = job.folder
    foreign = folder.exists() and not (folder / "run.json").exists()
    if foreign and (not folder.is_dir() or any(not entry.name.startswith(".") for entry in folder.iterdir())):
        raise NovadistError(f"run.dir: {folder} already exists and is not a run. Choose a new or empty folder.")
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / ".lock").acquire(timeout=0)
    except Timeout as error:
        raise NovadistError(f"run.dir: another run is using {folder} right now.") from error
    with lock:
        if (folder / "run.json").exists():
            _refuse_another_experiment(job)
        else:
            write_description(folder, "run", VERSION, {"identity": job.identity()})
        if not is_finished(folder):
            with atomic(folder / "config.yaml") as draft:
                draft.write_text(job.config.as_yaml(), encoding="utf-8")
        yield


def is_finished(folder: Path) -> bool:
    return (folder / "summary.json").exists() and (folder / "model").exists()


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    with (folder / "metrics.jsonl").open(encoding="utf-8") as file:
        return [json.loads(line) for line in file if line.endswith("\n")]


class MetricsLog:
    """metrics.jsonl, cut back to the first `steps` rows: those after a checkpoint are about to be run again."""

    def __init__(self, folder: Path, steps: int) -> None:
        self.path = folder / "metrics.jsonl"
        self.path.touch()
        with self.path.open("r+b") as file:
            file.truncate(sum(len(line) for line in islice(file, steps) if line.endswith(b"\n")))

    def append(self, row: dict[str, Any]) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row, ensure_ascii=False) + "\n")
