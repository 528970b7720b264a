"""What `novadist inspect` prints about a dataset, and about the overlap of two."""

from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from tqdm import tqdm

from novadist.audio.segments import SAMPLE_RATE
from novadist.data.dataset import Dataset
from novadist.data.index import fingerprint
from novadist.errors import NovadistError
from novadist.text import counted, printable, tally

MAX_CLASSES_SHOWN = 50


def overview(dataset: Dataset) -> list[str]:
    seconds = dataset.column("samples") / SAMPLE_RATE
    is_heldout = pc.equal(dataset.index["split"], "heldout")
    train, heldout = dataset.index.filter(pc.invert(is_heldout)), dataset.index.filter(is_heldout)
    in_train, in_heldout = _counts(train, "label"), _counts(heldout, "label")
    lines = [
        f"{counted(len(dataset), 'clip')}, {duration_text(seconds.sum())} in all",
        f"Length: {seconds.min():.2f} to {seconds.max():.2f} s, median {np.median(seconds):.2f} s",
        _speakers(dataset.index, heldout),
    ]
    if languages := _counts(dataset.index.select(["language"]).drop_null(), "language"):
        lines.append(f"Languages: {tally(languages)}")
    lines += ["", *_class_table(dataset.classes, in_train, in_heldout), "", _duplicates(dataset.index)]

    if absent := [name for name in dataset.classes if not in_train[name] + in_heldout[name]]:
        lines.append(f"Warning: no clip is labelled {', '.join(absent)}.")
    if unseen := Counter({name: n for name, n in in_heldout.items() if name in dataset.classes and not in_train[name]}):
        advice = "A model cannot learn them from it." if dataset.own_split else "For a source, try another --seed."
        lines.append(f"Warning: these classes are wholly held out: {tally(unseen)}. {advice}")
    if dataset.own_split:
        lines += _own_split(train, heldout)
    return [printable(line) for line in lines]


def _own_split(train: pa.Table, heldout: pa.Table) -> list[str]:
    """What a source's own split has on both sides, which a draw of ours never has."""
    lines = ["Held out: the source's own validation and test clips"]
    for column, what in (("speaker", "a speaker"), ("path", "a recording"), ("checksum", "their very audio")):
        shared = heldout.filter(pc.is_in(heldout[column], train[column].drop_null().unique()))
        if len(shared):
            example = shared["speaker" if column == "speaker" else "path"][0].as_py()
            lines.append(
                f"Warning: {len(shared):,} of the {counted(len(heldout), 'held-out clip')} share {what} with the "
                f"training clips (such as {example}), so their score will be too high for new voices."
            )
    return lines


def _counts(index: pa.Table, column: str) -> Counter[str]:
    """Clips by value. Null is counted under ""."""
    return Counter({entry["values"] or "": entry["counts"] for entry in index[column].value_counts().to_pylist()})


def duration_text(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _speakers(index: pa.Table, heldout: pa.Table) -> str:
    speakers, held = _counts(index, "speaker"), _counts(heldout, "speaker")
    unknown = speakers.pop("", 0)
    if not speakers:
        return "Speakers: not known" + (", so held-out clips may share voices with the rest" if held else "")
    names = sorted(held.keys() - {""})
    shown = ", ".join(names[:8] + ["..."] * (len(names) > 8))
    line = f"Speakers: {len(speakers):,}, " + (f"{len(names):,} held out ({shown})" if names else "none held out")
    return line + (f"; not known for {counted(unknown, 'clip')}" if unknown else "")


def _class_table(classes: list[str], train: Counter[str], heldout: Counter[str]) -> list[str]:
    names = classes[:MAX_CLASSES_SHOWN] + [""] * bool(train[""] + heldout[""])
    titles = [printable(name) or "(no label)" for name in names]
    width = max(map(len, ["class", *titles]))
    lines = [f"  {'class':{width}} {'clips':>9} {'train':>9} {'heldout':>9}"]
    for name, title in zip(names, titles, strict=True):
        lines.append(f"  {title:{width}} {train[name] + heldout[name]:9,} {train[name]:9,} {heldout[name]:9,}")
    if len(classes) > MAX_CLASSES_SHOWN:
        lines.append(f"  and {len(classes) - MAX_CLASSES_SHOWN:,} more classes")
    return lines


def duplicate_groups(index: pa.Table) -> list[list[dict[str, str]]]:
    """The paths and labels of clips that have the same audio, group by group."""
    counts = index["checksum"].value_counts()
    repeated = counts.field("values").filter(pc.greater(counts.field("counts"), 1))
    groups: dict[str, list[dict[str, str]]] = {}
    for row in index.select(["checksum", "path", "label"]).filter(pc.is_in(index["checksum"], repeated)).to_pylist():
        groups.setdefault(row["checksum"], []).append(row)
    return list(groups.values())


def _duplicates(index: pa.Table) -> str:
    groups = duplicate_groups(index)
    if not groups:
        return "Duplicates: none"
    disputed = sum(len({row["label"] for row in group} - {None}) > 1 for group in groups)
    line = f"Duplicates: {sum(map(len, groups)):,} clips in {counted(len(groups), 'group')} with the same audio"
    return line + (f"; labels disagree in {counted(disputed, 'group')}" if disputed else "")


EXAMPLES = 10


def damage(dataset: Dataset) -> list[str]:
    """Read every clip. Returns a line for each damaged shard."""
    problems, read = {}, dataset.reader()
    if fingerprint(dataset.column("checksum")) != dataset.fingerprint:
        problems["index"] = f"The index of {dataset.path} does not match the fingerprint in dataset.json."
    shards = tqdm(dataset.column("shard"), desc="Checking", unit=" clips", leave=False, disable=None)
    for row, shard in enumerate(shards):
        try:
            read(row)
        except NovadistError as error:
            problems.setdefault(shard, str(error))
    return [printable(problem) for problem in problems.values()]


def duplicate_examples(dataset: Dataset) -> list[str]:
    groups = duplicate_groups(dataset.index)
    lines = [" = ".join(_first([row["path"] for row in group], 4)) for group in groups]
    return [printable(f"  {line}") for line in _first(lines)]


def shared_clips(a: Dataset, b: Dataset) -> np.ndarray:
    """The rows of `b` whose stored samples are also in `a`."""
    return np.flatnonzero(pc.is_in(b.index["checksum"], value_set=pc.unique(a.index["checksum"])).to_numpy())


def comparison(a: Dataset, b: Dataset) -> list[str]:
    shared = shared_clips(a, b)
    lines = [f"Overlap: {counted(len(shared), 'clip')} of the second's {len(b):,} with audio that is in the first"]
    path_in_a = dict(zip(a.column("checksum"), a.column("path"), strict=True)) if len(shared) else {}
    rows = b.index.select(["path", "checksum"]).take(shared).to_pylist()
    lines += [f"  {line}" for line in _first([f"{path_in_a[row['checksum']]} = {row['path']}" for row in rows])]

    if speakers := sorted(set(a.column("speaker")) & set(b.column("speaker")) - {None}):
        lines.append(f"Speaker ids in both, which may or may not be the same people: {', '.join(_first(speakers))}")
    for which, own, other in (("first", a, b), ("second", b, a)):
        if other.classes and (only := sorted(set(own.classes) - set(other.classes))):
            lines.append(f"Classes only in the {which}: {', '.join(_first(only))}")
    return [printable(line) for line in lines]


def _first(items: list[str], most: int = EXAMPLES) -> list[str]:
    return items if len(items) <= most else [*items[:most], f"and {len(items) - most:,} more"]
