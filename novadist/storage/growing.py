"""Files that are appended to, which an object on S3 cannot be."""

import os
import weakref
from contextlib import ExitStack, suppress
from pathlib import Path

from novadist.storage.places import Place, scratch
from novadist.storage.s3 import S3Path


class GrowingFile:
    """Append to `path`. It is the file itself on a disk, and for S3 a local copy that `save` uploads."""

    def __init__(self, place: Place) -> None:
        self.place = place
        if isinstance(place, S3Path):
            lifetime = ExitStack()
            self.path = lifetime.enter_context(scratch(place.name))
            weakref.finalize(self, lifetime.close)
            with suppress(FileNotFoundError):
                place.download(self.path)
        else:
            self.path = place
            place.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()

    def save(self) -> None:
        """Make what has been appended outlast this machine."""
        if isinstance(self.place, S3Path):
            self.place.upload(self.path)
        else:
            sync(self.path)


def sync(path: Path) -> None:
    """Wait until a file's bytes, or a folder's list of names, are on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
