"""A saved model loaded for inference: batches of clips in, one output for each clip out."""

import os
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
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
MEMORY_ADVICE = "Free it, or set CUDA_VISIBLE_DEVICES to nothing to predict on the CPU."
Tag = TypeVar("Tag")
Tagged = tuple[Tag, np.ndarray | None]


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


class Recogniser(nn.Module):
    @sharing_cores()
    def __init__(self, path: str | os.PathLike[str] | AnyPath, device: str | None = None) -> None:
        super().__init__()
        folder = model_folder(path)
        torch_device = torch.device(device or ("cuda" if torch.cuda.is_available() else "cpu"))
        self.description = description = read_model_description(folder)
        self.classes, self.windows = description.classes, Windows(description.max_seconds)
        self.batch_seconds = GPU_BATCH_SECONDS if torch_device.type == "cuda" else BATCH_SECONDS
        precision = native_precision(torch_device) if description.precision == "bf16" else torch.float32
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
            message = f"{folder} is damaged: its weights and its model.json do not match. {detail}"
            raise NovadistError(message) from error
        self.encoder.prepare_for_inference()
        with advising_on_memory(MEMORY_ADVICE):
            self.to(torch_device).eval()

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

    @sharing_cores()
    @advising_on_memory(MEMORY_ADVICE)
    @torch.inference_mode()
    def predict_batch(self, clips: Sequence[np.ndarray], domain: int) -> list[ClipOutput]:
        """`clips` are as `novadist.audio.segments` gives them."""
        if not clips:
            return []
        windows = [self.windows.cut(clip) for clip in clips]
        frames, lengths = self.encoder([torch.from_numpy(window) for window in chain.from_iterable(windows)])
        domains = torch.full((len(lengths),), domain, device=frames.device)
        output = self.head(frames, Spans.of(lengths, frames.device), domains)

        window_counts = list(map(len, windows))
        per_window = (output.logits / self.description.calibration.temperature, output.pooled, output.features)
        logits, pooled, features = (clip_means(values.cpu().double(), window_counts) for values in per_window)
        points = self.head.geometry.exp0(pooled)
        radii = self.head.geometry.squared_distance(points, torch.zeros_like(points)).sqrt().tolist()
        codes, frame_counts = iter(output.codes.tolist()), iter(lengths)
        tokens = [list(islice(codes, sum(islice(frame_counts, count)))) for count in window_counts]
        return list(map(ClipOutput, logits.softmax(1).numpy(), points.numpy(), radii, tokens, features.numpy()))

    def stream(self, clips: Iterable[tuple[Tag, np.ndarray]], domain: int) -> Iterator[tuple[Tag, ClipOutput]]:
        """Each tag with its clip's output, in order and in bounded memory."""
        return ((tag, output) for tag, output in self.stream_with_gaps(clips, domain) if output)

    def stream_with_gaps(self, clips: Iterable[Tagged[Tag]], domain: int) -> Iterator[tuple[Tag, ClipOutput | None]]:
        """The same, where a tag with no clip gets no output."""
        for batch in _batches(clips, self.batch_seconds):
            outputs = iter(self.predict_batch([audio for _, audio in batch if audio is not None], domain))
            for tag, audio in batch:
                yield tag, None if audio is None else next(outputs)


def _batches(clips: Iterable[Tagged[Tag]], seconds: int) -> Iterator[list[Tagged[Tag]]]:
    batch, samples = [], 0
    for tag, audio in clips:
        batch.append((tag, audio))
        samples += 0 if audio is None else len(audio)
        if samples >= seconds * SAMPLE_RATE or len(batch) >= BATCH_CLIPS:
            yield batch
            batch, samples = [], 0
    yield batch
