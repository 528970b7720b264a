"""The shards' bytes: all that writes or reads them."""

import hashlib
import io
import json
import tarfile
import wave
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from novadist.audio.segments import FULL_SCALE, SAMPLE_RATE
from novadist.errors import NovadistError
from novadist.storage.downloads import downloads
from novadist.storage.files import atomic
from novadist.storage.paths import AnyPath
from novadist.storage.s3 import S3Path

WAV_HEADER_BYTES = 44


def encode_wav(audio: np.ndarray) -> bytes:
    """A 16-bit WAV file of audio that is already in 16-bit steps."""
    buffer = io.BytesIO()
    with wave.open(buffer, "wb") as file:
        file.setparams((1, 2, SAMPLE_RATE, len(audio), "NONE", ""))
        file.writeframes((audio * FULL_SCALE).astype(np.int16).tobytes())
    return buffer.getvalue()


def checksum(content: bytes) -> str:
    """The first half of the SHA-256, in hexadecimal."""
    return hashlib.sha256(content).hexdigest()[:32]


class ShardWriter:
    def __init__(self, writer: Any) -> None:
        self._writer = writer

    def add(self, key: str, wav: bytes, fields: dict[str, Any]) -> int:
        """Write KEY.json and KEY.wav. Returns the offset of the WAV file in the shard."""
        self._writer.write({"__key__": key, "json": json.dumps(fields, ensure_ascii=False).encode(), "wav": wav})
        # Members go in the order of their names, so the WAV file and its padding are the last thing written.
        return int(self._writer.tarstream.offset) - len(wav) - (-len(wav) % tarfile.BLOCKSIZE)


@contextmanager
def write_shard(path: Path) -> Iterator[ShardWriter]:
    from webdataset import TarWriter

    # A fixed time, so that the same clips give the same bytes.
    with (
        atomic(path) as draft,
        draft.open("wb", buffering=2**20) as file,
        TarWriter(file, user="", group="", encoder=False, mtime=0) as writer,
    ):
        yield ShardWriter(writer)


def check_shard(shard: AnyPath, found: int | None, size: int) -> None:
    if found is None:
        raise NovadistError(f"The shard {shard} is missing. Copy the dataset again, or prepare it again.")
    if found != size:
        raise _damaged(shard, f"it has {found:,} bytes, not {size:,}")


def _fetch(shard: S3Path, offset: int, size: int, expected_checksum: str) -> bytes:
    """Clip by clip: batches are drawn from all shards at once, so whole shards would push each other out."""
    name = checksum(expected_checksum.encode())  # an index is anyone's text, and must not choose a path
    wav = downloads().get(name)
    if wav is None or checksum(wav) != expected_checksum:
        wav = shard.read_range(offset, size)
        downloads().put(name, wav)
    return wav


def read_clip(shard: AnyPath, offset: int, size: int, expected_checksum: str) -> np.ndarray:
    try:
        if isinstance(shard, S3Path):
            wav = _fetch(shard, offset, size, expected_checksum)
        else:
            # Opened for each read, so that threads and forked processes share no position.
            with shard.open("rb") as file:
                file.seek(offset)
                wav = file.read(size)
    except OSError as error:
        raise NovadistError(f"The shard {shard} cannot be read: {error.strerror or error}.") from error
    if checksum(wav) != expected_checksum:
        raise _damaged(shard, f"the clip at byte {offset:,} does not match its checksum")
    return np.frombuffer(wav, "<i2", offset=WAV_HEADER_BYTES) * np.float32(1 / FULL_SCALE)


def _damaged(shard: AnyPath, reason: str) -> NovadistError:
    return NovadistError(f"The shard {shard} is damaged: {reason}. Copy the dataset again, or prepare it again.")
