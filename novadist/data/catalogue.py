"""Finding a clip's cached features by its audio, whichever dataset they were computed for.

Each entry of the cache lists its clips. Those with the lowest checksums also get a pointer to it, in a file named
after the clip. A lookup tries its own lowest checksums first, so it meets the entries that share a fair part of its
clips, and opens no others.

A clip is known by 128 bits of its file's SHA-256, which reading the audio checks. Pointers are only hints: a list of
clips must give its entry's name, and each chunk must match a checksum that covers that name.
"""

import hashlib
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from novadist.data.chunks import CHUNK_CLIPS, Chunks
from novadist.data.dataset import Dataset
from novadist.data.features import FeatureKind
from novadist.data.index import fingerprint, read_index
from novadist.data.options import DataOptions
from novadist.storage.files import atomic
from novadist.storage.paths import AnyPath, is_local
from novadist.storage.s3 import StoreError

CLIP = np.dtype([("checksum", "S32"), ("samples", "<i8")])
_LIST = "clips"
# An entry has this many pointers and, on a disk, one more for so many clips.
POINTERS, CLIPS_PER_POINTER = 64, 100
# A pointer names only the latest entries, so that it does not grow with every version of a dataset.
LATEST = 4
# A lookup ends after so many clips in a row with no pointer.
DISK_MISSES, STORE_MISSES = 2048, 32


def listed_clips(dataset: Dataset) -> np.ndarray:
    """A `CLIP` for each row. Of the index it reads one column, since a worker has no room for more."""
    clips = np.empty(len(dataset), CLIP)
    clips["checksum"] = read_index(dataset.path, len(dataset), ["checksum"])["checksum"].to_numpy()
    clips["samples"] = dataset.samples
    return clips


def _roots(options: DataOptions) -> list[AnyPath]:
    return [root for root in (options.cache_folder, options.cache_store) if root]


def _read(file: AnyPath) -> bytes:
    try:
        return file.read_bytes()
    except OSError:
        return b""


def _pointer(root: AnyPath, key: str) -> AnyPath:
    return root / "catalogue" / hashlib.sha256(key.encode()).hexdigest()[:32]  # a key may be anyone's text


def _follow(root: AnyPath, key: str) -> list[str]:
    return re.findall(r"[0-9a-f]{32,64}", _read(_pointer(root, key)).decode(errors="replace"))[:LATEST]


def _point(root: AnyPath, key: str, name: str) -> None:
    """With no lock: two processes that write at once lose a hint at worst."""
    if name not in (names := _follow(root, key)):
        if is_local(root):
            (root / "catalogue").mkdir(parents=True, exist_ok=True)
        _pointer(root, key).write_bytes("\n".join([name, *names][:LATEST]).encode())


def note_same_weights(options: DataOptions, checkpoint: str, tensors: str) -> None:
    """Record that an encoder with these `tensors` is the pretrained `checkpoint`, so that they share features."""
    for root in _roots(options):
        with suppress(OSError, StoreError):
            _point(root, checkpoint, tensors)
            _point(root, tensors, checkpoint)


class Catalogue:
    """The entries of one kind of features, for audio with one augmentation."""

    def __init__(self, options: DataOptions, kind: FeatureKind, augmentation: str) -> None:
        self.options, self.kind, self.augmentation = options, kind, augmentation

    def name(self, clips: np.ndarray) -> str:
        return self.kind.name(fingerprint(map(bytes.decode, clips["checksum"])), self.augmentation)

    def entry(self, clips: np.ndarray) -> Chunks:
        return Chunks(self.options, self.name(clips), self.kind.clip_bytes(clips["samples"]))

    def lacks(self, name: str) -> bool:
        with suppress(OSError):
            return not (self.options.cache_folder / "features" / name / _LIST).exists()
        return False

    def _key(self, checksum: bytes) -> str:
        return self.kind.name(checksum.decode(), self.augmentation)

    def add(self, clips: np.ndarray) -> None:
        """Let lookups find the entry of these clips, if the cache can be written."""
        name, lowest = self.name(clips), np.unique(clips["checksum"])
        for root in _roots(self.options):
            with suppress(OSError, StoreError):
                if (file := root / "features" / name / _LIST).exists() and not is_local(root):
                    continue
                for checksum in lowest[: POINTERS + is_local(root) * len(clips) // CLIPS_PER_POINTER]:
                    _point(root, self._key(checksum), name)
                with atomic(file) as draft:  # last, since it says that the pointers are there
                    draft.write_bytes(zlib.compress(clips.tobytes(), 1))

    def _clips_of(self, root: AnyPath, name: str) -> np.ndarray | None:
        with suppress(zlib.error, ValueError):
            clips = np.frombuffer(zlib.decompress(_read(root / "features" / name / _LIST)), CLIP)
            if self.name(clips) == name:
                return clips
        return None

    def with_same_weights(self) -> list["Catalogue"]:
        """This one, and those under its encoder's other digests."""
        others = (digest for root in _roots(self.options) for digest in _follow(root, self.kind.weights))
        kinds = [replace(self.kind, weights=digest) for digest in dict.fromkeys(others)]
        return [self, *(Catalogue(self.options, kind, self.augmentation) for kind in kinds)]

    def related(self, checksums: np.ndarray, wanted: np.ndarray, known: str) -> Iterator[np.ndarray]:
        """The clips of each entry but `known` that sorted `checksums` point to. The caller updates `wanted`."""
        tried = {known}
        for root in _roots(self.options):
            misses = 0
            for number in np.flatnonzero(wanted):
                if not wanted[number]:
                    continue
                names = _follow(root, self._key(checksums[number]))
                misses = 0 if names else misses + 1
                if misses >= (DISK_MISSES if is_local(root) else STORE_MISSES):
                    break
                for name in names:
                    if name not in tried and (clips := self._clips_of(root, name)) is not None:
                        tried.add(name)
                        yield clips


class Located:
    """Where the cache has the features of each of `clips`."""

    def __init__(self, catalogue: Catalogue, clips: np.ndarray, own_entry: bool = True) -> None:
        """`own_entry` is whether to look in the entry of these very clips too."""
        self._checksums, first, self._numbers = np.unique(clips["checksum"], return_index=True, return_inverse=True)
        self._samples, self._wanted = clips["samples"][first], np.ones(len(first), dtype=bool)
        self._entries: list[Chunks] = []
        self._entry, self._row = np.zeros((2, len(first)), dtype=np.int32)
        self._lost: set[tuple[int, int]] = set()
        catalogues = catalogue.with_same_weights()
        for each in catalogues[0 if own_entry else 1 :]:
            self._take(each, clips)  # it has no list if its run was cut short
        for each in catalogues:
            if self._wanted.any():
                for listed in each.related(self._checksums, self._wanted, each.name(clips)):
                    self._take(each, listed)
        self.found: np.ndarray = ~self._wanted[self._numbers]
        """For each clip. `read` may yet find it damaged."""

    def _take(self, catalogue: Catalogue, clips: np.ndarray) -> None:
        if not self._wanted.any():
            return
        entry = catalogue.entry(clips)
        rows = np.flatnonzero(entry.available().repeat(CHUNK_CLIPS)[: len(clips)])
        numbers = np.searchsorted(self._checksums, clips["checksum"][rows]).clip(max=len(self._checksums) - 1)
        same = (self._checksums[numbers] == clips["checksum"][rows]) & (
            self._samples[numbers] == clips["samples"][rows]
        )
        if (new := same & self._wanted[numbers]).any():
            self._wanted[numbers[new]] = False
            self._entry[numbers[new]], self._row[numbers[new]] = len(self._entries), rows[new]
            self._entries.append(entry)

    def read(self, position: int) -> memoryview | None:
        """The frames of all windows of the clip at `position`, unless the cache lacks them."""
        number = self._numbers[position]
        row = int(self._row[number])
        place = int(self._entry[number]), row // CHUNK_CLIPS
        if self._wanted[number] or place in self._lost:
            return None
        entry, chunk = self._entries[place[0]], place[1]
        with suppress(OSError):
            if entry.is_whole(chunk) or entry.fetch(chunk):
                return entry.read_clip(row)
        self._lost.add(place)
        entry.drop(chunk)  # or it would hide the sound copy that is about to be made
        return None
