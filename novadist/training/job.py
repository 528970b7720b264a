"""A config checked against its data and its encoder. All that can fail early fails here, before any worker starts."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from novadist.adaptation.method import TargetInfo, method_class
from novadist.adaptation.mixture import given_shares
from novadist.data.clips import Clips, clips_of, default_target_split, speaker_numbers
from novadist.data.dataset import Dataset, NoisyDataset
from novadist.data.sampler import sample
from novadist.encoders.hub import resolve_name
from novadist.encoders.options import EncoderOptions, EncoderSpec
from novadist.encoders.pretrained import describe
from novadist.errors import NovadistError
from novadist.preparation.labels import canonical_label
from novadist.preparation.target_labels import new_classes, read_target_labels
from novadist.storage.paths import AnyPath
from novadist.training.config import Config
from novadist.training.format_1 import with_original_defaults
from novadist.training.start_from import given_to_start, saved_classes, take_saved_shape, with_starter

# When train.epochs is null: this many steps at least, and this many passes over the larger domain.
MIN_STEPS, MIN_PASSES = 200, 5
# A snapshot has this many of each source's training clips, for the report's pictures.
SNAPSHOT_SOURCE_CLIPS = 300
MAX_STANDARDISED_WIDTH = 4096
# Keys that say where things are or how fast they go. They may change while a run stays the same experiment.
_LAYOUT_KEYS = ("cluster.", "zero.", "run.", "data.cache_", "train.accumulate", "train.activation_", "train.judge_")
_LOCATION_KEYS = ("data.source", "data.target", "data.labels", "encoder.name", "train.start_from")


class Domain(NamedTuple):
    """Clips that are standardised together."""

    name: str
    fingerprint: str
    datasets: tuple[int, ...]


@dataclass(frozen=True)
class Job:
    config: Config
    folder: AnyPath
    datasets: list[Dataset]
    """The sources, then the targets."""
    classes: list[str]
    splits: list[str]
    """The split of each dataset that is trained on, or adapted to."""
    source: Clips
    target: Clips
    """With no labels but those of `data.labels`: nothing that trains or selects a model reads a target's own."""
    encoder: EncoderSpec
    start_digest: str = ""
    """Of the weights of the model that it starts from, if it does."""
    saves_model: bool = True
    """A sweep's trials do not. Training a finished job again with this set only writes its model."""
    validation_steps: tuple[int, ...] = ()
    """The steps after which a sweep wants the label-free score."""
    other_answers: dict[int, str] = field(default_factory=dict)
    """By number in `target`, the answers that are no class: "none of these", or a name that only one clip has."""
    own_classes: int = 0
    """How many of the classes, the last ones, only the user's labels have."""
    label_notes: tuple[str, ...] = ()

    @property
    def source_classes(self) -> list[str]:
        """Those that the source or the starting model knows."""
        return self.classes[: len(self.classes) - self.own_classes]

    @property
    def none_of_these(self) -> np.ndarray:
        """The numbers in `target` of the clips that a listener put in none of the classes. They are UNLABELLED."""
        return np.array(list(self.other_answers), dtype=np.int32)

    def __getstate__(self) -> dict[str, Any]:
        """With what each worker would otherwise load the whole index for, and without what it can work out."""
        return {name: value for name, value in vars(self).items() if name != "snapshot_clips"} | {
            "target_info": self.target_info
        }

    def validates_after(self, step: int) -> bool:
        every = self.config.train.judge_every
        return bool(len(self.target) and (step in self.validation_steps or (every and step % every == 0)))

    @property
    def adapts(self) -> bool:
        return method_class(self.config.adapt.method).uses_target

    @property
    def steps_per_epoch(self) -> int:
        return -(-(len(self.source) or len(self.target)) // self.config.train.batch_size)

    @property
    def steps(self) -> int:
        options = self.config.train
        larger = -(-max(len(self.source), len(self.target)) // options.batch_size)
        epochs = options.epochs or math.ceil(max(MIN_STEPS, MIN_PASSES * larger) / self.steps_per_epoch)
        steps = epochs * self.steps_per_epoch
        return min(steps, options.max_steps or steps)

    @property
    def scores_initial_model(self) -> bool:
        """Whether the initial model is worth scoring, to compare it with the trained one."""
        options = self.config.train
        return self.adapts and bool(options.start == "ridge" or options.start_from)

    @cached_property
    def domains(self) -> list[Domain]:
        """One for each dataset. The last is for new audio: the targets together or, with none, the sources."""
        names, sources = [dataset.path.name for dataset in self.datasets], len(self.config.data.source)
        found = [
            Domain(f"{name}-{position + 1}" if names.count(name) > 1 else name, dataset.fingerprint, (position,))
            for position, (name, dataset) in enumerate(zip(names, self.datasets, strict=True))
        ]
        together = tuple(range(sources, len(self.datasets)) or range(sources))
        return [*found, Domain("pooled", "", together)] if len(together) > 1 else found

    @cached_property
    def target_info(self) -> TargetInfo:
        speaker = np.full(len(self.target), -1)
        chosen = method_class(self.config.adapt.method).uses_source_statistics and self.config.data.use_speakers
        for position in np.unique(self.target.dataset) if chosen else ():
            own = self.target.dataset == position
            speaker[own] = speaker_numbers(self.datasets[position])[self.target.row[own]]
        return TargetInfo(self.target.dataset, self.target.label, speaker, chosen is True, tuple(self.other_answers))

    @cached_property
    def snapshot_clips(self) -> Clips:
        """The clips of a snapshot, in order of dataset and row. Labels play no part in choosing them."""
        parts, trained = [], sample(self.source, self.source.dataset, SNAPSHOT_SOURCE_CLIPS, self.config.seed)
        for position, split in enumerate(self.splits):
            everything = clips_of(self.datasets, position, "all")
            if side_of(self.config, position) == "target":
                rows = self.target.row[self.target.dataset == position] if split == "heldout" else everything.row
            else:
                heldout = clips_of(self.datasets, position, "heldout").row[: None if split == "train" else 0]
                rows = np.union1d(trained.row[trained.dataset == position], heldout)
            parts.append(everything[rows])
        return Clips.join(parts)

    def recipe(self) -> dict[str, Any]:
        """The keys that decide the results."""
        keys = self.config.flat()
        return {key: keys[key] for key in keys if not key.startswith(_LAYOUT_KEYS) and key not in _LOCATION_KEYS}

    def identity(self) -> dict[str, Any]:
        """What must be the same for a run to continue in its folder."""
        weights = {"the encoder's weights": self.encoder.digest[:16]}
        if self.start_digest not in ("", self.encoder.digest):
            weights["the starting model's weights"] = self.start_digest[:16]
        return self.recipe() | {"classes": self.classes} | weights | self.data_identity()

    def data_identity(self) -> dict[str, str]:
        """All of the data that training reads. Labels that only scores read may change, and the run stays the same."""
        return {
            "the source's clips and labels": self._digest(self.source),
            "the target's clips and given labels": self._digest(
                self.target, self.target_info.speaker, self.none_of_these
            ),
        }

    def _digest(self, clips: Clips, *more: np.ndarray) -> str:
        digest = hashlib.sha256(" ".join(self.datasets[i].fingerprint for i in np.unique(clips.dataset)).encode())
        for column in (clips.row, clips.label, *more):
            digest.update(column.astype(np.int32).tobytes())
        return digest.hexdigest()[:16]


def side_of(config: Config, position: int) -> str:
    """Whether a job's dataset at `position` is a source or a target."""
    return "source" if position < len(config.data.source) else "target"


def plan_job(config: Config, describe: Callable[[EncoderOptions], EncoderSpec] = describe) -> Job:
    """Open the datasets, choose the classes and clips, and describe the encoder, without loading its weights."""
    config = with_original_defaults(config)
    if config.data.supervised:
        if not config.data.target:
            raise NovadistError("data.supervised trains on the target's own labels, so it needs data.target=DIR.")
        swapped = {"data.source": config.flat()["data.target"], "data.target": None, "data.source_split": "train"}
        config = config.changed(swapped | {"data.supervised": False, "adapt.method": "none"})
    config = with_starter(config)
    data, method = config.data, method_class(config.adapt.method)
    _check_data_keys(config)

    sources = _open("data.source", data.source)
    datasets = sources + _open("data.target", data.target, data.target_snr)
    known = sorted({name for dataset in sources for name in dataset.classes}) if sources else saved_classes(config)
    classes, own = _choose_classes(config, known)
    splits, source = _source_clips(config, sources, classes)
    config, target_splits = _target_splits(config, datasets[len(sources) :])
    splits += target_splits
    target = Clips.join([clips_of(datasets, i, splits[i]) for i in range(len(sources), len(datasets))])
    _check_each_is_used(config, datasets, Clips.join([source, target]))
    given = read_target_labels(data.labels, datasets, target, classes + own, given_to_start(config))
    _check_own_classes(config, own, given.label - len(classes))
    target = replace(target, label=given.label)
    batched = {"data.source": source} if sources else {}
    _check_workers(config, batched | ({"data.target": target} if method.uses_target else {}))
    if isinstance(config.adapt.class_shares, dict):
        given_shares(config.adapt.class_shares, classes + own)

    if config.train.start_from:
        config, encoder, digest = take_saved_shape(config, classes)
    else:
        config = config.changed({"encoder.name": resolve_name(config.encoder.name)})
        encoder, digest = describe(config.encoder), ""
    _check_width(config, encoder.output_width)
    assert config.run.dir is not None
    clips = source.numbered(), target.numbered()
    job = Job(config, config.run.dir, datasets, classes + own, splits, *clips, encoder, digest)
    return replace(job, other_answers=given.other_answers, own_classes=len(own), label_notes=tuple(given.notes))


def _choose_classes(config: Config, known: list[str]) -> tuple[list[str], list[str]]:
    """Those to learn from the source or the starting model, and those that only `data.labels` has."""
    data = config.data
    listed = sorted({name if name in known else canonical_label(name) for name in data.classes}) or known
    if not data.labels:
        return listed, []
    wanted = listed + new_classes(data.labels, listed)
    return [name for name in known if name in wanted], sorted(set(wanted) - set(known))


def _check_own_classes(config: Config, own: list[str], labels: np.ndarray) -> None:
    """`labels` count from the first of the `own` classes."""
    if unused := [name for number, name in enumerate(own) if number not in labels]:
        raise NovadistError(
            f"No clip of the source or of data.target has the class {unused[0]}. Label some in data.labels, or leave "
            "it out of that file and of data.classes."
        )
    if own and config.adapt.transport_weight:
        raise NovadistError(f"adapt.transport_weight needs source clips of each class, and {own[0]} has none.")


def _open(key: str, paths: tuple[AnyPath, ...], snr: float | None = None) -> list[Dataset]:
    try:
        return [Dataset(path) if snr is None else NoisyDataset(path, snr) for path in paths]
    except NovadistError as error:
        raise NovadistError(f"{key}: {error}") from error


def _source_clips(config: Config, sources: list[Dataset], classes: list[str]) -> tuple[list[str], Clips]:
    chosen = config.data.source_split
    for split in ("train", "all") if chosen == "auto" else (chosen,):
        splits = ["train" if chosen == "auto" and dataset.own_split else split for dataset in sources]
        clips = Clips.join([clips_of(sources, position, each, classes) for position, each in enumerate(splits)])
        if not _empty_classes(classes, clips):
            break
    _check_source(sources, splits, classes, clips)
    return splits, clips


def _target_splits(config: Config, targets: list[Dataset]) -> tuple[Config, list[str]]:
    """The config says what `auto` came to, so that a run is the same experiment under either word."""
    chosen = config.data.target_split
    splits = [default_target_split(dataset) if chosen == "auto" else chosen for dataset in targets]
    if chosen == "auto" and len(set(splits)) <= 1:
        config = config.changed({"data.target_split": splits[0] if splits else "all"})
    return config, splits


def _check_data_keys(config: Config) -> None:
    data, method = config.data, method_class(config.adapt.method)
    needed = {
        "data.source": data.source or method.uses_source_statistics,
        "data.target": data.target or not method.uses_target,
    }
    needed |= {"run.dir": config.run.dir is not None}
    if missing := " ".join(f"{key}=DIR" for key, satisfied in needed.items() if not satisfied):
        raise NovadistError(
            f"Training needs {missing}. For example:\n"
            "  novadist train data.source=prepared/bursts data.target=prepared/speech run.dir=runs/first"
        )
    if (data.labels or data.use_speakers is True) and not method.uses_source_statistics:
        raise NovadistError(
            f"adapt.method={config.adapt.method} cannot use data.labels or data.use_speakers; voting can."
        )


def _empty_classes(classes: list[str], clips: Clips) -> list[str]:
    counts = np.bincount(clips.label, minlength=len(classes))
    return [name for name, count in zip(classes, counts, strict=True) if not count]


def _check_source(sources: list[Dataset], splits: list[str], classes: list[str], clips: Clips) -> None:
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
        found = f"the one class {classes[0]}" if classes else "no class that the source knows"
        raise NovadistError(f"{key} has {found}. Training needs two or more.")
    if sources and (empty := _empty_classes(classes, clips)):
        split = "train" if "train" in splits else splits[0]
        where = "" if split == "all" else f" in its {split} split"
        fix = "" if split == "all" else "pass data.source_split=all to train on every split, "
        raise NovadistError(
            f"data.source has no clips of the class {', '.join(empty)}{where}. "
            f"Add some, {fix}or leave the class out with data.classes."
        )


def _check_each_is_used(config: Config, datasets: list[Dataset], clips: Clips) -> None:
    for position in set(range(len(datasets))) - set(np.unique(clips.dataset).tolist()):
        side = side_of(config, position)
        raise NovadistError(
            f"data.{side}: {datasets[position].path} has no clips to use in the split that data.{side}_split "
            f"names{', or none of data.classes' * bool(config.data.classes)}. Try data.{side}_split=all."
        )


def _check_workers(config: Config, clips: dict[str, Clips]) -> None:
    workers, batch_size, accumulate = config.cluster.workers, config.train.batch_size, config.train.accumulate
    if workers > 1 and config.cluster.launcher == "inprocess":
        raise NovadistError(f"cluster.launcher=inprocess runs one worker, but cluster.workers={workers}.")
    asked = f"cluster.workers={workers}" + (f" times train.accumulate={accumulate}" if accumulate > 1 else "")
    limits = {f"train.batch_size={batch_size}": batch_size} | {f"{k} has {len(c)}": len(c) for k, c in clips.items()}
    for reason, limit in limits.items():
        if workers * accumulate > limit:
            raise NovadistError(f"{asked} is more than a batch has clips ({reason}).")


def _check_width(config: Config, width: int) -> None:
    if (config.model.standardise or config.train.start == "ridge") and width > MAX_STANDARDISED_WIDTH:
        raise NovadistError(
            f"The joined layers are {width:,} wide, and model.standardise and train.start=ridge take up to "
            f"{MAX_STANDARDISED_WIDTH:,}. Use fewer encoder.layers, or encoder.combine=mean."
        )
