"""A prepared dataset: its description, its index and its clips."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from novadist.data.index import read_index
from novadist.data.shards import check_shard, read_clip
from novadist.errors import NovadistError
from novadist.storage.files import read_description
from novadist.storage.paths import AnyPath, as_path, filesystem, is_local

VERSION = 2
SHARDS = "shards"
UNFINISHED = ".unfinished"
REQUESTS_AT_ONCE = 16


class Dataset:
    """Opening reads only dataset.json and the shards' sizes. The index is loaded on first use, and not pickled."""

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
        return {name: value for name, value in vars(self).items() if name != "index"}

    @cached_property
    def index(self) -> pa.Table:
        return read_index(self.path, self._clips)

    def column(self, name: str) -> np.ndarray:
        """A column of the index. Text comes as objects, with None for null."""
        return self.index[name].to_numpy()

    def read(self, row: int) -> np.ndarray:
        """One clip as float32 samples, checked against its checksum. Safe to call from several threads."""
        shard, *location = (self.index[name][int(row)].as_py() for name in ("shard", "offset", "size", "checksum"))
        if shard not in self._shards:
            raise NovadistError(f"The index of {self.path} is damaged: it names an unknown shard, {shard!r}.")
        return read_clip(self._shards[shard], *location)


def read_clips(wanted: Sequence[tuple[Dataset, int]]) -> list[np.ndarray]:
    """The clip in each dataset's row. Those on S3 are fetched side by side, since each request mostly waits."""
    if all(is_local(dataset.path) for dataset, _ in wanted):
        return [dataset.read(row) for dataset, row in wanted]
    with ThreadPoolExecutor(REQUESTS_AT_ONCE) as pool:
        return list(pool.map(lambda pair: pair[0].read(pair[1]), wanted))


class NoisyDataset(Dataset):
    """Adds white noise, seeded by each clip's checksum, so that all runs, seeds and workers get the same audio."""

    def __init__(self, path: AnyPath, snr: float) -> None:
        super().__init__(path)
        self.snr, self.augmentation = snr, f" with white noise at {snr:g} dB"

    def read(self, row: int) -> np.ndarray:
        clean = super().read(row)
        noise = np.random.default_rng(int(self.index["checksum"][int(row)].as_py(), 16)).standard_normal(len(clean))
        gain = np.linalg.norm(clean) / np.linalg.norm(noise) * 10 ** (-self.snr / 20)
        return (clean + gain * noise).astype(np.float32)
