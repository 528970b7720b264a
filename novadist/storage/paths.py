"""Paths on a disk or under `s3://`, used alike.

`S3Path` has pathlib's methods for names and for reading. Whatever else differs between the two is in `FileSystem`.
"""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from novadist.errors import ANOTHER_TMPDIR, NovadistError, explaining_disk_errors
from novadist.storage.s3 import SCHEME, S3Path
from novadist.storage.temporary import DRAFTS, draft_for, temporary_folder

if TYPE_CHECKING:
    from typing_extensions import TypeIs

AnyPath = Path | S3Path


def as_path(path: str | os.PathLike[str] | S3Path) -> AnyPath:
    if not isinstance(path, str):
        return path if isinstance(path, S3Path) else Path(path)
    scheme = re.match(r"[A-Za-z][A-Za-z0-9+]*://", path)
    if scheme is None:
        return Path(path)
    # No message here quotes the address, which may hold a secret.
    if scheme[0].lower() != SCHEME:
        raise NovadistError(f"{scheme[0]} addresses are not supported. Use a folder or s3://BUCKET/FOLDER.")
    rest = path[len(SCHEME) :]
    parts = [part for part in rest.split("/") if part]
    if "?" in rest or (parts and re.search("[:@]", parts[0])):
        raise NovadistError(
            "An s3:// address must not hold credentials, a host or options, since it is written to configs and logs. "
            "Use s3://BUCKET/FOLDER, and set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
        )
    if not parts or {".", ".."} & set(parts):
        raise NovadistError("An s3:// address has the form s3://BUCKET/FOLDER, with no . or .. in it.")
    return S3Path("/".join(parts))


def is_local(path: AnyPath | None) -> "TypeIs[Path]":
    return isinstance(path, Path)


class FileSystem(Protocol):
    def file_sizes(self, folder: Any) -> dict[str, int]:
        """The bytes of each file in `folder`, by name."""

    def local_file(self, file: Any, missing_ok: bool = False) -> AbstractContextManager[Path]:
        """The file itself, or a copy of it on this machine that lasts as long as the block."""

    def save(self, local: Path, file: Any) -> None:
        """Make what was written to the `local_file` of `file` outlast this machine."""

    def atomic(self, path: Any, durable: bool) -> AbstractContextManager[Path]:
        """A local draft, which becomes `path` if the block succeeds."""

    def remove(self, path: Any) -> None:
        """Delete a file or a folder, if it is there."""

    def drafts(self, folder: Any) -> list[Path]:
        """The drafts that `atomic` has in `folder`."""


class LocalDisk(FileSystem):
    def file_sizes(self, folder: Path) -> dict[str, int]:
        return {entry.name: entry.stat().st_size for entry in folder.glob("*") if entry.is_file()}

    def local_file(self, file: Path, missing_ok: bool = False) -> AbstractContextManager[Path]:
        return nullcontext(file)

    def save(self, local: Path, file: Path) -> None:
        _fsync(file)

    @contextmanager
    def atomic(self, path: Path, durable: bool) -> Iterator[Path]:
        with explaining_disk_errors(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with draft_for(path) as draft:
                yield draft
                if durable:
                    _fsync(*draft.rglob("*"), draft)
                draft.replace(path)
            if durable:
                _fsync(path.parent)

    def remove(self, path: Path) -> None:
        if path.is_dir():
            shutil.rmtree(path)
        else:
            with suppress(FileNotFoundError, NotADirectoryError):
                path.unlink()

    def drafts(self, folder: Path) -> list[Path]:
        return list(folder.glob(DRAFTS))


class ObjectStore(FileSystem):
    def file_sizes(self, folder: S3Path) -> dict[str, int]:
        return {entry.base_name: entry.size for entry in folder.listing() if entry.is_file}

    @contextmanager
    def local_file(self, file: S3Path, missing_ok: bool = False) -> Iterator[Path]:
        with scratch(file.name) as copy:
            with suppress(FileNotFoundError) if missing_ok else nullcontext():
                file.download(copy)
            yield copy

    def save(self, local: Path, file: S3Path) -> None:
        file.upload(local)

    @contextmanager
    def atomic(self, path: S3Path, durable: bool) -> Iterator[Path]:
        with scratch(path.name) as draft, explaining_disk_errors(draft, ANOTHER_TMPDIR):
            yield draft
            path.upload(draft)

    def remove(self, path: S3Path) -> None:
        path.remove()

    def drafts(self, folder: S3Path) -> list[Path]:
        return []  # they are in the temporary directory


def filesystem(path: AnyPath) -> FileSystem:
    return LocalDisk() if is_local(path) else ObjectStore()


def remove(path: AnyPath) -> None:
    """Delete a file or a folder, if it is there."""
    filesystem(path).remove(path)


def on_disk(file: AnyPath) -> AbstractContextManager[Path]:
    """The file itself, or a copy of it that lasts as long as the block."""
    return filesystem(file).local_file(file)


def entries(folder: AnyPath) -> list[AnyPath]:
    """What lies in `folder`, by name. Nothing if it does not exist."""
    try:
        found: list[AnyPath] = list(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(found, key=lambda entry: entry.name)


def sha256_of(file: AnyPath) -> str:
    with on_disk(file) as path, path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


@contextmanager
def scratch(name: str) -> Iterator[Path]:
    """A free path on this machine. What is written there is deleted after the block."""
    with ExitStack() as stack:
        with explaining_disk_errors(remedy=ANOTHER_TMPDIR):
            folder = stack.enter_context(temporary_folder("novadist-"))
        yield folder / name


def _fsync(*paths: Path) -> None:
    """Wait until each file's bytes, or each folder's list of names, are on the disk."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
