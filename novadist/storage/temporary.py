"""Temporary folders that do not outlast their process for long, even if it is killed.

Each holds a file that its process keeps locked. The system lifts the lock however the process ends, and whoever
then finds the file unlocked deletes the folder. Every command looks at its start, so this does not import filelock.
"""

import fcntl
import functools
import os
import secrets
import shutil
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

DRAFTS = ".*.partial"
_LOCK = ".novadist-lock"


def _signature(folder: Path) -> bytes:
    """A copy that someone made does not match it. Nor does another machine's folder, whose locks may not reach here."""
    return os.fsencode(f"{socket.gethostname()} {folder.resolve()}")


def _delete(folder: Path) -> None:
    """The lock file goes last, so that a deletion that is cut short is taken up again."""
    with suppress(OSError):
        for entry in folder.iterdir():
            if entry.is_dir() and not entry.is_symlink():
                shutil.rmtree(entry)
            elif entry.name != _LOCK:
                entry.unlink(missing_ok=True)
        (folder / _LOCK).unlink(missing_ok=True)
        folder.rmdir()


def remove_abandoned(parent: str | Path | None = None, pattern: str = "*") -> None:
    """Delete this user's temporary folders whose process is gone. `parent` is by default the system's."""
    with suppress(OSError):
        for folder in list(Path(parent or tempfile.gettempdir()).glob(pattern)):
            with suppress(OSError):  # locked, or no folder of ours
                if folder.is_symlink() or folder.stat().st_uid != os.geteuid():
                    continue
                with (folder / _LOCK).open("r+b", buffering=0) as lock:
                    # Read first: a folder is signed only once it is locked, so a new one is never taken for dead.
                    if lock.read(8192) == _signature(folder):
                        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                        lock.close()  # NFS cannot delete a folder with an open file in it
                        _delete(folder)


@contextmanager
def _owned_folder(prefix: str, parent: str | Path | None = None, suffix: str = "") -> Iterator[Path]:
    """A new folder for this user alone. It is deleted after the block or, failing that, by `remove_abandoned`."""
    # Named before it is made, unlike with mkdtemp, so that Ctrl-C at any moment finds a name to delete.
    folder = Path(parent or tempfile.gettempdir()).absolute() / f"{prefix}{secrets.token_urlsafe(6)}{suffix}"
    try:
        folder.mkdir(mode=0o700)
        with (folder / _LOCK).open("wb", buffering=0) as lock:
            with suppress(OSError):  # where there are no locks it stays unsigned, and so is left alone
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                lock.write(_signature(folder))
            yield folder
    finally:
        try:
            _delete(folder)
        except KeyboardInterrupt:
            _delete(folder)
            raise


@contextmanager
def temporary_folder(prefix: str, parent: str | None = None) -> Iterator[Path]:
    """A private folder for the block, named `prefix` and eight more characters. Abandoned ones beside it go first."""
    remove_abandoned(parent)
    with _owned_folder(prefix, parent) as folder:
        yield folder


@contextmanager
def draft_for(path: Path) -> Iterator[Path]:
    """A free path on the disk of `path`, from which a rename can replace it with a file or a folder."""
    # Not for each file: listing a folder of many thousands takes longer than writing one.
    _remove_drafts_once(path.parent, time.monotonic() // 5)
    with _owned_folder(f".{path.name[:50]}.", path.parent, ".partial") as folder:
        yield folder / path.name


@functools.lru_cache(maxsize=64)
def _remove_drafts_once(parent: Path, period: float) -> None:
    remove_abandoned(parent, DRAFTS)
