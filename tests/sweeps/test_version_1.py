"""A sweep and a study that release 0.1.0 began, stopped two steps into a trial. Never make these samples again.

KIND-expected.json has the trials of the same command, run by that release without a stop.
"""

import json
import shutil

import pytest

from novadist.cli.main import main
from novadist.sweeps.trial import run_folder
from novadist.sweeps.trial_store import read_trials
from novadist.training.run_folder import read_metrics
from tests.formats.test_version_1 import SAMPLES
from tests.sweeps.test_sweep import stamps


@pytest.mark.parametrize(
    ("kind", "command", "done"),
    [
        ("sweep", ["tune", "data.source=dataset", "data.target=dataset"], 2),
        ("study", ["study"], 1),
    ],
)
def test_the_command_that_began_it_continues_it(kind, command, done, tmp_path, monkeypatch, capsys):
    work = shutil.copytree(SAMPLES, tmp_path / "work")
    shutil.copytree(work / "dataset", work / "copy")
    monkeypatch.chdir(work)
    folder = work / kind
    finished = run_folder(folder, done - 1) / "tensorboard"
    before = stamps(finished)
    for _ in range(2):
        assert main([*command, f"--config={kind}.yaml", "encoder.name=./encoder", f"run.dir={kind}"]) == 0

    notices = capsys.readouterr().err
    assert f"Continuing: {done} of" in notices and "checkpoint after step 2" in notices
    assert stamps(finished) == before
    trials, expected = read_trials(folder), json.loads((work / f"{kind}-expected.json").read_text())
    assert [(trial.values, trial.state) for trial in trials] == [(each["values"], "finished") for each in expected]
    # The trials that it had not begun get today's pseudo-labels, and so other losses.
    for number in range(done + 1):
        losses = [row["loss"] for row in read_metrics(run_folder(folder, number))]
        assert losses == pytest.approx(expected[number]["losses"], rel=1e-3)
    assert (folder / "results.csv").exists() and (folder / "report.html").exists()
    assert (folder / "model" / "model.json").exists() == (kind == "sweep")
