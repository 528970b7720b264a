"""From a source of audio to a dataset."""

import os
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pyarrow as pa
from pydantic import Field
from tqdm import tqdm

from novadist.audio.segments import SAMPLE_RATE, SEGMENT_SECONDS
from novadist.audio.utterances import Cutting
from novadist.data.dataset import VERSION, Dataset
from novadist.data.index import SCHEMA, fingerprint, write_index
from novadist.environment import usable_cores
from novadist.errors import NovadistError
from novadist.options import Options
from novadist.preparation.conversion import NonSpeech, Task, plan_tasks, read_receipt, run_tasks
from novadist.preparation.left_out import SKIPPED_FILE, allowed_skips, cutting_notes, report_skipped
from novadist.preparation.selection import is_vouched, select
from novadist.preparation.sources.records import Record
from novadist.preparation.sources.source import list_source
from novadist.preparation.splits import choose_heldout, keep_own_split
from novadist.preparation.workspace import check_free, publish_shards, staged_for, workspace
from novadist.storage.files import write_description
from novadist.storage.paths import AnyPath, as_path, is_local
from novadist.storage.s3 import S3Path
from novadist.text import counted, tally

HELDOUT_FRACTION = 0.2


class PrepareOptions(Options):
    corpus: str | None = None
    """How to read a folder: a corpus's name, `folders` or `unlabelled`. By default its files decide."""
    part: str | None = None
    """The part of a corpus that has several, or `all`."""
    classes: tuple[str, ...] | Literal["all"] | None = None
    """By default the paper's five for a known corpus or for data that has all five, and otherwise all."""
    map: dict[str, str] = Field(default_factory=dict)
    """New labels for old ones."""
    heldout: float | None = Field(default=None, ge=0, lt=1)
    """The share of clips to hold out, as whole speakers. By default the source's own split, or else a fifth."""
    seed: int = 0
    """Decides who is held out."""
    segment_seconds: float = Field(default=SEGMENT_SECONDS, ge=1, le=600)
    """Longer recordings are cut at pauses into clips no longer than this."""
    detect_voice: bool | None = None
    """Whether to leave out music, tones and noise, and keep voices in different channels apart.

    By default that is done where a recording has neither a label nor times.
    """
    mix_channels: bool = False
    """Mix the channels even if they hold different voices."""
    max_skipped: float | None = Field(default=None, ge=0, le=1)
    """The share of recordings that may be unusable. By default a tenth, or in a small set ten but at most half."""
    workers: int | None = Field(default=None, ge=1, le=1024)
    """Processes that decode. By default one for each core, up to 16."""


@dataclass(frozen=True)
class Summary:
    dataset: Dataset
    skipped: Counter[str]
    """Recordings that could not be used, by reason."""
    left_out: Counter[str]
    """Recordings outside the dataset's classes, by label."""
    notes: list[str]
    """All that the user should be told about how the source was read."""


def prepare(src: Path, out: AnyPath, options: PrepareOptions = PrepareOptions()) -> Summary:  # noqa: B008 (frozen)
    """Write the dataset `out`, or finish it if an earlier call was interrupted."""
    src, out = Path(src), as_path(out)
    if not is_local(out):
        return _prepare_and_upload(src, out, options)
    check_free(out)
    listing = list_source(src, options.corpus, options.part)
    records, asked, left_out, label_notes = select(listing, options.classes, options.map)
    if options.detect_voice is None:
        raw = {n for n, record in records.items() if not (record.label or is_vouched(listing.records[n]))}
    else:
        raw = set(records) if options.detect_voice else set()
    listing.records.clear()  # a million of them take much memory
    notes = listing.notes + listing.warnings + label_notes + keep_own_split(records, draw=options.heldout is not None)
    skipped = _known_problems(records)
    cutting = Cutting(options.segment_seconds, mix_channels=options.mix_channels)
    tasks = plan_tasks({n: record for n, record in records.items() if n not in skipped}, cutting, raw)
    non_speech: list[NonSpeech] = []

    with workspace(out) as work:
        if len(skipped) <= allowed_skips(len(records), options.max_skipped):  # otherwise fail now, not after hours
            notes += _convert(tasks, work, options.workers)
            index, files, shards, clip_counts = _collect(tasks, work, records, skipped, non_speech)
        reasons = report_skipped(out, records, skipped, non_speech, options.max_skipped)
        if not len(index):
            raise NovadistError(
                f"No voice was found in {src}, only music, tones or noise. If there are voices in it, add "
                "--no-detect-voice."
            )
        own_split = not index["split"].null_count
        index = index if own_split else _with_splits(index, files, options)
        classes = asked or sorted(index["label"].drop_null().unique().to_pylist())

        publish_shards(work, {shard["name"] for shard in shards})
        write_index(out, index)
        description = {
            "corpus": listing.kind,
            "clips": len(index),
            "classes": classes,
            "own_split": own_split,
            "sample_rate": SAMPLE_RATE,
            "fingerprint": fingerprint(index["checksum"].to_pylist()),
            "options": options.model_dump(exclude={"workers", "max_skipped"}),
            "left_out": dict(sorted(left_out.items())),
            "skipped": len(skipped),
            "shards": shards,
        }
        # A reader of version 1 would train on the source's own test clips where a class is wholly held out.
        write_description(out, "dataset", VERSION if own_split else 1, description)

    if skipped:
        notes.append(f"Skipped {counted(len(skipped), 'recording')}: {tally(reasons)}. See {out / SKIPPED_FILE}.")
    notes += cutting_notes(out, clip_counts, raw, non_speech, options.segment_seconds)
    return Summary(Dataset(out), reasons, left_out, notes)


def _prepare_and_upload(src: Path, out: S3Path, options: PrepareOptions) -> Summary:
    with staged_for(out, f"{src.resolve()} {options.model_dump_json(exclude={'workers', 'max_skipped'})}") as staged:
        if (staged / "dataset.json").exists():
            made = Summary(Dataset(staged), Counter(), Counter(), ["Uploaded what an earlier attempt had prepared."])
        else:
            made = prepare(src, staged, options)
    notes = [note.replace(str(staged), str(out)) for note in made.notes]
    return Summary(Dataset(out), made.skipped, made.left_out, notes)


def _known_problems(records: dict[int, Record]) -> dict[int, str]:
    """Why records must be skipped, as far as that shows without decoding."""
    missing = {file for file in {record.file for record in records.values()} if not os.path.exists(file)}  # noqa: PTH110
    return {
        number: record.problem or "file not found"
        for number, record in records.items()
        if record.problem or record.file in missing
    }


def _convert(tasks: list[Task], work: Path, workers: int | None) -> list[str]:
    """Do the tasks that no earlier attempt did. Returns a note if there was such an attempt."""
    todo = [task for task in tasks if read_receipt(task, work) is None]
    total = sum(len(task.records) for task in tasks)
    done = total - sum(len(task.records) for task in todo)
    with (
        run_tasks(todo, work, workers or min(usable_cores(), 16)) as finished,
        tqdm(desc="Preparing", total=total, initial=done, unit=" files", leave=False, disable=None) as bar,
    ):
        for count in finished:
            bar.update(count)
    return [f"Continued an earlier attempt, which had done {counted(done, 'recording')}."] if done else []


def _collect(
    tasks: list[Task], work: Path, records: dict[int, Record], skipped: dict[int, str], non_speech: list[NonSpeech]
) -> tuple[pa.Table, list[str], list[dict[str, Any]], Counter[tuple[int, int | None]]]:
    """From the receipts: the index before any draw, each clip's recording, the shards, and the count of clips
    by record and channel. Adds to `skipped` and `non_speech`.
    """
    counts: Counter[tuple[int, int | None]] = Counter()
    tables, recordings, shards, here = [SCHEMA.empty_table()], [], [], Path.cwd()
    for task in tasks:
        receipt = read_receipt(task, work)
        if receipt is None:
            raise NovadistError(f"{work / task.shard} was removed or changed. Run the command again.")
        skipped.update(receipt["skipped"])
        non_speech += receipt["non_speech"]
        if clips := receipt["clips"]:
            counts.update((clip["record"], clip["channel"]) for clip in clips)
            tables.append(pa.Table.from_pylist(clips, SCHEMA))
            sources = (records[clip["record"]] for clip in clips)
            recordings += [
                record.path if record.extract else os.path.normpath(here / record.file) for record in sources
            ]
            shards.append({"name": task.shard, "clips": len(clips), "bytes": receipt["bytes"]})
    return pa.concat_tables(tables), recordings, shards, counts


def _with_splits(index: pa.Table, recordings: list[str], options: PrepareOptions) -> pa.Table:
    speakers, checksums = index["speaker"].to_pylist(), index["checksum"].to_pylist()
    fraction = HELDOUT_FRACTION if options.heldout is None else options.heldout
    heldout = choose_heldout(speakers, recordings, checksums, fraction, options.seed)
    splits = pa.array(["heldout" if held else "train" for held in heldout])
    return index.set_column(SCHEMA.get_field_index("split"), "split", splits)
