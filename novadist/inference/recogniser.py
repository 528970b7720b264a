"""A trained model, ready to name emotions."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import nn

from novadist.audio.segments import SAMPLE_RATE
from novadist.data.clips import Windows
from novadist.encoders.encoder import Encoder, native_precision
from novadist.encoders.packing import Spans, clip_means
from novadist.errors import NovadistError
from novadist.gpu_memory import advising_on_memory
from novadist.inference.saved import (
    GIVEN_AUDIO,
    SOURCE_AUDIO,
    hub_encoder,
    model_folder,
    read_labelled_audio,
    read_model_description,
    read_model_weights,
)
from novadist.model.head import Head
from novadist.storage.paths import AnyPath
from novadist.threads import sharing_cores

# Enough audio for efficient matrix products, and little enough for a laptop's memory.
BATCH_SECONDS, GPU_BATCH_SECONDS = 40, 120
BATCH_CLIPS = 256
ON_THE_CPU = "Free it, or set CUDA_VISIBLE_DEVICES to nothing to predict on the CPU."
Tag = TypeVar("Tag")


class ClipOutput(NamedTuple):
    """What a model makes of one clip. A long clip gets the mean of its windows."""

    probabilities: np.ndarray
    embedding: np.ndarray
    """A point in the ball."""
    intensity: float
    """The embedding's distance from the origin."""
    tokens: list[int]
    features: np.ndarray
    """The mean of the standardised frames."""


class Recogniser(nn.Module):
    @sharing_cores()
    def __init__(self, path: str | os.PathLike[str] | AnyPath, device: str | None = None) -> None:
        super().__init__()
        folder = model_folder(path)
        place = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self.description = description = read_model_description(folder)
        self.classes, self.windows = description.classes, Windows(description.max_seconds)
        self.batch_seconds = GPU_BATCH_SECONDS if place.type == "cuda" else BATCH_SECONDS
        precision = native_precision(place) if description.precision == "bf16" else torch.float32
        weights, self.labelled_audio = read_model_weights(folder), read_labelled_audio(folder)
        if not description.holds_encoder:
            weights |= hub_encoder(description.encoder, precision).state_dict(prefix="encoder.")
        try:
            self.encoder = Encoder(description.encoder, precision)
            self.head = Head(
                description.head, description.encoder.output_width, len(self.classes), len(description.domains)
            )
            del weights[SOURCE_AUDIO], weights[GIVEN_AUDIO]
            self.load_state_dict(weights, assign=True)
        except (RuntimeError, LookupError, TypeError, ValueError) as error:
            detail = str(error).splitlines()[-1].strip()[:200]
            raise NovadistError(
                f"{folder} is damaged: its weights and its model.json do not match. {detail}"
            ) from error
        self.encoder.fix_weights()
        with advising_on_memory(ON_THE_CPU):
            self.to(place).eval()

    def domain(self, name: str | None = None, fingerprint: str | None = None) -> int:
        """Whose standardisation to use: the one named, else that of this very dataset, else the one for new audio."""
        domains = self.description.domains
        names, fingerprints = [found.name for found in domains], [found.fingerprint for found in domains]
        if name is not None and name not in names:
            raise NovadistError(f"The model knows no corpus {name!r}. It knows: {', '.join(names)}.")
        if name is None and fingerprint not in fingerprints:
            return len(domains) - 1
        return names.index(name) if name is not None else max(i for i, f in enumerate(fingerprints) if f == fingerprint)

    @sharing_cores()
    @advising_on_memory(ON_THE_CPU)
    @torch.inference_mode()
    def hear(self, clips: Sequence[np.ndarray], domain: int) -> list[ClipOutput]:
        """`clips` are as `novadist.audio.segments` gives them."""
        if not clips:
            return []
        cuts = [self.windows.cut(clip) for clip in clips]
        frames, lengths = self.encoder([torch.from_numpy(window) for cut in cuts for window in cut])
        domains, geometry = torch.full((len(lengths),), domain, device=frames.device), self.head.geometry
        reading = self.head(frames, Spans.of(lengths, frames.device), domains)
        counts, codes, remaining = [len(cut) for cut in cuts], iter(reading.codes.tolist()), iter(lengths)
        outputs = (reading.logits / self.description.calibration.temperature, reading.pooled, reading.features)
        logits, pooled, features = (clip_means(values.cpu().double(), counts) for values in outputs)
        points = geometry.exp0(pooled)
        radii = geometry.squared_distance(points, torch.zeros_like(points)).sqrt().tolist()
        tokens = [list(islice(codes, sum(islice(remaining, count)))) for count in counts]
        return [
            ClipOutput(*found)
            for found in zip(logits.softmax(1).numpy(), points.numpy(), radii, tokens, features.numpy(), strict=True)
        ]

    def stream(self, clips: Iterable[tuple[Tag, np.ndarray]], domain: int) -> Iterator[tuple[Tag, ClipOutput]]:
        """Each tag with what was heard in its clip, in order and in bounded memory."""
        for tag, heard in self.stream_with_gaps(clips, domain):
            assert heard is not None
            yield tag, heard

    def stream_with_gaps(
        self, clips: Iterable[tuple[Tag, np.ndarray | None]], domain: int
    ) -> Iterator[tuple[Tag, ClipOutput | None]]:
        """The same, where a tag with no clip keeps its place."""
        for batch in _batched(clips, self.batch_seconds):
            heard = iter(self.hear([audio for _, audio in batch if audio is not None], domain))
            for tag, audio in batch:
                yield tag, None if audio is None else next(heard)


def _batched(
    clips: Iterable[tuple[Tag, np.ndarray | None]], seconds: int
) -> Iterator[list[tuple[Tag, np.ndarray | None]]]:
    batch, samples = [], 0
    for tag, audio in clips:
        batch.append((tag, audio))
        samples += 0 if audio is None else len(audio)
        if samples >= seconds * SAMPLE_RATE or len(batch) >= BATCH_CLIPS:
            yield batch
            batch, samples = [], 0
    yield batch
