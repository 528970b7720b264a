"""A saved model loaded for inference: batches of clips in, one output for each clip out."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from typing import NamedTuple, TypeVar, get_args

import numpy as np
import torch
from torch import nn

from novadist.audio.segments import SAMPLE_RATE
from novadist.data.clips import Windows
from novadist.data.features import FeatureKind, Frames, tensors_digest
from novadist.encoders.encoder import Encoder, native_precision, uses_int8
from novadist.encoders.options import PrecisionName
from novadist.encoders.packing import Spans, clip_means
from novadist.errors import NovadistError
from novadist.gpu_memory import advising_on_memory
from novadist.inference.cached import (
    CachedFeatures,
    Clip,
    StoredClip,
    cache_options,
    sample_count,
    stored_encoder_digest,
    waveforms,
)
from novadist.inference.saved import (
    GIVEN_AUDIO,
    SOURCE_AUDIO,
    WEIGHTS,
    hub_encoder,
    model_folder,
    read_labelled_audio,
    read_model_description,
    read_model_weights,
)
from novadist.model.head import Head
from novadist.storage.paths import AnyPath, is_local
from novadist.threads import sharing_cores

# Enough audio for efficient matrix products, and little enough for a laptop's memory.
BATCH_SECONDS, GPU_BATCH_SECONDS = 40, 120
BATCH_CLIPS = 256
MEMORY_ADVICE = "Free it, or set CUDA_VISIBLE_DEVICES to nothing to predict on the CPU."
Tag = TypeVar("Tag")
Tagged = tuple[Tag, Clip | None]


class ClipOutput(NamedTuple):
    """A long clip gets the mean of its windows."""

    probabilities: np.ndarray
    embedding: np.ndarray
    """A point in the ball."""
    intensity: float
    """The embedding's distance from the origin."""
    tokens: list[int]
    features: np.ndarray
    """The mean of the standardised frames."""


def _stamp(folder: AnyPath) -> tuple[int, ...] | None:
    """Changes when a model on a disk gets other weights."""
    with suppress(OSError):
        if is_local(folder):
            found = (folder / WEIGHTS).stat()
            return found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns
    return None


class Recogniser(nn.Module):
    @sharing_cores()
    def __init__(
        self,
        path: str | os.PathLike[str] | AnyPath,
        device: str | None = None,
        lazy: bool = False,
        precision: str | None = None,
    ) -> None:
        """If `lazy`, the encoder is checked now, and loaded only for a clip whose features are not cached."""
        super().__init__()
        folder = model_folder(path)
        self._folder = folder.absolute()
        self.device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self.description = description = read_model_description(folder)
        self.classes, self.windows = description.classes, Windows(description.max_seconds)
        self.batch_seconds = GPU_BATCH_SECONDS if self.device.type == "cuda" else BATCH_SECONDS
        if (precision := precision or description.precision) not in get_args(PrecisionName):
            raise NovadistError(f"The precision is one of {', '.join(get_args(PrecisionName))}, not {precision!r}.")
        self.precision = torch.float32 if precision == "fp32" else native_precision(self.device)
        self.int8 = uses_int8(precision, description.encoder, self.device)
        self._stamp, self._has_encoder = _stamp(folder), False
        # The file is mapped, so its tensors take no memory until they are used.
        weights, self.labelled_audio = read_model_weights(folder), read_labelled_audio(folder)
        try:
            self.encoder = Encoder(description.encoder, self.precision)
            self.head = Head(
                description.head, description.encoder.output_width, len(self.classes), len(description.domains)
            )
            del weights[SOURCE_AUDIO], weights[GIVEN_AUDIO]
            if not description.holds_encoder:
                weights |= self.encoder.state_dict(prefix="encoder.")
            self.load_state_dict(weights, assign=True)
        except (RuntimeError, LookupError, TypeError, ValueError) as error:
            detail = str(error).splitlines()[-1].strip()[:200]
            message = f"{folder} is damaged: its weights and its model.json do not match. {detail}"
            raise NovadistError(message) from error
        self._digest = None if description.holds_encoder else description.encoder.digest
        if description.holds_encoder and not is_local(folder):  # later, that would take another download
            self._digest = tensors_digest(self.encoder.state_dict().items())
        with advising_on_memory(MEMORY_ADVICE):
            self.head.to(self.device)
        self.eval()
        if not lazy:
            self.load_encoder()

    @sharing_cores()
    @advising_on_memory(MEMORY_ADVICE)
    @torch.inference_mode(False)
    def load_encoder(self) -> None:
        if not self._has_encoder:
            if not self.description.holds_encoder:
                self.encoder = hub_encoder(self.description.encoder, self.precision)
            self.encoder.prepare_for_inference(self.int8)
            self.encoder.to(self.device)
            self._has_encoder = True

    def _cache(self) -> CachedFeatures | None:
        """None if it is turned off, or the model's file no longer says which weights were loaded."""
        options = cache_options(self._folder)
        if not options.cache_limit_gb:
            return None
        if self._digest is None and _stamp(self._folder) == self._stamp:
            self._digest = stored_encoder_digest(self._folder)
        if self._digest is None:
            return None
        return CachedFeatures(
            options, FeatureKind(self.description.encoder, self._digest, self.precision, self.windows, int8=self.int8)
        )

    def domain(self, name: str | None = None, fingerprint: str | None = None) -> int:
        """Whose standardisation to use: that of `name`, else that of this very dataset, else the one for new audio."""
        domains = self.description.domains
        if name is None:
            matches = (index for index, domain in enumerate(domains) if domain.fingerprint == fingerprint)
            return max(matches, default=len(domains) - 1)
        names = [domain.name for domain in domains]
        if name not in names:
            raise NovadistError(f"The model knows no corpus {name!r}. It knows: {', '.join(names)}.")
        return names.index(name)

    def _encode(self, clips: Sequence[Clip]) -> Frames:
        self.load_encoder()
        windows = [torch.from_numpy(window) for clip in waveforms(clips) for window in self.windows.cut(clip)]
        return Frames(*self.encoder(windows))

    @sharing_cores()
    @advising_on_memory(MEMORY_ADVICE)
    @torch.inference_mode()
    def predict_batch(
        self, clips: Sequence[Clip], domain: int, cache: CachedFeatures | None = None
    ) -> list[ClipOutput]:
        """`clips` are as `novadist.audio.segments` gives them."""
        if not clips:
            return []
        frames, lengths = cache.frames(clips, self._encode) if cache else self._encode(clips)
        domains = torch.full((len(lengths),), domain, device=self.device)
        output = self.head(frames.to(self.device), Spans.of(lengths, self.device), domains)

        window_counts = self.windows.counts(np.array(list(map(sample_count, clips)))).tolist()
        per_window = (output.logits / self.description.calibration.temperature, output.pooled, output.features)
        logits, pooled, features = (clip_means(values.cpu().double(), window_counts) for values in per_window)
        points = self.head.geometry.exp0(pooled)
        radii = self.head.geometry.squared_distance(points, torch.zeros_like(points)).sqrt().tolist()
        codes, frame_counts = iter(output.codes.tolist()), iter(lengths)
        tokens = [list(islice(codes, sum(islice(frame_counts, count)))) for count in window_counts]
        return list(map(ClipOutput, logits.softmax(1).numpy(), points.numpy(), radii, tokens, features.numpy()))

    def stream(self, clips: Iterable[tuple[Tag, Clip]], domain: int) -> Iterator[tuple[Tag, ClipOutput]]:
        """Each tag with its clip's output, in order and in bounded memory."""
        return ((tag, output) for tag, output in self.stream_with_gaps(clips, domain) if output)

    def stream_with_gaps(self, clips: Iterable[Tagged[Tag]], domain: int) -> Iterator[tuple[Tag, ClipOutput | None]]:
        """The same, where a tag with no clip gets no output."""
        cache, has_looked = None, False
        try:
            for batch in _batches(clips, self.batch_seconds):
                given = [clip for _, clip in batch if clip is not None]
                if not has_looked and any(isinstance(clip, StoredClip) for clip in given):
                    cache, has_looked = self._cache(), True
                outputs = iter(self.predict_batch(given, domain, cache))
                for tag, clip in batch:
                    yield tag, None if clip is None else next(outputs)
        finally:  # also after Ctrl-C
            if cache:
                cache.flush()


def _batches(clips: Iterable[Tagged[Tag]], seconds: int) -> Iterator[list[Tagged[Tag]]]:
    batch, samples = [], 0
    for tag, clip in clips:
        batch.append((tag, clip))
        samples += 0 if clip is None else sample_count(clip)
        if samples >= seconds * SAMPLE_RATE or len(batch) >= BATCH_CLIPS:
            yield batch
            batch, samples = [], 0
    yield batch
