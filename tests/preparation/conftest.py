import pytest

from novadist.cli.main import main
from novadist.preparation.labels import PAPER_CLASSES
from tests.preparation.sounds import save_voice


@pytest.fixture(scope="session")
def recordings(tmp_path_factory):
    """A folder of 36 clips, and their rows: six speakers, each with the paper's five classes and neutral."""
    folder, rows = tmp_path_factory.mktemp("recordings"), []
    for speaker in range(6):
        for label in (*PAPER_CLASSES, "neutral"):
            path = save_voice(folder / f"{len(rows)}.wav", seed=len(rows), seconds=0.2 + 0.01 * len(rows))
            rows.append((str(path), label, f"{speaker:03}"))
    return rows


@pytest.fixture
def manifest(tmp_path):
    def write(rows, header="path,label,speaker", name="manifest.csv"):
        lines = [header, *(",".join(map(str, row)) for row in rows)]
        (tmp_path / name).write_text("\n".join(lines), encoding="utf-8")
        return tmp_path / name

    return write


@pytest.fixture
def novadist(capfd):
    """Runs a command, and gives its exit code and all that it printed."""

    def run(*arguments):
        code = main(list(map(str, arguments)))
        return code, "".join(capfd.readouterr())

    return run
