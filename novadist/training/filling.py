"""Bringing batches to a few fixed shapes, with clips of zeros that change nothing for the others."""

from typing import NamedTuple

from torch.nn.functional import pad

from novadist.encoders.packing import Spans
from novadist.model.head import Given, Reading


class Shape(NamedTuple):
    frames: int
    clips: int
    longest: int


def _rounded_up(count: int, sizes_per_octave: int, least_step: int) -> int:
    step = max(least_step, 2 ** (count.bit_length() - 1) // sizes_per_octave)
    return -(-count // step) * step


def filled(given: Given) -> tuple[Given, Shape]:
    """The batch with at least one more clip. Of a large batch, at most an eighth is filler."""
    clips = _rounded_up(len(given.lengths) + 1 + len(given.lengths) // 16, 8, 4)
    more_clips = clips - len(given.lengths)
    frames = _rounded_up(len(given.frames) + more_clips, 8, 128)
    more_frames = frames - len(given.frames)
    lengths = [*given.lengths, *((more_frames + number) // more_clips for number in range(more_clips))]
    noise = None if given.noise is None else pad(given.noise, (0, 0, 0, more_clips))
    whole = Given(pad(given.frames, (0, 0, 0, more_frames)), lengths, pad(given.domains, (0, more_clips)), noise)
    return whole, Shape(frames, clips, _rounded_up(max(lengths), 2, 128))


def fixed_spans(given: Given, shape: Shape) -> Spans:
    """Spans that serve any batch of this shape, once its lengths are copied into their `sizes`."""
    return Spans(Spans.of(given.lengths, given.frames.device).sizes, shape.frames, shape.longest, None)


def without_filler(reading: Reading, clips: int, frames: int) -> Reading:
    """`frames` counts those that the head saw of the first `clips`."""
    rows = {"codes": frames, "at_rim": frames, "alpha": 1}
    return Reading(*(part[: rows.get(name, clips)] for name, part in reading._asdict().items()))
