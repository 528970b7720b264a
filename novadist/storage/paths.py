"""What works alike for a path on a disk and one under `s3://`."""

import hashlib
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from novadist.errors import NovadistError
from novadist.storage.disk_errors import ANOTHER_TMPDIR, explaining_disk_errors
from novadist.storage.s3 import SCHEME, S3Path
from novadist.storage.temporary import temporary_folder

AnyPath = Path | S3Path


def as_path(given: str | os.PathLike[str] | S3Path) -> AnyPath:
    if not isinstance(given, str):
        return given if isinstance(given, S3Path) else Path(given)
    scheme = re.match(r"[A-Za-z][A-Za-z0-9+]*://", given)
    if scheme is None:
        return Path(given)
    # No message here quotes the address, which may hold a secret.
    if scheme[0].lower() != SCHEME:
        raise NovadistError(f"{scheme[0]} addresses are not supported. Use a folder or s3://BUCKET/FOLDER.")
    rest = given[len(SCHEME) :]
    parts = [part for part in rest.split("/") if part]
    if "?" in rest or (parts and re.search("[:@]", parts[0])):
        raise NovadistError(
            "An s3:// address must not hold credentials, a host or options, since it is written to configs and logs. "
            "Use s3://BUCKET/FOLDER, and set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
        )
    if not parts or {".", ".."} & set(parts):
        raise NovadistError("An s3:// address has the form s3://BUCKET/FOLDER, with no . or .. in it.")
    return S3Path("/".join(parts))


def absolute(place: AnyPath) -> AnyPath:
    return place.absolute() if isinstance(place, Path) else place


def entries(folder: AnyPath) -> list[AnyPath]:
    """What lies in `folder`, by name. Nothing if it does not exist."""
    found: list[AnyPath] = list(folder.iterdir()) if isinstance(folder, S3Path) or folder.is_dir() else []
    return sorted(found, key=lambda entry: entry.name)


def file_sizes(folder: AnyPath) -> dict[str, int]:
    """The bytes of each file in `folder`, by name. On S3 that is one listing, and no request for each."""
    if isinstance(folder, S3Path):
        return {entry.base_name: entry.size for entry in folder.listing() if entry.is_file}
    return {entry.name: entry.stat().st_size for entry in folder.glob("*") if entry.is_file()}


def sha256_of(file: AnyPath) -> str:
    with on_disk(file) as path, path.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()


def remove(place: AnyPath) -> None:
    """Delete a file or a folder, if it is there."""
    if isinstance(place, S3Path):
        place.remove()
    elif place.is_dir():
        shutil.rmtree(place)
    else:
        with suppress(FileNotFoundError, NotADirectoryError):
            place.unlink()


@contextmanager
def scratch(name: str) -> Iterator[Path]:
    """A free path on this machine. What is written there is deleted after the block."""
    with ExitStack() as stack:
        with explaining_disk_errors(remedy=ANOTHER_TMPDIR):
            folder = stack.enter_context(temporary_folder("novadist-"))
        yield folder / name


@contextmanager
def on_disk(file: AnyPath) -> Iterator[Path]:
    """The file itself, or a copy of it that lasts as long as the block."""
    if isinstance(file, Path):
        yield file
    else:
        with scratch(file.name) as copy:
            file.download(copy)
            yield copy
