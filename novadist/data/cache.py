"""The frames of one dataset under one frozen encoder, kept on disk.

A chunk is the raw frames of all windows of `CHUNK_CLIPS` consecutive clips. Frame counts follow from the index,
so a chunk needs no header, and workers or runs that write the same chunk write the same bytes.
With a store on S3, a chunk that one machine has computed is fetched by the others.
"""

import functools
import hashlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from novadist.data.dataset import Dataset, read_clips
from novadist.data.options import DataOptions
from novadist.data.windows import Windows
from novadist.files import atomic

VERSION = 1
CHUNK_CLIPS = 32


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
        fingerprint += dataset.treatment
        name = f"features/{hashlib.sha256(fingerprint.encode()).hexdigest()[:32]}"
        self.folder, self.store = options.cache_folder / name, options.cache_store and options.cache_store / name
        samples = dataset.column("samples").astype(np.int64)
        self._window_frames = extractor.frame_counts(windows.lengths(samples))
        self._starts = np.concatenate([[0], (self._window_frames * windows.counts(samples)).cumsum()])
        self._mapped = functools.lru_cache(maxsize=4096)(self._map)

    @staticmethod
    def chunks_of(rows: np.ndarray) -> list[int]:
        return np.unique(rows // CHUNK_CLIPS).tolist()

    def _rows(self, chunk: int) -> range:
        return range(chunk * CHUNK_CLIPS, min((chunk + 1) * CHUNK_CLIPS, len(self.dataset)))

    def _path(self, chunk: int) -> Path:
        return self.folder / f"{chunk:07}.frames"

    def size(self, chunk: int) -> int:
        """In bytes."""
        rows = self._rows(chunk)
        frames = int(self._starts[rows.stop] - self._starts[rows.start])
        return frames * self.extractor.width * self.extractor.dtype.itemsize

    def has(self, chunk: int) -> bool:
        return self._path(chunk).is_file() and self._path(chunk).stat().st_size == self.size(chunk)

    def fill(self, chunk: int) -> None:
        path = self._path(chunk)
        if self.store and not self.has(chunk):
            with suppress(FileNotFoundError), atomic(path) as draft:
                (self.store / path.name).download(draft)
        if not self.has(chunk):
            clips = read_clips([(self.dataset, row) for row in self._rows(chunk)])
            crops = [crop for clip in clips for crop in self.windows.cut(clip)]
            frames = self.extractor.encode(crops).cpu().contiguous()
            with atomic(path) as draft:
                draft.write_bytes(frames.view(torch.uint8).numpy().data)
            if self.store:
                (self.store / path.name).upload(path)

    def _map(self, chunk: int) -> Tensor:
        self.fill(chunk)  # where nodes do not share the cache's disk, another node made this chunk
        dtype = self.extractor.dtype
        values = torch.from_file(
            str(self._path(chunk)), shared=False, size=self.size(chunk) // dtype.itemsize, dtype=dtype
        )
        return values.view(-1, self.extractor.width)

    def read(self, row: int, window: int) -> Tensor:
        """The frames (frames, width) of one window of one clip."""
        chunk, count = row // CHUNK_CLIPS, int(self._window_frames[row])
        start = int(self._starts[row] - self._starts[chunk * CHUNK_CLIPS]) + window * count
        return self._mapped(chunk)[start : start + count]
