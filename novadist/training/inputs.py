"""From clips to the frames that the trained layers take: through the frozen layers, or from their cache."""

import hashlib
import shutil
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from novadist.collectives import Collectives
from novadist.data.cache import Extractor, FeatureCache
from novadist.data.clips import Clips
from novadist.data.dataset import read_clips
from novadist.data.loader import prefetched
from novadist.data.windows import Windows
from novadist.encoders.encoder import Encoder, native_precision
from novadist.encoders.families import family
from novadist.encoders.packing import pack, pooled_length
from novadist.encoders.pretrained import load_pretrained
from novadist.model.head import Given
from novadist.progress import Listener, Progress
from novadist.training.job import Job
from novadist.training.start_from import saved_encoder


class Frames(NamedTuple):
    frames: Tensor
    lengths: list[int]


class Inputs:
    """The frozen layers stay outside the engine: they run clip by clip, and ZeRO-3 hangs on unequal calls."""

    def __init__(self, job: Job, ranks: Collectives) -> None:
        self.job, self.ranks, self.frozen = job, ranks, job.config.encoder.freeze
        self.windows = Windows(job.config.data.max_seconds)
        chosen = {"fp32": torch.float32, "bf16": torch.bfloat16}.get(job.config.train.precision)
        self.precision = chosen or native_precision(ranks.device)
        self.caches: list[FeatureCache] = []

    @cached_property
    def encoder(self) -> Encoder:
        """Loaded on first use, which a run on cached features may never come to."""
        return self.load_encoder().to(self.ranks.device)

    def load_encoder(self) -> Encoder:
        config, spec = self.job.config, self.job.encoder
        if config.train.start_from:
            return saved_encoder(config.train.start_from, spec, self.precision)
        return load_pretrained(config.encoder.name, spec, self.precision)

    def frame_counts(self, samples: np.ndarray, pooled: bool = True) -> np.ndarray:
        """How many frames a window of each clip gives the head or, if not `pooled`, the transformer."""
        spec = self.job.encoder
        lengths, places = np.unique(self.windows.lengths(samples), return_inverse=True)
        counts = [family(spec.family).frame_count(spec, int(length)) for length in lengths]
        return np.array([pooled_length(count, spec.pool_frames if pooled else 1) for count in counts])[places]

    @torch.no_grad()
    def _encode(self, waveforms: list[np.ndarray]) -> Frames:
        clips = [torch.from_numpy(waveform) for waveform in waveforms]
        return Frames(*(self.encoder(clips) if self.frozen else self.encoder.front(clips)))

    def _extractor(self) -> Extractor:
        spec = self.job.encoder
        # What cannot change frozen layers' output stays out of the fingerprint, so that more runs share a cache.
        unused = {"name"} if self.frozen else {"name", "layers", "combine", "pool_frames"}
        described = spec.with_dropout(0.0).model_dump_json(exclude=unused)
        return Extractor(
            identity=hashlib.sha256(described.encode()).hexdigest(),
            encode=lambda waveforms: self._encode(waveforms).frames,
            frame_counts=lambda samples: self.frame_counts(samples, pooled=self.frozen),
            width=spec.output_width if self.frozen else family(spec.family).frame_width(spec),
            dtype=self.precision,
        )

    def fill_cache(self, clips: Clips, listener: Listener, part: int = 0, parts: int = 1) -> None:
        """Compute the features of `clips` once, shared among the ranks, unless they would take too much disk."""
        data, ranks, extractor = self.job.config.data, self.ranks, self._extractor()
        if not data.cache_limit_gb or not (self.frozen or self.job.steps > self.job.steps_per_epoch):
            return
        caches = [FeatureCache(data, dataset, self.windows, extractor) for dataset in self.job.datasets]
        chunks = [(cache, c) for i, cache in enumerate(caches) for c in cache.chunks_of(clips.row[clips.dataset == i])]
        data.cache_folder.mkdir(parents=True, exist_ok=True)
        missing = [(cache, chunk) for cache, chunk in chunks if not cache.has(chunk)]
        too_large = sum(cache.size(chunk) for cache, chunk in chunks) > data.cache_limit_gb * 1e9
        no_room = sum(cache.size(chunk) for cache, chunk in missing) > 0.8 * shutil.disk_usage(data.cache_folder).free
        # One decision for all, made before any of them writes.
        if ranks.sum(torch.tensor(float(too_large or no_room))) > 0:
            return
        # A sweep has the `parts` filled side by side, before the trials that share them.
        mine = [entry for entry in missing if entry[1] % parts == part][ranks.rank :: ranks.size]
        for done, (cache, chunk) in enumerate(mine):
            listener(Progress("features", done, len(mine)))
            cache.fill(chunk)
        if mine:
            listener(Progress("features", len(mine), len(mine)))
        ranks.wait()
        self.caches = caches

    def _read(self, clips: Clips) -> tuple[Clips, Frames | list[np.ndarray]]:
        wanted = zip(clips.dataset.tolist(), clips.row.tolist(), clips.window.tolist(), strict=True)
        if self.caches:
            frames, lengths = pack([self.caches[dataset].read(row, window) for dataset, row, window in wanted])
            # Pinned here, on the reader's thread, so that the copy to a GPU does not hold up the step.
            return clips, Frames(frames.pin_memory() if self.ranks.device.type == "cuda" else frames, lengths)
        audio = read_clips([(self.job.datasets[dataset], row) for dataset, row, _ in wanted])
        return clips, [self.windows.cut(clip)[window] for clip, window in zip(audio, clips.window, strict=True)]

    def stream(self, batches: Iterable[Clips]) -> Iterator[Given]:
        """The frames of each batch, on this rank's device."""
        for clips, read in prefetched(self._read, batches):
            frames, lengths = read if isinstance(read, Frames) else self._encode(read)
            domains = torch.from_numpy(clips.dataset).to(self.ranks.device, non_blocking=True)
            yield Given(frames.to(self.ranks.device, non_blocking=True), lengths, domains)
