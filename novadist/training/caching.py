"""Which of a run's features go into the cache, and putting them there."""

import errno
import hashlib
import logging
import os
import socket
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import repeat
from pathlib import Path

import numpy as np
import torch

from novadist.data.cache import FeatureCache
from novadist.data.chunks import CHUNK_CLIPS, HEADROOM, disk_room, existing_ancestor
from novadist.data.clips import Clips
from novadist.data.prefetching import prefetched
from novadist.storage.paths import is_local
from novadist.storage.temporary import DRAFTS, remove_abandoned
from novadist.training.job import Job
from novadist.training.phases import Phases

# The most that the ranks send each other at once, on average for each.
EXCHANGED_BYTES = 2**23
KEPT = "The features computed so far are kept."
Chunk = tuple[int, int]
"""A dataset's position, and a chunk's number."""
log = logging.getLogger(__name__)


def _needed_by_run(job: Job) -> int:
    """Roughly the bytes that its model and checkpoints will take on the cache's disk."""
    written = job.folder if is_local(job.folder) else Path(tempfile.gettempdir())
    if existing_ancestor(written).stat().st_dev != existing_ancestor(job.config.data.cache_folder).stat().st_dev:
        return 0
    parameters = 12 * job.encoder.width**2 * (job.encoder.layers[-1] + 2)  # two layers stand for the front end
    checkpoints = 0 if job.config.encoder.freeze else job.config.run.keep_checkpoints + 1
    return parameters * (4 + 12 * checkpoints)


def _disk_identity(folder: Path) -> int:
    """The same for workers that certainly share the folder. Those that share it over a network find that out later."""
    named = f"{socket.gethostname()} {existing_ancestor(folder).stat().st_dev} {folder}"
    return int.from_bytes(hashlib.sha256(os.fsencode(named)).digest()[:7])


class CachePlan:
    """The chunks that hold `clips`, and those of them that this machine has room for.

    Each chunk is encoded once in the job, and then sent to the nodes that do not share the disk that it is on.
    """

    def __init__(self, job: Job, caches: list[FeatureCache], clips: Clips, phases: Phases) -> None:
        self.job, self.caches, self.phases, self.ranks = job, caches, phases, phases.ranks
        self._clips: dict[Chunk, int] = {}
        for dataset in range(len(caches)):
            counts = np.bincount(np.flatnonzero(np.bincount(clips.row[clips.dataset == dataset])) // CHUNK_CLIPS)
            self._clips |= {(dataset, chunk): count for chunk, count in enumerate(counts.tolist()) if count}
        self._sizes = {(dataset, chunk): int(caches[dataset].sizes[chunk]) for dataset, chunk in self._clips}
        for cache in caches:
            remove_abandoned(cache.folder, DRAFTS)
        self._kept = {(dataset, chunk) for dataset, chunk in self._sizes if caches[dataset].has(chunk)}
        self._reason = self._add_what_fits()
        self.keeps_all = False
        """The same on all ranks."""
        # This also waits until every rank has chosen, before any of them writes.
        disks = np.unique(self.ranks.each(_disk_identity(job.config.data.cache_folder)), return_inverse=True)[1]
        self._disk = int(disks[self.ranks.rank])
        self._users = [np.flatnonzero(disks == disk).tolist() for disk in range(disks.max() + 1)]

    def _add_what_fits(self) -> str:
        """Add what fits to the chunks that are there. Returns why the rest would not fit."""
        data, used = self.job.config.data, sum(self._sizes[entry] for entry in self._kept)
        on_disk, limit = disk_room(data.cache_folder, used, _needed_by_run(self.job)), data.cache_limit_gb * 1e9
        for entry, size in self._sizes.items():
            if entry not in self._kept and used + size <= min(on_disk, limit):
                self._kept.add(entry)
                used += size
        if limit <= on_disk:
            return f"data.cache_limit_gb={data.cache_limit_gb:g} allows no more. Raise it"
        return f"The disk of {data.cache_folder} has no room for more. Free some space, or change data.cache_dir"

    def keeps(self, dataset: int, row: int) -> bool:
        return (dataset, row // CHUNK_CLIPS) in self._kept

    def _user(self, disk: int, number: int) -> int:
        """The rank that checks, sends and receives the chunk of this number on `disk`."""
        return self._users[disk][number % len(self._users[disk])]

    def _survey(self, chunks: list[Chunk], known: np.ndarray) -> np.ndarray:
        """Whether each disk has each chunk whole (disks, chunks), beyond what is `known`. Its users divide that."""
        found, users = np.zeros_like(known), self._users[self._disk]
        unknown = [n for n in range(users.index(self.ranks.rank), len(chunks), len(users)) if not known[self._disk, n]]

        def check() -> Iterator[int]:
            for number in unknown:
                dataset, chunk = chunks[number]
                found[self._disk, number] = chunks[number] in self._kept and self.caches[dataset].is_whole(chunk)
                yield 1

        self.phases.run("checking", check(), int((~known).sum()), KEPT)
        return known | self._anywhere(found)

    def _anywhere(self, flags: np.ndarray) -> np.ndarray:
        return self.ranks.sum(torch.from_numpy(flags).int()).numpy() > 0

    def _compute(self, chunks: list[Chunk]) -> Iterator[int]:
        def read(entry: Chunk) -> dict[int, np.ndarray]:
            return self.caches[entry[0]].audio(entry[1])

        # With a store, most chunks may need neither the audio nor the encoder.
        has_store = self.job.config.data.cache_store
        for position, cache in enumerate([] if has_store else self.caches):
            cache.expect([chunk for dataset, chunk in chunks if dataset == position])
        try:
            ahead = repeat(None) if has_store else prefetched(read, chunks)
            for (dataset, chunk), audio in zip(chunks, ahead, strict=False):
                if not self.caches[dataset].fetch(chunk):
                    yield from (0 for _ in self.caches[dataset].compute(chunk, audio or read((dataset, chunk))))
                yield 1
        except OSError as error:
            self._stop_writing(error, chunks)

    def _exchange(self, chunks: list[Chunk], whole: np.ndarray) -> Iterator[int]:
        """Send each chunk to the disks that lack it, in turns of limited size."""
        numbers = np.flatnonzero(whole.any(0) & ~whole.all(0))
        traffic = np.array([self._sizes[chunks[number]] for number in numbers]) * (~whole[:, numbers]).sum(0)
        turns, rank = traffic.cumsum() // (EXCHANGED_BYTES * self.ranks.size), self.ranks.rank
        for turn in np.split(numbers, np.flatnonzero(np.diff(turns)) + 1):
            sent: list[list[Chunk]] = [[] for _ in range(self.ranks.size)]
            expected: list[list[Chunk]] = [[] for _ in range(self.ranks.size)]
            for number, has in zip(turn.tolist(), whole[:, turn].T.tolist(), strict=True):
                sender = self._user(has.index(True), number)
                if sender == rank:
                    for disk in (disk for disk, found in enumerate(has) if not found):
                        sent[self._user(disk, number)].append(chunks[number])
                elif not has[self._disk] and self._user(self._disk, number) == rank:
                    expected[sender].append(chunks[number])
            contents = {entry: self.caches[entry[0]].content(entry[1]) for entry in set().union(*sent)}
            sizes = [sum(map(self._sizes.__getitem__, entries)) for entries in expected]
            received = self.ranks.exchange([b"".join(map(contents.__getitem__, entries)) for entries in sent], sizes)
            for entries, content in zip(expected, received, strict=True):
                for entry in entries:
                    self._receive(entry, content[: self._sizes[entry]])
                    content = content[self._sizes[entry] :]
            yield sum(map(len, expected))

    def _receive(self, entry: Chunk, content: memoryview) -> None:
        try:
            if entry in self._kept:
                self.caches[entry[0]].receive(entry[1], content)
        except OSError as error:
            self._give_up(error)

    def _agree_on_kept(self) -> None:
        """What one rank has no room for, the others leave too: it may have deleted that to make room."""
        not_kept = self._anywhere(np.array([entry not in self._kept for entry in self._sizes]))
        if not_kept.any() and len(self._kept) == len(self._sizes):
            self._reason = "Another worker could store no more. Free its disk, or change data.cache_dir"
        self._kept = {entry for entry, left in zip(self._sizes, not_kept.tolist(), strict=True) if not left}
        self.keeps_all = not not_kept.any()

    def fill(self, part: int, parts: int) -> None:
        """Check, compute and share the chunks. A sweep has the `parts` filled side by side."""
        self._agree_on_kept()
        chunks = [entry for entry in self._sizes if entry[1] % parts == part and entry in self._kept]
        whole = self._survey(chunks, np.zeros((len(self._users), len(chunks)), dtype=bool))
        if len(missing := np.flatnonzero(~whole.any(0))):
            # Each rank takes one stretch of equal duration, so that it reads its shards in order.
            sizes = np.array([self._sizes[chunks[number]] for number in missing])
            mine = missing[(sizes.cumsum() - sizes // 2) * self.ranks.size // sizes.sum() == self.ranks.rank].tolist()
            self.phases.run("features", self._compute([chunks[n] for n in mine]), len(missing), KEPT, at_once=True)
            self._agree_on_kept()
            made = np.zeros_like(whole)
            made[self._disk, mine] = True
            whole = (whole | self._anywhere(made)) & np.array([entry in self._kept for entry in chunks])
        if not self.keeps_all and self.ranks.is_main:
            self._warn()
        if (whole != whole.any(0)).any():
            whole = self._survey(chunks, whole)  # nodes may share the folder
        if lacking := int((whole != whole.any(0)).sum()):
            replace(self.phases, lockstep=True).run("sharing", self._exchange(chunks, whole), lacking, KEPT)
            whole = self._survey(chunks, whole)
        for number in np.flatnonzero(whole[self._disk]).tolist():
            self.caches[chunks[number][0]].trust(chunks[number][1])
        if self._user(self._disk, 0) == self.ranks.rank:
            for cache in self.caches:
                cache.publish()

    def refill(self, dataset: int, row: int) -> None:
        """For a chunk that is kept and cannot be read, since someone has deleted it."""
        cache, chunk = self.caches[dataset], row // CHUNK_CLIPS
        try:
            if not cache.fetch(chunk):
                list(cache.compute(chunk, cache.audio(chunk)))
        except OSError as error:
            self._give_up(error)

    def _give_up(self, error: OSError) -> None:
        """After the ranks have agreed on what is kept, a failed write concerns only this one."""
        self._stop_writing(error, [entry for entry in self._sizes if entry in self._kept])
        self._warn()

    def _stop_writing(self, error: OSError, chunks: list[Chunk]) -> None:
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
