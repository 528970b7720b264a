"""Rounds of `novadist suggest` and `novadist train`, on recordings that hold several utterances."""

import csv
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile

from novadist import starter
from novadist.cli.main import main
from novadist.inference.saved import LABELLED_AUDIO, read_labelled_audio
from novadist.training.config import load_config
from novadist.training.job import plan_job
from novadist.training.next_round import next_command
from novadist.training.start_from import stored_config
from tests.training.helpers import prepared, rows_of, train, write_rows

NONE = "none of these"


def answers_of(config):
    """By recording, channel and whole second."""
    job = plan_job(config)
    answers = {n: job.classes[label] for n, label in enumerate(job.target.label) if label >= 0} | job.other_answers
    assert set(job.none_of_these) == {n for n, answer in answers.items() if answer not in job.classes}
    clips = [job.datasets[job.target.dataset[n]].index.take([job.target.row[n]]).to_pylist()[0] for n in answers]
    return dict(zip(map(place, clips), answers.values(), strict=True))


def place(row):
    return str(row["path"]).rpartition("/")[2], int(row["channel"]), int(float(row["start"])) // 3


def ask(capsys, model, data, file, count, *labels):
    """Fills in the file. Gives the new answers, and the command that was printed."""
    capsys.readouterr()
    assert main(["suggest", str(model), str(data), "-n", str(count), "-o", str(file)]) == 0
    command = shlex.split(capsys.readouterr().err.splitlines()[-1])
    rows = list(csv.DictReader(file.read_text().splitlines()))
    asked = [row for row in rows if not row["label"]]
    assert len(asked) == count
    for row, label in zip(asked, labels, strict=False):
        row["label"] = label
    write_rows(file, rows)
    return {place(row): row["label"] for row in asked}, command


@pytest.fixture(scope="module")
def calls(corpora, small_run, tmp_path_factory):
    """Three calls, with an utterance on each side every three seconds, and a run with a first round of answers."""
    folder, speech, rows = tmp_path_factory.mktemp("a call's folder"), iter(rows_of(corpora, "speech")), []
    for name in ("a.wav", "b.wav", "c.wav"):
        audio = np.zeros((12 * 16000, 2))
        for turn, channel in np.ndindex(4, 2):
            utterance, start = soundfile.read(next(speech)["path"])[0], 3 * turn * 16000
            audio[start : start + len(utterance), channel] = utterance
            rows.append({"path": name, "start": 3 * turn, "end": 3 * turn + 2.5, "channel": channel})
        soundfile.write(folder / name, audio, 16000)
    prepared(folder / "calls", rows)
    # From another folder, in another order, and a little shorter.
    prepared(folder / "recut", [r | {"path": folder / r["path"], "start": r["start"] + 0.213} for r in rows[::-1]])
    given = [row | {"label": label} for row, label in zip(rows[::5], ["anger", "fear", NONE, "tired"], strict=False)]
    labels = write_rows(folder / "round1.csv", given)
    train(small_run(folder / "first", f"data.target={folder / 'calls'}", f"data.labels={labels}", "train.max_steps=2"))
    return folder, {place(row): row["label"] for row in given}


@pytest.mark.parametrize("data", ["calls", "recut"])
def test_the_printed_command_adds_a_round_to_those_before(calls, tmp_path, capsys, data):
    folder, first = calls
    second, command = ask(capsys, folder / "first", folder / data, tmp_path / "round 2.csv", 3, "happy", NONE, "anger")
    assert not first.keys() & second.keys()
    assert f"data.labels={tmp_path / 'round 2.csv'}" in command
    assert main(command[1:]) == 0
    run = Path(command[-1].removeprefix("run.dir="))
    config = stored_config(run)
    assert answers_of(config) == first | second
    assert (
        answers_of(config.changed({"data.labels": [folder / "round1.csv", tmp_path / "round 2.csv"]})) == first | second
    )
    third, _ = ask(capsys, run / "model", folder / "calls", tmp_path / "round3.csv", 17, *["sadness"] * 17)
    assert len(first | second | third) == 24


@pytest.mark.parametrize("data", ["calls", "recut"])
def test_a_starting_model_brings_its_answers(calls, small_run, tmp_path, data):
    folder, first = calls
    (tmp_path / "second.csv").write_text("path,start,end,channel,label\na.wav,0,2.5,0,happy\nc.wav,9,12,1,sad\n")
    keys = [f"train.start_from={folder / 'first'}", f"data.target={folder / data}", "train.max_steps=2"]
    expected = first | {("a.wav", 0, 0): "happy", ("c.wav", 1, 3): "sadness"}
    train(small_run(tmp_path / "second", *keys, f"data.labels={tmp_path / 'second.csv'}"))
    assert answers_of(stored_config(tmp_path / "second")) == expected
    third = small_run(tmp_path / "third", f"train.start_from={tmp_path / 'second'}", f"data.target={folder / 'calls'}")
    assert answers_of(load_config(None, third)) == expected
    assert answers_of(load_config(None, [*third, "adapt.method=none"])) == {}


def test_answers_about_another_dataset_are_carried_too(calls, corpora, tmp_path, capsys):
    folder, _ = calls
    bursts, file = corpora / "bursts", tmp_path / "round2.csv"
    assert main(["suggest", str(folder / "first"), str(bursts), "-n", "1", "-o", str(file)]) == 0
    rows = list(csv.DictReader(file.read_text().splitlines()))
    assert [bool(row["path"]) for row in rows] == [True] + [False] * 4
    write_rows(file, [rows[0] | {"label": "happy"}, *rows[1:]])
    job = plan_job(
        stored_config(folder / "first").changed({"data.target": [folder / "calls", bursts], "data.labels": file})
    )
    assert sorted(job.classes[label] for label in job.target.label if label >= 0) == ["anger", "fear", "happy"]
    assert sorted(job.other_answers.values()) == [NONE, "tired"]


def test_a_model_keeps_answers_but_no_names(calls):
    folder, first = calls
    (given,) = read_labelled_audio(folder / "first/model").given
    assert sorted(given.answers) == sorted(first.values())
    assert b".wav" not in (folder / "first/model" / LABELLED_AUDIO).read_bytes()


def test_an_older_model_has_its_runs_file_named_again(calls, tmp_path, capsys):
    folder, first = calls
    old = shutil.copytree(folder / "first", tmp_path / "old")
    (old / "model" / LABELLED_AUDIO).unlink()
    train([f"run.dir={old}"], str(old / "config.yaml"))
    assert not any(each.answers for each in read_labelled_audio(old / "model").given)
    second, command = ask(capsys, old, folder / "calls", tmp_path / "round2.csv", 1, "happy")
    assert answers_of(load_config(command[3], command[4:])) == first | second


def test_every_kind_of_model_gets_a_command(calls, small_run, tmp_path, monkeypatch, capsys):
    folder, first = calls
    monkeypatch.chdir(tmp_path)
    usual = ["data.target=calls", "data.labels=x.csv", "run.dir=runs/labelled"]
    assert next_command(starter.FOLDER, "calls", "x.csv", True) == ["novadist", "train", *usual]
    shared = shutil.copytree(folder / "first/model", tmp_path / "shared")
    second, command = ask(capsys, shared, folder / "calls", tmp_path / "shared.csv", 1, "happy")
    assert answers_of(load_config(None, command[2:])) == first | second
    train(small_run(tmp_path / "paper", "train.max_steps=2"), "paper")
    second, command = ask(capsys, "paper", folder / "calls", tmp_path / "paper.csv", 1, "happy")
    assert main(command[1:]) == 0
    assert answers_of(stored_config(tmp_path / "paper-2")) == second
