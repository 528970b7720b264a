"""One attempt at moving an object's bytes, done so that a failure is neither missed nor stored."""

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any, BinaryIO

if TYPE_CHECKING:
    from pyarrow.fs import S3FileSystem

BLOCK_BYTES = 16 * 2**20
_BLOCKS_IN_FLIGHT = 8
_COMPARED_BYTES = 2**16


def read_exactly(opened: Any, offset: int, size: int) -> bytes:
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
    store: "S3FileSystem",
    key: str,
    source: BinaryIO,
    size: int,
    cancelled: threading.Event,
    sent: Callable[[int], None],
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
                sent(offset + wanted)
    except BaseException:
        # pyarrow cannot abort. Closing a stream stores what it has so far, and so does freeing one: leak it.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(stream))
        raise
    stream.close()  # stores nothing if a part has failed


def write_checked(store: "S3FileSystem", key: str, source: BinaryIO, size: int, sent: Callable[[int], None]) -> None:
    """Make the first `size` bytes of `source` the object `key`, or raise. `sent` hears how many have arrived."""
    cancelled = threading.Event()
    # Off the main thread, where Ctrl-C could fall between any two lines and free the stream.
    with ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(_send, store, key, source, size, cancelled, sent).result()
        finally:
            cancelled.set()
    try:
        stored = store.open_input_file(key)
    except FileNotFoundError as error:
        raise OSError("the server accepted the upload, and has no such object") from error
    # The size alone would pass the older object that this one was to replace.
    start = source.seek(max(0, size - _COMPARED_BYTES))
    if stored.size() != size or read_exactly(stored, start, size - start) != source.read(size - start):
        raise OSError("the server accepted the upload, and holds other bytes")
