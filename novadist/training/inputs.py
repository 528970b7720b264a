"""The model's inputs: the clips of each step's batch, and their frames from the frozen layers or the cache."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import tee
from typing import NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from novadist.collectives import Collectives
from novadist.data.cache import CHUNK_CLIPS, Extractor, FeatureCache
from novadist.data.clips import Clips, Windows
from novadist.data.dataset import read_clips
from novadist.data.sampler import BatchSampler, partition, prefetched
from novadist.encoders.encoder import Encoder, native_precision
from novadist.encoders.families import family
from novadist.encoders.packing import pack, pooled_length
from novadist.encoders.pretrained import load_pretrained
from novadist.model.head import ModelInput
from novadist.progress import Listener
from novadist.training.caching import CachePlan
from novadist.training.job import Job
from novadist.training.learner import derived_seed
from novadist.training.start_from import saved_encoder


class Frames(NamedTuple):
    frames: Tensor
    lengths: list[int]


class Inputs:
    """Turns clips into the frames that the trained layers take.

    The frozen layers stay outside the engine: they run clip by clip, and ZeRO-3 hangs on unequal numbers of calls.
    """

    def __init__(self, job: Job, ranks: Collectives) -> None:
        self.job, self.ranks, self.frozen = job, ranks, job.config.encoder.freeze
        self.windows = Windows(job.config.data.max_seconds)
        chosen = {"fp32": torch.float32, "bf16": torch.bfloat16}.get(job.config.train.precision)
        self.precision = chosen or native_precision(ranks.device)
        self.caches: list[FeatureCache] = []
        self._plan: CachePlan | None = None

    @cached_property
    def encoder(self) -> Encoder:
        """Loaded on first use, which a run on cached features may never come to."""
        return self.load_encoder().to(self.ranks.device)

    def load_encoder(self) -> Encoder:
        config, spec = self.job.config, self.job.encoder
        if config.train.start_folder:
            return saved_encoder(config.train.start_folder, spec, self.precision)
        return load_pretrained(config.encoder.name, spec, self.precision)

    def frame_counts(self, samples: np.ndarray, pooled: bool = True) -> np.ndarray:
        """How many frames a window of each clip gives the head or, if not `pooled`, the transformer."""
        spec = self.job.encoder
        lengths, inverse = np.unique(self.windows.lengths(samples), return_inverse=True)
        counts = [family(spec.family).frame_count(spec, int(length)) for length in lengths]
        return np.array([pooled_length(count, spec.pool_frames if pooled else 1) for count in counts])[inverse]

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
        """Cache as many of the features of `clips` as there is room for. The ranks divide the work."""
        data = self.job.config.data
        if not data.cache_limit_gb or not (self.frozen or self.job.steps > self.job.steps_per_epoch):
            return
        caches = [FeatureCache(data, dataset, self.windows, self._extractor()) for dataset in self.job.datasets]
        plan = CachePlan(self.job, caches, clips)
        plan.fill(self.ranks, listener, part, parts)
        self.caches, self._plan = caches, plan

    def _read(self, clips: Clips) -> tuple[Clips, Frames | list[Tensor | np.ndarray]]:
        """The batch's frames or, unless all are cached, each clip's frames or waveform."""
        wanted = list(zip(clips.dataset.tolist(), clips.row.tolist(), clips.window.tolist(), strict=True))
        found = [self.caches[dataset].read(row, window) if self.caches else None for dataset, row, window in wanted]
        cached = [frames for frames in found if frames is not None]
        if self.caches and len(cached) == len(wanted):
            frames, lengths = pack(cached)
            # Pinned here, on the reader's thread, so that the copy to a GPU does not hold up the step.
            return clips, Frames(frames.pin_memory() if self.ranks.device.type == "cuda" else frames, lengths)
        missing = [entry for entry, frames in zip(wanted, found, strict=True) if frames is None]
        audio = read_clips([(self.job.datasets[dataset], row) for dataset, row, _ in missing])
        crops = (self.windows.cut(clip)[window] for clip, (_, _, window) in zip(audio, missing, strict=True))
        return clips, [next(crops) if frames is None else frames for frames in found]

    def _encode_missing(self, clips: Clips, parts: list[Tensor | np.ndarray]) -> Frames:
        """Encode the waveforms among `parts`. Not for the reader's thread, since the step may use the encoder."""
        frames = {index: part for index, part in enumerate(parts) if isinstance(part, Tensor)}
        for index, (dataset, row) in enumerate(zip(clips.dataset.tolist(), clips.row.tolist(), strict=True)):
            if index not in frames and self._plan and self._plan.keeps(dataset, row):
                self._plan.refill(dataset, row)
                if (cached := self.caches[dataset].read(row, int(clips.window[index]))) is not None:
                    frames[index] = cached
        waveforms = [(i, part) for i, part in enumerate(parts) if i not in frames and isinstance(part, np.ndarray)]
        # Batches of cached features may be larger than the encoder has memory for.
        for start in range(0, len(waveforms), CHUNK_CLIPS):
            indices, group = zip(*waveforms[start : start + CHUNK_CLIPS], strict=True)
            encoded = self._encode(list(group))
            frames.update(zip(indices, encoded.frames.split(encoded.lengths), strict=True))
        return Frames(*pack([frames[index].to(self.ranks.device) for index in range(len(parts))]))

    def stream(self, batches: Iterable[Clips]) -> Iterator[ModelInput]:
        """The frames of each batch, on this rank's device."""
        for clips, read in prefetched(self._read, batches):
            if isinstance(read, Frames):
                frames, lengths = read
            elif self.caches:
                frames, lengths = self._encode_missing(clips, read)
            else:
                frames, lengths = self._encode(cast(list, read))
            domains = torch.from_numpy(clips.dataset).to(self.ranks.device, non_blocking=True)
            yield ModelInput(frames.to(self.ranks.device, non_blocking=True), lengths, domains)


@dataclass(frozen=True)
class Batch:
    """This rank's part of one step's global batch. The counts are over all ranks."""

    step: int
    clips: Clips
    """Source and target clips together, so that one forward pass serves both."""
    positions: np.ndarray
    """Where they are in the global batch, which has the source's clips first."""
    micro_batches: list[int]
    """How many of them each micro-batch takes, under gradient accumulation."""
    source_count: int
    target_count: int
    frame_count: int


def training_batches(inputs: Inputs, first_step: int) -> Iterator[tuple[Batch, ModelInput]]:
    """Each step's batch, from `first_step` to the job's end. A batch depends only on the seed and the step."""
    config, device = inputs.job.config, inputs.ranks.device
    batches, ahead = tee(_draw_batches(inputs, first_step))
    for batch, model_input in zip(batches, inputs.stream(batch.clips for batch in ahead), strict=True):
        if config.train.noise:
            # Drawn for the global batch, so that a clip's noise does not depend on which rank has it.
            shape = (batch.source_count + batch.target_count, inputs.job.encoder.output_width)
            generator = torch.Generator().manual_seed(derived_seed(config.seed, 3, batch.step))
            noise = torch.randn(shape, generator=generator)[batch.positions].mul_(config.train.noise)
            model_input = model_input._replace(noise=noise.to(device, non_blocking=True))
        yield batch, model_input


def _draw_batches(inputs: Inputs, first_step: int) -> Iterator[Batch]:
    job, ranks, options = inputs.job, inputs.ranks, inputs.job.config.train
    domains = (job.source, job.target if job.adapts else job.target[:0])
    streams = [
        BatchSampler(clips, options.batch_size, inputs.windows, job.config.seed, i) for i, clips in enumerate(domains)
    ]
    for step in range(first_step, job.steps):
        source, target = (stream.batch(step) for stream in streams)
        clips = Clips.join([source, target])
        parts = partition(inputs.windows.lengths(clips.samples), ranks.size * options.accumulate)
        local = parts[ranks.rank :: ranks.size]
        positions, frame_count = np.concatenate(local), int(inputs.frame_counts(clips.samples).sum())
        yield Batch(step, clips[positions], positions, list(map(len, local)), len(source), len(target), frame_count)
