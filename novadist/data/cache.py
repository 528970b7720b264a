"""A dataset's entry in the feature cache, as training fills and reads it.

Every worker knows its chunks from the dataset alone. Clips that another entry holds are copied, and not encoded.
"""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import Tensor

from novadist.data.catalogue import Catalogue, Located, listed_clips
from novadist.data.chunks import Chunks
from novadist.data.dataset import Dataset
from novadist.data.features import FeatureKind, as_bytes
from novadist.data.options import DataOptions
from novadist.storage.s3 import StoreError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Extractor:
    """The frozen layers whose output is cached."""

    kind: FeatureKind
    load: Callable[[], object]
    """Loads them, which also shows under which other digests the cache may know them."""
    encode: Callable[[list[np.ndarray]], Tensor]
    """Waveforms to packed frames."""
    most_samples: float
    """In one call of `encode`, so that a stop need not wait long."""


class FeatureCache(Chunks):
    def __init__(self, options: DataOptions, dataset: Dataset, extractor: Extractor) -> None:
        kind, samples = extractor.kind, dataset.samples.astype(np.int64)
        super().__init__(options, kind.name(dataset.fingerprint, dataset.augmentation), kind.clip_bytes(samples))
        self.dataset, self.extractor = dataset, extractor
        self._catalogue = Catalogue(options, kind, dataset.augmentation)
        self._window_bytes = kind.window_bytes(samples)
        self._uploads = True

    @cached_property
    def _elsewhere(self) -> Located:
        return Located(self._catalogue, listed_clips(self.dataset), own_entry=False)

    def expect(self, chunks: list[int]) -> None:
        """Before computing these. The encoder is loaded only if they seem to need it, and then shows if they do."""
        if not all(self._elsewhere.found[self.rows(chunk)].all() for chunk in chunks):
            self.extractor.load()
            del self._elsewhere

    def publish(self) -> None:
        """Let other datasets find their clips in this entry."""
        if self._catalogue.lacks(self.folder.name) and any(map(self.has, range(len(self.sizes)))):
            self._catalogue.add(listed_clips(self.dataset))

    def audio(self, chunk: int) -> dict[int, np.ndarray]:
        """The chunk's clips that no other entry holds, by row."""
        rows = [row for row in self.rows(chunk) if not self._elsewhere.found[row]]
        return dict(zip(rows, self.dataset.read_rows(rows), strict=True))

    def compute(self, chunk: int, audio: dict[int, np.ndarray]) -> Iterator[None]:
        """Encode the chunk's `audio` and store it, with a pause between pieces. Raises OSError if the disk fails."""
        # The file comes first, so that nothing is computed for a folder that cannot be written.
        with self.writing(chunk) as append:
            copied = {row: self._elsewhere.read(row) for row in self.rows(chunk)}
            clips = [audio[row] if row in audio else self.dataset.read(row) for row in copied if not copied[row]]
            windows = [window for clip in clips for window in self.extractor.kind.windows.cut(clip)]
            pieces = np.cumsum([0, *map(len, windows)])[:-1] // self.extractor.most_samples
            encoded = bytearray()
            for number in np.unique(pieces):
                if number:
                    yield
                encoded += as_bytes(self.extractor.encode([windows[i] for i in np.flatnonzero(pieces == number)]))
            left = memoryview(encoded)
            for row, frames in copied.items():
                if not frames:
                    size = self._starts[row + 1] - self._starts[row]
                    frames, left = left[:size], left[size:]
                append(frames)
        if self.store and self._uploads:
            try:
                (self.store / self.path(chunk).name).upload(self.path(chunk))
            except StoreError as error:  # this run has its copy
                self._uploads = False
                log.warning("The features of %s stay on this machine. %s", self.dataset.path, error)

    def read_into(self, buffer: memoryview, offsets: np.ndarray, rows: np.ndarray, windows: np.ndarray) -> np.ndarray:
        """Put the frames of each row's window at its offset, in bytes. Returns which of them the cache had."""
        sizes = self._window_bytes[rows]
        found = self.read_windows(buffer, offsets, rows, windows, sizes)
        # A cache that takes no more may still hold them for another dataset.
        for index in np.flatnonzero(~found).tolist():
            if frames := self._elsewhere.read(rows[index]):
                size, offset = sizes[index], offsets[index]
                buffer[offset : offset + size], found[index] = frames[windows[index] * size :][:size], True
        return found
