"""Errors that users are meant to read, and a failing disk explained as one."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class NovadistError(Exception):
    """A problem that the user can mend. Commands print its message with no traceback."""


_FORBIDDEN = "Could not use {path}: permission denied. Check its permissions and its folder's, or {remedy}."
_MESSAGES: dict[int | None, str] = {
    errno.ENOSPC: "Could not write {path}: the disk is full (No space left on device). Free some space, or {remedy}.",
    errno.EDQUOT: "Could not write {path}: your disk quota is used up. Free some space, or {remedy}.",
    errno.EFBIG: "Could not write {path}: the file is too large for its disk or for `ulimit -f`. "
    "Raise that limit, or {remedy}.",
    errno.EROFS: "Could not write {path}: the disk is read-only. Mount it for writing, or {remedy}.",
    errno.EACCES: _FORBIDDEN,
    errno.EPERM: _FORBIDDEN,
}
ANOTHER_TMPDIR = "set TMPDIR to another folder"


class DiskError(NovadistError, OSError):
    """Also an OSError with its `errno`, for callers that can do without the disk."""

    def __reduce__(self) -> tuple[object, ...]:
        return DiskError, self.args, {"errno": self.errno}

    def message_for(self, path: Path | str, remedy: str) -> str:
        """The message, from a caller who knows the path or the remedy better."""
        return _MESSAGES[self.errno].format(path=path, remedy=remedy) if self.errno in _MESSAGES else str(self)


def _errno(error: Exception) -> int | None:
    if isinstance(error, OSError) and error.errno:
        return error.errno
    found = re.search(r"\(os error (\d+)\)", str(error))  # safetensors, in Rust, gives it only as text
    return int(found[1]) if found else None


def _failed_path(error: Exception, written: Path | str) -> Path | str:
    """A failed `open` names its file, and a failed `write` does not. Drafts go by the name that they were to get."""
    filename = getattr(error, "filename", None)
    if not isinstance(filename, str | Path) or any(part.endswith(".partial") for part in Path(filename).parts):
        return written
    return filename


@contextmanager
def explaining_disk_errors(path: Path | str = "the output", remedy: str = "choose another place") -> Iterator[None]:
    """Also a decorator. `path` is what the block writes, for errors that name no file."""
    try:
        yield
    except NovadistError:
        raise
    except Exception as error:
        number = _errno(error)
        if number in _MESSAGES:
            explained = DiskError(_MESSAGES[number].format(path=_failed_path(error, path), remedy=remedy))
        elif number == errno.ENOENT and "No usable temporary directory" in str(error):  # tempfile has no type for it
            explained = DiskError(f"{getattr(error, 'strerror', error)}. Free some space, or {ANOTHER_TMPDIR}.")
        else:
            raise
        explained.errno = number
        raise explained from error
