"""The feature cache as prediction uses it: a dataset's clips are read from it, and the others are added to it.

Only the clips that were asked for are encoded, so they make entries of their own, and not the dataset's.
"""

import logging
import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from ruamel.yaml import YAML, YAMLError
from safetensors import safe_open

from novadist.data.catalogue import Catalogue, Located, listed_clips
from novadist.data.chunks import disk_room
from novadist.data.dataset import Dataset
from novadist.data.features import FeatureKind, Frames, as_bytes, tensors_digest
from novadist.data.options import DataOptions
from novadist.errors import NovadistError
from novadist.inference.saved import WEIGHTS
from novadist.storage.paths import AnyPath, is_local, on_disk

# New features are written when there are this many, which is all that a killed process loses.
ENTRY_CLIPS, ENTRY_BYTES = 1024, 2**26
log = logging.getLogger(__name__)


class StoredClip(NamedTuple):
    """A row of a prepared dataset."""

    dataset: Dataset
    row: int
    audio: np.ndarray | None = None
    """If it has been read already."""


Clip = np.ndarray | StoredClip


def sample_count(clip: Clip) -> int:
    return int(clip.dataset.samples[clip.row]) if isinstance(clip, StoredClip) else len(clip)


def waveforms(clips: Sequence[Clip]) -> list[np.ndarray]:
    """Rows that follow each other are read together."""
    found: list[np.ndarray] = []
    for dataset, group in groupby(
        clips, lambda c: c.dataset if isinstance(c, StoredClip) and c.audio is None else None
    ):
        if dataset is None:
            found += [np.asarray(clip.audio if isinstance(clip, StoredClip) else clip) for clip in group]
        else:
            found += dataset.read_rows([clip.row for clip in group if isinstance(clip, StoredClip)])
    return found


def stored_encoder_digest(folder: AnyPath) -> str:
    """The `tensors_digest` of the encoder that a model holds."""

    def tensor(name: str) -> torch.Tensor:
        with safe_open(path, "pt") as stored:  # anew each time, or the whole file would stay in memory
            return stored.get_tensor(name)

    with on_disk(folder / WEIGHTS) as path:
        with safe_open(path, "pt") as stored:
            names = [name for name in stored.keys() if name.startswith("encoder.")]  # noqa: SIM118 (no dict)
        return tensors_digest((name.removeprefix("encoder."), tensor(name)) for name in names)


def cache_options(folder: AnyPath) -> DataOptions:
    """The limit and the folder that the model's run had, if it still lies in one.

    The run may be a stranger's, so only a folder that this user has made is taken, and never a bucket.
    """
    with suppress(OSError, YAMLError, LookupError, TypeError, ValueError, NovadistError):
        if is_local(folder) and (folder.parent / "run.json").exists():
            data = YAML(typ="safe", pure=True).load(folder.parent / "config.yaml")["data"]
            run = DataOptions(cache_dir=data["cache_dir"], cache_limit_gb=data["cache_limit_gb"])
            features = run.cache_folder / "features"
            is_own = features.is_dir() and features.stat().st_uid == os.geteuid()
            return DataOptions(cache_dir=run.cache_folder if is_own else None, cache_limit_gb=run.cache_limit_gb)
    return DataOptions()


class _DatasetFeatures:
    def __init__(self, options: DataOptions, kind: FeatureKind, dataset: Dataset) -> None:
        self.catalogue, self.clips = Catalogue(options, kind, dataset.augmentation), listed_clips(dataset)
        self.located = Located(self.catalogue, self.clips)
        self.new: dict[int, memoryview] = {}

    def write(self) -> None:
        """Raises OSError if the disk fails."""
        clips, frames, self.new = self.clips[list(self.new)], list(self.new.values()), {}
        if not frames:
            return
        entry = self.catalogue.entry(clips)
        self.catalogue.add(clips)
        for chunk in range(len(entry.sizes)):
            with entry.writing(chunk) as append:
                for row in entry.rows(chunk):
                    append(frames[row])


class CachedFeatures:
    """For one pass over some clips. Call `flush` at its end."""

    def __init__(self, options: DataOptions, kind: FeatureKind) -> None:
        self.options, self.kind = options, kind
        self._datasets: dict[Dataset, _DatasetFeatures] = {}
        self._used, self._waiting_clips, self._waiting_bytes, self._writes = 0, 0, 0, True

    def frames(self, clips: Sequence[Clip], encode: Callable[[Sequence[Clip]], Frames]) -> Frames:
        """What `encode` would give, but on the host. It gets only the clips that the cache lacks."""
        kind, samples = self.kind, np.array(list(map(sample_count, clips)))
        lengths = kind.frame_counts(samples, pooled=True).repeat(kind.windows.counts(samples))
        found = [self._of(clip).located.read(clip.row) if isinstance(clip, StoredClip) else None for clip in clips]
        missing = [index for index, frames in enumerate(found) if not frames]
        left = as_bytes(encode([clips[index] for index in missing]).frames) if missing else memoryview(b"")
        packed = bytearray()
        for clip, frames, size in zip(clips, found, kind.clip_bytes(samples).tolist(), strict=True):
            if not frames:
                frames, left = left[:size], left[size:]
                if isinstance(clip, StoredClip):
                    self._keep(clip, frames)
            packed += frames
        if self._waiting_clips >= ENTRY_CLIPS or self._waiting_bytes >= ENTRY_BYTES:
            self.flush()
        return Frames(torch.frombuffer(packed, dtype=kind.precision).view(-1, kind.width), lengths.tolist())

    def _of(self, clip: StoredClip) -> _DatasetFeatures:
        if clip.dataset not in self._datasets:
            self._datasets[clip.dataset] = features = _DatasetFeatures(self.options, self.kind, clip.dataset)
            self._used += int(self.kind.clip_bytes(features.clips["samples"][features.located.found]).sum())
        return self._datasets[clip.dataset]

    def _keep(self, clip: StoredClip, frames: memoryview) -> None:
        if not self._writes:
            return
        needed = self._used + self._waiting_bytes + len(frames)
        if needed > self.options.cache_limit_gb * 1e9:
            self._stop_writing(f"they would take over {self.options.cache_limit_gb:g} GB")
        elif needed > disk_room(self.options.cache_folder, self._used):
            self._stop_writing("its disk is nearly full")
        else:
            self._of(clip).new[clip.row] = memoryview(bytes(frames))  # a copy, so that its batch can go
            self._waiting_clips += 1
            self._waiting_bytes += len(frames)

    def flush(self) -> None:
        self._used += self._waiting_bytes
        self._waiting_clips = self._waiting_bytes = 0
        for features in self._datasets.values():
            try:
                features.write()
            except OSError as error:
                self._stop_writing(os.strerror(error.errno) if error.errno else str(error))

    def _stop_writing(self, reason: str) -> None:
        if self._writes:
            self._writes, folder = False, self.options.cache_folder
            log.warning(
                "%s takes no more features (%s), so some clips will be encoded again next time.", folder, reason
            )
