"""XlsxWriter writes the workbooks, and openpyxl reads them."""

import tracemalloc
import zipfile

import openpyxl
import pytest

from novadist.inference.output import PredictionLayout
from novadist.inference.prediction import Failure
from novadist.reports import workbook
from tests.results.helpers import CLASSES, row, whole

FIELDS = ["path", "channel", "start", "end", "label", "probabilities"]


def written(path, results, classes=CLASSES):
    workbook.write_workbook(path, results, PredictionLayout(FIELDS, classes), "Made in a test.", with_rows=True)
    return openpyxl.load_workbook(path)


def test_numbers_are_numbers_under_a_frozen_header(tmp_path):
    rows = [row("happy", 0, 30, 1), row("anger", 0, 90, 0), row("non-speech", 90, 120, 0)]
    book = written(tmp_path / "a.xlsx", [Failure("bad.wav", "empty file"), whole(rows, 120)])
    assert book.sheetnames == ["Summary", "Timeline", "Not read", "About"]
    minutes = [f"{name}_minutes" for name in (*CLASSES, "unsure", "non-speech", "silence", "total")]
    assert list(book["Summary"].values) == [
        ("path", "channel", "main_emotion", *minutes),
        ("call.wav", 0, "anger", 1.5, 0, 0, 0.5, 0, 2),
        ("call.wav", 1, "happy", 0, 0.5, 0, 0, 1.5, 2),
    ]
    assert list(book["Timeline"].values)[1:] == [
        ("call.wav", 0, 0, 90, "anger", 0.75, 0.25),
        ("call.wav", 0, 90, 120, "non-speech", None, None),
        ("call.wav", 1, 0, 30, "happy", 0.25, 0.75),
    ]
    assert list(book["Not read"].values)[1:] == [("bad.wav", "empty file")]
    assert book["Summary"].freeze_panes == book["Timeline"].freeze_panes == "B2"
    assert book["Summary"].column_dimensions["G"].width > len("non-speech_minutes")
    assert "guesses at how voices sound" in book["About"]["A1"].value
    assert b"guesses at how voices sound" in zipfile.ZipFile(tmp_path / "a.xlsx").read("xl/drawings/drawing1.xml")
    assert list(tmp_path.iterdir()) == [tmp_path / "a.xlsx"]


def test_names_stay_text(tmp_path):
    same = ["=1+1", "{=A1}", "@x", "https://a.invalid", "007", "<r>&</r>", "<r>", " a & <b> ", "怒り"]
    shown = dict(zip(same, same, strict=True)) | {"a\x00\x1b\n\udcff": r"a\x00\x1b\n\udcff"}
    names = list(shown)
    book = written(tmp_path / "a.xlsx", [whole([row(name, 0, 1, None, name, names)], 1) for name in names], names)
    summary, rows = (list(book[name].values) for name in ("Summary", "Timeline"))
    assert [(cells[0], cells[2]) for cells in summary[1:]] == [(name, name) for name in shown.values()]
    assert [cells[4] for cells in rows[1:]] == list(rows[0][5:]) == list(shown.values())
    assert not [cell for sheet in book for cells in sheet for cell in cells if cell.data_type == "f" or cell.hyperlink]


def test_a_full_sheet_goes_on_in_the_next(tmp_path, monkeypatch):
    assert workbook.MAX_ROWS == openpyxl.xml.constants.MAX_ROW
    monkeypatch.setattr(workbook, "MAX_ROWS", 4)
    book = written(tmp_path / "a.xlsx", [whole([row("anger", at, at + 1) for at in range(7)], 7)])
    starts = [[cells[2] for cells in book[name].values] for name in ("Timeline", "Timeline 2", "Timeline 3")]
    assert starts == [["start", 0, 1, 2], ["start", 3, 4, 5], ["start", 6]]


def test_memory_does_not_grow_with_the_recordings(tmp_path):
    def peak(count):
        results = (whole([row("anger", at, at + 1, path=f"{n}.wav") for at in range(20)], 20) for n in range(count))
        tracemalloc.start()
        workbook.write_workbook(tmp_path / f"{count}.xlsx", results, PredictionLayout(FIELDS, CLASSES), "", True)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(150) < peak(30) + 300_000


def test_a_disk_that_refuses_gives_its_own_error(tmp_path):
    (tmp_path / "a.xlsx").mkdir()
    with pytest.raises(IsADirectoryError):
        written(tmp_path / "a.xlsx", [])
