"""A prepared dataset: its description, its index and its clips."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, lru_cache
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from novadist.data.index import read_index
from novadist.data.prefetching import prefetched
from novadist.data.shards import Member, check_shard, read_members
from novadist.errors import NovadistError
from novadist.storage.files import read_description
from novadist.storage.paths import AnyPath, as_path, filesystem, is_local
from novadist.storage.s3 import StoreError

VERSION = 2
SHARDS = "shards"
UNFINISHED = ".unfinished"
REQUESTS_AT_ONCE = 16
# Clips this close, with only headers between them, are read by one request of up to this size.
MAX_GAP_BYTES, MAX_REQUEST_BYTES = 2**13, 2**24
STREAMED_CLIPS = 32
_LOCATION = ["shard", "offset", "size", "checksum"]


def _follows(members: list[Member], member: Member) -> bool:
    gap = member.offset - members[-1].offset - members[-1].size
    return 0 < gap < MAX_GAP_BYTES and member.offset - members[0].offset < MAX_REQUEST_BYTES


class Dataset:
    """Opening reads only dataset.json and the shards' sizes. The index is loaded on first use."""

    augmentation = ""
    """What `read` does to the stored audio, if anything."""

    def __init__(self, path: AnyPath | str) -> None:
        self.path = as_path(path).absolute()
        advice = f"Make one from it with: novadist prepare {path} OUT"
        if (self.path / UNFINISHED).is_dir():
            advice = "Its preparation did not finish. Run the same novadist prepare command again."
        description = read_description(as_path(path), "dataset", VERSION, advice)
        try:
            self.classes: list[str] = description["classes"]
            self.fingerprint: str = description["fingerprint"]
            self.corpus: str = description["corpus"]
            self.own_split: bool = description.get("own_split", False)
            """Whether the source's own split decided what is held out, and not a draw of speakers."""
            self._clips: int = description["clips"]
            self._shards = {shard["name"]: self.path / shard["name"] for shard in description["shards"]}
            found = filesystem(self.path).file_sizes(self.path / SHARDS)
            sizes = {f"{SHARDS}/{name}": size for name, size in found.items()}
            for shard in description["shards"]:
                check_shard(self._shards[shard["name"]], sizes.get(shard["name"]), shard["bytes"])
        except (KeyError, TypeError) as error:
            raise NovadistError(f"{self.path / 'dataset.json'} is damaged ({error!r}).") from error

    def __len__(self) -> int:
        return self._clips

    def __getstate__(self) -> dict[str, Any]:
        """A worker gets five bytes for each clip. Of the index it loads at most where the clips lie."""
        light = {name: value for name, value in vars(self).items() if not isinstance(value, pa.Table)}
        return light | {"samples": self.samples, "is_heldout": self.is_heldout}

    @cached_property
    def index(self) -> pa.Table:
        return read_index(self.path, self._clips)

    @cached_property
    def samples(self) -> np.ndarray:
        return self.column("samples").astype(np.int32)

    @cached_property
    def is_heldout(self) -> np.ndarray:
        return pc.equal(self.index["split"], "heldout").to_numpy()

    @cached_property
    def _locations(self) -> pa.Table:
        return self.index if "index" in vars(self) else read_index(self.path, self._clips, _LOCATION)

    def column(self, name: str) -> np.ndarray:
        """A column of the index. Text comes as objects, with None for null."""
        return self.index[name].to_numpy()

    def _locate(self, row: int) -> tuple[AnyPath, Member]:
        shard, *member = (self._locations[name][int(row)].as_py() for name in _LOCATION)
        if shard not in self._shards:
            raise NovadistError(f"The index of {self.path} is damaged: it names an unknown shard, {shard!r}.")
        return self._shards[shard], Member(*member)

    def _requests(self, rows: Sequence[int]) -> list[tuple[AnyPath, list[Member]]]:
        """The rows' clips, with those that follow each other in a shard together."""
        requests: list[tuple[AnyPath, list[Member]]] = []
        for shard, member in map(self._locate, rows):
            if requests and requests[-1][0] == shard and _follows(requests[-1][1], member):
                requests[-1][1].append(member)
            else:
                requests.append((shard, [member]))
        return requests

    def _request(self, request: tuple[AnyPath, list[Member]]) -> list[np.ndarray]:
        return list(map(self._augmented, read_members(*request), request[1]))

    def _augmented(self, clip: np.ndarray, member: Member) -> np.ndarray:
        return clip

    def read_rows(self, rows: Sequence[int]) -> list[np.ndarray]:
        """Clips as float32 samples, checked against their checksums. Safe to call from several threads."""
        if is_local(self.path):
            return list(chain.from_iterable(map(self._request, self._requests(rows))))
        with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:  # each request mostly waits
            return list(chain.from_iterable(pool.map(self._request, self._requests(rows))))

    def read(self, row: int) -> np.ndarray:
        return self.read_rows([row])[0]

    def stream(self, rows: Sequence[int]) -> Iterator[np.ndarray]:
        """The same for any number of rows, in bounded memory and read ahead."""
        blocks = (rows[start : start + STREAMED_CLIPS] for start in range(0, len(rows), STREAMED_CLIPS))
        return chain.from_iterable(prefetched(self.read_rows, blocks))

    def reader(self) -> Callable[[int], np.ndarray]:
        """`read` for rows that come nearly in order. From S3 it fetches blocks, in which a damaged clip fails alone."""
        if is_local(self.path):
            return self.read
        lock = threading.Lock()

        @lru_cache(maxsize=4)
        def block(first: int) -> list[np.ndarray]:
            try:
                return self.read_rows(range(first, min(first + STREAMED_CLIPS, len(self))))
            except StoreError:
                raise
            except NovadistError:
                return []

        def read(row: int) -> np.ndarray:
            with lock:
                clips = block(row - row % STREAMED_CLIPS)
            return clips[row % STREAMED_CLIPS] if clips else self.read(row)

        return read


class NoisyDataset(Dataset):
    """Adds white noise, seeded by each clip's checksum, so that all runs, seeds and workers get the same audio."""

    def __init__(self, path: AnyPath, snr: float) -> None:
        super().__init__(path)
        self.snr, self.augmentation = snr, f" with white noise at {snr:g} dB"

    def _augmented(self, clip: np.ndarray, member: Member) -> np.ndarray:
        noise = np.random.default_rng(int(member.checksum, 16)).standard_normal(len(clip))
        gain = np.linalg.norm(clip) / np.linalg.norm(noise) * 10 ** (-self.snr / 20)
        return (clip + gain * noise).astype(np.float32)
