"""What the cells of a manifest mean: labels, speakers and channels."""

import csv
import json
from collections import Counter

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from novadist.data.dataset import Dataset
from novadist.errors import NovadistError
from novadist.preparation.prepare import prepare
from novadist.preparation.selection import select
from novadist.preparation.sources.records import Listing, Record
from novadist.preparation.sources.source import list_source
from tests.preparation.sounds import encoded, ffmpeg_encoded, save, save_voice, voice


def write(path, column, cells, feature=None, audio="a.wav"):
    rows = [{"path": audio, column: cell} for cell in cells]
    if path.suffix == ".parquet":
        described = json.dumps({"info": {"features": {column: feature} if feature else {}}})
        pq.write_table(pa.Table.from_pylist(rows, metadata={"huggingface": described}), path)
    elif path.suffix == ".jsonl":
        path.write_text("\n".join(map(json.dumps, rows)))
    else:
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([("path", column), *(row.values() for row in rows)])
    return path


def selected(path, field="label", classes=None, **renames):
    selection = select(list_source(path), classes, renames)
    return [getattr(record, field) for record in selection.records.values()], " ".join(selection.notes)


CLEAR = {
    "lists of one": [["angry"], ["sad"]],
    "votes": [["angry", "sad", "ANG"], ["sad", None, "sad"]],
    "soft": [{"anger": 0.8, "sadness": 0.2}, {"anger": 0.3, "sadness": 0.7}],
    "counts": [{"anger": 3, "sad": 1}, {"sad": 2}],
    "scores as text": [{"anger": "0.8", "sad": "0.2"}, {"anger": "0.3", "sad": "0.7"}],
    "flags": [{"anger": True, "sad": False}, {"anger": False, "sad": True}],
    "named": [{"label": "anger", "score": 0.4}, {"label": "sad", "score": 0.9}],
    "ranked": [[{"label": "sad", "score": 0.1}, {"label": "anger", "score": 0.9}], [{"label": "sad", "score": 1.0}]],
    "columns": [{"label": ["sad", "anger"], "score": [0.1, 0.9]}, {"label": ["sad"], "score": [1.0]}],
    "by annotator": [{"r1": "angry", "r2": "sad", "r3": "anger"}, {"r1": "sad", "r2": "sad", "r3": "NA"}],
    "joined": ["anger;sad;angry", "sad|sad"],
    "as NumPy prints": ["['anger' 'sad' 'anger']", "[sad]"],
}


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
@pytest.mark.parametrize("name", CLEAR)
def test_a_clear_label_in_a_list_or_dict_is_used(name, suffix, tmp_path):
    assert selected(write(tmp_path / f"m.{suffix}", "label", CLEAR[name]))[0] == ["anger", "sadness"]


NAMES = {"_type": "ClassLabel", "names": ["sad", "fear", "anger"]}


@pytest.mark.parametrize("feature", [{"_type": "Sequence", "feature": NAMES}, [NAMES]])
@pytest.mark.parametrize(
    "cells", [[[2], [0], []], [[2, 1, 2], [0, 1, 0], [-1]], [[0, 0, 1], [1, 0, 0], [0, 0, 0]]], ids=str
)
def test_lists_of_hugging_face_class_numbers(cells, feature, tmp_path):
    assert selected(write(tmp_path / "m.parquet", "label", cells, feature))[0] == ["anger", "sadness", None]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
def test_vectors_without_names_give_class_numbers_to_map(suffix, tmp_path):
    path = write(tmp_path / f"m.{suffix}", "label", [[0.0, 1.0], [0.7, 0.3]])
    assert selected(path)[0] == ["1", "0"] and "--map" in selected(path)[1]
    assert selected(path, **{"0": "sad", "1": "fear"})[0] == ["fear", "sadness"]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "csv"])
@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([["anger", "sad"], ["fear"]], "several labels that weigh the same"),
        ([{"arousal": 0.8, "valence": 0.2}], "arousal is not a class"),
        ([[2.5, 3.0, 4.0]], "could be classes, counts of votes or ratings"),
        ([[1, 1, 0]], "could be classes, counts of votes or ratings"),
        ([{"text": "hello"}], "neither a `label`"),
        (["{anger: }"], "cannot be read"),
        ([0.1, 0.2, 1.0], "0.1, 0.2, which look like ratings"),
        (["0,5", "-1,5"], "look like ratings"),
        (["80%", "anger"], "look like ratings"),
        ([[0.25], [0.5]], "look like ratings"),
        (list(range(100)), "look like ratings"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_an_unclear_label_is_refused_by_name_but_does_not_stop_a_listing(cells, message, suffix, tmp_path):
    listing = list_source(write(tmp_path / f"m.{suffix}", "label", cells))
    with pytest.raises(NovadistError, match=message):
        select(listing, None, {})


def test_numbers_are_classes_when_whole_or_when_the_user_says_so(tmp_path):
    assert selected(write(tmp_path / "m.csv", "label", ["1.0", "1", "2.0"]))[0] == ["1", "1", "2"]
    path = write(tmp_path / "m.csv", "label", [0.1, 0.2])
    assert selected(path, classes="all")[0] == ["0.1", "0.2"]
    assert selected(path, **{"0.1": "sad", "0.2": "fear"})[0] == ["sadness", "fear"]


def test_ties_are_reported_and_votes_are_counted_after_renaming(tmp_path):
    cells = [["exc", "hap", "sad"], ["sad"], ["fear"], {"unknown": 3, "sad": 1}]
    path = write(tmp_path / "m.jsonl", "label", cells)
    labels, notes = selected(path)
    assert labels == [None, "sadness", "fear", None] and "labels tie: 1 recording" in notes and "unknown 1" in notes
    assert selected(path, exc="happy")[0][0] == "happy"


@given(st.lists(st.sampled_from(["anger", "fear", "very tired"]), min_size=1, max_size=7))
def test_votes_in_any_spelling_give_the_commonest(votes):
    (first, most), *rest = Counter(votes).most_common()
    expected = None if rest and rest[0][1] == most else first
    for text in (json.dumps(votes), str(votes), str(tuple(votes)), str(np.array(votes)), str(dict(Counter(votes)))):
        listing = Listing("manifest", [Record("a", "a", label) for label in (text, "calm", "calm")])
        assert select(listing, None, {}).records[0].label == expected


@pytest.mark.parametrize(
    ("cells", "classes", "expected"),
    [
        (["sad", "None", "unknown", "?", "N/A"], None, ["sadness", None, None, None, None]),
        (["sad", "none"], None, ["sadness", "none"]),
        (["Sad", "None"], None, ["sadness", "none"]),
        (["sad", "unknown"], ("sad", "unknown"), ["sadness", "unknown"]),
    ],
)
def test_words_for_no_label(cells, classes, expected, tmp_path):
    assert selected(write(tmp_path / "m.csv", "label", cells), classes=classes)[0] == expected


EMPTY = ["NA", "N/A", "nan", "NaN", "null", "NULL", "None", "unknown", "Unknown", "-", "?", "<NA>", "#N/A", "n.a."]


@pytest.mark.parametrize("column", ["speaker", "language", "channel", "label"])
def test_a_placeholder_is_an_empty_cell(column, tmp_path):
    real = {"speaker": "s01", "language": "de", "channel": 0, "label": "fear"}[column]
    assert selected(write(tmp_path / "m.csv", column, [real, *EMPTY]), column)[0] == [real] + [None] * len(EMPTY)
    assert selected(write(tmp_path / "m.parquet", column, [float("nan")]), column)[0] == [None]


@pytest.mark.parametrize(
    ("names", "last"), [("JK DC NA", "NA"), ("Li Wei Nan", "Nan"), ("Li Wei NA", None), ("NA", None)]
)
def test_na_is_a_speaker_only_among_its_like(names, last, tmp_path):
    speakers, notes = selected(write(tmp_path / "m.csv", "speaker", names.split()), "speaker")
    assert speakers[-1] == last and ("taken for a person" in notes) == bool(last)


def test_speakers_of_na_are_not_held_out_as_one_person(recordings, manifest, tmp_path):
    dataset = prepare(manifest([(path, "", "NA") for path, *_ in recordings[:10]]), tmp_path / "out").dataset
    assert set(dataset.column("speaker")) == {None} and sum(dataset.column("split") == "heldout") == 2


def test_an_older_index_has_no_channels_and_no_speaker_called_na(recordings, manifest, tmp_path):
    dataset = prepare(manifest(recordings[:2]), tmp_path / "out").dataset
    older = dataset.index.drop_columns(["channel", "speaker"]).append_column("speaker", pa.array(["007", "NA"]))
    pq.write_table(older, dataset.path / "index.parquet")
    assert Dataset(dataset.path).index.select(["speaker", "channel"]).to_pydict() == {
        "speaker": ["007", None],
        "channel": [None, None],
    }


@pytest.fixture
def call(tmp_path):
    return save(tmp_path / "a.wav", encoded(np.stack([voice(0), voice(1)], axis=1)))


@pytest.mark.parametrize(
    "cells",
    [[0, 1], ["Left", "RIGHT"], ["A", "B"], ["L", "R"], [[0], [1]], ["[0]", "[1]"], [1, 2], ["0.0", "1.0"]],
    ids=str,
)
def test_each_side_of_a_call_is_prepared_alone(cells, call, tmp_path):
    summary = prepare(write(tmp_path / "m.jsonl", "channel", [*cells, None, [0, 1]]), tmp_path / "out")
    for row, expected in enumerate([voice(0), voice(1), *[(voice(0) + voice(1)) / 2] * 2]):
        np.testing.assert_allclose(summary.dataset.read(row), expected, atol=2**-15)
    assert summary.dataset.index["channel"].to_pylist() == [0, 1, None, None]
    assert any("counted from 1" in note for note in summary.notes) == (cells == [1, 2])
    assert prepare(summary.dataset.path, tmp_path / "again").dataset.fingerprint == summary.dataset.fingerprint


def test_channel_numbers_without_a_0_are_never_read_silently(call, tmp_path):
    save_voice(tmp_path / "mono.wav")
    save(tmp_path / "a.m4a", ffmpeg_encoded(np.stack([voice(0), voice(1)], axis=1), 16_000, "ipod", "alac"))
    for audio, cells, channels, warning in [
        ("a.wav", [1], [1], "from 0 all the same"),
        ("mono.wav", [1], [0], "counted from 1"),
        ("a.m4a", [2, 1], [1, 0], "counted from 1"),
    ]:
        listing = list_source(write(tmp_path / "m.csv", "channel", cells, audio=audio))
        assert [record.channel for record in listing.records] == channels and warning in listing.warnings[0]
    assert not list_source(write(tmp_path / "m.csv", "channel", ["right"])).warnings


@pytest.mark.parametrize(("cell", "message"), [(2, "or how many it has"), ("BBC", "line 2: 'BBC' is not one channel")])
def test_an_unclear_channel_is_refused(cell, message, call, tmp_path):
    with pytest.raises(NovadistError, match=message):
        list_source(write(tmp_path / "m.csv", "channel", [cell]))
