"""The folder of a run: claiming it, and the right to write in it."""

import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from novadist.errors import NovadistError
from novadist.storage.files import atomic, read_description, remove_drafts, write_description
from novadist.storage.lock import lock_folder
from novadist.storage.paths import AnyPath, entries
from novadist.training.format_1 import upgraded
from novadist.training.job import Job

VERSION = 1
METRICS = "metrics.jsonl"


def _refuse_occupied(folder: AnyPath, kind: str, version: int, now: dict[str, Any]) -> None:
    """The folder must be new, or hold this same experiment."""
    if not (folder / f"{kind}.json").exists():
        if folder.is_file() or any(not entry.name.startswith(".") for entry in entries(folder)):
            raise NovadistError(f"run.dir: {folder} already exists and is not a {kind}. Choose a new or empty folder.")
        return
    before = upgraded(read_description(folder, kind, version)["identity"])
    if changes := [f"  {key}: was {before[key]}, now {now.get(key)}" for key in before if before[key] != now.get(key)]:
        raise NovadistError(
            f"run.dir: {folder} already holds a different {kind}, which is left as it is:\n"
            + "\n".join(changes)
            + "\nChoose another run.dir."
        )


@contextmanager
def claim_folder(folder: AnyPath, kind: str, version: int, identity: dict[str, Any]) -> Iterator[None]:
    """Hold the folder of a run, sweep or study: it is new, or the same experiment and not running anywhere else."""
    _refuse_occupied(folder, kind, version, identity)  # before a lock is left in someone else's folder
    with lock_folder(folder, f"run.dir: another {kind} is using {folder} right now."):
        _refuse_occupied(folder, kind, version, identity)
        if not (folder / f"{kind}.json").exists():
            write_description(folder, kind, version, {"identity": identity})
        yield


@contextmanager
def claim(job: Job) -> Iterator[None]:
    folder = job.folder
    with claim_folder(folder, "run", VERSION, job.identity()):
        if not is_finished(folder):
            remove_drafts(folder)
            with atomic(folder / "config.yaml") as draft:
                draft.write_text(job.config.as_yaml(), encoding="utf-8")
        yield


def is_finished(folder: AnyPath) -> bool:
    return (folder / "summary.json").exists() and (folder / "model").exists()


class WriteToken:
    """The right to write a run's files, which the newest leading worker takes from the one before.

    The claim is the driver's. A worker can outlive its driver or be cut off from it, and still reach the folder.
    """

    def __init__(self, folder: AnyPath) -> None:
        self._file, self._token = folder / ".writer", uuid.uuid4().hex.encode()
        with atomic(self._file) as draft:
            draft.write_bytes(self._token)

    def check(self) -> None:
        if self._file.read_bytes() != self._token:
            raise NovadistError("A newer start of this run has taken over its folder, so this one ends.")


def read_metrics(folder: AnyPath) -> list[dict[str, Any]]:
    return [json.loads(line) for line in (folder / METRICS).read_bytes().split(b"\n")[:-1]]
