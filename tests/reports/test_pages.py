"""Reports of real runs, whose class, speaker and folder names try to be markup."""

import csv
import json
import os
import re
import shutil
import subprocess
import sys

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, balanced_accuracy_score, confusion_matrix
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import novadist
from novadist.cli.main import main
from novadist.data.dataset import Dataset
from novadist.reports import run_page
from novadist.training.metrics import EventLog
from novadist.training.run_folder import read_metrics
from tests.reports.test_drawing import Parsed

HOSTILE = "<script>document.title=1</script>"
TARGET = "<img src=x onerror=alert(1)>"


@pytest.fixture(scope="module")
def hostile(corpora, tmp_path_factory):
    """Overrides for datasets with such names."""
    folder = tmp_path_factory.mktemp("hostile")
    for name, prepared in {"bursts": "bursts", "speech": TARGET}.items():
        with (corpora / "raw" / name / "manifest.csv").open() as old, (folder / "list.csv").open("w") as new:
            rows = csv.writer(new)
            rows.writerow(["path", "label", "speaker", "language"])
            for row in csv.DictReader(old):
                label, language = row["label"].replace("fear", HOSTILE), "de" if row["speaker"] < "voice2" else "</td>"
                rows.writerow([corpora / "raw" / name / row["path"], label, f'"><b>{row["speaker"]}', language])
        novadist.prepare(folder / "list.csv", folder / prepared)
    return [f"data.source={folder / 'bursts'}", f"data.target={folder / TARGET}"]


@pytest.fixture(scope="module")
def run(small_run, hostile, tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    assert main(["train", *small_run(folder, *hostile, "train.judge_every=2")]) == 0
    return folder


@pytest.fixture(scope="module")
def sweep(small_run, hostile, tmp_path_factory):
    folder = tmp_path_factory.mktemp("sweep")
    shares = f'space.adapt.class_shares=[estimate, {{"{HOSTILE}": 0.3}}]'
    settings = [word for word in small_run(folder, *hostile, shares) if "codebook_size" not in word]
    assert main(["tune", "--config", "quick", *settings, "sweep.trials=4", "train.max_steps=1"]) == 0
    return folder


def rows_of(page):
    cells = (re.findall(r"<t[dh][^>]*>(.*?)</t[dh]>", row) for row in re.findall(r"<tr.*?</tr>", page, re.DOTALL))
    return [[Parsed(cell).text for cell in row] for row in cells]


def assert_inert(page):
    parsed = Parsed(page)
    assert not {name for name, _ in parsed.tags} & {"script", "img", "link", "iframe", "a"}
    assert not [key for _, attributes in parsed.tags for key in attributes if key in ("src", "href", "onerror")]
    assert all(attributes.get("xlink:href", "#").startswith("#") for _, attributes in parsed.tags)
    assert HOSTILE in parsed.text and TARGET in parsed.text
    assert not re.search(r"\b(nan|inf)\b|url\(", page)


def test_pages_are_self_contained_and_names_stay_text(run, sweep):
    for folder in (run, sweep):
        assert_inert((folder / "report.html").read_text())


def test_a_runs_tables_hold_what_its_model_predicts(run, hostile):
    target, model = Dataset(hostile[1].partition("=")[2]), novadist.load(run / "model")
    predicted = np.array([answer.label for answer in model.predict([target.read(row) for row in range(25)], 16000)])
    truth, rows = target.column("label"), rows_of((run / "report.html").read_text())
    matrix = confusion_matrix(truth, predicted, labels=model.classes)
    first = rows.index(["true ↓ predicted →", *model.classes]) + 1
    assert rows[first : first + 5] == [
        [name, *map(str, counts)] for name, counts in zip(model.classes, matrix, strict=True)
    ]
    for column in (target.column("speaker"), target.column("language")):
        for name in set(column):
            own = column == name
            scores = (metric(truth[own], predicted[own]) for metric in (accuracy_score, balanced_accuracy_score))
            assert [name, str(own.sum()), *(f"{100 * score:.1f}" for score in scores)] in rows


def pictures(folder):
    return [found["aria-label"] for name, found in Parsed((folder / "report.html").read_text()).tags if name == "svg"]


def test_pages_have_their_pictures(run, sweep):
    assert {"Before adaptation", "After adaptation", "Loss by step", "Codewords in use by step"} <= set(pictures(run))
    for key in ("curvature c", "ε_OT", "codebook size K"):
        assert {f"Label-free score by {key}", f"Codebook use, % by {key}"} <= set(pictures(sweep))


@pytest.mark.parametrize(
    "settings",
    [
        ["--config", "euclidean", "model.fusion=continuous", "train.max_steps=1"],
        ["adapt.method=none", "data.target=null", "data.source_split=all", "model.curvature=1e-4"],
        ["data.supervised=true"],
        ["data.classes=[anger, happy]", "data.target_split=train"],
    ],
)
def test_other_kinds_of_run_get_a_report(small_run, tmp_path, settings):
    assert main(["train", *small_run(tmp_path, "train.max_steps=2", *settings)]) == 0
    assert len([name for name in pictures(tmp_path) if name.startswith("After")]) == 1
    assert not re.search(r"\b(nan|inf)\b", (tmp_path / "report.html").read_text())


def test_a_report_that_cannot_be_made_does_not_fail_the_run(small_run, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(run_page, "run_page", lambda job: 1 / 0)
    assert main(["train", *small_run(tmp_path, "train.max_steps=1")]) == 0
    assert "report.html could not be written" in caplog.text and (tmp_path / "model").exists()


def test_the_report_command_gives_the_same_page_and_overwrites_nothing(run, sweep, tmp_path, capsys):
    words = ["report", str(run), "-o", str(tmp_path / "again.html")]
    assert main(words) == 0
    assert (tmp_path / "again.html").read_text() == (run / "report.html").read_text()
    assert (main(words), main(["report", str(sweep)])) == (1, 1)
    assert re.search("exists already.*name trials/NUMBER/run", capsys.readouterr().err, re.DOTALL)


def test_matplotlib_is_not_imported_before_a_page_is_drawn():
    modules = "novadist.reports.results, novadist.sweeps.study_results"
    subprocess.run([sys.executable, "-c", f"import sys, {modules}; assert 'matplotlib' not in sys.modules"], check=True)


def scalars(folder, name):
    return [(event.step, event.value) for event in EventAccumulator(str(folder / "tensorboard")).Reload().Scalars(name)]


def test_tensorboard_reads_the_metrics(run):
    rows = read_metrics(run)
    assert scalars(run, "loss") == [(row["step"], pytest.approx(row["loss"])) for row in rows]
    assert scalars(run, "target_shares/anger")[-1] == (8, pytest.approx(rows[-1]["target_shares"]["anger"]))
    assert [step for step, _ in scalars(run, "label_free_score")] == [2, 4, 6, 8]
    assert json.loads((run / "summary.json").read_text())["steps"] == len(rows)


def test_tensorboard_forgets_the_steps_that_a_resumed_run_takes_again(tmp_path):
    for loss, steps in {9: range(1, 6), 1: range(3, 5)}.items():
        events = EventLog(tmp_path, steps[0] - 1)
        for step in steps:
            events.append({"step": step, "loss": loss})
    assert scalars(tmp_path, "loss") == [(1, 9), (2, 9), (3, 1), (4, 1)]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on the PATH")
def test_chromium_shows_the_names_and_runs_nothing(run, sweep, tmp_path):
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={tmp_path}", "--dump-dom"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)  # as root it will not start otherwise
    for folder in (run, sweep):
        shown = subprocess.run(["chromium", *flags, (folder / "report.html").as_uri()], capture_output=True, text=True)
        assert_inert(shown.stdout)
        assert shown.stdout.count("<svg") == len(pictures(folder))
