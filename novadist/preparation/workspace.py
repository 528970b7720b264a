"""The output folder while `prepare` works in it. A dataset for S3 is staged on this machine's disk, then uploaded."""

import hashlib
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from novadist.data.dataset import SHARDS, UNFINISHED
from novadist.environment import local_cache_folder
from novadist.errors import DiskError, NovadistError, explaining_disk_errors
from novadist.storage.files import remove_drafts
from novadist.storage.lock import lock_folder
from novadist.storage.paths import AnyPath, remove
from novadist.storage.s3 import S3Path, endpoint

_DESTINATION = ".destination"


def check_free(out: AnyPath) -> None:
    """Refuse a path that holds anything but an unfinished preparation."""
    if (out / "dataset.json").exists():
        raise NovadistError(f"{out} already holds a dataset, which is never overwritten. Name another folder.")
    if out.exists() and not (out / UNFINISHED).is_dir() and (not out.is_dir() or any(out.iterdir())):
        raise NovadistError(f"{out} exists and is not an empty folder. Name a new or empty one.")


@contextmanager
def _claimed(out: AnyPath) -> Iterator[None]:
    """Lock `out` for this process. It is checked before, so that a refusal writes nothing, and again once locked."""
    check_free(out)
    # The wait is for the workers of a killed attempt to go.
    with lock_folder(out / UNFINISHED, f"Another novadist prepare is writing to {out}.", wait_seconds=1):
        check_free(out)
        yield


@contextmanager
def workspace(out: Path) -> Iterator[Path]:
    """A hidden folder in `out`, for this process alone. It stays if the block fails, for the next attempt."""
    work = out / UNFINISHED
    with explaining_disk_errors(out), _claimed(out):
        if (out / SHARDS).exists():  # the last attempt stopped while it was publishing
            (out / SHARDS).rename(work / SHARDS)
        try:
            yield work
        finally:
            for folder in (out, work, work / SHARDS):  # workers are killed, and delete nothing themselves
                remove_drafts(folder)
    shutil.rmtree(work)


def publish_shards(work: Path, names: set[str]) -> None:
    """Move these shards into view, and drop what attempts with other inputs left."""
    for file in (work / SHARDS).iterdir():
        if f"{SHARDS}/{file.name}" not in names:
            remove(file)
    (work / SHARDS).rename(work.parent / SHARDS)


@contextmanager
def staged_for(out: S3Path, inputs: str) -> Iterator[Path]:
    """A local folder, which becomes `out` if the block succeeds. Otherwise it stays, for the same `inputs`."""
    uploads, destination = local_cache_folder() / "uploads", f"{endpoint()} {out}"
    staged = uploads / hashlib.sha256(f"{out} {inputs}".encode()).hexdigest()[:16]
    if (out / "dataset.json").exists():  # the last attempt may have been killed between its upload and its clean-up
        _remove_staged(uploads, destination)
    with _claimed(out):
        try:
            with explaining_disk_errors(uploads):
                uploads.mkdir(parents=True, exist_ok=True)
                staged.with_suffix(_DESTINATION).write_text(destination, encoding="utf-8")
            yield staged
        except DiskError as error:
            raise NovadistError(error.message_for(staged, "set NOVADIST_CACHE to another folder")) from error
        (out / SHARDS).remove()  # an earlier attempt may have had other inputs
        out.upload(staged)
    (out / UNFINISHED).remove()
    _remove_staged(uploads, destination)


def _remove_staged(uploads: Path, destination: str) -> None:
    """All that was staged for a dataset that now exists, from whatever inputs: no attempt can continue."""
    for note in uploads.glob(f"*{_DESTINATION}"):
        with suppress(OSError):
            if note.read_text(encoding="utf-8") == destination:
                remove(note.with_suffix(""))
                note.unlink()
