"""One holder at a time for a folder: by a file lock on a disk, and by a lease on S3, which has no locks."""

import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path

from novadist.errors import NovadistError, explaining_disk_errors
from novadist.storage.paths import AnyPath, is_local
from novadist.storage.s3 import S3Path, StoreError

RENEW_SECONDS = 3.0
EXPIRY_SECONDS = 30.0


def _wait_for_others(leases: S3Path, mine: S3Path, refusal: str) -> None:
    """Each contender writes before it lists, so two can both lose but never both win. Times are the server's."""
    first_seen: dict[str, float] = {}
    while True:
        mine.write_bytes(b"")
        renewed = {entry.base_name: entry.mtime.timestamp() for entry in leases.listing() if entry.is_file}
        now = renewed.pop(mine.name)
        if any(first_seen.setdefault(name, when) != when for name, when in renewed.items()):
            raise NovadistError(refusal)
        if all(now - when > EXPIRY_SECONDS for when in renewed.values()):
            for name in renewed:
                (leases / name).remove()  # its holder was killed
            return
        time.sleep(RENEW_SECONDS / 3)


@contextmanager
def _lease(folder: S3Path, refusal: str) -> Iterator[None]:
    leases, ended = folder / ".leases", threading.Event()
    mine = leases / uuid.uuid4().hex

    def renew() -> None:
        while not ended.wait(RENEW_SECONDS):
            with suppress(StoreError):  # the holder's own requests report an outage
                mine.write_bytes(b"")

    renewer = threading.Thread(target=renew, daemon=True)
    reachable = True
    try:
        _wait_for_others(leases, mine, refusal)
        renewer.start()
        yield
    except StoreError:
        reachable = False
        raise
    finally:
        ended.set()
        if reachable and renewer.is_alive():
            renewer.join()
        with suppress(StoreError):  # the lease then runs out by itself
            mine.remove(patient=reachable)


@contextmanager
def _file_lock(folder: Path, refusal: str, wait_seconds: float) -> Iterator[None]:
    from filelock import FileLock, Timeout

    try:
        with explaining_disk_errors(folder):
            folder.mkdir(parents=True, exist_ok=True)
            lock = FileLock(folder / ".lock").acquire(timeout=wait_seconds)
    except Timeout as error:
        raise NovadistError(refusal) from error
    with lock:
        yield


def lock_folder(folder: AnyPath, refusal: str, wait_seconds: float = 0) -> AbstractContextManager[None]:
    """Lock `folder`, or raise `refusal` if another process has. A holder that was killed does not count.

    A file lock is tried for `wait_seconds`. A lease is watched until it is renewed or runs out.
    """
    return _file_lock(folder, refusal, wait_seconds) if is_local(folder) else _lease(folder, refusal)
