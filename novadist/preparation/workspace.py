"""The output folder while `prepare` works in it."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from novadist.data.dataset import SHARDS, UNFINISHED
from novadist.errors import NovadistError
from novadist.storage.disk_errors import explaining_disk_errors
from novadist.storage.files import remove_drafts
from novadist.storage.paths import AnyPath, remove


def check_free(out: AnyPath) -> None:
    """Refuse a path that holds anything but an unfinished preparation."""
    if (out / "dataset.json").exists():
        raise NovadistError(f"{out} already holds a dataset, which is never overwritten. Name another folder.")
    if out.exists() and not (out / UNFINISHED).is_dir() and (not out.is_dir() or any(out.iterdir())):
        raise NovadistError(f"{out} exists and is not an empty folder. Name a new or empty one.")


@contextmanager
def workspace(out: Path) -> Iterator[Path]:
    """A hidden folder in `out`, for this process alone. It stays if the block fails, for the next attempt."""
    from filelock import FileLock, Timeout

    work = out / UNFINISHED
    check_free(out)
    with explaining_disk_errors(out):
        work.mkdir(parents=True, exist_ok=True)
        try:
            # The wait is for the workers of a killed attempt to go.
            with FileLock(work / "lock", timeout=1):
                check_free(out)
                if (out / SHARDS).exists():  # the last attempt stopped while it was publishing
                    (out / SHARDS).rename(work / SHARDS)
                try:
                    yield work
                finally:
                    for folder in (out, work, work / SHARDS):  # workers are killed, and delete nothing themselves
                        remove_drafts(folder)
        except Timeout as error:
            raise NovadistError(f"Another novadist prepare is writing to {out}.") from error
    shutil.rmtree(work)


def publish_shards(work: Path, names: set[str]) -> None:
    """Move these shards into view, and drop what attempts with other inputs left."""
    for file in (work / SHARDS).iterdir():
        if f"{SHARDS}/{file.name}" not in names:
            remove(file)
    (work / SHARDS).rename(work.parent / SHARDS)
