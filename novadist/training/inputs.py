"""The model's inputs: the clips of each step's batch, and their frames from the frozen layers or the cache."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import tee
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from novadist.audio.segments import SAMPLE_RATE
from novadist.collectives import Collectives
from novadist.data.cache import Extractor, FeatureCache
from novadist.data.catalogue import note_same_weights
from novadist.data.chunks import CHUNK_CLIPS
from novadist.data.clips import Clips, Windows
from novadist.data.features import FeatureKind, Frames, tensors_digest
from novadist.data.prefetching import prefetched
from novadist.data.sampler import BatchSampler
from novadist.encoders.encoder import Encoder, native_precision, uses_int8
from novadist.encoders.packing import partition
from novadist.encoders.pretrained import load_pretrained
from novadist.model.head import ModelInput
from novadist.progress import Listener
from novadist.training.caching import CachePlan
from novadist.training.job import Job
from novadist.training.learner import derived_seed
from novadist.training.phases import Phases
from novadist.training.start_from import own_encoder_digest, saved_encoder

# Whisper-medium takes a few seconds for this on one core.
CPU_PIECE_SAMPLES = 32 * SAMPLE_RATE
NOISE_ROWS = 256
HEAD_BATCH_CLIPS, HEAD_BATCH_FRAMES = 512, 8192


class _Read(NamedTuple):
    clips: Clips
    cached: Frames | None
    missing: np.ndarray
    """The positions of the clips that the cache lacks."""
    audio: list[np.ndarray]
    """Their waveforms."""


class Inputs:
    """Turns clips into the frames that the trained layers take.

    The frozen layers stay outside the engine: they run clip by clip, and ZeRO-3 hangs on unequal numbers of calls.
    """

    def __init__(self, job: Job, ranks: Collectives) -> None:
        self.job, self.ranks, self.frozen = job, ranks, job.config.encoder.freeze
        self.windows = Windows(job.config.data.max_seconds)
        chosen = {"fp32": torch.float32, "bf16": torch.bfloat16}.get(job.config.train.precision)
        self.precision = chosen or native_precision(ranks.device)
        self.int8 = self.frozen and uses_int8(job.config.train.precision, job.encoder, ranks.device)
        self.caches: list[FeatureCache] = []
        self._plan: CachePlan | None = None
        self._hashed = False

    @cached_property
    def encoder(self) -> Encoder:
        """Loaded on first use, which a run on cached features may never come to."""
        encoder = self.load_encoder().to(self.ranks.device)
        if self.int8:
            encoder.prepare_for_inference(int8=True)
        return encoder

    @cached_property
    def _kind(self) -> FeatureKind:
        config, spec = self.job.config, self.job.encoder
        weights = own_encoder_digest(config) or spec.digest
        return FeatureKind(spec, weights, self.precision, self.windows, self.frozen, self.int8)

    def load_encoder(self) -> Encoder:
        config, spec = self.job.config, self.job.encoder
        if config.train.start_folder:
            encoder = saved_encoder(config.train.start_folder, spec, self.precision)
        else:
            encoder = load_pretrained(config.encoder.name, spec, self.precision)
        if self.frozen and config.data.cache_limit_gb and self._kind.weights == spec.digest and not self._hashed:
            # A saved model is known by its tensors alone. This lets one that holds these share the pretrained features.
            note_same_weights(config.data, spec.digest, tensors_digest(encoder.state_dict().items()))
            self._hashed = True
        return encoder

    @property
    def only_head_runs(self) -> bool:
        return self.frozen and self._plan is not None and self._plan.keeps_all

    @property
    def evaluation_batch_size(self) -> int:
        """Clips in a pass without gradients. Where only the head runs, on a few frames each, many fit."""
        job, options = self.job, self.job.config.train
        size = max(8, 2 * options.batch_size // (self.ranks.size * options.accumulate))
        if self.only_head_runs:
            longest = self.frame_counts(np.array([dataset.samples.max() for dataset in job.datasets])).max()
            return max(size, min(HEAD_BATCH_CLIPS, HEAD_BATCH_FRAMES // int(longest)))
        # A stop waits for the batch, and an encoder on a CPU gains nothing from a large one.
        return size if self.ranks.device.type == "cuda" else min(size, 16)

    def frame_counts(self, samples: np.ndarray, pooled: bool = True) -> np.ndarray:
        """How many frames a window of each clip gives the head or, if not `pooled`, the transformer."""
        return self._kind.frame_counts(samples, pooled)

    @torch.no_grad()
    def _encode(self, waveforms: list[np.ndarray]) -> Frames:
        clips = [torch.from_numpy(waveform) for waveform in waveforms]
        return Frames(*(self.encoder(clips) if self.frozen else self.encoder.front(clips)))

    def fill_cache(self, clips: Clips, listener: Listener, part: int = 0, parts: int = 1) -> None:
        """Cache as many of the features of `clips` as there is room for. The ranks divide the work."""
        data = self.job.config.data
        if not data.cache_limit_gb or not (self.frozen or self.job.steps > self.job.steps_per_epoch):
            return
        extractor = Extractor(
            self._kind,
            load=lambda: self.encoder,
            encode=lambda waveforms: self._encode(waveforms).frames,
            most_samples=CPU_PIECE_SAMPLES if self.ranks.device.type == "cpu" else math.inf,
        )
        caches = [FeatureCache(data, dataset, extractor) for dataset in self.job.datasets]
        plan = CachePlan(self.job, caches, clips, Phases(self.ranks, listener))
        plan.fill(part, parts)
        self.caches, self._plan = caches, plan

    def _read_cached(self, clips: Clips) -> tuple[Frames, np.ndarray]:
        """Room for the clips' frames, and which of them the cache has filled in."""
        kind, lengths = self._kind, self.frame_counts(clips.samples, pooled=self.frozen)
        # Pinned, so that the copy to a GPU does not hold up the step.
        pinned = self.ranks.device.type == "cuda"
        frames = torch.empty(int(lengths.sum()), kind.width, dtype=kind.precision, pin_memory=pinned)
        buffer, found = frames.view(torch.uint8).numpy().reshape(-1).data, np.zeros(len(clips), dtype=bool)
        offsets = (lengths.cumsum() - lengths) * kind.width * kind.precision.itemsize
        for dataset in np.unique(clips.dataset):
            own = clips.dataset == dataset
            found[own] = self.caches[dataset].read_into(buffer, offsets[own], clips.row[own], clips.window[own])
        return Frames(frames, lengths.tolist()), found

    def _read_audio(self, clips: Clips) -> list[np.ndarray]:
        """Each clip's window. The clips are read in the order of their shards, and each once."""
        audio = {}
        for dataset in np.unique(clips.dataset).tolist():
            rows = np.unique(clips.row[clips.dataset == dataset]).tolist()
            audio[dataset] = dict(zip(rows, self.job.datasets[dataset].read_rows(rows), strict=True))
        wanted = zip(clips.dataset.tolist(), clips.row.tolist(), clips.window.tolist(), strict=True)
        return [self.windows.cut(audio[dataset][row])[window] for dataset, row, window in wanted]

    def _read(self, clips: Clips) -> _Read:
        frames, found = self._read_cached(clips) if self.caches else (None, np.zeros(len(clips), dtype=bool))
        return _Read(clips, frames, np.flatnonzero(~found), self._read_audio(clips[~found]))

    def _frames(self, read: _Read) -> Frames:
        """Encode what the cache lacks. Not for the reader's thread, since the step may use the encoder."""
        clips, cached, missing, audio = read
        if cached is None or self._plan is None:
            return self._encode(audio)
        if not len(missing):
            return cached
        rows = zip(clips.dataset[missing].tolist(), clips.row[missing].tolist(), strict=True)
        waveforms = list(zip(missing, audio, strict=True))
        if deleted := [entry for entry in rows if self._plan.keeps(*entry)]:
            for entry in deleted:
                if self._plan.keeps(*entry):  # a write that fails gives up the rest
                    self._plan.refill(*entry)
            cached, found = self._read_cached(clips)
            waveforms = [(index, clip) for index, clip in waveforms if not found[index]]
            if (~found).sum() > len(waveforms):  # the cache has lost more meanwhile
                return self._frames(self._read(clips))
        parts = cached.frames.split(cached.lengths)
        # Batches of cached features may be larger than the encoder has memory for.
        for start in range(0, len(waveforms), CHUNK_CLIPS):
            indices, group = zip(*waveforms[start : start + CHUNK_CLIPS], strict=True)
            encoded = self._encode(list(group))
            for index, frames in zip(indices, encoded.frames.split(encoded.lengths), strict=True):
                parts[index].copy_(frames)
        return cached

    def stream(self, batches: Iterable[Clips]) -> Iterator[ModelInput]:
        """The frames of each batch, on this rank's device."""
        for read in prefetched(self._read, batches):
            clips, (frames, lengths) = read.clips, self._frames(read)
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


def clip_noise(batch: Batch, width: int, seed: int) -> Tensor:
    """Standard normal noise (clips, width) that depends on a clip's position in the global batch, not on its rank.

    A rank draws `NOISE_ROWS` rows, however large that batch is. Later positions take the same rows again, each time
    rotated by one more column, which leaves no correlation between any two clips.
    """
    generator = torch.Generator().manual_seed(derived_seed(seed, 3, batch.step))
    drawn = torch.randn(min(batch.source_count + batch.target_count, NOISE_ROWS), width, generator=generator)
    turns, rows = map(torch.from_numpy, np.divmod(batch.positions, NOISE_ROWS))
    return drawn.repeat(1, 2).unfold(1, width, 1)[rows, turns % width]


def training_batches(inputs: Inputs, first_step: int) -> Iterator[tuple[Batch, ModelInput]]:
    """Each step's batch, from `first_step` to the job's end. A batch depends only on the seed and the step."""
    config, device = inputs.job.config, inputs.ranks.device
    batches, ahead = tee(_draw_batches(inputs, first_step))
    for batch, model_input in zip(batches, inputs.stream(batch.clips for batch in ahead), strict=True):
        if config.train.noise:
            noise = clip_noise(batch, inputs.job.encoder.output_width, config.seed).mul_(config.train.noise)
            noise = noise.pin_memory() if device.type == "cuda" else noise  # or its copy may wait for the GPU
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
