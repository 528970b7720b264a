"""Arrays and tensors as people hold them, turned into samples whose layout and scale are beyond doubt."""

import math
from typing import Any

import numpy as np
import torch

from novadist.audio.blocks import MAX_RATE, MIN_RATE, AudioError

# Up to 7.1 surround. More columns than that are more likely the clips of a batch.
MOST_CHANNELS = 8


def checked_rate(rate: Any) -> int:
    try:
        hertz = float(rate)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        hertz = math.nan
    if not MIN_RATE <= hertz <= MAX_RATE:
        raise AudioError(f"a sample rate is a number of Hz from {MIN_RATE:,} to {MAX_RATE:,}, not {rate!r:.40}")
    return round(hertz)


def as_array(values: Any) -> np.ndarray:
    try:
        if isinstance(values, torch.Tensor):
            tensor = values.detach().cpu()
            tensor = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
            # NumPy has neither bfloat16 nor floats of 8 bits.
            return (tensor.float() if tensor.is_floating_point() else tensor).numpy(force=True)
        array = np.asarray(values.filled(0) if isinstance(values, np.ma.MaskedArray) else values)
        return array.astype(np.float32) if "float" in array.dtype.name and array.dtype.kind != "f" else array
    except (TypeError, ValueError, RuntimeError) as error:
        reason = str(error).partition("\n")[0][:200]
        raise AudioError(f"this {type(values).__name__} cannot be read as an array ({reason})") from error


def clips_in(array: np.ndarray) -> list[np.ndarray]:
    """Each of shape (samples,) or (samples, channels). Three dimensions are a batch."""
    if array.dtype.kind not in "fiu" or not 1 <= array.ndim <= 3:
        raise AudioError(f"an array of {array.dtype.name} of shape {array.shape} is not audio")
    scaled = _full_scale(array)
    return [_channels_last(clip, array.shape) for clip in (scaled if array.ndim == 3 else [scaled])]


def _channels_last(clip: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if clip.ndim == 1:
        return clip
    rows, columns = clip.shape
    if rows <= 2 and rows < columns:  # torchaudio and librosa put the channels first
        return clip.T
    if columns <= MOST_CHANNELS:
        return clip
    raise AudioError(
        f"an array of shape {shape} could be a batch of clips or the channels of one. Pass a batch as a list, such as "
        f"list(batch), and three to {MOST_CHANNELS} channels in the shape (samples, channels)"
    )


def _full_scale(array: np.ndarray) -> np.ndarray:
    """Floats, or integers that fill their type. Loudness says something about emotion, so the scale matters."""
    if array.dtype.name in ("uint8", "int8", "int16") or not array.size:
        return array if array.size else array.astype(np.float32)
    low, high = array.min().item(), array.max().item()
    peak = max(-low, high)
    if array.dtype.kind == "f":
        # Integers cast to floats, and not scaled, are still whole numbers.
        if not (2 < peak <= 2**31 and low < 0 and np.array_equal(array, np.rint(array))):
            return array
    elif low >= 0 and high > 0:
        raise AudioError(_unclear(array, "are never negative, so the value of silence is not known"))
    return array.astype(np.float32) / np.float32(2.0 ** (_bits(array, peak) - 1))


def _bits(array: np.ndarray, peak: float) -> int:
    """The narrowest of 16, 24 and 32 bits that holds the values, unless their empty low bits show a quiet recording."""
    if peak > 2**31:
        raise AudioError(_unclear(array, "have more than 32 bits"))
    if peak <= 2**15:
        return 16
    used = 1 if peak > 2**23 else int(np.bitwise_or.reduce(array.astype(np.int32, copy=False), axis=None))
    if peak > 2**23 or used % 2**16 == 0:
        return 32
    if used % 2**8 == 0:
        raise AudioError(_unclear(array, "could be 24-bit audio, or quiet 32-bit audio"))
    return 24


def _unclear(array: np.ndarray, why: str) -> str:
    return f"these {array.dtype.name} values {why}. Pass floats from -1 to 1"
