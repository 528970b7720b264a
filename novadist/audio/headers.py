"""What a file's first and last bytes say that the decoders do not."""

import io
from enum import Enum, auto
from typing import IO

from novadist.audio.blocks import MAX_BYTES, AudioError, truncated

MAX_OGG_PAGE = 65_307
# More than one block of audio takes.
SHORT_OGG_BYTES = 2**21


class Kind(Enum):
    COUNTED_MP3 = auto()
    """An MP3 file whose first frame says how long it is."""
    UNCOUNTED_MP3 = auto()
    SINGLE_OGG = auto()
    """A short Ogg file with one stream. Others may have several, in turn or side by side."""
    OTHER = auto()


def examine(file: IO[bytes]) -> Kind:
    """Raises AudioError if the file can be seen to be unusable without decoding it."""
    size = file.seek(0, io.SEEK_END)
    head = _read(file, 0, 64)
    if size == 0:
        raise AudioError("empty file")
    if size > MAX_BYTES:
        raise AudioError(f"too large ({size / 2**30:.1f} GiB; the limit is {MAX_BYTES // 2**30} GiB)")
    if head.startswith(b"version https://git-lfs"):
        raise AudioError("a Git LFS pointer (run `git lfs pull` in a clone to get the audio)")
    if head.startswith(b"\x00\x05\x16\x07"):
        raise AudioError("macOS metadata, not audio")
    if head.startswith(b"OggS"):
        _check_last_page(_read(file, max(0, size - MAX_OGG_PAGE), MAX_OGG_PAGE), serial=head[14:18])
        # The flag 2 marks the first page of a stream.
        single = size <= SHORT_OGG_BYTES and _read(file, 0, size).count(b"OggS\0\2") == 1
        return Kind.SINGLE_OGG if single else Kind.OTHER
    if head.startswith(b"ID3"):
        tag_size = 10 + sum(byte << 7 * (3 - place) for place, byte in enumerate(head[6:10]))
        head, size = _read(file, tag_size, 64), size - tag_size
        return _mp3_kind(head, size)
    return _mp3_kind(head, size) if head[:2] >= b"\xff\xe0" else Kind.OTHER


def _read(file: IO[bytes], offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _check_last_page(tail: bytes, serial: bytes) -> None:
    """A page has 27 bytes of header, the last of which counts the sizes of its segments that follow."""
    page = tail[tail.rfind(b"OggS\0") :]
    if page[14:18] == serial and (len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]])):
        raise AudioError("truncated (ends in the middle of a page)")


def _mp3_kind(frame: bytes, size: int) -> Kind:
    """The marker Xing or Info is followed by flags, the count of frames and the count of bytes."""
    marker = max(frame.find(b"Xing"), frame.find(b"Info"))
    flags, _, promised = (int.from_bytes(frame[marker + at : marker + at + 4]) for at in (4, 8, 12))
    if marker < 0 or flags & 3 != 3:
        return Kind.UNCOUNTED_MP3
    if size < 0.9 * promised:  # some encoders count the tags too, so a smaller loss shows only in decoding
        raise truncated(size, promised)
    # More than a closing tag after the counted bytes may be a second file, joined on.
    return Kind.COUNTED_MP3 if size <= promised + 128 else Kind.UNCOUNTED_MP3
