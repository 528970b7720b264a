"""A config checked against its data and its encoder. All that can fail early fails here, before any worker starts."""

import hashlib
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from novadist.adaptation.method import TargetFacts, method_class
from novadist.adaptation.shares import given_shares
from novadist.data.clips import Clips, clips_of, default_target_split, speaker_numbers
from novadist.data.dataset import Dataset, NoisyDataset
from novadist.data.sampler import sample
from novadist.encoders.hub import full_name
from novadist.encoders.options import EncoderOptions
from novadist.encoders.pretrained import describe
from novadist.encoders.spec import EncoderSpec
from novadist.errors import NovadistError
from novadist.preparation.given_labels import read_given_labels
from novadist.preparation.labels import canonical_label
from novadist.storage.paths import AnyPath
from novadist.training import checks
from novadist.training.config import Config
from novadist.training.format_1 import as_begun
from novadist.training.start_from import adopt, saved_classes, with_starter

# When train.epochs is null: this many steps at least, and this many passes over the larger domain.
LEAST_STEPS, LEAST_PASSES = 200, 5
SOURCE_CLIPS_WATCHED = 300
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
    judged_steps: tuple[int, ...] = ()
    """Those after which a sweep wants the label-free score."""

    def judges_after(self, step: int) -> bool:
        every = self.config.train.judge_every
        return bool(len(self.target) and (step in self.judged_steps or (every and step % every == 0)))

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
        epochs = options.epochs or math.ceil(max(LEAST_STEPS, LEAST_PASSES * larger) / self.steps_per_epoch)
        return min(epochs * self.steps_per_epoch, options.max_steps or math.inf)  # type: ignore[return-value]

    @property
    def compares(self) -> bool:
        """Whether the run begins with a model worth judging."""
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
        return found + [Domain("pooled", "", together)] * (len(together) > 1)

    @cached_property
    def target_facts(self) -> TargetFacts:
        speaker = np.full(len(self.target), -1)
        chosen = method_class(self.config.adapt.method).takes_facts and self.config.data.use_speakers
        for position in np.unique(self.target.dataset) if chosen else ():
            own = self.target.dataset == position
            speaker[own] = speaker_numbers(self.datasets[position])[self.target.row[own]]
        return TargetFacts(self.target.dataset, self.target.label, speaker, always_centre=chosen is True)

    @cached_property
    def watched(self) -> Clips:
        """The clips whose outputs are kept for the scores and the report, by dataset and row. Labels play no part."""
        parts, trained = [], sample(self.source, self.source.dataset, SOURCE_CLIPS_WATCHED, self.config.seed)
        for position, split in enumerate(self.splits):
            everything = clips_of(self.datasets, position, "all")
            if position >= len(self.config.data.source):
                rows = self.target.row[self.target.dataset == position] if split == "heldout" else everything.row
            else:
                unheard = clips_of(self.datasets, position, "heldout").row[: None if split == "train" else 0]
                rows = np.union1d(trained.row[trained.dataset == position], unheard)
            parts.append(everything[rows])
        return Clips.join(parts)

    def recipe(self) -> dict[str, Any]:
        return {
            k: v for k, v in self.config.flat().items() if not k.startswith(_LAYOUT_KEYS) and k not in _LOCATION_KEYS
        }

    def identity(self) -> dict[str, Any]:
        """What makes this the experiment that it is."""
        weights = {"the encoder's weights": self.encoder.digest[:16]}
        if self.start_digest not in ("", self.encoder.digest):
            weights["the starting model's weights"] = self.start_digest[:16]
        return self.recipe() | {"classes": self.classes} | weights | self.data_identity()

    def data_identity(self) -> dict[str, str]:
        """All of the data that training reads. Labels that only scores read may change, and the run stays the same."""
        return {
            "the source's clips and labels": self._digest(self.source),
            "the target's clips and given labels": self._digest(self.target, self.target_facts.speaker),
        }

    def _digest(self, clips: Clips, *more: np.ndarray) -> str:
        digest = hashlib.sha256(" ".join(self.datasets[i].fingerprint for i in np.unique(clips.dataset)).encode())
        for column in (clips.row, clips.label, *more):
            digest.update(column.astype(np.int32).tobytes())
        return digest.hexdigest()[:16]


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
        if not checks.empty_classes(classes, clips):
            break
    checks.check_source(sources, splits, classes, clips)
    return splits, clips


def _target_splits(config: Config, targets: list[Dataset]) -> tuple[Config, list[str]]:
    """The config says what `auto` came to, so that a run is the same experiment under either word."""
    chosen = config.data.target_split
    splits = [default_target_split(dataset) if chosen == "auto" else chosen for dataset in targets]
    if chosen == "auto" and len(set(splits)) <= 1:
        config = config.changed({"data.target_split": splits[0] if splits else "all"})
    return config, splits


def plan_job(config: Config, describe: Callable[[EncoderOptions], EncoderSpec] = describe) -> Job:
    config = as_begun(config)
    if config.data.supervised:
        if not config.data.target:
            raise NovadistError("data.supervised trains on the target's own labels, so it needs data.target=DIR.")
        swapped = {"data.source": config.flat()["data.target"], "data.target": None, "data.source_split": "train"}
        config = config.changed(swapped | {"data.supervised": False, "adapt.method": "none"})
    config = with_starter(config)
    data, method = config.data, method_class(config.adapt.method)
    checks.check_paths_given(config, method.uses_target, method.takes_facts)
    if (data.labels or data.use_speakers is True) and not method.takes_facts:
        raise NovadistError(
            f"adapt.method={config.adapt.method} cannot use data.labels or data.use_speakers; voting can."
        )

    sources = _open("data.source", data.source)
    datasets = sources + _open("data.target", data.target, data.target_snr)
    classes = sorted({name for dataset in sources for name in dataset.classes}) if sources else saved_classes(config)
    classes = sorted({name if name in classes else canonical_label(name) for name in data.classes}) or classes
    splits, source = _source_clips(config, sources, classes)
    config, target_splits = _target_splits(config, datasets[len(sources) :])
    splits += target_splits
    target = Clips.join([clips_of(datasets, i, splits[i]) for i in range(len(sources), len(datasets))])
    target = replace(target, label=read_given_labels(data.labels, datasets, target, classes))
    checks.check_each_is_used(config, datasets, Clips.join([source, target]))
    batched = {"data.source": source} if sources else {}
    checks.check_workers(config, batched | ({"data.target": target} if method.uses_target else {}))
    if isinstance(config.adapt.class_shares, dict):
        given_shares(config.adapt.class_shares, classes)

    if config.train.start_from:
        config, encoder, digest = adopt(config, classes)
    else:
        config = config.changed({"encoder.name": full_name(config.encoder.name)})
        encoder, digest = describe(config.encoder), ""
    checks.check_width(config, encoder.output_width)
    assert config.run.dir is not None
    return Job(config, config.run.dir, datasets, classes, splits, source.numbered(), target.numbered(), encoder, digest)
