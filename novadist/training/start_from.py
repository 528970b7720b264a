"""Training that begins with a saved model's weights, to adapt it to new audio."""

from typing import Any

import torch

from novadist import starter
from novadist.adaptation.method import method_class
from novadist.data.signatures import Signatures
from novadist.encoders.encoder import Encoder
from novadist.encoders.hub import resolve_name
from novadist.encoders.options import EncoderSpec
from novadist.errors import NovadistError
from novadist.inference.cached import stored_encoder_digest
from novadist.inference.saved import (
    LABELLED_AUDIO,
    STATISTICS,
    WEIGHTS,
    LabelledAudio,
    hub_encoder,
    model_folder,
    read_labelled_audio,
    read_model_description,
    read_model_weights,
    read_statistics,
)
from novadist.model.statistics import SourceStatistics
from novadist.storage.paths import AnyPath, as_path, on_disk, sha256_of
from novadist.training.config import Config, flatten, load_config

_ENCODER_SHAPE = ("name", "layers", "combine", "pool_frames", "level", "silent_tail", "normalise")


def stored_config(run: AnyPath) -> Config:
    with on_disk(run / "config.yaml") as path:
        return load_config(str(path))


def run_of(model: AnyPath) -> AnyPath | None:
    """The run whose folder the model lies in, if it does."""
    run = as_path(str(model).removesuffix("/model"))
    return run if all((run / name).exists() for name in ("run.json", "config.yaml")) else None


def with_starter(config: Config) -> Config:
    """With no source, the default method adapts the starter."""
    if config.data.source or config.train.start_from or not method_class(config.adapt.method).uses_source_statistics:
        return config
    return config.changed({"train.start_from": starter.STARTER})


def saved_classes(config: Config) -> list[str]:
    assert config.train.start_folder is not None
    return read_model_description(model_folder(config.train.start_folder)).classes


def _check_without_source(config: Config, folder: AnyPath) -> None:
    if not (folder / STATISTICS).exists():
        raise NovadistError(
            f"train.start_from: {folder} has no {STATISTICS}, so it needs data.source=DIR. Only a model over a frozen "
            "encoder, with model.standardise, adapts without one."
        )
    if config.adapt.transport_weight:
        raise NovadistError("adapt.transport_weight moves clips to a source's prototypes, so it needs data.source=DIR.")


def _check_shape(config: Config, shape: dict[str, Any]) -> None:
    """Someone who asks for an encoder, and names no source, must not get the starter's instead."""
    asked, fixed = (
        each.changed({"encoder.name": resolve_name(each.encoder.name)}) for each in (config, config.changed(shape))
    )
    set_by_user = flatten(config.model_dump(exclude_unset=True))
    if changed := [key for key in shape if key in set_by_user and asked.flat()[key] != fixed.flat()[key]]:
        raise NovadistError(
            f"With no data.source, the run adapts the starter model, whose {changed[0]} is "
            f"{fixed.flat()[changed[0]]}. Drop that key, or add data.source=DIR."
        )


def take_saved_shape(config: Config, classes: list[str]) -> tuple[Config, EncoderSpec, str]:
    """The config with the saved model's shape in place of its own, that model's encoder, and its weights' digest."""
    assert config.train.start_folder is not None
    folder = model_folder(config.train.start_folder)
    saved = read_model_description(folder)
    if not set(classes) <= set(saved.classes):
        raise NovadistError(
            f"train.start_from: the model's classes are {', '.join(saved.classes)}, but the "
            f"{'source' if config.data.source else 'run'}'s are {', '.join(classes)}."
        )
    digest, spec = sha256_of(folder / WEIGHTS), saved.encoder.with_dropout(config.encoder.dropout)
    shape = {f"model.{key}": value for key, value in saved.head.model_dump().items()}
    shape |= {f"encoder.{key}": getattr(spec, key) for key in _ENCODER_SHAPE}
    is_starter = folder == starter.FOLDER
    if not config.data.source:
        if is_starter:
            _check_shape(config, shape)
        _check_without_source(config, folder)
    if saved.holds_encoder:
        spec = spec.model_copy(update={"digest": digest})
    start_from = starter.STARTER if is_starter else str(folder)
    return config.changed(shape | {"train.start_from": start_from}), spec, digest


def saved_class_numbers(folder: AnyPath, classes: list[str]) -> list[int]:
    """Where `classes` are among the saved model's."""
    return list(map(read_model_description(folder).classes.index, classes))


def saved_statistics(folder: AnyPath, classes: list[str]) -> SourceStatistics:
    """The statistics of the saved model's source, narrowed to `classes`."""
    statistics = read_statistics(folder)
    return statistics._replace(classes=statistics.classes[saved_class_numbers(folder, classes)])


def inherited_audio(folder: AnyPath) -> LabelledAudio:
    """A model of the first release kept no record of the one that it started from, but its run's config names it."""
    own, run = read_labelled_audio(folder), run_of(folder)
    if (folder / LABELLED_AUDIO).exists() or run is None:
        return own
    earlier = stored_config(run).train.start_folder
    if not earlier or not (earlier / WEIGHTS).exists():
        return own
    is_that_model = sha256_of(earlier / WEIGHTS) == read_model_description(folder).encoder.digest
    return own.joined(inherited_audio(earlier)) if is_that_model else own


def given_to_start(config: Config) -> list[Signatures]:
    """The clips whose answers the run's starting model keeps, if the run's method can use labels."""
    if not config.train.start_folder or not method_class(config.adapt.method).uses_source_statistics:
        return []
    folder = model_folder(config.train.start_folder)
    return read_labelled_audio(folder).given if (folder / LABELLED_AUDIO).exists() else []


def own_encoder_digest(config: Config) -> str | None:
    """Identifies a frozen encoder that the starting model holds. The job's digest changes with the head too."""
    folder = config.train.start_folder
    if folder and config.encoder.freeze and read_model_description(folder).holds_encoder:
        return stored_encoder_digest(folder)
    return None


def saved_encoder(folder: AnyPath, spec: EncoderSpec, precision: torch.dtype) -> Encoder:
    if not read_model_description(folder).holds_encoder:
        return hub_encoder(spec, precision)
    encoder, weights = Encoder(spec, precision), read_model_weights(folder)
    encoder.load_state_dict({name: weights[f"encoder.{name}"] for name in encoder.state_dict()}, assign=True)
    return encoder.eval()
