"""Mistakes in a run's data and layout that show before any work is done."""

import numpy as np

from novadist.data.clips import Clips
from novadist.data.dataset import Dataset
from novadist.errors import NovadistError
from novadist.training.config import Config

MAX_STANDARDISED_WIDTH = 4096


def check_paths_given(config: Config, adapts: bool, needs_no_source: bool) -> None:
    data = config.data
    needed = {"data.source": data.source or needs_no_source, "data.target": data.target or not adapts}
    needed |= {"run.dir": config.run.dir is not None}
    if missing := " ".join(f"{key}=DIR" for key, given in needed.items() if not given):
        raise NovadistError(
            f"Training needs {missing}. For example:\n"
            "  novadist train data.source=prepared/bursts data.target=prepared/speech run.dir=runs/first"
        )


def empty_classes(classes: list[str], clips: Clips) -> list[str]:
    counts = np.bincount(clips.label, minlength=len(classes))
    return [name for name, count in zip(classes, counts, strict=True) if not count]


def check_source(sources: list[Dataset], splits: list[str], classes: list[str], clips: Clips) -> None:
    for dataset, split in zip(sources, splits, strict=True):
        if dataset.index["label"].null_count == len(dataset):
            raise NovadistError(
                f"data.source: {dataset.path} has no labels. Prepare the source from a manifest with a `label` "
                "column, or from a folder for each class."
            )
        if split == "train" and dataset.own_split and "train" not in dataset.index["split"].unique().to_pylist():
            raise NovadistError(
                f"data.source: all clips of {dataset.path} are marked as test or validation clips. To train on them "
                "anyway, prepare it again with --heldout 0.2, or pass data.source_split=all."
            )
    if len(classes) < 2:
        key = "data.source" if sources else "data.classes"
        raise NovadistError(f"{key} has the one class {classes[0]}. Training needs two or more.")
    if sources and (empty := empty_classes(classes, clips)):
        split = "train" if "train" in splits else splits[0]
        where, fix = (
            ("", "")
            if split == "all"
            else (f" in its {split} split", "pass data.source_split=all to train on every split, ")
        )
        raise NovadistError(
            f"data.source has no clips of the class {', '.join(empty)}{where}. "
            f"Add some, {fix}or leave the class out with data.classes."
        )


def check_each_is_used(config: Config, datasets: list[Dataset], clips: Clips) -> None:
    for position in set(range(len(datasets))) - set(np.unique(clips.dataset).tolist()):
        role = "source" if position < len(config.data.source) else "target"
        raise NovadistError(
            f"data.{role}: {datasets[position].path} has no clips to use in the split that data.{role}_split "
            f"names{', or none of data.classes' * bool(config.data.classes)}. Try data.{role}_split=all."
        )


def check_workers(config: Config, clips: dict[str, Clips]) -> None:
    workers, batch_size, pieces = config.cluster.workers, config.train.batch_size, config.train.accumulate
    if workers > 1 and config.cluster.launcher == "inprocess":
        raise NovadistError(f"cluster.launcher=inprocess runs one worker, but cluster.workers={workers}.")
    asked = f"cluster.workers={workers}" + (f" times train.accumulate={pieces}" if pieces > 1 else "")
    limits = {f"train.batch_size={batch_size}": batch_size} | {f"{k} has {len(c)}": len(c) for k, c in clips.items()}
    for reason, limit in limits.items():
        if workers * pieces > limit:
            raise NovadistError(f"{asked} is more than a batch has clips ({reason}).")


def check_width(config: Config, width: int) -> None:
    if (config.model.standardise or config.train.start == "ridge") and width > MAX_STANDARDISED_WIDTH:
        raise NovadistError(
            f"The joined layers are {width:,} wide, and model.standardise and train.start=ridge take up to "
            f"{MAX_STANDARDISED_WIDTH:,}. Use fewer encoder.layers, or encoder.combine=mean."
        )
