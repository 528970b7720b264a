"""The frames of one dataset under one frozen encoder, kept on disk.

A chunk is the raw frames of all windows of `CHUNK_CLIPS` consecutive clips, and then their CRC-32. Frame counts
follow from the index, so a chunk needs no header, and workers or runs that write the same chunk write the same
bytes. With a store on S3, a chunk that one machine has computed is fetched by the others.
"""

import hashlib
import logging
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from novadist.data.clips import Windows
from novadist.data.dataset import Dataset
from novadist.data.options import DataOptions
from novadist.storage.files import atomic
from novadist.storage.s3 import StoreError

VERSION = 1  # a chunk with no checksum has another size, and so is replaced where it lies
CHUNK_CLIPS = 32
_CHECKSUM_BYTES = 4
log = logging.getLogger(__name__)


def _file_name(chunk: int) -> str:
    return f"{chunk:07}.frames"


@dataclass(frozen=True)
class Extractor:
    """The frozen layers whose output is cached."""

    identity: str
    """Differs whenever the output could."""
    encode: Callable[[list[np.ndarray]], Tensor]
    """Waveforms to packed frames."""
    frame_counts: Callable[[np.ndarray], np.ndarray]
    width: int
    dtype: torch.dtype
    most_samples: float
    """In one call of `encode`, so that a stop need not wait long."""


class FeatureCache:
    def __init__(self, options: DataOptions, dataset: Dataset, windows: Windows, extractor: Extractor) -> None:
        self.dataset, self.windows, self.extractor = dataset, windows, extractor
        fingerprint = f"{VERSION} {dataset.fingerprint} {windows.size} {extractor.dtype} {extractor.identity}"
        fingerprint += dataset.augmentation
        name = f"features/{hashlib.sha256(fingerprint.encode()).hexdigest()[:32]}"
        self.folder, self.store = options.cache_folder / name, options.cache_store and options.cache_store / name
        samples = dataset.samples.astype(np.int64)
        self._window_bytes = extractor.frame_counts(samples) * extractor.width * extractor.dtype.itemsize
        self._starts = np.concatenate([[0], (self._window_bytes * windows.counts(samples)).cumsum()])
        self.sizes = np.diff(self._starts[:-1:CHUNK_CLIPS], append=self._starts[-1]) + _CHECKSUM_BYTES
        """Of each chunk, in bytes."""
        self._whole: dict[int, bool] = {}
        self._uploads = True

    def _rows(self, chunk: int) -> range:
        return range(chunk * CHUNK_CLIPS, min((chunk + 1) * CHUNK_CLIPS, len(self.dataset)))

    def _path(self, chunk: int) -> Path:
        return self.folder / _file_name(chunk)

    def has(self, chunk: int) -> bool:
        """Whether a file of the right size is there. Only `is_whole` looks into it."""
        try:
            return bool(self._path(chunk).stat().st_size == self.sizes[chunk])
        except OSError:
            return False

    def _name(self, chunk: int) -> bytes:
        """The checksum covers it too, so that a chunk under another's name does not pass."""
        return f"{self.folder.name} {chunk}".encode()

    def is_whole(self, chunk: int) -> bool:
        """A chunk is checked once in a run, so that reading it again costs nothing."""
        if chunk not in self._whole:
            if not self.has(chunk):
                return False
            try:
                found, left = zlib.crc32(self._name(chunk)), int(self.sizes[chunk]) - _CHECKSUM_BYTES
                with self._path(chunk).open("rb") as file:
                    while block := file.read(min(left, 2**20)):
                        found, left = zlib.crc32(block, found), left - len(block)
                    self._whole[chunk] = file.read() == found.to_bytes(_CHECKSUM_BYTES)
            except OSError:
                self._whole[chunk] = False
        return self._whole[chunk]

    def trust(self, chunk: int) -> None:
        """Another worker on this disk has checked or written it."""
        self._whole[chunk] = True

    def audio(self, chunk: int) -> list[np.ndarray]:
        """The chunk's windows."""
        return [crop for clip in self.dataset.read_rows(self._rows(chunk)) for crop in self.windows.cut(clip)]

    def fetch(self, chunk: int) -> bool:
        """Whether the chunk is whole now, because another process has made it or the store has it."""
        self._whole.pop(chunk, None)
        if self.store and not self.is_whole(chunk):
            self.folder.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                (self.store / self._path(chunk).name).download(self._path(chunk))
                self._whole.pop(chunk, None)
        return self.is_whole(chunk)

    def compute(self, chunk: int, audio: list[np.ndarray]) -> Iterator[None]:
        """Encode the chunk's `audio` and store it, with a pause between pieces. Raises OSError if the disk fails."""
        path, checksum = self._path(chunk), zlib.crc32(self._name(chunk))
        piece = np.cumsum([0, *map(len, audio[:-1])]) // self.extractor.most_samples
        # The file comes first, so that nothing is computed for a folder that cannot be written.
        with atomic(path) as draft, draft.open("wb") as file:
            for number in np.unique(piece):
                if number:
                    yield
                encoded = self.extractor.encode([audio[index] for index in np.flatnonzero(piece == number)])
                frames = encoded.cpu().contiguous().view(torch.uint8).numpy().data
                file.write(frames)
                checksum = zlib.crc32(frames, checksum)
            file.write(checksum.to_bytes(_CHECKSUM_BYTES))
        self._whole[chunk] = True
        if self.store and self._uploads:
            try:
                (self.store / path.name).upload(path)
            except StoreError as error:  # this run has its copy
                self._uploads = False
                log.warning("The features of %s stay on this machine. %s", self.dataset.path, error)

    def content(self, chunk: int) -> bytes:
        """For another node. It has the chunk's size even if the file has just gone, and then fails its checksum."""
        with suppress(OSError):
            if len(content := self._path(chunk).read_bytes()) == self.sizes[chunk]:
                return content
        return bytes(int(self.sizes[chunk]))

    def receive(self, chunk: int, content: memoryview) -> None:
        """Store another node's `content`, if it is whole. Raises OSError if the disk does not take it."""
        found = zlib.crc32(content[:-_CHECKSUM_BYTES], zlib.crc32(self._name(chunk)))
        if found == int.from_bytes(content[-_CHECKSUM_BYTES:]):
            with atomic(self._path(chunk)) as draft:
                draft.write_bytes(content)
            self._whole[chunk] = True

    def drop(self, chunk: int) -> None:
        with suppress(OSError):
            self._path(chunk).unlink()
        self._whole.pop(chunk, None)

    def read_into(self, buffer: memoryview, offsets: np.ndarray, rows: np.ndarray, windows: np.ndarray) -> np.ndarray:
        """Put the frames of each row's window at its offset, in bytes. Returns which were on the disk and whole.

        Chunks are read and not mapped: mapped pages would count as this process's memory.
        """
        chunks, sizes = rows // CHUNK_CLIPS, self._window_bytes[rows]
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
