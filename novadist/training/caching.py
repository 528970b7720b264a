"""Which of a run's features go into the cache, and putting them there."""

import errno
import logging
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import torch

from novadist.collectives import Collectives
from novadist.data.cache import CHUNK_CLIPS, FeatureCache
from novadist.data.clips import Clips
from novadist.progress import Listener, Progress
from novadist.storage.paths import is_local
from novadist.storage.temporary import DRAFTS, remove_abandoned
from novadist.training.job import Job

# The cache leaves this fraction of the available disk space free.
HEADROOM = 0.2
log = logging.getLogger(__name__)


def _existing_ancestor(folder: Path) -> Path:
    """The folder or, while it does not exist, the one that it will be made in."""
    return next(path for path in (folder, *folder.absolute().parents) if os.path.exists(path))  # noqa: PTH110


def _needed_by_run(job: Job) -> int:
    """Roughly the bytes that its model and checkpoints will take on the cache's disk."""
    written = job.folder if is_local(job.folder) else Path(tempfile.gettempdir())
    if _existing_ancestor(written).stat().st_dev != _existing_ancestor(job.config.data.cache_folder).stat().st_dev:
        return 0
    parameters = 12 * job.encoder.width**2 * (job.encoder.layers[-1] + 2)  # two layers stand for the front end
    checkpoints = 0 if job.config.encoder.freeze else job.config.run.keep_checkpoints + 1
    return parameters * (4 + 12 * checkpoints)


class CachePlan:
    """The chunks that hold `clips`, and those of them that this machine has room for."""

    def __init__(self, job: Job, caches: list[FeatureCache], clips: Clips) -> None:
        self.job, self.caches = job, caches
        rows = [np.unique(clips.row[clips.dataset == dataset]) for dataset in range(len(caches))]
        counted = [np.unique(own // CHUNK_CLIPS, return_counts=True) for own in rows]
        self._clips = {
            (dataset, chunk): count
            for dataset, (chunks, counts) in enumerate(counted)
            for chunk, count in zip(chunks.tolist(), counts.tolist(), strict=True)
        }
        self._sizes = {(dataset, chunk): caches[dataset].size(chunk) for dataset, chunk in self._clips}
        for cache in caches:
            remove_abandoned(cache.folder, DRAFTS)
        self._kept = {(dataset, chunk) for dataset, chunk in self._sizes if caches[dataset].has(chunk)}
        self._reason = self._add_what_fits()

    def _add_what_fits(self) -> str:
        """Add what fits to the chunks that are there. Returns why the rest would not fit."""
        data, used = self.job.config.data, sum(self._sizes[entry] for entry in self._kept)
        # With the run's own chunks counted as room, each start chooses the same, and does not eat into the rest.
        room = used + shutil.disk_usage(_existing_ancestor(data.cache_folder)).free
        on_disk, limit = room - max(HEADROOM * room, _needed_by_run(self.job)), data.cache_limit_gb * 1e9
        for entry, size in self._sizes.items():
            if entry not in self._kept and used + size <= min(on_disk, limit):
                self._kept.add(entry)
                used += size
        if limit <= on_disk:
            return f"data.cache_limit_gb={data.cache_limit_gb:g} allows no more. Raise it"
        return f"The disk of {data.cache_folder} has no room for more. Free some space, or change data.cache_dir"

    def keeps(self, dataset: int, row: int) -> bool:
        return (dataset, row // CHUNK_CLIPS) in self._kept

    def fill(self, ranks: Collectives, listener: Listener, part: int, parts: int) -> None:
        """Check and compute this rank's chunks. A sweep has the `parts` filled side by side."""
        ranks.wait()  # every rank has chosen before any of them writes
        assigned = [entry for entry in self._sizes if entry[1] % parts == part][ranks.rank :: ranks.size]
        chunks = [entry for entry in assigned if entry in self._kept]
        missing = [(dataset, chunk) for dataset, chunk in chunks if not self.caches[dataset].is_whole(chunk)]
        try:
            for done, (dataset, chunk) in enumerate(missing):
                listener(Progress("features", done, len(missing)))
                self.caches[dataset].fill(chunk)
        except OSError as error:
            self._stop_writing(error, chunks)
        if missing:
            listener(Progress("features", len(missing), len(missing)))
        # What one rank has no room for, the others leave too: it may have deleted that to make room.
        not_kept = ranks.sum(torch.tensor([entry not in self._kept for entry in self._sizes], dtype=torch.int32))
        if not not_kept.any():
            return
        if len(self._kept) == len(self._sizes):
            self._reason = "Another worker could store no more. Free its disk, or change data.cache_dir"
        self._kept = {entry for entry, count in zip(self._sizes, not_kept.tolist(), strict=True) if not count}
        if ranks.is_main:
            self._warn()

    def refill(self, dataset: int, row: int) -> None:
        """For a chunk that is kept and cannot be read: another node made it on its own disk, or it has gone."""
        try:
            self.caches[dataset].fill(row // CHUNK_CLIPS)
        except OSError as error:
            self._stop_writing(error, [entry for entry in self._sizes if entry in self._kept])
            self._warn()

    def _stop_writing(self, error: OSError, chunks: list[tuple[int, int]]) -> None:
        """Write nothing more. On a disk that has filled up, make room again for the run's own files."""
        stored = [(dataset, chunk) for dataset, chunk in chunks if self.caches[dataset].is_whole(chunk)]
        self._kept -= set(chunks) - set(stored)
        if error.errno in (errno.ENOSPC, errno.EDQUOT) and (needed := _needed_by_run(self.job)):
            to_free = max(HEADROOM * sum(self._sizes[entry] for entry in stored), needed)
            while stored and to_free > 0:
                dataset, chunk = entry = stored.pop()
                self.caches[dataset].drop(chunk)
                self._kept.remove(entry)
                to_free -= self._sizes[entry]
        cause = os.strerror(error.errno) if error.errno else error
        self._reason = (
            f"{self.job.config.data.cache_folder} cannot be written ({cause}). Mend that, or change data.cache_dir"
        )

    def _warn(self) -> None:
        cached, total = sum(self._clips[entry] for entry in self._kept), sum(self._clips.values())
        log.warning(
            "The feature cache holds %s of %s clips. The others go through the encoder at each use, which is far "
            "slower. %s: all would take %.3g GB.",
            f"{cached:,}",
            f"{total:,}",
            self._reason,
            sum(self._sizes.values()) / 1e9,
        )
