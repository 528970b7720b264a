"""Reading labels files. These datasets are only an index, since no audio is read."""

import hashlib
import itertools
import time
import unicodedata

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from novadist.data.clips import Clips, clips_of
from novadist.data.dataset import Dataset
from novadist.data.index import SCHEMA
from novadist.errors import NovadistError
from novadist.preparation.target_labels import new_classes, read_target_labels

CLASSES = ["anger", "happy", "sadness"]
NONE = "none of these"


class Indexed(Dataset):
    def __init__(self, columns):
        self._clips = count = len(columns["path"])
        columns = {"samples": np.ones(count, int), "split": ["train"] * count} | columns
        self.index = pa.table({name: columns.get(name, pa.nulls(count)) for name in SCHEMA.names}).cast(SCHEMA)


def checksum(clip):
    return hashlib.sha256(repr(clip).encode()).hexdigest()


def dataset(*clips, **more):
    """Each clip is a path, a start, an end and perhaps a channel."""
    columns = zip(*((*clip, None)[:4] for clip in clips), strict=True)
    named = dict(zip(("path", "start", "end", "channel"), map(list, columns), strict=True))
    return Indexed(named | {"checksum": list(map(checksum, clips))} | more)


CALL = dataset(("call.wav", 0, 4), ("call.wav", 5, 9), ("call.wav", 80, 90), ("other.wav", 1, 7))
SIDES = dataset(("call.wav", 0, 4, 0), ("call.wav", 1, 5, 1), ("call.wav", 10, 14, 1))


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")

    def write(*texts):
        files = [folder / f"round{number}.csv" for number in range(1, len(texts) + 1)]
        for file, text in zip(files, texts, strict=True):
            file.write_text(text if "label" in text.split("\n")[0] else f"path,start,end,label\n{text}", "utf-8")
        return files

    return write


@pytest.fixture(scope="module")
def read(write):
    """Gives each clip's answer, or None, and the notes."""

    def read(datasets, *texts, classes=CLASSES, split="all"):
        datasets = datasets if isinstance(datasets, list) else [datasets]
        target = Clips.join([clips_of(datasets, position, split) for position in range(len(datasets))])
        found = read_target_labels(write(*texts), datasets, target, classes)
        answers = [classes[label] if label >= 0 else found.other_answers.get(n) for n, label in enumerate(found.label)]
        return answers, " ".join(found.notes)

    return read


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("call.wav,0,9.5,Angry ", ["anger", "anger", None, None]),
        ("call.wav,3,8,sad", [None, "sadness", None, None]),
        ("call.wav,1:23.5,1:27,joy", [None, None, "happy", None]),
        ("call.wav,,,happy", ["happy", "happy", "happy", None]),
        ("other.wav,2,2.5,anger", [None, None, None, "anger"]),
        ("call.wav,80,82,anger\ncall.wav,84,86,anger", [None, None, "anger", None]),
        ("call.wav,80,87,anger\ncall.wav,87,90,happy\ncall.wav,0,4,?", [None, None, "anger", None]),
        ("call.wav,0,4,None\ncall.wav,5,9,non-speech\nother.wav,,,unsure", [NONE, NONE, None, None]),
        ("label;path;start;end\nanger;call.wav;4,75;9,2", [None, "anger", None, None]),
        ("label,file,start,duration\nanger,call.wav,5,4", [None, "anger", None, None]),
        (f"label,clip,start\nanger,clip-{checksum(('call.wav', 5, 9))[:12]},#####", [None, "anger", None, None]),
        ("path,label,start,end,clip\ncall.wav,anger,5.1,8.9,clip-000000000000", [None, "anger", None, None]),
    ],
)
def test_a_row_labels_the_clips_at_its_time(read, text, expected):
    assert read(CALL, text)[0] == expected


@given(st.lists(st.integers(1, 30), min_size=2, max_size=12), st.integers(0, 100), st.integers(1, 100))
def test_spans_agree_with_counting_seconds(read, lengths, start, length):
    edges = np.cumsum([0, *lengths]).tolist()
    cuts = [range(first, last) for first, last in itertools.pairwise(edges)]
    shared = [len(set(cut) & set(range(start, start + length))) for cut in cuts]
    expected = [
        2 * both > len(cut) or (2 * both > length and 4 * both >= len(cut))
        for both, cut in zip(shared, cuts, strict=True)
    ]
    clips = dataset(("b", 0, 1), *(("a", cut.start, cut.stop) for cut in reversed(cuts)))
    answers, notes = read(clips, f"b,,,happy\na,{start},{start + length},anger")
    assert [answer == "anger" for answer in answers[:0:-1]] == expected
    assert ("Left out 1 label" in notes) == (not any(expected))


@pytest.mark.parametrize(
    ("rows", "note"),
    [
        ("call.wav,20,30,happy", "line 3 matches no clip of call.wav"),
        ("call.wav,80,81,happy", "line 3 covers too little"),
        ("call.wav,80,84,happy\ncall.wav,85,89,sad", "Left out 2 labels"),
        ("music.wav,0,5,none of these", "line 3 names music.wav"),
    ],
)
def test_rows_that_a_new_cut_leaves_behind_are_reported(read, rows, note):
    answers, notes = read(CALL, f"call.wav,0,4,anger\n{rows}")
    assert answers == ["anger", None, None, None]
    assert note in notes


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("call.wav,20,30,happy", "No label in data.labels fits .* line 2 matches no clip"),
        ("call.wav,0,4,anger\ncal.wav,0,4,anger", "line 3 names cal.wav, which is not among"),
        ("call.wav,0,4,anger\ncall.wav,0,9,happy", "line 3 gives call.wav a second, different label: .*line 2"),
        ("call.wav,5,,anger", "line 2 has a start but no end"),
        ("call.wav,9,5,anger", "line 2: its end is not after its start"),
        ("call.wav,soon,5,anger", "line 2, start: 'soon' is not a time"),
        ("call.wav,0,4,?", "no labels yet"),
        ("path,label,earlier\ncall.wav,anger,anger\nother.wav,,", "no labels yet, but for those of earlier rounds"),
        ("call.wav,0,4,tired\ncall.wav,5,9,tired", "label 'tired'"),
    ],
)
def test_faulty_rows_are_refused(read, text, message):
    with pytest.raises(NovadistError, match=message):
        read(CALL, text)


def test_channels_keep_their_labels_apart(read):
    header = "path,start,end,channel,label\n"
    both = header + "call.wav,0,5,left,anger\ncall.wav,0,5,1,happy\n"
    assert read(SIDES, both) == (["anger", "happy", None], "")
    assert read(SIDES, "call.wav,,,anger")[0] == ["anger"] * 3
    assert read(SIDES, header + "call.wav,,,1,anger")[0] == [None, "anger", "anger"]
    answers, notes = read(SIDES, "call.wav,0,5,anger\ncall.wav,10,14,sad")
    assert answers == [None, None, "sadness"]
    assert "line 2 has no `channel`" in notes
    answers, notes = read(CALL, both + "call.wav,5,9,1,sad")
    assert answers == [None, "sadness", None, None]
    assert "Left out 2 labels" in notes
    with pytest.raises(NovadistError, match="count from 0"):
        read(SIDES, header + "call.wav,0,5,1,anger\ncall.wav,0,5,2,happy")


@pytest.mark.parametrize(
    ("written", "prepared"),
    [
        ("monday/1.wav", "/data/calls/monday/1.wav"),
        (r"C:\Calls\Monday\1.WAV", "monday/1.wav"),
        ("../calls/monday/1.wav", "calls/monday/1.flac"),
        ("./monday/1", "monday/1.wav"),
        ("żółć.wav", unicodedata.normalize("NFD", "calls/Żółć.wav")),
        ("'=1.wav", "=1.wav"),
        ("calls/tuesday/1.mp3", "tuesday/1.mp3"),
    ],
)
def test_a_recording_is_known_from_another_folder(read, written, prepared):
    clips = dataset(("tuesday/1.wav", 0, 4), (prepared, 0, 4))
    assert read(clips, f"{written},0,4,anger") == ([None, "anger"], "")


def test_namesakes_are_never_mixed_up(read):
    days = dataset(("new/monday/1.wav", 0, 4), ("new/tuesday/1.wav", 0, 4), ("new/tuesday/2.wav", 0, 4))
    answers, notes = read(days, "old/tuesday/1.wav,,,anger")
    assert answers == [None, "anger", None]
    assert "taken to be new/tuesday/1.wav" in notes
    divided = dataset(("train/1.wav", 0, 4), ("test/1.wav", 0, 4), split=["train", "heldout"])
    for clips, text, message in [
        (days, "1.wav,,,anger", "could be new/monday/1.wav or new/tuesday/1.wav"),
        (days, "monday/1.wav,,,anger\nmonday/2.wav,,,anger", "names monday/2.wav, which is not"),
        (dataset(("1.wav", 0, 4)), "monday/1.wav,,,anger\ntuesday/1.wav,,,anger", "which is not among"),
        ([CALL, SIDES], "call.wav,0,4,anger", "more than one dataset"),
        (divided, "test/1.wav,,,anger", "data.target_split=all"),
    ]:
        with pytest.raises(NovadistError, match=message):
            read(clips, text, split="train")
    assert read([SIDES, CALL], "other.wav,,,anger")[0] == [None] * 6 + ["anger"]


def test_later_answers_replace_earlier_ones(read):
    first = "call.wav,0,4,anger\ncall.wav,5,9,anger\ncall.wav,80,90,sad"
    second = "path,start,end,label,earlier\nother.wav,,,happy,\ncall.wav,0,4,anger,anger\ncall.wav,5,9,happy,anger\n"
    second += "call.wav,80,90,anger,anger\ngone.wav,0,4,anger,anger"
    assert read(CALL, second)[0] == ["anger", "happy", "anger", "happy"]
    answers, notes = read(CALL, first, second)
    assert answers == ["anger", "happy", "sadness", "happy"]  # the third was corrected in the first file
    assert "round2.csv replaces the label that a file before it gives to 1 clip" in notes


def labelled(*labels):
    return "".join(f'call.wav,{5 * number},{5 * number + 4},"{label}"\n' for number, label in enumerate(labels))


@pytest.mark.parametrize("name", ["tired", "mad", "unhappy", "fear", "zmęczony", "疲れ", "ক্লান্ত", "<script>", "=1+1"])
def test_two_labels_make_a_class(read, write, name):
    text = labelled(f"'{name}", f"{name.upper()} ")
    assert new_classes(write(text), CLASSES) == [name]
    assert read(CALL, text, classes=[*CLASSES, name]) == ([name, name, None, None], "")


def test_one_label_waits_for_a_second(read, write):
    text = labelled("tired", "anger")
    assert new_classes(write(text, text), CLASSES) == []
    answers, notes = read(CALL, text)
    assert answers == ["tired", "anger", None, None]
    assert "A new class takes 2 clips" in notes
    assert new_classes(write(labelled("Angry ", "Angry ", "none", "none", "N/A", "N/A")), CLASSES) == []
    assert new_classes(write(labelled(*["level 1"] * 3, *["level 2"] * 2)), CLASSES) == ["level 1", "level 2"]


@pytest.mark.parametrize(
    ("slip", "message"),
    [
        *[(slip, "Did you mean happy") for slip in ("hapy", "hsppy", "happy?", "hapiness", "ahppy")],
        *[(slip, "Did you mean sadness") for slip in ("sda", "sadd", "saddnes")],
        ("angery", "Did you mean anger"),
        ("suprise", "Did you mean surprise"),
        ("tierd", "Did you mean tired"),
        ("non of these", "Did you mean none of these"),
        ("angry/sad", "one class"),
        ("2", "the name of its class"),
        ("so " * 30, "over 60 characters"),
    ],
)
def test_a_slip_never_becomes_a_class(write, slip, message):
    with pytest.raises(NovadistError, match=f"line 2 .*{message}"):
        new_classes(write(labelled(slip, slip, *["tired"] * 3)), CLASSES)


def test_a_near_spelling_is_a_class_if_the_run_names_it(read):
    assert read(CALL, labelled("sappy", "happy"), classes=[*CLASSES, "sappy"])[0] == ["sappy", "happy", None, None]


def test_a_large_target_is_matched_quickly(read):
    count = 200_000
    times = {"start": np.zeros(count), "end": np.ones(count), "checksum": ["0" * 32] * count}
    clips, started = Indexed({"path": [f"{n}/audio.wav" for n in range(count)]} | times), time.process_time()
    answers, _ = read(clips, "".join(f"calls/{n}/audio.wav,0,1,anger\n" for n in range(0, count, 200)))
    assert time.process_time() - started < 10
    assert [n for n, answer in enumerate(answers) if answer] == list(range(0, count, 200))
