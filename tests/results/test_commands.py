"""`predict` from audio to summaries, workbooks, pages and progress."""

import csv
import io
import json
import os
import pty
import re
import sys
import termios
import threading
import time
from contextlib import suppress
from dataclasses import asdict
from functools import reduce
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow.parquet as pq
import pytest
import soundfile

import novadist
from novadist.cli import prediction_progress
from novadist.cli.main import main
from novadist.inference.recogniser import Recogniser
from tests.commands.test_predict import files, folder, model, run  # noqa: F401
from tests.results.test_page import blocks

# ruff: noqa: F811 (fixtures)


@pytest.fixture(scope="module")
def calls(files, tmp_path_factory):
    """A call whose two sides take turns, and a message that ends in a pause too short for a row."""
    folder, clips = tmp_path_factory.mktemp("calls"), [soundfile.read(file)[0] for file in files]
    sides = np.zeros((30 * 16_000, 2))
    for turn, clip in enumerate(clips[:10]):
        sides[turn * 48_000 :, turn % 2][: len(clip)] = clip
    soundfile.write(folder / "call.wav", sides, 16_000, "ULAW")
    soundfile.write(folder / "message.wav", np.concatenate([clips[10], np.zeros(6000)]), 16_000)
    return folder


def test_unsure_keeps_its_probabilities(folder, model, files, calls, capsys):
    for method, audio, options in (model.predict, files, []), (model.timeline, [calls], ["--timeline"]):
        plain = method(audio)
        threshold = sorted(max(row.probabilities.values()) for row in plain if row.probabilities)[3]
        marked = method(audio, min_confidence=threshold)
        changed = [(old, new) for old, new in zip(plain, marked, strict=True) if old != new]
        assert len(changed) == 3 and "unsure" not in [row.label for row in plain]
        for old, new in changed:
            assert asdict(new) == asdict(old) | {"label": "unsure"} and max(old.probabilities.values()) < threshold
        printed = run(capsys, "predict", folder, *audio, *options, "--min-confidence", threshold, "--format", "json")
        assert [row["label"] for row in json.loads(printed.out)] == [row.label for row in marked]
    with pytest.raises(novadist.NovadistError, match="from 0 to 1"):
        model.predict(files, min_confidence="0.5")


def test_a_summary_has_the_timelines_minutes_and_the_files_length(model, calls):
    summaries, rows = model.summary(calls), model.timeline(calls)
    assert [(Path(s.path).name, s.channel) for s in summaries] == [("call.wav", 0), ("call.wav", 1), ("message.wav", 0)]
    for summary in summaries:
        length = soundfile.info(summary.path).duration / 60
        assert sum(summary.minutes.values()) == pytest.approx(summary.total_minutes) == pytest.approx(length)
        own = [row for row in rows if (row.path, row.channel or 0) == (summary.path, summary.channel)]
        for name in model.classes:
            assert 60 * summary.minutes[name] == pytest.approx(sum(r.end - r.start for r in own if r.label == name))
    assert [summary.main_emotion for summary in model.summary(calls, min_confidence=1)] == ["unsure"] * 3
    assert [summary.channel for summary in model.summary(calls, mix_channels=True)] == [0, 0]
    (quiet,) = model.summary(np.zeros(48_000), rate=16_000)
    assert (quiet.path, quiet.minutes["silence"], quiet.main_emotion) == ("array 0", 0.05, None)


def test_every_format_holds_the_same_summary(folder, model, calls, tmp_path, capsys):
    expected, command = [asdict(summary.rounded()) for summary in model.summary(calls)], ["predict", folder, calls]
    assert json.loads(run(capsys, *command, "--summary", "--format", "json").out) == expected
    for name in ("a.csv", "a.parquet", "a.xlsx"):
        assert run(capsys, *command, "--summary", "-o", tmp_path / name) == ("", "")
    assert pq.read_table(tmp_path / "a.parquet").to_pylist() == expected
    flat = [(s["path"], s["channel"], s["main_emotion"], *s["minutes"].values(), s["total_minutes"]) for s in expected]
    assert (tmp_path / "a.csv").read_text().splitlines()[1:] == [",".join(map(str, cells)) for cells in flat]
    assert openpyxl.load_workbook(tmp_path / "a.xlsx").sheetnames == ["Summary", "About"]

    run(capsys, *command, "-o", tmp_path / "both.xlsx")
    summary, rows, _ = (list(sheet.values) for sheet in openpyxl.load_workbook(tmp_path / "both.xlsx"))
    assert summary[1:] == flat
    timeline = list(csv.reader(io.StringIO(run(capsys, *command, "--timeline", "--format", "csv").out)))
    assert [cells[4] for cells in rows] == [cells[4] for cells in timeline]

    printed = run(capsys, *command, "--summary")
    assert printed.out.splitlines()[1].split()[-3:] == ["0.50", flat[0][2], flat[0][0]]
    assert "In minutes" in printed.err and "guesses" in printed.err
    assert "whoever gets it can listen" in run(capsys, *command, "-o", tmp_path / "a.html").err
    assert len(blocks(tmp_path / "a.html", 'id="audio')) == 2
    assert "no audio" in run(capsys, *command, "-o", tmp_path / "b.html", "--no-audio").err
    assert not blocks(tmp_path / "b.html", 'id="audio')


def test_clips_are_grouped_by_recording_within_each_source(folder, model, calls, tmp_path, capsys):
    lines = [
        f"{calls}/call.wav,0,2,0",
        f"{calls}/message.wav,0,1,0",
        f"{calls}/call.wav,6,9,0",
        f"{calls}/call.wav,3,4,1",
    ]
    (tmp_path / "spans.csv").write_text("\n".join(["path,start,end,channel", *lines]))
    summaries = model.summary([tmp_path / "spans.csv"] * 2)
    assert [(s.channel, round(60 * s.total_minutes, 3)) for s in summaries] == [(0, 5), (1, 1), (0, 1)] * 2
    dataset = novadist.prepare(calls, tmp_path / "dataset")
    assert "Only the listed clips" in run(capsys, "predict", folder, dataset.path, "--summary").err
    summaries = model.summary(dataset)
    assert [(s.path, s.channel) for s in summaries] == [("call.wav", 0), ("call.wav", 1), ("message.wav", 0)]
    assert 60 * sum(s.total_minutes for s in summaries) == pytest.approx(dataset.column("samples").sum() / 16_000)


def test_a_recording_that_fails_midway_gets_no_summary(folder, calls, tmp_path, capsys):
    audio = np.tile(soundfile.read(calls / "message.wav")[0], 60)
    audio[-1] = np.nan
    soundfile.write(tmp_path / "bad.wav", audio, 16_000, "FLOAT")
    command = ["predict", folder, tmp_path / "bad.wav", calls / "message.wav", "--no-detect-voice", "--format", "csv"]
    assert "bad.wav" in run(capsys, *command, "--timeline", code=1).out
    printed = run(capsys, *command, "--summary", code=1)
    assert "bad.wav" in printed.err and "bad.wav" not in printed.out and "message.wav" in printed.out


@pytest.fixture
def long_prediction(folder, calls, monkeypatch):
    """The command for one file, whose progress is due at once."""
    usual = Recogniser.predict_batch
    monkeypatch.setattr(Recogniser, "predict_batch", lambda *given: time.sleep(0.21) or usual(*given))
    monkeypatch.setattr("novadist.inference.recogniser.BATCH_SECONDS", 4)
    monkeypatch.setattr(prediction_progress, "DELAY", 0)
    monkeypatch.setattr(prediction_progress, "LOG_DELAY", 0)
    return ["predict", str(folder), str(calls / "call.wav")]


def on_a_terminal(command, monkeypatch):
    """All that it wrote, and the lines that stay on the screen."""
    reading, writing = pty.openpty()
    termios.tcsetwinsize(writing, (24, 100))
    received = []

    def read():
        with suppress(OSError):  # the other end has closed
            while chunk := os.read(reading, 4096):
                received.append(chunk)

    (reader := threading.Thread(target=read)).start()
    with os.fdopen(writing, "w", encoding="utf-8") as terminal, monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal)
        patch.setattr(sys, "stderr", terminal)
        main(command)
    reader.join()
    os.close(reading)
    text = b"".join(received).decode()
    overwritten = (reduce(lambda old, new: new + old[len(new) :], line.split("\r")) for line in text.split("\n"))
    return text, [line.rstrip() for line in overwritten if line.strip()]


def test_progress_moves_within_one_file(long_prediction, monkeypatch):
    text, _ = on_a_terminal(long_prediction, monkeypatch)
    seconds = [int(done) for done in re.findall(r"(\d+)/30 ", text)]
    assert seconds == sorted(seconds) and len(set(seconds)) >= 4 and seconds[-1] == 30


@pytest.mark.parametrize("format", ["table", "json"])
def test_progress_leaves_the_rows_whole(long_prediction, format, monkeypatch, capsys):
    command = [*long_prediction, "missing.wav", "--timeline", "--format", format]
    logged = run(capsys, *command, code=1)
    assert "\r" not in logged.err and "2/2" in logged.err.splitlines()[-1]
    _, (*screen, bar) = on_a_terminal(command, monkeypatch)
    screen.remove("error: missing.wav: file not found")
    assert screen == logged.out.splitlines() and bar.split()[:2] == ["predict", "100%"]
