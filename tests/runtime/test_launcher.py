"""What `./launch.sh` hands to each way of launching."""

import shutil
import subprocess
from pathlib import Path

import pytest

ODD = "run.dir=/shared/it's $HOME; *"


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["train", ODD], ["python", "-m", "novadist", "train", ODD]),
        (["submit", "tune", ODD], ["ray", "job", "submit", "--", "python", "-m", "novadist", "tune", ODD]),
        (["slurm", "--nodes=4", "train", ODD], ["sbatch", "--nodes=4", "{root}/cluster/train.sbatch", ODD]),
        (["slurm", "-N2", "doctor", ODD], ["sbatch", "-N2", "{root}/cluster/doctor.sbatch", ODD]),
        (["doctor", ODD], ["python", "-m", "novadist", "doctor", ODD]),
        (["kuberay", "-n", "lab"], ["kubectl", "apply", "-n", "lab", "-f", "{root}/cluster/rayjob.yaml"]),
    ],
)
def test_arguments_arrive_as_they_were_typed(tmp_path, words, expected):
    shutil.copy(Path(__file__).parents[2] / "launch.sh", tmp_path)
    program = tmp_path / ".venv" / "bin" / expected[0]
    program.parent.mkdir(parents=True)
    program.write_text('#!/bin/sh\nprintf "%s\\n" "${0##*/}" "$@"\n')
    program.chmod(0o755)
    for same in ("pyproject.toml", "constraints.txt", ".venv/installed.txt"):  # so that nothing is installed
        (tmp_path / same).touch()
    said = subprocess.run([tmp_path / "launch.sh", *words], capture_output=True, text=True, check=True).stdout
    assert said.splitlines() == [word.format(root=tmp_path) for word in expected]
