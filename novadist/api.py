"""The Python interface. `novadist` itself offers these names, and imports nothing heavy until one is called."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from novadist.errors import NovadistError, explaining_disk_errors

if TYPE_CHECKING:
    from novadist.data.dataset import Dataset
    from novadist.inference.prediction import Failure, Prediction
    from novadist.inference.summary import Summary
    from novadist.inference.tracking import Predictor

PathLike = str | os.PathLike[str]
Result = TypeVar("Result")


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


def load(model: PathLike, device: str | None = None, precision: str | None = None) -> "Model":
    """Open a model folder or "starter", or download one by its id on the Hub. `device` is a GPU if there is one.

    `precision` is as `train.precision`, and by default that of the model's run.
    """
    return Model(model, device, precision)


def _raising(results: Iterable["Result | Failure"]) -> Iterator[Result]:
    """The first failure is raised."""
    from novadist.inference.prediction import Failure
    from novadist.text import printable

    for result in results:
        if isinstance(result, Failure):
            raise NovadistError(printable(f"{result.path}: {result.reason}"))
        yield result


class Model:
    """A trained recogniser.

    `audio` is a path, bytes, a binary file, an array or tensor, a dict or pair with its rate, or a list of them.
    """

    @explaining_disk_errors()
    def __init__(self, model: PathLike, device: str | None = None, precision: str | None = None) -> None:
        from novadist.inference.recogniser import Recogniser

        self._recogniser = Recogniser(model, device, precision=precision)
        self.classes = self._recogniser.classes

    def __repr__(self) -> str:
        return f"Model(classes={self.classes}, encoder={self._recogniser.description.encoder.name!r})"

    @explaining_disk_errors()
    def predict(
        self,
        audio: Any,
        rate: int | None = None,
        like: str | None = None,
        *,
        min_confidence: float | None = None,
        detect_voice: bool = True,
        mix_channels: bool = False,
    ) -> list["Prediction"]:
        """One prediction for each recording, or for each of its channels if they hold different voices.

        Arrays need their sample `rate`, unless they carry it. A top probability under `min_confidence` is `unsure`.
        """
        from novadist.inference.inputs import recordings_of
        from novadist.inference.prediction import predict

        run = self._predictor(predict, like, min_confidence, detect_voice, mix_channels)
        return list(_raising(run(recordings_of(audio, rate))))

    @explaining_disk_errors()
    def timeline(
        self,
        audio: Any,
        rate: int | None = None,
        like: str | None = None,
        window: float | None = None,
        *,
        min_confidence: float | None = None,
        detect_voice: bool = True,
        mix_channels: bool = False,
    ) -> list["Prediction"]:
        """A prediction for each utterance of up to `window` seconds, and for the silence and non-speech between."""
        from novadist.inference.inputs import recordings_of
        from novadist.inference.prediction import timeline

        run = self._predictor(partial(timeline, window=window), like, min_confidence, detect_voice, mix_channels)
        return list(_raising(run(recordings_of(audio, rate))))

    @explaining_disk_errors()
    def summary(
        self,
        audio: Any,
        rate: int | None = None,
        like: str | None = None,
        window: float | None = None,
        *,
        min_confidence: float | None = None,
        detect_voice: bool = True,
        mix_channels: bool = False,
    ) -> list["Summary"]:
        """The minutes of each emotion in the timeline of each recording and channel."""
        from novadist.data.dataset import Dataset
        from novadist.inference.inputs import PATHS, recordings_of
        from novadist.inference.prediction import timeline
        from novadist.inference.summary import summarise
        from novadist.inference.timelines import by_file, timelines
        from novadist.inference.tracking import track

        # Two datasets or manifests may each have a file of the same name.
        are_sources = isinstance(audio, list | tuple) and all(isinstance(item, (*PATHS, Dataset)) for item in audio)
        inputs = (each for item in (audio if are_sources else [audio]) for each in by_file(recordings_of(item, rate)))
        run = self._predictor(partial(timeline, window=window), like, min_confidence, detect_voice, mix_channels)
        files = _raising(timelines(track(run, inputs)))
        return [summary for file in files for summary in summarise(file, self.classes)]

    def _predictor(
        self, run: Callable[..., Any], like: str | None, min_confidence: float | None, detect: bool, mix: bool
    ) -> "Predictor":
        from novadist.inference.unsure import marking_unsure

        bound = partial(
            run, self._recogniser, domain=self._recogniser.domain(like), detect_voice=detect, mix_channels=mix
        )
        return lambda recordings: marking_unsure(bound(recordings), min_confidence)

    @explaining_disk_errors()
    def evaluate(self, dataset: Any, split: str = "all") -> dict[str, Any]:
        """What `novadist evaluate --json` prints."""
        from novadist.data.dataset import Dataset
        from novadist.evaluation.evaluate import evaluate
        from novadist.storage.paths import as_path

        return evaluate(self._recogniser, dataset if isinstance(dataset, Dataset) else Dataset(as_path(dataset)), split)

    @explaining_disk_errors()
    def export(self, file: PathLike, like: str | None = None, precision: str = "int8") -> None:
        """Write a new ONNX file, as `novadist export` does. The weights are read again from the model's folder."""
        from novadist.inference.exporting.export import export

        export(self._recogniser._folder, Path(file), like, precision)
