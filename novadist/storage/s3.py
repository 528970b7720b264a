"""Paths under `s3://`, with the part of pathlib's interface that an object store can honour.

The endpoint and the credentials come from AWS's usual variables and files, and never from a path: paths are
written to configs and logs.
"""

import functools
import io
import logging
import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, TypeVar

from novadist.errors import NovadistError
from novadist.storage.disk_errors import ANOTHER_TMPDIR, explaining_disk_errors
from novadist.storage.s3_transfers import BLOCK_BYTES, read_exactly, write_checked
from novadist.storage.settings import patience_seconds
from novadist.storage.temporary import draft_for

if TYPE_CHECKING:
    from pyarrow.fs import FileInfo, S3FileSystem

SCHEME = "s3://"
# pyarrow raises every failure as a plain OSError. Waiting mends none of these.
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


def _may_pass(error: BaseException) -> bool:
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

    def _request(self, action: Callable[["S3FileSystem"], T], patience: _Patience | None = None) -> T:
        import tenacity

        has_run_out = (patience or _Patience()).has_run_out

        def warn_once(state: tenacity.RetryCallState) -> None:
            if state.attempt_number == 3:
                log.warning("No answer about %s. Trying for up to %g s.", self, patience_seconds())

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_may_pass),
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
        return self._request(lambda store: read_exactly(opened := store.open_input_file(self.key), 0, opened.size()))

    def read_range(self, offset: int, size: int) -> bytes:
        """For an object that never changes."""
        return self._request(lambda _: read_exactly(_opened(self.key, endpoint()), offset, size))

    def download(self, file: Path) -> None:
        """The file appears whole. A failure repeats only the block that it fell in."""
        opened = self._request(lambda store: store.open_input_file(self.key))

        def block(offset: int) -> bytes:
            return self._request(lambda _: read_exactly(opened, offset, BLOCK_BYTES))

        with explaining_disk_errors(file, ANOTHER_TMPDIR), draft_for(file) as draft:
            with draft.open("wb") as copy:
                copy.writelines(map(block, range(0, opened.size(), BLOCK_BYTES)))
            draft.replace(file)

    def _write(self, source: BinaryIO) -> None:
        size, patience = source.seek(0, os.SEEK_END), _Patience()  # a log may grow meanwhile
        self._request(lambda store: write_checked(store, self.key, source, size, patience.sent), patience)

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
