"""An entry of the feature cache: the frames of a list of clips, in a folder of chunks.

A chunk is the raw frames of all windows of `CHUNK_CLIPS` consecutive clips, and then their CRC-32. Frame counts
follow from the clips' lengths, so a chunk needs no header. With a store on S3, a chunk that one machine has computed
is fetched by the others.
"""

import os
import shutil
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np

from novadist.data.options import DataOptions
from novadist.storage.files import atomic
from novadist.storage.paths import AnyPath, filesystem

CHUNK_CLIPS = 32
# The cache leaves this fraction of the available disk space free.
HEADROOM = 0.2
_CHECKSUM_BYTES = 4


def _file_name(chunk: int) -> str:
    return f"{chunk:07}.frames"


def existing_ancestor(folder: Path) -> Path:
    """The folder or, while it does not exist, the one that it will be made in."""
    return next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))  # noqa: PTH110


def disk_room(folder: Path, used: int, reserved: int = 0) -> float:
    """The bytes that a command's features may take on the disk of `folder`, with those that it has `used` there.

    Those count as room so that each start chooses the same, and does not eat into the rest.
    """
    room = used + shutil.disk_usage(existing_ancestor(folder)).free
    return room - max(HEADROOM * room, reserved)


class Chunks:
    def __init__(self, options: DataOptions, name: str, clip_bytes: np.ndarray) -> None:
        self.folder = options.cache_folder / "features" / name
        self.store = options.cache_store and options.cache_store / "features" / name
        self._starts = np.concatenate([[0], clip_bytes.cumsum()])
        self.sizes = np.diff(self._starts[:-1:CHUNK_CLIPS], append=self._starts[-1]) + _CHECKSUM_BYTES
        """Of each chunk, in bytes."""
        self._whole: dict[int, bool] = {}

    def rows(self, chunk: int) -> range:
        return range(chunk * CHUNK_CLIPS, min((chunk + 1) * CHUNK_CLIPS, len(self._starts) - 1))

    def path(self, chunk: int) -> Path:
        return self.folder / _file_name(chunk)

    def has(self, chunk: int) -> bool:
        """Whether a file of the right size is there. Only `is_whole` looks into it."""
        try:
            return bool(self.path(chunk).stat().st_size == self.sizes[chunk])
        except OSError:
            return False

    def available(self) -> np.ndarray:
        """The same for all chunks, on the disk or in the store."""
        found = np.zeros(len(self.sizes), dtype=bool)
        folders: list[AnyPath] = [self.folder, self.store] if self.store else [self.folder]
        for folder in folders:
            with suppress(OSError):
                if listed := filesystem(folder).file_sizes(folder):
                    found |= self.sizes == [listed.get(_file_name(chunk), 0) for chunk in range(len(found))]
        return found

    def _first_checksum(self, chunk: int) -> int:
        """The checksum covers the name too, so that a chunk under another's does not pass."""
        return zlib.crc32(f"{self.folder.name} {chunk}".encode())

    def is_whole(self, chunk: int) -> bool:
        """A chunk is checked once in a run, so that reading it again costs nothing."""
        if chunk not in self._whole:
            if not self.has(chunk):
                return False
            try:
                found, left = self._first_checksum(chunk), int(self.sizes[chunk]) - _CHECKSUM_BYTES
                with self.path(chunk).open("rb") as file:
                    while block := file.read(min(left, 2**20)):
                        found, left = zlib.crc32(block, found), left - len(block)
                    self._whole[chunk] = file.read() == found.to_bytes(_CHECKSUM_BYTES)
            except OSError:
                self._whole[chunk] = False
        return self._whole[chunk]

    def trust(self, chunk: int) -> None:
        """Another worker on this disk has checked or written it."""
        self._whole[chunk] = True

    def fetch(self, chunk: int) -> bool:
        """Whether the chunk is whole now, because another process has made it or the store has it."""
        self._whole.pop(chunk, None)
        if self.store and not self.is_whole(chunk):
            self.folder.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                (self.store / _file_name(chunk)).download(self.path(chunk))
                self._whole.pop(chunk, None)
        return self.is_whole(chunk)

    @contextmanager
    def writing(self, chunk: int) -> Iterator[Callable[[memoryview], None]]:
        """Gives a function that appends frames to the chunk. Raises OSError if the disk fails."""
        checksum = self._first_checksum(chunk)

        def append(frames: memoryview) -> None:
            nonlocal checksum
            file.write(frames)
            checksum = zlib.crc32(frames, checksum)

        with atomic(self.path(chunk)) as draft, draft.open("wb") as file:
            yield append
            file.write(checksum.to_bytes(_CHECKSUM_BYTES))
        self._whole[chunk] = True

    def content(self, chunk: int) -> bytes:
        """For another node. It has the chunk's size even if the file has just gone, and then fails its checksum."""
        with suppress(OSError):
            if len(content := self.path(chunk).read_bytes()) == self.sizes[chunk]:
                return content
        return bytes(int(self.sizes[chunk]))

    def receive(self, chunk: int, content: memoryview) -> None:
        """Store another node's `content`, if it is whole. Raises OSError if the disk does not take it."""
        found = zlib.crc32(content[:-_CHECKSUM_BYTES], self._first_checksum(chunk))
        if found == int.from_bytes(content[-_CHECKSUM_BYTES:]):
            with atomic(self.path(chunk)) as draft:
                draft.write_bytes(content)
            self._whole[chunk] = True

    def drop(self, chunk: int) -> None:
        with suppress(OSError):
            self.path(chunk).unlink()
        self._whole.pop(chunk, None)

    def read_clip(self, row: int) -> memoryview | None:
        """The frames of all its windows, if they are on the disk and whole."""
        size = self._starts[row + 1 : row + 2] - self._starts[row]
        buffer = memoryview(bytearray(int(size[0])))
        return buffer if self.read_windows(buffer, 0 * size, np.array([row]), 0 * size, size)[0] else None

    def read_windows(
        self, buffer: memoryview, offsets: np.ndarray, rows: np.ndarray, windows: np.ndarray, sizes: np.ndarray
    ) -> np.ndarray:
        """Put the frames of each row's window at its offset, in bytes. Returns which were on the disk and whole.

        Chunks are read and not mapped: mapped pages would count as this process's memory.
        """
        chunks = rows // CHUNK_CLIPS
        starts = self._starts[rows] - self._starts[chunks * CHUNK_CLIPS] + windows * sizes
        found, folder = np.zeros(len(rows), dtype=bool), str(self.folder)
        wanted = zip(chunks.tolist(), range(len(rows)), starts.tolist(), sizes.tolist(), offsets.tolist(), strict=True)
        for chunk, reads in groupby(wanted, itemgetter(0)):
            if not self.is_whole(chunk):
                continue
            try:
                file = os.open(f"{folder}/{_file_name(chunk)}", os.O_RDONLY)  # pathlib would take most of the time
                try:
                    for _, index, start, size, offset in reads:
                        found[index] = os.preadv(file, [buffer[offset : offset + size]], start) == size
                finally:
                    os.close(file)
            except OSError:  # someone has emptied the cache meanwhile
                self._whole.pop(chunk, None)
        return found
