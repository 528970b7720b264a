"""Manifests as people and programs save them."""

import csv
import json
import unicodedata

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from novadist.errors import NovadistError
from novadist.preparation.labels import canonical_label
from novadist.preparation.sources import tables
from novadist.preparation.sources.source import list_source
from novadist.preparation.sources.spans import TimeParser
from novadist.preparation.sources.tables import read_table

CLEAN = "path,label,speaker,start,end\na/x.wav,anger,007,0.5,1.25\nb/é y.wav,,12,,\n"
EXPECTED = [("a/x.wav", "anger", "007", 0.5, 1.25), ("b/é y.wav", None, "12", 0.0, None)]
ROWS = [
    {"path": "a/x.wav", "label": "anger", "speaker": "007", "start": 0.5, "end": 1.25},
    {"path": "b/é y.wav", "label": None, "speaker": "12", "start": None, "end": None},
]
FORMS = {
    "clean.csv": CLEAN,
    "tabs.tsv": CLEAN.replace(",", "\t"),
    "tabs-misnamed.CSV": CLEAN.replace(",", "\t"),
    "german.csv": CLEAN.replace(",", ";").replace("0.5", "0,5").replace("1.25", "1,250"),
    "quoted-commas.csv": CLEAN.replace("0.5", '"0,5"').replace("1.25", '"1,25"'),
    "windows.csv": "\ufeff" + CLEAN.replace("\n", "\r\n").replace("/", "\\"),
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "header-case.csv": CLEAN.replace("path,label,speaker,start,end", "File Name,EMOTION,Speaker ID,Start (s),End_Time"),
    "spaces.csv": CLEAN.replace(",", " , "),
    "empty-rows.csv": "\n,,,,\n" + CLEAN.replace("\n", "\n\n,,,,\n"),
    "title.csv": "Recordings, spring\nsep=,\n\n" + CLEAN,
    "title-that-names-a-column.csv": "Audio\n\n" + CLEAN,
    "empty-columns.csv": "," + CLEAN.replace("\n", ",,\n,"),
    "short-rows.csv": CLEAN.replace("12,,", "12"),
    "joined.csv": CLEAN.replace("b/", CLEAN.splitlines()[0] + "\nb/"),
    "clock.csv": CLEAN.replace("0.5", "00:00:00.500").replace("1.25", "0:01.25"),
    "offsets.csv": CLEAN.replace("start,end", "offset,duration").replace("1.25", "0.75").replace("12,,", "12,,9"),
    "loose-quotes.tsv": 'text\t{}\n"Oh, he said\t{}\n"Ah" indeed"\t{}\n'.format(*CLEAN.replace(",", "\t").splitlines()),
    "full-width.csv": CLEAN.replace("0.5", "０．５"),
    "lines.jsonl": "\n\n".join(map(json.dumps, ROWS)),
    "numbers.jsonl": "\n".join(map(json.dumps, ROWS)).replace('"12"', "12.0").replace("null", "NaN"),
    "array.json": json.dumps(ROWS, indent=2),
}


def read(path):
    return [(r.path, r.label, r.speaker, r.start, r.end) for r in list_source(path).records]


@pytest.mark.parametrize("name", FORMS)
def test_every_form_gives_the_same_records(name, tmp_path):
    (tmp_path / name).write_bytes(FORMS[name].encode())
    assert read(tmp_path / name) == EXPECTED


def test_parquet_gives_the_same_records(tmp_path):
    pq.write_table(pa.Table.from_pylist(ROWS), tmp_path / "m.parquet")
    assert read(tmp_path / "m.parquet") == EXPECTED


def test_paths_are_relative_to_the_manifest_in_either_unicode_form(tmp_path):
    on_disk = tmp_path / unicodedata.normalize("NFD", "é.wav")
    on_disk.touch()
    (tmp_path / "m.csv").write_text("path\né.wav\n/elsewhere/a.wav\n", encoding="utf-8")
    assert [record.file for record in list_source(tmp_path / "m.csv").records] == [str(on_disk), "/elsewhere/a.wav"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("m.csv", b"", "is empty"),
        ("m.csv", b"path,label\n", "gives no recordings"),
        ("m.csv", b"a.wav,anger\n", "no header row with a 'path' column"),
        ("m.csv", CLEAN.encode("cp1252"), "not UTF-8"),
        ("m.csv", CLEAN.encode("utf-16"), "not UTF-8"),
        ("m.csv", b"path,label,Label\na,b,c\n", "more than one 'label'"),
        ("m.csv", b"path,label\na,b.wav,anger\n", "line 2 has 3 cells"),
        ("m.csv", b'path,label\na.wav,sad\nb.wav,"anger\nc.wav,fear\n', "line 3 cannot be read"),
        ("m.csv", b"path,start\na.wav,soon\n", "line 2, start: 'soon' is not a time"),
        ("m.csv", b"path,start\na.wav,-1\n", "'-1' is not a time"),
        ("m.csv", b'path,start\na.wav,"1,234"\n', "could be 1.234 or 1234"),
        ("m.csv", b"path;start\na.wav;0,5\na.wav;1.234\n", "could be 1.234 or 1234"),
        ("m.jsonl", b'{"path": "a"}\n{"path": \n', "line 2, is not valid JSON"),
        ("m.jsonl", b'"a.wav"\n', "not a JSON object"),
        ("m.jsonl", b'{"sound": "a.wav"}\n', "no 'path' column. It has: sound"),
        ("m.parquet", b"PAR1", "not a readable Parquet file"),
        ("m.xlsx", b"PK", "CSV UTF-8"),
        ("m.zip", b"PK", "Unpack it"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unusable_manifest_is_refused_with_its_cause(name, content, message, tmp_path):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(NovadistError, match=message):
        list_source(tmp_path / name)


def test_a_table_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "m.csv").open("wb") as file:
        file.truncate(tables.MAX_TABLE_BYTES + 1)
    with pytest.raises(NovadistError, match="over the limit"):
        list_source(tmp_path / "m.csv")


def test_languages_are_lower_case_and_broken_text_is_spelled_out(tmp_path):
    (tmp_path / "m.jsonl").write_text('{"path": "a.wav", "lang": "DE.", "speaker": "\\ud800"}')
    (record,) = list_source(tmp_path / "m.jsonl").records
    assert (record.language, record.speaker) == ("de", "\\ud800")


def test_bad_rows_and_unknown_columns_are_reported(tmp_path):
    (tmp_path / "m.csv").write_text("path,lable,start,end\n,sad,,\na.wav,sad,2,1\n")
    listing = list_source(tmp_path / "m.csv")
    assert [(record.path, record.problem) for record in listing.records] == [
        ("m.csv, line 2", "the row has no path"),
        ("a.wav", "its end is not after its start (2 to 1 s)"),
    ]
    assert "lable" in listing.notes[0]


CELLS = st.text(st.sampled_from("ab7 ,;|\t\"'\né語"), max_size=8).map(str.strip)


@given(st.lists(st.tuples(CELLS.filter(bool), CELLS), min_size=1, max_size=5), st.sampled_from(",;\t|"))
def test_what_the_csv_module_writes_is_read_back(tmp_path_factory, rows, delimiter):
    path = tmp_path_factory.mktemp("table") / "t.csv"
    with path.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, delimiter=delimiter).writerows([("Path", "Label"), *rows])
    assert [(row["path"], row["label"]) for row in read_table(path, "path")] == rows


@given(st.integers(0, 4_000_000), st.sampled_from(".,"))
def test_times_in_seconds_and_on_the_clock_agree(hundredths, mark):
    seconds = hundredths / 100
    spellings = [
        f"{seconds:.2f}",
        f"{seconds:,.2f}",
        f"{seconds // 3600:.0f}:{seconds // 60 % 60:02.0f}:{seconds % 60:.2f}",
    ]
    spellings = [text.translate(str.maketrans(".,", ",.")) if mark == "," else text for text in spellings]
    times = TimeParser()
    for text in spellings:
        assert times.seconds(text, "") == pytest.approx(seconds)
    times.check()


def test_spellings_of_an_emotion_are_one_class():
    assert {canonical_label(text) for text in ("Angry", " anger ", "ANG", "Anger.", "ＡＮＧＥＲ")} == {"anger"}
    assert [canonical_label(text) for text in ("Very  Tired", "N/A", "Elation")] == ["very tired", "", "elation"]


@given(st.text())
def test_a_canonical_label_stays_as_it_is(text):
    assert canonical_label(canonical_label(text)) == canonical_label(text)
