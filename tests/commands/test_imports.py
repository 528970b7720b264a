"""`novadist.train` is a function to programs, and a module to `python -m`."""

import subprocess
import sys

import pytest


@pytest.mark.parametrize(
    "imports",
    [
        "import novadist.train",
        "import novadist; import novadist.train, novadist.tune",
        "from novadist.train import main; import novadist",
        "import importlib, novadist; importlib.reload(importlib.import_module('novadist.train'))",
    ],
)
def test_importing_the_module_leaves_the_function(imports):
    check = "from novadist import api, train; assert train is novadist.train is api.train, train"
    subprocess.run([sys.executable, "-c", f"{imports}; {check}"], check=True)


@pytest.mark.parametrize("verb", ["train", "tune"])
def test_the_modules_are_still_commands(verb):
    ran = subprocess.run([sys.executable, "-m", f"novadist.{verb}", "--help"], capture_output=True, text=True)
    assert (ran.returncode, ran.stderr) == (0, "")
    assert ran.stdout.startswith(f"usage: novadist {verb} ")
