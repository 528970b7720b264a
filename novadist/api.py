"""The Python interface. `novadist` itself offers these names, and imports nothing heavy until one is called."""

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from novadist.errors import NovadistError, explaining_disk_errors

if TYPE_CHECKING:
    from novadist.data.dataset import Dataset
    from novadist.inference.prediction import Failure, Prediction

PathLike = str | os.PathLike[str]


def _print_notes(notes: Iterable[str]) -> None:
    from novadist.runtime.logs import say

    for note in notes:
        say(note, sys.stderr)


@explaining_disk_errors()
def prepare(src: PathLike, out: PathLike, **options: Any) -> "Dataset":
    """Make the dataset `out` from a folder or manifest. `options` are those of `novadist prepare`, with `_` for `-`."""
    from novadist.preparation import prepare as preparation
    from novadist.storage.paths import as_path
    from novadist.training.config import checked

    summary = preparation.prepare(Path(src), as_path(out), checked(preparation.PrepareOptions, options))
    _print_notes(summary.notes)
    return summary.dataset


def _dataset_paths(datasets: Any) -> list[str]:
    from novadist.data.dataset import Dataset

    listed = [] if datasets is None else datasets if isinstance(datasets, list | tuple) else [datasets]
    return [str(entry.path if isinstance(entry, Dataset) else entry) for entry in listed]


def train(
    source: Any, target: Any, run_dir: PathLike, config: PathLike = "default", settings: Mapping[str, Any] | None = None
) -> "Model":
    """Train on `source`, adapt to `target` and return the model. Each is a dataset, its path or a list of them.

    With `source` None, the starter model is adapted.

    `settings` are the command line's keys, such as {"train.epochs": 5}. One worker runs in this process,
    and more of them under Ray, unless the config or the settings set `cluster.launcher`.
    """
    from novadist.runtime.launch import check, launch
    from novadist.training.config import load_config
    from novadist.training.scoring import score_notes

    paths = {"data.source": _dataset_paths(source), "data.target": _dataset_paths(target), "run.dir": str(run_dir)}
    run_config = load_config(str(config), values=paths | dict(settings or {}))
    cluster = run_config.cluster
    if cluster.workers == 1 and not cluster.address and "launcher" not in cluster.model_fields_set:
        run_config = run_config.changed({"cluster.launcher": "inprocess"})
    job = check(run_config)
    _print_notes(score_notes(job))
    launch(job)
    return Model(str(job.folder / "model"))


def load(model: PathLike, device: str | None = None) -> "Model":
    """Open a model folder or "starter", or download one by its id on the Hub. `device` is a GPU if there is one."""
    return Model(model, device)


def _collect(results: Iterable["Prediction | Failure"]) -> list["Prediction"]:
    """The first failure is raised."""
    from novadist.inference.prediction import Failure
    from novadist.text import printable

    predictions = []
    for result in results:
        if isinstance(result, Failure):
            raise NovadistError(printable(f"{result.path}: {result.reason}"))
        predictions.append(result)
    return predictions


class Model:
    """A trained recogniser.

    `audio` is a path, bytes, a binary file, an array or tensor, a dict or pair with its rate, or a list of them.
    """

    @explaining_disk_errors()
    def __init__(self, model: PathLike, device: str | None = None) -> None:
        from novadist.inference.recogniser import Recogniser

        self._recogniser = Recogniser(model, device)
        self.classes = self._recogniser.classes

    def __repr__(self) -> str:
        return f"Model(classes={self.classes}, encoder={self._recogniser.description.encoder.name!r})"

    @explaining_disk_errors()
    def predict(self, audio: Any, rate: int | None = None, like: str | None = None) -> list["Prediction"]:
        """One prediction for each recording. Arrays need their sample `rate`, unless they carry it."""
        from novadist.inference.inputs import recordings_of
        from novadist.inference.prediction import predict

        return _collect(predict(self._recogniser, recordings_of(audio, rate), self._recogniser.domain(like)))

    @explaining_disk_errors()
    def timeline(
        self, audio: Any, rate: int | None = None, like: str | None = None, window: float | None = None
    ) -> list["Prediction"]:
        """A prediction for each window of up to `window` seconds, and for each silence."""
        from novadist.inference.inputs import recordings_of
        from novadist.inference.prediction import timeline

        return _collect(timeline(self._recogniser, recordings_of(audio, rate), self._recogniser.domain(like), window))

    @explaining_disk_errors()
    def evaluate(self, dataset: Any, split: str = "all") -> dict[str, Any]:
        """What `novadist evaluate --json` prints."""
        from novadist.data.dataset import Dataset
        from novadist.evaluation.evaluate import evaluate
        from novadist.storage.paths import as_path

        return evaluate(self._recogniser, dataset if isinstance(dataset, Dataset) else Dataset(as_path(dataset)), split)
