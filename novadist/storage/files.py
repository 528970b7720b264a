"""Files and folders that appear whole or not at all, and the versions of stored formats."""

import json
import weakref
from contextlib import AbstractContextManager, ExitStack, suppress
from pathlib import Path
from typing import Any

from novadist.errors import NovadistError
from novadist.storage.paths import AnyPath, filesystem, remove


def atomic(path: AnyPath, durable: bool = False) -> AbstractContextManager[Path]:
    """A local path to write at. The file or folder written there replaces `path` if the block succeeds.

    If `durable`, it then outlasts a power cut too.
    """
    return filesystem(path).atomic(path, durable)


def remove_drafts(folder: AnyPath) -> None:
    """Delete what `atomic` left in `folder` when a process was killed, on any machine. For the folder's one writer."""
    for draft in filesystem(folder).drafts(folder):
        with suppress(OSError):  # another user's draft only takes room
            remove(draft)


class AppendOnlyFile:
    """Append to `path`. It is the file itself on a disk, and for S3 a local copy that `save` uploads."""

    def __init__(self, file: AnyPath) -> None:
        self._file, lifetime = file, ExitStack()
        self.path = lifetime.enter_context(filesystem(file).local_file(file, missing_ok=True))
        weakref.finalize(self, lifetime.close)
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.touch()

    def save(self) -> None:
        """Make what has been appended outlast this machine."""
        filesystem(self._file).save(self.path, self._file)


class NewerFormatError(NovadistError):
    """The files are sound, and need a newer novadist."""


def write_description(folder: AnyPath, kind: str, version: int, content: dict[str, Any]) -> None:
    """Write KIND.json, which says what a stored folder holds and in which version of its format."""
    described = {"format": f"novadist-{kind}", "version": version, **content}
    with atomic(folder / f"{kind}.json", durable=True) as draft:
        draft.write_text(json.dumps(described, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def read_description(folder: AnyPath, kind: str, newest_version: int, advice: str = "") -> dict[str, Any]:
    """The content of KIND.json. `advice` tells someone who named the wrong folder what to do."""
    path = folder / f"{kind}.json"
    if not path.is_file():
        if not folder.exists():
            raise NovadistError(f"The {kind} folder {folder} does not exist.")
        raise NovadistError(f"{folder} is not a novadist {kind}: it has no {path.name}. {advice}".strip())
    try:
        content: dict[str, Any] = json.loads(path.read_bytes())
        if content["format"] != f"novadist-{kind}":
            raise ValueError(f"its format is {content['format']!r}")
        too_new = content["version"] > newest_version
    except (ValueError, KeyError, TypeError) as error:
        raise NovadistError(f"{path} is damaged, or not written by novadist ({error}).") from error
    if too_new:
        raise NewerFormatError(
            f"{folder} is in version {content['version']} of the {kind} format, and this novadist reads up to "
            f"version {newest_version}. Upgrade novadist."
        )
    return content
