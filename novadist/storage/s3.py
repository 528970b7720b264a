"""Paths under `s3://`, with the part of pathlib's interface that an object store can honour.

The endpoint and the credentials come from AWS's usual variables and files, and never from a path: paths are
written to configs and logs.

The client is pyarrow's: boto3 takes twice the CPU for each clip, and obstore can report a failed listing as empty.
"""

import ctypes
import functools
import io
import logging
import os
import re
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

from novadist.environment import patience_seconds
from novadist.errors import ANOTHER_TMPDIR, NovadistError, explaining_disk_errors
from novadist.storage.temporary import draft_for

if TYPE_CHECKING:
    from pyarrow.fs import FileInfo, S3FileSystem

SCHEME = "s3://"
BLOCK_BYTES = 16 * 2**20
_BLOCKS_IN_FLIGHT = 8
_COMPARED_BYTES = 2**16
# pyarrow raises every failure as a plain OSError, so only the text tells them apart. Waiting mends none of these.
_REFUSED = re.compile(
    r"AWS Error (ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE|NO_SUCH_BUCKET)|HTTP status (301|400|401|403|405|501)"
    r"|curlCode: (60|77)\b"  # a certificate that is not trusted
)
# These come with status 400 too, and mean that bytes were lost on the way.
_GARBLED = re.compile(r"BadDigest|IncompleteBody|InvalidPart|RequestTimeout|ContentSHA256Mismatch")
T = TypeVar("T")
log = logging.getLogger(__name__)


class StoreError(NovadistError):
    """The store refused a request or stayed out of reach. That says nothing about the files in it."""


@functools.cache
def _client(bucket: str, endpoint: str | None) -> "S3FileSystem":
    from pyarrow import fs

    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    return fs.S3FileSystem(
        endpoint_override=endpoint,
        region=region or ("us-east-1" if endpoint else fs.resolve_s3_region(bucket)),
        connect_timeout=5,
        request_timeout=30,
        # No allow_delayed_open, though it saves requests: it follows a failed PUT with a PUT of no bytes.
        # Its own retries repeat one request. Ours repeat the whole transfer, which a restarted server needs.
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
    )


def endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


@functools.lru_cache(maxsize=4096)
def _opened(key: str, endpoint: str | None) -> Any:
    """Opening costs a request of its own, and holds no connection."""
    return _client(key.partition("/")[0], endpoint).open_input_file(key)


def _is_transient(error: BaseException) -> bool:
    if not isinstance(error, OSError) or error.errno is not None or isinstance(error, FileNotFoundError):
        return False
    return not _REFUSED.search(str(error)) or bool(_GARBLED.search(str(error)))


class _Patience:
    """Counts from the first failure, and anew once a transfer has got further than it did before."""

    def __init__(self, seconds: float | None = None) -> None:
        self._seconds = patience_seconds() if seconds is None else seconds
        self._first_failure: float | None = None
        self._furthest = 0

    def sent(self, count: int) -> None:
        if count > self._furthest:
            self._furthest, self._first_failure = count, None

    def has_run_out(self) -> bool:
        """To be asked after each failure."""
        now = time.monotonic()
        if self._first_failure is None:
            self._first_failure = now
        return now - self._first_failure >= self._seconds


@dataclass(frozen=True, order=True)
class S3Path:
    key: str
    """The bucket, then the object's name, with no slash at either end."""

    def __str__(self) -> str:
        return SCHEME + self.key

    def __truediv__(self, name: str) -> "S3Path":
        return S3Path(f"{self.key}/{name}")

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    def absolute(self) -> "S3Path":
        return self

    expanduser = resolve = absolute

    def is_absolute(self) -> bool:
        return True

    def _request(self, action: Callable[["S3FileSystem"], T], patience: _Patience | None = None) -> T:
        """Repeat `action` until it succeeds, is refused, or `patience` runs out."""
        import tenacity

        has_run_out = (patience or _Patience()).has_run_out

        def warn_once(state: tenacity.RetryCallState) -> None:
            if state.attempt_number == 3:
                log.warning("No answer about %s. Trying for up to %g s.", self, patience_seconds())

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_is_transient),
            stop=lambda _: has_run_out(),
            wait=tenacity.wait_exponential(multiplier=0.2, max=5) + tenacity.wait_random(0, 0.2),
            before_sleep=warn_once,
            reraise=True,
        )
        try:
            return retrying(lambda: action(_client(self.key.partition("/")[0], endpoint())))
        except OSError as error:
            if error.errno is not None or isinstance(error, FileNotFoundError):
                raise  # a missing object, or trouble with the local disk
            raise StoreError(
                f"{self} cannot be reached: {error}\n"
                "Check the bucket's name, AWS_ENDPOINT_URL, AWS_REGION and the credentials on this machine."
            ) from error

    def info(self) -> "FileInfo":
        return self._request(lambda store: store.get_file_info(self.key))

    def exists(self) -> bool:
        return self.info().type.name != "NotFound"

    def is_file(self) -> bool:
        return bool(self.info().is_file)

    def is_dir(self) -> bool:
        return bool(self.info().type.name == "Directory")

    def listing(self) -> list["FileInfo"]:
        """What lies directly in this folder, which need not exist."""
        from pyarrow.fs import FileSelector

        return self._request(lambda store: store.get_file_info(FileSelector(self.key, allow_not_found=True)))

    def iterdir(self) -> list["S3Path"]:
        return [S3Path(entry.path) for entry in self.listing()]

    def read_bytes(self) -> bytes:
        return self._request(lambda store: _read_exactly(opened := store.open_input_file(self.key), 0, opened.size()))

    def read_range(self, offset: int, size: int) -> bytes:
        """For an object that never changes."""
        return self._request(lambda _: _read_exactly(_opened(self.key, endpoint()), offset, size))

    def download(self, file: Path) -> None:
        """The file appears whole. A failure repeats only the block that it fell in."""
        opened = self._request(lambda store: store.open_input_file(self.key))

        def block(offset: int) -> bytes:
            return self._request(lambda _: _read_exactly(opened, offset, BLOCK_BYTES))

        with explaining_disk_errors(file, ANOTHER_TMPDIR), draft_for(file) as draft:
            with draft.open("wb") as copy:
                copy.writelines(map(block, range(0, opened.size(), BLOCK_BYTES)))
            draft.replace(file)

    def _write(self, source: BinaryIO) -> None:
        size, patience = source.seek(0, os.SEEK_END), _Patience()  # a log may grow meanwhile
        self._request(lambda store: _write_checked(store, self.key, source, size, patience), patience)

    def write_bytes(self, content: bytes) -> None:
        self._write(io.BytesIO(content))

    def upload(self, source: Path) -> None:
        """Returns only once the store is seen to hold all of it.

        A file appears whole. In a folder the JSON files come last: readers take them to mean that it is whole.
        """
        if source.is_dir():
            for entry in sorted(source.iterdir(), key=lambda entry: entry.suffix == ".json"):
                (self / entry.name).upload(entry)
        else:
            with source.open("rb") as file:
                self._write(file)

    def remove(self, patient: bool = True) -> None:
        """Delete this file or folder, if it is there. Unless `patient`, with one attempt."""

        def delete(store: "S3FileSystem") -> None:
            found = store.get_file_info(self.key)
            if found.type.name != "NotFound":
                (store.delete_file if found.is_file else store.delete_dir)(self.key)

        self._request(delete, _Patience(None if patient else 0))


def _read_exactly(opened: Any, offset: int, size: int) -> bytes:
    """Fewer bytes only where the object ends.

    Given too short an answer, such as a proxy's error page with status 200, pyarrow reports a full read and leaves
    the rest of the buffer as it was. So the last byte is marked. The object's own may equal one mark, but not both.
    """
    size = min(size, opened.size() - offset)
    if size <= 0:
        return b""
    content = bytearray(size)
    for mark in (0xA5, 0x5A):
        content[-1] = mark
        if opened.get_stream(offset, size).readinto(content) == size and content[-1] != mark:
            return bytes(content)
    raise OSError(f"the server sent fewer than the {size:,} bytes that were asked for")


def _send(
    store: "S3FileSystem", key: str, source: BinaryIO, size: int, cancelled: threading.Event, patience: _Patience
) -> None:
    source.seek(0)
    stream = store.open_output_stream(key, compression=None)
    try:
        for count, offset in enumerate(range(0, size, BLOCK_BYTES), start=1):
            wanted = min(BLOCK_BYTES, size - offset)
            if cancelled.is_set() or len(block := source.read(wanted)) != wanted:
                raise OSError("the local file ended early")
            stream.write(block)
            if count % _BLOCKS_IN_FLIGHT == 0:
                stream.flush()  # or a slow link would queue the whole file in memory
                patience.sent(offset + wanted)
    except BaseException:
        # pyarrow cannot abort. Closing a stream stores what it has so far, and so does freeing one: leak it.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(stream))
        raise
    stream.close()  # stores nothing if a part has failed


def _write_checked(store: "S3FileSystem", key: str, source: BinaryIO, size: int, patience: _Patience) -> None:
    """One attempt to make the first `size` bytes of `source` the object `key`. Raises unless it is seen whole."""
    cancelled = threading.Event()
    # Off the main thread, where Ctrl-C could fall between any two lines and free the stream.
    with ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(_send, store, key, source, size, cancelled, patience).result()
        finally:
            cancelled.set()
    try:
        stored = store.open_input_file(key)
    except FileNotFoundError as error:
        raise OSError("the server accepted the upload, and has no such object") from error
    # The size alone would pass the older object that this one was to replace.
    start = source.seek(max(0, size - _COMPARED_BYTES))
    if stored.size() != size or _read_exactly(stored, start, size - start) != source.read(size - start):
        raise OSError("the server accepted the upload, and holds other bytes")
