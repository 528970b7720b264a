"""The commands, keys and imports of the first manual are still accepted. Nothing here trains, or reads data."""

import inspect
import shlex
from pathlib import Path

import pytest

import novadist
from novadist.cli.main import COMMANDS, main
from novadist.runtime.launch import check, launch
from novadist.sweeps.study import load_study
from novadist.sweeps.sweep import load_sweep
from novadist.training.config import load_config, read_yaml
from novadist.training.stopping import Stopped, StopRequest

MANUAL = read_yaml(Path(__file__).with_name("manual_v1.yaml"))
LOADERS = {"train": load_config, "tune": load_sweep, "study": load_study}


@pytest.mark.parametrize("command", MANUAL["commands"])
def test_the_command_parses_and_its_settings_load(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for file, text in MANUAL["files"].items():
        Path(file).write_text(text)
    name, *words = shlex.split(command)
    parsed = []
    target = f"novadist.cli.{COMMANDS[name].module}.run_{name}"
    monkeypatch.setattr(target, lambda arguments: parsed.append(arguments) or 0)
    assert main([name, *words]) == 0
    (arguments,) = parsed
    if name in LOADERS:
        assert LOADERS[name](arguments.config, arguments.overrides)


def test_every_key_takes_the_values_that_were_listed():
    for column in (0, -1):
        settings = [f"{key}={values[column]}" for key, values in MANUAL["settings"].items()]
        assert load_config(None, settings).flat().keys() >= MANUAL["settings"].keys()


def test_the_paper_recipe_keeps_its_values():
    stated = [f"{key}={values[1]}" for key, values in MANUAL["settings"].items() if len(values) == 2]
    assert load_config("paper", stated).flat() == load_config("paper").flat()


def test_the_recipes_load_and_differ():
    assert len({load_config(name).model_dump_json() for name in MANUAL["recipes"]}) == len(MANUAL["recipes"])


def test_the_sweeps_and_studies_keep_their_sizes():
    for load, sizes in ((load_sweep, MANUAL["sweep_trials"]), (load_study, MANUAL["study_runs"])):
        assert {name: str(load(name).count) for name in sizes} == sizes


def test_the_python_calls_fit_the_signatures():

    calls = [
        (novadist.prepare, ["bursts.csv", "prepared"], {"classes": "all"}),
        (novadist.train, ["source", "target", "run"], {"config": "paper", "settings": {"seed": 1}}),
        (novadist.load, ["model"], {}),
        (novadist.Model.predict, ["self", "samples"], {"rate": 16_000}),
        (novadist.Model.timeline, ["self", "interview.wav"], {}),
        (novadist.Model.evaluate, ["self", "prepared"], {}),
        (load_config, ["first.yaml"], {}),
        (check, ["config"], {}),
        (launch, ["job", "stop"], {}),
        (StopRequest().set, [], {}),
    ]
    for function, positional, keywords in calls:
        inspect.signature(function).bind(*positional, **keywords)
    assert issubclass(novadist.NovadistError, Exception) and issubclass(Stopped, Exception)
