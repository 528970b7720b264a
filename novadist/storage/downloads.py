"""Pieces of S3 objects, kept on the local disk up to a limit, so that a second epoch need not fetch them."""

import functools
import threading
from contextlib import suppress
from pathlib import Path

from novadist.storage.settings import download_limit_bytes, local_cache_folder

# Each process looks at the folder's size after it has added this share of the limit, and makes room for as much.
_SLACK = 1 / 16


class Downloads:
    """Several processes share the folder with no lock, so a piece may be torn or gone: callers check a checksum."""

    def __init__(self, folder: Path, limit: int) -> None:
        self.folder, self.limit = folder, limit
        self._room, self._counting = 0.0, threading.Lock()

    def _path(self, name: str) -> Path:
        return self.folder / name[:2] / name

    def get(self, name: str) -> bytes | None:
        try:
            return self._path(name).read_bytes()
        except OSError:
            return None

    def put(self, name: str, content: bytes) -> None:
        if len(content) > _SLACK * self.limit:
            return
        with self._counting, suppress(OSError):  # a full or read-only disk only makes the run slower
            if len(content) > self._room:
                self._drop_oldest()
                self._room = _SLACK * self.limit
            self._room -= len(content)
            self._path(name).parent.mkdir(parents=True, exist_ok=True)
            self._path(name).write_bytes(content)

    def _drop_oldest(self) -> None:
        pieces = []
        for path in self.folder.glob("*/*"):
            with suppress(FileNotFoundError):
                found = path.stat()
                pieces.append((found.st_mtime_ns, found.st_size, path))
        kept = 0
        for _, size, path in sorted(pieces, reverse=True):
            kept += size
            if kept > (1 - _SLACK) * self.limit:
                path.unlink(missing_ok=True)


_shared = functools.cache(Downloads)


def downloads() -> Downloads:
    """This machine's."""
    return _shared(local_cache_folder() / "downloads", download_limit_bytes())
