"""A full, read-only or forbidden disk, as a message that names the place and what to do."""

import errno
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from novadist.errors import NovadistError

_FORBIDDEN = "Could not use {place}: permission denied. Check its permissions and its folder's, or {remedy}."
_MESSAGES: dict[int | None, str] = {
    errno.ENOSPC: "Could not write {place}: the disk is full (No space left on device). Free some space, or {remedy}.",
    errno.EDQUOT: "Could not write {place}: your disk quota is used up. Free some space, or {remedy}.",
    errno.EFBIG: "Could not write {place}: the file is too large for its disk or for `ulimit -f`. "
    "Raise that limit, or {remedy}.",
    errno.EROFS: "Could not write {place}: the disk is read-only. Mount it for writing, or {remedy}.",
    errno.EACCES: _FORBIDDEN,
    errno.EPERM: _FORBIDDEN,
}
ANOTHER_PLACE = "choose another place"
ANOTHER_TMPDIR = "set TMPDIR to another folder"


class DiskError(NovadistError, OSError):
    """Also an OSError with its `errno`, for callers that can do without the disk."""

    def __reduce__(self) -> tuple[object, ...]:
        return DiskError, self.args, {"errno": self.errno}

    def saying(self, place: Path | str, remedy: str) -> str:
        """The message, from a caller who knows the place or the remedy better."""
        return _MESSAGES[self.errno].format(place=place, remedy=remedy) if self.errno in _MESSAGES else str(self)


def _number(error: Exception) -> int | None:
    if isinstance(error, OSError) and error.errno:
        return error.errno
    found = re.search(r"\(os error (\d+)\)", str(error))  # from libraries in Rust, such as safetensors
    return int(found[1]) if found else None


def _place(error: Exception, written: Path | str) -> Path | str:
    """A failed `open` names its file, and a failed `write` does not. Drafts go by the name that they were to get."""
    named = getattr(error, "filename", None)
    if not isinstance(named, str | Path) or any(part.endswith(".partial") for part in Path(named).parts):
        return written
    return named


@contextmanager
def explaining_disk_errors(place: Path | str = "the output", remedy: str = ANOTHER_PLACE) -> Iterator[None]:
    """Also a decorator. `place` is what the block writes, for errors that name no file."""
    try:
        yield
    except NovadistError:
        raise
    except Exception as error:
        number = _number(error)
        if number in _MESSAGES:
            explained = DiskError(_MESSAGES[number].format(place=_place(error, place), remedy=remedy))
        elif number == errno.ENOENT and "No usable temporary directory" in str(error):
            explained = DiskError(f"{getattr(error, 'strerror', error)}. Free some space, or {ANOTHER_TMPDIR}.")
        else:
            raise
        explained.errno = number
        raise explained from error
