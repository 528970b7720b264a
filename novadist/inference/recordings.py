"""What Python programs pass as audio: paths, arrays, encoded files, and dicts, tuples and lists of them."""

import inspect
import io
import os
import tempfile
import warnings
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import count
from numbers import Number
from typing import IO, Any

import numpy as np

from novadist.audio.blocks import MAX_BYTES
from novadist.audio.decoding import decode
from novadist.audio.segments import AudioError, Segment, array_blocks, segments_and_end
from novadist.data.dataset import Dataset
from novadist.errors import NovadistError
from novadist.inference.arrays import MOST_CHANNELS, as_array, checked_rate, clips_in
from novadist.inference.listing import Recording, recordings_in
from novadist.storage.paths import as_path
from novadist.storage.s3 import S3Path

# As Hugging Face's datasets and pipelines, pyannote and others name them. The first that is filled in counts.
CONTENT_KEYS = ("array", "waveform", "raw", "samples", "audio", "speech", "wav", "data", "bytes", "path")
RATE_KEYS = ("sampling_rate", "sample_rate", "samplerate", "rate", "sr")
PART_KEYS = ("channel", "start", "end", "offset")
PATHS = (str, os.PathLike, S3Path)
DEEPEST = 6
IN_MEMORY_BYTES = 2**26
ACCEPTED = "Pass a path, bytes, a binary file, an array or tensor, a dict or pair with its rate, or a list of these"


def recordings_of(audio: Any, rate: Any) -> Iterator[Recording]:
    """Every recording in `audio`. Those with no name of their own are numbered, as `array 0` or `file 1`."""
    try:
        yield from _Reader().read(audio, rate, depth=0, borrowed=False)
    except AudioError as error:
        raise NovadistError(f"The audio cannot be used: {error}.") from error


class _Reader:
    def __init__(self) -> None:
        self.numbers = count()

    def read(self, item: Any, rate: Any, depth: int, borrowed: bool) -> Iterator[Recording]:
        """What is `borrowed` comes from an iterator, which may fill the same buffer again before it has been heard."""
        inner = partial(self.read, depth=depth + 1, borrowed=borrowed)
        if depth > DEEPEST:
            raise AudioError(f"a {type(item).__name__} nested this deeply is not audio. {ACCEPTED}")
        if isinstance(item, (*PATHS, Dataset)):
            next(self.numbers)
            yield from recordings_in(item.path if isinstance(item, Dataset) else as_path(item), warnings.warn)
        elif isinstance(item, bytes | bytearray) or (isinstance(item, memoryview) and item.format in "Bc"):
            yield Recording(f"bytes {next(self.numbers)}", partial(_from_encoded, bytes(item)))
        elif isinstance(item, Mapping):
            content, rate = _from_dict(item, rate)
            for recording in inner(content, rate):
                named = isinstance(item.get("path"), str) and not isinstance(content, PATHS)
                yield recording._replace(path=item["path"]) if named else recording
        elif hasattr(item, "columns"):
            raise AudioError(f"a {type(item).__name__} is a table. Pass its column of audio")
        elif hasattr(item, "get_all_samples"):  # TorchCodec's decoder, which Hugging Face's datasets give
            yield from inner(item.get_all_samples(), rate)
        elif hasattr(item, "sample_rate") and hasattr(item, "data"):
            yield from inner(item.data, _agreed(item.sample_rate, rate))
        elif hasattr(item, "read"):
            number, name = next(self.numbers), getattr(item, "name", None)
            yield Recording(
                name if name and isinstance(name, str) else f"file {number}", partial(_from_encoded, _copy(item))
            )
        elif pair := _as_pair(item):
            yield from inner(pair[0], _agreed(pair[1], rate))
        elif _holds_samples(item):
            yield from self._clips(as_array(item), rate, borrowed)
        elif isinstance(item, Iterable) and not _is_number(item):
            for part in item:
                yield from inner(part, rate, borrowed=borrowed or not isinstance(item, list | tuple))
        else:
            raise AudioError(f"{'None' if item is None else f'a lone {type(item).__name__}'} is not audio. {ACCEPTED}")

    def _clips(self, array: np.ndarray, rate: Any, borrowed: bool) -> Iterator[Recording]:
        clips = clips_in(array.copy() if borrowed else array)
        if rate is None:
            raise NovadistError("An array of audio needs its sample rate, such as rate=16000.")
        for clip in clips:
            yield Recording(f"array {next(self.numbers)}", partial(_from_array, clip, checked_rate(rate)))


def _from_array(samples: np.ndarray, rate: int, longest: float) -> Iterator[Segment]:
    return segments_and_end(array_blocks(samples, rate), 0.0, longest)


def _from_encoded(content: bytes | IO[bytes], longest: float) -> Iterator[Segment]:
    try:
        yield from segments_and_end(decode(content), 0.0, longest)
    except AudioError as error:
        if not str(error).startswith("not audio"):
            raise
        raise AudioError(f"{error}. Bare PCM needs an array and its rate, as from numpy.frombuffer.") from error


def _agreed(carried: Any, given: Any) -> int:
    rate = checked_rate(carried)
    if given is not None and checked_rate(given) != rate:
        raise AudioError(f"it carries a sample rate of {rate} Hz, which contradicts rate={given}")
    return rate


def _from_dict(item: Mapping[Any, Any], rate: Any) -> tuple[Any, Any]:
    content = next((item[key] for key in CONTENT_KEYS if item.get(key) is not None), None)
    if content is None:
        keys = ", ".join(map(repr, item))[:200]
        raise AudioError(f"a dict needs its audio under one of {', '.join(CONTENT_KEYS)}, and has {keys or 'no keys'}")
    # Beside samples, times only say where those came from.
    for key in PART_KEYS if isinstance(content, PATHS) else PART_KEYS[:1]:
        if item.get(key) is not None:
            raise AudioError(f"a dict's {key!r} is not read. Pass only that part of the audio, or use a manifest")
    for key in RATE_KEYS:
        rate = rate if item.get(key) is None else _agreed(item[key], rate)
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
        is_frame = isinstance(first, list | tuple) and 0 < len(first) <= MOST_CHANNELS and all(map(_is_number, first))
        return is_frame or _is_number(first)
    if _is_number(item) or not any(hasattr(item, name) for name in ("__array__", "itemsize")):
        return False
    # An array or a pandas Series may hold paths, dicts or other arrays.
    return getattr(getattr(item, "dtype", None), "kind", "f") not in "OUT"


def _copy(file: Any) -> IO[bytes]:
    """All of a file, wherever it stands, and left standing there. Its owner may close it before it has been heard."""
    kind = type(file).__name__
    if inspect.iscoroutinefunction(file.read):  # a web framework's upload wraps an ordinary file
        if not hasattr(file, "file"):
            raise AudioError(f"a {kind} is read asynchronously. Pass what `await file.read()` gives")
        file = file.file
    copy = tempfile.SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115 (decoding closes it)
    try:
        file = getattr(file, "buffer", file)  # the bytes under a file opened as text
        position = _rewound(file)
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


def _rewound(file: Any) -> int | None:
    """Where the file stood, or None if it cannot go back, like a pipe."""
    try:
        position: int = file.tell()
        file.seek(0)
    except (AttributeError, OSError):
        return None
    return position
