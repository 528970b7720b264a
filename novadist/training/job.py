"""A config checked against its data and its encoder. All that can fail early fails here, before any worker starts."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from novadist.adaptation.method import method_class
from novadist.data.clips import Clips, clips_of
from novadist.data.dataset import Dataset
from novadist.encoders.hub import full_name
from novadist.encoders.pretrained import describe
from novadist.encoders.spec import EncoderSpec
from novadist.errors import NovadistError
from novadist.training.config import Config

# Keys that say where things are or how fast they go. They may change while a run stays the same experiment.
_LAYOUT_KEYS = ("cluster.", "zero.", "run.", "data.cache_", "train.accumulate", "train.activation_checkpointing")
_LOCATION_KEYS = ("data.source", "data.target", "encoder.name")


@dataclass(frozen=True)
class Job:
    config: Config
    folder: Path
    datasets: list[Dataset]
    """The sources, then the targets."""
    classes: list[str]
    source: Clips
    target: Clips
    """Without labels: nothing that trains or selects a model reads a target's."""
    encoder: EncoderSpec

    @property
    def adapts(self) -> bool:
        return method_class(self.config.adapt.method).uses_target

    @property
    def steps_per_epoch(self) -> int:
        return -(-len(self.source) // self.config.train.batch_size)

    @property
    def steps(self) -> int:
        whole = self.config.train.epochs * self.steps_per_epoch
        return min(whole, self.config.train.max_steps or whole)

    def identity(self) -> dict[str, Any]:
        """What makes this the experiment that it is."""
        recipe = {
            k: v for k, v in self.config.flat().items() if not k.startswith(_LAYOUT_KEYS) and k not in _LOCATION_KEYS
        }
        return recipe | {
            "classes": self.classes,
            "the encoder's weights": self.encoder.digest[:16],
            "the source's clips and labels": self._digest(self.source),
            "the target's clips": self._digest(self.target),
        }

    def _digest(self, clips: Clips) -> str:
        digest = hashlib.sha256(" ".join(self.datasets[i].fingerprint for i in np.unique(clips.dataset)).encode())
        for column in (clips.row, clips.label):
            digest.update(column.astype(np.int32).tobytes())
        return digest.hexdigest()[:16]


def _open(key: str, paths: tuple[Path, ...]) -> list[Dataset]:
    try:
        return [Dataset(path) for path in paths]
    except NovadistError as error:
        raise NovadistError(f"{key}: {error}") from error


def _check_source(config: Config, sources: list[Dataset], classes: list[str], clips: Clips) -> None:
    for dataset in sources:
        if dataset.index["label"].null_count == len(dataset):
            raise NovadistError(
                f"data.source: {dataset.path} has no labels. Prepare the source from a manifest with a `label` "
                "column, or from a folder for each class."
            )
    if len(classes) < 2:
        raise NovadistError(f"data.source has the one class {classes[0]}. Training needs two or more.")
    counts = np.bincount(clips.label, minlength=len(classes))
    if empty := [name for name, count in zip(classes, counts, strict=True) if not count]:
        split = config.data.source_split
        where, fix = ("", "") if split == "all" else (f" in its {split} split", "pass data.source_split=all, ")
        raise NovadistError(
            f"data.source has no clips of the class {', '.join(empty)}{where}. "
            f"Add some, {fix}or prepare it with --classes that leave it out."
        )


def _check_workers(config: Config, clips: dict[str, Clips]) -> None:
    workers, batch_size = config.cluster.workers, config.train.batch_size
    if workers > 1 and config.cluster.launcher == "inprocess":
        raise NovadistError(f"cluster.launcher=inprocess runs one worker, but cluster.workers={workers}.")
    pieces = config.train.accumulate
    asked = f"cluster.workers={workers}" + (f" times train.accumulate={pieces}" if pieces > 1 else "")
    limits = {f"train.batch_size={batch_size}": batch_size} | {f"{k} has {len(c)}": len(c) for k, c in clips.items()}
    for reason, limit in limits.items():
        if workers * pieces > limit:
            raise NovadistError(f"{asked} is more than a batch has clips ({reason}).")


def plan_job(config: Config) -> Job:
    data, folder = config.data, config.run.dir
    adapts = method_class(config.adapt.method).uses_target
    needed = {"data.source": data.source, "data.target": data.target or not adapts, "run.dir": folder}
    if folder is None or not all(needed.values()):
        missing = " ".join(f"{key}=DIR" for key, given in needed.items() if not given)
        raise NovadistError(
            f"Training needs {missing}. For example:\n"
            "  novadist train data.source=prepared/bursts data.target=prepared/speech run.dir=runs/first"
        )
    sources = _open("data.source", data.source)
    datasets = sources + _open("data.target", data.target)
    classes = sorted({name for dataset in sources for name in dataset.classes})
    source = Clips.join([clips_of(datasets, i, data.source_split, classes) for i in range(len(sources))])
    target = Clips.join([clips_of(datasets, i, data.target_split) for i in range(len(sources), len(datasets))])
    _check_source(config, sources, classes, source)
    if data.target and not len(target):
        raise NovadistError(f"data.target has no clips in its {data.target_split} split. Pass data.target_split=all.")
    _check_workers(config, {"data.source": source} | ({"data.target": target} if adapts else {}))
    config = config.changed({"encoder.name": full_name(config.encoder.name)})
    return Job(config, folder, datasets, classes, source, target, describe(config.encoder))
