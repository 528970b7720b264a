"""Turning records into shards, in parallel. Each finished shard leaves a receipt, so that it is never made twice."""

import gc
import json
import math
import multiprocessing
import os
import signal
import sys
import tempfile
import threading
from collections import Counter
from collections.abc import Iterator, Set
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypedDict

from novadist.audio.decoding import decode
from novadist.audio.segments import SilentAudio
from novadist.audio.utterances import Cutting, Stretch, cut_recording
from novadist.data.dataset import SHARDS
from novadist.data.shards import ShardWriter, checksum, encode_wav, write_shard
from novadist.errors import NovadistError
from novadist.preparation.sources.records import Record
from novadist.storage.files import atomic

# Small sets get about this many shards, so that all cores finish together. The layout never depends on the cores.
SHARDS_WANTED = 32
MIN_RECORDS, MAX_RECORDS, MAX_SOURCE_BYTES = 16, 1000, 256 * 2**20

NonSpeech = tuple[int, float, float, int | None]
"""A record's number, and the start, end and channel of sound in it that is no voice."""


class Task(NamedTuple):
    """The making of one shard."""

    shard: str
    records: dict[int, Record]
    """By their position in the source's listing."""
    cutting: Cutting
    raw: list[int]
    """The records that nobody vouches for. Only they are searched for voice."""
    stamp: str
    """Changes with the records, the options, and the sizes and times of the files."""


class Receipt(TypedDict):
    stamp: str
    bytes: int
    clips: list[dict[str, Any]]
    """Rows of the index with no split but the source's, and with the number of their record."""
    skipped: list[tuple[int, str]]
    """Record and reason."""
    non_speech: list[NonSpeech]


def plan_tasks(records: dict[int, Record], cutting: Cutting, raw: Set[int]) -> list[Task]:
    uses = Counter(record.file for record in records.values())
    states = {file: _size_and_time(file) for file in uses}
    max_records = min(MAX_RECORDS, max(MIN_RECORDS, math.ceil(len(records) / SHARDS_WANTED)))
    batches: list[dict[int, Record]] = []
    source_bytes = 0.0
    for number, record in records.items():
        if not batches or len(batches[-1]) >= max_records or source_bytes >= MAX_SOURCE_BYTES:
            batches.append({})
            source_bytes = 0.0
        batches[-1][number] = record
        source_bytes += states[record.file][0] / uses[record.file]

    def task(number: int, batch: dict[int, Record]) -> Task:
        own_raw = [record for record in batch if record in raw]
        inputs = cutting, batch, own_raw, [states[record.file] for record in batch.values()]
        return Task(f"{SHARDS}/{number:06}.tar", batch, cutting, own_raw, checksum(ascii(inputs).encode()))

    return [task(number, batch) for number, batch in enumerate(batches)]


def _size_and_time(file: str) -> tuple[int, int, int]:
    try:
        state = os.stat(file)  # noqa: PTH116 (a Path for each of a million files takes seconds)
    except (OSError, ValueError):
        return 0, 0, 0
    # The change time also moves when a file is replaced or its permissions are mended.
    return state.st_size, state.st_mtime_ns, state.st_ctime_ns


def read_receipt(task: Task, work: Path) -> Receipt | None:
    """The receipt of this very task, if it has been done and its shard is whole."""
    try:
        receipt: Receipt = json.loads(_receipt_path(task, work).read_bytes())
        whole = (work / task.shard).stat().st_size == receipt["bytes"]
    except (OSError, ValueError):
        return None
    return receipt if whole and receipt["stamp"] == task.stamp else None


def _receipt_path(task: Task, work: Path) -> Path:
    return work / f"{Path(task.shard).stem}.json"


@contextmanager
def run_tasks(tasks: list[Task], work: Path, workers: int) -> Iterator[Iterator[int]]:
    """Start the tasks. Gives the count of records of each as it finishes, and stops the workers when the block ends."""
    # Forking starts at once, and needs no `if __name__ == "__main__"` in a user's script.
    context = multiprocessing.get_context("fork" if sys.platform == "linux" else "spawn")
    others = set(multiprocessing.active_children())
    with ProcessPoolExecutor(max(1, min(workers, len(tasks))), context, _start_worker) as pool:
        try:
            # A worker must not collect the garbage that it inherits: freeing an FFmpeg filter, for one, waits for
            # threads that only the parent has.
            gc.freeze()
            futures = [pool.submit(_convert, task, work) for task in tasks]
            yield (future.result() for future in as_completed(futures))
        except BrokenProcessPool as error:
            raise NovadistError(
                "A worker process died, perhaps for lack of memory. Run the command again to continue, with fewer "
                "--workers if it happens again."
            ) from error
        except BaseException:
            # Shutting the pool down would wait for a recording of hours.
            for worker in set(multiprocessing.active_children()) - others:
                worker.kill()
            raise
        finally:
            gc.unfreeze()


def _start_worker() -> None:
    # webdataset spends seconds importing torch if it can, and does not need it to write.
    sys.modules.setdefault("torch", None)  # type: ignore[arg-type]
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent to handle
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # the MP3 decoder prints its own complaints, naming no file
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _convert(task: Task, work: Path) -> int:
    receipt, raw = Receipt(stamp=task.stamp, bytes=0, clips=[], skipped=[], non_speech=[]), set(task.raw)
    _receipt_path(task, work).unlink(missing_ok=True)
    with write_shard(work / task.shard) as shard:
        for number, record in task.records.items():
            cutting = Cutting(task.cutting.longest, number in raw, task.cutting.mix_channels or record.mix_channels)
            try:
                clips, non_speech = _add_record(number, record, cutting, shard, work)
            except NovadistError as error:
                receipt["skipped"].append((number, str(error)))
            else:
                receipt["clips"] += [{**clip, "shard": task.shard, "record": number} for clip in clips]
                receipt["non_speech"] += [(number, *span) for span in non_speech]
    receipt["bytes"] = (work / task.shard).stat().st_size
    with atomic(_receipt_path(task, work)) as draft:
        draft.write_text(json.dumps(receipt))
    return len(task.records)


def _add_record(
    number: int, record: Record, cutting: Cutting, shard: ShardWriter, work: Path
) -> tuple[list[dict[str, Any]], list[tuple[float, float, int | None]]]:
    """Add all of a record's clips to the shard, or none. Returns them, and where the record holds non-speech."""
    source = record.extract(record.file) if record.extract else Path(record.file)
    decoder = partial(decode, source, record.start, record.end, record.channel)
    # Damage may show only at the end of a long recording, so its clips wait here, on disk if they are many.
    with tempfile.SpooledTemporaryFile(2**25, dir=str(work)) as waiting:
        found, non_speech = [], []
        for stretch in cut_recording(decoder, record.start, cutting):
            channel = record.channel if stretch.channel is None else stretch.channel
            if stretch.non_speech:
                non_speech.append((stretch.start, stretch.end, channel))
            elif len(stretch.audio):
                found.append((_fields(record, stretch, channel), channel, waiting.write(encode_wav(stretch.audio))))
        if not found and not non_speech:
            raise SilentAudio("silent")
        waiting.seek(0)
        clips = []
        for segment, (fields, channel, size) in enumerate(found):
            key, wav = f"{number:08}-{segment:05}", waiting.read(size)
            offset = shard.add(key, wav, fields)
            # The channel stays out of the shard, where a reader would look for it in the stored mono clip.
            stored = {"checksum": checksum(wav), "offset": offset, "size": size}
            clips.append({"key": key, **fields, "channel": channel, **stored})
    return clips, non_speech


def _fields(record: Record, clip: Stretch, channel: int | None) -> dict[str, Any]:
    speaker = record.speaker or (None if channel is None else f"{record.path}, channel {channel}")
    fields = {"path": record.path, "start": clip.start, "end": clip.end, "samples": len(clip.audio)}
    known = {"label": record.label, "speaker": speaker, "language": record.language}
    return fields | known | ({"split": record.split} if record.split else {})
