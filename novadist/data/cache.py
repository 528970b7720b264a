"""The frames of one dataset under one frozen encoder, kept on disk.

A chunk is the raw frames of all windows of `CHUNK_CLIPS` consecutive clips, and then their CRC-32. Frame counts
follow from the index, so a chunk needs no header, and workers or runs that write the same chunk write the same
bytes. With a store on S3, a chunk that one machine has computed is fetched by the others.
"""

import functools
import hashlib
import logging
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from novadist.data.clips import Windows
from novadist.data.dataset import Dataset, read_clips
from novadist.data.options import DataOptions
from novadist.storage.files import atomic
from novadist.storage.s3 import StoreError

VERSION = 1  # a chunk with no checksum has another size, and so is replaced where it lies
CHUNK_CLIPS = 32
_CHECKSUM_BYTES = 4
log = logging.getLogger(__name__)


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


class FeatureCache:
    def __init__(self, options: DataOptions, dataset: Dataset, windows: Windows, extractor: Extractor) -> None:
        self.dataset, self.windows, self.extractor = dataset, windows, extractor
        fingerprint = f"{VERSION} {dataset.fingerprint} {windows.size} {extractor.dtype} {extractor.identity}"
        fingerprint += dataset.augmentation
        name = f"features/{hashlib.sha256(fingerprint.encode()).hexdigest()[:32]}"
        self.folder, self.store = options.cache_folder / name, options.cache_store and options.cache_store / name
        samples = dataset.column("samples").astype(np.int64)
        self._window_frames = extractor.frame_counts(windows.lengths(samples))
        self._starts = np.concatenate([[0], (self._window_frames * windows.counts(samples)).cumsum()])
        self._mapped = functools.lru_cache(maxsize=4096)(self._map)
        self._whole: dict[int, bool] = {}
        self._uploads = True

    def _rows(self, chunk: int) -> range:
        return range(chunk * CHUNK_CLIPS, min((chunk + 1) * CHUNK_CLIPS, len(self.dataset)))

    def _path(self, chunk: int) -> Path:
        return self.folder / f"{chunk:07}.frames"

    def size(self, chunk: int) -> int:
        """In bytes."""
        rows = self._rows(chunk)
        frames = int(self._starts[rows.stop] - self._starts[rows.start])
        return frames * self.extractor.width * self.extractor.dtype.itemsize + _CHECKSUM_BYTES

    def has(self, chunk: int) -> bool:
        """Whether a file of the right size is there. Only `is_whole` looks into it."""
        try:
            return self._path(chunk).stat().st_size == self.size(chunk)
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
                # Read and not mapped, since a bad sector under a mapping kills the process.
                found, left = zlib.crc32(self._name(chunk)), self.size(chunk) - _CHECKSUM_BYTES
                with self._path(chunk).open("rb") as file:
                    while block := file.read(min(left, 2**20)):
                        found, left = zlib.crc32(block, found), left - len(block)
                    self._whole[chunk] = file.read() == found.to_bytes(_CHECKSUM_BYTES)
            except OSError:
                self._whole[chunk] = False
        return self._whole[chunk]

    def fill(self, chunk: int) -> None:
        """Fetch or compute the chunk, unless it is there and whole. Raises OSError if the disk does not take it."""
        path = self._path(chunk)
        self._whole.pop(chunk, None)  # another worker may have mended it
        if self.store and not self.is_whole(chunk):
            self.folder.mkdir(parents=True, exist_ok=True)
            with suppress(FileNotFoundError):
                (self.store / path.name).download(path)
                self._whole.pop(chunk, None)
        if self.is_whole(chunk):
            return
        with atomic(path) as draft:  # first, so that nothing is computed for a folder that cannot be written
            clips = read_clips([(self.dataset, row) for row in self._rows(chunk)])
            crops = [crop for clip in clips for crop in self.windows.cut(clip)]
            frames = self.extractor.encode(crops).cpu().contiguous().view(torch.uint8).numpy().data
            with draft.open("wb") as file:
                file.write(frames)
                file.write(zlib.crc32(frames, zlib.crc32(self._name(chunk))).to_bytes(_CHECKSUM_BYTES))
        self._whole[chunk] = True
        if self.store and self._uploads:
            try:
                (self.store / path.name).upload(path)
            except StoreError as error:  # this run has its copy
                self._uploads = False
                log.warning("The features of %s stay on this machine. %s", self.dataset.path, error)

    def drop(self, chunk: int) -> None:
        with suppress(OSError):
            self._path(chunk).unlink()
        self._whole.pop(chunk, None)

    def _map(self, chunk: int) -> Tensor:
        dtype = self.extractor.dtype
        count = (self.size(chunk) - _CHECKSUM_BYTES) // dtype.itemsize
        values = torch.from_file(str(self._path(chunk)), shared=False, size=count, dtype=dtype)
        return values.view(-1, self.extractor.width)

    def read(self, row: int, window: int) -> Tensor | None:
        """The frames (frames, width) of one window of one clip, if they are on the disk and whole."""
        chunk, count = row // CHUNK_CLIPS, int(self._window_frames[row])
        if not self.is_whole(chunk):
            return None
        start = int(self._starts[row] - self._starts[chunk * CHUNK_CLIPS]) + window * count
        try:
            return self._mapped(chunk)[start : start + count]
        except RuntimeError:  # someone has emptied the cache meanwhile
            self._whole.pop(chunk, None)
            return None
