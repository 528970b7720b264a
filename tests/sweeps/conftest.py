import pytest

from novadist.cli.main import main

SPACE = "space:\n  model.curvature: [0.1, 1, 5]\n  train.learning_rate: [1e-6, 3e-2]\n"


@pytest.fixture(scope="session")
def space_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("space") / "space.yaml"
    path.write_text(SPACE)
    return path


@pytest.fixture(scope="session")
def sweep_words(small_run, space_file):
    """The arguments of a sweep of six trials with eight steps each, and rungs after steps 2 and 4."""
    return lambda folder, *more: ["--config", str(space_file), *small_run(folder, "sweep.reduction=2", *more)]


@pytest.fixture(scope="session")
def swept(sweep_words, tmp_path_factory):
    """A finished sweep that ran in this process, and stopped no trial."""
    folder = tmp_path_factory.mktemp("swept") / "sweep"
    assert main(["tune", *sweep_words(folder, "sweep.rungs=0")]) == 0
    return folder
