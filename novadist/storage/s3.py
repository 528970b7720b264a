"""Paths under `s3://`, with the part of pathlib's interface that an object store can honour.

The endpoint and the credentials come from AWS's usual variables and files, and never from a path: paths are
written to configs and logs.
"""

import functools
import logging
import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from novadist.errors import NovadistError
from novadist.storage.settings import patience_seconds

if TYPE_CHECKING:
    from pyarrow.fs import FileInfo, S3FileSystem

SCHEME = "s3://"
# pyarrow raises every failure as a plain OSError. Waiting mends none of these.
_REFUSED = re.compile(r"ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE|NO_SUCH_BUCKET|HTTP status (301|400|403)|[Ee]rrno")
_TRANSFER_BYTES = 16 * 2**20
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
        allow_delayed_open=True,  # a small file then takes one request and not three
        # Its own retries repeat one request. Ours repeat the whole transfer, which a restarted server needs.
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
    )


def _endpoint() -> str | None:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")


@functools.lru_cache(maxsize=4096)
def _opened(key: str, endpoint: str | None) -> Any:
    """Opening costs a request of its own, and holds no connection."""
    return _client(key.partition("/")[0], endpoint).open_input_file(key)


def _may_pass(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno is None and not _REFUSED.search(str(error))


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

    def _request(self, action: Callable[["S3FileSystem"], T]) -> T:
        import tenacity

        def warn_once(state: tenacity.RetryCallState) -> None:
            if state.attempt_number == 3:
                log.warning("No answer about %s. Trying for up to %g s.", self, patience_seconds())

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(_may_pass),
            stop=tenacity.stop_after_delay(patience_seconds()),
            wait=tenacity.wait_exponential(multiplier=0.2, max=5) + tenacity.wait_random(0, 0.2),
            before_sleep=warn_once,
            reraise=True,
        )
        try:
            return retrying(lambda: action(_client(self.key.partition("/")[0], _endpoint())))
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
        return self._request(lambda store: store.open_input_file(self.key).read())

    def read_range(self, offset: int, size: int) -> bytes:
        """For an object that never changes."""
        return self._request(lambda _: _opened(self.key, _endpoint()).read_at(size, offset))

    def write_bytes(self, content: bytes) -> None:
        def write(store: "S3FileSystem") -> None:
            with store.open_output_stream(self.key, compression=None) as stream:
                stream.write(content)

        self._request(write)

    def download(self, file: Path) -> None:
        from pyarrow import fs

        local = {"destination_filesystem": fs.LocalFileSystem(), "chunk_size": _TRANSFER_BYTES}
        self._request(lambda store: fs.copy_files(self.key, str(file), source_filesystem=store, **local))

    def upload(self, source: Path) -> None:
        """A file appears whole. In a folder the JSON files come last: readers take them to mean that it is whole."""
        from pyarrow import fs

        if source.is_dir():
            for entry in sorted(source.iterdir(), key=lambda entry: entry.suffix == ".json"):
                (self / entry.name).upload(entry)
        else:
            local = {"source_filesystem": fs.LocalFileSystem(), "chunk_size": _TRANSFER_BYTES}
            self._request(lambda store: fs.copy_files(str(source), self.key, destination_filesystem=store, **local))

    def remove(self) -> None:
        """Delete this file or folder, if it is there."""

        def delete(store: "S3FileSystem") -> None:
            found = store.get_file_info(self.key)
            if found.type.name != "NotFound":
                (store.delete_file if found.is_file else store.delete_dir)(self.key)

        self._request(delete)
