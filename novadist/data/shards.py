"""Writing WebDataset shards, and reading clips from them: in order, or one at a time."""

import functools
import hashlib
import io
import json
import tarfile
import threading
import wave
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from novadist.audio.segments import FULL_SCALE, SAMPLE_RATE
from novadist.environment import download_limit_bytes, local_cache_folder
from novadist.errors import NovadistError
from novadist.storage.files import atomic
from novadist.storage.paths import AnyPath, is_local
from novadist.storage.s3 import S3Path

WAV_HEADER_BYTES = 44
# Each process measures the download cache after it has added this fraction of the limit, and makes room for as much.
_SLACK = 1 / 16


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


class Member(NamedTuple):
    """Where a clip's WAV file lies in its shard."""

    offset: int
    size: int
    checksum: str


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


class DownloadCache:
    """Clips from S3, kept on the local disk up to a limit, so that a second epoch need not fetch them.

    Processes use the folder with no lock, so a file may be torn or gone: callers check its checksum.
    """

    def __init__(self, folder: Path, limit: int) -> None:
        self.folder, self.limit = folder, limit
        self._room, self._lock = 0.0, threading.Lock()

    def _path(self, name: str) -> Path:
        return self.folder / name[:2] / name

    def get(self, name: str) -> bytes | None:
        try:
            return self._path(name).read_bytes()
        except OSError:
            return None

    def put(self, name: str, content: bytes) -> None:
        if len(content) > _SLACK * self.limit:
            return
        with self._lock, suppress(OSError):  # a full or read-only disk only makes the run slower
            if len(content) > self._room:
                self._drop_oldest()
                self._room = _SLACK * self.limit
            self._room -= len(content)
            self._path(name).parent.mkdir(parents=True, exist_ok=True)
            self._path(name).write_bytes(content)

    def _drop_oldest(self) -> None:
        files = []
        for path in self.folder.glob("*/*"):
            with suppress(FileNotFoundError):
                found = path.stat()
                files.append((found.st_mtime_ns, found.st_size, path))
        kept = 0
        for _, size, path in sorted(files, reverse=True):
            kept += size
            if kept > (1 - _SLACK) * self.limit:
                path.unlink(missing_ok=True)


_download_cache = functools.cache(DownloadCache)


def _read_range(shard: AnyPath, offset: int, size: int) -> bytes:
    try:
        if not is_local(shard):
            return shard.read_range(offset, size)
        # Opened for each read, so that threads and forked processes share no position.
        with shard.open("rb") as file:
            file.seek(offset)
            return file.read(size)
    except OSError as error:
        raise NovadistError(f"The shard {shard} cannot be read: {error.strerror or error}.") from error


def _fetch(shard: S3Path, member: Member) -> bytes:
    """Clip by clip: batches are drawn from all shards at once, so whole shards would push each other out."""
    name = checksum(member.checksum.encode())  # an index is anyone's text, and must not choose a path
    cache = _download_cache(local_cache_folder() / "downloads", download_limit_bytes())
    wav = cache.get(name)
    if wav is None or checksum(wav) != member.checksum:
        wav = _read_range(shard, member.offset, member.size)
        cache.put(name, wav)
    return wav


def _find(shard: AnyPath, member: Member, files: Iterable[bytes]) -> np.ndarray:
    """The samples of the next of `files` that is `member`."""
    with suppress(tarfile.TarError):
        for wav in files:
            if len(wav) == member.size and checksum(wav) == member.checksum:
                return np.frombuffer(wav, "<i2", offset=WAV_HEADER_BYTES) * np.float32(1 / FULL_SCALE)
    raise _damaged(shard, f"the clip at byte {member.offset:,} does not match its checksum")


def read_members(shard: AnyPath, members: list[Member]) -> list[np.ndarray]:
    """One clip, or several that follow each other, by one request. A shard is a valid tar from any header on."""
    first, last = members[0], members[-1]
    if len(members) == 1:
        wav = _read_range(shard, first.offset, first.size) if is_local(shard) else _fetch(shard, first)
        return [_find(shard, first, [wav])]

    from webdataset.tariterators import tar_file_iterator

    start = first.offset - tarfile.BLOCKSIZE
    stream = io.BytesIO(_read_range(shard, start, last.offset + last.size - start))
    files = (file["data"] for file in tar_file_iterator(stream, select_files=lambda name: name.endswith(".wav")))
    return [_find(shard, member, files) for member in members]


def _damaged(shard: AnyPath, reason: str) -> NovadistError:
    return NovadistError(f"The shard {shard} is damaged: {reason}. Copy the dataset again, or prepare it again.")
