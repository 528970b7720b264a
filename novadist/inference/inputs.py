"""The audio that `Model.predict` accepts: paths, arrays, encoded files, and dicts, tuples and lists of them."""

import inspect
import io
import math
import os
import tempfile
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import nullcontext
from functools import partial
from itertools import count
from numbers import Number
from typing import IO, Any

import numpy as np
import torch

from novadist.audio.blocks import (
    MAX_BYTES,
    MAX_RATE,
    MIN_RATE,
    AudioError,
    Block,
    Decoder,
    UnknownFormat,
    as_float,
    block_length,
)
from novadist.audio.decoding import decode
from novadist.data.dataset import Dataset
from novadist.errors import NovadistError
from novadist.inference.recordings import Recording, raw_recording, recordings_in
from novadist.storage.paths import AnyPath, as_path

# As Hugging Face's datasets and pipelines, pyannote and others name them. The first that is filled in counts.
CONTENT_KEYS = ("array", "waveform", "raw", "samples", "audio", "speech", "wav", "data", "bytes", "path")
RATE_KEYS = ("sampling_rate", "sample_rate", "samplerate", "rate", "sr")
SPAN_KEYS = ("start", "end", "offset")
PATHS = (str, os.PathLike, AnyPath)
# Up to 7.1 surround. More columns than that are more likely the clips of a batch.
MAX_ARRAY_CHANNELS = 8
MAX_DEPTH = 6
IN_MEMORY_BYTES = 2**26
ACCEPTED = "Pass a path, bytes, a binary file, an array or tensor, a dict or pair with its rate, or a list of these"


def recordings_of(audio: Any, rate: Any) -> Iterator[Recording]:
    """Every recording in `audio`. Those with no name of their own are numbered, as `array 0` or `file 1`."""
    try:
        yield from _Reader().read(audio, rate, depth=0, transient=False)
    except AudioError as error:
        raise NovadistError(f"The audio cannot be used: {error}.") from error


class _Reader:
    def __init__(self) -> None:
        self.numbers = count()

    def read(self, item: Any, rate: Any, depth: int, transient: bool) -> Iterator[Recording]:
        """A `transient` item comes from an iterator, which may refill the same buffer before the model reads it."""
        inner = partial(self.read, depth=depth + 1, transient=transient)
        if depth > MAX_DEPTH:
            raise AudioError(f"a {type(item).__name__} nested this deeply is not audio. {ACCEPTED}")
        if isinstance(item, (*PATHS, Dataset)):
            next(self.numbers)
            yield from recordings_in(item.path if isinstance(item, Dataset) else as_path(item), warnings.warn)
        elif isinstance(item, bytes | bytearray) or (isinstance(item, memoryview) and item.format in "Bc"):
            yield raw_recording(f"bytes {next(self.numbers)}", partial(_read_file, bytes(item)))
        elif isinstance(item, Mapping):
            content, rate = _unpack_dict(item, rate)
            for recording in inner(content, rate):
                has_name = isinstance(item.get("path"), str) and not isinstance(content, PATHS)
                yield recording._replace(path=item["path"]) if has_name else recording
        elif hasattr(item, "columns"):
            raise AudioError(f"a {type(item).__name__} is a table. Pass its column of audio")
        elif hasattr(item, "get_all_samples"):  # TorchCodec's decoder, which Hugging Face's datasets give
            yield from inner(item.get_all_samples(), rate)
        elif hasattr(item, "sample_rate") and hasattr(item, "data"):
            yield from inner(item.data, _matching_rate(item.sample_rate, rate))
        elif hasattr(item, "read"):
            number, name = next(self.numbers), getattr(item, "name", None)
            name = name if name and isinstance(name, str) else f"file {number}"
            yield raw_recording(name, partial(_read_file, _copy_file(item)))
        elif pair := _as_pair(item):
            yield from inner(pair[0], _matching_rate(pair[1], rate))
        elif _holds_samples(item):
            yield from self._clips(_as_array(item), rate, transient)
        elif isinstance(item, Iterable) and not _is_number(item):
            for part in item:
                yield from inner(part, rate, transient=transient or not isinstance(item, list | tuple))
        else:
            raise AudioError(f"{'None' if item is None else f'a lone {type(item).__name__}'} is not audio. {ACCEPTED}")

    def _clips(self, array: np.ndarray, rate: Any, transient: bool) -> Iterator[Recording]:
        clips = _clips_in(array.copy() if transient else array)
        if rate is None:
            raise NovadistError("An array of audio needs its sample rate, such as rate=16000.")
        for clip in clips:
            yield raw_recording(f"array {next(self.numbers)}", partial(_read_array, clip, _checked_rate(rate)))


def _read_array(samples: np.ndarray, rate: int, use: Callable[[Decoder], Iterator[Any]]) -> Iterator[Any]:
    frames = samples[:, None] if samples.ndim == 1 else samples
    length = block_length(rate, frames.shape[1])
    return use(lambda: (Block(as_float(frames[at : at + length]), rate) for at in range(0, len(frames), length)))


def _read_file(content: bytes | IO[bytes], use: Callable[[Decoder], Iterator[Any]]) -> Iterator[Any]:
    try:
        with nullcontext() if isinstance(content, bytes) else content:
            yield from use(partial(decode, content))
    except UnknownFormat as error:
        raise AudioError(f"{error}. Bare PCM needs an array and its rate, as from numpy.frombuffer.") from error


def _checked_rate(rate: Any) -> int:
    try:
        hertz = float(rate)
    except (TypeError, ValueError, RuntimeError, OverflowError):
        hertz = math.nan
    if not MIN_RATE <= hertz <= MAX_RATE:
        raise AudioError(f"a sample rate is a number of Hz from {MIN_RATE:,} to {MAX_RATE:,}, not {rate!r:.40}")
    return round(hertz)


def _matching_rate(own_rate: Any, argument: Any) -> int:
    rate = _checked_rate(own_rate)
    if argument is not None and _checked_rate(argument) != rate:
        raise AudioError(f"it carries a sample rate of {rate} Hz, which contradicts rate={argument}")
    return rate


def _unpack_dict(item: Mapping[Any, Any], rate: Any) -> tuple[Any, Any]:
    content = next((item[key] for key in CONTENT_KEYS if item.get(key) is not None), None)
    if content is None:
        keys = ", ".join(map(repr, item))[:200]
        raise AudioError(f"a dict needs its audio under one of {', '.join(CONTENT_KEYS)}, and has {keys or 'no keys'}")
    # Beside samples, times only say where those came from.
    for key in ("channel", *SPAN_KEYS) if isinstance(content, PATHS) else ("channel",):
        if item.get(key) is not None:
            raise AudioError(f"a dict's {key!r} is not read. Pass only that part of the audio, or use a manifest")
    for key in RATE_KEYS:
        rate = rate if item.get(key) is None else _matching_rate(item[key], rate)
    return content, rate


def _is_number(item: Any) -> bool:
    return isinstance(item, Number) or getattr(item, "ndim", None) == 0


def _as_pair(item: Any) -> tuple[Any, Any] | None:
    """Samples and rate, in either order: soundfile and torchaudio give the rate last, SciPy and Gradio first."""
    if isinstance(item, list | tuple) and len(item) == 2:
        for samples, rate in item, item[::-1]:
            if _is_number(rate) and (isinstance(samples, list | tuple) or _holds_samples(samples)):
                return samples, rate
    return None


def _holds_samples(item: Any) -> bool:
    """Whether it is one array, and not a collection of recordings."""
    if isinstance(item, list | tuple):
        first = item[0] if item else None
        is_frame = (
            isinstance(first, list | tuple) and 0 < len(first) <= MAX_ARRAY_CHANNELS and all(map(_is_number, first))
        )
        return is_frame or _is_number(first)
    if _is_number(item) or not any(hasattr(item, name) for name in ("__array__", "itemsize")):
        return False
    # An array or a pandas Series may hold paths, dicts or other arrays.
    return getattr(getattr(item, "dtype", None), "kind", "f") not in "OUT"


def _as_array(values: Any) -> np.ndarray:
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


def _clips_in(array: np.ndarray) -> list[np.ndarray]:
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
    if columns <= MAX_ARRAY_CHANNELS:
        return clip
    raise AudioError(
        f"an array of shape {shape} could be a batch of clips or the channels of one. Pass a batch as a list, such as "
        f"list(batch), and three to {MAX_ARRAY_CHANNELS} channels in the shape (samples, channels)"
    )


def _full_scale(array: np.ndarray) -> np.ndarray:
    """Floats, or integers that fill their type. Loudness says something about emotion, so the scale matters."""
    if array.dtype.name in ("uint8", "int8", "int16") or not array.size:
        return array
    low, high = array.min().item(), array.max().item()
    peak = max(-low, high)
    if array.dtype.kind == "f":
        # Integers cast to floats, and not scaled, are still whole numbers.
        if not (2 < peak <= 2**31 and low < 0 and np.array_equal(array, np.rint(array))):
            return array
    elif low >= 0 and high > 0:
        raise _ambiguous(array, "are never negative, so the value of silence is not known")
    return array.astype(np.float32) / np.float32(2.0 ** (_bit_depth(array, peak) - 1))


def _bit_depth(array: np.ndarray, peak: float) -> int:
    """The narrowest of 16, 24 and 32 bits that holds the values, unless their empty low bits show a quiet recording."""
    if peak > 2**31:
        raise _ambiguous(array, "have more than 32 bits")
    if peak <= 2**15:
        return 16
    if peak > 2**23:
        return 32
    used = int(np.bitwise_or.reduce(array.astype(np.int32, copy=False), axis=None))
    if used % 2**16 == 0:
        return 32
    if used % 2**8 == 0:
        raise _ambiguous(array, "could be 24-bit audio, or quiet 32-bit audio")
    return 24


def _ambiguous(array: np.ndarray, why: str) -> AudioError:
    return AudioError(f"these {array.dtype.name} values {why}. Pass floats from -1 to 1")


def _copy_file(file: Any) -> IO[bytes]:
    """All of a file, which keeps its position. It is copied because its owner may close it before it is decoded."""
    kind = type(file).__name__
    if inspect.iscoroutinefunction(file.read):  # a web framework's upload wraps an ordinary file
        if not hasattr(file, "file"):
            raise AudioError(f"a {kind} is read asynchronously. Pass what `await file.read()` gives")
        file = file.file
    copy = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115 (reading closes it)
    try:
        file = getattr(file, "buffer", file)  # the bytes under a file opened as text
        position = _rewind(file)
        while isinstance(chunk := file.read(2**20), bytes | bytearray) and chunk and copy.tell() <= MAX_BYTES:
            copy.write(chunk)
        if position is not None:
            file.seek(position)
        if not isinstance(chunk, bytes | bytearray):
            raise TypeError(f"it gives {type(chunk).__name__}, not bytes")
    except Exception as error:  # whatever the owner's class raises: a bad zip, a dropped connection, a closed file
        copy.close()
        reason = "it is not open for reading" if isinstance(error, io.UnsupportedOperation) else error
        raise AudioError(f"this {kind} cannot be read as a binary file ({reason})") from error
    return copy


def _rewind(file: Any) -> int | None:
    """The position that the file had, or None if it cannot seek, like a pipe."""
    try:
        position: int = file.tell()
        file.seek(0)
    except (AttributeError, OSError):
        return None
    return position
